//! From what a user writes to a storage and a path in it.
//!
//! A *location* is written as in Hadoop: a URL whose path is not escaped, or a path on the default file system.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use url::Url;

use super::disk::Disk;
use super::hdfs::Hdfs;
use super::{Buckets, Readers, Result, Storage, StorageError};
use crate::hadoop::login::Caller;
use crate::hadoop::namespace::{Namespace, Resolved, System};
use crate::hadoop::webhdfs::WebHdfs;

/// The file systems that a pool knows. By default, that is only the mounted one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct FileSystems {
    pub(crate) caller: Caller,
    pub(crate) namespace: Namespace,
    pub(crate) buckets: Buckets,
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

    /// A location's prefix, and its path from the root. `quote` is applied to what is put before a relative path.
    fn qualify(&self, location: &str, _quote: fn(&str) -> String) -> Result<(String, String)> {
        Ok((String::new(), location.into()))
    }

    /// The paths at which other file systems are mounted, if the prefix is a mount table's.
    fn mount_points(&self, _prefix: &str) -> Vec<String> {
        Vec::new()
    }

    /// The user's home, if removed files are to be kept in a trash.
    fn home_with_trash(&self) -> Option<String> {
        None
    }
}

impl Locator for FileSystems {
    fn open(&self, location: &str) -> Result<(Arc<dyn Storage>, String)> {
        let (prefix, path) = self.qualify(location, str::to_owned)?;
        let Resolved { prefix, system, path } = self.namespace.resolve(&prefix, &path).map_err(refusal_of(location))?;
        let readers = Readers::ByUmask(self.namespace.umask);
        let storage = match system {
            System::Mounted => open(&prefix, Vec::new(), &self.caller, readers),
            System::Hdfs(name_nodes) => open(&prefix, name_nodes, &self.caller, readers),
            System::Bucket(name) => self.buckets.open(&prefix, &name),
        };
        Ok((storage?, path))
    }

    fn qualify(&self, location: &str, quote: fn(&str) -> String) -> Result<(String, String)> {
        self.namespace.qualify(location, &self.caller.user, quote).map_err(refusal_of(location))
    }

    fn mount_points(&self, prefix: &str) -> Vec<String> {
        self.namespace.mount_points(prefix)
    }

    fn home_with_trash(&self) -> Option<String> {
        self.namespace.has_trash.then(|| self.namespace.home_of(&self.caller.user))
    }
}

fn refusal_of(location: &str) -> impl Fn(String) -> StorageError {
    move |problem| StorageError::Refused(format!("{location:.1000} {problem}"))
}
