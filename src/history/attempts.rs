//! A job's tasks and their attempts, packed so that a finished task takes [`TASK_WEIGHT`] bytes and no allocation.

use std::borrow::Cow;
use std::ops::Range;

use crate::model::{AttemptState, Locality, Outcome, State, TaskId, Time, WorkerId, weigh};

/// The memory that a task with one attempt takes.
pub(super) const TASK_WEIGHT: usize = size_of::<Task>() + size_of::<Attempt>();
/// A new outcome shares the place of an equal one among this many of the latest.
const RECENT_OUTCOMES: usize = 8;
const NONE: u32 = u32::MAX;

#[derive(Default)]
pub(crate) struct Attempts {
    /// The attempts, in the order of their starts.
    attempts: Vec<Attempt>,
    /// For each stage, its tasks up to the last that has had an attempt.
    stages: Vec<Vec<Task>>,
    /// The outcomes that are more than an exit code.
    outcomes: Vec<Outcome>,
    weight: usize,
}

#[derive(Clone, Copy)]
struct Task {
    state: State,
    /// The position of the task's latest attempt.
    last: u32,
}

pub(crate) struct Attempt {
    pub(crate) worker: WorkerId,
    pub(crate) locality: Option<Locality>,
    pub(crate) state: AttemptState,
    /// Counted from 1 within its task.
    pub(crate) number: u32,
    /// The position of the same task's attempt before this one.
    previous: u32,
    outcome: PackedOutcome,
    peak_memory_mb: u32,
    /// Where the attempt's frames are in its job's output, which is bounded well below 4 GiB.
    output: Range<u32>,
    started_micros: u64,
    ended_micros: u64,
}

#[derive(Clone, Copy)]
enum PackedOutcome {
    Running,
    Exited(i32),
    /// A place in the list of outcomes.
    Other(u32),
}

impl Attempt {
    pub(crate) fn started_at(&self) -> Time {
        Time::from_micros(self.started_micros)
    }

    pub(crate) fn ended_at(&self) -> Option<Time> {
        (!matches!(self.outcome, PackedOutcome::Running)).then(|| Time::from_micros(self.ended_micros))
    }

    pub(crate) fn peak_memory_mb(&self) -> Option<u32> {
        Some(self.peak_memory_mb).filter(|peak| *peak != NONE)
    }

    /// Where its frames are in its job's output, among other attempts' frames.
    pub(crate) fn output(&self) -> Range<u64> {
        self.output.start.into()..self.output.end.into()
    }
}

