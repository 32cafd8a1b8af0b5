//! One attempt, from making its folder to removing it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::process::{Pipes, Process, readable, readable_or_writable};
use super::reaper;
use super::slot::Slot;
use super::status_lines::StatusLines;
use super::warm::{self, Channel, Heard, Waiting};
use crate::model::{Stream, Tally};
use crate::process::this_program;
use crate::task::cache::CacheEntry;
use crate::task::executable::Search;
use crate::wire::{self, Account, Assignment, CHUNK_BYTES, Counter, Ended, Launch, Order, Outcome, Report};

const TAIL_BYTES: usize = 2048;

/// From the request to stop to SIGKILL. A warm process has more, since it must also put itself in order.
pub(super) fn grace(launch: &Launch) -> Duration {
    Duration::from_secs(if launch.warm.is_some() { 10 } else { 2 })
}

/// Runs one attempt, in the slot's warm process if it has one. An error means that the link has failed. Even then
/// nothing of the attempt is left.
pub(super) fn run(launch: &Launch, slot: &mut Slot) -> io::Result<Ended> {
    let (path, (stderr_tail, status_lines, counters, uploaded)) = (slot.folder.path(), Default::default());
    let mut running =
        Running { launch, slot, path, stderr_tail, status_lines, counters, uploaded, peak_memory_kb: None };
    let outcome = match running.all_steps() {
        Ok(outcome) => Ok(outcome),
        Err(Failure::SetUp(error)) => {
            Ok(Outcome::WorkerUnfit(format!("the worker could not set up {}: {error}", running.path.display())))
        }
        Err(Failure::Link(error)) => {
            reaper::kill_descendants(&[]);
            Err(error)
        }
    };
    match &running.slot.warm {
        Some(kept) => kept.tidy(launch, &running.path),
        None => running.slot.folder.clear(),
    }
    let outcome = outcome?;
    let stderr_tail = if outcome == Outcome::Exited(0) { &[][..] } else { &running.stderr_tail };
    Ok(Ended {
        attempt: launch.started.attempt,
        outcome,
        peak_memory_mb: running.peak_memory_kb.map(|kb| kb.div_ceil(1024) as u32),
        stderr_tail: String::from_utf8_lossy(stderr_tail).into_owned(),
        counters: running.counters,
        uploaded: Some(running.uploaded),
        // The worker fills in the address.
        kept_at: launch.shuffle_key.as_ref().map(|_| String::new()),
    })
}

type Input<'a> = &'a dyn Fn() -> io::Result<Stdio>;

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
    slot: &'a mut Slot,
    path: PathBuf,
    stderr_tail: Vec<u8>,
    status_lines: StatusLines,
    counters: Vec<Counter>,
    uploaded: Tally,
    /// The peak memory of the attempt's largest process.
    peak_memory_kb: Option<u64>,
}

