//! A master that is the ApplicationMaster of its pool's YARN application.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Daemon, delegation};
use crate::hadoop::allocator::Allocator;
use crate::hadoop::credentials::Credentials;
use crate::hadoop::login::delegation::Delegation;
use crate::hadoop::login::keyring::{KEYRING, Keyring};
use crate::hadoop::proto::yarn::RegisterRequest;
use crate::hadoop::resource_manager::application_of;
use crate::launch::Blueprint;
use crate::provider::yarn::{Application, Yarn};
use crate::retry::patiently;

/// A later attempt has running tasks to take over, so it waits this long for staging rather than fail.
/// YARN gives it ten minutes to register.
const SUCCESSOR_PATIENCE: Duration = Duration::from_secs(240);

/// The application and the number of the attempt that this process is the master of.
pub(crate) fn own_attempt() -> Result<(String, u32)> {
    application_of(&variable("CONTAINER_ID")?).context("CONTAINER_ID is not a container's id")
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name} is not set"))
}

/// Runs until the pool stops, or the ResourceManager disowns this attempt.
pub(crate) async fn run_in_container(mut blueprint: Blueprint, credentials: &Credentials) -> Result<()> {
    let (id, attempt) = own_attempt()?;
    match &blueprint.keytab {
        Some(keytab) => {
            keytab.install()?;
            delegation::keep_supplied(&blueprint.site).await;
        }
        None => {
            let submitted = credentials.tokens.iter().filter_map(|(alias, token)| Delegation::new(alias, token));
            KEYRING.send_replace(Keyring::holding(submitted.collect()));
        }
    }
    let patience = if attempt > 1 { SUCCESSOR_PATIENCE } else { Duration::ZERO };
    if attempt > 1 {
        let staging = blueprint.site.open_staging()?;
        let reloaded = patiently(patience, || staging.saved_settings(&blueprint.pool, &id)).await?;
        blueprint.deployed = reloaded.unwrap_or(blueprint.deployed);
    }

    let daemon = Daemon::start(blueprint, &variable("NM_HOST")?, Some(id.clone()), patience).await?;
    let site = &daemon.blueprint.site;
    let schedulers = site.schedulers();
    let (host, port) = daemon.contact.master.rsplit_once(':').context("the master's address has no port")?;
    let application = Application {
        id,
        allocator: Allocator::new(schedulers.clone(), credentials, site.caller.rpc_protection)?,
        rest: Arc::new(site.resource_manager()?),
        registration: RegisterRequest {
            host: host.into(),
            port: port.parse()?,
            tracking_url: daemon.contact.tracking_url(),
        },
        binary: daemon.binary()?,
    };
    let provider = Yarn::start(application, daemon.wiring.clone()).await;
    let provider =
        provider.with_context(|| format!("cannot register with the ResourceManager at {}", schedulers.join(" or ")))?;
    // A signal from YARN is followed by SIGKILL too soon to be of any use.
    daemon.serve(Box::new(provider), std::future::pending(), || {}).await
}
