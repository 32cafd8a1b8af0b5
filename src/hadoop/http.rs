//! What Hadoop's HTTP services share: the user's name, standbys, redirects and the form of errors.

use std::error::Error;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use reqwest::{Client, Method, Response, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// And a second more for each megabyte.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 3;
/// A NameNode goes on naming a dead DataNode for ten minutes, so it is asked for others, this often.
const MAX_DETOURS: usize = 12;

#[derive(Debug, thiserror::Error)]
pub(crate) enum HttpError {
    /// No daemon of the service answered, or only standbys did.
    #[error("cannot reach the {service} at {tried}")]
    Unreachable { service: &'static str, tried: String },
    #[error("the {service} at {address} demands Kerberos or another login, which Mitten does not support")]
    Login { service: &'static str, address: String },
    /// `exception` is the Java class without its package, or empty.
    #[error("the {service} answered {status}: {message}")]
    Refused { service: &'static str, status: StatusCode, exception: String, message: String },
    #[error("the answer from {address} is not a {service}'s: {problem}")]
    Malformed { service: &'static str, address: String, problem: serde_json::Error },
    #[error("cannot read the file to upload: {0}")]
    Source(std::io::Error),
    #[error("cannot set up HTTP: {0}")]
    Setup(reqwest::Error),
}

impl HttpError {
    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { status: StatusCode::NOT_FOUND, .. })
    }
}

/// A daemon, or an HA group of which one is active.
pub(super) struct Service {
    name: &'static str,
    addresses: Vec<Url>,
    /// The one that answered last, which is tried first.
    active: AtomicUsize,
    user: String,
    client: Client,
}

pub(super) struct Request<'a> {
    service: &'a Service,
    method: Method,
    path: &'a [&'a str],
    query: &'a [(&'a str, &'a str)],
    json: Option<&'a Value>,
    upload: Option<Upload<'a>>,
    /// Whether a DataNode gives the answer, to which the NameNode redirects.
    is_transfer: bool,
    is_streamed: bool,
}

pub(super) enum Upload<'a> {
    Bytes(Bytes),
    File(&'a Path),
}

pub(super) struct Reply {
    service: &'static str,
    address: String,
    pub(super) body: Bytes,
    /// In place of the body, for a request that is streamed.
    pub(super) stream: Option<Response>,
}

/// Why one daemon gave no result.
enum Miss {
    TryNext(String),
    /// The host to which it redirected gave none.
    Astray {
        host: String,
        why: String,
    },
    Final(HttpError),
}

impl Service {
    pub(super) fn new(name: &'static str, addresses: Vec<Url>, user: &str) -> Result<Self, HttpError> {
        // Reading the system's certificates takes longer than most commands do.
        let needs_tls = addresses.iter().any(|address| address.scheme() == "https");
        let builder = Client::builder().no_proxy().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        let client = builder.tls_built_in_root_certs(needs_tls).build().map_err(HttpError::Setup)?;
        Ok(Self { name, addresses, active: AtomicUsize::new(0), user: user.to_owned(), client })
    }

    pub(super) fn user(&self) -> &str {
        &self.user
    }

    pub(super) fn request<'a>(
        &'a self,
        method: Method,
        path: &'a [&'a str],
        query: &'a [(&'a str, &'a str)],
    ) -> Request<'a> {
        Request { service: self, method, path, query, json: None, upload: None, is_transfer: false, is_streamed: false }
    }
}

impl<'a> Request<'a> {
    pub(super) fn json(self, body: &'a Value) -> Self {
        Self { json: Some(body), ..self }
    }

    /// Bytes for the DataNode that the NameNode redirects to.
    pub(super) fn upload(self, upload: Upload<'a>) -> Self {
        Self { upload: Some(upload), ..self.download() }
    }

    pub(super) fn download(self) -> Self {
        Self { is_transfer: true, ..self }
    }

    /// The reader must see to a time-out of its own, once the answer has begun.
    pub(super) fn stream(self) -> Self {
        Self { is_streamed: true, ..self.download() }
    }

    pub(super) async fn send(self) -> Result<Reply, HttpError> {
        let Service { name, addresses, active, .. } = self.service;
        let mut tried = Vec::new();
        for (index, address) in
            addresses.iter().enumerate().cycle().skip(active.load(Ordering::Relaxed)).take(addresses.len())
        {
            match self.send_around_dead_nodes(address).await {
                Ok(reply) => {
                    active.store(index, Ordering::Relaxed);
                    return Ok(reply);
                }
                Err(Miss::Final(error)) => return Err(error),
                Err(Miss::TryNext(why) | Miss::Astray { why, .. }) => {
                    tried.push(format!("{} ({why})", origin(address)))
                }
            }
        }
        Err(HttpError::Unreachable { service: name, tried: tried.join(" or ") })
    }

