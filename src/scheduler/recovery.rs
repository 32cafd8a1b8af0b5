//! Taking over what an earlier master had, and bearing with workers that are out of touch.

use super::fleet::{Phase, Worker};
use super::job::{Attempt, Job, Kind, Setbacks};
use super::partition::Partition;
use super::speculation::Race;
use super::{Admitted, Context, Effect, Ending, Scheduler, Verdict};
use crate::model::{AttemptId, AttemptState, Host, JobId, Locality, Resources, StageSpec, State, WorkerId};
use crate::settings::Profile;

/// A stage that is to run, perhaps not from its beginning.
pub(crate) struct Stage<'a> {
    pub(crate) id: JobId,
    pub(crate) spec: &'a StageSpec,
    pub(crate) admitted: &'a Admitted,
    /// A mark of its largest file. Its tasks prefer workers that have had the same.
    pub(crate) files: Option<u64>,
    /// The kind of the warm processes that can run its tasks.
    pub(crate) warm_kind: Option<u64>,
    /// If only some of its tasks are to run, their indexes in order.
    pub(crate) only: Option<&'a [u32]>,
    pub(crate) kind: Kind,
    pub(crate) is_killed: bool,
    /// The tasks that have had an attempt, in order.
    pub(crate) past: Vec<PastTask>,
}

pub(crate) struct PastTask {
    pub(crate) index: u32,
    pub(crate) state: State,
    pub(crate) setbacks: Setbacks,
    pub(crate) running: Vec<(AttemptId, WorkerId)>,
}

impl Stage<'_> {
    pub(super) fn stopping(&self) -> Option<Ending> {
        let has = |state| self.kind != Kind::Rooms && self.past.iter().any(|task| task.state == state);
        if has(State::Failed) && !self.spec.keep_going {
            Some(Ending::Failed)
        } else if self.is_killed {
            Some(Ending::Killed)
        } else {
            // Only a job's expiry kills a task for good.
            has(State::Killed).then_some(Ending::Expired)
        }
    }
}

impl Scheduler {
    /// New workers and attempts get ids above this.
    pub(crate) fn number_after(&mut self, id: u64) {
        (self.context.workers_requested, self.context.attempts_launched) = (id, id);
    }

    /// The worker is away until [`Self::worker_ready`]. It retires if its profile has another size now, and the result is
    /// false if there is no such profile.
    pub(crate) fn restore_worker(&mut self, id: WorkerId, profile: &str, size: Resources, host: &Host) -> bool {
        let Some(partition) = self.partitions.iter_mut().find(|it| it.profile.name == profile) else { return false };
        let site = Some((host.clone(), self.context.nodes.entry(host.clone()).or_default().clone()));
        let worker = Worker::new(id, size, Default::default(), self.context.now);
        let is_retiring = size != partition.profile.size;
        partition.fleet.insert(Worker { phase: Phase::Starting, is_away: true, is_retiring, site, ..worker });
        partition.note_new_size();
        true
    }

    /// Takes on an attempt that a worker runs by an earlier order. `None` if its task is not waiting
    /// to run, or there is no room for it.
    pub(crate) fn adopt(
        &mut self,
        attempt: AttemptId,
        job: JobId,
        task: u32,
        worker: WorkerId,
    ) -> Option<Option<Locality>> {
        let partition = self.partitions.iter_mut().find(|partition| partition.jobs.contains_key(&job))?;
        let place = partition.fleet.get(worker).filter(|place| place.phase == Phase::Starting)?;
        let may_run = |job: &&mut Job| job.stopping.is_none() && job.running < job.max_parallel;
        let record = partition.jobs.get_mut(&job).filter(may_run).filter(|job| job.size.fits_in(place.free))?;
        record.backlog.remove(task)?;
        let locality = record.backlog.locality_of(task, place, &self.context.nodes);
        partition.book(attempt, Attempt { job, task, worker, started: self.context.now, fate: None }, &self.context);
        partition.needs_pass = true;
        Some(locality)
    }

    /// A worker's connection has broken. It keeps its tasks, and gets no others until it is ready again.
    pub(crate) fn worker_away(&mut self, worker: WorkerId) {
        self.in_partitions(|partition, context| {
            if partition.fleet.get(worker).is_some_and(|worker| worker.phase == Phase::Ready) {
                partition.drop_hold(worker);
                partition.set_phase(worker, Phase::Starting, context.now, |worker| worker.is_away = true);
            }
        });
    }

    /// Whether an attempt has been ordered to stop, and has yet to.
    pub(crate) fn is_stopping(&self, attempt: AttemptId) -> bool {
        self.partitions.iter().any(|partition| partition.attempts.get(&attempt).is_some_and(|it| it.fate.is_some()))
    }

    /// A worker's profile, from its request until it is gone.
    pub(crate) fn profile_of(&self, worker: WorkerId) -> Option<&Profile> {
        self.partitions.iter().find(|partition| partition.fleet.get(worker).is_some()).map(|it| &*it.profile)
    }
}

impl Partition {
    pub(super) fn restore_tasks(&mut self, Stage { id, only, past, .. }: Stage<'_>, context: &mut Context) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|_| only.is_some() || !past.is_empty()) {
            let is_past = |task: u32| {
                let place = past.binary_search_by_key(&task, |past| past.index);
                place.is_ok_and(|place| past[place].state != State::Pending)
            };
            job.backlog.retain(|task| only.is_none_or(|only| only.binary_search(&task).is_ok()) && !is_past(task));
        }
        for PastTask { index: task, state, setbacks, running } in past {
            let Some(job) = self.jobs.get_mut(&id) else { return };
            job.a_task_failed |= state == State::Failed;
            if !state.has_ended() && setbacks != Setbacks::default() {
                job.setbacks.insert(task, setbacks);
            }
            let race = Race { running: running.len() as u32, is_won: state == State::Succeeded };
            if let Some(speculation) = job.speculation.as_mut().filter(|_| race.running > u32::from(!race.is_won)) {
                speculation.races.insert(task, race);
            }
            for (attempt, worker) in running {
                let booking = Attempt { job: id, task, worker, started: context.now, fate: None };
                self.restore_attempt(attempt, booking, race.is_won, context);
            }
        }
    }

    fn restore_attempt(&mut self, id: AttemptId, attempt: Attempt, has_lost: bool, context: &mut Context) {
        if self.fleet.get(attempt.worker).is_some() {
            self.book(id, attempt, context);
            if has_lost {
                self.stop_attempt(id, AttemptState::Killed, context);
            }
        } else if let Some(job) = self.jobs.get_mut(&attempt.job) {
            // The attempt's worker was given up on purpose.
            job.running += 1;
            let attempt = Attempt { fate: Some(AttemptState::Preempted), ..attempt };
            let (state, task_state) = job.settle(&attempt, Verdict::Interrupted);
            context.effects.push_back(Effect::AttemptEnded { attempt: id, state, task_state });
        }
    }
}
