//! What every command starts from: the pool's name, its configuration, and the way to its master.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::args::Global;
use super::print;
use crate::client::Client;
use crate::hadoop::conf::{Configuration, Finding};
use crate::launch::{self, Blueprint, Found, Home, Launcher, Lookup, Pools, Site};
use crate::model::{JobSpec, JobView, PoolState, ProviderKind, Secret};
use crate::settings::{Deployed, Settings, Sources, is_pool_key};
use crate::staging::Address;

const MAX_NAME_BYTES: usize = 64;

pub(super) struct Context {
    pub(super) pool: String,
    /// Whether the user chose the name.
    is_named: bool,
    pub(super) json: bool,
    pub(super) pools: Pools,
}

/// How to start a pool that is not running.
pub(super) struct Start {
    pub(super) provider: Option<ProviderKind>,
    pub(super) timeout: Duration,
    pub(super) until_idle: bool,
}

impl Context {
    pub(super) fn new(global: Global) -> Result<Self> {
        let named = global.pool.filter(|name| !name.is_empty());
        let (is_named, pool) = (named.is_some(), named.unwrap_or_else(|| "default".into()));
        let is_plain = pool.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
            && !pool.starts_with('.');
        ensure!(
            is_plain && pool.len() <= MAX_NAME_BYTES,
            "{pool:?} cannot name a pool: use up to {MAX_NAME_BYTES} letters, digits, -, _ and inner dots"
        );
        let folder = |path: Option<PathBuf>| path.map(std::path::absolute).transpose();
        let sources = Sources {
            hadoop_conf_dir: folder(variable("HADOOP_CONF_DIR").or_else(|| variable("YARN_CONF_DIR")).map(Into::into))?,
            conf_dir: folder(global.conf.or_else(|| variable("MITTEN_CONF_DIR").map(Into::into)))?,
            overrides: global.define,
        };
        Ok(Self { pool, is_named, json: global.json, pools: Pools { home: Home::from_env()?, sources } })
    }

    /// The master at `MITTEN_URL`, unless `--pool` names another pool; else the one of that name.
    pub(super) async fn lookup(&self) -> Result<Lookup> {
        if let Some(url) = variable("MITTEN_URL") {
            let token = variable("MITTEN_TOKEN").context("MITTEN_URL is set, but MITTEN_TOKEN is not")?;
            let address = Address { url, token: token.into(), application_id: None };
            let found = Found::at(address, None)
                .await
                .map_err(|error| anyhow!("{error} (from MITTEN_URL; unset it to find the pool by name)"))?;
            if !self.is_named || found.view.name == self.pool {
                return Ok(Lookup::Found(found));
            }
        }
        self.pools.find(&self.pool).await
    }

    pub(super) async fn connect(&self) -> Result<Found> {
        self.require(self.lookup().await?).await
    }

    pub(super) async fn client(&self) -> Result<Client> {
        Ok(self.connect().await?.client)
    }

    /// With no pool and no cluster, first starts a local pool that ends by itself.
    pub(super) async fn submit(&self, spec: &JobSpec, idempotency_key: Option<&str>) -> Result<(Client, JobView)> {
        let found = match self.lookup().await? {
            Lookup::Missing { site, .. } if site.is_local() => None,
            lookup => Some(self.require(lookup).await?),
        };
        if let Some(Found { client, site, .. }) = found {
            match client.submit(spec, idempotency_key).await {
                Ok(job) => return Ok((client, job)),
                // The pool's idle time-out may end at this very moment: cron's period often equals it.
                Err(error) if error.is_unavailable() && self.would_start_at(site) => {
                    ensure!(client.pool().await.ok().is_none_or(|view| view.is_making_way()), error);
                }
                Err(error) => return Err(error.into()),
            }
        }
        let how = Start { provider: Some(ProviderKind::Local), timeout: Duration::MAX, until_idle: true };
        let client = self.start(&how).await?.client;
        let job = client.submit(spec, idempotency_key).await?;
        Ok((client, job))
    }

