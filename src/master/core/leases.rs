//! Jobs whose tasks run until they are stopped, for as long as someone renews their lease.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::context::Context;
use super::{Notice, Rejection, stages};
use crate::history::{Entry, Lease};
use crate::model::{AttemptName, Failure, HolderFailure, JobId, LeaseRenewal, Refusal, User};

#[derive(Default)]
pub(super) struct Leases {
    /// When each job's lease lapses.
    deadlines: BTreeMap<JobId, Instant>,
}

impl Leases {
    /// A new master gives each lease its whole time again.
    pub(super) fn resume(&mut self, cx: &Context) {
        for (job, _) in cx.history().unfinished_jobs() {
            self.start(cx, job);
        }
    }

    /// If the job has a lease, its whole time begins again now.
    pub(super) fn start(&mut self, cx: &Context, job: JobId) {
        if let Some(lease) = cx.record(job).ok().and_then(|record| record.job.lease()) {
            self.deadlines.insert(job, cx.now.instant + lease);
        }
    }

    /// For a job that has ended or is ending, it does nothing. Only a renewal that changes something is logged.
    pub(super) fn renew(
        &mut self,
        cx: &mut Context,
        user: &User,
        job: JobId,
        renewal: LeaseRenewal,
    ) -> Result<(), Rejection> {
        let Some(lease) = open_lease(cx, job)? else { return Ok(()) };
        let LeaseRenewal { tasks, hosts, stop, status, failure } = renewal;
        let wanted = Lease { tasks, hosts, is_released: false, has_failed: false };
        let is_changed = *lease != wanted;
        if let Some(status) = status {
            stages::publish(cx, job, status);
        }
        if let Some(failure) = failure {
            cx.notice(Notice::LeaseChanged { job, user: user.name.clone(), tasks: 0 });
            return self.release(cx, job, Some(failure));
        }
        if is_changed {
            cx.notice(Notice::LeaseChanged { job, user: user.name.clone(), tasks });
            cx.commit(Entry::Reshaped(job, wanted));
            let (history, scheduler) = cx.history_and_scheduler();
            scheduler.reshape(job, &stages::tasks_to_place(&history.jobs[&job], 0));
        }
        if !stop.is_empty() {
            let stop = BTreeSet::from_iter(stop.into_iter().map(|name| (name.task, name.attempt)));
            let running = cx.history().attempts_of(job).map(|running| running.started);
            for started in Vec::from_iter(running.filter(|it| stop.contains(&(it.task.index(), it.number)))) {
                let attempt = AttemptName { task: started.task.index(), attempt: started.number };
                cx.notice(Notice::LeasedAttemptStopped { job, user: user.name.clone(), attempt });
                cx.scheduler.stop_attempt(started.attempt);
            }
        }
        self.start(cx, job);
        Ok(())
    }

    pub(super) fn release(
        &mut self,
        cx: &mut Context,
        job: JobId,
        failure: Option<HolderFailure>,
    ) -> Result<(), Rejection> {
        if open_lease(cx, job)?.is_some() {
            self.deadlines.remove(&job);
            cx.commit(match failure {
                Some(HolderFailure { reason, exit_code, stderr_tail }) => {
                    Entry::Forfeited(job, exit_code.into(), Failure { reason, stderr_tail, ..Failure::default() })
                }
                None => Entry::Released(job),
            });
            cx.stir(job);
        }
        Ok(())
    }

    pub(super) fn end_lapsed(&mut self, cx: &mut Context) {
        let lapsed = self.deadlines.iter().filter(|(_, until)| **until <= cx.now.instant);
        for job in Vec::from_iter(lapsed.map(|(job, _)| *job)) {
            self.deadlines.remove(&job);
            if open_lease(cx, job).is_ok_and(|lease| lease.is_some()) {
                stages::kill(cx, job, Some("its lease was not renewed in time".into()));
            }
        }
    }
}

/// `None` once the job has ended or is ending.
fn open_lease(cx: &Context, job: JobId) -> Result<Option<&Lease>, Rejection> {
    let record = cx.record(job)?;
    let none = || Refusal::Conflict(format!("job {job} has no lease: it was submitted without `lease_s`"));
    let lease = record.lease.as_deref().ok_or_else(none)?;
    Ok((!record.is_stopping() && !record.state.has_ended()).then_some(lease))
}
