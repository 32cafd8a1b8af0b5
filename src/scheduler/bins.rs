//! The room of the workers that are coming or planned, while `demand` deals tasks out to them.

use rustc_hash::FxHashMap;

use crate::model::{Host, Place, Resources, WorkerId};

/// A worker that is coming, or that should be.
pub(super) struct Bin {
    /// `None` if the worker is yet to be requested.
    pub(super) worker: Option<WorkerId>,
    pub(super) place: Place,
    /// Where its container is, once granted.
    pub(super) host: Option<Host>,
    pub(super) room: Resources,
    pub(super) is_needed: bool,
}

/// The workers that are coming stand first, and the planned ones follow.
pub(super) struct Bins {
    all: Vec<Bin>,
    /// The positions of the bins that are on each host, or wish for it. It is built once a task prefers a host.
    by_host: Option<FxHashMap<Host, Vec<usize>>>,
    /// No bin before this position has room for a task of this size.
    full_before: (usize, Resources),
}

/// What came of dealing tasks out.
pub(super) struct Dealt {
    pub(super) left: u64,
    /// Whether any task counts on a container that has not been granted.
    pub(super) awaits_grant: bool,
}

impl Bin {
    pub(super) fn is_granted(&self) -> bool {
        self.host.is_some()
    }

    /// Takes as many of the tasks as fit, and returns how many are left.
    pub(super) fn take(&mut self, size: Resources, tasks: u64) -> u64 {
        let taken = size.count_in(self.room).min(tasks);
        self.room -= size * taken;
        self.is_needed = true;
        tasks - taken
    }
}

impl Bins {
    pub(super) fn new(coming: Vec<Bin>) -> Self {
        Self { all: coming, by_host: None, full_before: (0, Resources::ZERO) }
    }

    pub(super) fn all(&self) -> &[Bin] {
        &self.all
    }

    pub(super) fn plan(&mut self, bin: Bin) {
        if let Some(by_host) = &mut self.by_host {
            list(by_host, self.all.len(), &bin);
        }
        self.all.push(bin);
    }

    pub(super) fn planned_on(&mut self, host: &Host) -> usize {
        let coming = self.all.partition_point(|bin| bin.worker.is_some());
        let positions = self.positions_on(host);
        positions.len() - positions.partition_point(|position| *position < coming)
    }

    /// Whether `holds` is true of any bin that is on one of the hosts, or wishes for one.
    pub(super) fn any_near(&mut self, hosts: &[&Host], holds: impl Fn(&Bin) -> bool) -> bool {
        self.positions_near(hosts).into_iter().any(|position| holds(&self.all[position]))
    }

    /// Deals tasks out to the bins that suit them, among those that are on one of the hosts or wish for one.
    pub(super) fn deal_near(
        &mut self,
        hosts: &[&Host],
        tasks: (Resources, u64),
        suits: impl Fn(&Bin) -> bool,
    ) -> Dealt {
        let positions = self.positions_near(hosts);
        self.deal_among(positions.into_iter(), tasks, suits)
    }

    /// Deals tasks out to the bins that suit them, wherever those are.
    pub(super) fn deal(&mut self, (size, count): (Resources, u64), suits: impl Fn(&Bin) -> bool) -> Dealt {
        let known = if self.full_before.1.fits_in(size) { self.full_before.0 } else { 0 };
        let first = known + self.all[known..].iter().take_while(|bin| !size.fits_in(bin.room)).count();
        self.full_before = (first, size);
        self.deal_among(first..self.all.len(), (size, count), suits)
    }

    fn deal_among(
        &mut self,
        mut positions: impl Iterator<Item = usize>,
        (size, count): (Resources, u64),
        suits: impl Fn(&Bin) -> bool,
    ) -> Dealt {
        let mut dealt = Dealt { left: count, awaits_grant: false };
        while dealt.left > 0
            && let Some(position) = positions.next()
        {
            let bin = &mut self.all[position];
            if size.fits_in(bin.room) && suits(bin) {
                dealt.left = bin.take(size, dealt.left);
                dealt.awaits_grant |= !bin.is_granted();
            }
        }
        dealt
    }

    fn positions_near(&mut self, hosts: &[&Host]) -> Vec<usize> {
        let mut positions = Vec::new();
        for host in hosts {
            positions.extend(self.positions_on(host));
        }
        positions.sort();
        positions.dedup();
        positions
    }

    fn positions_on(&mut self, host: &Host) -> &[usize] {
        let by_host = self.by_host.get_or_insert_with(|| {
            let mut by_host = FxHashMap::default();
            for (position, bin) in self.all.iter().enumerate() {
                list(&mut by_host, position, bin);
            }
            by_host
        });
        by_host.get(host).map_or(&[], Vec::as_slice)
    }
}

fn list(by_host: &mut FxHashMap<Host, Vec<usize>>, position: usize, bin: &Bin) {
    for host in bin.host.iter().chain(&bin.place.hosts) {
        by_host.entry(host.clone()).or_default().push(position);
    }
}
