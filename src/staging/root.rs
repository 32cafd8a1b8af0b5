//! The staging folder on its storage. Names are relative to it, and every file is for its owner alone.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::hadoop::hdfs::{NameNode, NativeAccess};
use crate::hadoop::login::Caller;
use crate::hadoop::s3a::{S3Access, bucket_of};
use crate::retry::MayPass;
use crate::storage::{self, Buckets, Entry, Readers, Source, Storage, StorageError};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Location {
    /// The folder, as NodeManagers know it.
    pub(crate) url: Url,
    /// Where its file system serves WebHDFS. Empty for a mounted folder and for S3.
    pub(crate) name_nodes: Vec<Url>,
    #[serde(default)]
    pub(crate) native: NativeAccess,
    /// How many copies to keep of a file that every node fetches. `None` leaves it to the storage.
    #[serde(default)]
    pub(crate) copies: Option<u16>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StagingError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{file}: {problem}")]
    File { file: String, problem: String },
    #[error(
        "the journal cannot be opened: {file}: {problem}. Restore that file; or move its folder away, and \
         the pool starts with no jobs"
    )]
    Damaged { file: String, problem: String },
    #[error(
        "{0} cannot keep a second master out: it let two requests with `If-None-Match: *` both create one object. Put \
         mitten.staging.dir on a store that has conditional writes"
    )]
    CannotFence(String),
}

/// Staging is the pool's own, so a refusal there is likely to be a full disk or a race, which both pass.
impl MayPass for StagingError {
    fn may_pass(&self) -> bool {
        matches!(self, Self::File { .. } | Self::Storage(StorageError::Unreachable(_) | StorageError::Refused(_)))
    }
}

pub(super) struct Root {
    pub(super) storage: Arc<dyn Storage>,
    location: Location,
    caller: Caller,
    /// The folder's path in its storage, with no slash at the end.
    path: String,
}

impl Root {
    #[cfg(test)]
    pub(super) fn on(storage: Arc<dyn Storage>) -> Self {
        let location = Location {
            url: "file:///staging".parse().unwrap(),
            name_nodes: Vec::new(),
            native: NativeAccess::default(),
            copies: None,
        };
        Self { storage, location, caller: Caller::default(), path: "/staging".into() }
    }

    pub(super) fn open(location: &Location, caller: &Caller, s3: &S3Access) -> Result<Self, StagingError> {
        let (Location { url, name_nodes, .. }, prefix) = (location, &location.url[..url::Position::BeforePath]);
        let storage = match bucket_of(prefix) {
            Some(bucket) => Buckets::new(s3.clone()).open(prefix, bucket)?,
            None => storage::open(prefix, name_nodes.clone(), caller, Readers::Owner)?,
        };
        let path = percent_encoding::percent_decode_str(url.path().trim_end_matches('/')).decode_utf8_lossy().into();
        Ok(Self { storage, location: location.clone(), caller: caller.clone(), path })
    }

    /// A client of its own for HDFS's native protocols, if the storage has them.
    pub(super) fn name_node(&self) -> Option<NameNode> {
        let native = &self.location.native;
        (!native.name_nodes.is_empty())
            .then(|| NameNode::new(native.clone(), self.location.name_nodes.clone(), self.caller.clone()))
    }

    pub(super) async fn status(&self, name: &str) -> Result<Option<Entry>, StagingError> {
        Ok(self.storage.status(&self.path(name)).await?)
    }

    pub(super) async fn revalidate(&self, name: &str) -> Result<bool, StagingError> {
        Ok(self.storage.revalidate(&self.path(name)).await?)
    }

    pub(super) async fn names(&self, folder: &str) -> Result<Vec<String>, StagingError> {
        Ok(self.storage.list_all(&self.path(folder)).await?.into_iter().map(|entry| entry.name).collect())
    }

    pub(super) async fn get(&self, name: &str, part: Option<Range<u64>>) -> Result<Option<Bytes>, StagingError> {
        Ok(self.storage.get(&self.path(name), part).await?)
    }

    pub(super) async fn put(&self, name: &str, contents: Bytes) -> Result<(), StagingError> {
        Ok(self.storage.put(&self.path(name), Source::Bytes(contents)).await?)
    }

    pub(super) async fn put_if_absent(&self, name: &str, source: Source<'_>) -> Result<bool, StagingError> {
        Ok(self.storage.put_if_absent(&self.path(name), source).await?)
    }

    /// Stores a file unless it is there. Its further copies only spread the load, so a storage may refuse them.
    pub(super) async fn put_for_every_node(&self, name: &str, source: Source<'_>) -> Result<(), StagingError> {
        if self.put_if_absent(name, source).await?
            && let Some(copies) = self.location.copies
            && let Err(error) = self.storage.replicate(&self.path(name), copies).await
        {
            tracing::warn!(cause = %error, "a file has no more copies than any other");
        }
        Ok(())
    }

    pub(super) async fn delete(&self, name: &str) -> Result<(), StagingError> {
        Ok(self.storage.delete(&self.path(name)).await?)
    }

    pub(super) async fn put_record(&self, name: &str, record: &impl serde::Serialize) -> Result<(), StagingError> {
        self.put(name, super::encode(record).map_err(|error| self.error(name, error))?).await
    }

    pub(super) async fn delete_files(&self, names: impl Iterator<Item = String>) -> Result<(), StagingError> {
        let paths = Vec::from_iter(names.map(|name| self.path(&name)));
        Ok(self.storage.delete_files(&paths).await?)
    }

    pub(super) fn error(&self, name: &str, problem: impl Display) -> StagingError {
        StagingError::File { file: self.location_of(name), problem: problem.to_string() }
    }

    pub(super) fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    pub(super) fn location_of(&self, name: &str) -> String {
        self.storage.location(&self.path(name))
    }

    /// A file's URL, as a NodeManager is told it.
    pub(super) fn url_of(&self, name: &str) -> Url {
        let mut url = self.location.url.clone();
        // Hadoop knows only this spelling.
        if url.scheme() == "s3" {
            _ = url.set_scheme("s3a");
        }
        url.set_path(&format!("{}/{name}", url.path().trim_end_matches('/')));
        url
    }
}