impl Running<'_> {
    fn all_steps(&mut self) -> Result<Outcome, Failure> {
        let Launch { argv, files, timeout, warm: assignment, .. } = self.launch;
        if let Some(token) = &self.launch.token {
            self.slot.token_file.write(token)?;
        }
        let task_files = assignment.as_ref().map_or(&[][..], |task| &task.files);
        let _task_pins = self.pin(task_files)?;
        if let Some(assignment) = assignment.as_ref().filter(|_| self.slot.warm.is_some()) {
            if let Some(outcome) = self.bring(task_files.iter())? {
                return Ok(outcome);
            }
            match self.slot.warm.take() {
                Some(Waiting { process, channel, pins, .. }) => return self.assign(assignment, process, channel, pins),
                None => self.slot.folder.clear(),
            }
        }
        self.slot.folder.prepare()?;
        let pins = self.pin(files)?;
        if let Some(outcome) = self.bring(files.iter().chain(task_files))? {
            return Ok(outcome);
        }
        let Some((program, arguments)) = argv.split_first() else { return self.run_helper("run", *timeout) };
        let mut command = Command::new(program);
        command.args(arguments);
        let Some(assignment) = assignment else { return self.run(command, &|| Ok(Stdio::null()), *timeout) };
        let (channel, theirs) = Channel::new()?;
        let started = self.start(command, &|| Ok(OwnedFd::from(theirs.try_clone()?).into()))?;
        drop(theirs);
        match started {
            Ok(process) => self.assign(assignment, process, channel, pins),
            Err(outcome) => Ok(outcome),
        }
    }

    /// Keeps the files' entries in the cache for as long as the result lives.
    fn pin(&self, files: &[(String, String)]) -> io::Result<Vec<File>> {
        files.iter().map(|(_, key)| CacheEntry::of(&self.slot.worker_folder, key).pin()).collect()
    }

    /// Links files into the folder, or returns how fetching them has failed. All of the attempt's must be pinned.
    fn bring<'f>(&mut self, files: impl Iterator<Item = &'f (String, String)>) -> Result<Option<Outcome>, Failure> {
        let entries = Vec::from_iter(files.map(|(name, key)| (name, CacheEntry::of(&self.slot.worker_folder, key))));
        if !entries.iter().all(|(_, entry)| entry.is_ready()) {
            let fetched = self.run_helper("fetch", None);
            self.slot.warm.take_if(|waiting| waiting.process.is_collected());
            match fetched? {
                Outcome::Exited(0) => self.peak_memory_kb = None,
                other => return Ok(Some(other)),
            }
            self.restart_clock().map_err(Failure::Link)?;
        }
        for (name, entry) in entries {
            entry.link_as(&self.path.join(name))?;
        }
        Ok(None)
    }

    /// Tells the worker that the attempt's time-out counts from now at the earliest. Fetching its files is not timed.
    fn restart_clock(&mut self) -> io::Result<()> {
        if self.launch.timeout.is_some() { self.slot.link.send(&Report::Alive) } else { Ok(()) }
    }

    /// Gives the task to a warm process, which is kept if it answers.
    fn assign(
        &mut self,
        task: &Assignment,
        mut process: Process,
        mut channel: Channel,
        pins: Vec<File>,
    ) -> Result<Outcome, Failure> {
        if channel.tell(task.line.expose()).is_err() {
            process.signal(Signal::SIGKILL);
        }
        let (outcome, has_answered) =
            self.watch(&mut process, Some(&mut channel), self.launch.timeout).map_err(Failure::Link)?;
        self.slot.warm = has_answered.then(|| Waiting {
            key: task.key,
            process,
            channel,
            until: Instant::now() + task.patience,
            pins,
        });
        Ok(outcome)
    }

    fn run_helper(&mut self, errand: &str, timeout: Option<Duration>) -> Result<Outcome, Failure> {
        let mut brief = tempfile::tempfile_in(&self.path)?;
        brief.write_all_at(&self.launch.brief, 0)?;
        let mut command = this_program("runner");
        command.arg(errand).arg(&self.slot.worker_folder);
        let outcome = self.run(command, &|| brief.try_clone().map(Stdio::from), timeout)?;
        if outcome != Outcome::Exited(0) {
            return Ok(outcome);
        }
        let mut account = Vec::new();
        brief.rewind().and_then(|()| brief.read_to_end(&mut account))?;
        let account: Account = wire::decode(&account)?;
        (self.counters, self.uploaded) = (account.counters, account.uploaded);
        Ok(account.outcome.unwrap_or(outcome))
    }

    fn run(&mut self, command: Command, input: Input<'_>, timeout: Option<Duration>) -> Result<Outcome, Failure> {
        match self.start(command, input)? {
            Ok(mut process) => {
                let (outcome, _) = self.watch(&mut process, None, timeout).map_err(Failure::Link)?;
                self.slot.spent = Some(process);
                self.remark_on(&outcome).map_err(Failure::Link)?;
                Ok(outcome)
            }
            Err(outcome) => Ok(outcome),
        }
    }

    /// The outer error is the worker's fault, the inner one the command's.
    fn start(&mut self, command: Command, input: Input<'_>) -> io::Result<Result<Process, Outcome>> {
        let error = match self.spawn(command, input)? {
            Ok(process) => return Ok(Ok(process)),
            // A NodeManager that restarts clears its folders, under the workers that live on.
            Err(error) if !self.path.is_dir() => return Err(error),
            Err(error) => error,
        };
        let Some((program, arguments)) = self.launch.argv.split_first() else { return Err(error) };
        let search = Search { folder: &self.path, path: &self.search_path() };
        match search.second_try(program.as_ref(), &error) {
            Ok(mut shell) => {
                shell.args(arguments);
                self.spawn(shell, input)?.map(Ok)
            }
            Err(outcome) => Ok(Err(outcome)),
        }
    }

    fn spawn(&mut self, mut command: Command, input: Input<'_>) -> io::Result<io::Result<Process>> {
        let (path, temporary) = (self.search_path(), self.slot.folder.short_path());
        let folders = [("HOME", &self.path), ("PWD", &self.path), ("TMPDIR", temporary.as_ref().unwrap_or(&self.path))];
        let mut variables = BTreeMap::from(folders.map(|(name, folder)| (OsStr::new(name), folder.as_os_str())));
        variables.extend(self.launch.env.iter().map(|(name, value)| (OsStr::new(&**name), OsStr::new(value))));
        variables.insert("PATH".as_ref(), &path);
        command.current_dir(&self.path).stdin(input()?);
        let pipes = self.slot.pipes.take().map_or_else(Pipes::new, Ok)?;
        // SAFETY: a slot never starts a second thread.
        #[allow(unsafe_code)]
        let spawn = |command: &mut Command| unsafe { self.slot.environment.spawn(command, &variables) };
        Ok(Process::start(command, pipes, spawn))
    }

    /// The task's folder comes last, so that a shipped program is found by its bare name but replaces none of the node's.
    fn search_path(&self) -> OsString {
        let asked = self.launch.env.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| OsStr::new(path));
        let own = if self.path.as_os_str().as_bytes().contains(&b':') { ".".as_ref() } else { self.path.as_os_str() };
        [asked.unwrap_or(&self.slot.environment.path), own].join(":".as_ref())
    }

    /// Adds to the command's stderr why a program that it names could not run, if that can be told.
    fn remark_on(&mut self, outcome: &Outcome) -> io::Result<()> {
        if *outcome == Outcome::Exited(0) {
            return Ok(());
        }
        let search = Search { folder: &self.path, path: &self.search_path() };
        let remark = search.remark(outcome, self.launch.argv.iter().map(String::as_str));
        remark.map_or(Ok(()), |remark| self.send_output(Stream::Stderr, remark.into()))
    }

    /// Watches until the process ends or, if it has a channel, answers. Also returns whether it has answered.
    fn watch(
        &mut self,
        process: &mut Process,
        mut channel: Option<&mut Channel>,
        timeout: Option<Duration>,
    ) -> io::Result<(Outcome, bool)> {
        let own = self.launch.started.attempt;
        let mut deadline = timeout.map(|timeout| Instant::now() + timeout);
        // Why the process is being stopped, once it is.
        let mut stopping = None;
        let (outcome, has_answered) = loop {
            if timeout.is_none() {
                self.restart_clock()?;
            }
            let check_at = self.slot.link.check_cut_off()?;
            let wait = Some(deadline.map_or(check_at, |at| at.min(check_at)).saturating_duration_since(Instant::now()));
            let signals = &self.slot.signals;
            let answers: &dyn AsFd = channel.as_ref().map_or(signals, |channel| channel);
            let telling = channel.as_ref().filter(|channel| channel.has_unsent()).map(AsFd::as_fd);
            let sources: [&dyn AsFd; 5] = [signals, &self.slot.link, answers, &process.pipes[0], &process.pipes[1]];
            let [signalled, ordered, spoke, stdout, stderr] = readable_or_writable(sources, telling, wait)?;
            // If this fails, the process is ending.
            drop(channel.as_mut().map(|channel| channel.tell("")));
            self.forward(&process.pipes, [stdout, stderr])?;
            if signalled {
                let _wake_ups = self.slot.signals.read(&mut [0; 64])?;
                if let Some(status) = process.reap(self.slot.warm.as_ref().map(|waiting| waiting.process.pid)) {
                    break (status.into(), false);
                }
            }
            match channel.as_mut().filter(|_| spoke).map(|channel| channel.listen()) {
                Some(Heard::Code(code)) if channel.as_ref().is_some_and(|it| !it.has_unsent()) => {
                    break (Outcome::Exited(code.into()), true);
                }
                Some(Heard::Code(_) | Heard::Nonsense) => {
                    process.signal(Signal::SIGKILL);
                    (channel, stopping) = (None, Some(Outcome::Unable("its answer was not an exit code".into())));
                }
                Some(Heard::Closed) => channel = None,
                Some(Heard::Part) | None => {}
            }
            let killed = ordered && matches!(self.slot.link.receive()?, Order::Kill(attempt) if attempt == own);
            let overdue = deadline.is_some_and(|deadline| deadline <= Instant::now());
            if stopping.is_none() && (killed || overdue) {
                stopping = Some(if killed { Outcome::Stopped } else { Outcome::TimedOut });
                deadline = Some(Instant::now() + grace(self.launch));
                if channel.as_mut().is_none_or(|channel| channel.tell(warm::STOP).is_err()) {
                    process.signal(Signal::SIGTERM);
                }
            } else if overdue {
                (deadline, channel) = (None, None);
                process.signal(Signal::SIGKILL);
            }
        };
        // The loop is bounded, since a process that is not ours to kill could hold a pipe and write for ever.
        for _ in 0..64 {
            match readable([&process.pipes[0], &process.pipes[1]], Some(Duration::ZERO))? {
                [false, false] => break,
                ready => self.forward(&process.pipes, ready)?,
            }
        }
        if self.launch.hides_status {
            let rest = self.status_lines.rest();
            self.send_output(Stream::Stderr, rest)?;
        }
        // The memory of a process that lives on is measured by the worker.
        self.peak_memory_kb = process.peak_memory_kb.take().or(Some(0));
        Ok((stopping.unwrap_or(outcome), has_answered))
    }

    fn forward(&mut self, pipes: &[PipeReader; 2], ready: [bool; 2]) -> io::Result<()> {
        for ((stream, mut pipe), _) in
            [Stream::Stdout, Stream::Stderr].into_iter().zip(pipes).zip(ready).filter(|(_, ready)| *ready)
        {
            let mut bytes = vec![0; CHUNK_BYTES];
            let length = pipe.read(&mut bytes)?;
            bytes.truncate(length);
            if stream == Stream::Stderr {
                let (others, status) = self.status_lines.sift(&bytes);
                if let Some(text) = status {
                    self.slot.link.send(&Report::Status(self.launch.started.attempt, text))?;
                }
                if self.launch.hides_status {
                    bytes = others;
                }
            }
            self.send_output(stream, bytes)?;
        }
        Ok(())
    }

    fn send_output(&mut self, stream: Stream, bytes: Vec<u8>) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        if stream == Stream::Stderr {
            self.stderr_tail.extend_from_slice(&bytes);
            self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(TAIL_BYTES));
        }
        let attempt = self.launch.started.attempt;
        self.slot.link.send(&Report::Output { attempt, stream, offset: 0, bytes: bytes.into() })
    }
}
