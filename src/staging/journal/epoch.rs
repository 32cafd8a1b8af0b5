//! One master at a time.
//!
//! A master creates the claim of the next epoch, removes the earlier claims, and waits for [`LEASE`]
//! before it reads the journal. It acknowledges a write only if it looked for its own claim, and
//! found it, less than [`LEASE`] before the write ended, or after. So whatever a master has
//! acknowledged was written before its successor began to read. Clocks need not agree on the time,
//! only roughly on its speed. Every look that this rests on goes past the client's cache, which NFS would answer from.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::{Instant, sleep_until};

use super::folder::Folder;
use super::format::{Kind, Name};
use crate::staging::StagingError;

pub(super) const LEASE: Duration = Duration::from_millis(200);

/// The right to write a pool's journal, until a later master takes it.
pub(crate) struct Claim {
    pub(super) folder: Folder,
    pub(crate) epoch: u32,
    /// From this moment on, no earlier master can acknowledge anything.
    quiet_at: Instant,
}

impl Claim {
    pub(in crate::staging) async fn take(folder: Folder) -> Result<Self, StagingError> {
        // A new journal starts from the time, so that a master of one that was removed never finds its claim again.
        let first = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as u32;
        let latest = folder.fresh_names().await?.pop();
        if latest.is_none() && !folder.root.storage.can_append() {
            folder.check_fencing().await?;
        }
        let mut epoch = latest.map_or(first, |name| name.epoch.saturating_add(1));
        // A retried request can find the file that its own first try made.
        if !folder.create_claim(epoch).await? {
            epoch = epoch.saturating_add(1);
            if !folder.create_claim(epoch).await? {
                return Err(overtaken(&folder));
            }
        }
        // The name may have been free only because a later master had removed it already.
        let names = folder.fresh_names().await?;
        if names.last().is_some_and(|name| name.epoch > epoch) {
            return Err(overtaken(&folder));
        }
        let mut quiet_at = Instant::now();
        for name in names.into_iter().filter(|name| name.kind == Kind::Claim && name.epoch < epoch) {
            folder.root.delete(&folder.file(name)).await?;
            quiet_at = Instant::now() + LEASE;
        }
        Ok(Self { folder, epoch, quiet_at })
    }

    pub(super) async fn outwait_predecessor(&self) {
        sleep_until(self.quiet_at).await;
    }

    pub(super) fn file(&self) -> String {
        self.folder.file(Name::claim(self.epoch))
    }

    pub(super) async fn stands(&self) -> Result<bool, StagingError> {
        self.folder.root.revalidate(&self.file()).await
    }
}

fn overtaken(folder: &Folder) -> StagingError {
    folder.root.error(&folder.path, "another master of this pool is starting at the same moment")
}
