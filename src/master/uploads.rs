//! The files that clients upload for jobs. Each is kept while a job in the history refers to it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::{Handle, Master, Rejection};
use crate::model::{Digest, Time};
use crate::scheduler::Refusal;
use crate::staging::Holding;

const MAX_FILES: usize = 100_000;
const MAX_TOTAL_BYTES: u64 = 100 << 30;
/// From when a client stores a file, or is told that it is there, for the job that is to refer to it.
const WAIT_FOR_JOB: Duration = Duration::from_secs(3600);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Upload {
    /// In staging. A file that is uploaded again gets another, so the removal of the first cannot hit it.
    pub(super) file: String,
    bytes: u64,
    pub(super) awaited_until: Option<Time>,
}

impl Master {
    /// The file's location and size. Having been asked for, it stays for a while.
    pub(crate) fn claim_upload(&mut self, digest: &Digest) -> Option<(String, u64)> {
        let Upload { file, bytes, .. } = self.history.uploads.get(digest)?.clone();
        let location = self.staging.location_of_upload(&self.identity.pool, &file);
        self.await_job_for(digest.clone(), file, bytes);
        Some((location, bytes))
    }

    fn await_job_for(&mut self, digest: Digest, file: String, bytes: u64) {
        let awaited_until = Some(Time(SystemTime::now() + WAIT_FOR_JOB));
        self.commit(Entry::Stored(digest, Upload { file, bytes, awaited_until }));
    }

    /// The name for a new file, if there is room for it.
    fn name_upload(&self, digest: &Digest, bytes: u64) -> Result<String, Rejection> {
        let uploads = &self.history.uploads;
        if uploads.len() >= MAX_FILES
            || uploads.values().map(|upload| upload.bytes).sum::<u64>() + bytes > MAX_TOTAL_BYTES
        {
            let limit = format!("{MAX_FILES} files or {} GiB", MAX_TOTAL_BYTES >> 30);
            let advice = "they go with their jobs, so lower mitten.history.retention";
            return Err(Refusal::Full(format!("the pool has its limit of {limit}; {advice}")).into());
        }
        let epoch = self.journal.as_ref().ok_or(Rejection::Stopping)?.epoch();
        Ok(format!("{digest}-{:x}-{epoch}", getrandom::u32().unwrap_or_default()))
    }

    fn add_upload(&mut self, digest: Digest, file: String, bytes: u64) {
        if self.claim_upload(&digest).is_some() {
            self.remove_when_saved(Holding::Uploads, vec![file]);
        } else {
            self.await_job_for(digest, file, bytes);
        }
    }

    pub(super) fn discard_unused_uploads(&mut self) {
        let unclaimed = self.history.uploads.iter().filter(|(_, upload)| upload.awaited_until <= Some(Time::now()));
        let mut unused = BTreeSet::from_iter(unclaimed.map(|(digest, _)| digest.clone()));
        for digest in self.history.jobs.values().rev().flat_map(|record| record.spec.digests()) {
            if unused.is_empty() {
                return;
            }
            unused.remove(&digest);
        }
        let files = unused.iter().map(|digest| self.history.uploads[digest].file.clone()).collect();
        unused.into_iter().for_each(|digest| self.commit(Entry::Discarded(digest)));
        self.remove_when_saved(Holding::Uploads, files);
    }
}

impl Handle {
    /// `source` is a local file that has this digest and size.
    pub(crate) async fn store_upload(&self, digest: Digest, source: &Path, bytes: u64) -> Result<(), Rejection> {
        let named = digest.clone();
        let file = self.call(move |master| master.name_upload(&named, bytes)).await??;
        let unavailable =
            |cause: &dyn std::fmt::Display| Rejection::Unavailable(format!("the file was not stored: {cause}"));
        self.staging.save_upload(&self.identity.pool, &file, source).await.map_err(|error| unavailable(&error))?;
        let add = move |master: &mut Master| {
            master.add_upload(digest, file, bytes);
            Ok(())
        };
        self.change(add).await?.1.map_err(|error| unavailable(&error))
    }
}
