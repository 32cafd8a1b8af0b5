//! Tar archives, in the formats that GNU tar, bsdtar and Python write.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::sys::time::TimeSpec;
use tar::{Archive, Entry, EntryType, Header};

use super::target::Target;

const BLOCK_BYTES: usize = 512;
const MAX_SPARSE_PARTS: u64 = 1 << 20;

/// By its header's checksum, since the oldest format has no other mark. An empty archive is all zeros.
pub(super) fn begins_an_archive(head: &[u8]) -> bool {
    let Some(block) = head.get(..BLOCK_BYTES) else { return false };
    let (written, mut summed) = (Header::from_byte_slice(block), Header::from_byte_slice(block).clone());
    summed.set_cksum();
    block.iter().all(|byte| *byte == 0) || written.cksum().ok() == summed.cksum().ok()
}

pub(super) fn unpack(mut bytes: impl Read, target: &mut Target<'_>) -> io::Result<()> {
    let mut head = Vec::new();
    (&mut bytes).take(BLOCK_BYTES as u64).read_to_end(&mut head)?;
    if !begins_an_archive(&head) {
        return Err(super::no_archive());
    }
    let mut archive = Archive::new(head.chain(bytes));
    for entry in archive.entries()? {
        add(entry?, target)?;
    }
    // The checksum of a compressed archive comes after its last entry.
    io::copy(&mut archive.into_inner().take(target.limit()), &mut io::sink()).map(drop)
}

fn add(mut entry: Entry<'_, impl Read>, target: &mut Target<'_>) -> io::Result<()> {
    let kind = entry.header().entry_type();
    // These kinds are skipped: devices, a volume's label, and records for the whole archive.
    if b"34Vg".contains(&kind.as_byte()) {
        return Ok(());
    }
    let records = entry.pax_extensions()?.into_iter().flatten().flatten();
    let records = BTreeMap::from_iter(records.map(|it| (it.key_bytes().to_vec(), it.value_bytes().to_vec())));
    let record = |key: &str| records.get(key.as_bytes()).and_then(|value| str::from_utf8(value).ok());
    let name = records.get(&b"GNU.sparse.name"[..]).cloned().unwrap_or_else(|| entry.path_bytes().into_owned());
    let (is_folder, name) = (name.ends_with(b"/"), PathBuf::from(OsStr::from_bytes(&name)));
    let link = entry.link_name()?.unwrap_or_default().into_owned();
    // The header has only whole seconds, which Python rounds to the nearest.
    let time = match record("mtime").and_then(exact_time) {
        Some(time) => time,
        None => TimeSpec::new(entry.header().mtime()?.cast_signed(), 0),
    };
    let mode = entry.header().mode()?;
    match (kind, record("GNU.sparse.realsize").and_then(|bytes| bytes.parse().ok())) {
        (EntryType::Symlink, _) => target.add_link(&name, &link, time),
        (EntryType::Link, _) => target.add_hard_link(&name, &link),
        (EntryType::Fifo, _) => target.add_pipe(&name, time),
        _ if kind.is_dir() || is_folder => target.add_folder(&name, time),
        (_, Some(bytes)) => target.add_file(&name, Sparse::new(entry, bytes)?, mode, time),
        _ if record("GNU.sparse.size").is_some() => Err(io::Error::other(format!(
            "{name:?} is in a sparse format before 1.0: pack it without --sparse-version"
        ))),
        _ => {
            let bytes = entry.size();
            let mut contents = entry.take(bytes);
            target.add_file(&name, &mut contents, mode, time)?;
            if contents.limit() > 0 {
                Err(io::Error::other(format!("it ends in the middle of {name:?}")))
            } else {
                Ok(())
            }
        }
    }
}

/// Reads seconds with a decimal fraction. A time before 1970 loses its fraction.
fn exact_time(text: &str) -> Option<TimeSpec> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanos = if text.starts_with('-') { 0 } else { format!("{fraction:0<9.9}").parse::<u32>().ok()? };
    Some(TimeSpec::new(seconds.parse().ok()?, nanos.into()))
}

/// A file with holes, as bsdtar stores it unasked: a list of its parts, and then their bytes.
struct Sparse<R> {
    stored: BufReader<R>,
    /// Where each part starts and ends, the last one first.
    parts: Vec<(u64, u64)>,
    position: u64,
    bytes: u64,
}

impl<R: Read> Sparse<R> {
    fn new(stored: R, bytes: u64) -> io::Result<Self> {
        let (mut stored, mut list_bytes) = (BufReader::new(stored), 0);
        let mut number = || {
            let mut line = String::new();
            list_bytes += (&mut stored).take(32).read_line(&mut line)?;
            line.trim_end().parse::<u64>().map_err(|_| io::Error::other("the list of a sparse file's parts is damaged"))
        };
        let mut parts = Vec::new();
        for _ in 0..number()? {
            let start = number()?;
            parts.push((start, start.saturating_add(number()?)));
            if parts.len() as u64 > MAX_SPARSE_PARTS {
                return Err(io::Error::other("a sparse file has over a million parts"));
            }
        }
        parts.reverse();
        stored.read_exact(&mut vec![0; list_bytes.next_multiple_of(BLOCK_BYTES) - list_bytes])?;
        Ok(Self { stored, parts, position: 0, bytes })
    }
}

impl<R: Read> Read for Sparse<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.parts.pop_if(|(_, end)| *end <= self.position).is_some() {}
        let (start, end) = self.parts.last().copied().unwrap_or((self.bytes, self.bytes));
        let is_hole = self.position < start;
        let length = (if is_hole { start } else { end }).saturating_sub(self.position).min(buffer.len() as u64);
        let piece = &mut buffer[..length as usize];
        if is_hole {
            piece.fill(0)
        } else {
            self.stored.read_exact(piece)?
        }
        self.position += length;
        Ok(piece.len())
    }
}
