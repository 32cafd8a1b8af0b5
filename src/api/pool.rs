//! The pool itself: its state, queues and workers, reloading and stopping.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;

use super::extract::{Body, Params};
use super::problem::ApiError;
use super::view;
use crate::master::Handle;
use crate::model::{PoolView, QueueList, SpanFilter, SpanList, User, WorkerList};
use crate::settings::{Deployed, Sources};

#[derive(Deserialize)]
pub(super) struct StopParams {
    now: bool,
}

/// Show the pool
#[utoipa::path(get, path = "/v1/pool", operation_id = "show_pool", responses((status = OK, body = PoolView)))]
pub(super) async fn show(State(master): State<Handle>, user: User) -> Result<Json<PoolView>, ApiError> {
    Ok(Json(PoolView { caller: Some(user.name), ..master.pool().await? }))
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
