//! The queue tree as one profile sees it: what each queue and user uses, what they may still
//! have, and whose turn it is.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::job::{Job, Kind};
use crate::model::{JobId, Resources};
use crate::settings::queues::{Fraction, Ordering, QueueId, QueueTree, ROOT};

/// A job's place in its leaf. The smallest goes first.
pub(super) type Rank = (i64, JobId);

/// How a job with a runnable task is entered in a leaf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Listing {
    leaf: QueueId,
    rank: Rank,
    resting: bool,
}

/// One queue, in one profile.
pub(super) struct Lane {
    pub(super) used: Resources,
    /// The part of `used` that leaders have.
    of_leaders: Resources,
    /// The queue's maximum capacity, as an amount of the profile's maximum size.
    pub(super) limit: Resources,
    pub(super) guarantee: Fraction,
    /// Jobs here or below that have a runnable task and are not in backoff.
    awake_below: u32,
    /// The last pass that found nothing more to place here.
    exhausted_in: u64,
    /// The fields from here on are only for leaves.
    pub(super) awake: BTreeSet<Rank>,
    pub(super) resting: BTreeSet<Rank>,
    users: FxHashMap<Arc<str>, UserUse>,
    pub(super) starved_since: Option<Instant>,
    /// A pass, and where in `awake` it goes on.
    resume_at: Option<(u64, Rank)>,
}

#[derive(Default)]
struct UserUse {
    used: Resources,
    of_leaders: Resources,
    listed_jobs: u32,
}

/// What keeps a job from starting one more task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Limit {
    Queue(QueueId),
    User,
    /// The share of its leaf that leaders may have.
    Leaders,
    /// The machine whose further resources a local pool's workers share.
    Machine,
}

pub(super) struct Lanes {
    lanes: Vec<Lane>,
    /// The profile's maximum size.
    most: Resources,
    /// The size of the workers that the profile holds now. Ordering and preemption take their shares of this.
    pub(super) held: Resources,
    pub(super) has_retiring_workers: bool,
    /// In a local pool, what the other profiles leave of the machine's further resources.
    pub(super) machine: Option<Resources>,
    pass: u64,
}

impl Index<QueueId> for Lanes {
    type Output = Lane;

    fn index(&self, id: QueueId) -> &Lane {
        &self.lanes[id]
    }
}

impl IndexMut<QueueId> for Lanes {
    fn index_mut(&mut self, id: QueueId) -> &mut Lane {
        &mut self.lanes[id]
    }
}

impl Lane {
    /// A leaf's jobs that have a runnable task, in their order, in backoff or not.
    pub(super) fn waiting(&self) -> impl Iterator<Item = JobId> {
        self.awake.union(&self.resting).map(|(_, id)| *id)
    }

    /// Whether the queue runs something beside leaders, and no further task could be small enough to fit.
    pub(super) fn is_at_limit(&self) -> bool {
        self.used != self.of_leaders && !(self.used + Resources::new(1, 1)).fits_in(self.limit)
    }
}

impl Lanes {
    pub(super) fn new(tree: &QueueTree, most: Resources) -> Self {
        let lanes = tree.shares(most).into_iter().map(|share| Lane {
            used: Resources::ZERO,
            of_leaders: Resources::ZERO,
            limit: share.maximum.of(most),
            guarantee: share.guarantee,
            awake_below: 0,
            exhausted_in: 0,
            awake: BTreeSet::new(),
            resting: BTreeSet::new(),
            users: FxHashMap::default(),
            starved_since: None,
            resume_at: None,
        });
        Self {
            lanes: lanes.collect(),
            most,
            held: Resources::ZERO,
            has_retiring_workers: false,
            machine: None,
            pass: 0,
        }
    }

    /// Books some of a job's tasks to its user and its queues.
    pub(super) fn charge(&mut self, job: &Job, tasks: u32, tree: &QueueTree) {
        self.book(job, tasks, tree, |used, amount| *used += amount);
    }

