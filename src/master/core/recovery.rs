//! From an earlier master's history to one that carries on, and bringing a worker that is back up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::context::{Constants, Context};
use super::journal::Sequel;
use super::workers::{Workers, given_up_after};
use super::{Effect, Mode, Notice, stages};
use crate::history::{Entry, History, StagePhase};
use crate::model::WorkerId;
use crate::model::{
    AttemptId, AttemptState, Ended, Ending, FieldError, Inherited, JobId, Member, Now, Outcome, Started, State,
};
use crate::scheduler::Scheduler;
use crate::settings::Policy;
use crate::wire::Order;

/// How long placing waits for the inherited workers, which may be running tasks that look pending.
const GRACE: Duration = Duration::from_secs(3);
/// And for an attempt that is not on record to stop. A worker kills a slot that has not obeyed by then.
const STRAY_PATIENCE: Duration = Duration::from_secs(25);
/// How long the master waits for an inherited worker that has no attempt on record.
const IDLE_PATIENCE: Duration = Duration::from_secs(15);
/// Each master gives out the ids of workers and attempts from a range of its own, of this many bits, since the journal
/// may not have the last ones of the master before. YARN takes ids up to 63 bits.
const ID_BITS: u32 = 41;
const EPOCH_BITS: u32 = 63 - ID_BITS;

#[derive(Debug, thiserror::Error)]
#[error(
    "the unfinished job {job} cannot run with these settings ({error}): start the pool with those that it \
     had, or kill its jobs with `mitten pool stop --now`"
)]
pub(crate) struct Unfit {
    job: JobId,
    error: FieldError,
}

/// Workers get tasks only once nothing is likely to run that the history does not know of.
pub(super) struct Takeover {
    /// Inherited workers that have neither said what they run nor gone.
    awaited: BTreeSet<WorkerId>,
    /// Attempts that are not on record and have been told to stop, with their workers.
    strays: BTreeMap<AttemptId, WorkerId>,
    until: Instant,
    /// Workers that have said what they run.
    returned: BTreeSet<WorkerId>,
}

/// A scheduler that has the history's workers and unfinished jobs, if the master is to run them.
pub(super) fn scheduler_for(
    history: &History,
    constants: &Constants,
    policy: Policy,
    now: Now,
) -> Result<Scheduler, Unfit> {
    let mut scheduler = Scheduler::new(policy, now.instant);
    if !matches!(constants.mode, Mode::Serving { .. }) {
        return Ok(scheduler);
    }
    scheduler.number_after(u64::from(constants.epoch % (1 << EPOCH_BITS)) << ID_BITS);
    for (id, worker) in &history.workers {
        scheduler.restore_worker(*id, &worker.profile, worker.size, &worker.container.host);
    }
    for state in [State::Running, State::Pending] {
        let mut running = Vec::new();
        for (job, record) in history.jobs.iter().filter(|(_, record)| record.state == state) {
            let admitted = Vec::from_iter(record.stages.iter().map(|stage| stage.admitted.clone()));
            let (user, age) =
                (Member { name: &record.user, groups: &record.groups }, now.time.since(record.submitted_at));
            let readmitted = scheduler.readmit(*job, user, &admitted, age, state == State::Running);
            readmitted.map_err(|error| Unfit { job: *job, error })?;
            let stages = record.stages.iter().enumerate().filter(|(_, stage)| stage.phase == StagePhase::Running);
            scheduler.defer(*job, !record.awaited.is_empty() && stages.clone().next().is_none());
            running.extend(stages.map(|(index, _)| (*job, index)));
        }
        for (job, stage) in running {
            stages::schedule(history, &mut scheduler, job, stage);
        }
    }
    Ok(scheduler)
}

/// The first master of a journal gives it the key of tasks' tokens, and the usage that the pool had before.
pub(super) fn begin_journal(cx: &mut Context) {
    if cx.history().task_key.is_none() {
        if !cx.history().usage.is_empty() {
            cx.commit(Entry::UsageCarried(cx.history().usage.clone()));
        }
        cx.commit(Entry::TaskKey(cx.constants.spare_key.clone()));
    }
}

/// Goes on with every job that has a step left, and has staging cleared of what no job knows.
pub(super) fn resume_jobs(cx: &mut Context) {
    let history = cx.history();
    let jobs = Vec::from_iter(history.jobs.iter().filter(|(_, record)| record.has_work_left()).map(|(job, _)| *job));
    let output = history.jobs.iter().flat_map(|(job, record)| record.output_files(*job));
    let known = output.chain(history.uploads.values().map(|upload| upload.file.clone())).collect();
    cx.stirred.extend(jobs);
    cx.once_saved(Sequel::Emit(Effect::RemoveAllBut(known)));
}

