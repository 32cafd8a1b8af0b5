//! Which files are compressed, and how.

/// The ways of compression that Mitten has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Gzip,
    Bzip2,
    Zstd,
    /// Hadoop's default, which is a zlib stream.
    Deflate,
}

const EXTENSIONS: [(&str, Codec); 5] = [
    ("gz", Codec::Gzip),
    ("bz2", Codec::Bzip2),
    ("zst", Codec::Zstd),
    ("zstd", Codec::Zstd),
    ("deflate", Codec::Deflate),
];
/// The extensions of other formats. Several of those cannot be recognized by their first bytes.
const OTHER_EXTENSIONS: [&str; 12] =
    ["snappy", "lz4", "lzo", "lzo_deflate", "xz", "lzma", "br", "zip", "7z", "tgz", "orc", "parquet"];

/// How a file that is not text begins: at which byte, with what, and what it then is.
const SIGNATURES: [(usize, &[u8], &str); 18] = [
    (0, b"\x1f\x8b\x08", "compressed with gzip"),
    (4, b"1AY&SY", "compressed with bzip2"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (0, b"\xfd7zXZ\0", "compressed with xz"),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4"),
    (0, b"\x89LZO\0", "compressed with lzop"),
    (0, b"\xff\x06\0\0sNaPpY", "compressed with Snappy"),
    (0, b"\x1f\x9d\x90", "compressed with compress"),
    (0, b"\x78\x9c", "compressed with zlib"),
    (0, b"PK\x03\x04", "a zip archive"),
    (0, b"7z\xbc\xaf", "a 7z archive"),
    (257, b"ustar\0", "a tar archive"),
    (257, b"ustar  \0", "a tar archive"),
    (0, b"SEQ\x06", "a SequenceFile"),
    (0, b"PAR1\x15", "a Parquet file"),
    (0, b"Obj\x01", "an Avro file"),
    (0, b"\xff\xfe", "UTF-16"),
    (0, b"\xfe\xff", "UTF-16"),
];

impl Codec {
    /// As much of a file as [`Self::of_contents`] and [`Self::why_not_text`] look at.
    pub(crate) const HEAD_BYTES: usize = 265;
    pub(crate) const ADVICE: &str = "MapReduce reads lines of text, plain or in a .gz, .bz2, .zst or .deflate file";

    /// As in Hadoop, the extension decides. The error is the extension of a format that Mitten cannot read.
    pub(crate) fn of_name(name: &str) -> Result<Option<Self>, &str> {
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        if OTHER_EXTENSIONS.iter().any(|other| extension.eq_ignore_ascii_case(other)) {
            return Err(extension);
        }
        Ok(EXTENSIONS.into_iter().find(|(known, _)| extension.eq_ignore_ascii_case(known)).map(|(_, codec)| codec))
    }

    /// The extension that Hadoop gives its files.
    pub(crate) fn extension(self) -> &'static str {
        EXTENSIONS.into_iter().find(|(_, codec)| *codec == self).map_or("", |(extension, _)| extension)
    }

    pub(crate) fn of_contents(head: &[u8]) -> Option<Self> {
        [Self::Gzip, Self::Bzip2, Self::Zstd].into_iter().zip(SIGNATURES).find(|(_, it)| has(head, it)).map(|it| it.0)
    }

    /// What a file with these first bytes is, if it is known not to be lines.
    pub(crate) fn why_not_text(head: &[u8]) -> Option<&'static str> {
        SIGNATURES.into_iter().find(|signature| has(head, signature)).map(|(.., what)| what)
    }
}

fn has(head: &[u8], (place, bytes, _): &(usize, &[u8], &str)) -> bool {
    head.get(*place..).is_some_and(|rest| rest.starts_with(bytes))
}
