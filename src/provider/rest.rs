//! One YARN application for each worker, so that the master can stay outside the cluster and each
//! profile can be charged to a YARN queue of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::minders::Minders;
use super::{Event, Provider, Request, Wiring, sites_of};
use crate::hadoop::http::HttpError;
use crate::hadoop::resource_manager::{ApplicationOptions, RemoteFile, ResourceManager, Submission, poll_pause};
use crate::model::{Host, WorkerId};
use crate::process;
use crate::wire::handshake;

const APPLICATION_TYPE: &str = "MITTEN-WORKER";
/// A worker's death shows on its connection first, so a running application is seldom asked after.
const RUNNING_PAUSE: Duration = Duration::from_secs(10);
/// How long a dismissed worker has to unregister, which ends its application as a success.
const GRACE: Duration = Duration::from_secs(5);

/// What all of a pool's submissions have in common.
pub(crate) struct Submitter {
    pub(crate) rest: ResourceManager,
    /// Of every application, by which the pool's are known from others'.
    pub(crate) name: String,
    pub(crate) options: ApplicationOptions,
    pub(crate) binary: RemoteFile,
    /// Where a worker registers: each ResourceManager's `host:port`.
    pub(crate) schedulers: Vec<String>,
    pub(crate) wiring: Wiring,
}

pub(crate) struct Rest {
    submitter: Arc<Submitter>,
    minders: Minders,
}

impl Rest {
    /// First kills what an earlier master of the pool has left waiting.
    pub(crate) async fn start(submitter: Submitter) -> Result<Self, HttpError> {
        let rest = &submitter.rest;
        for leftover in rest.live_applications(APPLICATION_TYPE, &submitter.name).await? {
            rest.kill(&leftover.id).await?;
        }
        submitter.wiring.report(Event::Nodes(sites_of(&rest.running_nodes().await?))).await;
        Ok(Self { submitter: submitter.into(), minders: Minders::default() })
    }
}

impl Provider for Rest {
    fn request(&mut self, request: Request) {
        let (submitter, worker) = (self.submitter.clone(), request.worker);
        self.minders.spawn(worker, |released| async move {
            let cause = submitter.run(&request, &released).await.unwrap_or_else(|error| error.to_string());
            submitter.wiring.report(Event::Gone { worker, cause }).await;
        });
    }

    fn release(&mut self, worker: WorkerId) {
        self.minders.release(worker);
    }

    fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        self.minders.shut_down()
    }
}

impl Submitter {
    /// One application, from its submission to its end. Returns why it ended.
    async fn run(&self, request: &Request, released: &CancellationToken) -> Result<String, HttpError> {
        let id = self.rest.new_application().await?.application_id;
        // Even a submission that failed may have arrived.
        let outcome = match self.submit(&id, request).await {
            Ok(()) => Ok(released
                .run_until_cancelled(self.watch(&id, request.worker))
                .await
                .unwrap_or_else(|| "it was released".into())),
            Err(error) => Err(error),
        };
        self.end(&id).await;
        outcome
    }

    async fn submit(&self, id: &str, Request { worker, profile, .. }: &Request) -> Result<(), HttpError> {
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
        let role = format!("rest-worker {} {} {}", self.wiring.master, worker.0, self.schedulers.join(","));
        let submission = Submission {
            id,
            name: &self.name,
            kind: APPLICATION_TYPE,
            options: &options,
            memory_mb: profile.size.memory_mb,
            vcores: profile.size.vcores,
            command: &process::container_command(&role),
            files: [("mitten", &self.binary)].into(),
            secrets: [(handshake::KEY_ALIAS, self.wiring.worker_key.expose().into())].into(),
        };
        self.rest.submit(&submission).await
    }

    /// Reports the container, and returns once the application has ended or must be withdrawn.
    async fn watch(&self, id: &str, worker: WorkerId) -> String {
        let (started, mut is_granted) = (Instant::now(), false);
        loop {
            let mut pause = poll_pause(started);
            match self.rest.application(id).await {
                Ok(application) if application.has_ended() => {
                    return format!("{id} is {}: {}", application.state, application.gist());
                }
                // It would hold up every application behind it in that queue, other users' too.
                Ok(application) if application.awaits_am_share() => {
                    return format!("{id} was withdrawn: {}", application.gist());
                }
                Ok(application) if is_granted && application.state == "RUNNING" => pause = RUNNING_PAUSE,
                Err(error) if error.is_not_found() => return format!("the ResourceManager has forgotten {id}"),
                Ok(_) | Err(_) => {}
            }
            if !is_granted && let Ok(Some((attempt, node))) = self.rest.last_attempt(id).await {
                let host = Host::new(node.host_str().unwrap_or_default());
                self.wiring.report(Event::Granted { worker, container: attempt.container_id, host }).await;
                is_granted = true;
            }
            sleep(pause).await;
        }
    }

    /// Returns once the ResourceManager has the container back.
    async fn end(&self, id: &str) {
        let started = Instant::now();
        loop {
            match self.rest.application(id).await {
                Ok(application) if application.is_gone() => return,
                Ok(application)
                    if application.has_ended() || (application.state == "RUNNING" && started.elapsed() < GRACE) => {}
                Ok(_) => drop(self.rest.kill(id).await),
                Err(error) if error.is_not_found() => return,
                Err(_) => {}
            }
            sleep(poll_pause(started)).await;
        }
    }
}
