//! Taking jobs in, and the bound on the memory that unfinished jobs take.

use super::context::Context;
use super::{Rejection, launch_script, sequence, stages};
use crate::history::{Entry, History, JobRecord};
use crate::model::{
    Admitted, EXIT_MITTEN, Ending, Failure, FieldError, Job, JobId, MAIN_STAGE, Now, Refusal, Resources,
};
use crate::model::{MAX_LED_STAGES, Secret, StagePlan, User};
use crate::settings::DEFAULT_PROFILE;

#[derive(Clone)]
pub(crate) struct Submission {
    pub(crate) user: User,
    pub(crate) job: Job,
    /// This is empty until the job is planned. A job that turns out to have been submitted before is never planned.
    pub(crate) stages: Vec<StagePlan>,
    pub(crate) idempotency_key: Option<String>,
    /// Only a job with reducers has this key.
    pub(crate) shuffle_key: Option<Secret>,
    pub(crate) reserved_id: Option<JobId>,
}

pub(super) struct Intake {
    next_job: JobId,
    /// What the unfinished jobs weighed when this master took them over.
    inherited_weight: usize,
}

impl Submission {
    pub(crate) fn new(user: User, job: Job, idempotency_key: Option<String>) -> Self {
        Self { user, job, stages: Vec::new(), idempotency_key, shuffle_key: None, reserved_id: None }
    }
}

/// The job that was submitted with this key or id before, if any.
pub(super) fn submitted(
    cx: &Context,
    Submission { job, user, idempotency_key, reserved_id, .. }: &Submission,
) -> Result<Option<JobId>, Rejection> {
    if let Some((id, record)) = reserved_id.and_then(|id| Some((id, cx.history().jobs.get(&id)?))) {
        let is_same = (&record.job, &record.user) == (job, &user.name);
        return is_same
            .then_some(Some(id))
            .ok_or_else(|| FieldError::new("id", "it belongs to a different job").into());
    }
    match idempotency_key.as_ref().and_then(|key| cx.history().with_key(key)) {
        Some(id) if cx.record(id)?.job != *job => {
            Err(FieldError::new("Idempotency-Key", format!("it belongs to {id}, which is a different job")).into())
        }
        earlier => Ok(earlier),
    }
}

impl Intake {
    pub(super) fn new(history: &History, now: Now) -> Self {
        let after_the_last = history.last_job.map(|last| JobId(last.0.saturating_add(1)));
        Self {
            next_job: after_the_last.into_iter().fold(JobId::first(now.time), JobId::max),
            inherited_weight: history.unfinished_weight,
        }
    }

    /// If the unfinished jobs take too much memory, kills the one that has grown the most since it was admitted.
    pub(super) fn hold_weight(&self, cx: &mut Context) {
        // An earlier master may have had more memory, or have counted less. No job is killed for what that one admitted.
        let limit = self.inherited_weight.max(max_admitted_weight(cx)) + max_unfinished_weight(cx) / 32;
        if cx.history().unfinished_weight > limit
            && let Some((job, record)) = cx.history().unfinished_jobs().max_by_key(|(_, record)| record.overgrowth())
            && !record.is_stopping()
        {
            let (growth, limit) = (record.overgrowth() >> 20, limit >> 20);
            let reason =
                format!("its records grew by {growth} MiB, and the unfinished jobs reached their limit of {limit} MiB");
            stages::kill(cx, job, Some(reason));
        }
    }

    pub(super) fn submit(&mut self, cx: &mut Context, submission: Submission) -> Result<JobId, Rejection> {
        let (id, ids) =
            (submission.reserved_id.unwrap_or(self.next_job), submission.job.ids_for(submission.stages.len()));
        if submission.stages.is_empty() {
            return Err(Rejection::Unavailable("the job with that key has just been forgotten".into()));
        }
        if submission.reserved_id.is_some() {
            ensure_reserved(cx, id, "id")?;
            return Ok(admit(cx, id, submission).map(|()| id)?);
        }
        admit(cx, id, submission)?;
        self.next_job.0 += ids;
        Ok(id)
    }

    /// Reserves an id for an application that is to be submitted, and the ids that a leader's stages may come to need.
    pub(super) fn reserve(&mut self, cx: &mut Context) -> JobId {
        let id = self.next_job;
        self.next_job.0 += MAX_LED_STAGES as u64;
        cx.commit(Entry::Reserved(id));
        id
    }
}

