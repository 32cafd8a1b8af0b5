//! Copying a job's output to this process's own, once, however often the stream has to start again.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use anyhow::Result;
use bytes::Buf;
use indicatif::ProgressBar;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::client::Client;
use crate::model::{Frame, JobId, JobView, Stream, TaskId};

/// A longer line is passed on in pieces.
const MAX_LINE_BYTES: usize = 1 << 20;

/// A task, and an attempt's number.
type Writer = (TaskId, u32);

pub(super) struct Relay {
    stdout: Lines,
    stderr: Lines,
    /// The bytes that have been passed on, and those that the present stream has
    /// had. A new master may have the attempts' frames in another order, but each attempt's in the same.
    counts: HashMap<Writer, (u32, u32)>,
    /// In a speculative job, each running attempt's frames, since another attempt may yet make it needless.
    held: Option<HashMap<Writer, Vec<Frame>>>,
    bar: ProgressBar,
}

impl Relay {
    pub(super) fn new(is_array: bool, is_speculative: bool, bar: ProgressBar) -> Self {
        Self {
            stdout: Lines::new(is_array),
            stderr: Lines::new(is_array),
            counts: HashMap::new(),
            held: is_speculative.then(HashMap::new),
            bar,
        }
    }

    /// Returns the ended job.
    pub(super) async fn copy(&mut self, client: &Client, id: JobId) -> Result<JobView> {
        let mut download = client.output(id).await?;
        for (_, had) in self.counts.values_mut() {
            *had = 0;
        }
        loop {
            let mut last = None;
            for frame in download.frames().await? {
                match frame.stream {
                    Some(_) => self.add(frame),
                    None => last = Some(frame.bytes),
                }
            }
            let [stdout, stderr] = [&mut self.stdout, &mut self.stderr].map(|lines| lines.take(last.is_some()));
            if self.bar.is_hidden() {
                write(tokio::io::stdout(), &stdout).await?;
                write(tokio::io::stderr(), &stderr).await?;
            } else {
                if last.is_some() {
                    self.bar.finish_and_clear();
                }
                let both = || {
                    io::stdout()
                        .write_all(&stdout)
                        .and_then(|()| io::stdout().flush())
                        .and_then(|()| io::stderr().write_all(&stderr))
                };
                self.bar.suspend(both)?;
            }
            if let Some(job) = last {
                return Ok(serde_json::from_slice(&job)?);
            }
        }
    }

    fn add(&mut self, mut frame: Frame) {
        let (writer, is_end) = ((frame.task, frame.attempt), frame.bytes.is_empty());
        let (passed, had) = self.counts.entry(writer).or_default();
        let known = ((*passed - *had) as usize).min(frame.bytes.len());
        *had = had.saturating_add(frame.bytes.len() as u32);
        *passed = (*passed).max(*had);
        frame.bytes.advance(known);
        match &mut self.held {
            None => self.pass_on(frame),
            Some(held) if is_end => {
                let frames = held.remove(&writer).filter(|_| frame.stream == Some(Stream::Stdout));
                for frame in frames.into_iter().flatten() {
                    self.pass_on(frame);
                }
            }
            Some(held) => held.entry(writer).or_default().push(frame),
        }
    }

    fn pass_on(&mut self, frame: Frame) {
        if frame.stream == Some(Stream::Stdout) { self.stdout.add(frame) } else { self.stderr.add(frame) }
    }
}

async fn write(mut output: impl AsyncWrite + Unpin, bytes: &[u8]) -> io::Result<()> {
    if !bytes.is_empty() {
        output.write_all(bytes).await?;
        output.flush().await?;
    }
    Ok(())
}

/// One stream of a job. The tasks of an array are merged line by line, never within a line.
struct Lines {
    merges: bool,
    ready: Vec<u8>,
    unfinished: BTreeMap<Writer, Vec<u8>>,
}

impl Lines {
    fn new(merges: bool) -> Self {
        Self { merges, ready: Vec::new(), unfinished: BTreeMap::new() }
    }

    fn add(&mut self, frame: Frame) {
        if !self.merges {
            return self.ready.extend_from_slice(&frame.bytes);
        }
        let writer = (frame.task, frame.attempt);
        let mut text = self.unfinished.remove(&writer).unwrap_or_default();
        let held = text.len();
        text.extend_from_slice(&frame.bytes);
        let whole_lines = memchr::memrchr(b'\n', &frame.bytes).map_or(0, |last| held + last + 1);
        let rest = text.split_off(if text.len() - whole_lines <= MAX_LINE_BYTES { whole_lines } else { text.len() });
        self.ready.append(&mut text);
        if !rest.is_empty() {
            self.unfinished.insert(writer, rest);
        }
    }

    /// At the end, lines that their tasks left open follow, each on a line of its own.
    fn take(&mut self, at_end: bool) -> Vec<u8> {
        if at_end {
            self.ready.extend(Vec::from_iter(std::mem::take(&mut self.unfinished).into_values()).join(&b'\n'));
        }
        std::mem::take(&mut self.ready)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(merges: bool, pieces: &[(u32, &'static str)]) -> [String; 2] {
        let mut lines = Lines::new(merges);
        for (task, text) in pieces {
            lines.add(Frame { stream: Some(Stream::Stdout), task: TaskId(*task), attempt: 1, bytes: (*text).into() });
        }
        [false, true].map(|at_end| String::from_utf8(lines.take(at_end)).unwrap())
    }

    #[test]
    fn an_arrays_tasks_never_share_a_line() {
        let pieces = [(0, "a1"), (1, "b1\nb2"), (0, "a2\na3"), (1, "b3")];
        assert_eq!(merged(true, &pieces), ["b1\na1a2\n", "a3\nb2b3"]);
    }

    #[test]
    fn a_lone_tasks_bytes_pass_at_once() {
        assert_eq!(merged(false, &[(0, "10%"), (0, "\r20%")]), ["10%\r20%", ""]);
    }
}
