//! What a pool keeps on shared storage:
//!
//! ```text
//! bin/SHA256/mitten          the binary, for NodeManagers to fetch
//! pools/NAME/master.json     where the master listens, and its token
//! pools/NAME/settings.json   the settings of the last reload, for the master's successor
//! ```

mod store;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::store::Store;
pub(crate) use self::store::{Location, StagingError, write_private};
use crate::hadoop::resource_manager::RemoteFile;
use crate::model::Secret;

const MASTER: &str = "master.json";
const SETTINGS: &str = "settings.json";
/// Of every JSON file that Mitten stores.
const FORMAT_VERSION: u32 = 1;

/// How to reach a pool's master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) url: String,
    pub(crate) token: Secret,
    pub(crate) application_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Saved<T> {
    application_id: String,
    settings: T,
}

pub(crate) struct Staging(Store);

impl Staging {
    pub(crate) fn open(location: &Location, user: &str) -> Result<Self, StagingError> {
        Store::open(location, user).map(Self)
    }

    pub(crate) async fn publish(&self, pool: &str, address: &Address) -> Result<(), StagingError> {
        self.0.replace(&pool_file(pool, MASTER), encode(address)).await
    }

    pub(crate) async fn address(&self, pool: &str) -> Result<Option<Address>, StagingError> {
        self.read(&pool_file(pool, MASTER)).await
    }

    /// Removes the pool's files, unless another master has published itself since.
    pub(crate) async fn withdraw(&self, pool: &str, own: &Address) -> Result<(), StagingError> {
        if self.address(pool).await?.is_some_and(|published| published.url == own.url) {
            self.0.remove_folder(&pool_file(pool, "")).await?;
        }
        Ok(())
    }

    pub(crate) async fn pool_names(&self) -> Result<Vec<String>, StagingError> {
        self.0.list("pools").await
    }

    pub(crate) async fn save_settings(
        &self,
        pool: &str,
        application_id: &str,
        settings: impl Serialize,
    ) -> Result<(), StagingError> {
        self.0
            .replace(&pool_file(pool, SETTINGS), encode(&Saved { application_id: application_id.into(), settings }))
            .await
    }

    /// `None` unless they were saved by the same application.
    pub(crate) async fn saved_settings<T: DeserializeOwned>(
        &self,
        pool: &str,
        application_id: &str,
    ) -> Result<Option<T>, StagingError> {
        let saved: Option<Saved<T>> = self.read(&pool_file(pool, SETTINGS)).await?;
        Ok(saved.filter(|saved| saved.application_id == application_id).map(|saved| saved.settings))
    }

    /// Uploads a binary unless it is there, in which case `on_upload` is not called. A staged file
    /// is never replaced: NodeManagers refuse one whose time has changed.
    pub(crate) async fn stage_binary(
        &self,
        binary: Bytes,
        on_upload: impl FnOnce(),
    ) -> Result<RemoteFile, StagingError> {
        let path = format!("bin/{}/mitten", hex::encode(Sha256::digest(&binary)));
        if let Some(file) = self.0.describe(&path).await? {
            return Ok(file);
        }
        on_upload();
        self.0.add(&path, binary).await?;
        self.0.describe(&path).await?.ok_or_else(|| self.0.error(&path, "it vanished as soon as it was written"))
    }

    async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, StagingError> {
        self.0.read(path).await?.map(|bytes| decode(&bytes).map_err(|problem| self.0.error(path, problem))).transpose()
    }
}

fn pool_file(pool: &str, name: &str) -> String {
    format!("pools/{pool}/{name}")
}

/// A JSON object with the format's version added.
pub(crate) fn encode(record: &impl Serialize) -> Bytes {
    let mut json = serde_json::to_value(record).unwrap_or_default();
    json["version"] = FORMAT_VERSION.into();
    json.to_string().into()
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
