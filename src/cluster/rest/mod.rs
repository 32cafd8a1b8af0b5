//! The `rest` provider: one YARN application for each worker, so that the master can stay outside the cluster and each
//! profile can be charged to a YARN queue of its own.

mod attendance;
mod provider;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::future::{LocalBoxFuture, join_all};

use self::provider::{APPLICATION_TYPE, Applications, Submitter};
use super::provider::{Provider, Wiring};
use super::yarn::{Launcher, Session, Yarn};
use super::{Blueprint, Cluster, Pool, Seat, here};
use crate::hadoop::allocator::Allocator;
use crate::hadoop::credentials::Credentials;
use crate::hadoop::proto::yarn::RegisterRequest;
use crate::settings::Settings;
use crate::staging::Briefing;

pub(super) struct Rest;

#[async_trait(?Send)]
impl Cluster for Rest {
    /// The master runs here, but its workers need the binary in staging.
    async fn prepare(&self, pool: &Pool<'_>, blueprint: &mut Blueprint, settings: &Settings) -> Result<()> {
        blueprint.binary = Some(Launcher::new(pool)?.prepare(settings).await?.1);
        Ok(())
    }

    async fn end_workers(&self, pool: &Pool<'_>) -> Result<()> {
        if !pool.site.resource_managers.is_empty() {
            let rest = pool.site.resource_manager()?;
            let live = rest.live_applications(APPLICATION_TYPE, &pool.site.application_name(pool.name)).await?;
            join_all(live.iter().map(|application| provider::end(&rest, &application.id))).await;
        }
        Ok(())
    }

    async fn take_seat(&self, blueprint: &mut Blueprint) -> Result<Seat> {
        here::take_seat(blueprint, here::host_name()?).await
    }

    async fn provider(&self, blueprint: &Blueprint, settings: &Settings, wiring: Wiring) -> Result<Box<dyn Provider>> {
        let Blueprint { pool, site, .. } = blueprint;
        let submitter = Submitter {
            rest: site.resource_manager()?,
            name: site.application_name(pool),
            options: settings.startup.application.clone(),
            binary: blueprint.binary()?,
            schedulers: site.schedulers(),
            wiring,
            kerberos: site.kerberos.clone().map(|issuers| (issuers, site.caller.clone())),
        };
        Ok(Box::new(Applications::start(submitter).await?))
    }

    fn briefing(&self) -> Result<Briefing> {
        Yarn.briefing()
    }

    async fn attend(
        &self,
        arguments: &[&str],
        briefing: &Briefing,
        work: LocalBoxFuture<'_, Result<()>>,
    ) -> Result<()> {
        let schedulers = arguments.first().context("no ResourceManager is named")?.split(',').map(String::from);
        let credentials = Credentials::of_container()?;
        let allocator = Allocator::new(schedulers.collect(), &credentials, briefing.caller.rpc_protection)?;
        let (host, tracking_url) = (std::env::var("NM_HOST")?, briefing.contact.tracking_url());
        attendance::attend(Session::new(allocator, RegisterRequest { host, port: 0, tracking_url }), work).await
    }
}
