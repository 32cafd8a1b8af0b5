//! A client for each bucket, and what its failures mean.

use std::collections::HashMap;
use std::error::Error as _;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::HttpError;
use object_store::{BackoffConfig, Certificate, ClientOptions, RetryConfig};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::S3;
use super::upload::Completions;
use crate::hadoop::s3a::{BucketAccess, S3Access};
use crate::storage::{Result, Storage, StorageError};

/// The number of clients is bounded, since users can name any number of buckets.
const MAX_CLIENTS: usize = 64;
/// The retries for throttling and for 5xx answers. Callers that can wait for longer try again themselves.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig { init_backoff: Duration::from_millis(25), max_backoff: Duration::from_secs(2), base: 3.0 },
    max_retries: 8,
    retry_timeout: Duration::from_secs(5),
};
/// A call has this long, and a second more for each [`SLOWEST_BYTES`] that it carries.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const SLOWEST_BYTES: u64 = 128 << 10;
const NO_CREDENTIALS: &str = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or fs.s3a.access.key and \
    fs.s3a.secret.key, where the pool is started; on Kubernetes, name a Secret with them in mitten.kubernetes.env-secrets";

/// The buckets that one set of keys reaches. Its clones share their connections.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Buckets {
    access: S3Access,
    #[serde(skip)]
    clients: Arc<Mutex<HashMap<String, Arc<Bucket>>>>,
}

#[derive(Debug)]
pub(super) struct Bucket {
    pub(super) name: String,
    pub(super) store: AmazonS3,
    pub(super) read_only: Option<String>,
    pub(super) completions: Completions,
    /// It is set once there have been credentials. Until then, a failure to get them is no passing one.
    has_credentials: OnceCell<()>,
    /// Whether only the cloud's metadata service could give credentials, and that is not to be asked.
    has_nobody_to_ask: bool,
}

/// Why a call failed.
#[derive(Debug)]
pub(super) enum Failure {
    /// There is no such object or upload.
    Absent(StorageError),
    /// A condition did not hold, or another request for the same object was under way.
    Conflict(StorageError),
    /// A range starts past the end of its object.
    PastTheEnd(StorageError),
    Other(StorageError),
}

impl From<Failure> for StorageError {
    fn from(failure: Failure) -> Self {
        let (Failure::Absent(error) | Failure::Conflict(error) | Failure::PastTheEnd(error) | Failure::Other(error)) =
            failure;
        error
    }
}

impl Buckets {
    pub(crate) fn new(access: S3Access) -> Self {
        Self { access, clients: Arc::default() }
    }

    /// `prefix` is what comes before the path in the storage's locations.
    pub(crate) fn open(&self, prefix: &str, name: &str) -> Result<Arc<dyn Storage>> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if !clients.contains_key(name) {
            let refusal = |problem| StorageError::NoAccess(format!("s3://{name:.100} {problem}"));
            let bucket = self.access.for_bucket(name).and_then(|access| Bucket::new(name, access)).map_err(refusal)?;
            if clients.len() >= MAX_CLIENTS {
                clients.clear();
            }
            clients.insert(name.into(), bucket.into());
        }
        Ok(Arc::new(S3 { prefix: prefix.into(), bucket: clients[name].clone() }))
    }
}

