//! Calls to a daemon, or to the active one of an HA group, over a connection that is opened when it is needed.

use std::io;

use prost::Message;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Connection, Login, RpcError};
use crate::hadoop::login::Caller;
use crate::hadoop::login::keyring::KEYRING;
use crate::hadoop::sasl::ServerPrincipal;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    /// Each daemon's `host:port`.
    pub(crate) addresses: Vec<String>,
    /// Only a Kerberized cluster has this.
    pub(crate) principal: Option<ServerPrincipal>,
}

pub(in crate::hadoop) struct Client {
    endpoint: Endpoint,
    protocol: &'static str,
    caller: Caller,
    /// The daemons' web addresses, by which their delegation token is known. With none, no token is used.
    audience: Vec<Url>,
    connection: Option<Connection>,
}

impl Client {
    pub(in crate::hadoop) fn new(
        mut endpoint: Endpoint,
        protocol: &'static str,
        caller: Caller,
        audience: Vec<Url>,
    ) -> Self {
        // Each new connection first turns to the next address.
        let last = endpoint.addresses.len().min(1);
        endpoint.addresses.rotate_right(last);
        Self { endpoint, protocol, caller, audience, connection: None }
    }

    pub(in crate::hadoop) fn addresses(&self) -> String {
        self.endpoint.addresses.join(" or ")
    }

    /// Tries each daemon once, and the first again in case it had only closed an idle connection.
    /// It is safe to cancel, and then starts with the next daemon the next time.
    pub(in crate::hadoop) async fn call<Reply: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> Result<Reply, RpcError> {
        let (mut failure, mut dead_token) = (io::Error::other("no RPC address is configured").into(), None);
        for _ in 0..self.endpoint.addresses.len() + usize::from(self.connection.is_some()) {
            let calling = async {
                let mut connection = match self.connection.take() {
                    Some(connection) => connection,
                    None => self.connect_to_next().await?,
                };
                let reply = connection.call(method, request).await?;
                self.connection = Some(connection);
                Ok::<_, RpcError>(reply)
            };
            match calling.await {
                // An observer may not have heard of the token yet.
                Err(error) if error.refuses_token() => dead_token = Some(error),
                Err(error) if error.may_pass() => failure = error,
                outcome => return outcome,
            }
        }
        Err(dead_token.unwrap_or(failure))
    }

    async fn connect_to_next(&mut self) -> Result<Connection, RpcError> {
        self.endpoint.addresses.rotate_left(1);
        let token = KEYRING.borrow().token_for(&self.audience);
        let login = match (&token, &self.endpoint.principal) {
            (Some(token), _) => Login::Token(token, self.caller.rpc_protection),
            (None, Some(principal)) => Login::Kerberos(principal, &self.caller),
            (None, None) => Login::Simple(&self.caller.user),
        };
        Connection::open(&self.endpoint.addresses[0], self.protocol, login).await
    }
}
