//! A process that is kept between tasks. Its standard input is a socket, on which it reads a line for each
//! task and answers with a line that has the task's exit code.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use nix::unistd::Pid;

use super::link::Link;
use super::process::{Process, readable};
use crate::process::tree;
use crate::task;
use crate::wire::{CHUNK_BYTES, Launch};

pub(super) const STOP: &str = "{\"stop\":true}\n";
const MAX_ANSWER_BYTES: usize = 8;

/// The slot's end of the process's standard input.
pub(super) struct Channel {
    socket: UnixStream,
    heard: Vec<u8>,
    /// What the socket has had no room for.
    unsent: Vec<u8>,
}

pub(super) enum Heard {
    Part,
    Code(u8),
    Nonsense,
    /// The process has closed its end, as it does when it is ending.
    Closed,
}

/// A warm process that has no task now.
pub(super) struct Waiting {
    pub(super) key: u64,
    pub(super) process: Process,
    pub(super) channel: Channel,
    pub(super) until: Instant,
    /// These keep the process's files in the cache.
    pub(super) pins: Vec<File>,
}

impl Channel {
    /// Also returns the process's end of the channel.
    pub(super) fn new() -> io::Result<(Self, UnixStream)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        Ok((Self { socket, heard: Vec::new(), unsent: Vec::new() }, theirs))
    }

    /// Sends as much as it can without waiting. Each further call goes on with the rest.
    pub(super) fn tell(&mut self, line: &str) -> io::Result<()> {
        self.unsent.extend(line.as_bytes());
        while self.has_unsent() {
            match self.socket.write(&self.unsent) {
                Ok(length) => drop(self.unsent.drain(..length)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).inspect_err(|_| self.unsent.clear()),
            }
        }
        Ok(())
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub(super) fn listen(&mut self) -> Heard {
        let mut bytes = [0; MAX_ANSWER_BYTES];
        let Ok(length @ 1..) = self.socket.read(&mut bytes) else { return Heard::Closed };
        self.heard.extend_from_slice(&bytes[..length]);
        if self.heard.len() < MAX_ANSWER_BYTES && !self.heard.ends_with(b"\n") {
            return Heard::Part;
        }
        String::from_utf8_lossy(&std::mem::take(&mut self.heard)).trim().parse().map_or(Heard::Nonsense, Heard::Code)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Waiting {
    /// Removes what its task has left: other processes, and all in the folder but the files that last.
    pub(super) fn tidy(&self, launch: &Launch, folder: &Path) {
        let mut others = tree::descendants(Pid::this());
        others.retain(|pid| *pid != self.process.pid);
        tree::kill_all(&others);
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if launch.files.iter().all(|(name, _)| entry.file_name() != name.as_str()) {
                task::remove(&entry.path());
            }
        }
    }

    /// Returns true once an order can be read, or false if the process has ended or its time is up.
    pub(super) fn lasts_until_an_order(&mut self, link: &Link, mut signals: &PipeReader) -> io::Result<bool> {
        while let Some(wait) = self.until.checked_duration_since(Instant::now()) {
            let [stdout, stderr] = &self.process.pipes;
            let [signalled, ordered, spoke, wrote @ ..] =
                readable([&signals, link, &self.channel, stdout, stderr], Some(wait))?;
            for (mut pipe, _) in [stdout, stderr].into_iter().zip(wrote).filter(|(_, wrote)| *wrote) {
                let _of_no_task = pipe.read(&mut vec![0; CHUNK_BYTES])?;
            }
            // What the process says now would be taken for the answer to its next task.
            if spoke || (signalled && signals.read(&mut [0; 64]).map(|_| self.process.reap(None).is_some())?) {
                break;
            }
            if ordered {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
