//! The file systems that a cluster's files name, and on which of them a location lies.

use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use url::Url;

use super::cluster;
use super::conf::{Configuration, Finding, value};
use super::s3a::bucket_of;
use crate::model::{Spelling, path_below, tidy_path};

const HDFS_SCHEMES: [&str; 3] = ["hdfs", "webhdfs", "swebhdfs"];
const TABLES: &str = "fs.viewfs.mounttable.";
const UMASK_KEY: &str = "fs.permissions.umask-mode";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Namespace {
    /// `fs.defaultFS` up to its path. It is empty if that is the mounted file system.
    pub(crate) default: String,
    /// The folder of users' homes there.
    homes: String,
    pub(crate) mounts: Vec<Mount>,
    /// The file system that has the pool's staging folder.
    pub(crate) staging: Option<Mount>,
    tables: Vec<MountTable>,
    /// The name of the table that `viewfs:///` means.
    default_table: String,
    /// File systems that the files name but that cannot be used, and why.
    pub(crate) barred: Vec<(Url, String)>,
    /// `None` if the files set no umask.
    pub(crate) umask: Option<u32>,
    /// Whether `fs.trash.interval` asks for removed files to be kept.
    #[serde(default)]
    pub(crate) has_trash: bool,
}

/// An HDFS, and where it serves WebHDFS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mount {
    pub(crate) url: Url,
    pub(crate) name_nodes: Vec<Url>,
    /// The `host:port` of each NameNode, by which a URL may name it too.
    #[serde(default)]
    rpc_addresses: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct MountTable {
    name: String,
    /// A path in the table, and the location that it leads to. The fallback is at `/`.
    links: Vec<(String, String)>,
    /// Each entry of a kind that Mitten does not follow, with a regular expression for the paths that it covers.
    unfollowed: Vec<(String, String)>,
}

/// Where a location really is.
pub(crate) struct Resolved {
    /// What comes before the path when it is shown.
    pub(crate) prefix: String,
    pub(crate) system: System,
    pub(crate) path: String,
}

pub(crate) enum System {
    Mounted,
    /// An HDFS, with the addresses at which it serves WebHDFS.
    Hdfs(Vec<Url>),
    /// An S3 bucket, by its name.
    Bucket(String),
}

/// `fs.defaultFS` up to its path, or nothing for the mounted file system. Hadoop reads a bare `host:port` as HDFS.
pub(crate) fn default_prefix(conf: &Configuration) -> Result<String, Finding> {
    let Some(text) = conf.get_trimmed("fs.defaultFS")?.filter(|text| text != "local") else { return Ok(String::new()) };
    let text = if text.contains('/') { text } else { format!("hdfs://{text}") };
    let spelling = Spelling::of(&text);
    if spelling.scheme.is_empty() || Url::parse(&spelling.prefix()).is_err() {
        return Err(conf.finding("fs.defaultFS", format!("fs.defaultFS is {text:?}, which is not a URL")));
    }
    Ok(if spelling.is_file_url() { String::new() } else { spelling.prefix() })
}

/// The URL up to its path, if it names an HDFS.
pub(crate) fn hdfs_of(location: &str) -> Option<Url> {
    let url = Url::parse(&Spelling::of(location).prefix()).ok()?;
    (HDFS_SCHEMES.contains(&url.scheme()) && url.host_str().is_some_and(|host| !host.is_empty())).then_some(url)
}

impl Mount {
    pub(crate) fn new(url: Url, name_nodes: Vec<Url>) -> Self {
        Self { url, name_nodes, rpc_addresses: Vec::new() }
    }

    pub(crate) fn read(conf: &Configuration, url: Url) -> Result<Self, Finding> {
        let rpc_addresses = cluster::native_access(conf, &url)?.name_nodes;
        Ok(Self { name_nodes: cluster::name_nodes(conf, &url)?, rpc_addresses, url })
    }

    fn is_named_by(&self, url: &Url) -> bool {
        let address = authority_of(url);
        is_same(url, &self.url)
            || url.scheme() == "hdfs" && self.rpc_addresses.iter().any(|own| own.eq_ignore_ascii_case(&address))
    }
}

