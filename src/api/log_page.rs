//! A piece of one attempt's output, for the web page. The page asks again and again rather than hold a connection open,
//! since a browser has only six. It names places in the job's whole output, so that no request goes through all of it.

use std::collections::VecDeque;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;

use super::auth::Controlled;
use super::extract::{Job, Params};
use super::logs::Reader;
use super::problem::ApiError;
use crate::master::{Handle, LogSelector};
use crate::model::{Frame, Stream};

/// A piece has this much, and at most one frame more.
const PIECE_BYTES: usize = 256 << 10;
/// A piece ends early once so much of the job's output has been searched for it.
const SEARCHED_BYTES: u64 = 32 << 20;
/// This header says, in JSON, where the piece lies in the job's output.
const PIECE_HEADER: &str = "mitten-internal-piece";

#[derive(Deserialize)]
pub(super) struct PieceParams {
    stage: Option<String>,
    task: Option<u32>,
    attempt: Option<u32>,
    stream: Stream,
    /// The `end` of an earlier piece, and the `start` of a later one.
    after: Option<u64>,
    before: Option<u64>,
}

/// Returns the last piece of the output that lies between `after` and `before`.
pub(super) async fn read(
    State(master): State<Handle>,
    Controlled(Job(job)): Controlled<Job>,
    Params(PieceParams { stage, task, attempt, stream, after, before }): Params<PieceParams>,
) -> Result<impl IntoResponse, ApiError> {
    let (reader, selector) =
        (Reader::open(master.clone(), job).await?, LogSelector { stage, task, attempt, follows: false });
    let window = master.ask(move |views| views.log_window(job, &selector)).await??;
    let (first, end) = (window.range.start.max(after.unwrap_or(0)), window.range.end.min(before.unwrap_or(u64::MAX)));
    let (mut start, mut text) = (end, VecDeque::new());
    while start > first && text.len() < PIECE_BYTES && end - start < SEARCHED_BYTES {
        let from = master.ask(move |views| views.boundary_before(job, start)).await??.max(first);
        let (mut frames, mut found, mut is_cut) = (VecDeque::new(), VecDeque::new(), false);
        let mut take = |position, frame: Frame| {
            if window.has(&frame, stream) {
                frames.push_back((position, frame.bytes.len()));
                found.extend(&frame.bytes[..]);
            }
            while let Some(&(_, length)) = frames.front().filter(|(_, it)| text.len() + found.len() - it >= PIECE_BYTES)
            {
                frames.pop_front();
                found.drain(..length);
                is_cut = true;
            }
        };
        let mut position = from;
        while position < start {
            let read = reader.frames(position..start, &mut take).await;
            position = read.map_err(|error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error))?.0;
        }
        start = frames.front().filter(|_| is_cut).map_or(from, |(position, _)| *position);
        found.append(&mut text);
        text = found;
    }
    let piece = json!({
        "attempt": window.attempt, "start": start, "end": end, "follows_on": start <= first,
        "has_earlier": start > window.range.start, "is_complete": window.is_complete,
    });
    Ok(([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], [(PIECE_HEADER, piece.to_string())], Vec::<u8>::from(text)))
}
