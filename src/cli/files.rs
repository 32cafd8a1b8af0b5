//! What a job takes from this machine: files to upload, and the lines of `--each-line`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, Result, ensure};
use futures_util::TryStreamExt;
use percent_encoding::percent_decode_str;
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;
use tokio_util::io::ReaderStream;

use super::pack::pack;
use super::progress;
use crate::client::Client;
use crate::cluster::Home;
use crate::model::{Digest, FileSpec, MAX_LISTED_TASKS, Spelling, TaskSpec};

/// The hash of a smaller file is not remembered, since hashing it is as quick as looking it up.
const REMEMBERED_BYTES: u64 = 1 << 20;
/// A file that has changed within this time could change again with no change of its times.
const SETTLED: Duration = Duration::from_secs(2);

pub(super) struct Upload {
    /// The path as the user wrote it.
    path: PathBuf,
    /// What is sent in the place of a folder.
    archive: Option<NamedTempFile>,
    digest: Digest,
}

/// Hadoop's `a,b`, unless a file has that whole name. On the cluster, a comma is taken for part of the name unless
/// what follows it is a URL or a file of this machine.
pub(super) fn split_list(argument: &str) -> Vec<&str> {
    let is_named = |argument: &str| local_path(split_name(argument).0).is_none_or(|path| path.exists());
    let parts = Vec::from_iter(argument.split(',').filter(|part| !part.is_empty()));
    let is_list = match Spelling::of(argument).is_cluster_url() {
        true => parts.iter().all(|part| is_named(part)),
        // In `a#x,b`, the name is not `x,b`.
        false => !is_named(argument) || split_name(argument).1.contains(',') && parts.iter().all(|part| is_named(part)),
    };
    if is_list && !parts.is_empty() { parts } else { vec![argument] }
}

/// Reads an argument of the form `PATH[#NAME]`, where the path may be a URL on the cluster.
pub(super) fn attach(argument: &str, unpack: bool, home: &Home) -> Result<(FileSpec, Option<Upload>)> {
    let (source, name) = split_name(argument);
    let Some(path) = local_path(source) else {
        return Ok((FileSpec { source: source.into(), name: name.into(), unpack }, None));
    };
    attach_local(path, name, unpack, home).map(|(file, upload)| (file, Some(upload)))
}

/// If `name` is empty, the file keeps its own name.
pub(super) fn attach_local(path: PathBuf, name: &str, unpack: bool, home: &Home) -> Result<(FileSpec, Upload)> {
    let read = || {
        let archive =
            path.is_dir().then(|| NamedTempFile::new_in(home.folder("packing")?).map_err(anyhow::Error::from));
        let archive = archive.transpose()?;
        if let Some(archive) = &archive {
            pack(&path, archive.as_file())?;
        }
        // `.` and `..` have a name only once they are resolved.
        let own_name = path.file_name().map_or_else(|| path.canonicalize(), |_| Ok(path.clone()))?;
        anyhow::Ok((digest_of(archive.as_ref().map_or(&*path, NamedTempFile::path), home)?, archive, own_name))
    };
    let (digest, archive, own_name) = read().with_context(|| format!("cannot read {}", path.display()))?;
    let name = if name.is_empty() { own_name.file_name().unwrap_or_default().to_string_lossy() } else { name.into() };
    let spec = FileSpec {
        source: format!("{}{digest}", Digest::SCHEME),
        name: name.into(),
        unpack: unpack || archive.is_some(),
    };
    Ok((spec, Upload { path, archive, digest }))
}

fn split_name(argument: &str) -> (&str, &str) {
    argument
        .rsplit_once('#')
        .filter(|_| !local_path(argument).is_some_and(|path| path.exists()))
        .unwrap_or((argument, ""))
}

/// `None` for a file on the cluster. Java prints a `file:` URL with `%20` for a space, and Hadoop without.
fn local_path(source: &str) -> Option<PathBuf> {
    let spelling = Spelling::of(source);
    if !spelling.is_file_url() || Path::new(source).exists() {
        return (!spelling.is_cluster_url() || Path::new(source).exists()).then(|| source.into());
    }
    // `file://name` is a slip for a relative path more often than it is a host.
    let written =
        if ["", "localhost"].contains(&spelling.authority) { spelling.path } else { &source["file://".len()..] };
    let decoded = PathBuf::from(&*percent_decode_str(written).decode_utf8_lossy());
    Some(if decoded.exists() && !Path::new(written).exists() { decoded } else { written.into() })
}

fn digest_of(path: &Path, home: &Home) -> Result<Digest> {
    let about = fs::metadata(path)?;
    ensure!(about.is_file(), "it is neither a file nor a folder");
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
    /// Uploads the file, unless the pool has it already.
    pub(super) async fn send(&self, client: &Client) -> Result<()> {
        if client.has_file(&self.digest).await? {
            return Ok(());
        }
        let sent = self.archive.as_ref().map_or(&*self.path, NamedTempFile::path);
        let file = tokio::fs::File::open(sent).await.with_context(|| format!("cannot read {}", self.path.display()))?;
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

/// One task for each line that is not blank, without the spaces around it. Tabs stay, since they part a row's cells.
/// `-` is standard input.
pub(super) fn tasks_by_line(path: &Path) -> Result<Vec<TaskSpec>> {
    let bytes = read(path)?;
    let (text, _, has_bad_bytes) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!has_bad_bytes && !text.contains('\0'), "it is not UTF-8, and has no byte-order mark: save it as UTF-8");
    let lines = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty());
    let lines = lines.map(|line| line.trim_matches(|letter: char| letter.is_whitespace() && letter != '\t'));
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
