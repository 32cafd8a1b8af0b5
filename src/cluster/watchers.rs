//! For a provider that gives each worker a task of its own, from its request to its end.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::model::WorkerId;

const SHUT_DOWN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Watchers {
    guards: HashMap<WorkerId, (DropGuard, CancellationToken)>,
    tasks: TaskTracker,
}

/// Each token is cancelled when the provider gets that news of the worker.
#[derive(Clone, Default)]
pub(super) struct News {
    pub(super) released: CancellationToken,
    pub(super) doubted: CancellationToken,
}

impl Watchers {
    pub(super) fn spawn<Task: Future<Output = ()> + Send + 'static>(
        &mut self,
        worker: WorkerId,
        task: impl FnOnce(News) -> Task,
    ) {
        let news = News::default();
        self.guards.insert(worker, (news.released.clone().drop_guard(), news.doubted.clone()));
        self.tasks.spawn(task(news));
    }

    /// Runs a task that ends a container which no worker has. A shut-down waits for it too.
    pub(super) fn tidy(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    pub(super) fn doubt(&mut self, worker: WorkerId) {
        if let Some((_, doubted)) = self.guards.get(&worker) {
            doubted.cancel();
        }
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
