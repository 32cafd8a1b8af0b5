//! Delegation tokens, which stand in for a Kerberos login where there is none: getting them, and their lifetimes.

use bytes::Buf;
use prost::Message;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::Caller;
use crate::hadoop::credentials::{get_bytes, get_number};
use crate::hadoop::http::{Daemon, HttpError, Service, origin};
use crate::hadoop::proto::ipc::{Token, YarnTokenIdentifier};

const HDFS_KIND: &str = "HDFS_DELEGATION_TOKEN";
const YARN_KIND: &str = "RM_DELEGATION_TOKEN";
/// Hadoop's usual life for a token that nobody renews.
const UNRENEWED_MS: u64 = 24 * 3600 * 1000;

/// What a client needs to know of a Kerberized cluster in order to get tokens for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Issuers {
    /// The web addresses of each HDFS's NameNodes, and the `service` that Java's client looks for in its token
    /// if that is not the NameNode's own address.
    pub(crate) file_systems: Vec<(Vec<Url>, Option<String>)>,
    pub(crate) resource_managers: Vec<Url>,
    /// Their RPC addresses, by which one knows a token for its own.
    pub(crate) yarn_service: String,
    pub(crate) yarn_principal: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Delegation {
    /// The web address of a daemon that takes it, as its HA twins do. It is the alias in a token file.
    pub(crate) audience: String,
    pub(crate) token: Token,
    /// Since 1970.
    pub(crate) issued_ms: u64,
    pub(crate) expires_ms: u64,
}

/// Who is to keep a token alive.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Renewer {
    /// For as long as the application that it is submitted with runs, up to the token's maximum.
    Yarn,
    /// Its owner, who needs Kerberos for that.
    Owner,
}

impl Delegation {
    /// `None` for any other kind of token. One that has a renewer is taken to last to its maximum.
    pub(crate) fn new(audience: &str, token: &Token) -> Option<Self> {
        let (has_renewer, issued_ms, max_ms) = match &*token.kind {
            HDFS_KIND => {
                let mut fields = &token.identifier[..];
                fields.try_get_u8().ok()?;
                let [_owner, renewer, _real_user] = [(); 3].map(|()| get_bytes(&mut fields));
                (!renewer?.is_empty(), get_number(&mut fields)?, get_number(&mut fields)?)
            }
            YARN_KIND => {
                let fields = YarnTokenIdentifier::decode(&*token.identifier).ok()?;
                (!fields.renewer.is_empty(), fields.issued_ms, fields.max_ms)
            }
            _ => return None,
        };
        let expires_ms = if has_renewer { max_ms } else { max_ms.min(issued_ms.saturating_add(UNRENEWED_MS)) };
        Some(Self { audience: audience.into(), token: token.clone(), issued_ms, expires_ms })
    }

    pub(crate) fn is_for_hdfs(&self) -> bool {
        self.token.kind == HDFS_KIND
    }
}

impl Issuers {
    /// One for each HDFS.
    pub(crate) async fn hdfs_tokens(&self, caller: &Caller, renewer: Renewer) -> Result<Vec<Delegation>, HttpError> {
        let mut tokens = Vec::new();
        for (addresses, service) in &self.file_systems {
            // The kind that WebHDFS gives by default is of no use to a NodeManager or to Java's client.
            let query = [("op", "GETDELEGATIONTOKEN"), ("kind", HDFS_KIND), ("renewer", self.name_of(renewer, caller))];
            let query = Vec::from_iter(query.into_iter().chain(service.as_deref().map(|it| ("service", it))));
            let name_node = Service::new(Daemon::NameNode, addresses.clone(), caller)?;
            let reply = name_node.request(Method::GET, &["webhdfs", "v1", ""], &query).in_person().send().await?;
            let mut token = reply.read(|json| issued(addresses, json["Token"]["urlString"].as_str()?))?;
            if renewer == Renewer::Owner {
                // Only that tells when it lapses.
                token.expires_ms = self.renew(caller, &token).await?;
            }
            tokens.push(token);
        }
        Ok(tokens)
    }

    /// For a token of HDFS whose renewer is its owner. Returns when it now expires.
    pub(crate) async fn renew(&self, caller: &Caller, token: &Delegation) -> Result<u64, HttpError> {
        let own =
            self.file_systems.iter().find(|(addresses, _)| addresses.iter().any(|it| origin(it) == token.audience));
        let name_node = Service::new(Daemon::NameNode, own.map(|(it, _)| it.clone()).unwrap_or_default(), caller)?;
        let query = [("op", "RENEWDELEGATIONTOKEN"), ("token", &token.token.to_url_string())];
        let reply = name_node.request(Method::PUT, &["webhdfs", "v1", ""], &query).in_person().send().await?;
        reply.read(|json| json["long"].as_u64())
    }

    /// `None` from a ResourceManager whose web port takes names on trust, and so issues none.
    pub(crate) async fn yarn_token(&self, caller: &Caller, renewer: Renewer) -> Result<Option<Delegation>, HttpError> {
        let manager = Service::new(Daemon::ResourceManager, self.resource_managers.clone(), caller)?;
        let (path, body) =
            (["ws", "v1", "cluster", "delegation-token"], json!({"renewer": self.name_of(renewer, caller)}));
        let reply = match manager.request(Method::POST, &path, &[]).json(&body).in_person().send().await {
            Err(HttpError::Refused { status, .. }) if status == 403 => return Ok(None),
            outcome => outcome?,
        };
        reply.read(|json| {
            let mut issued = issued(&self.resource_managers, json["token"].as_str()?)?;
            issued.token.service.clone_from(&self.yarn_service);
            if renewer == Renewer::Owner {
                issued.expires_ms = json["expiration-time"].as_u64()?.min(issued.expires_ms);
            }
            Some(Some(issued))
        })
    }

    fn name_of<'a>(&'a self, renewer: Renewer, caller: &'a Caller) -> &'a str {
        if renewer == Renewer::Yarn { &self.yarn_principal } else { &caller.user }
    }

    /// The short name that the cluster's own rules make of the principal that is logged in.
    pub(crate) async fn who_am_i(&self, caller: &Caller) -> Result<String, HttpError> {
        let Some((addresses, _)) = self.file_systems.first() else {
            let manager = Service::new(Daemon::ResourceManager, self.resource_managers.clone(), caller)?;
            let reply = manager.request(Method::GET, &["ws", "v1", "cluster", "userinfo"], &[]).send().await?;
            return reply.read(|json| Some(json["clusterUserInfo"]["requestedUser"].as_str()?.into()));
        };
        let name_node = Service::new(Daemon::NameNode, addresses.clone(), caller)?;
        let reply =
            name_node.request(Method::GET, &["webhdfs", "v1", ""], &[("op", "GETHOMEDIRECTORY")]).send().await?;
        reply.read(|json| Some(json["Path"].as_str()?.rsplit('/').next()?.into()))
    }
}

fn issued(addresses: &[Url], text: &str) -> Option<Delegation> {
    Delegation::new(&origin(addresses.first()?), &Token::from_url_string(text)?)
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
