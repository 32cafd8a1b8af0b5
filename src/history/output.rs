//! A job's output: one stream of frames. Its newest bytes, the tail, are in memory. Once there are many, they move to a
//! file of their own in staging.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;

use super::tail::Tail;
use crate::model::{AttemptId, Frame, JobId};

pub(crate) const MAX_ATTEMPT_BYTES: u64 = 256 << 20;
const MAX_JOB_BYTES: u64 = 1 << 30;
const MAX_POOL_BYTES: u64 = 4 << 30;
/// Past this, ended jobs are forgotten to leave room for running ones.
const CROWDED_BYTES: u64 = 3 << 30;
/// From this size on, output is better written to a file than to the journal. The sizes of tails follow from it. In unit
/// tests it is small, so that the few lines of a simulated task are a flood.
pub(crate) const BULK_BYTES: usize = if cfg!(test) { 256 } else { 1 << 20 };
/// A tail below this is never worth a file.
const SMALL_TAIL_BYTES: usize = BULK_BYTES / 256;
/// A tail this large gets a file. So do smaller ones, largest first, while together they pass the budget.
const LARGE_TAIL_BYTES: usize = 4 * BULK_BYTES;
const TAILS_BUDGET: usize = 8 * BULK_BYTES;
/// Once the tails add up to more than this, workers are made to wait until files have been written.
const TAILS_LIMIT: usize = 32 * BULK_BYTES;

#[derive(Default)]
pub(crate) struct Output {
    pub(crate) parts: Vec<Part>,
    pub(super) tail: Tail,
}

/// Whole frames, in a file.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    /// The epoch of the master that wrote the file. Another master may have had the same frames in another order.
    pub(super) epoch: u32,
    pub(crate) range: Range<u64>,
}

/// Frames of one attempt that follow each other in its job's output.
pub(crate) struct Stretch {
    pub(crate) attempt: AttemptId,
    pub(crate) range: Range<u64>,
    /// What the attempt wrote, which is the length of the range without the frames' headers.
    pub(crate) bytes: u64,
}

pub(crate) enum Piece {
    Here(Bytes),
    InFile(String, Range<u64>),
}

/// What all jobs' output adds up to.
#[derive(Default)]
pub(crate) struct Totals {
    bytes: u64,
    /// The tails that are not small, ordered by size, and their sum.
    tails: BTreeSet<(usize, JobId)>,
    tail_bytes: usize,
}

impl Part {
    pub(crate) fn file(&self, job: JobId) -> String {
        format!("{job}-{}-{}", self.range.start, self.epoch)
    }
}

impl Output {
    pub(crate) fn len(&self) -> u64 {
        self.tail_start() + self.tail.len() as u64
    }

    pub(crate) fn tail_start(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.range.end)
    }

    pub(super) fn append(&mut self, frame: &Frame) {
        self.tail.append(frame);
    }

    /// The tail from `start` on, which must be where a frame begins. Each block has whole frames.
    pub(crate) fn blocks_from(&self, start: u64) -> Vec<Bytes> {
        self.tail.blocks_from(start.saturating_sub(self.tail_start()) as usize)
    }

    /// Describes the file that would hold all from `start` on.
    pub(crate) fn part_from(&self, start: u64, epoch: u32) -> Part {
        Part { epoch, range: start..self.len() }
    }

    /// The part may go on beyond the tail, with frames that have bypassed the journal.
    pub(super) fn archive(&mut self, part: Part) {
        if part.range.start == self.tail_start() && !part.range.is_empty() {
            self.tail.advance((part.range.end - part.range.start) as usize);
            self.parts.push(part);
        }
    }

    /// Where the file, or the block in memory, begins that has the byte before `position`. A frame begins there too.
    pub(crate) fn boundary_before(&self, position: u64) -> u64 {
        let in_tail = position.saturating_sub(self.tail_start() + 1) as usize;
        let part = self.parts.get(self.parts.partition_point(|part| part.range.end < position));
        part.map_or_else(|| self.tail_start() + self.tail.block_start(in_tail) as u64, |part| part.range.start)
    }

    /// Returns the start of a range, as far as it is in one file or in one block of the tail.
    pub(crate) fn read(&self, job: JobId, wanted: Range<u64>) -> Piece {
        let within = |held: Range<u64>| {
            let end = wanted.end.min(held.end);
            wanted.start.saturating_sub(held.start)..end.saturating_sub(held.start)
        };
        match self.parts.get(self.parts.partition_point(|part| part.range.end <= wanted.start)) {
            Some(part) => Piece::InFile(part.file(job), within(part.range.clone())),
            None => {
                let Range { start, end } = within(self.tail_start()..self.len());
                Piece::Here(self.tail.read(start as usize, end.saturating_sub(start) as usize))
            }
        }
    }
}

impl Totals {
    pub(crate) fn add(&mut self, job: JobId, output: &Output) {
        self.bytes += output.len();
        if output.tail.len() >= SMALL_TAIL_BYTES && self.tails.insert((output.tail.len(), job)) {
            self.tail_bytes += output.tail.len();
        }
    }

    pub(crate) fn remove(&mut self, job: JobId, output: &Output) {
        self.bytes -= output.len();
        if self.tails.remove(&(output.tail.len(), job)) {
            self.tail_bytes -= output.tail.len();
        }
    }

    pub(crate) fn has_room(&self, output: &Output, bytes: usize) -> bool {
        output.len() + bytes as u64 <= MAX_JOB_BYTES && self.bytes + bytes as u64 <= MAX_POOL_BYTES
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.bytes > CROWDED_BYTES
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.tail_bytes > TAILS_LIMIT
    }

    /// The jobs whose tails should get a file, the most pressing first.
    pub(crate) fn due(&self) -> impl Iterator<Item = JobId> {
        let mut left = self.tail_bytes;
        let is_due = move |(bytes, _): &&(usize, JobId)| {
            left -= bytes;
            *bytes >= LARGE_TAIL_BYTES || left + bytes > TAILS_BUDGET
        };
        self.tails.iter().rev().take_while(is_due).map(|(_, job)| *job)
    }
}
