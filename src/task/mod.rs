//! What runs beside a task's command: fetching its files into the cache, feeding it input, uploading its output, and
//! MapReduce's sort and shuffle.
//!
//! A worker shares its folder with its slots and their runners:
//!
//! ```text
//! cache/KEY/          a job's file; see `cache`
//! kept/JOB/           until the job ends: its maps' output by attempt or, if it has a leader, whatever it puts there
//! tasks/SLOT/N/       an attempt's own folder
//! ```

pub(crate) mod cache;
mod decompress;
pub(crate) mod executable;
mod fetch;
mod mapreduce;
mod program;
pub(crate) mod runner;
pub(crate) mod transfer;
mod unpack;

use std::path::{Path, PathBuf};

use crate::model::{AttemptId, JobId};
use crate::storage::remove_tree;

/// This file is in a worker's folder on a Kerberized cluster.
pub(crate) const TOKEN_FILE: &str = "hdfs-tokens";

const CACHE: &str = "cache";
const KEPT: &str = "kept";

/// Where a job's maps leave their output.
pub(crate) fn kept_folder(worker_folder: &Path, job: JobId) -> PathBuf {
    worker_folder.join(KEPT).join(job.to_string())
}

/// A map's output, and the index of it.
pub(crate) fn kept_files(worker_folder: &Path, job: JobId, attempt: AttemptId) -> [PathBuf; 2] {
    ["", ".index"].map(|extension| kept_folder(worker_folder, job).join(format!("{}{extension}", attempt.0)))
}

/// Removes the cache and the maps' output, for a worker that is ending.
pub(crate) fn remove_all(worker_folder: &Path) {
    for name in [CACHE, KEPT] {
        remove(&worker_folder.join(name));
    }
}

/// Removes a file or a folder. A failure is only told to the worker's log, since no task is to blame.
pub(crate) fn remove(path: &Path) {
    if let Err(error) = remove_tree(path) {
        eprintln!("cannot remove {}: {error}", path.display());
    }
}