impl Bucket {
    fn new(name: &str, BucketAccess { options, read_only }: BucketAccess) -> std::result::Result<Self, String> {
        if name.is_empty() || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter)) {
            return Err("does not name a bucket".into());
        }
        let is_on = |variable: &str| options.get(variable).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let is_anonymous = is_on("AWS_SKIP_SIGNATURE");
        let has_source = ["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_", "AWS_CONTAINER_CREDENTIALS_"]
            .iter()
            .any(|start| options.keys().any(|name| name.starts_with(start)));
        let has_nobody_to_ask = is_on("AWS_EC2_METADATA_DISABLED") && !has_source;
        // The library panics on an address that is no URL.
        let is_address =
            |name: &&String| name.contains("ENDPOINT") && !name.contains("_USE_") && !name.contains("MODE");
        let is_url =
            |text: &str| text.parse::<hyper::Uri>().is_ok() && url::Url::parse(text).is_ok_and(|it| it.has_host());
        if let Some(name) = options.keys().filter(is_address).find(|name| is_option(name) && !is_url(&options[*name])) {
            return Err(format!("cannot be reached, since {name} is not a URL such as https://host:9000"));
        }
        let is_plain = |text: &str| text.chars().all(|letter| letter.is_ascii_graphic());
        let signed = ["AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"];
        if let Some(name) = signed.iter().find(|name| options.get(**name).is_some_and(|it| !is_plain(it.trim()))) {
            return Err(format!("cannot be reached, since {name} has a space or a character that is not ASCII"));
        }
        // An endpoint that is written with http:// is meant so. Calls have time-outs of their own.
        let client = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
        // A node may lack the file that the user's machine has, and need none.
        let bundle = options.get("AWS_CA_BUNDLE").and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
        let authorities =
            Certificate::from_pem_bundle(&bundle).map_err(|_| "cannot be reached, since AWS_CA_BUNDLE is not PEM")?;
        let client = authorities.into_iter().fold(client, ClientOptions::with_root_certificate);
        let mut builder = AmazonS3Builder::new().with_client_options(client).with_retry(RETRIES);
        for (name, value) in &options {
            if let Ok(key) = name.to_lowercase().parse() {
                // A Secret that is made from a file often ends in a line break.
                builder = builder.with_config(key, value.trim());
            }
        }
        let store = builder.with_bucket_name(name).build().map_err(|error| format!("cannot be reached: {error}"))?;
        let has_credentials = OnceCell::new_with(is_anonymous.then_some(()));
        Ok(Self {
            name: name.into(),
            store,
            read_only,
            completions: Completions::default(),
            has_credentials,
            has_nobody_to_ask,
        })
    }

    /// Makes a request about `path` that carries so many bytes.
    pub(super) async fn call<T>(
        &self,
        path: &str,
        bytes: u64,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> std::result::Result<T, Failure> {
        let place = || format!("s3://{}{path}", self.name);
        let calling = async {
            let log_in = async || match self.has_nobody_to_ask {
                true => Err("AWS_EC2_METADATA_DISABLED is set".into()),
                false => self.store.credentials().get_credential().await.map(drop).map_err(|error| innermost(&error)),
            };
            if let Err(cause) = self.has_credentials.get_or_try_init(log_in).await {
                let message = format!("{} needs credentials, and none were found ({cause}): {NO_CREDENTIALS}", place());
                return Err(Failure::Other(StorageError::NoAccess(message)));
            }
            request.await.map_err(|error| failure_of(&place(), &error))
        };
        let late = |_| Failure::Other(StorageError::Unreachable(format!("{}: no answer in time", place())));
        timeout(CALL_TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES), calling).await.map_err(late)?
    }
}

fn is_option(variable: &str) -> bool {
    variable.to_lowercase().parse::<object_store::aws::AmazonS3ConfigKey>().is_ok()
}

/// The library keeps the type that has a reply's status to itself, so its text is read. Only the reply's code and message
/// are passed on, since the rest of it can repeat the request's credentials.
fn failure_of(place: &str, error: &object_store::Error) -> Failure {
    static REPLY: LazyLock<std::result::Result<Regex, regex_lite::Error>> = LazyLock::new(|| {
        Regex::new(r"(?s)(?:status code: (\d{3} [^:]*)|error response):(?:.*<Code>([^<]*))?(?:.*<Message>([^<]*))?")
    });
    let (text, mut causes) = (error.to_string(), std::iter::successors(error.source(), |cause| (*cause).source()));
    if causes.any(|cause| cause.is::<HttpError>()) {
        return Failure::Other(StorageError::Unreachable(format!("cannot reach {place}: {}", innermost(error))));
    }
    let Some(reply) = REPLY.as_ref().ok().and_then(|pattern| pattern.captures(&text)) else {
        return Failure::Other(StorageError::Refused(format!("{place}: {}", innermost(error))));
    };
    let [status, code, message] = [1, 2, 3].map(|group| reply.get(group).map_or("", |found| found.as_str()));
    let said = format!("{place}: {}", if code.is_empty() { status.into() } else { format!("{code}: {message:.300}") });
    match (status.get(..3).and_then(|number| number.parse().ok()), code) {
        (None | Some(408 | 429 | 500 | 502..), _) | (_, "RequestTimeout") => {
            Failure::Other(StorageError::Unreachable(said))
        }
        (_, "ExpiredToken") => Failure::Other(StorageError::DeadToken(said)),
        (_, "NoSuchBucket") | (Some(401 | 403), _) => Failure::Other(StorageError::NoAccess(said)),
        (Some(404), _) => Failure::Absent(StorageError::Refused(said)),
        (Some(304 | 409 | 412), _) => Failure::Conflict(StorageError::Unreachable(said)),
        (Some(416), _) => Failure::PastTheEnd(StorageError::Refused(said)),
        _ => Failure::Other(StorageError::Refused(said)),
    }
}

fn innermost(error: &object_store::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let text = causes.last().map_or_else(|| error.to_string(), ToString::to_string);
    format!("{:.300}", text.split("<?xml").next().unwrap_or_default().trim_end_matches([' ', ':']))
}
