//! Getting and renewing delegation tokens: over the web ports where those take Kerberos, and otherwise over RPC.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::Caller;
use super::delegation::{Delegation, HDFS_KIND, KMS_KIND, Renewer, YARN_KIND};
use super::keyring::KEYRING;
use crate::hadoop::credentials::Credentials;
use crate::hadoop::http::{Daemon, HttpError, Service, origin};
use crate::hadoop::proto::ipc::{Expiry, Token, TokenHolder, TokenRequest};
use crate::hadoop::rpc::{Client, Endpoint};
use crate::hadoop::{hdfs, resource_manager};

const WEBHDFS: [&str; 3] = ["webhdfs", "v1", ""];
const KMS: [&str; 2] = ["v1", ""];

/// What a client needs to know of a Kerberized cluster in order to get tokens for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Issuers {
    /// The web addresses of each HDFS's NameNodes, and the `service` that Java's client looks for in its token
    /// if that is not the NameNode's own address.
    pub(crate) file_systems: Vec<(Vec<Url>, Option<String>)>,
    pub(crate) resource_managers: Vec<Url>,
    /// The ResourceManagers' RPC addresses, by which a ResourceManager knows a token for its own.
    pub(crate) yarn_service: String,
    pub(crate) yarn_principal: String,
    /// Where each of these groups of daemons serves RPC, by the first of its web addresses.
    #[serde(default)]
    pub(crate) endpoints: BTreeMap<Url, Endpoint>,
    /// The addresses of the KMS, which has the keys of encryption zones.
    #[serde(default)]
    pub(crate) key_servers: Vec<Url>,
    /// Whether a token's service is a daemon's name, rather than its IP address.
    #[serde(default)]
    pub(crate) has_services_by_name: bool,
}

impl Issuers {
    /// Readies this process to call the cluster, and returns the short name that the cluster's rules make of its login.
    pub(crate) async fn log_in(&self, caller: &Caller) -> Result<String, HttpError> {
        let Some((first, _)) = self.file_systems.first() else { return self.name_at_yarn(caller).await };
        for (addresses, service) in &self.file_systems {
            let has_token = KEYRING.borrow().token_for(addresses).is_some();
            if !has_token && !self.takes_kerberos(addresses, caller).await? {
                let token = self.token_over_rpc(Daemon::NameNode, addresses, service.clone(), "", caller).await?;
                KEYRING.send_modify(|keyring| keyring.held.push(token));
            }
        }
        let name_node = Service::new(Daemon::NameNode, first.clone(), caller)?;
        let reply = name_node.request(Method::GET, &WEBHDFS, &[("op", "GETHOMEDIRECTORY")]).send().await?;
        reply.read(|json| Some(json["Path"].as_str()?.rsplit('/').next()?.into()))
    }

    async fn name_at_yarn(&self, caller: &Caller) -> Result<String, HttpError> {
        let manager = Service::new(Daemon::ResourceManager, self.resource_managers.clone(), caller)?;
        let path = ["ws", "v1", "cluster", "userinfo"];
        if caller.is_proxied {
            return Ok(caller.user.clone());
        } else if manager.takes_kerberos(&path).await {
            let reply = manager.request(Method::GET, &path, &[]).send().await?;
            return reply.read(resource_manager::rest::requested_user);
        }
        // The cluster's rules for short names cannot be read from here, so this applies Hadoop's default rule.
        let token = self.token_over_rpc(Daemon::ResourceManager, &self.resource_managers, None, "", caller).await?;
        Ok(token.owner().split(['/', '@']).next().unwrap_or_default().into())
    }

    /// Those in the token file that a launcher such as Oozie gives its child in the place of a ticket.
    pub(crate) async fn lent(&self) -> Vec<Delegation> {
        let Ok(Credentials { tokens, .. }) = Credentials::of_container() else { return Vec::new() };
        let find = |addresses: &[Url], kind: &str, services: Option<&[String]>| {
            let is_wanted =
                |token: &&Token| token.kind == kind && services.is_none_or(|all| all.contains(&token.service));
            let token = tokens.iter().map(|(_, token)| token).find(is_wanted)?;
            Some(Delegation { is_lent: true, ..Delegation::new(&origin(addresses.first()?), token)? })
        };
        let mut lent = Vec::new();
        for (addresses, service) in &self.file_systems {
            let mut services = Vec::from_iter(service.clone());
            for address in self.endpoint_of(addresses).addresses {
                services.extend([by_ip(&address).await, address]);
            }
            lent.extend(find(addresses, HDFS_KIND, Some(&services)));
        }
        lent.extend(find(&self.key_servers, KMS_KIND, None).into_iter().chain(find(
            &self.resource_managers,
            YARN_KIND,
            None,
        )));
        lent
    }

