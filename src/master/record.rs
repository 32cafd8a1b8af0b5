//! All that is known about one job, and how it is shown.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::history::Container;
use super::output::Output;
use crate::model::{AttemptId, AttemptState, AttemptView, EXIT_KILLED, EXIT_MITTEN, EXIT_TIMED_OUT, Failure, Frame};
use crate::model::{JobId, JobSpec, JobView, Locality, LocalityCounts, MAIN_STAGE, Progress, State, TaskView, Time};
use crate::model::{Waiting, WorkerId};
use crate::scheduler::{Admitted, Ending, PastJob, PastTask, Setbacks};
use crate::wire::{Ended, Outcome, Started};

/// What an attempt adds to its job's weight. A map's nodes are half empty.
pub(super) const ATTEMPT_WEIGHT: usize = size_of::<AttemptRecord>() + 2 * size_of::<TaskRecord>();
/// Beside its text: its record, its map of variables, and its place in the scheduler's indexes.
const LISTED_TASK_WEIGHT: usize = 512;

/// What those who follow a job are woken with. They are also woken by the end of any attempt.
#[derive(Clone, Copy, Default)]
pub(crate) struct Changes {
    pub(crate) output_bytes: u64,
    pub(crate) ended: bool,
}

/// Whose output is wanted. With no attempt, the task's last.
#[derive(Clone, Copy)]
pub(crate) struct LogSelector {
    pub(crate) task: u32,
    pub(crate) attempt: Option<u32>,
}

/// Where in the job's output an attempt's frames are, among other attempts'.
pub(crate) struct LogWindow {
    /// `None` while the task has not started.
    pub(crate) attempt: Option<u32>,
    pub(crate) range: Range<u64>,
    pub(crate) is_complete: bool,
}

/// It is stored as it is: see `entry` before changing it.
#[derive(Serialize, Deserialize)]
pub(super) struct JobRecord {
    pub(super) spec: JobSpec,
    pub(super) user: String,
    pub(super) admitted: Admitted,
    pub(super) idempotency_key: Option<String>,
    request_bytes: usize,
    pub(super) state: State,
    /// Whether that has been asked for.
    pub(super) is_killed: bool,
    /// The first task to fail for good decides both.
    failure: Option<(i32, Failure)>,
    progress: Progress,
    locality: LocalityCounts,
    /// Only those that have had an attempt.
    tasks: BTreeMap<u32, TaskRecord>,
    attempts: usize,
    /// Those in which it has had an attempt.
    containers: BTreeMap<WorkerId, Arc<Container>>,
    pub(super) output: Output,
    pub(super) output_truncated: bool,
    submitted_at: Time,
    started_at: Option<Time>,
    ended_at: Option<Time>,
    #[serde(skip)]
    pub(super) changes: watch::Sender<Changes>,
}

#[derive(Serialize, Deserialize)]
struct TaskRecord {
    state: State,
    attempts: Vec<AttemptRecord>,
}

#[derive(Serialize, Deserialize)]
struct AttemptRecord {
    worker: WorkerId,
    locality: Option<Locality>,
    state: AttemptState,
    outcome: Option<Outcome>,
    peak_memory_mb: Option<u32>,
    output: Range<u64>,
    started_at: Time,
    ended_at: Option<Time>,
}

impl JobRecord {
    pub(super) fn new(spec: JobSpec, user: String, admitted: Admitted, request_bytes: usize) -> Self {
        let total = spec.task_count();
        Self {
            spec,
            user,
            admitted,
            idempotency_key: None,
            request_bytes,
            state: State::Pending,
            is_killed: false,
            failure: None,
            progress: Progress { total, pending: total, ..Progress::default() },
            locality: LocalityCounts::default(),
            tasks: BTreeMap::new(),
            attempts: 0,
            containers: BTreeMap::new(),
            output: Output::default(),
            output_truncated: false,
            submitted_at: Time::now(),
            started_at: None,
            ended_at: None,
            changes: watch::Sender::default(),
        }
    }

    /// Roughly the memory that it takes, without its output.
    pub(super) fn weight(&self) -> usize {
        let listed = self.spec.listed_tasks().len() * LISTED_TASK_WEIGHT;
        size_of::<Self>() + self.request_bytes + listed + self.attempts * ATTEMPT_WEIGHT
    }

    /// `None` while it is unfinished.
    pub(super) fn kept_until(&self, retention: Duration) -> Option<SystemTime> {
        Some(self.ended_at?.0 + retention)
    }

    /// Counted from 1.
    pub(super) fn next_attempt_of(&self, task: u32) -> u32 {
        self.task(task).1.len() as u32 + 1
    }

    /// Whether it is the attempt that its task waits for.
    pub(super) fn may_start(&self, Started { task, number, .. }: Started) -> bool {
        task < self.progress.total && self.task(task).0 == State::Pending && number == self.next_attempt_of(task)
    }

