//! Under the `rest` provider a worker is its application's ApplicationMaster, and YARN kills one that
//! does not register and heartbeat.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::hadoop::allocator::Allocator;
use crate::hadoop::proto::yarn::{AllocateRequest, RegisterRequest};
use crate::hadoop::rpc::RpcError;

const HEARTBEAT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const FINISH_PAUSE: Duration = Duration::from_millis(10);
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps the application alive while `work` runs, and then ends it with `work`'s outcome.
pub(crate) async fn attend(
    mut allocator: Allocator,
    (host, tracking_url): (String, String),
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let registration = RegisterRequest { host, port: 0, tracking_url };
    let outcome = tokio::select! {
        outcome = work => outcome,
        error = stay_registered(&mut allocator, &registration) => return Err(error.into()),
    };
    let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
    let finishing = async {
        // It may have ended before it had registered.
        allocator.register(&registration).await?;
        while !allocator.finish(failure.as_deref().map_or(Ok("The pool released this worker."), Err)).await? {
            sleep(FINISH_PAUSE).await;
        }
        Ok::<_, RpcError>(())
    };
    // If this fails, YARN ends the application when the process does, only as a failure.
    drop(timeout(FINISH_TIMEOUT, finishing).await);
    outcome
}

async fn stay_registered(allocator: &mut Allocator, registration: &RegisterRequest) -> RpcError {
    let mut is_registered = false;
    loop {
        let outcome = match is_registered {
            true => allocator.allocate(&mut AllocateRequest::default()).await.map(drop),
            false => allocator.register(registration).await.map(drop),
        };
        match outcome {
            Ok(()) => is_registered = true,
            Err(error) if error.is_final() => return error,
            Err(ref error) => is_registered &= !error.asks_to_register(),
        }
        sleep(if outcome.is_ok() { HEARTBEAT } else { RETRY_PAUSE }).await;
    }
}
