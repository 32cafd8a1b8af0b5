//! The task that talks to the ResourceManager, and starts a worker in each container that it grants.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Session;
use super::ledger::{Batch, Ledger, News};
use crate::cluster::provider::Wiring;
use crate::hadoop::allocator::Allocator;
use crate::hadoop::credentials::Credentials;
use crate::hadoop::login::keyring::KEYRING;
use crate::hadoop::node_manager;
use crate::hadoop::proto::yarn::{AllocateResponse, Container, LaunchContext, RegisterRequest};
use crate::hadoop::rpc::RpcError;
use crate::hadoop::sasl::Protection;
use crate::model::{Host, ProviderEvent as Event, WorkerId};
use crate::process;
use crate::staging::BRIEFING_ALIAS;
use crate::watched::quietly;

/// Grants come only in replies. While one is awaited, the pause starts short and grows.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const WAITING_PAUSE: Duration = Duration::from_millis(200);
const IDLE_PAUSE: Duration = Duration::from_secs(1);
const REGISTER_TIMEOUT: Duration = Duration::from_secs(10);
const FINISH_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Heartbeat {
    session: Session,
    protection: Protection,
    context: LaunchContext,
    ledger: watch::Sender<Ledger>,
    wiring: Wiring,
    node_count: Option<i32>,
    nodes_changed: Arc<Notify>,
    last_ask: Instant,
}

impl Heartbeat {
    pub(super) fn new(
        allocator: Allocator,
        registration: RegisterRequest,
        context: LaunchContext,
        ledger: watch::Sender<Ledger>,
        wiring: Wiring,
        nodes_changed: Arc<Notify>,
    ) -> Self {
        let (protection, last_ask) = (allocator.protection(), Instant::now());
        let session = Session::new(allocator, registration);
        Self { session, protection, context, ledger, wiring, node_count: None, nodes_changed, last_ask }
    }

    /// Gives up on a ResourceManager that stays out of reach, so that a wrong address shows as an error.
    pub(super) async fn register(&mut self) -> Result<(), RpcError> {
        let response = self.session.register(REGISTER_TIMEOUT).await?;
        quietly(&self.ledger, |ledger| ledger.note_registration(response));
        Ok(())
    }

    pub(super) async fn run(mut self, stop: CancellationToken) {
        let mut changes = self.ledger.subscribe();
        let beating = async {
            if self.wiring.handed_over.is_some() {
                self.send(Batch::default()).await?;
            }
            while !stop.is_cancelled() {
                changes.mark_unchanged();
                self.beat().await?;
                if !self.ledger.borrow().has_something_to_say() {
                    drop(timeout(self.pause(), stop.run_until_cancelled(changes.changed())).await);
                }
            }
            self.finish().await
        };
        let overdue = async {
            stop.cancelled().await;
            sleep(FINISH_TIMEOUT).await;
        };
        let outcome = tokio::select! {
            outcome = beating => outcome,
            () = overdue => return tracing::warn!("the ResourceManager is out of reach: ending without unregistering"),
        };
        if let Err(error) = outcome {
            self.wiring.report(Event::Revoked(format!("the ResourceManager has disowned this master: {error}"))).await;
        }
    }

    fn pause(&self) -> Duration {
        match self.ledger.borrow().awaits_a_grant() {
            true => (self.last_ask.elapsed() / 8).clamp(FIRST_PAUSE, WAITING_PAUSE),
            false => IDLE_PAUSE,
        }
    }

    async fn beat(&mut self) -> Result<(), RpcError> {
        let batch = self.ledger.borrow().next_batch(Instant::now().into_std());
        self.send(batch).await
    }

    /// One `allocate`, tried until it is answered. An error is final.
    async fn send(&mut self, batch: Batch) -> Result<(), RpcError> {
        let news = match self.session.allocate(&batch.request).await {
            Ok(Some(response)) => {
                self.note(&response);
                quietly(&self.ledger, |ledger| ledger.settle(&batch, &response))
            }
            Ok(None) => {
                quietly(&self.ledger, Ledger::forget_asks);
                return Ok(());
            }
            Err(ref error @ RpcError::Remote { ref message, .. }) if error.refuses_request() => {
                if batch.asking.is_empty() {
                    tracing::warn!(cause = %error, "the ResourceManager refuses a heartbeat");
                    sleep(IDLE_PAUSE).await;
                }
                quietly(&self.ledger, |ledger| {
                    ledger.refuse(&batch, &format!("YARN refuses such a container: {message}"))
                })
            }
            Err(error) => return Err(error),
        };
        if !batch.asking.is_empty() {
            self.last_ask = Instant::now();
        }
        let News { granted, events } = news;
        for (worker, container) in granted {
            self.start_worker(worker, container).await;
        }
        for event in events {
            self.wiring.report(event).await;
        }
        Ok(())
    }

    fn note(&mut self, response: &AllocateResponse) {
        let count_changed =
            self.node_count.replace(response.node_count).is_some_and(|count| count != response.node_count);
        if count_changed || !response.updated_nodes.is_empty() {
            self.nodes_changed.notify_one();
        }
    }

    async fn start_worker(&self, worker: WorkerId, container: Container) {
        let (wiring, node) = (self.wiring.clone(), container.node.to_string());
        wiring
            .report(Event::Granted {
                worker,
                container: container.id.to_string(),
                host: Host::new(&container.node.host),
                address: None,
            })
            .await;
        let command = vec![process::worker_command(&format!("yarn-worker {}", worker.0))];
        // The briefing travels as a credential, because anyone can read a container's command and environment.
        let secrets = [(BRIEFING_ALIAS.into(), wiring.briefing.expose().into())].into();
        let credentials = Credentials { secrets, ..KEYRING.borrow().for_workers() }.encode();
        let (context, protection) = (LaunchContext { command, credentials, ..self.context.clone() }, self.protection);
        let token = self.ledger.borrow().node_tokens.get(&node).map(|entry| entry.token.clone()).unwrap_or_default();
        tokio::spawn(async move {
            if let Err(error) = node_manager::start_container(container, (&token, protection), context).await {
                wiring
                    .report(Event::Failed {
                        worker,
                        cause: format!("the NodeManager at {node} did not start it: {error}"),
                    })
                    .await;
            }
        });
    }

    async fn finish(&mut self) -> Result<(), RpcError> {
        quietly(&self.ledger, Ledger::release_all);
        self.beat().await?;
        self.session.finish(Ok("The pool was stopped.")).await
    }
}
