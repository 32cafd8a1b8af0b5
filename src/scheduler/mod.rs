//! Who runs where, and how many workers to hold.
//!
//! The scheduler is pure: it has no IO, clock, lock or task. Its owner works in batches:
//!
//! 1. [`Scheduler::set_time`];
//! 2. any number of events, such as [`Scheduler::admit`] or [`Scheduler::attempt_ended`];
//! 3. [`Scheduler::schedule`], which places what can be placed;
//! 4. [`Scheduler::poll_effect`] until it gives `None`;
//! 5. a wait for the next event, or for [`Scheduler::next_deadline`].
//!
//! A job is admitted once, and its stages are then started as they become ready. To everything but
//! `admission`, a running stage is a job of its own, with an id of its own: the first has the job's.
//!
//! An event about a job, worker or attempt that the scheduler does not know is ignored.

mod admission;
mod backlog;
mod backoff;
mod bins;
mod demand;
mod effects;
mod explain;
mod fleet;
mod job;
mod leases;
mod locality;
mod partition;
mod placement;
mod preemption;
mod queues;
mod recovery;
mod reload;
mod reservation;
mod retirement;
mod rooms;
#[cfg(any(test, feature = "bench"))]
pub(crate) mod simulator;
mod sizing;
mod speculation;
#[cfg(test)]
mod tests;
mod tickets;

use std::collections::VecDeque;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::effects::{Effect, Verdict};
pub(crate) use self::job::{Kind, Setbacks};
use self::partition::Partition;
pub(crate) use self::recovery::{PastTask, Stage};
use self::tickets::Admission;
use crate::model::{Admitted, AttemptId, Ending, Host, JobId, Rack, Refusal, WarmProcess, WorkerId};
use crate::settings::Policy;
use crate::settings::queues::ROOT;

pub(crate) struct Scheduler {
    context: Context,
    admission: Admission,
    /// One for each profile, since workers and shares never cross from one to another.
    partitions: Vec<Partition>,
}

/// What all partitions share.
struct Context {
    now: Instant,
    policy: Policy,
    /// The hosts on which a worker could be started.
    nodes: FxHashMap<Host, Rack>,
    /// Whether there may be other hosts too.
    has_unlisted_nodes: bool,
    drained_hosts: FxHashSet<Host>,
    effects: VecDeque<Effect>,
    /// Stages that have ended but still have their place in [`Admission`]. Each pair is a job and its stage.
    ended: Vec<(JobId, JobId)>,
    workers_requested: u64,
    attempts_launched: u64,
}

impl Scheduler {
    pub(crate) fn new(policy: Policy, now: Instant) -> Self {
        let partitions = policy.profiles.iter().map(|profile| Partition::new(profile, &policy.queues, now)).collect();
        let admission = Admission::new(&policy.queues);
        let context = Context {
            now,
            policy,
            nodes: FxHashMap::default(),
            effects: VecDeque::new(),
            has_unlisted_nodes: false,
            drained_hosts: FxHashSet::default(),
            ended: Vec::new(),
            workers_requested: 0,
            attempts_launched: 0,
        };
        Self { context, admission, partitions }
    }

    pub(crate) fn set_time(&mut self, now: Instant) {
        self.context.now = now;
    }

    /// Ends a stage once its running attempts have stopped.
    pub(crate) fn kill(&mut self, job: JobId) {
        self.in_partitions(|partition, context| partition.stop_job(job, Ending::Killed, context));
    }

    /// While it is paused, a stage starts no tasks.
    pub(crate) fn pause(&mut self, stage: JobId, is_paused: bool) {
        self.in_partitions(|partition, context| {
            partition.jobs.entry(stage).and_modify(|job| job.is_paused = is_paused);
            partition.conclude(stage, context);
        });
    }

    /// Counts one job more, or one fewer, for which a worker keeps output. While there is any, it is not idle.
    pub(crate) fn note_keeping(&mut self, worker: WorkerId, change: i32) {
        self.in_partitions(|partition, context| {
            partition.fleet.update(worker, |worker| {
                (worker.keeps, worker.since) = (worker.keeps.saturating_add_signed(change), context.now);
            });
            partition.needs_pass = true;
        });
    }

