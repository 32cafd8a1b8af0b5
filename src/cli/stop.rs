//! `mitten pool stop`, and taking a stop back.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;
use tokio::time::timeout;

use super::connect::Context;
use super::print;
use crate::client::ClientError;
use crate::cluster::{self, Found, Lookup, Site};
use crate::daemon;
use crate::model::{Address, PoolState, PoolView};

/// A shorter time-out could end the request before the master has it.
const LEAST_WAIT: Duration = Duration::from_secs(1);

/// With `patience`, the stop waits for jobs only so long. After that, it kills them if `now` is set.
pub(super) async fn stop(context: &Context, now: bool, patience: Option<Duration>) -> Result<()> {
    if let Some(patience) = patience
        && let Lookup::Found(found) = context.lookup_patiently().await?
        && found.view.unfinished_jobs > 0
    {
        let mut stopping = std::pin::pin!(end(context, false));
        let stopped = match timeout(patience.max(LEAST_WAIT), &mut stopping).await {
            Ok(stopped) => stopped,
            Err(_) => match unfinished_jobs(context).await {
                // The pool has only its containers left to give back.
                0 => stopping.await,
                _ if now => end(context, true).await,
                jobs => bail!(
                    "{jobs} jobs are still unfinished after {}. The pool stops when they have ended: `mitten pool resume` \
                     takes that back, and `mitten pool stop --now` kills them",
                    humantime::format_duration(patience)
                ),
            },
        };
        return report(context, stopped?);
    }
    report(context, end(context, now).await?)
}

async fn unfinished_jobs(context: &Context) -> usize {
    match context.lookup_patiently().await {
        Ok(Lookup::Found(found)) => found.view.unfinished_jobs,
        _ => 0,
    }
}

fn report(context: &Context, (pool, was_running): (String, bool)) -> Result<()> {
    let text = if was_running { "has stopped" } else { "is not running" };
    print::either(context.json, &json!({"name": pool, "state": "stopped"}), |_| format!("the pool {pool} {text}"))
}

/// Returns the pool's name, and whether it was running.
pub(super) async fn end(context: &Context, now: bool) -> Result<(String, bool)> {
    loop {
        let Found { client, view, site } =
            match if now { context.lookup().await? } else { context.lookup_patiently().await? } {
                Lookup::Found(found) => found,
                Lookup::Missing { site, silent } => {
                    return Ok((
                        context.pool.clone(),
                        clear_away(context, &site, silent.map(|(address, _)| address), now).await?,
                    ));
                }
            };
        if view.unfinished_jobs > 0 && !now {
            print::note(&format!(
                "waiting for {} unfinished jobs; `mitten pool stop --now` kills them",
                view.unfinished_jobs
            ));
        }
        match client.stop(now).await {
            Err(ClientError::Unreachable { .. }) => continue,
            outcome => outcome?,
        }
        if let Some((site, id)) = site.as_ref().zip(view.application_id.as_ref()) {
            // A bookmark leads to the master with no login.
            if let Ok((conf, _)) = context.pools.sources.load() {
                site.take_credentials(&conf).await?;
            }
            site.cluster().await_end(&context.pool_at(site), id).await?;
        }
        context.pools.home.remove_bookmark(&view.name, &client.address);
        return Ok((view.name, true));
    }
}

/// Ends what is left of a pool whose master does not answer. Returns whether it had an application.
async fn clear_away(context: &Context, site: &Site, published: Option<Address>, now: bool) -> Result<bool> {
    let (target, mut had_application) = (context.pool_at(site), false);
    for kind in cluster::KINDS {
        had_application |= cluster::of(kind).end_master(&target, now).await?;
    }
    context.pools.home.remove_bookmark_at(&context.pool, site);
    let (pool, staging) = (&context.pool, site.open_staging()?);
    if let Some(address) = published {
        staging.withdraw(pool, &address).await?;
        context.pools.home.remove_bookmark(pool, &address);
    }
    let end_workers = async {
        for kind in cluster::KINDS {
            cluster::of(kind).end_workers(&target).await?;
        }
        Ok(())
    };
    match daemon::close_dead_pool(site, pool, context.settings_or_defaults(), now, end_workers).await {
        Ok(0) => {}
        Ok(jobs) if now => print::note(&format!("{jobs} unfinished jobs were killed")),
        Ok(jobs) => print::note(&format!(
            "{jobs} unfinished jobs wait for `mitten pool start`; `mitten pool stop --now` kills them"
        )),
        Err(error) if site.kubernetes.is_none() => return Err(error),
        // On Kubernetes, a user may well lack access to staging, since nothing else needs it.
        Err(error) if now => bail!("the pool's objects are gone, but any unfinished jobs were not killed: {error:#}"),
        Err(error) => print::note(&format!("any unfinished jobs wait for `mitten pool start`: {error:#}")),
    }
    Ok(had_application)
}

pub(super) async fn resume(context: &Context) -> Result<()> {
    let found = context.connect().await?;
    let view: PoolView = found.client.post("/internal/resume", &()).await?;
    let news = if found.view.state == PoolState::Running { "was not stopping" } else { "takes jobs again" };
    print::either(context.json, &view, |view| format!("the pool {} {news}", view.name))
}
