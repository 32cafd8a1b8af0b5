//! A master's start: from a blueprint to a master that has its port, its history and its provider.
//!
//! Nothing is written to the journal until all of that has succeeded. So a build that cannot start leaves the journal in
//! the format of the one before.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::handover::Inheritance;
use super::{Daemon, open};
use crate::cluster::provider::Wiring;
use crate::cluster::{Blueprint, Frontage, SUCCESSOR_PATIENCE, Seat};
use crate::history::History;
use crate::master::{Accession, Identity, Master, Mode, Setup};
use crate::model::{Address, Secret, Time};
use crate::retry::patiently;
use crate::settings::{Deployed, Remembered, Settings, Startup};
use crate::staging::journal::Journal;
use crate::staging::{Contact, Lasting, Published, Staging, Upgrade};
use crate::{process, tls, wire};

/// A new build soon gives up on staging, since the one before can then go on.
const UPGRADE_PATIENCE: Duration = Duration::from_secs(15);

/// Where a master takes clients and workers.
pub(super) struct Port {
    pub(super) listener: TcpListener,
    pub(super) tls: Option<tls::Server>,
    /// The `host:port` for workers.
    own: String,
    /// The address for clients.
    url: String,
}

impl Daemon {
    pub(super) async fn start(mut blueprint: Blueprint, inheritance: Option<Inheritance>) -> Result<Self> {
        process::raise_open_files();
        let cluster = blueprint.cluster();
        let seat = cluster.take_seat(&mut blueprint).await?;
        let startup = Settings::read(&blueprint.deployed.conf, blueprint.provider)?.startup;
        let (accession, patience) = match &inheritance {
            Some(Inheritance { failure: None, .. }) => (Accession::Upgrade, UPGRADE_PATIENCE),
            None if !seat.is_successor => (Accession::Start, Duration::ZERO),
            _ => (Accession::Succession, SUCCESSOR_PATIENCE),
        };
        let (listener, mut deployed, handed_over, upgrade_failure) = match inheritance {
            Some(it) => (Some(TcpListener::from_std(it.listener)?), it.deployed, Some(it.provider), it.failure),
            None => (None, blueprint.deployed.clone(), None, None),
        };
        let port = Port::open(listener, &mut blueprint, &startup, &seat).await?;
        let (certificates, pin) = port.tls.as_ref().map(|tls| (tls.certificates.clone(), tls.pin.clone())).unzip();
        let Blueprint { pool, site, token, .. } = &blueprint;
        let (url, application_id) = (port.url.clone(), seat.application_id.clone());
        let address = Address { url, token: token.clone(), application_id, certificates };

        let staging = site.open_staging()?;
        let claim = patiently(patience, || staging.claim(pool)).await.context("cannot open the pool's journal")?;
        let (epoch, master) = (claim.epoch, port.own.clone());
        let contact = Contact { epoch, master, key: Secret::generate()?, protocol: wire::PROTOCOL, pin };
        // Clients and workers that come early wait in the listener's queue.
        let published = Published { address: address.clone(), workers: Some(contact.clone()) };
        let announcing = patiently(patience, || staging.publish(pool, &published));
        let (announced, opened) = tokio::join!(announcing, open(&claim, &staging, pool));
        announced.context("cannot publish the master's address")?;
        let (contents, history) = opened?;
        if accession == Accession::Start {
            recall_removed_profiles(&mut deployed, &blueprint, &history, &staging).await?;
        }

        let settings = Settings { startup, ..deployed.settings(blueprint.provider)? };
        let identity = Identity {
            pool: pool.clone(),
            provider: blueprint.provider,
            is_unmanaged: blueprint.is_unmanaged,
            url: address.url,
            certificates: address.certificates,
            application_id: address.application_id,
            owner: site.caller.user.clone(),
            token: address.token,
            worker_key: contact.key.clone(),
            systems: site.file_systems(),
            started_at: Time::now(),
            upgrade_failure,
        };
        let master = Master::new(Setup {
            mode: Mode::Serving { until_idle: blueprint.until_idle, accession },
            identity,
            settings: settings.clone(),
            deployed: deployed.clone(),
            staging: staging.clone(),
            history,
            epoch,
        })?;
        if accession == Accession::Start && !blueprint.until_idle {
            let remembered =
                Remembered { provider: blueprint.provider, is_unmanaged: blueprint.is_unmanaged, deployed };
            let saving = staging.save(pool, Lasting::Settings, &remembered);
            saving.await.context("cannot save the pool's settings for its next start")?;
        }
        if let Some(upgrade) = upgrade_of(&blueprint, &seat).filter(|_| blueprint.is_handed_over) {
            patiently(patience, || staging.save_upgrade(pool, &upgrade)).await.context("cannot record the upgrade")?;
        }

        let (socket, (sender, events)) = (port.listener.as_fd().try_clone_to_owned()?, mpsc::channel(64));
        let mut wiring = Wiring::new(&blueprint, contact, sender)?;
        wiring.handed_over = handed_over;
        let provider = cluster.provider(&blueprint, &settings, wiring).await?;
        let master = master.spawn(Some(Journal::resume(claim, &contents)), provider, events);
        Ok(Self {
            blueprint,
            seat,
            master,
            staging,
            port,
            socket,
            published,
            master_bytes: settings.startup.master_bytes(),
        })
    }
}

