//! From a journal to a master that carries on, or to a pool that is closed without one.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use super::Master;
use super::entry::Entry;
use super::history::History;
use super::link::given_up_after;
use super::record::{JobRecord, StagePhase};
use crate::model::Inherited;
use crate::model::{AttemptState, FieldError, JobId, State, Time, WorkerId};
use crate::scheduler::{Ending, Scheduler};
use crate::settings::Policy;
use crate::staging::journal::{Journal, Unsaved};
use crate::staging::{Staging, StagingError};
use crate::wire::{Ended, Outcome};

/// How long placing waits for the inherited workers, which may be running tasks that look pending.
const GRACE: Duration = Duration::from_secs(3);
/// How long one that runs nothing known is waited for.
const IDLE_PATIENCE: Duration = Duration::from_secs(15);
/// Each master gives out the ids of workers and attempts from a range of its own, of this many bits,
/// since the journal may not have the last ones of the master before. YARN takes ids up to 63 bits.
const ID_BITS: u32 = 41;
const EPOCH_BITS: u32 = 63 - ID_BITS;
/// For a pool that is closed with unfinished jobs, or with users' tokens.
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Debug, thiserror::Error)]
#[error(
    "the unfinished job {job} cannot run with these settings ({error}): start the pool with those that it \
     had, or kill its jobs with `mitten pool stop --now`"
)]
pub(crate) struct Unfit {
    job: JobId,
    error: FieldError,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CloseError {
    #[error(transparent)]
    Staging(#[from] StagingError),
    #[error(transparent)]
    Unsaved(#[from] Unsaved),
}

/// A history, and a scheduler that has its workers and unfinished jobs.
pub(crate) struct Recovered {
    pub(super) history: History,
    pub(super) scheduler: Scheduler,
}

/// Workers that have said what they run, and get tasks once the inherited ones all have.
pub(super) struct Takeover {
    awaited: BTreeSet<WorkerId>,
    until: Instant,
    returned: Vec<WorkerId>,
}

impl Recovered {
    pub(crate) fn new(mut history: History, policy: Policy, epoch: u32) -> Result<Self, Unfit> {
        let mut scheduler = Scheduler::new(policy, Instant::now());
        scheduler.number_after(u64::from(epoch % (1 << EPOCH_BITS)) << ID_BITS);
        for (id, worker) in &history.workers {
            scheduler.restore_worker(*id, &worker.profile, worker.size, &worker.container.host);
        }
        for state in [State::Running, State::Pending] {
            let jobs = history.jobs.iter_mut().filter(|(_, record)| record.state == state);
            let mut running = Vec::new();
            for (job, record) in jobs {
                let mut admitted = Vec::from_iter(record.stages.iter().map(|stage| stage.admitted.clone()));
                let age = record.submitted_at.0.elapsed().unwrap_or_default();
                let readmitted = scheduler.readmit(*job, &record.user, &mut admitted, age, state == State::Running);
                readmitted.map_err(|error| Unfit { job: *job, error })?;
                for (index, (stage, admitted)) in record.stages.iter_mut().zip(admitted).enumerate() {
                    // Each master finds the workers' size from its own settings, so that needs no entry.
                    stage.admitted = admitted;
                    running.extend((stage.phase == StagePhase::Running).then_some((*job, index)));
                }
            }
            running.into_iter().for_each(|(job, stage)| history.schedule_stage(job, stage, &mut scheduler));
        }
        Ok(Self { history, scheduler })
    }

    /// For answering questions only.
    pub(crate) fn as_it_is(history: History, policy: Policy) -> Self {
        Self { history, scheduler: Scheduler::new(policy, Instant::now()) }
    }
}

impl Takeover {
    pub(super) fn new() -> Self {
        Self { awaited: BTreeSet::new(), until: Instant::now() + GRACE, returned: Vec::new() }
    }

    pub(super) fn note_return(&mut self, worker: WorkerId) {
        self.awaited.remove(&worker);
        self.returned.push(worker);
    }

    /// It has a new connection, on which it has yet to say what it runs.
    pub(super) fn note_absence(&mut self, worker: WorkerId) {
        self.returned.retain(|other| *other != worker);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        (!self.awaited.is_empty()).then_some(self.until)
    }
}

impl Master {
    /// Has the provider keep the workers that the scheduler has room for, and waits for them.
    pub(super) fn take_over(&mut self) {
        let mut inherited = Vec::new();
        for worker in Vec::from_iter(self.history.workers.keys().copied()) {
            let Some(held) = self.history.workers.get(&worker).filter(|_| self.scheduler.profile_of(worker).is_some())
            else {
                self.commit(Entry::Gone(worker));
                continue;
            };
            inherited.push(Inherited {
                worker,
                container: held.container.id.clone(),
                host: held.container.host.clone(),
            });
            self.takeover.awaited.insert(worker);
            self.connections.wait_for(worker, Instant::now() + IDLE_PATIENCE);
        }
        for running in self.history.running.values().filter(|running| self.takeover.awaited.contains(&running.worker)) {
            self.connections.wait_for(running.worker, Instant::now() + given_up_after(self.settings.master_timeout));
        }
        if self.history.unfinished() > 0 || !inherited.is_empty() {
            tracing::info!(jobs = self.history.unfinished(), workers = inherited.len(), "resuming");
        }
        self.provider.adopt(inherited);
        self.carry_out();
        let unfinished = self.history.jobs.iter().filter(|(_, record)| !record.state.has_ended());
        let keepers = |record: &JobRecord| {
            Vec::from_iter(record.shuffle_key.iter().flat_map(|_| record.containers.keys().copied()))
        };
        for (job, workers) in Vec::from_iter(unfinished.map(|(job, record)| (*job, keepers(record)))) {
            workers.into_iter().for_each(|worker| self.note_keeping(job, worker));
            self.advance(job);
        }
        if let Some(journal) = &self.journal {
            self.archive.remove_strays(&self.history, journal.epoch(), journal.flush());
        }
    }

    pub(super) fn put_returned_workers_to_work(&mut self) {
        let Takeover { awaited, until, returned } = &mut self.takeover;
        awaited.retain(|worker| self.connections.has(*worker) && Instant::now() < *until);
        if awaited.is_empty() {
            for worker in returned.drain(..).filter(|worker| self.connections.is_connected(*worker)) {
                self.arrivals.note_ready(worker);
                self.scheduler.worker_ready(worker);
            }
        }
    }
}

impl History {
    /// Ends every unfinished job, for a pool whose workers are gone or going.
    pub(crate) fn kill_all(&mut self) {
        for attempt in Vec::from_iter(self.running.keys().copied()) {
            let ended = Ended::without_trace(attempt, Outcome::Stopped);
            self.apply(Entry::Ended(ended, AttemptState::Killed, State::Killed, Time::now()));
        }
        for job in Vec::from_iter(self.jobs.keys().copied()) {
            self.apply(Entry::JobEnded(job, Ending::Killed, Time::now()));
        }
    }

    /// Leaves the journal as one snapshot, which the next sweep after `retention` removes.
    pub(crate) fn close(
        &mut self,
        journal: &mut Journal,
        (staging, pool): (Staging, String),
        retention: Duration,
    ) -> impl Future<Output = Result<(), CloseError>> + use<> {
        self.workers.clear();
        let is_needed = self.unfinished() > 0 || !self.tokens.is_empty();
        let until = if is_needed { Some(SystemTime::now() + FOR_EVER) } else { self.kept_until(retention) };
        let closing = journal.close(self.to_snapshot());
        async move {
            staging.keep_until(&pool, until.map_or_else(Time::now, Time)).await?;
            closing.await?;
            Ok(staging.sweep_pool(&pool).await?)
        }
    }
}
