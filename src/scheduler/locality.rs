//! Which of a job's pending tasks a free worker should get: one that prefers its host, then its rack, then any,
//! with a wait before each step down.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::Hash;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::backlog::{Backlog, Group};
use super::fleet::{Fleet, Worker};
use super::job::{Job, Kind};
use crate::model::{Host, Rack, Resources, WorkerId};
use crate::settings::Policy;

/// How long the tasks that prefer a place have taken of late. The longer they take, the less often a slot comes free in
/// the right place, and the less a wait costs beside the task itself.
#[derive(Default)]
pub(super) struct Pace(Duration);

/// Groups by how many waits they sit through before they settle for less. It depends on where the
/// workers are, so it is built on need and dropped when they change. Emptied groups leave lazily.
pub(super) struct Fallback {
    fleet_version: u64,
    /// The groups that may run in a rack: after no wait, and after one.
    by_rack: [FxHashMap<Rack, Vec<u32>>; 2],
    /// The groups that may run anywhere: after no wait, after one, and after two.
    anywhere: [Vec<u32>; 3],
}

/// What a job sees when it is offered room.
pub(super) struct Surroundings<'a> {
    pub(super) fleet: &'a Fleet,
    pub(super) nodes: &'a FxHashMap<Host, Rack>,
    pub(super) drained_hosts: &'a FxHashSet<Host>,
    /// Whether the pool could add a worker, in which case sizing asks for one on a preferred host.
    pub(super) can_grow: bool,
    /// How long the job waits for each step. Few placements need to know.
    pub(super) wait: &'a dyn Fn() -> Duration,
    pub(super) now: Instant,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Choice {
    Run {
        worker: WorkerId,
        group: u32,
    },
    /// There is room, but the job waits for a better place until then.
    Wait(Instant),
    /// None of the room will do.
    Miss,
}

impl Pace {
    /// The newest task counts for one part in this many.
    const MEMORY: u32 = 8;
    /// One task of hours would otherwise outweigh the next hundred.
    const LONGEST_TASK: Duration = Duration::from_secs(30);
    const WAITS_IN_A_TASK: u32 = 4;

    pub(super) fn note_success(&mut self, job: &Job, task: u32, took: Duration) {
        if job.kind == Kind::Batch && job.backlog.has_preference(task) {
            self.0 = (self.0 * (Self::MEMORY - 1) + took.min(Self::LONGEST_TASK)) / Self::MEMORY;
        }
    }

    /// How long a job waits for each step. Someone is waiting for an engine's containers, so their wait does not grow.
    pub(super) fn wait_of(&self, kind: Kind, policy: &Policy) -> Duration {
        let longest = if kind == Kind::Batch { policy.longest_locality_wait } else { policy.locality_wait };
        let millis = (self.0 / Self::WAITS_IN_A_TASK).as_millis() as u64;
        Duration::from_millis(millis).max(policy.locality_wait).min(longest)
    }
}

impl Backlog {
    /// Whether some pending task could ever run on the worker.
    pub(super) fn may_use(&self, worker: &Worker) -> bool {
        worker
            .site
            .as_ref()
            .is_some_and(|(host, rack)| self.by_host.contains_key(host) || self.off_host(rack).is_some())
    }

    /// The group to run on one given worker, with no waiting.
    pub(super) fn best_for(&self, worker: &Worker) -> Option<u32> {
        let (host, rack) = worker.site.as_ref()?;
        self.local_to(host).or_else(|| self.off_host(rack))
    }

    /// A group that may run in a rack, on a host that it does not prefer.
    fn off_host(&self, rack: &Rack) -> Option<u32> {
        let other = || self.filled.first().copied().filter(|_| !self.strict || self.racks.contains(rack));
        self.indifferent_with_tasks().or_else(other)
    }

    /// Picks a task of `size` and a worker for it.
    pub(super) fn choose(&mut self, size: Resources, around: &Surroundings<'_>) -> Choice {
        let fleet = around.fleet;
        let local = nearest(fleet, size, &self.by_host, 1, Worker::host, |host| fleet.on_host(host));
        if let Some((worker, group)) = local.and_then(|(worker, host)| Some((worker, self.local_to(host)?))) {
            return Choice::Run { worker, group };
        }
        if self.strict && self.racks.is_empty() && self.indifferent_with_tasks().is_none() {
            return Choice::Miss;
        }
        let Some(fullest) = fleet.offering(size).next() else { return Choice::Miss };
        if let Some(group) = self.indifferent_with_tasks() {
            return Choice::Run { worker: fullest.id, group };
        }

        let (since, wait) = (self.waiting_since.unwrap_or(around.now), (around.wait)());
        let waits = (1..=2).filter(|waits| since + wait * *waits <= around.now).count();
        let mut fallback = self
            .fallback
            .take()
            .filter(|old| old.fleet_version == fleet.version)
            .unwrap_or_else(|| self.classify(around));
        let choice = fallback.choose(&self.groups, waits, size, fleet, fullest.id);
        self.fallback = Some(fallback);
        choice.unwrap_or_else(|| {
            if self.strict {
                return Choice::Miss;
            }
            self.waiting_since = Some(since);
            Choice::Wait(since + wait * (waits as u32 + 1))
        })
    }

