//! A slot: a small child of the worker that runs one task at a time, and lives on between them.
//!
//! It is a subreaper, so whatever a task leaves running, however it detaches, becomes the slot's
//! child and is known to be that task's. It has its own session, so it outlives a worker that is
//! killed along with its process group, and cleans up then too.

use std::io::{self, PipeReader};
use std::path::PathBuf;

use nix::sys::signal::SigSet;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::cut_off::CutOff;
use super::environment::Environment;
use super::folder::Folder;
use super::link::Link;
use super::process::{Pipes, Process};
use super::token_file::TokenFile;
use super::warm::Waiting;
use super::{attempt, reaper};
use crate::model::{TOKEN_FILE_VARIABLE, WarmProcess};
use crate::task;
use crate::wire::{Assignment, Order, Report};

/// Serves the worker on standard input and output until it goes away. Tasks run below the current folder.
pub(crate) fn run() -> io::Result<()> {
    nix::unistd::setsid()?;
    crate::process::restore_open_files();
    nix::sys::prctl::set_child_subreaper(true)?;
    // A NodeManager's JVM hands down a blocked SIGQUIT, which tasks must not inherit.
    SigSet::empty().thread_set_mask()?;
    let (signals, waker) = io::pipe()?;
    // Only the first means anything. The others are caught so that they cannot cut a clean-up short,
    // and so that a task gets their defaults even if the pool was started with them ignored.
    for signal in [SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT] {
        signal_hook::low_level::pipe::register(signal, waker.try_clone()?)?;
    }
    let (tasks, worker) = (std::env::current_dir()?, nix::unistd::getppid());
    let worker_folder = tasks.parent().unwrap_or(&tasks);
    let token_file = TokenFile::in_folder(&Folder::parent_for(std::process::id(), &tasks));
    let mut slot = Slot {
        link: Link::on_standard_streams(CutOff::open(worker_folder)?)?,
        signals,
        worker_folder: worker_folder.into(),
        folder: Folder::new(&tasks),
        environment: Environment::inherited_and((TOKEN_FILE_VARIABLE.into(), token_file.path.clone().into()))?,
        token_file,
        warm: None,
        spent: None,
        pipes: None,
    };
    let error = loop {
        if let Err(error) = slot.take_order() {
            break error;
        }
    };
    slot.end_warm_process();
    // A NodeManager cannot remove the read-only cache of a worker that it has killed.
    if nix::unistd::getppid() != worker {
        task::remove_all(worker_folder);
    }
    use io::ErrorKind::{BrokenPipe, UnexpectedEof};
    if matches!(error.kind(), UnexpectedEof | BrokenPipe) { Ok(()) } else { Err(error) }
}

pub(super) struct Slot {
    pub(super) link: Link,
    /// This pipe can be read once a child has ended.
    pub(super) signals: PipeReader,
    pub(super) worker_folder: PathBuf,
    pub(super) folder: Folder,
    pub(super) environment: Environment,
    pub(super) token_file: TokenFile,
    /// The warm process, which stays in its folder.
    pub(super) warm: Option<Waiting>,
    /// Pipes are closed and made while a result travels, when nobody waits for that.
    pub(super) spent: Option<Process>,
    pub(super) pipes: Option<Pipes>,
}

impl Slot {
    fn take_order(&mut self) -> io::Result<()> {
        self.spent = None;
        self.pipes = self.pipes.take().or_else(|| Pipes::new().ok());
        if let Some(warm) = &mut self.warm
            && !warm.lasts_until_an_order(&self.link, &self.signals)?
        {
            self.end_warm_process();
            self.link.send(&Report::Warm(Vec::new()))?;
        }
        // Anything else is a kill that has crossed its attempt's end on the way.
        let Order::Launch(launch) = self.link.receive()? else { return Ok(()) };
        if self.warm.as_ref().map(|warm| warm.key) != launch.warm.as_ref().map(|task| task.key) {
            self.end_warm_process();
        }
        let ended = attempt::run(&launch, self)?;
        if let Some(Assignment { key, kind, .. }) = launch.warm.filter(|_| self.warm.is_some()) {
            self.link.send(&Report::Warm(vec![WarmProcess { key, kind, memory_mb: launch.booked_mb }]))?;
            return self.link.send(&Report::Ended(ended));
        }
        self.link.send(&Report::Ended(ended)).map(|()| self.folder.advance())
    }

    fn end_warm_process(&mut self) {
        if self.warm.take().is_some() {
            reaper::kill_descendants(&[]);
            self.folder.clear();
            self.folder.advance();
        }
    }
}
