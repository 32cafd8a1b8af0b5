//! One attempt, from making its folder to removing it.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::cleanup::{self, Reaped};
use super::folder::Folder;
use super::link::Link;
use crate::model::{AttemptId, Stream};
use crate::wire::{CHUNK_BYTES, Ended, Launch, Order, Outcome, Report};

/// From SIGTERM to SIGKILL.
pub(super) const GRACE: Duration = Duration::from_secs(2);
const TAIL_BYTES: usize = 2048;

/// An error means that the link has failed. Even then nothing of the attempt is left.
pub(super) fn run(launch: &Launch, folder: &mut Folder, link: &mut Link, signals: &UnixStream) -> io::Result<Ended> {
    let path = folder.path();
    let mut running = Running { attempt: launch.started.attempt, link, stderr_tail: Vec::new(), peak_memory_kb: None };
    let outcome = match folder.prepare().and_then(|()| Ok([io::pipe()?, io::pipe()?])) {
        Ok(pipes) => running.start_and_watch(launch, &path, pipes, signals),
        Err(error) => Ok(Outcome::WorkerUnfit(format!("the worker could not set up {}: {error}", path.display()))),
    };
    if outcome.is_err() {
        cleanup::kill_descendants(&[]);
    }
    folder.clear();
    let outcome = outcome?;
    let stderr_tail =
        if outcome == Outcome::Exited(0) { "".into() } else { String::from_utf8_lossy(&running.stderr_tail) };
    let peak_memory_mb = running.peak_memory_kb.map(|kb| kb.div_ceil(1024) as u32);
    Ok(Ended { attempt: launch.started.attempt, outcome, peak_memory_mb, stderr_tail: stderr_tail.into_owned() })
}

struct Running<'a> {
    attempt: AttemptId,
    link: &'a mut Link,
    stderr_tail: Vec<u8>,
    /// Of its largest process.
    peak_memory_kb: Option<u64>,
}

