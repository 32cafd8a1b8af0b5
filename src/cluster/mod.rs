//! Where pools run. Each provider has a folder with all that is particular to it, behind the trait [`Cluster`]. The
//! other files are what providers share.

mod delegation;
mod find;
mod here;
mod home;
mod local;
pub(crate) mod provider;
mod rest;
mod secrets;
mod site;
mod watchers;
mod yarn;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

pub(crate) use self::find::{Found, Lookup, Pools};
pub(crate) use self::home::{Bookmark, Home};
use self::provider::{Provider, Wiring};
pub(crate) use self::site::Site;
use crate::hadoop::login::kerberos::Keytab;
use crate::hadoop::resource_manager::RemoteFile;
use crate::model::{Address, ProviderKind, Secret};
use crate::settings::{Deployed, Settings};
use crate::staging::Briefing;
use crate::tls::KeyPair;

pub(crate) const KINDS: [ProviderKind; 3] = [ProviderKind::Yarn, ProviderKind::Rest, ProviderKind::Local];

pub(crate) fn of(kind: ProviderKind) -> &'static dyn Cluster {
    match kind {
        ProviderKind::Yarn => &yarn::Yarn,
        ProviderKind::Rest => &rest::Rest,
        ProviderKind::Local => &local::Local,
    }
}

/// All that a new master is told. It holds a secret, so it travels as a YARN credential or in a pipe.
#[derive(Serialize, Deserialize)]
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
    /// Whether the pool stops by itself once idle.
    pub(crate) until_idle: bool,
    pub(crate) keytab: Option<Keytab>,
    pub(crate) has_tls: bool,
    /// With none, each master makes its own.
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
    /// The name by which others reach it.
    pub(crate) host: String,
    /// The cluster's name for the pool, if the cluster runs its masters.
    pub(crate) application_id: Option<String>,
    /// How long it waits at its start while staging is out of reach.
    pub(crate) patience: Duration,
    /// For a master on the machine where its pool was started: that user's home, and the lock that it holds there.
    pub(crate) here: Option<(Home, Arc<File>)>,
}

/// The defaults are for a provider whose master runs on the machine where the pool is started.
#[async_trait(?Send)]
pub(crate) trait Cluster: Sync {
    // In a command.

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

    /// Waits until the cluster has taken back all that a pool had, whose master has stopped.
    async fn await_end(&self, _pool: &Pool<'_>, _application_id: &str) -> Result<()> {
        Ok(())
    }

    /// What the cluster says of a pool whose master does not answer, and whether it will start another master.
    async fn describe(&self, _pool: &Pool<'_>, _application_id: &str) -> Option<(String, bool)> {
        None
    }

    // In a master's process.

    /// The blueprint of a master that [`Self::start`] has started.
    fn blueprint(&self) -> Result<Blueprint> {
        Ok(serde_json::from_reader(std::io::stdin().lock())?)
    }

    /// Logs the process in, and brings the blueprint up to date.
    async fn take_seat(&self, blueprint: &mut Blueprint) -> Result<Seat>;

    async fn provider(&self, blueprint: &Blueprint, settings: &Settings, wiring: Wiring) -> Result<Box<dyn Provider>>;

    // In a worker's process.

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

    fn binary(&self) -> Result<RemoteFile> {
        self.binary.clone().ok_or_else(|| anyhow::anyhow!("the blueprint names no binary"))
    }
}
