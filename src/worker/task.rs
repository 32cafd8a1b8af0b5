//! One attempt, from making its folder to removing it.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::cleanup::{self, Reaped};
use super::folder::Folder;
use super::link::Link;
use crate::model::Stream;
use crate::process;
use crate::shelf::CacheEntry;
use crate::wire::{self, Account, CHUNK_BYTES, Counter, Ended, Launch, Order, Outcome, Report};

/// From SIGTERM to SIGKILL.
pub(super) const GRACE: Duration = Duration::from_secs(2);
const TAIL_BYTES: usize = 2048;

/// An error means that the link has failed. Even then nothing of the attempt is left.
pub(super) fn run(
    launch: &Launch,
    (worker_folder, folder): (&Path, &mut Folder),
    link: &mut Link,
    signals: &UnixStream,
) -> io::Result<Ended> {
    let (path, stderr_tail, counters) = (folder.path(), Vec::new(), Vec::new());
    let mut running =
        Running { launch, worker_folder, path, link, signals, stderr_tail, counters, peak_memory_kb: None };
    let outcome = match running.all_steps(folder) {
        Ok(outcome) => Ok(outcome),
        Err(Failure::SetUp(error)) => {
            Ok(Outcome::WorkerUnfit(format!("the worker could not set up {}: {error}", running.path.display())))
        }
        Err(Failure::Link(error)) => {
            cleanup::kill_descendants(&[]);
            Err(error)
        }
    };
    folder.clear();
    let outcome = outcome?;
    let stderr_tail = if outcome == Outcome::Exited(0) { &[][..] } else { &running.stderr_tail };
    Ok(Ended {
        attempt: launch.started.attempt,
        outcome,
        peak_memory_mb: running.peak_memory_kb.map(|kb| kb.div_ceil(1024) as u32),
        stderr_tail: String::from_utf8_lossy(stderr_tail).into_owned(),
        counters: running.counters,
        // The worker knows where.
        kept_at: launch.shuffle_key.as_ref().map(|_| String::new()),
    })
}

enum Failure {
    SetUp(io::Error),
    Link(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::SetUp(error)
    }
}

struct Running<'a> {
    launch: &'a Launch,
    worker_folder: &'a Path,
    path: PathBuf,
    link: &'a mut Link,
    signals: &'a UnixStream,
    stderr_tail: Vec<u8>,
    counters: Vec<Counter>,
    /// Of its largest process.
    peak_memory_kb: Option<u64>,
}

impl Running<'_> {
    fn all_steps(&mut self, folder: &Folder) -> Result<Outcome, Failure> {
        let Launch { argv, files, timeout, .. } = self.launch;
        folder.prepare()?;
        let entries = Vec::from_iter(files.iter().map(|(_, key)| CacheEntry::of(self.worker_folder, key)));
        let _pins: Vec<File> = entries.iter().map(CacheEntry::pin).collect::<io::Result<_>>()?;
        if !entries.iter().all(CacheEntry::is_ready) {
            match self.run_helper("fetch", None)? {
                Outcome::Exited(0) => self.peak_memory_kb = None,
                other => return Ok(other),
            }
        }
        entries.iter().zip(files).try_for_each(|(entry, (name, _))| entry.link_as(&self.path.join(name)))?;
        match argv.split_first() {
            Some((program, arguments)) => {
                self.run(Command::new(program).args(arguments).stdin(Stdio::null()), *timeout)
            }
            None => self.run_helper("run", *timeout),
        }
    }

    fn run_helper(&mut self, errand: &str, timeout: Option<Duration>) -> Result<Outcome, Failure> {
        let mut brief = tempfile::tempfile_in(&self.path)?;
        brief.write_all_at(&self.launch.brief, 0)?;
        let mut command = process::this_program("runner");
        let outcome = self.run(command.arg(errand).arg(self.worker_folder).stdin(brief.try_clone()?), timeout)?;
        if outcome != Outcome::Exited(0) {
            return Ok(outcome);
        }
        let mut account = Vec::new();
        brief.rewind().and_then(|()| brief.read_to_end(&mut account))?;
        let account: Account = wire::decode(&account)?;
        self.counters = account.counters;
        Ok(account.outcome.unwrap_or(outcome))
    }

    fn run(&mut self, command: &mut Command, timeout: Option<Duration>) -> Result<Outcome, Failure> {
        let [(stdout, stdout_writer), (stderr, stderr_writer)]: [(PipeReader, PipeWriter); 2] =
            [io::pipe()?, io::pipe()?];
        // The command keeps the pipes' writing ends open, so they never report an end of file, and
        // the task's exit is one wake-up rather than three.
        command.envs(["HOME", "TMPDIR", "PWD"].map(|name| (name, &self.path))).current_dir(&self.path);
        command.envs(self.launch.env.iter().map(|(name, value)| (name, value))).process_group(0);
        match command.stdout(stdout_writer).stderr(stderr_writer).spawn() {
            Ok(child) => {
                self.watch(Pid::from_raw(child.id().cast_signed()), timeout, [&stdout, &stderr]).map_err(Failure::Link)
            }
            // A NodeManager that restarts clears its folders, under the workers that live on.
            Err(error) if !self.path.is_dir() => Err(error.into()),
            Err(error) => Ok(Outcome::not_started(&command.get_program().to_string_lossy(), &error)),
        }
    }

    fn watch(&mut self, pid: Pid, timeout: Option<Duration>, pipes: [&PipeReader; 2]) -> io::Result<Outcome> {
        let (mut signals, own) = (self.signals, self.launch.started.attempt);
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
            let killed = ordered && matches!(self.link.receive()?, Order::Kill(attempt) if attempt == own);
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
        Ok(stopping.unwrap_or_else(|| status.into()))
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
            self.link.send(&Report::Output {
                attempt: self.launch.started.attempt,
                stream,
                offset: 0,
                bytes: bytes.into(),
            })?;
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
