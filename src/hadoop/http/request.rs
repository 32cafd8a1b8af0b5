//! One call on its way: to the daemon that is active, through its login, and on to where it redirects.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, LOCATION, SET_COOKIE, WWW_AUTHENTICATE,
};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;
use url::Url;

use super::{Daemon, HttpError, Reply, Service, active, origin};
use crate::hadoop::login::kerberos;
use crate::hadoop::login::keyring::KEYRING;
use crate::log::root_cause;

pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// An upload may take this long, and a second more for each megabyte.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 3;
/// A NameNode goes on naming a dead DataNode for ten minutes, so it is asked for others, this often.
const MAX_DETOURS: usize = 12;

/// Hadoop would read a `;` as the start of parameters, and a `+` as a space.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

const STANDBY: &str = "a standby";
const SAFE_MODE: &str = "safe mode";

/// Each daemon's cookie, which spares this process a Kerberos login for hours.
static COOKIES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

pub(crate) struct Request<'a> {
    service: &'a Service,
    method: Method,
    path: &'a [&'a str],
    query: &'a [(&'a str, &'a str)],
    header: Option<(&'a str, &'a str)>,
    json: Option<&'a Value>,
    upload: Option<Upload<'a>>,
    /// Whether a DataNode gives the answer, to which the NameNode redirects.
    is_transfer: bool,
    is_streamed: bool,
    is_in_person: bool,
}

#[derive(Clone)]
pub(crate) enum Upload<'a> {
    Bytes(Bytes),
    File(&'a Path),
}

/// Why one daemon gave no result.
enum Miss {
    TryNext(String),
    /// The daemon redirected to a host that gave no result.
    Astray {
        host: String,
        why: String,
    },
    Final(HttpError),
}

impl Service {
    pub(crate) fn request<'a>(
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
            header: None,
            json: None,
            upload: None,
            is_transfer: false,
            is_streamed: false,
            is_in_person: false,
        }
    }
}

impl<'a> Request<'a> {
    pub(crate) fn json(self, body: &'a Value) -> Self {
        Self { json: Some(body), ..self }
    }

    pub(crate) fn header(self, name: &'a str, value: &'a str) -> Self {
        Self { header: Some((name, value)), ..self }
    }

    /// Marks a call that a delegation token is not good for.
    pub(crate) fn in_person(self) -> Self {
        Self { is_in_person: true, ..self }
    }

    /// Bytes for the DataNode that the NameNode redirects to.
    pub(crate) fn upload(self, upload: Upload<'a>) -> Self {
        Self { upload: Some(upload), ..self.download() }
    }

    pub(crate) fn download(self) -> Self {
        Self { is_transfer: true, ..self }
    }

    pub(crate) async fn send(self) -> Result<Reply, HttpError> {
        let (address, body) = self.send_and_read(Response::bytes).await?;
        Ok(Reply { service: self.service.daemon, address, body })
    }

    /// Returns once a download has begun. From there on, the reader must see to a time-out of its own.
    pub(crate) async fn stream(self) -> Result<Response, HttpError> {
        let request = Self { is_streamed: true, ..self.download() };
        Ok(request.send_and_read(futures_util::future::ok).await?.1)
    }

