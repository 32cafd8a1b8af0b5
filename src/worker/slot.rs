//! A slot: a small child of the worker that runs one task at a time, and lives on between them.
//!
//! It is a subreaper, so whatever a task leaves running, however it detaches, becomes the slot's
//! child and is known to be that task's. It has its own session, so it outlives a worker that is
//! killed along with its process group, and cleans up then too.

use std::io;
use std::os::unix::net::UnixStream;

use nix::sys::signal::SigSet;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::folder::Folder;
use super::link::Link;
use super::task;
use crate::shelf;
use crate::wire::{Order, Report};

/// Serves the worker on standard input until it goes away. Tasks run below the current folder.
pub(crate) fn run() -> io::Result<()> {
    nix::unistd::setsid()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    // A NodeManager's JVM hands down a blocked SIGQUIT, which tasks must not inherit.
    SigSet::empty().thread_set_mask()?;
    let (signals, waker) = UnixStream::pair()?;
    // Only the first means anything. The others are caught so that they cannot cut a clean-up short,
    // and so that a task gets their defaults even if the pool was started with them ignored.
    for signal in [SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT] {
        signal_hook::low_level::pipe::register(signal, waker.try_clone()?)?;
    }
    let (tasks, worker) = (std::env::current_dir()?, nix::unistd::getppid());
    let (mut link, mut folder, worker_folder) =
        (Link::on_stdin()?, Folder::new(&tasks), tasks.parent().unwrap_or(&tasks));
    let outcome: io::Result<()> = std::iter::repeat(()).try_for_each(|()| match link.receive()? {
        Order::Launch(launch) => {
            let ended = task::run(&launch, (worker_folder, &mut folder), &mut link, &signals)?;
            link.send(&Report::Ended(ended)).map(|()| folder.advance())
        }
        // A kill can cross its attempt's end on the way.
        _ => Ok(()),
    });
    // A NodeManager cannot remove the read-only cache of a worker that it has killed.
    if nix::unistd::getppid() != worker {
        shelf::remove_all(worker_folder);
    }
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    outcome.or_else(|error| {
        if matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset) { Ok(()) } else { Err(error) }
    })
}
