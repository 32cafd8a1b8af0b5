//! Mitten's own processes, which are all this one binary: how they are started, and asked to end.

mod nameless;
pub(crate) mod tree;

use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sha2::{Digest, Sha256};
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use self::nameless::Nameless;
pub(crate) use self::tree::kill_orphans_of;

/// The first argument of every such process. It is no command for users.
pub(crate) const INTERNAL: &str = "internal";
/// This very binary, even if its file has been replaced since it started.
pub(crate) const THIS_PROGRAM: &str = "/proc/self/exe";
/// This variable hands the limit down from a process that has raised its own. No task sees it.
pub(crate) const OPEN_FILES_VARIABLE: &str = "MITTEN_INTERNAL_OPEN_FILES";

/// The soft limit on open files with which the pool, or the container, was started.
static ORIGINAL_OPEN_FILES: LazyLock<Option<u64>> = LazyLock::new(|| {
    let handed_down = std::env::var(OPEN_FILES_VARIABLE).ok().and_then(|limit| limit.parse().ok());
    handed_down.or_else(|| Some(getrlimit(Resource::RLIMIT_NOFILE).ok()?.0))
});

pub(crate) fn this_program(role: &str) -> Command {
    let mut command = Command::new(THIS_PROGRAM);
    command.arg0("mitten").args([INTERNAL, role]);
    command
}

/// A path by which another process can run this binary, for as long as this process lives.
pub(crate) fn path_of_this_program() -> PathBuf {
    let own = std::env::current_exe().ok().filter(|path| path.exists());
    own.unwrap_or_else(|| format!("/proc/{}/exe", std::process::id()).into())
}

/// The SHA-256 of this binary, by which its copies are told from other builds.
pub(crate) fn build() -> std::io::Result<String> {
    static BUILD: OnceLock<String> = OnceLock::new();
    if let Some(build) = BUILD.get() {
        return Ok(build.clone());
    }
    let digest = hex::encode(Sha256::digest(std::fs::read(THIS_PROGRAM)?));
    Ok(BUILD.get_or_init(|| digest).clone())
}

/// What [`this_program`] is for a YARN container, in which the binary is localized as `mitten`.
pub(crate) fn container_command(role_and_arguments: &str) -> String {
    format!("exec ./mitten {INTERNAL} {role_and_arguments} 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr")
}

/// For a worker's container. Its shell stays, to kill what the worker leaves if it is killed together with a slot.
pub(crate) fn worker_command(role_and_arguments: &str) -> String {
    let worker = container_command(role_and_arguments);
    // A NodeManager puts the command between double quotes.
    format!("({worker}) || exec ./mitten {INTERNAL} sweep \\$?")
}

/// Raises this process's limit on open files as far as it may. If it may not, it works within the one that it has.
pub(crate) fn raise_open_files() {
    LazyLock::force(&ORIGINAL_OPEN_FILES);
    set_open_files(u64::MAX);
}

/// The variable for a child that is to call [`restore_open_files`], or to hand the limit further down.
pub(crate) fn open_files_variable() -> Option<(&'static str, String)> {
    ORIGINAL_OPEN_FILES.map(|limit| (OPEN_FILES_VARIABLE, limit.to_string()))
}

/// Programs that use `select`, or close every descriptor in turn, break or crawl under a high limit.
pub(crate) fn restore_open_files() {
    if let Some(limit) = *ORIGINAL_OPEN_FILES {
        set_open_files(limit);
    }
}

fn set_open_files(soft: u64) {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        _ = setrlimit(Resource::RLIMIT_NOFILE, soft.min(hard), hard);
    }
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
        // One of the descriptors was the listing's own, and is closed already.
        let _ = nix::unistd::close(descriptor);
    }
    Ok(())
}
