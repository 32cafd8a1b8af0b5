//! Where containers come from.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::mpsc;

use super::{Blueprint, Home};
use crate::hadoop::resource_manager::Node;
use crate::model::{Host, Inherited, Place, ProviderEvent as Event, ProviderKind, Rack, Secret, WorkerId};
use crate::settings::Profile;
use crate::staging::{Briefing, Contact};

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

    /// Gets no more containers on these hosts, if it can choose. They take the place of those that were named before.
    fn shun(&mut self, _hosts: Vec<Host>) {}

    /// What the provider of the build that this process becomes will need to go on. It finds that in its [`Wiring`].
    fn hand_over(&self) -> serde_json::Result<Value> {
        Ok(Value::Null)
    }

    /// Raises the pool's own priority to this, or with `None` puts it back.
    fn follow_priority(&mut self, _priority: Option<i32>) {}

    /// Gives everything back. No other call may follow.
    fn shut_down(&mut self) -> BoxFuture<'static, ()>;
}

/// The provider of a master that runs no jobs.
pub(crate) struct NoContainers;

impl Provider for NoContainers {
    fn adopt(&mut self, _: Vec<Inherited>) {}

    fn request(&mut self, _: Request) {}

    fn release(&mut self, _: WorkerId) {}

    fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) worker: WorkerId,
    pub(crate) profile: Arc<Profile>,
    pub(crate) place: Place,
    /// Until when to hold out for hosts that are only preferred.
    pub(crate) relax_at: Instant,
}

/// What every provider needs to start workers and to tell the master of them.
#[derive(Clone)]
pub(crate) struct Wiring {
    /// What every worker is told, as JSON.
    pub(super) briefing: Secret,
    pub(super) contact: Contact,
    events: mpsc::Sender<Event>,
    /// After an upgrade, what [`Provider::hand_over`] gave.
    pub(crate) handed_over: Option<Value>,
}

impl Wiring {
    /// Makes the wiring for a master that workers reach at `contact`.
    pub(crate) fn new(
        Blueprint { pool, site, provider, .. }: &Blueprint,
        contact: Contact,
        events: mpsc::Sender<Event>,
    ) -> anyhow::Result<Self> {
        let (staging, caller, is_kerberized) = (site.staging.clone(), site.caller.clone(), site.kerberos.is_some());
        let device_locks =
            (*provider == ProviderKind::Local).then(|| Home::from_env()?.device_locks(pool)).transpose()?;
        let (pool, s3) = (pool.clone(), site.s3.clone());
        let briefing = Briefing { contact: contact.clone(), staging, caller, s3, pool, is_kerberized, device_locks };
        Ok(Self { briefing: serde_json::to_string(&briefing)?.into(), contact, events, handed_over: None })
    }

    /// Tells the master of an event, unless the master has ended.
    pub(super) async fn report(&self, event: Event) {
        let _ = self.events.send(event).await;
    }
}

pub(super) fn sites_of(nodes: &[Node]) -> Vec<(Host, Rack)> {
    nodes.iter().map(|node| (Host::new(&node.node_host_name), Rack::new(&node.rack))).collect()
}
