//! What a job takes from this machine: files to upload, and the lines of `--each-line`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, Result, ensure};
use futures_util::TryStreamExt;
use sha2::{Digest as _, Sha256};
use tokio_util::io::ReaderStream;

use super::progress;
use crate::client::Client;
use crate::cluster::Home;
use crate::model::{Digest, FileSpec, MAX_LISTED_TASKS, TaskSpec};

/// A smaller file is hashed as quickly as its hash is looked up.
const REMEMBERED_BYTES: u64 = 1 << 20;
/// A file that has changed within this time could change again with no change of its times.
const SETTLED: Duration = Duration::from_secs(2);

pub(super) struct Upload {
    path: PathBuf,
    digest: Digest,
}

/// From `PATH[#NAME]`, where the path may be a URL on the cluster.
pub(super) fn attach(argument: &str, unpack: bool, home: &Home) -> Result<(FileSpec, Option<Upload>)> {
    let (source, name) = argument.rsplit_once('#').filter(|_| !Path::new(argument).exists()).unwrap_or((argument, ""));
    let path = Path::new(source.strip_prefix("file://").unwrap_or(source));
    if source.contains("://") && !source.starts_with("file://") {
        return Ok((FileSpec { source: source.into(), name: name.into(), unpack }, None));
    }
    let digest = digest_of(path, home).with_context(|| format!("cannot read {}", path.display()))?;
    let name = if name.is_empty() { path.file_name().unwrap_or_default().to_string_lossy() } else { name.into() };
    let spec = FileSpec { source: format!("{}{digest}", Digest::SCHEME), name: name.into(), unpack };
    Ok((spec, Some(Upload { path: path.into(), digest })))
}

fn digest_of(path: &Path, home: &Home) -> Result<Digest> {
    let about = fs::metadata(path)?;
    ensure!(about.is_file(), "it is not a file; pack a folder with tar, and give that to --archive");
    let name = format!("{}-{}", about.dev(), about.ino());
    let stamp = format!("{} {}.{} ", about.len(), about.ctime(), about.ctime_nsec());
    if let Some(known) = home.digest_note(&name).and_then(|note| Digest::parse(note.strip_prefix(&stamp)?)) {
        return Ok(known);
    }
    let is_settled = UNIX_EPOCH + Duration::from_secs(about.ctime().unsigned_abs()) + SETTLED < SystemTime::now();
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 256 << 10]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    let digest = Digest::of(hasher);
    if about.len() >= REMEMBERED_BYTES && is_settled {
        home.save_digest_note(&name, &format!("{stamp}{digest}"));
    }
    Ok(digest)
}

impl Upload {
    /// Unless the pool has it.
    pub(super) async fn send(&self, client: &Client) -> Result<()> {
        if client.has_file(&self.digest).await? {
            return Ok(());
        }
        let file =
            tokio::fs::File::open(&self.path).await.with_context(|| format!("cannot read {}", self.path.display()))?;
        let bytes = file.metadata().await?.len();
        let bar = progress::of_upload(&self.path, bytes);
        let counter = bar.clone();
        let chunks =
            ReaderStream::with_capacity(file, 256 << 10).inspect_ok(move |chunk| counter.inc(chunk.len() as u64));
        let outcome = client.put_file(&self.digest, reqwest::Body::wrap_stream(chunks)).await;
        bar.finish_and_clear();
        Ok(outcome?)
    }
}

/// One task for each line that is not blank, without the white space around it. `-` is standard input.
pub(super) fn tasks_by_line(path: &Path) -> Result<Vec<TaskSpec>> {
    let bytes = read(path)?;
    let (text, _, has_bad_bytes) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!has_bad_bytes && !text.contains('\0'), "it is not UTF-8, and has no byte-order mark: save it as UTF-8");
    let lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let tasks = Vec::from_iter(lines.map(|line| TaskSpec { args: vec![line.into()], ..TaskSpec::default() }));
    ensure!(
        (1..=MAX_LISTED_TASKS).contains(&tasks.len()),
        "it has {} lines, and must have 1 to {MAX_LISTED_TASKS}",
        tasks.len()
    );
    Ok(tasks)
}

/// `-` is standard input.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if path.as_os_str() == "-" { io::stdin().read_to_end(&mut bytes).map(|_| bytes) } else { fs::read(path) }
}
