//! The commands on jobs, other than `run`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::args::JobFilter;
use super::connect::Context;
use super::follow::Line;
use super::print;
use crate::model::{
    Command, EXIT_KILLED, EXIT_MITTEN, JobChange, JobId, JobList, JobView, MAIN_STAGE, Progress, State, Time,
};

pub(super) const TRUNCATED: &str =
    "some of the job's output was dropped: an attempt keeps 256 MiB, a job 1 GiB, a pool 4 GiB";

pub(super) async fn list(context: &Context, filter: JobFilter) -> Result<()> {
    let line = context.line().await?;
    let all = matching(&line, filter).await?;
    line.note_if_stale(&all.jobs);
    print::either(context.json, &all, table)
}

/// Returns the jobs that match, newest first.
pub(super) async fn matching(line: &Line<'_>, filter: JobFilter) -> Result<JobList> {
    let JobFilter { state, queue, user, tag, limit } = filter;
    let mut all = JobList { jobs: Vec::new(), next: None };
    while let wanted @ 1.. = limit.unwrap_or(usize::MAX).saturating_sub(all.jobs.len()) {
        let filters = [
            ("state", state.map(|state| state.to_string())),
            ("queue", queue.clone()),
            ("user", user.clone()),
            ("tag", tag.clone()),
        ];
        let query = [&filters[..], &[("cursor", all.next), ("limit", Some(wanted.to_string()))]].concat();
        let page: JobList = line.ask(async |client| Ok(client.get("/v1/jobs", &query).await?)).await?;
        all.jobs.extend(page.jobs);
        all.next = page.next;
        if all.next.is_none() {
            break;
        }
    }
    Ok(all)
}

fn table(all: &JobList) -> String {
    let row = |job: &JobView| {
        let stages = || Vec::from_iter(job.stages.iter().map(|stage| &*stage.name)).join(", ");
        let text = || Some(command_line(job)).filter(|line| !line.is_empty()).unwrap_or_else(stages);
        let title = job.name.clone().unwrap_or_else(|| text().chars().take(60).collect());
        let tasks = format!("{}/{}", job.progress.succeeded, job.progress.total);
        [
            job.id.to_string(),
            job.state.to_string(),
            job.queue.clone(),
            job.priority.to_string(),
            tasks,
            time(job.submitted_at),
            title,
        ]
    };
    let header = ["ID", "STATE", "QUEUE", "PRIORITY", "TASKS", "SUBMITTED", "NAME"];
    print::table(&header, all.jobs.iter().map(row))
}

pub(super) async fn status(context: &Context, id: JobId) -> Result<()> {
    print::either(context.json, &look_up(context, id).await?, details)
}

async fn look_up(context: &Context, id: JobId) -> Result<JobView> {
    let line = context.line().await?;
    let job = line.ask(async |client| Ok(client.job(id).await?)).await?;
    line.note_if_stale([&job]);
    Ok(job)
}

pub(super) async fn why(context: &Context, id: JobId) -> Result<()> {
    let job = look_up(context, id).await?;
    let reason = job.waiting.as_ref().map(|waiting| waiting.reason);
    let detail = job.waiting.as_ref().map_or_else(|| sentence(&job), |waiting| waiting.detail.clone());
    let answer = json!({"id": id, "state": job.state, "reason": reason, "detail": detail});
    print::either(context.json, &answer, |_| sentence(&job))
}

pub(super) async fn change(context: &Context, id: JobId, change: JobChange) -> Result<()> {
    let line = Line::to(context.connect().await?, context);
    let job = line.ask(async |client| Ok(client.change(id, &change).await?)).await?;
    if change.priority.is_some_and(|wanted| wanted != job.priority) {
        print::note("the priority was clamped to the pool's yarn.cluster.max-application-priority");
    }
    print::either(context.json, &job, |job| format!("job {id} is in {} with priority {}", job.queue, job.priority))
}

/// Tells on stderr of anything but a plain success, and returns the code to exit with.
pub(super) fn report_end(job: &JobView, quietly: bool) -> i32 {
    if job.output_truncated && !quietly {
        print::note(TRUNCATED);
    }
    for counter in counters(job).filter(|_| !quietly) {
        print::note(&print::plain(&counter));
    }
    for warning in job.warnings.iter().filter(|_| !quietly) {
        print::note(&format!("warning: {}", print::plain(warning)));
    }
    if job.state != State::Succeeded && !quietly {
        print::note(&sentence(job));
    }
    // A job that has not ended by now is being killed.
    job.exit_code.unwrap_or(if job.state.has_ended() { EXIT_MITTEN } else { EXIT_KILLED })
}

