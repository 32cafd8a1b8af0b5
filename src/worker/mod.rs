//! The long-lived process in a container. It dials the master and hands each task to a [`slot`].

mod cleanup;
mod link;
pub(crate) mod slot;
mod task;

use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::task::Poll;

use futures_util::FutureExt;
use nix::unistd::Pid;
use tokio::net::{TcpStream, UnixStream};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::hadoop::credentials;
use crate::model::{AttemptId, Secret, WorkerId};
use crate::process;
use crate::wire::{self, Ended, Launch, Order, Outcome, Report, handshake};

/// Serves a master until it closes the connection. Tasks run in folders below the current one.
pub(crate) async fn run(master: &str, id: WorkerId, key: &Secret) -> io::Result<()> {
    // If a slot is killed, what it ran becomes ours to end.
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut slots = Slots { folder: std::env::current_dir()?.join("tasks"), slots: Vec::new() };
    std::fs::create_dir_all(&slots.folder)?;
    slots.add()?;
    let outcome = async {
        let stream = TcpStream::connect(master).await?;
        stream.set_nodelay(true)?;
        serve(handshake::introduce(stream, id, key).await?, &mut slots).await
    };
    let outcome = outcome.await;
    slots.close();
    outcome
}

async fn serve(mut master: Framed<TcpStream, LengthDelimitedCodec>, slots: &mut Slots) -> io::Result<()> {
    loop {
        let report = tokio::select! {
            order = wire::receive(&mut master) => match order {
                Ok(Order::Launch(launch)) => slots.launch(launch).await,
                Ok(Order::Kill(attempt)) => slots.kill(attempt).await,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                Err(error) => return Err(error),
            },
            report = slots.next_report() => report,
        };
        if let Some(report) = report {
            wire::send(&mut master, &report).await?;
        }
    }
}

/// As many as have ever been needed at once. The master books the room, so none is refused here.
struct Slots {
    folder: PathBuf,
    slots: Vec<Slot>,
}

struct Slot {
    frames: Framed<UnixStream, LengthDelimitedCodec>,
    process: Child,
    attempt: Option<AttemptId>,
}

impl Slots {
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

    async fn launch(&mut self, launch: Launch) -> Option<Report> {
        let attempt = launch.attempt;
        match self.slots.iter().position(|slot| slot.attempt.is_none()).map_or_else(|| self.add(), Ok) {
            Ok(index) => {
                self.slots[index].attempt = Some(attempt);
                self.order(index, Order::Launch(launch)).await
            }
            Err(error) => Some(lost(attempt, format!("the worker could not start a process: {error}"))),
        }
    }

    async fn kill(&mut self, attempt: AttemptId) -> Option<Report> {
        let index = self.slots.iter().position(|slot| slot.attempt == Some(attempt))?;
        self.order(index, Order::Kill(attempt)).await
    }

    async fn order(&mut self, index: usize, order: Order) -> Option<Report> {
        wire::send(&mut self.slots[index].frames, &order).await.err().and_then(|_| self.bury(index))
    }

    /// Safe to cancel.
    async fn next_report(&mut self) -> Option<Report> {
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
        cleanup::remove_folder(&self.folder.join(task::folder_name(attempt?)));
        Some(lost(attempt?, format!("the process that watched it ended ({status})")))
    }

    /// A slot kills its task and exits when its socket closes.
    fn close(self) {
        let processes: Vec<_> = self.slots.into_iter().map(|slot| slot.process).collect();
        processes.into_iter().for_each(|mut process| drop(process.wait()));
        cleanup::kill_descendants(&[]);
        cleanup::remove_folder(&self.folder);
    }
}

fn lost(attempt: AttemptId, cause: String) -> Report {
    Report::Ended(Ended { attempt, outcome: Outcome::Lost(cause), peak_memory_mb: None, stderr_tail: String::new() })
}
