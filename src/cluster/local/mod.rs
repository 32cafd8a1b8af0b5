//! The `local` provider: the master and its workers are processes of this machine.

mod provider;

use anyhow::Result;
use async_trait::async_trait;

use self::provider::Processes;
use super::provider::{Provider, Wiring};
use super::{Blueprint, Cluster, Home, Pool, Seat, here};
use crate::settings::Settings;
use crate::staging::Briefing;

pub(super) struct Local;

#[async_trait(?Send)]
impl Cluster for Local {
    async fn end_workers(&self, pool: &Pool<'_>) -> Result<()> {
        provider::clear_away(&pool.home.run_folder(pool.name)?).await;
        Ok(())
    }

    async fn take_seat(&self, blueprint: &mut Blueprint) -> Result<Seat> {
        here::take_seat(blueprint, "127.0.0.1".into()).await
    }

    async fn provider(&self, blueprint: &Blueprint, settings: &Settings, wiring: Wiring) -> Result<Box<dyn Provider>> {
        #[cfg(feature = "bench")]
        if let Some(socket) = std::env::var_os(super::hollow::VARIABLE) {
            return Ok(Box::new(super::hollow::Containers::start(socket.as_ref(), wiring).await?));
        }
        let folder = Home::from_env()?.run_folder(&blueprint.pool)?;
        Ok(Box::new(Processes::start(wiring, folder, settings.startup.local_hosts.clone()).await?))
    }

    fn briefing(&self) -> Result<Briefing> {
        Ok(serde_json::from_reader(std::io::stdin().lock())?)
    }
}
