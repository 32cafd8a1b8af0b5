//! Where pools run. Each provider has a folder with all that is particular to it, behind the trait [`Cluster`]. The
//! other files are what providers share.

mod delegation;
mod find;
mod here;
mod home;
#[cfg_attr(not(feature = "kubernetes"), path = "kubernetes/left_out.rs")]
pub(crate) mod kubernetes;
mod local;
pub(crate) mod provider;
mod rest;
mod secrets;
mod site;
mod watchers;
mod yarn;

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

pub(crate) use self::find::{Found, Lookup, Pools};
pub(crate) use self::home::{Bookmark, Home};
use self::provider::{Provider, Wiring};
pub(crate) use self::site::Site;
#[cfg(feature = "bench")]
pub(crate) use self::yarn::hollow;
use crate::client::ClientError;
use crate::hadoop::conf::Origin;
use crate::hadoop::login::kerberos::Keytab;
use crate::hadoop::resource_manager::RemoteFile;
use crate::model::{Address, ProviderKind, Secret};
use crate::process::{self, Nameless};
use crate::retry::patiently;
use crate::settings::{Deployed, MASTER_MEMORY_KEY, Settings};
use crate::staging::{Briefing, Upgrade, digest_of};
use crate::tls::KeyPair;

pub(crate) const KINDS: [ProviderKind; 4] =
    [ProviderKind::Yarn, ProviderKind::Rest, ProviderKind::Local, ProviderKind::Kubernetes];
/// A later master has running tasks to take over, so it waits this long for staging rather than fail. YARN gives it ten
/// minutes to register.
pub(crate) const SUCCESSOR_PATIENCE: Duration = Duration::from_secs(240);

pub(crate) fn of(kind: ProviderKind) -> &'static dyn Cluster {
    match kind {
        ProviderKind::Yarn => &yarn::Yarn,
        ProviderKind::Rest => &rest::Rest,
        ProviderKind::Local => &local::Local,
        ProviderKind::Kubernetes => &kubernetes::Kubernetes,
    }
}

/// All that a new master is told. It holds a secret, so it travels as a YARN credential or in a pipe,
/// or with its secrets taken out. After an upgrade a later build reads it, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Blueprint {
    pub(crate) pool: String,
    pub(crate) provider: ProviderKind,
    /// Whether the `yarn` provider's master runs where the pool is started.
    pub(crate) is_unmanaged: bool,
    pub(crate) site: Site,
    pub(crate) deployed: Deployed,
    pub(crate) token: Secret,
    /// On a cluster, the staged binary.
    pub(crate) binary: Option<RemoteFile>,
    /// After an upgrade, the binary that the pool began with, from which the cluster starts every master.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) first_binary: Option<RemoteFile>,
    /// Whether this process was the pool's master already, as another build. Its settings are then up to date.
    #[serde(skip)]
    pub(crate) is_handed_over: bool,
    /// Whether the pool stops by itself once idle.
    pub(crate) until_idle: bool,
    pub(crate) keytab: Option<Keytab>,
    pub(crate) has_tls: bool,
    /// If there is none, each master makes its own key pair.
    pub(crate) key_pair: Option<KeyPair>,
}

/// A pool, as a command that starts or stops it knows it.
pub(crate) struct Pool<'a> {
    pub(crate) name: &'a str,
    pub(crate) site: &'a Site,
    pub(crate) home: &'a Home,
    /// Takes lines for the user.
    pub(crate) progress: &'a dyn Fn(&str),
}

/// Where a master's process runs.
pub(crate) struct Seat {
    /// The name by which others reach the master.
    pub(crate) host: String,
    /// The cluster's name for the pool, if the cluster runs its masters.
    pub(crate) application_id: Option<String>,
    /// Whether the cluster has started this master in the place of one that died.
    pub(crate) is_successor: bool,
    /// If there is none, the settings say where the master listens, and clients call it there.
    pub(crate) frontage: Option<Frontage>,
    /// For a master on the machine where its pool was started: that user's home, and the lock that it holds there.
    pub(crate) here: Option<(Home, Arc<File>)>,
}

/// For a master that clients reach through an address of the cluster's, which stays when the master is replaced.
pub(crate) struct Frontage {
    pub(crate) listen: SocketAddr,
    /// The address for clients, as `host:port`.
    pub(crate) public: String,
}

/// The defaults are for a provider whose master runs on the machine where the pool is started.
#[async_trait(?Send)]
pub(crate) trait Cluster: Sync {
    // These methods are called in a command.

    /// Completes the blueprint of a master that the command runs itself, or starts on this machine.
    async fn prepare(&self, _pool: &Pool<'_>, _blueprint: &mut Blueprint, _settings: &Settings) -> Result<()> {
        Ok(())
    }

    /// Returns once the master takes jobs.
    async fn start(
        &self,
        pool: &Pool<'_>,
        mut blueprint: Blueprint,
        settings: &Settings,
        _: Duration,
    ) -> Result<Address> {
        self.prepare(pool, &mut blueprint, settings).await?;
        here::start_in_background(&blueprint, pool.home)
    }

