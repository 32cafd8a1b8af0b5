//! From what a job says to what it will do: looking up its files, inputs and output folders.

mod input;
pub(crate) mod output;

use std::collections::BTreeMap;

use sha2::{Digest as _, Sha256};

pub(crate) use self::input::whole_files;
use crate::model::{Digest, FieldError, FileSpec, JobSpec, MAIN_STAGE, MapReduce, PlannedFile, Role, StagePlan};
use crate::storage::{FileSystems, StorageError};

/// A MapReduce job runs as one task if it has no more input than this, or than a block.
const UBER_BYTES: u64 = 16 << 20;
const UBER_MAPS: usize = 9;
const UBER_REDUCERS: u32 = 9;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    #[error(transparent)]
    Invalid(FieldError),
    #[error("{0}")]
    Unreachable(String),
}

/// The location and size of each file that was uploaded.
pub(crate) type Uploads = BTreeMap<Digest, (String, u64)>;

impl PlanError {
    fn of(field: &str) -> impl Fn(StorageError) -> Self {
        move |error| match error {
            StorageError::Unreachable(cause) | StorageError::DeadToken(cause) => Self::Unreachable(cause),
            StorageError::Refused(problem) | StorageError::NoAccess(problem) => {
                Self::Invalid(FieldError::new(field, problem))
            }
        }
    }
}

/// `spec` must have been validated. It waits for nothing unless the job names something on a file system.
pub(crate) async fn plan(
    spec: &JobSpec,
    systems: &FileSystems,
    uploads: &Uploads,
) -> Result<Vec<StagePlan>, PlanError> {
    if spec.stages.is_empty() {
        let stage = StagePlan { name: MAIN_STAGE.into(), ..plan_stage(spec, systems, uploads).await? };
        return match &spec.mapreduce {
            Some(steps) => plan_mapreduce(spec, steps, stage, systems).await.map_err(PlanError::of("input")),
            None => Ok(vec![stage]),
        };
    }
    let mut stages: Vec<StagePlan> = Vec::new();
    for (own, after) in spec.stages.iter().zip(spec.dependencies().map_err(PlanError::Invalid)?) {
        let within = |field: &str, problem| {
            PlanError::Invalid(FieldError::new(format!("stages[{}].{field}", stages.len()), problem))
        };
        let stage = plan_stage(own, systems, uploads).await.map_err(|error| match error {
            PlanError::Invalid(error) => within(&error.field, error.problem),
            other => other,
        })?;
        if let Some(other) = stages.iter().find(|other| other.output.is_some() && other.output == stage.output) {
            return Err(within("output", format!("the stage {:?} has the same one", other.name)));
        }
        stages.push(StagePlan { name: own.name.clone().unwrap_or_default(), after, ..stage });
    }
    Ok(stages)
}

/// For a retry, which is to have the cluster's files as they are by now.
pub(crate) async fn refresh_files(stages: &mut [StagePlan], systems: &FileSystems) -> Result<(), PlanError> {
    for file in stages.iter_mut().flat_map(|stage| &mut stage.files).filter(|file| file.modified_ms.is_some()) {
        let spec = FileSpec { source: file.location.clone(), name: file.name.clone(), unpack: file.unpack };
        *file = plan_file(&spec, systems, &Uploads::new()).await.map_err(PlanError::of("files"))?;
    }
    Ok(())
}

async fn plan_stage(spec: &JobSpec, systems: &FileSystems, uploads: &Uploads) -> Result<StagePlan, PlanError> {
    let mut stage = StagePlan { tasks: spec.input.is_none().then(|| spec.task_count()), ..StagePlan::default() };
    if let Some(folder) = &spec.output {
        stage.output = Some(output::check_unused(systems, folder).await.map_err(PlanError::of("output"))?);
    }
    for file in &spec.files {
        stage.files.push(plan_file(file, systems, uploads).await.map_err(PlanError::of("files"))?);
    }
    if let Some(glob) = spec.input.as_ref().filter(|_| spec.after.is_empty() && spec.mapreduce.is_none()) {
        stage.splits = whole_files(systems, glob).await.map_err(PlanError::of("input"))?;
        stage.tasks = Some(stage.splits.len() as u32);
    }
    Ok(stage)
}

async fn plan_file(file: &FileSpec, systems: &FileSystems, uploads: &Uploads) -> Result<PlannedFile, StorageError> {
    let FileSpec { source, name, unpack } = file.clone();
    let (location, bytes, modified_ms, version) = match file.digest() {
        Some(digest) => {
            let missing =
                || StorageError::Refused(format!("{source} is not in the pool: PUT it to /v1/files/{digest} first"));
            let (location, bytes) = uploads.get(&digest).ok_or_else(missing)?.clone();
            (location, bytes, None, digest)
        }
        None => {
            let (system, path) = systems.open(&source)?;
            let status = system.status(&path).await?.filter(|status| !status.is_folder);
            let status = status.ok_or_else(|| StorageError::Refused(format!("there is no file {source}")))?;
            let identity = format!("{source} {} {}", status.bytes, status.modified_ms);
            (source, status.bytes, Some(status.modified_ms), Digest::of(Sha256::new_with_prefix(identity)))
        }
    };
    let key = format!("{version}{}", if unpack { "-unpacked" } else { "" });
    Ok(PlannedFile { name, unpack, location, bytes, key, modified_ms })
}

/// `whole` has the job's files and its output.
async fn plan_mapreduce(
    spec: &JobSpec,
    steps: &MapReduce,
    whole: StagePlan,
    systems: &FileSystems,
) -> Result<Vec<StagePlan>, StorageError> {
    let split_bytes = steps.split_mb.map(|megabytes| u64::from(megabytes) << 20);
    let (splits, block_bytes) = input::splits(systems, spec.input.as_deref().unwrap_or_default(), split_bytes).await?;
    let bytes: u64 = splits.iter().map(|split| split.range.end - split.range.start).sum();
    let (maps, reducers) = (Some(splits.len() as u32), steps.reducer_count());
    if bytes <= UBER_BYTES.min(block_bytes) && splits.len() <= UBER_MAPS && reducers <= UBER_REDUCERS {
        return Ok(vec![StagePlan { role: Role::Uber, tasks: Some(1), splits, ..whole }]);
    }
    let map = StagePlan { name: "map".into(), role: Role::Map, tasks: maps, splits, ..whole.clone() };
    if reducers == 0 {
        return Ok(vec![map]);
    }
    let reduce =
        StagePlan { name: "reduce".into(), after: vec![0], role: Role::Reduce, tasks: Some(reducers), ..whole };
    Ok(vec![StagePlan { output: None, ..map }, reduce])
}
