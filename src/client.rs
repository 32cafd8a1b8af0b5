//! The HTTP client of a pool.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::log::root_cause;
use crate::model::Address;
use crate::model::{
    ATTEMPT_HEADER, Build, Digest, Frame, GATEWAY_HEADER, JobChange, JobId, JobSpec, JobView, PoolView, Problem,
};
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The time-out of a request that does not wait for a job.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// A submission may take long, since a job's input may be many files that each have to be looked up.
const PLANNING_TIMEOUT: Duration = Duration::from_secs(600);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const LONG_POLL: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("cannot reach the pool's master at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("{}", .0.detail)]
    Refused(Problem),
    /// The master answers, but it cannot use staging at the moment.
    #[error("{}", .0.detail)]
    NotNow(Problem),
    #[error("{}: the pool runs an older build, and `mitten pool upgrade` moves it to this one", .0.detail)]
    TooOld(Problem),
    #[error("{url} does not answer as a Mitten pool does: {cause}")]
    Stranger { url: String, cause: String },
}

impl ClientError {
    /// Whether the same request may well succeed later.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::NotNow(_))
    }

    /// Whether the master is gone, or takes no jobs.
    pub(crate) fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Refused(Problem { status: 503, .. }))
    }
}

pub(crate) struct Client {
    http: reqwest::Client,
    pub(crate) address: Address,
    has_met_gateway: AtomicBool,
}

/// A reply that is read as it comes.
pub(crate) struct Download<'a> {
    client: &'a Client,
    response: Response,
    buffer: BytesMut,
}

impl Client {
    pub(crate) fn new(address: Address) -> Result<Self, ClientError> {
        let unreachable = |cause| ClientError::Unreachable { url: address.url.clone(), cause };
        let builder = reqwest::Client::builder().no_proxy().connect_timeout(CONNECT_TIMEOUT);
        let builder = match address.certificates.as_deref().map(|expected| tls::pinned(&tls::pin_of(expected)?)) {
            Some(config) => builder.use_preconfigured_tls(config.map_err(|error| unreachable(error.to_string()))?),
            None => builder.tls_built_in_root_certs(address.url.starts_with("https:")),
        };
        let http = builder.build().map_err(|error| unreachable(root_cause(&error)))?;
        Ok(Self { http, address, has_met_gateway: false.into() })
    }

    /// Whether its replies have come through a gateway, whose address stays when the master is replaced.
    pub(crate) fn is_through_gateway(&self) -> bool {
        self.has_met_gateway.load(Ordering::Relaxed)
    }

    /// A gateway answers this even while it has no master.
    pub(crate) async fn probe_for_gateway(&self) -> bool {
        drop(self.send(self.request(Method::GET, "/healthz").timeout(CONNECT_TIMEOUT)).await);
        self.is_through_gateway()
    }

    /// Sends another's request as it is, and so without this client's token. `target` begins with a slash.
    pub(crate) async fn forward(
        &self,
        (method, target): (Method, &str),
        headers: HeaderMap,
        body: reqwest::Body,
    ) -> Result<Response, ClientError> {
        let request = self.http.request(method, self.url_of(target)).headers(headers).body(body);
        request.send().await.map_err(|error| self.unreachable(root_cause(&error)))
    }

