//! Books of its own, kept from the scheduler's inputs and effects, and the promises checked against them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::{Event, World};
use crate::model::{
    Admitted, AttemptId, AttemptState, Ending, Host, JobId, Locality, Resources, StageSpec, State, WaitReason, WorkerId,
};
use crate::scheduler::{Effect, Setbacks};
use crate::settings::queues::QueueId;
use crate::settings::{Policy, Profile};

#[derive(Default)]
pub(super) struct Audit {
    pub(super) jobs: BTreeMap<JobId, Job>,
    pub(super) workers: BTreeMap<WorkerId, Worker>,
    pub(super) attempts: BTreeMap<AttemptId, (JobId, u32, WorkerId)>,
    /// How often each thing worth simulating has happened.
    pub(super) seen: BTreeMap<&'static str, u32>,
}

pub(super) struct Job {
    pub(super) user: String,
    pub(super) spec: StageSpec,
    pub(super) submitted_at: Instant,
    /// The tasks that have had an attempt.
    pub(super) tried: BTreeMap<u32, (State, Setbacks)>,
    pub(super) admitted: Admitted,
    pending: BTreeSet<u32>,
    running: u32,
    succeeded: u32,
    pub(super) is_stopping: bool,
    /// When it first sat beside room that it could use.
    pub(super) idle_beside_room: Option<Instant>,
}

pub(super) struct Worker {
    size: Resources,
    free: Resources,
    pub(super) host: Option<Host>,
    pub(super) is_ready: bool,
    pub(super) is_released: bool,
    pub(super) is_retiring: bool,
}

impl Job {
    fn hosts_of(&self, task: u32) -> &[Host] {
        self.spec
            .tasks
            .listed()
            .get(task as usize)
            .map(|task| &task.hosts)
            .filter(|hosts| !hosts.is_empty())
            .unwrap_or(&self.spec.hosts)
    }

    fn has_preference(&self, task: u32) -> bool {
        !self.hosts_of(task).is_empty() || !self.spec.racks.is_empty()
    }

    fn may_run(&self, task: u32, host: &Host, world: &World) -> bool {
        let rack = &world.scheduler.context.nodes[host];
        !self.spec.strict
            || !self.has_preference(task)
            || self.hosts_of(task).contains(host)
            || self.spec.racks.contains(rack)
    }
}

