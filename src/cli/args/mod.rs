//! The command line.

mod fs;
mod job;
mod pool;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

pub(super) use self::fs::FsCommand;
pub(super) use self::job::{JobFlags, MapReduceFlags, Parameters, WithFlags};
pub(super) use self::pool::{ConfigCommand, DrainFlags, PoolCommand, StartFlags, TokenCommand, UsageFlags};
pub(super) use self::values::megabytes;
use self::values::{duration, named, pair};
use crate::model::{JobId, ProviderKind, State, Stream};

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
    /// The folder of the pool's mitten-site.xml, capacity-scheduler.xml or mitten.yaml [env: MITTEN_CONF_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    pub(super) conf: Option<PathBuf>,
    /// Set a configuration key, over what the files say
    #[arg(short = 'D', global = true, value_name = "KEY=VALUE", value_parser = pair)]
    pub(super) define: Vec<(String, String)>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

// Building only the command that was asked for shortens every start.
#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    /// Submit a job, stream its output, and exit with its code
    #[command(after_help = "Examples:
  mitten run -- hostname
  mitten run --tasks 100 --retries 2 -- sh -c 'echo $MITTEN_TASK_INDEX'
  mitten run --file clean.py --input '/logs/*.gz' --output /clean -- python3 clean.py
  mitten run report.yaml --set DAY=2026-12-01")]
    Run {
        #[command(flatten)]
        flags: JobFlags,
        #[command(flatten)]
        parameters: Parameters,
        #[arg(long, hide = true, conflicts_with = "command")]
        job_file: Option<PathBuf>,
        /// The program and its arguments, run as they are; or a job file that ends in .json or .yaml, or - for
        /// standard input
        #[arg(required_unless_present = "job_file", trailing_var_arg = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Submit a job and print its id
    #[command(after_help = "Examples:
  mitten submit --queue etl --name report -- ./report.sh
  mitten submit --priority 5 job.json")]
    Submit {
        #[command(flatten)]
        flags: JobFlags,
        #[command(flatten)]
        parameters: Parameters,
        /// The job as JSON or YAML, or - for standard input; flags override its fields
        #[arg(value_name = "FILE", required_unless_present = "command", conflicts_with = "command")]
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
    /// Run a command here, with every YARN application that it submits running in the pool
    #[command(after_help = "Examples:
  mitten with -- hadoop jar wordcount.jar /in /out
  mitten with --queue etl -- hive -f report.sql
  mitten with")]
    With {
        #[command(flatten)]
        flags: WithFlags,
        /// The program and its arguments [default: print the variables that do the same, for a shell to `eval`]
        #[arg(trailing_var_arg = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Submit a new job of the tasks that did not succeed, and print its id
    #[command(after_help = "Examples:
  mitten retry j65c7d1a2b3c4d
  mitten retry j65c7d1a2b3c4d --wait --memory 4g --file clean.py")]
    Retry {
        job: JobId,
        /// Stream its output and exit with its code, as `run` does
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        flags: JobFlags,
    },
    /// List a job's tasks, with their inputs and what they last said
    #[command(after_help = "Example:
  mitten tasks j65c7d1a2b3c4d --failed")]
    Tasks {
        job: JobId,
        /// Only those that have failed
        #[arg(long)]
        failed: bool,
    },
    /// List, print and copy files on HDFS, S3 or a disk
    #[command(subcommand)]
    #[command(after_help = "Examples:
  mitten fs ls '/logs/2026-12-*'
  mitten fs cat /counts
  mitten fs get '/clean/part-*' .
  mitten fs put words.txt s3://bucket/books/")]
    Fs(FsCommand),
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
    /// Wait for jobs, and exit with the code of the first that did not succeed
    #[command(after_help = "Examples:
  mitten wait j65c7d1a2b3c4d
  mitten wait --tag backfill")]
    Wait(JobChoice),
    /// Kill jobs, keeping their records
    #[command(after_help = "Examples:
  mitten kill j65c7d1a2b3c4d j65c7d1a2b3c4e
  mitten kill --tag backfill")]
    Kill(JobChoice),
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
    /// Show what users, queues or tags have used
    #[command(after_help = "Examples:
  mitten usage --since 7d
  mitten usage --by tag --since 2026-11-01 --until 2026-12-01 --csv")]
    Usage(UsageFlags),
    /// Let a host's workers, or one worker, finish their tasks and then leave the pool
    #[command(after_help = "Examples:
  mitten drain node7.example.com --wait
  mitten drain node7.example.com --undo")]
    Drain(DrainFlags),
    /// Serve the pool at an address that stays when its master is replaced
    #[command(after_help = "Examples:
  mitten gateway --listen 0.0.0.0:8700
  mitten gateway --listen 0.0.0.0:8443 -D mitten.security.tls.certificate=site.pem -D mitten.security.tls.key=site.key")]
    Gateway {
        #[arg(long, value_name = "HOST:PORT")]
        listen: String,
    },
    /// Start, show, upgrade or stop a pool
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
  mitten token create ann --groups etl,staff --expires 30d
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

#[derive(Args)]
pub(super) struct JobChoice {
    #[arg(value_name = "JOB", required_unless_present = "tag")]
    pub(super) jobs: Vec<JobId>,
    /// All of your jobs that have this tag
    #[arg(long, conflicts_with = "jobs")]
    pub(super) tag: Option<String>,
    /// With --tag, this user's jobs rather than yours
    #[arg(long, requires = "tag", conflicts_with = "jobs")]
    pub(super) user: Option<String>,
}

#[derive(Args, Default)]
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
        let cli = Self::try_parse_from(&words)?;
        // A command takes all the words after it, but flags may follow a job file.
        if let Command::Run { command, .. } = &cli.command
            && command.first().is_some_and(|first| first == "-" || super::job_file::has_extension(first))
            && let place = words.len() - command.len()
            && words[place - 1] != "--"
        {
            words.insert(place, "--job-file".into());
            return Self::try_parse_from(words);
        }
        Ok(cli)
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_example_in_the_help_is_a_valid_command() {
        let (mut commands, mut count) = (vec![Cli::command()], 0);
        commands[0].build();
        while let Some(command) = commands.pop() {
            let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n", "");
            for example in examples.lines().skip(1) {
                Cli::try_parse_from(shlex::split(example).unwrap()).map(drop).expect(example);
                count += 1;
            }
            commands.extend(command.get_subcommands().cloned());
        }
        assert!(count > 30);
    }
}
