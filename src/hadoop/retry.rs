//! Asking a daemon again, since REST has no way to wait.

use std::time::{Duration, Instant};

/// An error of which some kinds go away by themselves.
pub(crate) trait MayPass {
    fn may_pass(&self) -> bool;
}

/// The pause between two looks grows with the wait, and adds a tenth to it at most.
pub(crate) fn poll_pause(waiting_since: Instant) -> Duration {
    (waiting_since.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(1))
}

/// Tries again for so long, unless trying cannot help.
pub(crate) async fn patiently<T, E: MayPass, Try: Future<Output = Result<T, E>>>(
    patience: Duration,
    mut attempt: impl FnMut() -> Try,
) -> Result<T, E> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(error) if error.may_pass() && started.elapsed() < patience => {}
            outcome => return outcome,
        }
        tokio::time::sleep(poll_pause(started)).await;
    }
}
