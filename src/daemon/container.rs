//! A master that is the ApplicationMaster of its pool's YARN application.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::Daemon;
use crate::hadoop::allocator::Allocator;
use crate::hadoop::credentials::Credentials;
use crate::hadoop::proto::yarn::RegisterRequest;
use crate::launch::{BLUEPRINT_ALIAS, Blueprint};
use crate::provider::yarn::{Application, Yarn};

/// Runs until the pool stops, or the ResourceManager disowns this attempt.
pub(crate) async fn run_in_container() -> Result<()> {
    let credentials = Credentials::of_container()?;
    let mut blueprint: Blueprint =
        serde_json::from_slice(credentials.secrets.get(BLUEPRINT_ALIAS).context("the container has no blueprint")?)?;
    let variable = |name| std::env::var(name).with_context(|| format!("{name} is not set"));
    let (id, attempt) = application_of(&variable("CONTAINER_ID")?).context("CONTAINER_ID is not a container's id")?;
    if attempt > 1 {
        let reloaded = blueprint.site.open_staging()?.saved_settings(&blueprint.pool, &id).await?;
        blueprint.deployed = reloaded.unwrap_or(blueprint.deployed);
    }

    let daemon = Daemon::listen(blueprint, &variable("NM_HOST")?, Some(id.clone())).await?;
    let site = &daemon.blueprint.site;
    let schedulers = site.schedulers();
    let (host, port) = daemon.wiring.master.rsplit_once(':').context("the master's address has no port")?;
    let application = Application {
        id,
        allocator: Allocator::new(schedulers.clone(), &credentials)?,
        rest: Arc::new(site.resource_manager()?),
        registration: RegisterRequest { host: host.into(), port: port.parse()?, tracking_url: String::new() },
        binary: daemon.binary()?,
    };
    let provider = Yarn::start(application, daemon.wiring.clone()).await;
    let provider =
        provider.with_context(|| format!("cannot register with the ResourceManager at {}", schedulers.join(" or ")))?;
    // A signal from YARN is followed by SIGKILL too soon to be of any use.
    daemon.serve(Box::new(provider), "output".into(), std::future::pending(), || {}).await
}

/// The application's id and the attempt's number, from `container_[eEPOCH_]TIME_APP_ATTEMPT_NUMBER`.
fn application_of(container: &str) -> Option<(String, u32)> {
    let parts: Vec<_> = container.split('_').collect();
    let [time, application, attempt, _] = parts.last_chunk()?;
    Some((format!("application_{time}_{application}"), attempt.parse().ok()?))
}
