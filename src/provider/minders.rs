//! For a provider that gives each worker a task of its own, from its request to its end.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::model::WorkerId;

const SHUT_DOWN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Minders {
    guards: HashMap<WorkerId, DropGuard>,
    tasks: TaskTracker,
}

impl Minders {
    /// The task gets a token that is cancelled when the worker is released.
    pub(super) fn spawn<Task: Future<Output = ()> + Send + 'static>(
        &mut self,
        worker: WorkerId,
        task: impl FnOnce(CancellationToken) -> Task,
    ) {
        let released = CancellationToken::new();
        self.guards.insert(worker, released.clone().drop_guard());
        self.tasks.spawn(task(released));
    }

    pub(super) fn release(&mut self, worker: WorkerId) {
        self.guards.remove(&worker);
    }

    /// Releases every worker. The future ends when their tasks have.
    pub(super) fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        let Self { tasks, .. } = std::mem::take(self);
        tasks.close();
        Box::pin(async move { drop(tokio::time::timeout(SHUT_DOWN_TIMEOUT, tasks.wait()).await) })
    }
}
