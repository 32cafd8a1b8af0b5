//! Reading a journal back: the latest snapshot, and the batches after it.
//!
//! Files may overlap. A batch whose write failed is written again in the next log, a new master writes
//! again the last batch that it read, and one that was shut out may have written on. So a later file
//! always wins: each counts only up to the position at which a later one has a batch.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::folder::Folder;
use super::format::{self, Batch, Kind, Name};
use crate::staging::StagingError;

/// Several files are read at once, since in an object store each batch is a file.
const READS_AT_ONCE: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub(super) snapshot: Option<Batch>,
    pub(super) batches: Vec<Batch>,
    /// Whether there is any file but the snapshot.
    pub(super) has_logs: bool,
}

impl Contents {
    pub(crate) fn snapshot(&self) -> Option<&[u8]> {
        self.snapshot.as_ref().map(|snapshot| &*snapshot.body)
    }

    /// Returns the batches in order. Each holds whole entries.
    pub(crate) fn batches(&self) -> impl Iterator<Item = &[u8]> {
        self.batches.iter().map(|batch| &*batch.body)
    }

    pub(in crate::staging) async fn read(folder: &Folder) -> Result<Self, StagingError> {
        let mut reader = Backwards::default();
        let damaged =
            |name, problem| StagingError::Damaged { file: folder.root.location_of(&folder.file(name)), problem };
        let mut names = folder.names().await?;
        names.retain(|name| name.kind != Kind::Claim);
        // No file before a snapshot is asked for until that snapshot has proved not to count.
        while let Some(last) = names.len().checked_sub(1) {
            let snapshot = names.iter().rposition(|name| name.kind == Kind::Snapshot);
            let newest = names.drain(snapshot.unwrap_or(0)..=last).rev().collect::<Vec<_>>();
            let read = |name| async move { folder.read(name).await.map(|bytes| (name, bytes)) };
            let mut files = stream::iter(newest).map(read).buffered(READS_AT_ONCE);
            while let Some((name, bytes)) = files.try_next().await? {
                if reader.add(name, &bytes).map_err(|problem| damaged(name, problem))? {
                    names.clear();
                }
            }
        }
        reader.finish().map_err(|(name, problem)| damaged(name, problem))
    }
}

/// Reads a journal's files, the newest first.
#[derive(Default)]
pub(super) struct Backwards {
    contents: Contents,
    /// The oldest file that counts so far, and the position of its first batch.
    oldest: Option<(Name, u64)>,
}

impl Backwards {
    /// Returns whether no older file is needed.
    pub(super) fn add(&mut self, name: Name, file: &Bytes) -> Result<bool, String> {
        let (mut batches, problem) = format::decode(file);
        let (is_snapshot, limit) = (name.kind == Kind::Snapshot, self.oldest.map(|(_, position)| position));
        self.contents.has_logs |= !is_snapshot;
        if is_snapshot && batches.is_empty() {
            return Err(problem.unwrap_or_else(|| format!("it is cut short, at byte {}", file.len())));
        }
        batches.retain(|batch| limit.is_none_or(|limit| batch.position < limit + u64::from(is_snapshot)));
        let reached = batches.last().map(|last| if is_snapshot { last.position } else { last.end() });
        match (problem, reached, self.oldest) {
            // Whatever follows was written again.
            (_, Some(reached), Some((_, limit))) if reached == limit => {}
            (Some(problem), ..) => return Err(problem),
            (None, Some(reached), Some((later, limit))) => {
                return Err(format!("it ends at position {reached}, but {later} goes on at {limit}"));
            }
            (None, ..) => {}
        }
        if batches.windows(2).any(|pair| pair[0].end() != pair[1].position) {
            return Err("its batches do not follow one another".into());
        }
        self.oldest = batches.first().map(|first| (name, first.position)).or(self.oldest);
        if is_snapshot {
            self.contents.snapshot = batches.pop();
        } else {
            self.contents.batches.extend(batches.into_iter().rev());
        }
        Ok(self.contents.snapshot.is_some())
    }

    pub(super) fn finish(mut self) -> Result<Contents, (Name, String)> {
        if let (None, Some((name, position @ 1..))) = (&self.contents.snapshot, self.oldest) {
            return Err((name, format!("it starts at position {position}, and the files before it are missing")));
        }
        self.contents.batches.reverse();
        Ok(self.contents)
    }
}
