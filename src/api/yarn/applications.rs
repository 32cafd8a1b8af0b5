//! The routes under `/apps`.

use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tokio::sync::Semaphore;

use super::BASE;
use super::filter::{Filter, Query};
use super::form::{Document, Form};
use super::report::{self, states_of};
use super::submission::{Context, Field, renamed};
use crate::api::auth::Controlled;
use crate::api::extract::Params;
use crate::api::problem::ApiError;
use crate::api::view;
use crate::master::{Handle, Rejection, Submission, aside};
use crate::model::{FieldError, Job, JobChange, JobId, JobKind, JobView, Refusal, User};

/// A list is read off the master in parts of this size, so that jobs are placed in between.
const JOBS_AT_ONCE: usize = 200;
/// A list of applications has no pages and may be as large as the history, so only one is made at a time.
static LISTS: Semaphore = Semaphore::const_new(1);
const MAX_DIAGNOSTICS_LETTERS: usize = 1000;

/// The `{id}` of a route.
pub(super) struct Application(JobId);

impl AsRef<JobId> for Application {
    fn as_ref(&self) -> &JobId {
        &self.0
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Application {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let id = Path::<String>::from_request_parts(parts, state).await.map(|Path(id)| id).unwrap_or_default();
        JobId::of_application(&id).map(Self).ok_or_else(|| match id.starts_with("application_") {
            true => Rejection::no_such_job(&id).into(),
            false => ApiError::new(StatusCode::BAD_REQUEST, format!("{id:?} is not an application's id")),
        })
    }
}

pub(super) async fn reserve(State(master): State<Handle>, form: Form) -> Result<Response, ApiError> {
    let (id, pool) = (master.reserve_id().await?, master.pool().await?);
    let largest = pool.profiles.first().map(|profile| report::resources(profile.size));
    Ok(form
        .bare("NewApplication", json!({"application-id": id.as_application(), "maximum-resource-capability": largest})))
}

/// YARN takes an application with a wrong queue or file, which then fails. A script that goes on to poll
/// would otherwise never see an end.
pub(super) async fn submit(
    State(master): State<Handle>,
    user: User,
    Document(body): Document,
) -> Result<Response, ApiError> {
    let Context { id, kind, spec, timestamps } = Context::read(&body)?;
    let job = Job { kind: JobKind::Application { kind }, ..Job::of_valid(spec) };
    master.submit_application((id, Submission::new(user, job, None)), timestamps, renamed).await?;
    let location = format!("{}{BASE}/apps/{}", master.identity().url, id.as_application());
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, location)]).into_response())
}

pub(super) async fn list(
    State(master): State<Handle>,
    user: User,
    form: Form,
    Params(query): Params<Query>,
) -> Result<Response, ApiError> {
    let (pool, queues, _turn) =
        (master.pool().await?, master.ask(|views| views.queues()).await?, LISTS.acquire().await);
    let (filter, mut found, mut cursor) = (Filter::read(&query, &queues)?, Vec::new(), Some(JobId(u64::MAX)));
    while let Some(first) = cursor.filter(|_| found.len() < filter.limit) {
        let user = user.clone();
        let part;
        (part, cursor) = master.ask(move |views| views.reports_from(&user, first, JOBS_AT_ONCE)).await?;
        found.extend(part.into_iter().filter(|report| filter.admits(report)));
    }
    let writing = aside(async move {
        let reports = found.into_iter().take(filter.limit);
        form.list("apps", "app", reports.map(|it| report::application(&it, &pool.url, pool.started_at.millis())))
    });
    Ok(writing.await.map_err(Rejection::from)?)
}

pub(super) async fn show(
    State(master): State<Handle>,
    user: User,
    form: Form,
    Application(id): Application,
) -> Result<Response, ApiError> {
    let (url, started) = (&master.identity().url, master.identity().started_at.millis());
    let write = |report| form.wrapped("app", report::application(&report, url, started));
    view::render(&master, move |views| views.report(&user, id), write).await
}

pub(super) async fn attempts(
    State(master): State<Handle>,
    user: User,
    form: Form,
    Application(id): Application,
) -> Result<Response, ApiError> {
    let attempts = view::render(&master, move |views| views.report(&user, id), |report| report.attempts).await?;
    Ok(form.list(
        "appAttempts",
        "appAttempt",
        attempts.iter().map(|it| report::attempt(id, it, &master.identity().url)),
    ))
}

pub(super) async fn state(
    State(master): State<Handle>,
    user: User,
    form: Form,
    Application(id): Application,
) -> Result<Response, ApiError> {
    Ok(form.bare("appstate", json!({"state": states_of(job(&master, user, id).await?.state).0})))
}

pub(super) async fn kill(
    State(master): State<Handle>,
    user: User,
    form: Form,
    Controlled(Application(id)): Controlled<Application>,
    Document(body): Document,
) -> Result<Response, ApiError> {
    let (wanted, now) = (Field::at(&body, "state").required()?, job(&master, user.clone(), id).await?.state);
    if wanted == states_of(now).0 || (wanted == "KILLED" && now.has_ended()) {
        return state(State(master), user, form, Application(id)).await;
    }
    if wanted != "KILLED" {
        return Err(FieldError::new("state", "only KILLED can be asked for").into());
    }
    let reason = Field::at(&body, "diagnostics").text()?.map(|it| it.chars().take(MAX_DIAGNOSTICS_LETTERS).collect());
    master.change(move |core| core.kill(id, reason)).await?;
    let location = format!("{}{BASE}/apps/{}/state", master.identity().url, id.as_application());
    let reply = form.bare("appstate", json!({"state": "KILLING"}));
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, location)], reply).into_response())
}

pub(super) async fn priority(
    State(master): State<Handle>,
    user: User,
    form: Form,
    Application(id): Application,
) -> Result<Response, ApiError> {
    Ok(form.bare("applicationpriority", json!({"priority": job(&master, user, id).await?.priority})))
}

/// It is no error if the application has ended.
pub(super) async fn reprioritise(
    State(master): State<Handle>,
    user: User,
    form: Form,
    Controlled(Application(id)): Controlled<Application>,
    Document(body): Document,
) -> Result<Response, ApiError> {
    let field = Field::at(&body, "priority");
    let change = JobChange { priority: Some(field.parse()?.ok_or_else(|| field.missing())?), queue: None };
    match master.change(move |core| core.change(id, &change)).await {
        Ok(()) | Err(Rejection::Refused(Refusal::Conflict(_))) => {
            priority(State(master), user, form, Application(id)).await
        }
        Err(other) => Err(other.into()),
    }
}

pub(super) async fn queue(
    State(master): State<Handle>,
    user: User,
    form: Form,
    Application(id): Application,
) -> Result<Response, ApiError> {
    Ok(form.bare("appqueue", json!({"queue": job(&master, user, id).await?.queue})))
}

pub(super) async fn relocate(
    State(master): State<Handle>,
    user: User,
    form: Form,
    Controlled(Application(id)): Controlled<Application>,
    Document(body): Document,
) -> Result<Response, ApiError> {
    let change = JobChange { priority: None, queue: Some(Field::at(&body, "queue").required()?) };
    master.change(move |core| core.change(id, &change)).await?;
    queue(State(master), user, form, Application(id)).await
}

async fn job(master: &Handle, user: User, id: JobId) -> Result<JobView, ApiError> {
    view::render(master, move |views| views.job(&user, id), |job| job).await
}
