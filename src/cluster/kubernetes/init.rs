//! The first process of a Pod. It runs the master or the worker, and reaps every orphan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::wait::{WaitStatus, wait};
use signal_hook::consts::SIGTERM;

use crate::process;

/// A master that is killed more often than this within [`CALM`] is left to the kubelet, which shows the cause.
const MAX_RESTARTS: u32 = 4;
const CALM: Duration = Duration::from_secs(60);

/// Returns the exit code. When this process ends, the kernel kills all others of the Pod at one stroke, so no task
/// is seen to fail by its worker.
pub(crate) fn run(role: &str, arguments: &[&str]) -> Result<i32> {
    signal_hook::flag::register_conditional_shutdown(SIGTERM, 128 + SIGTERM, Arc::new(true.into()))?;
    let mut restarts = 0;
    loop {
        let (started, child) =
            (Instant::now(), process::this_program(role).args(arguments).spawn()?.id().cast_signed());
        let signal = loop {
            match wait() {
                Ok(WaitStatus::Exited(pid, code)) if pid.as_raw() == child => return Ok(code),
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid.as_raw() == child => break signal,
                // The library has no name for a real-time signal.
                Ok(_) | Err(Errno::EINTR | Errno::EINVAL) => {}
                Err(error) => return Err(error.into()),
            }
        };
        restarts = if started.elapsed() < CALM { restarts + 1 } else { 1 };
        // A kubelet would wait for 10 s or more before it restarted a master.
        if !role.ends_with("master") || restarts > MAX_RESTARTS {
            return Ok(128 + signal as i32);
        }
    }
}
