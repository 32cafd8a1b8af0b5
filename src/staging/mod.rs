//! What a pool keeps on shared storage:
//!
//! ```text
//! bin/SHA256/mitten          the binary, for NodeManagers and Pods to fetch
//! bin/SHA256/keep.json       until when it is needed
//! pools/NAME/master.json     where the master listens, and its secrets
//! pools/NAME/settings.json   the settings of the last reload, for the master's successor
//! pools/NAME/upgrade.json    the binary of the last upgrade, for the same
//! pools/NAME/yarn-token.json the token by which an unmanaged master's successor takes its application over
//! pools/NAME/journal/        the jobs, and the right to be the master
//! pools/NAME/output/         jobs' output that is too large to stay in the journal
//! pools/NAME/files/          files that were uploaded for jobs
//! pools/NAME/keep.json       until when a stopped pool's history is needed
//! settings/NAME.json         the pool's last settings, for its next start
//! usage/NAME.json            its usage until its last stop
//! ```

mod binaries;
pub(crate) mod journal;
mod lasting;
mod root;
mod sweep;

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

pub(crate) use self::binaries::{Upgrade, digest_of};
use self::journal::{Claim, Contents, Folder};
pub(crate) use self::lasting::Lasting;
use self::root::Root;
pub(crate) use self::root::{Location, StagingError};
use crate::hadoop::login::Caller;
use crate::hadoop::s3a::S3Access;
use crate::model::{Address, Secret, Time};
use crate::retry;
use crate::storage::{DRAFT_MARK, Source};

const MASTER: &str = "master.json";
const SETTINGS: &str = "settings.json";
const UPGRADE: &str = "upgrade.json";
const MASTER_TOKEN: &str = "yarn-token.json";
const JOURNAL: &str = "journal";
pub(crate) const OUTPUT: &str = "output";
pub(crate) const UPLOADS: &str = "files";
const KEEP: &str = "keep.json";
/// The version of every JSON file that Mitten stores.
const FORMAT_VERSION: u32 = 1;
/// The longest that a busy storage is expected to take over replacing a small file.
const WRITING_TIME: Duration = Duration::from_secs(15);

/// How a worker reaches one master of its pool.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contact {
    pub(crate) epoch: u32,
    /// `host:port`.
    pub(crate) master: String,
    pub(crate) key: Secret,
    /// The version of the messages that the master speaks.
    pub(crate) protocol: u32,
    /// The pin of the master's certificate, if the pool has TLS.
    #[serde(default)]
    pub(crate) pin: Option<String>,
}

impl Contact {
    /// For the ResourceManager, whose link then leads to the pool's page. Its proxy would not trust the
    /// master's certificate, so this one path is served without TLS too.
    pub(crate) fn tracking_url(&self) -> String {
        format!("http://{}/cluster", self.master)
    }
}

/// The name of the [`Briefing`] among a container's YARN credentials.
pub(crate) const BRIEFING_ALIAS: &str = "mitten.briefing";

/// All that a new worker is told. It holds a secret, so it travels as a YARN credential, in a Secret or in a pipe.
#[derive(Serialize, Deserialize)]
pub(crate) struct Briefing {
    pub(crate) contact: Contact,
    /// Where a later master will publish its contact.
    pub(crate) staging: Location,
    pub(crate) caller: Caller,
    pub(crate) s3: S3Access,
    pub(crate) pool: String,
    /// Whether tasks need a token file.
    pub(crate) is_kerberized: bool,
    /// In a local pool, how the names begin of the files by which its workers share the machine's GPUs.
    pub(crate) device_locks: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Published {
    #[serde(flatten)]
    pub(crate) address: Address,
    /// `None` from a master that keeps no journal.
    pub(crate) workers: Option<Contact>,
}

#[derive(Serialize, Deserialize)]
struct Keep {
    until: Time,
}

#[derive(Serialize, Deserialize)]
struct Saved<T> {
    application_id: String,
    settings: T,
}

#[derive(Serialize, Deserialize)]
struct MasterToken<T> {
    application_id: String,
    token: T,
}

#[derive(Clone)]
pub(crate) struct Staging(Arc<Root>);

impl Staging {
    #[cfg(test)]
    pub(crate) fn on(storage: Arc<dyn crate::storage::Storage>) -> Self {
        Self(Root::on(storage).into())
    }

