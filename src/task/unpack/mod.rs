//! Unpacking an archive into a read-only folder, as a NodeManager does with `tar` and with Hadoop's `FileUtil`.

mod tar;
mod target;
mod zip;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::Path;

use self::target::Target;
use super::decompress::Decompressor;
use crate::model::Codec;

/// Returns the size of what it made. The kind of archive is told by its contents.
pub(super) fn unpack(mut archive: File, root: &Path, limit: u64) -> io::Result<u64> {
    archive.rewind()?;
    let (mut target, mut archive) = (Target::create(root, limit)?, BufReader::with_capacity(1 << 20, archive));
    let head = archive.fill_buf()?;
    if tar::begins_an_archive(head) {
        tar::unpack(archive, &mut target)?;
    } else if let Some(codec) = Codec::of_contents(head) {
        tar::unpack(Decompressor::new(codec, archive), &mut target)?;
    } else {
        zip::unpack(archive, &mut target)?;
    }
    target.finish()
}

pub(super) fn too_large(limit: u64) -> io::Error {
    io::Error::other(format!("it takes more than the {} MB of mitten.worker.cache-mb", limit >> 20))
}

fn no_archive() -> io::Error {
    io::Error::other("it is not a tar, tar.gz, tar.bz2, tar.zst, zip or jar archive")
}
