//! The queue tree, from `capacity-scheduler.xml`.

mod access;
mod capacity;
mod mappings;
mod read;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Index;
use std::time::Duration;

use self::access::{Acl, PriorityAcl};
use self::capacity::Capacity;
pub(crate) use self::capacity::{Fraction, Share};
use self::mappings::Mapping;
use crate::model::{BackoffSettings, QueueState, QueueSummary, Resources};

pub(crate) const PREFIX: &str = "yarn.scheduler.capacity.";
pub(super) const ACL_SWITCH_KEY: &str = "yarn.acl.enable";

/// A queue's place in its tree. It does not survive a reload.
pub(crate) type QueueId = usize;
pub(crate) const ROOT: QueueId = 0;

#[derive(Clone, Debug, Default)]
pub(crate) struct QueueTree {
    /// Depth first, so a parent comes before its children.
    queues: Vec<Queue>,
    by_path: BTreeMap<String, QueueId>,
    mappings: Vec<Mapping>,
    mappings_override: bool,
    enforce_acls: bool,
    /// `max-parallel-apps` by user, and for all other users.
    user_parallel_limits: (BTreeMap<String, u32>, Option<u32>),
}

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub(crate) path: String,
    pub(crate) parent: Option<QueueId>,
    pub(crate) children: Vec<QueueId>,
    /// Whether Hadoop would create its children on demand. Here it is a leaf, and takes the jobs that name one.
    stands_for_children: bool,
    pub(crate) state: QueueState,
    pub(crate) ordering: Ordering,
    /// The queue's priority among its siblings, under `priority-utilization`.
    pub(crate) priority: i32,
    /// The most unfinished jobs. Only the root and the leaves have this bound.
    pub(crate) max_jobs: u32,
    pub(crate) max_parallel_jobs: Option<u32>,
    pub(crate) max_task_size: Resources,
    pub(crate) users: UserLimits,
    pub(crate) lifetime: Option<Duration>,
    pub(crate) preemptable: bool,
    /// `maximum-am-resource-percent`: the part of its maximum that jobs' leaders may have.
    pub(crate) leaders_share: f64,
    pub(crate) backoff: BackoffSettings,
    pub(crate) default_priority: i32,
    capacity: Capacity,
    /// Who may submit, by either of the queue's own ACLs.
    acls: [Acl; 2],
    /// Whether the second was set. By default it is everyone on the root, which must not open every job to all.
    has_named_admins: bool,
    priority_acls: Vec<PriorityAcl>,
}

/// The first two order a leaf's jobs, the others a parent's children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ordering {
    Fifo,
    Fair { size_based_weight: bool },
    Utilization,
    PriorityUtilization,
}

#[derive(Clone, Debug)]
pub(crate) struct UserLimits {
    /// `minimum-user-limit-percent`, as a fraction.
    pub(crate) minimum_share: f64,
    /// How many times the queue's guarantee one user may have. `None` lifts the cap.
    pub(crate) factor: Option<f64>,
    weights: BTreeMap<String, f64>,
}

impl UserLimits {
    pub(crate) fn weight(&self, user: &str) -> f64 {
        self.weights.get(user).copied().unwrap_or(1.0)
    }
}

impl Queue {
    pub(crate) fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    pub(crate) fn max_jobs_per_user(&self) -> u32 {
        let share = self.users.factor.map_or(1.0, |factor| (self.users.minimum_share * factor).min(1.0));
        capacity::whole(f64::from(self.max_jobs) * share) as u32
    }
}

impl Index<QueueId> for QueueTree {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.queues[id]
    }
}

impl QueueTree {
    pub(crate) fn ids(&self) -> std::ops::Range<QueueId> {
        0..self.queues.len()
    }

    pub(crate) fn leaves(&self) -> impl Iterator<Item = QueueId> {
        self.ids().filter(|id| self[*id].is_leaf())
    }

    /// Lists a queue and its ancestors, up to the root.
    pub(crate) fn lineage(&self, id: QueueId) -> impl Iterator<Item = QueueId> {
        std::iter::successors(Some(id), |id| self[*id].parent)
    }

    /// Lists the queues of a queue's lineage that are not also in that of `other`.
    pub(crate) fn branch(&self, id: QueueId, other: QueueId) -> impl Iterator<Item = QueueId> {
        self.lineage(id).take_while(move |own| self.lineage(other).all(|theirs| theirs != *own))
    }

    pub(crate) fn find_path(&self, path: &str) -> Option<QueueId> {
        self.by_path.get(path).copied()
    }

    /// The leaf that a user means by a full path, or by its last parts if only one leaf has them.
    pub(crate) fn find_leaf(&self, name: &str) -> Result<QueueId, String> {
        let ends_so = |id: &QueueId| self[*id].path.strip_suffix(name).is_some_and(|rest| rest.ends_with('.'));
        let mut named: Vec<_> =
            self.find_path(name).map_or_else(|| self.ids().filter(ends_so).collect(), |id| vec![id]);
        if named.iter().any(|id| self[*id].is_leaf()) {
            named.retain(|id| self[*id].is_leaf());
        }
        let paths = |ids: &mut dyn Iterator<Item = QueueId>| {
            ids.take(20).map(|id| &*self[id].path).collect::<Vec<_>>().join(", ")
        };
        if named.is_empty()
            && let Some(parent) = self.standing_for(name)
        {
            return Ok(parent);
        }
        match named[..] {
            [] => Err(format!("there is no queue {name:?}; the pool has {}", paths(&mut self.leaves()))),
            [id] if self[id].is_leaf() => Ok(id),
            [id] => {
                let mut below = self.leaves().filter(|leaf| self.lineage(*leaf).any(|above| above == id));
                Err(format!("{} is a parent, and jobs run only in leaves: {}", self[id].path, paths(&mut below)))
            }
            _ => Err(format!("{name:?} is ambiguous; give the full path: {}", paths(&mut named.into_iter()))),
        }
    }

    /// The leaf under which Hadoop would create the queue `name`, one or two levels down.
    fn standing_for(&self, name: &str) -> Option<QueueId> {
        name.rmatch_indices('.').take(2).find_map(|(dot, _)| {
            let is_named = |id: &QueueId| format!(".{}", self[*id].path).ends_with(&format!(".{}", &name[..dot]));
            self.ids().filter(|id| self[*id].stands_for_children).find(is_named)
        })
    }

    pub(crate) fn max_parallel_jobs_of(&self, user: &str) -> Option<u32> {
        let (named, others) = &self.user_parallel_limits;
        named.get(user).copied().or(*others)
    }

    /// Every queue, with its capacities in a profile that can grow to `size`.
    pub(super) fn summaries(&self, size: Resources) -> Vec<QueueSummary> {
        let percent = |fraction: Fraction| (fraction.memory * 1e8).round() / 1e6;
        let summary = |(queue, share): (&Queue, Share)| QueueSummary {
            path: queue.path.clone(),
            absolute_capacity: percent(share.guarantee),
            absolute_maximum_capacity: percent(share.maximum),
            state: queue.state,
            ordering_policy: match queue.ordering {
                Ordering::Fifo => "fifo",
                Ordering::Fair { .. } => "fair",
                Ordering::Utilization => "utilization",
                Ordering::PriorityUtilization => "priority-utilization",
            }
            .into(),
            backoff: queue.backoff,
        };
        self.queues.iter().zip(self.shares(size)).map(summary).collect()
    }
}
