//! Jobs as YARN applications: the figures that the ResourceManager would report.

use std::collections::BTreeMap;

use super::views::{PAGE_WEIGHT, page};
use super::{Rejection, Views};
use crate::history::JobRecord;
use crate::model::{AttemptView, JobId, JobKind, JobView, Leader, Progress, Resources, TaskId, User};
use crate::settings::queues::ROOT;

/// The application type of a job that did not come as an application.
const NATIVE_TYPE: &str = "MITTEN";

pub(crate) struct Report {
    pub(crate) job: JobView,
    pub(crate) kind: String,
    /// The attempts of the job's first task.
    pub(crate) attempts: Vec<AttemptView>,
    pub(crate) used: Resources,
    pub(crate) percent_of_pool: f64,
    pub(crate) percent_of_guarantee: f64,
    /// Each attempt's booking times its length, summed.
    pub(crate) booked_seconds: Resources,
}

/// The jobs of the history that are in or below one queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct Census {
    pub(crate) jobs: Progress,
    pub(crate) tasks: Progress,
    /// What the running tasks have booked, and what the pending ones ask for.
    pub(crate) used: Resources,
    pub(crate) pending: Resources,
}

impl Views<'_> {
    pub(crate) fn report(self, user: &User, id: JobId) -> Result<Report, Rejection> {
        self.cx.record(id)?;
        self.reports_from(user, id, 1).0.pop().ok_or(Rejection::Stopping)
    }

    /// Lists jobs newest first, and also returns the id at which to go on.
    pub(crate) fn reports_from(self, user: &User, first: JobId, limit: usize) -> (Vec<Report>, Option<JobId>) {
        let (history, policy) = (self.cx.history(), &self.cx.settings.policy);
        let (whole, queues) = (policy.profiles[0].maximum_size(), policy.queue_summaries());
        let (jobs, next) = page(history.jobs.range(..=first).rev(), limit, PAGE_WEIGHT, |(_, it)| it.view_weight());
        let mut booked = BTreeMap::from_iter(jobs.iter().map(|(id, record)| (**id, record.booked_millis())));
        for started in history.running.values().map(|running| running.started) {
            if let Some((booked, record)) = booked.get_mut(&started.job).zip(history.jobs.get(&started.job))
                && let Some(attempt) = record.attempts.get(started.task, started.number)
            {
                let millis = self.cx.now.time.since(attempt.started_at()).as_millis() as u64;
                *booked += record.stages[started.task.stage()].admitted.size * millis;
            }
        }
        let report = |id: JobId, record: &JobRecord| {
            let (job, used) = (self.view(user, id, record), booked_by(record, |tasks| tasks.running));
            let guarantee = policy.queues.find_path(&job.queue).map_or(0.0, |queue| queues[queue].absolute_capacity);
            let first_task = record.task_ids_from(TaskId(0)).next();
            Report {
                kind: match &record.job.kind {
                    JobKind::Application { kind } | JobKind::Led(Leader { kind }) => kind.clone(),
                    _ => NATIVE_TYPE.into(),
                },
                attempts: first_task.map(|task| record.task_view(task).attempts).unwrap_or_default(),
                percent_of_pool: used.percent_of(whole),
                percent_of_guarantee: if guarantee > 0.0 { 100.0 * used.percent_of(whole) / guarantee } else { 0.0 },
                booked_seconds: booked[&id].map(|millis| millis / 1000),
                job,
                used,
            }
        };
        (jobs.into_iter().map(|(id, record)| report(*id, record)).collect(), next.map(|(id, _)| *id))
    }

    /// Counts the jobs of each queue of the tree.
    pub(crate) fn census(self) -> Vec<Census> {
        let tree = &self.cx.settings.policy.queues;
        let mut all = vec![Census::default(); tree.ids().len()];
        for record in self.cx.history().jobs.values() {
            for queue in tree.lineage(tree.find_path(&record.stages[0].admitted.queue).unwrap_or(ROOT)) {
                let census = &mut all[queue];
                census.jobs.total += 1;
                *census.jobs.count_of(record.state) += 1;
                if !record.state.has_ended() {
                    census.tasks.running += record.progress().running;
                    census.tasks.pending = census.tasks.pending.saturating_add(record.progress().pending);
                    census.used += booked_by(record, |tasks| tasks.running);
                    census.pending += booked_by(record, |tasks| tasks.pending);
                }
            }
        }
        all
    }
}

fn booked_by(record: &JobRecord, count: impl Fn(Progress) -> u32) -> Resources {
    record.stages.iter().fold(Resources::ZERO, |sum, stage| sum + stage.admitted.size * count(stage.progress).into())
}
