//! Where containers come from.

#[cfg(feature = "bench")]
pub(crate) mod hollow;
pub(crate) mod local;
mod minders;
pub(crate) mod rest;
pub(crate) mod yarn;

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use crate::hadoop::resource_manager::Node;
use crate::model::{Host, Place, Rack, Secret, WorkerId};
use crate::settings::Profile;

/// No call blocks: each result comes back as an [`Event`].
pub(crate) trait Provider: Send {
    /// The first call. It keeps these containers of earlier masters, and gives back any others that
    /// they left. Each ends with one [`Event::Gone`], at once if it is no longer there.
    fn adopt(&mut self, workers: Vec<Inherited>);

    /// Gets a container and starts a worker in it. Every request ends with one [`Event::Gone`].
    fn request(&mut self, request: Request);

    /// Withdraws a request, or gives its container back. An unknown worker is ignored.
    fn release(&mut self, worker: WorkerId);

    /// A worker is out of touch, so the end of its container should be reported without delay.
    fn doubt(&mut self, _worker: WorkerId) {}

    /// Avoids a host for a while, since a worker failed there through no fault of a task's.
    fn penalize(&mut self, _host: &Host) {}

    /// Raises the pool's own priority to this, or with `None` puts it back.
    fn follow_priority(&mut self, _priority: Option<i32>) {}

    /// Gives everything back. No other call may follow.
    fn shut_down(&mut self) -> BoxFuture<'static, ()>;
}

/// For a master that runs no jobs.
pub(crate) struct NoContainers;

impl Provider for NoContainers {
    fn adopt(&mut self, _: Vec<Inherited>) {}

    fn request(&mut self, _: Request) {}

    fn release(&mut self, _: WorkerId) {}

    fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

pub(crate) struct Inherited {
    pub(crate) worker: WorkerId,
    pub(crate) container: String,
    pub(crate) host: Host,
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) worker: WorkerId,
    pub(crate) profile: Arc<Profile>,
    pub(crate) place: Place,
    /// Until when to hold out for hosts that are only preferred.
    pub(crate) relax_at: Instant,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// All the hosts on which a container can be had.
    Nodes(Vec<(Host, Rack)>),
    Granted {
        worker: WorkerId,
        container: String,
        host: Host,
    },
    /// The worker could not be started. Its container is held until it is released.
    Failed {
        worker: WorkerId,
        cause: String,
    },
    Gone {
        worker: WorkerId,
        cause: String,
    },
    /// The cluster will take the container soon. With `substitute`, another of its size would do.
    WantedBack {
        worker: WorkerId,
        substitute: bool,
    },
    /// The pool has lost its right to containers, and must end.
    Revoked(String),
}

/// What every provider needs to start workers and to tell the master of them.
#[derive(Clone)]
pub(crate) struct Wiring {
    /// For every worker, as JSON.
    pub(crate) briefing: Secret,
    pub(crate) events: mpsc::Sender<Event>,
}

impl Wiring {
    /// A master that has ended needs no news.
    async fn report(&self, event: Event) {
        let _ = self.events.send(event).await;
    }
}

fn sites_of(nodes: &[Node]) -> Vec<(Host, Rack)> {
    nodes.iter().map(|node| (Host::new(&node.node_host_name), Rack::new(&node.rack))).collect()
}
