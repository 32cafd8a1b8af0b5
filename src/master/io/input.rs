//! Dividing a job's input among its tasks, and finding the hosts that have each part.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use crate::model::{Codec, Division, Host, Input, MAX_LISTED_TASKS, Split, path_below};
use crate::storage::{self, Block, Entry, Locator, Match, StorageError};

const LOOKUPS_AT_ONCE: usize = 16;
const HOSTS_OF_A_SPLIT: usize = 3;

/// A look-up may hold this many files. Beyond that, all look-ups together share a bound.
const FREE_FILES: usize = 1000;
static FILES_AT_ONCE: Semaphore = Semaphore::const_new(2 * MAX_LISTED_TASKS);

struct File {
    location: String,
    status: Entry,
    blocks: Vec<Block>,
}

/// Also returns the smallest size at which a file was to be split. No file may be in the folders that have the
/// `replaced` identities.
pub(super) async fn divide(
    systems: &dyn Locator,
    input: &Input,
    division: Division,
    replaced: &[String],
) -> Result<(Vec<Split>, u64), StorageError> {
    let files = files(systems, input, replaced).await?;
    match division {
        Division::Splits(megabytes) => split(&files, input, megabytes.map(|megabytes| u64::from(megabytes) << 20)),
        Division::Files(batch) => {
            let mut splits = Vec::from_iter(files.iter().map(|file| file.split(0..file.status.bytes)));
            let batched = batch.map_or(Ok(()), |batch| batch.assign(&mut splits));
            batched.map_err(|problem| StorageError::Refused(format!("{input:.1000} {problem}")))?;
            Ok((splits, u64::MAX))
        }
    }
}

/// Makes one split for each block, unless `split_bytes` is given.
fn split(files: &[File], input: &Input, split_bytes: Option<u64>) -> Result<(Vec<Split>, u64), StorageError> {
    let mut splits = Vec::new();
    let size_in = |file: &File| split_bytes.unwrap_or(file.status.block_bytes).max(1);
    for file in files {
        let codec = Codec::of_name(&file.location).map_err(|extension| {
            StorageError::Refused(format!("{} is a compressed .{extension} file, but {}", file.location, Codec::ADVICE))
        })?;
        let (mut start, length, size) = (0, file.status.bytes, size_in(file));
        // As in Hadoop, the last split may be a tenth larger rather than leave a sliver.
        while codec.is_none() && length - start > size + size / 10 && splits.len() <= MAX_LISTED_TASKS {
            splits.push(file.split(start..start + size));
            start += size;
        }
        splits.extend((length > 0).then(|| file.split(start..length)));
    }
    if splits.len() > MAX_LISTED_TASKS {
        return Err(StorageError::Refused(format!(
            "{input:.1000} makes more than {MAX_LISTED_TASKS} splits: make them larger"
        )));
    }
    if splits.is_empty() {
        splits.extend(files.first().map(|file| file.split(0..0)));
    }
    Ok((splits, files.iter().map(size_in).min().unwrap_or_default()))
}

async fn files(systems: &dyn Locator, input: &Input, replaced: &[String]) -> Result<Vec<File>, StorageError> {
    let (mut permits, mut granted) = (Vec::new(), 0);
    let mut check = |held: usize| {
        if held > MAX_LISTED_TASKS {
            return Err(StorageError::Refused(format!("{input:.1000} matches more than {MAX_LISTED_TASKS} files")));
        }
        if held > FREE_FILES + granted {
            let busy = |_| StorageError::Unreachable("too many files are being looked up at the moment".into());
            permits.push(FILES_AT_ONCE.try_acquire_many((held - granted) as u32).map_err(busy)?);
            granted = held;
        }
        Ok(())
    };
    let found = storage::glob(systems, input.globs(), &mut check).await?;
    let locate = |(location, Match { storage, path, entry })| async move {
        if !replaced.is_empty() {
            let identity = storage.identify(&path).await?;
            if replaced.iter().any(|folder| path_below(&identity, folder).is_some()) {
                return Err(StorageError::Refused(format!("{location} is in a folder that the job is to replace")));
            }
        }
        Ok(File { blocks: storage.blocks(&path).await?, location, status: entry })
    };
    stream::iter(found).map(locate).buffered(LOOKUPS_AT_ONCE).try_collect().await
}

impl File {
    /// A split prefers the hosts that have the most of its bytes.
    fn split(&self, range: Range<u64>) -> Split {
        let mut held: BTreeMap<&str, u64> = BTreeMap::new();
        let first = self.blocks.partition_point(|block| block.offset + block.length <= range.start);
        for block in self.blocks[first..].iter().take_while(|block| block.offset < range.end) {
            let shared = range.end.min(block.offset + block.length).saturating_sub(range.start.max(block.offset));
            for host in &block.hosts {
                *held.entry(host).or_default() += shared;
            }
        }
        let mut held = Vec::from_iter(held);
        held.sort_by_key(|(_, bytes)| Reverse(*bytes));
        let most = held.first().map_or(0, |(_, bytes)| *bytes);
        let hosts = held.iter().take(HOSTS_OF_A_SPLIT).filter(|(_, bytes)| 2 * bytes >= most);
        let hosts = hosts.map(|(host, _)| Host::new(host)).collect();
        Split { location: self.location.clone(), range, file_bytes: self.status.bytes, hosts, batch: None }
    }
}