impl Namespace {
    pub(crate) fn read(conf: &Configuration) -> Result<Self, Finding> {
        let (default, tables) = (default_prefix(conf)?, MountTable::read_all(conf)?);
        let default_table = conf.get_trimmed(&format!("{TABLES}default.name.key"))?.unwrap_or_else(|| "default".into());
        let mut namespace = Self { default, tables, default_table, umask: umask(conf)?, ..Self::default() };
        let interval = conf.get_trimmed("fs.trash.interval")?;
        namespace.has_trash = interval.is_some_and(|minutes| value::float(&minutes) != Some(0.0));
        let homes_key = match namespace.table_of(&namespace.default) {
            Some(table) => format!("{TABLES}{}.homedir", table.name),
            None => "dfs.user.home.dir.prefix".into(),
        };
        namespace.homes = conf.get_trimmed(&homes_key)?.unwrap_or_else(|| "/user".into());

        let services = value::list(&conf.get("dfs.nameservices")?.unwrap_or_default());
        let services = services.iter().filter_map(|name| hdfs_of(&format!("hdfs://{name}")));
        let linked = namespace.tables.iter().flat_map(|table| &table.links).filter_map(|(_, target)| hdfs_of(target));
        let is_overloaded = conf.get("fs.hdfs.impl")?.is_some_and(|class| class.contains("View"));
        for url in Vec::from_iter(namespace.in_daily_use(conf)?.into_iter().chain(services).chain(linked)) {
            if is_overloaded && namespace.tables.iter().any(|table| Some(&*table.name) == url.host_str()) {
                namespace
                    .barred
                    .push((url, "has a mount table laid over it by fs.hdfs.impl, which Mitten does not follow".into()));
            } else if !namespace.mounts.iter().any(|mount| is_same(&mount.url, &url)) {
                match Mount::read(conf, url.clone()) {
                    Ok(mount) => namespace.mounts.push(mount),
                    Err(fault) if hdfs_of(&namespace.default).as_ref() == Some(&url) => return Err(fault),
                    Err(fault) => namespace.barred.push((url, format!("is configured wrongly: {fault}"))),
                }
            }
        }
        Ok(namespace)
    }

    /// The namespace of a record of format 1, which names only the default file system.
    pub(crate) fn of_one(default: Option<Mount>) -> Self {
        let prefix = default.as_ref().map(|mount| Spelling::of(mount.url.as_str()).prefix()).unwrap_or_default();
        Self { default: prefix, homes: "/user".into(), mounts: Vec::from_iter(default), ..Self::default() }
    }

    /// The file systems for which Hadoop's own jobs get tokens without naming them.
    pub(crate) fn in_daily_use(&self, conf: &Configuration) -> Result<Vec<Url>, Finding> {
        let listed = value::list(&conf.get("mapreduce.job.hdfs-servers")?.unwrap_or_default());
        let linked = self.table_of(&self.default).into_iter().flat_map(|table| &table.links).map(|(_, target)| target);
        Ok([&self.default].into_iter().chain(linked).chain(&listed).filter_map(|location| hdfs_of(location)).collect())
    }

    pub(crate) fn home_of(&self, user: &str) -> String {
        format!("{}/{user}", self.homes)
    }

    /// A location's prefix, and its path from the root. `quote` is applied to the user's home. The error completes a
    /// sentence that begins with the location.
    pub(crate) fn qualify(
        &self,
        location: &str,
        user: &str,
        quote: fn(&str) -> String,
    ) -> Result<(String, String), String> {
        // Hadoop reads `//host/path` in the default's scheme. With no such host, it is more likely a doubled slash.
        let in_default_scheme =
            location.starts_with("//").then(|| format!("{}:{location}", Spelling::of(&self.default).scheme));
        let is_known = |url: &String| {
            self.table_of(url).is_some() || hdfs_of(url).is_some_and(|url| self.mount_of(&url).is_some())
        };
        let in_default_scheme = in_default_scheme.filter(is_known);
        let spelling = Spelling::of(in_default_scheme.as_deref().unwrap_or(location));
        let path = match spelling.is_relative() {
            false => spelling.path.into(),
            true if self.default.is_empty() || !spelling.scheme.is_empty() => {
                return Err("is not an absolute path".into());
            }
            true => format!("{}/{}", quote(&self.home_of(user)), spelling.path),
        };
        Ok((spelling.prefix(), tidy_path(&path).ok_or("has a .. that leads above the root")?))
    }

