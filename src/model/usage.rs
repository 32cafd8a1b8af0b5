//! The question of who has used a pool, and its answer.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Time, UsageKey};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct UsageFilter {
    /// What to sum by. The default is `user`.
    #[param(inline)]
    pub(crate) by: Option<UsageKey>,
    /// Usage is counted from the start of the hour that has this time.
    pub(crate) since: Option<Time>,
    /// Usage is counted for the hours that begin before this time.
    pub(crate) until: Option<Time>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Usage)]
pub(crate) struct UsageReport {
    pub(crate) by: UsageKey,
    /// The start of the first hour that has any usage. Null if none has.
    pub(crate) since: Option<Time>,
    /// The end of the last such hour.
    pub(crate) until: Option<Time>,
    /// The row with the most vcore seconds comes first.
    pub(crate) rows: Vec<UsageRow>,
    /// The usage of the whole pool. This row's name is empty.
    pub(crate) total: UsageRow,
    #[serde(flatten)]
    pub(crate) workers: WorkerTime,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct UsageRow {
    /// The name `*` sums up all names that are past a bound, and an empty name stands for the jobs that have no tag.
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) totals: UsageTotals,
    /// Null if no job has started.
    pub(crate) mean_wait_seconds: Option<f64>,
    /// From 0 to 1, or null if no job has started.
    pub(crate) warm_share: Option<f64>,
}

/// What attempts have booked for how long, and how the jobs started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct UsageTotals {
    pub(crate) memory_mb_seconds: f64,
    pub(crate) vcore_seconds: f64,
    pub(crate) gpu_seconds: f64,
    /// The jobs that have started.
    pub(crate) jobs: u64,
    pub(crate) warm_jobs: u64,
    /// The time from each job's submission to its first launch, summed.
    pub(crate) wait_seconds: f64,
    pub(crate) longest_wait_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct WorkerTime {
    pub(crate) worker_seconds: f64,
    /// The part of the workers' time in which a worker ran nothing, and kept nothing for a job.
    pub(crate) idle_worker_seconds: f64,
}

impl UsageRow {
    pub(crate) fn new(name: &str, totals: UsageTotals) -> Self {
        let per_job = |sum: f64| (totals.jobs > 0).then(|| sum / totals.jobs as f64);
        let (mean_wait_seconds, warm_share) = (per_job(totals.wait_seconds), per_job(totals.warm_jobs as f64));
        Self { name: name.into(), totals, mean_wait_seconds, warm_share }
    }
}

impl UsageTotals {
    pub(crate) fn add(&mut self, other: &Self) {
        self.memory_mb_seconds += other.memory_mb_seconds;
        self.vcore_seconds += other.vcore_seconds;
        self.gpu_seconds += other.gpu_seconds;
        self.jobs += other.jobs;
        self.warm_jobs += other.warm_jobs;
        self.wait_seconds += other.wait_seconds;
        self.longest_wait_seconds = self.longest_wait_seconds.max(other.longest_wait_seconds);
    }
}

impl WorkerTime {
    pub(crate) fn add(&mut self, other: Self) {
        self.worker_seconds += other.worker_seconds;
        self.idle_worker_seconds += other.idle_worker_seconds;
    }
}
