//! From what a job says to what it will do: looking up its files, inputs and output folders.

use std::collections::BTreeMap;

use super::input;
use crate::history::Upload;
use crate::master::core::{Rejection, Retry, Submission};
use crate::model::{Digest, FieldError, FileSource, FileSpec, IfExists, Job, JobKind, MAIN_STAGE, MAX_LISTED_TASKS};
use crate::model::{
    LEADER_STAGE, MapReduce, OutputPlan, PlannedFile, Refusal, Role, Split, StagePlan, StageSpec, dependencies,
    path_below,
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

/// Planning waits for nothing unless the job names something on a file system.
pub(crate) async fn plan(job: &Job, systems: &dyn Locator, uploads: &Uploads) -> Result<Vec<StagePlan>, Rejection> {
    let mut stages = match &job.kind {
        JobKind::Stages(stages) => outline_stages(stages, systems, uploads).await?,
        kind => {
            let name = if matches!(kind, JobKind::Led(_)) { LEADER_STAGE } else { MAIN_STAGE };
            vec![StagePlan { name: name.into(), ..outline(&job.work, systems, uploads).await? }]
        }
    };
    let (replaced, mut splits, mut block_bytes) = (replaced_by(&stages).map(|it| it.identity.clone()), 0, 0);
    let replaced = Vec::from_iter(replaced);
    for (index, stage) in stages.iter_mut().enumerate() {
        let is_due = |_: &_| !job.looks_up_late(index) && stage.only.is_none();
        let Some(input) = job.stage(index).input.as_ref().filter(is_due) else { continue };
        let field =
            if matches!(job.kind, JobKind::Stages(_)) { format!("stages[{index}].input") } else { "input".into() };
        (stage.splits, block_bytes) =
            input::divide(systems, input, job.division_of(index), &replaced).await.map_err(of(&field))?;
        (stage.tasks, splits) = (Some(Split::count_tasks(&stage.splits)), splits + stage.splits.len());
        if splits > MAX_SPLITS {
            Err(FieldError::new(field, format!("the stages' inputs match more than {MAX_SPLITS} files in all")))?;
        }
    }
    match job.mapreduce().zip(stages.pop_if(|_| job.mapreduce().is_some())) {
        Some((steps, whole)) => Ok(divide_mapreduce(steps, whole, block_bytes)),
        None => Ok(stages),
    }
}

/// Refuses a plan that would replace a folder with the pool's staging in it, or with one of the job's own files.
pub(super) async fn check_replaced(
    stages: &[StagePlan],
    systems: &dyn Locator,
    staging: &str,
) -> Result<(), Rejection> {
    if replaced_by(stages).next().is_none() {
        return Ok(());
    }
    let files = stages.iter().flat_map(|stage| &stage.files).filter_map(|file| match &file.source {
        FileSource::Cluster { location, .. } | FileSource::Folder(location) => Some((&**location, &**location)),
        FileSource::Upload(_) => None,
    });
    for (location, name) in BTreeMap::from_iter(files.chain([(staging, "the pool's staging folder")])) {
        let (storage, path) = systems.open(location).map_err(of("output"))?;
        let identity = storage.identify(&path).await.map_err(of("output"))?;
        if let Some(folder) = replaced_by(stages).find(|folder| path_below(&identity, &folder.identity).is_some()) {
            Err(FieldError::new("output", format!("{} holds {name}, so it is not replaced", folder.location)))?;
        }
    }
    Ok(())
}

fn replaced_by(stages: &[StagePlan]) -> impl Iterator<Item = &OutputPlan> {
    stages.iter().filter_map(|stage| stage.output.as_ref()).filter(|output| output.replaces)
}

/// A retry has the cluster's files as they are by now.
pub(crate) async fn retry(retry: Retry, systems: &dyn Locator, uploads: &Uploads) -> Result<Submission, Rejection> {
    let mut found = Vec::new();
    for (location, files) in Vec::from_iter(retry.folders()) {
        let (storage, path) = systems.open(location).map_err(of("output"))?;
        found.push(Folder { storage: &*storage, path: &path }.inspect(files).await.map_err(of("output"))?);
    }
    let mut submission = retry.plan(found)?;
    for (index, stage) in submission.stages.iter_mut().enumerate() {
        stage.files = plan_files(submission.job.stage(index), systems, uploads).await?;
    }
    Ok(submission)
}

async fn outline_stages(
    specs: &[StageSpec],
    systems: &dyn Locator,
    uploads: &Uploads,
) -> Result<Vec<StagePlan>, Rejection> {
    let order = dependencies(&Vec::from_iter(specs.iter().map(|spec| (&spec.name, &spec.after[..]))))?;
    let mut stages: Vec<StagePlan> = Vec::new();
    for (spec, after) in specs.iter().zip(order) {
        let within =
            |field: &str, problem| FieldError::new(format!("stages[{}].{field}", stages.len()), problem).into();
        let stage = outline(spec, systems, uploads).await.map_err(|error| match error {
            Rejection::Refused(Refusal::Invalid(error)) => within(&error.field, error.problem),
            other => other,
        })?;
        if let Some(other) = stages.iter().find(|other| share_a_folder(other, &stage)) {
            return Err(within(
                "output",
                format!("the stage {:?} has the same output folder, or one inside or around it", other.name),
            ));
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
        let output = plan_output(folder, spec.if_exists.unwrap_or_default(), systems).await.map_err(of("output"))?;
        let is_skipped = !output.replaces && output.kept.is_some_and(|kept| kept.is_marked);
        (stage.only, stage.output) = (is_skipped.then(Vec::new), Some(output));
    }
    Ok(StagePlan { files: plan_files(spec, systems, uploads).await?, ..stage })
}

async fn plan_output(folder: &str, if_exists: IfExists, systems: &dyn Locator) -> Result<OutputPlan, StorageError> {
    let (storage, path) = systems.open(folder)?;
    let location = storage.location(&path);
    let refusal = |problem: &str| Err(StorageError::Refused(format!("{location} {problem}")));
    let found = match (storage.status(&path).await?, if_exists) {
        (None, _) => None,
        (Some(_), IfExists::Fail) => {
            return refusal("exists already: remove it, or name another, or give --if-exists replace or skip");
        }
        (Some(entry), _) if !entry.is_folder => return refusal("is a file: remove it, or name another"),
        (Some(_), _) => {
            Some(Folder { storage: &*storage, path: &path }.inspect_whole(if_exists == IfExists::Replace).await?)
        }
    };
    if if_exists == IfExists::Skip && found.is_some_and(|found| !found.is_marked) {
        return refusal("has no _SUCCESS, so it is not complete and cannot be skipped: remove it, or replace it");
    }
    let (identity, replaces) = (storage.identify(&path).await?, found.is_some() && if_exists == IfExists::Replace);
    Ok(OutputPlan { location, identity, kept: Some(found.unwrap_or_default()), replaces })
}

async fn plan_files(spec: &StageSpec, systems: &dyn Locator, uploads: &Uploads) -> Result<Vec<PlannedFile>, Rejection> {
    let mut files = Vec::new();
    for file in &spec.files {
        files.push(plan_file(file, systems, uploads).await.map_err(of("files"))?);
    }
    Ok(files)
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

/// `whole` has the job's files, its output and, unless they are looked up later, its splits.
fn divide_mapreduce(steps: &MapReduce, mut whole: StagePlan, block_bytes: u64) -> Vec<StagePlan> {
    let bytes: u64 = whole.splits.iter().map(|split| split.range.end - split.range.start).sum();
    let (maps, reducers) = (whole.splits.len(), steps.reducer_count());
    let is_small = bytes <= UBER_BYTES.min(block_bytes) && (1..=UBER_MAPS).contains(&maps) && reducers <= UBER_REDUCERS;
    if is_small || whole.only.is_some() {
        return vec![StagePlan { role: Role::Uber, tasks: Some(1), ..whole }];
    }
    let splits = std::mem::take(&mut whole.splits);
    let map = StagePlan { name: "map".into(), role: Role::Map, splits, ..whole.clone() };
    if reducers == 0 {
        return vec![map];
    }
    let reduce =
        StagePlan { name: "reduce".into(), after: vec![0], role: Role::Reduce, tasks: Some(reducers), ..whole };
    vec![StagePlan { output: None, ..map }, reduce]
}

/// Blames a field of the job, unless the failure may pass.
fn of(field: &str) -> impl Fn(StorageError) -> Rejection {
    move |error| match error.may_pass() {
        true => Rejection::Unavailable(format!("the job was not taken: {error}")),
        false => FieldError::new(field, error.to_string()).into(),
    }
}
