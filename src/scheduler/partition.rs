//! One profile's jobs, workers and attempts, and the book-keeping of every event on them.
//! The decisions are made in `placement`, `reservation`, `preemption`, `backoff` and `sizing`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::fleet::{Fleet, Phase, Worker};
use super::job::{Attempt, Job, Kind};
use super::locality::Pace;
use super::queues::Lanes;
use super::reservation::Hold;
use super::sizing::Sizing;
use super::{Context, Effect, Ending, Verdict};
use crate::model::{AttemptId, AttemptState, Host, JobId, State, WorkerId};
use crate::settings::Profile;
use crate::settings::queues::{QueueId, QueueTree};

/// How often the partition is checked for starvation, while anything waits.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Partition {
    pub(super) profile: Arc<Profile>,
    pub(super) jobs: FxHashMap<JobId, Job>,
    pub(super) attempts: FxHashMap<AttemptId, Attempt>,
    pub(super) fleet: Fleet,
    pub(super) lanes: Lanes,
    pub(super) holds: BTreeMap<WorkerId, Hold>,
    /// Jobs in backoff, by when it ends.
    pub(super) resting: BTreeSet<(Instant, JobId)>,
    pub(super) backoffs: u64,
    /// Jobs that may have stragglers to look for.
    speculative: BTreeSet<JobId>,
    pub(super) sizing: Sizing,
    pub(super) pace: Pace,
    /// Grows whenever room is freed or added.
    pub(super) room_epoch: u64,
    /// The `room_epoch` at the last pass.
    pub(super) passed_epoch: u64,
    /// Whether the last pass was cut short. Until one is complete, nothing can be said to starve or to lack workers.
    is_placing: bool,
    /// Whether anything has happened that could let a task be placed.
    pub(super) needs_pass: bool,
    /// When the next pass is due without any event, as at the earliest end of a locality wait.
    pub(super) pass_at: Option<Instant>,
    pub(super) review_at: Option<Instant>,
}

impl Partition {
    pub(super) fn new(profile: &Profile, tree: &QueueTree, now: Instant) -> Self {
        Self {
            profile: profile.clone().into(),
            jobs: FxHashMap::default(),
            attempts: FxHashMap::default(),
            fleet: Fleet::default(),
            lanes: Lanes::new(tree, profile.maximum_size()),
            holds: BTreeMap::new(),
            resting: BTreeSet::new(),
            backoffs: 0,
            speculative: BTreeSet::new(),
            sizing: Sizing::new(now),
            pace: Pace::default(),
            room_epoch: 0,
            passed_epoch: 0,
            is_placing: false,
            needs_pass: true,
            pass_at: None,
            review_at: None,
        }
    }

    pub(super) fn schedule(&mut self, context: &mut Context) {
        let now = context.now;
        self.release_retired(context);
        self.end_expired_backoffs(context);
        self.needs_pass |= self.pass_at.take_if(|at| *at <= now).is_some();
        let is_review = self.review_at.take_if(|at| *at <= now && !self.is_placing).is_some();
        if is_review {
            self.review_holds(context);
            self.reserve_for_starving_jobs(context);
            self.preempt_for_starving_queues(context);
            self.even_out_leases(context);
            self.break_deadlock(context);
            self.give_up_on_slow_starts(context);
            self.sizing.request(now);
        }
        // Sizing changes which hosts are worth waiting for, so a second pass may follow it.
        while std::mem::take(&mut self.needs_pass) || self.sizing.is_due(now) {
            self.is_placing = !self.place(context);
            if self.is_placing {
                self.pass_at = Some(now);
                return;
            }
            self.sizing.request(now);
            if self.sizing.is_due(now) {
                self.resize(context);
            }
        }
        if is_review && !self.speculative.is_empty() {
            self.race_stragglers(context);
        }
        let has_work = self.fleet.coming().len() > 0 || self.has_waiting_jobs() || !self.speculative.is_empty();
        if self.review_at.is_none() && has_work {
            self.review_at = Some(now + REVIEW_INTERVAL);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let backoff = self.resting.first().map(|(until, _)| *until);
        [backoff, self.pass_at, self.review_at, self.sizing.next_deadline()].into_iter().flatten().min()
    }

    pub(super) fn is_in_use(&self) -> bool {
        !self.jobs.is_empty() || self.fleet.all().len() > 0
    }

    fn has_waiting_jobs(&self) -> bool {
        self.lanes.has_awake_jobs() || !self.resting.is_empty() || !self.holds.is_empty()
    }

    pub(super) fn relist(&mut self, id: JobId, context: &Context) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if job.listing.is_none() {
            job.unplaced_since = context.now;
        }
        self.lanes.relist(id, job, &context.policy.queues);
    }

