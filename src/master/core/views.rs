//! The questions that clients can ask. They change nothing, and each answer has a bounded size.

use std::ops::Range;

use super::commits::Commits;
use super::context::Context;
use super::meter::Meter;
use super::remarks::Remarks;
use super::stages::{SUCCEEDED, stage_id};
use super::{Phase, Rejection, rooms, task_tokens, users};
use crate::history::{JobRecord, LogSelector, LogWindow, Piece};
use crate::model::{
    Holder, KnownRooms, RoomNews, TaskCaller, TaskList, TaskView, TokenView, User, WaitReason, Waiting, WorkerView,
};
use crate::model::{JobId, JobList, JobView, PoolState, ProfileView, QueueView, SpanFilter, SpanList, State, TaskId};
use crate::model::{UsageFilter, UsageReport};
use crate::settings::Settings;

/// A page ends early once it has about this much, so that jobs with long commands cannot make it huge.
pub(super) const PAGE_WEIGHT: usize = 1 << 20;
/// A page of tasks ends once it has this many attempts.
const PAGE_ATTEMPTS: usize = 4000;

#[derive(Clone, Copy)]
pub(crate) struct Views<'a> {
    pub(super) cx: &'a Context,
    pub(super) commits: &'a Commits,
    pub(super) meter: &'a Meter,
    pub(super) remarks: &'a Remarks,
    pub(super) phase: &'a Phase,
}

#[derive(Default)]
pub(crate) struct JobFilter {
    pub(crate) state: Option<State>,
    /// A queue's path, or the last parts of it. A parent includes the queues below it.
    pub(crate) queue: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) tag: Option<String>,
    /// A part of the name or of the id, in either case.
    pub(crate) search: Option<String>,
}

/// Takes items until there are `limit` of them or they weigh `most`, and also returns the next one.
pub(super) fn page<T>(
    mut items: impl Iterator<Item = T>,
    limit: usize,
    most: usize,
    weigh: impl Fn(&T) -> usize,
) -> (Vec<T>, Option<T>) {
    let (mut page, mut weight) = (Vec::new(), 0);
    while page.len() < limit
        && weight < most
        && let Some(item) = items.next()
    {
        weight += weigh(&item);
        page.push(item);
    }
    (page, items.next())
}

impl<'a> Views<'a> {
    pub(crate) fn job(self, user: &User, id: JobId) -> Result<JobView, Rejection> {
        self.cx.record(id).map(|record| self.view(user, id, record))
    }

    /// Lists jobs newest first, starting at `cursor`.
    pub(crate) fn jobs(self, user: &User, filter: &JobFilter, cursor: Option<JobId>, limit: usize) -> JobList {
        let queue = filter.queue.as_ref().map(|queue| format!(".{queue}."));
        let matches = |record: &JobRecord| {
            filter.state.is_none_or(|state| state == record.state)
                && filter.user.as_ref().is_none_or(|user| *user == record.user)
                && filter.tag.as_ref().is_none_or(|tag| record.job.tags.contains(tag))
                && queue.as_ref().is_none_or(|queue| format!(".{}.", record.stages[0].admitted.queue).contains(queue))
        };
        let search = filter.search.as_ref().map(|text| (text.trim().to_lowercase(), text.trim().parse().ok()));
        let is_found = |id: JobId, record: &JobRecord| {
            search.as_ref().is_none_or(|(text, whole_id)| {
                let is_in_name = record.job.name.as_ref().is_some_and(|name| name.to_lowercase().contains(text));
                is_in_name || *whole_id == Some(id) || id.to_string().contains(text)
            })
        };
        let jobs = self.cx.history().jobs.range(..=cursor.unwrap_or(JobId(u64::MAX))).rev();
        let (jobs, next) = page(
            jobs.filter(|(id, record)| matches(record) && is_found(**id, record)),
            limit,
            PAGE_WEIGHT,
            |(_, it)| it.view_weight(),
        );
        let jobs = jobs.into_iter().map(|(id, record)| self.view(user, *id, record)).collect();
        JobList { jobs, next: next.map(|(id, _)| id.to_string()) }
    }

    pub(crate) fn tasks(
        self,
        (user, id): (&User, JobId),
        state: Option<State>,
        cursor: u32,
        limit: usize,
    ) -> Result<TaskList, Rejection> {
        let record = self.cx.record(id)?;
        let attempts = |task: &TaskId| record.attempts.count(*task) as usize;
        let tasks =
            record.task_ids_from(TaskId(cursor)).filter(|task| state.is_none_or(|it| it == record.task_state(*task)));
        let (tasks, next) = page(tasks, limit, PAGE_ATTEMPTS, attempts);
        let may_read = users::may_control(self.cx, user, record);
        let view = |task: TaskId| match record.task_view(task) {
            view if may_read => TaskView { input: record.input_of(task), status: self.remarks.of(id, task), ..view },
            view => view,
        };
        let tasks = tasks.into_iter().map(view).collect();
        Ok(TaskList { tasks, next: next.map(|next| next.0.to_string()) })
    }

