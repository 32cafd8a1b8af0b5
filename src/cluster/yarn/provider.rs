//! Containers from YARN, with the master as their ApplicationMaster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::handover::Handover;
use super::heartbeat::Heartbeat;
use super::ledger::Ledger;
use crate::cluster::provider::{Provider, Request, Wiring, sites_of};
use crate::hadoop::allocator::Allocator;
use crate::hadoop::proto::ipc::Token;
use crate::hadoop::proto::yarn::{LaunchContext, RegisterRequest};
use crate::hadoop::resource_manager::{RemoteFile, ResourceManager};
use crate::model::{Host, Inherited, ProviderEvent as Event, WorkerId};

const REST_RETRY: Duration = Duration::from_secs(5);

/// The application that the master runs in.
pub(super) struct Application {
    pub(super) id: String,
    pub(super) allocator: Allocator,
    pub(super) rest: Arc<ResourceManager>,
    pub(super) registration: RegisterRequest,
    pub(super) binary: RemoteFile,
}

pub(super) struct Containers {
    /// Every change to the ledger wakes the heartbeat.
    ledger: watch::Sender<Ledger>,
    priority: watch::Sender<Option<i32>>,
    token: watch::Receiver<Token>,
    stop: CancellationToken,
    heartbeat: Option<JoinHandle<()>>,
}

impl Containers {
    /// Registers with the ResourceManager, after which the application is RUNNING, unless an earlier build has.
    pub(super) async fn start(application: Application, wiring: Wiring) -> anyhow::Result<Self> {
        let Application { id, mut allocator, rest, registration, binary } = application;
        let handover = wiring.handed_over.clone().map(serde_json::from_value::<Handover>).transpose()?;
        let ledger = handover.map(|handover| handover.resume(&mut allocator)).transpose()?.unwrap_or_default();
        let (ledger, priority, token) = (watch::Sender::new(ledger), watch::Sender::new(None), allocator.tokens());
        let (stop, nodes_changed) = (CancellationToken::new(), Arc::new(Notify::new()));
        let context = LaunchContext { resources: vec![binary.as_resource("mitten")], ..LaunchContext::default() };
        let mut heartbeat =
            Heartbeat::new(allocator, registration, context, ledger.clone(), wiring.clone(), nodes_changed.clone());
        if !report_nodes(&rest, &ledger, &wiring).await {
            nodes_changed.notify_one();
        }
        if wiring.handed_over.is_none() {
            heartbeat.register().await?;
        }
        tokio::spawn(follow_priority(rest.clone(), id, priority.subscribe()));
        tokio::spawn(follow_nodes(rest, ledger.clone(), wiring, nodes_changed));
        Ok(Self { ledger, priority, token, heartbeat: Some(tokio::spawn(heartbeat.run(stop.clone()))), stop })
    }
}

impl Provider for Containers {
    fn adopt(&mut self, workers: Vec<Inherited>) {
        self.ledger.send_modify(|ledger| ledger.adopt(workers));
    }

    fn request(&mut self, request: Request) {
        self.ledger.send_modify(|ledger| ledger.request(request));
    }

    fn release(&mut self, worker: WorkerId) {
        self.ledger.send_if_modified(|ledger| ledger.release(worker));
    }

    fn penalize(&mut self, host: &Host) {
        self.ledger.send_modify(|ledger| ledger.penalize(host, Instant::now()));
    }

    fn shun(&mut self, hosts: Vec<Host>) {
        self.ledger.send_modify(|ledger| ledger.shun(hosts));
    }

    fn hand_over(&self) -> serde_json::Result<serde_json::Value> {
        serde_json::to_value(Handover::of(&self.ledger.borrow(), self.token.borrow().clone()))
    }

    fn follow_priority(&mut self, priority: Option<i32>) {
        self.priority.send_if_modified(|wanted| std::mem::replace(wanted, priority) != priority);
    }

    fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        self.stop.cancel();
        let heartbeat = self.heartbeat.take();
        Box::pin(async move { drop(futures_util::future::OptionFuture::from(heartbeat).await) })
    }
}

/// Only the ResourceManager's interface for clients gives the racks. Returns whether the call worked.
async fn report_nodes(rest: &ResourceManager, ledger: &watch::Sender<Ledger>, wiring: &Wiring) -> bool {
    let listed = rest
        .running_nodes()
        .await
        .inspect_err(|error| tracing::warn!(cause = %error, "cannot list the cluster's nodes"));
    let Ok(nodes) = listed else { return false };
    let sites = sites_of(&nodes);
    ledger.send_modify(|ledger| ledger.set_nodes(nodes));
    wiring.report(Event::Nodes(sites)).await;
    true
}

async fn follow_nodes(rest: Arc<ResourceManager>, ledger: watch::Sender<Ledger>, wiring: Wiring, changed: Arc<Notify>) {
    loop {
        changed.notified().await;
        while !report_nodes(&rest, &ledger, &wiring).await {
            tokio::time::sleep(REST_RETRY).await;
        }
    }
}

/// Never goes below the priority that the application had before it was raised.
async fn follow_priority(rest: Arc<ResourceManager>, id: String, mut wanted: watch::Receiver<Option<i32>>) {
    let mut own = None;
    while wanted.changed().await.is_ok() {
        let target = *wanted.borrow_and_update();
        let applying = async {
            let current = rest.application(&id).await?.priority;
            let floor = *own.get_or_insert(current);
            let priority = target.map_or(floor, |target| target.max(floor));
            if priority != current {
                rest.set_priority(&id, priority).await?;
            }
            own = own.filter(|_| target.is_some());
            Ok::<_, crate::hadoop::http::HttpError>(())
        };
        if let Err(error) = applying.await {
            tracing::warn!(cause = %error, "cannot change the application's priority");
            // The FairScheduler has no priorities.
            if error.to_string().contains("does not support") {
                return;
            }
            tokio::time::sleep(REST_RETRY).await;
            wanted.mark_changed();
        }
    }
}
