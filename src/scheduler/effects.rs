//! What the scheduler asks its owner to do, and the words in which it is told of results.

use std::sync::Arc;

use crate::model::{AttemptId, AttemptState, Ending, JobId, Locality, Place, State, WorkerId};
use crate::settings::Profile;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Start an attempt. `locality` is `None` for a task with no preference.
    Launch { attempt: AttemptId, job: JobId, task: u32, worker: WorkerId, locality: Option<Locality> },
    /// Stop an attempt. Its room stays booked until its end is reported.
    Kill { attempt: AttemptId, worker: WorkerId },
    /// `task_state` is `Pending` if the task will be tried again.
    AttemptEnded { attempt: AttemptId, state: AttemptState, task_state: State },
    /// It follows the end of the job's last attempt. Tasks that were still pending never run.
    JobEnded { job: JobId, ending: Ending },
    /// Get one container, and start a worker in it.
    Request { worker: WorkerId, profile: Arc<Profile>, place: Place },
    /// Withdraw a request or give its container back, then report the worker gone.
    Release { worker: WorkerId },
}

/// How an attempt ended, as its worker saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Succeeded,
    Failed,
    /// The attempt has failed, and its task is not to be tried again.
    Fatal,
    /// The attempt was stopped or lost, through no fault of its own.
    Interrupted,
}
