//! Jobs as YARN applications: ids that are given out ahead, and the figures that the ResourceManager would report.

use super::entry::Entry;
use super::record::JobRecord;
use super::{Master, Rejection, Submission, User, launch_script};
use crate::model::{AttemptView, EXIT_MITTEN, Failure, FieldError, JobId, JobView, MAIN_STAGE, Progress, Resources};
use crate::model::{StagePlan, TaskId, Time};
use crate::scheduler::{Admitted, Ending, Refusal};
use crate::settings::DEFAULT_PROFILE;
use crate::settings::queues::{QueueTree, ROOT};

/// The application type of a job that did not come as an application.
const NATIVE_TYPE: &str = "MITTEN";

pub(crate) struct Report {
    pub(crate) job: JobView,
    pub(crate) kind: String,
    /// Of its first task.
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
    /// By the running tasks, and by the pending ones.
    pub(crate) used: Resources,
    pub(crate) pending: Resources,
}

impl Master {
    pub(crate) fn reserve_id(&mut self) -> Result<JobId, Rejection> {
        self.ensure_open()?;
        let id = self.next_job;
        self.next_job.0 += 1;
        self.commit(Entry::Reserved(id));
        Ok(id)
    }

    /// An id that has been submitted before does nothing. With a `fault`, or no such queue, the job is
    /// recorded as failed.
    pub(crate) fn submit_application(
        &mut self,
        id: JobId,
        submission: Submission,
        fault: Option<FieldError>,
    ) -> Result<(), Rejection> {
        if self.history.jobs.contains_key(&id) {
            return Ok(());
        }
        if !self.history.reserved.contains(&id) {
            let problem = "it is not one that this pool's new-application has given out lately";
            return Err(Refusal::from(FieldError::new("application-id", problem)).into());
        }
        launch_script::check(&submission.spec).map_err(Refusal::from)?;
        self.ensure_open()?;
        let fault = match fault {
            Some(fault) => fault,
            None => match self.admit_job(id, submission.clone()) {
                Err(Rejection::Refused(Refusal::Invalid(fault))) if fault.field == "queue" => fault,
                outcome => return outcome.map(drop),
            },
        };
        let Submission { user, spec, request_bytes, application_type, .. } = submission;
        let admitted = Admitted {
            queue: spec.queue.clone().unwrap_or_else(|| "default".into()),
            priority: spec.priority.unwrap_or(0),
            profile: DEFAULT_PROFILE.into(),
            size: Resources::ZERO,
            worker_size: Resources::ZERO,
        };
        let plan = StagePlan { name: MAIN_STAGE.into(), tasks: Some(1), ..StagePlan::default() };
        let record = JobRecord::new(spec, user, vec![(plan, admitted)], request_bytes);
        let failure = Some((EXIT_MITTEN, Failure { reason: format!("was refused: {fault}"), ..Failure::default() }));
        self.commit(Entry::Submitted(id, JobRecord { failure, application_type, ..record }.into()));
        self.commit(Entry::JobEnded(id, Ending::Failed, Time::now()));
        Ok(())
    }

    pub(crate) fn kill_because(&mut self, id: JobId, reason: Option<String>) -> Result<(), Rejection> {
        let is_unfinished = !self.record(id)?.state.has_ended();
        reason.filter(|_| is_unfinished).into_iter().for_each(|reason| self.commit(Entry::KillReason(id, reason)));
        self.kill(id).map(drop)
    }

    pub(crate) fn report(&self, user: &User, id: JobId) -> Result<Report, Rejection> {
        self.record(id)?;
        self.reports_from(user, id, 1).0.pop().ok_or(Rejection::Stopping)
    }

    /// Newest first, with the id at which to go on.
    pub(crate) fn reports_from(&self, user: &User, first: JobId, limit: usize) -> (Vec<Report>, Option<JobId>) {
        let (policy, now) = (&self.settings.policy, Time::now());
        let (whole, queues) = (policy.profiles[0].maximum_size(), policy.queue_summaries());
        let report = |(id, record): (&JobId, &JobRecord)| {
            let (job, used) = (self.view(user, *id, record), record.booked_by(|it| it.running));
            let guarantee = policy.queues.find_path(&job.queue).map_or(0.0, |queue| queues[queue].absolute_capacity);
            let booked_millis = record.tasks.iter().fold(Resources::ZERO, |sum, (id, task)| {
                let lengths =
                    task.attempts.iter().map(|it| it.ended_at.unwrap_or(now).since(it.started_at).as_millis());
                sum + record.stages[id.stage()].admitted.size * lengths.sum::<u128>() as u64
            });
            Report {
                kind: record.application_type.clone().unwrap_or_else(|| NATIVE_TYPE.into()),
                attempts: record
                    .task_ids_from(TaskId(0))
                    .take(1)
                    .flat_map(|it| record.task_view(it).attempts)
                    .collect(),
                percent_of_pool: used.percent_of(whole),
                percent_of_guarantee: if guarantee > 0.0 { 100.0 * used.percent_of(whole) / guarantee } else { 0.0 },
                booked_seconds: Resources::new(booked_millis.memory_mb / 1000, booked_millis.vcores / 1000),
                job,
                used,
            }
        };
        let mut jobs = self.history.jobs.range(..=first).rev().map(|(id, record)| (id, &**record));
        (jobs.by_ref().take(limit).map(report).collect(), jobs.next().map(|(id, _)| *id))
    }

    pub(crate) fn queue_tree(&self) -> &QueueTree {
        &self.settings.policy.queues
    }

    /// For each queue of the tree.
    pub(crate) fn census(&self) -> Vec<Census> {
        let tree = self.queue_tree();
        let mut all = vec![Census::default(); tree.ids().len()];
        for record in self.history.jobs.values() {
            for queue in tree.lineage(tree.find_path(&record.stages[0].admitted.queue).unwrap_or(ROOT)) {
                let census = &mut all[queue];
                census.jobs.total += 1;
                *census.jobs.count_of(record.state) += 1;
                if !record.state.has_ended() {
                    census.tasks.running += record.progress().running;
                    census.tasks.pending = census.tasks.pending.saturating_add(record.progress().pending);
                    census.used += record.booked_by(|tasks| tasks.running);
                    census.pending += record.booked_by(|tasks| tasks.pending);
                }
            }
        }
        all
    }
}

impl JobRecord {
    fn booked_by(&self, count: impl Fn(Progress) -> u32) -> Resources {
        self.stages.iter().fold(Resources::ZERO, |sum, it| sum + it.admitted.size * count(it.progress).into())
    }
}
