//! All that is known about one job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::attempts::Attempts;
use super::output::Output;
use super::products::{Product, Products};
use super::timeline::Spans;
use super::{Container, Lease, StagePhase, StageRecord};
use crate::model::{Admitted, AttemptState, EXIT_KILLED, EXIT_MITTEN, Ended, Ending, Failure, Frame, Job, JobId};
use crate::model::{Locality, LocalityCounts, Outcome, Progress, Secret, Split, StagePlan, Started, State, TaskId};
use crate::model::{Role, Status, Time, WorkerId};

/// What a job takes in the scheduler and in the indexes, beside its record, and for its first worker and span.
const OVERHEAD: usize = 1024;
/// The memory of one entry in a B-tree, whose nodes are half empty.
const CONTAINER_WEIGHT: usize = 32;

pub(crate) struct JobRecord {
    pub(crate) job: Job,
    pub(crate) user: String,
    /// The groups of the token that submitted the job.
    pub(crate) groups: Vec<String>,
    pub(crate) idempotency_key: Option<String>,
    /// Only a job with reducers has this key.
    pub(crate) shuffle_key: Option<Secret>,
    pub(crate) state: State,
    /// Whether a kill has been asked for.
    pub(crate) is_killed: bool,
    /// Whether its final stage is to be killed too. The first kill spares that stage, unless it had started.
    pub(crate) is_cut_short: bool,
    /// The jobs that it comes after, and that have not succeeded.
    pub(crate) awaited: Vec<JobId>,
    /// The exit code and the cause. The first thing to fail for good decides both.
    pub(crate) failure: Option<(i32, Failure)>,
    /// A job has at least one stage.
    pub(crate) stages: Vec<StageRecord>,
    pub(crate) locality: LocalityCounts,
    pub(crate) attempts: Attempts,
    pub(crate) products: Products,
    /// The containers in which the job has had an attempt.
    pub(crate) containers: BTreeMap<WorkerId, Arc<Container>>,
    pub(crate) output: Output,
    pub(crate) output_truncated: bool,
    pub(crate) submitted_at: Time,
    pub(crate) started_at: Option<Time>,
    pub(crate) ended_at: Option<Time>,
    pub(crate) started_cold: bool,
    pub(crate) lease: Option<Box<Lease>>,
    pub(crate) status: Option<Box<Status>>,
    pub(super) derived: Derived,
}

/// What follows from the rest of a record, and is kept so that no question has to go through all of its tasks.
#[derive(Default)]
pub(super) struct Derived {
    pub(super) spans: Spans,
    /// The memory that the job's description and plans take.
    fixed_weight: usize,
    /// The memory of the attempts that the job is sure to make.
    promised_weight: usize,
    /// The sum of the two weights above, as it was before any input was looked up.
    foreseen_weight: usize,
    /// For each stage, the milliseconds that its ended attempts took.
    pub(super) busy_millis: Vec<u64>,
}

impl JobRecord {
    pub(crate) fn new(job: Job, user: String, stages: Vec<(StagePlan, Admitted)>, submitted_at: Time) -> Self {
        let mut record = Self {
            lease: Lease::first_of(&job).map(Box::new),
            job,
            user,
            groups: Vec::new(),
            idempotency_key: None,
            shuffle_key: None,
            state: State::Pending,
            is_killed: false,
            is_cut_short: false,
            awaited: Vec::new(),
            failure: None,
            stages: stages.into_iter().map(|(plan, admitted)| StageRecord::new(plan, admitted)).collect(),
            locality: LocalityCounts::default(),
            attempts: Attempts::default(),
            products: Products::default(),
            containers: BTreeMap::new(),
            output: Output::default(),
            output_truncated: false,
            submitted_at,
            started_at: None,
            ended_at: None,
            started_cold: false,
            status: None,
            derived: Derived::default(),
        };
        record.derive();
        record
    }

