//! Removing what nobody needs any more: binaries that no pool runs from, and stopped pools' history.
//! Nothing runs for a stopped pool, so every master does this for the whole staging folder.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{KEEP, Keep, Staging, StagingError, digest_of, pool_file};
use crate::hadoop::resource_manager::RemoteFile;
use crate::model::Time;

/// A master marks its binary at every sweep, so this is far longer than the time between them.
const BINARY_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

impl Staging {
    /// Lets a pool's journal and output be removed from then on, once its master has closed the journal.
    pub(crate) async fn keep_until(&self, pool: &str, until: Time) -> Result<(), StagingError> {
        self.0.put_record(&pool_file(pool, KEEP), &Keep { until }).await
    }

    /// `own` are the binaries that the caller's pool needs.
    pub(crate) async fn sweep(&self, own: &[&RemoteFile]) -> Result<(), StagingError> {
        for digest in own.iter().map(|binary| digest_of(binary)) {
            let keep = Keep { until: Time(SystemTime::now() + BINARY_LIFETIME) };
            self.0.put_record(&format!("bin/{digest}/{KEEP}"), &keep).await?;
        }
        let mut all_mark_their_binary = true;
        for pool in self.pool_names().await? {
            match self.published(&pool).await {
                Ok(None) => self.sweep_pool(&pool).await?,
                published => {
                    all_mark_their_binary &= published.is_ok_and(|it| it.is_some_and(|it| it.workers.is_some()))
                }
            }
        }
        let is_digest = |name: &String| name.len() == 64 && hex::decode(name).is_ok();
        for digest in self.0.names("bin").await?.into_iter().filter(is_digest).filter(|_| all_mark_their_binary) {
            let folder = format!("bin/{digest}");
            let uploaded = self.0.status(&folder).await?.map(|folder| Duration::from_millis(folder.modified_ms));
            let unmarked_until = uploaded.map(|since_1970| Time(UNIX_EPOCH + since_1970 + BINARY_LIFETIME));
            self.remove_if_expired(&folder, unmarked_until).await?;
        }
        Ok(())
    }

    pub(crate) async fn sweep_pool(&self, pool: &str) -> Result<(), StagingError> {
        if self.is_claimed(pool).await? {
            return Ok(());
        }
        self.remove_if_expired(&format!("pools/{pool}"), None).await
    }

    async fn remove_if_expired(&self, folder: &str, unmarked_until: Option<Time>) -> Result<(), StagingError> {
        let keep: Option<Keep> = self.read(&format!("{folder}/{KEEP}")).await?;
        if keep.map(|keep| keep.until).or(unmarked_until).is_some_and(|until| until <= Time::now()) {
            self.0.delete(folder).await?;
        }
        Ok(())
    }
}
