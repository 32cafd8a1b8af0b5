//! How a master comes to its end.

use std::time::{Duration, Instant};

use super::context::Context;
use super::{Accession, Effect, Mode, stages};
use crate::history::Entry;
use crate::model::{Now, Refusal};

/// A pool that stops once idle waits this much longer for the job that it was started for.
const FIRST_JOB_GRACE: Duration = Duration::from_secs(30);
/// A client needs a moment to fetch its job's output, however short the idle time-out.
const LEAST_IDLE_TIME: Duration = Duration::from_secs(1);
/// How long a stop waits for the output folders of killed jobs. The next master goes on with any that are left.
const FOLDER_PATIENCE: Duration = Duration::from_secs(60);
const FOLDER_PATIENCE_NOW: Duration = Duration::from_secs(4);

/// A master's life, in order. Only a stop that is waiting can be taken back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Running,
    /// The master takes no new jobs, and lets the others end.
    Stopping,
    /// The jobs have ended, and the master waits until the journal records that. A stop that is `now` does not wait.
    Saving,
    /// The master only answers questions.
    Drained,
    /// The master was cut off for this reason, for example by its provider or by a later master.
    Revoked(String),
}

pub(super) struct Stopping {
    phase: Phase,
    is_now: bool,
    until_idle: bool,
    /// When the pool last had an unfinished job.
    last_busy: Instant,
}

impl Stopping {
    pub(super) fn new(mode: Mode, now: Now) -> Self {
        let (phase, until_idle) = match mode {
            Mode::Serving { until_idle, .. } => (Phase::Running, until_idle),
            Mode::Killing => (Phase::Stopping, false),
            Mode::ReadOnly => (Phase::Drained, false),
        };
        let last_busy = now.instant + if until_idle { FIRST_JOB_GRACE } else { Duration::ZERO };
        Self { phase, is_now: mode == Mode::Killing, until_idle, last_busy }
    }

    /// A stop outlives the master that was told of it, but a user who starts the pool again means it to run.
    pub(super) fn inherit(&mut self, cx: &mut Context, accession: Accession) {
        match (cx.history().is_stopping, accession) {
            (false, _) => {}
            (true, Accession::Start) => cx.commit(Entry::Stopping(false)),
            (true, _) => self.phase = Phase::Stopping,
        }
    }

    pub(super) fn stops_when_idle(&self) -> bool {
        self.until_idle
    }

    pub(super) fn phase(&self) -> &Phase {
        &self.phase
    }

    pub(super) fn is_now(&self) -> bool {
        self.is_now
    }

    pub(super) fn note_busy(&mut self, now: Now) {
        self.last_busy = now.instant;
    }

    pub(super) fn keep_running(&mut self) {
        self.until_idle = false;
    }

    pub(super) fn revoke(&mut self, cause: String) {
        self.phase = Phase::Revoked(cause);
    }

    /// Takes no more jobs. With `now`, kills those that it has.
    pub(super) fn stop(&mut self, cx: &mut Context, now: bool) {
        if self.phase == Phase::Running {
            (self.phase, self.last_busy) = (Phase::Stopping, cx.now.instant);
            cx.commit(Entry::Stopping(true));
            cx.hasten();
        }
        if now {
            self.is_now = true;
            for job in Vec::from_iter(cx.history().unfinished_jobs().map(|(job, _)| job)) {
                stages::cut_short(cx, job);
            }
            cx.hasten();
        }
    }

    pub(super) fn resume(&mut self, cx: &mut Context) -> Result<(), Refusal> {
        match self.phase {
            Phase::Running => {}
            Phase::Stopping if !self.is_now => {
                self.phase = Phase::Running;
                cx.commit(Entry::Stopping(false));
            }
            _ => {
                return Err(Refusal::Conflict(
                    "it is too late to resume: the pool's jobs have ended or been killed".into(),
                ));
            }
        }
        Ok(())
    }

    /// `is_tidying` tells whether storage is at work on a job's folder.
    pub(super) fn update(&mut self, cx: &mut Context, is_tidying: impl FnOnce() -> bool) {
        if let Some(fault) = cx.journal.fault() {
            return self.revoke(fault.into());
        }
        if cx.history().unfinished() > 0 {
            return;
        }
        let is_due = self.deadline(cx).is_some_and(|at| at <= cx.now.instant);
        if is_due || (self.phase == Phase::Stopping && !is_tidying()) {
            self.phase = Phase::Saving;
        }
        if self.phase == Phase::Saving {
            cx.effects.extend(cx.journal.ask_to_save().map(Effect::Save));
            if self.is_now || cx.journal.has(cx.journal.end()) {
                self.phase = Phase::Drained;
            }
        }
    }

    /// When a master with no jobs stops waiting for more of them, or for their folders.
    pub(super) fn deadline(&self, cx: &Context) -> Option<Instant> {
        let wait = match self.phase {
            _ if cx.history().unfinished() > 0 => return None,
            Phase::Running if self.until_idle => cx.settings.policy.idle_timeout.max(LEAST_IDLE_TIME),
            Phase::Stopping if self.is_now => FOLDER_PATIENCE_NOW,
            Phase::Stopping => FOLDER_PATIENCE,
            _ => return None,
        };
        Some(self.last_busy + wait)
    }
}