impl Running<'_> {
    fn start_and_watch(
        &mut self,
        launch: &Launch,
        folder: &Path,
        pipes: [(PipeReader, PipeWriter); 2],
        signals: &UnixStream,
    ) -> io::Result<Outcome> {
        let [(stdout, stdout_writer), (stderr, stderr_writer)] = pipes;
        let program = launch.argv.first().map_or("", String::as_str);
        // The command keeps the pipes' writing ends open, so they never report an end of file, and
        // the task's exit is one wake-up rather than three.
        let mut command = Command::new(program);
        command.args(launch.argv.iter().skip(1)).envs(["HOME", "TMPDIR", "PWD"].map(|name| (name, folder)));
        command.envs(launch.env.iter().map(|(name, value)| (name, value))).current_dir(folder).process_group(0);
        match command.stdin(Stdio::null()).stdout(stdout_writer).stderr(stderr_writer).spawn() {
            Ok(child) => {
                self.watch(Pid::from_raw(child.id().cast_signed()), launch.timeout, [&stdout, &stderr], signals)
            }
            Err(error) => {
                let name: String = program.chars().take(500).collect();
                Ok(match error.kind() {
                    io::ErrorKind::NotFound => {
                        Outcome::NotStarted { exit_code: 127, cause: format!("the program {name:?} was not found") }
                    }
                    _ => Outcome::NotStarted {
                        exit_code: 126,
                        cause: format!("the program {name:?} cannot be run: {error}"),
                    },
                })
            }
        }
    }

    fn watch(
        &mut self,
        pid: Pid,
        timeout: Option<Duration>,
        pipes: [&PipeReader; 2],
        mut signals: &UnixStream,
    ) -> io::Result<Outcome> {
        let mut deadline = timeout.map(|timeout| Instant::now() + timeout);
        // Why it is being stopped, once it is.
        let mut stopping = None;
        let status = loop {
            let wait = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let [signalled, ordered, stdout, stderr] = readable([&signals, &*self.link, pipes[0], pipes[1]], wait)?;
            self.forward(pipes, [stdout, stderr])?;
            if signalled {
                let _wake_ups = signals.read(&mut [0; 64])?;
                if let Some(status) = self.reap(pid) {
                    break status;
                }
            }
            let killed = ordered && matches!(self.link.receive()?, Order::Kill(attempt) if attempt == self.attempt);
            let overdue = deadline.is_some_and(|deadline| deadline <= Instant::now());
            if stopping.is_none() && (killed || overdue) {
                (stopping, deadline) =
                    (Some(if killed { Outcome::Stopped } else { Outcome::TimedOut }), Some(Instant::now() + GRACE));
                signal(pid, Signal::SIGTERM);
            } else if overdue {
                deadline = None;
                signal(pid, Signal::SIGKILL);
            }
        };
        // Bounded, since a process that is not ours to kill could hold a pipe and write for ever.
        for _ in 0..64 {
            match readable([pipes[0], pipes[1]], Some(Duration::ZERO))? {
                [false, false] => break,
                ready => self.forward(pipes, ready)?,
            }
        }
        Ok(stopping.unwrap_or_else(|| {
            status.code().map_or_else(|| Outcome::Signalled(status.signal().unwrap_or(0)), Outcome::Exited)
        }))
    }

    /// Collects the children that have ended. Once `main` has, the rest are killed.
    fn reap(&mut self, main: Pid) -> Option<ExitStatus> {
        let mut main_status = None;
        loop {
            match cleanup::reap_any() {
                Reaped::Child { pid, status, peak_memory_kb } => {
                    self.peak_memory_kb = self.peak_memory_kb.max(Some(peak_memory_kb));
                    main_status = main_status.or((pid == main).then_some(status));
                }
                Reaped::StillRunning if main_status.is_some() => {
                    // The group at one stroke first, so that what forks fast cannot outrun the search.
                    let _ = killpg(main, Signal::SIGKILL);
                    cleanup::kill_descendants(&[]);
                    return main_status;
                }
                Reaped::StillRunning | Reaped::NoChildren => return main_status,
            }
        }
    }

    fn forward(&mut self, pipes: [&PipeReader; 2], ready: [bool; 2]) -> io::Result<()> {
        for ((stream, mut pipe), _) in
            [Stream::Stdout, Stream::Stderr].into_iter().zip(pipes).zip(ready).filter(|(_, ready)| *ready)
        {
            let mut bytes = vec![0; CHUNK_BYTES];
            let length = pipe.read(&mut bytes)?;
            bytes.truncate(length);
            if stream == Stream::Stderr {
                self.stderr_tail.extend_from_slice(&bytes);
                self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(TAIL_BYTES));
            }
            self.link.send(&Report::Output { attempt: self.attempt, stream, offset: 0, bytes: bytes.into() })?;
        }
        Ok(())
    }
}

/// To the task's process group or, if its first process has left that, to it alone.
fn signal(pid: Pid, signal: Signal) {
    let _ = killpg(pid, signal);
    if nix::unistd::getpgid(Some(pid)) != Ok(pid) {
        let _ = kill(pid, signal);
    }
}

/// Waits until one of them can be read, for `wait` at most, and says which can.
fn readable<const N: usize>(sources: [&dyn AsFd; N], wait: Option<Duration>) -> io::Result<[bool; N]> {
    let mut polled = sources.map(|source| PollFd::new(source.as_fd(), PollFlags::POLLIN));
    let timeout = wait.map_or(PollTimeout::NONE, |wait| {
        PollTimeout::try_from(wait.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX)
    });
    match poll(&mut polled, timeout) {
        Ok(_) => Ok(polled.map(|source| source.any() == Some(true))),
        Err(Errno::EINTR) => readable(sources, Some(Duration::ZERO)),
        Err(error) => Err(error.into()),
    }
}
