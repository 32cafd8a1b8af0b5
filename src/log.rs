//! A master's own log: JSON lines on standard error, or text if that is a terminal. Also how errors are worded.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

const MAX_BYTES: u64 = 16 << 20;
/// The file's size is checked after every so many bytes, since other processes write to it too.
const CHECK_BYTES: usize = 64 << 10;

/// Lines that would queue past this are dropped, and counted.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// After a write, lines gather for this long. A busy master is thus spared waking the writer for each one.
const LINGER: Duration = Duration::from_millis(10);
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

static QUEUE: Queue = Queue::new();
static IS_BOUNDED: AtomicBool = AtomicBool::new(false);

/// Lines on their way to the thread that writes them, so that a slow disk or a full pipe holds nobody up.
struct Queue {
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

struct Backlog {
    lines: Vec<u8>,
    dropped: u64,
    is_being_written: bool,
}

/// Logs without a bound, for `mitten serve`, whose user decides what becomes of its output.
pub(crate) fn to_stderr() {
    install(io::stderr());
}

/// Logs within a bound, for a process in the background or in a container, whose standard error is a file of its own.
pub(crate) fn to_bounded_stderr() {
    match fs::read_link("/proc/self/fd/2") {
        Ok(path) if path.is_file() && fcntl(io::stderr(), FcntlArg::F_SETFL(OFlag::O_APPEND)).is_ok() => {
            IS_BOUNDED.store(true, Ordering::Relaxed);
            install(Bounded { output: io::stderr(), path, unchecked: 0 })
        }
        _ => to_stderr(),
    }
}

pub(crate) fn is_bounded() -> bool {
    IS_BOUNDED.load(Ordering::Relaxed)
}

/// Waits a short while for what has been logged to be written.
pub(crate) fn flush() {
    let is_busy = |backlog: &mut Backlog| backlog.is_being_written || !backlog.lines.is_empty();
    drop(QUEUE.changed.wait_timeout_while(QUEUE.backlog(), FLUSH_PATIENCE, is_busy));
}

/// The innermost cause of a failed request, which is the one that says what happened.
pub(crate) fn root_cause(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "no answer in time".into();
    }
    let causes = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
    // The TLS library puts these words before a verifier's own.
    causes.last().map(ToString::to_string).unwrap_or_default().replace("unexpected error: ", "")
}

fn install(output: impl Write + Send + 'static) {
    std::thread::spawn(|| QUEUE.write_to(output));
    let format = tracing_subscriber::fmt().with_writer(|| &QUEUE).with_target(false).log_internal_errors(false);
    if io::stderr().is_terminal() { format.init() } else { format.json().flatten_event(true).init() }
}

impl Queue {
    const fn new() -> Self {
        let backlog = Backlog { lines: Vec::new(), dropped: 0, is_being_written: false };
        Self { backlog: Mutex::new(backlog), changed: Condvar::new() }
    }

    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_to(&self, mut output: impl Write) {
        loop {
            let waiting = self.changed.wait_while(self.backlog(), |backlog| backlog.lines.is_empty());
            let mut backlog = waiting.unwrap_or_else(PoisonError::into_inner);
            let (lines, dropped) = (std::mem::take(&mut backlog.lines), std::mem::take(&mut backlog.dropped));
            backlog.is_being_written = true;
            drop(backlog);
            drop(output.write_all(&lines));
            if dropped > 0 {
                tracing::warn!(
                    lines = dropped,
                    "lines of this log were dropped, since it was not read or written in time"
                );
            }
            std::thread::sleep(LINGER);
            self.backlog().is_being_written = false;
            self.changed.notify_all();
        }
    }
}

/// Each write is one whole line.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut backlog = self.backlog();
        if backlog.lines.len() >= MAX_QUEUED_BYTES {
            backlog.dropped += 1;
            return Ok(line.len());
        }
        let is_awaited = backlog.lines.is_empty() && !backlog.is_being_written;
        backlog.lines.extend_from_slice(line);
        drop(backlog);
        if is_awaited {
            self.changed.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A full file is copied to `NAME.1` and emptied. Renaming it would take along the descriptor that panics
/// and local workers write to.
struct Bounded<W> {
    output: W,
    path: PathBuf,
    unchecked: usize,
}

impl<W: Write> Write for Bounded<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.unchecked += line.len();
        if self.unchecked >= CHECK_BYTES {
            self.unchecked = 0;
            if self.path.metadata().is_ok_and(|file| file.len() >= MAX_BYTES) {
                // The bound holds even if the disk has no room for the copy.
                drop(fs::copy(&self.path, format!("{}.1", self.path.display())));
                File::create(&self.path)?;
            }
        }
        self.output.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_keeps_its_newest_lines_whole_in_two_files_of_bounded_size() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let output = File::options().create(true).append(true).open(&path).unwrap();
        let mut log = Bounded { output, path, unchecked: 0 };
        for number in 0..40_000 {
            log.write_all(format!("{number:1000}\n").as_bytes()).unwrap();
        }
        let files = ["log.1", "log"].map(|name| fs::read_to_string(folder.path().join(name)).unwrap());
        assert!(files.iter().all(|text| text.len() < MAX_BYTES as usize + 2 * CHECK_BYTES));
        let numbers = Vec::from_iter(files.concat().lines().map(|line| line.trim().parse::<usize>().unwrap()));
        assert!(numbers.len() > 16_000 && numbers.iter().copied().eq(40_000 - numbers.len()..40_000));
    }
}
