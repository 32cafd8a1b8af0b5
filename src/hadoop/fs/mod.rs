//! Users' files, on HDFS or on a file system that is mounted.
//!
//! A *location* is written as in Hadoop: a URL whose path is not escaped, or a path on the default file system.

mod glob;

use std::fs;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::pin::Pin;
use std::time::UNIX_EPOCH;

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeekExt};
use tokio_util::io::StreamReader;
use url::Url;

use super::http::HttpError;
use super::login::Caller;
use super::retry::MayPass;
use super::webhdfs::{Block, FileStatus, WebHdfs};

/// What Hadoop takes for the block size of a file that has none.
const MOUNTED_BLOCK_BYTES: u64 = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FsError {
    /// Trying again may help.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Refused(String),
}

impl MayPass for FsError {
    fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable(_))
    }
}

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

/// Its functions take absolute paths.
pub(crate) struct FileSystem {
    /// What comes before the path in its locations, as the user wrote it.
    prefix: String,
    hdfs: Option<WebHdfs>,
}

impl FileSystems {
    /// The file system of a location, and the path there.
    pub(crate) fn open(&self, location: &str) -> Result<(FileSystem, String), FsError> {
        let refuse = |problem: &str| FsError::Refused(format!("{location} {problem}"));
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
        let hdfs = name_nodes.map(|name_nodes| WebHdfs::new(name_nodes, &self.caller)).transpose();
        let hdfs = hdfs.map_err(|error| FsError::Refused(error.to_string()))?;
        Ok((FileSystem { prefix: prefix.into(), hdfs }, format!("/{}", parts.join("/"))))
    }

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
        Some(vec![Url::parse(&format!("{scheme}://{}:{}", url.host_str()?, url.port().unwrap_or(port))).ok()?])
    }
}