    /// Whether a site is that of the local pool that a submission starts by itself.
    fn would_start_at(&self, site: Option<Site>) -> bool {
        site.is_some_and(|site| site.is_local() && self.pools.configured_site().is_ok_and(|own| own == site))
    }

    /// Starts the pool unless it is running.
    pub(super) async fn start(&self, how: &Start) -> Result<Found> {
        let pool = &self.pool;
        let (mut blueprint, settings) = self.blueprint(how.provider, how.until_idle)?;
        let turn = self.pools.home.lock_file(&format!("{pool}.start"))?;
        turn.lock()?;
        let site = blueprint.site.clone();
        if let Lookup::Found(found) = self.pools.find_from(pool, || Ok(site.clone())).await?
            && !found.view.is_making_way()
        {
            ensure!(
                found.view.state == PoolState::Running,
                "the pool {pool} is stopping: wait for it, or run `mitten pool stop --now`"
            );
            let running = found.view.provider;
            ensure!(
                how.provider.is_none_or(|wanted| wanted == running),
                "the pool {pool} already runs with the {running} provider"
            );
            if !how.until_idle {
                found.client.keep_running().await?;
                print::note(&format!("the pool {pool} is already running, with the settings that it has"));
            }
            return Ok(found);
        }
        let address = if blueprint.provider == ProviderKind::Yarn {
            Launcher::new(pool, &site, &print::note)?.start(blueprint, &settings, how.timeout).await?
        } else {
            stage_for_rest(&mut blueprint, &settings).await?;
            launch::start_in_background(&blueprint, &self.pools.home)?
        };
        if how.until_idle {
            let idle = humantime::format_duration(settings.policy.idle_timeout);
            print::note(&format!(
                "no cluster is configured, so a local pool was started; it stops after {idle} without jobs"
            ));
        }
        Ok(self.pools.connect(pool, site, address).await?)
    }

    /// Reads and checks the configuration, and prints its warnings.
    pub(super) fn blueprint(&self, provider: Option<ProviderKind>, until_idle: bool) -> Result<(Blueprint, Settings)> {
        let (conf, warnings) = self.pools.sources.load()?;
        let provider = provider.map_or_else(|| Site::usual_provider(&conf), Ok)?;
        let (deployed, settings) = deploy(&conf, warnings, self.pools.sources.clone(), provider)?;
        let site = Site::resolve(&conf, provider, &self.pools.home)?;
        Ok((
            Blueprint {
                pool: self.pool.clone(),
                provider,
                site,
                deployed,
                token: Secret::generate()?,
                binary: None,
                until_idle,
            },
            settings,
        ))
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
            && let Ok(state) = Launcher::new(pool, &site, &print::note)?.describe(id).await
        {
            message += &format!(", and {state}");
        }
        bail!("{message}; `mitten pool start` starts it again")
    }
}

/// Under `rest`, the master runs here but its workers need the binary in staging.
pub(super) async fn stage_for_rest(blueprint: &mut Blueprint, settings: &Settings) -> Result<()> {
    if blueprint.provider == ProviderKind::Rest {
        let binary = Launcher::new(&blueprint.pool, &blueprint.site, &print::note)?.prepare(settings).await?;
        blueprint.binary = Some(binary);
    }
    Ok(())
}

/// The part of a configuration that a master gets, if it has no errors. Prints its warnings.
pub(super) fn deploy(
    conf: &Configuration,
    file_warnings: Vec<Finding>,
    sources: Sources,
    provider: ProviderKind,
) -> Result<(Deployed, Settings)> {
    let (settings, warnings) = Settings::check(conf, provider).accept()?;
    file_warnings.iter().chain(&warnings).for_each(|warning| print::to_stderr(format_args!("warning: {warning}")));
    Ok((Deployed { conf: conf.extract(is_pool_key)?, sources }, settings))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
