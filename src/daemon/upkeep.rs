//! What a running master does for staging once an hour.

use std::time::Duration;

use tokio::time::sleep;

use crate::cluster::Blueprint;
use crate::staging::{Published, Staging};

/// By this time, a predecessor that was slow to publish itself has done so.
const FIRST_UPKEEP: Duration = Duration::from_secs(5);
const UPKEEP: Duration = Duration::from_secs(3600);

/// Looks after staging for as long as the master runs, and returns only with an error.
pub(super) async fn tend_staging(staging: &Staging, blueprint: &Blueprint, own: &Published) -> anyhow::Result<()> {
    let Blueprint { pool, site, binary, first_binary, .. } = blueprint;
    let binaries = (*site.binaries() != site.staging).then(|| site.open_binaries()).transpose()?;
    let needed = Vec::from_iter(binary.iter().chain(first_binary));
    let epoch = |published: &Published| published.workers.as_ref().map(|contact| contact.epoch);
    sleep(FIRST_UPKEEP).await;
    loop {
        let tending = async {
            if staging.published(pool).await?.is_some_and(|published| epoch(&published) < epoch(own)) {
                staging.publish(pool, own).await?;
            }
            match &binaries {
                Some(binaries) => binaries.sweep(&needed).await.and(staging.sweep(&[]).await),
                None => staging.sweep(&needed).await,
            }
        };
        if let Err(error) = tending.await {
            tracing::warn!(cause = %error, "staging was not tidied");
        }
        sleep(UPKEEP).await;
    }
}
