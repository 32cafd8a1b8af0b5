//! Mitten's own processes, which are all this one binary: how they are started, and asked to end.

use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use tokio::signal::unix::{SignalKind, signal};

/// The first argument of every such process. It is no command for users.
pub(crate) const INTERNAL: &str = "internal";
/// This very binary, even if its file has been replaced since it started.
pub(crate) const THIS_PROGRAM: &str = "/proc/self/exe";

pub(crate) fn this_program(role: &str) -> Command {
    let mut command = Command::new(THIS_PROGRAM);
    command.arg0("mitten").args([INTERNAL, role]);
    command
}

/// The same for a YARN container, in which the binary is localized as `mitten`.
pub(crate) fn container_command(role_and_arguments: &str) -> String {
    format!("exec ./mitten {INTERNAL} {role_and_arguments} 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr")
}

/// YARN kills a container for its virtual memory too, of which glibc would take 64 MiB for each thread.
#[allow(unsafe_code)]
pub(crate) fn limit_virtual_memory() {
    // SAFETY: it only sets a number, before there is a second thread.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Catches SIGINT and SIGTERM from now on. The future ends at the first.
pub(crate) fn asked_to_end() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Leaves the session, and whatever it had open: a script's lock or pipe must not live as long as a
/// pool that the script happened to start. Call it before opening anything.
pub(crate) fn detach() -> std::io::Result<()> {
    nix::unistd::setsid()?;
    let open = std::fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in Vec::<RawFd>::from_iter(open).into_iter().filter(|descriptor| *descriptor > 2) {
        // One of them was the listing's own, and is closed already.
        let _ = nix::unistd::close(descriptor);
    }
    Ok(())
}
