//! Which jobs get in, into which queue and at what priority, and which of them must be held back.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::job::Job;
use super::{PastJob, Scheduler};
use crate::model::{FieldError, JobChange, JobId, JobSpec, QueueState, Resources};
use crate::settings::queues::{Ordering, Queue, QueueId, QueueTree, ROOT};
use crate::settings::{DEFAULT_PROFILE, Profile};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    /// The request can never succeed as it is.
    #[error(transparent)]
    Invalid(#[from] FieldError),
    /// An ACL forbids it.
    #[error("{0}")]
    Forbidden(String),
    /// There are too many unfinished jobs.
    #[error("{0}")]
    Full(String),
    /// It clashes with what is running now.
    #[error("{0}")]
    Conflict(String),
}

/// What a job really got.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Admitted {
    pub(crate) queue: String,
    pub(crate) priority: i32,
    pub(crate) profile: String,
    /// Of each task.
    pub(crate) size: Resources,
    pub(crate) worker_size: Resources,
}

impl Admitted {
    fn new(queue: &Queue, priority: i32, profile: &Profile, size: Resources) -> Self {
        Self { queue: queue.path.clone(), priority, profile: profile.name.clone(), size, worker_size: profile.size }
    }
}

/// The counts of unfinished jobs, which unlike shares span all profiles.
pub(super) struct Admission {
    tickets: FxHashMap<JobId, Ticket>,
    queues: Vec<Counts>,
    active_by_user: FxHashMap<Arc<str>, u32>,
    expiries: BTreeSet<(Instant, JobId)>,
}

#[derive(Clone)]
struct Ticket {
    user: Arc<str>,
    leaf: QueueId,
    priority: i32,
    held: bool,
    expires: Option<Instant>,
}

#[derive(Clone, Default)]
struct Counts {
    unfinished: u32,
    active: u32,
    /// These two are kept for leaves only.
    by_user: FxHashMap<Arc<str>, u32>,
    held: BTreeSet<(Reverse<i32>, JobId)>,
}

impl Scheduler {
    /// `spec` must have been validated.
    pub(crate) fn submit(&mut self, id: JobId, user: &str, spec: &JobSpec) -> Result<Admitted, Refusal> {
        let tree = &self.context.policy.queues;
        let index = self.find_profile(spec.profile.as_deref().unwrap_or(DEFAULT_PROFILE))?;
        let size = task_size(spec, &self.partitions[index].profile)?;
        if spec.strict && !self.context.policy.chooses_hosts {
            return Err(FieldError::new("strict", "the rest provider cannot choose where a worker starts").into());
        }
        let leaf = tree.route(user, spec.queue.as_deref()).map_err(|problem| FieldError::new("queue", problem))?;
        self.admission.check_entry(user, leaf, size, tree.lineage(leaf), tree)?;
        let priority = self.grant_priority(user, leaf, spec.priority.unwrap_or(tree.default_priority(user, leaf)))?;
        let admitted = Admitted::new(&tree[leaf], priority, &self.partitions[index].profile, size);
        let past =
            PastJob { user, spec, admitted: &admitted, age: Duration::ZERO, is_killed: false, tasks: Vec::new() };
        self.enrol(id, &past, index, leaf);
        Ok(admitted)
    }

    /// For a job that an earlier master admitted. Returns its partition.
    pub(super) fn readmit(&mut self, id: JobId, past: &PastJob<'_>) -> Result<(usize, Admitted), FieldError> {
        let (tree, Admitted { queue, priority, profile, size, .. }) = (&self.context.policy.queues, past.admitted);
        let (index, leaf) = (self.find_profile(profile)?, tree.find_path(queue).filter(|leaf| tree[*leaf].is_leaf()));
        let leaf = leaf.ok_or_else(|| FieldError::new("queue", format!("there is no leaf queue {queue}")))?;
        let profile = &self.partitions[index].profile;
        check_size(*size, profile.size, || format!("a worker of the profile {} has", profile.name))?;
        let admitted = Admitted::new(&tree[leaf], *priority, profile, *size);
        self.enrol(id, past, index, leaf);
        Ok((index, admitted))
    }

    fn enrol(&mut self, id: JobId, past: &PastJob<'_>, partition: usize, leaf: QueueId) {
        let (tree, now, Admitted { priority, size, .. }) =
            (&self.context.policy.queues, self.context.now, past.admitted);
        let held = past.tasks.is_empty() && self.admission.obstacle(past.user, leaf, tree).is_some();
        let expires = tree[leaf].lifetime.map(|lifetime| now + lifetime.saturating_sub(past.age));
        let user = Arc::<str>::from(past.user);
        self.admission.enter(id, Ticket { user: user.clone(), leaf, priority: *priority, held, expires }, tree);
        let job = Job { held, ..Job::new(user, leaf, *priority, *size, past.spec, now) };
        self.partitions[partition].add_job(id, job, &self.context);
    }

