//! HDFS, over its REST API.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio_util::io::StreamReader;
use url::Url;

use super::{Appendable, Block, Entry, Reader, Readers, Result, Source, Storage, StorageError, draft_of};
use crate::hadoop::http::HttpError;
use crate::hadoop::webhdfs::{FileStatus, Mode, WebHdfs};
use crate::log::root_cause;

#[derive(Clone)]
pub(super) struct Hdfs {
    pub(super) prefix: String,
    /// A text that is the same for every prefix that leads to this file system.
    pub(super) identity: String,
    pub(super) readers: Readers,
    pub(super) web: Arc<WebHdfs>,
}

struct GrowingFile {
    hdfs: Hdfs,
    path: String,
}

impl Hdfs {
    fn check<T>(&self, path: &str, outcome: std::result::Result<T, HttpError>) -> Result<T> {
        outcome.map_err(|error| match error {
            HttpError::DeadToken { .. } => StorageError::DeadToken(error.to_string()),
            _ if error.is_passing() => StorageError::Unreachable(error.to_string()),
            HttpError::Refused { .. } | HttpError::Source(_) => {
                StorageError::Refused(format!("{}: {error}", self.location(path)))
            }
            _ => StorageError::NoAccess(error.to_string()),
        })
    }

    fn mode(&self) -> Mode {
        Mode { umask: self.readers.mask().unwrap_or(0o022), yields_to_acls: self.readers != Readers::Owner }
    }

    /// Returns false if the file exists and is not to be replaced.
    async fn write(&self, path: &str, source: Source<'_>, replaces: bool) -> Result<bool> {
        // No reader can see a part of an empty file.
        if matches!(&source, Source::Bytes(bytes) if bytes.is_empty()) {
            return self.check(path, self.web.create(path, source, self.mode(), replaces).await);
        }
        let draft = draft_of(path)?;
        let writing = async {
            // A DataNode that fails leaves a part, which the next one must replace.
            self.web.create(&draft, source.clone(), self.mode(), true).await?;
            self.web.rename(&draft, path, replaces).await
        };
        let outcome = writing.await;
        if !matches!(outcome, Ok(true)) {
            drop(self.web.delete(&draft, false).await);
        }
        match outcome {
            // HttpFS cannot rename onto a file. A reader may then see a part of it, but never that there is none.
            Ok(false) if replaces => self.check(path, self.web.create(path, source, self.mode(), true).await),
            outcome => self.check(path, outcome),
        }
    }
}

