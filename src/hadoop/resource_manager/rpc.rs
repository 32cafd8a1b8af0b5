//! The ResourceManager's RPC protocol for clients, which works wherever `yarn jar` does.

use prost::Message;
use tokio::sync::Mutex;
use url::Url;

use super::{Application, NewApplication, Node, Submission};
use crate::hadoop::credentials::Credentials;
use crate::hadoop::http::{Daemon, HttpError};
use crate::hadoop::login::Caller;
use crate::hadoop::proto::client::*;
use crate::hadoop::proto::ipc::{Ignored, Token};
use crate::hadoop::proto::yarn::{ApplicationId, LaunchContext, NodeReport, Priority, ResourceRequest};
use crate::hadoop::rpc::{Client, Endpoint, RpcError};

pub(in crate::hadoop) const PROTOCOL: &str = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB";

pub(super) struct Rpc {
    client: Mutex<Client>,
    user: String,
}

impl Rpc {
    pub(super) fn new(endpoint: Endpoint, caller: &Caller, web_addresses: Vec<Url>) -> Self {
        Self {
            client: Client::new(endpoint, PROTOCOL, caller.clone(), web_addresses).into(),
            user: caller.user.clone(),
        }
    }

    pub(super) async fn new_application(&self) -> Result<NewApplication, HttpError> {
        let NewApplicationResponse { id, largest } = self.call("getNewApplication", &Ignored {}).await?;
        Ok(NewApplication { id: id.to_string(), largest })
    }

    pub(super) async fn submit(&self, submission: &Submission<'_>) -> Result<(), HttpError> {
        let Submission { options, size, .. } = submission;
        let credentials = Credentials {
            tokens: submission.tokens.iter().map(|it| (it.audience.clone(), it.token.clone())).collect(),
            secrets: submission.secrets.iter().map(|(name, secret)| ((*name).into(), secret.clone())).collect(),
        };
        let master = LaunchContext {
            resources: submission.files.iter().map(|(name, file)| file.as_resource(name)).collect(),
            credentials: credentials.encode(),
            command: submission.command.into_iter().map(String::from).collect(),
        };
        let with_label = |label: &String| ResourceRequest {
            place: "*".into(),
            size: size.clone(),
            count: 1,
            relax_locality: true,
            node_label: Some(label.clone()),
            request_id: -1,
            priority: Priority::default(),
        };
        let context = SubmissionContext {
            id: parse(submission.id),
            name: submission.name.into(),
            queue: options.queue.clone(),
            priority: options.priority.map(|priority| Priority { priority }),
            master,
            cancels_tokens: submission.cancels_tokens(),
            is_unmanaged: submission.command.is_none(),
            max_attempts: options.max_attempts,
            size: size.clone(),
            kind: submission.kind.into(),
            keeps_containers: submission.keeps_containers,
            tags: options.tags.clone(),
            failures_validity_ms: options.attempt_failures_validity_interval.map(|span| span.as_millis() as u64),
            rolled_logs: options.rolled_logs().map(|[include, exclude]| RolledLogs { include, exclude }),
            master_request: options.am_node_label.as_ref().map(with_label),
        };
        self.call::<Ignored>("submitApplication", &SubmitRequest { context }).await.map(drop)
    }

    /// Also returns the token of an unmanaged master, for as long as YARN gives that out.
    pub(super) async fn application(&self, id: &str) -> Result<(Application, Option<Token>), HttpError> {
        let mut reply: Reports = self.call("getApplicationReport", &OfApplication { id: parse(id) }).await?;
        let mut report = reply.applications.pop().unwrap_or_default();
        let token = report.master_token.take();
        Ok((report.into(), token))
    }

    pub(super) async fn live_applications(&self, kind: &str) -> Result<Vec<Application>, HttpError> {
        let request =
            ApplicationsRequest { kinds: vec![kind.into()], states: (1..=5).collect(), users: vec![self.user.clone()] };
        Ok(self.call::<Reports>("getApplications", &request).await?.applications.into_iter().map(Into::into).collect())
    }

    pub(super) async fn last_attempt(&self, id: &str) -> Result<Option<(String, Url)>, HttpError> {
        let AttemptsResponse { attempts } =
            self.call("getApplicationAttempts", &OfApplication { id: parse(id) }).await?;
        let containers = attempts.into_iter().filter_map(|attempt| Some((attempt.id.attempt, attempt.container?)));
        let Some((_, id)) = containers.max_by_key(|(number, _)| *number) else { return Ok(None) };
        let ContainerResponse { report } = self.call("getContainerReport", &OfContainer { id: id.clone() }).await?;
        Ok(report.node_web_address.parse().ok().map(|node| (id.to_string(), node)))
    }

    pub(super) async fn running_nodes(&self) -> Result<Vec<Node>, HttpError> {
        let NodesResponse { nodes } =
            self.call("getClusterNodes", &NodesRequest { state: NodeReport::RUNNING }).await?;
        Ok(nodes.into_iter().map(|report| Node { node_host_name: report.node.host, rack: report.rack }).collect())
    }

    pub(super) async fn kill(&self, id: &str) -> Result<(), HttpError> {
        self.call::<Ignored>("forceKillApplication", &OfApplication { id: parse(id) }).await.map(drop)
    }

    pub(super) async fn set_priority(&self, id: &str, priority: i32) -> Result<(), HttpError> {
        let request = PriorityRequest { id: parse(id), priority: Priority { priority } };
        self.call::<Ignored>("updateApplicationPriority", &request).await.map(drop)
    }

    async fn call<Reply: Message + Default>(&self, method: &str, request: &impl Message) -> Result<Reply, HttpError> {
        let mut client = self.client.lock().await;
        let failure = |cause: RpcError, address| HttpError::Rpc { service: Daemon::ResourceManager, address, cause };
        client.call(method, request).await.map_err(|cause| failure(cause, client.addresses()))
    }
}

/// A text that is no id becomes the id of an application that does not exist.
fn parse(id: &str) -> ApplicationId {
    let mut parts = id.split('_').skip(1);
    let cluster_timestamp = parts.next().and_then(|part| part.parse().ok()).unwrap_or(0);
    ApplicationId { cluster_timestamp, id: parts.next().and_then(|part| part.parse().ok()).unwrap_or(0) }
}

impl From<Report> for Application {
    fn from(report: Report) -> Self {
        let state = (1..).zip(Report::STATES).find(|(number, _)| *number == report.state);
        Self {
            id: report.id.to_string(),
            name: report.name,
            state: state.map_or("UNKNOWN", |(_, name)| name).into(),
            priority: report.priority.priority,
            diagnostics: report.diagnostics,
            started_time: report.started_ms,
            running_containers: report.usage.containers.into(),
            is_unmanaged: report.is_unmanaged,
        }
    }
}
