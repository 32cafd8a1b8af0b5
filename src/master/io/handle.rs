//! How other tasks reach the master.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};

use super::upgrade::Upgrades;
use super::{Changes, Identity, Message, Running, close_journal, delegation, link};
use crate::history::Piece;
use crate::master::core::{Core, Phase, Rejection, Views};
use crate::model::{Digest, JobId, PoolView, Refusal};
use crate::staging::Staging;
use crate::staging::journal::{Journal, Unsaved};
use crate::tls;

/// How long a stop may spend on tidying staging. The shorter time is for a stop that is `now`.
const TIDY_PATIENCE: Duration = Duration::from_secs(60);
const TIDY_PATIENCE_NOW: Duration = Duration::from_secs(10);

/// The number of reads and writes is bounded, since each takes a connection, or a thread and a descriptor.
static STAGING_READS: Semaphore = Semaphore::const_new(32);
static STAGING_WRITES: Semaphore = Semaphore::const_new(8);

#[derive(Clone)]
pub(crate) struct Handle(Arc<Shared>);

struct Shared {
    inbox: mpsc::Sender<Message>,
    phase: watch::Receiver<Phase>,
    /// Once the pool has stopped, whether its journal has all that happened.
    stopped: watch::Sender<Option<Result<(), Unsaved>>>,
    staging: Staging,
    identity: Arc<Identity>,
    upgrades: Upgrades,
}

impl Handle {
    pub(super) fn new(
        inbox: mpsc::Sender<Message>,
        phase: watch::Receiver<Phase>,
        staging: Staging,
        identity: Arc<Identity>,
    ) -> Self {
        Self(Arc::new(Shared {
            inbox,
            phase,
            stopped: watch::Sender::new(None),
            staging,
            identity,
            upgrades: Upgrades::default(),
        }))
    }

    pub(crate) fn identity(&self) -> &Arc<Identity> {
        &self.0.identity
    }

    pub(super) fn staging(&self) -> &Staging {
        &self.0.staging
    }

    pub(super) fn upgrades(&self) -> &Upgrades {
        &self.0.upgrades
    }

