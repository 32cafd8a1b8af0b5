//! A snapshot that is taken in short steps, while the history goes on changing.
//!
//! It is of the moment at which it began. Whatever an entry is about to change is copied first: a job without its tasks,
//! and each task by itself. The steps copy the rest.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::pieces::Pieces;
use super::record::JobRecord;
use super::snapshot::{Head, Job};
use super::{Stored, Unwritable};
use crate::history::{self, Entry, History};
use crate::model::{Ended, JobId, TaskId};

/// Copying a job without its tasks takes about as long as copying so many tasks.
const JOB_COST: usize = 16;

pub(crate) struct Draft {
    /// The jobs that the steps have yet to come to, in order. Those in `begun` or `ahead` are passed over.
    unvisited: VecDeque<JobId>,
    begun: BTreeMap<JobId, PartialJob>,
    /// The jobs that were begun out of their turn.
    ahead: BTreeSet<JobId>,
    done: Vec<Result<Job, Unwritable>>,
}

struct PartialJob {
    job: JobRecord,
    /// The tasks so far.
    packed: Result<Pieces, Unwritable>,
    /// For each stage, the indexes that the steps have yet to come to.
    unvisited: Vec<std::ops::Range<u32>>,
    /// The tasks that were copied out of their turn.
    ahead: BTreeSet<TaskId>,
}

impl Draft {
    pub(crate) fn begin(history: &History) -> (Head, Self) {
        (Head::of(history, &history.workers), Self::of_jobs(history))
    }

    pub(super) fn of_jobs(history: &History) -> Self {
        let (begun, ahead, done) = Default::default();
        Self { unvisited: history.jobs.keys().copied().collect(), begun, ahead, done }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.unvisited.is_empty() && self.begun.is_empty() && self.done.is_empty()
    }

    /// Whether it has yet to copy any of the job. To forget such a job, all the rest would have to be copied at once.
    pub(crate) fn needs(&self, job: JobId) -> bool {
        self.begun.contains_key(&job) || (!self.ahead.contains(&job) && self.unvisited.binary_search(&job).is_ok())
    }

    /// Copies about so many `tasks`, and returns the jobs that are complete by now.
    pub(crate) fn step(&mut self, history: &History, mut tasks: usize) -> Vec<Result<Job, Unwritable>> {
        while tasks > 0 {
            if let Some(job) = self.begun.keys().next().copied() {
                tasks = self.advance(history, job, tasks);
            } else if let Some(job) = self.unvisited.front().copied() {
                self.copy_of(history, job);
                self.unvisited.pop_front();
                self.ahead.remove(&job);
                tasks = tasks.saturating_sub(JOB_COST);
            } else {
                break;
            }
        }
        std::mem::take(&mut self.done)
    }

    /// The draft must see each entry before the history does.
    pub(crate) fn prepare_for(&mut self, history: &History, entry: &Entry) {
        let mut copy = |job: JobId, tasks: &[TaskId]| {
            if let Some((copy, record)) = self.copy_of(history, job) {
                for task in tasks {
                    copy.add_out_of_turn(record, *task);
                }
            }
        };
        match entry {
            Entry::Launched(started, ..) => copy(started.job, &[started.task]),
            Entry::Output(attempt, ..) | Entry::Truncated(attempt) | Entry::Ended(Ended { attempt, .. }, ..) => {
                if let Some(running) = history.running.get(attempt) {
                    copy(running.started.job, &[running.started.task]);
                }
            }
            Entry::Revoked(job, tasks) => copy(*job, tasks),
            Entry::JobEnded(job, ..) => {
                let record = history.jobs.get(job);
                copy(*job, &Vec::from_iter(record.into_iter().flat_map(|record| record.products.tasks())));
                for dependent in history.dependents_of(*job) {
                    copy(dependent, &[]);
                }
            }
            // The master forgets no job that a draft still needs.
            Entry::Forgotten(_) => {}
            Entry::Changed(job, ..)
            | Entry::Killed(job)
            | Entry::KillReason(job, _)
            | Entry::Planned(job, ..)
            | Entry::Stage(job, ..)
            | Entry::Folder(job, ..)
            | Entry::Blamed(job, ..)
            | Entry::StartsCold(job)
            | Entry::Archived(job, _)
            | Entry::Filed(job, ..)
            | Entry::Reshaped(job, _)
            | Entry::Released(job)
            | Entry::Forfeited(job, ..)
            | Entry::Published(job, _)
            | Entry::RoomsAdded(job, ..) => copy(*job, &[]),
            // These change only new jobs, or what the head has.
            Entry::Reserved(_)
            | Entry::Submitted(..)
            | Entry::Granted(..)
            | Entry::Gone(_)
            | Entry::Stored(..)
            | Entry::Discarded(_)
            | Entry::TokenCreated(..)
            | Entry::TokenRevoked(_)
            | Entry::TaskKey(_)
            | Entry::Drained(..)
            | Entry::HostDrained(..)
            | Entry::Outdated(_)
            | Entry::Stopping(_)
            | Entry::Metered(..)
            | Entry::UsageCarried(_) => {}
        }
    }

    /// `None` for a job that is complete, or is newer than the snapshot.
    fn copy_of<'a>(&mut self, history: &'a History, job: JobId) -> Option<(&mut PartialJob, &'a history::JobRecord)> {
        let record = history.jobs.get(&job).filter(|_| self.needs(job))?;
        let copy = self.begun.entry(job).or_insert_with(|| {
            self.ahead.insert(job);
            let unvisited = record.attempts.reach().into_iter().map(|end| 0..end).collect();
            PartialJob {
                job: Stored::store(&**record),
                packed: Ok(Pieces::default()),
                unvisited,
                ahead: BTreeSet::new(),
            }
        });
        Some((copy, record))
    }

    /// Copies up to so many of the tasks of a job that has been begun. Returns how many more it could have copied.
    fn advance(&mut self, history: &History, job: JobId, mut tasks: usize) -> usize {
        if let Some((copy, record)) = self.begun.get_mut(&job).zip(history.jobs.get(&job)) {
            for stage in 0..copy.unvisited.len() {
                while let Some(index) = (tasks > 0).then(|| copy.unvisited[stage].next()).flatten() {
                    tasks -= 1;
                    if !copy.ahead.remove(&TaskId::new(stage, index)) {
                        copy.add(record, TaskId::new(stage, index));
                    }
                }
            }
        }
        if tasks > 0
            && let Some(copy) = self.begun.remove(&job)
        {
            self.done.push(copy.packed.map(|packed| Job { id: job, record: copy.job, packed }));
        }
        tasks
    }
}

impl PartialJob {
    fn add_out_of_turn(&mut self, record: &history::JobRecord, task: TaskId) {
        let is_unvisited = self.unvisited.get(task.stage()).is_some_and(|rest| rest.contains(&task.index()));
        if is_unvisited && self.ahead.insert(task) {
            self.add(record, task);
        }
    }

    fn add(&mut self, record: &history::JobRecord, task: TaskId) {
        if let Ok(packed) = &mut self.packed
            && let Err(error) = JobRecord::pack_task(record, task, packed)
        {
            self.packed = Err(error);
        }
    }
}
