//! One epoch's run of logs. A log that fails is never repaired: the next one is begun. Where files cannot grow, each
//! batch is a log of its own.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout};

use super::epoch::Claim;
use super::format::{Batch, FILE_HEAD, Kind, Name};
use super::log::Log;
use crate::hadoop::hdfs::NameNode;
use crate::staging::StagingError;

const RENEWAL_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_NATIVE_RETRY: Duration = Duration::from_secs(5);
const LAST_NATIVE_RETRY: Duration = Duration::from_secs(3600);

pub(super) struct Logs {
    claim: Arc<Claim>,
    pub(super) open: Option<Log>,
    files_begun: u32,
    /// How many logs of one batch have been written since the last snapshot.
    pub(super) objects: u64,
    name_node: Option<NameNode>,
    /// While WebHDFS stands in for the native way: when to try that again, and how long the wait was.
    native_retry: Option<(Instant, Duration)>,
    /// Since when there has been a log that nobody writes to, until it is compacted.
    pub(super) untidy_since: Option<Instant>,
}

impl Logs {
    pub(super) fn new(claim: Arc<Claim>, is_untidy: bool) -> Self {
        let (name_node, untidy_since) = (claim.folder.root.name_node(), is_untidy.then(Instant::now));
        Self { claim, open: None, files_begun: 0, objects: 0, name_node, native_retry: None, untidy_since }
    }

    pub(super) fn next_name(&mut self, kind: Kind) -> Name {
        self.files_begun += 1;
        Name { epoch: self.claim.epoch, number: self.files_begun, kind }
    }

    /// Whether the next batch would have to wait for a log to be opened.
    pub(super) fn needs_opening(&self) -> bool {
        self.open.is_none() && self.claim.folder.root.storage.can_append()
    }

    /// An empty batch only sees to it that a log is open.
    pub(super) async fn append(&mut self, batch: &Batch) -> Result<(), StagingError> {
        if !self.claim.folder.root.storage.can_append() {
            return self.put(batch).await;
        }
        let bytes = if batch.body.is_empty() { Bytes::new() } else { batch.encode(Vec::new()) };
        let mut log = match self.open.take() {
            Some(log) if log.has_room_for(bytes.len()) => log,
            _ => self.open_next(bytes.len()).await?,
        };
        let root = self.claim.folder.root.clone();
        if !bytes.is_empty()
            && let Err(error) = log.append(&root, bytes).await
        {
            self.abandon(&log.file, log.has_batches).await;
            return Err(error);
        }
        self.open = Some(log);
        Ok(())
    }

    /// A write that has failed may still arrive. The next try then has the same batch under a later name.
    async fn put(&mut self, batch: &Batch) -> Result<(), StagingError> {
        if batch.body.is_empty() {
            return Ok(());
        }
        let claim = self.claim.clone();
        let file = claim.folder.file(self.next_name(Kind::Log));
        self.objects += 1;
        claim.folder.root.put(&file, batch.encode(FILE_HEAD.to_vec())).await
    }

    async fn open_next(&mut self, batch_bytes: usize) -> Result<Log, StagingError> {
        let (claim, mut native_error) = (self.claim.clone(), None);
        let (root, mut file) = (&claim.folder.root, claim.folder.file(self.next_name(Kind::Log)));
        if let Some(name_node) = &mut self.name_node {
            match Log::open_natively(name_node, root, file.clone(), batch_bytes).await {
                Ok(log) => {
                    self.native_retry = None;
                    return Ok(log);
                }
                Err(error) => native_error = Some(error),
            }
            self.abandon(&file, false).await;
            file = claim.folder.file(self.next_name(Kind::Log));
        }
        let opened = Log::open(root, file.clone()).await;
        match (&opened, native_error) {
            (Err(_), _) => self.abandon(&file, false).await,
            (Ok(_), Some(error)) => {
                tracing::warn!(cause = %error, "the journal is written over WebHDFS, which is slow");
                let wait = self.native_retry.map_or(FIRST_NATIVE_RETRY, |(_, wait)| LAST_NATIVE_RETRY.min(wait * 2));
                self.native_retry = Some((Instant::now() + wait, wait));
            }
            (Ok(_), None) => {}
        }
        opened
    }

    /// A file with nothing saved in it goes at once, so that a full disk does not gather them.
    async fn abandon(&mut self, file: &str, has_batches: bool) {
        if has_batches || self.claim.folder.root.delete(file).await.is_err() {
            self.untidy_since.get_or_insert_with(Instant::now);
        }
    }

    /// Drops the open log if it has failed, or if the native way is due another try.
    pub(super) async fn keep_alive(&mut self) {
        let Some(mut log) = self.open.take() else { return };
        if let Some(name_node) = self.name_node.as_mut().filter(|_| log.is_native()) {
            drop(timeout(RENEWAL_TIMEOUT, name_node.renew_lease()).await);
        }
        if log.keep_alive().await.is_ok() && self.native_retry.is_none_or(|(at, _)| Instant::now() < at) {
            self.open = Some(log);
        } else {
            self.abandon(&log.file, log.has_batches).await;
        }
    }
}
