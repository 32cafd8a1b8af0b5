//! The cluster's files for code that blocks, bearing with a DataNode that dies or a NameNode that restarts.

use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::AsyncReadExt;
use tokio::runtime::Runtime;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::model::{AttemptId, JobId, Split, Tally};
use crate::retry::patiently;
use crate::storage::commit::{Folder, MARK, TEMPORARY};
use crate::storage::{self, Contents, Entry, FileSystems, Locator, StorageError};

/// How long a task waits for a file system that is out of reach, or for a stream that is silent.
const PATIENCE: Duration = Duration::from_secs(120);
/// Streams in a row that may break off before they give a byte.
const MAX_BREAKS: u32 = 8;
/// How much a reader asks for at a time, once it is beyond where it expected to stop.
const OVERRUN_BYTES: u64 = 64 << 10;
const UPLOADS_AT_ONCE: usize = 4;

pub(crate) struct Transfers {
    pub(crate) runtime: Runtime,
    pub(crate) systems: FileSystems,
}

/// Reads from the start of a split to the end of its file, which is taken to have the length that the split gives.
pub(super) struct Reader<'a> {
    transfers: &'a Transfers,
    split: &'a Split,
    needless: &'a CancellationToken,
    position: u64,
    /// Where the open stream ends, or where the next one is to end.
    end: u64,
    stream: Option<storage::Reader>,
}

impl Transfers {
    pub(crate) fn new(systems: FileSystems) -> io::Result<Self> {
        Ok(Self { runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?, systems })
    }

    /// Runs a call, unless its outcome has become `needless` first.
    fn wait_for<T>(
        &self,
        call: impl Future<Output = storage::Result<T>>,
        needless: &CancellationToken,
    ) -> io::Result<T> {
        let outcome = self.runtime.block_on(needless.run_until_cancelled(call)).ok_or(io::ErrorKind::BrokenPipe)?;
        outcome.map_err(|error| io::Error::other(format!("a file could not be read: {error}")))
    }

    pub(super) fn status(&self, location: &str, needless: &CancellationToken) -> io::Result<Entry> {
        let (storage, path) = self.systems.open(location).map_err(io::Error::other)?;
        let entry = self.wait_for(patiently(PATIENCE, || storage.status(&path)), needless)?;
        entry.ok_or_else(|| io::Error::other(format!("there is no file {location} any more")))
    }

    pub(super) fn contents(&self, folder: &str, needless: &CancellationToken) -> io::Result<Contents> {
        let (storage, path) = self.systems.open(folder).map_err(io::Error::other)?;
        self.wait_for(patiently(PATIENCE, || Contents::of(&*storage, &path)), needless)
    }

    pub(crate) fn copy(
        &self,
        location: &str,
        bytes: u64,
        target: &mut dyn Write,
        needless: &CancellationToken,
    ) -> io::Result<()> {
        let whole = Split { location: location.into(), range: 0..bytes, file_bytes: bytes, ..Split::default() };
        io::copy(&mut BufReader::with_capacity(256 << 10, self.reader(&whole, bytes, needless)), target).map(drop)
    }

    /// `expected_end` only saves fetching what will not be read.
    pub(super) fn reader<'a>(
        &'a self,
        split: &'a Split,
        expected_end: u64,
        needless: &'a CancellationToken,
    ) -> Reader<'a> {
        Reader { transfers: self, split, needless, position: split.range.start, end: expected_end, stream: None }
    }

    /// Begins the upload of all files in a local folder, at any depth, for the output folder at `location`.
    pub(super) fn upload(&self, local: &Path, location: &str, (job, attempt): (JobId, AttemptId)) -> io::Result<Tally> {
        let (storage, path) = self.systems.open(location).map_err(io::Error::other)?;
        let (files, receipts) =
            (files_in(local)?, Folder { storage: &*storage, path: &path }.receipts_of(job, attempt));
        let upload = async |name: &String| {
            let (source, receipt, target) = (local.join(name), format!("{receipts}/{name}"), format!("{path}/{name}"));
            patiently(PATIENCE, || storage.begin_upload(&source, &receipt, &target)).await
        };
        let uploads = stream::iter(&files).map(|(name, _)| upload(name)).buffer_unordered(UPLOADS_AT_ONCE);
        match self.runtime.block_on(uploads.try_collect()) {
            Ok(()) => Ok(files.iter().fold(Tally::default(), |sum, (name, bytes)| sum + Tally::of_file(name, *bytes))),
            Err(error) => Err(io::Error::other(format!("its output could not be stored: {error}"))),
        }
    }
}

/// Lists each file with its path within the folder, and its size. Links are followed.
fn files_in(folder: &Path) -> io::Result<Vec<(String, u64)>> {
    let (mut files, mut unvisited) = (Vec::new(), vec![String::new()]);
    while let Some(name) = unvisited.pop() {
        let local = folder.join(&name);
        let unfit = |problem: &str| io::Error::other(format!("its output {} {problem}", local.display()));
        match local.metadata() {
            // A program such as Spark marks its own output. The folder gets its mark when all tasks have ended.
            Ok(file) if name == MARK && file.is_file() && file.len() == 0 => {}
            // Hadoop's own committer may leave an empty `_temporary`.
            Ok(_) if name == TEMPORARY && local.read_dir().is_ok_and(|mut entries| entries.next().is_none()) => {}
            _ if [MARK, TEMPORARY].contains(&&*name) => {
                return Err(unfit("has a name that the output folder itself needs"));
            }
            Ok(file) if file.is_file() => files.push((name, file.len())),
            Ok(file) if file.is_dir() => {
                for entry in local.read_dir()? {
                    let own =
                        entry?.file_name().into_string().map_err(|_| unfit("has a file whose name is not UTF-8"))?;
                    unvisited.push(if name.is_empty() { own } else { format!("{name}/{own}") });
                }
            }
            Ok(_) => return Err(unfit("is neither a file nor a folder")),
            Err(error) => return Err(unfit(&format!("cannot be read: {error}"))),
        }
    }
    Ok(files)
}

impl Reader<'_> {
    async fn read_some(&mut self, buffer: &mut [u8]) -> Result<usize, StorageError> {
        let Split { location, file_bytes, .. } = self.split;
        let mut cause = String::new();
        for _ in 0..MAX_BREAKS {
            if self.position >= self.end {
                (self.stream, self.end) = (None, self.position + OVERRUN_BYTES);
            }
            let stream = match &mut self.stream {
                Some(stream) => stream,
                none => {
                    let ((system, path), part) =
                        (self.transfers.systems.open(location)?, self.position..self.end.min(*file_bytes));
                    none.insert(patiently(PATIENCE, || system.read(&path, part.clone())).await?)
                }
            };
            cause = match timeout(PATIENCE, stream.read(buffer)).await.map_err(io::Error::from).flatten() {
                Ok(0) => format!("it ends at byte {}, but had {file_bytes}", self.position),
                Ok(length) => {
                    self.position += length as u64;
                    return Ok(length);
                }
                Err(error) => error.to_string(),
            };
            self.stream = None;
        }
        Err(StorageError::Refused(format!("{location}: {cause}")))
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() || self.position >= self.split.file_bytes {
            return Ok(0);
        }
        let (transfers, needless) = (self.transfers, self.needless);
        transfers.wait_for(self.read_some(buffer), needless)
    }
}
