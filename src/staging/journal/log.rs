//! The file that the journal is being appended to, on each kind of storage.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::format::FILE_HEAD;
use crate::hadoop::hdfs::{NameNode, OpenFile};
use crate::staging::StagingError;
use crate::staging::root::Root;
use crate::storage::Appendable;

const MIN_CAPACITY: u64 = 128 << 20;
const NATIVE_TIMEOUT: Duration = Duration::from_secs(5);

/// An open log. After any error, drop it and open the next.
pub(super) struct Log {
    pub(super) file: String,
    pub(super) has_batches: bool,
    way: Way,
}

enum Way {
    /// Over HDFS's own protocols.
    Native(Box<OpenFile>),
    Plain(Box<dyn Appendable>),
}

impl Log {
    /// Opens a log with room for a first batch of so many bytes.
    pub(super) async fn open_natively(
        name_node: &mut NameNode,
        root: &Root,
        file: String,
        batch_bytes: usize,
    ) -> Result<Self, StagingError> {
        let capacity = ((FILE_HEAD.len() + batch_bytes) as u64).next_multiple_of(MIN_CAPACITY);
        let opened = timeout(NATIVE_TIMEOUT, name_node.create(&root.path(&file), FILE_HEAD, capacity)).await;
        let opened = opened.map_err(|late| io::Error::from(late).into()).flatten();
        Ok(Self {
            way: Way::Native(opened.map_err(|error| root.error(&file, error))?.into()),
            file,
            has_batches: false,
        })
    }

    pub(super) async fn open(root: &Root, file: String) -> Result<Self, StagingError> {
        let way = Way::Plain(root.storage.create_appendable(&root.path(&file), Bytes::from_static(FILE_HEAD)).await?);
        Ok(Self { file, has_batches: false, way })
    }

    pub(super) fn is_native(&self) -> bool {
        matches!(self.way, Way::Native(_))
    }

    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        !matches!(&self.way, Way::Native(file) if !file.has_room_for(bytes))
    }

    pub(super) async fn append(&mut self, root: &Root, bytes: Bytes) -> Result<(), StagingError> {
        match &mut self.way {
            Way::Native(file) => file.append(&bytes).await.map_err(|error| root.error(&self.file, error))?,
            Way::Plain(file) => file.append(bytes).await?,
        }
        self.has_batches = true;
        Ok(())
    }

    pub(super) async fn keep_alive(&mut self) -> io::Result<()> {
        if let Way::Native(file) = &mut self.way { file.keep_alive().await } else { Ok(()) }
    }

    pub(super) async fn finish(self) {
        if let Way::Native(file) = self.way {
            file.finish().await;
        }
    }
}
