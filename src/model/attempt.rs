//! An attempt at a task: which one it is, and how it ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use super::{AttemptId, JobId, Tally, TaskId};

/// Which try at which task an attempt is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Started {
    pub(crate) attempt: AttemptId,
    pub(crate) job: JobId,
    pub(crate) task: TaskId,
    pub(crate) number: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Counter {
    pub(crate) group: String,
    pub(crate) name: String,
    pub(crate) amount: i64,
}

/// An attempt's result. By now the attempt's processes and files are gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ended {
    pub(crate) attempt: AttemptId,
    pub(crate) outcome: Outcome,
    pub(crate) peak_memory_mb: Option<u32>,
    /// Empty after a success.
    pub(crate) stderr_tail: String,
    pub(crate) counters: Vec<Counter>,
    /// Where a map's output is served: `host:port`, and with TLS, `#` and the pin of its certificate.
    pub(crate) kept_at: Option<String>,
    /// What the attempt has uploaded for its stage's output folder. It is `None` only in a journal of format 1.
    pub(crate) uploaded: Option<Tally>,
}

impl Ended {
    /// The result of an attempt of which nothing else is known.
    pub(crate) fn without_trace(attempt: AttemptId, outcome: Outcome) -> Self {
        Self {
            attempt,
            outcome,
            peak_memory_mb: None,
            stderr_tail: String::new(),
            counters: Vec::new(),
            kept_at: None,
            uploaded: Some(Tally::default()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    NotStarted {
        exit_code: i32,
        cause: String,
    },
    /// The attempt was stopped by an order.
    Stopped,
    /// The attempt was the furthest over its booking when its worker neared the container's limit.
    OutOfMemory {
        used_mb: u64,
        booked_mb: u64,
    },
    /// The worker lost sight of the attempt, or was lost itself.
    Lost(String),
    /// The worker could not set the attempt up, and is likely to fail the next one too.
    WorkerUnfit(String),
    /// The attempt's files or input could not be fetched, or its output could not be stored.
    Unable(String),
    /// A reducer could not get the maps' output from the worker at this `host:port`.
    SourceLost {
        address: String,
        cause: String,
    },
    /// A leader has said that its job has failed. The job's status gives the reason.
    Declared,
}

impl From<ExitStatus> for Outcome {
    fn from(status: ExitStatus) -> Self {
        status.code().map_or_else(|| Self::Signalled(status.signal().unwrap_or(0)), Self::Exited)
    }
}

/// The `host:port` and the pin in [`Ended::kept_at`].
pub(crate) fn source_parts(kept_at: &str) -> (&str, Option<&str>) {
    kept_at.split_once('#').map_or((kept_at, None), |(address, pin)| (address, Some(pin)))
}