    pub(crate) fn open(location: &Location, caller: &Caller, s3: &S3Access) -> Result<Self, StagingError> {
        Root::open(location, caller, s3).map(Arc::new).map(Self)
    }

    pub(crate) async fn publish(&self, pool: &str, published: &Published) -> Result<(), StagingError> {
        self.0.put_record(&pool_file(pool, MASTER), published).await
    }

    pub(crate) async fn published(&self, pool: &str) -> Result<Option<Published>, StagingError> {
        self.read(&pool_file(pool, MASTER)).await
    }

    pub(crate) async fn address(&self, pool: &str) -> Result<Option<Address>, StagingError> {
        Ok(self.published(pool).await?.map(|published| published.address))
    }

    /// Marks the pool as stopped, unless another master has published itself since. Workers that
    /// look for a master then end.
    pub(crate) async fn withdraw(&self, pool: &str, own: &Address) -> Result<(), StagingError> {
        if self.address(pool).await?.is_some_and(|published| published.url == own.url) {
            // While the address is there, no other master starts and writes. What stays is left to the next stop.
            drop(self.remove_drafts(pool).await);
            self.0.delete(&pool_file(pool, MASTER)).await?;
            self.forget_changes(pool).await?;
            self.0.delete(&pool_file(pool, MASTER_TOKEN)).await?;
        }
        Ok(())
    }

    /// Removes the drafts of the pool's own files, which masters leave if they are killed as they write.
    async fn remove_drafts(&self, pool: &str) -> Result<(), StagingError> {
        let drafts = self.0.names(&format!("pools/{pool}")).await?.into_iter().filter(|name| name.contains(DRAFT_MARK));
        self.0.delete_files(drafts.map(|name| pool_file(pool, &name))).await
    }

    /// Takes the pool over from whichever master had it.
    pub(crate) async fn claim(&self, pool: &str) -> Result<Claim, StagingError> {
        Claim::take(self.journal(pool)).await
    }

    /// Reads the journal without claiming it, for a reader who is no master.
    pub(crate) async fn read_journal(&self, pool: &str) -> Result<Contents, StagingError> {
        Contents::read(&self.journal(pool)).await
    }

    /// Whether the pool has a master, or had one that did not stop in order.
    pub(crate) async fn is_claimed(&self, pool: &str) -> Result<bool, StagingError> {
        self.journal(pool).is_claimed().await
    }

    fn journal(&self, pool: &str) -> Folder {
        Folder { root: self.0.clone(), path: pool_file(pool, JOURNAL) }
    }

    pub(crate) async fn save_output(&self, pool: &str, file: &str, bytes: Bytes) -> Result<(), StagingError> {
        self.0.put(&pool_file(pool, &format!("{OUTPUT}/{file}")), bytes).await
    }

    pub(crate) async fn read_output(&self, pool: &str, file: &str, part: Range<u64>) -> Result<Bytes, StagingError> {
        let path = pool_file(pool, &format!("{OUTPUT}/{file}"));
        let bytes = self.0.get(&path, Some(part.clone())).await?;
        let bytes = bytes.filter(|bytes| bytes.len() as u64 == part.end - part.start);
        bytes.ok_or_else(|| self.0.error(&path, "it is missing, or cut short"))
    }

    pub(crate) async fn save_upload(&self, pool: &str, name: &str, file: &Path) -> Result<(), StagingError> {
        self.0.put_for_every_node(&pool_file(pool, &format!("{UPLOADS}/{name}")), Source::File(file)).await
    }

    pub(crate) fn location_of_uploads(&self, pool: &str) -> String {
        self.0.location_of(&pool_file(pool, UPLOADS))
    }

    /// `folder` is [`OUTPUT`] or [`UPLOADS`].
    pub(crate) async fn remove(&self, pool: &str, folder: &str, file: &str) -> Result<(), StagingError> {
        self.0.delete(&pool_file(pool, &format!("{folder}/{file}"))).await
    }

    pub(crate) async fn files(&self, pool: &str, folder: &str) -> Result<Vec<String>, StagingError> {
        self.0.names(&pool_file(pool, folder)).await
    }

    pub(crate) async fn pool_names(&self) -> Result<Vec<String>, StagingError> {
        self.0.names("pools").await
    }

