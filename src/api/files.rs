//! Files for jobs, stored under the hash of their contents.

use std::os::fd::AsRawFd;
use std::path::PathBuf;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use futures_util::StreamExt;
use sha2::{Digest as _, Sha256};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::SILENCE_TIMEOUT;
use super::problem::ApiError;
use crate::master::{Handle, Rejection};
use crate::model::{Digest, FieldError, ProviderKind};

const MAX_FILE_BYTES: u64 = 8 << 30;
/// Each takes room on the master's disk until it is in staging. Further ones wait their turn.
static UPLOADS_AT_ONCE: Semaphore = Semaphore::const_new(8);

/// Tell whether a file is stored
#[utoipa::path(head, path = "/v1/files/{sha256}", operation_id = "has_file",
    params(("sha256" = String, Path, pattern = "^[0-9a-fA-F]{64}$")), responses((status = OK)))]
pub(super) async fn exists(State(master): State<Handle>, Path(name): Path<String>) -> Result<(), ApiError> {
    let digest = parse(&name)?;
    let found = master.call(move |master| master.claim_upload(&digest)).await?;
    Ok(found.map(drop).ok_or_else(|| Rejection::NotFound(format!("there is no file {name} in this pool")))?)
}

/// Store a file under the hash of its contents
#[utoipa::path(put, path = "/v1/files/{sha256}", operation_id = "store_file",
    params(("sha256" = String, Path, pattern = "^[0-9a-fA-F]{64}$")),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = CREATED)))]
pub(super) async fn store(
    State(master): State<Handle>,
    Path(name): Path<String>,
    body: Body,
) -> Result<StatusCode, ApiError> {
    let (digest, _turn) = (parse(&name)?, UPLOADS_AT_ONCE.acquire().await);
    let no_room = |error| Rejection::Unavailable(format!("the master's own disk cannot take the file: {error}"));
    let folder = if master.identity.provider == ProviderKind::Yarn { ".".into() } else { std::env::temp_dir() };
    // It has no name, so not even a crash leaves it behind.
    let spool = tempfile::tempfile_in(folder).map_err(no_room)?;
    let path = PathBuf::from(format!("/proc/self/fd/{}", spool.as_raw_fd()));
    let mut spool = BufWriter::with_capacity(1 << 20, tokio::fs::File::from(spool));
    let (mut chunks, mut hasher, mut bytes) = (body.into_data_stream(), Sha256::new(), 0);
    let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body stopped for 2 minutes");
    while let Some(chunk) = timeout(SILENCE_TIMEOUT, chunks.next()).await.map_err(too_slow)? {
        let chunk = chunk.map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))?;
        bytes += chunk.len() as u64;
        if bytes > MAX_FILE_BYTES {
            return Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a file has at most {} GiB", MAX_FILE_BYTES >> 30),
            ));
        }
        hasher.update(&chunk);
        spool.write_all(&chunk).await.map_err(no_room)?;
    }
    spool.flush().await.map_err(no_room)?;
    let found = Digest::of(hasher);
    if found != digest {
        return Err(FieldError::new("the body", format!("its SHA-256 is {found}, not the one in the path")).into());
    }
    master.store_upload(digest, &path, bytes).await?;
    Ok(StatusCode::CREATED)
}

fn parse(name: &str) -> Result<Digest, FieldError> {
    Digest::parse(name).ok_or_else(|| FieldError::new("the path", "must end in a SHA-256 of 64 hexadecimal digits"))
}
