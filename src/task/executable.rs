//! Starting a user's program as a shell would, and saying why one that is there cannot run.
//!
//! None of this is looked at until the kernel has refused the program, or a shell has exited with 126 or 127.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{AccessFlags, access};

use crate::wire::Outcome;

/// Enough for a `#!` line, and for the name of a binary's loader.
const HEAD_BYTES: u64 = 2048;
/// The first so many words of a shell command are checked as programs.
const MAX_WORDS: usize = 64;

/// Where a task's programs are looked for.
pub(crate) struct Search<'a> {
    pub(crate) folder: &'a Path,
    /// The task's `PATH`.
    pub(crate) path: &'a OsStr,
}

impl Search<'_> {
    /// For a program that did not start. If it is a script with no `#!` line, this returns the shell that runs it, to
    /// which its arguments are to be added.
    pub(crate) fn second_try(&self, program: &OsStr, error: &io::Error) -> Result<Command, Outcome> {
        let (name, file) = (format!("{:.500}", program.to_string_lossy()), self.find(program));
        let (fault, is_absent) =
            (file.as_deref().and_then(|file| self.fault_of(file)), error.kind() == io::ErrorKind::NotFound);
        let cause = match (fault, file) {
            (Some(fault), _) => format!("the program {name:?} cannot be run: {fault}"),
            (None, Some(script)) if error.raw_os_error() == Some(libc::ENOEXEC) => {
                let mut shell = Command::new("/bin/sh");
                shell.arg(script);
                return Ok(shell);
            }
            (None, None) if is_absent => format!("the program {name:?} was not found"),
            (None, _) => format!("the program {name:?} cannot be run: {error}"),
        };
        Err(Outcome::NotStarted { exit_code: if is_absent { 127 } else { 126 }, cause })
    }

    /// A line for the stderr of a command that has ended so. A shell, or `env` in a `#!` line, says only "not found".
    pub(crate) fn remark<'w>(&self, outcome: &Outcome, argv: impl IntoIterator<Item = &'w str>) -> Option<String> {
        if !matches!(outcome, Outcome::Exited(126 | 127)) {
            return None;
        }
        let argv = Vec::from_iter(argv);
        let script = argv.iter().position(|word| *word == "-c").and_then(|flag| argv.get(flag + 1));
        let commands = script.into_iter().flat_map(|script| script.split([';', '|', '&', '(', '\n']));
        let programs = commands.filter_map(|command| {
            shlex::Shlex::new(command).find(|word| !word.contains('=') && !["exec", "env", "time"].contains(&&**word))
        });
        let mut programs = argv.first().map(|first| (*first).to_owned()).into_iter().chain(programs).take(MAX_WORDS);
        programs.find_map(|program| {
            let fault = self.fault_of(&self.find(program.as_ref())?)?;
            Some(format!("mitten: the program {program:?} cannot be run: {fault}\n"))
        })
    }

    /// Returns the first match that can be run, or else the first that exists.
    fn find(&self, program: &OsStr) -> Option<PathBuf> {
        let places = match program.as_bytes().contains(&b'/') {
            true => vec![PathBuf::new()],
            false => std::env::split_paths(self.path).collect(),
        };
        let candidates = places.iter().map(|place| self.folder.join(place).join(program));
        candidates.filter(|file| file.symlink_metadata().is_ok()).min_by_key(|file| !file.is_file() || !may_run(file))
    }

    fn fault_of(&self, file: &Path) -> Option<String> {
        if !file.exists() {
            let mut targets = std::iter::successors(Some(file.to_owned()), |link| {
                Some(link.parent()?.join(fs::read_link(link).ok()?))
            });
            let target = targets.by_ref().take(40).last()?;
            let shown = target.strip_prefix(self.folder).unwrap_or(&target);
            return Some(format!("it is a link to {shown:?}, which this node does not have"));
        } else if !file.is_file() {
            return Some(if file.is_dir() { "it is a folder" } else { "it is not a file" }.into());
        } else if !may_run(file) {
            return Some("it has no run bit: chmod +x it, before it is packed if it is in an archive".into());
        }
        let mut head = Vec::new();
        File::open(file).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
        if head.starts_with(b"\x7fELF") { binary_fault(&head) } else { self.script_fault(&head) }
    }

    fn script_fault(&self, head: &[u8]) -> Option<String> {
        let line = head.split(|byte| *byte == b'\n').next()?;
        let fault = if encoding_rs::Encoding::for_bom(head).is_some() {
            "it starts with a byte-order mark: save it as UTF-8 without one"
        } else if line.contains(&0) {
            "it is neither a script nor a program for Linux"
        } else if line.contains(&b'\r') {
            "it has Windows line ends (CRLF): save it with LF, or run dos2unix on it"
        } else {
            let line = String::from_utf8_lossy(line.strip_prefix(b"#!")?);
            let mut words = line.split_whitespace();
            let first = words.next()?;
            let named =
                words.find(|word| !word.starts_with('-') && !word.contains('=')).filter(|_| first.ends_with("/env"));
            let is_missing = |program: &&str| !self.find(program.as_ref()).is_some_and(|file| file.exists());
            let missing = [first].into_iter().chain(named).find(is_missing)?;
            return Some(format!("its #! line names the interpreter {missing:?}, which this node does not have"));
        };
        Some(fault.into())
    }
}

/// The loader's path is the first in an ELF file, just after its headers.
fn binary_fault(head: &[u8]) -> Option<String> {
    const MACHINE: std::ops::Range<usize> = 18..20;
    let mut own = [0; MACHINE.end];
    File::open(crate::process::THIS_PROGRAM).ok()?.read_exact(&mut own).ok()?;
    if head.get(MACHINE) != own.get(MACHINE) {
        return Some(format!("it was built for another processor than this node's {}", std::env::consts::ARCH));
    }
    let mut texts = head.split(|byte| *byte == 0).filter_map(|text| str::from_utf8(text).ok());
    let loader = texts.find(|text| text.starts_with('/') && text.contains("ld"))?;
    (!Path::new(loader).exists()).then(|| format!("it needs the loader {loader:?}, which this node does not have"))
}

fn may_run(file: &Path) -> bool {
    access(file, AccessFlags::X_OK).is_ok()
}
