//! The changes that clients can ask for, each handed to the part that it concerns. `views` has their questions.

use super::{Core, Phase, Retry, Submission, drains, intake, mail, retry, rooms, stages, uploads, users};
use crate::history::{Entry, Upload};
use crate::model::{
    Booking, Cursor, Drain, Message, Party, RoomName, RoomStarted, StageSpec, Status, TaskCaller, TaskId,
};
use crate::model::{Digest, FieldError, JobChange, JobId, LeaseRenewal, NewToken, Refusal, Secret, TokenView, User};
use crate::settings::Settings;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    NotFound(String),
    #[error("the pool is stopping")]
    Stopping,
    /// The request cannot be served at the moment, as when staging is away. The client should try again.
    #[error("{0}")]
    Unavailable(String),
}

impl Rejection {
    pub(crate) fn no_such_job(id: &str) -> Self {
        Self::NotFound(format!("there is no job {id:?} in this pool, or it is past mitten.history.retention"))
    }
}

impl From<FieldError> for Rejection {
    fn from(error: FieldError) -> Self {
        Self::Refused(error.into())
    }
}

impl Core {
    /// `trouble` is why the journal cannot be written, if it cannot.
    pub(crate) fn submit(&mut self, submission: Submission, trouble: Option<&str>) -> Result<JobId, Rejection> {
        if let Some(id) = self.submitted(&submission)? {
            return Ok(id);
        }
        self.ensure_open(trouble)?;
        let id = self.intake.submit(&mut self.cx, submission)?;
        self.leases.start(&self.cx, id);
        self.carry_out();
        Ok(id)
    }

    /// The job that was submitted with this key before, if any.
    pub(crate) fn submitted(&self, submission: &Submission) -> Result<Option<JobId>, Rejection> {
        intake::submitted(&self.cx, submission)
    }

    pub(crate) fn reserve_id(&mut self, trouble: Option<&str>) -> Result<JobId, Rejection> {
        self.ensure_open(trouble).map(|()| self.intake.reserve(&mut self.cx))
    }

    /// To submit an id a second time does nothing.
    pub(crate) fn submit_application(
        &mut self,
        (id, submission): (JobId, Submission),
        fault: Option<FieldError>,
        trouble: Option<&str>,
    ) -> Result<(), Rejection> {
        if self.cx.record(id).is_err() {
            self.ensure_open(trouble)?;
            intake::submit_application(&mut self.cx, id, submission, fault)?;
            self.carry_out();
        }
        Ok(())
    }

    pub(crate) fn retry_of(&self, user: &User, id: JobId) -> Result<Retry, Rejection> {
        retry::of(&self.cx, &self.commits, id, user.clone())
    }

    pub(crate) fn change(&mut self, id: JobId, change: &JobChange) -> Result<(), Rejection> {
        self.cx.record(id)?;
        let (queue, priority) = self.cx.scheduler.change(id, change)?;
        self.cx.commit(Entry::Changed(id, queue, priority));
        self.carry_out();
        Ok(())
    }

    pub(crate) fn kill(&mut self, id: JobId, reason: Option<String>) -> Result<(), Rejection> {
        self.cx.record(id)?;
        stages::kill(&mut self.cx, id, reason);
        self.carry_out();
        Ok(())
    }

    pub(crate) fn renew_lease(&mut self, user: &User, id: JobId, renewal: LeaseRenewal) -> Result<(), Rejection> {
        self.leases.renew(&mut self.cx, user, id, renewal).map(|()| self.carry_out())
    }

    pub(crate) fn release_lease(&mut self, id: JobId) -> Result<(), Rejection> {
        self.leases.release(&mut self.cx, id, None).map(|()| self.carry_out())
    }

    /// Who a caller is among those who exchange a job's messages.
    pub(crate) fn party_of(&self, job: JobId, user: &User, task: Option<TaskCaller>) -> Result<Party, Rejection> {
        mail::party_of(&self.cx, job, user, task)
    }

    pub(crate) fn send_mail(&mut self, sender: (JobId, Party), messages: Vec<Message>) -> Result<(), Rejection> {
        self.mail.send(&mut self.cx, sender, messages)
    }

    pub(crate) fn read_mail(&mut self, reader: (JobId, Party), seen: Option<Cursor>) -> (Vec<Message>, Cursor) {
        self.mail.read(&self.cx, reader, seen)
    }

