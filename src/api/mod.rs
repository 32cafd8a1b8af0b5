//! The HTTP API. Routes under `/v1` and `/ws/v1` are the contract; those under `/internal` serve only the CLI.

mod extract;
mod files;
mod jobs;
mod logs;
mod metrics;
mod openapi;
mod page;
mod pool;
mod problem;
mod server;
mod yarn;

use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::middleware::{from_fn, map_request_with_state};
use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::problem::ApiError;
pub(crate) use self::server::serve;
use crate::master::Handle;

/// For a request's head, and so for a connection that sits idle; and again for its body.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);

/// The routes that `/openapi.json` describes.
fn described_routes() -> OpenApiRouter<Handle> {
    OpenApiRouter::new()
        .routes(routes!(jobs::list, jobs::submit))
        .routes(routes!(jobs::show, jobs::change, jobs::kill))
        .routes(routes!(jobs::tasks))
        .routes(routes!(logs::of_attempt))
        .routes(routes!(files::exists, files::store))
        .routes(routes!(pool::show))
        .routes(routes!(pool::queues))
        .routes(routes!(pool::workers))
        .routes(routes!(pool::timeline))
        .routes(routes!(metrics::scrape))
}

fn router(master: Handle) -> Router {
    let open = page::routes().route("/healthz", get(async || "ok\n")).route("/openapi.json", get(openapi::document));
    Router::from(described_routes())
        .merge(yarn::routes())
        .route("/internal/jobs/{id}/output", get(logs::of_job))
        .route("/internal/jobs/{id}/retry", post(jobs::retry))
        .route("/internal/settings", get(pool::sources).put(pool::reload))
        .route("/internal/keep", post(pool::keep))
        .route("/internal/stop", post(pool::stop))
        .fallback(async |uri: Uri| ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path())))
        .method_not_allowed_fallback(wrong_method)
        .layer(map_request_with_state(master.clone(), authenticate))
        .layer(from_fn(yarn::with_hadoops_errors))
        .merge(open.method_not_allowed_fallback(wrong_method))
        .with_state(master)
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
}

async fn authenticate(State(master): State<Handle>, request: Request) -> Result<Request, ApiError> {
    let problem = match presented_token(request.headers()) {
        Some(token) if master.identity.token.matches(&token) => return Ok(request),
        Some(_) => "the token is not this pool's; `mitten pool env` prints the right one",
        None => "send the header `Authorization: Bearer TOKEN`; `mitten pool env` prints the token",
    };
    Err(ApiError::new(StatusCode::UNAUTHORIZED, problem))
}

/// A bearer token, or the password of Basic authentication.
fn presented_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
        return pair.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().into())
}
