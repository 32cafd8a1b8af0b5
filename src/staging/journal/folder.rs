//! The folder that holds one pool's journal.

use std::sync::Arc;

use super::format::{Kind, Name};
use crate::staging::StagingError;
use crate::staging::store::Store;

#[derive(Clone)]
pub(in crate::staging) struct Folder {
    pub(in crate::staging) store: Arc<Store>,
    pub(in crate::staging) path: String,
}

impl Folder {
    pub(super) fn file(&self, name: Name) -> String {
        format!("{}/{name}", self.path)
    }

    /// Oldest first.
    pub(super) async fn names(&self) -> Result<Vec<Name>, StagingError> {
        let mut names = Vec::from_iter(self.store.list(&self.path).await?.iter().filter_map(|file| file.parse().ok()));
        names.sort();
        Ok(names)
    }

    pub(in crate::staging) async fn is_claimed(&self) -> Result<bool, StagingError> {
        Ok(self.names().await?.iter().any(|name| name.kind == Kind::Claim))
    }

    /// Removes what a snapshot has made needless. Its own epoch's claim stays.
    pub(super) async fn remove_before(&self, snapshot: Name) -> Result<(), StagingError> {
        for file in self.store.list(&self.path).await? {
            if Name::of_file_or_draft(&file).is_some_and(|name| name < snapshot && name != Name::claim(snapshot.epoch))
            {
                self.store.remove(&format!("{}/{file}", self.path)).await?;
            }
        }
        Ok(())
    }
}
