//! Files that last only while they are open: another build of Mitten that this process is to become, and what it tells that.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{THIS_PROGRAM, open_files_variable};

/// An open file with no name. It leaves nothing to remove, and no mount can forbid running it.
pub(crate) struct Nameless(File);

impl Nameless {
    pub(crate) fn with(contents: &[u8]) -> io::Result<Self> {
        // `nix` would call a function that glibc 2.17 lacks.
        let mut file = File::from(memfd_create("mitten", MemfdFlags::CLOEXEC)?);
        file.write_all(contents).map(|()| Self(file))
    }

    pub(crate) fn of_this_program() -> io::Result<Self> {
        File::open(THIS_PROGRAM).map(Self)
    }

    /// Keeps the file open in the program that this process becomes. That program takes it by [`Self::inherit`].
    pub(crate) fn bequeath(&self) -> io::Result<RawFd> {
        fcntl(&self.0, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(self.0.as_raw_fd())
    }

    pub(crate) fn inherit(descriptor: RawFd) -> io::Result<Self> {
        let file = File::open(format!("/proc/self/fd/{descriptor}"))?;
        nix::unistd::close(descriptor)?;
        Ok(Self(file))
    }

    pub(crate) fn read(&self) -> io::Result<String> {
        io::read_to_string(&self.0)
    }

    /// A command that runs the file, which must be a build of Mitten.
    pub(crate) fn command(&self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Command {
        let mut command = Command::new(format!("/proc/self/fd/{}", self.0.as_raw_fd()));
        command.arg0("mitten").args(arguments.into_iter().map(Into::into)).envs(open_files_variable());
        command
    }
}
