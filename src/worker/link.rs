//! A slot's blocking ends of the pipes to its worker.
//!
//! On one socket, a slot that waits for an order would be woken each time that the worker reads a report.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::cut_off::CutOff;
use crate::wire::{self, Order, Report};

/// A new master may bring the cut-off nearer, so it is read at least this often while a task runs.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Link {
    /// This pipe is unbuffered, so that polling it tells whether an order waits.
    orders: PipeReader,
    reports: PipeWriter,
    cut_off: CutOff,
    check_at: Instant,
}

impl Link {
    pub(super) fn on_standard_streams(cut_off: CutOff) -> io::Result<Self> {
        let (orders, reports) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
        fcntl(&reports, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { orders: orders.into(), reports: reports.into(), cut_off, check_at: Instant::now() })
    }

    /// An error once the worker is cut off from its master. Otherwise, the time at which to ask again.
    pub(super) fn check_cut_off(&mut self) -> io::Result<Instant> {
        let now = Instant::now();
        if self.check_at <= now {
            self.check_at = now + self.cut_off.time_left()?.min(CHECK_INTERVAL);
        }
        Ok(self.check_at)
    }

    pub(super) fn receive(&mut self) -> io::Result<Order> {
        let mut length = [0; wire::LENGTH_BYTES];
        self.orders.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.orders.read_exact(&mut frame)?;
        wire::decode(&frame)
    }

    pub(super) fn send(&mut self, report: &Report) -> io::Result<()> {
        let frame = wire::frame(report)?;
        let mut unsent = &frame[..];
        while !unsent.is_empty() {
            match self.reports.write(unsent) {
                Ok(length) => unsent = &unsent[length..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.await_room()?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn await_room(&mut self) -> io::Result<()> {
        let wait = self.check_cut_off()?.saturating_duration_since(Instant::now());
        let wait = PollTimeout::try_from(wait.as_millis() + 1).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(self.reports.as_fd(), PollFlags::POLLOUT)], wait) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.orders.as_fd()
    }
}
