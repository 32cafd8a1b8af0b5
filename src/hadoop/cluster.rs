//! Where a cluster's daemons listen, as its site files say.

use std::collections::BTreeMap;

use nix::unistd::{User, getuid};
use serde::{Deserialize, Serialize};
use url::Url;

use super::conf::{Configuration, Finding, value};
use super::hdfs::NativeAccess;
use super::login::issuers::Issuers;
use super::rpc::Endpoint;
use super::sasl::{Protection, ServerPrincipal};
use super::{namespace, resource_manager};
use crate::model::Spelling;

const RM: &str = "yarn.resourcemanager";
/// A NameNode's ports for HTTP and HTTPS in Hadoop 2.
pub(super) const OLD_WEB_PORTS: [u16; 2] = [50070, 50470];
const WEB_PORTS: [u16; 2] = [9870, 9871];
const ROUTER_WEB_PORTS: [u16; 2] = [50071, 50072];
const ROUTER_RPC_PORT: u16 = 8888;

/// One ResourceManager. With HA, a cluster has several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ResourceManagerAddress {
    pub(crate) web: Url,
    /// `host:port` of the service that ApplicationMasters call.
    pub(crate) scheduler: String,
    /// `host:port` of the service that clients call.
    #[serde(default)]
    pub(crate) client: Option<String>,
    #[serde(default)]
    pub(crate) principal: Option<ServerPrincipal>,
}

/// The cluster's ResourceManagers. The list is empty if the files name none.
pub(crate) fn resource_managers(conf: &Configuration) -> Result<Vec<ResourceManagerAddress>, Finding> {
    let mut found = Vec::new();
    for suffix in resource_manager_suffixes(conf)? {
        let key = format!("{RM}.ha.rm-ids");
        match (resource_manager(conf, &suffix)?, suffix.strip_prefix('.')) {
            (None, Some(id)) => {
                return Err(conf.finding(&key, format!("{key} lists {id}, but {RM}.hostname.{id} is not set")));
            }
            (address, _) => found.extend(address),
        }
    }
    Ok(found)
}

/// The suffix of each ResourceManager's keys.
fn resource_manager_suffixes(conf: &Configuration) -> Result<Vec<String>, Finding> {
    if conf.get_boolean(&format!("{RM}.ha.enabled"))? != Some(true) {
        return Ok(vec![String::new()]);
    }
    let ids = value::list(&conf.get(&format!("{RM}.ha.rm-ids"))?.unwrap_or_default());
    Ok(ids.iter().map(|id| format!(".{id}")).collect())
}

fn resource_manager(conf: &Configuration, suffix: &str) -> Result<Option<ResourceManagerAddress>, Finding> {
    let key = |name: &str| format!("{RM}.{name}{suffix}");
    let (scheme, web_key, web_port) = match https_only(conf, "yarn.http.policy")? {
        true => ("https", key("webapp.https.address"), 8090),
        false => ("http", key("webapp.address"), 8088),
    };
    let (web, scheduler) = (address(conf, &web_key)?, address(conf, &key("scheduler.address"))?);
    let hosts = [address(conf, &key("hostname"))?, address(conf, &key("address"))?, web.clone(), scheduler.clone()];
    let Some(host) = hosts.into_iter().flatten().find_map(|address| address.host) else { return Ok(None) };
    let web = web_url(conf, &web_key, scheme, &Address::complete(web, &host, web_port))?;
    Ok(Some(ResourceManagerAddress {
        web,
        scheduler: Address::complete(scheduler, &host, 8030),
        client: Some(Address::complete(address(conf, &key("address"))?, &host, 8032)),
        principal: principal(conf, &format!("{RM}.principal"))?,
    }))
}

/// `None` without Kerberos.
fn principal(conf: &Configuration, key: &str) -> Result<Option<ServerPrincipal>, Finding> {
    let (name, pattern) = (conf.get_trimmed(key)?, conf.get_trimmed(&format!("{key}.pattern"))?);
    // `hdfs-default.xml` lets a NameNode be anyone that the KDC knows, so a name that is set is more exact.
    let pattern = pattern.or((name.is_none() && key.starts_with("dfs.")).then(|| "*".into()));
    Ok(is_kerberized(conf)?.then(|| ServerPrincipal { key: key.into(), name, pattern }))
}