    pub(crate) fn note_warm(&mut self, worker: WorkerId, warm: &[WarmProcess]) {
        self.in_partitions(|partition, _| partition.fleet.update(worker, |worker| worker.warm = warm.to_vec()));
    }

    pub(crate) fn attempt_ended(&mut self, attempt: AttemptId, verdict: Verdict) {
        self.in_partitions(|partition, context| partition.end_attempt(attempt, verdict, context));
    }

    /// A requested worker has its container, and is starting.
    pub(crate) fn worker_granted(&mut self, worker: WorkerId, host: &Host) {
        self.in_partitions(|partition, context| partition.grant_worker(worker, host, context));
    }

    /// The cluster has said why a worker that was requested has no container yet.
    pub(crate) fn worker_waits(&mut self, worker: WorkerId, cause: &str) {
        self.in_partitions(|partition, _| partition.fleet.update(worker, |it| it.obstacle = Some(cause.into())));
    }

    /// A worker that was granted, or away, can take tasks.
    pub(crate) fn worker_ready(&mut self, worker: WorkerId) {
        self.in_partitions(|partition, context| partition.join_worker(worker, context));
    }

    /// A worker should go, but its tasks may end first. With `substitute`, an idle one will do instead.
    pub(crate) fn give_back(&mut self, worker: WorkerId, substitute: bool) {
        self.in_partitions(|partition, context| partition.give_back(worker, substitute, context));
    }

    /// A worker is no use any more. It is released, and counts towards the size until it is gone.
    pub(crate) fn worker_lost(&mut self, worker: WorkerId, cause: &str) {
        self.in_partitions(|partition, context| partition.lose_worker(worker, cause, context));
    }

    /// A worker's container has ended, or will never be granted.
    pub(crate) fn worker_gone(&mut self, worker: WorkerId, cause: &str) {
        self.in_partitions(|partition, context| partition.remove_worker(worker, cause, context));
    }

    pub(crate) fn set_nodes(&mut self, nodes: impl IntoIterator<Item = (Host, Rack)>) {
        self.context.nodes = nodes.into_iter().collect();
        self.in_partitions(|partition, context| partition.note_new_topology(context));
    }

    /// From now on a job may name a host that [`Self::set_nodes`] has not, and a worker is asked for there.
    pub(crate) fn allow_unlisted_nodes(&mut self) {
        self.context.has_unlisted_nodes = true;
        self.in_partitions(|partition, context| partition.note_new_topology(context));
    }

    /// Acts on the batch's events, and on the deadlines that have passed.
    pub(crate) fn schedule(&mut self) {
        while let Some(stages) = self.admission.pop_expired(self.context.now) {
            for stage in stages {
                self.in_partitions(|partition, context| partition.stop_job(stage, Ending::Expired, context));
            }
        }
        let Some(machine) = self.context.policy.machine else { return self.in_partitions(Partition::schedule) };
        for profile in Vec::from_iter(self.partitions.iter().map(|partition| partition.profile.clone())) {
            let others = self.partitions.iter().filter(|partition| partition.profile != profile);
            let left = Some(others.fold(machine, |left, other| left - other.lanes[ROOT].used));
            self.in_partitions(|partition, context| {
                if partition.profile == profile {
                    partition.needs_pass |= std::mem::replace(&mut partition.lanes.machine, left) != left;
                    partition.schedule(context);
                }
            });
        }
    }

    pub(crate) fn poll_effect(&mut self) -> Option<Effect> {
        self.context.effects.pop_front()
    }

    /// When [`Self::schedule`] has something to do even if no event comes.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.partitions.iter().filter_map(Partition::next_deadline).chain(self.admission.next_expiry()).min()
    }

    /// The highest priority among the jobs that wait for a container to be granted.
    pub(crate) fn priority_awaiting_workers(&self) -> Option<i32> {
        self.partitions.iter().filter_map(|partition| partition.sizing.awaited_by).max()
    }

    /// Offers an event to every partition: there are few, and each ignores what is not its own.
    fn in_partitions(&mut self, mut event: impl FnMut(&mut Partition, &mut Context)) {
        for partition in &mut self.partitions {
            event(partition, &mut self.context);
        }
        if !self.context.ended.is_empty() {
            for (job, stage) in self.context.ended.drain(..) {
                self.admission.end_stage(job, stage, &self.context.policy.queues);
            }
            self.admit_held_jobs();
        }
    }
}
