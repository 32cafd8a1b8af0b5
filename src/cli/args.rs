//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use crate::model::{Host, JobId, JobSpec, MapReduce, ProviderKind, State, Stream, Tasks};

/// Runs job after job in warm YARN containers.
#[derive(Parser)]
#[command(name = "mitten", version)]
#[command(after_help = "Examples:
  mitten pool start --queue etl
  mitten run -- hostname
  mitten run --tasks 100 -- sh -c 'gzip -t part-$MITTEN_TASK_INDEX.gz'
  mitten pool stop")]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
    #[command(flatten)]
    pub(super) global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub(super) struct Global {
    /// The pool's name [default: default]
    #[arg(long, global = true, env = "MITTEN_POOL", value_name = "NAME")]
    pub(super) pool: Option<String>,
    /// The folder of the pool's mitten-site.xml and capacity-scheduler.xml [env: MITTEN_CONF_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    pub(super) conf: Option<PathBuf>,
    /// Set a configuration key, over what the files say
    #[arg(short = 'D', global = true, value_name = "KEY=VALUE", value_parser = pair)]
    pub(super) define: Vec<(String, String)>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Submit a job, stream its output, and exit with its code
    #[command(after_help = "Examples:
  mitten run -- hostname
  mitten run --tasks 100 --retries 2 -- sh -c 'echo $MITTEN_TASK_INDEX'
  mitten run --file clean.py --input '/logs/*.gz' --output /clean -- python3 clean.py")]
    Run {
        #[command(flatten)]
        flags: JobFlags,
        /// The program and its arguments, run as they are
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Submit a job and print its id
    #[command(after_help = "Examples:
  mitten submit --queue etl --name report -- ./report.sh
  mitten submit --priority 5 job.json")]
    Submit {
        #[command(flatten)]
        flags: JobFlags,
        /// The job as JSON, or - for standard input; flags override its fields
        #[arg(value_name = "FILE.json", required_unless_present = "command", conflicts_with = "command")]
        file: Option<PathBuf>,
        /// The program and its arguments, run as they are
        #[arg(last = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Run a MapReduce job of streaming programs, and exit with its code
    #[command(after_help = "Example:
  mitten mapreduce --input /books --output /counts --mapper 'tr -s \" \" \"\\n\"' --reducer 'uniq -c'")]
    Mapreduce {
        #[command(flatten)]
        steps: MapReduceFlags,
        #[command(flatten)]
        flags: JobFlags,
    },
    /// Run a Spark application on the pool's warm executors
    #[command(after_help = "Examples:
  mitten spark-submit --queue etl --num-executors 2 app.py
  mitten spark-submit --deploy-mode cluster --class com.example.Report report.jar 2026-12
  mitten spark-submit --executor-memory 4g pyspark")]
    SparkSubmit {
        /// Spark's flags, and --priority, --tags, --profile and --pool; then a jar, a Python file, pyspark,
        /// spark-shell or spark-sql. Mitten's other options go before `spark-submit`
        #[arg(value_name = "[SPARK FLAGS] APP", allow_hyphen_values = true, trailing_var_arg = true)]
        words: Vec<String>,
    },
    /// Submit a new job of the tasks that did not succeed, and print its id
    #[command(after_help = "Example:
  mitten retry j65c7d1a2b3c4d")]
    Retry { job: JobId },
    /// List jobs, newest first
    #[command(after_help = "Examples:
  mitten jobs --state failed --limit 10
  mitten jobs --queue etl --tag nightly --json")]
    Jobs(JobFilter),
    /// Show a job
    #[command(after_help = "Example:
  mitten status j65c7d1a2b3c4d --json")]
    Status { job: JobId },
    /// Print the output of one of a job's tasks, of its failed ones, or of all
    #[command(after_help = "Examples:
  mitten logs -f j65c7d1a2b3c4d
  mitten logs --failed j65c7d1a2b3c4d
  mitten logs --stream stderr application_1798224449348_0003")]
    Logs(LogFlags),
    /// Wait for a job, and exit with its code
    #[command(after_help = "Example:
  mitten wait j65c7d1a2b3c4d")]
    Wait { job: JobId },
    /// Kill a job, keeping its record
    #[command(after_help = "Example:
  mitten kill j65c7d1a2b3c4d")]
    Kill { job: JobId },
    /// Say why a job is waiting
    #[command(after_help = "Example:
  mitten why j65c7d1a2b3c4d")]
    Why { job: JobId },
    /// Change a job's priority
    #[command(after_help = "Example:
  mitten priority j65c7d1a2b3c4d 10")]
    Priority {
        job: JobId,
        #[arg(allow_negative_numbers = true)]
        priority: i32,
    },
    /// Move a job to another queue
    #[command(after_help = "Example:
  mitten move j65c7d1a2b3c4d root.etl.hourly")]
    Move { job: JobId, queue: String },
    /// Show the pool's queues
    Queues,
    /// List the pool's workers
    Workers,
    /// Show which jobs each container has served
    #[command(after_help = "Examples:
  mitten timeline --worker container_1798224449348_0001_01_000002
  mitten timeline --since 2h --csv")]
    Timeline(TimelineFlags),
    /// Start, show or stop a pool
    #[command(subcommand)]
    #[command(after_help = "Examples:
  mitten pool start --queue etl
  mitten pool status
  mitten pool stop --now")]
    Pool(PoolCommand),
    /// Give users tokens of their own, or take them back
    #[command(
        subcommand,
        after_help = "Examples:
  mitten token create ann
  mitten token revoke 3f9a1c07b2e4"
    )]
    Token(TokenCommand),
    /// Run a pool's master in the foreground
    #[command(after_help = "Example:
  mitten serve -D mitten.master.port=9000")]
    Serve {
        /// Where containers come from; yarn only as the command of a YARN application
        #[arg(long, default_value = "local", value_name = "local|rest|yarn", value_parser = named::<ProviderKind>)]
        provider: ProviderKind,
    },
    /// Check or query the configuration
    #[command(subcommand)]
    #[command(after_help = "Examples:
  mitten config check --conf /etc/mitten
  mitten config get mitten.pool.max-workers")]
    Config(ConfigCommand),
    /// Print a shell's completion script
    #[command(after_help = "Examples:
  mitten completions bash
  mitten completions zsh")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub(super) enum PoolCommand {
    /// Start the pool unless it runs, and return once it takes jobs
    #[command(after_help = "Examples:
  mitten pool start --queue etl --priority 5 --tags nightly
  mitten pool start --provider local -D mitten.pool.min-workers=2")]
    Start(StartFlags),
    /// Show the pool
    Status,
    /// List your running pools
    List,
    /// Print MITTEN_URL, MITTEN_TOKEN and, with TLS, what to trust, as export lines
    Env,
    /// Apply changed configuration files without disturbing jobs
    Reload,
    /// Give the pool fresh delegation tokens, from your Kerberos ticket
    Renew,
    /// Refuse new jobs, let the others end, and give the containers back
    Stop {
        /// Kill the jobs rather than wait for them
        #[arg(long)]
        now: bool,
    },
}

