//! Where a cluster's daemons listen, as its site files say.

use nix::unistd::{User, getuid};
use serde::{Deserialize, Serialize};
use url::Url;

use super::conf::{Configuration, Finding, value};
use super::hdfs::NativeAccess;
use super::login::delegation::Issuers;
use super::sasl::Protection;

const RM: &str = "yarn.resourcemanager";

/// One ResourceManager. With HA, a cluster has several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ResourceManagerAddress {
    pub(crate) web: Url,
    /// `host:port` of the service that ApplicationMasters call.
    pub(crate) scheduler: String,
}

/// The cluster's ResourceManagers: none, if the files name none.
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

/// How the keys of each ResourceManager end.
fn resource_manager_suffixes(conf: &Configuration) -> Result<Vec<String>, Finding> {
    if conf.get(&format!("{RM}.ha.enabled"))?.and_then(|text| value::boolean(&text)) != Some(true) {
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
    Ok(Some(ResourceManagerAddress { web, scheduler: Address::complete(scheduler, &host, 8030) }))
}

/// The web addresses of the NameNodes behind an `hdfs://`, `webhdfs://` or `swebhdfs://` URL.
pub(crate) fn name_nodes(conf: &Configuration, file_system: &Url) -> Result<Vec<Url>, Finding> {
    let name = file_system.host_str().unwrap_or_default();
    let secure = match file_system.scheme() {
        "hdfs" => https_only(conf, "dfs.http.policy")?,
        scheme => scheme == "swebhdfs",
    };
    let (scheme, port) = if secure { ("https", 9871) } else { ("http", 9870) };
    let base = format!("dfs.namenode.{scheme}-address");
    let suffixes = name_node_suffixes(conf, name)?;
    if suffixes.is_empty() {
        let web = match file_system.scheme() {
            "hdfs" => address(conf, &base)?,
            _ => Some(Address { host: None, port: file_system.port() }),
        };
        return Ok(vec![web_url(conf, &base, scheme, &Address::complete(web, name, port))?]);
    }
    suffixes
        .iter()
        .map(|suffix| {
            let key = format!("{base}{suffix}");
            let rpc = address(conf, &format!("dfs.namenode.rpc-address{suffix}"))?;
            let host = rpc.and_then(|rpc| rpc.host).unwrap_or_else(|| name.to_owned());
            web_url(conf, &key, scheme, &Address::complete(address(conf, &key)?, &host, port))
        })
        .collect()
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
    let by_host_name = conf.get("dfs.client.use.datanode.hostname")?.and_then(|text| value::boolean(&text));
    let transfer_protection = least_protection(conf, "dfs.data.transfer.protection")?;
    let transfer_protection = if is_kerberized(conf)? { transfer_protection } else { None };
    Ok(NativeAccess { name_nodes, by_host_name: by_host_name == Some(true), transfer_protection })
}

pub(crate) fn is_kerberized(conf: &Configuration) -> Result<bool, Finding> {
    Ok(conf.get_trimmed("hadoop.security.authentication")?.is_some_and(|it| it.eq_ignore_ascii_case("kerberos")))
}

/// Of those that a key lists.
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

/// For a Kerberized cluster, and these of its file systems.
pub(crate) fn issuers(conf: &Configuration, file_systems: &[&Url]) -> Result<Issuers, Finding> {
    let mut each = Vec::new();
    for url in file_systems {
        let name = url.host_str().unwrap_or_default();
        let service = (name_node_suffixes(conf, name)?.len() > 1).then(|| format!("ha-hdfs:{name}"));
        each.push((name_nodes(conf, url)?, service));
    }
    each.dedup();
    let (managers, mut services) = (resource_managers(conf)?, Vec::new());
    for (manager, suffix) in managers.iter().zip(resource_manager_suffixes(conf)?) {
        let host = manager.web.host_str().unwrap_or_default();
        services.push(Address::complete(address(conf, &format!("{RM}.address{suffix}"))?, host, 8032));
    }
    Ok(Issuers {
        file_systems: each,
        resource_managers: managers.into_iter().map(|manager| manager.web).collect(),
        yarn_service: services.join(","),
        yarn_principal: conf.get_trimmed(&format!("{RM}.principal"))?.unwrap_or_else(|| "yarn".into()),
    })
}

/// How the keys of a nameservice's NameNodes end. None, if `name` is a host's.
fn name_node_suffixes(conf: &Configuration, name: &str) -> Result<Vec<String>, Finding> {
    let ids = value::list(&conf.get(&format!("dfs.ha.namenodes.{name}"))?.unwrap_or_default());
    if ids.is_empty() && conf.origin(&format!("dfs.namenode.rpc-address.{name}")).is_some() {
        return Ok(vec![format!(".{name}")]);
    }
    Ok(ids.iter().map(|id| format!(".{name}.{id}")).collect())
}

/// Whom Hadoop takes us for, on a cluster without Kerberos.
pub(crate) fn hadoop_user() -> String {
    std::env::var("HADOOP_USER_NAME").ok().filter(|name| !name.is_empty()).unwrap_or_else(os_user)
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
        assert_eq!(nodes("hdfs://nn:8020", ""), ["http://nn:9870/"]);
        assert_eq!(nodes("hdfs://nn", "dfs.http.address=0.0.0.0:50070"), ["http://nn:50070/"]);
        assert_eq!(nodes("webhdfs://other:14000", "dfs.namenode.http-address=nn:1"), ["http://other:14000/"]);
        let ha = "dfs.ha.namenodes.ns=a,b dfs.namenode.http-address.ns.a=one:1 dfs.namenode.rpc-address.ns.b=two:8020";
        assert_eq!(nodes("hdfs://ns", ha), ["http://one:1/", "http://two:9870/"]);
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
