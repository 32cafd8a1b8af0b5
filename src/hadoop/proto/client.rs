//! Messages between a client and the ResourceManager.

use prost::Message;

use super::ipc::Token;
use super::yarn::{
    ApplicationAttemptId, ApplicationId, ContainerId, LaunchContext, NodeReport, Priority, Resource, ResourceRequest,
};

/// The request of each call that needs only to know the application.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct OfApplication {
    #[prost(message, required, tag = "1")]
    pub(crate) id: ApplicationId,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NewApplicationResponse {
    #[prost(message, required, tag = "1")]
    pub(crate) id: ApplicationId,
    #[prost(message, required, tag = "2")]
    pub(crate) largest: Resource,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SubmitRequest {
    #[prost(message, required, tag = "1")]
    pub(crate) context: SubmissionContext,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SubmissionContext {
    #[prost(message, required, tag = "1")]
    pub(crate) id: ApplicationId,
    #[prost(string, required, tag = "2")]
    pub(crate) name: String,
    #[prost(string, optional, tag = "3")]
    pub(crate) queue: Option<String>,
    #[prost(message, optional, tag = "4")]
    pub(crate) priority: Option<Priority>,
    #[prost(message, required, tag = "5")]
    pub(crate) master: LaunchContext,
    #[prost(bool, required, tag = "6")]
    pub(crate) cancels_tokens: bool,
    #[prost(bool, required, tag = "7")]
    pub(crate) is_unmanaged: bool,
    #[prost(uint32, optional, tag = "8")]
    pub(crate) max_attempts: Option<u32>,
    #[prost(message, required, tag = "9")]
    pub(crate) size: Resource,
    #[prost(string, required, tag = "10")]
    pub(crate) kind: String,
    #[prost(bool, required, tag = "11")]
    pub(crate) keeps_containers: bool,
    #[prost(string, repeated, tag = "12")]
    pub(crate) tags: Vec<String>,
    #[prost(uint64, optional, tag = "13")]
    pub(crate) failures_validity_ms: Option<u64>,
    #[prost(message, optional, tag = "14")]
    pub(crate) rolled_logs: Option<RolledLogs>,
    /// This takes the place of `size`, and can have a node label.
    #[prost(message, optional, tag = "17")]
    pub(crate) master_request: Option<ResourceRequest>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RolledLogs {
    #[prost(string, required, tag = "3")]
    pub(crate) include: String,
    #[prost(string, required, tag = "4")]
    pub(crate) exclude: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ApplicationsRequest {
    #[prost(string, repeated, tag = "1")]
    pub(crate) kinds: Vec<String>,
    #[prost(int32, repeated, packed = "false", tag = "2")]
    pub(crate) states: Vec<i32>,
    #[prost(string, repeated, tag = "3")]
    pub(crate) users: Vec<String>,
}

/// The reply about one application, and that about several.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Reports {
    #[prost(message, repeated, tag = "1")]
    pub(crate) applications: Vec<Report>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Report {
    #[prost(message, required, tag = "1")]
    pub(crate) id: ApplicationId,
    #[prost(string, required, tag = "4")]
    pub(crate) name: String,
    /// The state's number, counted from 1 in the order of [`Self::STATES`].
    #[prost(int32, required, tag = "8")]
    pub(crate) state: i32,
    #[prost(string, required, tag = "10")]
    pub(crate) diagnostics: String,
    #[prost(uint64, required, tag = "11")]
    pub(crate) started_ms: u64,
    #[prost(message, required, tag = "14")]
    pub(crate) usage: Usage,
    /// Only the owner of an unmanaged application gets this, and only until its master has registered.
    #[prost(message, optional, tag = "19")]
    pub(crate) master_token: Option<Token>,
    #[prost(bool, required, tag = "22")]
    pub(crate) is_unmanaged: bool,
    #[prost(message, required, tag = "23")]
    pub(crate) priority: Priority,
}

impl Report {
    pub(crate) const STATES: [&str; 8] =
        ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"];
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Usage {
    #[prost(int32, required, tag = "1")]
    pub(crate) containers: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct PriorityRequest {
    #[prost(message, required, tag = "1")]
    pub(crate) id: ApplicationId,
    #[prost(message, required, tag = "2")]
    pub(crate) priority: Priority,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NodesRequest {
    #[prost(int32, required, tag = "1")]
    pub(crate) state: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NodesResponse {
    #[prost(message, repeated, tag = "1")]
    pub(crate) nodes: Vec<NodeReport>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AttemptsResponse {
    #[prost(message, repeated, tag = "1")]
    pub(crate) attempts: Vec<AttemptReport>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AttemptReport {
    #[prost(message, required, tag = "1")]
    pub(crate) id: ApplicationAttemptId,
    #[prost(message, optional, tag = "7")]
    pub(crate) container: Option<ContainerId>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct OfContainer {
    #[prost(message, required, tag = "1")]
    pub(crate) id: ContainerId,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ContainerResponse {
    #[prost(message, required, tag = "1")]
    pub(crate) report: ContainerReport,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ContainerReport {
    /// A URL.
    #[prost(string, required, tag = "11")]
    pub(crate) node_web_address: String,
}