impl Attempts {
    /// Roughly the memory that it takes.
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter()
    }

    pub(crate) fn state(&self, task: TaskId) -> State {
        self.task(task).map_or(State::Pending, |task| task.state)
    }

    /// Returns the task's attempts, the latest first.
    pub(crate) fn of(&self, task: TaskId) -> impl Iterator<Item = &Attempt> {
        let last = self.task(task).and_then(|task| self.attempts.get(task.last as usize));
        std::iter::successors(last, |attempt| self.attempts.get(attempt.previous as usize))
    }

    pub(crate) fn count(&self, task: TaskId) -> u32 {
        self.of(task).next().map_or(0, |last| last.number)
    }

    pub(crate) fn get(&self, task: TaskId, number: u32) -> Option<&Attempt> {
        self.of(task).find(|attempt| attempt.number == number)
    }

    pub(crate) fn winner(&self, task: TaskId) -> Option<&Attempt> {
        self.of(task).find(|attempt| attempt.state == AttemptState::Succeeded)
    }

    /// For each stage, an index from which on no task has had an attempt.
    pub(super) fn reach(&self) -> Vec<u32> {
        self.stages.iter().map(|tasks| tasks.len() as u32).collect()
    }

    /// The stage's tasks that have had an attempt, in order.
    pub(crate) fn tried(&self, stage: usize) -> impl Iterator<Item = (TaskId, State)> {
        let tasks = (0..).zip(self.stages.get(stage).into_iter().flatten());
        tasks.filter(|(_, task)| task.last != NONE).map(move |(index, task)| (TaskId::new(stage, index), task.state))
    }

    pub(crate) fn outcome(&self, attempt: &Attempt) -> Option<Cow<'_, Outcome>> {
        match attempt.outcome {
            PackedOutcome::Running => None,
            PackedOutcome::Exited(code) => Some(Cow::Owned(Outcome::Exited(code))),
            PackedOutcome::Other(place) => self.outcomes.get(place as usize).map(Cow::Borrowed),
        }
    }

    /// Makes room for a stage's first attempts, unless it has had any. Growing by doubling could waste as much again.
    pub(super) fn expect(&mut self, stage: usize, tasks: u32) {
        let cells = self.stage_mut(stage);
        if cells.is_empty() {
            cells.reserve_exact(tasks as usize);
            self.attempts.reserve_exact(tasks as usize);
        }
    }

    /// Returns the state that the task had.
    pub(super) fn set_state(&mut self, task: TaskId, state: State) -> State {
        std::mem::replace(&mut self.task_mut(task).state, state)
    }

    /// Returns the new attempt's number.
    pub(super) fn start(&mut self, task: TaskId, worker: WorkerId, locality: Option<Locality>, at: Time) -> u32 {
        let (number, place) = (self.count(task) + 1, self.attempts.len() as u32);
        let previous = std::mem::replace(&mut self.task_mut(task).last, place);
        self.weight += size_of::<Attempt>();
        self.attempts.push(Attempt {
            worker,
            locality,
            state: AttemptState::Running,
            number,
            previous,
            outcome: PackedOutcome::Running,
            peak_memory_mb: NONE,
            output: 0..0,
            started_micros: at.micros(),
            ended_micros: 0,
        });
        number
    }

    pub(super) fn add_output(&mut self, task: TaskId, number: u32, bytes: Range<u64>) -> Option<()> {
        let (start, end) = (bytes.start.try_into().ok()?, bytes.end.try_into().ok()?);
        let output = &mut self.get_mut(task, number)?.output;
        *output = if output.start == output.end { start } else { output.start }..end;
        Some(())
    }

    pub(super) fn end(
        &mut self,
        (task, number): (TaskId, u32),
        (state, outcome): (AttemptState, Outcome),
        peak_memory_mb: Option<u32>,
        at: Time,
    ) -> Option<&Attempt> {
        let outcome = self.pack(outcome);
        let attempt = self.get_mut(task, number)?;
        (attempt.state, attempt.outcome, attempt.ended_micros) = (state, outcome, at.micros());
        attempt.peak_memory_mb = peak_memory_mb.unwrap_or(NONE);
        Some(attempt)
    }

    /// Frees spare memory, for a job that will have no more attempts.
    pub(super) fn shrink(&mut self) {
        self.attempts.shrink_to_fit();
        for tasks in &mut self.stages {
            tasks.shrink_to_fit();
        }
    }

    fn pack(&mut self, outcome: Outcome) -> PackedOutcome {
        let texts = match &outcome {
            Outcome::Exited(code) => return PackedOutcome::Exited(*code),
            Outcome::NotStarted { cause, .. } | Outcome::Lost(cause) => weigh([cause]),
            Outcome::WorkerUnfit(cause) | Outcome::Unable(cause) => weigh([cause]),
            Outcome::SourceLost { address, cause } => weigh([address, cause]),
            Outcome::Declared
            | Outcome::Signalled(_)
            | Outcome::TimedOut
            | Outcome::Stopped
            | Outcome::OutOfMemory { .. } => 0,
        };
        let mut recent = self.outcomes.iter().enumerate().rev().take(RECENT_OUTCOMES);
        if let Some((place, _)) = recent.find(|(_, known)| **known == outcome) {
            return PackedOutcome::Other(place as u32);
        }
        self.weight += size_of::<Outcome>() + texts;
        self.outcomes.push(outcome);
        PackedOutcome::Other(self.outcomes.len() as u32 - 1)
    }

    fn task(&self, task: TaskId) -> Option<&Task> {
        self.stages.get(task.stage())?.get(task.index() as usize)
    }

    fn stage_mut(&mut self, stage: usize) -> &mut Vec<Task> {
        if self.stages.len() <= stage {
            self.stages.reserve_exact(stage + 1 - self.stages.len());
            self.stages.resize(stage + 1, Vec::new());
        }
        &mut self.stages[stage]
    }

    fn task_mut(&mut self, task: TaskId) -> &mut Task {
        let (stage, index) = (task.stage(), task.index() as usize);
        let missing = (index + 1).saturating_sub(self.stage_mut(stage).len());
        self.weight += missing * size_of::<Task>();
        self.stages[stage].extend(std::iter::repeat_n(Task { state: State::Pending, last: NONE }, missing));
        &mut self.stages[stage][index]
    }

    fn get_mut(&mut self, task: TaskId, number: u32) -> Option<&mut Attempt> {
        let mut place = self.task(task)?.last as usize;
        while self.attempts.get(place)?.number != number {
            place = self.attempts[place].previous as usize;
        }
        self.attempts.get_mut(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The manual's limits rest on it.
    #[test]
    fn a_finished_task_takes_64_bytes() {
        let (mut attempts, at) = (Attempts::default(), Time::from_millis(1));
        attempts.expect(0, 1000);
        for task in (0..1000).map(TaskId) {
            attempts.start(task, WorkerId(1), None, at);
            attempts.end((task, 1), (AttemptState::Succeeded, Outcome::Exited(0)), Some(1), at);
        }
        let allocated = attempts.attempts.capacity() * size_of::<Attempt>() + attempts.stages[0].capacity() * 8;
        assert_eq!([TASK_WEIGHT * 1000, attempts.weight(), allocated], [64_000; 3]);
    }
}
