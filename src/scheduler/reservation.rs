//! Holds: a worker's room kept for one job, so that smaller or luckier tasks cannot starve it.

use std::time::Duration;

use super::Context;
use super::fleet::Worker;
use super::job::Job;
use super::partition::Partition;
use crate::model::{JobId, Resources, WorkerId};
use crate::settings::queues::QueueId;

/// How long the first job of a queue goes unplaced before it reserves a worker.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) struct Hold {
    pub(super) job: JobId,
    /// Whether the hold is for the room that preempted attempts are leaving, rather than a reservation.
    pub(super) preempting: bool,
}

impl Partition {
    /// Starts each job whose held worker now has room, whether or not it is in backoff.
    pub(super) fn serve_holds(&mut self, context: &mut Context) {
        for (id, hold) in self.holds.clone() {
            let Some(job) = self.jobs.get(&hold.job).filter(|job| job.runnable() > 0) else {
                self.drop_hold(id);
                continue;
            };
            if let Some(group) = self.group_for(job, &self.fleet[id], context) {
                self.launch(hold.job, group, id, context);
            }
        }
    }

    /// A leaf's waiting jobs in their order, less those that no worker could ever help: a typo in
    /// one job's host name must not starve the jobs behind it.
    pub(super) fn claimants(&self, leaf: QueueId, context: &Context) -> impl Iterator<Item = JobId> {
        self.lanes[leaf].waiting().filter(|id| self.jobs[id].backlog.is_placeable(context))
    }

    /// Drops the holds whose reason has passed.
    pub(super) fn review_holds(&mut self, context: &Context) {
        for (id, hold) in self.holds.clone() {
            let worker = &self.fleet[id];
            let stands = self.jobs.get(&hold.job).is_some_and(|job| match hold.preempting {
                true => {
                    worker.attempts.iter().any(|attempt| self.attempts[attempt].fate.is_some())
                        || self.group_for(job, worker, context).is_some()
                }
                false => {
                    self.is_starving(hold.job, job, context)
                        && (job.backlog.may_use(worker) || self.needs_a_swap(job, context))
                }
            });
            if !stands {
                self.drop_hold(id);
            }
        }
    }

    pub(super) fn reserve_for_starving_jobs(&mut self, context: &Context) {
        for leaf in context.policy.queues.leaves() {
            let Some(id) = self.claimants(leaf, context).next().filter(|id| self.hold_of(*id).is_none()) else {
                continue;
            };
            let job = &self.jobs[&id];
            if !self.is_starving(id, job, context) {
                continue;
            }
            let emptiest = |wanted: &dyn Fn(&Worker) -> bool| {
                self.fleet
                    .usable()
                    .filter(|worker| !worker.on_hold && wanted(worker))
                    .max_by_key(|worker| worker.room())
            };
            // A job with no worker on its hosts drains another worker, which sizing then swaps for one there.
            let to_swap = || self.needs_a_swap(job, context).then(|| emptiest(&|_| true))?;
            if let Some(worker) = emptiest(&|worker| job.backlog.may_use(worker)).or_else(to_swap) {
                self.hold(worker.id, Hold { job: id, preempting: false });
            }
        }
    }

    fn is_starving(&self, id: JobId, job: &Job, context: &Context) -> bool {
        let tree = &context.policy.queues;
        let lane = &self.lanes[job.leaf];
        // A queue that has its share and merely awaits its turn must not jump ahead of the others.
        let awaits_its_turn = || {
            let has_its_share =
                lane.used != Resources::ZERO && self.lanes.utilization(job.leaf, Resources::ZERO) >= 1.0;
            has_its_share
                && !job.backoff.has_missed()
                && tree.leaves().any(|other| other != job.leaf && !self.lanes[other].awake.is_empty())
        };
        self.claimants(job.leaf, context).next() == Some(id)
            && job.unplaced_since + PATIENCE <= context.now
            && self.lanes.limit_on(job, tree).is_none()
            && !awaits_its_turn()
    }

    /// The tasks of which the job could start one on the worker now, if any.
    fn group_for(&self, job: &Job, worker: &Worker, context: &Context) -> Option<u32> {
        let may_start = job.size.fits_in(worker.free) && self.lanes.limit_on(job, &context.policy.queues).is_none();
        job.backlog.best_for(worker).filter(|_| may_start)
    }

    /// The pool is full, and has no worker, even on the way, where the job insists on running.
    fn needs_a_swap(&self, job: &Job, context: &Context) -> bool {
        let allowed: Vec<_> =
            job.backlog.demand().flat_map(|(hosts, _)| job.backlog.known_hosts(hosts, context)).collect();
        let is_full = self.fleet.seated_count() - self.fleet.leaving_count() >= self.profile.max_workers;
        is_full && !allowed.is_empty() && allowed.iter().all(|host| self.fleet.on_host(host).is_empty())
    }

    pub(super) fn hold_of(&self, job: JobId) -> Option<(WorkerId, Hold)> {
        self.holds.iter().find(|(_, hold)| hold.job == job).map(|(worker, hold)| (*worker, *hold))
    }

    /// A job holds one worker at most.
    pub(super) fn hold(&mut self, worker: WorkerId, hold: Hold) {
        if let Some((earlier, _)) = self.hold_of(hold.job) {
            self.drop_hold(earlier);
        }
        self.holds.insert(worker, hold);
        self.fleet.update(worker, |worker| worker.on_hold = true);
        self.needs_pass = true;
    }

    pub(super) fn drop_hold_of(&mut self, job: JobId, context: &Context) {
        let Some((worker, hold)) = self.hold_of(job) else { return };
        self.drop_hold(worker);
        if hold.preempting {
            // The job's queue may be owed more, and has done its waiting.
            self.review_at = Some(context.now);
        }
    }

    pub(super) fn drop_hold(&mut self, worker: WorkerId) {
        self.holds.remove(&worker);
        self.fleet.update(worker, |worker| worker.on_hold = false);
        self.needs_pass = true;
    }
}
