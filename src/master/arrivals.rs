//! New workers: how long they take to come, and which have only just come. A job that starts on one of
//! those was waiting for it, and that is what makes a start cold.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::metrics::METRICS;
use crate::model::WorkerId;

#[derive(Default)]
pub(super) struct Arrivals {
    requested: BTreeMap<WorkerId, Instant>,
    fresh: Vec<WorkerId>,
}

impl Arrivals {
    pub(super) fn note_request(&mut self, worker: WorkerId) {
        self.requested.insert(worker, Instant::now());
    }

    /// Returns whether it was still to come.
    pub(super) fn forget(&mut self, worker: WorkerId) -> bool {
        self.requested.remove(&worker).is_some()
    }

    /// A worker that only comes back is not new.
    pub(super) fn note_ready(&mut self, worker: WorkerId) {
        if let Some(since) = self.requested.remove(&worker) {
            METRICS.worker_start.observe(since.elapsed().as_secs_f64());
            self.fresh.push(worker);
        }
    }

    pub(super) fn is_fresh(&self, worker: WorkerId) -> bool {
        self.fresh.contains(&worker)
    }

    /// The jobs that were waiting have had their offer.
    pub(super) fn end_batch(&mut self) {
        self.fresh.clear();
    }
}
