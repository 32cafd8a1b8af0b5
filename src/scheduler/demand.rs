//! Demand for workers: the waiting tasks that limits allow, packed into the workers that are on
//! their way and then into new ones.

use std::time::Duration;

use super::Context;
use super::bins::{Bin, Bins, Dealt};
use super::fleet::Phase;
use super::job::Job;
use super::partition::Partition;
use crate::model::{Host, JobId, Place, Resources};
use crate::settings::queues::ROOT;

/// A job's later tasks with hosts of their own are seen as its earlier ones start.
const GROUPS_PER_JOB: usize = 1024;
/// Waiting tasks count on the room of a worker that is away, for this long.
const SHORT_ABSENCE: Duration = Duration::from_secs(5);

pub(super) struct Demand {
    pub(super) bins: Bins,
    /// How many more workers the profile may have.
    pub(super) seats: usize,
    /// Strict jobs that need a worker on one of their hosts, for which there is no seat.
    pub(super) unseated: Vec<JobId>,
    /// Whether any other task is left without a worker.
    pub(super) is_unmet: bool,
    /// The highest priority of a job that counts on a container not yet granted.
    pub(super) priority: Option<i32>,
    worker_size: Resources,
}

impl Partition {
    pub(super) fn demand(&mut self, context: &Context) -> Demand {
        let tree = &context.policy.queues;
        let bins = self.fleet.coming().map(|worker| Bin {
            worker: Some(worker.id),
            place: worker.wish.clone(),
            host: worker.host().filter(|_| worker.phase == Phase::Starting).cloned(),
            room: if worker.is_away && worker.since + SHORT_ABSENCE <= context.now {
                Resources::ZERO
            } else {
                worker.free
            },
            is_needed: false,
        });
        let (seats, worker_size) = (self.seats(context.now), self.profile.size);
        let mut demand = Demand {
            bins: Bins::new(bins.collect()),
            seats,
            unseated: Vec::new(),
            is_unmet: false,
            priority: None,
            worker_size,
        };
        if demand.seats == 0 && demand.bins.all().is_empty() && self.fleet.idle().len() == 0 {
            return demand;
        }

        let waiting = tree
            .leaves()
            .filter(|leaf| !tree.lineage(*leaf).any(|queue| queue != ROOT && self.lanes[queue].is_at_limit()));
        let mut jobs: Vec<JobId> = waiting.flat_map(|leaf| self.lanes[leaf].waiting()).collect();
        // Strict jobs go first: the others can use their workers, but not the other way round.
        jobs.sort_by_key(|id| !self.jobs[id].backlog.strict);
        // What is planned is booked until this function ends, so that limits hold across jobs.
        let mut booked = Vec::new();
        for id in jobs {
            let job = &self.jobs[&id];
            let planned = demand.add_job(self, id, context);
            if planned > 0 {
                self.lanes.charge(job, planned, tree);
                booked.push((id, planned));
            }
            if demand.is_unmet && !job.backlog.strict {
                break;
            }
        }
        for (id, tasks) in booked {
            self.lanes.refund(&self.jobs[&id], tasks, tree);
        }
        demand
    }
}

impl Demand {
    /// Returns how many of the job's tasks found room.
    fn add_job(&mut self, partition: &Partition, id: JobId, context: &Context) -> u32 {
        let job = &partition.jobs[&id];
        let allowed = partition.lanes.allowance(job, &context.policy.queues).min(job.runnable().into());
        let mut planned = 0;
        for (hosts, tasks) in job.backlog.demand().take(GROUPS_PER_JOB) {
            let tasks = (allowed - planned).min(tasks.into());
            planned += match job.backlog.insists(hosts) {
                _ if tasks == 0 => break,
                true => self.add_strict(partition, (id, job), hosts, tasks, context),
                false if self.is_unmet => break,
                false => self.add_flexible(partition, job, hosts, tasks, context),
            };
        }
        planned as u32
    }

    fn add_flexible(&mut self, partition: &Partition, job: &Job, hosts: &[Host], tasks: u64, context: &Context) -> u64 {
        let mut known: Vec<_> =
            job.backlog.known_hosts(hosts, context).filter(|_| context.policy.chooses_hosts).collect();
        // Racks come after hosts.
        if known.first().is_some_and(|first| hosts.contains(first)) {
            known.retain(|host| hosts.contains(host));
        }
        let is_sure = |bin: &Bin| !bin.place.strict || bin.host.is_some();
        let dealt = if known.is_empty() {
            self.bins.deal((job.size, tasks), is_sure)
        } else {
            self.bins.deal_near(&known, (job.size, tasks), is_sure)
        };
        let mut left = self.note(job, dealt);
        while left > 0 && self.seats > 0 {
            let emptiest = known
                .iter()
                .min_by_key(|host| (partition.fleet.on_host(host).len() + self.bins.planned_on(host), **host));
            let hosts = Vec::from_iter(emptiest.copied().cloned());
            left = self.open(Place { hosts, strict: false }, job, left);
        }
        let dealt = self.bins.deal((job.size, left), is_sure);
        left = self.note(job, dealt);
        self.is_unmet |= left > 0;
        tasks - left
    }

    /// Only one request at a time is out for the same hosts: if they are full, more would only
    /// take the seats of workers that other jobs could have.
    fn add_strict(
        &mut self,
        partition: &Partition,
        (id, job): (JobId, &Job),
        hosts: &[Host],
        tasks: u64,
        context: &Context,
    ) -> u64 {
        let allowed: Vec<_> = job.backlog.known_hosts(hosts, context).collect();
        if allowed.is_empty() || partition.sizing.strict_requests_are_paused(context.now) {
            return 0;
        }
        let suits = |bin: &Bin| match &bin.host {
            Some(host) => allowed.contains(&host),
            None => bin.place.strict && bin.place.hosts.iter().all(|host| allowed.contains(&host)),
        };
        let dealt = self.bins.deal_near(&allowed, (job.size, tasks), suits);
        let mut left = self.note(job, dealt);
        if left > 0 && !self.bins.any_near(&allowed, |bin| !bin.is_granted() && suits(bin)) {
            let has_none_there = || allowed.iter().all(|host| partition.fleet.on_host(host).is_empty());
            // Giving up a warm worker is not worth it for a wait that is about to end.
            let is_overdue =
                || job.backoff.until.is_none() && job.unplaced_since + context.policy.locality_wait <= context.now;
            if self.seats > 0 {
                left = self.open(Place { hosts: allowed.into_iter().cloned().collect(), strict: true }, job, left);
            } else if self.unseated.last() != Some(&id) && (has_none_there() || is_overdue()) {
                self.unseated.push(id);
            }
        }
        tasks - left
    }

    /// Returns how many of the job's tasks are left.
    fn note(&mut self, job: &Job, dealt: Dealt) -> u64 {
        self.priority = self.priority.max(dealt.awaits_grant.then_some(job.priority));
        dealt.left
    }

    /// Plans a new worker, and returns how many of the tasks do not fit into it.
    fn open(&mut self, place: Place, job: &Job, tasks: u64) -> u64 {
        let mut bin = Bin { worker: None, place, host: None, room: self.worker_size, is_needed: true };
        let left = bin.take(job.size, tasks);
        self.bins.plan(bin);
        self.seats -= 1;
        self.note(job, Dealt { left, awaits_grant: true })
    }
}
