//! The unfinished jobs, counted by queue and by user, and which of them are held back.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::Refusal;
use super::admission::check_size;
use crate::model::{FieldError, JobId, Member, QueueState, Resources};
use crate::settings::queues::{Ordering, QueueId, QueueTree, ROOT};

/// The counts of unfinished jobs, which unlike shares span all profiles.
pub(super) struct Admission {
    pub(super) tickets: FxHashMap<JobId, Ticket>,
    queues: Vec<Counts>,
    active_by_user: FxHashMap<Arc<str>, u32>,
    expiries: BTreeSet<(Instant, JobId)>,
}

pub(super) struct Ticket {
    pub(super) user: Arc<str>,
    pub(super) groups: Vec<String>,
    pub(super) leaf: QueueId,
    pub(super) priority: i32,
    pub(super) held: bool,
    /// Whether it waits for other jobs. It is then held, but not in line, or it could take the place that they need.
    pub(super) is_deferred: bool,
    pub(super) expires: Option<Instant>,
    pub(super) has_expired: bool,
    /// The most that a task of any of its stages books.
    pub(super) size: Resources,
    /// The stages that are running.
    pub(super) stages: Vec<JobId>,
    /// Whether more stages may be started.
    pub(super) is_open: bool,
}

#[derive(Clone, Default)]
struct Counts {
    unfinished: u32,
    active: u32,
    /// This field and the next are kept for leaves only.
    by_user: FxHashMap<Arc<str>, u32>,
    held: BTreeSet<(Reverse<i32>, JobId)>,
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
    pub(super) fn check_entry(
        &self,
        member @ Member { name: user, .. }: Member<'_>,
        leaf: QueueId,
        size: Resources,
        mut joining: impl Iterator<Item = QueueId>,
        tree: &QueueTree,
    ) -> Result<(), Refusal> {
        let path = &tree[leaf].path;
        if tree[leaf].state == QueueState::Stopped {
            return Err(FieldError::new("queue", format!("{path} is stopped")).into());
        }
        if !tree.may_submit(member, leaf) {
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
    pub(super) fn admit_next(&mut self, tree: &QueueTree) -> Option<JobId> {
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

    pub(super) fn enter(&mut self, id: JobId, ticket: Ticket, tree: &QueueTree) {
        self.count(&ticket, 1, tree);
        if ticket.held && !ticket.is_deferred {
            self.queues[ticket.leaf].held.insert(ticket.place_in_line(id, tree));
        }
        self.expiries.extend(ticket.expires.map(|at| (at, id)));
        self.tickets.insert(id, ticket);
    }

    pub(super) fn leave(&mut self, id: JobId, tree: &QueueTree) -> Option<Ticket> {
        let ticket = self.tickets.remove(&id)?;
        self.count(&ticket, -1, tree);
        self.queues[ticket.leaf].held.remove(&ticket.place_in_line(id, tree));
        if let Some(at) = ticket.expires {
            self.expiries.remove(&(at, id));
        }
        Some(ticket)
    }

    pub(super) fn end_stage(&mut self, id: JobId, stage: JobId, tree: &QueueTree) {
        self.tickets.entry(id).and_modify(|ticket| ticket.stages.retain(|other| *other != stage));
        self.leave_if_done(id, tree);
    }

    pub(super) fn leave_if_done(&mut self, id: JobId, tree: &QueueTree) {
        if self.tickets.get(&id).is_some_and(|ticket| !ticket.is_open && ticket.stages.is_empty()) {
            self.leave(id, tree);
        }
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

    /// The running stages of one job whose time is up.
    pub(super) fn pop_expired(&mut self, now: Instant) -> Option<Vec<JobId>> {
        let (_, id) = self.next_expiry().filter(|at| *at <= now).and_then(|_| self.expiries.pop_first())?;
        let ticket = self.tickets.get_mut(&id)?;
        (ticket.expires, ticket.has_expired) = (None, true);
        Some(ticket.stages.clone())
    }
}

impl Ticket {
    fn place_in_line(&self, id: JobId, tree: &QueueTree) -> (Reverse<i32>, JobId) {
        (Reverse(if tree[self.leaf].ordering == Ordering::Fifo { self.priority } else { 0 }), id)
    }
}
