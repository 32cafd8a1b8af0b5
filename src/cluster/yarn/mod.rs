//! The `yarn` provider: a pool is one YARN application, and its master is that application's ApplicationMaster.

mod handover;
mod heartbeat;
#[cfg(feature = "bench")]
pub(crate) mod hollow;
mod launcher;
mod ledger;
mod penalties;
mod provider;
mod session;
mod unmanaged;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use serde::de::DeserializeOwned;

use self::launcher::BLUEPRINT_ALIAS;
pub(super) use self::launcher::Launcher;
use self::provider::{Application, Containers};
pub(super) use self::session::Session;
pub(super) use self::unmanaged::Unmanaged;
use super::provider::{Provider, Wiring};
use super::{Blueprint, Cluster, Pool, Seat, delegation, variable};
use crate::hadoop::allocator::Allocator;
use crate::hadoop::credentials::Credentials;
use crate::hadoop::login::delegation::Delegation;
use crate::hadoop::login::keyring::KEYRING;
use crate::hadoop::proto::yarn::RegisterRequest;
use crate::hadoop::resource_manager::application_of;
use crate::model::Address;
use crate::settings::Settings;
use crate::staging::{BRIEFING_ALIAS, Briefing};

pub(super) struct Yarn;

#[async_trait(?Send)]
impl Cluster for Yarn {
    /// Prepares a master that is the command of an application which someone else has submitted.
    async fn prepare(&self, pool: &Pool<'_>, blueprint: &mut Blueprint, settings: &Settings) -> Result<()> {
        Credentials::of_container()
            .context("the yarn provider's master runs on the cluster: use `mitten pool start`")?;
        let (launcher, (id, _)) = (Launcher::new(pool)?, own_attempt()?);
        if let Some(first) = launcher.live_application().await?.filter(|first| first.id != id) {
            bail!("the pool {} is already running, as {}", pool.name, first.id);
        }
        blueprint.binary = Some(launcher.prepare(settings).await?.1);
        // Clients keep their token from one attempt to the next.
        if let Some(address) = pool.site.open_staging()?.address(pool.name).await?
            && address.application_id == Some(id)
        {
            blueprint.token = address.token;
        }
        Ok(())
    }

    async fn start(
        &self,
        pool: &Pool<'_>,
        blueprint: Blueprint,
        settings: &Settings,
        timeout: Duration,
    ) -> Result<Address> {
        Launcher::new(pool)?.start(blueprint, settings, timeout).await
    }

    fn runs_masters(&self) -> bool {
        true
    }

    async fn end_master(&self, pool: &Pool<'_>, now: bool) -> Result<bool> {
        if pool.site.resource_managers.is_empty() {
            return Ok(false);
        }
        let launcher = Launcher::new(pool)?;
        let Some(application) = launcher.live_application().await? else { return Ok(false) };
        if application.state == "RUNNING" && !now {
            let id = application.id;
            bail!("{id} runs, but its master does not answer: `mitten pool stop --now` kills it with its jobs");
        }
        launcher.kill(&application.id).await.map(|()| true)
    }

    async fn await_end(&self, pool: &Pool<'_>, id: &str) -> Result<()> {
        Launcher::new(pool)?.await_end(id).await
    }

    async fn describe(&self, pool: &Pool<'_>, id: &str) -> Option<(String, bool)> {
        let application = pool.site.resource_manager().ok()?.application(id).await.ok()?;
        if application.is_unmanaged && !application.has_ended() {
            return Some((format!("{id} waits for another master, which needs --unmanaged"), false));
        }
        let state = format!("{id} is {}. {}", application.state, application.gist());
        Some((state.trim_end().to_owned(), !application.has_ended()))
    }

    fn blueprint(&self) -> Result<Blueprint> {
        secret_of_container(BLUEPRINT_ALIAS)
    }

    async fn take_seat(&self, blueprint: &mut Blueprint) -> Result<Seat> {
        let (id, attempt) = own_attempt()?;
        if let Some(keytab) = &blueprint.keytab {
            keytab.install()?;
            delegation::keep_supplied(&blueprint.site, true).await;
        } else {
            let credentials = Credentials::of_container()?;
            let submitted = credentials.tokens.iter().filter_map(|(alias, token)| Delegation::new(alias, token));
            KEYRING.send_modify(|keyring| keyring.begin_with(submitted.collect()));
        }
        if attempt > 1 {
            blueprint.catch_up(&id).await?;
        }
        Ok(Seat {
            host: variable("NM_HOST")?,
            application_id: Some(id),
            is_successor: attempt > 1,
            frontage: None,
            here: None,
        })
    }

    async fn provider(&self, blueprint: &Blueprint, _: &Settings, wiring: Wiring) -> Result<Box<dyn Provider>> {
        let site = &blueprint.site;
        let allocator = Allocator::new(site.schedulers(), &Credentials::of_container()?, site.caller.rpc_protection)?;
        containers_of(own_attempt()?.0, allocator, blueprint, wiring).await
    }

    fn briefing(&self) -> Result<Briefing> {
        secret_of_container(BRIEFING_ALIAS)
    }
}

/// Registers this process as the master of the application `id`.
async fn containers_of(
    id: String,
    allocator: Allocator,
    blueprint: &Blueprint,
    wiring: Wiring,
) -> Result<Box<dyn Provider>> {
    let (site, contact) = (&blueprint.site, &wiring.contact);
    let (host, port) = contact.master.rsplit_once(':').context("the master's address has no port")?;
    let application = Application {
        id,
        allocator,
        rest: Arc::new(site.resource_manager()?),
        registration: RegisterRequest { host: host.into(), port: port.parse()?, tracking_url: contact.tracking_url() },
        binary: blueprint.binary()?,
    };
    let failure = || format!("cannot register with the ResourceManager at {}", site.schedulers().join(" or "));
    Ok(Box::new(Containers::start(application, wiring).await.with_context(failure)?))
}

/// The application and the number of the attempt that this process is the master of.
fn own_attempt() -> Result<(String, u32)> {
    application_of(&variable("CONTAINER_ID")?).context("CONTAINER_ID is not a container's id")
}

fn secret_of_container<T: DeserializeOwned>(alias: &str) -> Result<T> {
    let credentials = Credentials::of_container()?;
    let secret = credentials.secrets.get(alias).with_context(|| format!("the container has no {alias}"))?;
    Ok(serde_json::from_slice(secret)?)
}