impl FileSystem {
    pub(crate) fn location(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    pub(crate) async fn status(&self, path: &str) -> Result<Option<FileStatus>, FsError> {
        match &self.hdfs {
            Some(hdfs) => self.remote(path, hdfs.status(path).await),
            None => self.mounted(path, mounted_status(Path::new(path))),
        }
    }

    /// In order of name. Empty if there is no such folder.
    pub(crate) async fn list(&self, path: &str) -> Result<Vec<FileStatus>, FsError> {
        let mut entries = match &self.hdfs {
            Some(hdfs) => self.remote(path, hdfs.list(path).await)?,
            None if !Path::new(path).is_dir() => Vec::new(),
            None => {
                let read =
                    |entry: io::Result<fs::DirEntry>| entry.and_then(|it| mounted_status(&it.path())).transpose();
                self.mounted(path, fs::read_dir(path).and_then(|entries| entries.filter_map(read).collect()))?
            }
        };
        // HDFS lists a file as a folder with one nameless entry.
        entries.retain(|entry| !entry.path_suffix.is_empty());
        entries.sort_by(|one, other| one.path_suffix.cmp(&other.path_suffix));
        Ok(entries)
    }

    /// None where they cannot be told, as through a gateway.
    pub(crate) async fn blocks(&self, path: &str) -> Result<Vec<Block>, FsError> {
        let Some(hdfs) = &self.hdfs else { return Ok(Vec::new()) };
        match self.remote(path, hdfs.blocks(path).await) {
            Err(FsError::Refused(_)) => Ok(Vec::new()),
            outcome => outcome,
        }
    }

    pub(crate) async fn read(&self, path: &str, part: Range<u64>) -> Result<Pin<Box<dyn AsyncRead>>, FsError> {
        let Some(hdfs) = &self.hdfs else {
            let mut file = self.mounted(path, tokio::fs::File::open(path).await)?;
            self.mounted(path, file.seek(io::SeekFrom::Start(part.start)).await)?;
            return Ok(Box::pin(file.take(part.end - part.start)));
        };
        let body = self.remote(path, hdfs.open(path, part).await)?.bytes_stream();
        Ok(Box::pin(StreamReader::new(body.map_err(|error| io::Error::other(super::http::root_cause(&error))))))
    }

    /// Copies a local file, over any that is there, and makes the folders above it.
    pub(crate) async fn put(&self, source: &Path, path: &str) -> Result<(), FsError> {
        match &self.hdfs {
            Some(hdfs) => self.remote(path, hdfs.put(path, source).await),
            None => self.mounted(path, make_folder_of(path).and_then(|()| fs::copy(source, path)).map(drop)),
        }
    }

    pub(crate) async fn touch(&self, path: &str) -> Result<(), FsError> {
        match &self.hdfs {
            Some(hdfs) => self.remote(path, hdfs.touch(path).await),
            None => self.mounted(path, fs::write(path, "")),
        }
    }

    pub(crate) async fn make_folder(&self, path: &str) -> Result<(), FsError> {
        match &self.hdfs {
            Some(hdfs) => self.remote(path, hdfs.make_folder(path).await),
            None => self.mounted(path, fs::create_dir_all(path)),
        }
    }

    /// False if the target exists.
    pub(crate) async fn rename(&self, from: &str, to: &str) -> Result<bool, FsError> {
        match &self.hdfs {
            Some(hdfs) => self.remote(to, hdfs.rename(from, to, false).await),
            None if Path::new(to).symlink_metadata().is_ok() => Ok(false),
            None => self.mounted(to, fs::rename(from, to).map(|()| true)),
        }
    }

    /// A folder, with all that is in it. That there is none is no error.
    pub(crate) async fn remove(&self, path: &str) -> Result<(), FsError> {
        match &self.hdfs {
            Some(hdfs) => self.remote(path, hdfs.delete(path).await),
            None if !Path::new(path).exists() => Ok(()),
            None => self.mounted(path, fs::remove_dir_all(path)),
        }
    }

    fn remote<T>(&self, path: &str, outcome: Result<T, HttpError>) -> Result<T, FsError> {
        outcome.map_err(|error| match error {
            // It is replaced, by the master or by its owner.
            HttpError::DeadToken { .. } => FsError::Unreachable(error.to_string()),
            _ if error.is_passing() => FsError::Unreachable(error.to_string()),
            _ => FsError::Refused(format!("{}: {error}", self.location(path))),
        })
    }

    fn mounted<T>(&self, path: &str, outcome: io::Result<T>) -> Result<T, FsError> {
        outcome.map_err(|error| FsError::Refused(format!("{}: {error}", self.location(path))))
    }
}

fn make_folder_of(path: &str) -> io::Result<()> {
    Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)
}

fn mounted_status(path: &Path) -> io::Result<Option<FileStatus>> {
    let file = match fs::metadata(path) {
        Err(error) if [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory].contains(&error.kind()) => {
            return Ok(None);
        }
        outcome => outcome?,
    };
    Ok(Some(FileStatus {
        path_suffix: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        is_folder: file.is_dir(),
        length: file.len(),
        block_size: MOUNTED_BLOCK_BYTES,
        modification_time: file.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_read_as_hadoop_does() {
        let mount =
            Mount { url: "hdfs://nn:8020".parse().unwrap(), name_nodes: vec!["http://nn:9870".parse().unwrap()] };
        let systems = FileSystems {
            caller: crate::hadoop::login::Caller { user: "ann".into(), ..Default::default() },
            default: Some(mount),
            staging: None,
        };
        let read = |location| match systems.open(location) {
            Ok((system, path)) => format!("{} {}", system.hdfs.is_some(), system.location(&path)),
            Err(error) => error.to_string(),
        };
        assert_eq!(read("logs/./a b%20/"), "true /user/ann/logs/a b%20");
        assert_eq!(read("hdfs:///a//b"), "true hdfs:///a/b");
        assert_eq!(read("hdfs://NN/a?#"), "true hdfs://NN/a?#");
        assert_eq!(read("webhdfs://other:1"), "true webhdfs://other:1/");
        assert_eq!(read("file:///a"), "false file:///a");
        assert_eq!(read("hdfs://other/a"), "hdfs://other/a is on no file system that the pool knows");
        assert_eq!(read("s3a://bucket/a"), "s3a://bucket/a is on no file system that the pool knows");
        assert_eq!(read("/a/../b"), "/a/../b has .. in it");
    }
}
