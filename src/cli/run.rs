//! `mitten run`: a job as if it were a local command.

use std::time::Duration;

use anyhow::{Result, bail};

use super::args::JobFlags;
use super::connect::Context;
use super::follow::Line;
use super::relay::Relay;
use super::{jobs, print};
use crate::model::{Command, JobId, JobSpec, JobView, State};
use crate::process;

/// How long a job may sit pending before the user is told why.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn run(context: &Context, flags: JobFlags, command: Vec<String>) -> Result<i32> {
    let spec = flags.apply(JobSpec { command: Command::Words(command), ..JobSpec::default() }).validated()?;
    // Caught from before the submission, so that no signal can leave the job behind.
    let signalled = process::asked_to_end()?;
    let (line, JobView { id, .. }) = context.submit(&spec, flags.idempotency_key.as_deref()).await?;
    let kill = async || line.ask(async |client| Ok(client.kill(id).await?)).await;

    let mut relay = Relay::new(spec.task_count() > 1);
    let mut relaying = std::pin::pin!(line.ask(async |client| {
        line.ensure_it_can_end(id).await?;
        relay.copy(client, id).await
    }));
    let outcome = tokio::select! {
        outcome = &mut relaying => outcome,
        outcome = explain_waiting(&line, id) => outcome,
        () = signalled => {
            let asked_again = process::asked_to_end()?;
            let job = tokio::select! {
                job = kill() => job?,
                () = asked_again => bail!("job {id} may still be running"),
            };
            // Its last words are worth a moment, but a reader that is stuck must not keep us.
            tokio::time::timeout(Duration::from_secs(1), relaying).await.unwrap_or(Ok(job))
        }
    };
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
async fn explain_waiting(line: &Line<'_>, id: JobId) -> Result<JobView> {
    let mut said = None;
    loop {
        tokio::time::sleep(PATIENCE).await;
        let Ok(job) = line.client().job(id).await else { continue };
        match job.waiting {
            _ if job.state != State::Pending => std::future::pending().await,
            Some(waiting) if said.replace(waiting.reason) != Some(waiting.reason) => {
                print::note(&format!("job {id} has not started: {}", print::plain(&waiting.detail)));
            }
            _ => {}
        }
    }
}