#[derive(Subcommand)]
pub(super) enum TokenCommand {
    /// Print a new token, whose jobs are this user's
    Create {
        user: String,
        /// With all the rights of the pool's owner
        #[arg(long)]
        admin: bool,
    },
    /// List the tokens' ids and users
    List,
    /// End a token at once; its jobs go on
    Revoke { id: String },
}

#[derive(Subcommand)]
pub(super) enum ConfigCommand {
    /// Print the queue tree, with any errors and warnings
    Check,
    /// Print a key's value, and say where it came from
    Get { key: String },
}

#[derive(Args)]
pub(super) struct StartFlags {
    /// Where containers come from [default: yarn if a ResourceManager is configured, else local]
    #[arg(long, value_name = "yarn|rest|local", value_parser = named::<ProviderKind>)]
    pub(super) provider: Option<ProviderKind>,
    /// The YARN queue of the pool's application
    #[arg(long)]
    pub(super) queue: Option<String>,
    /// The application's priority on YARN
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(super) priority: Option<i32>,
    /// The application's tags on YARN
    #[arg(long, value_name = "A,B")]
    pub(super) tags: Option<String>,
    /// How long to wait for YARN to start the master before giving up
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = duration)]
    pub(super) timeout: Duration,
}

#[derive(Args, Default)]
pub(super) struct JobFlags {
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
    /// Hosts to prefer
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    hosts: Vec<String>,
    /// Run on those hosts only
    #[arg(long)]
    strict: bool,
    /// Set a variable for the tasks
    #[arg(long, value_name = "K=V", value_parser = pair)]
    env: Vec<(String, String)>,
    /// Put a file in each task's folder: one of this machine, or an hdfs:// URL
    #[arg(long = "file", value_name = "PATH[#NAME]")]
    pub(super) files: Vec<String>,
    /// The same for a tar, tar.gz or zip, which is unpacked
    #[arg(long = "archive", value_name = "PATH[#NAME]")]
    pub(super) archives: Vec<String>,
    /// One task for each file on the cluster that matches, with its bytes on stdin
    #[arg(long, value_name = "GLOB", conflicts_with = "tasks")]
    input: Option<String>,
    /// One task for each line of a file on this machine, with the line as its last argument
    #[arg(long, value_name = "FILE", conflicts_with_all = ["tasks", "input"])]
    pub(super) each_line: Option<PathBuf>,
    /// A new folder on the cluster, for what the tasks write under MITTEN_OUTPUT
    #[arg(long, value_name = "DIR")]
    output: Option<String>,
    /// Start a second attempt beside a task that is far slower than the others
    #[arg(long)]
    speculative: bool,
    /// Try a failed task again, up to N times
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Stop an attempt after this long: seconds, or a duration such as 10m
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
    pub(super) idempotency_key: Option<String>,
}

