//! The flags that describe a job.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::values::{amount, duration, megabytes, named, pair};
use crate::model::{Batch, GPU, Host, IfExists, Input, JobId, JobSpec, MapReduce, Tasks};

#[derive(Args, Default)]
pub(in crate::cli) struct JobFlags {
    /// A queue of the pool, by its name or its full path
    #[arg(long)]
    queue: Option<String>,
    /// Higher goes first within the queue
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Tags to find the job by
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tags: Vec<String>,
    /// A name to show in lists
    #[arg(long)]
    name: Option<String>,
    /// The shape of container to run in
    #[arg(long)]
    profile: Option<String>,
    /// Run the command N times, each with its own MITTEN_TASK_INDEX
    #[arg(long, value_name = "N")]
    tasks: Option<u32>,
    /// Memory to book for each task: megabytes, or a size such as 2g
    #[arg(long, value_name = "MB", value_parser = megabytes)]
    memory: Option<u32>,
    /// Vcores to book for each task
    #[arg(long, value_name = "N")]
    vcores: Option<u32>,
    /// GPUs to book for each task, which finds them in CUDA_VISIBLE_DEVICES
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Any other resource to book for each task, by YARN's name
    #[arg(long = "resource", value_name = "NAME=N", value_parser = amount)]
    resources: Vec<(String, u32)>,
    /// Hosts to prefer
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    hosts: Vec<String>,
    /// Run on those hosts only
    #[arg(long)]
    strict: bool,
    /// Set a variable for the tasks
    #[arg(long, value_name = "K=V", value_parser = pair)]
    env: Vec<(String, String)>,
    /// Put a file or a folder in each task's folder: one of this machine, or a URL on the cluster
    #[arg(long = "file", value_name = "PATH[#NAME]")]
    pub(in crate::cli) files: Vec<String>,
    /// Like --file, but for a tar, tar.gz or zip, which is unpacked
    #[arg(long = "archive", value_name = "PATH[#NAME]")]
    pub(in crate::cli) archives: Vec<String>,
    /// One task for each file on the cluster that matches, with its bytes on stdin; it may be repeated
    #[arg(long, value_name = "GLOB", conflicts_with = "tasks")]
    input: Vec<String>,
    /// Give each task several input files: `all`, a count, or as many as fit in a size such as 256m
    #[arg(long, value_name = "all|N|SIZE")]
    batch: Option<Batch>,
    /// One task for each line of a file on this machine, with the line as its last argument
    #[arg(long, value_name = "FILE", conflicts_with_all = ["tasks", "input"])]
    pub(in crate::cli) each_line: Option<PathBuf>,
    /// A new folder on the cluster, for what the tasks write under MITTEN_OUTPUT
    #[arg(long, value_name = "DIR")]
    output: Option<String>,
    /// What to do if that folder is there already [default: fail]
    #[arg(long, value_name = "fail|replace|skip", value_parser = named::<IfExists>)]
    if_exists: Option<IfExists>,
    /// Start only once these jobs have succeeded, and fail if one of them does not
    #[arg(long, value_name = "JOB", value_delimiter = ',')]
    after: Vec<JobId>,
    /// Start a second attempt beside a task that is far slower than the others
    #[arg(long)]
    speculative: bool,
    /// Try a failed task again, up to N times
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Stop an attempt after this long: seconds, or a duration such as 10m or 01:30:00
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Run the other tasks even after one has failed
    #[arg(long)]
    keep_going: bool,
    /// Run at most N tasks at once
    #[arg(long, value_name = "N")]
    max_parallel: Option<u32>,
    /// With the same key, the same job is submitted only once
    #[arg(long, value_name = "KEY")]
    pub(in crate::cli) idempotency_key: Option<String>,
}

