//! Taking a job in.

use tokio::sync::watch;

use super::entry::Entry;
use super::history::MAX_UNFINISHED_WEIGHT;
use super::record::JobRecord;
use super::{Changes, Master, Phase, Rejection, User};
use crate::model::{FieldError, JobId, JobSpec, Role, Secret, StagePlan, State};
use crate::scheduler::Refusal;

#[derive(Clone)]
pub(crate) struct Submission {
    pub(crate) user: String,
    /// Validated.
    pub(crate) spec: JobSpec,
    /// `None` until it is planned, which a job that was submitted before never is.
    pub(crate) stages: Option<Vec<StagePlan>>,
    pub(crate) request_bytes: usize,
    pub(crate) idempotency_key: Option<String>,
    /// If its command is to be run as YARN would run it.
    pub(crate) application_type: Option<String>,
}

impl Submission {
    /// Of a job that has yet to be planned, and whose size is not that of a request.
    pub(crate) fn of(user: &User, spec: JobSpec) -> Self {
        let request_bytes = serde_json::to_vec(&spec).map_or(0, |json| json.len());
        Self::of_request(user, spec, request_bytes)
    }

    pub(crate) fn of_request(user: &User, spec: JobSpec, request_bytes: usize) -> Self {
        Self {
            user: user.name.clone(),
            spec,
            stages: None,
            request_bytes,
            idempotency_key: None,
            application_type: None,
        }
    }
}

impl Master {
    /// The job that was submitted with this key before, if any.
    pub(crate) fn submitted(&self, submission: &Submission) -> Result<Option<JobId>, Rejection> {
        let Submission { spec, idempotency_key, .. } = submission;
        match idempotency_key.as_ref().and_then(|key| self.history.with_key(key)) {
            Some(id) if self.record(id)?.spec != *spec => {
                let problem = format!("it belongs to {id}, which is a different job");
                Err(Refusal::from(FieldError::new("Idempotency-Key", problem)).into())
            }
            earlier => Ok(earlier),
        }
    }

    /// Returns the job's id and a way to follow it, so that its end cannot be missed.
    pub(crate) fn submit(&mut self, submission: Submission) -> Result<(JobId, watch::Receiver<Changes>), Rejection> {
        if let Some(id) = self.submitted(&submission)? {
            return Ok((id, self.follow(id)?));
        }
        self.ensure_open()?;
        let id = self.next_job;
        self.next_job.0 += self.admit_job(id, submission)?;
        Ok((id, self.follow(id)?))
    }

    pub(super) fn ensure_open(&self) -> Result<(), Rejection> {
        if *self.phase.borrow() != Phase::Running {
            return Err(Rejection::Stopping);
        }
        self.journal_health().map_err(|cause| Rejection::Unavailable(format!("the job was not taken, since {cause}")))
    }

    /// Returns how many ids it takes, which is one for each stage.
    pub(super) fn admit_job(&mut self, id: JobId, submission: Submission) -> Result<u64, Rejection> {
        let Submission { user, spec, stages, request_bytes, idempotency_key, application_type } = submission;
        let forgotten = || Rejection::Unavailable("the job with that key has just been forgotten".into());
        let stages = stages.ok_or_else(forgotten)?;
        if self.history.unfinished_weight + request_bytes > MAX_UNFINISHED_WEIGHT {
            return Err(Refusal::Full(format!(
                "the unfinished jobs' records take up their limit of {} MiB",
                MAX_UNFINISHED_WEIGHT >> 20
            ))
            .into());
        }
        stages.iter().filter_map(|stage| stage.output.as_ref()).try_for_each(|folder| self.check_unclaimed(folder))?;
        let shuffle_key = stages.iter().any(|stage| stage.role == Role::Reduce).then(Secret::generate).transpose();
        let shuffle_key = shuffle_key.map_err(|error| Rejection::Unavailable(error.to_string()))?;
        let admitted =
            self.scheduler.admit(id, &user, &spec, &Vec::from_iter((0..stages.len()).map(|it| spec.stage(it))))?;
        let record = JobRecord::new(spec, user, stages.into_iter().zip(admitted).collect(), request_bytes);
        let ids = record.stages.len() as u64;
        self.commit(Entry::Submitted(
            id,
            JobRecord { idempotency_key, shuffle_key, application_type, ..record }.into(),
        ));
        self.start_lease(id);
        self.advance(id);
        Ok(ids)
    }

    /// A folder is made only when its stage starts.
    fn check_unclaimed(&self, folder: &str) -> Result<(), Refusal> {
        let mut unfinished = self.history.jobs.iter().filter(|(_, record)| !record.state.has_ended());
        match unfinished
            .find(|(_, record)| record.stages.iter().any(|stage| stage.plan.output.as_deref() == Some(folder)))
        {
            Some((id, _)) => {
                Err(FieldError::new("output", format!("{folder} is that of the unfinished job {id}")).into())
            }
            None => Ok(()),
        }
    }

    /// What to submit in order to do what a job did not, with no stages if they must be planned anew.
    pub(crate) fn retry_of(&self, user: &User, id: JobId) -> Result<Submission, Rejection> {
        let record = self.record(id)?;
        if !matches!(record.state, State::Failed | State::Killed) {
            return Err(Refusal::Conflict(format!("job {id} is {}, so there is nothing to retry", record.state)).into());
        }
        let admitted = &record.stages[0].admitted;
        let spec =
            JobSpec { queue: Some(admitted.queue.clone()), priority: Some(admitted.priority), ..record.spec.clone() };
        Ok(Submission {
            stages: record.plans_for_retry(),
            application_type: record.application_type.clone(),
            ..Submission::of(user, spec)
        })
    }
}
