//! One request, sent again and again until some master has answered it.
//!
//! Every route is safe to repeat once a submission has an idempotency key, so a submission that has none is given one.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{self, HeaderName};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use url::form_urlencoded;

use super::masters::Master;
use super::payload::Payload;
use super::{Failure, Gateway, logs};
use crate::log::root_cause;
use crate::model::{ASK_AGAIN_HEADER, Problem, Secret};
use crate::retry::poll_pause;

const KEY_HEADER: HeaderName = HeaderName::from_static("idempotency-key");
/// These headers are about one connection, and not about the request or its reply.
const OF_ONE_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "transfer-encoding",
    "te",
    "trailer",
    "upgrade",
    "host",
    "expect",
    "proxy-authorization",
];
/// A try that lasted this long was with a master that served, so its failure begins a new outage.
pub(super) const LONG_WELL: Duration = Duration::from_secs(20);

pub(super) struct Relay {
    gateway: Arc<Gateway>,
    head: Parts,
    payload: Payload,
    is_secure: bool,
    received_at: Instant,
    /// Parameters of the query that take the place of the caller's.
    pub(super) changes: Vec<(&'static str, String)>,
}

pub(super) enum Reply {
    Whole(Response),
    /// A body with no length, which is read as it comes until its master is `lost`.
    Stream {
        response: reqwest::Response,
        lost: CancellationToken,
    },
}

impl Relay {
    pub(super) async fn new(gateway: Arc<Gateway>, request: Request<Body>, is_secure: bool) -> Result<Self, Failure> {
        let (mut head, body) = request.into_parts();
        if !head.uri.path().starts_with('/') {
            return Err(Failure(StatusCode::BAD_REQUEST, "the path must begin with a slash".into()));
        }
        drop_those_of_one_hop(&mut head.headers);
        if head.method == Method::POST && !head.headers.contains_key(KEY_HEADER) {
            let key = Secret::generate().ok().and_then(|key| HeaderValue::from_str(key.expose()).ok());
            head.headers.insert(KEY_HEADER, key.ok_or_else(|| unavailable("no key can be made".into()))?);
        }
        let payload = Payload::read(body).await?;
        Ok(Self { gateway, head, payload, is_secure, received_at: Instant::now(), changes: Vec::new() })
    }

    pub(super) async fn run(mut self) -> Result<Response, Failure> {
        let (mut response, lost) = match self.exchange().await? {
            Reply::Whole(response) => return Ok(response),
            Reply::Stream { response, lost } => (response, lost),
        };
        let (status, mut headers) = (response.status(), response.headers_mut().clone());
        drop_those_of_one_hop(&mut headers);
        let is_log = self.head.uri.path().ends_with("/logs");
        Ok((status, headers, logs::follow(response, lost, is_log.then_some(self))).into_response())
    }

    /// The value that the caller gave a parameter of the query.
    pub(super) fn parameter(&self, name: &str) -> Option<String> {
        self.parameters().find(|(other, _)| other == name).map(|(_, value)| value.into_owned())
    }

    pub(super) async fn exchange(&mut self) -> Result<Reply, Failure> {
        let (patience, mut since) = (self.gateway.patience, Instant::now());
        loop {
            let master = self.gateway.masters.current(since + patience).await.map_err(|cause| self.give_up(&cause))?;
            if !self.is_secure && self.gateway.tls.get().is_some() {
                return Err(Failure(StatusCode::BAD_REQUEST, "this gateway takes only TLS: use https".into()));
            }
            let asked_at = Instant::now();
            let outcome = master.lost.run_until_cancelled(self.try_once(&master)).await;
            let cause = match outcome.unwrap_or_else(|| Err("the master has stopped answering".into())) {
                Ok(reply) => return Ok(reply),
                Err(cause) if self.payload.is_spent() => return Err(unavailable(format!("{cause}; send it again"))),
                Err(cause) => cause,
            };
            self.gateway.masters.doubt();
            if asked_at.elapsed() > LONG_WELL {
                since = Instant::now();
            } else if since.elapsed() >= patience {
                return Err(self.give_up(&cause));
            }
            sleep(poll_pause(since.into_std())).await;
            if let Some(wait) =
                self.parameter("wait").and_then(|wait| wait.parse::<f64>().ok()).filter(|wait| *wait >= 0.0)
            {
                self.changes = vec![("wait", (wait - self.received_at.elapsed().as_secs_f64()).max(0.0).to_string())];
            }
        }
    }

    /// The error says why the request is to be tried again.
    async fn try_once(&mut self, Master { client, lost }: &Master) -> Result<Reply, String> {
        if matches!(self.payload, Payload::Passing(_)) {
            // Such a body can be sent only once, so the gateway first makes sure that the master has not just died.
            client.pool().await.map_err(|error| error.to_string())?;
        }
        let (request, headers) = ((self.head.method.clone(), &*self.target()), self.head.headers.clone());
        let mut response =
            client.forward(request, headers, self.payload.take()).await.map_err(|error| error.to_string())?;
        if response.content_length().is_none() {
            return Ok(Reply::Stream { response, lost: lost.clone() });
        }
        let (status, mut headers) = (response.status(), std::mem::take(response.headers_mut()));
        let body =
            response.bytes().await.map_err(|error| format!("the master's reply broke off: {}", root_cause(&error)))?;
        if status == StatusCode::SERVICE_UNAVAILABLE && headers.contains_key(header::RETRY_AFTER) {
            return Err(serde_json::from_slice(&body).map_or_else(|_| status.to_string(), |it: Problem| it.detail));
        }
        if headers.contains_key(ASK_AGAIN_HEADER) && !self.payload.is_spent() {
            return Err("the master is being upgraded".into());
        }
        drop_those_of_one_hop(&mut headers);
        Ok(Reply::Whole((status, headers, Body::from(body)).into_response()))
    }

    fn parameters(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes())
    }

    fn target(&self) -> String {
        if self.changes.is_empty() {
            return self.head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
        }
        let kept = self.parameters().filter(|(name, _)| self.changes.iter().all(|(changed, _)| changed != name));
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).extend_pairs(&self.changes).finish();
        format!("{}?{query}", self.head.uri.path())
    }

    fn give_up(&self, cause: &str) -> Failure {
        unavailable(format!(
            "the gateway has had no master to serve this for {}: {cause}",
            humantime::format_duration(self.gateway.patience)
        ))
    }
}

fn unavailable(detail: String) -> Failure {
    Failure(StatusCode::SERVICE_UNAVAILABLE, detail)
}

fn drop_those_of_one_hop(headers: &mut HeaderMap) {
    for name in OF_ONE_HOP {
        headers.remove(name);
    }
}
