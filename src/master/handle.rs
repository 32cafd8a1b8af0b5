//! How other tasks reach the master.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};

use super::output::Piece;
use super::{Identity, Master, Message, Rejection, link};
use crate::model::JobId;
use crate::settings::Deployed;
use crate::staging::Staging;
use crate::staging::journal::Unsaved;
use crate::tls;

/// A master's life, in order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Running,
    /// It takes no new jobs, and lets the others end.
    Stopping,
    /// It has no jobs left, and only answers questions.
    Drained,
    /// The provider or a later master has cut it off, for this reason.
    Revoked(String),
    /// Its containers are given back and its address is withdrawn.
    Stopped,
}

#[derive(Clone)]
pub(crate) struct Handle {
    inbox: mpsc::Sender<Message>,
    phase: watch::Sender<Phase>,
    pub(super) staging: Staging,
    pub(crate) identity: Arc<Identity>,
}

impl Handle {
    pub(super) fn new(inbox: mpsc::Sender<Message>, master: &Master) -> Self {
        Self { inbox, phase: master.phase.clone(), staging: master.staging.clone(), identity: master.identity.clone() }
    }

    /// Runs a function on the master's own task, between two events.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        function: impl FnOnce(&mut Master) -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        let (reply, answer) = oneshot::channel();
        let call = Message::Call(Box::new(move |master| drop(reply.send(function(master)))));
        self.inbox.send(call).await.map_err(|_| Rejection::Stopping)?;
        answer.await.map_err(|_| Rejection::Stopping)
    }

    /// As [`Self::call`], for a change that may be reported only once the journal has it.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        function: impl FnOnce(&mut Master) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<(T, Result<(), Unsaved>), Rejection> {
        let (outcome, receipt) =
            self.call(|master| function(master).map(|outcome| (outcome, master.flush()))).await??;
        Ok((outcome, receipt.ok_or(Rejection::Stopping)?.granted().await))
    }

    /// The same, where a change that the journal lacks is to be reported as an error, and stands all the same.
    pub(crate) async fn saved_change<T: Send + 'static>(
        &self,
        function: impl FnOnce(&mut Master) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        let (outcome, saved) = self.change(function).await?;
        saved.map(|()| outcome).map_err(|cause| {
            Rejection::Unavailable(format!("that was done, but would not survive a crash of the master yet: {cause}"))
        })
    }

    /// The first bytes of a range of a job's output: at least one whole frame, if the range starts at one.
    pub(crate) async fn read_output(&self, job: JobId, range: Range<u64>) -> Result<Bytes, Rejection> {
        match self.call(move |master| master.output(job, range)).await?? {
            Piece::Here(bytes) => Ok(bytes),
            Piece::InFile(file, part) => {
                let read = self.staging.read_output(&self.identity.pool, &file, part).await;
                read.map_err(|error| Rejection::Unavailable(format!("the output of {job} cannot be read: {error}")))
            }
        }
    }

    /// Serves a connection that claims to be a worker's, until it ends.
    pub(crate) async fn serve_worker(&self, stream: tls::Stream) {
        link::serve(stream, &self.identity.worker_key, &self.inbox).await;
    }

    /// Waits until the master is in this phase or a later one, and returns which.
    pub(crate) async fn reached(&self, phase: Phase) -> Phase {
        let mut phases = self.phase.subscribe();
        tokio::select! {
            Ok(current) = phases.wait_for(|current| *current >= phase) => current.clone(),
            () = self.inbox.closed() => Phase::Revoked("the master's task has failed".into()),
        }
    }

    pub(crate) fn mark_stopped(&self) {
        self.phase.send_replace(Phase::Stopped);
    }

    /// Applies new settings, and saves them for the application's next attempt. Returns notes for the user.
    pub(crate) async fn reload(&self, deployed: Deployed) -> Result<Vec<String>, Rejection> {
        let applied = deployed.clone();
        let mut notes = Vec::from_iter(self.call(|master| master.reload(applied)).await??);
        if let Some(id) = &self.identity.application_id
            && let Err(error) = self.staging.save_settings(&self.identity.pool, id, deployed).await
        {
            notes.push(format!("the new settings apply, but a restarted master would not have them: {error}"));
        }
        Ok(notes)
    }
}
