//! A job as its user describes it, and the checks that need no knowledge of the pool.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::json::{self, Scalar};
use super::{Batch, FileSpec, Host, IfExists, Input, JobId, KeepWarm, Leader, MapReduce, Rack};

pub(super) const MAX_TASKS: u32 = 1_000_000;
pub(crate) const MAX_RETRIES: u32 = 100;
const MAX_TAGS: usize = 32;
const MAX_LABEL_BYTES: usize = 256;
const MAX_PLACES: usize = 1000;
const MAX_TIMEOUT_S: f64 = 366.0 * 24.0 * 3600.0;
/// Linux refuses to start a program with a longer argument or variable.
const MAX_WORD_BYTES: usize = 128 * 1024 - 1;

/// What is wrong with one field of a request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub(crate) struct FieldError {
    pub(crate) field: String,
    pub(crate) problem: String,
}

impl FieldError {
    pub(crate) fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }
}

/// A job, or one of its stages. It needs one of `command`, `stages` and `mapreduce`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
#[schema(examples(json!({"command": "echo $MITTEN_TASK_INDEX", "tasks": 2})))]
pub(crate) struct JobSpec {
    #[serde(default)]
    pub(crate) command: Command,
    #[serde(default)]
    pub(crate) tasks: Tasks,
    pub(crate) name: Option<String>,
    pub(crate) queue: Option<String>,
    #[serde(default, deserialize_with = "json::whole")]
    pub(crate) priority: Option<i32>,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
    pub(crate) profile: Option<String>,
    #[serde(default, deserialize_with = "json::whole")]
    pub(crate) memory_mb: Option<u32>,
    #[serde(default, deserialize_with = "json::whole")]
    pub(crate) vcores: Option<u32>,
    /// What each task books beside memory and vcores, by YARN's names.
    #[serde(default, deserialize_with = "json::whole_by_name", skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) resources: BTreeMap<String, u32>,
    #[serde(default)]
    pub(crate) hosts: Vec<Host>,
    #[serde(default)]
    pub(crate) racks: Vec<Rack>,
    #[serde(default)]
    pub(crate) strict: bool,
    #[serde(default, deserialize_with = "json::variables")]
    #[schema(value_type = BTreeMap<String, Scalar>)]
    pub(crate) env: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "json::whole")]
    pub(crate) retries: Option<u32>,
    pub(crate) timeout_s: Option<f64>,
    #[serde(default)]
    pub(crate) keep_going: bool,
    #[serde(default, deserialize_with = "json::whole")]
    pub(crate) max_parallel: Option<u32>,
    #[serde(default)]
    pub(crate) speculative: bool,
    #[serde(default)]
    pub(crate) files: Vec<FileSpec>,
    pub(crate) input: Option<Input>,
    /// How many of the input's files one task takes: `all`, a count, or a size such as `256m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Scalar>)]
    pub(crate) batch: Option<Batch>,
    pub(crate) output: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) if_exists: Option<IfExists>,
    pub(crate) mapreduce: Option<Box<MapReduce>>,
    /// A stage is described as a job is.
    #[serde(default)]
    #[schema(no_recursion)]
    pub(crate) stages: Vec<JobSpec>,
    /// What must succeed first: for a stage the names of other stages, and for a job the ids of other jobs.
    #[serde(default)]
    pub(crate) after: Vec<String>,
    /// The name of the stage that runs when all others have ended, whatever their result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) finally: Option<String>,
    /// If this is set, the tasks run until they are stopped, and the job is killed unless its lease is renewed this
    /// often.
    #[serde(default)]
    pub(crate) lease_s: Option<f64>,
    #[serde(default)]
    pub(crate) keep_warm: Option<Box<KeepWarm>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) leader: Option<Leader>,
    /// An id that `new-application` has reserved, for a job with a `leader`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<JobId>,
    /// Whose job it is. Only an admin may name another than themselves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<String>,
}

/// The body of `PATCH /v1/jobs/{id}`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct JobChange {
    #[serde(default, deserialize_with = "json::whole")]
    pub(crate) priority: Option<i32>,
    pub(crate) queue: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
