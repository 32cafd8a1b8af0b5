//! Submitting, listing, changing and killing jobs.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tokio::sync::watch;
use utoipa::IntoParams;

use super::auth::Controlled;
use super::extract::{Body, Job, Params};
use super::problem::ApiError;
use crate::master::{Changes, Handle, JobFilter, Master, Rejection, Submission, User};
use crate::model::{self, FieldError, JobChange, JobId, JobList, JobSpec, JobView, LeaseRenewal, TaskList};
use crate::plan;

const MAX_PAGE: usize = 1000;
const MAX_WAIT: Duration = Duration::from_secs(24 * 3600);
const MAX_KEY_BYTES: usize = 256;
/// Longer than a task may take to heed SIGTERM.
const KILL_WAIT: Duration = Duration::from_secs(5);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct WaitParams {
    /// Seconds to wait for the job to end.
    #[param(minimum = 0)]
    wait: Option<f64>,
}

impl WaitParams {
    fn duration(&self) -> Result<Duration, ApiError> {
        let seconds = Some(self.wait.unwrap_or(0.0)).filter(|seconds| *seconds >= 0.0);
        let wait = seconds.map(|seconds| Duration::from_secs_f64(seconds.abs().min(MAX_WAIT.as_secs_f64())));
        wait.ok_or_else(|| {
            ApiError::new(StatusCode::BAD_REQUEST, "in the query, wait: must be a number of seconds, 0 or more")
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListParams {
    state: Option<model::State>,
    queue: Option<String>,
    user: Option<String>,
    tag: Option<String>,
    cursor: Option<JobId>,
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct TaskParams {
    #[param(value_type = Option<String>)]
    cursor: Option<u32>,
    limit: Option<usize>,
}

/// Submit a job
#[utoipa::path(post, path = "/v1/jobs", operation_id = "submit_job", request_body = JobSpec,
    params(WaitParams, ("Idempotency-Key" = Option<String>, Header, description = "The same key gives the same job.")),
    responses((status = CREATED, body = JobView)))]
pub(super) async fn submit(
    State(master): State<Handle>,
    user: User,
    Params(params): Params<WaitParams>,
    headers: HeaderMap,
    Body(spec, request_bytes): Body<JobSpec>,
) -> Result<Response, ApiError> {
    let spec = spec.validated()?;
    // Its stages have grown by what they inherit.
    let submission = if spec.stages.is_empty() {
        Submission::of_request(&user, spec, request_bytes)
    } else {
        Submission::of(&user, spec)
    };
    accept(&master, user, submission, &headers, params.duration()?).await
}

pub(super) async fn retry(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(id)): Controlled<Job>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let retrier = user.clone();
    let mut submission = master.call(move |master| master.retry_of(&retrier, id)).await??;
    if let Some(stages) = &mut submission.stages {
        plan::refresh_files(stages, &master.identity.systems).await?;
    }
    accept(&master, user, submission, &headers, Duration::ZERO).await
}

/// Plans the job, unless it comes with its stages.
async fn accept(
    master: &Handle,
    user: User,
    mut submission: Submission,
    headers: &HeaderMap,
    wait: Duration,
) -> Result<Response, ApiError> {
    let key = headers.get("idempotency-key").map(|key| match key.to_str() {
        Ok(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(key.to_owned()),
        _ => Err(FieldError::new("Idempotency-Key", format!("must be 1 to {MAX_KEY_BYTES} ASCII characters"))),
    });
    // Each user's keys are their own, and no header has a line break. The owner's hold under any name.
    let is_owner = user.name == master.identity.owner;
    submission.idempotency_key =
        key.transpose()?.map(|key| if is_owner { key } else { format!("{}\n{key}", user.name) });
    if submission.stages.is_none() {
        submission = planned(master, submission).await?;
    }
    let has_key = submission.idempotency_key.is_some();
    let ((id, changes), saved) = master.change(|master| master.submit(submission)).await?;
    if let Err(cause) = saved {
        // With no key, a second try could not find this job, and would run beside it.
        if !has_key {
            drop(master.call(move |master| master.kill(id)).await?);
        }
        let fate = if has_key { "send it again with the same key" } else { "it is being killed" };
        return Err(Rejection::Unavailable(format!("the job may have started, but {cause}; {fate}")).into());
    }
    let job = view_once_ended(master, user, id, changes, wait).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/v1/jobs/{id}"))], job).into_response())
}

async fn planned(master: &Handle, mut submission: Submission) -> Result<Submission, ApiError> {
    let mut uploads = plan::Uploads::new();
    if submission.spec.names_files() {
        let is_repeated;
        (submission, is_repeated, uploads) = master
            .call(|master| {
                let earlier = master.submitted(&submission)?;
                let known = submission
                    .spec
                    .digests()
                    .filter_map(|digest| Some((digest.clone(), master.claim_upload(&digest)?)));
                let uploads = known.collect();
                Ok::<_, Rejection>((submission, earlier.is_some(), uploads))
            })
            .await??;
        // The first submission has made its output folder by now, which would be held against this one.
        if is_repeated {
            return Ok(submission);
        }
    }
    let stages = plan::plan(&submission.spec, &master.identity.systems, &uploads).await?;
    Ok(Submission { stages: Some(stages), ..submission })
}

/// Show a job
#[utoipa::path(get, path = "/v1/jobs/{id}", operation_id = "show_job", params(Job, WaitParams),
    responses((status = OK, body = JobView)))]
pub(super) async fn show(
    State(master): State<Handle>,
    user: User,
    Job(id): Job,
    Params(params): Params<WaitParams>,
) -> Result<Json<JobView>, ApiError> {
    let changes = master.call(move |master| master.follow(id)).await??;
    view_once_ended(&master, user, id, changes, params.duration()?).await
}

/// Reprioritise or move a job
#[utoipa::path(patch, path = "/v1/jobs/{id}", operation_id = "change_job", params(Job), request_body = JobChange,
    responses((status = OK, body = JobView)))]
