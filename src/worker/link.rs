//! A slot's blocking end of the socket to its worker.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use crate::wire::{self, Order, Report};

/// Unbuffered, so that polling it tells whether an order waits.
pub(super) struct Link(UnixStream);

impl Link {
    pub(super) fn on_stdin() -> io::Result<Self> {
        Ok(Self(io::stdin().as_fd().try_clone_to_owned()?.into()))
    }

    pub(super) fn receive(&mut self) -> io::Result<Order> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame)?;
        wire::decode(&frame)
    }

    pub(super) fn send(&mut self, report: &Report) -> io::Result<()> {
        let frame = wire::encode(report)?;
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat())
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
