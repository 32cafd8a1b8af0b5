//! The stored form of a job's record.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::job::{Spec, StagePlan};
use super::pieces::Pieces;
use super::words::{AttemptState, Container, Counter, FolderState, Lease, Locality, Outcome, Part, Resources};
use super::words::{StagePhase, State, Status, Tally};
use super::{Stored, Unwritable, stored_struct};
use crate::history::attempts::{self, Attempts};
use crate::history::{self, output, products};
use crate::model::{self, AttemptId, Host, JobId, Secret, TaskId, Time, WorkerId};

#[derive(Serialize, Deserialize)]
pub(super) struct Admitted {
    queue: String,
    priority: i32,
    profile: String,
    size: Resources,
    /// Format 1 has the size of the profile's workers here. Nothing reads it, since each worker has its own.
    _worker_size: Option<Resources>,
}

impl Stored<model::Admitted> for Admitted {
    fn store(model::Admitted { queue, priority, profile, size }: &model::Admitted) -> Self {
        Self {
            queue: queue.clone(),
            priority: *priority,
            profile: profile.clone(),
            size: Stored::store(size),
            _worker_size: None,
        }
    }

    fn load(self) -> model::Admitted {
        model::Admitted { queue: self.queue, priority: self.priority, profile: self.profile, size: self.size.load() }
    }
}

stored_struct!(Progress for model::Progress {
    total: u32, pending: u32, running: u32, succeeded: u32, failed: u32, killed: u32,
});
stored_struct!(Failure for model::Failure {
    reason: String,
    stage: Option<String>,
    task: Option<u32>,
    host: Option<Host>,
    stderr_tail: String,
    #[serde(default)]
    input: Option<String>,
});
stored_struct!(LocalityCounts for model::LocalityCounts { host: u32, rack: u32, any: u32 });
stored_struct!(Product for products::Product { counters: Vec<Counter>, kept: Option<(String, AttemptId)> });
stored_struct!(Winners for model::Winners { attempts: Vec<AttemptId>, untallied: Vec<(u32, u32)> });
stored_struct!(Folder for history::Folder { state: FolderState, winners: Winners, uploaded: Tally });

#[derive(Serialize, Deserialize)]
pub(super) struct JobRecord {
    spec: Spec,
    user: String,
    idempotency_key: Option<String>,
    shuffle_key: Option<Secret>,
    /// Only format 1 has a value here, and nothing reads it.
    weight: usize,
    state: State,
    is_killed: bool,
    failure: Option<(i32, Failure)>,
    stages: Vec<StageRecord>,
    locality: LocalityCounts,
    /// Only format 1 has tasks here.
    tasks: BTreeMap<TaskId, Task>,
    containers: BTreeMap<WorkerId, Container>,
    output: (Vec<Part>, Bytes),
    output_truncated: bool,
    submitted_at: Time,
    started_at: Option<Time>,
    ended_at: Option<Time>,
    #[serde(default)]
    started_cold: bool,
    #[serde(default)]
    application_type: Option<String>,
    #[serde(default)]
    lease: Option<Box<Lease>>,
    /// Pairs of a `TaskId` and a [`Task`], one after the other, so that only one at a time is unpacked in memory.
    #[serde(default)]
    packed_tasks: Bytes,
    /// Format 1 lacks these totals, and has only each attempt's own counters.
    #[serde(default)]
    counters: Option<Vec<Counter>>,
    #[serde(default)]
    status: Option<Box<Status>>,
    #[serde(default)]
    groups: Vec<String>,
    #[serde(default)]
    awaited: Vec<JobId>,
    #[serde(default)]
    is_cut_short: bool,
}

#[derive(Serialize, Deserialize)]
struct StageRecord {
    plan: StagePlan,
    admitted: Admitted,
    phase: StagePhase,
    progress: Progress,
    /// Only format 1 has a value here, and nothing reads it.
    is_spoilt: bool,
    #[serde(default)]
    folder: Option<Box<Folder>>,
}

#[derive(Serialize, Deserialize)]
struct Task {
    state: State,
    /// In order.
    attempts: Vec<Attempt>,
}

#[derive(Serialize, Deserialize)]
struct Attempt {
    worker: WorkerId,
    locality: Option<Locality>,
    state: AttemptState,
    outcome: Option<Outcome>,
    peak_memory_mb: Option<u32>,
    output: Range<u64>,
    started_at: Time,
    ended_at: Option<Time>,
    product: Option<Product>,
}

/// This leaves the tasks out. A job that has just been submitted has none to store.
impl Stored<history::JobRecord> for JobRecord {
    fn store(record: &history::JobRecord) -> Self {
        let (spec, application_type) = Spec::of_job(&record.job);
        Self {
            spec,
            user: record.user.clone(),
            groups: record.groups.clone(),
            idempotency_key: record.idempotency_key.clone(),
            shuffle_key: record.shuffle_key.clone(),
            weight: 0,
            state: Stored::store(&record.state),
            is_killed: record.is_killed,
            is_cut_short: record.is_cut_short,
            awaited: record.awaited.clone(),
            failure: Stored::store(&record.failure),
            stages: Stored::store(&record.stages),
            locality: Stored::store(&record.locality),
            tasks: BTreeMap::new(),
            containers: record.containers.iter().map(|(id, container)| (*id, Stored::store(container))).collect(),
            output: (Stored::store(&record.output.parts), record.output.blocks_from(0).concat().into()),
            output_truncated: record.output_truncated,
            submitted_at: record.submitted_at,
            started_at: record.started_at,
            ended_at: record.ended_at,
            started_cold: record.started_cold,
            application_type,
            lease: Stored::store(&record.lease),
            packed_tasks: Bytes::new(),
            status: Stored::store(&record.status),
            counters: Some(record.products.totals().map(|counter| Stored::store(&counter)).collect()),
        }
    }

