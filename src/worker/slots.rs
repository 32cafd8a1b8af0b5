//! A worker's slots: starting them, passing messages, and cleaning up after one that dies.

use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::task::Poll;

use futures_util::FutureExt;
use nix::unistd::Pid;
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::cleanup;
use super::folder::Folder;
use crate::hadoop::credentials;
use crate::model::AttemptId;
use crate::process;
use crate::wire::{self, Ended, Launch, Order, Outcome, Report};

/// As many as are needed at once. The master books the room, so no task is refused here.
pub(super) struct Slots {
    folder: PathBuf,
    slots: Vec<Slot>,
}

struct Slot {
    frames: Framed<UnixStream, LengthDelimitedCodec>,
    process: Child,
    attempt: Option<AttemptId>,
}

impl Slots {
    /// With one slot, so that the first task does not wait for it.
    pub(super) fn start(folder: PathBuf) -> io::Result<Self> {
        std::fs::create_dir_all(&folder)?;
        let mut slots = Self { folder, slots: Vec::new() };
        slots.add().map(|_| slots)
    }

    /// Whether there are several slots, all of them idle.
    pub(super) fn has_spares(&self) -> bool {
        self.slots.len() > 1 && self.slots.iter().all(|slot| slot.attempt.is_none())
    }

    fn add(&mut self) -> io::Result<usize> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let frames = Framed::new(UnixStream::from_std(ours)?, wire::codec(wire::MAX_ORDER_BYTES));
        let mut command = process::this_program("slot");
        // A slot's environment is the base of its tasks'.
        command.env_remove(credentials::FILE_VARIABLE).current_dir(&self.folder);
        let process = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
        self.slots.push(Slot { frames, process, attempt: None });
        Ok(self.slots.len() - 1)
    }

    pub(super) async fn launch(&mut self, launch: Launch) -> Option<Report> {
        let attempt = launch.attempt;
        match self.slots.iter().position(|slot| slot.attempt.is_none()).map_or_else(|| self.add(), Ok) {
            Ok(index) => {
                self.slots[index].attempt = Some(attempt);
                self.order(index, Order::Launch(launch)).await
            }
            Err(error) => Some(lost(attempt, format!("the worker could not start a process: {error}"))),
        }
    }

    pub(super) async fn kill(&mut self, attempt: AttemptId) -> Option<Report> {
        let index = self.slots.iter().position(|slot| slot.attempt == Some(attempt))?;
        self.order(index, Order::Kill(attempt)).await
    }

    async fn order(&mut self, index: usize, order: Order) -> Option<Report> {
        wire::send(&mut self.slots[index].frames, &order).await.err().and_then(|_| self.bury(index))
    }

    /// Safe to cancel.
    pub(super) async fn next_report(&mut self) -> Option<Report> {
        let (index, report) = poll_fn(|context| {
            let mut polls = self
                .slots
                .iter_mut()
                .map(|slot| std::pin::pin!(wire::receive(&mut slot.frames)).poll_unpin(context))
                .enumerate();
            polls
                .find(|(_, poll)| poll.is_ready())
                .map_or(Poll::Pending, |(index, poll)| poll.map(|report| (index, report)))
        })
        .await;
        match report {
            // To the back of the line, so that a flood of output holds nobody up.
            Ok(Report::Output { .. }) => self.slots[index..].rotate_left(1),
            Ok(Report::Ended(_)) => self.slots[index].attempt = None,
            Err(_) => return self.bury(index),
        }
        report.ok()
    }

    /// Cleans up after a slot that has died.
    fn bury(&mut self, index: usize) -> Option<Report> {
        let Slot { mut process, attempt, .. } = self.slots.remove(index);
        let status = process
            .kill()
            .and_then(|()| process.wait())
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        cleanup::kill_descendants(&Vec::from_iter(
            self.slots.iter().map(|slot| Pid::from_raw(slot.process.id().cast_signed())),
        ));
        cleanup::remove_folder(&Folder::parent_for(process.id(), &self.folder));
        Some(lost(attempt?, format!("the process that watched it ended ({status})")))
    }

    /// Ends the other slots. A slot kills its task and exits when its socket closes.
    pub(super) fn keep(&mut self, count: usize) {
        let processes: Vec<_> = self.slots.drain(count..).map(|slot| slot.process).collect();
        processes.into_iter().for_each(|mut process| drop(process.wait()));
    }

    pub(super) fn close(mut self) {
        self.keep(0);
        cleanup::kill_descendants(&[]);
        cleanup::remove_folder(&self.folder);
    }
}

fn lost(attempt: AttemptId, cause: String) -> Report {
    Report::Ended(Ended { attempt, outcome: Outcome::Lost(cause), peak_memory_mb: None, stderr_tail: String::new() })
}