    /// Reprioritises or moves a job: both, or neither if one is refused.
    pub(crate) fn change(&mut self, id: JobId, change: &JobChange) -> Result<Admitted, Refusal> {
        let ended = || Refusal::Conflict(format!("job {id} has ended"));
        let tree = &self.context.policy.queues;
        let index = self.partitions.iter().position(|partition| partition.jobs.contains_key(&id)).ok_or_else(ended)?;
        let job = &self.partitions[index].jobs[&id];
        let (size, mut leaf, mut priority) = (job.size, job.leaf, job.priority);
        if let Some(name) = &change.queue {
            leaf = tree.find_leaf(name.trim()).map_err(|problem| FieldError::new("queue", problem))?;
        }
        if leaf != job.leaf {
            self.admission.check_entry(&job.user, leaf, size, tree.branch(leaf, job.leaf), tree)?;
            let lanes = &self.partitions[index].lanes;
            let overflows =
                |queue: &QueueId| job.running > 0 && !(lanes[*queue].used + job.used()).fits_in(lanes[*queue].limit);
            if let Some(full) = tree.branch(leaf, job.leaf).find(overflows) {
                let (path, used, limit) = (&tree[full].path, job.used(), lanes[full].limit);
                return Err(Refusal::Conflict(format!(
                    "the job uses {used}, which would put {path} over its maximum of {limit}"
                )));
            }
        }
        if let Some(wanted) = change.priority {
            priority = self.grant_priority(&job.user, leaf, wanted)?;
        }

        let ticket = self.admission.leave(id, tree).ok_or_else(ended)?;
        self.admission.enter(id, Ticket { leaf, priority, ..ticket }, tree);
        let partition = &mut self.partitions[index];
        partition.move_job(id, leaf, priority, &self.context);
        let admitted = Admitted::new(&tree[leaf], priority, &partition.profile, size);
        self.admit_held_jobs();
        Ok(admitted)
    }

    pub(super) fn admit_held_jobs(&mut self) {
        while let Some(id) = self.admission.admit_next(&self.context.policy.queues) {
            for partition in &mut self.partitions {
                partition.admit_job(id, &self.context);
            }
        }
    }

    fn find_profile(&self, name: &str) -> Result<usize, FieldError> {
        let names = || self.partitions.iter().map(|partition| partition.profile.name.as_str());
        names().position(|known| known == name).ok_or_else(|| {
            FieldError::new(
                "profile",
                format!("there is no profile {name:?}; the pool has {}", Vec::from_iter(names()).join(", ")),
            )
        })
    }

    fn grant_priority(&self, user: &str, leaf: QueueId, wanted: i32) -> Result<i32, Refusal> {
        let policy = &self.context.policy;
        let priority = wanted.min(policy.max_priority);
        if policy.queues.may_use_priority(user, leaf, priority) {
            return Ok(priority);
        }
        let path = &policy.queues[leaf].path;
        Err(Refusal::Forbidden(format!(
            "acl_application_max_priority of {path} does not give {user} priority {priority}"
        )))
    }
}

/// Unless it says otherwise, a task books the share of a worker's memory that it has of its vcores.
fn task_size(spec: &JobSpec, profile: &Profile) -> Result<Resources, FieldError> {
    let vcores = spec.vcores.map_or(1, u64::from);
    let share = (profile.size.memory_mb * vcores / profile.size.vcores).max(1);
    let size = Resources::new(spec.memory_mb.map_or(share, u64::from), vcores);
    check_size(size, profile.size, || format!("a worker of the profile {} has", profile.name)).map(|()| size)
}

fn check_size(size: Resources, most: Resources, holder: impl Fn() -> String) -> Result<(), FieldError> {
    let amounts = [("vcores", size.vcores, most.vcores), ("memory_mb", size.memory_mb, most.memory_mb)];
    match amounts.into_iter().find(|(_, asked, most)| asked > most) {
        Some((field, asked, most)) => {
            Err(FieldError::new(field, format!("{asked} is more than the {most} that {}", holder())))
        }
        None => Ok(()),
    }
}

impl Admission {
    pub(super) fn new(tree: &QueueTree) -> Self {
        let queues = vec![Counts::default(); tree.ids().len()];
        Self { tickets: FxHashMap::default(), queues, active_by_user: FxHashMap::default(), expiries: BTreeSet::new() }
    }

    pub(super) fn unfinished_in(&self, queue: QueueId) -> u32 {
        self.queues[queue].unfinished
    }

    /// `joining` are the queues whose count would grow.
    fn check_entry(
        &self,
        user: &str,
        leaf: QueueId,
        size: Resources,
        mut joining: impl Iterator<Item = QueueId>,
        tree: &QueueTree,
    ) -> Result<(), Refusal> {
        let path = &tree[leaf].path;
        if tree[leaf].state == QueueState::Stopped {
            return Err(FieldError::new("queue", format!("{path} is stopped")).into());
        }
        if !tree.may_submit(user, leaf) {
            return Err(Refusal::Forbidden(format!(
                "{user} is not in acl_submit_applications of {path} or of a queue above it"
            )));
        }
        check_size(size, tree[leaf].max_task_size, || format!("maximum-allocation allows in {path}"))?;
        if let Some(full) = joining.find(|queue| self.queues[*queue].unfinished >= tree[*queue].max_jobs) {
            let (holder, limit) = (if full == ROOT { "the pool" } else { path }, tree[full].max_jobs);
            return Err(Refusal::Full(format!("{holder} is at its maximum-applications of {limit} unfinished jobs")));
        }
        let limit = tree[leaf].max_jobs_per_user();
        if self.queues[leaf].by_user.get(user).copied().unwrap_or(0) >= limit {
            return Err(Refusal::Full(format!(
                "{user} is at one user's share of maximum-applications in {path}: {limit} jobs"
            )));
        }
        Ok(())
    }

