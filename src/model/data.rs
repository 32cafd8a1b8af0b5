//! What a job says of its input and its output, beyond where they are.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

use super::{Command, Split};

/// A task is told all of its files at once, and that message has a limit.
const MAX_BATCH_FILES: usize = 50_000;
const MAX_BATCH_NAME_BYTES: usize = 12 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub(crate) enum Input {
    Glob(String),
    /// Each glob must match something. A file that several globs match is taken once.
    Globs(Vec<String>),
}

/// How many of an input's files one task takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Batch {
    All,
    Files(u32),
    /// As many files as fit in so many bytes, and at least one.
    Bytes(u64),
}

/// How an input is shared out among tasks.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Division {
    /// By default, each task takes one file.
    Files(Option<Batch>),
    /// Parts of files, of so many megabytes or else of a block.
    Splits(Option<u32>),
}

/// What to do about an output folder that is there already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IfExists {
    #[default]
    Fail,
    Replace,
    Skip,
}

impl Input {
    /// Returns `None` if there are no globs.
    pub(crate) fn of(mut globs: Vec<String>) -> Option<Self> {
        if globs.len() > 1 { Some(Self::Globs(globs)) } else { globs.pop().map(Self::Glob) }
    }

    pub(crate) fn globs(&self) -> &[String] {
        match self {
            Self::Glob(glob) => std::slice::from_ref(glob),
            Self::Globs(globs) => globs,
        }
    }

    pub(crate) fn globs_mut(&mut self) -> &mut [String] {
        match self {
            Self::Glob(glob) => std::slice::from_mut(glob),
            Self::Globs(globs) => globs,
        }
    }
}

impl<'de> Deserialize<'de> for Input {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Command::deserialize(deserializer)? {
            Command::Shell(glob) => Ok(Self::Glob(glob)),
            Command::Words(globs) => Self::of(globs).ok_or_else(|| de::Error::custom("the list is empty")),
        }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.globs().join(" and "))
    }
}

impl Batch {
    /// Gives each file the index of its task. The error completes a sentence that begins with the input.
    pub(crate) fn assign(self, files: &mut [Split]) -> Result<(), String> {
        let (mut task, mut count, mut bytes, mut name_bytes) = (0, 0, 0_u64, 0);
        for file in files {
            let is_full = match self {
                Self::All => false,
                Self::Files(most) => count == most as usize,
                Self::Bytes(most) => count > 0 && bytes.saturating_add(file.file_bytes) > most,
            };
            if is_full {
                (task, count, bytes, name_bytes) = (task + 1, 0, 0, 0);
            }
            (count, bytes) = (count + 1, bytes.saturating_add(file.file_bytes));
            name_bytes += file.location.len();
            if count > MAX_BATCH_FILES || name_bytes > MAX_BATCH_NAME_BYTES {
                return Err(format!(
                    "would give one task more than {MAX_BATCH_FILES} files, or 12 MiB of their names: make the batch smaller"
                ));
            }
            file.batch = Some(task);
        }
        Ok(())
    }
}

impl FromStr for Batch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let number = number.trim().parse::<f64>().ok().filter(|number| number.is_finite() && *number > 0.0);
        let power = [["b"; 3], ["k", "kb", "kib"], ["m", "mb", "mib"], ["g", "gb", "gib"], ["t", "tb", "tib"]]
            .iter()
            .position(|names| names.contains(&unit));
        match (number, power) {
            _ if text == "all" => Ok(Self::All),
            (Some(count), _) if unit.is_empty() && count.fract() == 0.0 => Ok(Self::Files(count as u32)),
            (Some(size), Some(power)) => Ok(Self::Bytes((size * 1024_f64.powi(power as i32)).ceil() as u64)),
            _ => Err("it must be all, a count of files such as 100, or a size such as 256m"),
        }
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::All => serializer.serialize_str("all"),
            Self::Files(count) => serializer.serialize_u32(*count),
            Self::Bytes(bytes) => serializer.collect_str(&format_args!("{bytes}b")),
        }
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::json::Word::deserialize(deserializer)?.0.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_full_by_count_or_before_it_would_be_too_large() {
        let tasks = |batch: &str| {
            let mut files = [3, 1, 2000, 0, 1024, 1].map(|file_bytes| Split { file_bytes, ..Split::default() });
            batch.parse::<Batch>().unwrap().assign(&mut files).unwrap();
            files.map(|file| file.batch.unwrap())
        };
        assert_eq!(["ALL", "4", "1k"].map(tasks), [[0; 6], [0, 0, 0, 0, 1, 1], [0, 0, 1, 2, 2, 3]]);
        assert!(["0", "1.5", "-1m", "2x", "m", ""].iter().all(|text| text.parse::<Batch>().is_err()));
    }
}