    /// Resolves what [`Self::qualify`] has returned. The error has the same form as that function's.
    pub(crate) fn resolve(&self, prefix: &str, path: &str) -> Result<Resolved, String> {
        let system = if prefix.is_empty() { &self.default } else { prefix };
        if !system.starts_with("viewfs:") {
            return Ok(Resolved { prefix: prefix.into(), system: self.system_of(system)?, path: path.into() });
        }
        let table =
            self.table_of(system).ok_or_else(|| format!("is on {system}, for which the pool has no mount table"))?;
        let covers = |pattern: &String| Regex::new(pattern).ok().is_none_or(|pattern| pattern.is_match(path));
        if let Some((key, _)) = table.unfollowed.iter().find(|(_, pattern)| covers(pattern)) {
            return Err(format!("is mounted by {key}, a kind of link that Mitten does not follow: name its target"));
        }
        let links = table.links.iter().filter_map(|(point, target)| Some((path_below(path, point)?, target)));
        let (rest, target) =
            links.min_by_key(|(rest, _)| rest.len()).ok_or_else(|| format!("is below no mount point of {system}"))?;
        let target = Spelling::of(target);
        let path = tidy_path(&format!("{}{rest}", target.path)).filter(|_| !target.scheme.is_empty());
        let path = path.ok_or_else(|| format!("is below a mount point of {system} whose target is not a URL"))?;
        Ok(Resolved { system: self.system_of(&target.prefix())?, prefix: target.prefix(), path })
    }

    /// The list is empty unless the prefix is a mount table's.
    pub(crate) fn mount_points(&self, prefix: &str) -> Vec<String> {
        let table = self.table_of(if prefix.is_empty() { &self.default } else { prefix });
        table.into_iter().flat_map(|table| &table.links).map(|(point, _)| point.clone()).collect()
    }

    fn table_of(&self, location: &str) -> Option<&MountTable> {
        let name = |location| Some(Spelling::of(location)).filter(|it| it.scheme == "viewfs").map(|it| it.authority);
        let name = [name(location)?, name(&self.default).unwrap_or_default(), &self.default_table];
        let name = name.into_iter().find(|name| !name.is_empty())?.split(':').next()?;
        self.tables.iter().find(|table| table.name == name)
    }

    fn mount_of(&self, url: &Url) -> Option<&Mount> {
        self.mounts.iter().chain(&self.staging).find(|mount| mount.is_named_by(url))
    }

    fn system_of(&self, system: &str) -> Result<System, String> {
        let Spelling { scheme, authority, .. } = Spelling::of(system);
        let unknown = |advice: &str| format!("is on {system}, which is no file system that the pool knows: {advice}");
        let url = match (scheme, authority) {
            ("s3" | "s3a", _) => {
                let names = [Some(authority), bucket_of(&self.default)].into_iter().flatten();
                let name = names.into_iter().find(|name| !name.is_empty()).ok_or_else(|| unknown("name its bucket"))?;
                return Ok(System::Bucket(name.into()));
            }
            ("" | "file", "" | "localhost") => return Ok(System::Mounted),
            ("file", _) => return Err(unknown("a mounted file's URL has three slashes")),
            _ if !HDFS_SCHEMES.contains(&scheme) => {
                return Err(unknown(
                    "Mitten reaches hdfs://, viewfs://, webhdfs://, swebhdfs://, s3://, s3a:// and file://",
                ));
            }
            (_, "") => {
                let staging = self.staging.as_ref().filter(|_| self.default.is_empty()).map(|mount| mount.url.clone());
                hdfs_of(&self.default)
                    .or(staging)
                    .filter(|url| url.scheme() == scheme)
                    .ok_or_else(|| unknown("name its host"))?
            }
            _ => hdfs_of(system).ok_or_else(|| unknown("that is not a host and a port"))?,
        };
        if let Some((_, reason)) = self.barred.iter().find(|(barred, _)| is_same(barred, &url)) {
            return Err(format!("is on {system}, which {reason}"));
        } else if let Some(mount) = self.mount_of(&url) {
            return Ok(System::Hdfs(mount.name_nodes.clone()));
        } else if scheme == "hdfs" {
            return Err(unknown("list it in dfs.nameservices before the pool starts, or use its webhdfs:// URL"));
        }
        // A nameservice, or one NameNode of a known file system, stands for all of it.
        let (web, port) = if scheme == "swebhdfs" { ("https", 9871) } else { ("http", 9870) };
        let host = url.host_str().unwrap_or_default();
        let web = Url::parse(&format!("{web}://{host}:{}", url.port().unwrap_or(port)))
            .map_err(|error| unknown(&error.to_string()))?;
        let is_its_service =
            |mount: &Mount| url.port().is_none() && mount.url.port().is_none() && mount.url.host_str() == Some(host);
        let known = self
            .mounts
            .iter()
            .chain(&self.staging)
            .find(|mount| mount.name_nodes.contains(&web) || is_its_service(mount));
        Ok(System::Hdfs(known.map_or(vec![web], |mount| mount.name_nodes.clone())))
    }
}

