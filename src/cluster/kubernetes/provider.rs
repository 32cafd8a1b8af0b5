//! Making, following and deleting the workers' Pods.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::api::{self, Api};
use super::board::{Board, Seen};
use super::names::Names;
use super::nodes::Nodes;
use super::pod::{Order, Recipe, merge};
use super::standing::{self, Standing};
use super::{objects, rights, seat, secret};
use crate::cluster::Blueprint;
use crate::cluster::provider::{Provider, Request, Wiring};
use crate::cluster::watchers::Watchers;
use crate::metrics::ProviderError;
use crate::model::{Host, Inherited, ProviderEvent as Event, WorkerId};
use crate::process;
use crate::retry::{MayPass, patiently, poll_pause};
use crate::settings::Settings;
use crate::staging::Staging;

/// The time counts from when the Pod is scheduled. It is long, since an image may be many gigabytes.
const START_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// How often the events of a Pod that is slow to start are read.
const NEWS_INTERVAL: Duration = Duration::from_secs(3);
/// A signed link dies with the credentials that signed it, which are renewed some minutes before their end.
const LINK_INTERVAL: Duration = Duration::from_secs(120);
const PENALTY: Duration = Duration::from_secs(600);
const MAX_AVOIDED: usize = 16;

pub(super) struct Pods {
    shared: Arc<Shared>,
    recipe: Recipe,
    /// What makes a Pod the Deployment's.
    ownership: Value,
    /// Until when each host is avoided.
    penalties: BTreeMap<Host, Instant>,
    drained: Vec<Host>,
    watchers: Watchers,
    background: JoinSet<()>,
}

struct Shared {
    api: Api,
    names: Names,
    wiring: Wiring,
    board: Board,
    nodes: Nodes,
}

/// One worker's Pod, from the request for it to its end.
struct Life {
    shared: Arc<Shared>,
    worker: WorkerId,
    name: String,
    seen: watch::Receiver<Seen>,
    /// The reason for the Pod's wait that the master was last told.
    obstacle: String,
}

impl Pods {
    pub(super) async fn start(blueprint: &Blueprint, settings: &Settings, wiring: Wiring) -> Result<Self> {
        let (api, names, build) = (Api::of_this_pod()?, Names::of(&blueprint.pool), process::build()?);
        let ownership = objects::owned_by(api::DEPLOYMENT, &seat::deployment(&api, &names).await?);
        let briefing = [(secret::BRIEFING, wiring.briefing.expose().as_bytes())];
        patiently(Duration::MAX, || secret::write(&api, &names, &briefing)).await?;
        let wanted = [rights::to_see_nodes()];
        let sees_nodes = patiently(Duration::MAX, || rights::lacking(&api, &wanted)).await?.is_empty();

        let recipe = Recipe { names: names.clone(), settings: settings.startup.kubernetes.clone(), build: Some(build) };
        let shared =
            Arc::new(Shared { api, names, nodes: Nodes::new(wiring.clone()), wiring, board: Board::default() });
        let (mut background, own) = (JoinSet::new(), shared.clone());
        background.spawn(renew_link(shared.clone(), blueprint.site.open_staging()?, blueprint.clone()));
        if sees_nodes {
            background.spawn(async move { own.nodes.keep(&own.api).await });
        } else {
            shared.wiring.report(Event::NodesUnlisted).await;
        }
        Ok(Self {
            shared,
            recipe,
            ownership,
            penalties: BTreeMap::new(),
            drained: Vec::new(),
            watchers: Watchers::default(),
            background,
        })
    }

    /// If there is no `manifest`, the Pod exists already.
    fn attend(&mut self, worker: WorkerId, name: String, manifest: Option<Value>) {
        let (shared, seen) = (self.shared.clone(), self.shared.board.follow(&name));
        let life = Life { shared, worker, name, seen, obstacle: String::new() };
        self.watchers.spawn(worker, |news| life.run(manifest, news.released));
    }
}

impl Provider for Pods {
    fn adopt(&mut self, workers: Vec<Inherited>) {
        for Inherited { worker, container, .. } in workers {
            self.attend(worker, container, None);
        }
        let own = self.shared.clone();
        self.background.spawn(async move { own.board.keep(&own.api, &own.names, own.wiring.contact.epoch).await });
    }

    fn request(&mut self, Request { worker, profile, place, .. }: Request) {
        self.penalties.retain(|_, until| Instant::now() < *until);
        let (avoided, epoch) =
            (Vec::from_iter(self.penalties.keys().take(MAX_AVOIDED).cloned()), self.shared.wiring.contact.epoch);
        let mut manifest = self.recipe.worker(&Order {
            worker,
            epoch,
            profile: &profile,
            place: &place,
            avoided: &avoided,
            drained: &self.drained,
        });
        merge(&mut manifest, self.ownership.clone());
        self.attend(worker, self.shared.names.of_worker(worker), Some(manifest));
    }

    fn release(&mut self, worker: WorkerId) {
        self.watchers.release(worker);
    }

    fn penalize(&mut self, host: &Host) {
        self.penalties.insert(host.clone(), Instant::now() + PENALTY);
    }

    fn shun(&mut self, hosts: Vec<Host>) {
        self.drained = hosts;
    }

    fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        let (ending, shared, background) =
            (self.watchers.shut_down(), self.shared.clone(), std::mem::take(&mut self.background));
        Box::pin(async move {
            ending.await;
            drop(background);
            let (api, name) = (&shared.api, shared.names.in_cluster(&shared.api.namespace));
            if let Err(error) = objects::unless_forbidden(api.delete(api::CLUSTER_ROLE, &name, false).await) {
                tracing::warn!(cause = %error, "the pool's ClusterRole could not be removed");
            }
        })
    }
}

