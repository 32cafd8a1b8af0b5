//! The helper that a slot runs for a task that needs more than its command: to fetch its files first, or
//! in the command's place, to feed it input and upload its output.
//!
//! As a process in the task's group, it is stopped, timed and measured like any part of the task. Its
//! standard input is a file that holds a [`Brief`], which it replaces with an [`Account`].

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::program::{Program, Setback};
use super::transfer::Transfers;
use super::{fetch, mapreduce};
use crate::model::{Codec, Split};
use crate::process::tree;
use crate::wire::{self, Account, Brief, Outcome, Work};

/// This folder is inside the task's folder.
const OUTPUT_FOLDER: &str = ".mitten-output";
const INPUTS_FILE: &str = ".mitten-inputs";

/// `errand` is `fetch` or `run`.
pub(crate) fn main(errand: &str, worker_folder: &Path) -> io::Result<()> {
    let (mut file, mut bytes) = (File::from(io::stdin().as_fd().try_clone_to_owned()?), Vec::new());
    file.read_to_end(&mut bytes)?;
    let brief: Brief = wire::decode(&bytes)?;
    let (transfers, mut account) = (Transfers::new(wire::decode(&brief.systems)?)?, Account::default());
    let outcome = match errand {
        "fetch" => fetch::fill(&transfers, &brief, worker_folder).map_err(Setback::from),
        _ => run(&transfers, &brief, worker_folder, &mut account),
    };
    account.outcome = Some(outcome.map_or_else(|Setback(outcome)| outcome, |()| Outcome::Exited(0)));
    file.set_len(0)?;
    file.write_all_at(&wire::encode(&account)?, 0)
}

fn run(transfers: &Transfers, brief: &Brief, worker_folder: &Path, account: &mut Account) -> Result<(), Setback> {
    // The command has its grace after SIGTERM only if this process lives as long.
    signal_hook::flag::register(
        signal_hook::consts::SIGTERM,
        std::sync::Arc::<std::sync::atomic::AtomicBool>::default(),
    )?;
    let output: PathBuf = std::env::current_dir()?.join(OUTPUT_FOLDER);
    if brief.output.is_some() {
        std::fs::create_dir(&output)?;
    }
    let output_variable = brief.output.as_ref().map(|_| ("MITTEN_OUTPUT", &output));
    match &brief.work {
        Work::Command(argv) => {
            let input = input_variable(&brief.splits)?;
            let argv = Vec::from_iter(argv.iter().map(String::as_str));
            Program::start(&argv, |command| command.envs(output_variable).envs(input.clone()))?.finish(
                |stdin, ended| {
                    let mut is_line_open = false;
                    for Split { location, .. } in &brief.splits {
                        if is_line_open {
                            stdin.write_all(b"\n")?;
                        }
                        let mut file =
                            Watched { target: &mut *stdin, is_text: Codec::of_name(location) == Ok(None), last: b'\n' };
                        // The file may have been mended since it was planned, as before a retry.
                        transfers.copy(location, transfers.status(location, ended)?.bytes, &mut file, ended)?;
                        is_line_open = file.is_text && file.last != b'\n';
                    }
                    Ok(())
                },
            )?;
        }
        Work::MapReduce(task) => {
            mapreduce::run(task, transfers, &brief.splits, (worker_folder, &output), &mut account.counters)?
        }
    }
    // What the programs have left running must not change the files while they are uploaded. It is all below the slot,
    // which leads this session.
    let slot = nix::unistd::getsid(None).map_err(io::Error::from)?;
    tree::kill_until_gone(|| tree::descendants(slot));
    if let Some(folder) = &brief.output {
        account.uploaded = transfers.upload(&output, folder, (brief.job, brief.attempt))?;
    }
    Ok(())
}

/// The variable has the location of a task's one file or, for a batch, the path of a list of their locations.
fn input_variable(splits: &[Split]) -> io::Result<Option<(&'static str, String)>> {
    let Some(Split { batch: Some(_), .. }) = splits.first() else {
        return Ok(splits.first().map(|split| ("MITTEN_INPUT", split.location.clone())));
    };
    let list = std::env::current_dir()?.join(INPUTS_FILE);
    std::fs::write(&list, String::from_iter(splits.iter().flat_map(|split| [&split.location, "\n"])))?;
    Ok(Some(("MITTEN_INPUTS", list.display().to_string())))
}

/// Tells whether a file is text whose last line has no end, which the next file's first line would join.
struct Watched<'a> {
    target: &'a mut dyn Write,
    is_text: bool,
    last: u8,
}

impl Write for Watched<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = &bytes[..self.target.write(bytes)?];
        self.is_text = self.is_text && memchr::memchr(0, written).is_none();
        self.last = written.last().copied().unwrap_or(self.last);
        Ok(written.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.target.flush()
    }
}
