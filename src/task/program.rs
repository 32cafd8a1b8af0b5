//! Running a user's program with its input fed to it.

use std::io::{self, BufWriter, Write};
use std::process::{Child, Command, Stdio};

use crate::wire::Outcome;

const PIPE_BYTES: usize = 64 << 10;

/// How an attempt has ended, if not well.
#[derive(Debug)]
pub(crate) struct Setback(pub(crate) Outcome);

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        Self(Outcome::Unable(error.to_string()))
    }
}

pub(super) fn run(command: &mut Command, feed: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Setback> {
    finish(&mut start(command)?, feed)
}

pub(crate) fn start(command: &mut Command) -> Result<Child, Setback> {
    let started = command.stdin(Stdio::piped()).spawn();
    started.map_err(|error| Setback(Outcome::not_started(&command.get_program().to_string_lossy(), &error)))
}

/// A program need not read all of its input. If that cannot be had, the program is killed before it sees
/// an end of it, so that it never takes a part for the whole.
pub(crate) fn finish(child: &mut Child, feed: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Setback> {
    let mut stdin =
        BufWriter::with_capacity(PIPE_BYTES, child.stdin.take().ok_or(io::Error::other("it has no input"))?);
    match feed(&mut stdin).and_then(|()| stdin.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            child.kill()?;
            return Err(error.into());
        }
        _ => drop(stdin),
    }
    match Outcome::from(child.wait()?) {
        Outcome::Exited(0) => Ok(()),
        other => Err(Setback(other)),
    }
}
