//! A writer's looks for its own claim. `epoch` says what they are good for.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::epoch::{Claim, LEASE};
use crate::hadoop::hdfs::NameNode;
use crate::staging::StagingError;

/// How long a look over RPC may take, after which WebHDFS is asked.
const NATIVE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) enum Setback {
    ShutOut,
    Staging(StagingError),
}

pub(super) struct Lease {
    claim: Arc<Claim>,
    /// When the last look that found the claim began.
    seen_at: Option<Instant>,
    name_node: Option<NameNode>,
}

impl Lease {
    pub(super) fn new(claim: Arc<Claim>) -> Self {
        Self { name_node: claim.folder.root.name_node(), claim, seen_at: None }
    }

    /// Looks for the claim, unless the last look is good until `moment`. RPC is quicker where it works.
    pub(super) async fn extend_to(&mut self, moment: Instant, rpc_works: bool) -> Result<(), Setback> {
        if self.seen_at.is_some_and(|seen_at| moment < seen_at + LEASE) {
            return Ok(());
        }
        let (began, path) = (Instant::now(), self.claim.folder.root.path(&self.claim.file()));
        let stands = if let Some(name_node) = self.name_node.as_mut().filter(|_| rpc_works)
            && let Ok(Ok(stands)) = timeout(NATIVE_TIMEOUT, name_node.exists(&path)).await
        {
            stands
        } else {
            self.claim.stands().await.map_err(Setback::Staging)?
        };
        self.seen_at = stands.then_some(began);
        if stands { Ok(()) } else { Err(Setback::ShutOut) }
    }
}