    pub(super) fn refund(&mut self, job: &Job, tasks: u32, tree: &QueueTree) {
        self.book(job, tasks, tree, |used, amount| *used -= amount);
    }

    fn book(&mut self, job: &Job, tasks: u32, tree: &QueueTree, change: impl Fn(&mut Resources, Resources)) {
        let amount = if tasks == 1 { job.size } else { job.size * tasks.into() };
        let change_both = |used: &mut Resources, of_leaders: &mut Resources| {
            change(used, amount);
            if job.kind == Kind::Leader {
                change(of_leaders, amount);
            }
        };
        for queue in tree.lineage(job.leaf) {
            let lane = &mut self.lanes[queue];
            change_both(&mut lane.used, &mut lane.of_leaders);
        }
        self.user(job.leaf, &job.user, |user| change_both(&mut user.used, &mut user.of_leaders));
    }

    /// Brings a job's entry in line with its state, after any change to it.
    pub(super) fn relist(&mut self, id: JobId, job: &mut Job, tree: &QueueTree) {
        let listing = (job.runnable() > 0).then(|| Listing {
            leaf: job.leaf,
            rank: (self.key(job, tree), id),
            resting: job.backoff.until.is_some(),
        });
        if listing != job.listing {
            let old = std::mem::replace(&mut job.listing, listing);
            if let Some(old) = old {
                self.set_listed(old, false, &job.user, tree);
            }
            if let Some(new) = listing {
                self.set_listed(new, true, &job.user, tree);
            }
        }
    }

    fn set_listed(&mut self, listing: Listing, is_listed: bool, user: &Arc<str>, tree: &QueueTree) {
        let Listing { leaf, rank, resting } = listing;
        let lane = &mut self.lanes[leaf];
        let jobs = if resting { &mut lane.resting } else { &mut lane.awake };
        let step = if is_listed { i32::from(jobs.insert(rank)) } else { -i32::from(jobs.remove(&rank)) };
        self.user(leaf, user, |user| user.listed_jobs = user.listed_jobs.saturating_add_signed(step));
        for queue in tree.lineage(leaf).filter(|_| !resting) {
            self.lanes[queue].awake_below = self.lanes[queue].awake_below.saturating_add_signed(step);
        }
    }

    fn key(&self, job: &Job, tree: &QueueTree) -> i64 {
        let Ordering::Fair { size_based_weight } = tree[job.leaf].ordering else { return -i64::from(job.priority) };
        let demand_mb = job.size.memory_mb * u64::from(job.running + job.backlog.len());
        let weight = if size_based_weight { (demand_mb as f64 + 1.0).log2() } else { 1.0 };
        (self.share(job.used()) / weight * 1e12) as i64
    }

    /// An amount's share of the profile's maximum size.
    pub(super) fn share(&self, amount: Resources) -> f64 {
        dominant(amount, Fraction::WHOLE, self.most)
    }

    fn user(&mut self, leaf: QueueId, name: &Arc<str>, change: impl FnOnce(&mut UserUse)) {
        let users = &mut self.lanes[leaf].users;
        match users.get_mut(name) {
            Some(user) => change(user),
            None => change(users.entry(name.clone()).or_default()),
        }
    }

    /// A queue's use, with `extra`, as a multiple of its guarantee.
    pub(super) fn utilization(&self, queue: QueueId, extra: Resources) -> f64 {
        let Lane { used, guarantee, .. } = self.lanes[queue];
        match used + extra {
            used if !guarantee.is_zero() => dominant(used, guarantee, self.held),
            Resources::ZERO => 1.0,
            _ => f64::INFINITY,
        }
    }

