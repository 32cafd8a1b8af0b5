//! Filling a worker's cache, and keeping it within its bound. `cache` says how it is laid out and locked.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use tokio_util::sync::CancellationToken;

use super::cache::{self, CacheEntry};
use super::transfer::Transfers;
use super::unpack;
use crate::model::{FileSource, PlannedFile};
use crate::wire::Brief;

/// Fetches the brief's files into the cache. The slot has pinned each of their entries.
pub(super) fn fill(transfers: &Transfers, brief: &Brief, worker_folder: &Path) -> io::Result<()> {
    for file in &brief.files {
        let entry = CacheEntry::of(worker_folder, &file.key);
        let _alone = entry.lock_for_filling()?;
        if !entry.is_ready() {
            let filled = fill_entry(transfers, file, &entry, (worker_folder, brief));
            filled
                .inspect_err(|_| entry.clear())
                .map_err(|error| io::Error::other(format!("{}: {error}", file.name)))?;
        }
    }
    Ok(())
}

fn fill_entry(
    transfers: &Transfers,
    file: &PlannedFile,
    entry: &CacheEntry,
    (worker_folder, brief): (&Path, &Brief),
) -> io::Result<()> {
    let limit = brief.cache_bytes;
    if file.bytes > limit {
        return Err(unpack::too_large(limit));
    }
    entry.clear();
    cache::evict_down_to(worker_folder, limit - file.bytes);
    let never = &CancellationToken::new();
    let download = |target: &mut File| match &file.source {
        FileSource::Upload(name) => transfers.copy(&format!("{}/{name}", brief.uploads), file.bytes, target, never),
        FileSource::Cluster { location, modified_ms } => {
            transfers.copy(location, file.bytes, target, never)?;
            let entry = transfers.status(location, never)?;
            let has_same_tag = entry.tag.is_empty() || file.key.starts_with(&entry.version(location).to_string());
            match entry.modified_ms == *modified_ms && has_same_tag {
                true => Ok(()),
                false => Err(io::Error::other(format!("{location} has changed since the job was submitted"))),
            }
        }
        FileSource::Folder(location) => Err(io::Error::other(format!("{location} is a folder"))),
    };
    let bytes = if let FileSource::Folder(location) = &file.source {
        copy_folder(transfers, location, &file.key, &entry.content())?;
        file.bytes
    } else if file.unpack {
        let mut archive = tempfile::tempfile_in(worker_folder)?;
        download(&mut archive)?;
        unpack::unpack(archive, &entry.content(), limit)?
    } else {
        download(&mut File::create_new(entry.content())?)?;
        // The file may be run, as under YARN, since an upload has no mode of its own.
        fs::set_permissions(entry.content(), Permissions::from_mode(0o500))?;
        file.bytes
    };
    entry.seal(bytes)?;
    cache::evict_down_to(worker_folder, limit);
    Ok(())
}

/// As under YARN, every file can be run.
fn copy_folder(transfers: &Transfers, location: &str, digest: &str, root: &Path) -> io::Result<()> {
    let never = &CancellationToken::new();
    let contents = transfers.contents(location, never)?;
    fs::create_dir(root)?;
    for (name, entry) in &contents.entries {
        if entry.is_folder {
            fs::create_dir(root.join(name))?;
        } else {
            let mut file = File::create_new(root.join(name))?;
            transfers.copy(&format!("{location}/{name}"), entry.bytes, &mut file, never)?;
            file.set_modified(UNIX_EPOCH + Duration::from_millis(entry.modified_ms))?;
        }
    }
    if transfers.contents(location, never)?.digest().to_string() != digest {
        return Err(io::Error::other(format!("{location} has changed since the job was submitted")));
    }
    let mut paths = contents.entries.keys().map(|name| root.join(name)).chain([root.into()]);
    paths.try_for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o555)))
}
