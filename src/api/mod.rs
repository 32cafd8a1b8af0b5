//! The HTTP API. Routes under `/v1` and `/ws/v1` are the contract; those under `/internal` serve only the CLI and the page.

mod auth;
mod extract;
mod files;
mod jobs;
mod log_page;
mod logs;
mod messages;
mod metered;
mod metrics;
mod openapi;
mod page;
mod peers;
mod pool;
mod problem;
mod server;
mod spool;
mod task;
mod tokens;
mod unread;
mod view;
mod yarn;

use std::time::Duration;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{from_fn, from_fn_with_state, map_request};
use axum::routing::{get, post};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::problem::ApiError;
pub(crate) use self::server::serve;
use crate::master::Handle;

/// For a request's head, and so for a connection that sits idle; again for its body; and for a reply that is not taken.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);

const STOP_PATH: &str = "/internal/stop";

/// The routes that `/openapi.json` describes.
fn described_routes() -> OpenApiRouter<Handle> {
    OpenApiRouter::new()
        .routes(routes!(jobs::list, jobs::submit))
        .routes(routes!(jobs::show, jobs::change, jobs::kill))
        .routes(routes!(jobs::tasks))
        .routes(routes!(jobs::renew_lease, jobs::release_lease))
        .routes(routes!(messages::exchange))
        .routes(routes!(jobs::await_status))
        .routes(routes!(task::publish))
        .routes(routes!(task::book))
        .routes(routes!(task::news))
        .routes(routes!(task::start))
        .routes(routes!(logs::of_attempt))
        .routes(routes!(files::exists, files::store))
        .routes(routes!(pool::show))
        .routes(routes!(pool::queues))
        .routes(routes!(pool::workers))
        .routes(routes!(pool::timeline))
        .routes(routes!(pool::usage))
        .routes(routes!(metrics::scrape))
}

fn router(master: Handle) -> Router {
    let open = page::routes().route("/healthz", get(async || "ok\n")).route("/openapi.json", get(openapi::document));
    let for_admins = Router::new()
        .route("/internal/settings", get(pool::sources).put(pool::reload))
        .route("/internal/keep", post(pool::keep))
        .route(STOP_PATH, post(pool::stop))
        .route("/internal/resume", post(pool::resume))
        .route("/internal/drain", post(pool::drain))
        .route("/internal/upgrade", get(pool::build).put(pool::upgrade))
        .route("/internal/tokens", get(tokens::list).post(tokens::create))
        .route("/internal/tokens/revoke", post(tokens::revoke))
        .route("/internal/delegation", post(tokens::renew))
        .route_layer(map_request(auth::admit_only_admins));
    Router::from(described_routes())
        .merge(yarn::routes())
        .route("/internal/jobs/{id}/output", get(logs::of_job))
        .route("/internal/jobs/{id}/log-page", get(log_page::read))
        .route("/internal/jobs/{id}/retry", post(jobs::retry))
        // An amended retry has its own route, since an earlier release would ignore a body on the route above.
        .route("/internal/jobs/{id}/amended-retry", post(jobs::retry_amended))
        .merge(for_admins)
        .fallback(async |uri: Uri| ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path())))
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(master.clone(), auth::authenticate))
        .layer(from_fn(yarn::with_hadoops_errors))
        .merge(open.method_not_allowed_fallback(wrong_method))
        .with_state(master)
}

/// The routes for a client that speaks plain HTTP to a pool that has TLS.
fn router_without_tls(master: Handle) -> Router {
    let problem =
        format!("this pool takes only TLS, at {}; `mitten pool env` prints what is needed", master.identity().url);
    page::signposts().fallback(async || ApiError::new(StatusCode::BAD_REQUEST, problem)).with_state(master)
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
}
