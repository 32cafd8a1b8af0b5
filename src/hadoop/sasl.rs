//! SASL DIGEST-MD5 (RFC 2831), with which YARN's daemons check a token.

use std::collections::BTreeMap;

use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SaslError {
    #[error("the server's DIGEST-MD5 challenge has no nonce")]
    NoNonce,
    #[error("the cluster demands RPC protection {0}, but Mitten speaks only hadoop.rpc.protection=authentication")]
    Protection(String),
    #[error("the server did not prove that it knows the token")]
    Impostor,
}

/// The client's half of one exchange.
pub(super) struct Answer {
    pub(super) response: String,
    server_proof: String,
}

impl Answer {
    pub(super) fn new(
        challenge: &[u8],
        user: &str,
        password: &str,
        uri: &str,
        cnonce: &str,
    ) -> Result<Self, SaslError> {
        let offer = directives(&String::from_utf8_lossy(challenge));
        let nonce = offer.get("nonce").ok_or(SaslError::NoNonce)?;
        let realm = offer.get("realm").map_or("", String::as_str);
        if let Some(offered) = offer.get("qop").filter(|offered| !offered.split(',').any(|qop| qop.trim() == "auth")) {
            return Err(SaslError::Protection(offered.clone()));
        }
        let secret = Md5::digest(format!("{user}:{realm}:{password}"));
        let session =
            hex::encode(Md5::new().chain_update(secret).chain_update(format!(":{nonce}:{cnonce}")).finalize());
        let proof = |method: &str| {
            let request = hex::encode(Md5::digest(format!("{method}:{uri}")));
            hex::encode(Md5::digest(format!("{session}:{nonce}:00000001:{cnonce}:auth:{request}")))
        };
        let response = format!(
            "charset=utf-8,username=\"{user}\",realm=\"{realm}\",nonce=\"{nonce}\",nc=00000001,\
             cnonce=\"{cnonce}\",digest-uri=\"{uri}\",response={},qop=auth",
            proof("AUTHENTICATE")
        );
        Ok(Self { response, server_proof: proof("") })
    }

    /// Checks the server's last message, which only a holder of the password can write.
    pub(super) fn verify(&self, outcome: &[u8]) -> Result<(), SaslError> {
        let proof = directives(&String::from_utf8_lossy(outcome)).remove("rspauth").unwrap_or_default();
        if proof.as_bytes().ct_eq(self.server_proof.as_bytes()).into() { Ok(()) } else { Err(SaslError::Impostor) }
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
    fn answer(qop: &str) -> Result<Answer, SaslError> {
        let challenge = format!(r#"realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",qop="{qop}",algorithm=md5-sess"#);
        Answer::new(challenge.as_bytes(), "chris", "secret", "imap/elwood.innosoft.com", "OA6MHXh6VqTrRk")
    }

    #[test]
    fn both_proofs_match_the_rfc() {
        let answer = answer("auth-conf,auth").unwrap();
        assert!(answer.response.contains("response=d388dad90d4bbd760a152321f2143af7,"));
        assert_eq!(answer.verify(b"rspauth=ea40f60335c427b5527b84dbabcdfffd"), Ok(()));
        assert_eq!(answer.verify(b"rspauth=ea40f60335c427b5527b84dbabcdfffe"), Err(SaslError::Impostor));
        assert_eq!(answer.verify(b""), Err(SaslError::Impostor));
    }

    #[test]
    fn a_demand_for_wrapping_is_named() {
        assert_eq!(answer("auth-int,auth-conf").err(), Some(SaslError::Protection("auth-int,auth-conf".into())));
    }

    #[test]
    fn a_damaged_challenge_is_answered_or_refused() {
        let challenge = br#"realm="default",nonce="abc",qop="auth",charset=utf-8,cipher="3des,rc4",algorithm=md5-sess"#;
        assert_mixed(
            damaged(challenge, 2000).map(|challenge| Answer::new(&challenge, "u", "p", "/default", "c").is_ok()),
        );
    }
}
