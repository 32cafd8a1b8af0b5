//! The reports of attempts' ends that wait until a flood before them is in its files. To the rest of the core, such a
//! report is still on its way from the worker.

use std::time::{Duration, Instant};

use super::OutputMark;
use super::context::Context;
use crate::model::{Ended, JobId, WorkerId};

/// After so long an end waits no more, and the flood goes to the journal.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same for an attempt that is being killed.
const KILL_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct LateEnds(Vec<LateEnd>);

struct LateEnd {
    worker: WorkerId,
    ended: Ended,
    mark: OutputMark,
    since: Instant,
}

impl LateEnd {
    fn due_at(&self, cx: &Context) -> Instant {
        if !cx.bypass.is_costly_to_end(self.ended.attempt, cx.history()) {
            return cx.now.instant;
        }
        self.since + if cx.scheduler.is_stopping(self.ended.attempt) { KILL_PATIENCE } else { PATIENCE }
    }
}

impl LateEnds {
    /// Gives the report back unless it has to wait.
    pub(super) fn hold(&mut self, cx: &Context, worker: WorkerId, ended: Ended) -> Option<Ended> {
        if !cx.bypass.is_costly_to_end(ended.attempt, cx.history()) {
            return Some(ended);
        }
        // Only the first report of an end counts, so a worker that repeats itself takes no more room.
        if self.0.iter().all(|held| (held.worker, held.ended.attempt) != (worker, ended.attempt)) {
            self.0.push(LateEnd { worker, ended, mark: cx.bypass.end(), since: cx.now.instant });
        }
        None
    }

    /// Takes the reports that are to wait no longer.
    pub(super) fn take_due(&mut self, cx: &Context) -> Vec<(WorkerId, Ended)> {
        self.take(|held| held.due_at(cx) <= cx.now.instant)
    }

    pub(super) fn take_from(&mut self, worker: WorkerId) -> Vec<(WorkerId, Ended)> {
        self.take(|held| held.worker == worker)
    }

    pub(super) fn has_any_of(&self, cx: &Context, job: JobId) -> bool {
        let mut running = self.0.iter().filter_map(|held| cx.history().running.get(&held.ended.attempt));
        running.any(|running| running.started.job == job)
    }

    /// Whether every report that may have come before the mark has been taken.
    pub(super) fn is_past(&self, mark: OutputMark) -> bool {
        self.0.iter().all(|held| held.mark > mark)
    }

    pub(super) fn deadline(&self, cx: &Context) -> Option<Instant> {
        self.0.iter().map(|held| held.due_at(cx)).min()
    }

    fn take(&mut self, is_wanted: impl Fn(&LateEnd) -> bool) -> Vec<(WorkerId, Ended)> {
        self.0.extract_if(.., |held| is_wanted(held)).map(|held| (held.worker, held.ended)).collect()
    }
}
