//! The stored form of a job's description and of its plans.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::words::{Inventory, Split};
use super::{Stored, stored_enum, stored_struct};
use crate::model::{self, FileSource, Host, JobKind, OutputPlan, Rack, StageSpec};

stored_enum!(#[serde(untagged)] Command for model::Command { Shell(script: String), Words(words: Vec<String>) });
stored_enum!(#[serde(untagged)] Tasks for model::Tasks { Count(count: u32), Each(tasks: Vec<TaskSpec>) });
stored_enum!(#[serde(untagged)] Input for model::Input { Glob(glob: String), Globs(globs: Vec<String>) });
stored_enum!(Batch for model::Batch { All, Files(count: u32), Bytes(bytes: u64) });
stored_enum!(IfExists for model::IfExists { Fail, Replace, Skip });
stored_enum!(Role for model::Role { Command, Map, Reduce, Uber, Room });
stored_struct!(TaskSpec for model::TaskSpec { args: Vec<String>, env: BTreeMap<String, String>, hosts: Vec<Host> });
stored_struct!(FileSpec for model::FileSpec { source: String, name: String, unpack: bool });
stored_struct!(KeepWarm for model::KeepWarm {
    message: String,
    for_s: Option<f64>,
    #[serde(default)]
    task_files: Vec<String>,
});
stored_struct!(MapReduce for model::MapReduce {
    mapper: String,
    combiner: Option<String>,
    reducer: Option<String>,
    reducers: Option<u32>,
    split_mb: Option<u32>,
    #[serde(default)]
    conf: BTreeMap<String, String>,
});

/// A job, or one of its stages. The job's kind shows in which of `mapreduce`, `stages`, `lease_s` and `leader` it has.
#[derive(Serialize, Deserialize)]
pub(super) struct Spec {
    command: Command,
    tasks: Tasks,
    name: Option<String>,
    queue: Option<String>,
    priority: Option<i32>,
    tags: Vec<String>,
    profile: Option<String>,
    memory_mb: Option<u32>,
    vcores: Option<u32>,
    hosts: Vec<Host>,
    racks: Vec<Rack>,
    strict: bool,
    env: BTreeMap<String, String>,
    retries: Option<u32>,
    timeout_s: Option<f64>,
    keep_going: bool,
    max_parallel: Option<u32>,
    speculative: bool,
    files: Vec<FileSpec>,
    input: Option<Input>,
    output: Option<String>,
    mapreduce: Option<Box<MapReduce>>,
    stages: Vec<Spec>,
    after: Vec<String>,
    #[serde(default)]
    lease_s: Option<f64>,
    #[serde(default)]
    keep_warm: Option<Box<KeepWarm>>,
    #[serde(default)]
    resources: BTreeMap<String, u32>,
    /// The type of a job with a leader.
    #[serde(default)]
    leader: Option<String>,
    #[serde(default)]
    batch: Option<Batch>,
    #[serde(default)]
    if_exists: Option<IfExists>,
    #[serde(default)]
    is_final: bool,
}

impl Stored<StageSpec> for Spec {
    fn store(stage: &StageSpec) -> Self {
        Self {
            command: Stored::store(&stage.command),
            tasks: Stored::store(&stage.tasks),
            name: stage.name.clone(),
            queue: None,
            priority: None,
            tags: Vec::new(),
            profile: stage.profile.clone(),
            memory_mb: stage.memory_mb,
            vcores: stage.vcores,
            hosts: stage.hosts.clone(),
            racks: stage.racks.clone(),
            strict: stage.strict,
            env: stage.env.clone(),
            retries: stage.retries,
            timeout_s: stage.timeout_s,
            keep_going: stage.keep_going,
            max_parallel: stage.max_parallel,
            speculative: stage.speculative,
            files: Stored::store(&stage.files),
            input: Stored::store(&stage.input),
            output: stage.output.clone(),
            mapreduce: None,
            stages: Vec::new(),
            after: stage.after.clone(),
            lease_s: None,
            keep_warm: Stored::store(&stage.keep_warm),
            resources: stage.resources.clone(),
            leader: None,
            batch: Stored::store(&stage.batch),
            if_exists: Stored::store(&stage.if_exists),
            is_final: stage.is_final,
        }
    }

    fn load(self) -> StageSpec {
        StageSpec {
            name: self.name,
            after: self.after,
            command: self.command.load(),
            tasks: self.tasks.load(),
            profile: self.profile,
            memory_mb: self.memory_mb,
            vcores: self.vcores,
            resources: self.resources,
            hosts: self.hosts,
            racks: self.racks,
            strict: self.strict,
            env: self.env,
            retries: self.retries,
            timeout_s: self.timeout_s,
            keep_going: self.keep_going,
            max_parallel: self.max_parallel,
            speculative: self.speculative,
            files: self.files.load(),
            input: self.input.load(),
            batch: self.batch.load(),
            if_exists: self.if_exists.load(),
            is_final: self.is_final,
            output: self.output,
            keep_warm: self.keep_warm.load(),
        }
    }
}

impl Spec {
    /// Also returns the type of an application, which the job's record holds.
    pub(super) fn of_job(job: &model::Job) -> (Self, Option<String>) {
        let (name, queue, tags) = (job.name.clone(), job.queue.clone(), job.tags.clone());
        let mut spec = Self { name, queue, priority: job.priority, tags, ..Self::store(&job.work) };
        match &job.kind {
            JobKind::Command => {}
            JobKind::Leased { seconds } => spec.lease_s = Some(*seconds),
            JobKind::Application { kind } => return (spec, Some(kind.clone())),
            JobKind::Led(leader) => spec.leader = Some(leader.kind.clone()),
            JobKind::MapReduce(steps) => spec.mapreduce = Some(Stored::store(steps)),
            JobKind::Stages(stages) => spec.stages = Stored::store(stages),
        }
        (spec, None)
    }

    pub(super) fn into_job(mut self, application_type: Option<String>) -> model::Job {
        let kind = match (application_type, self.mapreduce.take(), self.lease_s) {
            (Some(kind), ..) => JobKind::Application { kind },
            (_, Some(steps), _) => JobKind::MapReduce(steps.load()),
            (.., Some(seconds)) => JobKind::Leased { seconds },
            _ if self.stages.is_empty() => {
                self.leader.take().map_or(JobKind::Command, |kind| JobKind::Led(model::Leader { kind }))
            }
            _ => JobKind::Stages(std::mem::take(&mut self.stages).load()),
        };
        let (name, queue, tags) = (self.name.take(), self.queue.take(), std::mem::take(&mut self.tags));
        model::Job { name, queue, priority: self.priority, tags, work: self.load(), kind }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StagePlan {
    name: String,
    after: Vec<usize>,
    role: Role,
    files: Vec<PlannedFile>,
    tasks: Option<u32>,
    splits: Vec<Split>,
    output: Option<String>,
    only: Option<Vec<u32>>,
    #[serde(default)]
    output_identity: Option<String>,
    #[serde(default)]
    kept: Option<Inventory>,
    #[serde(default)]
    replaces: bool,
}

impl Stored<model::StagePlan> for StagePlan {
    fn store(model::StagePlan { name, after, role, files, tasks, splits, output, only }: &model::StagePlan) -> Self {
        Self {
            name: name.clone(),
            after: after.clone(),
            role: Stored::store(role),
            files: Stored::store(files),
            tasks: *tasks,
            splits: Stored::store(splits),
            output: output.as_ref().map(|output| output.location.clone()),
            only: only.clone(),
            output_identity: output.as_ref().map(|output| output.identity.clone()),
            kept: Stored::store(&output.as_ref().and_then(|output| output.kept)),
            replaces: output.as_ref().is_some_and(|output| output.replaces),
        }
    }

    fn load(self) -> model::StagePlan {
        let Self { name, after, role, files, tasks, splits, output, only, output_identity, kept, replaces } = self;
        let output = output.map(|location| OutputPlan {
            identity: output_identity.unwrap_or_else(|| location.clone()),
            location,
            kept: kept.load(),
            replaces,
        });
        model::StagePlan {
            name,
            after,
            role: role.load(),
            files: files.load(),
            tasks,
            splits: splits.load(),
            output,
            only,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct PlannedFile {
    name: String,
    unpack: bool,
    /// For an upload, this is its name. Format 1 has the location of staging before the name.
    location: String,
    bytes: u64,
    key: String,
    /// Only a file on the cluster has this time.
    #[serde(default)]
    modified_ms: Option<u64>,
    #[serde(default)]
    is_folder: bool,
}

impl Stored<model::PlannedFile> for PlannedFile {
    fn store(model::PlannedFile { name, unpack, source, bytes, key }: &model::PlannedFile) -> Self {
        let (location, modified_ms) = match source {
            FileSource::Upload(file) => (file.clone(), None),
            FileSource::Cluster { location, modified_ms } => (location.clone(), Some(*modified_ms)),
            FileSource::Folder(location) => (location.clone(), None),
        };
        let is_folder = matches!(source, FileSource::Folder(_));
        Self { name: name.clone(), unpack: *unpack, location, bytes: *bytes, key: key.clone(), modified_ms, is_folder }
    }

    fn load(self) -> model::PlannedFile {
        let Self { name, unpack, location, bytes, key, modified_ms, is_folder } = self;
        let source = match modified_ms {
            Some(modified_ms) => FileSource::Cluster { location, modified_ms },
            None if is_folder => FileSource::Folder(location),
            None => FileSource::Upload(location.rsplit_once('/').map_or(&*location, |(_, file)| file).into()),
        };
        model::PlannedFile { name, unpack, source, bytes, key }
    }
}
