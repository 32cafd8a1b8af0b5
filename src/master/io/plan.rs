//! From what a job says to what it will do: looking up its files, inputs and output folders.

use std::collections::BTreeMap;

use super::input;
use crate::history::Upload;
use crate::master::core::{Rejection, Retry, Submission};
use crate::model::{Digest, FieldError, FileSource, FileSpec, Inventory, Job, JobKind, MAIN_STAGE, MAX_LISTED_TASKS};
use crate::model::{
    LEADER_STAGE, MapReduce, OutputPlan, PlannedFile, Refusal, Role, StagePlan, StageSpec, dependencies,
};
use crate::retry::MayPass;
use crate::storage::commit::Folder;
use crate::storage::{Contents, Locator, StorageError};

/// A MapReduce job runs as one task if it has no more input than this, or than a block.
const UBER_BYTES: u64 = 16 << 20;
const UBER_MAPS: usize = 9;
const UBER_REDUCERS: u32 = 9;
/// Of all the inputs that a job's stages have when it is submitted. No more would fit the bound on unfinished jobs.
const MAX_SPLITS: usize = 2 * MAX_LISTED_TASKS;

pub(crate) type Uploads = BTreeMap<Digest, Upload>;

/// It waits for nothing unless the job names something on a file system.
pub(crate) async fn plan(job: &Job, systems: &dyn Locator, uploads: &Uploads) -> Result<Vec<StagePlan>, Rejection> {
    let whole = async || {
        Ok::<_, Rejection>(StagePlan { name: MAIN_STAGE.into(), ..outline(&job.work, systems, uploads).await? })
    };
    match &job.kind {
        JobKind::Stages(stages) => plan_stages(stages, systems, uploads).await,
        JobKind::MapReduce(steps) => {
            plan_mapreduce(&job.work, steps, whole().await?, systems).await.map_err(of("input"))
        }
        JobKind::Led(_) => Ok(vec![StagePlan { name: LEADER_STAGE.into(), ..whole().await? }]),
        JobKind::Command | JobKind::Leased { .. } | JobKind::Application { .. } => {
            Ok(vec![with_input(whole().await?, &job.work, systems).await?])
        }
    }
}

/// A retry has the cluster's files as they are by now.
pub(crate) async fn retry(retry: Retry, systems: &dyn Locator) -> Result<Submission, Rejection> {
    let mut found = Vec::new();
    for (location, files) in Vec::from_iter(retry.folders()) {
        let (storage, path) = systems.open(location).map_err(of("output"))?;
        found.push(Folder { storage: &*storage, path: &path }.inspect(files).await.map_err(of("output"))?);
    }
    let mut submission = retry.plan(found)?;
    for file in submission.stages.iter_mut().flat_map(|stage| &mut stage.files) {
        if let FileSource::Cluster { location, .. } | FileSource::Folder(location) = &file.source {
            let spec = FileSpec { source: location.clone(), name: file.name.clone(), unpack: file.unpack };
            *file = plan_file(&spec, systems, &Uploads::new()).await.map_err(of("files"))?;
        }
    }
    Ok(submission)
}

async fn plan_stages(
    specs: &[StageSpec],
    systems: &dyn Locator,
    uploads: &Uploads,
) -> Result<Vec<StagePlan>, Rejection> {
    let order = dependencies(&Vec::from_iter(specs.iter().map(|spec| (&spec.name, &spec.after[..]))))?;
    let mut stages: Vec<StagePlan> = Vec::new();
    for (spec, after) in specs.iter().zip(order) {
        let within =
            |field: &str, problem| FieldError::new(format!("stages[{}].{field}", stages.len()), problem).into();
        let planning = async { with_input(outline(spec, systems, uploads).await?, spec, systems).await };
        let stage = planning.await.map_err(|error| match error {
            Rejection::Refused(Refusal::Invalid(error)) => within(&error.field, error.problem),
            other => other,
        })?;
        if let Some(other) = stages.iter().find(|other| share_a_folder(other, &stage)) {
            return Err(within(
                "output",
                format!("the stage {:?} has the same one, or one inside or around it", other.name),
            ));
        }
        if stages.iter().chain([&stage]).map(|stage| stage.splits.len()).sum::<usize>() > MAX_SPLITS {
            return Err(within("input", format!("the stages' inputs match more than {MAX_SPLITS} files in all")));
        }
        stages.push(StagePlan { name: spec.name.clone().unwrap_or_default(), after, ..stage });
    }
    Ok(stages)
}