    /// Runs a function on the master's own task, between two events.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        function: impl FnOnce(&mut Running) -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        let (reply, answer) = oneshot::channel();
        let call = Message::Call(Box::new(move |master| drop(reply.send(function(master)))));
        self.0.inbox.send(call).await.map_err(|_| Rejection::Stopping)?;
        answer.await.map_err(|_| Rejection::Stopping)
    }

    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(Views<'_>) -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        self.run(|master| question(master.core.views())).await
    }

    /// Makes a change that need not be in the journal before it is reported.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        function: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        self.run(|master| function(&mut master.core)).await
    }

    /// Makes a change, and also says whether the journal has it.
    pub(super) async fn try_to_save<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Running) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<(T, Result<(), Unsaved>), Rejection> {
        let (outcome, receipt) = self.run(|master| change(master).map(|outcome| (outcome, master.flush()))).await??;
        Ok((outcome, receipt.ok_or(Rejection::Stopping)?.granted().await))
    }

    /// If the journal cannot be written, this returns an error, but the change stays in effect.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Core) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        let (outcome, saved) = self.try_to_save(|master| change(&mut master.core)).await?;
        saved.map(|()| outcome).map_err(|cause| {
            Rejection::Unavailable(format!("that was done, but would not survive a crash of the master yet: {cause}"))
        })
    }

    /// The job is not forgotten while the receiver lives.
    pub(crate) async fn follow(&self, job: JobId) -> Result<watch::Receiver<Changes>, Rejection> {
        self.run(move |master| master.followers.add(master.core.history(), job)).await?
    }

    pub(crate) async fn pool(&self) -> Result<PoolView, Rejection> {
        let read = |Running { core, deployed, .. }: &mut Running| {
            let drained = Vec::from_iter(core.history().drained_hosts.iter().cloned());
            let overrides = deployed.sources.overrides.iter().map(|(key, value)| (key.trim().into(), value.clone()));
            (
                core.views().pool_state(),
                core.history().unfinished(),
                core.views().profiles(),
                drained,
                overrides.collect(),
            )
        };
        let (state, unfinished_jobs, profiles, drained_hosts, overrides) = self.run(read).await?;
        let identity = self.identity();
        Ok(PoolView {
            name: identity.pool.clone(),
            state,
            provider: identity.provider,
            url: identity.url.clone(),
            application_id: identity.application_id.clone(),
            user: identity.owner.clone(),
            caller: None,
            file_system: Some(identity.systems.namespace.default.clone()).filter(|prefix| !prefix.is_empty()),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: identity.started_at,
            unfinished_jobs,
            profiles,
            drained_hosts,
            overrides: Some(overrides),
            delegation: delegation::status(),
        })
    }

    pub(crate) async fn is_journal_well(&self) -> Result<bool, Rejection> {
        self.run(|master| master.journal_trouble().is_none()).await
    }

    /// The first bytes of a range of a job's output, up to where a file or its memory ends.
    pub(crate) async fn read_output(&self, job: JobId, range: Range<u64>) -> Result<Bytes, Rejection> {
        match self.ask(move |views| views.output(job, range)).await?? {
            Piece::Here(bytes) => Ok(bytes),
            Piece::InFile(file, part) => {
                let _turn = STAGING_READS.acquire().await;
                let read = self.0.staging.read_output(&self.identity().pool, &file, part).await;
                read.map_err(|error| Rejection::Unavailable(format!("the output of {job} cannot be read: {error}")))
            }
        }
    }

    /// `source` is a local file that has this digest and size.
    pub(crate) async fn store_upload(&self, digest: Digest, source: &Path, bytes: u64) -> Result<(), Rejection> {
        let (named, _turn) = (digest.clone(), STAGING_WRITES.acquire().await);
        let file = self.call(move |core| core.name_upload(&named, bytes)).await??;
        let unavailable = |cause: String| Rejection::Unavailable(format!("the file was not stored: {cause}"));
        let saving = self.0.staging.save_upload(&self.identity().pool, &file, source);
        saving.await.map_err(|error| unavailable(error.to_string()))?;
        let add = move |master: &mut Running| {
            master.core.add_upload(digest, file, bytes);
            Ok(())
        };
        self.try_to_save(add).await?.1.map_err(|error| unavailable(error.to_string()))
    }

    /// Takes a connection that claims to be a worker's. If it proves that, what is returned serves it until it ends.
    pub(crate) async fn greet_worker(&self, stream: tls::Stream) -> Option<impl Future<Output = ()> + use<>> {
        link::greet(stream, &self.identity().worker_key, self.0.inbox.clone()).await
    }

    /// Waits until the master is in this phase or a later one, and returns which.
    pub(crate) async fn reached(&self, phase: Phase) -> Phase {
        match self.0.phase.clone().wait_for(|current| *current >= phase).await {
            Ok(current) => current.clone(),
            Err(_) => Phase::Revoked("the master's task has failed".into()),
        }
    }

    /// Returns once the pool has stopped, and its journal has how every job ended.
    pub(crate) async fn stop(&self, now: bool) -> Result<(), Rejection> {
        let stop = move |master: &mut Running| {
            master.core.stop(now);
            master.settle();
        };
        self.run(stop).await?;
        let phase =
            self.0.phase.clone().wait_for(|phase| *phase != Phase::Stopping).await.map(|phase| phase.clone()).ok();
        if phase == Some(Phase::Running) {
            return Err(Refusal::Conflict("the stop was taken back by `mitten pool resume`".into()).into());
        }
        if phase == Some(Phase::Saving)
            && let (Phase::Saving, Err(cause)) = self.try_to_save(|master| Ok(master.core.phase().clone())).await?
        {
            return Err(Rejection::Unavailable(format!(
                "the pool's jobs have ended, but {cause}. The pool stops once it can be; `mitten pool stop --now` does \
                 not wait"
            )));
        }
        self.stopped().await.map_err(|cause| {
            Rejection::Unavailable(format!(
                "the master has stopped, but {cause}. The next start may run its last jobs again, unless `mitten pool \
                 stop --now` succeeds first"
            ))
        })
    }

    /// For a master that is drained. Returns how long further tidying may take, and whether the journal is whole.
    pub(crate) async fn close_journal(
        &self,
    ) -> Result<(Duration, impl Future<Output = Result<(), Unsaved>> + use<>), Rejection> {
        let place = (self.0.staging.clone(), self.identity().pool.clone());
        let close = |master: &mut Running| {
            master.core.wind_up();
            master.hand_over_entries();
            master.snapshots.give_up();
            let patience = if master.core.is_stopping_now() { TIDY_PATIENCE_NOW } else { TIDY_PATIENCE };
            let times = (master.core.views().settings().history_retention, patience);
            Some((patience, close_journal(master.core.history(), master.journal.as_mut()?, place, times)))
        };
        self.run(close).await?.ok_or(Rejection::Stopping)
    }

    /// Dismisses every worker, and waits until the provider has taken them back.
    pub(crate) async fn release_workers(&self) -> Result<(), Rejection> {
        let release = |master: &mut Running| {
            master.core.expect_workers_to_end();
            master.links.dismiss_all();
            master.provider.shut_down()
        };
        self.run(release).await?.await;
        Ok(())
    }

    pub(crate) fn mark_stopped(&self, saved: Result<(), Unsaved>) {
        self.0.stopped.send_replace(Some(saved));
    }

    /// Waits for [`Self::mark_stopped`], and returns what it was given.
    pub(crate) async fn stopped(&self) -> Result<(), Unsaved> {
        let mut stopped = self.0.stopped.subscribe();
        let saved = stopped.wait_for(Option::is_some).await.ok().and_then(|saved| saved.clone());
        saved.unwrap_or(Err(Unsaved::ShutOut))
    }
}

impl Running {
    /// Why the journal cannot be written, if it cannot.
    pub(super) fn journal_trouble(&self) -> Option<String> {
        self.journal.as_ref().map(Journal::health)?.err().map(|cause| cause.to_string())
    }
}

/// Work that is done [`aside`] fails with this error only if no thread can be started.
impl From<std::io::Error> for Rejection {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
