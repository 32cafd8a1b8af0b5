//! The flags of the commands that are about a pool rather than a job.

use std::time::Duration;

use clap::{Args, Subcommand};

use super::values::{duration, moment, named};
use crate::model::{ProviderKind, Time, UsageKey};

#[derive(Subcommand)]
#[command(defer = true)]
pub(in crate::cli) enum PoolCommand {
    /// Start the pool unless it runs, and return once it takes jobs
    #[command(after_help = "Examples:
  mitten pool start --queue etl --priority 5 --tags nightly
  mitten pool start --provider kubernetes -D mitten.kubernetes.image=IMAGE \\
      -D mitten.staging.dir=s3://bucket/mitten -D mitten.kubernetes.env-secrets=s3
  mitten pool start --provider local -D mitten.pool.min-workers=2")]
    Start(StartFlags),
    /// Show the pool
    Status,
    /// List your running pools
    List,
    /// Print MITTEN_URL, MITTEN_TOKEN and, with TLS, what to trust, as export lines
    Env {
        /// With no pool and no cluster, first start a local pool that ends by itself, as `run` does
        #[arg(long)]
        start: bool,
    },
    /// Apply changed configuration files without disturbing jobs
    Reload {
        /// Drop the value that -D or a variable has given this key
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
    },
    /// Move the running pool to this binary, without disturbing jobs
    Upgrade,
    /// Give the pool fresh delegation tokens, from your Kerberos ticket
    Renew,
    /// Refuse new jobs, let the others end, and give the containers back
    Stop {
        /// Kill the jobs rather than wait for them
        #[arg(long)]
        now: bool,
        /// Wait for the jobs only so long; then fail, or with --now kill them
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        timeout: Option<Duration>,
    },
    /// Take back a stop that is waiting for jobs
    Resume,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(in crate::cli) enum TokenCommand {
    /// Print a new token, whose jobs are this user's
    Create {
        user: String,
        /// Give the token all the rights of the pool's owner
        #[arg(long)]
        admin: bool,
        /// The user's groups, for ACLs and mappings; the first is the primary one
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        groups: Vec<String>,
        /// Make the token expire after this long, such as 30d [default: never]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        expires: Option<Duration>,
    },
    /// List the tokens' ids and users
    List,
    /// End a token and its open streams at once; its jobs go on
    Revoke { id: String },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(in crate::cli) enum ConfigCommand {
    /// Print the queue tree, with any errors and warnings
    Check,
    /// Print a key's value, and say where it came from
    Get { key: String },
}

#[derive(Args)]
pub(in crate::cli) struct StartFlags {
    /// Where containers come from [default: yarn if a ResourceManager is configured, else kubernetes if a
    /// mitten.kubernetes key is set, else local]
    #[arg(long, value_name = "yarn|rest|kubernetes|local", value_parser = named::<ProviderKind>)]
    pub(in crate::cli) provider: Option<ProviderKind>,
    /// Run the master on this machine, with its workers in a YARN application's containers
    #[arg(long)]
    pub(in crate::cli) unmanaged: bool,
    /// The YARN queue of the pool's application
    #[arg(long)]
    pub(in crate::cli) queue: Option<String>,
    /// The application's priority on YARN
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(in crate::cli) priority: Option<i32>,
    /// The application's tags on YARN
    #[arg(long, value_name = "A,B")]
    pub(in crate::cli) tags: Option<String>,
    /// Print the pool's Kubernetes objects as YAML, and make nothing
    #[arg(long)]
    pub(in crate::cli) dry_run: bool,
    /// Start from the defaults, rather than from the pool's last settings
    #[arg(long)]
    pub(in crate::cli) fresh: bool,
    /// How long to wait for the cluster to start the master before giving up
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = duration)]
    pub(in crate::cli) timeout: Duration,
}

#[derive(Args)]
pub(in crate::cli) struct UsageFlags {
    #[arg(long, default_value = "user", value_name = "user|queue|tag", value_parser = named::<UsageKey>)]
    pub(in crate::cli) by: UsageKey,
    /// From the hour of this date or time in UTC, or of so long ago, such as 7d [default: all that is kept]
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub(in crate::cli) since: Option<Time>,
    /// Only the hours that begin before this time
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub(in crate::cli) until: Option<Time>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub(in crate::cli) csv: bool,
}

#[derive(Args)]
pub(in crate::cli) struct DrainFlags {
    /// A host, or a worker's id, as `mitten workers` shows it
    #[arg(value_name = "HOST-OR-WORKER")]
    pub(in crate::cli) name: String,
    /// Take the drain back, so that the host or worker gets tasks again
    #[arg(long)]
    pub(in crate::cli) undo: bool,
    /// Return only when the drained workers have gone
    #[arg(long, conflicts_with = "undo")]
    pub(in crate::cli) wait: bool,
}
