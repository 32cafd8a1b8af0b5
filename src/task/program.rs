//! Running a user's program with its input fed to it.
//!
//! A program has ended when its first process has. Processes that it leaves behind may hold its pipes open, so no read
//! or write here waits for them.

use std::io::{self, BufWriter, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use tokio_util::sync::CancellationToken;

use super::executable::Search;
use crate::wire::Outcome;

const PIPE_BYTES: usize = 64 << 10;

/// How an attempt has ended, if not well.
#[derive(Debug)]
pub(super) struct Setback(pub(super) Outcome);

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        Self(Outcome::Unable(error.to_string()))
    }
}

pub(super) struct Program {
    child: Child,
    argv: Vec<String>,
    /// This pipe reaches its end once the program's first process has ended.
    end: PipeReader,
    end_writer: PipeWriter,
}

/// Our end of one of a program's pipes.
pub(super) struct Pipe<T> {
    inner: T,
    end: PipeReader,
    /// Once the program has ended, how much more it can have written.
    left: Option<usize>,
}

impl Program {
    /// `set_up` gives it its variables and its output.
    pub(super) fn start(argv: &[&str], set_up: impl Fn(&mut Command) -> &mut Command) -> Result<Self, Setback> {
        let ((end, end_writer), (program, arguments)) = (io::pipe()?, argv.split_first().unwrap_or((&"", &[])));
        let spawn = |mut command: Command| set_up(&mut command).args(arguments).stdin(Stdio::piped()).spawn();
        let child = match spawn(Command::new(program)) {
            Ok(child) => child,
            Err(error) => spawn(in_task(|search| search.second_try(program.as_ref(), &error)).map_err(Setback)?)?,
        };
        Ok(Self { child, argv: argv.iter().copied().map(String::from).collect(), end, end_writer })
    }

    /// Its standard output and error, which must have been piped.
    pub(super) fn take_output(&mut self) -> io::Result<(impl Read + use<>, impl Read + use<>)> {
        Ok((Pipe::new(self.child.stdout.take(), &self.end)?, Pipe::new(self.child.stderr.take(), &self.end)?))
    }

    /// Feeds it, and waits for its end. `feed` also gets a token that is cancelled at that end.
    ///
    /// A program need not read all of its input. If that cannot be had, the program is killed before it sees an end of
    /// it, so that it never takes a part for the whole.
    pub(super) fn finish(
        self,
        feed: impl FnOnce(&mut dyn Write, &CancellationToken) -> io::Result<()>,
    ) -> Result<(), Setback> {
        let Self { mut child, argv, end, end_writer } = self;
        let (pid, ended) = (Pid::from_raw(child.id().cast_signed()), CancellationToken::new());
        let mut stdin = BufWriter::with_capacity(PIPE_BYTES, Pipe::new(child.stdin.take(), &end)?);
        let fed = std::thread::scope(|scope| {
            scope.spawn(|| {
                // The process is not collected yet, so that its id stays its own for the kill below.
                while waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) == Err(Errno::EINTR) {}
                ended.cancel();
                drop(end_writer);
            });
            match feed(&mut stdin, &ended).and_then(|()| stdin.flush()) {
                Err(error) if error.kind() != ErrorKind::BrokenPipe && !ended.is_cancelled() => {
                    _ = kill(pid, Signal::SIGKILL);
                    Err(error)
                }
                _ => {
                    drop(stdin);
                    Ok(())
                }
            }
        });
        match fed.and(child.wait()).map(Outcome::from)? {
            Outcome::Exited(0) => Ok(()),
            other => {
                if let Some(remark) = in_task(|search| search.remark(&other, argv.iter().map(String::as_str))) {
                    drop(io::stderr().write_all(remark.as_bytes()));
                }
                Err(Setback(other))
            }
        }
    }
}

/// A runner has the task's folder and its variables.
fn in_task<T>(look: impl FnOnce(Search<'_>) -> T) -> T {
    look(Search { folder: ".".as_ref(), path: &std::env::var_os("PATH").unwrap_or_default() })
}

impl<T: AsFd> Pipe<T> {
    fn new(inner: Option<T>, end: &PipeReader) -> io::Result<Self> {
        let inner = inner.ok_or_else(|| io::Error::other("the program lacks a pipe"))?;
        fcntl(&inner, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { inner, end: end.try_clone()?, left: None })
    }

    /// Waits until the pipe is ready or the program has ended, and returns whether the program has.
    fn wait_for(&self, readiness: PollFlags) -> io::Result<bool> {
        let mut polled = [PollFd::new(self.inner.as_fd(), readiness), PollFd::new(self.end.as_fd(), PollFlags::POLLIN)];
        match poll(&mut polled, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => Ok(polled[1].any() == Some(true)),
            Err(error) => Err(error.into()),
        }
    }
}

impl<T: AsFd + Write> Write for Pipe<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while !self.wait_for(PollFlags::POLLOUT)? {
            match self.inner.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
        }
        Err(ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<T: AsFd + Read> Read for Pipe<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.left.is_none() && self.wait_for(PollFlags::POLLIN)? {
                self.left = Some(fcntl(&self.inner, FcntlArg::F_GETPIPE_SZ)? as usize);
            }
            let room = self.left.map_or(buffer.len(), |left| left.min(buffer.len()));
            match (self.inner.read(&mut buffer[..room]), &mut self.left) {
                (Err(error), None) if error.kind() == ErrorKind::WouldBlock => {}
                (Err(error), Some(_)) if error.kind() == ErrorKind::WouldBlock => return Ok(0),
                (Ok(length), Some(left)) => {
                    *left -= length;
                    return Ok(length);
                }
                (outcome, _) => return outcome,
            }
        }
    }
}
