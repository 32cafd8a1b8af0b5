//! The web page's files. They hold nothing of the pool: the page asks for a token, and calls the API with it.

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::{Html, IntoResponse};
use axum::routing::get;

use crate::master::Handle;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 17] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/page/main.js", SCRIPT, include_str!("main.js")),
    ("/page/api.js", SCRIPT, include_str!("api.js")),
    ("/page/dom.js", SCRIPT, include_str!("dom.js")),
    ("/page/words.js", SCRIPT, include_str!("words.js")),
    ("/page/queues.js", SCRIPT, include_str!("queues.js")),
    ("/page/jobs.js", SCRIPT, include_str!("jobs.js")),
    ("/page/job.js", SCRIPT, include_str!("job.js")),
    ("/page/facts.js", SCRIPT, include_str!("facts.js")),
    ("/page/actions.js", SCRIPT, include_str!("actions.js")),
    ("/page/log.js", SCRIPT, include_str!("log.js")),
    ("/page/place.js", SCRIPT, include_str!("place.js")),
    ("/page/usage.js", SCRIPT, include_str!("usage.js")),
    ("/page/workers.js", SCRIPT, include_str!("workers.js")),
    ("/page/timeline.js", SCRIPT, include_str!("timeline.js")),
    ("/page/chart.js", SCRIPT, include_str!("chart.js")),
];
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) fn routes() -> Router<Handle> {
    FILES.into_iter().fold(signposts(), |router, (path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}

pub(super) fn signposts() -> Router<Handle> {
    Router::new().route("/cluster", get(signpost)).route("/cluster/", get(signpost))
}

/// What YARN's clients probe, and what the tracking link leads to. The ResourceManager's proxy drops the
/// token's header, and every application's page shares its origin, so the browser is sent on to the master.
async fn signpost(State(master): State<Handle>) -> impl IntoResponse {
    let url = quick_xml::escape::escape(&master.identity().url);
    Html(format!(
        "<!doctype html><title>Mitten</title><meta http-equiv=\"refresh\" content=\"0;url={url}/\">\
         <p>This pool's page is at <a href=\"{url}/\">{url}/</a>.\n"
    ))
}