    pub(crate) fn log_window(self, id: JobId, selector: &LogSelector) -> Result<LogWindow, Rejection> {
        let window = self.cx.record(id)?.log_window(selector);
        window.map_err(|missing| Rejection::NotFound(format!("job {id} has no {missing}")))
    }

    pub(crate) fn output(self, id: JobId, range: Range<u64>) -> Result<Piece, Rejection> {
        Ok(self.cx.record(id)?.output.read(id, range))
    }

    /// A place before `position` in the job's output at which a frame begins.
    pub(crate) fn boundary_before(self, id: JobId, position: u64) -> Result<u64, Rejection> {
        Ok(self.cx.record(id)?.output.boundary_before(position))
    }

    pub(crate) fn usage(self, filter: &UsageFilter) -> UsageReport {
        self.cx.history().usage_report(filter, self.cx.now.time, self.meter.unrecorded_until(self.cx.now))
    }

    pub(crate) fn timeline(self, filter: &SpanFilter, limit: usize) -> SpanList {
        self.cx.history().timeline(filter, limit)
    }

    pub(crate) fn pool_state(self) -> PoolState {
        if *self.phase == Phase::Running { PoolState::Running } else { PoolState::Stopping }
    }

    pub(crate) fn profiles(self) -> Vec<ProfileView> {
        self.cx.scheduler.profiles()
    }

    pub(crate) fn queues(self) -> Vec<QueueView> {
        self.cx.scheduler.queues()
    }

    pub(crate) fn workers(self) -> Vec<WorkerView> {
        let workers = self.cx.history().workers.iter();
        workers.filter_map(|(id, worker)| self.cx.scheduler.worker(*id, &worker.container.id)).collect()
    }

    pub(crate) fn settings(self) -> &'a Settings {
        &self.cx.settings
    }

    /// A token that has expired still has its holder.
    pub(crate) fn holder_of(self, token: &[u8]) -> Result<Option<Holder>, Rejection> {
        Ok(task_tokens::holder_of(self.cx, token)?.or_else(|| users::holder_of(self.cx, token)))
    }

    pub(crate) fn room_news(self, caller: TaskCaller, known: &KnownRooms) -> Result<RoomNews, Rejection> {
        rooms::news(self.cx, caller, known)
    }

    pub(crate) fn tokens(self) -> Vec<TokenView> {
        users::tokens(self.cx)
    }

    /// Whether the user may change the job, and read what it has printed.
    pub(crate) fn check_control(self, user: &User, id: JobId) -> Result<(), Rejection> {
        users::check_control(self.cx, user, id)
    }

    /// What the job has printed is left out for those who may not read its logs.
    pub(super) fn view(self, user: &User, id: JobId, record: &JobRecord) -> JobView {
        let mut view = record.view(id, if record.state.has_ended() { None } else { self.waiting(id, record) });
        if !users::may_control(self.cx, user, record) {
            if let Some(failure) = &mut view.failure {
                (failure.stderr_tail, failure.input) = Default::default();
            }
            if let Some(status) = &mut view.status {
                (status.message, status.details) = Default::default();
            }
            view.counters.clear();
        }
        view
    }

    /// Why the job's next task is not running: a running stage's reason if one has any.
    fn waiting(self, job: JobId, record: &JobRecord) -> Option<Waiting> {
        let for_storage = || {
            let (stage, what, cause) = self.commits.pending(job).find(|(.., cause)| cause.is_some())?;
            Some(format!("the stage {} waits for {what}: {}", record.stages[stage].plan.name, cause?))
        };
        let for_job = || record.awaited.first().map(|other| format!("it waits for job {other} to succeed"));
        let for_stage = || {
            record.stages.iter().filter(|stage| stage.phase.ending().is_none()).find_map(|stage| {
                let mut before = stage.plan.after.iter().filter_map(|other| record.stages.get(*other));
                let other = before.find(|other| other.phase != SUCCEEDED)?;
                Some(format!("the stage {} waits for {}", stage.plan.name, other.plan.name))
            })
        };
        let of_scheduler = (0..record.stages.len()).find_map(|stage| self.cx.scheduler.waiting(stage_id(job, stage)));
        of_scheduler.or_else(|| {
            Some(Waiting { reason: WaitReason::Dependency, detail: for_storage().or_else(for_job).or_else(for_stage)? })
        })
    }
}
