//! Sorting a mapper's lines by reducer and key, in a bounded buffer.

use std::io::{self, Write};

use memchr::{memchr, memchr_iter};

use super::keys::Keying;
use super::merge::Runs;
use crate::task::program::Setback;

pub(super) struct Buffer<'a> {
    /// Lines, each with a tab after its key and ending in LF.
    bytes: Vec<u8>,
    lines: Vec<Line>,
    limit: usize,
    reducers: u32,
    /// If this is set, the lines are kept as records.
    keying: Option<Keying<'a>>,
}

#[derive(Clone, Copy)]
struct Line {
    reducer: u32,
    /// The key's first eight bytes, which mostly decide without a look at the rest.
    head: u64,
    start: u32,
    key_bytes: u32,
    bytes: u32,
}

/// All of a line up to its first tab, or to its end.
pub(super) fn key_of(line: &[u8]) -> &[u8] {
    &line[..memchr(b'\t', line).unwrap_or(line.len().saturating_sub(1))]
}

/// As Hadoop's `HashPartitioner` does with `Text`, so that a key ends up in the same `part` file.
pub(super) fn reducer_of(key: &[u8], reducers: u32) -> u32 {
    (hash_from(1, key) & i32::MAX).cast_unsigned() % reducers
}

pub(super) fn hash_from(start: i32, bytes: &[u8]) -> i32 {
    bytes.iter().fold(start, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.cast_signed().into()))
}

impl<'a> Buffer<'a> {
    pub(super) fn new(limit: usize, reducers: u32, keying: Option<Keying<'a>>) -> Self {
        Self { bytes: Vec::new(), lines: Vec::new(), limit, reducers, keying }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// `make_room` must empty the sorter.
    pub(super) fn add_lines(
        &mut self,
        lines: &[u8],
        mut make_room: impl FnMut(&mut Self) -> Result<(), Setback>,
    ) -> Result<(), Setback> {
        let mut start = 0;
        for end in memchr_iter(b'\n', lines) {
            let line = &lines[std::mem::replace(&mut start, end + 1)..=end];
            if self.bytes.len() + line.len() + self.lines.len() * size_of::<Line>() > self.limit && !self.is_empty() {
                make_room(self)?;
            }
            let (start, mut head) = (self.bytes.len(), [0; 8]);
            let (key, reducer) = match &mut self.keying {
                Some(keying) => {
                    let reducer = keying.add_record(&line[..line.len() - 1], self.reducers, &mut self.bytes);
                    (key_of(&self.bytes[start..]), reducer)
                }
                None => {
                    let key = key_of(line);
                    self.bytes.extend_from_slice(key);
                    self.bytes.extend_from_slice(if key.len() + 1 == line.len() {
                        b"\t\n"
                    } else {
                        &line[key.len()..]
                    });
                    (key, if self.reducers == 1 { 0 } else { reducer_of(key, self.reducers) })
                }
            };
            head[..key.len().min(8)].copy_from_slice(&key[..key.len().min(8)]);
            let end = u32::try_from(self.bytes.len()).map_err(|_| io::Error::other("a line is over 3 GiB long"))?;
            self.lines.push(Line {
                reducer,
                head: u64::from_be_bytes(head),
                start: start as u32,
                key_bytes: key.len() as u32,
                bytes: end - start as u32,
            });
        }
        Ok(())
    }

    /// Empties the sorter into one more run for each reducer that has lines.
    pub(super) fn spill(&mut self, runs: &mut Runs) -> io::Result<()> {
        self.sort();
        for share in self.lines.chunk_by(|one, other| one.reducer == other.reducer) {
            runs.add(share[0].reducer as usize, |run| self.write(share, run))?;
        }
        self.clear();
        Ok(())
    }

    /// Empties the sorter, with the lines of each key together.
    pub(super) fn drain_to(&mut self, output: &mut dyn Write) -> io::Result<()> {
        self.sort();
        let outcome = self.write(&self.lines, output);
        self.clear();
        outcome
    }

    /// Lines with the same key stay in their order.
    fn sort(&mut self) {
        let key = |line: &Line| &self.bytes[line.start as usize..][..line.key_bytes as usize];
        self.lines.sort_unstable_by(|one, other| {
            let rest = || match one.key_bytes.max(other.key_bytes) {
                ..=8 => one.key_bytes.cmp(&other.key_bytes),
                _ => key(one).cmp(key(other)),
            };
            (one.reducer, one.head).cmp(&(other.reducer, other.head)).then_with(rest).then(one.start.cmp(&other.start))
        });
    }

    fn write(&self, lines: &[Line], output: &mut dyn Write) -> io::Result<()> {
        lines.iter().try_for_each(|line| output.write_all(&self.bytes[line.start as usize..][..line.bytes as usize]))
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.lines.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::fuzz::seeded;

    #[test]
    fn a_key_goes_to_the_reducer_that_hadoop_gives_it() {
        // `new Text(key).hashCode()` is 31^n plus the signed bytes, each times its own power of 31.
        assert_eq!([&b""[..], b"a", b"ab", b"\xff"].map(|key| reducer_of(key, 100_000)), [1, 128, 4066, 30]);
    }

    proptest! {
        #![proptest_config(seeded(3))]

        #[test]
        fn spilled_and_merged_lines_are_a_stable_sort_of_each_reducers_share(
            keys in vec(vec(select(&b"\0aa\xff"[..]), 0..11), 5000),
        ) {
            check_sorting(keys);
        }
    }

    fn check_sorting(keys: Vec<Vec<u8>>) {
        let lines = Vec::from_iter(
            keys.into_iter().zip(0..).map(|(key, number)| [key, format!("\t{number}\tx\n").into()].concat()),
        );
        let (mut buffer, mut runs) = (Buffer::new(600, 3, None), Runs::new(tempfile::tempfile().unwrap(), 3));
        buffer.add_lines(&lines.concat(), |full| Ok(full.spill(&mut runs)?)).unwrap();
        buffer.spill(&mut runs).unwrap();
        for reducer in 0..3 {
            assert!(runs.by_reducer[reducer].len() > 200, "so many need more than one pass");
            let mut expected =
                Vec::from_iter(lines.iter().filter(|line| reducer_of(key_of(line), 3) == reducer as u32).cloned());
            expected.sort_by(|one, other| key_of(one).cmp(key_of(other)));
            let mut merged = Vec::new();
            runs.merge(reducer, &mut merged).unwrap();
            assert!(merged == expected.concat());
        }
    }
}