pub(crate) enum Command {
    /// A script, which is run by `sh -c`.
    Shell(String),
    /// A program and its arguments, run as they are.
    #[schema(value_type = Vec<Scalar>)]
    Words(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub(crate) enum Tasks {
    Count(u32),
    Each(Vec<TaskSpec>),
}

/// How one task differs from its job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object with `args`, `env` or `hosts`")]
pub(crate) struct TaskSpec {
    #[serde(deserialize_with = "json::words")]
    #[schema(value_type = Vec<Scalar>)]
    pub(crate) args: Vec<String>,
    #[serde(deserialize_with = "json::variables")]
    #[schema(value_type = BTreeMap<String, Scalar>)]
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) hosts: Vec<Host>,
}

impl JobSpec {
    /// Tidies the job, completes its stages, and refuses what no pool could run.
    pub(crate) fn validated(self) -> Result<Self, FieldError> {
        require(self.after.len() <= MAX_PLACES, "after", format_args!("names more than {MAX_PLACES} jobs"))?;
        for id in &self.after {
            require(id.parse::<JobId>().is_ok(), "after", format_args!("{id:.100?} is not the id of a job"))?;
        }
        require(self.after.is_empty() || self.lease_s.is_none(), "after", "does not go with `lease_s`")?;
        require(self.id.is_none() || self.leader.is_some(), "id", "is for a job with a `leader`")?;
        for (index, stage) in self.stages.iter().enumerate() {
            let is_bare = stage.leader.is_none() && stage.id.is_none() && stage.user.is_none();
            require(is_bare, &format!("stages[{index}]"), "`leader`, `id` and `user` are for a job, not for a stage")?;
        }
        self.check_leader()?;
        self.checked()
    }

    pub(super) fn checked(mut self) -> Result<Self, FieldError> {
        self.check_files()?;
        self.check_lease_and_warmth()?;
        match &self.mapreduce {
            _ if !self.stages.is_empty() => self.check_stages()?,
            Some(steps) => self.check_mapreduce(steps)?,
            None => self.command.check()?,
        }
        self.check_data()?;
        self.check_finally()?;
        require(
            self.input.is_none() || self.tasks == Tasks::default(),
            "tasks",
            "does not go with `input`, which makes them",
        )?;
        let count = self.tasks.count();
        let is_in_range = (1..=MAX_TASKS).contains(&count) || self.lease_s.is_some();
        require(is_in_range, "tasks", format_args!("a job has 1 to {MAX_TASKS}, not {count}"))?;
        require(self.retries <= Some(MAX_RETRIES), "retries", format_args!("must be at most {MAX_RETRIES}"))?;
        require(self.memory_mb != Some(0), "memory_mb", "must be at least 1")?;
        require(self.vcores != Some(0), "vcores", "must be at least 1")?;
        require(self.resources.len() <= MAX_TAGS, "resources", "has more kinds than a pool can have")?;
        self.resources.keys().try_for_each(|name| check_label("resources", name))?;
        require(self.max_parallel != Some(0), "max_parallel", "must be at least 1")?;
        let timeout_is_sane = self.timeout_s.is_none_or(|seconds| seconds > 0.0 && seconds <= MAX_TIMEOUT_S);
        require(timeout_is_sane, "timeout_s", "must be above 0 and at most a year")?;
        check_env("env", &self.env)?;
        check_hosts("hosts", &self.hosts)?;
        require(self.racks.len() <= MAX_PLACES, "racks", format_args!("has more than {MAX_PLACES} entries"))?;
        for (index, task) in self.tasks.listed().iter().enumerate() {
            let check = task.args.iter().try_for_each(|word| check_word("args", word));
            check
                .and_then(|()| check_env("env", &task.env))
                .and_then(|()| check_hosts("hosts", &task.hosts))
                .map_err(|error| FieldError::new(format!("tasks[{index}].{}", error.field), error.problem))?;
        }
        let names_a_place = !self.hosts.is_empty()
            || !self.racks.is_empty()
            || self.input.is_some()
            || !self.stages.is_empty()
            || self.tasks.listed().iter().any(|task| !task.hosts.is_empty());
        require(names_a_place || !self.strict, "strict", "needs `hosts` or `racks`")?;
        self.name.iter().try_for_each(|name| check_label("name", name))?;
        self.tags = tidy_tags(&self.tags)?;
        Ok(self)
    }

