//! TLS among a pool's own processes and towards its clients. No authority is involved: whoever dials has been
//! told the very certificate to expect, by staging or by the master.

use std::io;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::model::Secret;

/// The first byte of every TLS connection. No other connection to a master begins with it.
pub(crate) const FIRST_BYTE: u8 = 0x16;
/// By this ALPN name a worker tells itself from an HTTP client.
const OWN_PROTOCOL: &[u8] = b"mitten";

pub(crate) trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

/// A connection, with or without TLS. What is written must be flushed.
pub(crate) type Stream = Box<dyn Io>;

/// Certificates and their key, both as PEM.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct KeyPair {
    /// The server's own certificate comes first.
    pub(crate) certificates: String,
    pub(crate) key: Secret,
}

#[derive(Clone)]
pub(crate) struct Server {
    acceptor: TlsAcceptor,
    pub(crate) certificates: String,
    pub(crate) pin: String,
}

impl KeyPair {
    /// The new certificate is its own issuer, but no authority: to trust it vouches for this host alone.
    pub(crate) fn generate(hosts: &[&str]) -> io::Result<Self> {
        let generate = || {
            let (key, mut params) = (
                rcgen::KeyPair::generate()?,
                rcgen::CertificateParams::new(Vec::from_iter(hosts.iter().copied().map(String::from)))?,
            );
            params.distinguished_name.push(rcgen::DnType::CommonName, "Mitten");
            Ok::<_, rcgen::Error>(Self {
                certificates: params.self_signed(&key)?.pem(),
                key: key.serialize_pem().into(),
            })
        };
        generate().map_err(io::Error::other)
    }
}

impl Server {
    pub(crate) fn new(KeyPair { certificates, key }: KeyPair) -> io::Result<Self> {
        let chain = CertificateDer::pem_slice_iter(certificates.as_bytes()).collect::<Result<_, _>>();
        let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes());
        let key = key.map_err(|_| io::Error::other("there is no unencrypted private key in PEM form"))?;
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = config
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_single_cert(chain.map_err(io::Error::other)?, key);
        let mut config = config.map_err(io::Error::other)?;
        config.alpn_protocols = vec![OWN_PROTOCOL.into(), b"http/1.1".into()];
        Ok(Self { acceptor: Arc::new(config).into(), pin: pin_of(&certificates)?, certificates })
    }

    /// Also returns whether the peer says that it is one of the pool's own processes.
    pub(crate) async fn accept(&self, stream: TcpStream) -> io::Result<(Stream, bool)> {
        let stream = self.acceptor.accept(stream).await?;
        let is_own = stream.get_ref().1.alpn_protocol() == Some(OWN_PROTOCOL);
        Ok((Box::new(stream), is_own))
    }
}

/// The SHA-256 of the first certificate.
pub(crate) fn pin_of(certificates: &str) -> io::Result<String> {
    let first = CertificateDer::from_pem_slice(certificates.as_bytes());
    first
        .map(|first| hex::encode(Sha256::digest(first)))
        .map_err(|_| io::Error::other("there is no certificate in PEM form"))
}

/// The settings of a client that accepts one certificate, and no other.
pub(crate) fn pinned(pin: &str) -> io::Result<ClientConfig> {
    verified_by(Pinned(pin.into()))
}

pub(crate) fn verified_by(trust: impl Trust) -> io::Result<ClientConfig> {
    let provider = provider();
    let verifier = Arc::new(Verifier(trust, provider.signature_verification_algorithms));
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    Ok(config.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

#[expect(deprecated, reason = "reqwest has this one, and the other takes minutes to build")]
pub(crate) fn provider() -> Arc<crypto::CryptoProvider> {
    crypto::ring::default_provider().into()
}

/// Secures a connection between the pool's own processes. If there is no pin, the pool has no TLS.
pub(crate) async fn secure(stream: TcpStream, pin: Option<&str>) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    let Some(mut config) = pin.map(pinned).transpose()? else { return Ok(Box::new(stream)) };
    config.alpn_protocols = vec![OWN_PROTOCOL.into()];
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(stream.peer_addr()?.ip().into(), stream).await?))
}

/// Which certificates a client takes. That the server has the certificate's key is checked alike for all.
pub(crate) trait Trust: std::fmt::Debug + Send + Sync + 'static {
    fn check(&self, shown: Shown<'_>) -> Result<ServerCertVerified, Error>;

    fn explain_signature(error: Error) -> Error {
        error
    }
}

/// What a server has shown, as whom, and when.
pub(crate) struct Shown<'a> {
    pub(crate) certificate: &'a CertificateDer<'a>,
    pub(crate) intermediates: &'a [CertificateDer<'a>],
    pub(crate) host: &'a ServerName<'a>,
    pub(crate) now: UnixTime,
}

#[derive(Debug)]
struct Pinned(String);

impl Trust for Pinned {
    fn check(&self, shown: Shown<'_>) -> Result<ServerCertVerified, Error> {
        match hex::encode(Sha256::digest(shown.certificate)) == self.0 {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(Error::General("its certificate is not the one that the pool published".into())),
        }
    }
}

#[derive(Debug)]
struct Verifier<T>(T, WebPkiSupportedAlgorithms);

impl<T: Trust> ServerCertVerifier for Verifier<T> {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.check(Shown { certificate, intermediates, host, now })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.1).map_err(T::explain_signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.1).map_err(T::explain_signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}
