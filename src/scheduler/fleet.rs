//! The workers of one profile, with the indexes that placement and sizing look things up in.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::Index;
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::model::{AttemptId, Host, Place, Rack, Resources, WarmProcess, WorkerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Requested,
    /// The worker has a container, and so a host.
    Starting,
    Ready,
    /// Released, but not yet reported gone.
    Leaving,
}

pub(super) struct Worker {
    pub(super) id: WorkerId,
    pub(super) phase: Phase,
    /// When it entered its phase or, if it is ready, when it last fell idle.
    pub(super) since: Instant,
    pub(super) wish: Place,
    /// What the cluster last said about why the worker has no container yet.
    pub(super) obstacle: Option<Box<str>>,
    pub(super) site: Option<(Host, Rack)>,
    pub(super) size: Resources,
    pub(super) free: Resources,
    pub(super) attempts: Vec<AttemptId>,
    /// Its room is kept for one job, and not offered to others.
    pub(super) on_hold: bool,
    /// It takes no more tasks, and is released when its last one ends.
    pub(super) is_draining: bool,
    /// It takes no more tasks, has given up its seat, and is released when it neither runs nor keeps anything.
    pub(super) is_retiring: bool,
    /// It is not really starting, but has been ready before and is out of touch. It may be running tasks.
    pub(super) is_away: bool,
    /// The number of jobs for which it keeps output.
    pub(super) keeps: u32,
    /// Marks of the files that it is likely to have cached, newest last.
    pub(super) files: Vec<u64>,
    pub(super) warm: Vec<WarmProcess>,
}

/// Free vcores, free memory and id. The fullest worker comes first, which packs work together.
type Room = (u64, u64, WorkerId);

#[derive(Default)]
pub(super) struct Fleet {
    workers: FxHashMap<WorkerId, Worker>,
    /// Ready workers that have room on offer.
    open: BTreeSet<Room>,
    /// Ready workers that run nothing, longest idle first.
    idle: BTreeSet<(Instant, WorkerId)>,
    /// Workers that are requested or starting.
    coming: BTreeSet<WorkerId>,
    /// Workers that are not leaving, under their host or, until they have one, those they wish for.
    by_host: FxHashMap<Host, Vec<WorkerId>>,
    by_rack: FxHashMap<Rack, Vec<WorkerId>>,
    ready: usize,
    /// Workers that are retiring. The indexes and the count above leave them out.
    retiring: BTreeSet<WorkerId>,
    working: usize,
    /// Grows whenever a worker comes, goes or changes phase.
    pub(super) version: u64,
}

impl Worker {
    pub(super) fn warm_memory_mb(&self) -> u64 {
        self.warm.iter().map(|process| process.memory_mb).fold(0, u64::saturating_add)
    }

    /// A worker that has just been requested.
    pub(super) fn new(id: WorkerId, size: Resources, wish: Place, now: Instant) -> Self {
        let (phase, attempts) = (Phase::Requested, Vec::new());
        let (on_hold, is_draining, is_away) = (false, false, false);
        Self {
            id,
            phase,
            since: now,
            wish,
            obstacle: None,
            site: None,
            size,
            free: size,
            attempts,
            on_hold,
            is_draining,
            is_retiring: false,
            is_away,
            keeps: 0,
            files: Vec::new(),
            warm: Vec::new(),
        }
    }

    /// Whether it has a container, and has yet to report for the first time.
    pub(super) fn is_starting(&self) -> bool {
        self.phase == Phase::Starting && !self.is_away
    }

    pub(super) fn host(&self) -> Option<&Host> {
        self.site.as_ref().map(|(host, _)| host)
    }

    pub(super) fn rack(&self) -> Option<&Rack> {
        self.site.as_ref().map(|(_, rack)| rack)
    }

    /// The host that the worker is on, or those that it may come to be on.
    pub(super) fn possible_hosts(&self) -> &[Host] {
        self.host().map_or(&self.wish.hosts, std::slice::from_ref)
    }

    pub(super) fn offers(&self, size: Resources) -> bool {
        self.is_open() && size.fits_in(self.free)
    }

    pub(super) fn room(&self) -> Room {
        (self.free.vcores, self.free.memory_mb, self.id)
    }

    fn is_open(&self) -> bool {
        self.is_usable() && !self.on_hold && self.free.vcores > 0 && self.free.memory_mb > 0
    }

    fn is_usable(&self) -> bool {
        self.phase == Phase::Ready && !self.is_draining && !self.is_retiring
    }

    pub(super) fn is_working(&self) -> bool {
        self.phase == Phase::Ready || self.is_away
    }

    pub(super) fn is_unused(&self) -> bool {
        self.attempts.is_empty() && self.keeps == 0
    }

    fn is_idle(&self) -> bool {
        self.phase == Phase::Ready && self.is_unused() && !self.is_retiring
    }
}

impl Index<WorkerId> for Fleet {
    type Output = Worker;

    fn index(&self, id: WorkerId) -> &Worker {
        &self.workers[&id]
    }
}

impl Fleet {
    pub(super) fn get(&self, id: WorkerId) -> Option<&Worker> {
        self.workers.get(&id)
    }