    pub(super) fn derive(&mut self) {
        let busy_millis = |stage: usize| {
            let attempts = self.attempts.tried(stage).flat_map(|(task, _)| self.attempts.of(task));
            attempts
                .filter_map(|attempt| Some(attempt.ended_at()?.since(attempt.started_at()).as_millis() as u64))
                .sum()
        };
        let fixed_weight =
            size_of::<Self>() + self.job.weight() + self.stages.iter().map(StageRecord::weight).sum::<usize>();
        let promised_weight = OVERHEAD + self.stages.iter().map(StageRecord::promised_weight).sum::<usize>();
        self.derived = Derived {
            spans: Spans::of(&self.attempts),
            fixed_weight,
            promised_weight,
            foreseen_weight: fixed_weight + promised_weight,
            busy_millis: (0..self.stages.len()).map(busy_millis).collect(),
        };
    }

    /// Roughly the memory that it takes, without its output. While it is unfinished, the attempts that it is sure to
    /// make count already.
    pub(crate) fn weight(&self) -> usize {
        let promised = if self.state.has_ended() { 0 } else { self.derived.promised_weight };
        self.derived.fixed_weight + self.grown_weight().max(promised) + self.status.as_ref().map_or(0, |it| it.weight())
    }

    /// By how much it has outgrown what was counted for it when this master admitted it or took it over.
    pub(crate) fn overgrowth(&self) -> usize {
        self.weight().saturating_sub(self.derived.foreseen_weight)
    }

    fn grown_weight(&self) -> usize {
        let of_workers = self.derived.spans.weight() + self.containers.len() * CONTAINER_WEIGHT;
        self.attempts.weight() + self.products.weight() + of_workers
    }

    /// Until when the job stays in the history. `None` while it is unfinished.
    pub(super) fn kept_until(&self, retention: Duration) -> Option<Time> {
        Some(Time(self.ended_at?.0 + retention))
    }

    /// A task that was still pending when its stage ended counts as killed.
    pub(crate) fn task_state(&self, task: TaskId) -> State {
        let is_over = self.stages.get(task.stage()).is_none_or(|stage| stage.phase.ending().is_some());
        match self.attempts.state(task) {
            State::Pending if is_over => State::Killed,
            state => state,
        }
    }

    /// Whether this is the next attempt of a task that has no result yet, or the next room of its kind.
    pub(crate) fn may_start(&self, Started { task, number, .. }: Started) -> bool {
        let is_open = |StageRecord { plan, phase, .. }: &StageRecord| {
            let is_its_turn =
                if plan.role == Role::Room { task.index() == plan.task_count() } else { plan.has_task(task.index()) };
            *phase == StagePhase::Running && is_its_turn
        };
        self.stages.get(task.stage()).is_some_and(is_open)
            && !self.task_state(task).has_ended()
            && number == self.attempts.count(task) + 1
    }

    pub(crate) fn has_work_left(&self) -> bool {
        !self.state.has_ended() || self.stages.iter().any(StageRecord::has_open_folder)
    }

