//! The pool itself: its state, queues, workers and usage, and what its admins do to it.

use axum::Json;
use axum::extract::{Request, State};
use axum::response::Response;
use bytes::Bytes;
use serde::Deserialize;

use super::extract::{Body, Params, parse_body};
use super::problem::ApiError;
use super::view;
use crate::master::Handle;
use crate::model::{
    Build, Drain, PoolView, QueueList, SpanFilter, SpanList, UsageFilter, UsageReport, User, WorkerList,
};
use crate::settings::{Deployed, Sources};

const MAX_BINARY_BYTES: usize = 256 << 20;

#[derive(Deserialize)]
pub(super) struct StopParams {
    now: bool,
}

/// Show the pool
#[utoipa::path(get, path = "/v1/pool", operation_id = "show_pool", responses((status = OK, body = PoolView)))]
pub(super) async fn show(State(master): State<Handle>, user: User) -> Result<Json<PoolView>, ApiError> {
    let view = master.pool().await?;
    Ok(Json(PoolView { overrides: view.overrides.filter(|_| user.is_admin), caller: Some(user.name), ..view }))
}

/// List the queues, each parent before its children
#[utoipa::path(get, path = "/v1/queues", operation_id = "list_queues", responses((status = OK, body = QueueList)))]
pub(super) async fn queues(State(master): State<Handle>) -> Result<Response, ApiError> {
    view::json(&master, |views| Ok(QueueList { queues: views.queues(), next: None })).await
}

/// List the workers
#[utoipa::path(get, path = "/v1/workers", operation_id = "list_workers", responses((status = OK, body = WorkerList)))]
pub(super) async fn workers(State(master): State<Handle>) -> Result<Response, ApiError> {
    view::json(&master, |views| Ok(WorkerList { workers: views.workers(), next: None })).await
}

/// List which job was on which worker when, the newest job first
#[utoipa::path(get, path = "/v1/timeline", operation_id = "list_spans", params(SpanFilter),
    responses((status = OK, body = SpanList)))]
pub(super) async fn timeline(
    State(master): State<Handle>,
    Params(filter): Params<SpanFilter>,
) -> Result<Response, ApiError> {
    let limit = filter.limit.unwrap_or(1000).clamp(1, 10_000);
    view::json(&master, move |views| Ok(views.timeline(&filter, limit))).await
}

/// Sum what users, queues or tags have used
#[utoipa::path(get, path = "/v1/usage", operation_id = "show_usage", params(UsageFilter),
    responses((status = OK, body = UsageReport)))]
pub(super) async fn usage(
    State(master): State<Handle>,
    Params(filter): Params<UsageFilter>,
) -> Result<Response, ApiError> {
    view::json(&master, move |views| Ok(views.usage(&filter))).await
}

pub(super) async fn sources(State(master): State<Handle>) -> Result<Json<Sources>, ApiError> {
    Ok(Json(master.sources().await?))
}

pub(super) async fn reload(
    State(master): State<Handle>,
    Body(deployed): Body<Deployed>,
) -> Result<Json<Vec<String>>, ApiError> {
    Ok(Json(master.reload(deployed).await?))
}

pub(super) async fn keep(State(master): State<Handle>) -> Result<(), ApiError> {
    Ok(master.call(|core| core.keep_running()).await?)
}

/// Answers once the pool has stopped.
pub(super) async fn stop(State(master): State<Handle>, Params(params): Params<StopParams>) -> Result<(), ApiError> {
    Ok(master.stop(params.now).await?)
}

pub(super) async fn resume(State(master): State<Handle>) -> Result<Json<PoolView>, ApiError> {
    master.change(|core| core.resume()).await?;
    Ok(Json(master.pool().await?))
}

/// Answers with the ids of the workers that the drain concerns.
pub(super) async fn drain(
    State(master): State<Handle>,
    Body(drain): Body<Drain>,
) -> Result<Json<Vec<String>>, ApiError> {
    Ok(Json(master.change(move |core| core.drain(&drain)).await?))
}

pub(super) async fn build(State(master): State<Handle>) -> Result<Json<Build>, ApiError> {
    Ok(Json(master.build().await?))
}

/// The body is a new binary. The answer comes once the master has begun to make way for it.
pub(super) async fn upgrade(State(master): State<Handle>, request: Request) -> Result<(), ApiError> {
    let binary = parse_body(request, MAX_BINARY_BYTES, |bytes| Ok(Bytes::copy_from_slice(bytes))).await?;
    Ok(master.offer(binary).await?)
}
