//! New workers: how long they take to come, and which have only just come. A job that starts on one of
//! those was waiting for it, and that is what makes a start cold.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::WorkerId;

#[derive(Default)]
pub(super) struct Arrivals {
    requested: BTreeMap<WorkerId, Instant>,
    fresh: Vec<WorkerId>,
}

impl Arrivals {
    pub(super) fn note_request(&mut self, worker: WorkerId, now: Instant) {
        self.requested.insert(worker, now);
    }

    /// Returns whether the worker was still to come.
    pub(super) fn forget(&mut self, worker: WorkerId) -> bool {
        self.requested.remove(&worker).is_some()
    }

    /// Returns how long the worker took to come. A worker that only comes back is not new.
    pub(super) fn note_ready(&mut self, worker: WorkerId, now: Instant) -> Option<Duration> {
        let since = self.requested.remove(&worker)?;
        self.fresh.push(worker);
        Some(now - since)
    }

    pub(super) fn is_fresh(&self, worker: WorkerId) -> bool {
        self.fresh.contains(&worker)
    }

    /// By the end of a batch, the jobs that were waiting have been offered the new workers.
    pub(super) fn end_batch(&mut self) {
        self.fresh.clear();
    }
}
