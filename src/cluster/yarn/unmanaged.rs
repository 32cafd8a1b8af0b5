//! `pool start --unmanaged`: the master runs on this machine, and its workers in an application's containers.
//!
//! YARN gives out such a master's token only until it first registers. So the token is kept in staging, and with it a
//! later master registers again and takes the workers over.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;

use super::{Launcher, Yarn, containers_of};
use crate::cluster::provider::{Provider, Wiring};
use crate::cluster::{Blueprint, Cluster, Pool, Seat, here};
use crate::hadoop::allocator::Allocator;
use crate::hadoop::proto::ipc::Token;
use crate::model::Address;
use crate::retry::patiently;
use crate::settings::Settings;
use crate::staging::{Briefing, Staging};

/// When the ResourceManager issues a new token, the old one lives for 15 minutes more.
const SAVE_PATIENCE: Duration = Duration::from_secs(900);

pub(in crate::cluster) struct Unmanaged;

#[async_trait(?Send)]
impl Cluster for Unmanaged {
    async fn start(
        &self,
        pool: &Pool<'_>,
        mut blueprint: Blueprint,
        settings: &Settings,
        timeout: Duration,
    ) -> Result<Address> {
        let (launcher, staging) = (Launcher::new(pool)?, pool.site.open_staging()?);
        let mut live = launcher.live_application().await?;
        if live.as_ref().is_some_and(|application| !application.is_unmanaged) {
            return launcher.start(blueprint, settings, timeout).await;
        }
        let (new, binary) = launcher.prepare(settings).await?;
        blueprint.binary = Some(binary);
        let saved = staging.master_token::<Token>(pool.name).await?.map(|(id, _)| id);
        if let Some(orphan) = live.take_if(|application| saved.as_ref() != Some(&application.id)) {
            launcher.kill(&orphan.id).await?;
        }
        if let Some(application) = live {
            (pool.progress)(&format!("taking {} over from its last master", application.id));
            return here::start_in_background(&blueprint, pool.home);
        }
        let starting = async {
            let token = launcher.submit_unmanaged(&new, settings, timeout).await?;
            staging.save_master_token(pool.name, &new.id, token).await?;
            here::start_in_background(&blueprint, pool.home)
        };
        let outcome = starting.await;
        if outcome.is_err() {
            drop(launcher.kill(&new.id).await);
        }
        outcome
    }

    async fn take_seat(&self, blueprint: &mut Blueprint) -> Result<Seat> {
        let seat = here::take_seat(blueprint, here::host_name()?).await?;
        let (id, _) = saved_token(&blueprint.site.open_staging()?, &blueprint.pool).await?;
        Ok(Seat { application_id: Some(id), ..seat })
    }

    async fn provider(&self, blueprint: &Blueprint, _: &Settings, wiring: Wiring) -> Result<Box<dyn Provider>> {
        let Blueprint { pool, site, .. } = blueprint;
        let (staging, pool) = (site.open_staging()?, pool.clone());
        let (id, token) = saved_token(&staging, &pool).await?;
        let allocator = Allocator::with_token(site.schedulers(), token, site.caller.rpc_protection);
        let (mut tokens, application) = (allocator.tokens(), id.clone());
        tokio::spawn(async move {
            while tokens.changed().await.is_ok() {
                let token = tokens.borrow_and_update().clone();
                if let Err(error) =
                    patiently(SAVE_PATIENCE, || staging.save_master_token(&pool, &application, &token)).await
                {
                    tracing::warn!(cause = %error, "a later master could not take this application over");
                }
            }
        });
        containers_of(id, allocator, blueprint, wiring).await
    }

    fn briefing(&self) -> Result<Briefing> {
        Yarn.briefing()
    }
}

/// Returns the saved token and its application's id.
async fn saved_token(staging: &Staging, pool: &str) -> Result<(String, Token)> {
    staging.master_token(pool).await?.context("staging has lost the application's token")
}
