//! A client's calls to the ResourceManager: over REST where that is allowed, and otherwise over RPC.

mod application;
pub(super) mod rest;
pub(super) mod rpc;

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use url::Url;

pub(crate) use self::application::*;
use self::rest::Rest;
use self::rpc::Rpc;
use super::cluster::ResourceManagerAddress;
use super::http::HttpError;
use super::login::Caller;
use super::proto::ipc::Token;
use super::rpc::Endpoint;

/// The values of `mitten.yarn.submit`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Route {
    #[default]
    Auto,
    Rest,
    Rpc,
}

pub(crate) struct ResourceManager {
    rest: Rest,
    rpc: Rpc,
    route: Route,
    /// This is set once the web port is known to take the caller for the right user.
    is_recognized: OnceCell<()>,
    /// Why [`Route::Auto`] has given REST up.
    fallback: OnceLock<String>,
}

impl ResourceManager {
    pub(crate) fn new(addresses: &[ResourceManagerAddress], caller: &Caller, route: Route) -> Result<Self, HttpError> {
        let web = Vec::from_iter(addresses.iter().map(|address| address.web.clone()));
        let rpc = Rpc::new(endpoint_of(addresses), caller, web.clone());
        Ok(Self {
            rest: Rest::new(web, caller)?,
            rpc,
            route,
            is_recognized: OnceCell::new(),
            fallback: OnceLock::new(),
        })
    }

    /// Why RPC is used, if REST was the first choice.
    pub(crate) fn fallback(&self) -> Option<&str> {
        self.fallback.get().map(String::as_str)
    }

    pub(crate) async fn new_application(&self) -> Result<NewApplication, HttpError> {
        self.either(self.rest.new_application(), self.rpc.new_application()).await
    }

    /// Success means only that the request was well formed: watch the application for the rest.
    pub(crate) async fn submit(&self, submission: &Submission<'_>) -> Result<(), HttpError> {
        // REST drops every further resource, and never gives an unmanaged master its token.
        if submission.command.is_none() || !submission.size.others.is_empty() {
            return self.rpc.submit(submission).await;
        }
        self.either(self.rest.submit(submission), self.rpc.submit(submission)).await
    }

    pub(crate) async fn application(&self, id: &str) -> Result<Application, HttpError> {
        self.either(self.rest.application(id), async { Ok(self.rpc.application(id).await?.0) }).await
    }

    /// An unmanaged application, and its master's token once YARN has let it in.
    pub(crate) async fn unmanaged_application(&self, id: &str) -> Result<(Application, Option<Token>), HttpError> {
        self.rpc.application(id).await
    }

    /// The user's applications of one type and name that have not ended.
    pub(crate) async fn live_applications(&self, kind: &str, name: &str) -> Result<Vec<Application>, HttpError> {
        let live = self.either(self.rest.live_applications(kind), self.rpc.live_applications(kind)).await?;
        Ok(live.into_iter().filter(|application| application.name == name).collect())
    }

    /// The container of the last attempt that got one, and the web address of its node.
    pub(crate) async fn last_attempt(&self, id: &str) -> Result<Option<(String, Url)>, HttpError> {
        self.either(self.rest.last_attempt(id), self.rpc.last_attempt(id)).await
    }

    pub(crate) async fn running_nodes(&self) -> Result<Vec<Node>, HttpError> {
        self.either(self.rest.running_nodes(), self.rpc.running_nodes()).await
    }

    pub(crate) async fn kill(&self, id: &str) -> Result<(), HttpError> {
        self.either(self.rest.kill(id), self.rpc.kill(id)).await
    }

    pub(crate) async fn set_priority(&self, id: &str, priority: i32) -> Result<(), HttpError> {
        self.either(self.rest.set_priority(id, priority), self.rpc.set_priority(id, priority)).await
    }

    /// Once RPC has answered where REST would not, it is used for all later calls. Every call can be made twice.
    async fn either<T>(
        &self,
        over_rest: impl Future<Output = Result<T, HttpError>>,
        over_rpc: impl Future<Output = Result<T, HttpError>>,
    ) -> Result<T, HttpError> {
        let (over_rest, over_rpc) = (Box::pin(over_rest), Box::pin(over_rpc));
        if self.route == Route::Rpc || self.fallback.get().is_some() {
            return over_rpc.await;
        }
        let trying = async {
            self.is_recognized.get_or_try_init(|| Box::pin(self.rest.check_identity())).await?;
            over_rest.await
        };
        let obstacle = match trying.await {
            Err(error) if self.route == Route::Auto && error.bars_the_web_port() => error,
            outcome => return outcome,
        };
        match over_rpc.await {
            Err(error) if !error.is_an_answer_over_rpc() => Err(HttpError::Neither(obstacle.into(), error.into())),
            outcome => {
                if self.fallback.set(obstacle.to_string()).is_ok() {
                    tracing::info!(cause = %obstacle, "the ResourceManager is called over RPC");
                }
                outcome
            }
        }
    }
}

pub(super) fn endpoint_of(managers: &[ResourceManagerAddress]) -> Endpoint {
    Endpoint {
        addresses: managers.iter().filter_map(|manager| manager.client.clone()).collect(),
        principal: managers.first().and_then(|manager| manager.principal.clone()),
    }
}
