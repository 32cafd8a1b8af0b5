//! Ending a task whose programs neither read, write nor report, as `mapreduce.task.timeout` asks.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::model::EXIT_TIMED_OUT;

/// So many looks in a row, over the whole of the time-out, must find no progress.
const LOOKS: u32 = 8;

#[derive(Default)]
pub(super) struct Watchdog(AtomicU64);

/// A pipe whose every use is progress.
pub(super) struct Watched<'a, T>(pub(super) &'a Watchdog, pub(super) T);

impl Watchdog {
    pub(super) fn note_progress(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns once the sender has gone. Otherwise it ends this process, whose slot then kills the programs.
    pub(super) fn watch(&self, patience: Duration, end: Receiver<()>) {
        let (mut seen, mut looks) = (self.0.load(Ordering::Relaxed), 0);
        while end.recv_timeout(patience / LOOKS) == Err(RecvTimeoutError::Timeout) {
            let now = self.0.load(Ordering::Relaxed);
            looks = if std::mem::replace(&mut seen, now) == now { looks + 1 } else { 0 };
            if looks == LOOKS {
                let seconds = patience.as_secs_f64();
                eprintln!("mitten: the task neither read, wrote nor reported for {seconds} s (mapreduce.task.timeout)");
                std::process::exit(EXIT_TIMED_OUT);
            }
        }
    }
}

impl<T: Read> Read for Watched<'_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).inspect(|_| self.0.note_progress())
    }
}

impl<T: Write> Write for Watched<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes).inspect(|_| self.0.note_progress())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}
