//! The journal as the core sees it: entries become safe some time after they are handed over, unless the master dies.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{SERVING, World};
use crate::history::{History, stored};
use crate::master::close_journal;
use crate::master::core::{Core, Mark};
use crate::staging::Staging;
use crate::storage::memory::Memory;

/// Places in it count the bytes of entries.
#[derive(Default)]
pub(super) struct Journal {
    snapshot: Option<Vec<u8>>,
    entries: Vec<u8>,
    /// How far it is safe, and how far the master has been told so.
    pub(super) safe: usize,
    confirmed: usize,
    asked: VecDeque<(usize, Mark)>,
    /// As when staging is full, or away.
    pub(super) is_stuck: bool,
    pub(super) writes: usize,
    /// The master dies at the write with this number, which takes effect or not.
    pub(super) fatal_write: Option<(usize, bool)>,
}

impl Journal {
    pub(super) fn take_entries(&mut self, core: &mut Core) {
        core.take_entries(&mut self.entries);
    }

    pub(super) fn end(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn ask(&mut self, mark: Mark) {
        self.asked.push_back((self.end(), mark));
    }

    pub(super) fn can_write(&self) -> bool {
        !self.is_stuck && self.safe < self.end()
    }

    pub(super) fn has_receipt(&self) -> bool {
        self.confirmed < self.safe || self.asked.front().is_some_and(|(place, _)| *place <= self.safe)
    }

    pub(super) fn history(&self) -> History {
        self.history_at(self.safe)
    }

    fn history_at(&self, place: usize) -> History {
        stored::replay(self.snapshot.as_deref(), [&self.entries[..place]].into_iter()).unwrap()
    }

    /// For the next master. Every other one finds a snapshot in the place of the entries.
    pub(super) fn reopen(&mut self) -> History {
        let history = self.history();
        self.entries.truncate(self.safe);
        if self.writes.is_multiple_of(2) {
            self.replace(&history);
        }
        self.confirmed = self.safe;
        self.asked.clear();
        self.history()
    }

    fn replace(&mut self, history: &History) {
        (self.snapshot, self.entries, self.safe) = (Some(stored::snapshot(history).unwrap()), Vec::new(), 0);
    }
}

/// One that is taken in steps, beside the one that was taken at once when it began.
pub(super) struct Snapshot {
    head: stored::Head,
    jobs: Vec<Result<stored::Job, stored::Unwritable>>,
    expected: Vec<u8>,
}

impl World {
    /// Now and then it begins a snapshot. One that has begun gets on by a task or a job at a time.
    pub(super) fn take_snapshots(&mut self) {
        let Some(mut snapshot) = self.snapshot.take() else {
            if self.rng.u8(..40) == 0 {
                let expected = stored::snapshot(self.core.history()).unwrap();
                self.snapshot = Some(Snapshot { head: self.core.begin_snapshot(), jobs: Vec::new(), expected });
                self.journal.take_entries(&mut self.core);
                self.check_replay(self.journal.end());
            }
            return;
        };
        match self.core.continue_snapshot(self.rng.usize(..3) / 2) {
            Some(jobs) => {
                snapshot.jobs.extend(jobs);
                self.snapshot = Some(snapshot);
            }
            None => {
                let taken = snapshot.head.encode(snapshot.jobs.into_iter()).unwrap();
                let history = stored::replay(Some(&taken), std::iter::empty()).unwrap();
                assert!(stored::snapshot(&history).unwrap() == snapshot.expected, "a snapshot is not of one moment");
            }
        }
    }

    pub(super) fn check_replay(&self, place: usize) {
        let [live, saved] =
            [self.core.history(), &self.journal.history_at(place)].map(|it| stored::snapshot(it).unwrap());
        assert!(live == saved, "the journal does not add up to the master's history");
    }

    pub(super) fn write_journal(&mut self) {
        self.journal.writes += 1;
        let crash = self.journal.fatal_write.filter(|(write, _)| *write == self.journal.writes);
        if crash.is_none_or(|(_, takes_effect)| takes_effect) {
            self.journal.safe = self.journal.end();
        }
        if crash.is_some() {
            self.restart(SERVING);
        }
    }

    pub(super) fn grant_receipts(&mut self) {
        let safe = self.journal.safe;
        self.journal.confirmed = safe;
        self.audit.note_saved(safe);
        for worker in self.workers.values_mut() {
            worker.forget_saved(safe);
        }
        while let Some((_, mark)) = self.journal.asked.pop_front_if(|(place, _)| *place <= safe) {
            self.core.on_saved(mark);
        }
    }

    /// Ends a drained master by the real journal's closing, on staging that is full if the journal is stuck, and
    /// otherwise stops answering at some point. It is a file system or an object store. Returns whether the stop reports success.
    pub(super) fn close(&mut self) -> bool {
        let memory = Arc::new(if self.rng.bool() { Memory::appendable() } else { Memory::default() });
        let calls = self.rng.u32(..60);
        let (staging, Journal { entries, safe, is_stuck, .. }) = (Staging::on(memory.clone()), &self.journal);
        let closing = async {
            let claim = staging.claim("p").await.unwrap();
            let contents = claim.read().await.unwrap();
            let mut journal = crate::staging::journal::Journal::resume(claim, &contents);
            journal.append(|batch| batch.extend(&entries[..*safe]));
            journal.flush().granted().await.unwrap();
            memory.contents().is_full = *is_stuck;
            memory.contents().calls_left = Some(calls);
            journal.append(|batch| batch.extend(&entries[*safe..]));
            let times = (self.settings.history_retention * 10_000, Duration::from_secs(10));
            let outcome = close_journal(self.core.history(), &mut journal, (staging.clone(), "p".into()), times).await;
            drop(journal);
            memory.contents().calls_left = None;
            (outcome.is_ok(), staging.read_journal("p").await.unwrap())
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (is_success, contents) = runtime.block_on(closing);
        let snapshot = contents.snapshot().or(self.journal.snapshot.as_deref());
        self.journal.replace(&stored::replay(snapshot, contents.batches()).unwrap());
        is_success
    }
}