    async fn send_around_dead_nodes(&self, address: &Url) -> Result<Reply, Miss> {
        let (mut url, mut dead) = (address.clone(), Vec::new());
        loop {
            match self.send_to(url).await {
                Err(Miss::Astray { host, .. }) if self.is_transfer && dead.len() < MAX_DETOURS => {
                    // The NameNode knows its DataNodes by address only.
                    let found = tokio::net::lookup_host((&*host, 0)).await.ok().and_then(|mut found| found.next());
                    dead.push(found.map_or(host, |found| found.ip().to_string()));
                }
                outcome => return outcome,
            }
            url = address.clone();
            url.query_pairs_mut().append_pair("excludedatanodes", &dead.join(","));
        }
    }

    async fn send_to(&self, mut url: Url) -> Result<Reply, Miss> {
        let service = self.service.name;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(self.path);
        }
        url.query_pairs_mut().extend_pairs(self.query).append_pair("user.name", &self.service.user);
        for hop in 0..=MAX_REDIRECTS {
            let address = origin(&url);
            let host = url.host_str().unwrap_or_default().to_owned();
            let failed = |error| match (hop, root_cause(&error)) {
                (0, why) => Miss::TryNext(why),
                (_, why) => Miss::Astray { host: host.clone(), why: format!("it redirects to {address}: {why}") },
            };
            let request = self.service.client.request(self.method.clone(), url.clone());
            let request = request.header(ACCEPT, "application/json, text/plain").header("X-XSRF-Header", "mitten");
            let request = match (&self.upload, self.json) {
                (Some(upload), _) if hop > 0 => {
                    let (body, bytes) = upload.body().await.map_err(|error| Miss::Final(HttpError::Source(error)))?;
                    let request =
                        request.header(CONTENT_TYPE, "application/octet-stream").header(CONTENT_LENGTH, bytes);
                    request.body(body).timeout(UPLOAD_TIMEOUT + Duration::from_secs(bytes >> 20))
                }
                _ if hop > 0 && self.is_streamed => request,
                _ if hop > 0 && self.is_transfer => request.timeout(DOWNLOAD_TIMEOUT),
                (_, Some(json)) => request.json(json).timeout(ANSWER_TIMEOUT),
                _ => request.timeout(ANSWER_TIMEOUT),
            };
            let response = match self.is_streamed {
                true => timeout(DOWNLOAD_TIMEOUT, request.send())
                    .await
                    .map_err(|_| Miss::TryNext("no answer in time".into()))?,
                false => request.send().await,
            };
            let response = response.map_err(failed)?;
            let status = response.status();
            if status.is_redirection() {
                let target = response.headers().get(LOCATION).and_then(|target| url.join(target.to_str().ok()?).ok());
                url = target.ok_or_else(|| Miss::TryNext("a standby, which knows of no active one".into()))?;
                continue;
            }
            if status.is_success() && self.is_streamed {
                return Ok(Reply { service, address, body: Bytes::new(), stream: Some(response) });
            }
            let body = response.bytes().await.map_err(failed)?;
            return match status {
                _ if status.is_success() => Ok(Reply { service, address, body, stream: None }),
                StatusCode::UNAUTHORIZED => Err(Miss::Final(HttpError::Login { service, address })),
                _ => Err(refusal(service, status, &body)),
            };
        }
        Err(Miss::TryNext("too many redirects".into()))
    }
}

impl Upload<'_> {
    /// With its length.
    async fn body(&self) -> std::io::Result<(reqwest::Body, u64)> {
        match self {
            Self::Bytes(bytes) => Ok((bytes.clone().into(), bytes.len() as u64)),
            Self::File(path) => {
                let file = tokio::fs::File::open(path).await?;
                let bytes = file.metadata().await?.len();
                Ok((reqwest::Body::wrap_stream(ReaderStream::with_capacity(file, 256 << 10)), bytes))
            }
        }
    }
}

impl Reply {
    pub(super) fn json<T: DeserializeOwned>(self) -> Result<T, HttpError> {
        let Self { service, address, body, .. } = self;
        serde_json::from_slice(&body).map_err(|problem| HttpError::Malformed { service, address, problem })
    }

    pub(super) fn text(self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

fn refusal(service: &'static str, status: StatusCode, body: &[u8]) -> Miss {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let field = |name| json["RemoteException"][name].as_str();
    let exception = field("exception").unwrap_or_default().to_owned();
    if exception == "StandbyException" {
        return Miss::TryNext("a standby".into());
    }
    let text = String::from_utf8_lossy(body);
    let message = field("message").or(field("exception")).unwrap_or(&text).lines().next().unwrap_or_default();
    Miss::Final(HttpError::Refused { service, status, exception, message: message.chars().take(500).collect() })
}

/// Without the path and query, which may hold a token.
fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// The innermost cause, which is the one that says what happened.
pub(crate) fn root_cause(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "no answer in time".into();
    }
    let causes = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
