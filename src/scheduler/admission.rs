//! Which jobs get in, into which queue and at what priority, and the start of their stages.

use std::time::Duration;

use super::job::Job;
use super::partition::Partition;
use super::tickets::Ticket;
use super::{Admitted, Ending, Refusal, Scheduler, Stage};
use crate::model::{self, DEVICES_VARIABLE, FieldError, JobChange, JobId, Member, ResourceKind, Resources, StageSpec};
use crate::settings::queues::{Queue, QueueId};
use crate::settings::{DEFAULT_PROFILE, Profile};

impl Admitted {
    fn new(queue: &Queue, priority: i32, profile: &Profile, size: Resources) -> Self {
        Self { queue: queue.path.clone(), priority, profile: profile.name.clone(), size }
    }
}

impl Scheduler {
    /// Each of the job's planned `stages` gets an answer.
    pub(crate) fn admit(
        &mut self,
        id: JobId,
        user: Member<'_>,
        job: &model::Job,
        stages: usize,
    ) -> Result<Vec<Admitted>, Refusal> {
        let tree = &self.context.policy.queues;
        let shape = |stage: &StageSpec| {
            if stage.strict && !self.context.policy.chooses_hosts {
                return Err(FieldError::new("strict", "the rest provider cannot choose where a worker starts"));
            }
            let profile =
                &self.partitions[self.find_profile(stage.profile.as_deref().unwrap_or(DEFAULT_PROFILE))?].profile;
            if profile.is_removed {
                return Err(FieldError::new("profile", format!("the profile {} has been removed", profile.name)));
            }
            Ok((profile, task_size(stage, profile)?))
        };
        let shapes: Vec<_> = (0..stages).map(|stage| shape(job.stage(stage))).collect::<Result<_, _>>()?;
        let leaf = tree.route(user, job.queue.as_deref()).map_err(|problem| FieldError::new("queue", problem))?;
        self.admission.check_entry(
            user,
            leaf,
            largest(shapes.iter().map(|(_, size)| *size)),
            tree.lineage(leaf),
            tree,
        )?;
        let priority = self.grant_priority(user, leaf, job.priority.unwrap_or(tree.default_priority(user, leaf)))?;
        let admitted = Vec::from_iter(
            shapes.into_iter().map(|(profile, size)| Admitted::new(&tree[leaf], priority, profile, size)),
        );
        self.enrol(id, user, &admitted, leaf, Duration::ZERO, false);
        Ok(admitted)
    }

    /// For a job that an earlier master admitted: those that have started first, then the others. No limit
    /// keeps it out a second time; the error is for settings under which it could not run at all.
    pub(crate) fn readmit(
        &mut self,
        id: JobId,
        user: Member<'_>,
        stages: &[Admitted],
        age: Duration,
        has_started: bool,
    ) -> Result<(), FieldError> {
        let (tree, queue) = (&self.context.policy.queues, stages.first().map_or("", |stage| &stage.queue));
        let leaf = tree.find_path(queue).filter(|leaf| tree[*leaf].is_leaf());
        let leaf = leaf.ok_or_else(|| FieldError::new("queue", format!("there is no leaf queue {queue}")))?;
        for stage in stages {
            let worker_size = self.partitions[self.find_profile(&stage.profile)?].profile.size;
            check_size(stage.size, worker_size, || format!("a worker of the profile {} has", stage.profile))?;
        }
        self.enrol(id, user, stages, leaf, age, has_started);
        Ok(())
    }

    fn enrol(
        &mut self,
        id: JobId,
        user: Member<'_>,
        stages: &[Admitted],
        leaf: QueueId,
        age: Duration,
        has_started: bool,
    ) {
        let tree = &self.context.policy.queues;
        let ticket = Ticket {
            user: user.name.into(),
            groups: user.groups.into(),
            leaf,
            priority: stages.first().map_or(0, |stage| stage.priority),
            held: !has_started && self.admission.obstacle(user.name, leaf, tree).is_some(),
            is_deferred: false,
            expires: tree[leaf].lifetime.map(|lifetime| self.context.now + lifetime.saturating_sub(age)),
            has_expired: false,
            size: largest(stages.iter().map(|stage| stage.size)),
            stages: Vec::new(),
            is_open: true,
        };
        self.admission.enter(id, ticket, tree);
    }

