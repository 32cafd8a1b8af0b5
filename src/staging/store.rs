//! The few file operations that staging needs, on HDFS or on a shared mount.
//!
//! Every file is for its owner alone and, unless a function says otherwise, appears whole or not at all.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempPath};
use url::Url;

use crate::hadoop::hdfs::{NameNode, NativeAccess};
use crate::hadoop::http::{HttpError, Upload};
use crate::hadoop::login::Caller;
use crate::hadoop::resource_manager::RemoteFile;
use crate::hadoop::retry::MayPass;
use crate::hadoop::webhdfs::WebHdfs;

/// Follows the name that a file is to have, while it is being written.
pub(super) const DRAFT_MARK: &str = ".draft-";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Location {
    /// The folder, as NodeManagers know it.
    pub(crate) url: Url,
    /// Where its file system serves WebHDFS. Empty for `file://`.
    pub(crate) name_nodes: Vec<Url>,
    #[serde(default)]
    pub(crate) native: NativeAccess,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StagingError {
    #[error(transparent)]
    Unreachable(HttpError),
    #[error("{file}: {problem}")]
    File { file: String, problem: String },
    #[error(
        "the journal cannot be opened: {file}: {problem}. Restore that file; or move its folder away, and \
         the pool starts with no jobs"
    )]
    Damaged { file: String, problem: String },
}

impl MayPass for StagingError {
    fn may_pass(&self) -> bool {
        match self {
            Self::Unreachable(error) => error.is_passing(),
            Self::File { .. } => true,
            Self::Damaged { .. } => false,
        }
    }
}

pub(super) struct Store {
    location: Location,
    caller: Caller,
    /// The folder's path in its file system.
    root: PathBuf,
    pub(super) hdfs: Option<WebHdfs>,
}

impl Store {
    pub(super) fn open(location: &Location, caller: &Caller) -> Result<Self, StagingError> {
        let Location { url, name_nodes, .. } = location;
        let hdfs = (!name_nodes.is_empty())
            .then(|| WebHdfs::new(name_nodes.clone(), caller))
            .transpose()
            .map_err(StagingError::Unreachable)?;
        let root = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().into_owned().into();
        Ok(Self { location: location.clone(), caller: caller.clone(), root, hdfs })
    }

    /// A client of its own for the native protocols, if the file system has them.
    pub(super) fn name_node(&self) -> Option<NameNode> {
        let native = &self.location.native;
        (!native.name_nodes.is_empty())
            .then(|| NameNode::new(native.clone(), self.location.name_nodes.clone(), self.caller.clone()))
    }

    /// All of a file, or a part that it must have.
    pub(super) async fn read(&self, name: &str, part: Option<Range<u64>>) -> Result<Option<Bytes>, StagingError> {
        let path = self.path(name);
        let Some(hdfs) = &self.hdfs else {
            let reading = move || match part {
                None => fs::read(path),
                Some(part) => {
                    let mut bytes = vec![0; (part.end - part.start) as usize];
                    File::open(path)?.read_exact_at(&mut bytes, part.start).map(|()| bytes)
                }
            };
            return self.local(name, found(off_thread(reading).await.map(Bytes::from)));
        };
        self.remote(name, hdfs.read(&path, part).await)
    }

    /// For a file whose writer may have died. HDFS cannot tell its length once its DataNodes have
    /// restarted, until it is closed. So a failure asks for that, and a later try can succeed.
    pub(super) async fn read_left_open(&self, name: &str) -> Result<Option<Bytes>, StagingError> {
        let outcome = self.read(name, None).await;
        if let (Err(_), Some(mut name_node)) = (&outcome, self.name_node()) {
            drop(name_node.recover_lease(&self.path(name)).await);
        }
        outcome
    }

    pub(super) async fn replace(&self, name: &str, contents: Bytes) -> Result<(), StagingError> {
        self.write_whole(name, Upload::Bytes(contents), true).await
    }

    pub(super) async fn copy_in(&self, name: &str, file: &Path) -> Result<(), StagingError> {
        self.write_whole(name, Upload::File(file), false).await
    }

    /// Writes a file unless it exists.
    pub(super) async fn add(&self, name: &str, contents: Bytes) -> Result<(), StagingError> {
        self.write_whole(name, Upload::Bytes(contents), false).await
    }

    /// Writes a file in place, so that a reader may see a part of it. False if it exists.
    pub(super) async fn create(&self, name: &str, contents: Bytes) -> Result<bool, StagingError> {
        let path = self.path(name);
        let Some(hdfs) = &self.hdfs else {
            return match off_thread(move || create_durably(Path::new(&path), &*contents)).await {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
                outcome => self.local(name, outcome.map(|()| true)),
            };
        };
        self.remote(name, hdfs.create_private(&path, contents).await)
    }

    /// Only on HDFS.
    pub(super) async fn append(&self, name: &str, contents: Bytes) -> Result<(), StagingError> {
        let hdfs = self.hdfs.as_ref().ok_or_else(|| self.error(name, "it is not on HDFS"))?;
        self.remote(name, hdfs.append(&self.path(name), contents).await)
    }

