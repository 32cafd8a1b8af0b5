//! What clients can ask of the master, beside taking a job.

use std::ops::Range;

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::entry::Entry;
use super::output::Piece;
use super::record::JobRecord;
use super::recovery::CloseError;
use super::{Changes, LogSelector, LogWindow, Master, Phase, User, delegation};
use crate::model::{
    FieldError, JobChange, JobId, JobList, JobView, PoolState, PoolView, QueueView, State, TaskId, TaskList, WorkerView,
};
use crate::scheduler::Refusal;
use crate::settings::{Deployed, Settings, Sources};
use crate::staging::journal::{Journal, Unsaved};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    NotFound(String),
    #[error("the pool is stopping")]
    Stopping,
    /// For now, since staging is.
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Default)]
pub(crate) struct JobFilter {
    pub(crate) state: Option<State>,
    /// A path, or its last parts. A parent takes in the queues below it.
    pub(crate) queue: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) tag: Option<String>,
}

impl Master {
    /// The job is not forgotten while the receiver lives.
    pub(crate) fn follow(&self, id: JobId) -> Result<watch::Receiver<Changes>, Rejection> {
        Ok(self.record(id)?.changes.subscribe())
    }

    pub(crate) fn job(&self, user: &User, id: JobId) -> Result<JobView, Rejection> {
        self.record(id).map(|record| self.view(user, id, record))
    }

    /// What the job has printed is left out for those who may not read its logs.
    pub(super) fn view(&self, user: &User, id: JobId, record: &JobRecord) -> JobView {
        let mut view = record.view(id, self.waiting(id, record));
        if !self.may_control(user, record) {
            view.failure.iter_mut().for_each(|failure| failure.stderr_tail.clear());
            view.counters.clear();
        }
        view
    }

    /// Newest first, starting at `cursor`.
    pub(crate) fn jobs(&self, user: &User, filter: &JobFilter, cursor: Option<JobId>, limit: usize) -> JobList {
        let queue = filter.queue.as_ref().map(|queue| format!(".{queue}."));
        let matches = |record: &JobRecord| {
            filter.state.is_none_or(|state| state == record.state)
                && filter.user.as_ref().is_none_or(|user| *user == record.user)
                && filter.tag.as_ref().is_none_or(|tag| record.spec.tags.contains(tag))
                && queue.as_ref().is_none_or(|queue| format!(".{}.", record.stages[0].admitted.queue).contains(queue))
        };
        let mut found =
            self.history.jobs.range(..=cursor.unwrap_or(self.next_job)).rev().filter(|(_, record)| matches(record));
        let jobs = found.by_ref().take(limit).map(|(id, record)| self.view(user, *id, record)).collect();
        JobList { jobs, next: found.next().map(|(id, _)| id.to_string()) }
    }

    pub(crate) fn tasks(&self, id: JobId, cursor: u32, limit: usize) -> Result<TaskList, Rejection> {
        let record = self.record(id)?;
        let mut indexes = record.task_ids_from(TaskId(cursor));
        let tasks = indexes.by_ref().take(limit).map(|index| record.task_view(index)).collect();
        Ok(TaskList { tasks, next: indexes.next().map(|next| next.0.to_string()) })
    }

    pub(crate) fn log_window(&self, id: JobId, selector: &LogSelector) -> Result<LogWindow, Rejection> {
        self.record(id)?
            .log_window(selector)
            .map_err(|missing| Rejection::NotFound(format!("job {id} has no {missing}")))
    }

    pub(super) fn output(&self, id: JobId, range: Range<u64>) -> Result<Piece, Rejection> {
        Ok(self.record(id)?.output.read(id, range))
    }

    pub(crate) fn change(&mut self, id: JobId, change: &JobChange) -> Result<(), Rejection> {
        self.record(id)?;
        let (queue, priority) = self.scheduler.change(id, change)?;
        self.commit(Entry::Changed(id, queue, priority));
        Ok(())
    }

    pub(crate) fn kill(&mut self, id: JobId) -> Result<watch::Receiver<Changes>, Rejection> {
        if !self.record(id)?.state.has_ended() {
            self.commit(Entry::Killed(id));
            self.advance(id);
        }
        self.follow(id)
    }

    pub(crate) fn pool(&self) -> PoolView {
        let identity = &self.identity;
        PoolView {
            name: identity.pool.clone(),
            state: if *self.phase.borrow() == Phase::Running { PoolState::Running } else { PoolState::Stopping },
            provider: identity.provider,
            url: identity.url.clone(),
            application_id: identity.application_id.clone(),
            user: identity.owner.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            unfinished_jobs: self.history.unfinished(),
            profiles: self.scheduler.profiles(),
            delegation: delegation::status(),
        }
    }

    pub(crate) fn journal_health(&self) -> Result<(), Unsaved> {
        self.journal.as_ref().map_or(Ok(()), Journal::health)
    }

    pub(crate) fn queues(&self) -> Vec<QueueView> {
        self.scheduler.queues()
    }

    pub(crate) fn workers(&self) -> Vec<WorkerView> {
        self.history
            .workers
            .iter()
            .filter_map(|(id, worker)| self.scheduler.worker(*id, &worker.container.id))
            .collect()
    }

    pub(crate) fn sources(&self) -> Sources {
        self.sources.clone()
    }

    /// Applies new settings, or changes nothing. Returns a note if some of them must wait for a restart.
    pub(super) fn reload(&mut self, deployed: Deployed) -> Result<Option<String>, Rejection> {
        let read = Settings::read(&deployed.conf, self.identity.provider);
        let settings = read.map_err(|invalid| Refusal::from(FieldError::new("settings", invalid.to_string())))?;
        self.scheduler.reconfigure(settings.policy.clone())?;
        let note = "changes to mitten.yarn.*, mitten.master.*, mitten.security.*, mitten.staging.dir or \
            mitten.local.hosts apply when the pool next starts";
        let note = (settings.startup != self.settings.startup).then(|| note.to_owned());
        self.settings = Settings { startup: self.settings.startup.clone(), ..settings };
        self.sources = deployed.sources;
        Ok(note)
    }

    /// Keeps a pool that would have stopped by itself once idle.
    pub(crate) fn keep_running(&mut self) {
        self.until_idle = false;
    }

    /// Takes no more jobs. With `now`, kills those that it has.
    pub(crate) fn stop(&mut self, now: bool) {
        self.phase.send_modify(|phase| *phase = Phase::Stopping.max(phase.clone()));
        let unfinished = self.history.jobs.iter().filter(|(_, record)| now && !record.state.has_ended());
        Vec::from_iter(unfinished.map(|(id, _)| *id)).into_iter().for_each(|id| drop(self.kill(id)));
        self.flush();
    }

    /// Nothing that happens after this is kept.
    pub(crate) fn close_journal(&mut self) -> Option<impl Future<Output = Result<(), CloseError>> + use<>> {
        let place = (self.staging.clone(), self.identity.pool.clone());
        Some(self.history.close(self.journal.as_mut()?, place, self.settings.history_retention))
    }

    /// Dismisses every worker. The future ends when the provider has taken them back.
    pub(crate) fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        self.connections.dismiss_all();
        self.provider.shut_down()
    }

    pub(super) fn record(&self, id: JobId) -> Result<&JobRecord, Rejection> {
        self.history.jobs.get(&id).map(|record| &**record).ok_or_else(|| Rejection::no_such_job(&id.to_string()))
    }
}

impl Rejection {
    pub(crate) fn no_such_job(id: &str) -> Self {
        Self::NotFound(format!("there is no job {id:?} in this pool, or it is past mitten.history.retention"))
    }
}
