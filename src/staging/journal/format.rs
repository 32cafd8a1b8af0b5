//! The journal's files: their names, and the checksummed batches in them.
//!
//! A file is `MITTENJ`, a version byte, and batches. A batch has a head of 20 bytes, big-endian:
//! its position in the journal (8), its length (4), the CRC-32 of its body (4), and the CRC-32 of
//! those three (4). A position counts the bodies' bytes since the journal began.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use bytes::{Buf, BufMut, Bytes};

use crate::storage::DRAFT_MARK;

/// Every file begins with these bytes. The last is the format's version.
pub(super) const FILE_HEAD: &[u8; 8] = b"MITTENJ\x02";
/// The files are alike in every version. What differs is what their batches may hold.
const READABLE_VERSIONS: RangeInclusive<u8> = 1..=2;
const BATCH_HEAD_BYTES: usize = 20;

/// Names sort in the order in which their files were begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub(super) epoch: u32,
    /// The file's number among the files of that epoch.
    pub(super) number: u32,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// An empty file. While it exists, the epoch's master may write.
    Claim,
    /// Batches of entries.
    Log,
    /// One batch: the whole state at its position.
    Snapshot,
}

impl Name {
    pub(super) fn claim(epoch: u32) -> Self {
        Self { epoch, number: 0, kind: Kind::Claim }
    }

    /// The name that a file has or, if it is a draft, was to get.
    pub(super) fn of_file_or_draft(file: &str) -> Option<Self> {
        file.split(DRAFT_MARK).next()?.parse().ok()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extension = match self.kind {
            Kind::Claim => "claim",
            Kind::Log => "log",
            Kind::Snapshot => "snapshot",
        };
        write!(f, "{}-{:06}.{extension}", self.epoch, self.number)
    }
}

impl FromStr for Name {
    type Err = ();

    fn from_str(file: &str) -> Result<Self, ()> {
        let (epoch, number) = file.split('.').next().and_then(|stem| stem.split_once('-')).ok_or(())?;
        let (epoch, number) = (epoch.parse().map_err(drop)?, number.parse().map_err(drop)?);
        let names = [Kind::Claim, Kind::Log, Kind::Snapshot].map(|kind| Self { epoch, number, kind });
        names.into_iter().find(|name| name.to_string() == file).ok_or(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Batch {
    pub(super) position: u64,
    pub(super) body: Bytes,
}

impl Batch {
    pub(super) fn end(&self) -> u64 {
        self.position.saturating_add(self.body.len() as u64)
    }

    pub(super) fn encode(&self, mut output: Vec<u8>) -> Bytes {
        let start = output.len();
        output.reserve_exact(BATCH_HEAD_BYTES + self.body.len());
        output.put_u64(self.position);
        output.put_u32(self.body.len() as u32);
        output.put_u32(crc32fast::hash(&self.body));
        output.put_u32(crc32fast::hash(&output[start..]));
        output.put_slice(&self.body);
        output.into()
    }
}

/// A file's whole batches, and what is wrong with the rest. A last batch that was cut short, or of
/// which a lost disk cache left zeros, is nothing wrong: it was never acknowledged.
pub(super) fn decode(file: &Bytes) -> (Vec<Batch>, Option<String>) {
    let written = file.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    let (head, mut batches) = (&file[..written.min(FILE_HEAD.len())], Vec::new());
    let problem = match head.strip_prefix(&FILE_HEAD[..FILE_HEAD.len() - 1]) {
        _ if FILE_HEAD.starts_with(head) => None,
        Some([version]) if READABLE_VERSIONS.contains(version) => None,
        Some([version]) => Some(format!("it has format {version}, from a newer Mitten: upgrade this one")),
        _ => Some("it does not start as a journal's file does".into()),
    };
    if problem.is_some() {
        return (batches, problem);
    }
    let mut start = FILE_HEAD.len();
    while let Some(mut head) = file.get(start..start + BATCH_HEAD_BYTES) {
        let head_sum = crc32fast::hash(&head[..BATCH_HEAD_BYTES - 4]);
        let (position, length, body_sum) = (head.get_u64(), head.get_u32() as usize, head.get_u32());
        let body = start + BATCH_HEAD_BYTES..start + BATCH_HEAD_BYTES + length;
        let spoilt_until = match file.get(body.clone()) {
            _ if head.get_u32() != head_sum => body.start,
            Some(bytes) if crc32fast::hash(bytes) == body_sum => {
                batches.push(Batch { position, body: file.slice(body.clone()) });
                start = body.end;
                continue;
            }
            _ => body.end,
        };
        return (batches, (written >= spoilt_until).then(|| format!("the batch at byte {start} fails its checksum")));
    }
    (batches, None)
}
