//! All that is known about one job, and how it is shown.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use nix::sys::signal::Signal;
use tokio::sync::watch;

use super::connections::Container;
use crate::model::{
    AttemptState, AttemptView, EXIT_KILLED, EXIT_MITTEN, EXIT_TIMED_OUT, Failure, JobId, JobSpec, JobView,
};
use crate::model::{Locality, LocalityCounts, MAIN_STAGE, Progress, State, TaskView, Time, Waiting};
use crate::scheduler::{Admitted, Ending};
use crate::wire::Outcome;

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

/// Where in the job's spool file an attempt's frames are, among other attempts'.
pub(crate) struct LogWindow {
    /// `None` while the task has not started.
    pub(crate) attempt: Option<u32>,
    pub(crate) range: Range<u64>,
    pub(crate) is_complete: bool,
}

pub(super) struct JobRecord {
    pub(super) spec: JobSpec,
    pub(super) user: String,
    pub(super) admitted: Admitted,
    pub(super) state: State,
    pub(super) changes: watch::Sender<Changes>,
    pub(super) output_truncated: bool,
    /// Roughly the memory that it takes.
    pub(super) weight: usize,
    /// Its idempotency key, with a digest of the spec that came with it.
    pub(super) key: Option<(String, [u8; 32])>,
    /// The first task to fail for good decides both.
    failure: Option<(i32, Failure)>,
    progress: Progress,
    locality: LocalityCounts,
    /// Only those that have had an attempt.
    tasks: BTreeMap<u32, TaskRecord>,
    submitted_at: Time,
    started_at: Option<Time>,
    ended_at: Option<Time>,
}

struct TaskRecord {
    state: State,
    attempts: Vec<AttemptRecord>,
}

pub(super) struct AttemptRecord {
    container: Arc<Container>,
    locality: Option<Locality>,
    state: AttemptState,
    pub(super) outcome: Option<Outcome>,
    pub(super) peak_memory_mb: Option<u32>,
    pub(super) output: Range<u64>,
    started_at: Time,
    ended_at: Option<Time>,
}

impl JobRecord {
    pub(super) fn new(spec: JobSpec, user: String, admitted: Admitted, request_bytes: usize) -> Self {
        let total = spec.task_count();
        Self {
            weight: size_of::<Self>() + request_bytes + spec.listed_tasks().len() * LISTED_TASK_WEIGHT,
            spec,
            user,
            admitted,
            state: State::Pending,
            changes: watch::Sender::default(),
            output_truncated: false,
            key: None,
            failure: None,
            progress: Progress { total, pending: total, ..Progress::default() },
            locality: LocalityCounts::default(),
            tasks: BTreeMap::new(),
            submitted_at: Time::now(),
            started_at: None,
            ended_at: None,
        }
    }

    /// Returns the attempt's number, from 1.
    pub(super) fn start_attempt(&mut self, task: u32, container: Arc<Container>, locality: Option<Locality>) -> u32 {
        let started_at = Time::now();
        self.state = State::Running;
        self.started_at.get_or_insert(started_at);
        self.locality.add(locality);
        let attempts = &mut self.set_task_state(task, State::Running).attempts;
        attempts.reserve_exact(1);
        let state = AttemptState::Running;
        attempts.push(AttemptRecord {
            container,
            locality,
            state,
            outcome: None,
            peak_memory_mb: None,
            output: 0..0,
            started_at,
            ended_at: None,
        });
        attempts.len() as u32
    }

    pub(super) fn last_attempt(&mut self, task: u32) -> Option<&mut AttemptRecord> {
        self.tasks.get_mut(&task)?.attempts.last_mut()
    }

    pub(super) fn end_attempt(&mut self, task: u32, state: AttemptState, task_state: State, stderr_tail: String) {
        let timeout_s = self.spec.timeout_s;
        let Some(attempt) = self.set_task_state(task, task_state).attempts.last_mut() else { return };
        (attempt.state, attempt.ended_at) = (state, Some(Time::now()));
        let failure = (task_state == State::Failed).then(|| {
            let reason = attempt.reason(timeout_s).unwrap_or_default();
            let reason = if state == AttemptState::Lost {
                format!("was lost too many times; the last time, {reason}")
            } else {
                reason
            };
            let host = Some(attempt.container.host.clone());
            (
                attempt.exit_code().unwrap_or(EXIT_MITTEN),
                Failure { reason, stage: Some(MAIN_STAGE.into()), task: Some(task), host, stderr_tail },
            )
        });
        self.failure = self.failure.take().or(failure);
        self.changes.send_modify(|_| {});
    }

    pub(super) fn end(&mut self, ending: Ending) {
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
        self.ended_at = Some(Time::now());
        self.changes.send_modify(|changes| changes.ended = true);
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
        let view = |(number, attempt): (u32, &AttemptRecord)| AttemptView {
            number,
            worker: attempt.container.id.clone(),
            host: attempt.container.host.clone(),
            locality: attempt.locality,
            state: attempt.state,
            exit_code: attempt.exit_code(),
            reason: attempt.reason(self.spec.timeout_s),
            peak_memory_mb: attempt.peak_memory_mb,
            started_at: attempt.started_at,
            ended_at: attempt.ended_at,
        };
        let exit_code = attempts.last().filter(|_| state.has_ended()).and_then(AttemptRecord::exit_code);
        TaskView {
            stage: MAIN_STAGE.into(),
            index,
            state,
            exit_code,
            attempts: (1..).zip(attempts).map(view).collect(),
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