/// The web addresses of the NameNodes behind an `hdfs://`, `webhdfs://` or `swebhdfs://` URL.
pub(crate) fn name_nodes(conf: &Configuration, file_system: &Url) -> Result<Vec<Url>, Finding> {
    let name = file_system.host_str().unwrap_or_default();
    let secure = match file_system.scheme() {
        "hdfs" => https_only(conf, "dfs.http.policy")?,
        scheme => scheme == "swebhdfs",
    };
    let (scheme, side) = if secure { ("https", 1) } else { ("http", 0) };
    let base = format!("dfs.namenode.{scheme}-address");
    let router_port =
        address(conf, "dfs.federation.router.rpc-address")?.and_then(|rpc| rpc.port).unwrap_or(ROUTER_RPC_PORT);
    let of_router = address(conf, &format!("dfs.federation.router.{scheme}-address"))?.and_then(|web| web.port);
    // With no port in the files, both Hadoop 3's and Hadoop 2's are tried.
    let urls = |key: &str, web: Address, host: &str, rpc_port: Option<u16>| {
        let ports = match web.port {
            Some(port) => vec![port],
            None if rpc_port == Some(router_port) => vec![of_router.unwrap_or(ROUTER_WEB_PORTS[side])],
            None => vec![WEB_PORTS[side], OLD_WEB_PORTS[side]],
        };
        let host = web.host.as_deref().unwrap_or(host);
        ports.iter().map(|port| web_url(conf, key, scheme, &format!("{host}:{port}"))).collect::<Result<Vec<_>, _>>()
    };
    let (suffixes, mut found) = (name_node_suffixes(conf, name)?, Vec::new());
    if suffixes.is_empty() {
        let default = namespace::default_prefix(conf)?;
        let is_default =
            default.is_empty() || namespace::hdfs_of(&default).is_some_and(|it| it.host_str() == Some(name));
        let web = match (file_system.scheme(), address(conf, &base)?.unwrap_or_default()) {
            ("hdfs", _) if file_system.port() == Some(router_port) => Address::default(),
            // The key with no suffix belongs to the default file system, so its host must not be taken for another file
            // system's.
            ("hdfs", web) => Address { host: web.host.filter(|_| is_default), ..web },
            _ => Address { host: None, port: file_system.port() },
        };
        return urls(&base, web, name, file_system.port());
    }
    for suffix in suffixes {
        let (key, rpc) = (
            format!("{base}{suffix}"),
            address(conf, &format!("dfs.namenode.rpc-address{suffix}"))?.unwrap_or_default(),
        );
        found.extend(urls(
            &key,
            address(conf, &key)?.unwrap_or_default(),
            rpc.host.as_deref().unwrap_or(name),
            rpc.port,
        )?);
    }
    Ok(found)
}

/// The native way to the file system behind a URL. Only `hdfs://` has one.
pub(crate) fn native_access(conf: &Configuration, file_system: &Url) -> Result<NativeAccess, Finding> {
    const PORT: u16 = 8020;
    let Some(name) = file_system.host_str().filter(|_| file_system.scheme() == "hdfs") else {
        return Ok(NativeAccess::default());
    };
    let rpc_address =
        |suffix| Ok(Address::complete(address(conf, &format!("dfs.namenode.rpc-address{suffix}"))?, name, PORT));
    let mut name_nodes: Vec<_> = name_node_suffixes(conf, name)?.iter().map(rpc_address).collect::<Result<_, _>>()?;
    if name_nodes.is_empty() {
        name_nodes.push(format!("{name}:{}", file_system.port().unwrap_or(PORT)));
    }
    let by_host_name = conf.get_boolean("dfs.client.use.datanode.hostname")?;
    let transfer_protection = least_protection(conf, "dfs.data.transfer.protection")?;
    let transfer_protection = if is_kerberized(conf)? { transfer_protection } else { None };
    Ok(NativeAccess {
        name_nodes,
        by_host_name: by_host_name == Some(true),
        transfer_protection,
        key_servers: key_servers(conf)?,
    })
}

pub(crate) fn is_kerberized(conf: &Configuration) -> Result<bool, Finding> {
    Ok(conf.get_trimmed("hadoop.security.authentication")?.is_some_and(|it| it.eq_ignore_ascii_case("kerberos")))
}

/// The weakest of the protections that a key lists.
pub(crate) fn least_protection(conf: &Configuration, key: &str) -> Result<Option<Protection>, Finding> {
    let read = |word: &String| {
        let known = Protection::ALL.into_iter().find(|(_, name, _)| word.eq_ignore_ascii_case(name));
        let wrong =
            || conf.finding(key, format!("{key} has {word:?}, which is not authentication, integrity or privacy"));
        known.map(|(level, ..)| level).ok_or_else(wrong)
    };
    Ok(value::list(&conf.get(key)?.unwrap_or_default())
        .iter()
        .map(read)
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .min())
}

