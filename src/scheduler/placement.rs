//! A pass: free room is offered to queues and jobs in their order until nobody can use what is left.

use super::backoff::Backoff;
use super::fleet::Worker;
use super::job::{Attempt, Kind};
use super::locality::{Choice, Surroundings};
use super::partition::Partition;
use super::queues::Limit;
use super::{Context, Effect};
use crate::model::{AttemptId, JobId, Locality, WorkerId};
use crate::settings::queues::QueueId;

/// The most workers that a task looks at, when it looks for one that is prepared for it.
const WORKERS_CONSIDERED: usize = 256;
/// A pass places so many tasks, and one more for each time that room has come free since the last. Each costs the master
/// some microseconds, and a large job could otherwise fill thousands of idle workers in one long pause.
const PLACEMENTS_AT_ONCE: u64 = 512;
const FILES_REMEMBERED: usize = 32;

impl Partition {
    /// Returns false if the pass was cut short.
    pub(super) fn place(&mut self, context: &mut Context) -> bool {
        self.serve_holds(context);
        self.lanes.begin_pass();
        let freed = self.room_epoch - std::mem::replace(&mut self.passed_epoch, self.room_epoch);
        let last = context.attempts_launched + PLACEMENTS_AT_ONCE + freed;
        while self.fleet.open_count() > 0
            && let Some(leaf) = self.lanes.next_leaf(&context.policy.queues)
        {
            if context.attempts_launched >= last {
                return false;
            }
            self.place_one_from(leaf, context);
        }
        true
    }

    fn place_one_from(&mut self, leaf: QueueId, context: &mut Context) {
        let can_grow = context.policy.chooses_hosts && self.seats(context.now) > 0;
        let mut met_user_limit = false;
        let mut from = self.lanes.resume_point(leaf);
        while let Some(rank @ (key, id)) = self.lanes[leaf].awake.range(from..).next().copied() {
            from = (key, JobId(id.0 + 1));
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            if let Some(limit) = self.lanes.limit_on(job, &context.policy.queues) {
                met_user_limit |= limit == Limit::User;
                continue;
            }
            let (nodes, wait, now) = (&context.nodes, &|| self.pace.wait_of(job.kind, &context.policy), context.now);
            let drained_hosts = &context.drained_hosts;
            match job
                .backlog
                .choose(job.size, &Surroundings { fleet: &self.fleet, nodes, drained_hosts, can_grow, wait, now })
            {
                Choice::Run { worker, group } => {
                    // One user's launch can raise another's limit.
                    if !met_user_limit {
                        self.lanes.resume_at(leaf, rank);
                    }
                    return self.launch(id, group, self.best_prepared(id, group, worker), context);
                }
                Choice::Wait(until) => self.pass_at = Some(self.pass_at.map_or(until, |other| other.min(until))),
                Choice::Miss => self.note_miss(id, context),
            }
        }
        self.lanes.exhaust(leaf);
    }

    /// Of the workers that are as well placed as `chosen`: one with a warm process for the task, else one that
    /// need not end a warm process for it, and if possible has its files. A leased job's tasks go to different
    /// hosts where they can, since an engine then finds more of its data local.
    fn best_prepared(&self, id: JobId, group: u32, chosen: WorkerId) -> WorkerId {
        let job = &self.jobs[&id];
        let (chosen, is_indifferent) = (&self.fleet[chosen], job.backlog.is_indifferent(group));
        let preferred = &job.backlog.groups[group as usize].hosts;
        let is_as_near = |other: &Worker| {
            is_indifferent || other.host() == chosen.host() || other.host().is_some_and(|it| preferred.contains(it))
        };
        let find = |wanted: &dyn Fn(&Worker) -> bool| {
            let mut others = self.fleet.offering(job.size).take(WORKERS_CONSIDERED);
            others.find(|other| is_as_near(other) && wanted(other))
        };
        let has_spare_room =
            |worker: &Worker| job.size.memory_mb.saturating_add(worker.warm_memory_mb()) <= worker.free.memory_mb;
        let is_warm = |worker: &Worker| worker.warm.iter().any(|process| Some(process.kind) == job.warm_kind);
        let is_apart = |worker: &Worker| {
            let neighbours = worker.host().into_iter().flat_map(|host| self.fleet.on_host(host));
            neighbours.flat_map(|it| &self.fleet[*it].attempts).all(|attempt| self.attempts[attempt].job != id)
        };
        let has_files = |worker: &Worker| job.files.is_some_and(|files| worker.files.contains(&files));
        let find_if = |applies: bool, wanted: &dyn Fn(&Worker) -> bool| if applies { find(wanted) } else { None };
        let (keeps_warm, spreads) = (job.warm_kind.is_some(), job.kind == Kind::Leased);
        find_if(keeps_warm && spreads, &|worker| is_warm(worker) && is_apart(worker))
            .or_else(|| find_if(keeps_warm, &is_warm))
            .or_else(|| find_if(spreads, &|worker| is_apart(worker) && has_spare_room(worker)))
            .or_else(|| find_if(job.files.is_some(), &|worker| has_files(worker) && has_spare_room(worker)))
            .or_else(|| find_if(!has_spare_room(chosen), &has_spare_room))
            .unwrap_or(chosen)
            .id
    }

    pub(super) fn launch(&mut self, id: JobId, group: u32, worker: WorkerId, context: &mut Context) {
        self.end_backoff(id, context);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Some((task, locality)) = job.backlog.take(group, &self.fleet[worker], &context.nodes) else { return };
        (job.backoff, job.unplaced_since) = (Backoff::default(), context.now);
        self.start_attempt((id, task), worker, locality, context);
        self.drop_hold_of(id, context);
    }

    pub(super) fn start_attempt(
        &mut self,
        (job, task): (JobId, u32),
        worker: WorkerId,
        locality: Option<Locality>,
        context: &mut Context,
    ) {
        context.attempts_launched += 1;
        let attempt = AttemptId(context.attempts_launched);
        context.effects.push_back(Effect::Launch { attempt, job, task, worker, locality });
        self.book(attempt, Attempt { job, task, worker, started: context.now, fate: None }, context);
    }

    /// Charges an attempt, whose task is out of the backlog, to its job, queues and worker.
    pub(super) fn book(&mut self, id: AttemptId, attempt: Attempt, context: &Context) {
        let Some(job) = self.jobs.get_mut(&attempt.job) else { return };
        job.running += 1;
        self.lanes.charge(job, 1, &context.policy.queues);
        self.lanes.relist(attempt.job, job, &context.policy.queues);
        self.fleet.update(attempt.worker, |worker| {
            worker.free -= job.size;
            worker.attempts.push(id);
            if let Some(place) = worker.warm.iter().position(|process| Some(process.kind) == job.warm_kind) {
                worker.warm.swap_remove(place);
            }
            if let Some(files) = job.files {
                worker.files.retain(|other| *other != files);
                worker.files.drain(..worker.files.len().saturating_sub(FILES_REMEMBERED));
                worker.files.push(files);
            }
        });
        self.attempts.insert(id, attempt);
    }
}
