//! `mitten logs`: the output of one task, or of many in turn.

use std::io::{self, Write};

use anyhow::Result;

use super::args::LogFlags;
use super::connect::Context;
use super::follow::Line;
use super::{jobs, print, tasks};
use crate::client::Client;
use crate::model::{JobId, MAIN_STAGE, State, Stream};

struct Wanted {
    stage: Option<String>,
    task: Option<u32>,
    attempt: Option<u32>,
    stream: Option<Stream>,
    follow: bool,
}

pub(super) async fn logs(context: &Context, flags: LogFlags) -> Result<()> {
    let (line, id) = (context.line().await?, flags.job);
    if flags.failed || flags.all {
        of_many(&line, &flags).await?;
    } else {
        let LogFlags { stage, task, attempt, stream, follow, .. } = flags;
        copy(&line, id, Wanted { stage, task, attempt, stream, follow }, &mut io::stdout()).await?;
    }
    let job = line.client().job(id).await.ok();
    line.note_if_stale(&job);
    if job.is_some_and(|job| job.output_truncated) {
        print::note(jobs::TRUNCATED);
    }
    Ok(())
}

/// Each task's heading goes to stderr, and so does its own stderr unless that alone is asked for.
async fn of_many(line: &Line<'_>, flags: &LogFlags) -> Result<()> {
    let (id, mut tasks) = (flags.job, tasks::all(line, flags.job).await?);
    tasks.retain(|task| flags.stage.as_ref().is_none_or(|stage| *stage == task.stage));
    for task in
        tasks.iter().filter(|task| if flags.failed { task.state == State::Failed } else { !task.attempts.is_empty() })
    {
        let stage = if task.stage == MAIN_STAGE { String::new() } else { format!(" of {}", task.stage) };
        let reason =
            task.attempts.last().and_then(|last| last.reason.clone()).filter(|_| task.state != State::Succeeded);
        let heading =
            format!("==> task {}{stage}: {} <==", task.index, reason.unwrap_or_else(|| task.state.to_string()));
        print::to_stderr(print::plain(&heading));
        let wanted = |stream| Wanted {
            stage: Some(task.stage.clone()),
            task: Some(task.index),
            attempt: None,
            stream,
            follow: false,
        };
        copy_lines(line, id, wanted(flags.stream), &mut io::stdout()).await?;
        if flags.stream.is_none() {
            copy_lines(line, id, wanted(Some(Stream::Stderr)), &mut io::stderr()).await?;
        }
    }
    Ok(())
}

async fn copy_lines(line: &Line<'_>, id: JobId, wanted: Wanted, output: &mut impl Write) -> Result<()> {
    if copy(line, id, wanted, output).await?.is_some_and(|last| last != b'\n') {
        output.write_all(b"\n")?;
    }
    Ok(())
}

/// Returns the last byte. After a break it goes on in the same attempt, even if the task has had a later one since.
async fn copy(line: &Line<'_>, id: JobId, mut wanted: Wanted, output: &mut impl Write) -> Result<Option<u8>> {
    let (mut written, mut last) = (0, None);
    let copying = async |client: &Client| {
        let query = [
            ("stage", wanted.stage.clone()),
            ("task", wanted.task.map(|task| task.to_string())),
            ("attempt", wanted.attempt.map(|attempt| attempt.to_string())),
            ("stream", wanted.stream.map(|stream| stream.to_string())),
            ("offset", Some(written.to_string())),
            ("follow", Some((wanted.follow && line.ensure_it_can_end(id).await.is_ok()).to_string())),
        ];
        let mut download = client.logs(id, &query).await?;
        let attempt = download.attempt().unwrap_or(1);
        while let Some(chunk) = download.chunk().await? {
            output.write_all(&chunk)?;
            output.flush()?;
            (wanted.attempt, written, last) = (Some(attempt), written + chunk.len(), chunk.last().copied().or(last));
        }
        Ok(())
    };
    line.ask(copying).await.map(|()| last)
}