/// The daemons that issue tokens on a Kerberized cluster, for YARN and for these file systems.
pub(crate) fn issuers(conf: &Configuration, file_systems: &[Url]) -> Result<Issuers, Finding> {
    let (mut each, mut endpoints) = (Vec::new(), BTreeMap::new());
    for url in file_systems {
        let (name, web) = (url.host_str().unwrap_or_default(), name_nodes(conf, url)?);
        let service = (name_node_suffixes(conf, name)?.len() > 1).then(|| format!("ha-hdfs:{name}"));
        let (addresses, principal) =
            (native_access(conf, url)?.name_nodes, principal(conf, "dfs.namenode.kerberos.principal")?);
        if let Some(first) = web.first().filter(|first| !endpoints.contains_key(*first)) {
            endpoints.insert(first.clone(), Endpoint { addresses, principal });
            each.push((web, service));
        }
    }
    let managers = resource_managers(conf)?;
    let yarn = resource_manager::endpoint_of(&managers);
    let yarn_service = yarn.addresses.join(",");
    endpoints.extend(managers.first().map(|first| (first.web.clone(), yarn)));
    Ok(Issuers {
        file_systems: each,
        resource_managers: managers.into_iter().map(|manager| manager.web).collect(),
        yarn_service,
        yarn_principal: conf.get_trimmed(&format!("{RM}.principal"))?.unwrap_or_else(|| "yarn".into()),
        endpoints,
        key_servers: key_servers(conf)?,
        has_services_by_name: conf.get_boolean("hadoop.security.token.service.use_ip")? == Some(false),
    })
}

/// Reads the servers from a provider such as `kms://https@one;two:9600/kms`. Any other kind of provider has no servers.
fn key_servers(conf: &Configuration) -> Result<Vec<Url>, Finding> {
    let provider =
        conf.get_trimmed("hadoop.security.key.provider.path")?.or(conf.get_trimmed("dfs.encryption.key.provider.uri")?);
    let Some(Spelling { scheme: "kms", authority, path }) = provider.as_deref().map(Spelling::of) else {
        return Ok(Vec::new());
    };
    let (scheme, hosts) = authority.split_once('@').unwrap_or(("http", authority));
    let (hosts, port) = hosts.rsplit_once(':').unwrap_or((hosts, "9600"));
    hosts
        .split(';')
        .map(|host| web_url(conf, "hadoop.security.key.provider.path", scheme, &format!("{host}:{port}{path}")))
        .collect()
}

/// The suffix of the keys of each NameNode of a nameservice. The list is empty if `name` is a host's.
fn name_node_suffixes(conf: &Configuration, name: &str) -> Result<Vec<String>, Finding> {
    let ids = value::list(&conf.get(&format!("dfs.ha.namenodes.{name}"))?.unwrap_or_default());
    if ids.is_empty() && conf.origin(&format!("dfs.namenode.rpc-address.{name}")).is_some() {
        return Ok(vec![format!(".{name}")]);
    }
    Ok(ids.iter().map(|id| format!(".{name}.{id}")).collect())
}

/// Whom Hadoop takes us for, on a cluster without Kerberos.
pub(crate) fn hadoop_user() -> String {
    proxied_user().or(std::env::var("HADOOP_USER_NAME").ok().filter(|name| !name.is_empty())).unwrap_or_else(os_user)
}

/// The user for whom a gateway service acts.
pub(crate) fn proxied_user() -> Option<String> {
    std::env::var("HADOOP_PROXY_USER").ok().filter(|name| !name.is_empty())
}

pub(super) fn os_user() -> String {
    User::from_uid(getuid()).ok().flatten().map_or_else(|| getuid().to_string(), |user| user.name)
}

/// `host:port`, of which either may be missing. A wildcard is where a daemon binds, not a host.
#[derive(Clone, Default)]
struct Address {
    host: Option<String>,
    port: Option<u16>,
}

impl Address {
    fn complete(address: Option<Self>, host: &str, port: u16) -> String {
        let address = address.unwrap_or_default();
        format!("{}:{}", address.host.as_deref().unwrap_or(host), address.port.unwrap_or(port))
    }
}