    pub(crate) fn is_released(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_released)
    }

    /// Whether the job is to end without running the rest of its tasks.
    pub(crate) fn is_stopping(&self) -> bool {
        let stops_all = |ending| ending == Ending::Expired || (ending == Ending::Failed && !self.job.work.keep_going);
        let is_leaderless = self.job.has_leader() && self.stages[0].phase.ending().is_some();
        self.is_killed || is_leaderless || self.stages.iter().filter_map(|stage| stage.phase.ending()).any(stops_all)
    }

    /// Whether a kill has been asked for that concerns this stage.
    pub(crate) fn kills(&self, stage: usize) -> bool {
        if self.job.stage(stage).is_final { self.is_cut_short } else { self.is_killed }
    }

    /// Whether this stage is to end without running the rest of its tasks.
    pub(crate) fn stops(&self, stage: usize) -> bool {
        if self.job.stage(stage).is_final { self.is_cut_short } else { self.is_stopping() }
    }

    /// The worst ending of its stages but the final one. `None` while any of them has not ended.
    pub(crate) fn result(&self) -> Option<Ending> {
        let worst_first = [Ending::Expired, Ending::Failed, Ending::Killed, Ending::Succeeded];
        let others = || self.stages.iter().enumerate().filter(|(index, _)| !self.job.stage(*index).is_final);
        let has = |ending: &Ending| others().any(|(_, stage)| stage.phase == StagePhase::Ended(*ending));
        let have_ended = others().all(|(_, stage)| matches!(stage.phase, StagePhase::Ended(_)));
        have_ended.then(|| worst_first.into_iter().find(has)).flatten()
    }

    pub(super) fn kill(&mut self) {
        let has_started = |stage: usize| self.stages.get(stage).is_some_and(|it| it.phase != StagePhase::Waiting);
        self.is_cut_short = self.is_killed || self.job.final_stage().is_some_and(has_started);
        self.is_killed = true;
    }

    pub(crate) fn progress(&self) -> Progress {
        let all = self.stages.iter().map(|stage| stage.progress).fold(Progress::default(), Progress::plus);
        self.lease.as_ref().map_or(all, |lease| lease.trim(all))
    }

    pub(crate) fn output_files(&self, id: JobId) -> impl Iterator<Item = String> {
        self.output.parts.iter().map(move |part| part.file(id))
    }

    /// The task's stage must exist.
    pub(super) fn start_attempt(
        &mut self,
        task: TaskId,
        (worker, container): (WorkerId, &Arc<Container>),
        locality: Option<Locality>,
        at: Time,
    ) {
        self.state = State::Running;
        self.started_at.get_or_insert(at);
        self.locality.add(locality);
        self.derived.spans.open(worker, at);
        self.containers.entry(worker).or_insert_with(|| container.clone());
        let StageRecord { plan, progress, .. } = &mut self.stages[task.stage()];
        if plan.role == Role::Room {
            (plan.tasks, *progress) = (Some(task.index() + 1), progress.plus(Progress::of_pending(1)));
        }
        self.attempts.expect(task.stage(), self.stages[task.stage()].plan.task_count());
        self.attempts.start(task, worker, locality, at);
        self.set_task_state(task, State::Running);
    }

    pub(super) fn add_output(&mut self, frame: &Frame) {
        let start = self.output.len();
        self.output.append(frame);
        self.attempts.add_output(frame.task, frame.attempt, start..self.output.len());
    }

    pub(super) fn end_attempt(
        &mut self,
        started: Started,
        result: Ended,
        (state, task_state): (AttemptState, State),
        at: Time,
    ) -> Option<()> {
        let (Started { task, number, .. }, stage) = (started, started.task.stage());
        let Ended { outcome, peak_memory_mb, stderr_tail, counters, kept_at, uploaded, .. } = result;
        self.set_task_state(task, task_state);
        let attempt = self.attempts.end((task, number), (state, outcome), peak_memory_mb, at)?;
        self.derived.spans.close(attempt.worker, at);
        self.derived.busy_millis[stage] += at.since(attempt.started_at()).as_millis() as u64;
        if state == AttemptState::Succeeded {
            self.stages[stage].add_winner(started, uploaded);
            self.products.add(task, Product { counters, kept: kept_at.map(|address| (address, started.attempt)) });
        }
        // The status that a leader's attempt has published does not hold for its next attempt.
        if self.job.is_leader(task) && task_state == State::Pending {
            self.status = None;
        }
        // Whether the failure of a room matters is for the leader to say.
        if task_state == State::Failed && self.failure.is_none() && !self.job.is_of_rooms(stage) {
            let attempt = self.attempts.get(task, number)?;
            let mut reason = self.reason(stage, attempt).unwrap_or_default();
            if state == AttemptState::Lost {
                reason = format!("was lost too many times; the last time, {reason}");
            }
            let host = self.containers.get(&attempt.worker).map(|container| container.host.clone());
            let input = self.input_of(task);
            let (stage, task) = (Some(self.stages[stage].plan.name.clone()), Some(task.index()));
            let exit_code = self.exit_code(attempt).filter(|code| *code != 0).unwrap_or(EXIT_MITTEN);
            self.failure = Some((exit_code, Failure { reason, stage, task, input, host, stderr_tail }));
        }
        Some(())
    }

    /// Takes back the result of a map whose output is gone, and has its stage run again.
    pub(super) fn revoke(&mut self, task: TaskId) -> Option<()> {
        let winner = self.attempts.winner(task)?;
        let (number, peak_memory_mb, at) = (winner.number, winner.peak_memory_mb(), winner.ended_at()?);
        let lost = Outcome::Lost("it succeeded, but its output was lost before every reducer had it".into());
        self.attempts.end((task, number), (AttemptState::Lost, lost), peak_memory_mb, at);
        self.products.take_back(task);
        self.set_task_state(task, State::Pending);
        self.stages[task.stage()].set_phase(StagePhase::Waiting);
        Some(())
    }

    pub(super) fn set_splits(&mut self, stage: usize, splits: Vec<Split>) -> Option<()> {
        let stage = self.stages.get_mut(stage).filter(|stage| stage.plan.tasks.is_none())?;
        let (before, count) = (stage.weight(), Split::count_tasks(&splits));
        (stage.plan.tasks, stage.plan.splits, stage.progress) = (Some(count), splits, Progress::of_pending(count));
        self.derived.fixed_weight += stage.weight() - before;
        self.derived.promised_weight += stage.promised_weight();
        Some(())
    }

    /// Adds a stage of rooms, which have the same files as the leader.
    pub(super) fn add_rooms(&mut self, name: String, admitted: Admitted) {
        let files = self.stages[0].plan.files.clone();
        let plan = StagePlan { name, role: Role::Room, files, tasks: Some(0), ..StagePlan::default() };
        let stage = StageRecord::new(plan, admitted);
        self.derived.fixed_weight += stage.weight();
        self.derived.busy_millis.push(0);
        self.stages.push(stage);
    }

    /// Records a failure that is no task's fault.
    pub(super) fn blame(&mut self, stage: usize, reason: String) -> Option<()> {
        let failure = Failure { reason, stage: Some(self.stages.get(stage)?.plan.name.clone()), ..Failure::default() };
        self.failure.get_or_insert((EXIT_MITTEN, failure));
        Some(())
    }

    pub(super) fn reshape(&mut self, lease: Lease) -> Option<()> {
        let stage = self.stages.first_mut()?;
        let added = lease.tasks.saturating_sub(stage.progress.total);
        (stage.progress.total, stage.progress.pending) = (stage.progress.total + added, stage.progress.pending + added);
        (stage.plan.tasks, self.lease) = (Some(stage.progress.total), Some(lease.into()));
        Some(())
    }

    pub(super) fn release(&mut self) {
        self.is_killed = true;
        if let Some(lease) = &mut self.lease {
            lease.is_released = true;
        }
        // A task that has served, and is not wanted at the moment, has done its part too.
        for (task, _) in Vec::from_iter(self.attempts.tried(0).filter(|(_, state)| *state == State::Pending)) {
            self.set_task_state(task, State::Succeeded);
        }
    }

    pub(super) fn forfeit(&mut self, exit_code: i32, failure: Failure) {
        self.release();
        if let Some(lease) = &mut self.lease {
            (lease.has_failed, self.failure) = (true, Some((exit_code, failure)));
        }
    }

    pub(super) fn end(&mut self, ending: Ending, at: Time) {
        for stage in self.stages.iter_mut().filter(|stage| !matches!(stage.phase, StagePhase::Ended(_))) {
            stage.set_phase(StagePhase::Ended(ending));
        }
        if let Some(stage) = self.stages.first().filter(|_| ending == Ending::Expired) {
            let reason = format!("it outlived the application lifetime of {}", stage.admitted.queue);
            self.failure = Some((EXIT_KILLED, Failure { reason, ..Failure::default() }));
        }
        (self.state, self.ended_at) = (ending.into(), Some(at));
        self.attempts.shrink();
        self.products.keep_only_totals();
    }

    /// The task's stage must exist.
    fn set_task_state(&mut self, task: TaskId, state: State) {
        let (before, progress) = (self.attempts.set_state(task, state), &mut self.stages[task.stage()].progress);
        *progress.count_of(before) -= 1;
        *progress.count_of(state) += 1;
    }
}
