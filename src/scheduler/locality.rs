//! A job's pending tasks, and which of them a free worker should get: one that prefers its host,
//! then its rack, then any, with a wait before each step down.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;
use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::fleet::{Fleet, Worker};
use crate::model::{Host, JobSpec, Locality, Rack, Resources, WorkerId};

/// Pending tasks, grouped by the hosts that they prefer.
pub(super) struct Backlog {
    groups: Vec<Group>,
    /// Each task's group. It is empty if all are in one.
    group_of: Vec<u32>,
    /// The racks that the job names, for all of its tasks.
    pub(super) racks: Vec<Rack>,
    pub(super) strict: bool,
    pending: u32,
    /// The groups that have tasks, and those same groups by host.
    filled: BTreeSet<u32>,
    by_host: FxHashMap<Host, BTreeSet<u32>>,
    /// The group with no preference at all.
    indifferent: Option<u32>,
    fallback: Option<Box<Fallback>>,
    /// When the job first turned room down to wait for a better place. Launches never move it.
    waiting_since: Option<Instant>,
}

struct Group {
    hosts: Vec<Host>,
    tasks: VecDeque<Range<u32>>,
}

/// Groups by how many waits they sit through before they settle for less. It depends on where the
/// workers are, so it is built on need and dropped when they change. Emptied groups leave lazily.
struct Fallback {
    fleet_version: u64,
    /// For a rack: after no wait, and after one.
    by_rack: [FxHashMap<Rack, Vec<u32>>; 2],
    /// For anywhere: after no wait, one and two.
    anywhere: [Vec<u32>; 3],
}

/// What a job sees when it is offered room.
pub(super) struct Surroundings<'a> {
    pub(super) fleet: &'a Fleet,
    pub(super) nodes: &'a FxHashMap<Host, Rack>,
    /// Whether the pool could add a worker, in which case sizing asks for one on a preferred host.
    pub(super) can_grow: bool,
    pub(super) wait: Duration,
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

impl Backlog {
    pub(super) fn new(spec: &JobSpec) -> Self {
        let mut backlog = Self {
            groups: Vec::new(),
            group_of: Vec::new(),
            racks: spec.racks.clone(),
            strict: spec.strict,
            pending: 0,
            filled: BTreeSet::new(),
            by_host: FxHashMap::default(),
            indifferent: None,
            fallback: None,
            waiting_since: None,
        };
        if spec.listed_tasks().iter().all(|task| task.hosts.is_empty()) {
            let group = backlog.add_group(&spec.hosts);
            backlog.push(group, 0..spec.task_count());
            return backlog;
        }
        let mut known = FxHashMap::default();
        for (index, task) in (0..).zip(spec.listed_tasks()) {
            let hosts = if task.hosts.is_empty() { &spec.hosts } else { &task.hosts };
            let group = *known.entry(hosts).or_insert_with(|| backlog.add_group(hosts));
            backlog.group_of.push(group);
            backlog.push(group, index..index + 1);
        }
        backlog
    }

    pub(super) fn len(&self) -> u32 {
        self.pending
    }

    /// The preferred hosts and the count of each group that has tasks.
    pub(super) fn demand(&self) -> impl Iterator<Item = (&[Host], u32)> {
        let groups = self.filled.iter().map(|group| &self.groups[*group as usize]);
        groups.map(|group| (group.hosts.as_slice(), group.tasks.iter().map(|tasks| tasks.end - tasks.start).sum()))
    }

    /// Whether tasks with these preferred hosts can run nowhere else but there and in the job's racks.
    pub(super) fn insists(&self, hosts: &[Host]) -> bool {
        self.strict && !(hosts.is_empty() && self.racks.is_empty())
    }

