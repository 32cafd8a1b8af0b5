//! Finding and killing what tasks have started, by `/proc`.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// This folder is in a worker's folder. It has a folder for each slot, which is named by the slot's process id.
pub(crate) const TASKS_FOLDER: &str = "tasks";
/// A process that waits for a hung disk does not die at once. It runs no more of its own code either.
const DEATH_TIMEOUT: Duration = Duration::from_secs(5);

/// From `/proc/PID/stat`.
pub(crate) struct Status {
    state: u8,
    pub(crate) parent: Pid,
    session: Pid,
    has_terminal: bool,
}

impl Status {
    pub(crate) fn of(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name comes first, in brackets, and may hold anything.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let fields = Vec::from_iter(fields.split_whitespace().take(5));
        let [state, parent, _group, session, terminal] = fields[..] else { return None };
        let [parent, session] = [parent, session].map(|pid| pid.parse().ok().map(Pid::from_raw));
        Some(Self { state: state.bytes().next()?, parent: parent?, session: session?, has_terminal: terminal != "0" })
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.state.eq_ignore_ascii_case(&b't')
    }
}

pub(crate) fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

/// By the kernel's lists of children, which are cheap to read but may miss one that comes or goes.
pub(crate) fn descendants(root: Pid) -> Vec<Pid> {
    descendants_by(root, children)
}

pub(crate) fn descendants_by(root: Pid, mut children_of: impl FnMut(Pid) -> Vec<Pid>) -> Vec<Pid> {
    let (mut found, mut unvisited) = (Vec::new(), vec![root]);
    while let Some(parent) = unvisited.pop() {
        let children = children_of(parent);
        unvisited.extend(&children);
        found.extend(children);
    }
    found
}

pub(crate) fn children(parent: Pid) -> Vec<Pid> {
    let mut children = Vec::new();
    for thread in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
        let listed = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        children.extend(listed.split_whitespace().filter_map(|child| child.parse().ok()).map(Pid::from_raw));
    }
    children
}

/// Sends SIGKILL. Returns whether any of the processes could be signalled.
pub(crate) fn kill_all(processes: &[Pid]) -> bool {
    processes.iter().filter(|pid| kill(**pid, Signal::SIGKILL).is_ok()).count() > 0
}

/// Kills the processes that `find` gives, again and again until none of them lives. They need not be children of this
/// process, so there is nothing to wait on. It blocks.
pub(crate) fn kill_until_gone(find: impl Fn() -> Vec<Pid>) {
    let started = Instant::now();
    let is_alive = |pid: &Pid| *pid != Pid::this() && Status::of(*pid).is_some_and(|status| status.state != b'Z');
    while kill_all(&Vec::from_iter(find().into_iter().filter(is_alive))) && started.elapsed() < DEATH_TIMEOUT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// For a worker that has ended. If it was killed together with a slot, that slot's task is nobody's child, and is known
/// only by the folder that it was given. A user's shell that has merely entered the folder is spared.
pub(crate) fn kill_orphans_of(worker_folder: &Path) {
    let Ok(tasks) = worker_folder.join(TASKS_FOLDER).canonicalize() else { return };
    let marks = ["HOME=", "TMPDIR="].map(|name| [name.as_bytes(), tasks.as_os_str().as_bytes(), b"/"].concat());
    let has_mark = |pid: Pid| {
        let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        variables.split(|byte| *byte == 0).any(|variable| marks.iter().any(|mark| variable.starts_with(mark)))
    };
    let is_inside = |pid: Pid| fs::read_link(format!("/proc/{pid}/cwd")).ok().map(|folder| folder.starts_with(&tasks));
    // Its session is led by the dead slot, or by a process that the task has started.
    let is_left_there = |pid: Pid| {
        let is_on_its_own = |status: Status| {
            !status.has_terminal && status.session.as_raw() > 1 && is_inside(status.session) != Some(false)
        };
        is_inside(pid) == Some(true) && Status::of(pid).is_some_and(is_on_its_own)
    };
    kill_until_gone(|| {
        let marked = all().filter(|pid| has_mark(*pid) || is_left_there(*pid));
        marked.flat_map(|pid| descendants(pid).into_iter().chain([pid])).collect()
    });
}
