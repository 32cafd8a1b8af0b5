//! The task that writes the journal: one batch at a time, each of all that has come up meanwhile.

use std::pin::pin;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use backon::Retryable;
use futures_util::future::OptionFuture;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::epoch::{Claim, LEASE};
use super::format::{Batch, FILE_HEAD, Kind};
use super::lease::{Lease, Setback};
use super::log::Log;
use super::logs::Logs;
use super::{Contents, Queue, State, Status};
use crate::metrics::METRICS;
use crate::retry::pauses;
use crate::watched::quietly;

/// How long entries that nobody waits for may gather. Workers keep what they report until it is saved.
const LINGER: Duration = Duration::from_millis(50);
/// How often an idle master looks for its claim, and keeps its log open.
const UPKEEP: Duration = Duration::from_secs(10);
/// A batch that is not saved by then puts the journal in trouble. It is still tried until it is.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// Logs are compacted once they are this large, and larger than the last snapshot.
const COMPACTION_BYTES: u64 = 16 << 20;
/// While a successor could still read them in a moment, they may grow to this many times the snapshot. Under a flood of
/// output, snapshots would otherwise write as much as the logs.
const LOGS_PER_SNAPSHOT: u64 = 4;
/// A log of one batch counts for this much more, since the next master must ask for each.
const OBJECT_BYTES: u64 = 32 << 10;
/// Logs are also compacted once they are this old, since an open file would keep its DataNodes from being
/// decommissioned.
const COMPACTION_AGE: Duration = Duration::from_secs(3600);
/// Logs are also compacted this soon after one was left open, by a failure or by an earlier master.
const TIDYING_DELAY: Duration = Duration::from_secs(2);

struct ShutOut;

pub(super) struct Writer {
    claim: Arc<Claim>,
    logs: Logs,
    lease: Lease,
    queue: watch::Sender<Queue>,
    status: watch::Sender<Status>,
    /// The position past which, and the time at which, a snapshot is due.
    compact_at: (u64, Instant),
    /// The compaction that is under way. It returns the position past which the next one is due.
    compaction: Option<JoinHandle<u64>>,
}

impl Writer {
    pub(super) fn new(
        claim: Arc<Claim>,
        contents: &Contents,
        queue: watch::Sender<Queue>,
        status: watch::Sender<Status>,
    ) -> Self {
        let (logs, lease) = (Logs::new(claim.clone(), contents.has_logs), Lease::new(claim.clone()));
        let compact_at = (due_after(&contents.snapshot.clone().unwrap_or_default()), Instant::now() + COMPACTION_AGE);
        Self { claim, logs, lease, queue, status, compact_at, compaction: None }
    }

    pub(super) async fn run(mut self) {
        if self.write_until_closed().await.is_err() {
            self.status.send_modify(|status| status.is_shut_out = true);
        }
    }

    async fn write_until_closed(&mut self) -> Result<(), ShutOut> {
        let (mut news, mut upkeep_at) = (self.queue.subscribe(), Instant::now() + UPKEEP);
        loop {
            let is_closing = news.borrow().is_closing;
            let (batch, snapshot) = quietly(&self.queue, Queue::take);
            self.commit(&batch).await?;
            if let Some(state) = snapshot {
                self.compact(batch.end(), state).await;
                if is_closing {
                    self.close().await;
                    return Ok(());
                }
            }
            if upkeep_at <= Instant::now() {
                upkeep_at = Instant::now() + UPKEEP;
                self.logs.keep_alive().await;
            }
            // The next log is opened before anyone waits for it.
            if self.logs.needs_opening() {
                continue;
            }
            self.ask_for_snapshot_if_due(batch.end()).await;
            let wake_at = if self.logs.untidy_since.is_some() { Instant::now() + TIDYING_DELAY } else { upkeep_at };
            drop(timeout_at(wake_at, news.wait_for(|queue| queue.is_urgent || !queue.entries.is_empty())).await);
            if !news.borrow().is_urgent {
                drop(timeout(LINGER, news.wait_for(|queue| queue.is_urgent)).await);
            }
        }
    }

    async fn ask_for_snapshot_if_due(&mut self, position: u64) {
        if let Some(compaction) = self.compaction.take_if(|compaction| compaction.is_finished()) {
            self.compact_at.0 = compaction.await.unwrap_or(position + COMPACTION_BYTES);
        }
        let is_due = position + self.logs.objects * OBJECT_BYTES > self.compact_at.0
            || self.compact_at.1 <= Instant::now()
            || self.logs.untidy_since.is_some_and(|since| since.elapsed() >= TIDYING_DELAY);
        if is_due && self.queue.borrow().snapshot.is_none() && self.compaction.is_none() {
            self.status.send_modify(|status| status.wants_snapshot = true);
        }
    }

