//! Filling a worker's cache, and keeping it within its bound. `shelf` says how it is laid out and locked.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::storage::Storage;
use super::{Brief, unpack};
use crate::model::{PlannedFile, Split};
use crate::shelf::{self, CacheEntry};

/// Its slot has pinned every entry of the brief.
pub(super) fn fill(storage: &Storage, brief: &Brief, worker_folder: &Path) -> io::Result<()> {
    for file in &brief.files {
        let entry = CacheEntry::of(worker_folder, &file.key);
        let _alone = entry.lock_for_filling()?;
        if !entry.is_ready() {
            let filled = fill_entry(storage, file, &entry, (worker_folder, brief.cache_bytes));
            filled
                .inspect_err(|_| entry.clear())
                .map_err(|error| io::Error::other(format!("{}: {error}", file.name)))?;
        }
    }
    Ok(())
}

fn fill_entry(
    storage: &Storage,
    file: &PlannedFile,
    entry: &CacheEntry,
    (worker_folder, limit): (&Path, u64),
) -> io::Result<()> {
    if file.bytes > limit {
        return Err(unpack::too_large(limit));
    }
    entry.clear();
    shelf::evict_down_to(worker_folder, limit - file.bytes);
    let split =
        Split { location: file.location.clone(), range: 0..file.bytes, file_bytes: file.bytes, hosts: Vec::new() };
    let download = |target: &mut File| {
        io::copy(&mut BufReader::with_capacity(1 << 20, storage.reader(&split, file.bytes)), target)
    };
    let bytes = if file.unpack {
        let mut archive = tempfile::tempfile_in(worker_folder)?;
        download(&mut archive)?;
        unpack::unpack(archive, &entry.content(), limit)?
    } else {
        download(&mut File::create_new(entry.content())?)?;
        // As YARN does, since an upload has no mode of its own.
        fs::set_permissions(entry.content(), Permissions::from_mode(0o500))?;
        file.bytes
    };
    entry.seal(bytes)?;
    shelf::evict_down_to(worker_folder, limit);
    Ok(())
}