impl JobFlags {
    /// The job with the flags that were given put over its own fields.
    pub(in crate::cli) fn apply(&self, job: JobSpec) -> JobSpec {
        let hosts = self.hosts.iter().filter(|host| !host.trim().is_empty()).map(|host| Host::new(host));
        let gpus = self.gpus.map(|count| (GPU.to_owned(), count));
        JobSpec {
            queue: self.queue.clone().or(job.queue),
            priority: self.priority.or(job.priority),
            tags: if self.tags.is_empty() { job.tags } else { self.tags.clone() },
            name: self.name.clone().or(job.name),
            profile: self.profile.clone().or(job.profile),
            tasks: self.tasks.map_or(job.tasks, Tasks::Count),
            memory_mb: self.memory.or(job.memory_mb),
            vcores: self.vcores.or(job.vcores),
            resources: job.resources.into_iter().chain(self.resources.clone()).chain(gpus).collect(),
            hosts: if self.hosts.is_empty() { job.hosts } else { hosts.collect() },
            strict: self.strict || job.strict,
            env: job.env.into_iter().chain(self.env.clone()).collect(),
            retries: self.retries.or(job.retries),
            speculative: self.speculative || job.speculative,
            input: Input::of(self.input.clone()).or(job.input),
            batch: self.batch.or(job.batch),
            if_exists: self.if_exists.or(job.if_exists),
            after: job.after.into_iter().chain(self.after.iter().map(JobId::to_string)).collect(),
            output: self.output.clone().or(job.output),
            timeout_s: self.timeout.map(|timeout| timeout.as_secs_f64()).or(job.timeout_s),
            keep_going: self.keep_going || job.keep_going,
            max_parallel: self.max_parallel.or(job.max_parallel),
            ..job
        }
    }
}

#[derive(Args)]
pub(in crate::cli) struct Parameters {
    /// Fill one of the job file's parameters
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = pair)]
    pub(in crate::cli) values: Vec<(String, String)>,
}

#[derive(Args)]
pub(in crate::cli) struct MapReduceFlags {
    /// A shell command that turns lines of input into lines of a key, a tab and a value
    #[arg(long, value_name = "CMD", requires_all = ["input", "output"], conflicts_with_all = ["tasks", "each_line"])]
    mapper: String,
    /// A shell command that sums up one map's lines, which it gets grouped by key
    #[arg(long, value_name = "CMD")]
    combiner: Option<String>,
    /// A shell command that gets all lines of its keys, sorted by key [default: the sorted lines are the output]
    #[arg(long, value_name = "CMD")]
    reducer: Option<String>,
    /// How many reducers, and so output files; with 0, each map's lines are output unsorted [default: 1]
    #[arg(long, value_name = "N")]
    reducers: Option<u32>,
    /// The input of one map: megabytes, or a size such as 1g [default: a block]
    #[arg(long, value_name = "MB", value_parser = megabytes)]
    split_size: Option<u32>,
}

impl From<MapReduceFlags> for JobSpec {
    fn from(MapReduceFlags { mapper, combiner, reducer, reducers, split_size }: MapReduceFlags) -> Self {
        let steps = MapReduce { mapper, combiner, reducer, reducers, split_mb: split_size, ..MapReduce::default() };
        Self { mapreduce: Some(steps.into()), ..Self::default() }
    }
}

/// The flags of a job that make sense for a YARN application. Each takes the place of what the application says.
#[derive(Args)]
pub(in crate::cli) struct WithFlags {
    /// A queue of the pool, by its name or its full path
    #[arg(long)]
    queue: Option<String>,
    /// Higher goes first within the queue
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Tags to find the jobs by
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tags: Option<Vec<String>>,
    /// A name to show in lists
    #[arg(long)]
    name: Option<String>,
    /// The shape of worker to run in
    #[arg(long)]
    profile: Option<String>,
    /// Set a variable in every container
    #[arg(long, value_name = "K=V", value_parser = variable)]
    pub(in crate::cli) env: Vec<(String, String)>,
    /// Start a failed ApplicationMaster again, up to N times
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Stop an attempt of an ApplicationMaster after this long: seconds, or a duration such as 10m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

impl WithFlags {
    /// Returns the flags that were given, as fields of a job's JSON.
    pub(in crate::cli) fn job_fields(&self) -> serde_json::Value {
        let Self { queue, priority, tags, name, profile, retries, timeout, .. } = self;
        let mut fields = serde_json::json!({
            "queue": queue, "priority": priority, "tags": tags, "name": name, "profile": profile, "retries": retries,
            "timeout_s": timeout.map(|timeout| timeout.as_secs_f64()),
        });
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        fields
    }
}

/// The name must be one that a shell accepts, since a shell sets a container's variables.
fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = pair(text)?;
    let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    match is_plain && !name.starts_with(|letter: char| letter.is_ascii_digit()) {
        true => Ok((name, value)),
        false => Err(format!("{name:?} cannot name a variable of a shell")),
    }
}
