//! Backoff: a job that keeps failing to use the room it is offered is skipped for a while, so that
//! it does not slow down the jobs behind it.

use std::time::{Duration, Instant};

use super::Context;
use super::partition::Partition;
use crate::model::{JobId, WorkerId};

#[derive(Default)]
pub(super) struct Backoff {
    misses: u32,
    /// The partition's `room_epoch` at the last miss, unless a placement has followed it.
    missed_at: Option<u64>,
    pub(super) until: Option<Instant>,
}

impl Backoff {
    /// Whether the job has been offered room that it could not use since its last placement.
    pub(super) fn has_missed(&self) -> bool {
        self.missed_at.is_some()
    }
}

impl Partition {
    /// The job was offered free room, has a runnable task, and can place none.
    pub(super) fn note_miss(&mut self, id: JobId, context: &Context) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        // Turning down the same room again is not another miss.
        if job.backoff.missed_at.replace(self.room_epoch) == Some(self.room_epoch) {
            return;
        }
        let settings = context.policy.queues[job.leaf].backoff;
        job.backoff.misses = if settings.enabled { job.backoff.misses + 1 } else { 0 };
        if settings.enabled && job.backoff.misses >= settings.missed_threshold {
            let until = context.now + Duration::from_millis(settings.interval_ms);
            (job.backoff.misses, job.backoff.until) = (0, Some(until));
            self.resting.insert((until, id));
            self.backoffs += 1;
            self.relist(id, context);
        }
    }

    pub(super) fn end_backoff(&mut self, id: JobId, context: &Context) {
        if let Some(until) = self.jobs.get_mut(&id).and_then(|job| job.backoff.until.take()) {
            self.resting.remove(&(until, id));
            self.relist(id, context);
            self.needs_pass = true;
        }
    }

    pub(super) fn end_expired_backoffs(&mut self, context: &Context) {
        while let Some((_, id)) = self.resting.first().copied().filter(|(until, _)| *until <= context.now) {
            self.end_backoff(id, context);
        }
    }

    /// Wakes the jobs that a new worker could run.
    pub(super) fn end_backoffs_for(&mut self, worker: WorkerId, context: &Context) {
        let resting = self.resting.iter().map(|(_, id)| *id);
        let suited: Vec<_> = resting.filter(|id| self.jobs[id].backlog.may_use(&self.fleet[worker])).collect();
        for id in suited {
            self.end_backoff(id, context);
        }
    }
}