    /// Takes a job that has no stage yet out of the line for `max-parallel-apps`, or puts it back.
    pub(crate) fn defer(&mut self, id: JobId, is_deferred: bool) {
        let tree = &self.context.policy.queues;
        if self.admission.tickets.get(&id).is_some_and(|ticket| ticket.is_deferred != is_deferred)
            && let Some(ticket) = self.admission.leave(id, tree)
        {
            self.admission.enter(id, Ticket { held: true, is_deferred, ..ticket }, tree);
            self.admit_held_jobs();
        }
    }

    /// Starts a stage, which ends with an [`Effect::JobEnded`](super::Effect::JobEnded) for the stage's own id.
    pub(crate) fn start_stage(&mut self, owner: JobId, stage: Stage<'_>) {
        let Ok(index) = self.find_profile(&stage.admitted.profile) else { return };
        let Some(ticket) = self.admission.tickets.get_mut(&owner) else { return };
        ticket.stages.push(stage.id);
        let (id, stopping) = (stage.id, stage.stopping().or(ticket.has_expired.then_some(Ending::Expired)));
        let (owner, now) = ((owner, ticket.user.clone()), self.context.now);
        let job = Job::new(owner, ticket.leaf, ticket.priority, stage.admitted.size, stage.spec, now);
        let job = Job { held: ticket.held, files: stage.files, warm_kind: stage.warm_kind, kind: stage.kind, ..job };
        self.partitions[index].add_job(id, job, &self.context);
        self.partitions[index].restore_tasks(stage, &mut self.context);
        self.in_partitions(|partition, context| match stopping {
            Some(ending) => partition.stop_job(id, ending, context),
            None => partition.conclude(id, context),
        });
    }

    /// No more of the job's stages will be started, so it leaves its queue when those that run have ended.
    pub(crate) fn close(&mut self, id: JobId) {
        self.admission.tickets.entry(id).and_modify(|ticket| ticket.is_open = false);
        self.admission.leave_if_done(id, &self.context.policy.queues);
        self.admit_held_jobs();
    }

    /// Reprioritises or moves a job: both, or neither if one is refused. Returns its queue and priority.
    pub(crate) fn change(&mut self, id: JobId, change: &JobChange) -> Result<(String, i32), Refusal> {
        let ended = || Refusal::Conflict(format!("job {id} has ended"));
        let (tree, ticket) = (&self.context.policy.queues, self.admission.tickets.get(&id).ok_or_else(ended)?);
        let (mut leaf, mut priority) = (ticket.leaf, ticket.priority);
        let user = Member { name: &ticket.user, groups: &ticket.groups };
        if let Some(name) = &change.queue {
            leaf = tree.find_leaf(name.trim()).map_err(|problem| FieldError::new("queue", problem))?;
        }
        if leaf != ticket.leaf {
            self.admission.check_entry(user, leaf, ticket.size, tree.branch(leaf, ticket.leaf), tree)?;
            for Partition { jobs, lanes, .. } in &self.partitions {
                let used = ticket
                    .stages
                    .iter()
                    .filter_map(|stage| jobs.get(stage))
                    .fold(Resources::ZERO, |sum, it| sum + it.used());
                let overflows = |queue: &QueueId| {
                    used != Resources::ZERO && !(lanes[*queue].used + used).fits_in(lanes[*queue].limit)
                };
                if let Some(full) = tree.branch(leaf, ticket.leaf).find(overflows) {
                    let (path, limit) = (&tree[full].path, lanes[full].limit);
                    return Err(Refusal::Conflict(format!(
                        "the job uses {used}, which would put {path} over its maximum of {limit}"
                    )));
                }
            }
        }
        if let Some(wanted) = change.priority {
            priority = self.grant_priority(user, leaf, wanted)?;
        }

        let ticket = self.admission.leave(id, tree).ok_or_else(ended)?;
        for partition in &mut self.partitions {
            for stage in &ticket.stages {
                partition.move_job(*stage, leaf, priority, &self.context);
            }
        }
        self.admission.enter(id, Ticket { leaf, priority, ..ticket }, tree);
        let queue = tree[leaf].path.clone();
        self.admit_held_jobs();
        Ok((queue, priority))
    }