fn authority_of(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(8020)).to_lowercase()
}

pub(crate) fn is_same(one: &Url, other: &Url) -> bool {
    one.scheme() == other.scheme() && authority_of(one) == authority_of(other)
}

impl MountTable {
    fn read_all(conf: &Configuration) -> Result<Vec<Self>, Finding> {
        let mut tables: Vec<Self> = Vec::new();
        for key in conf.keys() {
            let Some((name, entry)) = key.strip_prefix(TABLES).and_then(|rest| rest.split_once(".link")) else {
                continue;
            };
            let mut table =
                tables.pop_if(|table| table.name == name).unwrap_or(Self { name: name.into(), ..Self::default() });
            let target = conf.get_trimmed(key)?.unwrap_or_default();
            match entry.split_once('.').unwrap_or((entry, "/")) {
                ("" | "Fallback" | "MergeSlash", path) => {
                    table.links.extend(tidy_path(path).map(|path| (path, target)))
                }
                ("Regex", rest) => table.unfollowed.push((key.into(), rest.rsplit("#.").next().unwrap_or(rest).into())),
                (_, rest) => {
                    let path = rest.find('/').map_or("", |slash| rest[slash..].trim_end_matches('/'));
                    table.unfollowed.push((key.into(), format!("^{}(/|$)", regex_lite::escape(path))));
                }
            }
            tables.push(table);
        }
        Ok(tables)
    }
}

/// Reads a umask that is in octal, or that lists the rights which are left, such as `u=rwx,g=rx,o=`.
fn umask(conf: &Configuration) -> Result<Option<u32>, Finding> {
    let Some(text) = conf.get_trimmed(UMASK_KEY)? else { return Ok(None) };
    let symbolic = || {
        let mut allowed = 0;
        for clause in text.split(',') {
            let (who, rights) = clause.trim().split_once(['=', '+', '-'])?;
            let rights = rights.chars().map(|right| Some(1 << "xwr".find(right)?)).sum::<Option<u32>>()?;
            let who = if who.is_empty() { "ugo".into() } else { who.replace('a', "ugo") };
            for class in who.chars() {
                let shift = 3 * "ogu".find(class)?;
                allowed = match clause.trim().chars().find(|sign| "=+-".contains(*sign))? {
                    '=' => allowed & !(7 << shift) | rights << shift,
                    '+' => allowed | rights << shift,
                    _ => allowed & !(rights << shift),
                };
            }
        }
        Some(!allowed & 0o777)
    };
    let wrong = || conf.finding(UMASK_KEY, format!("{UMASK_KEY} is {text:?}, which is not like 027 or u=rwx,g=rx,o="));
    u32::from_str_radix(&text, 8).ok().filter(|mask| *mask <= 0o777).or_else(symbolic).map(Some).ok_or_else(wrong)
}

#[cfg(test)]
mod tests {
    use super::super::conf::Origin;
    use super::*;

    fn namespace(lines: &str) -> Result<Namespace, Finding> {
        let mut conf = Configuration::default();
        for (key, value) in lines.split_whitespace().filter_map(|pair| pair.split_once('=')) {
            conf.set(&key.replace('~', TABLES), value, Origin::named("test"));
        }
        Namespace::read(&conf)
    }

    /// As the first NameNode's host and the path there.
    fn place(namespace: &Namespace, location: &str) -> String {
        let resolved = namespace
            .qualify(location, "ann", str::to_owned)
            .and_then(|(prefix, path)| namespace.resolve(&prefix, &path));
        let show = |Resolved { system, path, .. }| match system {
            System::Mounted => format!("disk{path}"),
            System::Hdfs(name_nodes) => format!("{}{path}", name_nodes[0].host_str().unwrap()),
            System::Bucket(name) => format!("bucket {name}{path}"),
        };
        resolved.map_or_else(|problem| problem, show)
    }

