//! Submitting, listing, changing and killing jobs.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tokio::sync::watch;
use utoipa::IntoParams;

use super::auth::Controlled;
use super::extract::{Body, Job, MAX_BODY_BYTES, Params, SMALL_BYTES, parse_body};
use super::peers::Peer;
use super::problem::ApiError;
use super::view;
use crate::master::{Changes, Handle, JobFilter, Rejection, Submission};
use crate::model::{self, FieldError, JobChange, JobId, JobList, JobSpec, JobView, LeaseRenewal, TaskList};
use crate::model::{ASK_AGAIN_HEADER, User, from_json};

const MAX_PAGE: usize = 1000;
const MAX_WAIT: Duration = Duration::from_secs(24 * 3600);
const MAX_KEY_BYTES: usize = 256;
/// How long a kill waits for the job to end. It is longer than a task may take to heed SIGTERM.
const KILL_WAIT: Duration = Duration::from_secs(5);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct WaitParams {
    /// The longest time to wait, in seconds.
    #[param(minimum = 0)]
    pub(super) wait: Option<f64>,
}

impl WaitParams {
    pub(super) fn duration(&self) -> Result<Duration, ApiError> {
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
    /// A part of the name or of the id, in either case.
    search: Option<String>,
    cursor: Option<JobId>,
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct TaskParams {
    state: Option<model::State>,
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
    peer: Peer,
    request: Request,
) -> Result<Response, ApiError> {
    let key = idempotency_key(&master, &user, request.headers());
    let parse = |bytes: &[u8]| {
        let mut spec = from_json::<JobSpec>(bytes)?;
        let (id, named) = (spec.id, spec.user.take());
        let job = model::Job::try_from(spec)?;
        Ok((job.weight(), job, id, named))
    };
    let ((weight, job, reserved_id, named), wait) =
        (parse_body(request, MAX_BODY_BYTES, parse).await?, params.duration()?);
    // Looking up its files may take long.
    let held = (weight > SMALL_BYTES).then(|| peer.reserve(weight)).transpose()?;
    let submission = Submission::new(user.acting_for(named).map_err(Rejection::from)?, job, key?);
    let accepted = master.submit(Submission { reserved_id, ..submission }).await?;
    drop(held);
    created(&master, user, accepted, wait).await
}

pub(super) async fn retry(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(id)): Controlled<Job>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let accepted = master.retry(user.clone(), id, None, idempotency_key(&master, &user, &headers)?).await?;
    created(&master, user, accepted, Duration::ZERO).await
}

pub(super) async fn retry_amended(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(id)): Controlled<Job>,
    headers: HeaderMap,
    Body(changes): Body<JobSpec>,
) -> Result<Response, ApiError> {
    let (amendment, key) = (Some(changes.try_into()?), idempotency_key(&master, &user, &headers)?);
    created(&master, user.clone(), master.retry(user, id, amendment, key).await?, Duration::ZERO).await
}

/// Each user's keys are their own, since no header has a line break. The owner's hold under any name.
fn idempotency_key(master: &Handle, user: &User, headers: &HeaderMap) -> Result<Option<String>, FieldError> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    let key = key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    let key = key
        .ok_or_else(|| FieldError::new("Idempotency-Key", format!("must be 1 to {MAX_KEY_BYTES} ASCII characters")))?;
    Ok(Some(if user.name == master.identity().owner { key.into() } else { format!("{}\n{key}", user.name) }))
}

async fn created(
    master: &Handle,
    user: User,
    (id, changes): (JobId, watch::Receiver<Changes>),
    wait: Duration,
) -> Result<Response, ApiError> {
    let job = view_once_ended(master, user, id, changes, wait).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/v1/jobs/{id}"))], job).into_response())
}

/// Show a job
#[utoipa::path(get, path = "/v1/jobs/{id}", operation_id = "show_job", params(Job, WaitParams),
    responses((status = OK, body = JobView)))]
pub(super) async fn show(
    State(master): State<Handle>,
    user: User,
    Job(id): Job,
    Params(params): Params<WaitParams>,
) -> Result<Response, ApiError> {
    let changes = master.follow(id).await?;
    view_once_ended(&master, user, id, changes, params.duration()?).await
}

/// Show a job once it has a status, or has ended
#[utoipa::path(get, path = "/v1/jobs/{id}/status", operation_id = "await_status", params(Job, WaitParams),
    responses((status = OK, body = JobView)))]
pub(super) async fn await_status(
    State(master): State<Handle>,
    user: User,
    Job(id): Job,
    Params(params): Params<WaitParams>,
) -> Result<Response, ApiError> {
    let changes = master.follow(id).await?;
    view_once(|it| it.has_status || it.ended, (&master, user), (id, changes), params.duration()?).await
}

