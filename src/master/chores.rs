//! Work on a file system that a stage waits for, done beside the master's own task.

use std::collections::BTreeSet;

use tokio::task::JoinSet;

use super::Master;
use crate::model::JobId;

pub(super) type Sequel = Box<dyn FnOnce(&mut Master) + Send>;

#[derive(Default)]
pub(super) struct Chores {
    tasks: JoinSet<(JobId, Sequel)>,
    stages: BTreeSet<JobId>,
}

impl Chores {
    /// `work` gives what the master is to do next.
    pub(super) fn start<Next: FnOnce(&mut Master) + Send + 'static>(
        &mut self,
        stage: JobId,
        work: impl Future<Output = Next> + Send + 'static,
    ) {
        self.stages.insert(stage);
        self.tasks.spawn(async move { (stage, Box::new(work.await) as Sequel) });
    }

    pub(super) fn has(&self, stage: JobId) -> bool {
        self.stages.contains(&stage)
    }

    /// `None` at once if there is none. Safe to cancel.
    pub(super) async fn next_done(&mut self) -> Option<(JobId, Sequel)> {
        let (stage, sequel) = self.tasks.join_next().await?.ok()?;
        self.stages.remove(&stage);
        Some((stage, sequel))
    }
}
