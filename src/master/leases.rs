//! Jobs whose tasks run until they are stopped, for as long as someone renews their lease.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::entry::Entry;
use super::record::JobRecord;
use super::{Changes, Master, Rejection, User};
use crate::model::{AttemptName, Host, JobId, JobSpec, LeaseRenewal, Progress, State, Tasks};
use crate::scheduler::Refusal;

/// What its holder wants. It is stored as it is: see `entry`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Lease {
    pub(super) tasks: u32,
    hosts: Vec<Host>,
    pub(super) is_released: bool,
}

impl Lease {
    pub(super) fn first_of(spec: &JobSpec) -> Option<Self> {
        spec.lease_s.map(|_| Self { tasks: spec.task_count(), hosts: Vec::new(), is_released: false })
    }

    /// The job as the scheduler is to see it, given the most tasks that it has ever wanted.
    pub(super) fn apply_to(&self, spec: &JobSpec, most_tasks: u32) -> JobSpec {
        let hosts = if self.hosts.is_empty() { &spec.hosts } else { &self.hosts };
        JobSpec {
            tasks: Tasks::Count(most_tasks),
            max_parallel: Some(self.tasks),
            hosts: hosts.clone(),
            ..spec.clone()
        }
    }

    /// Without the tasks that are not wanted now.
    pub(super) fn trim(&self, progress: Progress) -> Progress {
        let unwanted = progress.pending.saturating_sub(self.tasks.saturating_sub(progress.running));
        Progress { total: progress.total - unwanted, pending: progress.pending - unwanted, ..progress }
    }
}

impl JobRecord {
    pub(super) fn is_released(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_released)
    }

    pub(super) fn reshape(&mut self, lease: Lease) -> Option<()> {
        let stage = self.stages.first_mut()?;
        let added = lease.tasks.saturating_sub(stage.progress.total);
        (stage.progress.total, stage.progress.pending) = (stage.progress.total + added, stage.progress.pending + added);
        (stage.plan.tasks, self.lease) = (Some(stage.progress.total), Some(lease.into()));
        Some(())
    }

    pub(super) fn release(&mut self) {
        self.is_killed = true;
        self.lease.iter_mut().for_each(|lease| lease.is_released = true);
        let have_served = self.tasks.iter().filter(|(_, task)| task.state == State::Pending).map(|(id, _)| *id);
        Vec::from_iter(have_served).into_iter().for_each(|task| _ = self.set_task_state(task, State::Succeeded));
    }
}

impl Master {
    /// For a job that has ended or is ending, it does nothing. Only one that changes something is logged.
    pub(crate) fn renew_lease(&mut self, user: &User, id: JobId, renewal: LeaseRenewal) -> Result<(), Rejection> {
        let Some(lease) = self.open_lease(id)? else { return Ok(()) };
        let LeaseRenewal { tasks, hosts, stop } = renewal;
        let wanted = Lease { tasks, hosts, is_released: false };
        if *lease != wanted {
            tracing::info!(user = user.name, job = %id, tasks, "a lease was changed");
            self.commit(Entry::Reshaped(id, wanted));
            self.scheduler.reshape(id, &self.history.jobs[&id].tasks_to_place(0));
        }
        if !stop.is_empty() {
            for started in self.history.running.values().map(|running| running.started).filter(|it| it.job == id) {
                let (task, attempt) = (started.task.index(), started.number);
                if stop.contains(&AttemptName { task, attempt }) {
                    tracing::info!(user = user.name, job = %id, task, attempt, "a leased attempt is stopped");
                    self.scheduler.stop_attempt(started.attempt);
                }
            }
        }
        self.start_lease(id);
        Ok(())
    }

    pub(crate) fn release_lease(&mut self, id: JobId) -> Result<watch::Receiver<Changes>, Rejection> {
        if self.open_lease(id)?.is_some() {
            self.commit(Entry::Released(id));
            self.advance(id);
        }
        self.follow(id)
    }

    fn open_lease(&self, id: JobId) -> Result<Option<&Lease>, Rejection> {
        let record = self.record(id)?;
        let none = || Refusal::Conflict(format!("job {id} has no lease: it was submitted without `lease_s`"));
        Ok(Some(record.lease.as_deref().ok_or_else(none)?)
            .filter(|_| !record.is_stopping() && !record.state.has_ended()))
    }

    /// Gives the job, if it has a lease, its whole time from now. So does a new master.
    pub(super) fn start_lease(&mut self, id: JobId) {
        let lease = self.history.jobs.get(&id).and_then(|record| record.spec.lease());
        self.leases.extend(lease.map(|lease| (id, Instant::now() + lease)));
    }

    pub(super) fn end_lapsed_leases(&mut self) {
        let now = Instant::now();
        for id in Vec::from_iter(self.leases.iter().filter(|(_, until)| **until <= now).map(|(id, _)| *id)) {
            self.leases.remove(&id);
            if self.open_lease(id).is_ok_and(|lease| lease.is_some()) {
                drop(self.kill_because(id, Some("its lease was not renewed in time".into())));
            }
        }
    }
}
