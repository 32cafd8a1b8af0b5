//! SASL DIGEST-MD5 (RFC 2831), with which Hadoop's daemons check a token and protect what follows.

mod gssapi;
mod layer;

use std::collections::BTreeMap;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

pub(crate) use self::gssapi::ServerPrincipal;
pub(super) use self::gssapi::Session;
use self::layer::Cipher;
pub(super) use self::layer::{Layer, MAX_WRAPPED_BYTES};
use super::login::kerberos::KerberosError;
use super::proto::ipc::Token;

/// The ciphers, the best first. A server offers weaker ones only beside these.
const CIPHERS: [(&str, Cipher); 2] = [("3des", Cipher::TripleDes), ("rc4", Cipher::Rc4)];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Protection {
    #[default]
    Authentication,
    Integrity,
    Privacy,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SaslError {
    #[error("the server's DIGEST-MD5 challenge has no nonce")]
    NoNonce,
    #[error("the server offers only the protection {0}, but the cluster's files here demand {1:?}")]
    Protection(String, Protection),
    #[error("the server offers only the ciphers {0}, but Mitten has 3des and rc4")]
    Cipher(String),
    #[error("the server did not prove who it is")]
    Impostor,
    #[error("a message from the server has a wrong checksum")]
    Forged,
    #[error("the server says that it is the principal {claimed}, but {expected}")]
    Principal { claimed: String, expected: String },
    #[error(transparent)]
    Kerberos(#[from] KerberosError),
    #[error(transparent)]
    Random(#[from] getrandom::Error),
}

/// What each message passes through once a login has agreed on integrity or privacy.
pub(super) enum Shield {
    Digest(Layer),
    Kerberos(Session),
}

pub(super) struct Identity {
    pub(super) user: String,
    pub(super) password: String,
}

/// The client's half of one exchange.
pub(super) struct Answer {
    pub(super) response: String,
    server_proof: String,
    layer: Option<Layer>,
}

impl Protection {
    /// Each protection, with its name in Hadoop's files and its name in SASL.
    pub(super) const ALL: [(Self, &str, &str); 3] = [
        (Self::Privacy, "privacy", "auth-conf"),
        (Self::Integrity, "integrity", "auth-int"),
        (Self::Authentication, "authentication", "auth"),
    ];
}

impl Shield {
    pub(super) fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>, SaslError> {
        match self {
            Self::Digest(layer) => layer.wrap(message),
            Self::Kerberos(session) => session.wrap(message),
        }
    }

    pub(super) fn unwrap(&mut self, wrapped: &[u8]) -> Result<Vec<u8>, SaslError> {
        match self {
            Self::Digest(layer) => layer.unwrap(wrapped),
            Self::Kerberos(session) => session.unwrap(wrapped),
        }
    }
}

impl From<&Token> for Identity {
    fn from(token: &Token) -> Self {
        Self { user: BASE64_STANDARD.encode(&token.identifier), password: BASE64_STANDARD.encode(&token.password) }
    }
}

impl From<SaslError> for io::Error {
    fn from(error: SaslError) -> Self {
        Self::other(error)
    }
}

impl Answer {
    /// Answers a challenge, and chooses the best protection that is offered.
    pub(super) fn new(challenge: &[u8], identity: &Identity, uri: &str, least: Protection) -> Result<Self, SaslError> {
        let cnonce = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        Self::with_nonce(challenge, identity, (uri, least), &cnonce)
    }

    fn with_nonce(
        challenge: &[u8],
        Identity { user, password }: &Identity,
        (uri, least): (&str, Protection),
        cnonce: &str,
    ) -> Result<Self, SaslError> {
        let offer = directives(&String::from_utf8_lossy(challenge));
        let offered = |name, otherwise| offer.get(name).map_or(otherwise, String::as_str);
        let has = |list: &str, wanted: &str| list.split(',').any(|item| item.trim() == wanted);
        let nonce = offer.get("nonce").ok_or(SaslError::NoNonce)?;
        let (realm, qops, ciphers) = (offered("realm", ""), offered("qop", "auth"), offered("cipher", ""));
        let chosen = Protection::ALL.into_iter().find(|(level, _, qop)| *level >= least && has(qops, qop));
        let (protection, _, qop) = chosen.ok_or_else(|| SaslError::Protection(qops.into(), least))?;
        let cipher =
            CIPHERS.into_iter().find(|(name, _)| has(ciphers, name)).ok_or_else(|| SaslError::Cipher(ciphers.into()));
        let (cipher_name, cipher) = (protection == Protection::Privacy).then_some(cipher).transpose()?.unzip();

        let secret = Md5::digest(format!("{user}:{realm}:{password}"));
        let session = Md5::new_with_prefix(secret).chain_update(format!(":{nonce}:{cnonce}")).finalize();
        let is_wrapped = protection > Protection::Authentication;
        let proof = |method: &str| {
            let body = if is_wrapped { ":00000000000000000000000000000000" } else { "" };
            let request = hex::encode(Md5::digest(format!("{method}:{uri}{body}")));
            hex::encode(Md5::digest(format!("{}:{nonce}:00000001:{cnonce}:{qop}:{request}", hex::encode(session))))
        };
        let response = format!(
            "charset=utf-8,username=\"{user}\",realm=\"{realm}\",nonce=\"{nonce}\",nc=00000001,\
             cnonce=\"{cnonce}\",digest-uri=\"{uri}\",response={},qop={qop}{}",
            proof("AUTHENTICATE"),
            cipher_name.map(|name| format!(",cipher=\"{name}\"")).unwrap_or_default()
        );
        let layer = is_wrapped.then(|| {
            Layer::new(&session, cipher, ["client-to-server", "server-to-client"])
                .ok_or_else(|| SaslError::Cipher(ciphers.into()))
        });
        Ok(Self { response, server_proof: proof(""), layer: layer.transpose()? })
    }

    /// Checks the server's last message, which only a holder of the password can write. Returns the layer
    /// that every later message must pass through, if there is one.
    pub(super) fn verify(self, outcome: &[u8]) -> Result<Option<Layer>, SaslError> {
        let proof = directives(&String::from_utf8_lossy(outcome)).remove("rspauth").unwrap_or_default();
        if proof.as_bytes().ct_eq(self.server_proof.as_bytes()).into() {
            Ok(self.layer)
        } else {
            Err(SaslError::Impostor)
        }
    }
}

/// Splits `a=1,b="2,3"` at the commas outside quotes.
fn directives(text: &str) -> BTreeMap<String, String> {
    let mut quoted = false;
    let pieces = text.split(|character| {
        quoted ^= character == '"';
        character == ',' && !quoted
    });
    let pairs = pieces.filter_map(|piece| piece.split_once('='));
    pairs.map(|(name, value)| (name.trim().to_ascii_lowercase(), value.trim().trim_matches('"').to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{assert_mixed, damaged};

    /// The values of RFC 2831's IMAP example.
    fn answer(offer: &str, least: Protection) -> Result<Answer, SaslError> {
        let challenge = format!(r#"realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",{offer},algorithm=md5-sess"#);
        let identity = Identity { user: "chris".into(), password: "secret".into() };
        Answer::with_nonce(challenge.as_bytes(), &identity, ("imap/elwood.innosoft.com", least), "OA6MHXh6VqTrRk")
    }

    #[test]
    fn both_proofs_match_the_rfc() {
        let answer = || answer(r#"qop="auth""#, Protection::Authentication).unwrap();
        assert!(answer().response.contains("response=d388dad90d4bbd760a152321f2143af7,"));
        assert!(matches!(answer().verify(b"rspauth=ea40f60335c427b5527b84dbabcdfffd"), Ok(None)));
        assert_eq!(answer().verify(b"rspauth=ea40f60335c427b5527b84dbabcdfffe").err(), Some(SaslError::Impostor));
        assert_eq!(answer().verify(b"").err(), Some(SaslError::Impostor));
    }

    #[test]
    fn the_best_protection_is_taken_and_none_below_the_least() {
        let best = answer(r#"qop="auth,auth-conf",cipher="des,rc4,3des""#, Protection::Authentication).unwrap();
        assert!(best.response.ends_with(r#"qop=auth-conf,cipher="3des""#));
        let weak = answer(r#"qop="auth,auth-int""#, Protection::Privacy).err();
        assert_eq!(weak, Some(SaslError::Protection("auth,auth-int".into(), Protection::Privacy)));
        let weak = answer(r#"qop="auth-conf",cipher="des,rc4-40""#, Protection::Privacy).err();
        assert_eq!(weak, Some(SaslError::Cipher("des,rc4-40".into())));
    }

    #[test]
    fn a_damaged_challenge_is_answered_or_refused() {
        let challenge = br#"realm="default",nonce="abc",qop="auth-conf",charset=utf-8,cipher="3des,rc4""#;
        let answer =
            |challenge: Vec<u8>| Answer::new(&challenge, &(&Token::default()).into(), "/", Protection::Privacy);
        assert_mixed(damaged(challenge, 2000).map(|challenge| answer(challenge).is_ok()));
    }
}
