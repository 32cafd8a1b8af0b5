//! The layout and the locks of a worker's cache of files:
//!
//! ```text
//! cache/KEY/content   a file, or an unpacked archive
//! cache/KEY/size      its bytes, in text; the time of this file is that of its last use
//! cache/KEY/lock      held by whoever fills it
//! ```
//!
//! A slot holds a shared lock on `cache/KEY` while its task uses it, which keeps it from being evicted.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{CACHE, remove};

/// The time of all content that is complete. One that a task has written to in spite of its mode has another.
const SEALED: Duration = Duration::from_secs(1_000_000_000);

pub(crate) struct CacheEntry(PathBuf);

impl CacheEntry {
    pub(crate) fn of(worker_folder: &Path, key: &str) -> Self {
        Self(worker_folder.join(CACHE).join(key))
    }

    pub(crate) fn content(&self) -> PathBuf {
        self.0.join("content")
    }

    /// The entry stays in the cache for as long as the returned file is open, whether or not it is filled.
    pub(crate) fn pin(&self) -> io::Result<File> {
        loop {
            fs::create_dir_all(&self.0)?;
            // The entry may be evicted between any two of these steps.
            let Ok(folder) = File::open(&self.0) else { continue };
            folder.lock_shared()?;
            if folder.metadata()?.nlink() > 0 {
                drop(File::open(self.0.join("size")).and_then(|size| size.set_modified(SystemTime::now())));
                return Ok(folder);
            }
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.content().metadata().and_then(|content| content.modified()).is_ok_and(|time| time == UNIX_EPOCH + SEALED)
    }

    pub(crate) fn lock_for_filling(&self) -> io::Result<File> {
        let lock = File::create(self.0.join("lock"))?;
        lock.lock().map(|()| lock)
    }

    pub(crate) fn clear(&self) {
        remove(&self.content());
        remove(&self.0.join("size"));
    }

    pub(crate) fn seal(&self, bytes: u64) -> io::Result<()> {
        fs::write(self.0.join("size"), bytes.to_string())?;
        File::open(self.content())?.set_modified(UNIX_EPOCH + SEALED)
    }

    /// A file gets a hard link, so that a script finds the job's other files beside itself.
    pub(crate) fn link_as(&self, name: &Path) -> io::Result<()> {
        let content = self.content();
        if content.is_dir() { std::os::unix::fs::symlink(content, name) } else { fs::hard_link(content, name) }
    }
}

/// Evicts the entries that have gone unused the longest. What is in use stays, even above the bound.
pub(crate) fn evict_down_to(worker_folder: &Path, bytes: u64) {
    let describe = |folder: PathBuf| {
        let used = folder.join("size").metadata().and_then(|size| size.modified()).ok();
        (used, fs::read_to_string(folder.join("size")).ok().and_then(|size| size.parse().ok()).unwrap_or(0), folder)
    };
    let folders = fs::read_dir(worker_folder.join(CACHE)).into_iter().flatten().flatten();
    let mut entries = Vec::from_iter(folders.map(|entry| describe(entry.path())));
    entries.sort();
    let mut total: u64 = entries.iter().map(|(_, size, _)| size).sum();
    for (used, size, folder) in entries {
        if (used.is_none() || total > bytes)
            && let Ok(lock) = File::open(&folder)
            && lock.try_lock().is_ok()
        {
            remove(&folder);
            total -= size;
        }
    }
}
