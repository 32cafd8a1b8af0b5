//! Taking over what an earlier master had, and bearing with workers that are out of touch.

use std::time::Duration;

use super::fleet::{Phase, Worker};
use super::job::{Attempt, Job, Setbacks};
use super::partition::Partition;
use super::{Admitted, Context, Effect, Ending, Scheduler, Verdict};
use crate::model::{AttemptId, AttemptState, FieldError, Host, JobId, JobSpec, Locality, Resources, State, WorkerId};
use crate::settings::Profile;

/// An unfinished job.
pub(crate) struct PastJob<'a> {
    pub(crate) user: &'a str,
    pub(crate) spec: &'a JobSpec,
    pub(crate) admitted: &'a Admitted,
    pub(crate) age: Duration,
    pub(crate) is_killed: bool,
    /// Those that have had an attempt, in order.
    pub(crate) tasks: Vec<PastTask>,
}

pub(crate) struct PastTask {
    pub(crate) index: u32,
    pub(crate) state: State,
    pub(crate) setbacks: Setbacks,
    pub(crate) running: Option<(AttemptId, WorkerId)>,
}

impl Scheduler {
    /// New workers and attempts get ids above this.
    pub(crate) fn number_after(&mut self, id: u64) {
        (self.context.workers_requested, self.context.attempts_launched) = (id, id);
    }

    /// The worker is away until [`Self::worker_ready`]. False if no profile has that name and size now.
    pub(crate) fn restore_worker(&mut self, id: WorkerId, profile: &str, size: Resources, host: &Host) -> bool {
        let fits = |partition: &&mut Partition| (&*partition.profile.name, partition.profile.size) == (profile, size);
        let Some(partition) = self.partitions.iter_mut().find(fits) else { return false };
        let site = Some((host.clone(), self.context.nodes.entry(host.clone()).or_default().clone()));
        let worker = Worker::new(id, size, Default::default(), self.context.now);
        partition.fleet.insert(Worker { phase: Phase::Starting, is_away: true, site, ..worker });
        partition.note_new_size();
        true
    }

    /// After the workers, and jobs that have started before the others. No limit keeps a job out a
    /// second time; the error is for settings under which it could not run at all.
    pub(crate) fn restore_job(&mut self, id: JobId, past: PastJob<'_>) -> Result<Admitted, FieldError> {
        let (index, admitted) = self.readmit(id, &past)?;
        let has = |state| past.tasks.iter().any(|task| task.state == state);
        let stopping = if has(State::Failed) && !past.spec.keep_going {
            Some(Ending::Failed)
        } else if past.is_killed {
            Some(Ending::Killed)
        } else {
            // Nothing else kills a task for good.
            has(State::Killed).then_some(Ending::Expired)
        };
        self.partitions[index].restore_tasks(id, past.tasks, &mut self.context);
        self.in_partitions(|partition, context| match stopping {
            Some(ending) => partition.stop_job(id, ending, context),
            None => partition.conclude(id, context),
        });
        Ok(admitted)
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
        let group = record.backlog.remove(task)?;
        let locality = record.backlog.locality_of(group, place, &self.context.nodes);
        partition.book(attempt, Attempt { job, task, worker, fate: None }, &self.context);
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

    /// Of a worker, from its request until it is gone.
    pub(crate) fn profile_of(&self, worker: WorkerId) -> Option<&Profile> {
        self.partitions.iter().find(|partition| partition.fleet.get(worker).is_some()).map(|it| &*it.profile)
    }
}

impl Partition {
    fn restore_tasks(&mut self, id: JobId, tasks: Vec<PastTask>, context: &mut Context) {
        for PastTask { index: task, state, setbacks, running } in tasks {
            let Some(job) = self.jobs.get_mut(&id) else { return };
            job.a_task_failed |= state == State::Failed;
            if !state.has_ended() && setbacks != Setbacks::default() {
                job.setbacks.insert(task, setbacks);
            }
            if state != State::Pending {
                job.backlog.remove(task);
            }
            let Some((attempt, worker)) = running else { continue };
            if self.fleet.get(worker).is_some() {
                self.book(attempt, Attempt { job: id, task, worker, fate: None }, context);
            } else {
                // Its worker was given up on purpose.
                job.running += 1;
                let ended = Attempt { job: id, task, worker, fate: Some(AttemptState::Preempted) };
                let (state, task_state) = job.settle(&ended, Verdict::Interrupted);
                context.effects.push_back(Effect::AttemptEnded { attempt, state, task_state });
            }
        }
    }
}