#[async_trait]
impl Storage for Hdfs {
    fn location(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    async fn status(&self, path: &str) -> Result<Option<Entry>> {
        Ok(self.check(path, self.web.status(path).await)?.map(entry))
    }

    fn list<'a>(&'a self, folder: &'a str) -> BoxStream<'a, Result<Vec<Entry>>> {
        let pages = stream::try_unfold(Some(String::new()), move |after| async move {
            let Some(after) = after else { return Ok(None) };
            let (page, has_more) = self.check(folder, self.web.list(folder, &after).await)?;
            let next = page.last().filter(|_| has_more).map(|last| last.path_suffix.clone());
            if next.as_ref() == Some(&after) {
                return Err(StorageError::Refused(format!("{}: its listing never ends", self.location(folder))));
            }
            // HDFS lists a file as a folder with one nameless entry.
            Ok(Some((page.into_iter().filter(|file| !file.path_suffix.is_empty()).map(entry).collect(), next)))
        });
        pages.boxed()
    }

    async fn get(&self, path: &str, part: Option<Range<u64>>) -> Result<Option<Bytes>> {
        self.check(path, self.web.read(path, part).await)
    }

    async fn read(&self, path: &str, part: Range<u64>) -> Result<Reader> {
        let body = self.check(path, self.web.open(path, part).await)?.bytes_stream();
        Ok(Box::pin(StreamReader::new(body.map_err(|error| io::Error::other(root_cause(&error))))))
    }

    async fn put(&self, path: &str, source: Source<'_>) -> Result<()> {
        self.write(path, source, true).await.map(drop)
    }

    async fn put_if_absent(&self, path: &str, source: Source<'_>) -> Result<bool> {
        self.write(path, source, false).await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.check(path, self.web.delete(path, true).await)
    }

    /// The receipt is the file itself.
    async fn begin_upload(&self, source: &Path, receipt: &str, _target: &str) -> Result<()> {
        self.check(receipt, self.web.create(receipt, Source::File(source), self.mode(), true).await).map(drop)
    }

    async fn complete_upload(&self, receipt: &str, target: &str) -> Result<bool> {
        let mut outcome = self.web.rename(receipt, target, false).await;
        if let (true, Some((folder, _))) =
            (outcome.as_ref().is_err_and(HttpError::is_not_found), target.rsplit_once('/'))
        {
            self.make_folder(folder).await?;
            outcome = self.web.rename(receipt, target, false).await;
        }
        self.check(target, outcome)
    }

    async fn abort_uploads(&self, folder: &str) -> Result<()> {
        self.delete(folder).await
    }

    async fn revalidate(&self, path: &str) -> Result<bool> {
        self.check(path, self.web.exists_at_active(path).await)
    }

    /// A folder that a write makes gets the rights of its parent.
    async fn make_folder(&self, folder: &str) -> Result<()> {
        self.check(folder, self.web.make_folder(folder, self.mode()).await)
    }

    async fn replicate(&self, path: &str, copies: u16) -> Result<()> {
        self.check(path, self.web.set_replication(path, copies).await)
    }

    async fn identify(&self, path: &str) -> Result<String> {
        Ok(format!("{}{path}", self.identity))
    }

    async fn remove_if_empty(&self, folder: &str) -> Result<()> {
        if !self.status(folder).await?.is_some_and(|entry| entry.is_folder) {
            return Ok(());
        }
        match self.web.delete(folder, false).await {
            Err(HttpError::Refused { exception, .. }) if exception == "PathIsNotEmptyDirectoryException" => Ok(()),
            outcome => self.check(folder, outcome),
        }
    }

    /// As for Hadoop's own client, the NameNode's interval counts too, and an encryption zone has a trash of its own.
    async fn trash_of(&self, folder: &str, home: Option<&str>) -> Result<Option<String>> {
        if home.is_none() && !self.check(folder, self.web.has_trash().await)? {
            return Ok(None);
        }
        let trash = format!("{}/Current{folder}", self.check(folder, self.web.trash_root(folder).await)?);
        let (parent, private) =
            (trash.rsplit_once('/').map_or("", |it| it.0), Mode { umask: 0o077, yields_to_acls: false });
        self.check(parent, self.web.make_folder(parent, private).await)?;
        Ok(Some(trash))
    }

    /// A gateway may refuse to tell.
    async fn blocks(&self, path: &str) -> Result<Vec<Block>> {
        match self.check(path, self.web.blocks(path).await) {
            Err(error @ (StorageError::Unreachable(_) | StorageError::DeadToken(_))) => Err(error),
            outcome => Ok(outcome.unwrap_or_default()),
        }
    }

    async fn share(&self, path: &str) -> Result<bool> {
        self.check(path, self.web.publish(path).await)
    }

    async fn link_to(&self, path: &str) -> Result<Option<Url>> {
        self.check(path, self.web.link_to(path).await)
    }

    fn can_append(&self) -> bool {
        true
    }

    async fn create_appendable(&self, path: &str, head: Bytes) -> Result<Box<dyn Appendable>> {
        if !self.check(path, self.web.create(path, Source::Bytes(head), self.mode(), false).await)? {
            return Err(StorageError::Refused(format!("{}: it exists already", self.location(path))));
        }
        Ok(Box::new(GrowingFile { hdfs: self.clone(), path: path.into() }))
    }
}

#[async_trait]
impl Appendable for GrowingFile {
    async fn append(&mut self, bytes: Bytes) -> Result<()> {
        self.hdfs.check(&self.path, self.hdfs.web.append(&self.path, bytes).await)
    }
}

fn entry(file: FileStatus) -> Entry {
    Entry {
        name: file.path_suffix,
        is_folder: file.is_folder,
        is_link: false,
        bytes: file.length,
        block_bytes: file.block_size,
        modified_ms: file.modification_time,
        tag: String::new(),
    }
}
