//! All that is known about one job. It is stored as it is: see `entry` before changing any of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::history::Container;
use super::leases::Lease;
use super::output::Output;
use super::timeline::Spans;
use crate::model::{AttemptId, AttemptState, EXIT_KILLED, EXIT_MITTEN, Failure, Frame, JobId, JobSpec, Locality};
use crate::model::{LocalityCounts, Progress, Secret, Split, StagePlan, State, TaskId, Time, WorkerId};
use crate::scheduler::{Admitted, Ending};
use crate::wire::{Counter, Ended, Outcome, Started};

/// What an attempt adds to its job's weight. A map's nodes are half empty.
const ATTEMPT_WEIGHT: usize = size_of::<AttemptRecord>() + 2 * size_of::<TaskRecord>();
/// Beside its text: its record, its map of variables, and its place in the scheduler's indexes.
const LISTED_TASK_WEIGHT: usize = 512;

/// What those who follow a job are woken with. They are also woken by the end of any attempt.
#[derive(Clone, Copy, Default)]
pub(crate) struct Changes {
    pub(crate) output_bytes: u64,
    pub(crate) ended: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct JobRecord {
    pub(super) spec: JobSpec,
    pub(super) user: String,
    pub(super) idempotency_key: Option<String>,
    /// For a job with reducers.
    pub(super) shuffle_key: Option<Secret>,
    /// Roughly the memory that it takes, without its output.
    pub(super) weight: usize,
    pub(super) state: State,
    /// Whether that has been asked for.
    pub(super) is_killed: bool,
    /// The first thing to fail for good decides both.
    pub(super) failure: Option<(i32, Failure)>,
    /// There is at least one.
    pub(super) stages: Vec<StageRecord>,
    pub(super) locality: LocalityCounts,
    /// Only those that have had an attempt.
    pub(super) tasks: BTreeMap<TaskId, TaskRecord>,
    /// Those in which it has had an attempt.
    pub(super) containers: BTreeMap<WorkerId, Arc<Container>>,
    pub(super) output: Output,
    pub(super) output_truncated: bool,
    pub(super) submitted_at: Time,
    pub(super) started_at: Option<Time>,
    pub(super) ended_at: Option<Time>,
    #[serde(default)]
    pub(super) started_cold: bool,
    /// Of a job that came as a YARN application, and is launched as one.
    #[serde(default)]
    pub(super) application_type: Option<String>,
    #[serde(default)]
    pub(super) lease: Option<Box<Lease>>,
    #[serde(skip)]
    pub(super) spans: Spans,
    #[serde(skip)]
    pub(super) changes: watch::Sender<Changes>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StageRecord {
    pub(super) plan: StagePlan,
    pub(super) admitted: Admitted,
    pub(super) phase: StagePhase,
    pub(super) progress: Progress,
    /// Whether its output folder may lack the files of tasks that have succeeded.
    pub(super) is_spoilt: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum StagePhase {
    Waiting,
    /// The scheduler has it.
    Running,
    /// Its tasks have ended so, and its output folder is being put in order.
    Committing(Ending),
    Ended(Ending),
}

#[derive(Serialize, Deserialize)]
pub(super) struct TaskRecord {
    pub(super) state: State,
    pub(super) attempts: Vec<AttemptRecord>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct AttemptRecord {
    pub(super) worker: WorkerId,
    pub(super) locality: Option<Locality>,
    pub(super) state: AttemptState,
    pub(super) outcome: Option<Outcome>,
    pub(super) peak_memory_mb: Option<u32>,
    pub(super) output: Range<u64>,
    pub(super) started_at: Time,
    pub(super) ended_at: Option<Time>,
    pub(super) product: Option<Box<Product>>,
}

/// What an attempt of a MapReduce job has left.
#[derive(Serialize, Deserialize)]
pub(super) struct Product {
    pub(super) counters: Vec<Counter>,
    /// Where a map's output is served, and by which name.
    pub(super) kept: Option<(String, AttemptId)>,
}

impl StagePhase {
    /// Of its tasks, once they have all ended.
    pub(super) fn ending(self) -> Option<Ending> {
        if let Self::Committing(ending) | Self::Ended(ending) = self { Some(ending) } else { None }
    }
}

impl TaskRecord {
    /// With its number.
    pub(super) fn winner(&self) -> Option<(u32, &AttemptRecord)> {
        (1..).zip(&self.attempts).find(|(_, attempt)| attempt.state == AttemptState::Succeeded)
    }
}

impl JobRecord {
    pub(super) fn new(spec: JobSpec, user: String, stages: Vec<(StagePlan, Admitted)>, request_bytes: usize) -> Self {
        let listed = spec.stages.iter().chain([&spec]).map(|stage| stage.listed_tasks().len()).sum::<usize>();
        let planned = stages.iter().map(|(plan, _)| size_of::<StageRecord>() + weight_of(&plan.splits)).sum::<usize>();
        let stage = |(plan, admitted): (StagePlan, _)| {
            let progress = Progress::of_pending(plan.task_count());
            StageRecord { plan, admitted, phase: StagePhase::Waiting, progress, is_spoilt: false }
        };
        Self {
            weight: size_of::<Self>() + request_bytes + listed * LISTED_TASK_WEIGHT + planned,
            lease: Lease::first_of(&spec).map(Box::new),
            spec,
            user,
            idempotency_key: None,
            shuffle_key: None,
            state: State::Pending,
            is_killed: false,
            failure: None,
            stages: stages.into_iter().map(stage).collect(),
            locality: LocalityCounts::default(),
            tasks: BTreeMap::new(),
            containers: BTreeMap::new(),
            output: Output::default(),
            output_truncated: false,
            submitted_at: Time::now(),
            started_at: None,
            ended_at: None,
            started_cold: false,
            application_type: None,
            spans: Spans::default(),
            changes: watch::Sender::default(),
        }
    }

    /// `None` while it is unfinished.
    pub(super) fn kept_until(&self, retention: Duration) -> Option<SystemTime> {
        Some(self.ended_at?.0 + retention)
    }

    /// A task that was still pending when its stage ended counts as killed.
    pub(super) fn task(&self, id: TaskId) -> (State, &[AttemptRecord]) {
        let (state, attempts) =
            self.tasks.get(&id).map_or((State::Pending, &[][..]), |task| (task.state, &task.attempts));
        let is_over = self.stages.get(id.stage()).is_none_or(|stage| stage.phase.ending().is_some());
        (if state == State::Pending && is_over { State::Killed } else { state }, attempts)
    }

    pub(super) fn tasks_of(&self, stage: usize) -> impl Iterator<Item = (TaskId, &TaskRecord)> {
        self.tasks.range(TaskId::all_of(stage)).map(|(id, task)| (*id, task))
    }

    /// Counted from 1.
    pub(super) fn next_attempt_of(&self, task: TaskId) -> u32 {
        self.task(task).1.len() as u32 + 1
    }

    /// Whether it is the next attempt of a task that has no result yet.
    pub(super) fn may_start(&self, Started { task, number, .. }: Started) -> bool {
        self.stages
            .get(task.stage())
            .is_some_and(|stage| stage.phase == StagePhase::Running && stage.plan.has_task(task.index()))
            && !self.task(task).0.has_ended()
            && number == self.next_attempt_of(task)
    }

    pub(super) fn start_attempt(
        &mut self,
        task: TaskId,
        (worker, container): (WorkerId, &Arc<Container>),
        locality: Option<Locality>,
        started_at: Time,
    ) {
        (self.state, self.weight) = (State::Running, self.weight + ATTEMPT_WEIGHT);
        self.started_at.get_or_insert(started_at);
        self.locality.add(locality);
        self.spans.open(worker, started_at);
        self.containers.entry(worker).or_insert_with(|| container.clone());
        let attempts = &mut self.set_task_state(task, State::Running).attempts;
        attempts.reserve_exact(1);
        let (state, outcome, peak_memory_mb, ended_at, product) = (AttemptState::Running, None, None, None, None);
        attempts.push(AttemptRecord {
            worker,
            locality,
            state,
            outcome,
            peak_memory_mb,
            output: 0..0,
            started_at,
            ended_at,
            product,
        });
    }

    pub(super) fn add_output(&mut self, frame: &Frame) {
        let start = self.output.len();
        self.output.append(&frame.encode());
        if let Some(AttemptRecord { output, .. }) = attempt_in(&mut self.tasks, frame.task, frame.attempt) {
            *output = if output.is_empty() { start } else { output.start }..self.output.len();
        }
        self.announce();
    }

    pub(super) fn output_files(&self, id: JobId) -> impl Iterator<Item = String> {
        self.output.parts.iter().map(move |part| part.file(id))
    }

    pub(super) fn end_attempt(
        &mut self,
        started: Started,
        result: Ended,
        (state, task_state): (AttemptState, State),
        at: Time,
    ) {
        let Ended { outcome, peak_memory_mb, stderr_tail, counters, kept_at, .. } = result;
        self.set_task_state(started.task, task_state);
        let Some(attempt) = attempt_in(&mut self.tasks, started.task, started.number) else { return };
        (attempt.state, attempt.ended_at, attempt.outcome, attempt.peak_memory_mb) =
            (state, Some(at), Some(outcome), peak_memory_mb);
        self.spans.close(attempt.worker, at);
        if state == AttemptState::Succeeded && (kept_at.is_some() || !counters.is_empty()) {
            let names = counters.iter().map(|counter| size_of::<Counter>() + counter.group.len() + counter.name.len());
            self.weight += size_of::<Product>() + names.sum::<usize>();
            attempt.product =
                Some(Box::new(Product { counters, kept: kept_at.map(|address| (address, started.attempt)) }));
        }
        if task_state == State::Failed && self.failure.is_none() {
            let mut reason = attempt.reason(self.spec.stage(started.task.stage())).unwrap_or_default();
            if state == AttemptState::Lost {
                reason = format!("was lost too many times; the last time, {reason}");
            }
            let host = self.containers.get(&attempt.worker).map(|container| container.host.clone());
            let (stage, task) = (Some(self.stages[started.task.stage()].plan.name.clone()), Some(started.task.index()));
            self.failure = Some((
                attempt.exit_code().filter(|code| *code != 0).unwrap_or(EXIT_MITTEN),
                Failure { reason, stage, task, host, stderr_tail },
            ));
        }
        self.announce();
    }

    /// Takes back the result of a map whose output is gone, and has its stage run again.
    pub(super) fn revoke(&mut self, task: TaskId) -> Option<()> {
        let (number, _) = self.tasks.get(&task)?.winner()?;
        let attempt = attempt_in(&mut self.tasks, task, number)?;
        let lost = Outcome::Lost("it succeeded, but its output was lost before every reducer had it".into());
        (attempt.state, attempt.outcome, attempt.product) = (AttemptState::Lost, Some(lost), None);
        self.set_task_state(task, State::Pending);
        self.set_phase(task.stage(), StagePhase::Waiting)
    }

    pub(super) fn set_splits(&mut self, stage: usize, splits: Vec<Split>) -> Option<()> {
        let stage = self.stages.get_mut(stage).filter(|stage| stage.plan.tasks.is_none())?;
        self.weight += weight_of(&splits);
        (stage.plan.tasks, stage.progress) = (Some(splits.len() as u32), Progress::of_pending(splits.len() as u32));
        stage.plan.splits = splits;
        Some(())
    }

    pub(super) fn set_phase(&mut self, stage: usize, phase: StagePhase) -> Option<()> {
        let stage = self.stages.get_mut(stage)?;
        stage.phase = phase;
        if phase.ending().is_some() {
            stage.progress.killed += std::mem::take(&mut stage.progress.pending);
        }
        self.announce();
        Some(())
    }

    /// For a failure that is no task's.
    pub(super) fn blame(&mut self, stage: usize, reason: String) -> Option<()> {
        let stage = self.stages.get_mut(stage)?;
        stage.is_spoilt = true;
        let failure = Failure { reason, stage: Some(stage.plan.name.clone()), ..Failure::default() };
        self.failure.get_or_insert((EXIT_MITTEN, failure));
        Some(())
    }

    pub(super) fn end(&mut self, ending: Ending, at: Time) {
        for stage in 0..self.stages.len() {
            if !matches!(self.stages[stage].phase, StagePhase::Ended(_)) {
                self.stages[stage].is_spoilt = self.stages[stage].plan.output.is_some();
                self.set_phase(stage, StagePhase::Ended(ending));
            }
        }
        if let Some(stage) = self.stages.first().filter(|_| ending == Ending::Expired) {
            let reason = format!("it outlived the application lifetime of {}", stage.admitted.queue);
            self.failure = Some((EXIT_KILLED, Failure { reason, ..Failure::default() }));
        }
        (self.state, self.ended_at) = (ending.into(), Some(at));
        self.announce();
    }

    /// Wakes those who follow it.
    pub(super) fn announce(&self) {
        self.changes.send_replace(Changes { output_bytes: self.output.len(), ended: self.state.has_ended() });
    }

    /// The task's stage must exist.
    pub(super) fn set_task_state(&mut self, task: TaskId, state: State) -> &mut TaskRecord {
        let record = self.tasks.entry(task).or_insert(TaskRecord { state: State::Pending, attempts: Vec::new() });
        let progress = &mut self.stages[task.stage()].progress;
        *progress.count_of(std::mem::replace(&mut record.state, state)) -= 1;
        *progress.count_of(state) += 1;
        record
    }
}

fn attempt_in(tasks: &mut BTreeMap<TaskId, TaskRecord>, task: TaskId, number: u32) -> Option<&mut AttemptRecord> {
    tasks.get_mut(&task)?.attempts.get_mut((number as usize).checked_sub(1)?)
}

fn weight_of(splits: &[Split]) -> usize {
    splits.iter().map(|split| LISTED_TASK_WEIGHT + split.location.len()).sum()
}