#[derive(Args)]
pub(super) struct MapReduceFlags {
    /// A shell command that turns lines of input into lines of a key, a tab and a value
    #[arg(long, value_name = "CMD", requires_all = ["input", "output"], conflicts_with_all = ["tasks", "each_line"])]
    mapper: String,
    /// One that sums up a map's lines, which it gets with each key's together
    #[arg(long, value_name = "CMD")]
    combiner: Option<String>,
    /// One that gets all lines of its keys, sorted by key [default: they are the output]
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
        let steps = MapReduce { mapper, combiner, reducer, reducers, split_mb: split_size };
        Self { mapreduce: Some(steps.into()), ..Self::default() }
    }
}

#[derive(Args)]
pub(super) struct JobFilter {
    /// Only jobs that are pending, running, succeeded, failed or killed
    #[arg(long, value_parser = named::<State>)]
    pub(super) state: Option<State>,
    /// Only jobs in or below this queue
    #[arg(long)]
    pub(super) queue: Option<String>,
    /// Only this user's jobs
    #[arg(long)]
    pub(super) user: Option<String>,
    /// Only jobs with this tag
    #[arg(long)]
    pub(super) tag: Option<String>,
    /// At most N jobs
    #[arg(long, value_name = "N")]
    pub(super) limit: Option<usize>,
}

#[derive(Args)]
pub(super) struct TimelineFlags {
    /// Only this container
    #[arg(long, value_name = "ID")]
    pub(super) worker: Option<String>,
    /// Only this job
    #[arg(long)]
    pub(super) job: Option<JobId>,
    /// Only so far back: seconds, or a duration such as 2h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(super) since: Option<Duration>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub(super) csv: bool,
}

