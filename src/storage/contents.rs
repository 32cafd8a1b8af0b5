//! All that a folder holds, for a job that takes the folder as one of its files.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use sha2::{Digest as _, Sha256};

use super::{Entry, Result, Storage, StorageError};
use crate::model::Digest;

const MAX_ENTRIES: usize = 10_000;

pub(crate) struct Contents {
    location: String,
    /// The entries by their paths within the folder, so that a folder comes before what is in it.
    pub(crate) entries: BTreeMap<String, Entry>,
}

impl Contents {
    pub(crate) async fn of(storage: &dyn Storage, path: &str) -> Result<Self> {
        let (location, mut entries, mut folders) = (storage.location(path), BTreeMap::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            let listed = format!("{path}/{folder}");
            let mut pages = storage.list(listed.trim_end_matches('/'));
            while let Some(page) = pages.try_next().await? {
                for entry in page {
                    folders.extend(entry.is_folder.then(|| format!("{folder}{}/", entry.name)));
                    entries.insert(format!("{folder}{}", entry.name), entry);
                }
                if entries.len() > MAX_ENTRIES {
                    return Err(StorageError::Refused(format!(
                        "{location} has over {MAX_ENTRIES} files: make it an archive"
                    )));
                }
            }
        }
        Ok(Self { location, entries })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.entries.values().filter(|entry| !entry.is_folder).map(|entry| entry.bytes).sum()
    }

    /// The digest changes whenever a file may have.
    pub(crate) fn digest(&self) -> Digest {
        let mut hasher = Sha256::new_with_prefix(&self.location);
        for (name, entry) in &self.entries {
            hasher.update(format!("\0{name}\0{} {}{}", entry.bytes, entry.modified_ms, entry.tag));
        }
        Digest::of(hasher)
    }
}
