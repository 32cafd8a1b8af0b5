//! The stored form of the hourly totals. They also stand in a JSON file of their own, where fields go by name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Stored, stored_struct};
use crate::history::{self, usage};
use crate::model;

stored_struct!(Usage for history::Usage { hours: BTreeMap<u64, Hour> });
stored_struct!(Hour for usage::Hour {
    all: Totals,
    workers: WorkerTime,
    users: BTreeMap<String, Totals>,
    queues: BTreeMap<String, Totals>,
    tags: BTreeMap<String, Totals>,
});
stored_struct!(Totals for model::UsageTotals {
    memory_mb_seconds: f64,
    vcore_seconds: f64,
    gpu_seconds: f64,
    jobs: u64,
    warm_jobs: u64,
    wait_seconds: f64,
    longest_wait_seconds: f64,
});
stored_struct!(WorkerTime for model::WorkerTime { worker_seconds: f64, idle_worker_seconds: f64 });

/// What is kept of a stopped pool once its journal has been removed.
#[derive(Serialize, Deserialize)]
pub(crate) struct UsageFile(Usage);

impl From<&history::Usage> for UsageFile {
    fn from(usage: &history::Usage) -> Self {
        Self(Usage::store(usage))
    }
}

impl From<UsageFile> for history::Usage {
    fn from(UsageFile(usage): UsageFile) -> Self {
        usage.load()
    }
}