/// Where a job stands, in one sentence.
pub(super) fn sentence(job: &JobView) -> String {
    let (id, progress) = (job.id, job.progress);
    print::plain(&match (job.state, &job.waiting, &job.failure) {
        (State::Pending, Some(waiting), _) => format!("job {id} has not started: {}", waiting.detail),
        (_, Some(waiting), _) => format!(
            "job {id} has {} tasks running and {} to go: {}",
            progress.running, progress.pending, waiting.detail
        ),
        (State::Pending | State::Running, ..) if progress.pending == 0 => {
            format!("job {id} is running, and waits for nothing")
        }
        (State::Pending | State::Running, ..) => {
            format!("job {id} is stopping, or runs the {} tasks that its max_parallel allows", progress.running)
        }
        (State::Succeeded, ..) => format!("job {id} succeeded"),
        (State::Killed, _, Some(failure)) if failure.task.is_none() => {
            format!("job {id} was killed: {}", failure.reason)
        }
        (State::Killed, ..) => format!("job {id} was killed"),
        (State::Failed, _, failure) => {
            let failure = failure.clone().unwrap_or_default();
            let stage = failure.stage.filter(|stage| stage != MAIN_STAGE);
            let place = match (failure.task.zip(failure.host), stage) {
                (Some((task, host)), Some(stage)) => format!("task {task} of {stage} on {host} "),
                (Some((task, host)), None) => format!("task {task} on {host} "),
                (None, Some(stage)) => format!("the stage {stage} "),
                (None, None) => "it ".into(),
            };
            let input = failure.input.map(|input| format!("; its input was {input}")).unwrap_or_default();
            let others = match progress.failed {
                ..=1 => String::new(),
                count => format!(" ({count} tasks failed); `mitten tasks {id} --failed` lists them"),
            };
            format!("job {id} failed: {place}{}{input}{others}", failure.reason)
        }
    })
}

fn details(job: &JobView) -> String {
    let (locality, status) = (job.locality, job.status.as_ref());
    let placed = locality.host + locality.rack + locality.any > 0;
    let took = job.started_at.zip(job.ended_at).map(|(start, end)| end.since(start));
    let fields = [
        ("id", Some(job.id.to_string())),
        ("name", job.name.clone()),
        ("command", Some(command_line(job)).filter(|line| !line.is_empty())),
        ("state", Some(job.state.to_string())),
        ("exit code", job.exit_code.map(|code| code.to_string())),
        ("progress", status.and_then(|status| status.progress).map(|part| format!("{:.0}%", 100.0 * part))),
        ("message", status.map(|it| it.message.trim().to_owned()).filter(|it| !it.is_empty() && job.failure.is_none())),
        ("own page", status.and_then(|status| status.url.clone())),
        ("waiting", job.waiting.as_ref().map(|waiting| waiting.detail.clone())),
        ("failure", job.failure.as_ref().filter(|_| job.state.has_ended()).map(|_| sentence(job))),
        ("user", Some(job.user.clone())),
        ("queue", Some(job.queue.clone())),
        ("priority", Some(job.priority.to_string())),
        ("tags", Some(job.tags.join(", ")).filter(|tags| !tags.is_empty())),
        ("tasks", Some(counts(job.progress))),
        ("each task", Some(format!("{} in the profile {}", job.size, job.profile))),
        ("locality", placed.then(|| format!("{} host, {} rack, {} any", locality.host, locality.rack, locality.any))),
        ("output", job.output_truncated.then(|| TRUNCATED.into())),
        ("submitted", Some(time(job.submitted_at))),
        (
            "ran for",
            took.map(|took| humantime::format_duration(Duration::from_millis(took.as_millis() as u64)).to_string()),
        ),
    ];
    let tail = job
        .failure
        .iter()
        .flat_map(|failure| failure.stderr_tail.lines())
        .map(|line| ("stderr", Some(line.to_owned())));
    let stages = job
        .stages
        .iter()
        .map(|stage| ("stage", Some(format!("{}: {} ({})", stage.name, stage.state, counts(stage.progress)))));
    let warnings = job.warnings.iter().map(|warning| ("warning", Some(warning.clone())));
    print::fields(
        fields
            .into_iter()
            .chain(warnings)
            .chain(stages)
            .chain(counters(job).map(|counter| ("counter", Some(counter))))
            .chain(tail),
    )
}

fn counts(mut progress: Progress) -> String {
    let states = [State::Pending, State::Running, State::Succeeded, State::Failed, State::Killed];
    let counts = states.map(|state| (*progress.count_of(state), state)).into_iter().filter(|(count, _)| *count > 0);
    let counts = Vec::from_iter(counts.map(|(count, state)| format!("{count} {state}")));
    if counts.is_empty() { "no tasks".into() } else { counts.join(", ") }
}

fn counters(job: &JobView) -> impl Iterator<Item = String> {
    job.counters
        .iter()
        .flat_map(|(group, all)| all.iter().map(move |(name, total)| format!("{group}, {name}: {total}")))
}

fn command_line(job: &JobView) -> String {
    match &job.command {
        Command::Shell(script) => script.clone(),
        Command::Words(words) => shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
    }
}

pub(super) fn time(time: Time) -> String {
    humantime::format_rfc3339_seconds(time.0).to_string()
}
