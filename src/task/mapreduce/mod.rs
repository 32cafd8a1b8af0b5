//! What the tasks of a MapReduce job do, by Hadoop Streaming's conventions.
//!
//! A map sorts its mapper's lines by reducer and key into *runs*, and leaves them on its worker. A
//! reducer's task fetches its runs from every such worker, and merges them.

mod compress;
mod keys;
mod lines;
mod merge;
mod reporter;
mod shuffle;
mod sort;
mod watchdog;

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::process::Stdio;

use tokio_util::sync::CancellationToken;

use self::keys::{Divider, Keying, Unkeyed};
use self::lines::Lines;
use self::merge::Runs;
use self::reporter::Counts;
use self::sort::Buffer;
use self::watchdog::{Watchdog, Watched};
use super::decompress::Decompressor;
use super::program::{Program, Setback};
use super::transfer::Transfers;
use super::{kept_files, kept_folder};
use crate::model::{Codec, Dialect, Role, Split};
use crate::wire::{self, Counter, MapReduceTask};

/// One part in this many of a task's booking is for sorting. The rest is for the user's programs.
const SORT_SHARE: u64 = 3;
const MAX_SORT_BYTES: u64 = 1 << 30;

/// One attempt at work.
struct Context<'a> {
    task: &'a MapReduceTask,
    transfers: &'a Transfers,
    output: &'a Path,
    dialect: Dialect,
    counts: Counts,
    watchdog: Watchdog,
}

/// The job's output files go in `output`.
pub(super) fn run(
    task: &MapReduceTask,
    transfers: &Transfers,
    splits: &[Split],
    (worker_folder, output): (&Path, &Path),
    counters: &mut Vec<Counter>,
) -> Result<(), Setback> {
    let (dialect, reducers) = (Dialect::read(&task.conf).map_err(io::Error::other)?, task.reducers);
    let context =
        Context { task, transfers, output, dialect, counts: Counts::default(), watchdog: Watchdog::default() };
    match task.role {
        _ if reducers == 0 => {
            (task.index..).zip(splits).try_for_each(|(index, split)| context.map_only(split, index))?
        }
        Role::Map => {
            let [file, index] = kept_files(worker_folder, task.job, task.attempt);
            fs::create_dir_all(kept_folder(worker_folder, task.job))?;
            let runs = context.map(splits, File::create_new(file)?)?;
            fs::write(index, wire::encode(&runs.by_reducer)?)?;
        }
        Role::Reduce => {
            let mut runs = Runs::new(tempfile::tempfile_in(".")?, 1);
            transfers.runtime.block_on(shuffle::fetch(task, &mut runs))?;
            context.reduce(&mut runs, 0, task.index)?;
        }
        Role::Uber | Role::Command | Role::Room => {
            let mut runs = context.map(splits, tempfile::tempfile_in(".")?)?;
            (0..reducers).try_for_each(|reducer| context.reduce(&mut runs, reducer as usize, reducer))?;
        }
    }
    *counters = context.counts.into_counters();
    Ok(())
}

/// A file that is not text fails the map that has its start, whatever its name.
fn lines_of<'a>(split: &Split, bytes: impl Read + 'a) -> io::Result<Lines<impl Read + 'a>> {
    let (mut bytes, range): (Box<dyn Read>, _) = match Codec::of_name(&split.location) {
        Ok(Some(codec)) => (Box::new(Decompressor::new(codec, BufReader::with_capacity(64 << 10, bytes))), 0..u64::MAX),
        _ => (Box::new(bytes), split.range.clone()),
    };
    let mut head = Vec::new();
    if range.start == 0 {
        (&mut bytes).take(Codec::HEAD_BYTES as u64).read_to_end(&mut head)?;
    }
    match Codec::why_not_text(&head) {
        Some(what) => Err(io::Error::other(format!("it is {what}, but {}", Codec::ADVICE))),
        None => Ok(Lines::of_split(io::Cursor::new(head).chain(bytes), range)),
    }
}

