//! A job's output as one stream of frames, the same in staging and on the way to `mitten run`.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::{Stream, TaskId};

/// On a reply with one attempt's output, the header that has its number. It is only for the CLI.
pub(crate) const ATTEMPT_HEADER: &str = "mitten-internal-attempt";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    /// `None` on the last frame that a client gets, which holds the ended job as JSON.
    pub(crate) stream: Option<Stream>,
    pub(crate) task: TaskId,
    /// The attempt's number within its task.
    pub(crate) attempt: u32,
    /// Empty only in a speculative stage, where such a frame ends each attempt: on stderr if another attempt
    /// made it needless, else on stdout.
    pub(crate) bytes: Bytes,
}

impl Frame {
    pub(crate) const HEADER_BYTES: usize = 13;

    pub(crate) fn append_to(&self, encoded: &mut BytesMut) {
        encoded.reserve(Self::HEADER_BYTES + self.bytes.len());
        encoded.put_u8(self.stream.map_or(0, |stream| stream as u8 + 1));
        for number in [self.task.0, self.attempt, self.bytes.len() as u32] {
            encoded.put_u32(number);
        }
        encoded.put_slice(&self.bytes);
    }

    /// Takes one frame off the front, unless only a part of it is there.
    pub(crate) fn decode(input: &mut (impl Buf + AsRef<[u8]>)) -> Option<Self> {
        let mut header = input.as_ref().get(..Self::HEADER_BYTES)?;
        let stream = [None, Some(Stream::Stdout), Some(Stream::Stderr)].get(usize::from(header.get_u8())).copied()?;
        let (task, attempt, length) = (TaskId(header.get_u32()), header.get_u32(), header.get_u32() as usize);
        (input.remaining() >= Self::HEADER_BYTES + length).then(|| {
            input.advance(Self::HEADER_BYTES);
            Self { stream, task, attempt, bytes: input.copy_to_bytes(length) }
        })
    }
}