impl Audit {
    pub(super) fn note(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    pub(super) fn submitted(&mut self, id: JobId, user: &str, spec: StageSpec, admitted: Admitted, now: Instant) {
        let pending = (0..spec.tasks.count()).collect();
        let job = Job {
            user: user.into(),
            spec,
            submitted_at: now,
            tried: BTreeMap::new(),
            admitted,
            pending,
            running: 0,
            succeeded: 0,
            is_stopping: false,
            idle_beside_room: None,
        };
        self.jobs.insert(id, job);
    }

    pub(super) fn event(&mut self, event: &Event) {
        match event {
            Event::Granted(worker, host) => {
                _ = self.workers.entry(*worker).and_modify(|worker| worker.host = Some(host.clone()));
            }
            Event::Ready(worker) => _ = self.workers.entry(*worker).and_modify(|worker| worker.is_ready = true),
            Event::Gone(worker) => drop(self.workers.remove(worker)),
            Event::Ended(..) => {}
        }
    }

    pub(super) fn effect(&mut self, effect: &Effect, world: &World) {
        match *effect {
            Effect::Launch { attempt, job, task, worker, locality } => {
                self.launch(attempt, (job, task), worker, locality, world)
            }
            Effect::Kill { attempt, .. } => assert!(self.attempts.contains_key(&attempt), "{attempt:?} is not running"),
            Effect::AttemptEnded { attempt, state, task_state } => {
                let (id, task, worker) = self.attempts.remove(&attempt).expect("an attempt ends once");
                let job = self.jobs.get_mut(&id).expect("a job outlives its attempts");
                self.workers.entry(worker).and_modify(|worker| worker.free += job.admitted.size);
                job.running -= 1;
                let (tried, setbacks) = job.tried.get_mut(&task).unwrap();
                (*tried, *setbacks) = (task_state, setbacks.after(state));
                let (failures, losses) = (setbacks.failures, setbacks.losses);
                assert_eq!(
                    task_state == State::Failed,
                    failures > job.spec.retries.unwrap_or(0) || losses >= 5,
                    "retries were miscounted"
                );
                job.succeeded += u32::from(task_state == State::Succeeded);
                job.is_stopping |= task_state == State::Failed && !job.spec.keep_going;
                job.pending.extend((task_state == State::Pending).then_some(task));
                match state {
                    AttemptState::Preempted => self.note("preemption"),
                    AttemptState::Lost => self.note("loss"),
                    _ => {}
                }
            }
            Effect::JobEnded { job, ending } => {
                let job = self.jobs.remove(&job).expect("a job ends once");
                assert_eq!(job.running, 0);
                assert!(
                    ending != Ending::Succeeded || job.succeeded == job.spec.tasks.count(),
                    "a job succeeded without all its tasks"
                );
                assert!(
                    job.pending.is_empty() || job.is_stopping || ending == Ending::Expired,
                    "a job ended with tasks to run"
                );
            }
            Effect::Request { worker, ref profile, .. } => {
                let size = profile.size;
                self.workers.insert(
                    worker,
                    Worker { size, free: size, host: None, is_ready: false, is_released: false, is_retiring: false },
                );
                let held = self.workers.values().filter(|worker| worker.size == size && !worker.is_retiring).count();
                assert!(held <= profile.max_workers, "{held} workers of {profile:?}");
            }
            Effect::Release { worker } => {
                _ = self.workers.entry(worker).and_modify(|worker| worker.is_released = true);
            }
        }
    }

    fn launch(
        &mut self,
        attempt: AttemptId,
        (id, task): (JobId, u32),
        worker_id: WorkerId,
        locality: Option<Locality>,
        world: &World,
    ) {
        let policy = &world.scheduler.context.policy;
        assert!(self.is_within_limits(&self.jobs[&id], policy), "{id} was placed beyond a limit");
        let (job, worker) = (self.jobs.get_mut(&id).unwrap(), self.workers.get_mut(&worker_id).unwrap());
        let host = worker.host.as_ref().unwrap();
        assert!(
            worker.is_ready
                && !worker.is_released
                && !worker.is_retiring
                && worker.size == profile_of(job, policy).size,
            "{worker_id:?} cannot take {id}"
        );
        assert!(job.admitted.size.fits_in(worker.free), "{worker_id:?} is overbooked");
        assert!(job.pending.remove(&task) && !job.is_stopping, "task {task} of {id} is not to be run");
        assert!(job.may_run(task, host, world), "a strict task ran on {host}");
        assert_eq!(locality.is_some(), job.has_preference(task));
        assert_eq!(locality == Some(Locality::Host), job.hosts_of(task).contains(host));
        worker.free -= job.admitted.size;
        job.running += 1;
        job.tried.entry(task).or_insert((State::Running, Setbacks::default())).0 = State::Running;
        assert!(job.running <= job.spec.max_parallel.unwrap_or(u32::MAX));
        if job.pending.is_empty() {
            job.idle_beside_room = None;
        }
        self.attempts.insert(attempt, (id, task, worker_id));
    }

    fn used(&self, profile: &str, counts: impl Fn(&Job) -> bool) -> Resources {
        let jobs = self.jobs.values().filter(|job| job.running > 0 && job.admitted.profile == profile && counts(job));
        jobs.fold(Resources::ZERO, |used, job| used + job.admitted.size * job.running.into())
    }

    fn used_in(&self, profile: &str, queue: QueueId, policy: &Policy) -> Resources {
        let path = &policy.queues[queue].path;
        self.used(profile, |job| {
            job.admitted.queue.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        })
    }

    /// By the maximum capacities above the job, and its user's factor.
    fn is_within_limits(&self, job: &Job, policy: &Policy) -> bool {
        let (tree, profile) = (&policy.queues, profile_of(job, policy));
        let (leaf, most) = (tree.find_path(&job.admitted.queue).unwrap(), profile.maximum_size());
        let shares = tree.shares(most);
        let allows = |used: Resources, limit| used == Resources::ZERO || (used + job.admitted.size).fits_in(limit);
        let own_use =
            self.used(&profile.name, |other| other.user == job.user && other.admitted.queue == job.admitted.queue);
        let factor = tree[leaf].users.factor.filter(|_| !shares[leaf].guarantee.is_zero());
        factor.is_none_or(|factor| allows(own_use, shares[leaf].guarantee.times(factor).of(most)))
            && tree
                .lineage(leaf)
                .all(|queue| allows(self.used_in(&profile.name, queue, policy), shares[queue].maximum.of(most)))
    }

    /// After each batch: the books agree, and no room sits idle beside a task that may use it.
    pub(super) fn check(&mut self, world: &World) {
        let scheduler = &world.scheduler;
        let policy = &scheduler.context.policy;
        assert!(scheduler.next_deadline().is_none_or(|deadline| deadline >= world.now), "a deadline was missed");
        for partition in &scheduler.partitions {
            for queue in policy.queues.ids() {
                assert_eq!(partition.lanes[queue].used, self.used_in(&partition.profile.name, queue, policy));
            }
        }
        let is_held =
            |worker: &WorkerId| scheduler.partitions.iter().any(|partition| partition.holds.contains_key(worker));
        let is_draining = |id: &WorkerId| {
            scheduler
                .partitions
                .iter()
                .filter_map(|partition| partition.fleet.get(*id))
                .any(|worker| worker.is_draining)
        };
        if self.workers.keys().any(is_held) {
            self.note("hold");
        }
        for id in Vec::from_iter(self.jobs.keys().copied()) {
            let job = &self.jobs[&id];
            let is_room = |(worker_id, worker): &(&WorkerId, &Worker)| {
                let is_free = worker.is_ready
                    && !worker.is_released
                    && job.admitted.size.fits_in(worker.free)
                    && !worker.is_retiring
                    && !is_held(worker_id)
                    && !is_draining(worker_id);
                is_free
                    && worker.size == profile_of(job, policy).size
                    && job.pending.iter().any(|task| job.may_run(*task, worker.host.as_ref().unwrap(), world))
            };
            let has_expired = scheduler
                .partitions
                .iter()
                .any(|partition| partition.jobs.get(&id).is_some_and(|job| job.stopping == Some(Ending::Expired)));
            let wants_more =
                !job.is_stopping && !has_expired && job.running < job.spec.max_parallel.unwrap_or(u32::MAX);
            if !wants_more || !self.workers.iter().any(|entry| is_room(&entry)) || !self.is_within_limits(job, policy) {
                continue;
            }
            let queue = &policy.queues[policy.queues.find_path(&job.admitted.queue).unwrap()];
            let has_rival =
                || self.jobs.values().any(|other| other.user != job.user && other.admitted.queue == job.admitted.queue);
            match scheduler.waiting(id).expect("a job that waits knows why").reason {
                WaitReason::Admission => self.note("admission"),
                WaitReason::Backoff if queue.backoff.enabled => self.note("backoff"),
                WaitReason::UserLimit if queue.users.minimum_share < 1.0 && has_rival() => self.note("equal share"),
                WaitReason::Locality
                    if !job.spec.strict && job.pending.iter().all(|task| job.has_preference(*task)) =>
                {
                    let since = *self.jobs.get_mut(&id).unwrap().idle_beside_room.get_or_insert(world.now);
                    assert!(
                        world.now < since + policy.longest_locality_wait * 2,
                        "{id} has outstayed its locality wait"
                    );
                    self.note("locality wait");
                }
                reason => panic!("{id} waits beside free room, for {reason}"),
            }
        }
    }
}

fn profile_of<'a>(job: &Job, policy: &'a Policy) -> &'a Profile {
    policy.profiles.iter().find(|profile| profile.name == job.admitted.profile).unwrap()
}
