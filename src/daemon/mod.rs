//! A master's process: it puts the master, a provider, the API and staging together, and takes them apart.

mod container;
mod here;

use std::fs;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

pub(crate) use self::container::run_in_container;
pub(crate) use self::here::run_here;
use crate::api;
use crate::hadoop::resource_manager::RemoteFile;
use crate::launch::Blueprint;
use crate::master::{self, Identity, Master, Phase, Setup};
use crate::model::Secret;
use crate::provider::{Event, Provider, Wiring};
use crate::settings::Settings;
use crate::staging::{Address, Staging};

/// A master that listens and has published its address, but has no provider yet.
struct Daemon {
    blueprint: Blueprint,
    settings: Settings,
    staging: Arc<Staging>,
    listener: TcpListener,
    address: Address,
    wiring: Wiring,
    events: mpsc::Receiver<Event>,
}

impl Daemon {
    async fn listen(blueprint: Blueprint, own_host: &str, application_id: Option<String>) -> Result<Self> {
        let settings = Settings::read(&blueprint.deployed.conf, blueprint.provider)?;
        let bind = settings.startup.bind.as_deref().unwrap_or(own_host);
        let listener = bind_in_range(bind, settings.startup.ports.clone()).await?;
        let host = match bind.parse() {
            Ok(IpAddr::V6(ip)) if !ip.is_unspecified() => &format!("[{ip}]"),
            Ok(ip) if IpAddr::is_unspecified(&ip) => own_host,
            _ => bind,
        };
        let master = format!("{host}:{}", listener.local_addr()?.port());
        let address = Address { url: format!("http://{master}"), token: blueprint.token.clone(), application_id };
        let staging = Arc::new(blueprint.site.open_staging()?);
        staging.publish(&blueprint.pool, &address).await.context("cannot publish the master's address")?;
        let (sender, events) = mpsc::channel(64);
        let wiring = Wiring { master, worker_key: Secret::generate()?, events: sender };
        Ok(Self { blueprint, settings, staging, listener, address, wiring, events })
    }

    fn binary(&self) -> Result<RemoteFile> {
        self.blueprint.binary.clone().context("the blueprint names no binary")
    }

    /// Serves until the pool is stopped, or `signalled` ends. `tidy` runs before the stop is reported.
    async fn serve(
        self,
        provider: Box<dyn Provider>,
        spool: PathBuf,
        signalled: impl Future<Output = ()>,
        tidy: impl FnOnce(),
    ) -> Result<()> {
        let Self { blueprint, settings, staging, listener, address, wiring, events } = self;
        let Blueprint { pool, provider: kind, site, deployed, token, until_idle, .. } = blueprint;
        fs::create_dir_all(&spool).with_context(|| format!("cannot create {}", spool.display()))?;
        let identity = Identity {
            pool: pool.clone(),
            provider: kind,
            url: address.url.clone(),
            application_id: address.application_id.clone(),
            owner: site.user,
            token,
            worker_key: wiring.worker_key,
        };
        let master = master::spawn(Setup {
            identity,
            settings,
            sources: deployed.sources,
            staging: staging.clone(),
            spool,
            until_idle,
            provider,
            provider_events: events,
        });
        let server = tokio::spawn(api::serve(listener, master.clone()));
        tracing::info!("the pool {pool} takes jobs at {}", address.url);

        let stop_on_signal = async {
            signalled.await;
            master.call(|master| master.stop(true)).await?;
            Ok::<_, anyhow::Error>(master.reached(Phase::Drained).await)
        };
        let phase = tokio::select! {
            phase = master.reached(Phase::Drained) => phase,
            phase = stop_on_signal => phase?,
        };
        if let Phase::Revoked(cause) = phase {
            bail!(cause);
        }
        if let Err(error) = staging.withdraw(&pool, &address).await {
            tracing::warn!("cannot withdraw the master's address: {error}");
        }
        master.call(Master::shut_down).await?.await;
        tidy();
        master.mark_stopped();
        tracing::info!("the pool {pool} has stopped");
        Ok(server.await?)
    }
}

async fn bind_in_range(host: &str, ports: RangeInclusive<u16>) -> Result<TcpListener> {
    let mut last_error = None;
    for port in ports.clone() {
        match TcpListener::bind((host, port)).await {
            Ok(listener) => return Ok(listener),
            Err(error) => last_error = Some(error.to_string()),
        }
    }
    let (first, last, cause) = (ports.start(), ports.end(), last_error.unwrap_or_default());
    let ports = if first == last { first.to_string() } else { format!("{first}-{last}") };
    Err(anyhow!("cannot listen on {host}:{ports}: {cause}; check mitten.master.bind and mitten.master.port"))
}
