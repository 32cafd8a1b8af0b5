//! `mitten run`: a job as if it were a local command.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use indicatif::ProgressBar;

use super::args::JobFlags;
use super::connect::Context;
use super::follow::Line;
use super::relay::Relay;
use super::submit::Draft;
use super::{jobs, print, progress};
use crate::model::{JobId, JobSpec, JobView, State};
use crate::process;

/// How long a job may sit pending before the user is told why.
const PATIENCE: Duration = Duration::from_secs(5);
/// After a signal, for a submission to be answered so that its job can be killed. An upload is cut short.
const SUBMISSION_GRACE: Duration = Duration::from_secs(3);

pub(super) async fn run(context: &Context, flags: &JobFlags, job: JobSpec) -> Result<i32> {
    follow(context, &context.draft(flags, job).await?).await
}

pub(super) async fn follow(context: &Context, draft: &Draft) -> Result<i32> {
    // Signals are caught from before the submission, so that none can leave the job behind.
    let mut signalled = std::pin::pin!(process::asked_to_end()?.fuse());
    let mut submitting = std::pin::pin!(context.submit(draft));
    let (line, job) = tokio::select! {
        submitted = &mut submitting => submitted?,
        () = &mut signalled => {
            tokio::time::timeout(SUBMISSION_GRACE, submitting).await.context("stopped before the job was taken")??
        }
    };
    let (id, bar) = (job.id, progress::of_job(&job));
    let signalled = async {
        if !signalled.is_terminated() {
            signalled.await
        }
    };
    let kill = async || line.ask(async |client| Ok(client.kill(id).await?)).await;

    let mut relay = Relay::new(job.has_many_tasks(), job.is_speculative || draft.spec.speculative, bar.clone());
    let mut relaying = std::pin::pin!(line.ask(async |client| {
        line.ensure_it_can_end(id).await?;
        relay.copy(client, id).await
    }));
    let outcome = tokio::select! {
        outcome = &mut relaying => outcome,
        never = explain_waiting(&line, id, &bar) => never,
        never = progress::follow(&bar, &line, &job) => never,
        () = signalled => {
            let asked_again = process::asked_to_end()?;
            let job = tokio::select! {
                job = kill() => job?,
                () = asked_again => bail!("job {id} may still be running"),
            };
            // The job's last output is worth a moment's wait, but a reader that is stuck must not keep this command
            // alive.
            tokio::time::timeout(Duration::from_secs(1), relaying).await.unwrap_or(Ok(job))
        }
    };
    bar.finish_and_clear();
    if outcome.as_ref().is_err_and(|error| error.is::<std::io::Error>()) {
        // Nobody reads the output any more, which would end a local command too.
        kill().await?;
    }
    let job = outcome?;
    if context.json {
        print::to_stderr(serde_json::to_string(&job)?);
    }
    Ok(jobs::report_end(&job, context.json))
}

/// Says why the job has not started, whenever the reason changes. It never ends.
async fn explain_waiting(line: &Line<'_>, id: JobId, bar: &ProgressBar) -> Result<JobView> {
    let mut said = None;
    loop {
        tokio::time::sleep(PATIENCE).await;
        let Ok(job) = line.client().job(id).await else { continue };
        match job.waiting {
            _ if job.state != State::Pending => std::future::pending().await,
            Some(waiting) if said.replace(waiting.reason) != Some(waiting.reason) => {
                bar.suspend(|| print::note(&format!("job {id} has not started: {}", print::plain(&waiting.detail))));
            }
            _ => {}
        }
    }
}
