//! How a job's record is shown.

use std::collections::BTreeMap;
use std::ops::Range;

use nix::sys::signal::Signal;

use super::attempts::Attempt;
use super::{FolderState, JobRecord, StagePhase, StageRecord};
use crate::model::{AttemptState, AttemptView, EXIT_KILLED, EXIT_MITTEN, EXIT_TIMED_OUT, JobId, JobView, MAIN_STAGE};
use crate::model::{
    Ending, Frame, JobKind, Outcome, Resources, StageView, State, Stream, TaskId, TaskView, Waiting, source_parts,
};

/// Roughly the bytes of a job in a reply, and of each of its stages, beside the texts that its user chose.
const VIEW_WEIGHT: usize = 512;
/// The most letters of a task's input that are shown.
const INPUT_LETTERS: usize = 500;

/// Whose output is wanted. By default the first stage's first task, and the attempt that won or else the last.
#[derive(Clone)]
pub(crate) struct LogSelector {
    pub(crate) stage: Option<String>,
    pub(crate) task: Option<u32>,
    pub(crate) attempt: Option<u32>,
    /// Then the next attempt may be named too. A new master learns of it only when its worker is back.
    pub(crate) follows: bool,
}

/// Where in the job's output an attempt's frames are, among other attempts'.
pub(crate) struct LogWindow {
    pub(crate) task: TaskId,
    /// The attempt's number. It is `None` while the task has not started, unless the caller named an attempt.
    pub(crate) attempt: Option<u32>,
    pub(crate) range: Range<u64>,
    pub(crate) is_complete: bool,
}

impl LogWindow {
    pub(crate) fn has(&self, frame: &Frame, stream: Stream) -> bool {
        (frame.task, Some(frame.attempt), frame.stream) == (self.task, self.attempt, Some(stream))
    }
}

impl JobRecord {
    pub(crate) fn view(&self, id: JobId, waiting: Option<Waiting>) -> JobView {
        let (job, admitted) = (&self.job, &self.stages[0].admitted);
        let has_stages = self.stages.iter().any(|stage| stage.plan.name != MAIN_STAGE);
        JobView {
            id,
            name: job.name.clone(),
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
            tags: job.tags.clone(),
            command: job.mapreduce().map_or_else(|| job.work.command.clone(), |steps| steps.as_pipeline()),
            profile: admitted.profile.clone(),
            size: admitted.size,
            env: job.work.env.keys().cloned().collect(),
            progress: self.progress(),
            locality: self.locality,
            failure: self.failure.as_ref().map(|(_, failure)| failure.clone()),
            waiting,
            stages: self.stages.iter().filter(|_| has_stages).map(|stage| self.stage_view(stage)).collect(),
            counters: self.counters(),
            leader: if let JobKind::Led(leader) = &job.kind { Some(leader.clone()) } else { None },
            status: self.status.as_deref().cloned(),
            is_speculative: job.work.speculative,
            warnings: self.stages.iter().filter_map(warning_of).collect(),
            output_truncated: self.output_truncated,
            started_warm: self.started_at.map(|_| !self.started_cold),
            submitted_at: self.submitted_at,
            started_at: self.started_at,
            ended_at: self.ended_at,
        }
    }

    /// Roughly the size of its view.
    pub(crate) fn view_weight(&self) -> usize {
        let longest_name = self.stages.iter().map(|stage| stage.plan.name.len()).max().unwrap_or(0);
        let of_stage = |stage: &StageRecord| VIEW_WEIGHT + stage.plan.after.len() * longest_name;
        let of_steps =
            self.job.mapreduce().map_or(0, |steps| steps.mapper.len() + steps.reducer.as_ref().map_or(0, String::len));
        let of_failure = self.failure.as_ref().map_or(0, |(_, failure)| failure.stderr_tail.len());
        self.stages.iter().map(of_stage).sum::<usize>()
            + self.job.work.shown_weight()
            + self.products.shown_weight()
            + of_steps
            + of_failure
            + self.status.as_ref().map_or(0, |status| status.weight())
    }

    /// Each ended attempt's booking times its length in milliseconds, summed.
    pub(crate) fn booked_millis(&self) -> Resources {
        let stages = self.stages.iter().zip(&self.derived.busy_millis);
        stages.fold(Resources::ZERO, |sum, (stage, millis)| sum + stage.admitted.size * *millis)
    }

