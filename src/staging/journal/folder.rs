//! The folder that holds one pool's journal.

use std::sync::Arc;

use bytes::Bytes;

use super::format::{Kind, Name};
use crate::staging::StagingError;
use crate::staging::root::Root;
use crate::storage::Source;

#[derive(Clone)]
pub(in crate::staging) struct Folder {
    pub(in crate::staging) root: Arc<Root>,
    pub(in crate::staging) path: String,
}

impl Folder {
    pub(super) fn file(&self, name: Name) -> String {
        format!("{}/{name}", self.path)
    }

    /// Oldest first.
    pub(super) async fn names(&self) -> Result<Vec<Name>, StagingError> {
        let mut names = Vec::from_iter(self.root.names(&self.path).await?.iter().filter_map(|file| file.parse().ok()));
        names.sort();
        Ok(names)
    }

    /// The same by the server's own word, as a master needs it.
    pub(super) async fn fresh_names(&self) -> Result<Vec<Name>, StagingError> {
        self.root.revalidate(&self.path).await?;
        self.names().await
    }

    /// False if it exists.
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
        for file in self.root.names(&self.path).await? {
            if Name::of_file_or_draft(&file).is_some_and(|name| name < snapshot && name != Name::claim(snapshot.epoch))
            {
                self.root.delete(&format!("{}/{file}", self.path)).await?;
            }
        }
        Ok(())
    }
}
