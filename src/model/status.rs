//! What a running task says of its job, and the files by which a task reaches its pool.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::require;
use super::{FieldError, weigh};

/// This variable names the file that holds the token of a task's present attempt.
pub(crate) const TOKEN_FILE_VARIABLE: &str = "MITTEN_TOKEN_FILE";
/// This variable names the file that holds a [`MasterAddress`].
pub(crate) const MASTER_FILE_VARIABLE: &str = "MITTEN_MASTER_FILE";
/// This file is beside the one with the master's address. It has the pool's file systems, encoded.
pub(crate) const SYSTEMS_FILE: &str = "file-systems";
const MAX_STATUS_BYTES: usize = 32 << 10;

/// The body of `PUT /v1/task/status`, which replaces the one before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub(crate) struct Status {
    /// The job's own page.
    pub(crate) url: Option<String>,
    /// From 0 to 1.
    pub(crate) progress: Option<f64>,
    pub(crate) message: String,
    /// Whatever the job's clients need, such as an address.
    pub(crate) details: BTreeMap<String, String>,
    /// How a leader's job is to end.
    pub(crate) result: Option<JobResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JobResult {
    Succeeded,
    Failed,
    Killed,
}

/// Where the pool's master is now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct MasterAddress {
    pub(crate) pool: String,
    pub(crate) url: String,
    /// The master's certificates as PEM, if it has TLS.
    pub(crate) certificates: Option<String>,
}

impl Status {
    pub(crate) fn check(&self) -> Result<(), FieldError> {
        // The page links to this URL, so it must be a web address.
        let is_web = |url: &String| url::Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
        require(self.url.iter().all(is_web), "url", "must be an http or https URL")?;
        require(self.progress.is_none_or(|part| (0.0..=1.0).contains(&part)), "progress", "must be from 0 to 1")?;
        require(self.weight() <= MAX_STATUS_BYTES, "the body", "is limited to 32 KiB")
    }

    /// Roughly the memory that it takes.
    pub(crate) fn weight(&self) -> usize {
        weigh(self.url.iter().chain([&self.message]).chain(self.details.keys()).chain(self.details.values()))
    }
}
