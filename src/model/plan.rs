//! A job as it is run: its stages, with every file and input looked up.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Host, Inventory};

const INDEX_BITS: u32 = 20;

/// A task among those of all of a job's stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct TaskId(pub(crate) u32);

impl TaskId {
    pub(crate) fn new(stage: usize, index: u32) -> Self {
        Self((stage as u32) << INDEX_BITS | index)
    }

    pub(crate) fn stage(self) -> usize {
        (self.0 >> INDEX_BITS) as usize
    }

    pub(crate) fn index(self) -> u32 {
        self.0 % (1 << INDEX_BITS)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StagePlan {
    pub(crate) name: String,
    /// The stages that must succeed first.
    pub(crate) after: Vec<usize>,
    pub(crate) role: Role,
    pub(crate) files: Vec<PlannedFile>,
    /// The number of tasks. It is `None` until the input can be looked up, which is when the stages before have made
    /// it.
    pub(crate) tasks: Option<u32>,
    /// One for each task that has an input, unless they are in batches, or are all for the one task of [`Role::Uber`].
    pub(crate) splits: Vec<Split>,
    pub(crate) output: Option<OutputPlan>,
    /// In a retry, the tasks that are to run, in order. They keep their indexes.
    pub(crate) only: Option<Vec<u32>>,
}

#[derive(Clone, Debug)]
pub(crate) struct OutputPlan {
    /// The location in full, spelt as its user wrote it.
    pub(crate) location: String,
    /// A text that is the same for every way of writing the location.
    pub(crate) identity: String,
    /// What it must hold when the stage starts: nothing, or what an earlier job has left. `None` for a job from a
    /// journal of format 1, which did not record that.
    pub(crate) kept: Option<Inventory>,
    /// Whether what is `kept` is to make way for the stage's files, once all of them are uploaded.
    pub(crate) replaces: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    #[default]
    Command,
    /// A map's output stays on its worker for the reducers, if the job has any.
    Map,
    Reduce,
    /// A small MapReduce job's maps and reducers, one after the other.
    Uber,
    /// Its tasks are rooms that the job's leader has been granted, and gives their commands to.
    Room,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PlannedFile {
    pub(crate) name: String,
    pub(crate) unpack: bool,
    pub(crate) source: FileSource,
    pub(crate) bytes: u64,
    /// The file's key in a worker's cache. It changes whenever the contents may have.
    pub(crate) key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum FileSource {
    /// An upload, by its name among the pool's uploads, wherever staging is by then.
    Upload(String),
    /// A file on the cluster, which must still have this time when it is fetched.
    Cluster { location: String, modified_ms: u64 },
    /// A folder on the cluster. What it holds must still have the digest that is the file's key.
    Folder(String),
}

/// A part of a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Split {
    pub(crate) location: String,
    pub(crate) range: Range<u64>,
    pub(crate) file_bytes: u64,
    pub(crate) hosts: Vec<Host>,
    /// The index of the split's task, if tasks take several splits. Splits are ordered by it.
    pub(crate) batch: Option<u32>,
}

impl Split {
    pub(crate) fn count_tasks(splits: &[Self]) -> u32 {
        splits.last().and_then(|last| last.batch).map_or(splits.len() as u32, |last| last + 1)
    }
}

impl StagePlan {
    /// The indexes of the tasks that are to run, from `first` on.
    pub(crate) fn indexes_from(&self, first: u32) -> impl Iterator<Item = u32> {
        let listed = self.only.iter().flat_map(move |only| &only[only.partition_point(|index| *index < first)..]);
        listed.copied().chain(first..self.tasks.filter(|_| self.only.is_none()).unwrap_or(0))
    }

    pub(crate) fn has_task(&self, index: u32) -> bool {
        self.indexes_from(index).next() == Some(index)
    }

    pub(crate) fn task_count(&self) -> u32 {
        self.only.as_ref().map_or(self.tasks.unwrap_or(0), |only| only.len() as u32)
    }

    /// What its output folder must hold when it starts, if that is known.
    pub(crate) fn kept(&self) -> Option<Inventory> {
        self.output.as_ref()?.kept.or(self.only.is_none().then(Inventory::default))
    }

    pub(crate) fn replaces(&self) -> bool {
        self.output.as_ref().is_some_and(|output| output.replaces)
    }

    pub(crate) fn splits_of(&self, index: u32) -> &[Split] {
        match self.role {
            Role::Uber => &self.splits,
            _ if self.splits.first().is_some_and(|first| first.batch.is_some()) => {
                let start_of = |task| self.splits.partition_point(|split| split.batch < Some(task));
                &self.splits[start_of(index)..start_of(index + 1)]
            }
            _ => self.splits.get(index as usize..=index as usize).unwrap_or_default(),
        }
    }
}

/// The SHA-256 of a file's contents, in lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Digest(String);

impl Digest {
    /// This stands before a digest in a file's `source`.
    pub(crate) const SCHEME: &str = "sha256:";

    pub(crate) fn parse(text: &str) -> Option<Self> {
        (text.len() == 64 && text.bytes().all(|digit| digit.is_ascii_hexdigit())).then(|| Self(text.to_lowercase()))
    }

    pub(crate) fn of(hasher: sha2::Sha256) -> Self {
        Self(hex::encode(sha2::Digest::finalize(hasher)))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
