//! The parts of a request, with failures that are problem documents too.

use std::error::Error;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::SILENCE_TIMEOUT;
use super::problem::ApiError;
use crate::master::Rejection;
use crate::model::{JobId, from_json};

const MAX_BODY_BYTES: usize = 16 << 20;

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

/// A JSON body, whatever its `Content-Type` says, and its size.
pub(super) struct Body<T>(pub(super) T, pub(super) usize);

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

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let bytes = whole_body(request, MAX_BODY_BYTES).await?;
        Ok(Self(from_json(&bytes)?, bytes.len()))
    }
}

pub(super) async fn whole_body(mut request: Request, max_bytes: usize) -> Result<Bytes, ApiError> {
    DefaultBodyLimit::max(max_bytes).apply(&mut request);
    let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 2 minutes");
    let bytes = tokio::time::timeout(SILENCE_TIMEOUT, Bytes::from_request(request, &())).await.map_err(too_slow)?;
    bytes.map_err(|error| match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            ApiError::new(error.status(), format!("the body is over {} MiB", max_bytes >> 20))
        }
        status => ApiError::new(status, error.body_text()),
    })
}
