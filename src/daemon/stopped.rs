//! What a command does with the journal of a pool that has no master.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::{open, replay};
use crate::api;
use crate::cluster::Site;
use crate::cluster::provider::NoContainers;
use crate::history::History;
use crate::master::{self, Handle, Identity, Master, Mode, Phase, Setup};
use crate::model::{Address, ProviderKind, Secret, Time};
use crate::retry::patiently;
use crate::settings::{Deployed, Settings};
use crate::staging::Staging;
use crate::staging::journal::Journal;

/// A master that is only out of our reach may compact the journal while it is read.
const READ_PATIENCE: Duration = Duration::from_secs(5);
const TIDY_PATIENCE: Duration = Duration::from_secs(10);

/// Answers questions on the pool's jobs from within this process, on loopback, as its master would.
/// `None` unless its history `has_answers`.
pub(crate) async fn serve_history(
    site: &Site,
    pool: &str,
    has_answers: fn(&History) -> bool,
) -> Result<Option<Address>> {
    let history = read(&site.open_staging()?, pool).await?;
    if !has_answers(&history) {
        return Ok(None);
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (url, settings) =
        (format!("http://{}", listener.local_addr()?), Settings::read(&Default::default(), ProviderKind::Local)?);
    let master = spawn((site, pool), url.clone(), settings, history, None)?;
    let token = master.identity().token.clone();
    tokio::spawn(api::serve(listener, None, master, 1 << 30));
    Ok(Some(Address { url, token, application_id: None, certificates: None }))
}

/// Shuts out whichever master the pool had, runs `end_workers`, and leaves the journal as an orderly stop would. Returns
/// how many jobs were unfinished. Unless they are killed, the next start resumes them.
pub(crate) async fn close_dead_pool(
    site: &Site,
    pool: &str,
    settings: Settings,
    kill: bool,
    end_workers: impl Future<Output = Result<()>>,
) -> Result<usize> {
    let staging = site.open_staging()?;
    if !staging.is_claimed(pool).await? {
        let history = read(&staging, pool).await?;
        if !kill || !history.has_work_left() {
            return end_workers.await.map(|()| history.unfinished());
        }
    }
    // The workers end even if the journal cannot be had, and before any folder that they write to is put in order.
    let claim = staging.claim(pool).await;
    end_workers.await?;
    let claim = claim?;
    let (contents, history) = open(&claim, &staging, pool).await?;
    let (mut journal, unfinished) = (Journal::resume(claim, &contents), history.unfinished());
    if !kill {
        let times = (settings.history_retention, TIDY_PATIENCE);
        master::close_journal(&history, &mut journal, (staging, pool.into()), times).await?;
        return Ok(unfinished);
    }
    let master = spawn((site, pool), String::new(), settings, history, Some(journal))?;
    if let Phase::Revoked(cause) = master.reached(Phase::Drained).await {
        bail!(cause);
    }
    let saved = master.close_journal().await?.1.await;
    saved.context(
        "the pool's workers have ended, but its jobs are not killed until `mitten pool stop --now` succeeds",
    )?;
    Ok(unfinished)
}

/// A master with no containers. With a journal it kills the jobs, and with none it only answers questions.
fn spawn(
    (site, pool): (&Site, &str),
    url: String,
    mut settings: Settings,
    history: History,
    journal: Option<Journal>,
) -> Result<Handle> {
    // The pool's own master may have had more memory, and so have kept more jobs.
    settings.startup.master.memory_mb = 1 << 20;
    let identity = Identity {
        pool: pool.into(),
        provider: ProviderKind::Local,
        is_unmanaged: false,
        url,
        certificates: None,
        application_id: None,
        owner: site.caller.user.clone(),
        token: Secret::generate()?,
        worker_key: Secret::generate()?,
        systems: site.file_systems(),
        started_at: Time::now(),
        upgrade_failure: None,
    };
    let mode = if journal.is_some() { Mode::Killing } else { Mode::ReadOnly };
    let setup = Setup {
        mode,
        identity,
        settings,
        deployed: Deployed::default(),
        staging: site.open_staging()?,
        history,
        epoch: journal.as_ref().map_or(0, Journal::epoch),
    };
    Ok(Master::new(setup)?.spawn(journal, Box::new(NoContainers), mpsc::channel(1).1))
}

async fn read(staging: &Staging, pool: &str) -> Result<History> {
    let contents = patiently(READ_PATIENCE, || staging.read_journal(pool)).await?;
    replay(&contents, staging, pool).await
}
