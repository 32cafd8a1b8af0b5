//! Keeping the history within its bounds: moving jobs' output from memory to files, and forgetting old jobs.

use std::collections::BTreeSet;

use super::commits::Commits;
use super::context::Context;
use super::journal::Sequel;
use super::{Effect, Holding};
use crate::history::{Entry, Part};
use crate::model::JobId;

const SAVES_AT_ONCE: usize = 4;

#[derive(Default)]
pub(super) struct Archive {
    /// The jobs that have a part of their output being saved.
    saving: BTreeSet<JobId>,
}

impl Archive {
    pub(super) fn keep_within_bounds(
        &mut self,
        cx: &mut Context,
        commits: &mut Commits,
        is_following: impl Fn(JobId) -> bool,
    ) {
        // A killed job stays while storage is at work on its folder, but not for ever if the storage is away.
        let is_in_use =
            |commits: &Commits, job| is_following(job) || commits.pending(job).any(|(.., setback)| setback.is_none());
        let (retention, master_bytes) = (cx.settings.history_retention, cx.settings.startup.master_bytes());
        while let Some(job) =
            cx.history().next_to_forget(retention, master_bytes, cx.now.time, |job| is_in_use(commits, job))
            && !cx.is_in_snapshot(job)
        {
            let files = Vec::from_iter(cx.record(job).into_iter().flat_map(|record| record.output_files(job)));
            cx.commit(Entry::Forgotten(job));
            commits.forget(job);
            remove_when_saved(cx, Holding::Output, files);
        }
        for job in Vec::from_iter(cx.history().output.due().take(SAVES_AT_ONCE)) {
            if self.saving.len() < SAVES_AT_ONCE && self.saving.insert(job) {
                let (part, bytes) = cx.history().jobs[&job].output.tail_as_part(cx.constants.epoch);
                cx.emit(Effect::SaveOutput(job, part, bytes));
            }
        }
    }

    pub(super) fn on_saved(&mut self, cx: &mut Context, job: JobId, part: Part) {
        self.saving.remove(&job);
        if cx.record(job).is_ok() {
            cx.commit(Entry::Archived(job, part));
        } else {
            remove_when_saved(cx, Holding::Output, vec![part.file(job)]);
        }
    }
}

/// Files are removed only once the journal records that they are not needed.
pub(super) fn remove_when_saved(cx: &mut Context, holding: Holding, files: Vec<String>) {
    if !files.is_empty() {
        cx.once_saved(Sequel::Emit(Effect::Remove(holding, files)));
    }
}
