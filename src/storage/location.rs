//! From what a user writes to a storage and a path in it.
//!
//! A *location* is written as in Hadoop: a URL whose path is not escaped, or a path on the default file system.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use url::Url;

use super::disk::Disk;
use super::hdfs::Hdfs;
use super::{Readers, Result, Storage, StorageError};
use crate::hadoop::login::Caller;
use crate::hadoop::webhdfs::WebHdfs;

/// An HDFS, and where it serves WebHDFS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mount {
    pub(crate) url: Url,
    pub(crate) name_nodes: Vec<Url>,
}

/// Those that a pool knows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FileSystems {
    pub(crate) caller: Caller,
    /// `None` if that is the mounted one.
    pub(crate) default: Option<Mount>,
    pub(crate) staging: Option<Mount>,
}

/// The HDFS that has these NameNodes or, with none, the mounted file system. `prefix` is what comes before the path in
/// its locations.
pub(crate) fn open(prefix: &str, name_nodes: Vec<Url>, caller: &Caller, readers: Readers) -> Result<Arc<dyn Storage>> {
    let Some(first) = name_nodes.iter().min() else { return Ok(Arc::new(Disk { prefix: prefix.into(), readers })) };
    let identity = first.origin().ascii_serialization();
    let web = WebHdfs::new(name_nodes, caller).map_err(|error| StorageError::NoAccess(error.to_string()))?;
    Ok(Arc::new(Hdfs { prefix: prefix.into(), identity, readers, web: web.into() }))
}

pub(crate) trait Locator: Send + Sync {
    /// The storage of a location, and the path there.
    fn open(&self, location: &str) -> Result<(Arc<dyn Storage>, String)>;
}

impl Locator for FileSystems {
    fn open(&self, location: &str) -> Result<(Arc<dyn Storage>, String)> {
        let refuse = |problem: &str| StorageError::Refused(format!("{location} {problem}"));
        let path_start = location
            .split_once("://")
            .filter(|(scheme, _)| !scheme.contains('/'))
            .map_or(0, |(_, rest)| location.len() - rest.len() + rest.find('/').unwrap_or(rest.len()));
        let (prefix, path) = location.split_at(path_start);
        let name_nodes = match prefix {
            "file://" => None,
            "" => self.default.as_ref().map(|mount| mount.name_nodes.clone()),
            _ => Some(self.name_nodes_of(prefix).ok_or_else(|| refuse("is on no file system that the pool knows"))?),
        };
        let home = match (path.starts_with('/') || !prefix.is_empty(), &name_nodes) {
            (true, _) => String::new(),
            (false, Some(_)) => format!("user/{}", self.caller.user),
            (false, None) => return Err(refuse("is not an absolute path")),
        };
        let parts = Vec::from_iter(home.split('/').chain(path.split('/')).filter(|part| !["", "."].contains(part)));
        if parts.contains(&"..") {
            return Err(refuse("has .. in it"));
        }
        let storage = open(prefix, name_nodes.unwrap_or_default(), &self.caller, Readers::Everyone)?;
        Ok((storage, format!("/{}", parts.join("/"))))
    }
}

impl FileSystems {
    fn name_nodes_of(&self, prefix: &str) -> Option<Vec<Url>> {
        let url = Url::parse(prefix).ok()?;
        let is_same = |mount: &&Mount| {
            let port = |url: &Url| url.port().unwrap_or(8020);
            let same_host =
                url.host_str().zip(mount.url.host_str()).map(|(one, other)| one.eq_ignore_ascii_case(other));
            url.scheme() == mount.url.scheme()
                && same_host.is_none_or(|is_same| is_same && port(&url) == port(&mount.url))
        };
        if let Some(mount) = self.default.iter().chain(&self.staging).find(is_same) {
            return Some(mount.name_nodes.clone());
        }
        let (scheme, port) = [("webhdfs", ("http", 9870)), ("swebhdfs", ("https", 9871))]
            .into_iter()
            .find_map(|(own, web)| (own == url.scheme()).then_some(web))?;
        let web = Url::parse(&format!("{scheme}://{}:{}", url.host_str()?, url.port().unwrap_or(port))).ok()?;
        // One NameNode of a known file system stands for all of it.
        let known = self.default.iter().chain(&self.staging).find(|mount| mount.name_nodes.contains(&web));
        Some(known.map_or(vec![web], |mount| mount.name_nodes.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_location_is_read_as_hadoop_does() {
        let mount =
            Mount { url: "hdfs://nn:8020".parse().unwrap(), name_nodes: vec!["http://nn:9870".parse().unwrap()] };
        let systems = FileSystems {
            caller: crate::hadoop::login::Caller { user: "ann".into(), ..Default::default() },
            default: Some(mount),
            staging: None,
        };
        let read = |location| match systems.open(location) {
            Ok((storage, path)) => storage.location(&path),
            Err(error) => error.to_string(),
        };
        for (location, shown, identity) in [
            ("logs/./a b%20/", "/user/ann/logs/a b%20", "http://nn:9870/user/ann/logs/a b%20"),
            ("hdfs:///a//b", "hdfs:///a/b", "http://nn:9870/a/b"),
            ("hdfs://NN/a?#", "hdfs://NN/a?#", "http://nn:9870/a?#"),
            ("webhdfs://nn/a/", "webhdfs://nn/a", "http://nn:9870/a"),
            ("webhdfs://other:1", "webhdfs://other:1/", "http://other:1/"),
            ("file:///a", "file:///a", "file:///a"),
        ] {
            let (storage, path) = systems.open(location).unwrap();
            assert_eq!([read(location), storage.identify(&path).await.unwrap()], [shown, identity]);
        }
        assert_eq!(read("hdfs://other/a"), "hdfs://other/a is on no file system that the pool knows");
        assert_eq!(read("s3a://bucket/a"), "s3a://bucket/a is on no file system that the pool knows");
        assert_eq!(read("/a/../b"), "/a/../b has .. in it");
    }
}