    pub(crate) async fn save_settings(
        &self,
        pool: &str,
        application_id: &str,
        settings: impl Serialize,
    ) -> Result<(), StagingError> {
        self.0.put_record(&pool_file(pool, SETTINGS), &Saved { application_id: application_id.into(), settings }).await
    }

    /// Returns `None` unless the settings were saved by the same application.
    pub(crate) async fn saved_settings<T: DeserializeOwned>(
        &self,
        pool: &str,
        application_id: &str,
    ) -> Result<Option<T>, StagingError> {
        let saved: Option<Saved<T>> = self.read(&pool_file(pool, SETTINGS)).await?;
        Ok(saved.filter(|saved| saved.application_id == application_id).map(|saved| saved.settings))
    }

    /// Removes the records of the last reload and the last upgrade.
    pub(crate) async fn forget_changes(&self, pool: &str) -> Result<(), StagingError> {
        self.0.delete(&pool_file(pool, SETTINGS)).await?;
        self.0.delete(&pool_file(pool, UPGRADE)).await
    }

    pub(crate) async fn save_master_token(
        &self,
        pool: &str,
        application_id: &str,
        token: impl Serialize,
    ) -> Result<(), StagingError> {
        self.0
            .put_record(&pool_file(pool, MASTER_TOKEN), &MasterToken { application_id: application_id.into(), token })
            .await
    }

    /// Returns the token and the id of its application.
    pub(crate) async fn master_token<T: DeserializeOwned>(
        &self,
        pool: &str,
    ) -> Result<Option<(String, T)>, StagingError> {
        let saved: Option<MasterToken<T>> = self.read(&pool_file(pool, MASTER_TOKEN)).await?;
        Ok(saved.map(|saved| (saved.application_id, saved.token)))
    }

    /// HttpFS cannot replace a file in one step, so a file that is cut short is given time to be finished.
    async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, StagingError> {
        let started = tokio::time::Instant::now();
        while let Some(bytes) = self.0.get(path, None).await? {
            let is_cut_short = serde_json::from_slice::<IgnoredAny>(&bytes).is_err_and(|error| error.is_eof());
            if !is_cut_short || started.elapsed() > WRITING_TIME {
                return decode(&bytes).map(Some).map_err(|problem| self.0.error(path, problem));
            }
            tokio::time::sleep(retry::poll_pause(started.into_std())).await;
        }
        Ok(None)
    }
}

fn pool_file(pool: &str, name: &str) -> String {
    format!("pools/{pool}/{name}")
}

/// A JSON object with the format's version added. A record with a path that is not UTF-8 is an error.
pub(crate) fn encode(record: &impl Serialize) -> std::io::Result<Bytes> {
    let mut json = serde_json::to_value(record)?;
    json["version"] = FORMAT_VERSION.into();
    Ok(json.to_string().into())
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let damaged = |error| format!("it is damaged, and can be deleted ({error})");
    let json: serde_json::Value = serde_json::from_slice(bytes).map_err(damaged)?;
    match json["version"].as_u64() {
        Some(version) if version > FORMAT_VERSION.into() => {
            Err(format!("it has format {version}, from a newer Mitten: upgrade this one"))
        }
        _ => serde_json::from_value(json).map_err(damaged),
    }
}

/// Replaces a local file in one step with one that only its owner can read, making the folders above it as needed.
pub(crate) fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(contents)?;
    Ok(draft.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::memory::Memory;

    #[tokio::test(start_paused = true)]
    async fn a_file_that_is_being_replaced_is_waited_for_and_one_that_stays_cut_short_is_damaged() {
        let (staging, path) = (Staging::on(Arc::new(Memory::default())), pool_file("p", SETTINGS));
        for part in ["", "{\"application_id\":"] {
            staging.0.put(&path, part.into()).await.unwrap();
            let error = staging.saved_settings::<u32>("p", "app").await.unwrap_err();
            assert!(error.to_string().contains("it is damaged"), "{error}");

            let writing = async {
                tokio::time::sleep(WRITING_TIME / 2).await;
                staging.save_settings("p", "app", 7).await.unwrap();
            };
            let (read, ()) = tokio::join!(staging.saved_settings::<u32>("p", "app"), writing);
            assert_eq!(read.unwrap(), Some(7));
        }
    }
}
