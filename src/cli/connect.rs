//! What every command starts from: the pool's name, its configuration, and the way to its master.

use std::env;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::args::Global;
use super::follow::Outage;
use super::print;
use crate::client::{Client, ClientError};
use crate::cluster::{Found, Home, Lookup, Pool, Pools, Site};
use crate::model::{Address, MASTER_FILE_VARIABLE, MasterAddress, ProviderKind, TOKEN_FILE_VARIABLE};
use crate::settings::{Settings, Sources};

/// This variable names a file whose first certificate is that of the master at `MITTEN_URL`.
pub(super) const CERTIFICATE_VARIABLE: &str = "MITTEN_CERTIFICATE";
const MAX_NAME_BYTES: usize = 64;

pub(super) struct Context {
    pub(super) pool: String,
    /// Whether the user chose the pool's name.
    is_named: bool,
    /// False if the user has said where to look for pools, which may be those of another cluster.
    prefers_own_pool: bool,
    pub(super) json: bool,
    pub(super) pools: Pools,
}

impl Context {
    /// In a task, a command that is `about_jobs` goes to the task's own pool unless it names another.
    pub(super) fn new(global: Global, about_jobs: bool) -> Result<Self> {
        let folder = |path: Option<PathBuf>| path.map(std::path::absolute).transpose();
        let sources = Sources {
            hadoop_conf_dir: folder(variable("HADOOP_CONF_DIR").or_else(|| variable("YARN_CONF_DIR")).map(Into::into))?
                .map(super::with::original_of),
            conf_dir: folder(global.conf.or_else(|| variable("MITTEN_CONF_DIR").map(Into::into)))?,
            variables: Sources::variables_in_environment(),
            overrides: global.define,
            files: None,
        };
        let pools = Pools { home: Home::from_env()?, sources };
        let mut context =
            Self { pool: "default".into(), is_named: false, prefers_own_pool: false, json: global.json, pools };
        context.prefers_own_pool = about_jobs
            && variable(Home::VARIABLE).is_none()
            && context.pools.sources.overrides.iter().all(|(key, _)| key != "mitten.staging.dir");
        global.pool.into_iter().filter(|name| !name.is_empty()).try_for_each(|name| context.choose(name))?;
        Ok(context)
    }

    pub(super) fn choose(&mut self, pool: String) -> Result<()> {
        let is_plain = pool.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
            && !pool.starts_with('.');
        ensure!(
            is_plain && (1..=MAX_NAME_BYTES).contains(&pool.len()),
            "{pool:?} cannot name a pool: use up to {MAX_NAME_BYTES} letters, digits, -, _ and inner dots"
        );
        (self.pool, self.is_named) = (pool, true);
        Ok(())
    }

    pub(super) fn pool_at<'a>(&'a self, site: &'a Site) -> Pool<'a> {
        Pool { name: &self.pool, site, home: &self.pools.home, progress: &print::note }
    }

    /// The master at `MITTEN_URL`, or else that of this task, unless `--pool` names another pool; else the one of that name.
    pub(super) async fn lookup(&self) -> Result<Lookup> {
        if let Some(url) = variable("MITTEN_URL") {
            let token = variable("MITTEN_TOKEN").context("MITTEN_URL is set, but MITTEN_TOKEN is not")?;
            let read = |path| {
                std::fs::read_to_string(&path)
                    .with_context(|| format!("cannot read {path}, which {CERTIFICATE_VARIABLE} names"))
            };
            let certificates =
                variable(CERTIFICATE_VARIABLE).filter(|_| url.starts_with("https:")).map(read).transpose()?;
            let certificates =
                certificates.map(|bundle| bundle.split(super::env::DIVIDER).next().unwrap_or_default().to_owned());
            let address = Address { url, token: token.into(), application_id: None, certificates };
            let found = self.reach_by_url(address).await.map_err(|error| {
                let is_untrusted = error.to_string().contains("certificate");
                let advice = if is_untrusted {
                    "set MITTEN_CERTIFICATE as `mitten pool env` does now"
                } else {
                    "unset it to find the pool by name"
                };
                anyhow!("{error} (from MITTEN_URL; {advice})")
            })?;
            if !self.is_named || found.view.name == self.pool {
                return Ok(Lookup::Found(found));
            }
        }
        let Some((own, address)) = pool_of_this_task()? else { return self.pools.find(&self.pool).await };
        if self.prefers_own_pool && (!self.is_named || own == self.pool) {
            return self.reach_own_pool().await.map(Lookup::Found);
        }
        Ok(match self.pools.find(&self.pool).await? {
            Lookup::Found(found) if found.client.address.url == address.url => {
                let address = Address { token: address.token, ..found.client.address.clone() };
                Lookup::Found(Found::at(address, found.site).await?)
            }
            other => other,
        })
    }

