//! Output, streamed as it grows. A slow reader only falls behind: it holds nobody up.

use std::io;
use std::ops::Range;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use bytes::BytesMut;
use futures_util::stream::try_unfold;
use serde::Deserialize;
use tokio::sync::{Semaphore, SemaphorePermit, watch};

use super::auth::Controlled;
use super::extract::{Job, Params};
use super::problem::ApiError;
use super::view;
use crate::master::{Changes, Handle, LogSelector, Rejection};
use crate::model::{ATTEMPT_HEADER, Frame, JobId, Stream, TaskId, User};
use crate::wire;

/// A small read still holds the largest frame.
const SMALL_READ_BYTES: u64 = (Frame::HEADER_BYTES + wire::CHUNK_BYTES) as u64;
const LARGE_READ_BYTES: u64 = 1 << 20;
/// Large reads are faster, above all from HDFS, but stay in memory until their client has taken them. A reader that
/// gets no turn makes a small one.
static LARGE_READS: Semaphore = Semaphore::const_new(8);

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct LogParams {
    stage: Option<String>,
    task: Option<u32>,
    attempt: Option<u32>,
    #[param(inline)]
    stream: Option<Stream>,
    /// How many bytes of the stream to leave out.
    offset: usize,
    /// Whether the reply goes on until the attempt ends.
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
pub(super) struct Reader {
    master: Handle,
    job: JobId,
    changes: watch::Receiver<Changes>,
    position: u64,
}

/// Output on its way to a client, with the turn that it was read in.
struct Chunk {
    bytes: Bytes,
    turn: Turn,
}

type Turn = Option<SemaphorePermit<'static>>;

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
    let window = reader.master.ask(move |views| views.log_window(job, &asked)).await??;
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

/// Streams every [`Frame`] of a job, and last the ended job itself.
pub(super) async fn of_job(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(job)): Controlled<Job>,
) -> Result<Body, ApiError> {
    let chunks = try_unfold(Some((Reader::open(master, job).await?, user)), async |state| {
        let Some((mut reader, user)) = state else { return Ok(None) };
        let Reader { job, position, .. } = reader;
        let news = reader.changes.wait_for(|it| it.ended || it.output_bytes > position || it.is_cut_short);
        let end = news.await.map_err(io::Error::other).and_then(|it| go_on(*it))?.output_bytes;
        if end > position {
            let chunk = reader.read(position..end).await?;
            reader.position += chunk.bytes.len() as u64;
            return Ok(Some((Bytes::from_owner(chunk), Some((reader, user)))));
        }
        let view = view::render(&reader.master, move |views| views.job(&user, job), |view| serde_json::to_vec(&view));
        let view = view.await.map_err(|error| io::Error::other(error.detail))??;
        let mut last = BytesMut::new();
        Frame { stream: None, task: TaskId(0), attempt: 0, bytes: view.into() }.append_to(&mut last);
        io::Result::Ok(Some((last.freeze(), None)))
    });
    Ok(Body::from_stream(chunks))
}

/// A stream that would outlast the master breaks off, so that nobody takes a part of it for the whole.
fn go_on(changes: Changes) -> io::Result<Changes> {
    if changes.is_cut_short && !changes.ended {
        Err(io::Error::other("the master is being upgraded"))
    } else {
        Ok(changes)
    }
}

impl Reader {
    pub(super) async fn open(master: Handle, job: JobId) -> Result<Self, Rejection> {
        let changes = master.follow(job).await?;
        Ok(Self { master, job, changes, position: 0 })
    }

    /// Gives `take` the first frames of a range, each with its position. Returns the position of the next.
    pub(super) async fn frames(&self, range: Range<u64>, mut take: impl FnMut(u64, Frame)) -> io::Result<(u64, Turn)> {
        let (Chunk { mut bytes, turn }, mut position) = (self.read(range.clone()).await?, range.start);
        while let Some(frame) = Frame::decode(&mut bytes) {
            let length = (Frame::HEADER_BYTES + frame.bytes.len()) as u64;
            take(position, frame);
            position += length;
        }
        if position == range.start {
            Err(io::Error::other("the job's stored output is damaged"))
        } else {
            Ok((position, turn))
        }
    }

    /// The first bytes of a range.
    async fn read(&self, Range { start, end }: Range<u64>) -> io::Result<Chunk> {
        let turn = (end - start > SMALL_READ_BYTES).then(|| LARGE_READS.try_acquire().ok()).flatten();
        let end = end.min(start + if turn.is_some() { LARGE_READ_BYTES } else { SMALL_READ_BYTES });
        Ok(Chunk { bytes: self.master.read_output(self.job, start..end).await.map_err(io::Error::other)?, turn })
    }
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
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
            let latest = *changes.borrow_and_update();
            if self.stop_at.is_none() {
                go_on(latest)?;
            }
            let (job, selector) = (*job, self.selector.clone());
            let window =
                master.ask(move |views| views.log_window(job, &selector)).await.flatten().map_err(io::Error::other)?;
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
            let mut text = Vec::new();
            let take = |_, frame: Frame| {
                if window.has(&frame, self.stream) {
                    text.extend_from_slice(frame.bytes.get(self.skip..).unwrap_or_default());
                    self.skip = self.skip.saturating_sub(frame.bytes.len());
                }
            };
            let (position, turn) = self.reader.frames(unread, take).await?;
            self.reader.position = position;
            if !text.is_empty() {
                text.shrink_to_fit();
                return Ok(Some(Bytes::from_owner(Chunk { bytes: text.into(), turn })));
            }
        }
    }
}
