//! The API's replies.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AttemptState, Command, Host, JobId, Locality, PoolState, ProviderKind, QueueState, Rack, Resources};
use super::{Leader, SpanView, State, Status, Time, WaitReason, WorkerState};

/// The name of a job's only stage.
pub(crate) const MAIN_STAGE: &str = "main";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Job)]
pub(crate) struct JobView {
    pub(crate) id: JobId,
    pub(crate) name: Option<String>,
    pub(crate) user: String,
    pub(crate) state: State,
    pub(crate) exit_code: Option<i32>,
    pub(crate) queue: String,
    pub(crate) priority: i32,
    pub(crate) tags: Vec<String>,
    pub(crate) command: Command,
    pub(crate) profile: String,
    #[serde(flatten)]
    pub(crate) size: Resources,
    /// Names only: the values may be secrets.
    pub(crate) env: Vec<String>,
    pub(crate) progress: Progress,
    pub(crate) locality: LocalityCounts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) failure: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waiting: Option<Waiting>,
    /// The job's stages. The list is empty if it has only the main one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) stages: Vec<StageView>,
    /// The counters, by group and name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) counters: BTreeMap<String, BTreeMap<String, i64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) leader: Option<Leader>,
    /// What a task has last published. Its `message` and `details` are only for those who may read the logs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) status: Option<Status>,
    #[serde(rename = "speculative", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_speculative: bool,
    /// What is likely to be a mistake, though the job did not fail for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) warnings: Vec<String>,
    pub(crate) output_truncated: bool,
    /// False if the job had to wait for a new worker. Null until the job starts.
    pub(crate) started_warm: Option<bool>,
    pub(crate) submitted_at: Time,
    pub(crate) started_at: Option<Time>,
    pub(crate) ended_at: Option<Time>,
}

impl JobView {
    /// Whether the job has several tasks, or may come to have.
    pub(crate) fn has_many_tasks(&self) -> bool {
        self.progress.total > 1 || !self.stages.is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Stage)]
pub(crate) struct StageView {
    pub(crate) name: String,
    pub(crate) after: Vec<String>,
    pub(crate) state: State,
    pub(crate) progress: Progress,
    /// The size of each of the stage's tasks. A master of an earlier release leaves it out.
    #[serde(flatten)]
    pub(crate) size: Option<Resources>,
}

/// A job's or a stage's tasks, counted by state.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Progress {
    pub(crate) total: u32,
    pub(crate) pending: u32,
    pub(crate) running: u32,
    pub(crate) succeeded: u32,
    pub(crate) failed: u32,
    pub(crate) killed: u32,
}

impl Progress {
    pub(crate) fn of_pending(total: u32) -> Self {
        Self { total, pending: total, ..Self::default() }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            total: self.total + other.total,
            pending: self.pending + other.pending,
            running: self.running + other.running,
            succeeded: self.succeeded + other.succeeded,
            failed: self.failed + other.failed,
            killed: self.killed + other.killed,
        }
    }

    pub(crate) fn count_of(&mut self, state: State) -> &mut u32 {
        match state {
            State::Pending => &mut self.pending,
            State::Running => &mut self.running,
            State::Succeeded => &mut self.succeeded,
            State::Failed => &mut self.failed,
            State::Killed => &mut self.killed,
        }
    }
}

/// The attempts of tasks that have a preference, counted by where they ran.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct LocalityCounts {
    pub(crate) host: u32,
    pub(crate) rack: u32,
    pub(crate) any: u32,
}

impl LocalityCounts {
    pub(crate) fn add(&mut self, locality: Option<Locality>) {
        match locality {
            Some(Locality::Host) => self.host += 1,
            Some(Locality::Rack) => self.rack += 1,
            Some(Locality::Any) => self.any += 1,
            None => {}
        }
    }
}

/// Why a job failed. Only `reason` is set when no task is to blame.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Failure {
    pub(crate) reason: String,
    pub(crate) stage: Option<String>,
    pub(crate) task: Option<u32>,
    /// The input of the task that failed, as the list of tasks shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) input: Option<String>,
    pub(crate) host: Option<Host>,
    pub(crate) stderr_tail: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Waiting {
    pub(crate) reason: WaitReason,
    pub(crate) detail: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Task)]
pub(crate) struct TaskView {
    pub(crate) stage: String,
    pub(crate) index: u32,
    pub(crate) state: State,
    pub(crate) exit_code: Option<i32>,
    /// Its file, or its own arguments. Only those who may read the job's logs are shown this and `status`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) input: Option<String>,
    /// The task's last `reporter:status:` line, while it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) status: Option<String>,
    pub(crate) attempts: Vec<AttemptView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Attempt)]
