//! Replies that are read off the master's state.

use axum::Json;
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
    render(master, question, |answer| Json(answer).into_response()).await
}
