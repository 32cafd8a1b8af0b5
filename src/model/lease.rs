//! Tasks that run until they are stopped, and processes that are kept warm between tasks.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::{check_hosts, require};
use super::{FieldError, Host, JobSpec, Status};

const MAX_LEASED_TASKS: u32 = 10_000;
const MAX_SECONDS: f64 = 24.0 * 3600.0;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const MAX_FAILURE_BYTES: usize = 8 << 10;
const DEFAULT_WARM_SECONDS: f64 = 600.0;

/// The command takes its tasks from standard input, and is kept for later jobs of the same user, command,
/// variables, files and size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object, perhaps with `message`, `for_s` and `task_files`")]
pub(crate) struct KeepWarm {
    /// What the process is told with each task. No reply shows it.
    pub(crate) message: String,
    /// How long the process waits for its next task.
    pub(crate) for_s: Option<f64>,
    /// The names of those of the job's `files` that a process is given with each task, and loses after it. Jobs that
    /// differ only in these share their processes.
    pub(crate) task_files: Vec<String>,
}

/// The body of `PUT /v1/jobs/{id}/lease`.
#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `tasks`")]
pub(crate) struct LeaseRenewal {
    /// How many tasks are wanted. Lowering it stops none.
    pub(crate) tasks: u32,
    /// Where the tasks that start from now on prefer to run. By default, on the job's `hosts`.
    #[serde(default)]
    pub(crate) hosts: Vec<Host>,
    /// Attempts to stop, at no cost to their tasks.
    #[serde(default)]
    pub(crate) stop: Vec<AttemptName>,
    /// A status that replaces the job's.
    pub(crate) status: Option<Status>,
    /// If this is given, the lease is given back, and the job fails.
    pub(crate) failure: Option<HolderFailure>,
}

/// How the work that a lease was held for has failed.
#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `reason` and `exit_code`")]
pub(crate) struct HolderFailure {
    /// The reason, which any user of the pool may read.
    pub(crate) reason: String,
    pub(crate) exit_code: u8,
    /// The holder's last words. They are shown only to those who may read the job's logs.
    #[serde(default)]
    pub(crate) stderr_tail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `task` and `attempt`")]
pub(crate) struct AttemptName {
    pub(crate) task: u32,
    pub(crate) attempt: u32,
}

impl KeepWarm {
    pub(crate) fn is_of_one_task(&self, file: &str) -> bool {
        self.task_files.iter().any(|name| name == file)
    }

    pub(crate) fn duration(&self) -> Duration {
        Duration::try_from_secs_f64(self.for_s.unwrap_or(DEFAULT_WARM_SECONDS)).unwrap_or_default()
    }
}

impl LeaseRenewal {
    pub(crate) fn check(&self) -> Result<(), FieldError> {
        check_count(self.tasks)?;
        require(self.stop.len() <= MAX_LEASED_TASKS as usize, "stop", "has more entries than a job has tasks")?;
        if let Some(status) = &self.status {
            status.check()?;
            require(status.result.is_none(), "status.result", "is for a job with a `leader`: use `failure`")?;
        }
        if let Some(HolderFailure { reason, exit_code, stderr_tail }) = &self.failure {
            require(*exit_code != 0, "failure.exit_code", "must be from 1 to 255")?;
            require(reason.len() + stderr_tail.len() <= MAX_FAILURE_BYTES, "failure", "is limited to 8 KiB")?;
        }
        check_hosts("hosts", &self.hosts)
    }
}

impl JobSpec {
    pub(super) fn check_lease_and_warmth(&self) -> Result<(), FieldError> {
        let refuse = |field: &str, others: &[(&str, bool)]| {
            others
                .iter()
                .try_for_each(|(other, is_set)| require(!is_set, field, format_args!("does not go with {other}")))
        };
        let tasks_differ = [
            ("`stages`", !self.stages.is_empty()),
            ("`input`", self.input.is_some()),
            ("`output`", self.output.is_some()),
            ("a list of `tasks`", !self.tasks.listed().is_empty()),
        ];
        if let Some(seconds) = self.lease_s {
            require((1.0..=MAX_SECONDS).contains(&seconds), "lease_s", "must be from a second to a day")?;
            refuse("lease_s", &tasks_differ)?;
            refuse("lease_s", &[("`speculative`", self.speculative), ("`max_parallel`", self.max_parallel.is_some())])?;
            refuse("lease_s", &[("`keep_going`", self.keep_going)])?;
            check_count(self.tasks.count())?;
        }
        if let Some(KeepWarm { message, for_s, task_files }) = self.keep_warm.as_deref() {
            refuse("keep_warm", &tasks_differ)?;
            require(message.len() <= MAX_MESSAGE_BYTES, "keep_warm.message", "is limited to 1 MiB")?;
            let is_sane = for_s.is_none_or(|seconds| (0.0..=MAX_SECONDS).contains(&seconds));
            require(is_sane, "keep_warm.for_s", "must be from 0 to a day")?;
            require(task_files.len() <= self.files.len(), "keep_warm.task_files", "has more names than `files`")?;
            for name in task_files {
                let is_known = self.files.iter().any(|file| file.name == *name);
                require(is_known, "keep_warm.task_files", format_args!("none of `files` is called {name:?}"))?;
            }
        }
        Ok(())
    }
}

fn check_count(tasks: u32) -> Result<(), FieldError> {
    require(tasks <= MAX_LEASED_TASKS, "tasks", format_args!("a job with a lease has at most {MAX_LEASED_TASKS}"))
}
