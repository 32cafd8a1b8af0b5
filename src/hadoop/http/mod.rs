//! What Hadoop's HTTP services share: logging in, standbys, redirects and the form of errors.

mod error;
mod request;

use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Certificate, Client, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

pub(crate) use self::error::HttpError;
pub(crate) use self::request::Upload;
use super::login::Caller;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Messages call each by its name here.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Daemon {
    NameNode,
    ResourceManager,
    NodeManager,
}

/// A daemon, or an HA group of which one is active.
pub(super) struct Service {
    daemon: Daemon,
    addresses: Vec<Url>,
    /// The one that answered last, which is tried first.
    active: AtomicUsize,
    user: String,
    client: Client,
}

pub(super) struct Reply {
    service: Daemon,
    address: String,
    pub(super) body: Bytes,
}

impl Service {
    pub(super) fn new(daemon: Daemon, addresses: Vec<Url>, caller: &Caller) -> Result<Self, HttpError> {
        // Reading the system's certificates takes longer than most commands do.
        let needs_tls = addresses.iter().any(|address| address.scheme() == "https");
        let builder = Client::builder().no_proxy().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        let own = Certificate::from_pem_bundle(caller.authorities.as_bytes()).map_err(HttpError::Setup)?;
        let builder = builder.tls_built_in_root_certs(needs_tls && own.is_empty());
        let client =
            own.into_iter().fold(builder, |it, own| it.add_root_certificate(own)).build().map_err(HttpError::Setup)?;
        Ok(Self { daemon, addresses, active: AtomicUsize::new(0), user: caller.user.clone(), client })
    }

    pub(super) fn user(&self) -> &str {
        &self.user
    }
}

impl Reply {
    pub(super) fn json<T: DeserializeOwned>(self) -> Result<T, HttpError> {
        let Self { service, address, body } = self;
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

/// Without the path and query, which may hold a token.
pub(super) fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}
