//! The file that the journal is being appended to, on each kind of storage.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::format::FILE_HEAD;
use crate::hadoop::hdfs::{NameNode, OpenFile};
use crate::staging::StagingError;
use crate::staging::store::{Store, off_thread};

const MIN_CAPACITY: u64 = 128 << 20;
const NATIVE_TIMEOUT: Duration = Duration::from_secs(5);

/// After any error, drop it and open the next.
pub(super) struct Log {
    pub(super) file: String,
    pub(super) has_batches: bool,
    way: Way,
}

enum Way {
    Mounted(Arc<File>),
    Native(OpenFile),
    WebHdfs,
}

impl Log {
    /// With room for a first batch of so many bytes.
    pub(super) async fn open_natively(
        name_node: &mut NameNode,
        store: &Store,
        file: String,
        batch_bytes: usize,
    ) -> Result<Self, StagingError> {
        let capacity = ((FILE_HEAD.len() + batch_bytes) as u64).next_multiple_of(MIN_CAPACITY);
        let opened = timeout(NATIVE_TIMEOUT, name_node.create(&store.path(&file), FILE_HEAD, capacity)).await;
        let opened = opened.map_err(|late| io::Error::from(late).into()).flatten();
        Ok(Self { way: Way::Native(opened.map_err(|error| store.error(&file, error))?), file, has_batches: false })
    }

    pub(super) async fn open(store: &Store, file: String) -> Result<Self, StagingError> {
        if !store.create(&file, Bytes::from_static(FILE_HEAD)).await? {
            return Err(store.error(&file, "it exists already"));
        }
        let way = match store.hdfs {
            Some(_) => Way::WebHdfs,
            None => Way::Mounted(store.local(&file, File::options().append(true).open(store.path(&file)))?.into()),
        };
        Ok(Self { file, has_batches: false, way })
    }

    pub(super) fn is_native(&self) -> bool {
        matches!(self.way, Way::Native(_))
    }

    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        !matches!(&self.way, Way::Native(file) if !file.has_room_for(bytes))
    }

    pub(super) async fn append(&mut self, store: &Store, bytes: Bytes) -> Result<(), StagingError> {
        match &mut self.way {
            Way::Mounted(file) => {
                let file = file.clone();
                let written = off_thread(move || (&*file).write_all(&bytes).and_then(|()| file.sync_data())).await;
                store.local(&self.file, written)?;
            }
            Way::Native(file) => store.local(&self.file, file.append(&bytes).await)?,
            Way::WebHdfs => store.append(&self.file, bytes).await?,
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
