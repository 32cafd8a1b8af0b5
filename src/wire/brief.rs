//! What a task's runner is told, and what it answers.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Counter, Outcome};
use crate::model::{AttemptId, JobId, PlannedFile, Role, Secret, Split, Tally};

#[derive(Serialize, Deserialize)]
pub(crate) struct Brief {
    /// The pool's `storage::FileSystems`, encoded. The master's core only passes them on.
    pub(crate) systems: Bytes,
    pub(crate) files: Vec<PlannedFile>,
    /// The location of the folder that has the pool's uploads.
    pub(crate) uploads: String,
    pub(crate) cache_bytes: u64,
    pub(crate) splits: Vec<Split>,
    /// The location of the stage's output folder.
    pub(crate) output: Option<String>,
    pub(crate) job: JobId,
    pub(crate) attempt: AttemptId,
    pub(crate) work: Work,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    Command(Vec<String>),
    MapReduce(MapReduceTask),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct MapReduceTask {
    pub(crate) mapper: String,
    pub(crate) combiner: Option<String>,
    pub(crate) reducer: Option<String>,
    pub(crate) reducers: u32,
    /// The job's keys for its `Dialect`.
    pub(crate) conf: BTreeMap<String, String>,
    pub(crate) role: Role,
    pub(crate) job: JobId,
    pub(crate) attempt: AttemptId,
    pub(crate) index: u32,
    pub(crate) memory_mb: u64,
    /// The secret by which the job's workers know each other.
    pub(crate) key: Secret,
    /// For a reducer: each worker's `host:port`, and the maps whose output it has.
    pub(crate) sources: Vec<(String, Vec<AttemptId>)>,
}

/// What the runner leaves for its slot.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) outcome: Option<Outcome>,
    pub(crate) counters: Vec<Counter>,
    pub(crate) uploaded: Tally,
}