    pub(super) fn add_job(&mut self, id: JobId, job: Job, context: &Context) {
        self.speculative.extend(job.speculation.as_ref().map(|_| id));
        self.jobs.insert(id, job);
        self.relist(id, context);
        self.needs_pass = true;
    }

    pub(super) fn admit_job(&mut self, id: JobId, context: &Context) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.held = false;
        self.relist(id, context);
        self.needs_pass = true;
    }

    pub(super) fn move_job(&mut self, id: JobId, leaf: QueueId, priority: i32, context: &Context) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let moved = job.leaf != leaf;
        self.lanes.refund(job, job.running, &context.policy.queues);
        (job.leaf, job.priority) = (leaf, priority);
        self.lanes.charge(job, job.running, &context.policy.queues);
        self.relist(id, context);
        if moved {
            self.end_backoff(id, context);
        }
        self.needs_pass = true;
    }

    pub(super) fn stop_job(&mut self, id: JobId, ending: Ending, context: &mut Context) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.stopping.is_none()) else { return };
        job.stopping = Some(ending);
        if job.running > 0 {
            let running: Vec<_> =
                self.attempts.iter().filter(|(_, attempt)| attempt.job == id).map(|(id, _)| *id).collect();
            for attempt in running {
                self.stop_attempt(attempt, AttemptState::Killed, context);
            }
        }
        self.end_backoff(id, context);
        self.conclude(id, context);
    }

    pub(super) fn stop_attempt(&mut self, id: AttemptId, fate: AttemptState, context: &mut Context) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if attempt.fate.replace(fate).is_none() {
            context.effects.push_back(Effect::Kill { attempt: id, worker: attempt.worker });
        }
    }

    pub(super) fn end_attempt(&mut self, id: AttemptId, verdict: Verdict, context: &mut Context) {
        let Some(attempt) = self.attempts.remove(&id) else { return };
        let Some(job) = self.jobs.get_mut(&attempt.job) else { return };
        self.fleet.update(attempt.worker, |worker| {
            worker.free += job.size;
            worker.attempts.retain(|other| *other != id);
            worker.since = context.now;
        });
        self.room_epoch += 1;
        self.lanes.refund(job, 1, &context.policy.queues);
        let (state, task_state) = job.settle(&attempt, verdict);
        context.effects.push_back(Effect::AttemptEnded { attempt: id, state, task_state });
        if task_state == State::Failed && !job.keep_going && job.kind != Kind::Rooms {
            self.stop_job(attempt.job, Ending::Failed, context);
        } else if state == AttemptState::Succeeded {
            self.pace.note_success(job, attempt.task, context.now - attempt.started);
            self.note_success(&attempt, context);
        }
        self.conclude(attempt.job, context);
        if self.fleet.get(attempt.worker).is_some_and(|worker| worker.is_draining && worker.attempts.is_empty()) {
            self.release_worker(attempt.worker, context);
        }
    }

    /// Relists a job, and ends it if it has nothing left to run or to wait for.
    pub(super) fn conclude(&mut self, id: JobId, context: &mut Context) {
        self.relist(id, context);
        self.needs_pass = true;
        if let Some(ending) = self.jobs.get(&id).and_then(Job::ending) {
            self.speculative.remove(&id);
            context.ended.extend(self.jobs.remove(&id).map(|job| (job.owner, id)));
            context.effects.push_back(Effect::JobEnded { job: id, ending });
        }
    }

    pub(super) fn grant_worker(&mut self, id: WorkerId, host: &Host, context: &mut Context) {
        if self.fleet.get(id).is_some_and(|worker| worker.phase == Phase::Requested) {
            let rack = context.nodes.entry(host.clone()).or_default().clone();
            self.set_phase(id, Phase::Starting, context.now, |worker| worker.site = Some((host.clone(), rack)));
        }
    }

    pub(super) fn join_worker(&mut self, id: WorkerId, context: &Context) {
        if self.fleet.get(id).is_some_and(|worker| worker.phase == Phase::Starting) {
            self.set_phase(id, Phase::Ready, context.now, |_| {});
            self.room_epoch += 1;
            self.sizing.note_start();
            self.end_backoffs_for(id, context);
        }
    }

    /// Releases a worker. Whatever it runs is lost.
    pub(super) fn release_worker(&mut self, id: WorkerId, context: &mut Context) {
        let Some(worker) = self.fleet.get(id).filter(|worker| worker.phase != Phase::Leaving) else { return };
        let attempts = worker.attempts.clone();
        // The end of a draining worker was announced, so it is no sign of a task that kills workers.
        for attempt in attempts.iter().filter(|_| worker.is_draining) {
            self.attempts
                .entry(*attempt)
                .and_modify(|attempt| attempt.fate = attempt.fate.or(Some(AttemptState::Preempted)));
        }
        self.holds.remove(&id);
        self.set_phase(id, Phase::Leaving, context.now, |_| {});
        context.effects.push_back(Effect::Release { worker: id });
        for attempt in attempts {
            self.end_attempt(attempt, Verdict::Interrupted, context);
        }
    }

    pub(super) fn lose_worker(&mut self, id: WorkerId, cause: &str, context: &mut Context) {
        if self.fleet.get(id).is_some_and(|worker| worker.phase == Phase::Requested || worker.is_starting()) {
            self.sizing.note_failed_start(cause, context.now);
        }
        self.release_worker(id, context);
    }

    pub(super) fn remove_worker(&mut self, id: WorkerId, cause: &str, context: &mut Context) {
        self.lose_worker(id, cause, context);
        if self.fleet.remove(id).is_some() {
            self.note_new_size();
        }
    }

    pub(super) fn set_phase(&mut self, id: WorkerId, phase: Phase, now: Instant, change: impl FnOnce(&mut Worker)) {
        let Some(mut worker) = self.fleet.remove(id) else { return };
        (worker.phase, worker.since, worker.is_away) = (phase, now, false);
        change(&mut worker);
        self.fleet.insert(worker);
        self.note_new_size();
    }

    /// A worker may be granted before its host's rack is known.
    pub(super) fn note_new_topology(&mut self, context: &Context) {
        let placed =
            self.fleet.all().filter_map(|worker| Some((worker.id, context.nodes.get_key_value(worker.host()?)?)));
        for (id, (host, rack)) in Vec::from_iter(placed) {
            if let Some(worker) = self.fleet.remove(id) {
                self.fleet.insert(Worker { site: Some((host.clone(), rack.clone())), ..worker });
            }
        }
        self.fleet.version += 1;
        self.needs_pass = true;
    }

    /// `leaves` gives the new id of each old queue.
    pub(super) fn reconfigure(&mut self, profile: &Profile, leaves: &[QueueId], context: &Context) {
        let tree = &context.policy.queues;
        self.profile = profile.clone().into();
        self.lanes = Lanes::new(tree, profile.maximum_size());
        // Backoff starts afresh under the new settings.
        self.resting.clear();
        for (id, job) in &mut self.jobs {
            (job.leaf, job.listing, job.backoff) = (leaves[job.leaf], None, Default::default());
            self.lanes.charge(job, job.running, tree);
            self.lanes.relist(*id, job, tree);
        }
        self.fleet.version += 1;
        self.note_new_size();
    }

    pub(super) fn note_new_size(&mut self) {
        self.lanes.held = self.profile.size_of(self.fleet.working_count());
        self.lanes.has_retiring_workers = self.fleet.retiring().len() > 0;
        self.needs_pass = true;
    }
}
