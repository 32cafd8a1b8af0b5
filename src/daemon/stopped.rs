//! What a command does with the journal of a pool that has no master.

use std::time::Duration;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::open;
use crate::api;
use crate::cluster::Site;
use crate::cluster::provider::NoContainers;
use crate::master::{self, History, Identity, Recovered, Setup};
use crate::model::{Address, ProviderKind, Secret};
use crate::retry::patiently;
use crate::settings::{Settings, Sources};
use crate::staging::Staging;

/// A master that is only out of our reach may compact the journal while it is read.
const READ_PATIENCE: Duration = Duration::from_secs(5);

/// Answers questions on the pool's jobs from within this process, on loopback, as its master would.
/// `None` if it has no history.
pub(crate) async fn serve_history(site: &Site, pool: &str) -> Result<Option<Address>> {
    let staging = site.open_staging()?;
    let history = read(&staging, pool).await?;
    if history.is_empty() {
        return Ok(None);
    }
    let (listener, token) = (TcpListener::bind("127.0.0.1:0").await?, Secret::generate()?);
    let (url, provider) = (format!("http://{}", listener.local_addr()?), ProviderKind::Local);
    let settings = Settings::read(&Default::default(), provider)?;
    let identity = Identity {
        pool: pool.into(),
        provider,
        url: url.clone(),
        application_id: None,
        systems: site.file_systems(),
        owner: site.caller.user.clone(),
        token: token.clone(),
        worker_key: Secret::generate()?,
    };
    let master = master::spawn(Setup {
        identity,
        recovered: Recovered::as_it_is(history, settings.policy.clone()),
        settings,
        sources: Sources::default(),
        staging,
        journal: None,
        until_idle: false,
        provider: Box::new(NoContainers),
        provider_events: mpsc::channel(1).1,
    });
    tokio::spawn(api::serve(listener, None, master));
    Ok(Some(Address { url, token, application_id: None, certificates: None }))
}

/// Shuts out whichever master it had, and leaves the journal as an orderly stop would. Returns how many
/// jobs were unfinished. Unless they are killed, the next start resumes them.
pub(crate) async fn close_dead_pool(staging: &Staging, pool: &str, retention: Duration, kill: bool) -> Result<usize> {
    if !staging.is_claimed(pool).await? {
        let unfinished = read(staging, pool).await?.unfinished();
        if unfinished == 0 || !kill {
            return Ok(unfinished);
        }
    }
    let (mut journal, mut history) = open(staging.claim(pool).await?).await?;
    let unfinished = history.unfinished();
    if kill {
        history.kill_all();
    }
    history.close(&mut journal, (staging.clone(), pool.into()), retention).await?;
    Ok(unfinished)
}

async fn read(staging: &Staging, pool: &str) -> Result<History> {
    Ok(History::of(&patiently(READ_PATIENCE, || staging.read_journal(pool)).await?)?)
}