    pub(super) fn all(&self) -> impl ExactSizeIterator<Item = &Worker> {
        self.workers.values()
    }

    /// The workers that can be given more tasks, now or when they have room.
    pub(super) fn usable(&self) -> impl Iterator<Item = &Worker> {
        self.all().filter(|worker| worker.is_usable())
    }

    pub(super) fn retiring(&self) -> impl ExactSizeIterator<Item = &Worker> {
        self.retiring.iter().map(|id| &self[*id])
    }

    /// The number of workers that count towards `max-workers`.
    pub(super) fn seated_count(&self) -> usize {
        self.workers.len() - self.retiring.len()
    }

    pub(super) fn coming(&self) -> impl ExactSizeIterator<Item = &Worker> {
        self.coming.iter().map(|id| &self[*id])
    }

    pub(super) fn idle(&self) -> impl ExactSizeIterator<Item = &Worker> {
        self.idle.iter().map(|(_, id)| &self[*id])
    }

    pub(super) fn ready_count(&self) -> usize {
        self.ready
    }

    /// The number of workers on which tasks may be running.
    pub(super) fn working_count(&self) -> usize {
        self.working
    }

    pub(super) fn leaving_count(&self) -> usize {
        self.seated_count() - self.ready - self.coming.len()
    }

    pub(super) fn open_count(&self) -> usize {
        self.open.len()
    }

    pub(super) fn on_host(&self, host: &Host) -> &[WorkerId] {
        self.by_host.get(host).map_or(&[], Vec::as_slice)
    }

    pub(super) fn in_rack(&self, rack: &Rack) -> &[WorkerId] {
        self.by_rack.get(rack).map_or(&[], Vec::as_slice)
    }

    /// The workers that offer room for `size`, fullest first.
    pub(super) fn offering(&self, size: Resources) -> impl Iterator<Item = &Worker> {
        let least_with = move |vcores| (vcores, size.memory_mb, WorkerId(0));
        let mut rooms = self.open.range(least_with(size.vcores)..);
        std::iter::from_fn(move || {
            loop {
                match *rooms.next()? {
                    (.., id) if size.fits_in(self[id].free) => return Some(&self[id]),
                    // This worker lacks a resource that the index leaves out.
                    (_, memory_mb, _) if memory_mb >= size.memory_mb => {}
                    (vcores, ..) => rooms = self.open.range(least_with(vcores)..),
                }
            }
        })
    }

    /// Changes a worker's load or hold. For its phase, site or retirement, [`Self::remove`] and insert it.
    pub(super) fn update(&mut self, id: WorkerId, change: impl FnOnce(&mut Worker)) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        Self::unlist_room(&mut self.open, &mut self.idle, worker);
        change(worker);
        Self::list_room(&mut self.open, &mut self.idle, worker);
    }

    pub(super) fn insert(&mut self, worker: Worker) {
        Self::list_room(&mut self.open, &mut self.idle, &worker);
        match worker.phase {
            _ if worker.is_retiring => drop(self.retiring.insert(worker.id)),
            Phase::Requested | Phase::Starting => drop(self.coming.insert(worker.id)),
            Phase::Ready => self.ready += 1,
            Phase::Leaving => {}
        }
        if worker.phase != Phase::Leaving && !worker.is_retiring {
            for host in worker.possible_hosts() {
                self.by_host.entry(host.clone()).or_default().push(worker.id);
            }
            if let Some(rack) = worker.rack() {
                self.by_rack.entry(rack.clone()).or_default().push(worker.id);
            }
        }
        self.working += usize::from(worker.is_working());
        self.version += 1;
        self.workers.insert(worker.id, worker);
    }

    pub(super) fn remove(&mut self, id: WorkerId) -> Option<Worker> {
        let worker = self.workers.remove(&id)?;
        Self::unlist_room(&mut self.open, &mut self.idle, &worker);
        self.coming.remove(&id);
        self.retiring.remove(&id);
        self.working -= usize::from(worker.is_working());
        self.ready -= usize::from(worker.phase == Phase::Ready && !worker.is_retiring);
        for host in worker.possible_hosts().iter() {
            unlist(&mut self.by_host, host, id);
        }
        if let Some(rack) = worker.rack() {
            unlist(&mut self.by_rack, rack, id);
        }
        self.version += 1;
        Some(worker)
    }

    fn list_room(open: &mut BTreeSet<Room>, idle: &mut BTreeSet<(Instant, WorkerId)>, worker: &Worker) {
        if worker.is_open() {
            open.insert(worker.room());
        }
        if worker.is_idle() {
            idle.insert((worker.since, worker.id));
        }
    }

    fn unlist_room(open: &mut BTreeSet<Room>, idle: &mut BTreeSet<(Instant, WorkerId)>, worker: &Worker) {
        if worker.is_open() {
            open.remove(&worker.room());
        }
        if worker.is_idle() {
            idle.remove(&(worker.since, worker.id));
        }
    }
}

fn unlist<Key: Eq + Hash>(index: &mut FxHashMap<Key, Vec<WorkerId>>, key: &Key, id: WorkerId) {
    if let Some(listed) = index.get_mut(key) {
        listed.retain(|other| *other != id);
        if listed.is_empty() {
            index.remove(key);
        }
    }
}
