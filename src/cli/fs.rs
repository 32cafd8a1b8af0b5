//! `mitten fs`: listing, printing and copying files on any storage.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

use super::anchor::Anchor;
use super::args::FsCommand;
use super::connect::{Context, variable};
use super::{jobs, print};
use crate::cluster::{Found, Lookup, Site};
use crate::model::{MASTER_FILE_VARIABLE, SYSTEMS_FILE, Spelling, Time};
use crate::storage::{self, Entry, FileSystems, Locator, Match, Source, pattern};
use crate::task::transfer::Transfers;
use crate::wire;

/// Links on a mounted file system can make a folder endless.
const MAX_DEPTH: usize = 64;

/// A file or a folder that is to be copied, and the path that it is to have.
type Copy = (Match, String);

pub(super) async fn run(context: &Context, command: FsCommand) -> Result<()> {
    let (systems, json) = (file_systems(context).await?, context.json);
    // The work gets a thread of its own, since a download blocks while it waits for a server to restart.
    let work = move || {
        let transfers = &Transfers::new(systems)?;
        match command {
            FsCommand::Ls { globs } => transfers.runtime.block_on(list(&transfers.systems, globs, json)),
            FsCommand::Cat { globs } => cat(transfers, globs),
            FsCommand::Get { force, globs, target } => get(transfers, globs, &target, force),
            FsCommand::Put { force, sources, target } => {
                transfers.runtime.block_on(put(&transfers.systems, sources, &target, force))
            }
        }
    };
    tokio::task::spawn_blocking(work).await?
}

/// In a task, the pool's. On a machine that lacks the cluster's files, those of the pool that the command finds.
async fn file_systems(context: &Context) -> Result<FileSystems> {
    let sources = &context.pools.sources;
    if let Some(master_file) = variable(MASTER_FILE_VARIABLE).filter(|_| sources.overrides.is_empty()) {
        let path = Path::new(&master_file).with_file_name(SYSTEMS_FILE);
        return Ok(wire::decode(&std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?)?);
    }
    let mut systems = context.pools.configured_site().await?.file_systems();
    if !Site::has_cluster_file_system(&sources.load()?.0)
        && let Lookup::Found(Found { view, site, .. }) = context.lookup().await?
        && let Some(prefix) = view.file_system
    {
        systems = site.map_or(systems, |site| site.file_systems());
        systems.namespace.default = prefix;
    }
    Ok(systems)
}

/// Where there is no cluster file system, a relative path starts at the current folder.
async fn anchored(systems: &FileSystems, mut globs: Vec<String>) -> Result<Vec<String>> {
    if systems.namespace.default.is_empty() {
        for glob in &mut globs {
            *glob = Anchor::here()?.input(glob).await;
        }
    }
    Ok(globs)
}

async fn names(systems: &FileSystems, globs: Vec<String>) -> Result<BTreeMap<String, Match>> {
    Ok(storage::glob_names(systems, &anchored(systems, globs).await?).await?)
}

async fn list(systems: &FileSystems, mut globs: Vec<String>, json: bool) -> Result<()> {
    globs.extend(globs.is_empty().then(|| ".".into()));
    let mut listed = BTreeMap::new();
    for (location, Match { storage, path, entry }) in names(systems, globs).await? {
        if entry.is_folder {
            let entries = storage.list_all(if path.is_empty() { "/" } else { &path }).await?;
            listed.extend(entries.into_iter().map(|entry| (format!("{location}/{}", entry.name), entry)));
        } else {
            listed.insert(location, entry);
        }
    }
    let time = |entry: &Entry| (entry.modified_ms > 0).then(|| Time::from_millis(entry.modified_ms));
    let bytes = |entry: &Entry| (!entry.is_folder).then_some(entry.bytes);
    if json {
        let file = |(location, it): (&String, &Entry)| json!({"location": location, "folder": it.is_folder, "bytes": bytes(it), "modified_at": time(it)});
        return print::either(true, &json!({"files": Vec::from_iter(listed.iter().map(file))}), |_| String::new());
    }
    let row = |(location, entry): (&String, &Entry)| {
        let size = bytes(entry).map_or("folder".into(), |bytes| bytes.to_string());
        [size, time(entry).map_or("-".into(), jobs::time), location.clone()]
    };
    if listed.is_empty() { Ok(()) } else { print::line(print::table(&[], listed.iter().map(row))) }
}

fn cat(transfers: &Transfers, globs: Vec<String>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    for glob in transfers.runtime.block_on(anchored(&transfers.systems, globs))? {
        for (location, file) in
            transfers.runtime.block_on(storage::glob(&transfers.systems, &[glob], &mut |_| Ok(())))?
        {
            transfers.copy(&location, file.entry.bytes, &mut stdout, &CancellationToken::new())?;
        }
    }
    Ok(stdout.flush()?)
}

