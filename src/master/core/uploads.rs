//! The files that clients upload for jobs. Each is kept while a job in the history refers to it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Holding;
use super::archive::remove_when_saved;
use super::context::Context;
use crate::history::{Entry, Upload};
use crate::model::{Digest, Now, Refusal, Time};

const MAX_FILES: usize = 100_000;
const MAX_TOTAL_BYTES: u64 = 100 << 30;
/// From when a client stores a file, or is told that it is there, for the job that is to refer to it.
const WAIT_FOR_JOB: Duration = Duration::from_secs(3600);
/// The look for unused files goes through all jobs, so it is made this seldom, unless jobs are kept for less.
const DISCARD_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Uploads {
    named: u64,
    discard_at: Instant,
}

/// A file that has been asked for stays for a while.
pub(super) fn claim(cx: &mut Context, digest: &Digest) -> Option<Upload> {
    let upload = cx.history().uploads.get(digest)?.clone();
    await_job_for(cx, digest.clone(), upload.file.clone(), upload.bytes);
    Some(upload)
}

/// Records a file that is now in staging, unless another client has stored the same meanwhile.
pub(super) fn add(cx: &mut Context, digest: Digest, file: String, bytes: u64) {
    if claim(cx, &digest).is_some() {
        remove_when_saved(cx, Holding::Uploads, vec![file]);
    } else {
        await_job_for(cx, digest, file, bytes);
    }
}

fn await_job_for(cx: &mut Context, digest: Digest, file: String, bytes: u64) {
    let awaited_until = Some(Time(cx.now.time.0 + WAIT_FOR_JOB));
    cx.commit(Entry::Stored(digest, Upload { file, bytes, awaited_until }));
}

impl Uploads {
    pub(super) fn new(now: Now) -> Self {
        Self { named: 0, discard_at: now.instant }
    }

    /// The name for a new file, if there is room for it.
    pub(super) fn name(&mut self, cx: &Context, digest: &Digest, bytes: u64) -> Result<String, Refusal> {
        let uploads = &cx.history().uploads;
        if uploads.len() >= MAX_FILES
            || uploads.values().map(|upload| upload.bytes).sum::<u64>() + bytes > MAX_TOTAL_BYTES
        {
            let limit = format!("{MAX_FILES} files or {} GiB", MAX_TOTAL_BYTES >> 30);
            let advice = "they go with their jobs, so lower mitten.history.retention";
            return Err(Refusal::Full(format!("the pool has its limit of {limit}; {advice}")));
        }
        self.named += 1;
        Ok(format!("{digest}-{:x}-{}", self.named, cx.constants.epoch))
    }

    pub(super) fn discard_unused(&mut self, cx: &mut Context) {
        if cx.now.instant < self.discard_at {
            return;
        }
        self.discard_at = cx.now.instant + DISCARD_INTERVAL.min(cx.settings.history_retention);
        let history = cx.history();
        let unclaimed = history.uploads.iter().filter(|(_, upload)| upload.awaited_until <= Some(cx.now.time));
        let mut unused = BTreeSet::from_iter(unclaimed.map(|(digest, _)| digest.clone()));
        for digest in history.jobs.values().rev().flat_map(|record| record.job.digests()) {
            if unused.is_empty() {
                return;
            }
            unused.remove(&digest);
        }
        let files = unused.iter().map(|digest| history.uploads[digest].file.clone()).collect();
        for digest in unused {
            cx.commit(Entry::Discarded(digest));
        }
        remove_when_saved(cx, Holding::Uploads, files);
    }
}