impl Context<'_> {
    fn map_only(&self, split: &Split, index: u32) -> Result<(), Setback> {
        let (divider, separator) = (Divider::new(&self.dialect.map_key), &self.dialect.output_separator);
        self.write_part(index, |part| {
            self.run_mapper(split, index, |lines| Ok(divider.rewrite(lines, separator, part)?))
        })
    }

    fn map(&self, splits: &[Split], file: File) -> Result<Runs, Setback> {
        let MapReduceTask { combiner, reducers, memory_mb, index, .. } = self.task;
        let Dialect { map_key, reduce_key, reduce_input_separator, .. } = &self.dialect;
        let bytes =
            (((memory_mb << 20) / SORT_SHARE).min(MAX_SORT_BYTES) / (1 + u64::from(combiner.is_some()))) as usize;
        let buffer = |end, separator| {
            Buffer::new(bytes, *reducers, self.has_records().then(|| Keying::new(&self.dialect, end, separator)))
        };
        // A combiner's keys are a reducer's, as in Hadoop. Unless that is set, they keep all of the mapper's fields.
        let keeps_keys = reduce_key.is_first_tab() && map_key.separator == *reduce_input_separator;
        let mut combined = buffer(if keeps_keys { map_key } else { reduce_key }, self.last_separator());
        let mut mapped =
            buffer(map_key, if combiner.is_some() { reduce_input_separator } else { self.last_separator() });
        let mut runs = Runs::new(file, *reducers as usize);
        let mut spill = |mapped: &mut Buffer<'_>| match combiner {
            // The combiner's output is sorted again, so it may come in any order, and with any keys.
            Some(combiner) if !mapped.is_empty() => {
                let take = |lines: &[u8]| combined.add_lines(lines, |full| Ok(full.spill(&mut runs)?));
                let feed = |stdin: &mut dyn Write, _: &_| self.as_lines(stdin, |stdin| mapped.drain_to(stdin));
                self.pipe(self.start(combiner, true, *index, None)?, feed, take)
            }
            _ => Ok(mapped.spill(&mut runs)?),
        };
        for (index, split) in (*index..).zip(splits) {
            self.run_mapper(split, index, |lines| mapped.add_lines(lines, &mut spill))?;
        }
        spill(&mut mapped)?;
        combined.spill(&mut runs)?;
        Ok(runs)
    }

    fn run_mapper(
        &self,
        split: &Split,
        index: u32,
        take: impl FnMut(&[u8]) -> Result<(), Setback> + Send,
    ) -> Result<(), Setback> {
        let feed = |stdin: &mut dyn Write, ended: &CancellationToken| {
            let unreadable = |error| io::Error::other(format!("{}: {error}", split.location));
            let bytes = self.transfers.reader(split, split.range.end + lines::LIKELY_OVERRUN, ended);
            let mut lines = lines_of(split, bytes).map_err(unreadable)?;
            while let Some(lines) = lines.next().map_err(unreadable)? {
                stdin.write_all(lines)?;
            }
            Ok(())
        };
        self.pipe(self.start(&self.task.mapper, true, index, Some(&split.location))?, feed, take)
    }

    /// `share` is the reducer's place in `runs`.
    fn reduce(&self, runs: &mut Runs, share: usize, index: u32) -> Result<(), Setback> {
        let mut merge = |output: &mut dyn Write| self.as_lines(output, |output| runs.merge(share, output));
        self.write_part(index, |part| match &self.task.reducer {
            Some(reducer) => {
                let (divider, separator) = (Divider::new(&self.dialect.reduce_key), &self.dialect.output_separator);
                let take = |lines: &[u8]| Ok(divider.rewrite(lines, separator, part)?);
                self.pipe(self.start(reducer, false, index, None)?, |stdin, _| merge(stdin), take)
            }
            None => Ok(merge(part)?),
        })
    }

    fn write_part(
        &self,
        index: u32,
        write: impl FnOnce(&mut BufWriter<File>) -> Result<(), Setback>,
    ) -> Result<(), Setback> {
        let path = self.output.join(format!("part-{index:05}"));
        let mut part = BufWriter::new(File::create(&path)?);
        write(&mut part)?;
        part.flush()?;
        Ok(self.dialect.codec.map_or(Ok(()), |codec| compress::compress(&path, codec))?)
    }

    /// What the sorted lines have after their keys.
    fn last_separator(&self) -> &str {
        if self.task.reducer.is_some() { &self.dialect.reduce_input_separator } else { &self.dialect.output_separator }
    }

    fn has_records(&self) -> bool {
        Keying::is_needed(&self.dialect, self.last_separator())
    }

    /// Turns the sorted records that `write` gives into lines, and sends those to `output`.
    fn as_lines(&self, output: &mut dyn Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        if self.has_records() { write(&mut Unkeyed::new(output)) } else { write(output) }
    }

    fn start(&self, script: &str, is_map: bool, index: u32, input: Option<&str>) -> Result<Program, Setback> {
        let own = [
            ("mapreduce_job_id", self.task.job.to_string()),
            ("mapreduce_job_reduces", self.task.reducers.to_string()),
            ("mapreduce_task_ismap", is_map.to_string()),
            ("mapreduce_task_partition", index.to_string()),
        ];
        let of_input = ["MITTEN_INPUT", "mapreduce_map_input_file", "map_input_file"].map(|name| Some(name).zip(input));
        Program::start(&["/bin/sh", "-c", script], |command| {
            command.envs(own.clone()).envs(of_input.into_iter().flatten()).stdout(Stdio::piped()).stderr(Stdio::piped())
        })
    }

    /// Runs a program between `feed` and `take`, which gets whole lines.
    fn pipe(
        &self,
        mut program: Program,
        feed: impl FnOnce(&mut dyn Write, &CancellationToken) -> io::Result<()>,
        mut take: impl FnMut(&[u8]) -> Result<(), Setback> + Send,
    ) -> Result<(), Setback> {
        let (stdout, stderr) = program.take_output()?;
        let (counts, watchdog) = (&self.counts, &self.watchdog);
        std::thread::scope(|scope| {
            let (_running, end) = std::sync::mpsc::channel();
            if let Some(patience) = self.dialect.patience {
                scope.spawn(move || watchdog.watch(patience, end));
            }
            scope.spawn(|| counts.sift(stderr, || watchdog.note_progress()));
            let taking = scope.spawn(move || {
                let mut lines = Lines::of_stream(Watched(watchdog, stdout));
                while let Some(lines) = lines.next()? {
                    take(lines)?;
                }
                Ok(())
            });
            let outcome = match self.dialect.patience {
                Some(_) => program.finish(|stdin, ended| feed(&mut Watched(watchdog, stdin), ended)),
                None => program.finish(feed),
            };
            // If the program's output could not be taken, that is why the program has failed.
            taking.join().unwrap_or_else(|_| Err(Setback::from(io::Error::other("its output could not be read"))))?;
            outcome
        })
    }
}
