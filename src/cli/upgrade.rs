//! `mitten pool upgrade`: moving a running pool to this binary.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use tokio::time::sleep;

use super::connect::Context;
use super::follow::Line;
use super::start::Start;
use super::{print, stop};
use crate::cluster::Found;
use crate::model::{Build, PoolView};
use crate::retry::poll_pause;
use crate::{process, wire};

/// The old pool is gone by the time that the new one starts, so the cluster gets longer than at an ordinary start.
const START_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) async fn upgrade(mut context: Context) -> Result<()> {
    let (found, own) = (context.connect().await?, process::build()?);
    let (view, news) = match found.client.build().await? {
        Some(build) if build.digest == own => (found.view, "already runs this binary"),
        Some(build) if build.protocol == wire::PROTOCOL => {
            (hand_over(&context, found, &own).await?, "runs this binary; its workers are replaced as they fall idle")
        }
        _ => (restart(&mut context, found).await?, "was drained, and runs this binary"),
    };
    print::either(context.json, &view, |view| format!("the pool {} {news}", view.name))
}

async fn hand_over(context: &Context, found: Found, own: &str) -> Result<PoolView> {
    found.client.offer(std::fs::read(process::THIS_PROGRAM)?).await?;
    let (line, started) = (Line::to(found, context), Instant::now());
    loop {
        match line.ask(async |client| Ok(client.build().await?)).await? {
            Some(Build { digest, .. }) if digest == own => {
                return line.ask(async |client| Ok(client.pool().await?)).await;
            }
            Some(Build { is_leaving: true, .. }) => sleep(poll_pause(started)).await,
            build => {
                let cause = build.and_then(|build| build.failure).unwrap_or_else(|| "see the master's log".into());
                bail!("the new master did not start, so the old one goes on: {cause}")
            }
        }
    }
}

/// Stops the pool and starts it again, for a master that cannot hand its workers over.
async fn restart(context: &mut Context, Found { client, view, site }: Found) -> Result<PoolView> {
    site.context("this pool can only be drained and started again, which its owner must do, without MITTEN_URL")?;
    context.pools.sources = context.pools.sources.clone().over(client.sources().await?);
    let is_unmanaged = context.recall(Some(view.provider)).await?.is_some_and(|last| last.is_unmanaged);
    // The settings are checked first, so that the pool is not stopped for a build that would refuse them.
    context.blueprint(Some(view.provider), false).await?;
    print::note(&format!(
        "the pool {} runs a build that cannot hand over its workers, so it is drained: it refuses new jobs until the \
         others have ended, and then starts again with its settings",
        view.name
    ));
    stop::end(context, false).await?;
    let how = Start {
        provider: Some(view.provider),
        is_unmanaged,
        timeout: START_TIMEOUT,
        until_idle: false,
        remembered: None,
    };
    Ok(context.start(&how).await.context("the pool has stopped, and did not start again")?.view)
}
