//! `mitten run`: a job as if it were a local command.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::args::JobFlags;
use super::connect::Context;
use super::{jobs, print};
use crate::client::Client;
use crate::model::{Command, Frame, JobId, JobSpec, JobView, State, Stream};
use crate::process;

/// How long a job may sit pending before the user is told why.
const PATIENCE: Duration = Duration::from_secs(5);
/// A longer line is passed on in pieces.
const MAX_LINE_BYTES: usize = 1 << 20;

pub(super) async fn run(context: &Context, flags: JobFlags, command: Vec<String>) -> Result<i32> {
    let spec = flags.apply(JobSpec { command: Command::Words(command), ..JobSpec::default() }).validated()?;
    // Caught from before the submission, so that no signal can leave the job behind.
    let signalled = process::asked_to_end()?;
    let (client, JobView { id, .. }) = context.submit(&spec, flags.idempotency_key.as_deref()).await?;

    let mut relaying = std::pin::pin!(relay(&client, id, spec.task_count() > 1));
    let outcome = tokio::select! {
        outcome = &mut relaying => outcome,
        outcome = explain_waiting(&client, id) => outcome,
        () = signalled => {
            let job = client.kill(id).await?;
            // Its last words are worth a moment, but a reader that is stuck must not keep us.
            tokio::time::timeout(Duration::from_secs(1), relaying).await.unwrap_or(Ok(job))
        }
    };
    if outcome.as_ref().is_err_and(|error| error.is::<std::io::Error>()) {
        // Nobody reads the output any more, which would end a local command too.
        client.kill(id).await?;
    }
    let job = outcome?;
    if context.json {
        print::to_stderr(serde_json::to_string(&job)?);
    }
    Ok(jobs::report_end(&job, context.json))
}

/// Copies the job's output to ours, and returns the ended job.
async fn relay(client: &Client, id: JobId, is_array: bool) -> Result<JobView> {
    let mut download = client.output(id).await?;
    let (mut stdout, mut stderr) = (Lines::new(is_array), Lines::new(is_array));
    loop {
        let mut last = None;
        for frame in download.frames().await? {
            match frame.stream {
                Some(Stream::Stdout) => stdout.add(frame),
                Some(Stream::Stderr) => stderr.add(frame),
                None => last = Some(frame.bytes),
            }
        }
        stdout.write_to(tokio::io::stdout(), last.is_some()).await?;
        stderr.write_to(tokio::io::stderr(), last.is_some()).await?;
        if let Some(job) = last {
            return Ok(serde_json::from_slice(&job)?);
        }
    }
}

/// Says why the job has not started, whenever the reason changes. It ends only with an error.
async fn explain_waiting(client: &Client, id: JobId) -> Result<JobView> {
    let mut said = None;
    loop {
        tokio::time::sleep(PATIENCE).await;
        let job = client.job(id).await?;
        match job.waiting {
            _ if job.state != State::Pending => std::future::pending().await,
            Some(waiting) if said.replace(waiting.reason) != Some(waiting.reason) => {
                print::note(&format!("job {id} has not started: {}", print::plain(&waiting.detail)));
            }
            _ => {}
        }
    }
}

/// One stream of a job. The tasks of an array are merged line by line, never within a line.
struct Lines {
    merges: bool,
    ready: Vec<u8>,
    /// By task and attempt.
    unfinished: BTreeMap<(u32, u32), Vec<u8>>,
}

impl Lines {
    fn new(merges: bool) -> Self {
        Self { merges, ready: Vec::new(), unfinished: BTreeMap::new() }
    }

    fn add(&mut self, frame: Frame) {
        let writer = (frame.task, frame.attempt);
        let mut text = self.unfinished.remove(&writer).unwrap_or_default();
        let held = text.len();
        text.extend_from_slice(&frame.bytes);
        let whole_lines = frame.bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| held + last + 1);
        let rest = text.split_off(if self.merges && text.len() - whole_lines <= MAX_LINE_BYTES {
            whole_lines
        } else {
            text.len()
        });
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

    async fn write_to(&mut self, mut output: impl AsyncWrite + Unpin, at_end: bool) -> std::io::Result<()> {
        let ready = self.take(at_end);
        if !ready.is_empty() {
            output.write_all(&ready).await?;
            output.flush().await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(merges: bool, pieces: &[(u32, &'static str)]) -> [String; 2] {
        let mut lines = Lines::new(merges);
        for (task, text) in pieces {
            lines.add(Frame { stream: Some(Stream::Stdout), task: *task, attempt: 1, bytes: (*text).into() });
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