    /// Gets the tokens that tasks need: one for each HDFS, and one for the KMS if there is one and it answers.
    pub(crate) async fn storage_tokens(&self, caller: &Caller, renewer: Renewer) -> Result<Vec<Delegation>, HttpError> {
        let (name, mut tokens) = (self.name_of(renewer, caller), Vec::new());
        for (addresses, service) in &self.file_systems {
            tokens.push(self.or_lent(addresses, self.hdfs_token(addresses, service, name, caller).await).await?);
        }
        if !self.key_servers.is_empty() {
            match self.or_lent(&self.key_servers, self.kms_token(name, caller).await).await {
                Ok(token) => tokens.push(token),
                Err(error) => tracing::warn!(cause = %error, "tasks get no token for encryption zones"),
            }
        }
        for token in tokens.iter_mut().filter(|token| renewer == Renewer::Owner && !token.is_lent) {
            // Only a renewal tells when the token lapses.
            token.expires_ms = self.renew(caller, token).await?;
        }
        Ok(tokens)
    }

    /// Returns `None` if no token can be had. The master then knows only what the web port tells anyone.
    pub(crate) async fn yarn_token(&self, caller: &Caller, renewer: Renewer) -> Result<Option<Delegation>, HttpError> {
        let (managers, name) = (&self.resource_managers, self.name_of(renewer, caller));
        let (manager, body) =
            (Service::new(Daemon::ResourceManager, managers.clone(), caller)?, json!({"renewer": name}));
        let over_rest = async {
            let request = manager.request(Method::POST, &["ws", "v1", "cluster", "delegation-token"], &[]);
            request.json(&body).in_person().send().await?.read(|json| issued(managers, json["token"].as_str()?))
        };
        // The web port may ignore whom a proxy acts for, and would then issue the proxy's own token.
        let outcome = match if caller.is_proxied { None } else { Some(over_rest.await) } {
            Some(outcome) if !outcome.as_ref().is_err_and(HttpError::bars_the_web_port) => outcome,
            _ => self.token_over_rpc(Daemon::ResourceManager, managers, None, name, caller).await,
        };
        let mut token = match self.or_lent(managers, outcome).await {
            Err(error) if !error.is_passing() => return Ok(None),
            outcome => outcome?,
        };
        token.token.service.clone_from(&self.yarn_service);
        if renewer == Renewer::Owner && !token.is_lent {
            token.expires_ms = self.renew(caller, &token).await?.min(token.expires_ms);
        }
        Ok(Some(token))
    }

    /// Renews a token whose renewer is its owner, and returns when it now expires.
    pub(crate) async fn renew(
        &self,
        caller: &Caller,
        Delegation { audience, token, .. }: &Delegation,
    ) -> Result<u64, HttpError> {
        let groups = self
            .file_systems
            .iter()
            .map(|(addresses, _)| addresses)
            .chain([&self.key_servers, &self.resource_managers]);
        let addresses = groups
            .into_iter()
            .find(|group| group.iter().any(|it| origin(it) == *audience))
            .cloned()
            .unwrap_or_default();
        let (text, holder) = (token.to_url_string(), TokenHolder { token: token.clone() });
        let (daemon, path) = match &*token.kind {
            KMS_KIND => (Daemon::KeyServer, &KMS[..]),
            YARN_KIND => (Daemon::ResourceManager, &[][..]),
            _ => (Daemon::NameNode, &WEBHDFS[..]),
        };
        let service = Service::new(daemon, addresses.clone(), caller)?;
        if daemon == Daemon::ResourceManager {
            let path = ["ws", "v1", "cluster", "delegation-token", "expiration"];
            let request = service.request(Method::POST, &path, &[]).header("Hadoop-YARN-RM-Delegation-Token", &text);
            match request.json(&json!({})).in_person().send().await {
                Err(error) if caller.is_proxied || error.bars_the_web_port() => {}
                outcome => return outcome?.read(|json| json["expiration-time"].as_u64()),
            }
        } else if daemon == Daemon::KeyServer || self.takes_kerberos(&addresses, caller).await? {
            let query = [("op", "RENEWDELEGATIONTOKEN"), ("token", &text)];
            return service
                .request(Method::PUT, path, &query)
                .in_person()
                .send()
                .await?
                .read(|json| json["long"].as_u64());
        }
        Ok(self.call::<Expiry>(daemon, &addresses, ("renewDelegationToken", &holder), caller).await?.expires_ms)
    }