impl Port {
    /// If this makes a key, the key goes into the blueprint, so that an upgrade keeps the certificate.
    async fn open(
        inherited: Option<TcpListener>,
        blueprint: &mut Blueprint,
        startup: &Startup,
        seat: &Seat,
    ) -> Result<Self> {
        let (bind, ports) = match &seat.frontage {
            Some(Frontage { listen, .. }) => (&*listen.ip().to_string(), listen.port()..=listen.port()),
            None => (startup.bind.as_deref().unwrap_or(&seat.host), startup.ports.clone()),
        };
        let listener = match inherited {
            Some(listener) => listener,
            None => bind_in_range(bind, ports).await?,
        };
        let host = match bind.parse() {
            Ok(IpAddr::V6(ip)) if !ip.is_unspecified() => &format!("[{ip}]"),
            Ok(ip) if IpAddr::is_unspecified(&ip) => &seat.host,
            _ => bind,
        };
        if blueprint.has_tls && blueprint.key_pair.is_none() {
            blueprint.key_pair = Some(tls::KeyPair::generate(&[host.trim_matches(['[', ']'])])?);
        }
        let tls = blueprint.key_pair.clone().filter(|_| blueprint.has_tls).map(tls::Server::new).transpose()?;
        let own = format!("{host}:{}", listener.local_addr()?.port());
        let public = seat.frontage.as_ref().map_or(&own, |frontage| &frontage.public);
        let url = format!("{}://{public}", if tls.is_some() { "https" } else { "http" });
        Ok(Self { listener, tls, own, url })
    }
}

/// A master that has died may have had jobs left in a profile that a reload had removed.
async fn recall_removed_profiles(
    deployed: &mut Deployed,
    blueprint: &Blueprint,
    history: &History,
    staging: &Staging,
) -> Result<()> {
    let (policy, mut missing) = (deployed.settings(blueprint.provider)?.policy, history.profiles_in_use());
    missing.retain(|name| !policy.has_profile(name));
    if !missing.is_empty()
        && let Some(last) = staging.recall::<Remembered>(&blueprint.pool, Lasting::Settings).await?
    {
        deployed.removed = last.deployed.removed.into_iter().filter(|(name, _)| missing.contains(&**name)).collect();
    }
    Ok(())
}

/// `None` unless the cluster is the one to start the pool's next master.
fn upgrade_of(blueprint: &Blueprint, seat: &Seat) -> Option<Upgrade> {
    let (application_id, binary) = seat.application_id.clone().zip(blueprint.binary.clone())?;
    let first = blueprint.first_binary.clone().unwrap_or_else(|| binary.clone());
    blueprint.cluster().runs_masters().then_some(Upgrade { application_id, first, binary })
}

async fn bind_in_range(host: &str, ports: RangeInclusive<u16>) -> Result<TcpListener> {
    let mut last_error = None;
    for port in ports.clone() {
        match TcpListener::bind((host, port)).await {
            Ok(listener) => {
                // All workers dial a new master at once. One that finds the queue full waits a second or more to try again.
                socket2::SockRef::from(&listener).listen(i32::MAX)?;
                return Ok(listener);
            }
            Err(error) => last_error = Some(error.to_string()),
        }
    }
    let (first, last, cause) = (ports.start(), ports.end(), last_error.unwrap_or_default());
    let ports = if first == last { first.to_string() } else { format!("{first}-{last}") };
    Err(anyhow!("cannot listen on {host}:{ports}: {cause}; check mitten.master.bind and mitten.master.port"))
}
