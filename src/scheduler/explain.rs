//! What the scheduler shows of itself: why a job waits, and the state of queues and workers.

use std::collections::BTreeSet;

use super::fleet::Phase;
use super::job::Job;
use super::partition::Partition;
use super::queues::Limit;
use super::{Context, Scheduler};
use crate::model::{JobId, ProfileView, QueueView, Resources, WaitReason, Waiting, WorkerId, WorkerState, WorkerView};

impl Scheduler {
    /// Why the job's next task is not running. `None` if it has none that it wants to start.
    pub(crate) fn waiting(&self, id: JobId) -> Option<Waiting> {
        let (partition, job) =
            self.partitions.iter().find_map(|partition| Some((partition, partition.jobs.get(&id)?)))?;
        let tree = &self.context.policy.queues;
        if job.held {
            let (holder, limit) = self.admission.obstacle(&job.user, job.leaf, tree)?;
            let detail =
                format!("{holder} is at its max-parallel-apps of {limit}: wait for a job to end, or raise the limit");
            return Some(Waiting { reason: WaitReason::Admission, detail });
        }
        job.listing?;
        let (reason, detail) = partition.obstacle(id, job, &self.context);
        Some(match job.backoff.until {
            None => Waiting { reason, detail },
            Some(until) => {
                let (left, misses) =
                    (until.saturating_duration_since(self.context.now), tree[job.leaf].backoff.missed_threshold);
                let detail = format!(
                    "it is in backoff for {:.1} s more, having missed {misses} offers of room: {detail}",
                    left.as_secs_f64()
                );
                Waiting { reason: WaitReason::Backoff, detail }
            }
        })
    }

    /// Capacities are those of the default profile; use is summed over all profiles.
    pub(crate) fn queues(&self) -> Vec<QueueView> {
        let policy = &self.context.policy;
        let summaries = policy.queue_summaries().into_iter().enumerate();
        let mut views: Vec<_> = summaries
            .map(|(id, summary)| QueueView {
                summary,
                used: self.partitions.iter().fold(Resources::ZERO, |used, partition| used + partition.lanes[id].used),
                absolute_used_capacity: (self.partitions.iter())
                    .map(|partition| partition.lanes[id].used.percent_of(partition.profile.maximum_size()))
                    .fold(0.0, f64::max),
                unfinished_jobs: self.admission.unfinished_in(id),
                pending_tasks: 0,
                jobs_in_backoff: Vec::new(),
            })
            .collect();
        for job in self.partitions.iter().flat_map(|partition| partition.jobs.values()) {
            for queue in policy.queues.lineage(job.leaf) {
                views[queue].pending_tasks += u64::from(job.backlog.len());
                views[queue].jobs_in_backoff.extend(job.backoff.until.map(|_| job.owner));
            }
        }
        for view in &mut views {
            view.jobs_in_backoff.sort();
        }
        views
    }

    /// A worker that has a container, under the name that `container` gives it.
    pub(crate) fn worker(&self, id: WorkerId, container: &str) -> Option<WorkerView> {
        let (partition, worker) =
            self.partitions.iter().find_map(|partition| Some((partition, partition.fleet.get(id)?)))?;
        let (host, rack) = worker.site.clone()?;
        let state = match worker.phase {
            Phase::Starting if !worker.attempts.is_empty() => WorkerState::Busy,
            Phase::Requested | Phase::Starting => WorkerState::Starting,
            Phase::Ready if worker.is_draining || worker.is_retiring => WorkerState::Stopping,
            Phase::Ready if worker.is_unused() => WorkerState::Idle,
            Phase::Ready => WorkerState::Busy,
            Phase::Leaving => WorkerState::Stopping,
        };
        let profile = &partition.profile;
        Some(WorkerView {
            id: container.to_owned(),
            host,
            rack,
            profile: profile.name.clone(),
            state,
            used: worker.size - worker.free,
            running_tasks: worker.attempts.len(),
            warm_memory_mb: worker.warm_memory_mb(),
        })
    }

    /// How many times a job has gone into backoff since this was last asked.
    pub(crate) fn take_backoffs(&mut self) -> u64 {
        self.partitions.iter_mut().map(|partition| std::mem::take(&mut partition.backoffs)).sum()
    }

    pub(crate) fn profiles(&self) -> Vec<ProfileView> {
        let view = |Partition { profile, fleet, .. }: &Partition| ProfileView {
            name: profile.name.clone(),
            size: profile.size,
            min_workers: profile.min_workers,
            max_workers: profile.max_workers,
            min_idle_workers: profile.min_idle_workers,
            coming_workers: fleet.coming().len(),
            busy_workers: fleet.ready_count() - fleet.idle().len()
                + fleet.retiring().filter(|it| it.is_working()).count(),
            idle_workers: fleet.idle().len(),
        };
        self.partitions.iter().filter(|it| !it.profile.is_removed || it.is_in_use()).map(view).collect()
    }

