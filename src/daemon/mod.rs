//! A master's process: it puts the journal, the master, a provider and the API together, and takes them apart.

mod handover;
mod start;
mod stopped;
mod upgrade;
mod upkeep;

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use tokio::time::timeout;

pub(crate) use self::handover::{REHEARSAL, TAKEOVER};
use self::start::Port;
pub(crate) use self::stopped::{close_dead_pool, serve_history};
pub(crate) use self::upgrade::{rehearse, take_over};
use crate::cluster::{Blueprint, Bookmark, Seat};
use crate::history::{History, stored};
use crate::master::{Handle, Phase};
use crate::model::Address;
use crate::retry::patiently;
use crate::staging::journal::{Claim, Contents};
use crate::staging::{Lasting, Published, Staging};
use crate::{api, process};

/// Reading may take this long if the journal was left open on DataNodes that have since restarted or died.
const REPLAY_PATIENCE: Duration = Duration::from_secs(60);
const LAST_TRY: Duration = Duration::from_secs(1);

/// A master that has taken its pool over and published its address, but serves no client yet.
struct Daemon {
    blueprint: Blueprint,
    seat: Seat,
    master: Handle,
    staging: Staging,
    port: Port,
    /// The port's socket, which is handed to the next build.
    socket: OwnedFd,
    published: Published,
    master_bytes: usize,
}

/// Runs a master until its pool stops, or it is cut off. `ready` is called once it takes jobs.
pub(crate) async fn run(blueprint: Blueprint, ready: impl FnOnce(&Address) -> Result<()>) -> Result<()> {
    Daemon::start(blueprint, None).await?.serve(ready).await
}

impl Daemon {
    async fn serve(self, ready: impl FnOnce(&Address) -> Result<()>) -> Result<()> {
        let Self { blueprint, seat, master, staging, port, socket, published, master_bytes } = self;
        let (pool, address, home) = (&blueprint.pool, &published.address, seat.here.as_ref().map(|(home, _)| home));
        if let Some(home) = home {
            let (hadoop_conf_dir, site) = (blueprint.deployed.sources.hadoop_conf_dir.clone(), blueprint.site.clone());
            match home.save_bookmark(pool, Bookmark { hadoop_conf_dir, site, address: address.clone() }) {
                // The build before has published the same address.
                Err(_) if blueprint.is_handed_over => {}
                outcome => outcome?,
            }
        }
        // A signal from the cluster is followed by SIGKILL too soon to be of any use.
        let signalled = home.map(|_| process::asked_to_end()).transpose()?;
        ready(address)?;
        let server = tokio::spawn(api::serve(port.listener, port.tls, master.clone(), master_bytes)).map(drop).shared();
        tracing::info!(pool, url = address.url, "the pool takes jobs");

        let stop_on_signal = async {
            if let Some(signalled) = signalled {
                signalled.await;
                master.call(|core| core.stop(true)).await?;
            }
            std::future::pending().await
        };
        let phase = tokio::select! {
            phase = master.reached(Phase::Drained) => phase,
            outcome = stop_on_signal => return outcome,
            outcome = upkeep::tend_staging(&staging, &blueprint, &published) => return outcome,
            outcome = upgrade::await_offer(&master, &blueprint, socket, server.clone()) => return outcome,
        };
        if let Phase::Revoked(cause) = phase {
            bail!(cause);
        }
        let (patience, closing) = master.close_journal().await?;
        let saved = closing.await;
        // Staging has just failed if the journal is not saved, so it then gets one short try.
        let patience = if saved.is_ok() { patience } else { LAST_TRY };
        let withdrawing = timeout(patience, patiently(patience, || staging.withdraw(pool, address)));
        if let Err(error) = withdrawing.await.map_err(anyhow::Error::from).and_then(|outcome| Ok(outcome?)) {
            tracing::warn!(cause = %error, "cannot withdraw the master's address");
        }
        master.release_workers().await?;
        if let Some(home) = home {
            home.remove_bookmark(pool, address);
        }
        master.mark_stopped(saved.clone());
        tracing::info!(pool, "the pool has stopped");
        server.await;
        blueprint.cluster().leave(&blueprint).await?;
        saved.context("the next start may run the last jobs again")
    }
}

async fn open(claim: &Claim, staging: &Staging, pool: &str) -> Result<(Contents, History)> {
    let contents = patiently(REPLAY_PATIENCE, || claim.read()).await?;
    let history = replay(&contents, staging, pool).await?;
    Ok((contents, history))
}

/// A pool whose journal has been removed still has its usage.
async fn replay(contents: &Contents, staging: &Staging, pool: &str) -> Result<History> {
    let mut history = stored::replay(contents.snapshot(), contents.batches())?;
    if history.task_key.is_none()
        && history.usage.is_empty()
        && let Some(usage) = staging.recall::<stored::UsageFile>(pool, Lasting::Usage).await?
    {
        history.usage = usage.into();
    }
    Ok(history)
}