fn share_a_folder(one: &StagePlan, other: &StagePlan) -> bool {
    let [one, other] = [one, other].map(|stage| stage.output.as_ref().map(|output| format!("{}/", output.identity)));
    one.zip(other).is_some_and(|(one, other)| one.starts_with(&other) || other.starts_with(&one))
}

/// All of a stage's plan but its input.
async fn outline(spec: &StageSpec, systems: &dyn Locator, uploads: &Uploads) -> Result<StagePlan, Rejection> {
    let mut stage = StagePlan { tasks: spec.input.is_none().then(|| spec.tasks.count()), ..StagePlan::default() };
    if let Some(folder) = &spec.output {
        stage.output = Some(plan_output(folder, systems).await.map_err(of("output"))?);
    }
    for file in &spec.files {
        stage.files.push(plan_file(file, systems, uploads).await.map_err(of("files"))?);
    }
    Ok(stage)
}

/// A stage that comes after others has its input looked up only when they have succeeded.
async fn with_input(mut stage: StagePlan, spec: &StageSpec, systems: &dyn Locator) -> Result<StagePlan, Rejection> {
    if let Some(glob) = spec.input.as_ref().filter(|_| spec.after.is_empty()) {
        stage.splits = input::whole_files(systems, glob).await.map_err(of("input"))?;
        stage.tasks = Some(stage.splits.len() as u32);
    }
    Ok(stage)
}

async fn plan_output(folder: &str, systems: &dyn Locator) -> Result<OutputPlan, StorageError> {
    let (storage, path) = systems.open(folder)?;
    let location = storage.location(&path);
    if storage.status(&path).await?.is_some() {
        return Err(StorageError::Refused(format!("{location} exists already: remove it, or name another")));
    }
    Ok(OutputPlan { location, identity: storage.identify(&path).await?, kept: Some(Inventory::default()) })
}

async fn plan_file(file: &FileSpec, systems: &dyn Locator, uploads: &Uploads) -> Result<PlannedFile, StorageError> {
    let FileSpec { source: location, name, unpack } = file.clone();
    let (source, bytes, version) = match file.digest() {
        Some(digest) => {
            let missing =
                || StorageError::Refused(format!("{location} is not in the pool: PUT it to /v1/files/{digest} first"));
            let upload = uploads.get(&digest).ok_or_else(missing)?;
            (FileSource::Upload(upload.file.clone()), upload.bytes, digest)
        }
        None => {
            let (storage, path) = systems.open(&location)?;
            let missing = || StorageError::Refused(format!("there is no file {location}"));
            let entry = storage.status(&path).await?.ok_or_else(missing)?;
            if entry.is_folder {
                let contents = Contents::of(&*storage, &path).await?;
                let (bytes, key) = (contents.bytes(), contents.digest().to_string());
                return Ok(PlannedFile { name, unpack, source: FileSource::Folder(location), bytes, key });
            }
            let version = entry.version(&location);
            (FileSource::Cluster { location, modified_ms: entry.modified_ms }, entry.bytes, version)
        }
    };
    let key = format!("{version}{}", if unpack { "-unpacked" } else { "" });
    Ok(PlannedFile { name, unpack, source, bytes, key })
}

/// `whole` has the job's files and its output.
async fn plan_mapreduce(
    spec: &StageSpec,
    steps: &MapReduce,
    whole: StagePlan,
    systems: &dyn Locator,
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

/// Blames a field of the job, unless the failure may pass.
fn of(field: &str) -> impl Fn(StorageError) -> Rejection {
    move |error| match error.may_pass() {
        true => Rejection::Unavailable(format!("the job was not taken: {error}")),
        false => FieldError::new(field, error.to_string()).into(),
    }
}
