//! Messages between an ApplicationMaster and YARN's daemons.

use std::fmt;

use prost::Message;

use super::ipc::Token;
use crate::model::Resources;

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub(crate) struct ApplicationId {
    #[prost(int32, required, tag = "1")]
    pub(crate) id: i32,
    #[prost(int64, required, tag = "2")]
    pub(crate) cluster_timestamp: i64,
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "application_{}_{:04}", self.cluster_timestamp, self.id)
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub(crate) struct ApplicationAttemptId {
    #[prost(message, required, tag = "1")]
    pub(crate) application: ApplicationId,
    #[prost(int32, required, tag = "2")]
    pub(crate) attempt: i32,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub(crate) struct ContainerId {
    #[prost(message, required, tag = "2")]
    pub(crate) attempt: ApplicationAttemptId,
    /// The bits above the fortieth count the ResourceManager's restarts.
    #[prost(int64, required, tag = "3")]
    pub(crate) id: i64,
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ApplicationAttemptId { application: ApplicationId { id, cluster_timestamp }, attempt } = &self.attempt;
        let (epoch, number) = (self.id >> 40, self.id & ((1 << 40) - 1));
        let epoch = if epoch > 0 { format!("e{epoch:02}_") } else { String::new() };
        write!(f, "container_{epoch}{cluster_timestamp}_{id:04}_{attempt:02}_{number:06}")
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub(crate) struct NodeId {
    #[prost(string, required, tag = "1")]
    pub(crate) host: String,
    #[prost(int32, required, tag = "2")]
    pub(crate) port: i32,
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Resource {
    #[prost(int64, required, tag = "1")]
    pub(crate) memory_mb: i64,
    #[prost(int32, required, tag = "2")]
    pub(crate) vcores: i32,
    /// In a reply, this list has memory and vcores too.
    #[prost(message, repeated, tag = "3")]
    pub(crate) others: Vec<NamedAmount>,
}

#[derive(Clone, PartialEq, Message, serde::Deserialize)]
pub(crate) struct NamedAmount {
    #[prost(string, required, tag = "1")]
    pub(crate) name: String,
    #[prost(int64, required, tag = "2")]
    pub(crate) value: i64,
    #[prost(string, required, tag = "3")]
    #[serde(default)]
    pub(crate) units: String,
}

impl Resource {
    /// Each further resource counts in the units that it has in `largest`, the cluster's own.
    pub(crate) fn of(size: Resources, largest: &Self) -> Self {
        let amount = |(name, value): (&str, u32)| NamedAmount {
            name: name.into(),
            value: value.into(),
            units: largest.find(name).map(|known| known.units.clone()).unwrap_or_default(),
        };
        Self {
            memory_mb: size.memory_mb.cast_signed(),
            vcores: size.vcores as i32,
            others: size.named().map(amount).collect(),
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<&NamedAmount> {
        self.others.iter().find(|amount| amount.name == name)
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Priority {
    #[prost(int32, required, tag = "1")]
    pub(crate) priority: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Container {
    #[prost(message, required, tag = "1")]
    pub(crate) id: ContainerId,
    #[prost(message, required, tag = "2")]
    pub(crate) node: NodeId,
    #[prost(message, required, tag = "6")]
    pub(crate) token: Token,
    #[prost(int64, required, tag = "8")]
    pub(crate) request_id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ContainerStatus {
    #[prost(message, required, tag = "1")]
    pub(crate) id: ContainerId,
    #[prost(string, required, tag = "3")]
    pub(crate) diagnostics: String,
    #[prost(int32, optional, tag = "4")]
    pub(crate) exit_status: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NodeToken {
    #[prost(message, required, tag = "1")]
    pub(crate) node: NodeId,
    #[prost(message, required, tag = "2")]
    pub(crate) token: Token,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ResourceRequest {
    #[prost(message, required, tag = "1")]
    pub(crate) priority: Priority,
    /// A host, a rack or `*`.
    #[prost(string, required, tag = "2")]
    pub(crate) place: String,
    #[prost(message, required, tag = "3")]
    pub(crate) size: Resource,
    #[prost(int32, required, tag = "4")]
    pub(crate) count: i32,
    #[prost(bool, required, tag = "5")]
    pub(crate) relax_locality: bool,
    #[prost(string, optional, tag = "6")]
    pub(crate) node_label: Option<String>,
    #[prost(int64, required, tag = "8")]
    pub(crate) request_id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RegisterRequest {
    #[prost(string, required, tag = "1")]
    pub(crate) host: String,
    #[prost(int32, required, tag = "2")]
    pub(crate) port: i32,
    #[prost(string, required, tag = "3")]
    pub(crate) tracking_url: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RegisterResponse {
    #[prost(message, required, tag = "1")]
    pub(crate) largest: Resource,
    /// The running containers of the application's earlier attempts.
    #[prost(message, repeated, tag = "4")]
    pub(crate) survivors: Vec<Container>,
    #[prost(message, repeated, tag = "6")]
    pub(crate) node_tokens: Vec<NodeToken>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AllocateRequest {
    #[prost(message, repeated, tag = "1")]
    pub(crate) asks: Vec<ResourceRequest>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) releases: Vec<ContainerId>,
    #[prost(message, required, tag = "3")]
    pub(crate) blacklist: BlacklistChange,
    #[prost(int32, required, tag = "4")]
    pub(crate) response_id: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AllocateResponse {
    #[prost(int32, required, tag = "2")]
    pub(crate) response_id: i32,
    #[prost(message, repeated, tag = "3")]
    pub(crate) granted: Vec<Container>,
    #[prost(message, repeated, tag = "4")]
    pub(crate) completed: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "6")]
    pub(crate) updated_nodes: Vec<NodeReport>,
    #[prost(int32, required, tag = "7")]
    pub(crate) node_count: i32,
    #[prost(message, required, tag = "8")]
    pub(crate) preemption: Preemption,
    #[prost(message, repeated, tag = "9")]
    pub(crate) node_tokens: Vec<NodeToken>,
    #[prost(message, optional, tag = "12")]
    pub(crate) new_token: Option<Token>,
    /// Containers of earlier attempts that the ResourceManager did not know of at registration.
    #[prost(message, repeated, tag = "17")]
    pub(crate) late_survivors: Vec<Container>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct BlacklistChange {
    #[prost(string, repeated, tag = "1")]
    pub(crate) additions: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub(crate) removals: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NodeReport {
    #[prost(message, required, tag = "1")]
    pub(crate) node: NodeId,
    #[prost(string, required, tag = "3")]
    pub(crate) rack: String,
    #[prost(int32, required, tag = "7")]
    pub(crate) state: i32,
}

impl NodeReport {
    pub(crate) const RUNNING: i32 = 2;
    pub(crate) const DECOMMISSIONING: i32 = 7;
}

/// Containers that YARN is about to kill, unless, for the negotiable ones, others are released first.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Preemption {
    #[prost(message, required, tag = "1")]
    pub(crate) strict: StrictContract,
    #[prost(message, required, tag = "2")]
    pub(crate) negotiable: Contract,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StrictContract {
    #[prost(message, repeated, tag = "1")]
    pub(crate) containers: Vec<Preempted>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Contract {
    #[prost(message, repeated, tag = "2")]
    pub(crate) containers: Vec<Preempted>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Preempted {
    #[prost(message, required, tag = "1")]
    pub(crate) id: ContainerId,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct FinishRequest {
    #[prost(string, required, tag = "1")]
    pub(crate) diagnostics: String,
    #[prost(int32, required, tag = "3")]
    pub(crate) final_status: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct FinishResponse {
    #[prost(bool, required, tag = "1")]
    pub(crate) unregistered: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Url {
    #[prost(string, required, tag = "1")]
    pub(crate) scheme: String,
    #[prost(string, optional, tag = "2")]
    pub(crate) host: Option<String>,
    /// This is -1 if there is no port. If it were left out, it would read as 0.
    #[prost(int32, required, tag = "3")]
    pub(crate) port: i32,
    #[prost(string, required, tag = "4")]
    pub(crate) path: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct LocalResource {
    #[prost(message, required, tag = "1")]
    pub(crate) url: Url,
    #[prost(int64, required, tag = "2")]
    pub(crate) size: i64,
    #[prost(int64, required, tag = "3")]
    pub(crate) timestamp: i64,
    #[prost(int32, required, tag = "4")]
    pub(crate) kind: i32,
    #[prost(int32, required, tag = "5")]
    pub(crate) visibility: i32,
}

impl LocalResource {
    pub(crate) const FILE: i32 = 2;
    pub(crate) const PUBLIC: i32 = 1;
    pub(crate) const PRIVATE: i32 = 2;
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NamedResource {
    #[prost(string, required, tag = "1")]
    pub(crate) name: String,
    #[prost(message, required, tag = "2")]
    pub(crate) resource: LocalResource,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct LaunchContext {
    #[prost(message, repeated, tag = "1")]
    pub(crate) resources: Vec<NamedResource>,
    #[prost(bytes, required, tag = "2")]
    pub(crate) credentials: Vec<u8>,
    #[prost(string, repeated, tag = "5")]
    pub(crate) command: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StartRequest {
    #[prost(message, required, tag = "1")]
    pub(crate) context: LaunchContext,
    #[prost(message, required, tag = "2")]
    pub(crate) token: Token,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StartContainersRequest {
    #[prost(message, repeated, tag = "1")]
    pub(crate) requests: Vec<StartRequest>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StartContainersResponse {
    #[prost(message, repeated, tag = "3")]
    pub(crate) failures: Vec<StartFailure>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StartFailure {
    #[prost(message, required, tag = "2")]
    pub(crate) exception: Exception,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Exception {
    #[prost(string, required, tag = "1")]
    pub(crate) message: String,
}
