//! A master's process: it puts the master, a provider, the API and staging together, and takes them apart.

use std::fs::{self, File};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::api;
use crate::hadoop::allocator::Allocator;
use crate::hadoop::credentials::Credentials;
use crate::hadoop::proto::yarn::RegisterRequest;
use crate::hadoop::resource_manager::RemoteFile;
use crate::launch::{BLUEPRINT_ALIAS, Blueprint, Bookmark, Home};
use crate::master::{self, Identity, Master, Phase, Setup};
use crate::model::{ProviderKind, Secret};
use crate::provider::local::Local;
use crate::provider::rest::{Rest, Submitter};
use crate::provider::yarn::{Application, Yarn};
use crate::provider::{Event, Provider, Wiring};
use crate::settings::Settings;
use crate::staging::{Address, Staging};

/// How long a master on this machine waits for the one before it to exit.
const HANDOVER: Duration = Duration::from_secs(6);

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

/// Runs a master on this machine until its pool stops. `ready` is called once it takes jobs.
pub(crate) async fn run_here(
    blueprint: Blueprint,
    home: &Home,
    ready: impl FnOnce(&Address) -> Result<()>,
) -> Result<()> {
    let pool = blueprint.pool.clone();
    let _only_master = lock_pool(&pool, home).await?;
    let folder = home.folder(&format!("run/{pool}"))?;
    // A master that was killed could not clear it.
    drop(fs::remove_dir_all(&folder));

    let is_rest = blueprint.provider == ProviderKind::Rest;
    let own_host =
        if is_rest { nix::unistd::gethostname()?.to_string_lossy().into_owned() } else { "127.0.0.1".into() };
    let daemon = Daemon::listen(blueprint, &own_host, None).await?;
    let provider: Box<dyn Provider> = match is_rest {
        true => Box::new(Rest::start(daemon.submitter()?).await?),
        false => Box::new(
            Local::start(daemon.wiring.clone(), folder.clone(), daemon.settings.startup.local_hosts.clone()).await?,
        ),
    };
    let (site, address) = (daemon.blueprint.site.clone(), daemon.address.clone());
    let hadoop_conf_dir = daemon.blueprint.deployed.sources.hadoop_conf_dir.clone();
    home.save_bookmark(&pool, &Bookmark { hadoop_conf_dir, site, address: address.clone() })?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let signalled = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    ready(&address)?;
    let tidy = || {
        home.remove_bookmark(&pool, &address);
        drop(fs::remove_dir_all(&folder));
    };
    daemon.serve(provider, folder.join("output"), signalled, tidy).await
}

/// Runs as the ApplicationMaster of the container that this process is in.
pub(crate) async fn run_on_yarn() -> Result<()> {
    let credentials = Credentials::of_container()?;
    let mut blueprint: Blueprint =
        serde_json::from_slice(credentials.secrets.get(BLUEPRINT_ALIAS).context("the container has no blueprint")?)?;
    let variable = |name| std::env::var(name).with_context(|| format!("{name} is not set"));
    let (id, attempt) = application_of(&variable("CONTAINER_ID")?).context("CONTAINER_ID is not a container's id")?;
    if attempt > 1 {
        let reloaded = blueprint.site.open_staging()?.saved_settings(&blueprint.pool, &id).await?;
        blueprint.deployed = reloaded.unwrap_or(blueprint.deployed);
    }

    let daemon = Daemon::listen(blueprint, &variable("NM_HOST")?, Some(id.clone())).await?;
    let site = &daemon.blueprint.site;
    let schedulers = site.schedulers();
    let (host, port) = daemon.wiring.master.rsplit_once(':').context("the master's address has no port")?;
    let application = Application {
        id,
        allocator: Allocator::new(schedulers.clone(), &credentials)?,
        rest: Arc::new(site.resource_manager()?),
        registration: RegisterRequest { host: host.into(), port: port.parse()?, tracking_url: String::new() },
        binary: daemon.binary()?,
    };
    let provider = Yarn::start(application, daemon.wiring.clone()).await;
    let provider =
        provider.with_context(|| format!("cannot register with the ResourceManager at {}", schedulers.join(" or ")))?;
    // A signal from YARN is followed by SIGKILL too soon to be of any use.
    daemon.serve(Box::new(provider), "output".into(), std::future::pending(), || {}).await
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

    fn submitter(&self) -> Result<Submitter> {
        let Blueprint { pool, site, .. } = &self.blueprint;
        Ok(Submitter {
            rest: site.resource_manager()?,
            name: site.application_name(pool),
            options: self.settings.startup.application.clone(),
            binary: self.binary()?,
            schedulers: site.schedulers(),
            wiring: self.wiring.clone(),
        })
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

async fn lock_pool(pool: &str, home: &Home) -> Result<File> {
    let (lock, started) = (home.lock_file(&format!("{pool}.master"))?, Instant::now());
    while lock.try_lock().is_err() {
        if started.elapsed() > HANDOVER {
            bail!("the pool {pool} already has a master on this machine");
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(lock)
}

/// The application's id and the attempt's number, from `container_[eEPOCH_]TIME_APP_ATTEMPT_NUMBER`.
fn application_of(container: &str) -> Option<(String, u32)> {
    let parts: Vec<_> = container.split('_').collect();
    let [time, application, attempt, _] = parts.last_chunk()?;
    Some((format!("application_{time}_{application}"), attempt.parse().ok()?))
}