pub(super) async fn change(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(id)): Controlled<Job>,
    Body(change, _): Body<JobChange>,
) -> Result<Json<JobView>, ApiError> {
    if change.priority.is_none() && change.queue.is_none() {
        return Err(FieldError::new("the body", "must have `priority` or `queue`").into());
    }
    master.saved_change(move |master| master.change(id, &change)).await?;
    Ok(Json(master.call(move |master| master.job(&user, id)).await??))
}

/// Kill a job, keeping its record
#[utoipa::path(delete, path = "/v1/jobs/{id}", operation_id = "kill_job", params(Job),
    responses((status = OK, body = JobView)))]
pub(super) async fn kill(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(id)): Controlled<Job>,
) -> Result<Json<JobView>, ApiError> {
    let changes = master.saved_change(move |master| master.kill(id)).await?;
    view_once_ended(&master, user, id, changes, KILL_WAIT).await
}

/// Renew a job's lease, and say which tasks it wants
#[utoipa::path(put, path = "/v1/jobs/{id}/lease", operation_id = "renew_lease", params(Job),
    request_body = LeaseRenewal, responses((status = OK, body = JobView)))]
pub(super) async fn renew_lease(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(id)): Controlled<Job>,
    Body(renewal, _): Body<LeaseRenewal>,
) -> Result<Json<JobView>, ApiError> {
    renewal.check()?;
    // It is not waited for by the journal, since the next renewal says it all again.
    let renew = move |master: &mut Master| master.renew_lease(&user, id, renewal).and_then(|()| master.job(&user, id));
    Ok(Json(master.call(renew).await??))
}

/// Give a job's lease back, which stops its tasks and ends it as a success
#[utoipa::path(delete, path = "/v1/jobs/{id}/lease", operation_id = "release_lease", params(Job, WaitParams),
    responses((status = OK, body = JobView)))]
pub(super) async fn release_lease(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(id)): Controlled<Job>,
    Params(params): Params<WaitParams>,
) -> Result<Json<JobView>, ApiError> {
    let wait = params.duration()?;
    let changes = master.saved_change(move |master| master.release_lease(id)).await?;
    view_once_ended(&master, user, id, changes, wait).await
}

/// List jobs, newest first
#[utoipa::path(get, path = "/v1/jobs", operation_id = "list_jobs", params(ListParams),
    responses((status = OK, body = JobList)))]
pub(super) async fn list(
    State(master): State<Handle>,
    user: User,
    Params(params): Params<ListParams>,
) -> Result<Json<JobList>, ApiError> {
    let ListParams { state, queue, user: owner, tag, cursor, limit } = params;
    let (filter, limit) = (JobFilter { state, queue, user: owner, tag }, limit.unwrap_or(100).clamp(1, MAX_PAGE));
    Ok(Json(master.call(move |master| master.jobs(&user, &filter, cursor, limit)).await?))
}

/// List a job's tasks and their attempts
#[utoipa::path(get, path = "/v1/jobs/{id}/tasks", operation_id = "list_tasks", params(Job, TaskParams),
    responses((status = OK, body = TaskList)))]
pub(super) async fn tasks(
    State(master): State<Handle>,
    Job(id): Job,
    Params(params): Params<TaskParams>,
) -> Result<Json<TaskList>, ApiError> {
    let limit = params.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
    Ok(Json(master.call(move |master| master.tasks(id, params.cursor.unwrap_or(0), limit)).await??))
}

/// The job when it ends, or as it is when the time is up.
async fn view_once_ended(
    master: &Handle,
    user: User,
    id: JobId,
    mut changes: watch::Receiver<Changes>,
    wait: Duration,
) -> Result<Json<JobView>, ApiError> {
    if !wait.is_zero() {
        drop(tokio::time::timeout(wait, changes.wait_for(|changes| changes.ended)).await);
    }
    Ok(Json(master.call(move |master| master.job(&user, id)).await??))
}
