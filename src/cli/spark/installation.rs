//! The Spark on this machine, the add-on that suits it, and an archive of it for nodes that have none.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::BufWriter;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, bail};

use super::site::Site;
use crate::cli::connect::variable;
use crate::cli::java::Recipe;
use crate::cli::print;
use crate::cluster::Home;

/// The parts of Spark that executors and a driver need.
const SHIPPED: [&str; 3] = ["bin", "jars", "python/lib"];

pub(super) struct Installation {
    pub(super) home: PathBuf,
    version: String,
}

impl Installation {
    pub(super) fn find() -> Result<Self> {
        let home = variable("SPARK_HOME").map(PathBuf::from).or_else(home_on_path);
        let home =
            std::path::absolute(home.context("there is no Spark: set SPARK_HOME, or put spark-submit on PATH")?)?;
        let version = entries(&home.join("jars")).iter().find_map(|jar| {
            let (_scala, version) = jar.file_stem()?.to_str()?.strip_prefix("spark-core_")?.split_once('-')?;
            Some(version.to_owned())
        });
        let version = version
            .with_context(|| format!("{} is not a Spark installation: it has no jars/spark-core", home.display()))?;
        Ok(Self { home, version })
    }

    /// `named` is the path of an add-on that the user has put elsewhere.
    pub(super) fn add_on(&self, named: Option<&str>, site: &Site, home: &Home) -> Result<String> {
        if let Some(jar) = named {
            let path = std::path::absolute(jar.strip_prefix("file:").unwrap_or(jar))?;
            let archive = File::open(&path).ok().and_then(|file| zip::ZipArchive::new(file).ok());
            if archive.is_some_and(|it| it.index_for_name("mitten/spark/Agent.class").is_some()) {
                return Ok(path.display().to_string());
            }
            print::note(&format!("spark.mitten.jar is ignored: {jar} is missing, or is not this release's add-on"));
        }
        let line = match Vec::from_iter(self.version.split('.'))[..] {
            ["3", "5", ..] => "3.5",
            ["4", ..] => "4",
            _ => bail!("{} has Spark {}, and Mitten works with 3.5 and 4", self.home.display(), self.version),
        };
        let class_path =
            format!("{}/jars/*:{}", self.home.display(), site.dist_class_path.as_deref().unwrap_or_default());
        let jars = Recipe::for_spark(line).provide(home, || Ok(class_path))?;
        Ok(jars[0].display().to_string())
    }

    /// The archive of Spark is made again only when a file has changed, and then replaces the one before.
    pub(super) fn archive(&self, home: &Home) -> Result<String> {
        let parts = || SHIPPED.into_iter().filter(|part| self.home.join(part).exists());
        let files = parts().flat_map(|part| entries(&self.home.join(part)));
        let stamps = Vec::from_iter(files.map(stamped));
        let folder = home.folder(&format!("spark/{}", hash_of(&self.home)))?;
        let path = folder.join(format!("spark-{}-{}.tar", self.version, hash_of(&stamps)));
        let turn = home.lock_file(".spark")?;
        turn.lock()?;
        if !path.exists() {
            entries(&folder).iter().try_for_each(fs::remove_file)?;
            let file = tempfile::NamedTempFile::new_in(&folder)?;
            let mut tar = tar::Builder::new(BufWriter::new(file.as_file()));
            tar.mode(tar::HeaderMode::Deterministic);
            for (_, source) in stamps.iter().filter(|(_, source)| source.is_file()) {
                let packed = tar.append_path_with_name(source, source.strip_prefix(&self.home)?);
                packed.with_context(|| format!("cannot pack {} into {}", source.display(), folder.display()))?;
            }
            tar.into_inner()?.into_inner().map_err(|error| error.into_error())?;
            file.persist(&path)?;
        }
        Ok(path.display().to_string())
    }
}

/// The package from pip keeps its scripts apart from the rest of Spark. One of those scripts knows where the rest is.
fn home_on_path() -> Option<PathBuf> {
    let script =
        std::env::split_paths(&variable("PATH")?).find_map(|it| it.join("spark-submit").canonicalize().ok())?;
    match Command::new(script.with_file_name("find_spark_home.py")).output() {
        Ok(found) => Some(String::from_utf8_lossy(&found.stdout).trim().into()),
        Err(_) => script.ancestors().nth(2).map(Into::into),
    }
}

/// Returns a folder's entries, sorted.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}

/// Pairs a file with its size and time, which change when the file does.
pub(super) fn stamped(file: PathBuf) -> (Option<(u64, i64)>, PathBuf) {
    (file.metadata().map(|it| (it.len(), it.mtime())).ok(), file)
}

pub(super) fn hash_of(value: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
