//! Files for jobs, stored under the hash of their contents.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::SILENCE_TIMEOUT;
use super::peers::Peer;
use super::problem::ApiError;
use super::spool::Spool;
use crate::master::{Handle, Rejection};
use crate::model::{Digest, FieldError, ProviderKind};

/// The body goes to the disk in pieces of this size.
const PIECE_BYTES: usize = 256 << 10;

/// Tell whether a file is stored
#[utoipa::path(head, path = "/v1/files/{sha256}", operation_id = "has_file",
    params(("sha256" = String, Path, pattern = "^[0-9a-fA-F]{64}$")), responses((status = OK)))]
pub(super) async fn exists(State(master): State<Handle>, Path(name): Path<String>) -> Result<(), ApiError> {
    let digest = parse(&name)?;
    let found = master.call(move |core| core.claim_upload(&digest)).await?;
    Ok(found.map(drop).ok_or_else(|| Rejection::NotFound(format!("there is no file {name} in this pool")))?)
}

/// Store a file under the hash of its contents
#[utoipa::path(put, path = "/v1/files/{sha256}", operation_id = "store_file",
    params(("sha256" = String, Path, pattern = "^[0-9a-fA-F]{64}$")),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = CREATED)))]
pub(super) async fn store(
    State(master): State<Handle>,
    peer: Peer,
    Path(name): Path<String>,
    body: Body,
) -> Result<StatusCode, ApiError> {
    let (digest, _descriptor) = (parse(&name)?, peer.descriptor().await);
    let folder = if matches!(master.identity().provider, ProviderKind::Yarn | ProviderKind::Kubernetes) {
        ".".into()
    } else {
        std::env::temp_dir()
    };
    let (mut spool, mut chunks) = (Spool::create(folder).await?, body.into_data_stream());
    let (mut piece, mut held) = (Vec::new(), peer.hold(0));
    loop {
        let awaited = peer.awaited();
        let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body stopped for 2 minutes");
        let Some(chunk) = timeout(SILENCE_TIMEOUT, chunks.next()).await.map_err(too_slow)? else { break };
        drop(awaited);
        let chunk = chunk.map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))?;
        held.merge(peer.reserve(chunk.len())?);
        piece.extend_from_slice(&chunk);
        if piece.len() >= PIECE_BYTES {
            spool = spool.append(std::mem::take(&mut piece)).await?;
            held = peer.hold(0);
        }
    }
    let spool = spool.append(piece).await?;
    let found = spool.digest();
    if found != digest {
        return Err(FieldError::new("the body", format!("its SHA-256 is {found}, not the one in the path")).into());
    }
    master.store_upload(digest, &spool.path(), spool.bytes()).await?;
    Ok(StatusCode::CREATED)
}

fn parse(name: &str) -> Result<Digest, FieldError> {
    Digest::parse(name).ok_or_else(|| FieldError::new("the path", "must end in a SHA-256 of 64 hexadecimal digits"))
}
