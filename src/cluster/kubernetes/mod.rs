//! The `kubernetes` provider: a pool is a Deployment that runs its master, and a bare Pod for each worker.

mod api;
mod board;
pub(crate) mod init;
mod launcher;
mod names;
mod nodes;
mod objects;
mod pod;
mod provider;
mod reach;
mod rights;
mod seat;
mod secret;
mod standing;
pub(crate) mod tunnel;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use kube::api::ListParams;
use serde_json::Value;

use self::api::{Api, ApiError};
use self::names::{MASTER, NAME_ANNOTATION, Names, ROLE_LABEL};
use self::provider::Pods;
pub(super) use self::reach::ask_through_service;
use self::standing::Standing;
use super::provider::{Provider, Wiring};
use super::{Blueprint, Cluster, Found, Pool, Seat, Site};
use crate::client::ClientError;
use crate::model::Address;
use crate::settings::{Settings, Target};
use crate::staging::{self, Briefing};

pub(super) struct Kubernetes;

/// Where a pool is, if its id is that of one on Kubernetes.
pub(super) fn target_of(address: &Address) -> Option<Target> {
    let (namespace, _) = address.application_id.as_ref()?.split_once('/')?;
    Some(Target { context: None, namespace: Some(namespace.into()) })
}

#[async_trait(?Send)]
impl Cluster for Kubernetes {
    async fn prepare(&self, _: &Pool<'_>, _: &mut Blueprint, _: &Settings) -> Result<()> {
        bail!(
            "the kubernetes provider's master runs in a Pod: use `mitten pool start`, or apply what its --dry-run prints"
        )
    }

    async fn start(
        &self,
        pool: &Pool<'_>,
        blueprint: Blueprint,
        settings: &Settings,
        timeout: Duration,
    ) -> Result<Address> {
        launcher::start(pool, blueprint, settings, timeout).await
    }

    async fn manifests(&self, pool: &Pool<'_>, blueprint: Blueprint, settings: &Settings) -> Result<String> {
        launcher::print(pool, blueprint, settings).await
    }

    fn runs_masters(&self) -> bool {
        true
    }

    async fn published(&self, site: &mut Site, pool: &str) -> Result<Option<Address>> {
        let (api, names) = (api_of(site).await?, Names::of(pool));
        let (address, theirs) = tokio::try_join!(reach::address(&api, &names), reach::site(&api, &names))?;
        if let Some(theirs) = theirs {
            site.take_staging_of(theirs);
        }
        site.kubernetes = Some(api.target());
        Ok(address)
    }

    async fn pool_names(&self, site: &Site) -> Result<Vec<String>> {
        let masters = ListParams::default().labels(&format!("{ROLE_LABEL}={MASTER}"));
        let services = api_of(site).await?.list(api::SERVICE, &masters).await?;
        Ok(services
            .iter()
            .filter_map(|it| Some(it["metadata"]["annotations"][NAME_ANNOTATION].as_str()?.into()))
            .collect())
    }

    async fn reach(&self, pool: &Pool<'_>, address: Address) -> Result<Found, ClientError> {
        let (found, kubernetes) = match api_of(pool.site).await {
            Ok(api) => (reach::connect(&api, &Names::of(pool.name), pool.home, address).await?, Some(api.target())),
            Err(_) if reach::is_in_reach(&address).await => {
                (Found::at(address, None).await?, pool.site.kubernetes.clone())
            }
            Err(error) => return Err(ClientError::Unreachable { url: address.url, cause: format!("{error:#}") }),
        };
        let mut site = pool.site.clone();
        site.kubernetes = kubernetes;
        Ok(Found { site: Some(site), ..found })
    }

