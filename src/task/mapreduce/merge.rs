//! Sorted runs of lines in one file, and merging them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::sort::key_of;

/// The most runs that are merged at once. Their buffers take 4 MiB.
const MAX_RUNS: usize = 64;
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Runs {
    pub(super) file: File,
    /// Where in the file each reducer's runs are, oldest first.
    pub(super) by_reducer: Vec<Vec<Range<u64>>>,
}

struct Section<'a>(&'a File, Range<u64>);

/// A run's next line. Heads are ordered by key, and then by run.
struct Head {
    line: Vec<u8>,
    key_bytes: usize,
    run: usize,
}

impl Runs {
    pub(super) fn new(file: File, reducers: usize) -> Self {
        Self { file, by_reducer: vec![Vec::new(); reducers] }
    }

    pub(super) fn add(
        &mut self,
        reducer: usize,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let run = append(&self.file, write)?;
        self.by_reducer[reducer].push(run);
        Ok(())
    }

    pub(super) fn merge(&mut self, reducer: usize, output: &mut dyn Write) -> io::Result<()> {
        let mut runs = std::mem::take(&mut self.by_reducer[reducer]);
        while runs.len() > MAX_RUNS {
            let merged = runs.chunks(MAX_RUNS).map(|some| append(&self.file, |run| merge(&self.file, some, run)));
            runs = merged.collect::<io::Result<_>>()?;
        }
        merge(&self.file, &runs, output)
    }
}

fn append(mut file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Range<u64>> {
    let (start, mut output) = (file.stream_position()?, BufWriter::with_capacity(BUFFER_BYTES, file));
    write(&mut output)?;
    Ok(start..output.stream_position()?)
}

fn merge(file: &File, runs: &[Range<u64>], output: &mut dyn Write) -> io::Result<()> {
    let mut readers =
        Vec::from_iter(runs.iter().map(|run| BufReader::with_capacity(BUFFER_BYTES, Section(file, run.clone()))));
    let mut heads = BinaryHeap::new();
    for (run, reader) in readers.iter_mut().enumerate() {
        let mut head = Head { line: Vec::new(), key_bytes: 0, run };
        heads.extend(head.advance(reader)?.then_some(Reverse(head)));
    }
    while let Some(mut least) = heads.peek_mut() {
        let Reverse(head) = &mut *least;
        output.write_all(&head.line)?;
        if !head.advance(&mut readers[head.run])? {
            PeekMut::pop(least);
        }
    }
    Ok(())
}

impl Head {
    /// False at the end of the run.
    fn advance(&mut self, reader: &mut impl BufRead) -> io::Result<bool> {
        self.line.clear();
        reader.read_until(b'\n', &mut self.line)?;
        self.key_bytes = key_of(&self.line).len();
        Ok(!self.line.is_empty())
    }
}

impl Ord for Head {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (&self.line[..self.key_bytes], self.run).cmp(&(&other.line[..other.key_bytes], other.run))
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.1.end - self.1.start).min(buffer.len() as u64);
        self.0.read_exact_at(&mut buffer[..wanted as usize], self.1.start)?;
        self.1.start += wanted;
        Ok(wanted as usize)
    }
}