impl Life {
    async fn run(mut self, manifest: Option<Value>, released: CancellationToken) {
        let (shared, worker) = (self.shared.clone(), self.worker);
        let living = async {
            if let Some(manifest) = &manifest {
                self.create(manifest).await?;
            }
            self.follow(manifest.is_some()).await
        };
        // Nothing can run in a Pod that has ended or never began, so the master need not wait for its removal.
        match released.run_until_cancelled(living).await {
            Some(Err(cause)) => {
                shared.wiring.report(Event::Gone { worker, cause }).await;
                self.remove().await;
            }
            None => {
                self.remove().await;
                shared.wiring.report(Event::Gone { worker, cause: "it was released".into() }).await;
            }
        }
        shared.board.forget(&self.name);
    }

    /// A quota refuses a Pod rather than queue it. The scheduler then asks again, after a pause.
    async fn create(&mut self, manifest: &Value) -> Result<(), String> {
        let started = Instant::now();
        loop {
            match self.shared.api.create(api::POD, manifest, false).await {
                Err(error) if error.may_pass() => {
                    ProviderError::Kubernetes.count();
                    self.tell_obstacle(format!("cannot be made yet: {error}")).await;
                    sleep(poll_pause(started)).await;
                }
                // A request that was sent twice meets its own Pod.
                Err(error) if !(error.has_code(409) && error.to_string().contains("already exists")) => {
                    return Err(format!("Kubernetes refused its Pod: {error}"));
                }
                _ => return Ok(()),
            }
        }
    }

    /// Reports the container if it `is_new`, and ends only with the cause of the Pod's end.
    async fn follow(&mut self, mut is_new: bool) -> Result<std::convert::Infallible, String> {
        let (mut scheduled_at, mut is_slow) = (None, false);
        loop {
            let (seen, mut is_settled) = (self.seen.borrow_and_update().clone(), true);
            match seen {
                Seen::Nothing => {}
                Seen::Missing => match self.shared.api.get(api::POD, &self.name).await {
                    Ok(None) => return Err(format!("its Pod {} was deleted", self.name)),
                    outcome => is_settled = outcome.is_ok(),
                },
                Seen::Pod(pod) => {
                    let standing = Standing::of(&pod);
                    if is_new && matches!(standing, Standing::Starting | Standing::Stuck(_)) {
                        is_settled = false;
                        if scheduled_at.get_or_insert_with(Instant::now).elapsed() > START_TIMEOUT {
                            return Err(format!("after 15 minutes, {}", self.obstacle));
                        }
                    }
                    match standing {
                        Standing::Ended(cause) => return Err(format!("its Pod {} {cause}", self.name)),
                        Standing::Running { node, address } => {
                            self.shared.nodes.note_pod(&node, &pod).await;
                            if std::mem::take(&mut is_new) {
                                let (worker, container, address) = (self.worker, self.name.clone(), Some(address));
                                self.shared
                                    .wiring
                                    .report(Event::Granted { worker, container, host: node, address })
                                    .await;
                            }
                        }
                        Standing::Unscheduled(cause) | Standing::Stuck(cause) => self.tell_obstacle(cause).await,
                        Standing::Starting if is_slow => {
                            self.tell_obstacle(standing::latest_news(&self.shared.api, &pod).await).await;
                        }
                        Standing::Starting => self.tell_obstacle("is starting".into()).await,
                    }
                }
            }
            is_slow =
                timeout(if is_settled { Duration::MAX } else { NEWS_INTERVAL }, self.seen.changed()).await.is_err();
        }
    }

    async fn tell_obstacle(&mut self, cause: String) {
        let cause = format!("its Pod {} {cause}", self.name);
        if cause != self.obstacle {
            self.obstacle.clone_from(&cause);
            self.shared.wiring.report(Event::Waiting { worker: self.worker, cause }).await;
        }
    }

    /// Returns once nothing runs in the Pod any more, or its node is out of touch.
    async fn remove(&mut self) {
        let (api, name) = (&self.shared.api, &self.name);
        let delete = async |at_once| {
            if let Err(error) = patiently(Duration::MAX, || api.delete(api::POD, name, at_once)).await {
                tracing::warn!(pod = name, cause = %error, "a worker's Pod cannot be deleted");
            }
        };
        delete(false).await;
        let Seen::Pod(pod) = self.seen.borrow().clone() else { return };
        let is_over = |seen: &Seen| !matches!(seen, Seen::Pod(pod) if !matches!(Standing::of(pod), Standing::Ended(_)));
        if timeout(standing::time_to_end(&pod), self.seen.wait_for(is_over)).await.is_err() {
            delete(true).await;
        }
    }
}

/// Keeps the link to the binary valid, and never returns.
async fn renew_link(shared: Arc<Shared>, staging: Staging, blueprint: Blueprint) {
    loop {
        sleep(LINK_INTERVAL).await;
        let renewing = async {
            let links = seat::links(&staging, &blueprint).await?;
            let entries = links.each_ref().map(|(key, link)| (*key, link.as_bytes()));
            anyhow::Ok(secret::write(&shared.api, &shared.names, &entries).await?)
        };
        if let Err(error) = renewing.await {
            tracing::warn!(cause = %error, "the link from which Pods fetch the binary was not renewed");
        }
    }
}
