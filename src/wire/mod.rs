//! Messages between the master and a worker. A worker passes the same ones on to its slots.
//!
//! A frame is a big-endian `u32` length and a postcard body. A change to any message needs a new
//! [`PROTOCOL`], since workers can outlive their master and meet one of another build.

mod brief;
pub(crate) mod handshake;

use std::borrow::Cow;
use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::codec::LengthDelimitedCodec;

pub(crate) use self::brief::{Account, Brief, MapReduceTask, Work};
use crate::model::{self, AttemptId, Host, JobId, MasterAddress, Secret, WarmProcess};
pub(crate) use crate::model::{Counter, Ended, Outcome, Started, source_parts};

pub(crate) const PROTOCOL: u32 = 4;
pub(crate) const LENGTH_BYTES: usize = 4;
/// The most output in one message.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;
pub(crate) const MAX_REPORT_BYTES: usize = 2 * CHUNK_BYTES;
pub(crate) const MAX_STATUS_BYTES: usize = 256;
/// This is above the largest job that the API takes.
pub(crate) const MAX_ORDER_BYTES: usize = 32 << 20;
/// What a worker keeps of reports that the master has neither saved nor [taken](Order::Taken) yet.
pub(crate) const WINDOW_BYTES: usize = 2 << 20;

/// A message from the master to a worker.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Launch(Launch),
    /// The command for a room that the worker holds, and the key to the job's folder.
    Fill(Launch, Option<Vec<u8>>),
    Kill(AttemptId),
    /// Asks for a [`Report::Alive`]. A worker that then hears of no master for so long must end.
    Ping(Duration),
    /// So many more of this connection's reports are in the journal.
    Saved(u64),
    /// The job has ended, so the output of its maps can go.
    Discard(JobId),
    /// The worker is to kill its tasks and end.
    Dismiss,
    /// The token file for its tasks, and for itself.
    Tokens(Bytes),
    /// Where its tasks find this master, and the pool's file systems as a [`Brief`] has them.
    Address(MasterAddress, Bytes),
    /// The master has room for so many more bytes of reports. Those that it has heard are saved only later, with a file.
    Taken(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) started: Started,
    pub(crate) argv: Vec<String>,
    pub(crate) env: Vec<(Cow<'static, str>, String)>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) booked_mb: u64,
    /// The limit of the whole container.
    pub(crate) worker_mb: u64,
    pub(crate) booked_gpus: u32,
    pub(crate) worker_gpus: u32,
    /// For each of the task's files, its name in the task's folder and its key in the cache.
    pub(crate) files: Vec<(String, String)>,
    /// For the `runner`, which fetches those files and, if `argv` is empty, does the task itself.
    pub(crate) brief: Bytes,
    /// For a map whose output the worker is to serve: the key that the job's reducers have.
    pub(crate) shuffle_key: Option<Secret>,
    /// Whether `reporter:status:` lines are left out of the task's stderr.
    pub(crate) hides_status: bool,
    pub(crate) warm: Option<Assignment>,
    pub(crate) token: Option<Secret>,
    /// For a job that has a folder on the worker: the worker's own address, at which that is served.
    pub(crate) job_folder: Option<Host>,
    /// For a room that has no command yet: the kind of warm process that it is likely to want.
    pub(crate) held_for: Option<u64>,
}

/// A task for a process that is kept warm.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Assignment {
    /// A process that was started under the same key will do.
    pub(crate) key: u64,
    pub(crate) kind: u64,
    /// What the process reads on standard input.
    pub(crate) line: Secret,
    /// How long the process may wait for its next task.
    pub(crate) patience: Duration,
    /// As [`Launch::files`], but the process has these only for this task.
    pub(crate) files: Vec<(String, String)>,
}

/// From a worker. All of an attempt's output comes before its end. A connection begins with the
/// reports that no master has saved, which this one may have heard before, and then `Resumed`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// A launch that was ordered on an earlier connection.
    Started(Started),
    /// `offset` counts the attempt's bytes of both streams.
    Output {
        attempt: AttemptId,
        stream: model::Stream,
        offset: u64,
        bytes: Bytes,
    },
    Ended(Ended),
    /// The attempts that have not ended, and the jobs for which it keeps maps' output.
    Resumed(Vec<AttemptId>, Vec<JobId>),
    Alive,
    /// All the processes that it keeps warm now.
    Warm(Vec<WarmProcess>),
    /// The worker has the command for a room. The number is the port at which it serves jobs' folders.
    Filled(AttemptId, u16),
    /// The text of a running attempt's last `reporter:status:` line.
    Status(AttemptId, String),
}

/// The interval is short enough for a worker to notice soon that its master is frozen.
pub(crate) fn ping_interval(patience: Duration) -> Duration {
    (patience / 4).min(Duration::from_secs(2))
}

pub(crate) fn codec(max_bytes: usize) -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(max_bytes).new_codec()
}

pub(crate) fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    encode_after(0, message).map(Bytes::from)
}

/// Encodes a message with its length before it.
pub(crate) fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = encode_after(LENGTH_BYTES, message)?;
    let (length, body) = frame.split_at_mut(LENGTH_BYTES);
    length.copy_from_slice(&(body.len() as u32).to_be_bytes());
    Ok(frame)
}

fn encode_after(gap: usize, message: &impl Serialize) -> io::Result<Vec<u8>> {
    // Measuring the message first costs less than growing a buffer.
    let length = postcard::serialize_with_flavor(message, postcard::ser_flavors::Size::default());
    let mut buffer = Vec::with_capacity(gap + length.map_err(io::Error::other)?);
    buffer.resize(gap, 0);
    postcard::to_extend(message, buffer).map_err(io::Error::other)
}

pub(crate) fn decode<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    postcard::from_bytes(frame).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

pub(crate) async fn send(
    frames: &mut (impl Sink<Bytes, Error = io::Error> + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    frames.send(encode(message)?).await
}

/// It is safe to cancel.
pub(crate) async fn receive<T: DeserializeOwned>(
    frames: &mut (impl Stream<Item = io::Result<BytesMut>> + Unpin),
) -> io::Result<T> {
    decode(&frames.next().await.ok_or_else(closed)??)
}

/// What the end of a stream of messages is taken as.
pub(crate) fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{assert_mixed, damaged};
    use crate::model::TaskId;

    #[test]
    fn a_damaged_message_is_read_or_refused() {
        let (attempt, timeout) = (AttemptId(1), Some(Duration::MAX));
        let launch = Launch {
            started: Started { attempt, job: JobId(1), task: TaskId(0), number: 1 },
            argv: vec!["sh".into()],
            env: vec![("A".into(), "b".into())],
            timeout,
            booked_mb: 1,
            worker_mb: 2,
            booked_gpus: 1,
            worker_gpus: 2,
            files: vec![("name".into(), "key".into())],
            brief: "brief".into(),
            shuffle_key: None,
            hides_status: false,
            warm: None,
            token: None,
            job_folder: None,
            held_for: None,
        };
        assert_mixed(
            damaged(&encode(&Order::Launch(launch)).unwrap(), 5000).map(|frame| decode::<Order>(&frame).is_ok()),
        );
        let ended = Ended { stderr_tail: "é".into(), ..Ended::without_trace(attempt, Outcome::Lost("why".into())) };
        assert_mixed(
            damaged(&encode(&Report::Ended(ended)).unwrap(), 5000).map(|frame| decode::<Report>(&frame).is_ok()),
        );
    }
}
