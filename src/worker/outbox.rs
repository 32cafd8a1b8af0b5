//! What a worker has to tell its master, kept until the master's journal has it. After a break, all
//! that is kept is told again, in order, to the same master or to its successor.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use crate::model::{AttemptId, JobId, WarmProcess};
use crate::wire::{self, Report, Started, WINDOW_BYTES};

/// The part of the window that attempts with much output may fill. The rest is kept for the other attempts.
const FLOOD_BYTES: usize = WINDOW_BYTES / 2;
/// What a worker keeps beyond its window while the master writes a flood to files: enough for two files and the next.
const MOST_TAKEN_BYTES: usize = 24 << 20;

#[derive(Default)]
pub(super) struct Outbox {
    kept: VecDeque<Kept>,
    /// How many of the kept reports this connection is past.
    passed: usize,
    bytes: usize,
    /// How many of those bytes the master has taken, and has yet to save.
    taken: usize,
    /// How many of them had been taken on an earlier connection. They fill the window again, but a task that writes just
    /// then has done nothing to lose its output.
    taken_before: usize,
    /// Each attempt that has not ended, with the bytes of its output so far.
    running: BTreeMap<AttemptId, u64>,
    /// The last status of each of them that has given one.
    statuses: BTreeMap<AttemptId, String>,
    /// The warm processes, as they were last reported.
    warm: Vec<WarmProcess>,
}

/// Whose reports the outbox can take. A task that is not heard waits as soon as it writes or ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Room {
    ForAll,
    /// Only for the attempts that have written little, so that a flood of output holds up no other task.
    ForQuiet,
    None,
}

struct Kept {
    frame: Bytes,
    audience: Audience,
}

#[derive(Clone, Copy, PartialEq)]
enum Audience {
    Every,
    /// Only a later master needs the report, since the present one gave the order itself.
    Later,
    Present,
}

impl Outbox {
    pub(super) fn room(&self) -> Room {
        match self.in_window() {
            ..FLOOD_BYTES => Room::ForAll,
            FLOOD_BYTES..WINDOW_BYTES => Room::ForQuiet,
            WINDOW_BYTES.. => Room::None,
        }
    }

    fn in_window(&self) -> usize {
        self.bytes - self.taken.min(MOST_TAKEN_BYTES)
    }

    pub(super) fn note_taken(&mut self, bytes: u64) {
        self.taken = self.taken.saturating_add(bytes as usize).min(self.bytes);
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.kept.range(self.passed..).any(|kept| kept.audience != Audience::Later)
    }

    /// False if the attempt runs already.
    pub(super) fn note_start(&mut self, started: Started) -> bool {
        let is_new = !self.running.contains_key(&started.attempt);
        if is_new {
            self.running.insert(started.attempt, 0);
            self.keep(&Report::Started(started), Audience::Later);
        }
        is_new
    }

    pub(super) fn add(&mut self, mut report: Report) {
        match &mut report {
            Report::Output { attempt, offset, bytes, .. } => {
                let total = self.running.entry(*attempt).or_default();
                *offset = std::mem::replace(total, *total + bytes.len() as u64);
                // Only an attempt that is being killed is still heard by now. The master sees the gap.
                if self.in_window().min(self.bytes.saturating_sub(self.taken_before)) >= 4 * WINDOW_BYTES {
                    return;
                }
            }
            Report::Ended(ended) => {
                self.running.remove(&ended.attempt);
                self.statuses.remove(&ended.attempt);
            }
            Report::Status(attempt, text) => {
                self.statuses.insert(*attempt, text.clone());
                if self.room() != Room::None {
                    self.keep(&report, Audience::Present);
                }
                return;
            }
            Report::Started(_) | Report::Resumed(..) | Report::Alive | Report::Warm(_) | Report::Filled(..) => {
                return self.keep(&report, Audience::Present);
            }
        }
        self.keep(&report, Audience::Every);
    }

    /// Returns whether that is news.
    pub(super) fn note_warm(&mut self, warm: Vec<WarmProcess>) -> bool {
        let is_news = warm != self.warm;
        if is_news {
            self.warm.clone_from(&warm);
            self.add(Report::Warm(warm));
        }
        is_news
    }

    /// Begins again for a new connection, which is to hear all that is kept and then what runs now.
    pub(super) fn rewind(&mut self, kept_for: Vec<JobId>) {
        self.kept.retain(|kept| kept.audience != Audience::Present);
        for kept in &mut self.kept {
            kept.audience = Audience::Every;
        }
        self.taken_before = self.taken_before.max(self.taken.min(MOST_TAKEN_BYTES));
        (self.passed, self.taken, self.bytes) = (0, 0, self.kept.iter().map(|kept| kept.frame.len()).sum());
        self.add(Report::Resumed(self.running.keys().copied().collect(), kept_for));
        let warm = std::mem::take(&mut self.warm);
        self.note_warm(warm);
        for (attempt, text) in std::mem::take(&mut self.statuses) {
            self.add(Report::Status(attempt, text));
        }
    }

    /// The frames that this connection has yet to carry.
    pub(super) fn take_unsent(&mut self) -> Vec<Bytes> {
        let unsent = self.kept.range(std::mem::replace(&mut self.passed, self.kept.len())..);
        unsent.filter(|kept| kept.audience != Audience::Later).map(|kept| kept.frame.clone()).collect()
    }