    /// A step is worth a wait only if a worker is there, or on its way.
    fn classify(&self, around: &Surroundings<'_>) -> Box<Fallback> {
        let Surroundings { fleet, nodes, drained_hosts, can_grow, .. } = *around;
        let mut fallback =
            Fallback { fleet_version: fleet.version, by_rack: Default::default(), anywhere: Default::default() };
        let rack_can_grow = can_grow && !self.racks.is_empty() && nodes.values().any(|rack| self.racks.contains(rack));
        // The last group goes in first, since groups are taken from the end.
        for id in self.filled.iter().rev() {
            let hosts = if self.strict { &[][..] } else { &self.groups[*id as usize].hosts };
            let racks: BTreeSet<_> = hosts.iter().filter_map(|host| nodes.get(host)).chain(&self.racks).collect();
            let may_get_one = |host| can_grow && nodes.contains_key(host) && !drained_hosts.contains(host);
            let for_host = hosts.iter().any(|host| !fleet.on_host(host).is_empty() || may_get_one(host));
            let for_rack = for_host || rack_can_grow || racks.iter().any(|rack| !fleet.in_rack(rack).is_empty());
            for rack in racks {
                fallback.by_rack[usize::from(for_host)].entry(rack.clone()).or_default().push(*id);
            }
            if !self.strict {
                fallback.anywhere[usize::from(for_host) + usize::from(for_rack)].push(*id);
            }
        }
        Box::new(fallback)
    }

    /// Of the first few groups that prefer a host, the one that its other hosts can best spare. The
    /// job then has work for every host until near its end, and turns less room down.
    fn local_to(&self, host: &Host) -> Option<u32> {
        const CONSIDERED: usize = 16;
        let supply = |other: &Host| self.by_host.get(other).map_or(0, BTreeSet::len);
        let scarcest =
            |group: &u32| self.groups[*group as usize].hosts.iter().filter(|other| *other != host).map(supply).min();
        self.by_host
            .get(host)?
            .iter()
            .copied()
            .take(CONSIDERED)
            .min_by_key(|group| Reverse(scarcest(group).unwrap_or(usize::MAX)))
    }
}

impl Fallback {
    fn choose(
        &mut self,
        groups: &[Group],
        waits: usize,
        size: Resources,
        fleet: &Fleet,
        fullest: WorkerId,
    ) -> Option<Choice> {
        let next_of = |stack: &mut Vec<u32>| {
            while stack.pop_if(|group| groups[*group as usize].tasks.is_empty()).is_some() {}
            stack.last().copied()
        };
        for by_rack in self.by_rack.iter_mut().take(waits + 1) {
            const TYPICAL_WORKERS_IN_A_RACK: usize = 32;
            while let Some((worker, rack)) =
                nearest(fleet, size, by_rack, TYPICAL_WORKERS_IN_A_RACK, Worker::rack, |rack| fleet.in_rack(rack))
            {
                match by_rack.get_mut(rack).and_then(next_of) {
                    Some(group) => return Some(Choice::Run { worker, group }),
                    None => by_rack.remove(rack),
                };
            }
        }
        self.anywhere.iter_mut().take(waits + 1).find_map(next_of).map(|group| Choice::Run { worker: fullest, group })
    }
}

/// A worker with room in one of the `wanted` hosts or racks, looked up from whichever side is
/// smaller: the free workers in a busy pool, the job's places in an empty one.
fn nearest<'a, Key: Eq + Hash, Value>(
    fleet: &'a Fleet,
    size: Resources,
    wanted: &FxHashMap<Key, Value>,
    workers_per_key: usize,
    key_of: impl Fn(&'a Worker) -> Option<&'a Key>,
    workers_at: impl Fn(&Key) -> &'a [WorkerId],
) -> Option<(WorkerId, &'a Key)> {
    let worker = if fleet.open_count() <= wanted.len() * workers_per_key {
        fleet.offering(size).find(|worker| key_of(worker).is_some_and(|key| wanted.contains_key(key)))
    } else {
        let fullest_at = |key| {
            workers_at(key)
                .iter()
                .map(|id| &fleet[*id])
                .filter(|worker| worker.offers(size))
                .min_by_key(|worker| worker.room())
        };
        wanted.keys().find_map(fullest_at)
    }?;
    Some((worker.id, key_of(worker)?))
}