    pub(super) fn admit_held_jobs(&mut self) {
        while let Some(id) = self.admission.admit_next(&self.context.policy.queues) {
            for partition in &mut self.partitions {
                for stage in self.admission.tickets[&id].stages.iter() {
                    partition.admit_job(*stage, &self.context);
                }
            }
        }
    }

    pub(super) fn find_profile(&self, name: &str) -> Result<usize, FieldError> {
        let names = || self.partitions.iter().filter(|it| !it.profile.is_removed).map(|it| it.profile.name.as_str());
        self.partitions.iter().position(|partition| partition.profile.name == name).ok_or_else(|| {
            FieldError::new(
                "profile",
                format!("there is no profile {name:?}; the pool has {}", Vec::from_iter(names()).join(", ")),
            )
        })
    }

    fn grant_priority(&self, user: Member<'_>, leaf: QueueId, wanted: i32) -> Result<i32, Refusal> {
        let policy = &self.context.policy;
        let priority = wanted.min(policy.max_priority);
        if policy.queues.may_use_priority(user, leaf, priority) {
            return Ok(priority);
        }
        let (path, user) = (&policy.queues[leaf].path, user.name);
        Err(Refusal::Forbidden(format!(
            "acl_application_max_priority of {path} does not give {user} priority {priority}"
        )))
    }
}

/// Unless it says otherwise, a task books the share of a worker's memory that it has of its vcores.
pub(super) fn task_size(spec: &StageSpec, profile: &Profile) -> Result<Resources, FieldError> {
    let vcores = spec.vcores.map_or(1, u64::from);
    let share = (profile.size.memory_mb * vcores / profile.size.vcores).max(1);
    let mut size = Resources::new(spec.memory_mb.map_or(share, u64::from), vcores);
    for (name, amount) in spec.resources.iter().filter(|(_, amount)| **amount > 0) {
        let kind = ResourceKind::find(name).filter(|kind| profile.size.others[kind.place()] > 0);
        let lack = format!(
            "a worker of the profile {} has no {name}: set mitten.worker.resource.{name}, or name another profile",
            profile.name
        );
        size.others[kind.ok_or_else(|| FieldError::new("resources", lack))?.place()] = *amount;
    }
    let mut variables = spec.tasks.listed().iter().map(|task| &task.env).chain([&spec.env]);
    if profile.size.gpus() > 0 && variables.any(|env| env.contains_key(DEVICES_VARIABLE)) {
        return Err(FieldError::new("env", format!("the worker sets {DEVICES_VARIABLE}: book GPUs with --gpus")));
    }
    check_size(size, profile.size, || format!("a worker of the profile {} has", profile.name)).map(|()| size)
}

fn largest(sizes: impl Iterator<Item = Resources>) -> Resources {
    sizes.fold(Resources::ZERO, Resources::max)
}

pub(super) fn check_size(size: Resources, most: Resources, holder: impl Fn() -> String) -> Result<(), FieldError> {
    let amounts = [("vcores", size.vcores, most.vcores), ("memory_mb", size.memory_mb, most.memory_mb)];
    match amounts.into_iter().find(|(_, asked, most)| asked > most) {
        Some((field, asked, most)) => {
            Err(FieldError::new(field, format!("{asked} is more than the {most} that {}", holder())))
        }
        None => match ResourceKind::all().find(|kind| size.others[kind.place()] > most.others[kind.place()]) {
            Some(kind) => {
                let [asked, most] = [size, most].map(|amounts| amounts.others[kind.place()]);
                Err(FieldError::new(
                    "resources",
                    format!("{asked} {} is more than the {most} that {}", kind.name(), holder()),
                ))
            }
            None => Ok(()),
        },
    }
}