    async fn hdfs_token(
        &self,
        addresses: &[Url],
        service: &Option<String>,
        renewer: &str,
        caller: &Caller,
    ) -> Result<Delegation, HttpError> {
        if !self.takes_kerberos(addresses, caller).await? {
            return self.token_over_rpc(Daemon::NameNode, addresses, service.clone(), renewer, caller).await;
        }
        // The kind that WebHDFS gives by default is of no use to a NodeManager or to Java's client.
        let query = [("op", "GETDELEGATIONTOKEN"), ("kind", HDFS_KIND), ("renewer", renewer)];
        let query = Vec::from_iter(query.into_iter().chain(service.as_deref().map(|it| ("service", it))));
        self.token_over_web(Service::new(Daemon::NameNode, addresses.into(), caller)?, &WEBHDFS, &query).await
    }

    async fn kms_token(&self, renewer: &str, caller: &Caller) -> Result<Delegation, HttpError> {
        let kms = Service::new(Daemon::KeyServer, self.key_servers.clone(), caller)?;
        self.token_over_web(kms, &KMS, &[("op", "GETDELEGATIONTOKEN"), ("renewer", renewer)]).await
    }

    /// The KMS and HttpFS leave the token's service to the client.
    async fn token_over_web(
        &self,
        issuer: Service,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Delegation, HttpError> {
        let reply = issuer.request(Method::GET, path, query).in_person().send().await?;
        let mut issued = reply.read(|json| issued(issuer.addresses(), json["Token"]["urlString"].as_str()?))?;
        if let Some(first) = issuer.addresses().first().filter(|_| issued.token.service.is_empty()) {
            let address =
                format!("{}:{}", first.host_str().unwrap_or_default(), first.port_or_known_default().unwrap_or(0));
            issued.token.service = self.service_at(address).await;
        }
        Ok(issued)
    }

    /// The token in the reply has no service. It is given `service`, or else the daemon's own address.
    async fn token_over_rpc(
        &self,
        daemon: Daemon,
        addresses: &[Url],
        service: Option<String>,
        renewer: &str,
        caller: &Caller,
    ) -> Result<Delegation, HttpError> {
        let request = ("getDelegationToken", &TokenRequest { renewer: renewer.into() });
        let TokenHolder { mut token } = self.call(daemon, addresses, request, caller).await?;
        token.service = match service {
            Some(service) => service,
            None => self.service_at(self.endpoint_of(addresses).addresses.join(",")).await,
        };
        let issued = addresses.first().and_then(|first| Delegation::new(&origin(first), &token));
        issued.ok_or(HttpError::NoToken { service: daemon })
    }

    async fn call<Reply: prost::Message + Default>(
        &self,
        service: Daemon,
        addresses: &[Url],
        (method, request): (&str, &impl prost::Message),
        caller: &Caller,
    ) -> Result<Reply, HttpError> {
        let protocol = if service == Daemon::NameNode { hdfs::PROTOCOL } else { resource_manager::rpc::PROTOCOL };
        let mut client = Client::new(self.endpoint_of(addresses), protocol, caller.clone(), Vec::new());
        Box::pin(client.call(method, request)).await.map_err(|cause| HttpError::Rpc {
            service,
            address: client.addresses(),
            cause,
        })
    }

    async fn or_lent(
        &self,
        addresses: &[Url],
        outcome: Result<Delegation, HttpError>,
    ) -> Result<Delegation, HttpError> {
        match outcome {
            Err(error) if error.lacks_a_ticket() => {
                let is_theirs = |token: &Delegation| addresses.iter().any(|address| origin(address) == token.audience);
                self.lent().await.into_iter().find(is_theirs).ok_or(error)
            }
            outcome => outcome,
        }
    }

    /// A file system with no RPC address has only its web port, whatever that takes.
    async fn takes_kerberos(&self, name_nodes: &[Url], caller: &Caller) -> Result<bool, HttpError> {
        let has_no_choice = self.endpoint_of(name_nodes).addresses.is_empty();
        Ok(has_no_choice || Service::new(Daemon::NameNode, name_nodes.into(), caller)?.takes_kerberos(&WEBHDFS).await)
    }

    fn endpoint_of(&self, addresses: &[Url]) -> Endpoint {
        addresses.first().and_then(|first| self.endpoints.get(first)).cloned().unwrap_or_default()
    }

    async fn service_at(&self, address: String) -> String {
        if self.has_services_by_name { address } else { by_ip(&address).await }
    }

    fn name_of<'a>(&'a self, renewer: Renewer, caller: &'a Caller) -> &'a str {
        if renewer == Renewer::Yarn { &self.yarn_principal } else { &caller.user }
    }
}

/// `host:port` with the host's address, the IPv4 one first as Java has it.
async fn by_ip(address: &str) -> String {
    let found = tokio::net::lookup_host(address).await.ok().and_then(|all| all.min_by_key(|it| it.is_ipv6()));
    found.map_or_else(|| address.into(), |found| found.to_string())
}

fn issued(addresses: &[Url], text: &str) -> Option<Delegation> {
    Delegation::new(&origin(addresses.first()?), &Token::from_url_string(text)?)
}
