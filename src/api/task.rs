//! What a task can ask with its own token: to publish its job's status and, as a leader, to book and fill rooms.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use tokio::time::{Instant, timeout, timeout_at};

use super::extract::{Body, Params};
use super::jobs::WaitParams;
use super::problem::ApiError;
use super::view;
use crate::master::{Handle, Rejection};
use crate::model::{Booking, JobView, KnownRooms, RoomNews, RoomStart, RoomStarted, Status, TaskCaller, User};

/// An order for a worker that is out of touch is dropped, so the leader is then told to try again.
const START_PATIENCE: Duration = Duration::from_secs(2);

/// Publish the status of the calling task's job
#[utoipa::path(put, path = "/v1/task/status", operation_id = "publish_status", request_body = Status,
    responses((status = OK, body = JobView)))]
pub(super) async fn publish(
    State(master): State<Handle>,
    user: User,
    caller: TaskCaller,
    Body(status): Body<Status>,
) -> Result<Response, ApiError> {
    status.check()?;
    master.change(move |core| core.publish(caller, status)).await?;
    view::json(&master, move |views| views.job(&user, caller.job)).await
}

/// Say which rooms the calling leader wants, and give some back
#[utoipa::path(put, path = "/v1/task/rooms", operation_id = "book_rooms", request_body = Booking,
    responses((status = OK, body = JobView)))]
pub(super) async fn book(
    State(master): State<Handle>,
    user: User,
    caller: TaskCaller,
    Body(booking): Body<Booking>,
) -> Result<Response, ApiError> {
    booking.check()?;
    // The journal is not waited for, since the next booking says it all again.
    master.call(move |core| core.book_rooms(caller, booking)).await??;
    view::json(&master, move |views| views.job(&user, caller.job)).await
}

/// Wait for rooms to be granted or to end
#[utoipa::path(post, path = "/v1/task/rooms/news", operation_id = "await_rooms", params(WaitParams),
    request_body = KnownRooms, responses((status = OK, body = RoomNews)))]
pub(super) async fn news(
    State(master): State<Handle>,
    caller: TaskCaller,
    Params(params): Params<WaitParams>,
    Body(known): Body<KnownRooms>,
) -> Result<Json<RoomNews>, ApiError> {
    known.check()?;
    let (known, until) = (Arc::new(known), Instant::now() + params.duration()?);
    let mut changes = master.follow(caller.job).await?;
    loop {
        let (asked, moves) = (known.clone(), changes.borrow_and_update().moves);
        let news = master.ask(move |views| views.room_news(caller, &asked)).await??;
        if !news.rooms.is_empty() {
            // A room that the next master did not know of would be stopped as a stray.
            master.change(|_| Ok(())).await?;
            return Ok(Json(news));
        }
        let waiting = changes.wait_for(|changes| changes.moves != moves || changes.is_cut_short);
        if !matches!(timeout_at(until, waiting).await, Ok(Ok(changes)) if changes.moves != moves) {
            return Ok(Json(news));
        }
    }
}

/// Start a command in a room
#[utoipa::path(post, path = "/v1/task/rooms/start", operation_id = "start_in_room", request_body = RoomStart,
    responses((status = OK, body = RoomStarted)))]
pub(super) async fn start(
    State(master): State<Handle>,
    caller: TaskCaller,
    Body(start): Body<RoomStart>,
) -> Result<Json<RoomStarted>, ApiError> {
    let (start, mut changes) = (start.checked()?, master.follow(caller.job).await?);
    let room = start.0.clone();
    master.call(move |core| core.start_in_room(caller, &start)).await??;
    let taken = async {
        loop {
            let room = room.clone();
            if let Some(started) = master.call(move |core| core.outcome_of_start(caller, &room)).await?? {
                return Ok(started);
            }
            changes.changed().await.map_err(|_| Rejection::Stopping)?;
        }
    };
    let silent = |_| Rejection::Unavailable("the room's worker has not taken the command yet".into());
    Ok(Json(timeout(START_PATIENCE, taken).await.map_err(silent).flatten()?))
}
