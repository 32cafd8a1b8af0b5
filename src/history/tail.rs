//! The newest bytes of a job's output, which are in memory. They are kept in blocks of whole frames, so that a flood's
//! many megabytes are filed and dropped without being copied.

use bytes::{Bytes, BytesMut};

use super::output::BULK_BYTES;
use crate::model::Frame;

const BLOCK_BYTES: usize = BULK_BYTES / 4;

#[derive(Default)]
pub(super) struct Tail {
    full: Vec<Bytes>,
    /// The bytes in the full blocks.
    full_bytes: usize,
    open: BytesMut,
}

impl From<Bytes> for Tail {
    fn from(bytes: Bytes) -> Self {
        Self { open: bytes.into(), ..Self::default() }
    }
}

impl Tail {
    pub(super) fn len(&self) -> usize {
        self.full_bytes + self.open.len()
    }

    pub(super) fn append(&mut self, frame: &Frame) {
        frame.append_to(&mut self.open);
        if self.open.len() >= BLOCK_BYTES {
            self.full_bytes += self.open.len();
            self.full.push(std::mem::take(&mut self.open).freeze());
        }
    }

    /// Where the block begins that has the byte at `position`.
    pub(super) fn block_start(&self, position: usize) -> usize {
        self.find(position).0
    }

    /// Returns up to `length` bytes from `start`, as far as they are in one block. They are a copy, since a slow reader
    /// would otherwise keep the whole block in memory.
    pub(super) fn read(&self, start: usize, length: usize) -> Bytes {
        let (block_start, block) = self.find(start);
        let bytes = block.get(start - block_start..).unwrap_or_default();
        Bytes::copy_from_slice(&bytes[..length.min(bytes.len())])
    }

    /// Returns all the bytes from `start` on, block by block. Only the first block and the open one are copied.
    pub(super) fn blocks_from(&self, start: usize) -> Vec<Bytes> {
        let (mut blocks, mut position) = (vec![self.read(start, usize::MAX)], 0);
        for block in &self.full {
            if position > start {
                blocks.push(block.clone());
            }
            position += block.len();
        }
        if position > start {
            blocks.push(Bytes::copy_from_slice(&self.open));
        }
        blocks
    }

    /// Drops the first `count` bytes, or all if there are fewer.
    pub(super) fn advance(&mut self, count: usize) {
        let mut rest = self.blocks_from(count);
        let open = rest.pop().unwrap_or_default().into();
        *self = Self { full_bytes: rest.iter().map(Bytes::len).sum(), full: rest, open };
    }

    /// The block that has the byte at `position`, or else the open one, after the position of its start.
    fn find(&self, position: usize) -> (usize, &[u8]) {
        let mut start = 0;
        for block in &self.full {
            if position < start + block.len() {
                return (start, block);
            }
            start += block.len();
        }
        (start, &self.open)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Stream, TaskId};

    #[test]
    fn it_holds_what_one_buffer_would_in_blocks_of_whole_frames() {
        let (mut rng, mut tail, mut whole) = (fastrand::Rng::with_seed(1), Tail::default(), BytesMut::new());
        let mut lengths = Vec::new();
        for number in 0..500 {
            let bytes = vec![number as u8; rng.usize(..BLOCK_BYTES)].into();
            let frame = Frame { stream: Some(Stream::Stdout), task: TaskId(number), attempt: 1, bytes };
            tail.append(&frame);
            frame.append_to(&mut whole);
            lengths.push(Frame::HEADER_BYTES + frame.bytes.len());

            let count = rng.usize(..=lengths.len());
            let start = lengths[..count].iter().sum();
            let blocks = tail.blocks_from(start);
            assert_eq!((blocks.concat(), tail.len()), (whole[start..].to_vec(), whole.len()));
            for mut block in blocks {
                while !block.is_empty() {
                    Frame::decode(&mut block).unwrap();
                }
            }
            if rng.u8(..10) == 0 {
                tail.advance(start);
                drop((whole.split_to(start), lengths.drain(..count)));
            }
        }
    }
}
