//! A master's process: it puts the journal, the master, a provider and the API together, and takes them apart.

mod stopped;

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

pub(crate) use self::stopped::{close_dead_pool, serve_history};
use crate::cluster::provider::{Provider, Wiring};
use crate::cluster::{Blueprint, Bookmark, Frontage, Seat};
use crate::hadoop::resource_manager::RemoteFile;
use crate::history::{History, stored};
use crate::master::{Identity, Master, Mode, Phase, Setup};
use crate::model::{Address, ProviderEvent, Secret, Time};
use crate::retry::patiently;
use crate::settings::Settings;
use crate::staging::journal::{Claim, Journal};
use crate::staging::{Contact, Published, Staging};
use crate::{api, process, tls, wire};

/// For a journal that was left open on DataNodes that have restarted or died since.
const REPLAY_PATIENCE: Duration = Duration::from_secs(60);
/// A predecessor that was slow to publish itself has done so by then.
const FIRST_UPKEEP: Duration = Duration::from_secs(5);
const LAST_TRY: Duration = Duration::from_secs(1);
const UPKEEP: Duration = Duration::from_secs(3600);

/// A master that has taken its pool over and published its address, but has no provider yet.
struct Daemon {
    master: Master,
    staging: Staging,
    listener: TcpListener,
    tls: Option<tls::Server>,
    published: Published,
    master_bytes: usize,
}

/// Runs a master until its pool stops, or it is cut off. `ready` is called once it takes jobs.
pub(crate) async fn run(mut blueprint: Blueprint, ready: impl FnOnce(&Address) -> Result<()>) -> Result<()> {
    process::raise_open_files();
    let cluster = blueprint.cluster();
    let seat = cluster.take_seat(&mut blueprint).await?;
    let settings = Settings::read(&blueprint.deployed.conf, blueprint.provider)?;
    let (daemon, contact) = Daemon::start(&blueprint, settings.clone(), &seat).await?;
    let (sender, events) = mpsc::channel(64);
    let provider = (cluster.provider(&blueprint, &settings, Wiring::new(&blueprint, contact, sender)?).await?, events);
    let Some((home, _)) = &seat.here else {
        // A signal from the cluster is followed by SIGKILL too soon to be of any use.
        return daemon.serve(&blueprint, provider, std::future::pending(), || {}).await;
    };
    let (address, hadoop_conf_dir) =
        (daemon.published.address.clone(), blueprint.deployed.sources.hadoop_conf_dir.clone());
    home.save_bookmark(
        &blueprint.pool,
        Bookmark { hadoop_conf_dir, site: blueprint.site.clone(), address: address.clone() },
    )?;
    let signalled = process::asked_to_end()?;
    ready(&address)?;
    daemon.serve(&blueprint, provider, signalled, || home.remove_bookmark(&blueprint.pool, &address)).await
}

impl Daemon {
    async fn start(blueprint: &Blueprint, settings: Settings, seat: &Seat) -> Result<(Self, Contact)> {
        let (own_host, application_id, patience) = (&*seat.host, seat.application_id.clone(), seat.patience);
        let Blueprint { pool, site, token, .. } = blueprint;
        let (bind, ports) = match &seat.frontage {
            Some(Frontage { listen, .. }) => (&*listen.ip().to_string(), listen.port()..=listen.port()),
            None => (settings.startup.bind.as_deref().unwrap_or(own_host), settings.startup.ports.clone()),
        };
        let listener = bind_in_range(bind, ports).await?;
        let host = match bind.parse() {
            Ok(IpAddr::V6(ip)) if !ip.is_unspecified() => &format!("[{ip}]"),
            Ok(ip) if IpAddr::is_unspecified(&ip) => own_host,
            _ => bind,
        };
        let master = format!("{host}:{}", listener.local_addr()?.port());
        let key_pair =
            || blueprint.key_pair.clone().map_or_else(|| tls::KeyPair::generate(&[host.trim_matches(['[', ']'])]), Ok);
        let tls = blueprint.has_tls.then(|| key_pair().and_then(tls::Server::new)).transpose()?;
        let (certificates, pin) = tls.as_ref().map(|tls| (tls.certificates.clone(), tls.pin.clone())).unzip();
        let public = seat.frontage.as_ref().map_or(&master, |frontage| &frontage.public);
        let url = format!("{}://{public}", if tls.is_some() { "https" } else { "http" });
        let address = Address { url, token: token.clone(), application_id, certificates };

        let staging = site.open_staging()?;
        let claim = patiently(patience, || staging.claim(pool)).await.context("cannot open the pool's journal")?;
        let contact = Contact { epoch: claim.epoch, master, key: Secret::generate()?, protocol: wire::PROTOCOL, pin };
        // Those who come early wait in the listener's queue.
        let published = Published { address: address.clone(), workers: Some(contact.clone()) };
        let (announced, opened) = tokio::join!(patiently(patience, || staging.publish(pool, &published)), open(claim));
        announced.context("cannot publish the master's address")?;
        let (journal, history) = opened?;
        let identity = Identity {
            pool: pool.clone(),
            provider: blueprint.provider,
            url: address.url,
            certificates: address.certificates,
            application_id: address.application_id,
            owner: site.caller.user.clone(),
            token: address.token,
            worker_key: contact.key.clone(),
            systems: site.file_systems(),
            started_at: Time::now(),
        };
        let (mode, sources) = (Mode::Serving { until_idle: blueprint.until_idle }, blueprint.deployed.sources.clone());
        let master_bytes = settings.startup.master_bytes();
        let setup =
            Setup { mode, identity, settings, sources, staging: staging.clone(), history, journal: Some(journal) };
        Ok((Self { master: Master::new(setup)?, staging, listener, tls, published, master_bytes }, contact))
    }

