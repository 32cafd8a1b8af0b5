//! Mitten's own binaries in staging, and the record of the one that a pool has been upgraded to.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;

use super::{Staging, StagingError, UPGRADE, pool_file};
use crate::hadoop::resource_manager::RemoteFile;
use crate::storage::Source;

/// A cluster starts each master of a pool from the binary that the pool began with. That one reads this record, and
/// hands on to the binary that it names, so its fields must stay as they are.
#[derive(Serialize, Deserialize)]
pub(crate) struct Upgrade {
    pub(crate) application_id: String,
    pub(crate) first: RemoteFile,
    pub(crate) binary: RemoteFile,
}

/// The SHA-256 of a staged binary.
pub(crate) fn digest_of(binary: &RemoteFile) -> &str {
    binary.url.path_segments().and_then(|mut parts| parts.nth_back(1)).unwrap_or_default()
}

impl Staging {
    /// Uploads a binary unless it is there, in which case `on_upload` is not called. A staged file
    /// is never replaced: NodeManagers refuse one whose time has changed.
    pub(crate) async fn stage_binary(
        &self,
        binary: Bytes,
        tries_public: bool,
        on_upload: impl FnOnce(),
    ) -> Result<RemoteFile, StagingError> {
        let path = binary_file(&hex::encode(Sha256::digest(&binary)));
        let mut file = self.0.status(&path).await?;
        if file.is_none() {
            on_upload();
            self.0.put_for_every_node(&path, Source::Bytes(binary)).await?;
            file = self.0.status(&path).await?;
        }
        let file = file.ok_or_else(|| self.0.error(&path, "it vanished as soon as it was written"))?;
        let is_public = tries_public && self.0.storage.share(&self.0.path(&path)).await?;
        Ok(RemoteFile { url: self.0.url_of(&path), size: file.bytes, modified_ms: file.modified_ms, is_public })
    }

    /// A URL from which a Pod can fetch a staged binary, if the storage has such.
    pub(crate) async fn link_to_binary(&self, digest: &str) -> Result<Option<Url>, StagingError> {
        Ok(self.0.storage.link_to(&self.0.path(&binary_file(digest))).await?)
    }

    pub(crate) async fn read_binary(&self, digest: &str) -> Result<Bytes, StagingError> {
        let path = binary_file(digest);
        let binary = self.0.get(&path, None).await?.filter(|binary| hex::encode(Sha256::digest(binary)) == digest);
        binary.ok_or_else(|| self.0.error(&path, "it is missing, or damaged"))
    }

    pub(crate) async fn save_upgrade(&self, pool: &str, upgrade: &Upgrade) -> Result<(), StagingError> {
        self.0.put_record(&pool_file(pool, UPGRADE), upgrade).await
    }

    /// Returns `None` unless the recorded upgrade is of this application.
    pub(crate) async fn upgrade(&self, pool: &str, application_id: &str) -> Result<Option<Upgrade>, StagingError> {
        let upgrade: Option<Upgrade> = self.read(&pool_file(pool, UPGRADE)).await?;
        Ok(upgrade.filter(|upgrade| upgrade.application_id == application_id))
    }
}

fn binary_file(digest: &str) -> String {
    format!("bin/{digest}/mitten")
}
