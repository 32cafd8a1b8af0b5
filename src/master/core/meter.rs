//! For how long the pool has held workers, and for how long those were idle.

use std::time::{Duration, Instant};

use super::context::Context;
use crate::history::{Entry, Usage};
use crate::model::{Now, WorkerTime};

/// The workers' time goes into the journal this often, so a crash loses no more than this.
const INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Meter {
    read_at: Now,
    /// How many workers there were at that moment, and how many of them were idle.
    counts: (usize, usize),
    unrecorded: WorkerTime,
    recorded_at: Instant,
}

impl Meter {
    pub(super) fn new(now: Now) -> Self {
        Self { read_at: now, counts: (0, 0), unrecorded: WorkerTime::default(), recorded_at: now.instant }
    }

    /// This is called at the end of each batch.
    pub(super) fn read(&mut self, cx: &mut Context) {
        self.unrecorded = self.unrecorded_until(cx.now);
        if self.recorded_at + INTERVAL <= cx.now.instant || !Usage::is_same_hour(self.read_at.time, cx.now.time) {
            self.record(cx);
        }
        (self.read_at, self.counts) = (cx.now, cx.scheduler.worker_counts());
    }

    pub(super) fn record(&mut self, cx: &mut Context) {
        self.recorded_at = cx.now.instant;
        if self.unrecorded.worker_seconds > 0.0 {
            cx.commit(Entry::Metered(self.read_at.time, std::mem::take(&mut self.unrecorded)));
        }
    }

    pub(super) fn unrecorded_until(&self, now: Now) -> WorkerTime {
        let (seconds, mut time) = ((now.instant - self.read_at.instant).as_secs_f64(), self.unrecorded);
        let [worker_seconds, idle_worker_seconds] = [self.counts.0, self.counts.1].map(|count| count as f64 * seconds);
        time.add(WorkerTime { worker_seconds, idle_worker_seconds });
        time
    }
}
