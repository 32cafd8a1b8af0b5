//! Leaving a pool's journal as a stopped pool has it: one snapshot, no claim, and a date until which it is kept.

use std::time::{Duration, SystemTime};

use tokio::time::timeout;

use crate::history::{History, stored};
use crate::model::Time;
use crate::retry::patiently;
use crate::staging::journal::{Journal, Unsaved};
use crate::staging::{Lasting, Staging};

/// How long the journal is kept of a pool that is closed with unfinished work, or with users' tokens.
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Nothing that happens after this call is kept. The future gives an error only if the journal lacks some of what has
/// happened. The rest is tidiness, which gets `patience`: without it the next master starts as after a crash.
pub(crate) fn close_journal(
    history: &History,
    journal: &mut Journal,
    (staging, pool): (Staging, String),
    (retention, patience): (Duration, Duration),
) -> impl Future<Output = Result<(), Unsaved>> + use<> {
    let is_needed = history.has_work_left() || !history.tokens.is_empty();
    let until = if is_needed { Some(Time(SystemTime::now() + FOR_EVER)) } else { history.kept_until(retention) };
    let (until, snapshot) = (until.unwrap_or_else(Time::now), stored::snapshot_without_workers(history));
    let usage = (!history.usage.is_empty()).then(|| stored::UsageFile::from(&history.usage));
    let (receipt, closing) = journal.seal();
    async move {
        receipt.granted().await?;
        let tidying = async {
            if let Some(usage) = &usage {
                patiently(patience, || staging.save(&pool, Lasting::Usage, usage)).await?;
            }
            // The date comes before the claim goes, or a sweep could remove the history by the date of an earlier stop.
            patiently(patience, || staging.keep_until(&pool, until)).await?;
            closing.finish(snapshot?).await;
            anyhow::Ok(staging.sweep_pool(&pool).await?)
        };
        if let Err(error) = timeout(patience, tidying).await.map_err(anyhow::Error::from).flatten() {
            tracing::warn!(cause = %error, "the journal is whole, but was not tidied");
        }
        Ok(())
    }
}