    pub(crate) async fn pool(&self) -> Result<PoolView, ClientError> {
        self.json(self.request(Method::GET, "/v1/pool"), PROBE_TIMEOUT).await
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, Option<String>)],
    ) -> Result<T, ClientError> {
        self.json(self.request(Method::GET, path).query(query), REPLY_TIMEOUT).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, ClientError> {
        self.json(self.request(Method::POST, path).json(body), REPLY_TIMEOUT).await
    }

    pub(crate) async fn submit(&self, spec: &JobSpec, idempotency_key: &str) -> Result<JobView, ClientError> {
        // Only the fields that are set are sent, so that a master of an earlier release takes any job that it can run.
        let [mut body, unset] = [spec, &JobSpec::default()].map(|spec| serde_json::json!(spec));
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|name, value| unset[name] != *value);
        }
        let request = self.request(Method::POST, "/v1/jobs").json(&body).header("Idempotency-Key", idempotency_key);
        self.json(request, PLANNING_TIMEOUT).await
    }

    /// The fields that are set in `changes` take the place of the job's.
    pub(crate) async fn retry(
        &self,
        id: JobId,
        changes: &JobSpec,
        idempotency_key: &str,
    ) -> Result<JobView, ClientError> {
        let request = match *changes == JobSpec::default() {
            true => self.request(Method::POST, &format!("/internal/jobs/{id}/retry")),
            false => self.request(Method::POST, &format!("/internal/jobs/{id}/amended-retry")).json(changes),
        };
        self.json(request.header("Idempotency-Key", idempotency_key), PLANNING_TIMEOUT).await
    }

    pub(crate) async fn has_file(&self, digest: &Digest) -> Result<bool, ClientError> {
        let sent = self.request(Method::HEAD, &format!("/v1/files/{digest}")).timeout(REPLY_TIMEOUT).send().await;
        Ok(sent.map_err(|error| self.unreachable(root_cause(&error)))?.status().is_success())
    }

    pub(crate) async fn put_file(&self, digest: &Digest, contents: reqwest::Body) -> Result<(), ClientError> {
        self.send(self.request(Method::PUT, &format!("/v1/files/{digest}")).body(contents)).await.map(drop)
    }

    pub(crate) async fn job(&self, id: JobId) -> Result<JobView, ClientError> {
        self.get(&format!("/v1/jobs/{id}"), &[]).await
    }

    /// Returns once the master has stopped answering, as one does whose host has died without a word.
    pub(crate) async fn silence(&self) -> ClientError {
        loop {
            tokio::time::sleep(PROBE_TIMEOUT).await;
            if let Err(error) = self.pool().await {
                return error;
            }
        }
    }

    pub(crate) async fn wait(&self, id: JobId) -> Result<JobView, ClientError> {
        loop {
            let request = self.request(Method::GET, &format!("/v1/jobs/{id}?wait={}", LONG_POLL.as_secs()));
            let job: JobView = self.json(request, LONG_POLL + REPLY_TIMEOUT).await?;
            if job.state.has_ended() {
                return Ok(job);
            }
        }
    }

    pub(crate) async fn change(&self, id: JobId, change: &JobChange) -> Result<JobView, ClientError> {
        self.json(self.request(Method::PATCH, &format!("/v1/jobs/{id}")).json(change), REPLY_TIMEOUT).await
    }

    pub(crate) async fn kill(&self, id: JobId) -> Result<JobView, ClientError> {
        self.json(self.request(Method::DELETE, &format!("/v1/jobs/{id}")), REPLY_TIMEOUT).await
    }

    /// The reply is to be read with [`Download::chunk`].
    pub(crate) async fn logs(&self, id: JobId, query: &[(&str, Option<String>)]) -> Result<Download<'_>, ClientError> {
        self.download(self.request(Method::GET, &format!("/v1/jobs/{id}/logs")).query(query)).await
    }

    /// The last quarter of a megabyte of what a task has written to stderr.
    pub(crate) async fn stderr_tail(&self, id: JobId, stage: &str, task: u32) -> Result<Bytes, ClientError> {
        let query = [("stage", stage), ("task", &task.to_string()), ("stream", "stderr")];
        let request = self.request(Method::GET, &format!("/internal/jobs/{id}/log-page")).query(&query);
        let response = self.send(request.timeout(REPLY_TIMEOUT)).await?;
        response.bytes().await.map_err(|error| self.unreachable(root_cause(&error)))
    }

    /// The reply is to be read with [`Download::frames`].
    pub(crate) async fn output(&self, id: JobId) -> Result<Download<'_>, ClientError> {
        self.download(self.request(Method::GET, &format!("/internal/jobs/{id}/output"))).await
    }

    pub(crate) async fn sources<T: DeserializeOwned>(&self) -> Result<T, ClientError> {
        self.get("/internal/settings", &[]).await
    }

    /// Returns the master's notes for the user.
    pub(crate) async fn reload(&self, deployed: &impl Serialize) -> Result<Vec<String>, ClientError> {
        self.json(self.request(Method::PUT, "/internal/settings").json(deployed), REPLY_TIMEOUT).await
    }

    pub(crate) async fn keep_running(&self) -> Result<(), ClientError> {
        self.send(self.request(Method::POST, "/internal/keep").timeout(REPLY_TIMEOUT)).await.map(drop)
    }

    /// `None` from a master that cannot be upgraded while it runs.
    pub(crate) async fn build(&self) -> Result<Option<Build>, ClientError> {
        match self.get("/internal/upgrade", &[]).await {
            Err(ClientError::TooOld(_)) => Ok(None),
            build => build.map(Some),
        }
    }

    /// Sends a new binary, and returns once the master has begun to make way for it.
    pub(crate) async fn offer(&self, binary: Vec<u8>) -> Result<(), ClientError> {
        self.send(self.request(Method::PUT, "/internal/upgrade").body(binary).timeout(PLANNING_TIMEOUT)).await.map(drop)
    }

    /// Returns once the pool has stopped.
    pub(crate) async fn stop(&self, now: bool) -> Result<(), ClientError> {
        self.send(self.request(Method::POST, &format!("/internal/stop?now={now}"))).await.map(drop)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, self.url_of(path)).bearer_auth(self.address.token.expose())
    }

    fn url_of(&self, path: &str) -> String {
        format!("{}{path}", self.address.url.trim_end_matches('/'))
    }

    async fn download(&self, request: RequestBuilder) -> Result<Download<'_>, ClientError> {
        Ok(Download { client: self, response: self.send(request).await?, buffer: BytesMut::new() })
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder, timeout: Duration) -> Result<T, ClientError> {
        let body = self
            .send(request.timeout(timeout))
            .await?
            .bytes()
            .await
            .map_err(|error| self.unreachable(root_cause(&error)))?;
        serde_json::from_slice(&body).map_err(|error| self.stranger(error.to_string()))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, ClientError> {
        let response = request.send().await.map_err(|error| self.unreachable(root_cause(&error)))?;
        self.has_met_gateway.fetch_or(response.headers().contains_key(GATEWAY_HEADER), Ordering::Relaxed);
        match response.status() {
            status if status.is_success() => Ok(response),
            status => {
                let is_passing = status == 503 && response.headers().contains_key(RETRY_AFTER);
                let refusal = if is_passing { ClientError::NotNow } else { ClientError::Refused };
                // Under any other path, the URL is wrong.
                let is_own = ["/internal/", "/v1/"].iter().any(|start| response.url().path().starts_with(start));
                let problem: Problem = response.json().await.map_err(|_| self.stranger(status.to_string()))?;
                let is_too_old = is_own && problem.detail.starts_with("there is no route");
                Err(if is_too_old { ClientError::TooOld(problem) } else { refusal(problem) })
            }
        }
    }

    fn unreachable(&self, cause: String) -> ClientError {
        ClientError::Unreachable { url: self.address.url.clone(), cause }
    }

    fn stranger(&self, cause: String) -> ClientError {
        ClientError::Stranger { url: self.address.url.clone(), cause }
    }
}

impl Download<'_> {
    /// The number of the attempt whose log this is. `None` if the task has not started.
    pub(crate) fn attempt(&self) -> Option<u32> {
        self.response.headers().get(ATTEMPT_HEADER)?.to_str().ok()?.parse().ok()
    }

    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, ClientError> {
        self.response.chunk().await.map_err(|error| self.client.unreachable(root_cause(&error)))
    }

    /// The frames that the next chunk completes, which may be none.
    pub(crate) async fn frames(&mut self) -> Result<Vec<Frame>, ClientError> {
        let chunk = self.chunk().await?.ok_or_else(|| self.client.unreachable("the job's output broke off".into()))?;
        self.buffer.extend_from_slice(&chunk);
        Ok(std::iter::from_fn(|| Frame::decode(&mut self.buffer)).collect())
    }
}
