//! Leaving no process behind. The caller must be a subreaper.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::process::tree::{self, Status};

pub(super) enum Reaped {
    Child { pid: Pid, status: ExitStatus, peak_memory_kb: u64 },
    StillRunning,
    NoChildren,
}

/// Collects one child that has ended, without waiting. Only `wait4` gives a child's own peak memory.
#[allow(unsafe_code)]
pub(super) fn reap_any() -> Reaped {
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, so zeroes are valid, and both pointers outlive the call.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &raw mut status, libc::WNOHANG, &raw mut usage), usage)
    };
    match pid {
        ..0 => Reaped::NoChildren,
        0 => Reaped::StillRunning,
        _ => Reaped::Child {
            pid: Pid::from_raw(pid),
            status: ExitStatus::from_raw(status),
            peak_memory_kb: usage.ru_maxrss.try_into().unwrap_or(0),
        },
    }
}

/// Kills every descendant but the `spared` children and theirs. As each child dies, its own
/// children become ours, and die in the next round.
pub(super) fn kill_descendants(spared: &[Pid]) {
    loop {
        let killed: Vec<_> =
            children().filter(|child| !spared.contains(child) && kill(*child, Signal::SIGKILL).is_ok()).collect();
        if killed.is_empty() {
            return;
        }
        for child in killed {
            let _ = waitpid(child, None);
        }
    }
}

fn children() -> impl Iterator<Item = Pid> {
    tree::all().filter(|pid| Status::of(*pid).is_some_and(|status| status.parent == Pid::this()))
}