    /// A gateway may be holding the request for a master that has yet to come.
    async fn reach_by_url(&self, address: Address) -> Result<Found> {
        let mut outage = None;
        loop {
            match Found::at(address.clone(), None).await {
                Err(error)
                    if error.is_passing()
                        && (outage.is_some() || Client::new(address.clone())?.probe_for_gateway().await) =>
                {
                    outage.get_or_insert_with(|| Outage::begin(self)).pause(&error).await?;
                }
                found => return Ok(found?),
            }
        }
    }

    /// A task's worker keeps the address up to date, and ends the task if no master comes.
    async fn reach_own_pool(&self) -> Result<Found> {
        let mut outage = None;
        loop {
            let (_, address) = pool_of_this_task()?.context("this command is not running in a task")?;
            match Found::at(address, None).await {
                Err(error) if error.is_unavailable() || matches!(error, ClientError::Unreachable { .. }) => {
                    outage.get_or_insert_with(|| Outage::begin(self)).pause(&error).await?;
                }
                found => return Ok(found?),
            }
        }
    }

    /// Finds the pool's master by the pool's name, and returns it if it accepts the token in `MITTEN_TOKEN`.
    pub(super) async fn successor_with_own_token(&self) -> Option<Found> {
        let Ok(Lookup::Found(found)) = self.pools.find(&self.pool).await else { return None };
        let address = Address { token: variable("MITTEN_TOKEN")?.into(), ..found.client.address.clone() };
        Found::at(address, found.site).await.ok()
    }

    /// Looks for the pool, and waits while the cluster replaces its master.
    pub(super) async fn lookup_patiently(&self) -> Result<Lookup> {
        let mut outage = None;
        loop {
            let lookup = self.lookup().await?;
            let Lookup::Missing { site, silent: Some((Address { application_id: Some(id), .. }, error)) } = &lookup
            else {
                return Ok(lookup);
            };
            if site.cluster().describe(&self.pool_at(site), id).await.is_none_or(|(_, will_return)| !will_return) {
                return Ok(lookup);
            }
            outage.get_or_insert_with(|| Outage::begin(self)).pause(error).await?;
        }
    }

    /// The settings for a command that does not start the pool. Such a command has no reason to fail on settings that
    /// are wrong.
    pub(super) fn settings_or_defaults(&self) -> Settings {
        let conf = self.pools.sources.load().map(|(conf, _)| conf).unwrap_or_default();
        Settings::check(&conf, ProviderKind::Local).settings
    }

    pub(super) async fn connect(&self) -> Result<Found> {
        self.require(self.lookup_patiently().await?).await
    }

    pub(super) async fn client(&self) -> Result<Client> {
        Ok(self.connect().await?.client)
    }

    pub(super) async fn require(&self, lookup: Lookup) -> Result<Found> {
        let pool = &self.pool;
        let (site, address, error) = match lookup {
            Lookup::Found(found) => return Ok(found),
            Lookup::Missing { silent: None, .. } => {
                bail!("the pool {pool} is not running: `mitten pool start` starts it")
            }
            Lookup::Missing { site, silent: Some((address, error)) } => (site, address, error),
        };
        let mut message = format!("the pool {pool} does not answer ({error})");
        if let Some(id) = &address.application_id
            && let Some((state, _)) = site.cluster().describe(&self.pool_at(&site), id).await
        {
            message += &format!(", and {state}");
        }
        bail!("{message}; `mitten pool start` starts it again")
    }
}

/// Returns the name of this task's pool, and its master's address with the task's own token. `None` outside a task.
fn pool_of_this_task() -> Result<Option<(String, Address)>> {
    let Some((master, token)) = variable(MASTER_FILE_VARIABLE).zip(variable(TOKEN_FILE_VARIABLE)) else {
        return Ok(None);
    };
    let read = |path: &str| std::fs::read_to_string(path).with_context(|| format!("cannot read the task's {path}"));
    let MasterAddress { pool, url, certificates } = serde_json::from_str(&read(&master)?)?;
    Ok(Some((pool, Address { url, token: read(&token)?.into(), application_id: None, certificates })))
}

pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