    pub(crate) fn publish(&mut self, caller: TaskCaller, status: Status) -> Result<(), Rejection> {
        let record = self.cx.record(caller.job)?;
        match record.job.has_leader() {
            true if caller.task != TaskId(0) => Err(Refusal::Forbidden("only the job's leader can do that".into()))?,
            false if status.result.is_some() => Err(FieldError::new("result", "is for a job with a `leader`"))?,
            _ => stages::publish(&mut self.cx, caller.job, status),
        }
        Ok(())
    }

    pub(crate) fn book_rooms(&mut self, caller: TaskCaller, booking: Booking) -> Result<(), Rejection> {
        rooms::book(&mut self.cx, caller, booking).map(|()| self.carry_out())
    }

    pub(crate) fn start_in_room(
        &mut self,
        caller: TaskCaller,
        start: &(RoomName, StageSpec, Option<Vec<u8>>),
    ) -> Result<(), Rejection> {
        self.rooms.start(&mut self.cx, caller, start)
    }

    pub(crate) fn outcome_of_start(
        &self,
        caller: TaskCaller,
        room: &RoomName,
    ) -> Result<Option<RoomStarted>, Rejection> {
        self.rooms.outcome_of_start(&self.cx, caller, room)
    }

    pub(crate) fn claim_upload(&mut self, digest: &Digest) -> Option<Upload> {
        uploads::claim(&mut self.cx, digest)
    }

    pub(crate) fn name_upload(&mut self, digest: &Digest, bytes: u64) -> Result<String, Rejection> {
        if *self.phase() >= Phase::Drained {
            return Err(Rejection::Stopping);
        }
        Ok(self.uploads.name(&self.cx, digest, bytes)?)
    }

    pub(crate) fn add_upload(&mut self, digest: Digest, file: String, bytes: u64) {
        uploads::add(&mut self.cx, digest, file, bytes);
    }

    pub(crate) fn create_token(&mut self, request: NewToken, token: Secret) -> Result<TokenView, Rejection> {
        Ok(users::create_token(&mut self.cx, request, token)?)
    }

    pub(crate) fn revoke_token(&mut self, id: &str) -> Result<TokenView, Rejection> {
        users::revoke_token(&mut self.cx, id)
    }

    /// Applies new settings, or changes nothing. Returns a note if some of them must wait for a restart.
    pub(crate) fn reload(&mut self, settings: Settings) -> Result<Option<String>, Rejection> {
        let (history, scheduler) = self.cx.history_and_scheduler();
        let outdated = scheduler.reconfigure(settings.policy.clone(), &Vec::from_iter(history.unfinished_stages()))?;
        drains::outdate(&mut self.cx, outdated);
        let note = "changes to mitten.yarn.*, mitten.master.*, mitten.security.*, mitten.staging.dir, \
            mitten.local.hosts, or mitten.kubernetes.* but for the workers' image and template, apply when the pool next starts";
        let note = (settings.startup != self.cx.settings.startup).then(|| note.to_owned());
        self.cx.settings = Settings { startup: self.cx.settings.startup.clone(), ..settings };
        self.carry_out();
        Ok(note)
    }

    /// Returns the names of the workers that the drain concerns.
    pub(crate) fn drain(&mut self, drain: &Drain) -> Result<Vec<String>, Rejection> {
        drains::drain(&mut self.cx, drain)
    }

    pub(crate) fn stops_when_idle(&self) -> bool {
        self.stopping.stops_when_idle()
    }

    /// Takes back a stop that is waiting for jobs.
    pub(crate) fn resume(&mut self) -> Result<(), Rejection> {
        Ok(self.stopping.resume(&mut self.cx)?)
    }

    /// Keeps a pool that would have stopped by itself once idle.
    pub(crate) fn keep_running(&mut self) {
        self.stopping.keep_running();
    }

    /// Takes no more jobs. With `now`, kills those that it has.
    pub(crate) fn stop(&mut self, now: bool) {
        self.stopping.stop(&mut self.cx, now);
        self.carry_out();
    }

    /// Whether the stop is one that must not wait.
    pub(crate) fn is_stopping_now(&self) -> bool {
        self.stopping.is_now()
    }

    fn ensure_open(&self, trouble: Option<&str>) -> Result<(), Rejection> {
        match trouble {
            _ if *self.phase() != Phase::Running => Err(Rejection::Stopping),
            Some(cause) => Err(Rejection::Unavailable(format!("the job was not taken, since {cause}"))),
            None => Ok(()),
        }
    }
}
