//! The first process of a task, with the pipes that it writes to.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::reaper::{self, Reaped};

pub(super) struct Process {
    pub(super) pid: Pid,
    /// Its standard output and error.
    pub(super) pipes: [PipeReader; 2],
    /// It holds the pipes' writing ends, so they never report an end of file, and an exit is one wake-up
    /// rather than three.
    _command: Command,
    /// Of the largest of its processes that have ended.
    pub(super) peak_memory_kb: Option<u64>,
}

/// The pipes for the standard output and error of a process that has yet to start.
pub(super) struct Pipes([(PipeReader, PipeWriter); 2]);

impl Pipes {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self([io::pipe()?, io::pipe()?]))
    }
}

impl Process {
    pub(super) fn start(
        mut command: Command,
        pipes: Pipes,
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> io::Result<Self> {
        let [(stdout, stdout_writer), (stderr, stderr_writer)] = pipes.0;
        let child = spawn(command.stdout(stdout_writer).stderr(stderr_writer).process_group(0))?;
        Ok(Self {
            pid: Pid::from_raw(child.id().cast_signed()),
            pipes: [stdout, stderr],
            _command: command,
            peak_memory_kb: None,
        })
    }

    /// Whether it has ended and been collected, which the end of another process can bring about.
    pub(super) fn is_collected(&self) -> bool {
        waitid(Id::Pid(self.pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT).is_err()
    }

    /// Signals the process's group and, if the process has left that, the process itself.
    pub(super) fn signal(&self, signal: Signal) {
        let _ = killpg(self.pid, signal);
        if nix::unistd::getpgid(Some(self.pid)) != Ok(self.pid) {
            let _ = kill(self.pid, signal);
        }
    }

    /// Collects the slot's children that have ended. Once this one has, the rest are killed, but for the `spared` one.
    pub(super) fn reap(&mut self, spared: Option<Pid>) -> Option<ExitStatus> {
        let mut own_status = None;
        loop {
            match reaper::reap_any() {
                Reaped::Child { pid, status, peak_memory_kb } => {
                    self.peak_memory_kb = self.peak_memory_kb.max(Some(peak_memory_kb));
                    own_status = own_status.or((pid == self.pid).then_some(status));
                }
                Reaped::StillRunning if own_status.is_some() => {
                    // The whole group is killed first, so that what forks fast cannot outrun the search.
                    let _ = killpg(self.pid, Signal::SIGKILL);
                    reaper::kill_descendants(spared.as_slice());
                    return own_status;
                }
                Reaped::StillRunning | Reaped::NoChildren => return own_status,
            }
        }
    }
}

/// Waits until one of the sources can be read, for `wait` at most, and says which can.
pub(super) fn readable<const N: usize>(sources: [&dyn AsFd; N], wait: Option<Duration>) -> io::Result<[bool; N]> {
    readable_or_writable(sources, None, wait)
}

/// Like [`readable`], but it also returns once `sink` can be written to.
pub(super) fn readable_or_writable<const N: usize>(
    sources: [&dyn AsFd; N],
    sink: Option<BorrowedFd<'_>>,
    wait: Option<Duration>,
) -> io::Result<[bool; N]> {
    let to_read = sources.into_iter().map(|source| PollFd::new(source.as_fd(), PollFlags::POLLIN));
    let mut polled = Vec::from_iter(to_read.chain(sink.map(|sink| PollFd::new(sink, PollFlags::POLLOUT))));
    let timeout = wait.map_or(PollTimeout::NONE, |wait| {
        PollTimeout::try_from(wait.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX)
    });
    match poll(&mut polled, timeout) {
        Ok(_) => Ok(std::array::from_fn(|place| polled[place].any() == Some(true))),
        Err(Errno::EINTR) => readable(sources, Some(Duration::ZERO)),
        Err(error) => Err(error.into()),
    }
}
