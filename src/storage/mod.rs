//! Every place that holds files, behind one trait.
//!
//! The trait asks for no more than an object store has. What only a file system can do has a default, which a back
//! end may replace. `conformance` is the suite that every back end passes.

pub(crate) mod commit;
#[cfg(test)]
mod conformance;
mod contents;
mod disk;
mod glob;
mod hdfs;
mod location;
#[cfg(test)]
pub(crate) mod memory;
#[cfg(test)]
pub(crate) mod minio;
pub(crate) mod pattern;
#[cfg_attr(not(feature = "s3"), path = "s3/left_out.rs")]
mod s3;
mod swap;
mod tree;

use std::ops::Range;
use std::path::Path;
use std::pin::Pin;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use sha2::{Digest as _, Sha256};
use tokio::io::AsyncRead;
use url::Url;

pub(crate) use self::contents::Contents;
pub(crate) use self::glob::{Match, glob, glob_names, matches_any};
pub(crate) use self::location::{FileSystems, Locator, open};
pub(crate) use self::s3::Buckets;
pub(crate) use self::tree::remove_tree;
pub(crate) use crate::hadoop::http::Upload as Source;
pub(crate) use crate::hadoop::webhdfs::Block;
use crate::model::Digest;
use crate::retry::MayPass;

/// While a back end writes a file, it may keep it under the final name, this mark and a random number.
pub(crate) const DRAFT_MARK: &str = ".draft-";

pub(crate) type Result<T> = std::result::Result<T, StorageError>;
pub(crate) type Reader = Pin<Box<dyn AsyncRead + Send>>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum StorageError {
    /// The storage did not answer, or asked to be called later. The call may have taken effect.
    #[error("{0}")]
    Unreachable(String),
    /// The delegation token has expired. Calls work again once the master or its owner has replaced it.
    #[error("{0}")]
    DeadToken(String),
    /// The caller cannot log in, or the peer is no storage.
    #[error("{0}")]
    NoAccess(String),
    /// The storage answered, and will not do it.
    #[error("{0}")]
    Refused(String),
}

impl MayPass for StorageError {
    fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::DeadToken(_))
    }
}

/// Who may read the files that a back end creates.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readers {
    Owner,
    /// Those that `fs.permissions.umask-mode` leaves. Without it, HDFS takes 022 and a disk the process's own.
    ByUmask(Option<u32>),
}

impl Readers {
    /// The rights that a new file or folder must not have.
    fn mask(self) -> Option<u32> {
        match self {
            Self::Owner => Some(0o077),
            Self::ByUmask(mask) => mask,
        }
    }
}

/// A file or a folder. In an object store, a folder is a prefix that some object has.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    /// In a listing, the last part of its path.
    pub(crate) name: String,
    pub(crate) is_folder: bool,
    /// Whether a listing reached it through a symbolic link.
    pub(crate) is_link: bool,
    pub(crate) bytes: u64,
    pub(crate) block_bytes: u64,
    /// In milliseconds since 1970.
    pub(crate) modified_ms: u64,
    /// Where times are too coarse to tell a file from the one that it has replaced, this does. Elsewhere it is empty.
    pub(crate) tag: String,
}

impl Entry {
    /// A digest that changes whenever the contents of the file at this location may have.
    pub(crate) fn version(&self, location: &str) -> Digest {
        Digest::of(Sha256::new_with_prefix(format!("{location} {} {}{}", self.bytes, self.modified_ms, self.tag)))
    }
}

/// Paths are absolute, and have no empty part. A call that writes makes the folders above its path, and what it has
/// written is durable when it returns.
#[async_trait]
pub(crate) trait Storage: Send + Sync {
    /// The path as a user would write it, with the storage's prefix.
    fn location(&self, path: &str) -> String;

    async fn status(&self, path: &str) -> Result<Option<Entry>>;

    /// What is directly in a folder, in pages of a bounded size and in any order. A file, or a path at which there is
    /// nothing, has no entries.
    fn list<'a>(&'a self, folder: &'a str) -> BoxStream<'a, Result<Vec<Entry>>>;

    /// A whole file, or as much of `part` as it has. `None` if there is no such file.
    async fn get(&self, path: &str, part: Option<Range<u64>>) -> Result<Option<Bytes>>;

    /// Reads a part that is too large for memory, as a stream. The caller sees to a time-out.
    async fn read(&self, path: &str, part: Range<u64>) -> Result<Reader>;

