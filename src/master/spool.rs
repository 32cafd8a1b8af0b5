//! Jobs' output on the master's local disk: one file of frames for each job that has any.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::model::{Frame, JobId};
use crate::wire::MAX_REPORT_BYTES;

pub(super) const MAX_ATTEMPT_BYTES: u64 = 256 << 20;
const MAX_JOB_BYTES: u64 = 1 << 30;
const MAX_POOL_BYTES: u64 = 4 << 30;
/// Past this, ended jobs are forgotten to leave room for running ones.
const CROWDED_BYTES: u64 = 3 << 30;

pub(super) struct Spool {
    folder: PathBuf,
    bytes: u64,
}

impl Spool {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, bytes: 0 }
    }

    pub(super) fn path(&self, job: JobId) -> PathBuf {
        self.folder.join(job.to_string())
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.bytes > CROWDED_BYTES
    }

    /// Adds a frame to a file of `length`, and returns the new length.
    pub(super) fn append(&mut self, job: JobId, length: u64, frame: &Frame) -> io::Result<u64> {
        let encoded = frame.encode();
        let added = encoded.len() as u64;
        if length + added > MAX_JOB_BYTES || self.bytes + added > MAX_POOL_BYTES {
            return Err(io::Error::other("it is past the limit for a job or for the pool"));
        }
        OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.path(job))?
            .write_all_at(&encoded, length)?;
        self.bytes += added;
        Ok(length + added)
    }

    pub(super) fn remove(&mut self, job: JobId, length: u64) {
        if length > 0 {
            self.bytes -= length;
            drop(fs::remove_file(self.path(job)));
        }
    }
}

/// The first bytes of a range of a job's file: at least one whole frame, if the range starts at one.
pub(crate) fn read_frames(path: &Path, range: Range<u64>) -> io::Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start).min(2 * MAX_REPORT_BYTES as u64) as usize];
    File::open(path)?.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes.into())
}
