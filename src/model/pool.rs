//! How a pool is reached, and what its provider and its master tell each other.

use serde::{Deserialize, Serialize};

use super::{Host, Rack, Secret, WorkerId};

/// This header is on the reply to a wait that an upgrade has ended early.
pub(crate) const ASK_AGAIN_HEADER: &str = "mitten-internal-ask-again";
/// This header is on every reply of a gateway.
pub(crate) const GATEWAY_HEADER: &str = "mitten-internal-gateway";

/// How to reach a pool's master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) url: String,
    pub(crate) token: Secret,
    pub(crate) application_id: Option<String>,
    /// The master's certificates as PEM, if it has TLS. The first is the one to expect.
    #[serde(default)]
    pub(crate) certificates: Option<String>,
}

/// What a master runs. Later releases read it to upgrade this one, so its fields must stay.
#[derive(Serialize, Deserialize)]
pub(crate) struct Build {
    /// The SHA-256 of its binary.
    pub(crate) digest: String,
    /// The version of the master's messages to its workers.
    pub(crate) protocol: u32,
    /// Whether it is about to make way for another build.
    pub(crate) is_leaving: bool,
    /// Why the build that it last made way for did not start.
    pub(crate) failure: Option<String>,
}

/// What `mitten drain` sends.
#[derive(Serialize, Deserialize)]
pub(crate) struct Drain {
    /// A worker's id, or a host.
    pub(crate) name: String,
    pub(crate) undo: bool,
}

/// A worker of an earlier master.
#[derive(Debug)]
pub(crate) struct Inherited {
    pub(crate) worker: WorkerId,
    pub(crate) container: String,
    pub(crate) host: Host,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ProviderEvent {
    /// All the hosts on which a container can be had.
    Nodes(Vec<(Host, Rack)>),
    /// The provider may not list the hosts, so any name may be one.
    NodesUnlisted,
    /// Why a worker has no container yet, in the cluster's words.
    Waiting {
        worker: WorkerId,
        cause: String,
    },
    Granted {
        worker: WorkerId,
        container: String,
        host: Host,
        /// Where others reach the container, if not at its host.
        address: Option<Host>,
    },
    /// The worker could not be started. Its container is held until it is released.
    Failed {
        worker: WorkerId,
        cause: String,
    },
    Gone {
        worker: WorkerId,
        cause: String,
    },
    /// The cluster will take the container soon. With `substitute`, another of its size would do.
    WantedBack {
        worker: WorkerId,
        substitute: bool,
    },
    /// The pool has lost its right to containers, and must end.
    Revoked(String),
}
