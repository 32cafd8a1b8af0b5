//! The few file operations that staging needs, on HDFS or on a shared mount.
//!
//! Every file is for its owner alone, and appears whole or not at all.

use std::fmt::Display;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use url::Url;

use crate::hadoop::http::HttpError;
use crate::hadoop::resource_manager::RemoteFile;
use crate::hadoop::webhdfs::WebHdfs;
use crate::model::Secret;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Location {
    /// The folder, as NodeManagers know it.
    pub(crate) url: Url,
    /// Where its file system serves WebHDFS. Empty for `file://`.
    pub(crate) name_nodes: Vec<Url>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StagingError {
    #[error(transparent)]
    Unreachable(HttpError),
    #[error("{file}: {problem}")]
    File { file: String, problem: String },
}

pub(super) struct Store {
    url: Url,
    /// The folder's path in its file system.
    root: PathBuf,
    hdfs: Option<WebHdfs>,
}

impl Store {
    pub(super) fn open(location: &Location, user: &str) -> Result<Self, StagingError> {
        let Location { url, name_nodes } = location;
        let hdfs = (!name_nodes.is_empty())
            .then(|| WebHdfs::new(name_nodes.clone(), user))
            .transpose()
            .map_err(StagingError::Unreachable)?;
        let root = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().into_owned().into();
        Ok(Self { url: url.clone(), root, hdfs })
    }

    pub(super) async fn read(&self, name: &str) -> Result<Option<Bytes>, StagingError> {
        match &self.hdfs {
            Some(hdfs) => self.remote(name, hdfs.read(&self.path(name)).await),
            None => self.local(name, found(fs::read(self.path(name)).map(Bytes::from))),
        }
    }

    pub(super) async fn replace(&self, name: &str, contents: Bytes) -> Result<(), StagingError> {
        match &self.hdfs {
            Some(hdfs) => self.upload(hdfs, name, contents, true).await,
            None => self.local(name, write_private(Path::new(&self.path(name)), &contents)),
        }
    }

    /// Writes a file unless it exists.
    pub(super) async fn add(&self, name: &str, contents: Bytes) -> Result<(), StagingError> {
        let Some(hdfs) = &self.hdfs else {
            let path = PathBuf::from(self.path(name));
            let added = draft_of(&path, &contents).and_then(|draft| Ok(draft.persist_noclobber(&path).map(drop)?));
            return self.local(name, added.or_else(|error| if path.exists() { Ok(()) } else { Err(error) }));
        };
        self.upload(hdfs, name, contents, false).await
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
        Ok(size_and_time.map(|(size, modified_ms)| RemoteFile { url: self.url_of(name), size, modified_ms }))
    }

    pub(super) async fn list(&self, name: &str) -> Result<Vec<String>, StagingError> {
        let Some(hdfs) = &self.hdfs else {
            let entries = self.local(name, found(fs::read_dir(self.path(name))))?.into_iter().flatten().flatten();
            return Ok(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect());
        };
        Ok(self.remote(name, hdfs.list(&self.path(name)).await)?.into_iter().map(|entry| entry.path_suffix).collect())
    }

    pub(super) async fn remove_folder(&self, name: &str) -> Result<(), StagingError> {
        match &self.hdfs {
            Some(hdfs) => self.remote(name, hdfs.delete(&self.path(name)).await),
            None => self.local(name, found(fs::remove_dir_all(self.path(name))).map(drop)),
        }
    }

    pub(super) fn error(&self, name: &str, problem: impl Display) -> StagingError {
        StagingError::File { file: self.url_of(name).into(), problem: problem.to_string() }
    }

    async fn upload(&self, hdfs: &WebHdfs, name: &str, contents: Bytes, replace: bool) -> Result<(), StagingError> {
        let path = self.path(name);
        let draft = format!("{path}.{}", Secret::generate().map_err(|error| self.error(name, error))?.expose());
        self.remote(name, hdfs.create_private(&draft, contents).await)?;
        if !self.remote(name, hdfs.rename(&draft, &path, replace).await)? {
            self.remote(name, hdfs.delete(&draft).await)?;
        }
        Ok(())
    }

    fn path(&self, name: &str) -> String {
        self.root.join(name).to_string_lossy().into_owned()
    }

    fn url_of(&self, name: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{name}", self.url.path().trim_end_matches('/')));
        url
    }

    fn remote<T>(&self, name: &str, outcome: Result<T, HttpError>) -> Result<T, StagingError> {
        outcome.map_err(|error| match error {
            HttpError::Refused { .. } => self.error(name, error),
            _ => StagingError::Unreachable(error),
        })
    }

    fn local<T>(&self, name: &str, outcome: io::Result<T>) -> Result<T, StagingError> {
        outcome.map_err(|error| self.error(name, error))
    }
}

/// Replaces a local file in one step, making the folders above it as needed.
pub(crate) fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    Ok(draft_of(path, contents)?.persist(path).map(drop)?)
}

fn draft_of(path: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(contents)?;
    Ok(draft)
}

fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}
