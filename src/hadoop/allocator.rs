//! An ApplicationMaster's calls to the ResourceManager: register, allocate, finish.

use prost::Message;

use super::proto::ipc::Token;
use super::proto::yarn::{AllocateRequest, AllocateResponse, FinishRequest, FinishResponse, Ignored, RegisterRequest};
use super::rpc::{Connection, RpcError};

pub(crate) const TOKEN_KIND: &str = "YARN_AM_RM_TOKEN";
const PROTOCOL: &str = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB";

/// Connects when it needs to. A call that fails on the network turns it to the next
/// ResourceManager, since a standby does not listen; whether to call again is up to the caller.
pub(crate) struct Allocator {
    addresses: Vec<String>,
    token: Token,
    connection: Option<Connection>,
    response_id: i32,
}

impl Allocator {
    pub(crate) fn new(addresses: Vec<String>, token: Token) -> Self {
        Self { addresses, token, connection: None, response_id: 0 }
    }

    /// The address that the next call goes to.
    pub(crate) fn address(&self) -> &str {
        self.addresses.first().map_or("", String::as_str)
    }

    pub(crate) async fn register(&mut self, request: &RegisterRequest) -> Result<(), RpcError> {
        self.response_id = 0;
        match self.call::<Ignored>("registerApplicationMaster", request).await {
            // The reply to an earlier try was lost.
            Err(RpcError::Remote { message, .. }) if message.contains("already registered") => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// The heartbeat. After a network error, send the very same request again: if the first one
    /// arrived, the ResourceManager repeats its reply and ignores the new contents.
    pub(crate) async fn allocate(&mut self, request: &mut AllocateRequest) -> Result<AllocateResponse, RpcError> {
        request.response_id = self.response_id;
        let mut response: AllocateResponse = self.call("allocate", request).await?;
        self.response_id = response.response_id;
        if let Some(token) = response.new_token.take() {
            // A token is checked only on connecting. Doing so now shows a fault while the old key lives.
            tracing::info!("the ResourceManager rolled its key; reconnecting with the new token");
            self.token = token;
            self.connection = None;
        }
        Ok(response)
    }

    /// Whether the application is unregistered yet. It takes several calls.
    pub(crate) async fn finish(&mut self, diagnostics: &str) -> Result<bool, RpcError> {
        const SUCCEEDED: i32 = 1;
        let request = FinishRequest { diagnostics: diagnostics.into(), final_status: SUCCEEDED };
        Ok(self.call::<FinishResponse>("finishApplicationMaster", &request).await?.unregistered)
    }

    async fn call<Reply: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> Result<Reply, RpcError> {
        let calling = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => Connection::open(self.address(), PROTOCOL, &self.token).await?,
            };
            let reply = connection.call(method, request).await?;
            self.connection = Some(connection);
            Ok(reply)
        };
        let outcome = calling.await;
        if matches!(outcome, Err(RpcError::Io(_))) && !self.addresses.is_empty() {
            self.addresses.rotate_left(1);
        }
        outcome
    }
}
