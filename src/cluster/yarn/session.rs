//! An ApplicationMaster's dealings with its ResourceManager, through outages, failovers and restarts.

use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::hadoop::allocator::Allocator;
use crate::hadoop::proto::yarn::{AllocateRequest, AllocateResponse, RegisterRequest, RegisterResponse};
use crate::hadoop::rpc::RpcError;
use crate::metrics::ProviderError;

const RETRY_PAUSE: Duration = Duration::from_millis(250);
const FOR_EVER: (Duration, usize) = (Duration::MAX, 0);
const FINISH_PAUSE: Duration = Duration::from_millis(5);

pub(in crate::cluster) struct Session {
    /// Each try of a call borrows it in turn.
    allocator: Mutex<Allocator>,
    registration: RegisterRequest,
}

impl Session {
    pub(in crate::cluster) fn new(allocator: Allocator, registration: RegisterRequest) -> Self {
        Self { allocator: allocator.into(), registration }
    }

    /// Gives up once `patience` has passed, and every ResourceManager has had two tries: a silent one takes long to fail.
    pub(in crate::cluster) async fn register(&self, patience: Duration) -> Result<RegisterResponse, RpcError> {
        let tries = 2 * self.allocator.lock().await.address_count();
        persist((patience, tries), || async { self.allocator.lock().await.register(&self.registration).await }).await
    }

    /// One heartbeat, tried until it is answered. `None` means that the ResourceManager has restarted, and has forgotten
    /// all that was asked of it; the application is then registered again.
    pub(in crate::cluster) async fn allocate(
        &self,
        request: &AllocateRequest,
    ) -> Result<Option<AllocateResponse>, RpcError> {
        let calling = || async { self.allocator.lock().await.allocate(&mut request.clone()).await };
        self.registered(persist(FOR_EVER, calling).await).await
    }

    /// Ends the application as a success or a failure, with these diagnostics.
    pub(in crate::cluster) async fn finish(&self, outcome: Result<&str, &str>) -> Result<(), RpcError> {
        let calling = || async { self.allocator.lock().await.finish(outcome).await };
        while self.registered(persist(FOR_EVER, calling).await).await? != Some(true) {
            sleep(FINISH_PAUSE).await;
        }
        Ok(())
    }

    async fn registered<T>(&self, outcome: Result<T, RpcError>) -> Result<Option<T>, RpcError> {
        match outcome {
            Err(error) if error.asks_to_register() => {
                tracing::info!("the ResourceManager has restarted: registering again");
                self.register(Duration::MAX).await.map(|_| None)
            }
            outcome => outcome.map(Some),
        }
    }
}

/// Repeats a call for as long as that may help. Each outage is logged once.
async fn persist<T, Try: Future<Output = Result<T, RpcError>>>(
    (patience, mut least_tries): (Duration, usize),
    call: impl FnMut() -> Try,
) -> Result<T, RpcError> {
    let (started, mut is_logged) = (Instant::now(), false);
    let is_answer = |error: &RpcError| error.is_final() || error.asks_to_register() || error.refuses_request();
    call.retry(ConstantBuilder::new().with_delay(RETRY_PAUSE).without_max_times())
        .when(|error| {
            least_tries = least_tries.saturating_sub(1);
            !is_answer(error) && (least_tries > 0 || started.elapsed() < patience)
        })
        .notify(|error, _| {
            ProviderError::ResourceManager.count();
            if !std::mem::replace(&mut is_logged, true) {
                tracing::warn!(cause = %error, "a call to the ResourceManager failed");
            }
        })
        .await
}