/// Ends the tasks of every unfinished job, for a pool whose workers have ended.
pub(super) fn kill_all(cx: &mut Context) {
    let jobs = Vec::from_iter(cx.history().unfinished_jobs().map(|(job, _)| job));
    for job in &jobs {
        stages::cut_short(cx, *job);
    }
    cx.stirred.clear();
    for started in Vec::from_iter(cx.history().running.values().map(|running| running.started)) {
        // Another attempt at the task may have won.
        let state = cx.record(started.job).ok().map(|record| record.task_state(started.task));
        let state = state.filter(|state| state.has_ended()).unwrap_or(State::Killed);
        let ended = Ended::without_trace(started.attempt, Outcome::Stopped);
        cx.commit(Entry::Ended(ended, AttemptState::Killed, state, cx.now.time));
    }
    for job in jobs {
        for stage in 0..cx.history().jobs[&job].stages.len() {
            if cx.history().jobs[&job].stages[stage].phase == StagePhase::Running {
                stages::end_tasks(cx, job, stage, Ending::Killed);
            }
        }
    }
}

/// The journal does not wait for a launch, so a worker may know of one that the history does not.
pub(super) fn adopt(cx: &mut Context, worker: WorkerId, started: Started) {
    let Started { attempt, job, task, .. } = started;
    // A room that is not on record has not been shown to its leader, who still wants one.
    if cx.record(job).is_ok_and(|record| record.may_start(started) && !record.job.is_of_rooms(task.stage()))
        && !cx.history().running.contains_key(&attempt)
        && let Some(locality) = cx.scheduler.adopt(attempt, stages::stage_id(job, task.stage()), task.index(), worker)
    {
        cx.commit(Entry::Launched(started, worker, locality, cx.now.time));
    }
}

impl Takeover {
    pub(super) fn new(now: Now) -> Self {
        Self { awaited: BTreeSet::new(), strays: BTreeMap::new(), until: now.instant, returned: BTreeSet::new() }
    }

    /// Has the provider keep the inherited workers, and waits for them. Those whose profile is unknown are released
    /// at once, and waited for until they have gone with their tasks.
    pub(super) fn begin(&mut self, cx: &mut Context, workers: &mut Workers) {
        let (history, now) = (cx.history(), cx.now.instant);
        let (mut inherited, mut unfit) = (Vec::new(), Vec::new());
        for (worker, held) in &history.workers {
            inherited.push(Inherited {
                worker: *worker,
                container: held.container.id.clone(),
                host: held.container.host.clone(),
            });
            match cx.scheduler.profile_of(*worker) {
                Some(_) => workers.wait_for(*worker, now + IDLE_PATIENCE),
                None => unfit.push(Effect::Release(*worker)),
            }
        }
        for running in history.running.values() {
            if workers.has(running.worker) {
                workers.wait_for(running.worker, now + given_up_after(cx.settings.master_timeout));
            }
        }
        (self.awaited, self.until) = (history.workers.keys().copied().collect(), now + GRACE);
        if history.unfinished() > 0 || !inherited.is_empty() {
            cx.notice(Notice::Resuming { jobs: history.unfinished(), workers: inherited.len() });
        }
        cx.emit(Effect::Adopt(inherited));
        cx.effects.extend(unfit);
    }

    /// A worker that is back has said what it runs. Returns the attempts that it is to be given again, since their
    /// orders were lost with a connection or with the master that gave them.
    pub(super) fn reconcile(
        &mut self,
        cx: &mut Context,
        workers: &mut Workers,
        worker: WorkerId,
        running: &[AttemptId],
    ) -> Vec<AttemptId> {
        let mut unlaunched = Vec::new();
        for attempt in cx.history().attempts_on(worker) {
            match (running.contains(&attempt), cx.scheduler.is_stopping(attempt)) {
                (true, false) => {}
                (true, true) => cx.order(worker, Order::Kill(attempt)),
                (false, true) => workers.end_attempt(cx, worker, Ended::without_trace(attempt, Outcome::Stopped)),
                (false, false) => unlaunched.push(attempt),
            }
        }
        for attempt in running {
            if cx.history().running.get(attempt).is_none_or(|known| known.worker != worker) {
                cx.order(worker, Order::Kill(*attempt));
                self.strays.insert(*attempt, worker);
                self.until = cx.now.instant + STRAY_PATIENCE;
            }
        }
        self.awaited.remove(&worker);
        self.returned.insert(worker);
        unlaunched
    }

    /// The worker has a new connection, on which it has yet to say what it runs.
    pub(super) fn note_absence(&mut self, worker: WorkerId) {
        self.returned.remove(&worker);
    }

    pub(super) fn note_end(&mut self, attempt: AttemptId) {
        self.strays.remove(&attempt);
    }

    /// Stops waiting for a worker that runs nothing any more.
    pub(super) fn forget(&mut self, worker: WorkerId) {
        self.awaited.remove(&worker);
        self.strays.retain(|_, other| *other != worker);
    }

    pub(super) fn put_to_work(&mut self, cx: &mut Context, workers: &mut Workers) {
        if self.deadline().is_some_and(|until| cx.now.instant < until) {
            return;
        }
        self.awaited.clear();
        self.strays.clear();
        for worker in std::mem::take(&mut self.returned) {
            if workers.is_connected(worker) {
                if let Some(wait) = workers.arrivals.note_ready(worker, cx.now.instant) {
                    cx.notice(Notice::WorkerReady(wait));
                }
                cx.scheduler.worker_ready(worker);
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        (!self.awaited.is_empty() || !self.strays.is_empty()).then_some(self.until)
    }
}
