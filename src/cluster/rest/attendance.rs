//! Under the `rest` provider a worker is its application's ApplicationMaster, and YARN kills one that does not register
//! and heartbeat.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::cluster::yarn::Session;
use crate::hadoop::proto::yarn::AllocateRequest;
use crate::hadoop::rpc::RpcError;

const HEARTBEAT: Duration = Duration::from_secs(5);
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps the application alive while `work` runs, and then ends it with `work`'s outcome.
pub(super) async fn attend(session: Session, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let outcome = tokio::select! {
        outcome = work => outcome,
        Err(error) = stay_registered(&session) => return Err(error.into()),
    };
    let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
    let finishing = async {
        // The worker may have ended before it had registered.
        session.register(Duration::MAX).await?;
        session.finish(failure.as_deref().map_or(Ok("The pool released this worker."), Err)).await
    };
    // If this fails, YARN ends the application when the process does, only as a failure.
    drop(timeout(FINISH_TIMEOUT, finishing).await);
    outcome
}

/// Sends heartbeats, and returns only with an error.
async fn stay_registered(session: &Session) -> Result<(), RpcError> {
    session.register(Duration::MAX).await?;
    loop {
        session.allocate(&AllocateRequest::default()).await?;
        sleep(HEARTBEAT).await;
    }
}
