//! Output, streamed as it grows. A slow reader only falls behind: it holds nobody up.

use std::io;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::stream::try_unfold;
use serde::Deserialize;
use tokio::sync::watch;

use super::auth::Controlled;
use super::extract::{Job, Params};
use super::problem::ApiError;
use crate::master::{Changes, Handle, LogSelector, Rejection, User};
use crate::model::{ATTEMPT_HEADER, Frame, JobId, Stream, TaskId};

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct LogParams {
    stage: Option<String>,
    task: Option<u32>,
    attempt: Option<u32>,
    #[param(inline)]
    stream: Option<Stream>,
    /// In bytes.
    offset: usize,
    /// Goes on until the attempt ends.
    #[param(value_type = Option<bool>)]
    follow: Option<Switch>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Switch {
    #[serde(rename = "true", alias = "1", alias = "True")]
    On,
    #[serde(rename = "false", alias = "0", alias = "False")]
    Off,
}

/// A place in one job's output.
struct Reader {
    master: Handle,
    job: JobId,
    changes: watch::Receiver<Changes>,
    position: u64,
}

/// Read one stream of one attempt
#[utoipa::path(get, path = "/v1/jobs/{id}/logs", operation_id = "read_logs", params(Job, LogParams),
    responses((status = OK, body = String, content_type = "text/plain")))]
pub(super) async fn of_attempt(
    State(master): State<Handle>,
    Controlled(Job(job)): Controlled<Job>,
    Params(params): Params<LogParams>,
) -> Result<impl IntoResponse, ApiError> {
    let reader = Reader::open(master, job).await?;
    let follows = params.follow == Some(Switch::On);
    let selector = LogSelector { stage: params.stage, task: params.task, attempt: params.attempt, follows };
    let asked = selector.clone();
    let window = reader.master.call(move |master| master.log_window(job, &asked)).await??;
    let log = AttemptLog {
        reader,
        selector,
        stream: params.stream.unwrap_or(Stream::Stdout),
        skip: params.offset,
        stop_at: (!follows).then_some(window.range.end),
    };
    let chunks = try_unfold(log, async |mut log| io::Result::Ok(log.next().await?.map(|chunk| (chunk, log))));
    let headers = [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, window.attempt.map(|attempt| [(ATTEMPT_HEADER, attempt)]), Body::from_stream(chunks)))
}

/// Every [`Frame`] of a job, and last the ended job itself.
pub(super) async fn of_job(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(job)): Controlled<Job>,
) -> Result<Body, ApiError> {
    let chunks = try_unfold(Some((Reader::open(master, job).await?, user)), async |state| {
        let Some((mut reader, user)) = state else { return Ok(None) };
        let Reader { job, position, .. } = reader;
        let news = reader.changes.wait_for(|changes| changes.ended || changes.output_bytes > position);
        let end = news.await.map_err(io::Error::other)?.output_bytes;
        if end > position {
            let chunk = reader.master.read_output(job, position..end).await.map_err(io::Error::other)?;
            reader.position += chunk.len() as u64;
            return Ok(Some((chunk, Some((reader, user)))));
        }
        let view =
            reader.master.call(move |master| master.job(&user, job)).await.flatten().map_err(io::Error::other)?;
        let last = Frame { stream: None, task: TaskId(0), attempt: 0, bytes: serde_json::to_vec(&view)?.into() };
        io::Result::Ok(Some((Bytes::from(last.encode()), None)))
    });
    Ok(Body::from_stream(chunks))
}

impl Reader {
    async fn open(master: Handle, job: JobId) -> Result<Self, Rejection> {
        let changes = master.call(move |master| master.follow(job)).await??;
        Ok(Self { master, job, changes, position: 0 })
    }
}

struct AttemptLog {
    reader: Reader,
    selector: LogSelector,
    stream: Stream,
    /// Bytes of the stream that are still to be left out.
    skip: usize,
    /// Where the output ended when it was asked for, unless it is followed.
    stop_at: Option<u64>,
}

impl AttemptLog {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        loop {
            let Reader { master, job, changes, position } = &mut self.reader;
            changes.mark_unchanged();
            let (job, selector) = (*job, self.selector.clone());
            let window = master
                .call(move |master| master.log_window(job, &selector))
                .await
                .flatten()
                .map_err(io::Error::other)?;
            // Once there is an attempt, a later one does not take its place.
            self.selector.attempt = window.attempt;
            let unread = window.range.start.max(*position)..self.stop_at.unwrap_or(window.range.end);
            if unread.is_empty() {
                if window.is_complete || self.stop_at.is_some() {
                    return Ok(None);
                }
                changes.changed().await.map_err(io::Error::other)?;
                continue;
            }
            let mut frames = master.read_output(job, unread.clone()).await.map_err(io::Error::other)?;
            let read = frames.len();
            let mut text = Vec::new();
            while let Some(frame) = Frame::decode(&mut frames) {
                if (frame.task, Some(frame.attempt), frame.stream) == (window.task, window.attempt, Some(self.stream)) {
                    text.extend_from_slice(frame.bytes.get(self.skip..).unwrap_or_default());
                    self.skip = self.skip.saturating_sub(frame.bytes.len());
                }
            }
            if frames.len() == read {
                return Err(io::Error::other("the job's stored output is damaged"));
            }
            *position = unread.start + (read - frames.len()) as u64;
            if !text.is_empty() {
                return Ok(Some(text.into()));
            }
        }
    }
}