    fn stage_view(&self, StageRecord { plan, phase, progress, admitted, .. }: &StageRecord) -> StageView {
        let state = match phase {
            StagePhase::Ended(ending) => (*ending).into(),
            _ if progress.pending == progress.total => State::Pending,
            _ => State::Running,
        };
        let after = plan.after.iter().filter_map(|other| Some(self.stages.get(*other)?.plan.name.clone())).collect();
        StageView { name: plan.name.clone(), after, state, progress: *progress, size: Some(admitted.size) }
    }

    /// The sums of the counters of the attempts that have won.
    fn counters(&self) -> BTreeMap<String, BTreeMap<String, i64>> {
        let mut totals: BTreeMap<_, BTreeMap<_, i64>> = BTreeMap::new();
        for counter in self.products.totals() {
            totals.entry(counter.group).or_default().insert(counter.name, counter.amount);
        }
        totals
    }

    /// Lists the job's tasks from `first` on, stage by stage.
    pub(crate) fn task_ids_from(&self, first: TaskId) -> impl Iterator<Item = TaskId> {
        self.stages.iter().enumerate().skip(first.stage()).flat_map(move |(stage, StageRecord { plan, .. })| {
            let first = if stage == first.stage() { first.index() } else { 0 };
            plan.indexes_from(first).map(move |index| TaskId::new(stage, index))
        })
    }

    pub(crate) fn attempt_view(&self, stage: usize, attempt: &Attempt) -> Option<AttemptView> {
        let container = self.containers.get(&attempt.worker)?;
        Some(AttemptView {
            number: attempt.number,
            worker: container.id.clone(),
            host: container.host.clone(),
            locality: attempt.locality,
            state: attempt.state,
            exit_code: self.exit_code(attempt),
            reason: self.reason(stage, attempt),
            peak_memory_mb: attempt.peak_memory_mb(),
            started_at: attempt.started_at(),
            ended_at: attempt.ended_at(),
        })
    }

    /// `id` must be one of its tasks.
    pub(crate) fn task_view(&self, id: TaskId) -> TaskView {
        let view = |attempt| self.attempt_view(id.stage(), attempt);
        let (state, mut attempts) = (self.task_state(id), Vec::from_iter(self.attempts.of(id).filter_map(view)));
        attempts.reverse();
        let exit_code = self.deciding_attempt(id).filter(|_| state.has_ended()).and_then(|it| self.exit_code(it));
        let stage = self.stages[id.stage()].plan.name.clone();
        TaskView { stage, index: id.index(), state, exit_code, input: None, status: None, attempts }
    }

    /// What sets a task apart from the others of its stage, in words. `id` must be one of its tasks.
    pub(crate) fn input_of(&self, id: TaskId) -> Option<String> {
        let text = match self.stages[id.stage()].plan.splits_of(id.index()) {
            [] => self.job.stage(id.stage()).tasks.listed().get(id.index() as usize)?.args.join(" "),
            [file] if file.range == (0..file.file_bytes) => file.location.clone(),
            [part] => format!("{}, bytes {} to {}", part.location, part.range.start, part.range.end),
            files @ [first, .., last] => format!("{} files, from {} to {}", files.len(), first.location, last.location),
        };
        (!text.is_empty()).then(|| format!("{text:.INPUT_LETTERS$}"))
    }

    /// The attempt that won, or else the last one. A leased task may succeed many times.
    fn deciding_attempt(&self, id: TaskId) -> Option<&Attempt> {
        let winner = if self.lease.is_none() { self.attempts.winner(id) } else { None };
        winner.or_else(|| self.attempts.of(id).next())
    }

