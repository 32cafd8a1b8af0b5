//! Trying a call again, and asking a daemon again, since REST has no way to wait.

use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// An error of which some kinds go away by themselves.
pub(crate) trait MayPass {
    fn may_pass(&self) -> bool;
}

/// Pauses without end, each a tenth longer than the last, so that they add little to any wait.
pub(crate) fn pauses() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_factor(1.1)
        .with_max_delay(LONGEST_PAUSE)
        .without_max_times()
}

/// The pause between two looks at something that is changing. It grows as [`pauses`] do.
pub(crate) fn poll_pause(waiting_since: Instant) -> Duration {
    (waiting_since.elapsed() / 10).clamp(FIRST_PAUSE, LONGEST_PAUSE)
}

/// Tries again until `patience` is used up, unless trying cannot help.
pub(crate) async fn patiently<T, E: MayPass, Try: Future<Output = Result<T, E>>>(
    patience: Duration,
    attempt: impl FnMut() -> Try,
) -> Result<T, E> {
    let started = Instant::now();
    attempt.retry(pauses()).when(|error| error.may_pass() && started.elapsed() < patience).await
}