/// If there is a `fault`, or the queue does not exist, the job is recorded as failed.
pub(super) fn submit_application(
    cx: &mut Context,
    id: JobId,
    submission: Submission,
    fault: Option<FieldError>,
) -> Result<(), Rejection> {
    ensure_reserved(cx, id, "application-id")?;
    launch_script::check(&submission.job.work)?;
    let fault = match fault {
        Some(fault) => fault,
        None => match admit(cx, id, submission.clone()) {
            Err(Refusal::Invalid(fault)) if fault.field == "queue" => fault,
            outcome => return Ok(outcome?),
        },
    };
    let Submission { user, job, .. } = submission;
    let admitted = Admitted {
        queue: job.queue.clone().unwrap_or_else(|| "default".into()),
        priority: job.priority.unwrap_or(0),
        profile: DEFAULT_PROFILE.into(),
        size: Resources::ZERO,
    };
    let plan = StagePlan { name: MAIN_STAGE.into(), tasks: Some(1), ..StagePlan::default() };
    let mut record = JobRecord::new(job, user.name, vec![(plan, admitted)], cx.now.time);
    record.failure = Some((EXIT_MITTEN, Failure { reason: format!("was refused: {fault}"), ..Failure::default() }));
    cx.commit(Entry::Submitted(id, record.into()));
    cx.commit(Entry::JobEnded(id, Ending::Failed, cx.now.time));
    Ok(())
}

fn ensure_reserved(cx: &Context, id: JobId, field: &str) -> Result<(), FieldError> {
    let problem = "this pool's new-application has not given out that id lately";
    if cx.history().reserved.contains(&id) { Ok(()) } else { Err(FieldError::new(field, problem)) }
}

fn admit(cx: &mut Context, id: JobId, submission: Submission) -> Result<(), Refusal> {
    let Submission { user, job, stages, idempotency_key, shuffle_key, .. } = submission;
    // The folder itself is claimed only when its stage starts. This finds the clash that is sure to come.
    for output in stages.iter().filter_map(|stage| stage.output.as_ref()) {
        if let Some(other) = cx.history().writer_of(&output.identity) {
            let problem =
                format!("{} is, holds or is inside the output folder of the unfinished job {other}", output.location);
            return Err(FieldError::new("output", problem).into());
        }
        if let Some(old) = output.kept.filter(|old| output.replaces && !old.is_marked && old.tally.files > 0)
            && !cx.history().has_written(&output.identity, &old)
        {
            let problem =
                "has no _SUCCESS and is not as a job in the history left it, so it is not replaced: remove it";
            return Err(FieldError::new("output", format!("{} {problem}", output.location)).into());
        }
    }
    let awaited = sequence::awaited_by(cx, &job)?;
    let admitted = cx.scheduler.admit(id, user.as_member(), &job, stages.len())?;
    let mut record = JobRecord::new(job, user.name, stages.into_iter().zip(admitted).collect(), cx.now.time);
    (record.groups, record.idempotency_key, record.shuffle_key) = (user.groups, idempotency_key, shuffle_key);
    cx.scheduler.defer(id, !awaited.is_empty());
    record.awaited = awaited;
    if cx.history().unfinished_weight + record.weight() > max_admitted_weight(cx) {
        cx.scheduler.close(id);
        return Err(Refusal::Full(format!(
            "the job needs {} MiB for its records, and the unfinished jobs have {} of their limit of {} MiB, \
             which follows mitten.master.memory-mb",
            record.weight().div_ceil(1 << 20),
            cx.history().unfinished_weight >> 20,
            max_admitted_weight(cx) >> 20
        )));
    }
    cx.commit(Entry::Submitted(id, record.into()));
    cx.stir(id);
    Ok(())
}

fn max_unfinished_weight(cx: &Context) -> usize {
    cx.settings.startup.master_bytes() / 4
}

/// Jobs are admitted up to this, each with the first attempts of all of its tasks. The rest is for what cannot be
/// foreseen, such as retries and inputs that are looked up later.
fn max_admitted_weight(cx: &Context) -> usize {
    max_unfinished_weight(cx) / 32 * 31
}
