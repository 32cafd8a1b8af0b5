//! Jobs whose tasks run until they are stopped. Such tasks never free their room by themselves, so in a fair
//! leaf it is taken from them, as it is from a leader's rooms.

use std::time::Duration;

use super::backlog::Backlog;
use super::job::Job;
use super::partition::Partition;
use super::{Context, Scheduler};
use crate::model::{AttemptId, AttemptState, JobId, StageSpec};
use crate::settings::queues::Ordering;

/// How long a newcomer waits for a pool that can grow, before it takes the room of others.
const GROWTH_PATIENCE: Duration = Duration::from_secs(5);

impl Scheduler {
    /// Takes a leased job's new `tasks`, which never shrinks, `max_parallel` and `hosts`.
    pub(crate) fn reshape(&mut self, id: JobId, spec: &StageSpec) {
        self.in_partitions(|partition, context| {
            let Some(job) = partition.jobs.get_mut(&id).filter(|job| job.stopping.is_none()) else { return };
            (job.backlog, job.max_parallel) = (Backlog::new(spec), spec.max_parallel.unwrap_or(u32::MAX));
            for attempt in partition.attempts.values().filter(|attempt| attempt.job == id) {
                job.backlog.remove(attempt.task);
            }
            partition.end_backoff(id, context);
            partition.conclude(id, context);
        });
    }

    /// Stops an attempt at no cost to its task, which may run again.
    pub(crate) fn stop_attempt(&mut self, attempt: AttemptId) {
        self.in_partitions(|partition, context| partition.stop_attempt(attempt, AttemptState::Killed, context));
    }
}

impl Partition {
    /// A job loses a task only if it is then left with as much as the one that gains, so none comes back.
    pub(super) fn even_out_leases(&mut self, context: &mut Context) {
        let is_fair = |leaf: &_| {
            let queue = &context.policy.queues[*leaf];
            queue.preemptable && matches!(queue.ordering, Ordering::Fair { .. })
        };
        for leaf in Vec::from_iter(context.policy.queues.leaves().filter(is_fair)) {
            let is_owed = |id: &JobId| {
                !self.can_grow(context.now) || self.jobs[id].unplaced_since + GROWTH_PATIENCE <= context.now
            };
            let Some(claimant) = self.claimants(leaf, context).next().filter(is_owed) else { continue };
            let owner = self.jobs[&claimant].owner;
            let may_lose = |job: &Job| job.kind.is_open_ended() && job.leaf == leaf && job.owner != owner;
            let shares = self.jobs.values().filter(|job| may_lose(job)).map(|job| self.lanes.share(job.used()));
            let Some(largest) = shares.reduce(f64::max).filter(|_| !self.is_making_room_in(leaf)) else { continue };
            // The room is taken from the job that has the most, if that will do.
            let plan = [largest, 0.0].into_iter().find_map(|least| {
                self.cheapest_room(claimant, &context.policy.queues, &|lanes, claimant, victim, left| {
                    let keeps_enough =
                        lanes.share(victim.size * left.into()) >= lanes.share(claimant.used() + claimant.size);
                    may_lose(victim) && keeps_enough && lanes.share(victim.used()) >= least
                })
            });
            if let Some(plan) = plan {
                self.make_room(claimant, plan, context);
            }
        }
    }
}
