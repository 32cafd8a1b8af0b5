//! What Mitten asks of a NodeManager: to start a container, and for a container's log.

use reqwest::Method;
use url::Url;

use super::http::{Daemon, HttpError, Service};
use super::login::Caller;
use super::proto::ipc::Token;
use super::proto::yarn::{Container, LaunchContext, StartContainersRequest, StartContainersResponse, StartRequest};
use super::rpc::{Connection, Login, RpcError};
use super::sasl::Protection;

const PROTOCOL: &str = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB";
const LOG_TAIL_BYTES: &str = "-4096";

/// Success means that the node took the request. Localization and launch come after.
pub(crate) async fn start_container(
    container: Container,
    (node_token, protection): (&Token, Protection),
    context: LaunchContext,
) -> Result<(), RpcError> {
    let mut connection =
        Connection::open(&container.node.to_string(), PROTOCOL, Login::Token(node_token, protection)).await?;
    let request = StartContainersRequest { requests: vec![StartRequest { context, token: container.token }] };
    let response: StartContainersResponse = connection.call("startContainers", &request).await?;
    match response.failures.into_iter().next() {
        Some(failure) => Err(RpcError::Remote { class: "refused".into(), message: failure.exception.message }),
        None => Ok(()),
    }
}

/// The end of one of a container's log files, without the header and footer that the node adds.
pub(crate) async fn log_tail(node: Url, caller: &Caller, container: &str, file: &str) -> Result<String, HttpError> {
    let service = Service::new(Daemon::NodeManager, vec![node], caller)?;
    let path = ["ws", "v1", "node", "containers", container, "logs", file];
    let page = service.request(Method::GET, &path, &[("size", LOG_TAIL_BYTES)]).send().await?.text();
    let contents = page.split_once("LogContents:").map_or("", |(_, rest)| rest);
    Ok(contents.split("End of LogType").next().unwrap_or_default().trim().to_owned())
}