    /// Those of `hosts` that the cluster has, and its hosts in the job's racks.
    pub(super) fn known_hosts<'a>(
        &'a self,
        hosts: &'a [Host],
        nodes: &'a FxHashMap<Host, Rack>,
    ) -> impl Iterator<Item = &'a Host> {
        let in_racks = self
            .racks
            .iter()
            .flat_map(move |wanted| nodes.iter().filter(move |(host, rack)| *rack == wanted && !hosts.contains(host)));
        hosts.iter().filter(|host| nodes.contains_key(host)).chain(in_racks.map(|(host, _)| host))
    }

    /// False if every pending task insists on places that the cluster does not have.
    pub(super) fn is_placeable(&self, nodes: &FxHashMap<Host, Rack>) -> bool {
        self.demand().any(|(hosts, _)| !self.insists(hosts) || self.known_hosts(hosts, nodes).next().is_some())
    }

    pub(super) fn put_back(&mut self, task: u32) {
        self.push(self.group_of(task), task..task + 1);
    }

    /// Removes a group's next task, and says how well `worker` suits it.
    pub(super) fn take(
        &mut self,
        id: u32,
        worker: &Worker,
        nodes: &FxHashMap<Host, Rack>,
    ) -> Option<(u32, Option<Locality>)> {
        let task = self.groups[id as usize].tasks.front()?.start;
        self.remove(task).map(|()| (task, self.locality_of(task, worker, nodes)))
    }

    /// `None` if the task was not pending.
    pub(super) fn remove(&mut self, task: u32) -> Option<()> {
        let id = self.group_of(task);
        let group = &mut self.groups[id as usize];
        let place = group.tasks.iter().position(|tasks| tasks.contains(&task))?;
        let Range { start, end } = group.tasks.remove(place)?;
        for rest in [task + 1..end, start..task].into_iter().filter(|rest| !rest.is_empty()) {
            group.tasks.insert(place, rest);
        }
        if group.tasks.is_empty() {
            self.filled.remove(&id);
            for host in &group.hosts {
                if self.by_host.get_mut(host).is_some_and(|groups| groups.remove(&id) && groups.is_empty()) {
                    self.by_host.remove(host);
                }
            }
        }
        self.pending -= 1;
        if self.pending == 0 {
            self.waiting_since = None;
        }
        Some(())
    }

    fn group_of(&self, task: u32) -> u32 {
        self.group_of.get(task as usize).copied().unwrap_or(0)
    }

    /// Whether the tasks of a group have no preference.
    pub(super) fn is_indifferent(&self, group: u32) -> bool {
        self.indifferent == Some(group)
    }

    pub(super) fn may_run(&self, task: u32, worker: &Worker) -> bool {
        let hosts = &self.groups[self.group_of(task) as usize].hosts;
        !self.insists(hosts)
            || worker.site.as_ref().is_some_and(|(host, rack)| hosts.contains(host) || self.racks.contains(rack))
    }

    pub(super) fn locality_of(&self, task: u32, worker: &Worker, nodes: &FxHashMap<Host, Rack>) -> Option<Locality> {
        let ((host, rack), group) = (worker.site.as_ref()?, self.group_of(task));
        match &self.groups[group as usize].hosts {
            _ if self.indifferent == Some(group) => None,
            hosts if hosts.contains(host) => Some(Locality::Host),
            hosts if self.racks.contains(rack) || hosts.iter().any(|host| nodes.get(host) == Some(rack)) => {
                Some(Locality::Rack)
            }
            _ => Some(Locality::Any),
        }
    }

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

        let since = self.waiting_since.unwrap_or(around.now);
        let waits = (1..=2).filter(|waits| since + around.wait * *waits <= around.now).count();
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
            Choice::Wait(since + around.wait * (waits as u32 + 1))
        })
    }

    /// A step is worth a wait only if a worker is there, or on its way.
    fn classify(&self, around: &Surroundings<'_>) -> Box<Fallback> {
        let Surroundings { fleet, nodes, can_grow, .. } = *around;
        let mut fallback =
            Fallback { fleet_version: fleet.version, by_rack: Default::default(), anywhere: Default::default() };
        let rack_can_grow = can_grow && !self.racks.is_empty() && nodes.values().any(|rack| self.racks.contains(rack));
        // Last first, since they are taken from the end.
        for id in self.filled.iter().rev() {
            let hosts = if self.strict { &[][..] } else { &self.groups[*id as usize].hosts };
            let racks: BTreeSet<_> = hosts.iter().filter_map(|host| nodes.get(host)).chain(&self.racks).collect();
            let for_host =
                hosts.iter().any(|host| !fleet.on_host(host).is_empty() || (can_grow && nodes.contains_key(host)));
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

    fn indifferent_with_tasks(&self) -> Option<u32> {
        self.indifferent.filter(|group| !self.groups[*group as usize].tasks.is_empty())
    }

    fn add_group(&mut self, hosts: &[Host]) -> u32 {
        let id = self.groups.len() as u32;
        if hosts.is_empty() && self.racks.is_empty() {
            self.indifferent = Some(id);
        }
        self.groups.push(Group { hosts: hosts.to_vec(), tasks: VecDeque::with_capacity(1) });
        id
    }

    fn push(&mut self, id: u32, tasks: Range<u32>) {
        if tasks.is_empty() {
            return;
        }
        let group = &mut self.groups[id as usize];
        if self.filled.insert(id) {
            for host in &group.hosts {
                self.by_host.entry(host.clone()).or_default().insert(id);
            }
            self.fallback = None;
        }
        self.pending += tasks.end - tasks.start;
        match group.tasks.back_mut() {
            Some(last) if last.end == tasks.start => last.end = tasks.end,
            // A task that is tried again goes first, so that a doomed job fails early.
            Some(last) if last.start > tasks.start => group.tasks.push_front(tasks),
            _ => group.tasks.push_back(tasks),
        }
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