    fn check_data(&self) -> Result<(), FieldError> {
        let globs = self.input.as_ref().map_or(&[][..], Input::globs);
        require(globs.len() <= MAX_PLACES, "input", format_args!("has more than {MAX_PLACES} globs"))?;
        for (field, text) in globs.iter().map(|glob| ("input", glob)).chain(Some("output").zip(self.output.as_ref())) {
            require(!text.is_empty(), field, "is empty").and(check_word(field, text))?;
        }
        require(self.batch.is_none() || self.input.is_some(), "batch", "needs `input`")?;
        require(self.batch.is_none() || self.mapreduce.is_none(), "batch", "does not go with `mapreduce`")?;
        let has_output = self.stages.iter().chain([self]).any(|stage| stage.output.is_some());
        require(self.if_exists.is_none() || has_output, "if_exists", "needs `output`")
    }
}

impl Tasks {
    pub(crate) fn count(&self) -> u32 {
        match self {
            Self::Count(count) => *count,
            Self::Each(tasks) => tasks.len().try_into().unwrap_or(u32::MAX),
        }
    }

    /// The list is empty if the tasks are given as a count.
    pub(crate) fn listed(&self) -> &[TaskSpec] {
        match self {
            Self::Count(_) => &[],
            Self::Each(tasks) => tasks,
        }
    }
}

impl Command {
    pub(super) fn words(&self) -> &[String] {
        match self {
            Self::Shell(script) => std::slice::from_ref(script),
            Self::Words(words) => words,
        }
    }

    fn check(&self) -> Result<(), FieldError> {
        let is_blank = match self {
            Self::Shell(script) => script.trim().is_empty(),
            Self::Words(words) => words.first().is_none_or(String::is_empty),
        };
        require(!is_blank, "command", "is empty or missing")?;
        self.words().iter().try_for_each(|word| check_word("command", word))
    }
}

pub(super) fn require(holds: bool, field: &str, problem: impl fmt::Display) -> Result<(), FieldError> {
    if holds { Ok(()) } else { Err(FieldError::new(field, problem.to_string())) }
}

pub(crate) fn check_word(field: &str, word: &str) -> Result<(), FieldError> {
    require(!word.contains('\0'), field, "holds a NUL character")?;
    require(word.len() <= MAX_WORD_BYTES, field, "holds a string of 128 KiB or more, which Linux cannot pass on")
}

fn check_env(field: &str, env: &BTreeMap<String, String>) -> Result<(), FieldError> {
    env.iter().try_for_each(|(name, value)| {
        require(!name.is_empty() && !name.contains('='), field, format_args!("{name:?} cannot name a variable"))?;
        check_word(field, &format!("{name}={value}"))
    })
}

pub(super) fn check_hosts(field: &str, hosts: &[Host]) -> Result<(), FieldError> {
    require(hosts.len() <= MAX_PLACES, field, format_args!("has more than {MAX_PLACES} entries"))?;
    hosts.iter().try_for_each(|host| {
        require(!host.as_str().is_empty(), field, "holds an empty name")?;
        check_label(field, host.as_str())
    })
}

pub(super) fn check_label(field: &str, label: &str) -> Result<(), FieldError> {
    require(label.len() <= MAX_LABEL_BYTES, field, format_args!("is limited to {MAX_LABEL_BYTES} bytes"))
}

fn tidy_tags(tags: &[String]) -> Result<Vec<String>, FieldError> {
    let mut tidy: Vec<String> = Vec::new();
    for tag in tags.iter().map(|tag| tag.trim()).filter(|tag| !tag.is_empty()) {
        check_label("tags", tag)?;
        if !tidy.iter().any(|known| known == tag) {
            tidy.push(tag.to_owned());
        }
        require(tidy.len() <= MAX_TAGS, "tags", format_args!("a job has at most {MAX_TAGS}"))?;
    }
    Ok(tidy)
}

impl Default for Command {
    fn default() -> Self {
        Self::Words(Vec::new())
    }
}

impl Default for Tasks {
    fn default() -> Self {
        Self::Count(1)
    }
}
