//! What the holder of a job's lease wants.

use crate::model::{Host, Job, Progress, StageSpec, Tasks};

#[derive(Clone, PartialEq)]
pub(crate) struct Lease {
    pub(crate) tasks: u32,
    pub(crate) hosts: Vec<Host>,
    pub(crate) is_released: bool,
    /// Whether the lease's holder has given it back with a failure.
    pub(crate) has_failed: bool,
}

impl Lease {
    pub(super) fn first_of(job: &Job) -> Option<Self> {
        job.lease().map(|_| Self {
            tasks: job.work.tasks.count(),
            hosts: Vec::new(),
            is_released: false,
            has_failed: false,
        })
    }

    /// The job as the scheduler is to see it, given the most tasks that it has ever wanted.
    pub(crate) fn apply_to(&self, spec: &StageSpec, most_tasks: u32) -> StageSpec {
        let hosts = if self.hosts.is_empty() { &spec.hosts } else { &self.hosts };
        StageSpec {
            tasks: Tasks::Count(most_tasks),
            max_parallel: Some(self.tasks),
            hosts: hosts.clone(),
            ..spec.clone()
        }
    }

    /// Returns the progress without the tasks that are not wanted now.
    pub(super) fn trim(&self, progress: Progress) -> Progress {
        let unwanted = progress.pending.saturating_sub(self.tasks.saturating_sub(progress.running));
        Progress { total: progress.total - unwanted, pending: progress.pending - unwanted, ..progress }
    }
}
