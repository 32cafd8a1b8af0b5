//! Telling a worker all that it needs to run an attempt.

use bytes::Bytes;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::context::Context;
use super::{launch_script, shuffle, task_tokens};
use crate::history::{JobRecord, Running, StageRecord};
use crate::model::{AttemptId, JobKind, KeepWarm, Outcome, Role, StageSpec, Started, State, TaskCaller};
use crate::wire::{self, Assignment, Brief, Launch, MapReduceTask, Work};

const OF_THE_WORKER: [&str; 2] = ["MITTEN_HOST", "MITTEN_WORKER_ID"];

/// It stands for all that is fixed when a process of the stage starts, if that is to be kept warm.
fn warm_key(record: &JobRecord, stage: usize, spec: &StageSpec) -> Option<u64> {
    let StageRecord { plan, admitted, .. } = record.stages.get(stage)?;
    let warm = spec.keep_warm.as_ref()?;
    let lasting = plan.files.iter().filter(|file| !warm.is_of_one_task(&file.name));
    let files = Vec::from_iter(lasting.map(|file| (&file.name, &file.key)));
    // Only the process of a job with a leader is told of its worker's folder.
    hash(&json!([record.user, spec.command, spec.env, files, admitted.size, record.job.has_leader()]))
}

/// What the scheduler matches. A room is likely to get the command that like rooms of a like leader have had.
pub(super) fn warm_kind(record: &JobRecord, stage: usize) -> Option<u64> {
    let StageRecord { plan, admitted, .. } = record.stages.get(stage)?;
    match plan.role {
        Role::Room => hash(&json!([record.user, warm_key(record, 0, &record.job.work), admitted.size])),
        _ => warm_key(record, stage, record.job.stage(stage)),
    }
}

fn hash(value: &serde_json::Value) -> Option<u64> {
    Sha256::digest(value.to_string()).first_chunk().copied().map(u64::from_be_bytes)
}

/// A room is only held until its leader says what `work` is to be done there. The error is how the attempt ends without
/// having started.
pub(super) fn order_for(cx: &Context, attempt: AttemptId, work: Option<&StageSpec>) -> Result<Launch, Outcome> {
    let unknown = || Outcome::Lost("its launch is not on record".into());
    let Running { started, worker, .. } = *cx.history().running.get(&attempt).ok_or_else(unknown)?;
    let (record, index) = (cx.record(started.job).map_err(|_| unknown())?, started.task.index());
    let (stage, nothing) = (&record.stages[started.task.stage()], StageSpec::default());
    let is_held = stage.plan.role == Role::Room && work.is_none();
    let spec = work.unwrap_or(if is_held { &nothing } else { record.job.stage(started.task.stage()) });
    let container = record.containers.get(&worker).ok_or_else(unknown)?;
    let worker_size = cx.history().workers.get(&worker).ok_or_else(unknown)?.size;
    let own = [
        ("MITTEN_JOB_ID", started.job.to_string()),
        ("MITTEN_STAGE", stage.plan.name.clone()),
        ("MITTEN_TASK_INDEX", index.to_string()),
        ("MITTEN_ATTEMPT", started.number.to_string()),
        ("MITTEN_HOST", container.host.to_string()),
        ("MITTEN_WORKER_ID", container.id.clone()),
    ];
    // A warm process has many tasks, and hears of each on standard input.
    let own = own.into_iter().filter(|(name, _)| spec.keep_warm.is_none() || OF_THE_WORKER.contains(name));
    let files = |of_one_task: bool| {
        let is_of_one_task = |name: &str| spec.keep_warm.as_ref().is_some_and(|warm| warm.is_of_one_task(name));
        let chosen = stage.plan.files.iter().filter(|file| is_of_one_task(&file.name) == of_one_task);
        chosen.map(|file| (file.name.clone(), file.key.clone())).collect()
    };
    let assignment = |warm: &KeepWarm| {
        let line = json!({"job": started.job, "task": index, "attempt": started.number, "message": warm.message});
        let key = warm_key(record, started.task.stage(), spec)?;
        let kind = if stage.plan.role == Role::Room { warm_kind(record, started.task.stage())? } else { key };
        Some(Assignment { key, kind, line: format!("{line}\n").into(), patience: warm.duration(), files: files(true) })
    };
    let is_plain = spec.input.is_none() && spec.output.is_none();
    let (argv, mut env) = match record.job.kind {
        JobKind::Application { .. } => (
            launch_script::argv(spec),
            vec![
                ("CONTAINER_ID".into(), started.job.as_container(started.number)),
                ("NM_HOST".into(), container.address.as_ref().unwrap_or(&container.host).to_string()),
                ("APP_SUBMIT_TIME_ENV".into(), record.submitted_at.millis().to_string()),
            ],
        ),
        _ => (
            if is_plain { spec.argv(index) } else { Vec::new() },
            spec.env(index).map(|(name, value)| (name.into(), value)).collect(),
        ),
    };
    env.extend(own.map(|(name, value)| (name.into(), value)));
    if spec.is_final {
        env.extend(record.result().map(|result| ("MITTEN_RESULT".into(), State::from(result).to_string())));
    }
    Ok(Launch {
        started,
        argv,
        env,
        timeout: spec.timeout(),
        booked_mb: stage.admitted.size.memory_mb,
        worker_mb: worker_size.memory_mb,
        booked_gpus: stage.admitted.size.gpus(),
        worker_gpus: worker_size.gpus(),
        files: files(false),
        brief: if is_plain && stage.plan.files.is_empty() { Bytes::new() } else { brief(cx, record, started)? },
        shuffle_key: record.shuffle_key.clone().filter(|_| stage.plan.role == Role::Map),
        hides_status: record.job.mapreduce().is_some(),
        warm: spec.keep_warm.as_deref().and_then(assignment),
        token: task_tokens::token_of(cx, TaskCaller { job: started.job, task: started.task, number: started.number }),
        job_folder: record.job.has_leader().then(|| cx.address_of(container)),
        held_for: if is_held { warm_kind(record, started.task.stage()) } else { None },
    })
}

fn brief(cx: &Context, record: &JobRecord, Started { attempt, job, task, .. }: Started) -> Result<Bytes, Outcome> {
    let (stage, index) = (&record.stages[task.stage()], task.index());
    let lost = || Outcome::Lost("the output of a map was lost before it started".into());
    let work = match record.job.mapreduce() {
        None => Work::Command(record.job.stage(task.stage()).argv(index)),
        Some(steps) => Work::MapReduce(MapReduceTask {
            mapper: steps.mapper.clone(),
            combiner: steps.combiner.clone(),
            reducer: steps.reducer.clone(),
            reducers: steps.reducer_count(),
            conf: steps.conf.clone(),
            role: stage.plan.role,
            job,
            attempt,
            index,
            memory_mb: stage.admitted.size.memory_mb,
            key: record.shuffle_key.clone().unwrap_or_else(|| String::new().into()),
            sources: if stage.plan.role == Role::Reduce {
                shuffle::sources(record).ok_or_else(lost)?
            } else {
                Vec::new()
            },
        }),
    };
    let brief = Brief {
        systems: cx.constants.systems.clone(),
        files: stage.plan.files.clone(),
        uploads: cx.constants.uploads.clone(),
        cache_bytes: cx.settings.cache_bytes,
        splits: stage.plan.splits_of(index).to_vec(),
        output: stage.plan.output.as_ref().map(|output| output.location.clone()),
        job,
        attempt,
        work,
    };
    wire::encode(&brief).map_err(|error| Outcome::Unable(format!("its description cannot be encoded: {error}")))
}
