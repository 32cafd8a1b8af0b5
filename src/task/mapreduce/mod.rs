//! What the tasks of a MapReduce job do, by Hadoop Streaming's conventions.
//!
//! A map sorts its mapper's lines by reducer and key into *runs*, and leaves them on its worker. A
//! reducer's task fetches its runs from every such worker, and merges them.

mod lines;
mod merge;
mod reporter;
mod shuffle;
mod sort;

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::process::Stdio;

use tokio_util::sync::CancellationToken;

use self::lines::Lines;
use self::merge::Runs;
use self::reporter::Counts;
use self::sort::Buffer;
use super::decompress::Decompressor;
use super::program::{Program, Setback};
use super::transfer::Transfers;
use super::{kept_files, kept_folder};
use crate::model::{Codec, Role, Split};
use crate::wire::{self, Counter, MapReduceTask};

/// Of a task's booking, for sorting. The rest is for the user's programs.
const SORT_SHARE: u64 = 3;
const MAX_SORT_BYTES: u64 = 1 << 30;

/// One attempt at work.
struct Context<'a> {
    task: &'a MapReduceTask,
    transfers: &'a Transfers,
    output: &'a Path,
    counts: Counts,
}

/// The job's output files go in `output`.
pub(super) fn run(
    task: &MapReduceTask,
    transfers: &Transfers,
    splits: &[Split],
    (worker_folder, output): (&Path, &Path),
    counters: &mut Vec<Counter>,
) -> Result<(), Setback> {
    let context = Context { task, transfers, output, counts: Counts::default() };
    let reducers = task.steps.reducer_count();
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
        let mut part = self.part_file(index)?;
        self.run_mapper(split, index, |lines| Ok(part.write_all(lines)?))?;
        Ok(part.flush()?)
    }

    fn map(&self, splits: &[Split], file: File) -> Result<Runs, Setback> {
        let MapReduceTask { steps, memory_mb, index, .. } = self.task;
        let (reducers, buffers) = (steps.reducer_count(), 1 + u64::from(steps.combiner.is_some()));
        let bytes = (((memory_mb << 20) / SORT_SHARE).min(MAX_SORT_BYTES) / buffers) as usize;
        let (mut mapped, mut combined) = (Buffer::new(bytes, reducers), Buffer::new(bytes, reducers));
        let mut runs = Runs::new(file, reducers as usize);
        let mut spill = |mapped: &mut Buffer| match &steps.combiner {
            // Its output is sorted again, so it may come in any order, and with any keys.
            Some(combiner) if !mapped.is_empty() => {
                let take = |lines: &[u8]| combined.add_lines(lines, |full| Ok(full.spill(&mut runs)?));
                self.pipe(self.start(combiner, true, *index, None)?, |stdin, _| mapped.drain_to(stdin), take)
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
        self.pipe(self.start(&self.task.steps.mapper, true, index, Some(&split.location))?, feed, take)
    }

    /// `share` is the reducer's place in `runs`.
    fn reduce(&self, runs: &mut Runs, share: usize, index: u32) -> Result<(), Setback> {
        let mut part = self.part_file(index)?;
        match &self.task.steps.reducer {
            Some(reducer) => {
                let program = self.start(reducer, false, index, None)?;
                self.pipe(program, |stdin, _| runs.merge(share, stdin), |lines| Ok(part.write_all(lines)?))?;
            }
            None => runs.merge(share, &mut part)?,
        }
        Ok(part.flush()?)
    }

    fn part_file(&self, index: u32) -> io::Result<BufWriter<File>> {
        File::create(self.output.join(format!("part-{index:05}"))).map(BufWriter::new)
    }

    fn start(&self, script: &str, is_map: bool, index: u32, input: Option<&str>) -> Result<Program, Setback> {
        let own = [
            ("mapreduce_job_id", self.task.job.to_string()),
            ("mapreduce_job_reduces", self.task.steps.reducer_count().to_string()),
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
        let counts = &self.counts;
        std::thread::scope(|scope| {
            scope.spawn(|| counts.sift(stderr));
            let taking = scope.spawn(move || {
                let mut lines = Lines::of_stream(stdout);
                while let Some(lines) = lines.next()? {
                    take(lines)?;
                }
                Ok(())
            });
            let outcome = program.finish(feed);
            // If its output could not be taken, that is why the program has failed.
            taking.join().unwrap_or_else(|_| Err(Setback::from(io::Error::other("its output could not be read"))))?;
            outcome
        })
    }
}
