//! Preemption: a queue that has stayed under its guarantee takes room from queues over theirs.

use super::Context;
use super::job::Job;
use super::partition::Partition;
use super::queues::Lanes;
use super::reservation::Hold;
use crate::model::{AttemptId, AttemptState, JobId, Resources, WorkerId};
use crate::settings::queues::{QueueId, QueueTree};

/// How far down a leaf's line to look for a job that preemption could help.
const CLAIMANTS: usize = 8;
/// This allows for the error of binary fractions, in comparisons with a guarantee.
const SLACK: f64 = 1e-9;

/// Whether the first job may take a task's room from the second, which would be left with so many tasks.
type Rule<'a> = &'a dyn Fn(&Lanes, &Job, &Job, u32) -> bool;
/// A worker, and the attempts to kill there.
type Plan = (WorkerId, Vec<AttemptId>);

impl Partition {
    pub(super) fn preempt_for_starving_queues(&mut self, context: &mut Context) {
        let Some(wait) = context.policy.preemption_wait else { return };
        for leaf in Vec::from_iter(context.policy.queues.leaves()) {
            let claimants: Vec<_> = self.claimants(leaf, context).take(CLAIMANTS).collect();
            let starved = !claimants.is_empty() && self.lanes.utilization(leaf, Resources::ZERO) < 1.0 - SLACK;
            let lane = &mut self.lanes[leaf];
            lane.starved_since = starved.then(|| lane.starved_since.unwrap_or(context.now));
            if lane.starved_since.is_none_or(|since| context.now < since + wait) || self.is_making_room_in(leaf) {
                continue;
            }
            let tree = &context.policy.queues;
            let rule: Rule = &|lanes, claimant, victim, _| {
                may_take(lanes, tree, (claimant.leaf, claimant.size), (victim.leaf, victim.size))
            };
            let plan = claimants.into_iter().find_map(|job| Some((job, self.cheapest_room(job, tree, rule)?)));
            if let Some((job, plan)) = plan {
                self.make_room(job, plan, context);
            }
        }
    }

    pub(super) fn is_making_room_in(&self, leaf: QueueId) -> bool {
        self.holds.values().any(|hold| hold.preempting && self.jobs.get(&hold.job).is_some_and(|job| job.leaf == leaf))
    }

    pub(super) fn make_room(&mut self, job: JobId, (worker, victims): Plan, context: &mut Context) {
        if !victims.is_empty() {
            for victim in victims {
                self.stop_attempt(victim, AttemptState::Preempted, context);
            }
            self.hold(worker, Hold { job, preempting: true });
        }
    }

    /// The worker where the job's task would fit by killing the fewest, and then the newest, attempts.
    pub(super) fn cheapest_room(&mut self, claimant: JobId, tree: &QueueTree, rule: Rule) -> Option<Plan> {
        let taken = |worker: WorkerId| self.holds.get(&worker).is_some_and(|hold| hold.preempting);
        let usable =
            self.fleet.usable().filter(|worker| !taken(worker.id) && self.jobs[&claimant].backlog.may_use(worker));
        let workers: Vec<_> = usable.map(|worker| worker.id).collect();
        // Room that is already being vacated must not be counted against its queue twice.
        let dying: Vec<_> =
            self.attempts.values().filter(|attempt| attempt.fate.is_some()).map(|attempt| attempt.job).collect();
        for job in dying.iter() {
            self.lanes.refund(&self.jobs[job], 1, tree);
        }
        let options = workers
            .into_iter()
            .filter_map(|worker| Some((worker, self.victims_on(worker, claimant, tree, rule, &dying)?)));
        let best = options.min_by_key(|(_, victims)| (victims.len(), std::cmp::Reverse(victims.last().copied())));
        for job in dying.iter() {
            self.lanes.charge(&self.jobs[job], 1, tree);
        }
        best
    }

    /// The attempts to kill there, newest first, or `None` if no killing would make the task fit.
    /// `losers` has the job of each attempt that is dying anywhere.
    fn victims_on(
        &mut self,
        worker: WorkerId,
        claimant: JobId,
        tree: &QueueTree,
        rule: Rule,
        losers: &[JobId],
    ) -> Option<Vec<AttemptId>> {
        let Self { lanes, jobs, attempts, fleet, .. } = self;
        let (job, worker) = (&jobs[&claimant], &fleet[worker]);
        let owner = |attempt: &AttemptId| &jobs[&attempts[attempt].job];
        let (dying, living): (Vec<_>, Vec<_>) =
            worker.attempts.iter().copied().partition(|attempt| attempts[attempt].fate.is_some());
        let mut free = dying.iter().fold(worker.free, |free, attempt| free + owner(attempt).size);
        let fits = |lanes: &Lanes, free| job.size.fits_in(free) && lanes.limit_on(job, tree).is_none();

        let mut victims = Vec::new();
        for attempt in living.iter().rev() {
            let victim = owner(attempt);
            let lost =
                victims.iter().map(|it| &attempts[it].job).chain(losers).filter(|it| **it == attempts[attempt].job);
            if !fits(lanes, free) && rule(lanes, job, victim, victim.running.saturating_sub(lost.count() as u32 + 1)) {
                lanes.refund(victim, 1, tree);
                free += victim.size;
                victims.push(*attempt);
            }
        }
        let enough = fits(lanes, free);
        // An older, larger victim may have made a newer one's death needless.
        victims.retain(|attempt| {
            let victim = owner(attempt);
            lanes.charge(victim, 1, tree);
            let needed = !fits(lanes, free - victim.size);
            if needed {
                lanes.refund(victim, 1, tree)
            } else {
                free -= victim.size
            }
            needed
        });
        for attempt in victims.iter() {
            lanes.charge(owner(attempt), 1, tree);
        }
        enough.then_some(victims)
    }
}

/// Below their common ancestor, the victim's queues must all be over their guarantees and the
/// claimant's must stay within theirs, so that the victim cannot claim the room back. A queue whose
/// guarantee is smaller than one task may still take one, from a queue that keeps something.
fn may_take(lanes: &Lanes, tree: &QueueTree, claimant: (QueueId, Resources), victim: (QueueId, Resources)) -> bool {
    let is_over = |queue: QueueId| lanes.utilization(queue, Resources::ZERO) > 1.0 + SLACK;
    let is_owed = |queue: QueueId| {
        let first_task = lanes[queue].used == Resources::ZERO && lanes[victim.0].used != victim.1;
        first_task || lanes.utilization(queue, claimant.1) <= 1.0 + SLACK
    };
    let may_lose = claimant.0 != victim.0 && tree[victim.0].preemptable;
    may_lose && tree.branch(victim.0, claimant.0).all(is_over) && tree.branch(claimant.0, victim.0).all(is_owed)
}