    /// Serves until the pool is stopped, or `signalled` ends. `tidy` runs before the stop is reported.
    async fn serve(
        self,
        blueprint @ Blueprint { pool, binary, site, .. }: &Blueprint,
        (provider, events): (Box<dyn Provider>, mpsc::Receiver<ProviderEvent>),
        signalled: impl Future<Output = ()>,
        tidy: impl FnOnce(),
    ) -> Result<()> {
        let Self { master, staging, listener, tls, published, master_bytes } = self;
        let binaries = (*site.binaries() != site.staging).then(|| site.open_binaries()).transpose()?;
        let master = master.spawn(provider, events);
        let server = tokio::spawn(api::serve(listener, tls, master.clone(), master_bytes));
        tracing::info!(pool, url = published.address.url, "the pool takes jobs");

        let stop_on_signal = async {
            signalled.await;
            master.call(|core| core.stop(true)).await?;
            std::future::pending().await
        };
        let phase = tokio::select! {
            phase = master.reached(Phase::Drained) => phase,
            outcome = stop_on_signal => return outcome,
            () = tend_staging(&staging, pool, &published, (binary.as_ref(), binaries.as_ref())) => return Ok(()),
        };
        if let Phase::Revoked(cause) = phase {
            bail!(cause);
        }
        let (patience, closing) = master.close_journal().await?;
        let saved = closing.await;
        // Staging has just failed if the journal is not saved, so it then gets one short try.
        let patience = if saved.is_ok() { patience } else { LAST_TRY };
        let withdrawing = timeout(patience, patiently(patience, || staging.withdraw(pool, &published.address)));
        if let Err(error) = withdrawing.await.map_err(anyhow::Error::from).and_then(|outcome| Ok(outcome?)) {
            tracing::warn!(cause = %error, "cannot withdraw the master's address");
        }
        master.release_workers().await?;
        tidy();
        master.mark_stopped(saved.clone());
        tracing::info!(pool, "the pool has stopped");
        server.await?;
        blueprint.cluster().leave(blueprint).await?;
        saved.context("the next start may run the last jobs again")
    }
}

async fn open(claim: Claim) -> Result<(Journal, History)> {
    let contents = patiently(REPLAY_PATIENCE, || claim.read()).await?;
    let history = stored::replay(contents.snapshot(), contents.batches())?;
    Ok((Journal::resume(claim, &contents), history))
}

/// Never ends. `binaries` is the folder that has the binary, if that is another.
async fn tend_staging(
    staging: &Staging,
    pool: &str,
    own: &Published,
    (binary, binaries): (Option<&RemoteFile>, Option<&Staging>),
) {
    let epoch = |published: &Published| published.workers.as_ref().map(|contact| contact.epoch);
    sleep(FIRST_UPKEEP).await;
    loop {
        let tending = async {
            if staging.published(pool).await?.is_some_and(|published| epoch(&published) < epoch(own)) {
                staging.publish(pool, own).await?;
            }
            match binaries {
                Some(binaries) => binaries.sweep(binary).await.and(staging.sweep(None).await),
                None => staging.sweep(binary).await,
            }
        };
        if let Err(error) = tending.await {
            tracing::warn!(cause = %error, "staging was not tidied");
        }
        sleep(UPKEEP).await;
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