    pub(super) fn start_attempt(
        &mut self,
        task: u32,
        (worker, container): (WorkerId, &Arc<Container>),
        locality: Option<Locality>,
        started_at: Time,
    ) {
        (self.state, self.attempts) = (State::Running, self.attempts + 1);
        self.started_at.get_or_insert(started_at);
        self.locality.add(locality);
        self.containers.entry(worker).or_insert_with(|| container.clone());
        let attempts = &mut self.set_task_state(task, State::Running).attempts;
        attempts.reserve_exact(1);
        let (state, outcome, peak_memory_mb, ended_at) = (AttemptState::Running, None, None, None);
        attempts.push(AttemptRecord {
            worker,
            locality,
            state,
            outcome,
            peak_memory_mb,
            output: 0..0,
            started_at,
            ended_at,
        });
    }

    pub(super) fn add_output(&mut self, frame: &Frame) {
        let start = self.output.len();
        self.output.append(&frame.encode());
        if let Some(AttemptRecord { output, .. }) =
            self.tasks.get_mut(&frame.task).and_then(|it| it.attempts.last_mut())
        {
            *output = if output.is_empty() { start } else { output.start }..self.output.len();
        }
        self.announce();
    }

    pub(super) fn output_files(&self, id: JobId) -> impl Iterator<Item = String> {
        self.output.parts.iter().map(move |part| part.file(id))
    }

    pub(super) fn end_attempt(
        &mut self,
        task: u32,
        result: Ended,
        (state, task_state): (AttemptState, State),
        at: Time,
    ) {
        self.set_task_state(task, task_state);
        let Some(attempt) = self.tasks.get_mut(&task).and_then(|task| task.attempts.last_mut()) else { return };
        (attempt.state, attempt.ended_at) = (state, Some(at));
        (attempt.outcome, attempt.peak_memory_mb) = (Some(result.outcome), result.peak_memory_mb);
        if task_state == State::Failed && self.failure.is_none() {
            let mut reason = attempt.reason(self.spec.timeout_s).unwrap_or_default();
            if state == AttemptState::Lost {
                reason = format!("was lost too many times; the last time, {reason}");
            }
            let host = self.containers.get(&attempt.worker).map(|container| container.host.clone());
            let (stage, task, stderr_tail) = (Some(MAIN_STAGE.into()), Some(task), result.stderr_tail);
            let exit_code = attempt.exit_code().unwrap_or(EXIT_MITTEN);
            self.failure = Some((exit_code, Failure { reason, stage, task, host, stderr_tail }));
        }
        self.announce();
    }

    pub(super) fn end(&mut self, ending: Ending, at: Time) {
        self.state = match ending {
            Ending::Succeeded => State::Succeeded,
            Ending::Failed => State::Failed,
            Ending::Killed | Ending::Expired => State::Killed,
        };
        if ending == Ending::Expired {
            let reason = format!("it outlived the application lifetime of {}", self.admitted.queue);
            self.failure = Some((EXIT_KILLED, Failure { reason, ..Failure::default() }));
        }
        self.progress.killed += std::mem::take(&mut self.progress.pending);
        self.ended_at = Some(at);
        self.announce();
    }

    /// Wakes those who follow it.
    pub(super) fn announce(&self) {
        self.changes.send_replace(Changes { output_bytes: self.output.len(), ended: self.state.has_ended() });
    }