/// Reprioritise or move a job
#[utoipa::path(patch, path = "/v1/jobs/{id}", operation_id = "change_job", params(Job), request_body = JobChange,
    responses((status = OK, body = JobView)))]
pub(super) async fn change(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(id)): Controlled<Job>,
    Body(change): Body<JobChange>,
) -> Result<Response, ApiError> {
    if change.priority.is_none() && change.queue.is_none() {
        return Err(FieldError::new("the body", "must have `priority` or `queue`").into());
    }
    master.change(move |core| core.change(id, &change)).await?;
    view::json(&master, move |views| views.job(&user, id)).await
}

/// Kill a job, keeping its record
#[utoipa::path(delete, path = "/v1/jobs/{id}", operation_id = "kill_job", params(Job),
    responses((status = OK, body = JobView)))]
pub(super) async fn kill(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(id)): Controlled<Job>,
) -> Result<Response, ApiError> {
    let changes = master.follow(id).await?;
    master.change(move |core| core.kill(id, None)).await?;
    view_once_ended(&master, user, id, changes, KILL_WAIT).await
}

/// Renew a job's lease, and say which tasks it wants, or that its work has failed
#[utoipa::path(put, path = "/v1/jobs/{id}/lease", operation_id = "renew_lease", params(Job),
    request_body = LeaseRenewal, responses((status = OK, body = JobView)))]
pub(super) async fn renew_lease(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(id)): Controlled<Job>,
    Body(renewal): Body<LeaseRenewal>,
) -> Result<Response, ApiError> {
    renewal.check()?;
    let renewer = user.clone();
    if renewal.failure.is_some() {
        master.change(move |core| core.renew_lease(&renewer, id, renewal)).await?;
    } else {
        // The journal is not waited for, since the next renewal says it all again.
        master.call(move |core| core.renew_lease(&renewer, id, renewal)).await??;
    }
    view::json(&master, move |views| views.job(&user, id)).await
}

/// Give a job's lease back, which stops its tasks and ends it as a success
#[utoipa::path(delete, path = "/v1/jobs/{id}/lease", operation_id = "release_lease", params(Job, WaitParams),
    responses((status = OK, body = JobView)))]
pub(super) async fn release_lease(
    State(master): State<Handle>,
    user: User,
    Controlled(Job(id)): Controlled<Job>,
    Params(params): Params<WaitParams>,
) -> Result<Response, ApiError> {
    let wait = params.duration()?;
    let changes = master.follow(id).await?;
    master.change(move |core| core.release_lease(id)).await?;
    view_once_ended(&master, user, id, changes, wait).await
}

/// List jobs, newest first
#[utoipa::path(get, path = "/v1/jobs", operation_id = "list_jobs", params(ListParams),
    responses((status = OK, body = JobList)))]
pub(super) async fn list(
    State(master): State<Handle>,
    user: User,
    Params(params): Params<ListParams>,
) -> Result<Response, ApiError> {
    let ListParams { state, queue, user: owner, tag, search, cursor, limit } = params;
    let (filter, limit) =
        (JobFilter { state, queue, user: owner, tag, search }, limit.unwrap_or(100).clamp(1, MAX_PAGE));
    view::json(&master, move |views| Ok(views.jobs(&user, &filter, cursor, limit))).await
}

/// List a job's tasks and their attempts
#[utoipa::path(get, path = "/v1/jobs/{id}/tasks", operation_id = "list_tasks", params(Job, TaskParams),
    responses((status = OK, body = TaskList)))]
pub(super) async fn tasks(
    State(master): State<Handle>,
    user: User,
    Job(id): Job,
    Params(params): Params<TaskParams>,
) -> Result<Response, ApiError> {
    let limit = params.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
    view::json(&master, move |views| views.tasks((&user, id), params.state, params.cursor.unwrap_or(0), limit)).await
}

async fn view_once_ended(
    master: &Handle,
    user: User,
    id: JobId,
    changes: watch::Receiver<Changes>,
    wait: Duration,
) -> Result<Response, ApiError> {
    view_once(|changes| changes.ended, (master, user), (id, changes), wait).await
}

/// Returns the job once it `is_ready`, or as it is when the time is up or the master is upgraded.
async fn view_once(
    is_ready: impl Fn(&Changes) -> bool,
    (master, user): (&Handle, User),
    (id, mut changes): (JobId, watch::Receiver<Changes>),
    wait: Duration,
) -> Result<Response, ApiError> {
    let mut is_early = false;
    if !wait.is_zero() {
        let waiting = changes.wait_for(|changes| is_ready(changes) || changes.is_cut_short);
        is_early = matches!(tokio::time::timeout(wait, waiting).await, Ok(Ok(changes)) if !is_ready(&changes));
    }
    let view = view::json(master, move |views| views.job(&user, id)).await?;
    Ok(if is_early { ([(ASK_AGAIN_HEADER, "true")], view).into_response() } else { view })
}
