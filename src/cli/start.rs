//! Starting a pool: on request, or because a job is submitted and there is none.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::connect::Context;
use super::{apart, print};
use crate::client::ClientError;
use crate::cluster::{Blueprint, Found, Lookup, Site};
use crate::hadoop::conf::{Configuration, Finding};
use crate::model::{PoolState, ProviderKind, Secret};
use crate::settings::{Deployed, Remembered, Settings, Sources, inline_templates, is_pool_key};

/// How to start a pool that is not running.
pub(super) struct Start {
    pub(super) provider: Option<ProviderKind>,
    pub(super) is_unmanaged: bool,
    pub(super) timeout: Duration,
    pub(super) until_idle: bool,
    /// If it takes the pool's last settings: the provider that the pool had, and whether its master was unmanaged.
    pub(super) remembered: Option<(ProviderKind, bool)>,
}

impl Context {
    /// Starts a local pool that ends by itself.
    pub(super) async fn start_for_one_job(&self) -> Result<Found> {
        let provider = Some(ProviderKind::Local);
        let how = Start { provider, is_unmanaged: false, timeout: Duration::MAX, until_idle: true, remembered: None };
        apart(|| self.start(&how)).await
    }

    /// Starts the pool unless it is running.
    pub(super) async fn start(&self, how: &Start) -> Result<Found> {
        let pool = &self.pool;
        let (provider, is_unmanaged) = how.provider.map(|given| (given, how.is_unmanaged)).or(how.remembered).unzip();
        let (blueprint, settings) = self.blueprint(provider, how.until_idle).await?;
        let blueprint = Blueprint { is_unmanaged: is_unmanaged.unwrap_or(false), ..blueprint };
        let turn = self.pools.home.lock_file(&format!("{pool}.start"))?;
        turn.lock()?;
        let site = blueprint.site.clone();
        if let Lookup::Found(found) = self.pools.find_from(pool, async { Ok(site.clone()) }).await?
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
        if how.remembered.is_some() {
            print::note(&format!(
                "the pool {pool} takes its last settings, since no configuration folder is named; --fresh takes the defaults"
            ));
        }
        let Blueprint { provider, is_unmanaged, .. } = blueprint;
        let (cluster, remembered) =
            (blueprint.cluster(), Remembered { provider, is_unmanaged, deployed: blueprint.deployed.clone() });
        let address = cluster.start(&self.pool_at(&site), blueprint, &settings, how.timeout).await?;
        if how.until_idle {
            let idle = humantime::format_duration(settings.policy.idle_timeout);
            print::note(&format!(
                "no cluster is configured, so a local pool was started; it stops after {idle} without jobs"
            ));
        } else if let Err(error) = self.pools.home.remember(pool, &remembered) {
            print::note(&format!("a later start may not find the pool's settings: {error:#}"));
        }
        let is_on_a_cluster = address.application_id.is_some();
        match self.pools.connect(pool, &site, address).await {
            // The cluster has yet to notice that this master has died.
            Err(ClientError::Unreachable { .. }) if is_on_a_cluster => self.connect().await,
            found => Ok(found?),
        }
    }

    /// Reads and checks the configuration, and prints its warnings.
    pub(super) async fn blueprint(
        &self,
        provider: Option<ProviderKind>,
        until_idle: bool,
    ) -> Result<(Blueprint, Settings)> {
        let (conf, warnings) = self.pools.sources.load()?;
        let provider = provider.map_or_else(|| Site::usual_provider(&conf), Ok)?;
        let (deployed, settings) = deploy(&conf, warnings, self.pools.sources.clone(), provider)?;
        let site = self.pools.site(&conf, provider).await?;
        let security = &settings.startup.security;
        let has_tls = security.tls.unwrap_or(site.kerberos.is_some() && !site.is_local());
        let keytab = if site.kerberos.is_some() { security.read_keytab()? } else { None };
        let key_pair = if has_tls { security.read_key_pair()? } else { None };
        let (pool, token) = (self.pool.clone(), Secret::generate()?);
        Ok((
            Blueprint {
                pool,
                provider,
                is_unmanaged: false,
                site,
                deployed,
                token,
                binary: None,
                first_binary: None,
                is_handed_over: false,
                until_idle,
                keytab,
                has_tls,
                key_pair,
            },
            settings,
        ))
    }
}

/// Returns the part of a configuration that a master gets, unless it has errors. Its warnings are printed.
pub(super) fn deploy(
    conf: &Configuration,
    file_warnings: Vec<Finding>,
    sources: Sources,
    provider: ProviderKind,
) -> Result<(Deployed, Settings)> {
    let conf = &with_templates(conf, provider)?;
    let (settings, warnings) = Settings::check(conf, provider).accept()?;
    for warning in file_warnings.iter().chain(&warnings) {
        print::to_stderr(format_args!("warning: {warning}"));
    }
    Ok((
        Deployed { conf: conf.extract(is_pool_key)?, sources: sources.recorded(conf)?, ..Deployed::default() },
        settings,
    ))
}

pub(super) fn with_templates(conf: &Configuration, provider: ProviderKind) -> Result<Configuration, Finding> {
    let mut conf = conf.clone();
    if provider == ProviderKind::Kubernetes {
        inline_templates(&mut conf)?;
    }
    Ok(conf)
}
