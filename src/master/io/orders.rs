//! The orders that wait to be written to one worker's connection.
//!
//! A pool may have thousands of these, and none stays in the processor's cache. So each is one small allocation, where
//! a channel for urgent orders and one for the rest would take several.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use crate::wire::{self, Order};

/// A launch and a kill for each of the most vcores that a worker can have.
const MAX_FRAMES: usize = 4 * 4096;

/// The master's end. Once it is dropped, the connection writes what is left and closes.
pub(super) struct Sender(Queue);

/// The connection's end.
pub(super) struct Receiver(Queue);

/// What both ends share. The connection's helpers have it too.
#[derive(Clone, Default)]
pub(super) struct Queue(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    frames: VecDeque<Vec<u8>>,
    /// How many of the first frames are urgent.
    urgent: usize,
    end: Option<End>,
    is_closed: bool,
    writer: Option<Waker>,
}

/// Why the master will send nothing more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Dismissed,
    Dropped,
}

pub(super) fn channel() -> (Sender, Receiver) {
    let queue = Queue::default();
    (Sender(queue.clone()), Receiver(queue))
}

impl Queue {
    /// Puts an order ahead of the master's. Returns `None` once the connection has ended, or has long taken nothing.
    pub(super) fn urge(&self, order: &Order) -> Option<()> {
        let frame =
            wire::frame(order).inspect_err(|error| tracing::warn!(%error, "an order cannot be encoded")).ok()?;
        self.change(|state| {
            (!state.is_closed && state.frames.len() < MAX_FRAMES).then(|| {
                state.frames.insert(state.urgent, frame);
                state.urgent += 1;
            })
        })
    }

    /// Makes a change, and wakes the writer.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        if let Some(writer) = state.writer.take() {
            writer.wake();
        }
        change(&mut state)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sender {
    pub(super) fn send(&self, frame: Vec<u8>) -> io::Result<()> {
        self.0.change(|state| {
            state.frames.push_back(frame);
            if state.frames.len() <= MAX_FRAMES { Ok(()) } else { Err(io::Error::other("it stopped taking orders")) }
        })
    }

    /// A worker that cannot be told is dismissed when it dials again.
    pub(super) fn dismiss(self) {
        if wire::frame(&Order::Dismiss).and_then(|frame| self.send(frame)).is_ok() {
            self.0.lock().end = Some(End::Dismissed);
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.lock().is_closed
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.0.change(|state| state.end = state.end.or(Some(End::Dropped)));
    }
}

impl Receiver {
    pub(super) fn queue(&self) -> Queue {
        self.0.clone()
    }

    /// Waits for frames, and returns as many as make one good write.
    pub(super) async fn next(&self) -> Result<Vec<u8>, End> {
        poll_fn(|context| {
            let mut state = self.0.lock();
            if !state.frames.is_empty() {
                return Poll::Ready(Ok(state.take_some()));
            }
            state.writer = Some(context.waker().clone());
            state.end.map_or(Poll::Pending, |end| Poll::Ready(Err(end)))
        })
        .await
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        *self.0.lock() = State { is_closed: true, ..State::default() };
    }
}

impl State {
    fn take_some(&mut self) -> Vec<u8> {
        let (mut count, mut bytes) = (0, 0);
        while let Some(frame) = self.frames.get(count).filter(|_| bytes < wire::CHUNK_BYTES) {
            (count, bytes) = (count + 1, bytes + frame.len());
        }
        self.urgent = self.urgent.saturating_sub(count);
        let mut taken = Vec::with_capacity(bytes);
        for frame in self.frames.drain(..count) {
            taken.extend_from_slice(&frame);
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn urgent_orders_keep_their_order_and_wait_for_no_more_than_one_write() {
        let ((sender, receiver), large) = (channel(), vec![7; wire::CHUNK_BYTES]);
        let next = || receiver.next().now_or_never();
        sender.send(large.clone()).and(sender.send(large.clone())).unwrap();
        assert_eq!(next(), Some(Ok(large.clone())));
        let [first, second] = [1, 2].map(Order::Saved);
        receiver.queue().urge(&first).and(receiver.queue().urge(&second)).unwrap();
        assert_eq!(next(), Some(Ok([wire::frame(&first).unwrap(), wire::frame(&second).unwrap(), large].concat())));
        assert_eq!(next(), None);
    }

    #[test]
    fn each_end_learns_that_the_other_has_gone_and_no_order_is_lost() {
        let (sender, receiver) = channel();
        sender.dismiss();
        assert_eq!(receiver.next().now_or_never(), Some(Ok(wire::frame(&Order::Dismiss).unwrap())));
        assert_eq!(receiver.next().now_or_never(), Some(Err(End::Dismissed)));

        let (sender, receiver) = channel();
        drop(sender);
        assert_eq!(receiver.next().now_or_never(), Some(Err(End::Dropped)));

        let (sender, receiver) = channel();
        let queue = receiver.queue();
        assert!(!sender.is_closed());
        drop(receiver);
        assert!(sender.is_closed() && queue.urge(&Order::Saved(1)).is_none());
    }

    #[test]
    fn a_connection_that_takes_nothing_holds_a_bounded_number_of_orders() {
        let (sender, receiver) = channel();
        assert!((0..MAX_FRAMES).all(|_| sender.send(vec![0]).is_ok()));
        assert!(sender.send(vec![0]).is_err() && receiver.queue().urge(&Order::Saved(1)).is_none());
    }
}
