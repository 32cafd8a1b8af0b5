//! Keeping the history within its bounds, by forgetting old jobs.

use super::commits::Commits;
use super::context::Context;
use super::journal::Sequel;
use super::{Effect, Holding};
use crate::model::JobId;

/// Freeing a record of this weight would hold the master up. One of a million tasks takes over 10 ms.
const HEAVY_BYTES: usize = 1 << 20;

pub(super) fn forget_old_jobs(cx: &mut Context, commits: &mut Commits, is_following: impl Fn(JobId) -> bool) {
    // A killed job stays while storage is at work on its folder, but not for ever if the storage is away.
    let is_in_use =
        |commits: &Commits, job| is_following(job) || commits.pending(job).any(|(.., setback)| setback.is_none());
    let (retention, master_bytes) = (cx.settings.history_retention, cx.settings.startup.master_bytes());
    while let Some(job) =
        cx.history().next_to_forget(retention, master_bytes, cx.now.time, |job| is_in_use(commits, job))
        && !cx.is_in_snapshot(job)
        && let Some(record) = cx.forget(job)
    {
        commits.forget(job);
        remove_when_saved(cx, Holding::Output, record.output_files(job).collect());
        if record.weight() >= HEAVY_BYTES {
            cx.emit(Effect::Free(record));
        }
    }
}

/// Files are removed only once the journal records that they are not needed.
pub(super) fn remove_when_saved(cx: &mut Context, holding: Holding, files: Vec<String>) {
    if !files.is_empty() {
        cx.once_saved(Sequel::Emit(Effect::Remove(holding, files)));
    }
}
