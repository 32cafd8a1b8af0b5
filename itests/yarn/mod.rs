//! Pools on real YARN and HDFS, with the ResourceManager itself as the witness. All share one cluster,
//! but for those in `jvm`, `secure` and `site`, which share others.

mod containers;
mod data;
mod drop_in;
mod faults;
mod jvm;
mod launch;
mod nodes;
mod rest;
mod scheduling;
mod secure;
mod site;
mod spark;
mod team;

use std::cell::Cell;
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::support::cluster::Cluster;

/// `narrow` has room for one master and little else. Keys roll as often as Hadoop allows for this expiry.
const SETTINGS: [&str; 12] = [
    "yarn.scheduler.capacity.root.queues=default,etl,narrow",
    "yarn.scheduler.capacity.root.default.capacity=50",
    "yarn.scheduler.capacity.root.narrow.capacity=10",
    "yarn.scheduler.capacity.root.narrow.maximum-capacity=10",
    "yarn.scheduler.capacity.root.narrow.maximum-am-resource-percent=0.01",
    "yarn.scheduler.capacity.root.narrow.default-application-priority=3",
    "yarn.scheduler.capacity.maximum-am-resource-percent=1",
    "yarn.resourcemanager.scheduler.monitor.enable=true",
    "yarn.resourcemanager.monitor.capacity.preemption.monitoring_interval=500",
    "yarn.resourcemanager.monitor.capacity.preemption.total_preemption_per_round=1",
    "yarn.am.liveness-monitor.expiry-interval-ms=20000",
    "yarn.resourcemanager.am-rm-tokens.master-key-rolling-interval-secs=61",
];

/// A cluster that is started when a test first needs it.
struct Bed {
    cluster: LazyLock<Result<Cluster, String>>,
    turns: RwLock<()>,
}

impl Bed {
    const fn new(cluster: LazyLock<Result<Cluster, String>>) -> Self {
        Self { cluster, turns: RwLock::new(()) }
    }
}

static PLAIN: Bed = Bed::new(LazyLock::new(|| Cluster::start(&[], &SETTINGS)));

thread_local! {
    /// Of this test, which has a thread of its own.
    static BED: Cell<&'static Bed> = const { Cell::new(&PLAIN) };
}

/// The cluster, and a guard that keeps other tests from breaking it meanwhile.
fn shared() -> (&'static Cluster, RwLockReadGuard<'static, ()>) {
    (BED.get().cluster.as_ref().unwrap(), BED.get().turns.read().unwrap_or_else(PoisonError::into_inner))
}

/// The first cluster, beside the one that the test has.
fn plain() -> (&'static Cluster, RwLockReadGuard<'static, ()>) {
    (PLAIN.cluster.as_ref().unwrap(), PLAIN.turns.read().unwrap_or_else(PoisonError::into_inner))
}

fn alone() -> (&'static Cluster, RwLockWriteGuard<'static, ()>) {
    (BED.get().cluster.as_ref().unwrap(), BED.get().turns.write().unwrap_or_else(PoisonError::into_inner))
}
