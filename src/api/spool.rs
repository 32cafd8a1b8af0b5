//! An upload on the master's own disk, where it stays until it is whole and in staging.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use axum::http::StatusCode;
use sha2::{Digest as _, Sha256};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;

use super::problem::ApiError;
use crate::master::Rejection;
use crate::model::Digest;

const MAX_FILE_BYTES: u64 = 8 << 30;
const MAX_SPOOLED_GIB: usize = 64;
static SPOOLED_MIB: Semaphore = Semaphore::const_new(MAX_SPOOLED_GIB << 10);
/// Each write to a spool takes a thread, and the journal needs some threads too.
static WRITES: Semaphore = Semaphore::const_new(8);

pub(super) struct Spool {
    /// It has no name, so not even a crash leaves it behind. It is `None` only while it is being dropped.
    file: Option<File>,
    hasher: Sha256,
    bytes: u64,
    /// The spool holds one permit for each whole MiB.
    room: Vec<SemaphorePermit<'static>>,
}

impl Spool {
    pub(super) async fn create(folder: PathBuf) -> Result<Self, ApiError> {
        let file = on_disk(|| tempfile::tempfile_in(folder)).await?;
        Ok(Self { file: Some(file), hasher: Sha256::new(), bytes: 0, room: Vec::new() })
    }

    pub(super) async fn append(mut self, piece: Vec<u8>) -> Result<Self, ApiError> {
        self.bytes += piece.len() as u64;
        if self.bytes > MAX_FILE_BYTES {
            let problem = format!("a file has at most {} GiB", MAX_FILE_BYTES >> 30);
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, problem));
        }
        while (self.room.len() as u64) < self.bytes >> 20 {
            let problem =
                || format!("the master's own disk has its limit of {MAX_SPOOLED_GIB} GiB of files on their way");
            self.room
                .push(SPOOLED_MIB.try_acquire().map_err(|_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, problem()))?);
        }
        on_disk(move || {
            self.hasher.update(&piece);
            if let Some(file) = &mut self.file {
                file.write_all(&piece)?;
            }
            Ok(self)
        })
        .await
    }

    pub(super) fn digest(&self) -> Digest {
        Digest::of(self.hasher.clone())
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_ref().map_or(-1, File::as_raw_fd)).into()
    }
}

/// The file is closed on another thread, since freeing the blocks of a large file takes long.
impl Drop for Spool {
    fn drop(&mut self) {
        let file = self.file.take();
        spawn_blocking(move || drop(file));
    }
}

async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T, ApiError> {
    let _turn = WRITES.acquire().await;
    let outcome = spawn_blocking(work).await.map_err(io::Error::from).flatten();
    Ok(outcome
        .map_err(|error| Rejection::Unavailable(format!("the master's own disk cannot take the file: {error}")))?)
}
