//! The parts of a request, with failures that are problem documents too.

use std::error::Error;

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use super::SILENCE_TIMEOUT;
use super::peers::{Charge, Peer};
use super::problem::ApiError;
use crate::master::{Rejection, aside};
use crate::model::{JobId, from_json};

pub(super) const MAX_BODY_BYTES: usize = 16 << 20;
/// A body up to this size is cheap enough to be parsed on the master's thread, and not to be counted.
pub(super) const SMALL_BYTES: usize = 32 << 10;

/// The `{id}` of a route.
#[derive(utoipa::IntoParams)]
#[into_params(names("id"), parameter_in = Path)]
pub(super) struct Job(pub(super) JobId);

impl AsRef<JobId> for Job {
    fn as_ref(&self) -> &JobId {
        &self.0
    }
}

pub(super) struct Params<T>(pub(super) T);

/// A JSON body, whatever its `Content-Type` says.
pub(super) struct Body<T>(pub(super) T);

impl<S: Send + Sync> FromRequestParts<S> for Job {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let id = Path::<String>::from_request_parts(parts, state).await.map(|Path(id)| id).unwrap_or_default();
        id.parse().map(Self).map_err(|_| Rejection::no_such_job(&id).into())
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Query::try_from_uri(&parts.uri).map(|Query(params)| Self(params)).map_err(|error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            ApiError::new(StatusCode::BAD_REQUEST, format!("in the query, {cause}"))
        })
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Peer {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parts.extensions.get().cloned().ok_or_else(|| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "no connection"))
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        parse_body(request, MAX_BODY_BYTES, |bytes| Ok(Self(from_json(bytes)?))).await
    }
}

/// A large body is parsed [`aside`].
pub(super) async fn parse_body<T: Send + 'static>(
    request: Request,
    max_bytes: usize,
    parse: impl FnOnce(&[u8]) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 2 minutes");
    let (bytes, _held) =
        tokio::time::timeout(SILENCE_TIMEOUT, receive(request, max_bytes)).await.map_err(too_slow)??;
    if bytes.len() <= SMALL_BYTES {
        return parse(&bytes);
    }
    aside(async move { parse(&bytes) }).await.map_err(Rejection::from)?
}

async fn receive(request: Request, max_bytes: usize) -> Result<(Vec<u8>, Charge), ApiError> {
    let (mut parts, body) = request.into_parts();
    let peer = Peer::from_request_parts(&mut parts, &()).await?;
    let (mut chunks, mut bytes, mut held) = (body.into_data_stream(), Vec::new(), peer.hold(0));
    let _awaited = peer.awaited();
    while let Some(chunk) = chunks.next().await {
        let chunk =
            chunk.map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, format!("the body broke off: {error}")))?;
        if bytes.len() + chunk.len() > max_bytes {
            return Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is over {} MiB", max_bytes >> 20),
            ));
        }
        if bytes.len() + chunk.len() > SMALL_BYTES {
            held.merge(peer.reserve(chunk.len())?);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes, held))
}
