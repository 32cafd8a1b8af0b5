//! Pools on real Kubernetes, with real S3. `scripts/test-kubernetes` runs them.
//!
//! Those in `anywhere` need only a cluster and a bucket. The others need the project's own cluster, whose daemons they
//! stop and whose nodes have this machine's files.

#![allow(clippy::unwrap_used)]

mod anywhere;
mod engines;
mod nodes;
// Tests start in the order of their names, and the cluster is slow for a while after these.
mod outages;
#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static TURNS: RwLock<()> = RwLock::new(());

/// Keeps other tests from breaking the cluster meanwhile.
fn shared() -> RwLockReadGuard<'static, ()> {
    TURNS.read().unwrap_or_else(PoisonError::into_inner)
}

fn alone() -> RwLockWriteGuard<'static, ()> {
    TURNS.write().unwrap_or_else(PoisonError::into_inner)
}
