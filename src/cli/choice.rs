//! `mitten wait` and `mitten kill`, which take one job, several, or all with a tag.

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};

use super::args::{JobChoice, JobFilter};
use super::connect::Context;
use super::follow::Line;
use super::{jobs, print, progress};
use crate::client::Client;
use crate::model::{EXIT_MITTEN, JobId, JobList, JobView};

const KILLS_AT_ONCE: usize = 32;

/// Waits until all the jobs have ended, and returns the code of the first that did not succeed.
pub(super) async fn wait(context: &Context, choice: JobChoice) -> Result<i32> {
    let line = context.line().await?;
    let mut chosen = with_tag(&line, &choice).await?;
    for id in &choice.jobs {
        chosen.push(line.ask(async |client| Ok(client.job(*id).await?)).await?);
    }
    let mut code = 0;
    for job in &mut chosen {
        if !job.state.has_ended() {
            *job = await_end(&line, job).await?;
        }
        let own = jobs::report_end(job, context.json);
        code = if code == 0 { own } else { code };
    }
    if context.json {
        show(context, &choice, chosen)?;
    }
    Ok(code)
}

async fn await_end(line: &Line<'_>, job: &JobView) -> Result<JobView> {
    let waiting = async |client: &Client| {
        line.ensure_it_can_end(job.id).await?;
        Ok(client.wait(job.id).await?)
    };
    let bar = progress::of_job(job);
    let ended = tokio::select! {
        ended = line.ask(waiting) => ended,
        never = progress::follow(&bar, line, job) => never,
    };
    bar.finish_and_clear();
    ended
}

/// A job that cannot be killed does not keep the others from being killed. Returns the exit code.
pub(super) async fn kill(context: &Context, choice: JobChoice) -> Result<i32> {
    let line = &Line::to(context.connect().await?, context);
    let unfinished = with_tag(line, &choice).await?.into_iter().filter(|job| !job.state.has_ended());
    let mut ids = Vec::from_iter(unfinished.map(|job| job.id).chain(choice.jobs.iter().copied()));
    // The newest jobs go first, or a job that comes after another would fail before it is killed.
    ids.sort();
    ids.dedup();
    let kill = async |id: JobId| line.ask(async |client| Ok(client.kill(id).await?)).await;
    let outcomes: Vec<_> = stream::iter(ids.into_iter().rev()).map(kill).buffered(KILLS_AT_ONCE).collect().await;
    let (mut killed, mut code) = (Vec::new(), 0);
    for outcome in outcomes.into_iter().rev() {
        match outcome {
            Ok(job) => killed.push(job),
            Err(error) => {
                print::to_stderr(format_args!("error: {error:#}"));
                code = EXIT_MITTEN;
            }
        }
    }
    if code == 0 || !killed.is_empty() {
        show(context, &choice, killed)?;
    }
    Ok(code)
}

/// Returns the jobs oldest first. It is an error if a tag is given and no job has it.
async fn with_tag(line: &Line<'_>, JobChoice { tag, user, .. }: &JobChoice) -> Result<Vec<JobView>> {
    let Some(name) = tag else { return Ok(Vec::new()) };
    let pool = line.ask(async |client| Ok(client.pool().await?)).await?;
    let user = user.clone().or(pool.caller).unwrap_or(pool.user);
    let filter = JobFilter { tag: tag.clone(), user: Some(user.clone()), ..JobFilter::default() };
    let found = jobs::matching(line, filter).await?.jobs;
    ensure!(!found.is_empty(), "{user} has no job with the tag {name:?}");
    Ok(found.into_iter().rev().collect())
}

/// In JSON, a job that was named alone is not put in a list.
fn show(context: &Context, choice: &JobChoice, jobs: Vec<JobView>) -> Result<()> {
    match &jobs[..] {
        [job] if choice.jobs.len() == 1 => print::either(context.json, job, jobs::sentence),
        _ => print::either(context.json, &JobList { jobs, next: None }, |list| match &list.jobs[..] {
            [] => "all of those jobs had ended".into(),
            all => Vec::from_iter(all.iter().map(jobs::sentence)).join("\n"),
        }),
    }
}
