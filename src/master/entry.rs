//! What the journal holds. The history is changed by entries and by nothing else, so replaying them
//! gives the same history again. A snapshot is the [`History`] itself.
//!
//! Both are MessagePack, with variants by name and fields by position. So in every type that they
//! contain, a field may only be added last, with `#[serde(default)]`, and a variant never renamed.
//! `itests/stored/` has a journal of each format that was released, which a test replays.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::history::{History, Worker};
use super::leases::Lease;
use super::output::Part;
use super::record::{JobRecord, StagePhase};
use super::uploads::Upload;
use super::users::Grant;
use crate::model::{AttemptId, AttemptState, Digest, JobId, Locality, Split, State, Stream, TaskId, Time, WorkerId};
use crate::scheduler::Ending;
use crate::staging::journal::Contents;
use crate::wire::{Ended, Started};

#[derive(Serialize, Deserialize)]
pub(super) enum Entry {
    /// An id that an application may be submitted under.
    Reserved(JobId),
    Submitted(JobId, Box<JobRecord>),
    /// Its queue and priority.
    Changed(JobId, String, i32),
    /// It is to end as soon as its attempts have.
    Killed(JobId),
    KillReason(JobId, String),
    /// The input of a stage, once the stages before it have made that.
    Planned(JobId, usize, Vec<Split>),
    Stage(JobId, usize, StagePhase),
    /// Why a stage has failed through no task's fault.
    Blamed(JobId, usize, String),
    /// Maps whose output is lost.
    Revoked(JobId, Vec<TaskId>),
    /// Before its first launch, which is on a worker that it has waited for.
    StartsCold(JobId),
    Launched(Started, WorkerId, Option<Locality>, Time),
    Output(AttemptId, Stream, Bytes),
    /// The rest of its output is dropped.
    Truncated(AttemptId),
    /// With the states of the attempt and of its task.
    Ended(Ended, AttemptState, State, Time),
    JobEnded(JobId, Ending, Time),
    Archived(JobId, Part),
    Forgotten(JobId),
    Granted(WorkerId, Worker),
    Gone(WorkerId),
    Stored(Digest, Upload),
    Discarded(Digest),
    /// With the hash of an API token.
    TokenCreated(Digest, Grant),
    TokenRevoked(Digest),
    /// What the holder of its lease wants now.
    Reshaped(JobId, Lease),
    /// Its lease is given back, so it is to end, and that is a success.
    Released(JobId),
}

impl Entry {
    pub(super) fn write_to(&self, output: &mut Vec<u8>) {
        // Nothing in an entry can fail to be written to memory.
        drop(rmp_serde::encode::write(output, self));
    }
}

impl History {
    pub(super) fn to_snapshot(&self) -> Vec<u8> {
        rmp_serde::to_vec(self).unwrap_or_default()
    }

    pub(super) fn replay<'a>(
        snapshot: Option<&[u8]>,
        batches: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Self, rmp_serde::decode::Error> {
        let mut history: Self = snapshot.map_or_else(|| Ok(Self::default()), rmp_serde::from_slice)?;
        history.rebuild_indexes();
        for mut batch in batches {
            while !batch.is_empty() {
                history.apply(rmp_serde::from_read(&mut batch)?);
            }
        }
        Ok(history)
    }

    pub(crate) fn of(contents: &Contents) -> Result<Self, Unreadable> {
        Self::replay(contents.snapshot(), contents.batches()).map_err(Unreadable)
    }
}

/// Its checksums are right, so it is no damage.
#[derive(Debug, thiserror::Error)]
#[error("the journal has an entry that this Mitten does not know ({0}): use the newer one that wrote it")]
pub(crate) struct Unreadable(rmp_serde::decode::Error);