    /// Returns once the batch is saved, however long that takes.
    async fn commit(&mut self, batch: &Batch) -> Result<(), ShutOut> {
        let Self { logs, lease, status, .. } = self;
        let (started, cause) = (Instant::now(), watch::Sender::new("it does not answer in time".to_owned()));
        // Each try borrows these in turn.
        let parts = Mutex::new((logs, lease, None));
        let saving = || async {
            let (logs, lease, written_at) = &mut *parts.lock().await;
            save(logs, lease, batch, written_at).await
        };
        let saving =
            saving.retry(pauses()).when(|setback| matches!(setback, Setback::Staging(_))).notify(|setback, _| {
                if let Setback::Staging(error) = setback {
                    METRICS.journal_errors.inc();
                    cause.send_replace(error.to_string());
                }
            });
        let mut saving = pin!(saving);
        loop {
            match timeout(PATIENCE, &mut saving).await {
                Ok(outcome) => break outcome.map_err(|_| ShutOut)?,
                Err(_) => status.send_modify(|status| {
                    if status.trouble.replace(cause.borrow().clone()).is_none() {
                        tracing::warn!(cause = *cause.borrow(), "the journal cannot be written, so jobs are refused");
                    }
                }),
            }
        }
        if !batch.body.is_empty() {
            METRICS.journal_write.observe(started.elapsed().as_secs_f64());
            METRICS.journal_bytes.inc_by(batch.body.len() as u64);
        }
        status.send_modify(|status| {
            status.saved = batch.end();
            if status.trouble.take().is_some() {
                tracing::info!("the journal can be written again");
            }
        });
        Ok(())
    }

    /// Ends the open log, and writes the snapshot while the next one is in use.
    async fn compact(&mut self, position: u64, state: State) {
        OptionFuture::from(self.logs.open.take().map(Log::finish)).await;
        OptionFuture::from(self.compaction.take()).await;
        (self.compact_at.1, self.logs.untidy_since, self.logs.objects) = (Instant::now() + COMPACTION_AGE, None, 0);
        let (claim, name) = (self.claim.clone(), self.logs.next_name(Kind::Snapshot));
        self.compaction = Some(tokio::spawn(async move {
            let encode = move || {
                let snapshot =
                    Batch { position, body: state.into_inner().unwrap_or_else(PoisonError::into_inner)()?.into() };
                Ok::<_, String>((due_after(&snapshot), snapshot.encode(FILE_HEAD.to_vec())))
            };
            let (folder, mut due_at) = (&claim.folder, position + COMPACTION_BYTES);
            let compacting = async {
                let file;
                (due_at, file) = tokio::task::spawn_blocking(encode).await?.map_err(anyhow::Error::msg)?;
                folder.root.put(&folder.file(name), file).await?;
                // A successor that has not seen the snapshot needs the older files.
                if claim.stands().await? {
                    folder.remove_before(name).await?;
                }
                anyhow::Ok(())
            };
            if let Err(error) = compacting.await {
                tracing::warn!(cause = %error, "the journal was not compacted");
            }
            due_at
        }));
    }

    /// Gives up the claim, which spares the next master its wait.
    async fn close(&mut self) {
        OptionFuture::from(self.compaction.take()).await;
        drop(self.claim.folder.root.delete(&self.claim.file()).await);
    }
}

/// The position past which the snapshot after this one is due.
fn due_after(snapshot: &Batch) -> u64 {
    let bytes = LOGS_PER_SNAPSHOT * (snapshot.body.len() as u64).min(COMPACTION_BYTES);
    snapshot.end().max(snapshot.position.saturating_add(bytes.max(COMPACTION_BYTES)))
}

/// One try. A batch that has been written is not written again if only the claim could not be seen.
async fn save(
    logs: &mut Logs,
    lease: &mut Lease,
    batch: &Batch,
    written_at: &mut Option<Instant>,
) -> Result<(), Setback> {
    let rpc_works = logs.open.as_ref().is_some_and(Log::is_native);
    if logs.needs_opening() {
        // A master that is shut out should begin no more files.
        lease.extend_to(Instant::now(), rpc_works).await?;
    }
    if written_at.is_none() {
        // Looking for the claim during the write takes no longer than the write, and mostly spares a look after it.
        let (written, looked) =
            tokio::join!(logs.append(batch), lease.extend_to(Instant::now() + LEASE / 2, rpc_works));
        *written_at = written.is_ok().then(Instant::now);
        looked.and(written.map_err(Setback::Staging))?;
    }
    lease.extend_to(written_at.unwrap_or_else(Instant::now), rpc_works).await
}
