//! Hadoop's RPC transport: framing, authentication and calls, one at a time.

mod client;

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use prost::Message;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::codec::{Decoder, Framed, LengthDelimitedCodec};

pub(super) use self::client::Client;
pub(crate) use self::client::Endpoint;
use super::login::Caller;
use super::login::kerberos::KerberosError;
use super::proto::ipc::{
    ConnectionContext, MethodHeader, RpcRequestHeader, RpcResponseHeader, Sasl, SaslMethod, Token, User,
};
use super::sasl::{Answer, MAX_WRAPPED_BYTES, Protection, SaslError, ServerPrincipal, Session, Shield};

/// `hrpc`, version 9 and service class 0. One more byte says whether SASL follows.
const PREAMBLE: &[u8] = b"hrpc\x09\x00";
const SASL_CALL: i32 = -33;
const CONTEXT_CALL: i32 = -3;
const PROTOBUF_KIND: i32 = 2;
/// A large cluster's list of nodes has about a kilobyte for each.
const MAX_FRAME_BYTES: usize = 64 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(crate) enum RpcError {
    /// The call may or may not have arrived.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// The server threw a Java exception. `class` is its name without the package.
    #[error("{class}: {message}")]
    Remote { class: String, message: String },
    #[error(transparent)]
    Sasl(#[from] SaslError),
    #[error("the server offers {offered}, but Mitten needs {needed}")]
    Mechanism { offered: String, needed: String },
    #[error("the reply is not Hadoop RPC: {0}")]
    Malformed(#[from] prost::DecodeError),
}

impl RpcError {
    /// Whether the ResourceManager has restarted, and wants its ApplicationMasters to register again.
    pub(crate) fn asks_to_register(&self) -> bool {
        matches!(self, Self::Remote { class, .. } if class == "ApplicationMasterNotRegisteredException")
    }

    /// Whether the ResourceManager will never grant a container that was asked for.
    pub(crate) fn refuses_request(&self) -> bool {
        matches!(self, Self::Remote { class, .. } if class.ends_with("ResourceRequestException"))
    }

    fn refuses_token(&self) -> bool {
        matches!(self, Self::Remote { class, .. } if class == "InvalidToken")
    }

    /// Whether the daemon was out of reach, or was not the active one.
    pub(crate) fn may_pass(&self) -> bool {
        const ASK_LATER: [&str; 3] = ["StandbyException", "ObserverRetryOnActiveException", "RetriableException"];
        match self {
            Self::Remote { class, .. } => ASK_LATER.contains(&class.as_str()),
            other => matches!(other, Self::Io(_) | Self::Sasl(SaslError::Kerberos(KerberosError::Unreachable(_)))),
        }
    }

    /// Whether trying again is useless, as when the application has been killed or this attempt replaced.
    pub(crate) fn is_final(&self) -> bool {
        const VERDICTS: [&str; 3] =
            ["ApplicationAttemptNotFoundException", "InvalidApplicationMasterRequestException", "InvalidToken"];
        match self {
            Self::Remote { class, .. } => VERDICTS.contains(&class.as_str()),
            Self::Sasl(_) | Self::Mechanism { .. } => true,
            Self::Io(_) | Self::Malformed(_) => false,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Login<'a> {
    /// A token, with the weakest protection that is accepted.
    Token(&'a Token, Protection),
    Kerberos(&'a ServerPrincipal, &'a Caller),
    /// A user's name, which a cluster without Kerberos takes on trust.
    Simple(&'a str),
}

/// An authenticated connection. After any error, drop it and open another.
pub(super) struct Connection {
    frames: Framed<TcpStream, LengthDelimitedCodec>,
    protocol: &'static str,
    client_id: [u8; 16],
    next_call: i32,
    /// The SASL layer, with the bytes that have come through it and make no whole frame yet.
    layer: Option<(Shield, BytesMut)>,
}

impl Connection {
    pub(super) async fn open(address: &str, protocol: &'static str, login: Login<'_>) -> Result<Self, RpcError> {
        // A machine that is down does not refuse a connection, but is silent.
        let mut stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.map_err(io::Error::from)??;
        let opening = async {
            stream.set_nodelay(true)?;
            let sasl = if matches!(login, Login::Simple(_)) { 0 } else { SASL_CALL as u8 };
            stream.write_all(&[PREAMBLE, &[sasl]].concat()).await?;
            let frames = LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_framed(stream);
            let mut connection = Self { frames, protocol, client_id: random()?, next_call: 0, layer: None };
            let (shield, user) = match login {
                Login::Token(token, least) => (connection.log_in_by_token(token, least).await?, None),
                Login::Kerberos(server, Caller { user, is_proxied, rpc_protection, .. }) => {
                    (connection.log_in_by_kerberos(server, *rpc_protection).await?, is_proxied.then_some(&**user))
                }
                Login::Simple(name) => (None, Some(name)),
            };
            connection.layer = shield.map(|shield| (shield, BytesMut::new()));
            let context =
                ConnectionContext { user: user.map(|name| User { name: name.into() }), protocol: protocol.into() };
            connection.send(CONTEXT_CALL, &context.encode_length_delimited_to_vec()).await?;
            Ok(connection)
        };
        timeout(LOGIN_TIMEOUT, opening).await.map_err(io::Error::from)?
    }

    pub(super) async fn call<Reply: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> Result<Reply, RpcError> {
        let id = self.next_call;
        self.next_call = id.checked_add(1).unwrap_or(0);
        let header = MethodHeader { method: method.into(), protocol: self.protocol.into(), version: 1 };
        let body = [header.encode_length_delimited_to_vec(), request.encode_length_delimited_to_vec()].concat();
        timeout(CALL_TIMEOUT, self.exchange(id, &body)).await.map_err(io::Error::from)?
    }

    async fn log_in_by_token(&mut self, token: &Token, least: Protection) -> Result<Option<Shield>, RpcError> {
        let mut method = self.negotiate("TOKEN", "DIGEST-MD5").await?;
        let uri = format!("{}/{}", method.protocol(), method.server_id());
        // The server expects its own entry back, less the challenge.
        let challenge = method.challenge.take().unwrap_or_default();
        let answer = Answer::new(&challenge, &token.into(), &uri, least)?;
        let outcome = self.say(Sasl::INITIATE, Some(answer.response.clone().into()), vec![method]).await?;
        Ok(answer.verify(if outcome.state == Sasl::SUCCESS { outcome.token() } else { &[] })?.map(Shield::Digest))
    }

    async fn log_in_by_kerberos(
        &mut self,
        server: &ServerPrincipal,
        least: Protection,
    ) -> Result<Option<Shield>, RpcError> {
        let (method, peer) = (self.negotiate("KERBEROS", "GSSAPI").await?, self.frames.get_ref().peer_addr()?.ip());
        let (mut session, token) =
            Session::begin(server.check(method.protocol(), method.server_id(), peer).await?, least).await?;
        let mut reply = self.say(Sasl::INITIATE, Some(token), vec![method]).await?;
        while reply.state == Sasl::CHALLENGE {
            reply = self.say(Sasl::RESPONSE, Some(session.answer(reply.token())?), Vec::new()).await?;
        }
        Ok(session.conclude()?.map(Shield::Kerberos))
    }

    /// Returns the server's entry for this way to log in.
    async fn negotiate(&mut self, method: &str, mechanism: &str) -> Result<SaslMethod, RpcError> {
        let offered = self.say(Sasl::NEGOTIATE, None, Vec::new()).await?.methods;
        offered.iter().find(|each| each.method == method && each.mechanism == mechanism).cloned().ok_or_else(|| {
            let offered = Vec::from_iter(offered.iter().map(|each| format!("{} with {}", each.method, each.mechanism)));
            RpcError::Mechanism { offered: offered.join(", "), needed: format!("{method} with {mechanism}") }
        })
    }

    async fn say(&mut self, state: i32, token: Option<Vec<u8>>, methods: Vec<SaslMethod>) -> Result<Sasl, RpcError> {
        self.exchange(SASL_CALL, &Sasl { state, token, methods }.encode_length_delimited_to_vec()).await
    }

    fn frame(&self, call_id: i32, body: &[u8]) -> Bytes {
        let header = RpcRequestHeader {
            kind: PROTOBUF_KIND,
            operation: 0,
            call_id,
            client_id: if call_id == SASL_CALL { Vec::new() } else { self.client_id.to_vec() },
            retry_count: if call_id < 0 { -1 } else { 0 },
        };
        [&header.encode_length_delimited_to_vec(), body].concat().into()
    }

    /// Under a layer, the stream of frames is cut into pieces, and each travels in a SASL frame.
    async fn send(&mut self, call_id: i32, body: &[u8]) -> io::Result<()> {
        let frame = self.frame(call_id, body);
        let Some((layer, _)) = &mut self.layer else { return self.frames.send(frame).await };
        let stream = [&(frame.len() as u32).to_be_bytes(), &frame[..]].concat();
        for token in stream.chunks(MAX_WRAPPED_BYTES).map(|piece| layer.wrap(piece)).collect::<Result<Vec<_>, _>>()? {
            let wrapped = Sasl { state: Sasl::WRAP, token: Some(token), methods: Vec::new() };
            self.frames.send(self.frame(SASL_CALL, &wrapped.encode_length_delimited_to_vec())).await?;
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<Bytes, RpcError> {
        let closed = || io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection");
        let mut inner = LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec();
        loop {
            let frame = self.frames.next().await.ok_or_else(closed)??.freeze();
            let Some((layer, plain)) = &mut self.layer else { return Ok(frame) };
            // A connection whose data is damaged is worth opening again. That is not so for other faults of SASL.
            plain.extend(layer.unwrap(decode_reply::<Sasl>(frame, SASL_CALL)?.token()).map_err(io::Error::from)?);
            if let Some(frame) = inner.decode(plain)? {
                return Ok(frame.freeze());
            }
        }
    }

    async fn exchange<Reply: Message + Default>(&mut self, call_id: i32, body: &[u8]) -> Result<Reply, RpcError> {
        self.send(call_id, body).await?;
        decode_reply(self.receive().await?, call_id)
    }
}

fn decode_reply<Reply: Message + Default>(mut frame: Bytes, call_id: i32) -> Result<Reply, RpcError> {
    let header = RpcResponseHeader::decode_length_delimited(&mut frame)?;
    if header.status != 0 {
        let class = header.exception.rsplit(['.', '$']).next().unwrap_or_default().to_owned();
        let message = header.message.split("\n\tat ").next().unwrap_or_default().trim().to_owned();
        return Err(RpcError::Remote { class, message });
    }
    if header.call_id != call_id.cast_unsigned() {
        return Err(io::Error::other("the server answered another call").into());
    }
    Ok(Reply::decode_length_delimited(frame)?)
}

fn random() -> io::Result<[u8; 16]> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{assert_mixed, damaged};
    use crate::hadoop::proto::yarn::{AllocateResponse, Container, ContainerStatus};

    fn decode(frame: Vec<u8>) -> Result<AllocateResponse, RpcError> {
        decode_reply(frame.into(), 0)
    }

    #[test]
    fn an_exception_is_named_without_its_package_or_its_stack() {
        let (exception, message) =
            ("org.apache.SecretManager$InvalidToken".into(), "expired\n\tat a.B(B.java:1)".into());
        let header = RpcResponseHeader { call_id: u32::MAX, status: 2, exception, message };
        assert_eq!(decode(header.encode_length_delimited_to_vec()).unwrap_err().to_string(), "InvalidToken: expired");
    }

    #[test]
    fn a_damaged_reply_is_read_or_refused() {
        let reply = AllocateResponse {
            granted: vec![Container::default()],
            completed: vec![ContainerStatus::default()],
            ..Default::default()
        };
        let frame =
            [RpcResponseHeader::default().encode_length_delimited_to_vec(), reply.encode_length_delimited_to_vec()]
                .concat();
        assert_mixed(damaged(&frame, 5000).map(|frame| decode(frame).is_ok()));
    }
}
