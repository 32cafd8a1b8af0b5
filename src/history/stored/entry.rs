//! The stored form of an entry.

use bytes::Bytes;

use super::record::{Admitted, Failure, JobRecord};
use super::usage::{Usage, WorkerTime};
use super::words::{AttemptState, Counter, Ending, FolderState, Grant, Lease, Locality, Outcome, Part, Split};
use super::words::{StagePhase, Started, State, Status, Stream, Stretch, Tally, Upload, Worker};
use super::{Stored, stored_enum, stored_struct};
use crate::history;
use crate::model::{self, AttemptId, Digest, Host, JobId, Secret, TaskId, Time, WorkerId};

stored_enum!(Entry for history::Entry {
    Reserved(job: JobId),
    Submitted(job: JobId, record: Box<JobRecord>),
    Changed(job: JobId, queue: String, priority: i32),
    Killed(job: JobId),
    KillReason(job: JobId, reason: String),
    Planned(job: JobId, stage: usize, splits: Vec<Split>),
    Stage(job: JobId, stage: usize, phase: StagePhase),
    Folder(job: JobId, stage: usize, state: FolderState),
    Blamed(job: JobId, stage: usize, reason: String),
    Revoked(job: JobId, tasks: Vec<TaskId>),
    StartsCold(job: JobId),
    Launched(started: Started, worker: WorkerId, locality: Option<Locality>, at: Time),
    Output(attempt: AttemptId, stream: Stream, bytes: Bytes),
    Truncated(attempt: AttemptId),
    Ended(result: Ended, state: AttemptState, task_state: State, at: Time),
    JobEnded(job: JobId, ending: Ending, at: Time),
    Archived(job: JobId, part: Part),
    Forgotten(job: JobId),
    Granted(id: WorkerId, worker: Worker),
    Gone(id: WorkerId),
    Stored(digest: Digest, upload: Upload),
    Discarded(digest: Digest),
    TokenCreated(digest: Digest, grant: Grant),
    TokenRevoked(digest: Digest),
    Reshaped(job: JobId, lease: Lease),
    Released(job: JobId),
    Forfeited(job: JobId, exit_code: i32, failure: Failure),
    TaskKey(key: Secret),
    Published(job: JobId, status: Status),
    RoomsAdded(job: JobId, name: String, admitted: Admitted),
    Drained(id: WorkerId, is_drained: bool),
    HostDrained(host: Host, is_drained: bool),
    Outdated(id: WorkerId),
    Stopping(is_stopping: bool),
    Metered(at: Time, time: WorkerTime),
    UsageCarried(usage: Usage),
    Filed(job: JobId, part: Part, stretches: Vec<Stretch>),
});

stored_struct!(Ended for model::Ended {
    attempt: AttemptId,
    outcome: Outcome,
    peak_memory_mb: Option<u32>,
    stderr_tail: String,
    counters: Vec<Counter>,
    kept_at: Option<String>,
    #[serde(default)]
    uploaded: Option<Tally>,
});
