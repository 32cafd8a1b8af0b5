//! The timeline's query and its reply.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Host, JobId, Time};

/// A job's unbroken stay on one worker.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Span)]
pub(crate) struct SpanView {
    pub(crate) worker: String,
    pub(crate) host: Host,
    pub(crate) job: JobId,
    pub(crate) name: Option<String>,
    pub(crate) attempts: u32,
    /// Whether the job as a whole started warm.
    pub(crate) started_warm: bool,
    pub(crate) started_at: Time,
    pub(crate) ended_at: Option<Time>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct SpanFilter {
    pub(crate) worker: Option<String>,
    pub(crate) job: Option<JobId>,
    /// Leaves out spans that had ended before this time.
    pub(crate) since: Option<Time>,
    /// Leaves out spans that started after this time.
    pub(crate) until: Option<Time>,
    #[param(value_type = Option<String>)]
    pub(crate) cursor: Option<SpanCursor>,
    /// 1,000 by default, and 10,000 at most.
    pub(crate) limit: Option<usize>,
}

/// A job, and how many of its spans come before.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct SpanCursor(pub(crate) JobId, pub(crate) usize);

impl fmt::Display for SpanCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl TryFrom<String> for SpanCursor {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.split_once('.').and_then(|(job, count)| Some(Self(job.parse().ok()?, count.parse().ok()?)));
        parts.ok_or_else(|| format!("{text:?} is not the `next` of a page"))
    }
}