    fn load(self) -> history::JobRecord {
        let mut record = history::JobRecord {
            job: self.spec.into_job(self.application_type),
            user: self.user,
            groups: self.groups,
            idempotency_key: self.idempotency_key,
            shuffle_key: self.shuffle_key,
            state: self.state.load(),
            is_killed: self.is_killed,
            is_cut_short: self.is_cut_short,
            awaited: self.awaited,
            failure: self.failure.load(),
            stages: self.stages.load(),
            locality: self.locality.load(),
            attempts: Attempts::default(),
            products: Default::default(),
            containers: self.containers.into_iter().map(|(id, container)| (id, container.load())).collect(),
            output: output::Output { parts: self.output.0.load(), tail: self.output.1.into() },
            output_truncated: self.output_truncated,
            submitted_at: self.submitted_at,
            started_at: self.started_at,
            ended_at: self.ended_at,
            started_cold: self.started_cold,
            lease: self.lease.load(),
            status: self.status.load(),
            derived: Default::default(),
        };
        record.derive();
        record
    }
}

impl JobRecord {
    /// Adds a task to `packed`, unless it has had no attempt.
    pub(super) fn pack_task(record: &history::JobRecord, id: TaskId, packed: &mut Pieces) -> Result<(), Unwritable> {
        let mut attempts = Vec::from_iter(record.attempts.of(id).map(|attempt| Attempt::of(record, id, attempt)));
        attempts.reverse();
        let task = Task { state: Stored::store(&record.attempts.state(id)), attempts };
        Ok(if task.attempts.is_empty() { Ok(()) } else { rmp_serde::encode::write(packed, &(id, task)) }?)
    }

    pub(super) fn with_tasks(self, packed: Vec<u8>) -> Self {
        Self { packed_tasks: packed.into(), ..self }
    }

    pub(super) fn load_with_tasks(mut self) -> Result<history::JobRecord, rmp_serde::decode::Error> {
        let (tasks, packed) = (std::mem::take(&mut self.tasks), std::mem::take(&mut self.packed_tasks));
        let (counters, mut unread) = (self.counters.take(), &packed[..]);
        let mut record = self.load();
        for (id, task) in tasks {
            task.add_to(&mut record, id);
            // Format 1 names a winner's uploads by its task and its number.
            if let Some(stage) = record.stages.get_mut(id.stage()).filter(|stage| stage.has_open_folder())
                && let Some((folder, winner)) = stage.folder.as_mut().zip(record.attempts.winner(id))
            {
                folder.winners.untallied.push((id.index(), winner.number));
            }
        }
        while !unread.is_empty() {
            let (id, task): (TaskId, Task) = rmp_serde::from_read(&mut unread)?;
            task.add_to(&mut record, id);
        }
        if let Some(totals) = counters {
            record.products.set_totals(totals.load());
        }
        if record.state.has_ended() {
            record.attempts.shrink();
            record.products.keep_only_totals();
        }
        record.derive();
        Ok(record)
    }
}

impl Stored<history::StageRecord> for StageRecord {
    fn store(history::StageRecord { plan, admitted, phase, progress, folder }: &history::StageRecord) -> Self {
        Self {
            plan: Stored::store(plan),
            admitted: Stored::store(admitted),
            phase: Stored::store(phase),
            progress: Stored::store(progress),
            is_spoilt: false,
            folder: Stored::store(folder),
        }
    }

    fn load(self) -> history::StageRecord {
        let mut stage = history::StageRecord::new(self.plan.load(), self.admitted.load());
        // For format 1, this works the folder's state out from the phase.
        stage.set_phase(self.phase.load());
        history::StageRecord { progress: self.progress.load(), folder: self.folder.load().or(stage.folder), ..stage }
    }
}

impl Attempt {
    fn of(record: &history::JobRecord, task: TaskId, attempt: &attempts::Attempt) -> Self {
        let product = record.products.of(task).filter(|_| attempt.state == model::AttemptState::Succeeded);
        Self {
            worker: attempt.worker,
            locality: Stored::store(&attempt.locality),
            state: Stored::store(&attempt.state),
            outcome: record.attempts.outcome(attempt).map(|outcome| Stored::store(&*outcome)),
            peak_memory_mb: attempt.peak_memory_mb(),
            output: attempt.output(),
            started_at: attempt.started_at(),
            ended_at: attempt.ended_at(),
            product: product.map(Stored::store),
        }
    }
}

impl Task {
    /// The record's counts include this task already.
    fn add_to(self, record: &mut history::JobRecord, id: TaskId) {
        let Some(stage) = record.stages.get(id.stage()) else { return };
        let attempts = &mut record.attempts;
        attempts.expect(id.stage(), stage.plan.task_count());
        attempts.set_state(id, self.state.load());
        for attempt in self.attempts {
            let number = attempts.start(id, attempt.worker, attempt.locality.load(), attempt.started_at);
            attempts.add_output(id, number, attempt.output);
            if let Some((outcome, at)) = attempt.outcome.zip(attempt.ended_at) {
                attempts.end((id, number), (attempt.state.load(), outcome.load()), attempt.peak_memory_mb, at);
            }
            if let Some(product) = attempt.product {
                record.products.add(id, product.load());
            }
        }
    }
}