fn address(conf: &Configuration, key: &str) -> Result<Option<Address>, Finding> {
    let Some(text) = conf.get_trimmed(key)? else { return Ok(None) };
    let authority = text.split_once("://").map_or(text.as_str(), |(_, rest)| rest);
    let url = Url::parse(&format!("rpc://{authority}"));
    let url = url.map_err(|error| conf.finding(key, format!("{key} is {text:?}, which is not host:port ({error})")))?;
    let host = url.host_str().filter(|host| *host != "0.0.0.0" && !host.contains("${"));
    Ok(Some(Address { host: host.map(String::from), port: url.port() }))
}

fn web_url(conf: &Configuration, key: &str, scheme: &str, authority: &str) -> Result<Url, Finding> {
    Url::parse(&format!("{scheme}://{authority}"))
        .map_err(|error| conf.finding(key, format!("{key} comes to {authority:?}, which is not host:port ({error})")))
}

fn https_only(conf: &Configuration, key: &str) -> Result<bool, Finding> {
    Ok(conf.get_trimmed(key)?.is_some_and(|policy| policy.eq_ignore_ascii_case("HTTPS_ONLY")))
}

#[cfg(test)]
mod tests {
    use super::super::conf::Origin;
    use super::*;

    fn conf(lines: &str) -> Configuration {
        let mut conf = Configuration::default();
        for (key, value) in lines.split_whitespace().filter_map(|pair| pair.split_once('=')) {
            conf.set(&key.replace("RM", RM), value, Origin::named("test"));
        }
        conf
    }

    fn managers(lines: &str) -> Vec<String> {
        resource_managers(&conf(lines)).unwrap().iter().map(|rm| format!("{} {}", rm.web, rm.scheduler)).collect()
    }

    fn nodes(url: &str, lines: &str) -> Vec<String> {
        name_nodes(&conf(lines), &url.parse().unwrap()).unwrap().iter().map(Url::to_string).collect()
    }

    #[test]
    fn a_resource_manager_takes_default_ports_and_never_a_wildcard() {
        assert_eq!(managers("RM.hostname=0.0.0.0"), [""; 0]);
        assert_eq!(managers("RM.hostname=rm"), ["http://rm:8088/ rm:8030"]);
        assert_eq!(managers("RM.address=rm:1 RM.webapp.address=0.0.0.0:2"), ["http://rm:2/ rm:8030"]);
        assert_eq!(managers("RM.hostname=rm yarn.http.policy=HTTPS_ONLY"), ["https://rm:8090/ rm:8030"]);
    }

    #[test]
    fn with_ha_only_the_suffixed_keys_count() {
        let files = "RM.ha.enabled=true RM.ha.rm-ids=a,b RM.scheduler.address=old:1 RM.hostname.a=one \
                     RM.hostname.b=two RM.webapp.address.b=web:9";
        assert_eq!(managers(files), ["http://one:8088/ one:8030", "http://web:9/ two:8030"]);
    }

    #[test]
    fn name_nodes_are_found_by_host_or_by_nameservice() {
        assert_eq!(nodes("hdfs://nn:8020", ""), ["http://nn:9870/", "http://nn:50070/"]);
        assert_eq!(nodes("hdfs://nn", "dfs.http.address=0.0.0.0:50070"), ["http://nn:50070/"]);
        assert_eq!(nodes("webhdfs://other:14000", "dfs.namenode.http-address=nn:1"), ["http://other:14000/"]);
        let ha = "dfs.ha.namenodes.ns=a,b dfs.namenode.http-address.ns.a=one:1 dfs.namenode.rpc-address.ns.b=two:8020";
        assert_eq!(nodes("hdfs://ns", ha), ["http://one:1/", "http://two:9870/", "http://two:50070/"]);
        assert_eq!(nodes("hdfs://router:8888", "dfs.namenode.http-address=nn:1"), ["http://router:50071/"]);
        assert_eq!(nodes("hdfs://other", "fs.defaultFS=hdfs://nn dfs.namenode.http-address=nn:1"), ["http://other:1/"]);
    }

    #[test]
    fn only_an_hdfs_url_has_native_access() {
        let native = |url: &str, lines| native_access(&conf(lines), &url.parse().unwrap()).unwrap().name_nodes;
        assert_eq!(native("hdfs://nn", ""), ["nn:8020"]);
        assert_eq!(native("hdfs://nn:9000", ""), ["nn:9000"]);
        assert_eq!(native("webhdfs://nn:9870", ""), [""; 0]);
        let ha = "dfs.ha.namenodes.ns=a,b dfs.namenode.rpc-address.ns.a=one:1 dfs.namenode.rpc-address.ns.b=two";
        assert_eq!(native("hdfs://ns", ha), ["one:1", "two:8020"]);
    }
}