    /// The error says what does not exist.
    pub(crate) fn log_window(
        &self,
        LogSelector { stage, task, attempt, follows }: &LogSelector,
    ) -> Result<LogWindow, String> {
        let names = || self.stages.iter().map(|stage| &*stage.plan.name);
        let stage = match stage {
            None => self.task_ids_from(TaskId(0)).next().map_or(0, TaskId::stage),
            Some(wanted) => names()
                .position(|name| name == wanted)
                .ok_or_else(|| format!("stage {wanted:?}, only {}", Vec::from_iter(names()).join(", ")))?,
        };
        let plan = &self.stages[stage].plan;
        let index = task.or_else(|| plan.indexes_from(0).next()).unwrap_or(0);
        match (&plan.only, plan.tasks) {
            _ if plan.has_task(index) => {}
            (_, None) if index == 0 => {}
            (Some(_), _) => return Err(format!("task {index}: it is a retry of other tasks")),
            (None, Some(count)) => {
                return Err(format!("task {index}: its tasks are numbered 0 to {}", count.saturating_sub(1)));
            }
            (None, None) => return Err(format!("task {index} yet: the stage's input is still being made")),
        }
        let task = TaskId::new(stage, index);
        let (state, count) = (self.task_state(task), self.attempts.count(task));
        let missing = |number| format!("attempt {number} of task {index}: that task has had {count}, numbered from 1");
        let found = match *attempt {
            Some(number) if *follows && !state.has_ended() && number == count + 1 => None,
            Some(number) => Some(self.attempts.get(task, number).ok_or_else(|| missing(number))?),
            None => self.deciding_attempt(task),
        };
        Ok(LogWindow {
            task,
            attempt: found.map(|found| found.number).or(*attempt),
            range: found.map_or(0..0, Attempt::output),
            is_complete: found.map_or(state.has_ended(), |found| found.ended_at().is_some()),
        })
    }

    pub(super) fn exit_code(&self, attempt: &Attempt) -> Option<i32> {
        match &*self.attempts.outcome(attempt)? {
            Outcome::Exited(exit_code) | Outcome::NotStarted { exit_code, .. } => Some(*exit_code),
            Outcome::Signalled(signal) => Some(signal.saturating_add(128)),
            Outcome::TimedOut => Some(EXIT_TIMED_OUT),
            Outcome::Stopped | Outcome::OutOfMemory { .. } => Some(EXIT_KILLED),
            Outcome::Unable(_) => Some(EXIT_MITTEN),
            Outcome::Declared => Some(1),
            Outcome::Lost(_) | Outcome::WorkerUnfit(_) | Outcome::SourceLost { .. } => None,
        }
    }

    pub(super) fn reason(&self, stage: usize, attempt: &Attempt) -> Option<String> {
        let (is_room, stage) = (self.job.is_of_rooms(stage), self.job.stage(stage));
        Some(match &*self.attempts.outcome(attempt)? {
            Outcome::Exited(0) if attempt.state == AttemptState::Failed => "ended, but was to run until stopped".into(),
            Outcome::Exited(0) => return None,
            Outcome::Exited(exit_code) => format!("exited with code {exit_code}"),
            Outcome::Signalled(signal) => {
                format!("was ended by {}", Signal::try_from(*signal).map_or("a signal", Signal::as_str))
            }
            Outcome::TimedOut => format!("timed out after {} s", stage.timeout_s.unwrap_or_default()),
            Outcome::NotStarted { cause, .. } => format!("could not start: {cause}"),
            Outcome::Stopped if attempt.state == AttemptState::Preempted => {
                let or_job = match self.lease.is_some() || is_room {
                    true => ", or a job under its fair share",
                    false if self.job.has_leader() => ", or a room of another job that could fit nowhere else",
                    false => "",
                };
                format!("was preempted for a queue under its guarantee{or_job}")
            }
            Outcome::Stopped if stage.speculative => {
                "was stopped, with its job or since another attempt had won".into()
            }
            Outcome::Unable(cause) => format!("could not be done: {cause}"),
            Outcome::SourceLost { address, cause } => {
                format!("could not fetch the maps' output from {}: {cause}", source_parts(address).0)
            }
            Outcome::Stopped if self.lease.is_some() => "was stopped, with its job or by the lease's holder".into(),
            Outcome::Stopped if is_room => "was stopped, with its job or by the job's leader".into(),
            Outcome::Declared => "has reported that the job failed".into(),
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

fn warning_of(stage: &StageRecord) -> Option<String> {
    let FolderState::Closed(Some(left)) = stage.folder.as_ref()?.state else { return None };
    let location = &stage.plan.output.as_ref()?.location;
    (stage.phase == StagePhase::Ended(Ending::Succeeded) && left.tally.files == 0).then(|| {
        format!("{location} is empty: it gets the files that tasks write under $MITTEN_OUTPUT, and not what they print")
    })
}
