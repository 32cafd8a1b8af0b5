//! A pool's journal: a snapshot, and logs of the entries since. What the bytes mean is the master's affair.
//!
//! Appending never waits. Whoever must know that an entry is safe waits on a [`Receipt`].

mod epoch;
mod folder;
mod format;
mod lease;
mod log;
mod logs;
mod replay;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt::Display;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub(crate) use self::epoch::Claim;
pub(super) use self::folder::Folder;
use self::format::Batch;
pub(crate) use self::replay::Contents;
use self::writer::{PATIENCE, Writer};
use super::StagingError;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unsaved {
    #[error("the journal cannot be written: {0}")]
    Trouble(String),
    #[error("another master has taken over the pool, or its journal was removed")]
    ShutOut,
}

pub(crate) struct Journal {
    claim: Arc<Claim>,
    queue: watch::Sender<Queue>,
    status: watch::Sender<Status>,
    writer: Option<JoinHandle<()>>,
}

/// A journal that takes no more entries.
pub(crate) struct Closing {
    queue: watch::Sender<Queue>,
    writer: Option<JoinHandle<()>>,
}

/// A function that gives the bytes of a snapshot, and may block until it has them.
type State = Mutex<Box<dyn FnOnce() -> Result<Vec<u8>, String> + Send>>;

/// What the writer has yet to take.
#[derive(Default)]
struct Queue {
    position: u64,
    entries: Vec<u8>,
    is_urgent: bool,
    /// The state after so many bytes of `entries`.
    snapshot: Option<(usize, State)>,
    is_sealed: bool,
    /// Whether that snapshot is the last.
    is_closing: bool,
}

#[derive(Default)]
struct Status {
    /// The position up to which the journal is safe.
    saved: u64,
    trouble: Option<String>,
    is_shut_out: bool,
    wants_snapshot: bool,
}

/// A receipt is granted once all that had been appended when it was issued is saved.
#[derive(Clone)]
pub(crate) struct Receipt {
    position: u64,
    status: watch::Receiver<Status>,
}

impl Claim {
    /// Waits until earlier masters can acknowledge nothing more, and reads what they have left.
    pub(crate) async fn read(&self) -> Result<Contents, StagingError> {
        self.outwait_predecessor().await;
        let root = &self.folder.root;
        for name in self.folder.fresh_names().await? {
            root.storage.refresh(&root.path(&self.folder.file(name))).await?;
        }
        Contents::read(&self.folder).await
    }
}

impl Journal {
    /// Goes on from what [`Claim::read`] gave.
    pub(crate) fn resume(claim: Claim, contents: &Contents) -> Self {
        // A batch that its writer did not live to see through may show on one replica and not on another.
        let (position, entries) = match (contents.batches.last(), &contents.snapshot) {
            (Some(last), _) => (last.position, last.body.to_vec()),
            (None, snapshot) => (snapshot.as_ref().map_or(0, |snapshot| snapshot.position), Vec::new()),
        };
        let queue = watch::Sender::new(Queue { position, entries, ..Queue::default() });
        let (claim, status) = (Arc::new(claim), watch::Sender::new(Status { saved: position, ..Status::default() }));
        let writer = tokio::spawn(Writer::new(claim.clone(), contents, queue.clone(), status.clone()).run());
        Self { claim, queue, status, writer: Some(writer) }
    }

    pub(crate) fn epoch(&self) -> u32 {
        self.claim.epoch
    }

    /// `write` adds whole entries to the end of the buffer.
    pub(crate) fn append(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut dropped = Vec::new();
        self.queue.send_if_modified(|queue| {
            let was_empty = queue.entries.is_empty();
            write(if queue.is_sealed { &mut dropped } else { &mut queue.entries });
            was_empty
        });
    }

    /// Has the entries written now, rather than with those of the next moments.
    pub(crate) fn flush(&self) -> Receipt {
        let mut position = 0;
        self.queue.send_if_modified(|queue| {
            position = queue.position + queue.entries.len() as u64;
            !queue.entries.is_empty() && !std::mem::replace(&mut queue.is_urgent, true)
        });
        Receipt { position, status: self.status.subscribe() }
    }

    pub(crate) fn health(&self) -> Result<(), Unsaved> {
        self.status.borrow().health()
    }

    /// Looks for its claim now, as a master should that has been frozen for a while.
    pub(crate) async fn confirm(&self) {
        if let Ok(Ok(false)) = timeout(PATIENCE, self.claim.stands()).await {
            self.status.send_modify(|status| status.is_shut_out = true);
        }
    }

    /// If the logs have grown enough, replaces them with the state that they add up to now. If that cannot be had, they stay.
    ///
    /// `begin` is called at once. What it returns gives the state's bytes, on another thread, and may take long.
    pub(crate) fn compact_if_due<E: Display, Encode>(&self, begin: impl FnOnce() -> Encode)
    where
        Encode: FnOnce() -> Result<Vec<u8>, E> + Send + 'static,
    {
        if self.status.borrow().wants_snapshot && !self.queue.borrow().is_sealed {
            self.status.send_modify(|status| status.wants_snapshot = false);
            let encode = begin();
            let state = State::new(Box::new(move || encode().map_err(|error| error.to_string())));
            self.queue.send_modify(|queue| queue.add_snapshot(state, false));
        }
    }

    /// Drops whatever is appended from now on. The receipt is for all that came before.
    pub(crate) fn seal(&mut self) -> (Receipt, Closing) {
        self.queue.send_modify(|queue| queue.is_sealed = true);
        (self.flush(), Closing { queue: self.queue.clone(), writer: self.writer.take() })
    }
}

impl Closing {
    /// Leaves one snapshot and no claim. The logs stay if the snapshot cannot be written.
    pub(crate) async fn finish(self, state: Vec<u8>) {
        self.queue.send_modify(|queue| queue.add_snapshot(State::new(Box::new(|| Ok(state))), true));
        if let Some(writer) = self.writer {
            drop(writer.await);
        }
    }
}

impl Queue {
    fn add_snapshot(&mut self, state: State, is_closing: bool) {
        self.snapshot = Some((self.entries.len(), state));
        (self.is_urgent, self.is_closing) = (true, is_closing);
    }

    /// The next batch, which may be empty, and the snapshot that follows it.
    fn take(&mut self) -> (Batch, Option<State>) {
        let (length, snapshot) = self.snapshot.take().unzip();
        let rest = self.entries.split_off(length.unwrap_or(self.entries.len()));
        let batch = Batch { position: self.position, body: std::mem::replace(&mut self.entries, rest).into() };
        (self.position, self.is_urgent) = (batch.end(), !self.entries.is_empty());
        (batch, snapshot)
    }
}

impl Status {
    fn health(&self) -> Result<(), Unsaved> {
        match &self.trouble {
            _ if self.is_shut_out => Err(Unsaved::ShutOut),
            Some(cause) => Err(Unsaved::Trouble(cause.clone())),
            None => Ok(()),
        }
    }
}

impl Receipt {
    /// After an error of trouble, the entries may yet be saved.
    pub(crate) async fn granted(mut self) -> Result<(), Unsaved> {
        let status = self.status.wait_for(|status| status.saved >= self.position || status.health().is_err()).await;
        let status = status.map_err(|_| Unsaved::ShutOut)?;
        if status.saved >= self.position && !status.is_shut_out { Ok(()) } else { status.health() }
    }

    /// Waits through any trouble. It never ends for a master that is shut out.
    pub(crate) async fn granted_at_last(mut self) {
        if self.status.wait_for(|status| status.saved >= self.position).await.is_err() {
            std::future::pending().await
        }
    }
}
