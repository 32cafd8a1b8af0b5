//! Moving output from memory to files in staging, and removing files that the history no longer has.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::history::History;
use super::output::Part;
use crate::model::JobId;
use crate::staging::journal::Receipt;
use crate::staging::{Holding, Staging};

const MAX_UPLOADS: usize = 4;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Archive {
    staging: Staging,
    pool: String,
    uploads: JoinSet<(JobId, Part)>,
    uploading: BTreeSet<JobId>,
}

impl Archive {
    pub(super) fn new(staging: Staging, pool: String) -> Self {
        Self { staging, pool, uploads: JoinSet::new(), uploading: BTreeSet::new() }
    }

    pub(super) fn start_uploads(&mut self, history: &History, epoch: u32) {
        for job in history.output.due().take(MAX_UPLOADS) {
            let Some(record) = history.jobs.get(&job) else { continue };
            if self.uploading.len() == MAX_UPLOADS || !self.uploading.insert(job) {
                continue;
            }
            let (part, bytes) = record.output.tail_as_part(epoch);
            let (staging, pool) = (self.staging.clone(), self.pool.clone());
            self.uploads.spawn(async move {
                let mut has_warned = false;
                while let Err(error) = staging.save_output(&pool, &part.file(job), bytes.clone()).await {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(%job, cause = %error, "a job's output cannot be stored yet");
                    }
                    sleep(RETRY_PAUSE).await;
                }
                (job, part)
            });
        }
    }

    /// `None` at once if there is no upload. Safe to cancel.
    pub(super) async fn next_uploaded(&mut self) -> Option<(JobId, Part)> {
        let (job, part) = self.uploads.join_next().await?.ok()?;
        self.uploading.remove(&job);
        Some((job, part))
    }

    /// Once the journal has it that they are not needed. What this fails at is left to the next master.
    pub(super) fn remove(&self, holding: Holding, files: Vec<String>, receipt: Receipt) {
        let (staging, pool) = (self.staging.clone(), self.pool.clone());
        tokio::spawn(async move {
            receipt.granted_at_last().await;
            for file in files {
                drop(staging.remove(&pool, holding, &file).await);
            }
        });
    }

    /// Removes the files that earlier masters wrote, and that the history does not know.
    pub(super) fn remove_strays(&self, history: &History, epoch: u32, receipt: Receipt) {
        let output = history.jobs.iter().flat_map(|(id, record)| record.output_files(*id));
        let known = BTreeSet::from_iter(output.chain(history.uploads.values().map(|upload| upload.file.clone())));
        let archive = Self::new(self.staging.clone(), self.pool.clone());
        tokio::spawn(async move {
            for holding in [Holding::Output, Holding::Uploads] {
                let mut files = archive.staging.files(&archive.pool, holding).await.unwrap_or_default();
                files.retain(|file| !known.contains(file) && epoch_of(file).is_some_and(|writer| writer < epoch));
                archive.remove(holding, files, receipt.clone());
            }
        });
    }
}

/// Which master wrote a file, or began to. That is the third part of its name.
fn epoch_of(file: &str) -> Option<u32> {
    file.split(['-', '.']).nth(2)?.parse().ok()
}
