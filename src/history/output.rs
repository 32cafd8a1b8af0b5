//! A job's output: one stream of frames. Its newest bytes are in memory and in the journal. Once there
//! are many, they move to a file of their own in staging.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::{Bytes, BytesMut};

use crate::model::{Frame, JobId};

pub(crate) const MAX_ATTEMPT_BYTES: u64 = 256 << 20;
const MAX_JOB_BYTES: u64 = 1 << 30;
const MAX_POOL_BYTES: u64 = 4 << 30;
/// Past this, ended jobs are forgotten to leave room for running ones.
const CROWDED_BYTES: u64 = 3 << 30;
/// A tail below this is never worth a file.
const SMALL_TAIL_BYTES: usize = 4 << 10;
/// A tail this large gets a file. So do smaller ones, largest first, while together they pass the budget.
const LARGE_TAIL_BYTES: usize = 4 << 20;
const TAILS_BUDGET: usize = 8 << 20;
/// Once the tails add up to more than this, workers are made to wait until files have been written.
const TAILS_LIMIT: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Output {
    pub(crate) parts: Vec<Part>,
    pub(super) tail: BytesMut,
}

/// Whole frames, in a file.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    /// The epoch of the master that wrote the file. Another master may have had the same frames in another order.
    pub(super) epoch: u32,
    pub(super) range: Range<u64>,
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

    fn tail_start(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.range.end)
    }

    pub(super) fn append(&mut self, frame: &Frame) {
        frame.append_to(&mut self.tail);
    }

    pub(crate) fn tail_as_part(&self, epoch: u32) -> (Part, Bytes) {
        (Part { epoch, range: self.tail_start()..self.len() }, Bytes::copy_from_slice(&self.tail))
    }

    pub(crate) fn archive(&mut self, part: Part) {
        let moved = part.range.end.checked_sub(self.tail_start()).filter(|_| part.range.start == self.tail_start());
        if let Some(rest) = moved.and_then(|moved| self.tail.get(moved as usize..)) {
            self.tail = rest.into();
            self.parts.push(part);
        }
    }

    /// Where the file, or the part in memory, begins that has the byte before `position`. A frame begins there too.
    pub(crate) fn boundary_before(&self, position: u64) -> u64 {
        let part = self.parts.get(self.parts.partition_point(|part| part.range.end < position));
        part.map_or(self.tail_start(), |part| part.range.start)
    }

    /// Returns the start of a range, as far as it is in one file or in memory.
    pub(crate) fn read(&self, job: JobId, wanted: Range<u64>) -> Piece {
        let within = |held: Range<u64>| {
            let end = wanted.end.min(held.end);
            wanted.start.saturating_sub(held.start)..end.saturating_sub(held.start)
        };
        match self.parts.get(self.parts.partition_point(|part| part.range.end <= wanted.start)) {
            Some(part) => Piece::InFile(part.file(job), within(part.range.clone())),
            None => {
                let Range { start, end } = within(self.tail_start()..self.len());
                Piece::Here(Bytes::copy_from_slice(self.tail.get(start as usize..end as usize).unwrap_or_default()))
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
        let is_due = |(bytes, _): &&(usize, JobId)| *bytes >= LARGE_TAIL_BYTES || self.tail_bytes > TAILS_BUDGET;
        self.tails.iter().rev().take_while(is_due).map(|(_, job)| *job)
    }
}