    /// How many workers may be running tasks, and how many of those are idle.
    pub(crate) fn worker_counts(&self) -> (usize, usize) {
        let fleets = self.partitions.iter().map(|partition| &partition.fleet);
        fleets.fold((0, 0), |(all, idle), fleet| (all + fleet.working_count(), idle + fleet.idle().len()))
    }
}

impl Partition {
    fn obstacle(&self, id: JobId, job: &Job, context: &Context) -> (WaitReason, String) {
        let tree = &context.policy.queues;
        let path = &tree[job.leaf].path;
        let places = || places(job);
        if !job.backlog.is_placeable(context) {
            let is_named = |host| {
                job.backlog.by_host.contains_key(host)
                    || context.nodes.get(host).is_some_and(|it| job.backlog.racks.contains(it))
            };
            let problem = match context.drained_hosts.iter().find(|host| is_named(*host)) {
                Some(host) => format!("and {host} is drained: `mitten drain --undo {host}` takes it back"),
                None => "which the cluster does not have: kill it, and check the name".into(),
            };
            return (WaitReason::Locality, format!("it must run on {}, {problem}", places()));
        }
        match self.lanes.limit_on(job, tree) {
            Some(Limit::Queue(queue)) => {
                let (path, limit) = (&tree[queue].path, self.lanes[queue].limit);
                return (
                    WaitReason::QueueLimit,
                    format!("{path} is at its maximum-capacity of {limit}: wait, move the job, or raise that"),
                );
            }
            Some(Limit::User) => {
                let keys = "user-limit-factor or minimum-user-limit-percent";
                return (
                    WaitReason::UserLimit,
                    format!("{} has one user's share of {path}: wait, or raise its {keys}", job.user),
                );
            }
            Some(Limit::Leaders) => {
                let advice = "wait, or raise its maximum-am-resource-percent";
                return (
                    WaitReason::QueueLimit,
                    format!("the leaders of other jobs have their share of {path}: {advice}"),
                );
            }
            Some(Limit::Machine) => {
                let needs = Vec::from_iter(job.size.named().map(|(name, amount)| format!("{amount} {name}")));
                return (WaitReason::Capacity, format!("it waits until this machine has {} free", needs.join(" and ")));
            }
            None => {}
        }
        let failure = self.sizing.last_failure();
        if !job.backlog.strict && job.backoff.until.is_none() && self.fleet.offering(job.size).next().is_some() {
            let wait = humantime::format_duration(self.pace.wait_of(job.kind, &context.policy));
            return (
                WaitReason::Locality,
                format!("it prefers {}, and waits {wait} for the host, then {wait} for the rack", places()),
            );
        }
        if let Some(failure) = failure {
            return (
                WaitReason::WorkersStarting,
                format!("workers fail to start, and are being tried again: {failure}"),
            );
        }
        // The oldest request has had the most time to meet its obstacle.
        let mut requested = self.fleet.coming().filter(|worker| worker.phase == Phase::Requested);
        let obstacle = requested.find_map(|worker| worker.obstacle.as_ref());
        let starting = self.fleet.coming().filter(|worker| worker.phase == Phase::Starting).count();
        match (starting, self.fleet.coming().len() - starting) {
            (0, 0) if self.seats(context.now) == 0 => {}
            (0, asked @ 1..) => {
                let there = if job.backlog.strict { format!(" on {}", places()) } else { String::new() };
                let cause = obstacle.map(|cause| format!(": {cause}")).unwrap_or_default();
                return (
                    WaitReason::WorkersStarting,
                    format!("it waits for the cluster to grant a container{there} ({asked} asked for){cause}"),
                );
            }
            _ => return (WaitReason::WorkersStarting, "it waits for a worker to start".into()),
        }
        let reserved = if self.hold_of(id).is_some() { ", and has reserved one" } else { "" };
        let (name, most) = (&self.profile.name, self.profile.max_workers);
        match job.backlog.strict {
            true => (
                WaitReason::Locality,
                format!(
                    "it must run on {}, where no worker has room for it{reserved}: wait, or raise max-workers",
                    places()
                ),
            ),
            false => (
                WaitReason::Capacity,
                format!(
                    "it waits for a worker with {} free{reserved}, since the profile {name} is at its \
                     max-workers of {most}",
                    job.size
                ),
            ),
        }
    }
}

/// The first few hosts and racks that a job's pending tasks name.
fn places(job: &Job) -> String {
    const SHOWN: usize = 5;
    let hosts: BTreeSet<_> =
        job.backlog.demand().take(100).flat_map(|(hosts, _)| hosts).map(ToString::to_string).collect();
    let names: Vec<_> = hosts.into_iter().chain(job.backlog.racks.iter().map(|rack| format!("rack {rack}"))).collect();
    let more = if names.len() > SHOWN { " or others" } else { "" };
    format!("{}{more}", names[..names.len().min(SHOWN)].join(" or "))
}
