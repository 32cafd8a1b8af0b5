//! The files in staging that the history refers to: jobs' output, and uploads.

use std::collections::BTreeSet;
use std::sync::Arc;

use backon::Retryable;
use bytes::Bytes;
use tokio::task::spawn_blocking;

use crate::master::core::Holding;
use crate::model::JobId;
use crate::retry::pauses;
use crate::staging::{self, Staging};

#[derive(Clone)]
pub(super) struct Staged {
    pub(super) staging: Staging,
    pub(super) pool: String,
    pub(super) epoch: u32,
}

impl Staged {
    /// Returns once the file is stored, however long that takes.
    pub(super) async fn save_output(self, job: JobId, file: String, blocks: Vec<Bytes>) {
        let (mut has_warned, blocks) = (false, Arc::new(blocks));
        let try_once = || async {
            let blocks = blocks.clone();
            let bytes = spawn_blocking(move || blocks.concat()).await?;
            anyhow::Ok(self.staging.save_output(&self.pool, &file, bytes.into()).await?)
        };
        let saving = try_once.retry(pauses()).notify(|error, _| {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(%job, cause = %error, "a job's output cannot be stored yet");
            }
        });
        // The tries never run out, so there is no error.
        drop(saving.await);
    }

    /// Files that cannot be removed are left to the next master.
    pub(super) async fn remove(self, holding: Holding, files: Vec<String>) {
        for file in files {
            drop(self.staging.remove(&self.pool, folder_of(holding), &file).await);
        }
    }

    /// Removes the files that earlier masters wrote, and that are not `known`.
    pub(super) async fn remove_all_but(self, known: BTreeSet<String>) {
        for holding in [Holding::Output, Holding::Uploads] {
            if let Ok(mut files) = self.staging.files(&self.pool, folder_of(holding)).await {
                files.retain(|file| !known.contains(file) && epoch_of(file).is_some_and(|writer| writer < self.epoch));
                self.clone().remove(holding, files).await;
            }
        }
    }
}

fn folder_of(holding: Holding) -> &'static str {
    match holding {
        Holding::Output => staging::OUTPUT,
        Holding::Uploads => staging::UPLOADS,
    }
}

/// Which master wrote a file, or began to. That is the third part of its name.
fn epoch_of(file: &str) -> Option<u32> {
    file.split(['-', '.']).nth(2)?.parse().ok()
}
