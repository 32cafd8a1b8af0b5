//! Delegation tokens, which stand in for a Kerberos login where there is none, and their lifetimes.

use bytes::Buf;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::hadoop::credentials::{get_bytes, get_number};
use crate::hadoop::proto::ipc::{Token, YarnTokenIdentifier};

pub(super) const HDFS_KIND: &str = "HDFS_DELEGATION_TOKEN";
pub(super) const YARN_KIND: &str = "RM_DELEGATION_TOKEN";
pub(super) const KMS_KIND: &str = "kms-dt";
/// Hadoop's usual life for a token that nobody renews.
const UNRENEWED_MS: u64 = 24 * 3600 * 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Delegation {
    /// The web address of a daemon that takes it, as its HA twins do. It is the alias in a token file.
    pub(crate) audience: String,
    pub(crate) token: Token,
    /// In milliseconds since 1970.
    pub(crate) issued_ms: u64,
    pub(crate) expires_ms: u64,
    /// Whether the token is a launcher's, and so must outlive the pool's application.
    #[serde(default)]
    pub(crate) is_lent: bool,
}

/// Who is to keep a token alive.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Renewer {
    /// YARN renews the token while the application that it came with runs, up to the token's maximum life.
    Yarn,
    /// The token's owner renews it, and needs Kerberos for that.
    Owner,
}

impl Delegation {
    /// Returns `None` for a token that is no delegation token. One that has a renewer is taken to last to its maximum
    /// life.
    pub(crate) fn new(audience: &str, token: &Token) -> Option<Self> {
        let YarnTokenIdentifier { renewer, issued_ms, max_ms, .. } = identity_of(token)?;
        let expires_ms = if renewer.is_empty() { max_ms.min(issued_ms.saturating_add(UNRENEWED_MS)) } else { max_ms };
        Some(Self { audience: audience.into(), token: token.clone(), issued_ms, expires_ms, is_lent: false })
    }

    pub(crate) fn is_for_storage(&self) -> bool {
        self.token.kind != YARN_KIND
    }

    pub(super) fn owner(&self) -> String {
        identity_of(&self.token).unwrap_or_default().owner
    }
}

/// The owner, the renewer, and when it was issued and must end, from a Writable identifier.
fn fields_of(mut identifier: &[u8]) -> Option<YarnTokenIdentifier> {
    let fields = &mut identifier;
    fields.try_get_u8().ok()?;
    let [owner, renewer, _real_user] = [(); 3].map(|()| String::from_utf8(get_bytes(fields)?).ok());
    Some(YarnTokenIdentifier {
        owner: owner?,
        renewer: renewer?,
        issued_ms: get_number(fields)?,
        max_ms: get_number(fields)?,
    })
}

fn identity_of(token: &Token) -> Option<YarnTokenIdentifier> {
    match &*token.kind {
        YARN_KIND => YarnTokenIdentifier::decode(&*token.identifier).ok(),
        // HttpFS has kinds of its own.
        HDFS_KIND | KMS_KIND | "WEBHDFS delegation" | "SWEBHDFS delegation" => fields_of(&token.identifier),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{assert_mixed, damaged};

    #[test]
    fn a_token_lasts_to_its_maximum_only_if_it_has_a_renewer() {
        let identifier = |renewer: &[u8]| [b"\0\x03ann", renewer, b"\0\x05\x8a\x01\0\0\0\0\0\x01\x02"].concat();
        let read = |identifier| Delegation::new("", &Token { identifier, kind: HDFS_KIND.into(), ..Token::default() });
        let life = |renewer| read(identifier(renewer)).map(|token| (token.issued_ms, token.expires_ms));
        assert_eq!((life(b"\x04yarn"), life(b"\0")), (Some((5, 1 << 40)), Some((5, 5 + UNRENEWED_MS))));
        assert_mixed(damaged(&identifier(b"\x04yarn"), 2000).map(|identifier| read(identifier).is_some()));
    }
}
