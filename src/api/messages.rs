//! Messages between the holder of a job's lease and its tasks.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tokio::time::Instant;
use utoipa::IntoParams;

use super::extract::{Job, MAX_BODY_BYTES, Params, parse_body};
use super::jobs::WaitParams;
use super::problem::ApiError;
use crate::master::{Exchange, Handle};
use crate::model::{CURSOR_HEADER, Message, TaskCaller, User};

const MAX_MESSAGES: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ExchangeParams {
    /// The longest time to wait for a message, in seconds. Without it, the request only sends.
    #[param(minimum = 0)]
    wait: Option<f64>,
    /// The `mitten-cursor` header of the last reply that had one.
    seen: Option<String>,
}

/// Send messages to a leased job's holder or tasks, and receive one's own
#[utoipa::path(post, path = "/v1/jobs/{id}/messages", operation_id = "exchange_messages", params(Job, ExchangeParams),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = OK, body = String, content_type = "application/octet-stream"), (status = NO_CONTENT)))]
pub(super) async fn exchange(
    State(master): State<Handle>,
    user: User,
    task: Option<Extension<TaskCaller>>,
    Job(job): Job,
    Params(ExchangeParams { wait, seen }): Params<ExchangeParams>,
    request: Request,
) -> Result<Response, ApiError> {
    let unreadable = |what: String| ApiError::new(StatusCode::BAD_REQUEST, what);
    let seen = seen.map(|seen| seen.parse().map_err(|()| unreadable("in the query, seen: is not a cursor".into())));
    let (seen, until) = (seen.transpose()?, Instant::now() + WaitParams { wait }.duration()?);
    let decode = move |body: &[u8]| {
        let problem = || unreadable(format!("the body must be whole messages, and at most {MAX_MESSAGES} of them"));
        Message::decode_all(body, MAX_MESSAGES).ok_or_else(problem)
    };
    let (outgoing, task) = (parse_body(request, MAX_BODY_BYTES, decode).await?, task.map(|Extension(task)| task));
    Ok(match master.exchange(Exchange { job, user, task, outgoing, reading: wait.map(|_| (seen, until)) }).await? {
        Some((messages, cursor)) => {
            ([(CURSOR_HEADER, cursor.to_string())], Message::encode_all(&messages)).into_response()
        }
        None => StatusCode::NO_CONTENT.into_response(),
    })
}