    /// Whose `max-parallel-apps` keeps one more job from starting, and that limit.
    pub(super) fn obstacle<'a>(&self, user: &'a str, leaf: QueueId, tree: &'a QueueTree) -> Option<(&'a str, u32)> {
        let own = tree
            .max_parallel_jobs_of(user)
            .filter(|limit| self.active_by_user.get(user).copied().unwrap_or(0) >= *limit);
        self.full_queue(leaf, tree).or(own.map(|limit| (user, limit)))
    }

    fn full_queue<'a>(&self, leaf: QueueId, tree: &'a QueueTree) -> Option<(&'a str, u32)> {
        tree.lineage(leaf).find_map(|queue| {
            let limit = tree[queue].max_parallel_jobs.filter(|limit| self.queues[queue].active >= *limit)?;
            Some((tree[queue].path.as_str(), limit))
        })
    }

    /// Lets one held job go: of those that are next in their leaves, the oldest.
    fn admit_next(&mut self, tree: &QueueTree) -> Option<JobId> {
        let open =
            tree.leaves().filter(|leaf| !self.queues[*leaf].held.is_empty() && self.full_queue(*leaf, tree).is_none());
        let next_in = |leaf: QueueId| {
            let mut held = self.queues[leaf].held.iter().map(|(_, id)| *id);
            held.find(|id| self.obstacle(&self.tickets[id].user, leaf, tree).is_none())
        };
        let id = open.filter_map(next_in).min()?;
        let ticket = self.leave(id, tree)?;
        self.enter(id, Ticket { held: false, ..ticket }, tree);
        Some(id)
    }

    fn enter(&mut self, id: JobId, ticket: Ticket, tree: &QueueTree) {
        self.count(&ticket, 1, tree);
        if ticket.held {
            self.queues[ticket.leaf].held.insert(ticket.place_in_line(id, tree));
        }
        self.expiries.extend(ticket.expires.map(|at| (at, id)));
        self.tickets.insert(id, ticket);
    }

    fn leave(&mut self, id: JobId, tree: &QueueTree) -> Option<Ticket> {
        let ticket = self.tickets.remove(&id)?;
        self.count(&ticket, -1, tree);
        self.queues[ticket.leaf].held.remove(&ticket.place_in_line(id, tree));
        if let Some(at) = ticket.expires {
            self.expiries.remove(&(at, id));
        }
        Some(ticket)
    }

    pub(super) fn forget(&mut self, id: JobId, tree: &QueueTree) {
        self.leave(id, tree);
    }

    fn count(&mut self, ticket: &Ticket, step: i32, tree: &QueueTree) {
        let add = |count: &mut u32, step| *count = count.saturating_add_signed(step);
        let active_step = if ticket.held { 0 } else { step };
        for queue in tree.lineage(ticket.leaf) {
            add(&mut self.queues[queue].unfinished, step);
            add(&mut self.queues[queue].active, active_step);
        }
        add(self.queues[ticket.leaf].by_user.entry(ticket.user.clone()).or_default(), step);
        add(self.active_by_user.entry(ticket.user.clone()).or_default(), active_step);
    }

    /// Finds each job's queue again in a new tree, and returns the new id of each old one.
    pub(super) fn move_to_tree(&mut self, old: &QueueTree, new: &QueueTree) -> Result<Vec<QueueId>, Refusal> {
        let counterpart = |id: QueueId| match new.find_path(&old[id].path).filter(|same| new[*same].is_leaf()) {
            None if old[id].is_leaf() && self.queues[id].unfinished > 0 => Err(Refusal::Conflict(format!(
                "{} has unfinished jobs, so it must stay a leaf: set its state to STOPPED, and remove it \
                 once they have ended",
                old[id].path
            ))),
            same => Ok(same.unwrap_or(ROOT)),
        };
        let leaves: Vec<_> = old.ids().map(counterpart).collect::<Result<_, _>>()?;
        for (id, ticket) in std::mem::replace(self, Self::new(new)).tickets {
            self.enter(id, Ticket { leaf: leaves[ticket.leaf], ..ticket }, new);
        }
        Ok(leaves)
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.expiries.first().map(|(at, _)| *at)
    }

    pub(super) fn pop_expired(&mut self, now: Instant) -> Option<JobId> {
        self.next_expiry().filter(|at| *at <= now).and_then(|_| self.expiries.pop_first()).map(|(_, id)| id)
    }
}

impl Ticket {
    fn place_in_line(&self, id: JobId, tree: &QueueTree) -> (Reverse<i32>, JobId) {
        (Reverse(if tree[self.leaf].ordering == Ordering::Fifo { self.priority } else { 0 }), id)
    }
}
