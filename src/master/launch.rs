//! Telling a worker all that it needs to run an attempt.

use bytes::Bytes;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::history::Running;
use super::record::{JobRecord, StageRecord};
use super::{Master, launch_script};
use crate::model::{AttemptId, KeepWarm, Role, WorkerId};
use crate::plan;
use crate::wire::{self, Assignment, Brief, Ended, Launch, MapReduceTask, Order, Outcome, Started, Work};

const OF_THE_WORKER: [&str; 2] = ["MITTEN_HOST", "MITTEN_WORKER_ID"];

impl JobRecord {
    /// It stands for all that is fixed when a stage's process starts, if that is to be kept warm.
    pub(super) fn warm_key(&self, stage: usize) -> Option<u64> {
        let (spec, StageRecord { plan, admitted, .. }) = (self.spec.stage(stage), self.stages.get(stage)?);
        spec.keep_warm.as_ref()?;
        let files = Vec::from_iter(plan.files.iter().map(|file| (&file.name, &file.key)));
        let fixed = json!([self.user, spec.command, spec.env, files, admitted.size]).to_string();
        Sha256::digest(fixed).first_chunk().copied().map(u64::from_be_bytes)
    }
}

impl Master {
    pub(super) fn launch(&mut self, worker: WorkerId, attempt: AttemptId) {
        let Some(launch) = self.launch_of(attempt) else {
            let lost = Outcome::Lost("the output of a map was lost before it started".into());
            return self.end_attempt(worker, Ended::without_trace(attempt, lost));
        };
        if launch.shuffle_key.is_some() {
            self.note_keeping(launch.started.job, worker);
        }
        self.order(worker, Order::Launch(launch));
    }

    fn launch_of(&self, attempt: AttemptId) -> Option<Launch> {
        let Running { started, worker, .. } = *self.history.running.get(&attempt)?;
        let (record, index) = (self.history.jobs.get(&started.job)?, started.task.index());
        let (spec, stage) = (record.spec.stage(started.task.stage()), record.stages.get(started.task.stage())?);
        let container = record.containers.get(&worker)?;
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
        let assignment = |warm: &KeepWarm| {
            let line = json!({"job": started.job, "task": index, "attempt": started.number, "message": warm.message});
            let key = record.warm_key(started.task.stage())?;
            Some(Assignment { key, line: format!("{line}\n").into(), patience: warm.duration() })
        };
        let is_plain = spec.input.is_none() && spec.output.is_none();
        let (argv, mut env) = match record.application_type {
            Some(_) => (
                launch_script::argv(spec),
                vec![
                    ("CONTAINER_ID".into(), started.job.as_container(started.number)),
                    ("NM_HOST".into(), container.host.to_string()),
                    ("APP_SUBMIT_TIME_ENV".into(), record.submitted_at.millis().to_string()),
                ],
            ),
            None => (
                if is_plain { spec.argv(index) } else { Vec::new() },
                spec.env(index).map(|(name, value)| (name.into(), value)).collect(),
            ),
        };
        env.extend(own.map(|(name, value)| (name.into(), value)));
        Some(Launch {
            started,
            argv,
            env,
            timeout: spec.timeout(),
            booked_mb: stage.admitted.size.memory_mb,
            worker_mb: stage.admitted.worker_size.memory_mb,
            files: stage.plan.files.iter().map(|file| (file.name.clone(), file.key.clone())).collect(),
            brief: if is_plain && spec.files.is_empty() {
                Bytes::new()
            } else {
                wire::encode(&self.brief(record, started)?).ok()?
            },
            shuffle_key: record.shuffle_key.clone().filter(|_| stage.plan.role == Role::Map),
            warm: spec.keep_warm.as_deref().and_then(assignment),
        })
    }

    fn brief(&self, record: &JobRecord, Started { attempt, job, task, number }: Started) -> Option<Brief> {
        let (spec, stage, index) = (record.spec.stage(task.stage()), record.stages.get(task.stage())?, task.index());
        let work = match &spec.mapreduce {
            None => Work::Command(spec.argv(index)),
            Some(steps) => Work::MapReduce(MapReduceTask {
                steps: (**steps).clone(),
                role: stage.plan.role,
                job,
                attempt,
                index,
                memory_mb: stage.admitted.size.memory_mb,
                key: record.shuffle_key.clone().unwrap_or_else(|| String::new().into()),
                sources: if stage.plan.role == Role::Reduce { record.sources()? } else { Vec::new() },
            }),
        };
        Some(Brief {
            systems: wire::encode(&self.identity.systems).ok()?,
            files: stage.plan.files.clone(),
            cache_bytes: self.settings.cache_bytes,
            splits: stage.plan.splits_of(index).to_vec(),
            upload_to: stage.plan.output.as_ref().map(|folder| plan::output::of_attempt(folder, job, index, number)),
            work,
        })
    }
}
