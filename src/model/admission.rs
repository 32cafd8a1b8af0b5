//! Whether a job gets in, what it is given, and how it ends.

use super::{FieldError, Resources, State};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    /// The request can never succeed as it is.
    #[error(transparent)]
    Invalid(#[from] FieldError),
    /// An ACL forbids the request.
    #[error("{0}")]
    Forbidden(String),
    /// There are too many unfinished jobs.
    #[error("{0}")]
    Full(String),
    /// The request clashes with what is running now.
    #[error("{0}")]
    Conflict(String),
}

/// What a job, and one of its stages, really got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Admitted {
    pub(crate) queue: String,
    pub(crate) priority: i32,
    pub(crate) profile: String,
    /// The size of each task.
    pub(crate) size: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Succeeded,
    Failed,
    Killed,
    /// The job outlived its queue's lifetime.
    Expired,
}

impl From<Ending> for State {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Succeeded => Self::Succeeded,
            Ending::Failed => Self::Failed,
            Ending::Killed | Ending::Expired => Self::Killed,
        }
    }
}
