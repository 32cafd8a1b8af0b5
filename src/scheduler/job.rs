//! An unfinished job: what it has left to run, and what the end of an attempt means for it.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::backlog::Backlog;
use super::backoff::Backoff;
use super::queues::Listing;
use super::speculation::Speculation;
use super::{Ending, Verdict};
use crate::model::{self, AttemptState, JobId, JobKind, Resources, StageSpec, State, WorkerId};
use crate::settings::queues::QueueId;

/// A task fails when it has lost this many workers, since by then it is likelier the cause than a victim.
const FATAL_LOSS: u32 = 5;

pub(super) struct Job {
    /// The job of which it is a stage.
    pub(super) owner: JobId,
    pub(super) user: Arc<str>,
    pub(super) leaf: QueueId,
    pub(super) priority: i32,
    /// The size of each task.
    pub(super) size: Resources,
    pub(super) backlog: Backlog,
    pub(super) running: u32,
    /// Whether `max-parallel-apps` holds the job back.
    pub(super) held: bool,
    pub(super) is_paused: bool,
    /// Set once the job is to end without running the rest of its tasks.
    pub(super) stopping: Option<Ending>,
    pub(super) backoff: Backoff,
    /// The time of its last placement, or when it came to have something to run.
    pub(super) unplaced_since: Instant,
    pub(super) listing: Option<Listing>,
    pub(super) max_parallel: u32,
    pub(super) retries: u32,
    pub(super) keep_going: bool,
    pub(super) a_task_failed: bool,
    pub(super) setbacks: FxHashMap<u32, Setbacks>,
    /// A mark of its largest file.
    pub(super) files: Option<u64>,
    /// The kind of the warm processes that can run its tasks.
    pub(super) warm_kind: Option<u64>,
    pub(super) kind: Kind,
    pub(super) speculation: Option<Box<Speculation>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Each of its tasks runs to its end.
    Batch,
    /// Its tasks run until they are stopped, `max_parallel` of them at a time.
    Leased,
    /// Its one task depends on rooms.
    Leader,
    /// Its tasks are what its leader wants at the moment. None is tried twice, and none can fail the stage.
    Rooms,
}

impl Kind {
    pub(crate) fn of(job: &model::Job, stage: usize) -> Self {
        match job.kind {
            JobKind::Leased { .. } => Self::Leased,
            JobKind::Led(_) if stage == 0 => Self::Leader,
            JobKind::Led(_) => Self::Rooms,
            _ => Self::Batch,
        }
    }

    /// Whether more tasks may come until it is stopped. Their room is then not freed by itself.
    pub(super) fn is_open_ended(self) -> bool {
        matches!(self, Self::Leased | Self::Rooms)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Setbacks {
    pub(super) failures: u32,
    pub(super) losses: u32,
}

impl Setbacks {
    pub(crate) fn after(mut self, attempt: AttemptState) -> Self {
        self.failures += u32::from(attempt == AttemptState::Failed);
        self.losses += u32::from(attempt == AttemptState::Lost);
        self
    }
}

pub(super) struct Attempt {
    pub(super) job: JobId,
    pub(super) task: u32,
    pub(super) worker: WorkerId,
    pub(super) started: Instant,
    /// This is `Killed` or `Preempted` once the worker has been told to stop the attempt.
    pub(super) fate: Option<AttemptState>,
}

impl Job {
    pub(super) fn new(
        (owner, user): (JobId, Arc<str>),
        leaf: QueueId,
        priority: i32,
        size: Resources,
        spec: &StageSpec,
        now: Instant,
    ) -> Self {
        Self {
            owner,
            user,
            leaf,
            priority,
            size,
            backlog: Backlog::new(spec),
            running: 0,
            held: false,
            is_paused: false,
            stopping: None,
            backoff: Backoff::default(),
            unplaced_since: now,
            listing: None,
            max_parallel: spec.max_parallel.unwrap_or(u32::MAX),
            retries: spec.retries.unwrap_or(0),
            keep_going: spec.keep_going,
            a_task_failed: false,
            setbacks: FxHashMap::default(),
            files: None,
            warm_kind: None,
            kind: Kind::Batch,
            speculation: spec.speculative.then(Box::default),
        }
    }

    pub(super) fn used(&self) -> Resources {
        self.size * self.running.into()
    }

    /// How many tasks it would start now, given room and no limits.
    pub(super) fn runnable(&self) -> u32 {
        if self.held || self.is_paused || self.stopping.is_some() {
            0
        } else {
            self.backlog.len().min(self.max_parallel.saturating_sub(self.running))
        }
    }

    /// Takes the end of an attempt, and returns the states of the attempt and of its task.
    pub(super) fn settle(&mut self, attempt: &Attempt, verdict: Verdict) -> (AttemptState, State) {
        self.running -= 1;
        let race =
            self.speculation.as_mut().map(|speculation| speculation.leave(attempt.task, verdict)).unwrap_or_default();
        if race.is_won {
            return (AttemptState::Killed, State::Succeeded);
        }
        let (state, exhausted) = match (verdict, attempt.fate) {
            (Verdict::Interrupted, fate) if self.kind == Kind::Rooms => {
                return (fate.unwrap_or(AttemptState::Lost), State::Killed);
            }
            (Verdict::Failed, _) if self.kind == Kind::Rooms => return (AttemptState::Failed, State::Failed),
            (Verdict::Fatal, _) => (AttemptState::Failed, true),
            (Verdict::Succeeded, _) if self.kind != Kind::Leased || self.stopping.is_some() => {
                return (AttemptState::Succeeded, State::Succeeded);
            }
            (Verdict::Succeeded, fate) if fate.is_some() || self.running >= self.max_parallel => {
                (AttemptState::Succeeded, false)
            }
            (Verdict::Interrupted, Some(fate)) => (fate, false),
            (Verdict::Interrupted, None) => {
                let setbacks = self.setbacks.entry(attempt.task).or_default();
                setbacks.losses += 1;
                (AttemptState::Lost, setbacks.losses >= FATAL_LOSS)
            }
            // A leased task that ends while it is wanted would otherwise be started again without end.
            (Verdict::Failed | Verdict::Succeeded, _) => {
                let setbacks = self.setbacks.entry(attempt.task).or_default();
                setbacks.failures += 1;
                (AttemptState::Failed, setbacks.failures > self.retries)
            }
        };
        if race.running > 0 {
            (state, State::Running)
        } else if exhausted {
            self.a_task_failed = true;
            (state, State::Failed)
        } else if self.stopping.is_some() {
            (state, State::Killed)
        } else {
            self.backlog.put_back(attempt.task);
            (state, State::Pending)
        }
    }

    /// `None` while there is still something to run or to wait for.
    pub(super) fn ending(&self) -> Option<Ending> {
        let natural = if self.a_task_failed { Ending::Failed } else { Ending::Succeeded };
        self.stopping
            .or((self.backlog.len() == 0 && !self.kind.is_open_ended()).then_some(natural))
            .filter(|_| self.running == 0)
    }
}
