//! What is known of an output folder, and the steps by which a stage fills one.

use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::AttemptId;

/// A set of files, in a few bytes. Two sets with the same names and sizes have the same tally, and the tally of two
/// sets together is the sum of theirs. So a folder can be checked against a million uploads with no list of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) files: u64,
    pub(crate) bytes: u64,
    /// The sum of a hash of each file's name and size. It is stored, so the hash may never change.
    pub(crate) names: u64,
}

/// What an output folder was seen to hold, apart from `_temporary`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Inventory {
    pub(crate) tally: Tally,
    /// The sum of a hash of each file's name and time, which tells if one has been written again.
    pub(crate) times: u64,
    /// Whether it has `_SUCCESS`, which the tally leaves out.
    pub(crate) is_marked: bool,
}

/// Each step can be repeated, after a failure or a crash, however far it had come.
#[derive(Clone, Debug)]
pub(crate) enum FolderStep {
    /// Takes the folder for the stage, if it holds what is `kept` and nothing else.
    Claim { kept: Option<Inventory> },
    /// Changes nothing that a reader sees. It checks that the folder still holds what is `kept`, and that the winners'
    /// uploads, which are so many `files`, can take its place.
    Vet { kept: Inventory, winners: Winners, files: u64 },
    /// Removes all that the folder held before, its mark first.
    Clear,
    /// Gives the folder up as it was found.
    Leave,
    /// Completes the winners' uploads, and checks that the folder then holds what is `expected`.
    Gather { kept: Option<Inventory>, winners: Winners, expected: Option<Tally> },
    /// Gives the folder up. One that `is_complete` gets `_SUCCESS`, if it still holds what was `gathered`.
    Close { gathered: Inventory, is_complete: bool },
}

/// The attempts whose uploads belong in a folder.
#[derive(Clone, Debug, Default)]
pub(crate) struct Winners {
    /// Only the attempts that have uploaded a file are listed.
    pub(crate) attempts: Vec<AttemptId>,
    /// From a journal of format 1, which has no tallies: each task's index and the attempt's number.
    pub(crate) untallied: Vec<(u32, u32)>,
}

impl Tally {
    /// `name` is the file's path within the folder.
    pub(crate) fn of_file(name: &str, bytes: u64) -> Self {
        Self { files: 1, bytes, names: hash(name, bytes) }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            files: self.files.wrapping_add(other.files),
            bytes: self.bytes.wrapping_add(other.bytes),
            names: self.names.wrapping_add(other.names),
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} file{} of {} bytes", self.files, if self.files == 1 { "" } else { "s" }, self.bytes)
    }
}

impl Inventory {
    pub(crate) fn add_file(&mut self, name: &str, bytes: u64, modified_ms: u64) {
        self.tally += Tally::of_file(name, bytes);
        self.times = self.times.wrapping_add(hash(name, modified_ms));
    }

    pub(crate) fn has_same_files(&self, other: &Self) -> bool {
        (self.tally, self.times) == (other.tally, other.times)
    }

    /// Says how the folder differs from what it was, as the rest of a sentence about the folder.
    pub(crate) fn change_since(&self, before: &Self) -> String {
        if self.is_marked && !before.is_marked {
            "has a _SUCCESS from elsewhere".into()
        } else if (self.tally.files, self.tally.bytes) != (before.tally.files, before.tally.bytes) {
            format!("holds {}, where it held {}", self.tally, before.tally)
        } else {
            "has files that were renamed or written again".into()
        }
    }
}

fn hash(name: &str, number: u64) -> u64 {
    let digest = Sha256::new_with_prefix(number.to_be_bytes()).chain_update(name).finalize();
    digest.iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The value is from `printf '\0\0\0\0\0\0\0\3a/b' | sha256sum`.
    #[test]
    fn the_stored_hash_stays_as_it_is() {
        assert_eq!(Tally::of_file("a/b", 3), Tally { files: 1, bytes: 3, names: 0xc9d2_a281_f34f_1266 });
    }
}
