//! What a client keeps under `MITTEN_HOME`:
//!
//! ```text
//! bookmarks/NAME.json   where a pool was last seen, to save asking staging
//! certificates/NAME.pem what `pool env` has given curl to trust
//! gateways/             the certificate and key that a gateway has made for a host name
//! digests/              the hashes of large files that jobs have taken, to save reading them again
//! java/                 Mitten's jars, where it has compiled them itself
//! locks/                who is starting, or is this machine's master of, each pool; which GPUs its tasks have;
//!                       which port is forwarded to it
//! logs/NAME.log         the log of such a master, and in NAME.log.1 of the one before
//! packing/              a folder for `--file` as an archive, while it is being sent
//! run/NAME/             a local pool's workers and their tasks, while they run
//! spark/                an archive of each Spark that has been shipped to a pool
//! starts/NAME.json      how a pool was last started from here, which says where its staging folder is
//! with/                 for each kind of `mitten with`, a configuration folder and the file with the token
//! ```

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Site;
use crate::model::Address;
use crate::settings::Remembered;
use crate::staging;

#[derive(Clone)]
pub(crate) struct Home(PathBuf);

#[derive(Serialize, Deserialize)]
pub(crate) struct Bookmark {
    /// The `HADOOP_CONF_DIR` under which the pool was started or found.
    pub(crate) hadoop_conf_dir: Option<PathBuf>,
    pub(crate) site: Site,
    pub(crate) address: Address,
}

impl Home {
    pub(crate) const VARIABLE: &str = "MITTEN_HOME";

    pub(crate) fn from_env() -> Result<Self> {
        let set = std::env::var_os(Self::VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        let root = set.or_else(|| Some(std::env::home_dir()?.join(".mitten"))).context("set MITTEN_HOME or HOME")?;
        Ok(Self(std::path::absolute(root)?))
    }

    pub(crate) fn root(&self) -> &Path {
        &self.0
    }

    /// A bookmark is only a short cut, so one that cannot be read is as good as none.
    pub(super) fn bookmark(&self, pool: &str) -> Option<Bookmark> {
        staging::decode(&fs::read(self.bookmark_path(pool)).ok()?).ok()
    }

    pub(super) fn bookmarked_pools(&self) -> Vec<String> {
        let files = fs::read_dir(self.0.join("bookmarks")).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned())).collect()
    }

    /// A bookmark keeps no credentials for S3, since each command has its own.
    pub(crate) fn save_bookmark(&self, pool: &str, mut bookmark: Bookmark) -> Result<()> {
        bookmark.site.s3.secrets.clear();
        save_record(&self.bookmark_path(pool), &bookmark)
    }

    /// Removes the bookmark, unless it has come to point at another master.
    pub(crate) fn remove_bookmark(&self, pool: &str, of: &Address) {
        if self.bookmark(pool).is_some_and(|bookmark| bookmark.address.url == of.url) {
            drop(fs::remove_file(self.bookmark_path(pool)));
        }
    }

    /// Removes the bookmark of a pool on Kubernetes. It is known by its site, since its address may be a tunnel's.
    pub(crate) fn remove_bookmark_at(&self, pool: &str, site: &Site) {
        if site.kubernetes.is_some() && self.bookmark(pool).is_some_and(|it| it.site.kubernetes == site.kubernetes) {
            drop(fs::remove_file(self.bookmark_path(pool)));
        }
    }

    /// This machine's copy of a pool's last settings. It only leads to staging, which has the record that counts.
    pub(crate) fn remembered(&self, pool: &str) -> Option<Remembered> {
        staging::decode(&fs::read(self.0.join(format!("starts/{pool}.json"))).ok()?).ok()
    }

    pub(crate) fn remember(&self, pool: &str, remembered: &Remembered) -> Result<()> {
        save_record(&self.0.join(format!("starts/{pool}.json")), remembered)
    }

    pub(crate) fn save_certificates(&self, pool: &str, bundle: &str) -> Result<PathBuf> {
        let path = self.0.join(format!("certificates/{pool}.pem"));
        save(&path, bundle.as_bytes()).map(|()| path)
    }

    pub(crate) fn digest_note(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.0.join("digests").join(file)).ok()
    }

    /// A note is only a short cut, so it is no matter if it cannot be saved, or when all are dropped at their bound.
    pub(crate) fn save_digest_note(&self, file: &str, note: &str) {
        const MAX_NOTES: usize = 1000;
        let folder = self.0.join("digests");
        if fs::read_dir(&folder).is_ok_and(|notes| notes.count() >= MAX_NOTES) {
            drop(fs::remove_dir_all(&folder));
        }
        drop(staging::write_private(&folder.join(file), note.as_bytes()));
    }

    /// Opens a file that is to be locked. The caller locks it.
    pub(crate) fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.folder("locks")?.join(name);
        File::create(&path).with_context(|| format!("cannot create {}", path.display()))
    }

    pub(super) fn device_locks(&self, pool: &str) -> Result<PathBuf> {
        Ok(self.folder("locks")?.join(format!("{pool}.gpu")))
    }

    pub(crate) fn run_folder(&self, pool: &str) -> Result<PathBuf> {
        Ok(self.folder("run")?.join(pool))
    }

    pub(crate) fn folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.0.join(name);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }

    fn bookmark_path(&self, pool: &str) -> PathBuf {
        self.0.join(format!("bookmarks/{pool}.json"))
    }
}

fn save_record(path: &Path, record: &impl Serialize) -> Result<()> {
    save(path, &staging::encode(record).with_context(|| format!("cannot encode {}", path.display()))?)
}

fn save(path: &Path, contents: &[u8]) -> Result<()> {
    staging::write_private(path, contents).with_context(|| format!("cannot write {}", path.display()))
}
