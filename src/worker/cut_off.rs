//! The moment at which a worker's tasks must have ended, unless it hears from a master first.
//!
//! The worker keeps it in a file, from which its slots read it. So the tasks of a worker that is frozen or hung end
//! before the master gives them to another.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

const FILE: &str = "cut-off";

pub(super) struct CutOff(File);

impl CutOff {
    pub(super) fn create(worker_folder: &Path, after: Duration) -> io::Result<Self> {
        let cut_off = Self(File::create(worker_folder.join(FILE))?);
        cut_off.postpone(after).map(|()| cut_off)
    }

    pub(super) fn open(worker_folder: &Path) -> io::Result<Self> {
        File::open(worker_folder.join(FILE)).map(Self)
    }

    pub(super) fn postpone(&self, from_now: Duration) -> io::Result<()> {
        self.0.write_all_at(&(since_boot()?.saturating_add(from_now).as_millis() as u64).to_be_bytes(), 0)
    }

    /// The time that is left until the cut-off. It is an error if the moment has passed.
    pub(super) fn time_left(&self) -> io::Result<Duration> {
        // A read may overlap a write and see a part of each value, so one look never decides.
        for _ in 0..2 {
            let mut millis = [0; 8];
            self.0.read_exact_at(&mut millis, 0)?;
            if let Some(left) = Duration::from_millis(u64::from_be_bytes(millis)).checked_sub(since_boot()?) {
                return Ok(left);
            }
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "the worker has had no master for mitten.worker.master-timeout"))
    }
}

/// All processes of a machine share this clock, and nobody sets it.
fn since_boot() -> io::Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_MONOTONIC)?.into())
}
