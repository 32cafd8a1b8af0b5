//! What Hadoop's HTTP services share: logging in, standbys, redirects and the form of errors.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, LOCATION, SET_COOKIE, WWW_AUTHENTICATE,
};
use reqwest::{Certificate, Client, Method, RequestBuilder, Response, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;
use url::Url;

use super::login::Caller;
use super::login::kerberos::{self, KerberosError};
use super::login::keyring::KEYRING;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// And a second more for each megabyte.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 3;
/// A NameNode goes on naming a dead DataNode for ten minutes, so it is asked for others, this often.
const MAX_DETOURS: usize = 12;

const STANDBY: &str = "a standby";
const NAME_NODE: &str = "NameNode";

/// By daemon. Each spares this process a Kerberos login for hours.
static COOKIES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

#[derive(Debug, thiserror::Error)]
pub(crate) enum HttpError {
    /// No daemon of the service answered, or only standbys did.
    #[error("cannot reach the {service} at {tried}")]
    Unreachable { service: &'static str, tried: String },
    #[error("the {service} at {address} demands a login, but not by Kerberos, which is the one that Mitten has")]
    Login { service: &'static str, address: String },
    #[error("cannot log in to the {service} at {address}: {cause}")]
    Kerberos { service: &'static str, address: String, cause: KerberosError },
    #[error(
        "the {service} no longer takes the pool's delegation token: run `kinit`, and then `mitten pool renew`, or `mitten pool start` if the pool has ended"
    )]
    DeadToken { service: &'static str },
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
    /// Whether the same call may well succeed in a while, with nobody's help.
    pub(crate) fn is_passing(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Kerberos { cause: KerberosError::Unreachable(_), .. } => true,
            Self::Refused { exception, .. } => ["SafeModeException", "RetriableException"].contains(&&**exception),
            _ => false,
        }
    }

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
    is_in_person: bool,
}

pub(crate) enum Upload<'a> {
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
    pub(super) fn new(name: &'static str, addresses: Vec<Url>, caller: &Caller) -> Result<Self, HttpError> {
        // Reading the system's certificates takes longer than most commands do.
        let needs_tls = addresses.iter().any(|address| address.scheme() == "https");
        let builder = Client::builder().no_proxy().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        let own = Certificate::from_pem_bundle(caller.authorities.as_bytes()).map_err(HttpError::Setup)?;
        let builder = builder.tls_built_in_root_certs(needs_tls && own.is_empty());
        let client =
            own.into_iter().fold(builder, |it, own| it.add_root_certificate(own)).build().map_err(HttpError::Setup)?;
        Ok(Self { name, addresses, active: AtomicUsize::new(0), user: caller.user.clone(), client })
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
        Request {
            service: self,
            method,
            path,
            query,
            json: None,
            upload: None,
            is_transfer: false,
            is_streamed: false,
            is_in_person: false,
        }
    }
}

impl<'a> Request<'a> {
    pub(super) fn json(self, body: &'a Value) -> Self {
        Self { json: Some(body), ..self }
    }

    /// For a call that no delegation token is good for.
    pub(super) fn in_person(self) -> Self {
        Self { is_in_person: true, ..self }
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
        let mut tried = tried.join(" or ");
        if tried.contains(STANDBY) {
            tried += ": wait for a failover to end, or have an admin make one active";
        } else if tried.contains("invalid peer certificate") {
            tried += ": its CA must be in ssl-client.xml's trust store, which keytool must be able to read, or else \
                in SSL_CERT_FILE";
        }
        Err(HttpError::Unreachable { service: name, tried })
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
        url.query_pairs_mut().extend_pairs(self.query);
        let token = (!self.is_in_person).then(|| KEYRING.borrow().token_for(&self.service.addresses)).flatten();
        let token = token.map(|token| token.to_url_string());
        for hop in 0..=MAX_REDIRECTS {
            let address = origin(&url);
            let host = url.host_str().unwrap_or_default().to_owned();
            let failed = |why| match hop {
                0 => Miss::TryNext(why),
                _ => Miss::Astray { host: host.clone(), why: format!("it redirects to {address}: {why}") },
            };
            let response = self.send_logged_in(&url, hop, token.as_deref(), failed).await?;
            let status = response.status();
            if status.is_redirection() {
                let target = response.headers().get(LOCATION).and_then(|target| url.join(target.to_str().ok()?).ok());
                url = target.ok_or_else(|| Miss::TryNext(format!("{STANDBY}, which knows of no active one")))?;
                continue;
            }
            if status.is_success() && self.is_streamed {
                return Ok(Reply { service, address, body: Bytes::new(), stream: Some(response) });
            }
            let body = response.bytes().await.map_err(|error| failed(root_cause(&error)))?;
            return match status {
                _ if status.is_success() => Ok(Reply { service, address, body, stream: None }),
                StatusCode::UNAUTHORIZED => Err(Miss::Final(HttpError::Login { service, address })),
                // A standby knows none of the tokens that the active one has issued.
                StatusCode::FORBIDDEN if token.is_some() && service != NAME_NODE => {
                    Err(Miss::TryNext("it refuses the pool's delegation token".into()))
                }
                _ => Err(refusal(service, status, &body)),
            };
        }
        Err(Miss::TryNext("too many redirects".into()))
    }

    /// With a token if there is one, else with a cookie or a name, and with Kerberos if that is demanded.
    async fn send_logged_in(
        &self,
        url: &Url,
        hop: usize,
        token: Option<&str>,
        failed: impl Fn(String) -> Miss,
    ) -> Result<Response, Miss> {
        let (service, address) = (self.service.name, origin(url));
        let send = async |request: RequestBuilder| {
            match self.is_streamed {
                true => timeout(DOWNLOAD_TIMEOUT, request.send()).await.map_err(|_| failed("no answer in time".into())),
                false => Ok(request.send().await),
            }?
            .map_err(|error| failed(root_cause(&error)))
        };
        let cookies = || COOKIES.lock().unwrap_or_else(PoisonError::into_inner);
        let (request, cookie) = (self.build(url, hop).await?, cookies().get(&address).cloned());
        let response = send(match (token, cookie) {
            (Some(token), _) if service != NAME_NODE => request.header("X-Hadoop-Delegation-Token", token),
            (None, Some(cookie)) => request.header(COOKIE, cookie),
            // A redirect has the query already.
            _ if hop > 0 => request,
            (Some(token), _) => request.query(&[("delegation", token)]),
            (None, None) => request.query(&[("user.name", &self.service.user)]),
        })
        .await?;
        let mut challenges = response.headers().get_all(WWW_AUTHENTICATE).iter();
        let wants_kerberos = challenges.any(|it| it.as_bytes().to_ascii_lowercase().starts_with(b"negotiate"));
        if response.status() != StatusCode::UNAUTHORIZED || !wants_kerberos || token.is_some() {
            return Ok(response);
        }
        let login = kerberos::negotiate(url.host_str().unwrap_or_default()).await;
        let login =
            login.map_err(|cause| Miss::Final(HttpError::Kerberos { service, address: address.clone(), cause }))?;
        let response = send(self.build(url, hop).await?.header(AUTHORIZATION, login)).await?;
        let mut set =
            response.headers().get_all(SET_COOKIE).iter().filter_map(|it| it.to_str().ok()?.split(';').next());
        cookies().extend(set.rfind(|it| it.starts_with("hadoop.auth=")).map(|cookie| (address, cookie.to_owned())));
        Ok(response)
    }

    async fn build(&self, url: &Url, hop: usize) -> Result<RequestBuilder, Miss> {
        let request = self.service.client.request(self.method.clone(), url.clone());
        let request = request.header(ACCEPT, "application/json, text/plain").header("X-XSRF-Header", "mitten");
        Ok(match (&self.upload, self.json) {
            (Some(upload), _) if hop > 0 => {
                let (body, bytes) = upload.body().await.map_err(|error| Miss::Final(HttpError::Source(error)))?;
                let request = request.header(CONTENT_TYPE, "application/octet-stream").header(CONTENT_LENGTH, bytes);
                request.body(body).timeout(UPLOAD_TIMEOUT + Duration::from_secs(bytes >> 20))
            }
            _ if hop > 0 && self.is_streamed => request,
            _ if hop > 0 && self.is_transfer => request.timeout(DOWNLOAD_TIMEOUT),
            (_, Some(json)) => request.json(json).timeout(ANSWER_TIMEOUT),
            _ => request.timeout(ANSWER_TIMEOUT),
        })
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

    /// For a reply of which little is needed.
    pub(super) fn read<T>(self, pick: impl FnOnce(&Value) -> Option<T>) -> Result<T, HttpError> {
        let (service, address) = (self.service, self.address.clone());
        let lacking =
            || HttpError::Malformed { service, address, problem: serde::de::Error::custom("it lacks a field") };
        pick(&self.json()?).ok_or_else(lacking)
    }

    pub(super) fn text(self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

fn refusal(service: &'static str, status: StatusCode, body: &[u8]) -> Miss {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let field = |name| json["RemoteException"][name].as_str();
    let exception = field("exception").unwrap_or_default().to_owned();
    let text = String::from_utf8_lossy(body);
    let message = field("message").or(field("exception")).unwrap_or(&text).lines().next().unwrap_or_default();
    // With a token, either may come inside a SecurityException.
    let is = |class| exception == class || (exception == "SecurityException" && message.contains(class));
    if is("StandbyException") {
        return Miss::TryNext(STANDBY.into());
    } else if is("InvalidToken") {
        return Miss::Final(HttpError::DeadToken { service });
    }
    Miss::Final(HttpError::Refused { service, status, exception, message: message.chars().take(500).collect() })
}

/// Without the path and query, which may hold a token.
pub(super) fn origin(url: &Url) -> String {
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
