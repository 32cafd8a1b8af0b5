//! Compressing an output file, in a form that Hadoop's codec of the same kind reads.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use bzip2::write::BzEncoder;
use flate2::write::{GzEncoder, ZlibEncoder};
use ruzstd::encoding::CompressionLevel;

use crate::model::Codec;

/// Replaces the file with a compressed one that has the codec's extension.
pub(super) fn compress(path: &Path, codec: Codec) -> io::Result<()> {
    let mut source = BufReader::with_capacity(256 << 10, File::open(path)?);
    let mut target = BufWriter::new(File::create(path.with_extension(codec.extension()))?);
    match codec {
        Codec::Gzip => {
            let mut encoder = GzEncoder::new(&mut target, Default::default());
            io::copy(&mut source, &mut encoder).and_then(|_| encoder.try_finish())?;
        }
        Codec::Deflate => {
            let mut encoder = ZlibEncoder::new(&mut target, Default::default());
            io::copy(&mut source, &mut encoder).and_then(|_| encoder.try_finish())?;
        }
        Codec::Bzip2 => {
            let mut encoder = BzEncoder::new(&mut target, Default::default());
            io::copy(&mut source, &mut encoder).and_then(|_| encoder.try_finish())?;
        }
        Codec::Zstd => ruzstd::encoding::compress(source, &mut target, CompressionLevel::Fastest),
    }
    target.flush().and_then(|()| fs::remove_file(path))
}
