//! A slot's blocking ends of the pipes to its worker.
//!
//! On one socket, a slot that waits for an order would be woken each time that the worker reads a report.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use crate::wire::{self, Order, Report};

pub(super) struct Link {
    /// Unbuffered, so that polling it tells whether an order waits.
    orders: PipeReader,
    reports: PipeWriter,
}

impl Link {
    pub(super) fn on_standard_streams() -> io::Result<Self> {
        let (orders, reports) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
        Ok(Self { orders: orders.into(), reports: reports.into() })
    }

    pub(super) fn receive(&mut self) -> io::Result<Order> {
        let mut length = [0; 4];
        self.orders.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.orders.read_exact(&mut frame)?;
        wire::decode(&frame)
    }

    pub(super) fn send(&mut self, report: &Report) -> io::Result<()> {
        let frame = wire::encode(report)?;
        self.reports.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat())
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.orders.as_fd()
    }
}