    /// What a new scheduler must know. `running` finds a task's attempt, and its worker.
    pub(super) fn past(&self, running: impl Fn(u32) -> Option<(AttemptId, WorkerId)>) -> PastJob<'_> {
        let past = |(index, task): (&u32, &TaskRecord)| PastTask {
            index: *index,
            state: task.state,
            setbacks: task.attempts.iter().map(|attempt| attempt.state).fold(Setbacks::default(), Setbacks::after),
            running: (task.state == State::Running).then(|| running(*index)).flatten(),
        };
        PastJob {
            user: &self.user,
            spec: &self.spec,
            admitted: &self.admitted,
            age: self.submitted_at.0.elapsed().unwrap_or_default(),
            is_killed: self.is_killed,
            tasks: self.tasks.iter().map(past).collect(),
        }
    }

    fn set_task_state(&mut self, task: u32, state: State) -> &mut TaskRecord {
        let record = self.tasks.entry(task).or_insert(TaskRecord { state: State::Pending, attempts: Vec::new() });
        *self.progress.count_of(std::mem::replace(&mut record.state, state)) -= 1;
        *self.progress.count_of(state) += 1;
        record
    }

    pub(super) fn view(&self, id: JobId, waiting: Option<Waiting>) -> JobView {
        let Self { spec, admitted, .. } = self;
        JobView {
            id,
            name: spec.name.clone(),
            user: self.user.clone(),
            state: self.state,
            exit_code: match self.state {
                State::Pending | State::Running => None,
                State::Succeeded => Some(0),
                State::Failed => self.failure.as_ref().map(|(exit_code, _)| *exit_code),
                State::Killed => Some(EXIT_KILLED),
            },
            queue: admitted.queue.clone(),
            priority: admitted.priority,
            tags: spec.tags.clone(),
            command: spec.command.clone(),
            profile: admitted.profile.clone(),
            size: admitted.size,
            env: spec.env.keys().cloned().collect(),
            progress: self.progress,
            locality: self.locality,
            failure: self.failure.as_ref().map(|(_, failure)| failure.clone()),
            waiting,
            output_truncated: self.output_truncated,
            submitted_at: self.submitted_at,
            started_at: self.started_at,
            ended_at: self.ended_at,
        }
    }

    pub(super) fn task_view(&self, index: u32) -> TaskView {
        let (state, attempts) = self.task(index);
        let view = |(number, attempt): (u32, &AttemptRecord)| {
            Some(AttemptView {
                number,
                worker: self.containers.get(&attempt.worker)?.id.clone(),
                host: self.containers.get(&attempt.worker)?.host.clone(),
                locality: attempt.locality,
                state: attempt.state,
                exit_code: attempt.exit_code(),
                reason: attempt.reason(self.spec.timeout_s),
                peak_memory_mb: attempt.peak_memory_mb,
                started_at: attempt.started_at,
                ended_at: attempt.ended_at,
            })
        };
        let exit_code = attempts.last().filter(|_| state.has_ended()).and_then(AttemptRecord::exit_code);
        TaskView {
            stage: MAIN_STAGE.into(),
            index,
            state,
            exit_code,
            attempts: (1..).zip(attempts).filter_map(view).collect(),
        }
    }

    /// The error says what does not exist.
    pub(super) fn log_window(&self, LogSelector { task, attempt }: LogSelector) -> Result<LogWindow, String> {
        if task >= self.progress.total {
            return Err(format!("task {task}: its tasks are numbered 0 to {}", self.progress.total - 1));
        }
        let (state, attempts) = self.task(task);
        let number = attempt.unwrap_or(attempts.len() as u32);
        match attempts.get((number as usize).wrapping_sub(1)) {
            Some(found) => Ok(LogWindow {
                attempt: Some(number),
                range: found.output.clone(),
                is_complete: found.ended_at.is_some(),
            }),
            None if attempt.is_none() => Ok(LogWindow { attempt: None, range: 0..0, is_complete: state.has_ended() }),
            None => {
                Err(format!("attempt {number} of task {task}: that task has had {}, numbered from 1", attempts.len()))
            }
        }
    }

    /// A task that was still pending when its job ended counts as killed.
    fn task(&self, index: u32) -> (State, &[AttemptRecord]) {
        let (state, attempts) =
            self.tasks.get(&index).map_or((State::Pending, &[][..]), |task| (task.state, &task.attempts));
        (if state == State::Pending && self.state.has_ended() { State::Killed } else { state }, attempts)
    }
}

impl AttemptRecord {
    fn exit_code(&self) -> Option<i32> {
        match self.outcome.as_ref()? {
            Outcome::Exited(exit_code) | Outcome::NotStarted { exit_code, .. } => Some(*exit_code),
            Outcome::Signalled(signal) => Some(signal.saturating_add(128)),
            Outcome::TimedOut => Some(EXIT_TIMED_OUT),
            Outcome::Stopped | Outcome::OutOfMemory { .. } => Some(EXIT_KILLED),
            Outcome::Lost(_) | Outcome::WorkerUnfit(_) => None,
        }
    }

    fn reason(&self, timeout_s: Option<f64>) -> Option<String> {
        Some(match self.outcome.as_ref()? {
            Outcome::Exited(0) => return None,
            Outcome::Exited(exit_code) => format!("exited with code {exit_code}"),
            Outcome::Signalled(signal) => {
                format!("was ended by {}", Signal::try_from(*signal).map_or("a signal", Signal::as_str))
            }
            Outcome::TimedOut => format!("timed out after {} s", timeout_s.unwrap_or_default()),
            Outcome::NotStarted { cause, .. } => format!("could not start: {cause}"),
            Outcome::Stopped if self.state == AttemptState::Preempted => {
                "was preempted for a queue under its guarantee".into()
            }
            Outcome::Stopped => "was killed with its job".into(),
            Outcome::OutOfMemory { used_mb, booked_mb } => {
                format!(
                    "used {used_mb} MB against a booking of {booked_mb} MB, and was killed as its worker \
                     ran out of memory"
                )
            }
            Outcome::Lost(cause) | Outcome::WorkerUnfit(cause) => cause.clone(),
        })
    }
}
