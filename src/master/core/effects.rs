//! What the core asks its owner to do.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::{Errand, Mark, Notice};
use crate::history::{JobRecord, Part};
use crate::model::{Host, Inherited, JobId, Party, Place, WorkerId};
use crate::settings::Profile;

pub(crate) enum Effect {
    /// Write the entries that have been taken now, rather than with those of the next moments.
    Hasten,
    /// Write the entries now, and then call [`super::Core::on_saved`].
    Save(Mark),

    /// The frame of an order. For a worker that is not connected it is dropped, and given again when the worker is back.
    Order(WorkerId, io::Result<Vec<u8>>),
    /// Dismiss a worker, and withdraw the request for its container or give that back.
    Release(WorkerId),

    /// Keep the containers of these workers of earlier masters, and give back any others. It comes before any request.
    Adopt(Vec<Inherited>),
    Request {
        worker: WorkerId,
        profile: Arc<Profile>,
        place: Place,
        /// Until when to hold out for hosts that are only preferred.
        relax_at: Instant,
    },
    /// A worker is out of touch, so the end of its container should be reported without delay.
    Doubt(WorkerId),
    /// Avoid a host for a while.
    Penalize(Host),
    /// Get no more containers on these hosts, in the place of those that were named before.
    Shun(Vec<Host>),
    /// Raise the pool's own priority to this, or with `None` put it back.
    FollowPriority(Option<i32>),

    /// Try the errand once, and call [`super::Core::on_errand`].
    Errand(Box<Errand>),
    /// Store these blocks as a part of a job's output, however long that takes, and call [`super::Core::on_output_saved`].
    SaveOutput(JobId, Part, Vec<Bytes>),
    /// Remove files from staging. What this fails at is left to the next master.
    Remove(Holding, Vec<String>),
    /// Remove the files that earlier masters have put in staging, apart from these.
    RemoveAllBut(BTreeSet<String>),

    /// Drop the record of a forgotten job on another thread.
    Free(Box<JobRecord>),

    /// Wake those who follow the job.
    Changed(JobId),
    /// Wake the party, if it waits for messages.
    Mail(JobId, Party),
    Notice(Notice),
}

/// The two kinds of file in staging that the history refers to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Holding {
    Output,
    Uploads,
}