    /// The file appears whole or not at all, in the place of any that is there.
    async fn put(&self, path: &str, source: Source<'_>) -> Result<()>;

    /// False if the file exists. Of several callers who race, exactly one gets true.
    async fn put_if_absent(&self, path: &str, source: Source<'_>) -> Result<bool>;

    /// Removes a file, or a folder with all that is in it. It is no error if there is nothing at the path.
    async fn delete(&self, path: &str) -> Result<()>;

    /// Removes files, none of which is a folder, with as few calls as the storage allows.
    async fn delete_files(&self, paths: &[String]) -> Result<()> {
        for path in paths {
            self.delete(path).await?;
        }
        Ok(())
    }

    /// Stores a local file that is to become `target`, without showing it there. It leaves a file at `receipt`, by
    /// which any process can complete or abort the upload.
    async fn begin_upload(&self, source: &Path, receipt: &str, target: &str) -> Result<()>;

    /// Makes an upload appear at its target, and takes its receipt away. False if the target exists.
    async fn complete_upload(&self, receipt: &str, target: &str) -> Result<bool>;

    /// Gives up the uploads whose receipts are in or below a folder, and removes it.
    async fn abort_uploads(&self, folder: &str) -> Result<()>;

    /// Whether a file or folder exists by the server's own word, never by a cache's. What is read of it afterwards is
    /// at least as new. Fencing rests on this.
    async fn revalidate(&self, path: &str) -> Result<bool> {
        Ok(self.status(path).await?.is_some())
    }

    /// Makes what is read of a file or folder afterwards as new as the server has it. Only a back end with a cache has
    /// anything to do.
    async fn refresh(&self, _path: &str) -> Result<()> {
        Ok(())
    }

    /// Returns a text that is the same for every way of writing a path, whether or not there is anything at it yet.
    async fn identify(&self, path: &str) -> Result<String>;

    /// Makes a folder, in a storage where a folder has rights of its own that a write would not give it.
    async fn make_folder(&self, _folder: &str) -> Result<()> {
        Ok(())
    }

    /// For a storage in which a folder can exist with nothing in it. A folder that holds anything stays.
    async fn remove_if_empty(&self, _folder: &str) -> Result<()> {
        Ok(())
    }

    /// Where the files of a folder are to be kept once they are removed, if anywhere. `home` is the user's, and is given
    /// if `fs.trash.interval` asks for a trash.
    async fn trash_of(&self, folder: &str, home: Option<&str>) -> Result<Option<String>> {
        Ok(home.map(|home| format!("{home}/.Trash/Current{folder}")))
    }

    /// Moves a file to a path that is free. The default is for a storage whose receipts are the files themselves.
    async fn move_file(&self, from: &str, to: &str) -> Result<()> {
        match self.complete_upload(from, to).await? {
            true => Ok(()),
            false => Err(StorageError::Refused(format!("{} exists already", self.location(to)))),
        }
    }

    /// The largest file that can be moved.
    fn movable_bytes(&self) -> u64 {
        u64::MAX
    }

    /// Which hosts have which parts of a file, in order. Empty where that cannot be told.
    async fn blocks(&self, _path: &str) -> Result<Vec<Block>> {
        Ok(Vec::new())
    }

    /// Asks for so many copies of a file, where a storage keeps copies.
    async fn replicate(&self, _path: &str, _copies: u16) -> Result<()> {
        Ok(())
    }

    /// Lets everyone read a file, and returns whether they now can.
    async fn share(&self, _path: &str) -> Result<bool> {
        Ok(false)
    }

    /// A URL from which any HTTP client, or for `file:` any process, can read a file for some hours at least. It may
    /// hold a signature.
    async fn link_to(&self, _path: &str) -> Result<Option<Url>> {
        Ok(None)
    }

    fn can_append(&self) -> bool {
        false
    }

    /// Creates a file that starts with `head` and can grow. It is an error if the file exists.
    async fn create_appendable(&self, path: &str, _head: Bytes) -> Result<Box<dyn Appendable>> {
        Err(StorageError::Refused(format!("{}: this storage cannot append", self.location(path))))
    }
}

#[async_trait]
pub(crate) trait Appendable: Send + Sync {
    /// After an error, a part of the bytes may have been added.
    async fn append(&mut self, bytes: Bytes) -> Result<()>;
}

impl dyn Storage + '_ {
    /// A whole listing, for a folder that only Mitten writes to.
    pub(crate) async fn list_all(&self, folder: &str) -> Result<Vec<Entry>> {
        self.list(folder).try_concat().await
    }
}

/// A name for a file while it is being written, which no other writer has.
fn draft_of(path: &str) -> Result<String> {
    let number = getrandom::u64().map_err(|error| StorageError::Refused(format!("{path}: {error}")))?;
    Ok(format!("{path}{DRAFT_MARK}{number:x}"))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;
    use crate::hadoop::cluster::hadoop_user;
    use crate::hadoop::login::Caller;

    #[tokio::test]
    async fn a_disk_conforms() {
        let folder = tempfile::tempdir().unwrap();
        let disk = open("", Vec::new(), &Default::default(), Readers::Owner).unwrap();
        let root = format!("{}/root", folder.path().display());
        conformance::check(&*disk, &root, 1000).await;
        conformance::check_appending(&*disk, &root).await;
    }

    /// The cluster lives until the script's standard input closes.
    #[tokio::test]
    async fn real_hdfs_conforms() {
        let folder = tempfile::Builder::new().prefix("mitten-cluster-").tempdir().unwrap().keep();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/hadoop-cluster"));
        command.arg("up").arg(&folder).args(["--attached", "--nodes", "1", "--set", "dfs.ls.limit=4"]);
        let mut cluster = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert!(BufReader::new(cluster.stdout.take().unwrap()).lines().next().is_some(), "it did not start");
        let saved: serde_json::Value = serde_json::from_slice(&fs::read(folder.join("cluster.json")).unwrap()).unwrap();
        let name_node = format!("http://127.{}.0.1:9870", saved["net"]).parse().unwrap();
        let caller = Caller { user: hadoop_user(), ..Caller::default() };
        let hdfs = open("", vec![name_node], &caller, Readers::ByUmask(None)).unwrap();
        conformance::check(&*hdfs, "/root", 4).await;
        conformance::check_appending(&*hdfs, "/root").await;
        cluster.wait().unwrap();
    }

    #[tokio::test]
    async fn real_s3_conforms_even_while_it_throttles_and_loses_replies() {
        let minio = minio::Minio::start();
        conformance::check(&*minio.bucket("AWS_ENDPOINT_URL"), "/root", 1000).await;
        let flaky = minio.bucket("FLAKY");
        for _ in 0..3 {
            conformance::check_all_but_listing(&*flaky, "/flaky").await;
        }
    }

    #[tokio::test]
    async fn an_object_store_conforms() {
        conformance::check(&memory::Memory::default(), "/root", 3).await;
    }
}
