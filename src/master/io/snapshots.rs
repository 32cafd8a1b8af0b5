//! Feeding a snapshot, step by step, to the thread that encodes it.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::history::stored::{Job, Unwritable};
use crate::master::core::Core;
use crate::staging::journal::Journal;

/// A step takes about half a millisecond.
const STEP_TASKS: usize = 1500;
/// The master does its other work for at least this long between two steps.
const PAUSE: Duration = Duration::from_millis(1);

/// The snapshot that is being taken, if any, and when its next step is due.
#[derive(Default)]
pub(super) struct Snapshots(Option<(mpsc::Sender<Result<Job, Unwritable>>, Instant)>);

impl Snapshots {
    /// The journal must have been handed every entry so far.
    pub(super) fn advance(&mut self, core: &mut Core, journal: &Journal) {
        journal.compact_if_due(|| {
            let (head, (jobs, arrivals)) = (core.begin_snapshot(), mpsc::channel());
            journal.append(|batch| core.take_entries(batch));
            self.0 = Some((jobs, Instant::now()));
            move || head.encode(arrivals.into_iter())
        });
        let Some((jobs, due_at)) = self.0.as_mut().filter(|(_, due_at)| *due_at <= Instant::now()) else { return };
        let Some(copied) = core.continue_snapshot(STEP_TASKS) else { return self.give_up() };
        for job in copied {
            // The encoder has logged why it has ended.
            drop(jobs.send(job));
        }
        *due_at = Instant::now() + PAUSE;
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.0.as_ref().map(|(_, due_at)| *due_at)
    }

    /// Unless the snapshot is complete, the journal keeps its logs.
    pub(super) fn give_up(&mut self) {
        self.0 = None;
    }
}