    /// What [`Self::start`] would make, for those who apply it themselves.
    async fn manifests(&self, _pool: &Pool<'_>, _blueprint: Blueprint, _: &Settings) -> Result<String> {
        bail!("--dry-run is for --provider kubernetes")
    }

    /// Where the pool's master says that it is. The site is completed with what the cluster knows of the pool.
    async fn published(&self, site: &mut Site, pool: &str) -> Result<Option<Address>> {
        Ok(site.open_staging()?.address(pool).await?)
    }

    /// The names of the pools that may be running at a site.
    async fn pool_names(&self, site: &Site) -> Result<Vec<String>> {
        Ok(site.open_staging()?.pool_names().await?)
    }

    /// Connects to a master. The client may get another address than the one given, if this machine needs that to reach
    /// it.
    async fn reach(&self, pool: &Pool<'_>, address: Address) -> Result<Found, ClientError> {
        Found::at(address, Some(pool.site.clone())).await
    }

    /// Whether `mitten serve` is the command of a container, rather than of a user's terminal.
    fn runs_masters(&self) -> bool {
        false
    }

    /// Ends a master that does not answer, unless it may be working and the stop is not `now`. Returns whether the
    /// cluster had one. Every provider is asked, since it is not known which the pool had.
    async fn end_master(&self, _pool: &Pool<'_>, _now: bool) -> Result<bool> {
        Ok(false)
    }

    /// Returns once the workers that a dead master has left, and their tasks, have ended. Every provider is asked.
    async fn end_workers(&self, _pool: &Pool<'_>) -> Result<()> {
        Ok(())
    }

    /// For a pool whose master has stopped, waits until the cluster has taken back all that the pool had.
    async fn await_end(&self, _pool: &Pool<'_>, _application_id: &str) -> Result<()> {
        Ok(())
    }

    /// What the cluster says of a pool whose master does not answer, and whether it will start another master.
    async fn describe(&self, _pool: &Pool<'_>, _application_id: &str) -> Option<(String, bool)> {
        None
    }

    // These methods are called in a master's process.

    /// The blueprint of a master that [`Self::start`] has started.
    fn blueprint(&self) -> Result<Blueprint> {
        Ok(serde_json::from_reader(std::io::stdin().lock())?)
    }

    /// Logs the process in, and brings the blueprint up to date.
    async fn take_seat(&self, blueprint: &mut Blueprint) -> Result<Seat>;

    async fn provider(&self, blueprint: &Blueprint, settings: &Settings, wiring: Wiring) -> Result<Box<dyn Provider>>;

    /// The last thing that the master of a pool that has stopped does.
    async fn leave(&self, _blueprint: &Blueprint) -> Result<()> {
        Ok(())
    }

    // These methods are called in a worker's process.

    fn briefing(&self) -> Result<Briefing>;

    /// Runs the worker's `work`, and does for its container whatever the cluster demands meanwhile. `arguments` are
    /// those that the provider put after the worker's id.
    async fn attend(&self, _arguments: &[&str], _: &Briefing, work: LocalBoxFuture<'_, Result<()>>) -> Result<()> {
        work.await
    }
}

impl Blueprint {
    pub(crate) fn cluster(&self) -> &'static dyn Cluster {
        if self.is_unmanaged { &yarn::Unmanaged } else { of(self.provider) }
    }

    /// For a later master of the application `id`, which the cluster has started as it did the first. It becomes the
    /// build of the last upgrade, and takes the settings of the last reload.
    async fn catch_up(&mut self, id: &str) -> Result<()> {
        if self.is_handed_over {
            return Ok(());
        }
        let staging = self.site.open_staging()?;
        if let Some(Upgrade { first, binary, .. }) =
            patiently(SUCCESSOR_PATIENCE, || staging.upgrade(&self.pool, id)).await?
        {
            let (own, binaries) = (process::build()?, self.site.open_binaries()?);
            if own == digest_of(&binary) {
                (self.binary, self.first_binary) = (Some(binary), Some(first));
            } else if own == digest_of(&first) {
                let binary = patiently(SUCCESSOR_PATIENCE, || binaries.read_binary(digest_of(&binary))).await?;
                let error = Nameless::with(&binary)?.command(std::env::args_os().skip(1)).exec();
                return Err(error).context("cannot run the binary that the pool was upgraded to");
            }
        }
        let saved = patiently(SUCCESSOR_PATIENCE, || staging.saved_settings::<Deployed>(&self.pool, id)).await?;
        if let Some(mut reloaded) = saved {
            // The master's container stays as large as it was at the start.
            let memory_mb = self.deployed.conf.get(MASTER_MEMORY_KEY)?.unwrap_or_default();
            reloaded.conf.set(MASTER_MEMORY_KEY, &memory_mb, Origin::named("the submission"));
            self.deployed = reloaded;
        }
        Ok(())
    }

    fn binary(&self) -> Result<RemoteFile> {
        self.binary.clone().ok_or_else(|| anyhow::anyhow!("the blueprint names no binary"))
    }
}

/// Reads a variable that the cluster sets for its containers.
fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name} is not set"))
}
