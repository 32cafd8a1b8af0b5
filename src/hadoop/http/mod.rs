//! What Hadoop's HTTP services share: logging in, standbys, redirects and the form of errors.

mod active;
mod error;
mod request;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Client, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

pub(crate) use self::error::HttpError;
pub(crate) use self::request::Upload;
use super::cluster::OLD_WEB_PORTS;
use super::login::{Caller, verifier};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The kinds of daemon. Messages use these names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Daemon {
    NameNode,
    ResourceManager,
    NodeManager,
    KeyServer,
}

/// A daemon, or an HA group of which one is active.
pub(super) struct Service {
    daemon: Daemon,
    addresses: Vec<Url>,
    /// The position of the daemon that answered last, which is tried first.
    active: AtomicUsize,
    caller: Caller,
    client: Client,
}

pub(super) struct Reply {
    service: Daemon,
    address: String,
    pub(super) body: Bytes,
}

impl Service {
    pub(super) fn new(daemon: Daemon, addresses: Vec<Url>, caller: &Caller) -> Result<Self, HttpError> {
        let mut builder =
            Client::builder().no_proxy().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        // Reading the system's certificates takes longer than most commands do.
        builder = match addresses.iter().any(|address| address.scheme() == "https") {
            true => {
                builder.use_preconfigured_tls(verifier::client_config(&caller.authorities).map_err(HttpError::Setup)?)
            }
            false => builder.tls_built_in_root_certs(false),
        };
        let client = builder.build().map_err(|error| HttpError::Setup(std::io::Error::other(error)))?;
        let active = AtomicUsize::new(active::last_among(&addresses).unwrap_or(0));
        Ok(Self { daemon, addresses, active, caller: caller.clone(), client })
    }

    pub(super) fn caller(&self) -> &Caller {
        &self.caller
    }

    pub(super) fn addresses(&self) -> &[Url] {
        &self.addresses
    }

    /// The URL of a path at the daemon that answered last.
    pub(super) fn url_at_active(&self, path: &[&str]) -> Option<Url> {
        Some(request::url_of(self.addresses.get(self.active.load(Ordering::Relaxed))?, path))
    }

    /// Whether it is an HA group. A port that Hadoop 2 had is only another place to look for the same daemon.
    pub(super) fn has_twins(&self) -> bool {
        let is_a_twin = |other: &Url| {
            self.addresses
                .first()
                .is_some_and(|first| first.host() != other.host() || !OLD_WEB_PORTS.map(Some).contains(&other.port()))
        };
        self.addresses.iter().skip(1).any(is_a_twin)
    }

    /// Whether it asks a stranger for a Kerberos login. If none of its daemons answers, it is taken to.
    pub(super) async fn takes_kerberos(&self, path: &[&str]) -> bool {
        for address in &self.addresses {
            let request = self.client.get(request::url_of(address, path)).timeout(request::ANSWER_TIMEOUT);
            if let Ok(response) = request.send().await {
                return request::asks_for_kerberos(&response);
            }
        }
        true
    }
}

impl Reply {
    pub(super) fn json<T: DeserializeOwned>(self) -> Result<T, HttpError> {
        let Self { service, address, body } = self;
        serde_json::from_slice(&body).map_err(|problem| HttpError::Malformed { service, address, problem })
    }

    /// Picks a value out of a reply of which little is needed.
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

/// The URL without its path and query, which may hold a token.
pub(super) fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}
