//! An ApplicationMaster's calls to the ResourceManager: register, allocate, finish.

use std::io;

use prost::Message;
use tokio::sync::watch;

use super::credentials::Credentials;
use super::proto::ipc::Token;
use super::proto::yarn::{
    AllocateRequest, AllocateResponse, FinishRequest, FinishResponse, RegisterRequest, RegisterResponse,
};
use super::rpc::{Connection, Login, RpcError};
use super::sasl::Protection;

const TOKEN_KIND: &str = "YARN_AM_RM_TOKEN";
const PROTOCOL: &str = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB";

/// Connects when it needs to. A call that fails on the network turns it to the next
/// ResourceManager, since a standby does not listen; whether to call again is up to the caller.
pub(crate) struct Allocator {
    addresses: Vec<String>,
    token: watch::Sender<Token>,
    protection: Protection,
    connection: Option<Connection>,
    response_id: i32,
}

impl Allocator {
    /// `credentials` are those of an ApplicationMaster's container.
    pub(crate) fn new(addresses: Vec<String>, credentials: &Credentials, protection: Protection) -> io::Result<Self> {
        let token = credentials
            .token_of_kind(TOKEN_KIND)
            .ok_or_else(|| io::Error::other("the container has no ApplicationMaster token"))?;
        Ok(Self::with_token(addresses, token.clone(), protection))
    }

    pub(crate) fn with_token(addresses: Vec<String>, token: Token, protection: Protection) -> Self {
        Self { addresses, token: watch::Sender::new(token), protection, connection: None, response_id: 0 }
    }

    /// The token changes whenever the ResourceManager rolls its key.
    pub(crate) fn tokens(&self) -> watch::Receiver<Token> {
        self.token.subscribe()
    }

    /// Goes on where another allocator of the same attempt has left off.
    pub(crate) fn resume(&mut self, token: Token, response_id: i32) {
        self.token.send_replace(token);
        self.response_id = response_id;
    }

    pub(crate) fn address_count(&self) -> usize {
        self.addresses.len()
    }

    pub(crate) fn protection(&self) -> Protection {
        self.protection
    }

    /// The address that the next call goes to.
    fn address(&self) -> &str {
        self.addresses.first().map_or("", String::as_str)
    }

    pub(crate) async fn register(&mut self, request: &RegisterRequest) -> Result<RegisterResponse, RpcError> {
        self.response_id = 0;
        match self.call("registerApplicationMaster", request).await {
            // The reply to an earlier try was lost.
            Err(RpcError::Remote { message, .. }) if message.contains("already registered") => {
                Ok(RegisterResponse::default())
            }
            outcome => outcome,
        }
    }

    /// The heartbeat. After a network error, send the very same request again: if the first one
    /// arrived, the ResourceManager repeats its reply and ignores the new contents.
    pub(crate) async fn allocate(&mut self, request: &mut AllocateRequest) -> Result<AllocateResponse, RpcError> {
        request.response_id = self.response_id;
        let mut response: AllocateResponse = self.call("allocate", request).await?;
        self.response_id = response.response_id;
        if let Some(token) = response.new_token.take() {
            // A token is checked only on connecting. To connect again now shows a fault while the old key is still
            // valid.
            tracing::info!("the ResourceManager rolled its key; reconnecting with the new token");
            self.token.send_replace(token);
            self.connection = None;
        }
        Ok(response)
    }

    /// Ends the application as a success or a failure, with these diagnostics. Returns whether it
    /// is unregistered yet, which takes several calls.
    pub(crate) async fn finish(&mut self, outcome: Result<&str, &str>) -> Result<bool, RpcError> {
        const SUCCEEDED: i32 = 1;
        const FAILED: i32 = 2;
        let (final_status, diagnostics) =
            outcome.map_or_else(|text| (FAILED, text.into()), |text| (SUCCEEDED, text.into()));
        let request = FinishRequest { diagnostics, final_status };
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
                None => {
                    let token = self.token.borrow().clone();
                    Connection::open(self.address(), PROTOCOL, Login::Token(&token, self.protection)).await?
                }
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
