//! Replies that are read off the master's state.

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::sync::Semaphore;

use super::problem::ApiError;
use crate::master::{Handle, Rejection, Views};

/// An answer's memory is counted only once it is a reply's body, so only a few answers may be on the way there.
static ANSWERS: Semaphore = Semaphore::const_new(8);

/// Asks the master and turns its answer into a reply. Only a few requests may do so at once.
pub(super) async fn render<T: Send + 'static, R>(
    master: &Handle,
    question: impl FnOnce(Views<'_>) -> Result<T, Rejection> + Send + 'static,
    write: impl FnOnce(T) -> R,
) -> Result<R, ApiError> {
    let _turn = ANSWERS.acquire().await;
    Ok(write(master.ask(question).await??))
}

pub(super) async fn json<T: Serialize + Send + 'static>(
    master: &Handle,
    question: impl FnOnce(Views<'_>) -> Result<T, Rejection> + Send + 'static,
) -> Result<Response, ApiError> {
    let body = render(master, question, |answer| serde_json::to_vec(&answer)).await?;
    let mut body = body.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    // A reply is counted by its length, and its buffer may have grown to twice that.
    body.shrink_to_fit();
    Ok(([(header::CONTENT_TYPE, const { HeaderValue::from_static("application/json") })], Body::from(body))
        .into_response())
}
