//! Submitting, watching and ending the workers' applications.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::time::sleep;

use crate::cluster::provider::{Provider, Request, Wiring, sites_of};
use crate::cluster::watchers::{News, Watchers};
use crate::hadoop::http::HttpError;
use crate::hadoop::login::Caller;
use crate::hadoop::login::delegation::Renewer;
use crate::hadoop::login::issuers::Issuers;
use crate::hadoop::proto::yarn::Resource;
use crate::hadoop::resource_manager::{
    ApplicationOptions, NewApplication, RemoteFile, ResourceManager, Submission, application_of,
};
use crate::metrics::ProviderError;
use crate::model::{Host, Inherited, ProviderEvent as Event, WorkerId};
use crate::process;
use crate::retry::{patiently, poll_pause};
use crate::staging::BRIEFING_ALIAS;

pub(super) const APPLICATION_TYPE: &str = "MITTEN-WORKER";
/// A worker's death shows on its connection first, so a running application is seldom asked after.
const RUNNING_PAUSE: Duration = Duration::from_secs(10);
/// How long a dismissed worker has to unregister, which ends its application as a success.
const GRACE: Duration = Duration::from_secs(5);

/// What all of a pool's submissions have in common.
pub(super) struct Submitter {
    pub(super) rest: ResourceManager,
    /// The name of every worker's application, by which the pool's applications are told from others.
    pub(super) name: String,
    pub(super) options: ApplicationOptions,
    pub(super) binary: RemoteFile,
    /// Where a worker registers: each ResourceManager's `host:port`.
    pub(super) schedulers: Vec<String>,
    pub(super) wiring: Wiring,
    /// On a Kerberized cluster, each application needs a token of its own to fetch the binary with.
    pub(super) kerberos: Option<(Issuers, Caller)>,
}

pub(super) struct Applications {
    submitter: Arc<Submitter>,
    /// The applications that earlier masters of the pool have left.
    leftovers: Vec<String>,
    watchers: Watchers,
}

impl Applications {
    pub(super) async fn start(submitter: Submitter) -> Result<Self, HttpError> {
        let rest = &submitter.rest;
        // After an upgrade the patience is longer, since a failure would leave running tasks without a master.
        let patience = if submitter.wiring.handed_over.is_some() { Duration::MAX } else { Duration::ZERO };
        let listing =
            async || tokio::try_join!(rest.live_applications(APPLICATION_TYPE, &submitter.name), rest.running_nodes());
        let (live, nodes) = patiently(patience, listing).await?;
        let leftovers = live.into_iter().map(|application| application.id).collect();
        submitter.wiring.report(Event::Nodes(sites_of(&nodes))).await;
        Ok(Self { submitter: submitter.into(), leftovers, watchers: Watchers::default() })
    }
}

impl Provider for Applications {
    fn adopt(&mut self, workers: Vec<Inherited>) {
        for Inherited { worker, container, .. } in workers {
            let own = application_of(&container).map(|(id, _)| id);
            let id = self.leftovers.extract_if(.., |id| Some(&*id) == own.as_ref()).next();
            let submitter = self.submitter.clone();
            self.watchers.spawn(worker, |news| async move {
                let cause = match id {
                    Some(id) => submitter.see_through(&id, None, &news).await,
                    None => "its application ended while the pool had no master".into(),
                };
                submitter.wiring.report(Event::Gone { worker, cause }).await;
            });
        }
        for id in self.leftovers.drain(..) {
            let submitter = self.submitter.clone();
            self.watchers.tidy(async move { end(&submitter.rest, &id).await });
        }
    }

    fn request(&mut self, request: Request) {
        let (submitter, worker) = (self.submitter.clone(), request.worker);
        self.watchers.spawn(worker, |news| async move {
            let cause = submitter.run(&request, &news).await.unwrap_or_else(|error| error.to_string());
            submitter.wiring.report(Event::Gone { worker, cause }).await;
        });
    }

    fn doubt(&mut self, worker: WorkerId) {
        self.watchers.doubt(worker);
    }

    fn release(&mut self, worker: WorkerId) {
        self.watchers.release(worker);
    }

    fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        self.watchers.shut_down()
    }
}

impl Submitter {
    /// One application, from its submission to its end. Returns why it ended.
    async fn run(&self, request: &Request, news: &News) -> Result<String, HttpError> {
        let NewApplication { id, largest } = self.rest.new_application().await?;
        if let Err(error) = self.submit(&id, Resource::of(request.profile.size, &largest), request).await {
            // Even a submission that failed may have arrived.
            end(&self.rest, &id).await;
            return Err(error);
        }
        Ok(self.see_through(&id, Some(request.worker), news).await)
    }

    /// Until the application is gone. `waiting` is its worker, if that has yet to be granted a container.
    async fn see_through(&self, id: &str, waiting: Option<WorkerId>, news: &News) -> String {
        let cause = news.released.run_until_cancelled(self.watch(id, waiting, news)).await;
        end(&self.rest, id).await;
        cause.unwrap_or_else(|| "it was released".into())
    }

    async fn submit(
        &self,
        id: &str,
        size: Resource,
        Request { worker, profile, .. }: &Request,
    ) -> Result<(), HttpError> {
        let common = self.options.clone();
        let options = ApplicationOptions {
            queue: profile.yarn_queue.clone().or(common.queue),
            priority: profile.yarn_priority.or(common.priority),
            tags: profile.yarn_tags.clone().unwrap_or(common.tags),
            am_node_label: profile.node_label.clone(),
            // A second attempt would be a worker that the master does not expect.
            max_attempts: Some(1),
            ..common
        };
        let command = process::worker_command(&format!("rest-worker {} {}", worker.0, self.schedulers.join(",")));
        let tokens = match &self.kerberos {
            Some((issuers, caller)) => issuers.storage_tokens(caller, Renewer::Yarn).await?,
            None => Vec::new(),
        };
        let submission = Submission {
            id,
            name: &self.name,
            kind: APPLICATION_TYPE,
            options: &options,
            keeps_containers: false,
            size,
            command: Some(&command),
            files: [("mitten", &self.binary)].into(),
            secrets: [(BRIEFING_ALIAS, self.wiring.briefing.expose().into())].into(),
            tokens: &tokens,
        };
        self.rest.submit(&submission).await
    }

    /// Reports the container, and returns once the application has ended or must be withdrawn.
    async fn watch(&self, id: &str, mut waiting: Option<WorkerId>, news: &News) -> String {
        let mut started = Instant::now();
        loop {
            let mut is_settled = false;
            match self.rest.application(id).await {
                Ok(application) if application.has_ended() => {
                    return format!("{id} is {}: {}", application.state, application.gist());
                }
                // An application that waits like this would hold up every one behind it in that queue, other users'
                // too.
                Ok(application) if application.awaits_am_share() => {
                    return format!("{id} was withdrawn: {}", application.gist());
                }
                Ok(application) => is_settled = waiting.is_none() && application.state == "RUNNING",
                Err(error) if error.is_not_found() => return format!("the ResourceManager has forgotten {id}"),
                Err(_) => ProviderError::ResourceManager.count(),
            }
            if let Some(worker) = waiting
                && let Ok(Some((container, node))) = self.rest.last_attempt(id).await
            {
                let host = Host::new(node.host_str().unwrap_or_default());
                self.wiring.report(Event::Granted { worker, container, host, address: None }).await;
                waiting = None;
            }
            if is_settled && !news.doubted.is_cancelled() {
                news.doubted.run_until_cancelled(sleep(RUNNING_PAUSE)).await;
                started = Instant::now();
            } else {
                sleep(poll_pause(started)).await;
            }
        }
    }
}

/// Returns once the ResourceManager has the container back.
pub(super) async fn end(rest: &ResourceManager, id: &str) {
    let started = Instant::now();
    loop {
        match rest.application(id).await {
            Ok(application) if application.is_gone() => return,
            Ok(application)
                if application.has_ended() || (application.state == "RUNNING" && started.elapsed() < GRACE) => {}
            Ok(_) => drop(rest.kill(id).await),
            Err(error) if error.is_not_found() => return,
            Err(_) => {}
        }
        sleep(poll_pause(started)).await;
    }
}