pub(crate) struct AttemptView {
    pub(crate) number: u32,
    pub(crate) worker: String,
    pub(crate) host: Host,
    pub(crate) locality: Option<Locality>,
    pub(crate) state: AttemptState,
    pub(crate) exit_code: Option<i32>,
    pub(crate) reason: Option<String>,
    pub(crate) peak_memory_mb: Option<u32>,
    pub(crate) started_at: Time,
    pub(crate) ended_at: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Worker)]
pub(crate) struct WorkerView {
    pub(crate) id: String,
    pub(crate) host: Host,
    pub(crate) rack: Rack,
    pub(crate) profile: String,
    pub(crate) state: WorkerState,
    pub(crate) used: Resources,
    #[serde(default)]
    pub(crate) running_tasks: usize,
    /// The memory of the processes that the worker keeps warm. It is not part of `used`, and is given up to any task
    /// that needs it.
    #[serde(default)]
    pub(crate) warm_memory_mb: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Pool)]
pub(crate) struct PoolView {
    pub(crate) name: String,
    pub(crate) state: PoolState,
    pub(crate) provider: ProviderKind,
    pub(crate) url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) application_id: Option<String>,
    /// The pool's owner.
    pub(crate) user: String,
    /// The user whose token made the request.
    pub(crate) caller: Option<String>,
    /// The file system of a path that has no scheme. Null if that is the one that the nodes have mounted.
    pub(crate) file_system: Option<String>,
    pub(crate) version: String,
    pub(crate) started_at: Time,
    pub(crate) unfinished_jobs: usize,
    pub(crate) profiles: Vec<ProfileView>,
    #[serde(default)]
    pub(crate) drained_hosts: Vec<Host>,
    /// The `-D` values in force, by key. Only an admin is shown them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) overrides: Option<BTreeMap<String, String>>,
    /// Only a pool on a Kerberized cluster has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) delegation: Option<DelegationView>,
}

/// The tokens with which a pool uses its cluster.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Delegation)]
pub(crate) struct DelegationView {
    pub(crate) expires_at: Time,
    /// Null unless the tokens are near their end.
    pub(crate) warning: Option<String>,
}

impl PoolView {
    /// Whether this is a local pool that has only to exit, so that the next one may start now.
    pub(crate) fn is_making_way(&self) -> bool {
        self.provider == ProviderKind::Local && self.state == PoolState::Stopping && self.unfinished_jobs == 0
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Profile)]
pub(crate) struct ProfileView {
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) size: Resources,
    pub(crate) min_workers: usize,
    pub(crate) max_workers: usize,
    pub(crate) min_idle_workers: usize,
    /// The workers that are asked for or starting.
    pub(crate) coming_workers: usize,
    pub(crate) busy_workers: usize,
    pub(crate) idle_workers: usize,
}

/// A queue as it is configured. Capacities are in percent of the pool.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct QueueSummary {
    pub(crate) path: String,
    pub(crate) absolute_capacity: f64,
    pub(crate) absolute_maximum_capacity: f64,
    pub(crate) state: QueueState,
    pub(crate) ordering_policy: String,
    pub(crate) backoff: BackoffSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub(crate) struct BackoffSettings {
    pub(crate) enabled: bool,
    pub(crate) interval_ms: u64,
    pub(crate) missed_threshold: u32,
}

/// A queue at work. A parent's figures include its children's.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Queue)]
pub(crate) struct QueueView {
    #[serde(flatten)]
    pub(crate) summary: QueueSummary,
    pub(crate) used: Resources,
    /// In percent of the pool's maximum size, by the resource and profile of which it has the most.
    #[serde(default)]
    pub(crate) absolute_used_capacity: f64,
    pub(crate) unfinished_jobs: u32,
    pub(crate) pending_tasks: u64,
    pub(crate) jobs_in_backoff: Vec<JobId>,
}

/// Declares a page of a list: its items, and the cursor of the next page if there is one.
macro_rules! lists {
    ($($name:ident { $field:ident: $item:ident })+) => {$(
        #[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
        pub(crate) struct $name {
            pub(crate) $field: Vec<$item>,
            pub(crate) next: Option<String>,
        }
    )+};
}

lists! {
    JobList { jobs: JobView }
    TaskList { tasks: TaskView }
    WorkerList { workers: WorkerView }
    QueueList { queues: QueueView }
    SpanList { spans: SpanView }
}

/// An RFC 9457 problem document.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Problem {
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) title: String,
    pub(crate) status: u16,
    pub(crate) detail: String,
}

impl Problem {
    pub(crate) const CONTENT_TYPE: &str = "application/problem+json";

    pub(crate) fn new(status: hyper::StatusCode, detail: String) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self { kind: "about:blank".into(), title, status: status.as_u16(), detail }
    }
}
