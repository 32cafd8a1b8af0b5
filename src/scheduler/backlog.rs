//! A job's pending tasks, and the places that they prefer. `locality` chooses among them.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::Context;
use super::fleet::Worker;
use super::locality::Fallback;
use crate::model::{Host, Locality, Rack, StageSpec};

/// Pending tasks, grouped by the hosts that they prefer.
pub(super) struct Backlog {
    pub(super) groups: Vec<Group>,
    /// Each task's group. It is empty if all are in one.
    group_of: Vec<u32>,
    /// The racks that the job names, for all of its tasks.
    pub(super) racks: Vec<Rack>,
    pub(super) strict: bool,
    pending: u32,
    /// The groups that have tasks, and those same groups by host.
    pub(super) filled: BTreeSet<u32>,
    pub(super) by_host: FxHashMap<Host, BTreeSet<u32>>,
    /// The group with no preference at all.
    indifferent: Option<u32>,
    pub(super) fallback: Option<Box<Fallback>>,
    /// When the job first turned room down to wait for a better place. Launches never move it.
    pub(super) waiting_since: Option<Instant>,
}

pub(super) struct Group {
    pub(super) hosts: Vec<Host>,
    pub(super) tasks: VecDeque<Range<u32>>,
    /// The number of tasks in those ranges.
    count: u32,
}

impl Backlog {
    pub(super) fn new(spec: &StageSpec) -> Self {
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
        if spec.tasks.listed().iter().all(|task| task.hosts.is_empty()) {
            let group = backlog.add_group(&spec.hosts);
            backlog.push(group, 0..spec.tasks.count());
            return backlog;
        }
        let mut known = FxHashMap::default();
        for (index, task) in (0..).zip(spec.tasks.listed()) {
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
        groups.map(|group| (group.hosts.as_slice(), group.count))
    }

    /// Whether tasks with these preferred hosts can run nowhere else but there and in the job's racks.
    pub(super) fn insists(&self, hosts: &[Host]) -> bool {
        self.strict && !(hosts.is_empty() && self.racks.is_empty())
    }

    /// Those of `hosts` that the cluster has, and its hosts in the job's racks, unless they are drained.
    pub(super) fn known_hosts<'a>(
        &'a self,
        hosts: &'a [Host],
        Context { nodes, has_unlisted_nodes, drained_hosts, .. }: &'a Context,
    ) -> impl Iterator<Item = &'a Host> {
        let in_racks = self
            .racks
            .iter()
            .flat_map(move |wanted| nodes.iter().filter(move |(host, rack)| *rack == wanted && !hosts.contains(host)));
        hosts
            .iter()
            .filter(|host| *has_unlisted_nodes || nodes.contains_key(host))
            .chain(in_racks.map(|(host, _)| host))
            .filter(|host| !drained_hosts.contains(host))
    }

    /// False if every pending task insists on places that the cluster does not have.
    pub(super) fn is_placeable(&self, context: &Context) -> bool {
        self.demand().any(|(hosts, _)| !self.insists(hosts) || self.known_hosts(hosts, context).next().is_some())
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

    /// This takes one pass, where removing each of many tasks would search the ranges each time.
    pub(super) fn retain(&mut self, keeps: impl Fn(u32) -> bool) {
        (self.pending, self.filled, self.by_host) = Default::default();
        for id in 0..self.groups.len() {
            self.groups[id].count = 0;
            for task in std::mem::take(&mut self.groups[id].tasks).into_iter().flatten().filter(|task| keeps(*task)) {
                self.push(id as u32, task..task + 1);
            }
        }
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
        group.count -= 1;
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

    pub(super) fn has_preference(&self, task: u32) -> bool {
        !self.is_indifferent(self.group_of(task))
    }

    pub(super) fn may_run(&self, task: u32, worker: &Worker) -> bool {
        let hosts = &self.groups[self.group_of(task) as usize].hosts;
        !self.insists(hosts)
            || worker.site.as_ref().is_some_and(|(host, rack)| hosts.contains(host) || self.racks.contains(rack))
    }

    pub(super) fn locality_of(&self, task: u32, worker: &Worker, nodes: &FxHashMap<Host, Rack>) -> Option<Locality> {
        let ((host, rack), group) = (worker.site.as_ref()?, self.group_of(task));
        match &self.groups[group as usize].hosts {
            _ if self.is_indifferent(group) => None,
            hosts if hosts.contains(host) => Some(Locality::Host),
            hosts if self.racks.contains(rack) || hosts.iter().any(|host| nodes.get(host) == Some(rack)) => {
                Some(Locality::Rack)
            }
            _ => Some(Locality::Any),
        }
    }

    pub(super) fn indifferent_with_tasks(&self) -> Option<u32> {
        self.indifferent.filter(|group| !self.groups[*group as usize].tasks.is_empty())
    }

    fn add_group(&mut self, hosts: &[Host]) -> u32 {
        let id = self.groups.len() as u32;
        if hosts.is_empty() && self.racks.is_empty() {
            self.indifferent = Some(id);
        }
        self.groups.push(Group { hosts: hosts.to_vec(), tasks: VecDeque::with_capacity(1), count: 0 });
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
        group.count += tasks.end - tasks.start;
        self.pending += tasks.end - tasks.start;
        match group.tasks.back_mut() {
            Some(last) if last.end == tasks.start => last.end = tasks.end,
            // A task that is tried again goes first, so that a doomed job fails early.
            Some(last) if last.start > tasks.start => group.tasks.push_front(tasks),
            _ => group.tasks.push_back(tasks),
        }
    }
}