    /// Also returns the address that answered. A failure to `read` an answer counts as no answer.
    async fn send_and_read<T, F>(&self, read: fn(Response) -> F) -> Result<(String, T), HttpError>
    where
        F: Future<Output = reqwest::Result<T>>,
    {
        let Service { daemon, addresses, active: last, .. } = self.service;
        let (mut tried, mut dead_token) = (Vec::new(), None);
        for (index, address) in
            addresses.iter().enumerate().cycle().skip(last.load(Ordering::Relaxed)).take(addresses.len())
        {
            match self.send_if_active(address, read).await {
                Ok(reply) => {
                    last.store(index, Ordering::Relaxed);
                    return Ok(reply);
                }
                // An observer may not have heard of the token yet.
                Err(Miss::Final(error @ HttpError::DeadToken { .. })) => dead_token = Some(error),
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
            tried += &self.service.caller.trust_trouble;
        }
        Err(dead_token.unwrap_or(HttpError::Unreachable { service: *daemon, tried }))
    }

    /// Of an HA group of NameNodes, only one that has just taken a write is read from. Making the root, which exists,
    /// is a write that changes nothing.
    async fn send_if_active<T, F>(&self, address: &Url, read: fn(Response) -> F) -> Result<(String, T), Miss>
    where
        F: Future<Output = reqwest::Result<T>>,
    {
        if self.service.daemon != Daemon::NameNode || !self.service.has_twins() {
            return self.send_around_dead_nodes(address, read).await;
        }
        if self.method == Method::GET && !active::is_trusted(address) {
            let write = self.service.request(Method::PUT, &["webhdfs", "v1", ""], &[("op", "MKDIRS")]);
            let write = Request { is_in_person: self.is_in_person, ..write };
            match Box::pin(write.send_to(address.clone(), Response::bytes)).await {
                // A refusal that is not a standby's, such as one in safe mode, comes from the active daemon.
                Ok(_) | Err(Miss::Final(HttpError::Refused { .. })) => active::note(address),
                Err(Miss::TryNext(why)) if why.contains(SAFE_MODE) => active::note(address),
                Err(miss) => return Err(miss),
            }
        }
        let outcome = self.send_around_dead_nodes(address, read).await;
        if self.method != Method::GET && !self.is_transfer && outcome.is_ok() {
            active::note(address);
        }
        outcome
    }

    async fn send_around_dead_nodes<T, F>(&self, address: &Url, read: fn(Response) -> F) -> Result<(String, T), Miss>
    where
        F: Future<Output = reqwest::Result<T>>,
    {
        let (mut url, mut dead) = (address.clone(), Vec::new());
        loop {
            match self.send_to(url, read).await {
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

    async fn send_to<T, F>(&self, mut url: Url, read: fn(Response) -> F) -> Result<(String, T), Miss>
    where
        F: Future<Output = reqwest::Result<T>>,
    {
        let service = self.service.daemon;
        url = url_of(&url, self.path);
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
                url.set_path(&url.path().replace('+', "%2B").replace(';', "%3B"));
                continue;
            }
            if status.is_success() {
                let answer = read(response).await.map_err(|error| failed(root_cause(&error)))?;
                return Ok((address, answer));
            }
            let body = response.bytes().await.map_err(|error| failed(root_cause(&error)))?;
            return match status {
                StatusCode::UNAUTHORIZED => Err(Miss::Final(HttpError::Login { service, address })),
                // A standby knows none of the tokens that the active one has issued.
                StatusCode::FORBIDDEN if token.is_some() && service != Daemon::NameNode => {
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
        let (service, address) = (self.service.daemon, origin(url));
        // HttpFS sends a file itself, where a NameNode redirects, so only the start of a download is timed that closely.
        let patience = if hop == 0 { ANSWER_TIMEOUT } else { DOWNLOAD_TIMEOUT };
        let send = async |request: RequestBuilder| {
            match self.is_transfer && self.upload.is_none() {
                true => timeout(patience, request.send()).await.map_err(|_| failed("no answer in time".into())),
                false => Ok(request.send().await),
            }?
            .map_err(|error| failed(root_cause(&error)))
        };
        let cookies = || COOKIES.lock().unwrap_or_else(PoisonError::into_inner);
        let (caller, mut url) = (&self.service.caller, url.clone());
        if caller.is_proxied && token.is_none() && hop == 0 {
            url.query_pairs_mut().append_pair("doas", &caller.user);
        }
        let (request, cookie) = (self.build(&url, hop).await?, cookies().get(&address).cloned());
        let response = send(match (token, cookie) {
            (Some(token), _) if service != Daemon::NameNode => request.header("X-Hadoop-Delegation-Token", token),
            (None, Some(cookie)) => request.header(COOKIE, cookie),
            // A redirect has the query already.
            _ if hop > 0 => request,
            (Some(token), _) => request.query(&[("delegation", token)]),
            (None, None) => request.query(&[("user.name", &caller.user)]),
        })
        .await?;
        if !asks_for_kerberos(&response) || token.is_some() {
            return Ok(response);
        }
        let login = kerberos::negotiate(url.host_str().unwrap_or_default()).await;
        let login =
            login.map_err(|cause| Miss::Final(HttpError::Kerberos { service, address: address.clone(), cause }))?;
        let response = send(self.build(&url, hop).await?.header(AUTHORIZATION, login)).await?;
        let mut set =
            response.headers().get_all(SET_COOKIE).iter().filter_map(|it| it.to_str().ok()?.split(';').next());
        cookies().extend(set.rfind(|it| it.starts_with("hadoop.auth=")).map(|cookie| (address, cookie.to_owned())));
        Ok(response)
    }

    async fn build(&self, url: &Url, hop: usize) -> Result<RequestBuilder, Miss> {
        let request = self.service.client.request(self.method.clone(), url.clone());
        let request = request.header(ACCEPT, "application/json, text/plain").header("X-XSRF-Header", "mitten");
        let request = self.header.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        Ok(match (&self.upload, self.json) {
            (Some(upload), _) if hop > 0 => {
                let (body, bytes) = upload.body().await.map_err(|error| Miss::Final(HttpError::Source(error)))?;
                let request = request.header(CONTENT_TYPE, "application/octet-stream").header(CONTENT_LENGTH, bytes);
                request.body(body).timeout(UPLOAD_TIMEOUT + Duration::from_secs(bytes >> 20))
            }
            _ if self.is_streamed => request,
            (None, _) if self.is_transfer => request.timeout(DOWNLOAD_TIMEOUT),
            (_, Some(json)) => request.json(json).timeout(ANSWER_TIMEOUT),
            _ => request.timeout(ANSWER_TIMEOUT),
        })
    }
}

impl Upload<'_> {
    /// Returns the body and its length.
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

pub(super) fn url_of(address: &Url, path: &[&str]) -> Url {
    let (mut url, segments) =
        (address.clone(), path.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED))));
    url.set_path(&format!("{}{}", address.path().trim_end_matches('/'), String::from_iter(segments)));
    url
}

pub(super) fn asks_for_kerberos(response: &Response) -> bool {
    let mut challenges = response.headers().get_all(WWW_AUTHENTICATE).iter();
    response.status() == StatusCode::UNAUTHORIZED
        && challenges.any(|it| it.as_bytes().to_ascii_lowercase().starts_with(b"negotiate"))
}

fn refusal(service: Daemon, status: StatusCode, body: &[u8]) -> Miss {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let field = |name| json["RemoteException"][name].as_str();
    let exception = field("exception").unwrap_or_default().to_owned();
    let text = String::from_utf8_lossy(body);
    let message = field("message").or(field("exception")).unwrap_or(&text).lines().next().unwrap_or_default();
    // With a token, each of these exceptions may come inside a SecurityException.
    let is = |class| exception == class || (exception == "SecurityException" && message.contains(class));
    if is("StandbyException") || is("ObserverRetryOnActiveException") {
        return Miss::TryNext(STANDBY.into());
    } else if is("RetriableException") {
        return Miss::TryNext(message.chars().take(500).collect());
    } else if is("InvalidToken") {
        return Miss::Final(HttpError::DeadToken { service });
    }
    Miss::Final(HttpError::Refused { service, status, exception, message: message.chars().take(500).collect() })
}