#[derive(Args)]
pub(super) struct LogFlags {
    pub(super) job: JobId,
    /// Go on printing until the attempt ends
    #[arg(short, long)]
    pub(super) follow: bool,
    /// Every task that has failed, with its stderr
    #[arg(long, conflicts_with_all = ["follow", "task", "attempt", "all"])]
    pub(super) failed: bool,
    /// Every task that has started, with its stderr
    #[arg(long, conflicts_with_all = ["follow", "task", "attempt"])]
    pub(super) all: bool,
    /// The stage's name [default: the first]
    #[arg(long, value_name = "NAME")]
    pub(super) stage: Option<String>,
    /// The task's index [default: the first]
    #[arg(long, value_name = "N")]
    pub(super) task: Option<u32>,
    /// The attempt's number, from 1 [default: the one that succeeded, or else the last]
    #[arg(long, value_name = "N")]
    pub(super) attempt: Option<u32>,
    /// [default: stdout]
    #[arg(long, value_name = "stdout|stderr", value_parser = named::<Stream>)]
    pub(super) stream: Option<Stream>,
}

impl Cli {
    /// What follows `spark-submit` is Spark's, although it has a `--conf` too.
    pub(super) fn from_arguments() -> Result<Self, clap::Error> {
        let mut words = Vec::from_iter(std::env::args_os());
        if let Some(end) = words.iter().position(|word| word == "spark-submit").map(|place| place + 1)
            && words.get(end).is_some_and(|next| next != "--help" && next != "-h")
            && Self::try_parse_from(&words[..end]).is_ok_and(|cli| matches!(cli.command, Command::SparkSubmit { .. }))
        {
            words.insert(end, "--".into());
        }
        Self::try_parse_from(words)
    }
}

impl JobFlags {
    /// The job with the flags that were given put over its own fields.
    pub(super) fn apply(&self, job: JobSpec) -> JobSpec {
        let hosts = self.hosts.iter().filter(|host| !host.trim().is_empty()).map(|host| Host::new(host));
        JobSpec {
            queue: self.queue.clone().or(job.queue),
            priority: self.priority.or(job.priority),
            tags: if self.tags.is_empty() { job.tags } else { self.tags.clone() },
            name: self.name.clone().or(job.name),
            profile: self.profile.clone().or(job.profile),
            tasks: self.tasks.map_or(job.tasks, Tasks::Count),
            memory_mb: self.memory.or(job.memory_mb),
            vcores: self.vcores.or(job.vcores),
            hosts: if self.hosts.is_empty() { job.hosts } else { hosts.collect() },
            strict: self.strict || job.strict,
            env: job.env.into_iter().chain(self.env.clone()).collect(),
            retries: self.retries.or(job.retries),
            speculative: self.speculative || job.speculative,
            input: self.input.clone().or(job.input),
            output: self.output.clone().or(job.output),
            timeout_s: self.timeout.map(|timeout| timeout.as_secs_f64()).or(job.timeout_s),
            keep_going: self.keep_going || job.keep_going,
            max_parallel: self.max_parallel.or(job.max_parallel),
            ..job
        }
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("it must be a name, =, and a value")?;
    Ok((name.into(), value.into()))
}

/// An enum, by the name that the API gives it.
fn named<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(text.to_lowercase().into_deserializer())
}

fn duration(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    }
}

pub(super) fn megabytes(text: &str) -> Result<u32, &'static str> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match unit {
        "" | "m" | "mb" | "mib" => Some(1.0),
        "g" | "gb" | "gib" => Some(1024.0),
        _ => None,
    };
    let size = scale.zip(number.trim().parse::<f64>().ok()).map(|(scale, number)| (number * scale).ceil() as i64);
    size.and_then(|size| size.try_into().ok()).ok_or("it must be megabytes, or a size such as 512m or 2g")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_example_in_the_help_is_a_valid_command() {
        let (mut commands, mut count) = (vec![Cli::command()], 0);
        while let Some(command) = commands.pop() {
            for example in command.get_after_help().map(ToString::to_string).unwrap_or_default().lines().skip(1) {
                Cli::try_parse_from(shlex::split(example).unwrap()).map(drop).expect(example);
                count += 1;
            }
            commands.extend(command.get_subcommands().cloned());
        }
        assert!(count > 30);
    }
}
