//! The folder that holds one pool's journal.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::format::{Kind, Name};
use crate::staging::StagingError;
use crate::staging::root::Root;
use crate::storage::Source;

const PROBE_ROUNDS: u32 = 4;

#[derive(Clone)]
pub(in crate::staging) struct Folder {
    pub(in crate::staging) root: Arc<Root>,
    pub(in crate::staging) path: String,
}

impl Folder {
    pub(super) fn file(&self, name: Name) -> String {
        format!("{}/{name}", self.path)
    }

    /// Lists the journal's files, oldest first.
    pub(super) async fn names(&self) -> Result<Vec<Name>, StagingError> {
        let mut names = Vec::from_iter(self.root.names(&self.path).await?.iter().filter_map(|file| file.parse().ok()));
        names.sort();
        Ok(names)
    }

    /// Lists the files as the server itself has them now, with no cache in between. A master needs that.
    pub(super) async fn fresh_names(&self) -> Result<Vec<Name>, StagingError> {
        self.root.revalidate(&self.path).await?;
        self.names().await
    }

    /// Returns false if the claim exists already.
    pub(super) async fn create_claim(&self, epoch: u32) -> Result<bool, StagingError> {
        self.root.put_if_absent(&self.file(Name::claim(epoch)), Source::Bytes(Bytes::new())).await
    }

    /// For a file whose writer may have died. HDFS cannot tell its length once its DataNodes have restarted, until it
    /// is closed. So a failure asks for that, and a later try can succeed.
    pub(super) async fn read(&self, name: Name) -> Result<Bytes, StagingError> {
        let file = self.file(name);
        let outcome = self.root.get(&file, None).await;
        if let (Err(_), Some(mut name_node)) = (&outcome, self.root.name_node()) {
            drop(name_node.recover_lease(&self.root.path(&file)).await);
        }
        outcome?.ok_or_else(|| self.root.error(&file, "it vanished while the journal was read"))
    }

    pub(in crate::staging) async fn is_claimed(&self) -> Result<bool, StagingError> {
        Ok(self.names().await?.iter().any(|name| name.kind == Kind::Claim))
    }

    /// Removes what a snapshot has made needless. Its own epoch's claim stays.
    pub(super) async fn remove_before(&self, snapshot: Name) -> Result<(), StagingError> {
        let is_needless = |name| name < snapshot && name != Name::claim(snapshot.epoch);
        let files = self.root.names(&self.path).await?.into_iter();
        let needless = files.filter(|file| Name::of_file_or_draft(file).is_some_and(is_needless));
        self.root.delete_files(needless.map(|file| format!("{}/{file}", self.path))).await
    }

    /// Some stores take `If-None-Match` and ignore it, and others obey it only when requests do not overlap.
    pub(super) async fn check_fencing(&self) -> Result<(), StagingError> {
        let probes = format!("{}/probe-{:x}", self.path, fastrand::u64(..));
        let mut is_sound = true;
        for round in 0..PROBE_ROUNDS {
            let file = format!("{probes}/{round}");
            let create = || self.root.put_if_absent(&file, Source::Bytes(Bytes::new()));
            let racers = try_join_all([create(), create(), create(), create()]).await?;
            is_sound &= racers.into_iter().filter(|has_won| *has_won).count() == 1 && !create().await?;
        }
        self.root.delete(&probes).await?;
        if is_sound { Ok(()) } else { Err(StagingError::CannotFence(self.root.location_of(&self.path))) }
    }
}