    /// Lets go of so many more of the reports that this connection has carried.
    pub(super) fn forget(&mut self, mut count: u64) {
        while count > 0
            && self.passed > 0
            && let Some(kept) = self.kept.pop_front()
        {
            count -= u64::from(kept.audience != Audience::Later);
            (self.passed, self.bytes) = (self.passed - 1, self.bytes - kept.frame.len());
            self.taken = self.taken.saturating_sub(kept.frame.len());
            self.taken_before = self.taken_before.saturating_sub(kept.frame.len());
        }
    }

    fn keep(&mut self, report: &Report, audience: Audience) {
        match wire::encode(report) {
            Ok(frame) => {
                self.bytes += frame.len();
                self.kept.push_back(Kept { frame, audience });
            }
            Err(error) => eprintln!("a report to the master cannot be encoded: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Stream, TaskId};
    use crate::wire::{Ended, Outcome};

    fn start(outbox: &mut Outbox, attempt: u64) -> bool {
        outbox.note_start(Started { attempt: AttemptId(attempt), job: JobId(1), task: TaskId(0), number: 1 })
    }

    fn output(attempt: u64, bytes: usize) -> Report {
        Report::Output { attempt: AttemptId(attempt), stream: Stream::Stdout, offset: 0, bytes: vec![0; bytes].into() }
    }

    fn end(attempt: u64) -> Report {
        Report::Ended(Ended::without_trace(AttemptId(attempt), Outcome::Exited(0)))
    }

    fn sent(outbox: &mut Outbox) -> String {
        let word = |frame: &Bytes| match wire::decode(frame).unwrap() {
            Report::Started(started) => format!("start{}", started.attempt.0),
            Report::Output { attempt, offset, .. } => format!("out{}@{offset}", attempt.0),
            Report::Ended(ended) => format!("end{}", ended.attempt.0),
            Report::Resumed(running, _) => format!("runs{:?}", Vec::from_iter(running.iter().map(|attempt| attempt.0))),
            Report::Alive | Report::Warm(_) | Report::Filled(..) | Report::Status(..) => "alive".into(),
        };
        Vec::from_iter(outbox.take_unsent().iter().map(word)).join(" ")
    }

    #[test]
    fn the_next_master_hears_in_order_all_that_was_not_saved() {
        let mut outbox = Outbox::default();
        assert!(start(&mut outbox, 1));
        for report in [output(1, 3), Report::Alive, output(1, 4), end(1)] {
            outbox.add(report);
        }
        assert!(start(&mut outbox, 2) && !start(&mut outbox, 2));
        assert_eq!(sent(&mut outbox), "out1@0 alive out1@3 end1");
        outbox.forget(1);
        outbox.rewind(Vec::new());
        assert_eq!(sent(&mut outbox), "out1@3 end1 start2 runs[2]");
        outbox.forget(3);
        outbox.rewind(Vec::new());
        assert_eq!(sent(&mut outbox), "runs[2]");
    }

    #[test]
    fn it_is_full_until_what_it_sent_is_saved() {
        let mut outbox = Outbox::default();
        outbox.add(output(1, FLOOD_BYTES));
        assert_eq!(outbox.room(), Room::ForQuiet);
        outbox.add(output(2, WINDOW_BYTES - FLOOD_BYTES));
        outbox.forget(1);
        assert_eq!(outbox.room(), Room::None, "nothing unsent is forgotten");
        sent(&mut outbox);
        outbox.forget(u64::MAX);
        assert_eq!(outbox.room(), Room::ForAll);
    }

    #[test]
    fn what_the_master_has_taken_leaves_room_up_to_a_bound_and_is_kept_for_the_next() {
        let (mut outbox, mut floods) = (Outbox::default(), 0);
        while outbox.room() == Room::ForAll {
            outbox.add(output(1, FLOOD_BYTES));
            outbox.note_taken(u64::MAX);
            floods += 1;
        }
        assert_eq!((floods, outbox.room()), (MOST_TAKEN_BYTES / FLOOD_BYTES + 1, Room::ForQuiet));
        sent(&mut outbox);
        outbox.forget(1);
        assert_eq!(outbox.room(), Room::ForAll);
        outbox.rewind(Vec::new());
        assert_eq!((outbox.room(), sent(&mut outbox).matches("out1").count()), (Room::None, floods - 1));
    }

    #[test]
    fn output_that_comes_just_as_a_flood_is_told_again_is_kept() {
        let mut outbox = Outbox::default();
        outbox.add(output(1, 5 * WINDOW_BYTES));
        outbox.note_taken(u64::MAX);
        outbox.rewind(Vec::new());
        outbox.rewind(Vec::new());
        outbox.add(output(2, 1));
        assert_eq!(sent(&mut outbox), "out1@0 runs[1] out2@0");
        outbox.forget(3);
        outbox.add(output(3, 4 * WINDOW_BYTES));
        outbox.add(output(4, 1));
        assert_eq!(sent(&mut outbox), "out3@0", "what no master has taken is bounded as before");
    }
}