    /// Those of a job's queues whose maximum can hold it back. To lack room under a maximum of the
    /// whole profile is to lack workers, unless the profile has too many, or may get further ones beside those that retire.
    fn bounded<'a>(&'a self, job: &Job, tree: &'a QueueTree) -> impl Iterator<Item = (QueueId, &'a Lane)> + use<'a> {
        let lanes = tree.lineage(job.leaf).map(|queue| (queue, &self.lanes[queue]));
        lanes.filter(|(_, lane)| lane.limit != self.most || self.has_retiring_workers || !self.held.fits_in(self.most))
    }

    /// `None` if the job may start one more task.
    pub(super) fn limit_on(&self, job: &Job, tree: &QueueTree) -> Option<Limit> {
        if self.machine_allowance(job) == 0 {
            return Some(Limit::Machine);
        }
        if self.has_enough_leaders(job, tree) {
            return Some(Limit::Leaders);
        }
        let over =
            |lane: &Lane| !is_first(job, lane.used, lane.of_leaders) && !(lane.used + job.size).fits_in(lane.limit);
        match self.bounded(job, tree).find(|(_, lane)| over(lane)) {
            Some((queue, _)) => Some(Limit::Queue(queue)),
            None => (self.user_allowance(job, tree) == 0 || self.exceeds_equal_share(job, tree)).then_some(Limit::User),
        }
    }

    /// How many more of the job's tasks its queues' maximums and its user's cap allow.
    pub(super) fn allowance(&self, job: &Job, tree: &QueueTree) -> u64 {
        if self.has_enough_leaders(job, tree) {
            return 0;
        }
        let of_queues =
            self.bounded(job, tree).map(|(_, lane)| headroom(job, (lane.used, lane.of_leaders), lane.limit));
        of_queues.fold(self.user_allowance(job, tree).min(self.machine_allowance(job)), u64::min)
    }

    /// Whether `maximum-am-resource-percent` of its leaf keeps a leader from starting. One leader may always start.
    fn has_enough_leaders(&self, job: &Job, tree: &QueueTree) -> bool {
        let Lane { of_leaders, limit, .. } = self.lanes[job.leaf];
        job.kind == Kind::Leader
            && of_leaders != Resources::ZERO
            && dominant(of_leaders + job.size, Fraction::WHOLE, limit) > tree[job.leaf].leaders_share + 1e-9
    }

    fn machine_allowance(&self, job: &Job) -> u64 {
        let Some(machine) = self.machine else { return u64::MAX };
        let counts = job.size.others_beside(machine - self.lanes[ROOT].used).map(|(each, free)| free / each);
        counts.min().unwrap_or(u64::MAX)
    }

    /// How many more tasks `user-limit-factor` allows. As in Hadoop, it does not bind in a queue with no guarantee.
    fn user_allowance(&self, job: &Job, tree: &QueueTree) -> u64 {
        let (lane, limits) = (&self.lanes[job.leaf], &tree[job.leaf].users);
        let Some(factor) = limits.factor.filter(|_| !lane.guarantee.is_zero()) else { return u64::MAX };
        let used = lane.users.get(&job.user).map(|user| (user.used, user.of_leaders)).unwrap_or_default();
        headroom(job, used, lane.guarantee.times(factor * limits.weight(&job.user)).of(self.most))
    }

    /// Applies `minimum-user-limit-percent`: users who wait share the leaf equally, down to that floor.
    fn exceeds_equal_share(&self, job: &Job, tree: &QueueTree) -> bool {
        let (lane, limits) = (&self.lanes[job.leaf], &tree[job.leaf].users);
        if limits.minimum_share >= 1.0 {
            return false;
        }
        let share = |amount| self.share(amount);
        let waiting = lane.users.iter().filter(|(_, user)| user.listed_jobs > 0);
        let (use_of_waiting, weights) = waiting.fold((share(job.size), 0.0), |(sum, weights), (name, user)| {
            (sum + share(user.used), weights + limits.weight(name))
        });
        let current_capacity = lane.guarantee.memory.max(share(lane.used + job.size));
        let limit =
            f64::max(use_of_waiting / weights, current_capacity * limits.minimum_share) * limits.weight(&job.user);
        lane.users
            .get(&job.user)
            .is_some_and(|user| !is_first(job, user.used, user.of_leaders) && share(user.used) >= limit - 1e-12)
    }

    pub(super) fn has_awake_jobs(&self) -> bool {
        self.lanes[ROOT].awake_below > 0
    }

    /// Forgets who was offered room in vain.
    pub(super) fn begin_pass(&mut self) {
        self.pass += 1;
    }

    /// The leaf whose turn it is, among those that this pass has not exhausted.
    pub(super) fn next_leaf(&mut self, tree: &QueueTree) -> Option<QueueId> {
        let mut queue = ROOT;
        while self.is_open(ROOT) {
            if tree[queue].is_leaf() {
                return Some(queue);
            }
            let by_priority = tree[queue].ordering == Ordering::PriorityUtilization;
            let turn = |child: QueueId| self.turn(child, by_priority.then_some(tree[child].priority));
            let mut open = tree[queue].children.iter().copied().filter(|child| self.is_open(*child)).peekable();
            queue = match open.next() {
                Some(only) if open.peek().is_none() => only,
                Some(first) => {
                    let turns = open.map(|child| (turn(child), child));
                    turns.fold((turn(first), first), |best, other| if other.0 < best.0 { other } else { best }).1
                }
                None => {
                    self.lanes[queue].exhausted_in = self.pass;
                    ROOT
                }
            };
        }
        None
    }

    /// Hadoop's order among siblings: queues with a guarantee first, then the least served, then
    /// the largest. Priority decides between queues on the same side of their guarantee.
    fn turn(&self, queue: QueueId, priority: Option<i32>) -> (bool, bool, i64, f64, f64) {
        let lane = &self.lanes[queue];
        let unguaranteed = lane.guarantee.is_zero();
        let served = dominant(lane.used, if unguaranteed { Fraction::WHOLE } else { lane.guarantee }, self.held);
        (unguaranteed, served >= 1.0, -i64::from(priority.unwrap_or(0)), served, -lane.guarantee.memory)
    }

    fn is_open(&self, queue: QueueId) -> bool {
        let lane = &self.lanes[queue];
        lane.awake_below > 0 && lane.exhausted_in != self.pass && !lane.is_at_limit()
    }

    /// Where in a leaf this pass goes on. Room only shrinks during a pass, so the jobs before
    /// that point, which could not use it, need not be asked again.
    pub(super) fn resume_point(&self, leaf: QueueId) -> Rank {
        self.lanes[leaf].resume_at.filter(|(pass, _)| *pass == self.pass).map_or((i64::MIN, JobId(0)), |(_, rank)| rank)
    }

    pub(super) fn resume_at(&mut self, leaf: QueueId, rank: Rank) {
        self.lanes[leaf].resume_at = Some((self.pass, rank));
    }

    pub(super) fn exhaust(&mut self, leaf: QueueId) {
        self.lanes[leaf].exhausted_in = self.pass;
    }
}

/// `amount` as a multiple of `part` of `size`, in whichever resource that is larger.
fn dominant(amount: Resources, part: Fraction, size: Resources) -> f64 {
    let memory = amount.memory_mb as f64 / (part.memory * size.memory_mb.max(1) as f64);
    let used = (0..amount.others.len()).filter(|place| amount.others[*place] > 0);
    let others =
        used.map(|place| f64::from(amount.others[place]) / (part.others[place] * f64::from(size.others[place].max(1))));
    others.fold(memory.max(amount.vcores as f64 / (part.vcores * size.vcores.max(1) as f64)), f64::max)
}

/// Whoever runs nothing may start one task, whatever the limit. For a room, leaders count as nothing.
fn is_first(job: &Job, used: Resources, of_leaders: Resources) -> bool {
    used == if job.kind == Kind::Rooms { of_leaders } else { Resources::ZERO }
}

/// How many of a job's tasks fit under a limit.
fn headroom(job: &Job, (used, of_leaders): (Resources, Resources), limit: Resources) -> u64 {
    job.size.count_in(limit - used).max(is_first(job, used, of_leaders).into())
}
