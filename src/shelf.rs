//! What a worker keeps on disk beyond one task, which it shares with its slots and their helpers:
//!
//! ```text
//! cache/KEY/content   a file, or an unpacked archive
//! cache/KEY/size      its bytes, in text; the time of this file is that of its last use
//! cache/KEY/lock      held by whoever fills it
//! kept/JOB/ATTEMPT    a map's output, until its job ends
//! ```
//!
//! A slot holds a shared lock on `cache/KEY` while its task uses it, which keeps it from being evicted.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::model::{AttemptId, JobId};

/// In a worker's folder, on a Kerberized cluster.
pub(crate) const TOKEN_FILE: &str = "hdfs-tokens";

const CACHE: &str = "cache";
const KEPT: &str = "kept";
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

    /// It stays for as long as the file is open, filled or not.
    pub(crate) fn pin(&self) -> io::Result<File> {
        loop {
            fs::create_dir_all(&self.0)?;
            // It may be evicted between any two of these steps.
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

/// Longest unused first. What is in use stays, even above the bound.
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

pub(crate) fn kept_folder(worker_folder: &Path, job: JobId) -> PathBuf {
    worker_folder.join(KEPT).join(job.to_string())
}

/// The file, and its index.
pub(crate) fn kept_files(worker_folder: &Path, job: JobId, attempt: AttemptId) -> [PathBuf; 2] {
    ["", ".index"].map(|extension| kept_folder(worker_folder, job).join(format!("{}{extension}", attempt.0)))
}

pub(crate) fn remove_all(worker_folder: &Path) {
    [CACHE, KEPT].into_iter().for_each(|name| remove(&worker_folder.join(name)));
}

/// A file or a folder, also if it is read-only or a task has taken away its own rights in it.
/// Links are never followed.
pub(crate) fn remove(path: &Path) {
    let removed = fs::remove_dir(path).or_else(|_| fs::remove_dir_all(path)).or_else(|_| {
        unlock(path);
        fs::remove_dir_all(path).or_else(|_| fs::remove_file(path))
    });
    if let Some(error) = removed.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        eprintln!("cannot remove {}: {error}", path.display());
    }
}

fn unlock(path: &Path) {
    if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
        && fs::set_permissions(path, Permissions::from_mode(0o700)).is_ok()
    {
        fs::read_dir(path).into_iter().flatten().flatten().for_each(|entry| unlock(&entry.path()));
    }
}