    async fn end_master(&self, pool: &Pool<'_>, now: bool) -> Result<bool> {
        if pool.site.kubernetes.is_none() {
            return Ok(false);
        }
        let (api, names) = (api_of(pool.site).await?, Names::of(pool.name));
        let exists = objects::find(&api, api::DEPLOYMENT, &names).await?.is_some();
        if exists && !now && matches!(standing_of_master(&api, &names).await?.0, Standing::Running { .. }) {
            let id = names.application_id(&api.namespace);
            bail!("{id} runs, but its master does not answer: `mitten pool stop --now` kills it with its jobs");
        }
        objects::remove(&api, &names).await.map(|()| exists)
    }

    /// The master has the objects removed by itself, so a user with no kubeconfig merely cannot wait for that.
    async fn await_end(&self, pool: &Pool<'_>, _: &str) -> Result<()> {
        let Ok(api) = api_of(pool.site).await else { return Ok(()) };
        objects::remove(&api, &Names::of(pool.name)).await
    }

    async fn describe(&self, pool: &Pool<'_>, id: &str) -> Option<(String, bool)> {
        let (api, names) = (api_of(pool.site).await.ok()?, Names::of(pool.name));
        let (cause, will_return) = match standing_of_master(&api, &names).await {
            Ok((Standing::Unscheduled(cause), _)) => (cause, true),
            Ok((Standing::Starting, pod)) => (standing::latest_news(&api, &pod).await, true),
            Ok((Standing::Running { .. }, _)) => ("runs".into(), true),
            // The first few times that a container ends, a kubelet restarts it at once.
            Ok((Standing::Ended(cause), pod)) => {
                (cause, pod["status"]["containerStatuses"][0]["restartCount"].as_u64().is_some_and(|count| count < 3))
            }
            Ok((Standing::Stuck(cause), _)) => (cause, false),
            Err(error) => return Some((error.to_string(), matches!(error, ApiError::Away { .. }))),
        };
        Some((format!("the master's Pod of {id} {cause}"), will_return))
    }

    fn blueprint(&self) -> Result<Blueprint> {
        let path = format!("{}/{}", pod::CONFIG_FOLDER, objects::BLUEPRINT);
        staging::decode(&std::fs::read(&path).context(path.clone())?).map_err(anyhow::Error::msg).context(path)
    }

    async fn take_seat(&self, blueprint: &mut Blueprint) -> Result<Seat> {
        seat::take(blueprint).await
    }

    async fn provider(&self, blueprint: &Blueprint, settings: &Settings, wiring: Wiring) -> Result<Box<dyn Provider>> {
        Ok(Box::new(Pods::start(blueprint, settings, wiring).await?))
    }

    async fn leave(&self, blueprint: &Blueprint) -> Result<()> {
        seat::leave(&blueprint.pool).await
    }

    fn briefing(&self) -> Result<Briefing> {
        let path = format!("{}/{}", pod::SECRET_FOLDER, secret::BRIEFING);
        Ok(serde_json::from_slice(&std::fs::read(&path).context(path)?)?)
    }
}

async fn api_of(site: &Site) -> Result<Api> {
    Api::connect(&site.kubernetes.clone().unwrap_or_default()).await
}

/// Returns how the master's Pod stands, and the Pod, which is null if there is none.
async fn standing_of_master(api: &Api, names: &Names) -> Result<(Standing, Value), ApiError> {
    let pods = api.list(api::POD, &ListParams::default().labels(&names.selector(Some(MASTER)))).await?;
    // A Pod that was evicted stays to be looked at, and has a successor.
    let is_current = |pod: &Value| !standing::is_deleted(pod) && pod["status"]["phase"] != "Failed";
    if let Some(pod) = pods.into_iter().find(is_current) {
        return Ok((Standing::of(&pod), pod));
    }
    let Some(deployment) = objects::find(api, api::DEPLOYMENT, names).await? else {
        return Ok((Standing::Ended("was deleted with its Deployment".into()), Value::Null));
    };
    let cause = match standing::list(&deployment["status"]["conditions"]).find(|it| it["type"] == "ReplicaFailure") {
        Some(refusal) => format!("is refused: {}", standing::quote(refusal)),
        None => "has yet to be made".into(),
    };
    Ok((Standing::Unscheduled(cause), Value::Null))
}
