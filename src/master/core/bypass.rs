//! Keeping floods of output out of the journal, where each submission would wait behind them.
//!
//! A flood's frames enter the history at once, and so reach those who follow the job. The journal lacks them until their
//! file is written, and then gets only a note of where they are. Workers keep the frames until then. If an entry comes
//! first that a replay could not apply without the frames, they are written to the journal after all.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::journal::Journal;
use crate::history::{BULK_BYTES, Entry, History, Part, Running, Stretch};
use crate::model::{AttemptId, Ended, Frame, JobId};

/// How many frames had bypassed the journal at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OutputMark(u64);

#[derive(Default)]
pub(super) struct Bypass {
    floods: BTreeMap<JobId, Flood>,
    end: OutputMark,
}

/// The last frames of one job's output, which the journal lacks. It has at least one.
#[derive(Default)]
struct Flood {
    frames: VecDeque<Lacking>,
    /// For each attempt, where its last frame ends.
    ends: BTreeMap<AttemptId, u64>,
}

struct Lacking {
    stretch: Stretch,
    mark: OutputMark,
    since: Instant,
}

impl Flood {
    fn has_frames_of(&self, attempt: AttemptId) -> bool {
        self.ends.get(&attempt).zip(self.frames.front()).is_some_and(|(end, first)| *end > first.stretch.range.start)
    }

    fn is_bulky(&self) -> bool {
        let ends = self.frames.front().zip(self.frames.back());
        ends.is_some_and(|(first, last)| last.stretch.range.end - first.stretch.range.start >= BULK_BYTES as u64)
    }
}

impl Bypass {
    /// Gives the journal an entry that the history is about to apply, unless it is a frame of a flood.
    pub(super) fn route(&mut self, entry: &Entry, history: &History, now: Instant, journal: &mut Journal) {
        if let Entry::Output(attempt, _, bytes) = entry
            && self.take(*attempt, bytes.len() as u64, history, now).is_some()
        {
            return;
        }
        if let Entry::Truncated(attempt) | Entry::Ended(Ended { attempt, .. }, ..) = entry
            && let Some((job, flood)) = self.flood_of(*attempt, history)
        {
            if flood.has_frames_of(*attempt) {
                self.journal(job, history, journal);
            } else if let Some(flood) = self.floods.get_mut(&job) {
                flood.ends.remove(attempt);
            }
        }
        journal.append(entry);
    }

    /// Returns `None` unless the frame is of a flood. Later frames of the job are too, since their order must hold.
    fn take(&mut self, attempt: AttemptId, bytes: u64, history: &History, since: Instant) -> Option<()> {
        let Running { started, output_bytes, .. } = history.running.get(&attempt)?;
        if (*output_bytes)? < BULK_BYTES as u64 && !self.floods.contains_key(&started.job) {
            return None;
        }
        let record = history.jobs.get(&started.job)?;
        // In a speculative stage, the end of any attempt adds a frame, and would have to wait for the whole flood.
        if (0..record.stages.len()).any(|stage| record.job.stage(stage).speculative) {
            return None;
        }
        let start = record.output.len();
        let (flood, end) = (self.floods.entry(started.job).or_default(), start + Frame::HEADER_BYTES as u64 + bytes);
        flood.frames.push_back(Lacking {
            stretch: Stretch { attempt, range: start..end, bytes },
            mark: self.end,
            since,
        });
        flood.ends.insert(attempt, end);
        self.end.0 += 1;
        Some(())
    }

    /// The attempt's job and its flood, if it has one.
    fn flood_of(&self, attempt: AttemptId, history: &History) -> Option<(JobId, &Flood)> {
        if self.floods.is_empty() {
            return None;
        }
        let job = history.running.get(&attempt)?.started.job;
        Some((job, self.floods.get(&job)?))
    }

    /// Whether the attempt's end would put much output in the journal.
    pub(super) fn is_costly_to_end(&self, attempt: AttemptId, history: &History) -> bool {
        self.flood_of(attempt, history).is_some_and(|(_, flood)| flood.has_frames_of(attempt) && flood.is_bulky())
    }

    /// Writes all that the journal lacks of a job's output to the journal.
    pub(super) fn journal(&mut self, job: JobId, history: &History, journal: &mut Journal) -> Option<()> {
        let (lacking, record) = (self.floods.remove(&job)?.frames, history.jobs.get(&job)?);
        let blocks = record.output.blocks_from(lacking.front()?.stretch.range.start);
        let frames = blocks.into_iter().flat_map(|mut block| std::iter::from_fn(move || Frame::decode(&mut block)));
        for (Lacking { stretch, .. }, frame) in lacking.iter().zip(frames) {
            journal.append(&Entry::Output(stretch.attempt, frame.stream?, frame.bytes));
        }
        Some(())
    }

    /// Lets go of the frames that a file now has, and returns where they are in it.
    pub(super) fn note_filed(&mut self, job: JobId, part: &Part) -> Vec<Stretch> {
        let mut stretches: Vec<Stretch> = Vec::new();
        let Some(Flood { frames, .. }) = self.floods.get_mut(&job) else { return stretches };
        let filed = frames.partition_point(|frame| frame.stretch.range.end <= part.range.end);
        for Lacking { stretch, .. } in frames.drain(..filed) {
            match stretches.last_mut().filter(|last| last.attempt == stretch.attempt) {
                Some(last) => (last.range.end, last.bytes) = (stretch.range.end, last.bytes + stretch.bytes),
                None => stretches.push(stretch),
            }
        }
        if frames.is_empty() {
            self.floods.remove(&job);
        }
        stretches
    }

    /// Each job whose output the journal lacks, since when it does, and whether that output is worth a file.
    pub(super) fn floods(&self) -> Vec<(JobId, Instant, bool)> {
        let floods = self.floods.iter();
        floods.filter_map(|(job, flood)| Some((*job, flood.frames.front()?.since, flood.is_bulky()))).collect()
    }

    pub(super) fn end(&self) -> OutputMark {
        self.end
    }

    /// Whether all frames before the mark have been given to the journal, or are in files that it has been told of.
    pub(super) fn is_past(&self, mark: OutputMark) -> bool {
        self.floods.values().filter_map(|flood| flood.frames.front()).all(|first| first.mark >= mark)
    }
}
