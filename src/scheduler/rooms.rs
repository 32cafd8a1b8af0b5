//! Leaders and their rooms. A leader does nothing until it has rooms, so leaders must never take all that there is.
//!
//! Three rules see to that. Leaders have only a share of each queue (`queues`). A queue or a user that runs nothing but
//! leaders may start one task, whatever its limit (`queues` too). And if leaders stand so that no room fits between
//! them, some are preempted (here).

use std::time::Duration;

use super::admission::{check_size, task_size};
use super::backlog::Backlog;
use super::job::{Job, Kind};
use super::partition::Partition;
use super::{Context, Scheduler};
use crate::model::{Admitted, FieldError, JobId, Resources, StageSpec};

/// How long a room waits among nothing but leaders. The pool may be growing meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);
const GROWTH_PATIENCE: Duration = Duration::from_secs(60);

impl Scheduler {
    /// For a further stage of a job, whose tasks are rooms. `leader` is what the job's first stage got.
    pub(crate) fn admit_rooms(&self, job: JobId, leader: &Admitted, spec: &StageSpec) -> Result<Admitted, FieldError> {
        let profile = &self.partitions[self.find_profile(&leader.profile)?].profile;
        let size = task_size(spec, profile)?;
        if let Some(ticket) = self.admission.tickets.get(&job) {
            let queue = &self.context.policy.queues[ticket.leaf];
            check_size(size, queue.max_task_size, || format!("maximum-allocation allows in {}", queue.path))?;
        }
        if profile.max_workers == 1 {
            let holder = || format!("the only worker of the profile {} has beside the job's leader", profile.name);
            check_size(size, profile.size - leader.size, holder)?;
        }
        Ok(Admitted { size, ..leader.clone() })
    }

    /// The rooms that a stage wants now, in the place of those that it wanted.
    pub(crate) fn want_rooms(&mut self, stage: JobId, spec: &StageSpec) {
        self.in_partitions(|partition, context| {
            let Some(job) = partition.jobs.get_mut(&stage).filter(|job| job.stopping.is_none()) else { return };
            let waiting_since = job.backlog.waiting_since.filter(|_| spec.tasks.count() > 0);
            job.backlog = Backlog::new(spec);
            job.backlog.waiting_since = waiting_since;
            partition.conclude(stage, context);
        });
    }

    /// How many more tasks of a stage's size its limits and the pool's maximum size would allow, as one amount.
    pub(crate) fn headroom(&self, stage: JobId) -> Resources {
        let found = self.partitions.iter().find_map(|partition| Some((partition, partition.jobs.get(&stage)?)));
        let Some((partition, job)) = found else { return Resources::ZERO };
        let held: u64 = partition.fleet.usable().map(|worker| job.size.count_in(worker.free)).sum();
        let further = (partition.seats(self.context.now) + partition.fleet.coming().len()) as u64;
        let room = held + further * job.size.count_in(partition.profile.size);
        job.size * room.min(partition.lanes.allowance(job, &self.context.policy.queues))
    }
}

impl Partition {
    /// The oldest job that waits for a room takes the place of leaders that are younger, or that want nothing.
    pub(super) fn break_deadlock(&mut self, context: &mut Context) {
        let is_leader = |job: JobId| self.jobs[&job].kind == Kind::Leader;
        if self.attempts.is_empty() || !self.attempts.values().all(|it| is_leader(it.job) && it.fate.is_none()) {
            return;
        }
        let patience = if self.can_grow(context.now) { GROWTH_PATIENCE } else { PATIENCE };
        let is_stuck = |job: &Job| job.kind == Kind::Rooms && job.runnable() > 0;
        let mut stuck =
            Vec::from_iter(self.jobs.iter().filter(|(_, job)| is_stuck(job)).map(|(id, it)| (*id, it.owner)));
        stuck.sort();
        for (claimant, owner) in stuck.iter().copied() {
            if context.now < self.jobs[&claimant].unplaced_since + patience {
                continue;
            }
            let may_lose = |victim: &Job| victim.owner > owner || stuck.iter().all(|(_, other)| *other != victim.owner);
            if let Some(plan) = self.cheapest_room(claimant, &context.policy.queues, &|_, _, it, _| may_lose(it)) {
                return self.make_room(claimant, plan, context);
            }
        }
    }
}
