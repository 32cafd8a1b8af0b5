//! Lines as Hadoop reads text: LF, CRLF and CR each end one, the last needs no ending, and a byte-order
//! mark is dropped. Otherwise they are bytes.

use std::io::{self, Read};
use std::ops::Range;

use memchr::{memchr, memchr2, memrchr2};

const READ_BYTES: usize = 256 << 10;
/// How far past its split a reader is likely to go, to end its last line.
pub(super) const LIKELY_OVERRUN: u64 = 16 << 10;

/// Gives many lines at a time, each ending in LF.
pub(super) struct Lines<R> {
    source: R,
    /// The bytes that have been read and not yet given out.
    unread: Vec<u8>,
    given: Vec<u8>,
    /// The position in the file at which `unread` starts.
    position: u64,
    /// A line that starts here is the last.
    last_start: u64,
    skips_a_line: bool,
    is_at_end: bool,
}

impl<R: Read> Lines<R> {
    pub(super) fn of_stream(source: R) -> Self {
        Self::of_split(source, 0..u64::MAX)
    }

    /// `source` starts where the split does. A split has the lines that start after its first byte, up to
    /// and including the next split's first byte. So every line is in one split, wherever they are cut.
    pub(super) fn of_split(source: R, split: Range<u64>) -> Self {
        let (position, last_start, skips_a_line) = (split.start, split.end, split.start > 0);
        Self { source, unread: Vec::new(), given: Vec::new(), position, last_start, skips_a_line, is_at_end: false }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<&[u8]>> {
        while self.position <= self.last_start {
            let whole = self.read_a_line()?;
            if whole == 0 {
                break;
            }
            let wanted = if self.skips_a_line { 0 } else { (self.last_start - self.position).min(whole as u64 - 1) };
            let length = self.end_of_line_at(wanted as usize).min(whole);
            let mut lines = &self.unread[..length];
            if self.position == 0 {
                lines = lines.strip_prefix(b"\xef\xbb\xbf").unwrap_or(lines);
            }
            self.given.clear();
            while let Some(place) = memchr(b'\r', lines) {
                self.given.extend_from_slice(&lines[..place]);
                self.given.push(b'\n');
                lines = lines[place + 1..].strip_prefix(b"\n").unwrap_or(&lines[place + 1..]);
            }
            self.given.extend_from_slice(lines);
            self.given.extend(lines.last().filter(|last| **last != b'\n').map(|_| b'\n'));
            self.unread.drain(..length);
            self.position += length as u64;
            if !std::mem::take(&mut self.skips_a_line) {
                return Ok(Some(&self.given));
            }
        }
        Ok(None)
    }

    /// Returns how many of the unread bytes are whole lines. A CR may be half of an ending until the
    /// next byte is known.
    fn read_a_line(&mut self) -> io::Result<usize> {
        let mut searched = 0;
        while !self.is_at_end {
            let known = self.unread.strip_suffix(b"\r").unwrap_or(&self.unread);
            if let Some(last) = memrchr2(b'\n', b'\r', &known[searched..]) {
                return Ok(searched + last + 1);
            }
            let length = self.unread.len();
            searched = known.len();
            self.unread.resize(length + READ_BYTES, 0);
            let read = self.source.read(&mut self.unread[length..]);
            self.unread.truncate(length + *read.as_ref().unwrap_or(&0));
            match read {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => self.is_at_end = read? == 0,
            }
        }
        Ok(self.unread.len())
    }

    /// The end of the line that has the byte at `place`.
    fn end_of_line_at(&self, place: usize) -> usize {
        let ending = memchr2(b'\n', b'\r', &self.unread[place..]).map(|ending| place + ending);
        ending.map_or(self.unread.len(), |at| at + if self.unread[at..].starts_with(b"\r\n") { 2 } else { 1 })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::fuzz::seeded;

    /// Gives a few bytes at a time, so many in turn.
    struct Trickle<'a>(&'a [u8], Vec<usize>);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.1.rotate_left(1);
            self.0.read(&mut buffer[..self.1[0]])
        }
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn every_line_is_in_one_split_wherever_the_file_is_cut(
            mark in select(vec![&b""[..], b"\xef\xbb\xbf"]),
            text in vec(select(&b"ab\xff\r\n\n"[..]), 0..24),
            size in 1..9usize,
            reads in vec(1..9usize, 1..8),
        ) {
            check_splits(mark, &text, size, &reads);
        }
    }

    fn check_splits(mark: &[u8], text: &[u8], size: usize, reads: &[usize]) {
        let mut expected = Vec::from_iter(text.iter().enumerate().filter_map(|(place, byte)| match byte {
            b'\r' if text.get(place + 1) == Some(&b'\n') => None,
            b'\r' => Some(b'\n'),
            other => Some(*other),
        }));
        expected.extend(expected.last().filter(|last| **last != b'\n').map(|_| b'\n'));
        let (file, mut read) = ([mark, text].concat(), Vec::new());
        for start in (0..file.len()).step_by(size) {
            let split = start as u64..file.len().min(start + size) as u64;
            let mut lines = Lines::of_split(Trickle(&file[start..], reads.into()), split);
            while let Some(lines) = lines.next().unwrap() {
                read.extend_from_slice(lines);
            }
        }
        assert_eq!(read, expected);
    }
}
