//! The changes that a history can undergo. Nothing else changes it, so replaying them gives the same history again.

use bytes::Bytes;

use super::{FolderState, Grant, JobRecord, Lease, Part, StagePhase, Stretch, Upload, Usage, Worker};
use crate::model::{Admitted, Host, Secret, Status, TaskId, Time, WorkerId, WorkerTime};
use crate::model::{
    AttemptId, AttemptState, Digest, Ended, Ending, Failure, JobId, Locality, Split, Started, State, Stream,
};

pub(crate) enum Entry {
    /// An id that an application may be submitted under.
    Reserved(JobId),
    Submitted(JobId, Box<JobRecord>),
    /// The job's new queue and priority.
    Changed(JobId, String, i32),
    /// The job is to end as soon as its attempts have.
    Killed(JobId),
    KillReason(JobId, String),
    /// The input of a stage, once the stages before it have made that.
    Planned(JobId, usize, Vec<Split>),
    Stage(JobId, usize, StagePhase),
    /// How far a stage's output folder has come.
    Folder(JobId, usize, FolderState),
    /// Why a stage has failed through no task's fault.
    Blamed(JobId, usize, String),
    /// Maps whose output is lost.
    Revoked(JobId, Vec<TaskId>),
    /// The job's first launch follows, on a worker that it has waited for.
    StartsCold(JobId),
    Launched(Started, WorkerId, Option<Locality>, Time),
    Output(AttemptId, Stream, Bytes),
    /// The rest of the attempt's output is dropped.
    Truncated(AttemptId),
    /// An attempt has ended. This has its result, its own state and its task's state.
    Ended(Ended, AttemptState, State, Time),
    JobEnded(JobId, Ending, Time),
    /// What format 1 has in the place of `Filed`. All of the part's frames are in the journal too.
    Archived(JobId, Part),
    /// A part of the job's output has moved to a file. The stretches are those at its end that no other entry has.
    Filed(JobId, Part, Vec<Stretch>),
    Forgotten(JobId),
    Granted(WorkerId, Worker),
    Gone(WorkerId),
    Stored(Digest, Upload),
    Discarded(Digest),
    /// An API token was issued. Only its hash is kept.
    TokenCreated(Digest, Grant),
    TokenRevoked(Digest),
    /// What the holder of the job's lease wants now.
    Reshaped(JobId, Lease),
    /// The job's lease is given back, so it is to end, and that is a success.
    Released(JobId),
    /// The job's lease is given back by a holder who has failed, with that exit code.
    Forfeited(JobId, i32, Failure),
    /// The key that signs tasks' tokens.
    TaskKey(Secret),
    Published(JobId, Status),
    /// A further stage of a job with a leader, by its name.
    RoomsAdded(JobId, String, Admitted),
    /// A worker is drained or, with false, its drain is undone.
    Drained(WorkerId, bool),
    HostDrained(Host, bool),
    /// The worker is of an earlier build, or of an earlier form of its profile.
    Outdated(WorkerId),
    /// A stop is asked for or, with false, taken back.
    Stopping(bool),
    /// The workers' time since the last such entry, and a moment in the hour that it belongs to.
    Metered(Time, WorkerTime),
    /// The totals that a pool had before this journal began.
    UsageCarried(Usage),
}