fn get(transfers: &Transfers, globs: Vec<String>, target: &str, replaces: bool) -> Result<()> {
    let is_folder = Path::new(target).is_dir() || target.ends_with('/');
    let planning = async { copies(names(&transfers.systems, globs).await?, target, is_folder).await };
    let copies = transfers.runtime.block_on(planning)?;
    if let Some((_, path)) =
        copies.iter().find(|(it, path)| !replaces && !it.entry.is_folder && Path::new(path).exists())
    {
        bail!("{path} exists already: --force replaces it");
    }
    for (Match { storage, path: source, entry }, path) in copies {
        let write = || {
            let folder =
                if entry.is_folder { Path::new(&path) } else { Path::new(&path).parent().unwrap_or("".as_ref()) };
            std::fs::create_dir_all(folder)?;
            if !entry.is_folder {
                let mode = std::os::unix::fs::PermissionsExt::from_mode(0o666);
                let mut draft = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
                transfers.copy(&storage.location(&source), entry.bytes, &mut draft, &CancellationToken::new())?;
                draft.persist(&path)?;
            }
            anyhow::Ok(())
        };
        write().with_context(|| format!("cannot get {path}"))?;
    }
    Ok(())
}

async fn put(systems: &FileSystems, sources: Vec<String>, target: &str, replaces: bool) -> Result<()> {
    let is_here = systems.namespace.default.is_empty();
    let (storage, path) =
        systems.open(&if is_here { Anchor::here()?.before(target, str::to_owned) } else { target.into() })?;
    let is_folder = target.ends_with('/') || storage.status(&path).await?.is_some_and(|entry| entry.is_folder);
    let (spool, mut globs) = (NamedTempFile::new()?, Vec::new());
    for source in sources {
        ensure!(!Spelling::of(&source).is_cluster_url(), "{source} is not on this machine");
        globs.push(match &*source {
            "-" if is_folder => bail!("standard input has no name, so the target must name a file"),
            "-" => io::copy(&mut io::stdin(), &mut &spool).map(|_| pattern::escape(&spool.path().to_string_lossy()))?,
            path if Path::new(path).exists() => pattern::escape(path),
            _ => source,
        });
    }
    let mut copies =
        copies(names(&FileSystems::default(), globs).await?, path.trim_end_matches('/'), is_folder).await?;
    let taken = |path: &str| format!("{} exists already: --force replaces it", storage.location(path));
    // `_SUCCESS` is copied last, since it says that all the other files are there.
    copies.sort_by_key(|(_, path)| path.ends_with("/_SUCCESS"));
    for (_, path) in copies.iter().filter(|(file, _)| !replaces && !file.entry.is_folder) {
        ensure!(storage.status(path).await?.is_none(), taken(path));
    }
    for (file, path) in copies {
        let source = Source::File(file.path.as_ref());
        match (file.entry.is_folder, replaces) {
            (true, _) => storage.make_folder(&path).await?,
            (false, true) => storage.put(&path, source).await?,
            (false, false) => ensure!(storage.put_if_absent(&path, source).await?, taken(&path)),
        }
    }
    Ok(())
}

/// The matches and all that is below them. They go into the target if it `is_folder`, or if they are several.
async fn copies(matches: BTreeMap<String, Match>, target: &str, is_folder: bool) -> Result<Vec<Copy>> {
    let (is_folder, mut taken, mut unvisited) = (is_folder || matches.len() > 1, BTreeSet::new(), Vec::new());
    for found in matches.into_values() {
        let name = found.path.rsplit('/').next().unwrap_or_default().to_owned();
        let path = if is_folder { format!("{}/{name}", target.trim_end_matches('/')) } else { target.into() };
        ensure!(taken.insert(name), "two of the matches would both be {path}");
        unvisited.push((found, path, 0));
    }
    let mut all = Vec::new();
    while let Some((found, path, depth)) = unvisited.pop() {
        ensure!(depth <= MAX_DEPTH, "{} is over {MAX_DEPTH} folders deep", found.storage.location(&found.path));
        if found.entry.is_folder {
            for entry in found.storage.list_all(if found.path.is_empty() { "/" } else { &found.path }).await? {
                let [source, path] = [&found.path, &path].map(|folder| format!("{folder}/{}", entry.name));
                unvisited.push((Match { storage: found.storage.clone(), path: source, entry }, path, depth + 1));
            }
        }
        all.push((found, path));
    }
    Ok(all)
}
