//! From a job that a client has sent to one that the core has taken and the journal has.

use tokio::sync::watch;

use super::{Changes, Handle, Running, aside, plan};
use crate::master::core::{Core, Rejection, Submission};
use crate::model::{Amendment, FieldError, FileSource, JobId, Refusal, Role, Secret, User};

impl Handle {
    /// Returns the job's id and a way to follow it, so that its end cannot be missed.
    pub(crate) async fn submit(&self, submission: Submission) -> Result<(JobId, watch::Receiver<Changes>), Rejection> {
        let submission = if submission.stages.is_empty() { self.planned(submission).await? } else { submission };
        let has_key = submission.idempotency_key.is_some() || submission.reserved_id.is_some();
        let submit = |master: &mut Running| {
            let id = master.core.submit(submission, master.journal_trouble().as_deref())?;
            Ok((id, master.followers.add(master.core.history(), id)?))
        };
        let ((id, changes), saved) = self.try_to_save(submit).await?;
        let Err(cause) = saved else { return Ok((id, changes)) };
        // With no key, a second try could not find this job, and would run beside it.
        if !has_key {
            self.call(move |core| core.kill(id, None)).await??;
        }
        let fate = if has_key { "send it again with the same key" } else { "it is being killed" };
        Err(Rejection::Unavailable(format!("the job may have started, but {cause}; {fate}")))
    }

    /// Submits a job that does what a failed or killed one did not.
    pub(crate) async fn retry(
        &self,
        user: User,
        id: JobId,
        amendment: Option<Amendment>,
        key: Option<String>,
    ) -> Result<(JobId, watch::Receiver<Changes>), Rejection> {
        let mut retry = self.call(move |core| core.retry_of(&user, id)).await??;
        retry.submission.idempotency_key = key;
        amendment.map_or(Ok(()), |amendment| amendment.apply(&mut retry.submission.job))?;
        let (retry, (earlier, uploads)) =
            self.call(|core| claim(core, &retry.submission).map(|claimed| (retry, claimed))).await??;
        // An earlier retry with this key has changed the folders by now, so they are not checked again.
        if earlier.is_some() {
            return self.submit(retry.submission).await;
        }
        let identity = self.identity().clone();
        self.submit(aside(async move { plan::retry(retry, &identity.systems, &uploads).await }).await??).await
    }

    /// Reserves an id for an application that is to be submitted.
    pub(crate) async fn reserve_id(&self) -> Result<JobId, Rejection> {
        let (id, saved) =
            self.try_to_save(|master| master.core.reserve_id(master.journal_trouble().as_deref())).await?;
        saved.map(|()| id).map_err(|cause| Rejection::Unavailable(cause.to_string()))
    }

    /// YARN takes an application with a wrong queue or file, which then fails, and so does this. Each of its files must
    /// have been modified at its time in `timestamps`, if it has one. `rename` words a fault for the client.
    pub(crate) async fn submit_application(
        &self,
        (id, submission): (JobId, Submission),
        timestamps: Vec<Option<u64>>,
        rename: fn(FieldError) -> FieldError,
    ) -> Result<(), Rejection> {
        let (submission, fault) = match self.planned(submission.clone()).await {
            Ok(planned) => {
                let fault = changed_file(&planned, timestamps);
                (planned, fault)
            }
            Err(Rejection::Refused(Refusal::Invalid(fault))) => (submission, Some(fault)),
            Err(other) => return Err(other),
        };
        let submit = move |master: &mut Running| {
            master.core.submit_application((id, submission), fault.map(rename), master.journal_trouble().as_deref())
        };
        match self.try_to_save(submit).await {
            Ok(((), Ok(()))) => Ok(()),
            Ok(((), Err(cause))) => {
                Err(Rejection::Unavailable(format!("it may have started, but {cause}; send it again")))
            }
            Err(Rejection::Refused(Refusal::Invalid(fault))) => Err(rename(fault).into()),
            Err(other) => Err(other),
        }
    }

    /// Plans the submission's stages, unless the job has been submitted before.
    async fn planned(&self, mut submission: Submission) -> Result<Submission, Rejection> {
        if !submission.job.names_files() {
            submission.stages = plan::plan(&submission.job, &self.identity().systems, &plan::Uploads::new()).await?;
            return Ok(submission);
        }
        let (mut submission, (earlier, uploads)) =
            self.call(|core| claim(core, &submission).map(|claimed| (submission, claimed))).await??;
        // The first submission has made its output folder by now, which would be held against this one.
        if earlier.is_some() {
            return Ok(submission);
        }
        let (identity, staging) = (self.identity().clone(), self.staging().location_of_uploads(&self.identity().pool));
        let planning = async move {
            submission.stages = plan::plan(&submission.job, &identity.systems, &uploads).await?;
            plan::check_replaced(&submission.stages, &identity.systems, &staging).await?;
            if submission.stages.iter().any(|stage| stage.role == Role::Reduce) {
                submission.shuffle_key = Some(Secret::generate().map_err(std::io::Error::other)?);
            }
            Ok(submission)
        };
        aside(planning).await?
    }
}

/// The job that was submitted with the same key before, if any, and the uploads that this one names.
fn claim(core: &mut Core, submission: &Submission) -> Result<(Option<JobId>, plan::Uploads), Rejection> {
    let earlier = core.submitted(submission)?;
    let uploads = submission.job.digests().filter_map(|digest| Some((digest.clone(), core.claim_upload(&digest)?)));
    Ok((earlier, uploads.collect()))
}

fn changed_file(submission: &Submission, timestamps: Vec<Option<u64>>) -> Option<FieldError> {
    submission.stages.iter().flat_map(|stage| &stage.files).zip(timestamps).find_map(|(file, expected)| {
        let FileSource::Cluster { location, modified_ms } = &file.source else { return None };
        let expected = expected.filter(|expected| expected != modified_ms)?;
        Some(FieldError::new("files", format!("the timestamp of {location} is {modified_ms}, not {expected}")))
    })
}