    const SERVICES: &str = "dfs.nameservices=a,b dfs.ha.namenodes.a=x,y dfs.namenode.rpc-address.a.x=a1:8020 \
        dfs.namenode.rpc-address.a.y=a2:8020 dfs.namenode.rpc-address.b=b1:9000";

    #[test]
    fn every_spelling_of_hadoops_leads_to_the_same_place() {
        let namespace =
            namespace(&format!("fs.defaultFS=hdfs://a/ dfs.user.home.dir.prefix=/home {SERVICES}")).unwrap();
        let spellings = "/home/ann/f f ./x/../f ../ann/f/ hdfs:/home/ann/f hdfs:///home//ann/f hdfs://A/home/ann/f \
            hdfs://a:8020/home/ann/f hdfs://a2/home/ann/f //a/home/ann/f //home/ann/f webhdfs://a/home/ann/f webhdfs://a2:9870/home/ann/f";
        for location in spellings.split_whitespace() {
            assert_eq!(place(&namespace, location), "a1/home/ann/f", "{location}");
        }
        for (location, expected) in [
            ("hdfs://b/a b%20?#", "b1/a b%20?#"),
            ("file:/f", "disk/f"),
            ("file://localhost/f", "disk/f"),
            ("webhdfs://other:1", "other/"),
            ("hdfs://other/f", "is on hdfs://other, which is no file system that the pool knows"),
            ("file://tmp/f", "is on file://tmp, which"),
            ("S3://b/f", "bucket b/f"),
            ("s3a:///f", "is on s3a://, which"),
            ("gs://bucket/f", "is on gs://bucket, which"),
            ("hdfs:f", "is not an absolute path"),
            ("/../f", "has a .. that leads above the root"),
        ] {
            assert!(place(&namespace, location).starts_with(expected), "{location}: {}", place(&namespace, location));
        }
    }

    #[test]
    fn a_plain_path_on_a_file_system_that_mitten_cannot_reach_is_never_a_disks() {
        for default in ["gs://bucket/", "abfs://c@account.dfs.core.windows.net", "viewfs://none", "hdfs:///"] {
            let namespace = namespace(&format!("fs.defaultFS={default}")).unwrap();
            for location in ["/f", "f"] {
                assert!(place(&namespace, location).starts_with(&format!("is on {}", &default[..5])), "{default}");
            }
        }
    }

    #[test]
    fn a_plain_path_is_in_the_default_bucket() {
        let namespace = namespace("fs.defaultFS=s3a://b").unwrap();
        for location in ["/user/ann/f", "f", "s3a:/user/ann/f", "s3://b/user/ann/f"] {
            assert_eq!(place(&namespace, location), "bucket b/user/ann/f", "{location}");
        }
    }

    #[test]
    fn a_mount_table_is_followed_by_its_longest_link() {
        let table = "fs.defaultFS=viewfs://fed ~fed.link./data=hdfs://a/d ~fed.link./data/new.1=hdfs://b/n ~fed.homedir=/data/u \
            ~fed.link./cloud=s3a://bucket ~fed.linkNfly../many=hdfs://a/m,hdfs://b/m ~fed.linkRegex.^/r[0-9]=hdfs://a/$0 \
            ~other.linkFallback=hdfs://b/";
        let namespace = namespace(&format!("{table} {SERVICES}")).unwrap();
        for (location, expected) in [
            ("/data/x", "a1/d/x"),
            ("viewfs:/data/new.1", "b1/n"),
            ("f", "a1/d/u/ann/f"),
            ("viewfs://other/data/x", "b1/data/x"),
            ("/database", "is below no mount point of viewfs://fed"),
            ("/cloud/x", "bucket bucket/x"),
            ("/many/x", "is mounted by fs.viewfs.mounttable.fed.linkNfly"),
            ("/r1/x", "is mounted by fs.viewfs.mounttable.fed.linkRegex"),
            ("hdfs:///x", "is on hdfs://, which"),
        ] {
            assert!(place(&namespace, location).starts_with(expected), "{location}: {}", place(&namespace, location));
        }
    }

    #[test]
    fn a_umask_is_octal_or_symbolic() {
        let read = |text| namespace(&format!("{UMASK_KEY}={text}")).ok().and_then(|it| it.umask);
        let masks = ["027", "77", "0002", "u=rwx,g=rx,o=", "a+rwx,o-w", "089", "u=q"].map(read);
        assert_eq!(masks, [Some(0o27), Some(0o77), Some(2), Some(0o27), Some(2), None, None]);
    }
}