    pub(super) async fn describe(&self, name: &str) -> Result<Option<RemoteFile>, StagingError> {
        let size_and_time = match &self.hdfs {
            Some(hdfs) => self
                .remote(name, hdfs.status(&self.path(name)).await)?
                .map(|status| (status.length, status.modification_time)),
            None => {
                let millis = |time: std::time::SystemTime| {
                    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
                };
                self.local(
                    name,
                    found(fs::metadata(self.path(name)).and_then(|file| Ok((file.len(), millis(file.modified()?))))),
                )?
            }
        };
        Ok(size_and_time.map(|(size, modified_ms)| RemoteFile {
            url: self.url(name),
            size,
            modified_ms,
            is_public: false,
        }))
    }

    /// Returns whether everyone can now read the file.
    pub(super) async fn publish(&self, name: &str) -> Result<bool, StagingError> {
        let Some(hdfs) = &self.hdfs else { return Ok(false) };
        self.remote(name, hdfs.publish(&self.path(name)).await)
    }

    pub(super) async fn list(&self, name: &str) -> Result<Vec<String>, StagingError> {
        let Some(hdfs) = &self.hdfs else {
            let entries = self.local(name, found(fs::read_dir(self.path(name))))?.into_iter().flatten().flatten();
            return Ok(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect());
        };
        Ok(self.remote(name, hdfs.list(&self.path(name)).await)?.into_iter().map(|entry| entry.path_suffix).collect())
    }

    /// A file, or a folder with all that is in it. That there is none is no error.
    pub(super) async fn remove(&self, name: &str) -> Result<(), StagingError> {
        let path = PathBuf::from(self.path(name));
        let removing = move || if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        match &self.hdfs {
            Some(hdfs) => self.remote(name, hdfs.delete(&self.path(name)).await),
            None => self.local(name, found(off_thread(removing).await).map(drop)),
        }
    }

    pub(super) fn error(&self, name: &str, problem: impl Display) -> StagingError {
        StagingError::File { file: self.url_of(name), problem: problem.to_string() }
    }

    async fn write_whole(&self, name: &str, source: Upload<'_>, replace: bool) -> Result<(), StagingError> {
        let draft = format!("{name}{DRAFT_MARK}{:x}", getrandom::u64().map_err(|error| self.error(name, error))?);
        let writing = async {
            let path = self.path(&draft);
            match (source, &self.hdfs) {
                (source, Some(hdfs)) => self.remote(name, hdfs.put_private(&path, source).await)?,
                (Upload::Bytes(contents), None) => {
                    self.local(name, off_thread(move || create_durably(Path::new(&path), &*contents)).await)?;
                }
                (Upload::File(file), None) => {
                    let file = file.to_owned();
                    self.local(name, off_thread(move || create_durably(Path::new(&path), File::open(file)?)).await)?;
                }
            }
            self.rename(&draft, name, replace).await
        };
        let outcome = writing.await;
        if !matches!(outcome, Ok(true)) {
            drop(self.remove(&draft).await);
        }
        outcome.map(drop)
    }

    /// In one step. Without `replace`, false means that the target exists.
    async fn rename(&self, from: &str, name: &str, replace: bool) -> Result<bool, StagingError> {
        let (from, to) = (self.path(from), self.path(name));
        let Some(hdfs) = &self.hdfs else {
            let renaming = move || {
                let draft = TempPath::try_from_path(from)?;
                match if replace { draft.persist(&to) } else { draft.persist_noclobber(&to) } {
                    Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
                    outcome => {
                        outcome.map_err(io::Error::from).and_then(|()| sync_folder_of(Path::new(&to))).map(|()| true)
                    }
                }
            };
            return self.local(name, off_thread(renaming).await);
        };
        self.remote(name, hdfs.rename(&from, &to, replace).await)
    }

    pub(super) fn path(&self, name: &str) -> String {
        self.root.join(name).to_string_lossy().into_owned()
    }

    /// As a task is told it.
    pub(super) fn location_of(&self, name: &str) -> String {
        format!("{}{}", &self.location.url[..url::Position::BeforePath], self.path(name))
    }

    pub(super) fn url_of(&self, name: &str) -> String {
        self.url(name).into()
    }

    fn url(&self, name: &str) -> Url {
        let mut url = self.location.url.clone();
        url.set_path(&format!("{}/{name}", url.path().trim_end_matches('/')));
        url
    }

    fn remote<T>(&self, name: &str, outcome: Result<T, HttpError>) -> Result<T, StagingError> {
        outcome.map_err(|error| match error {
            HttpError::Refused { .. } => self.error(name, error),
            _ => StagingError::Unreachable(error),
        })
    }

    pub(super) fn local<T>(&self, name: &str, outcome: io::Result<T>) -> Result<T, StagingError> {
        outcome.map_err(|error| self.error(name, error))
    }
}

/// A slow disk or a hung mount must not stop the process's one thread for tasks.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Replaces a local file in one step, making the folders above it as needed.
pub(crate) fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(make_folder_of(path)?)?;
    draft.write_all(contents)?;
    Ok(draft.persist(path).map(drop)?)
}

fn create_durably(path: &Path, mut contents: impl io::Read) -> io::Result<()> {
    make_folder_of(path)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    io::copy(&mut contents, &mut file)?;
    file.sync_data().and_then(|()| sync_folder_of(path))
}

fn make_folder_of(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map(|()| folder)
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}
