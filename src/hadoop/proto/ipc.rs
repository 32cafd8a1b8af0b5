//! Messages of Hadoop's RPC layer and of its token files.

use std::fmt;

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RpcRequestHeader {
    #[prost(int32, required, tag = "1")]
    pub(crate) kind: i32,
    #[prost(int32, required, tag = "2")]
    pub(crate) operation: i32,
    #[prost(sint32, required, tag = "3")]
    pub(crate) call_id: i32,
    #[prost(bytes, required, tag = "4")]
    pub(crate) client_id: Vec<u8>,
    #[prost(sint32, required, tag = "5")]
    pub(crate) retry_count: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RpcResponseHeader {
    #[prost(uint32, required, tag = "1")]
    pub(crate) call_id: u32,
    /// Zero on success.
    #[prost(int32, required, tag = "2")]
    pub(crate) status: i32,
    #[prost(string, required, tag = "4")]
    pub(crate) exception: String,
    #[prost(string, required, tag = "5")]
    pub(crate) message: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct MethodHeader {
    #[prost(string, required, tag = "1")]
    pub(crate) method: String,
    #[prost(string, required, tag = "2")]
    pub(crate) protocol: String,
    #[prost(uint64, required, tag = "3")]
    pub(crate) version: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ConnectionContext {
    /// `None` with a token or a ticket: the server takes the user from that, and any other name for a proxy's client.
    #[prost(message, optional, tag = "2")]
    pub(crate) user: Option<User>,
    #[prost(string, required, tag = "3")]
    pub(crate) protocol: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct User {
    #[prost(string, required, tag = "1")]
    pub(crate) name: String,
}

/// A message of which no field matters.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Ignored {}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Sasl {
    #[prost(int32, required, tag = "2")]
    pub(crate) state: i32,
    #[prost(bytes, optional, tag = "3")]
    pub(crate) token: Option<Vec<u8>>,
    #[prost(message, repeated, tag = "4")]
    pub(crate) methods: Vec<SaslMethod>,
}

impl Sasl {
    pub(crate) const SUCCESS: i32 = 0;
    pub(crate) const NEGOTIATE: i32 = 1;
    pub(crate) const INITIATE: i32 = 2;
    pub(crate) const CHALLENGE: i32 = 3;
    pub(crate) const RESPONSE: i32 = 4;
    pub(crate) const WRAP: i32 = 5;
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SaslMethod {
    #[prost(string, required, tag = "1")]
    pub(crate) method: String,
    #[prost(string, required, tag = "2")]
    pub(crate) mechanism: String,
    #[prost(string, optional, tag = "3")]
    pub(crate) protocol: Option<String>,
    #[prost(string, optional, tag = "4")]
    pub(crate) server_id: Option<String>,
    #[prost(bytes, optional, tag = "5")]
    pub(crate) challenge: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message, serde::Serialize, serde::Deserialize)]
#[prost(skip_debug)]
pub(crate) struct Token {
    #[prost(bytes, required, tag = "1")]
    pub(crate) identifier: Vec<u8>,
    #[prost(bytes, required, tag = "2")]
    pub(crate) password: Vec<u8>,
    #[prost(string, required, tag = "3")]
    pub(crate) kind: String,
    #[prost(string, required, tag = "4")]
    pub(crate) service: String,
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({})", self.kind)
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct CredentialsProto {
    #[prost(message, repeated, tag = "1")]
    pub(crate) tokens: Vec<CredentialsEntry>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) secrets: Vec<CredentialsEntry>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct CredentialsEntry {
    #[prost(string, required, tag = "1")]
    pub(crate) alias: String,
    #[prost(message, optional, tag = "2")]
    pub(crate) token: Option<Token>,
    #[prost(bytes, optional, tag = "3")]
    pub(crate) secret: Option<Vec<u8>>,
}

/// The identifier of a ResourceManager's delegation token.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct YarnTokenIdentifier {
    #[prost(string, required, tag = "1")]
    pub(crate) owner: String,
    #[prost(string, required, tag = "2")]
    pub(crate) renewer: String,
    #[prost(uint64, required, tag = "4")]
    pub(crate) issued_ms: u64,
    #[prost(uint64, required, tag = "5")]
    pub(crate) max_ms: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TokenRequest {
    #[prost(string, required, tag = "1")]
    pub(crate) renewer: String,
}

/// The reply that issues a delegation token, and the request to renew one.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct TokenHolder {
    #[prost(message, required, tag = "1")]
    pub(crate) token: Token,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Expiry {
    #[prost(uint64, required, tag = "1")]
    pub(crate) expires_ms: u64,
}
