//! The `kubernetes` provider of a build without that feature. It refuses whatever would need Kubernetes.

use anyhow::{Result, bail};
use async_trait::async_trait;

use super::provider::{Provider, Wiring};
use super::{Blueprint, Cluster, Pool, Seat, Site};
use crate::client::{Client, ClientError};
use crate::model::{Address, PoolView};
use crate::settings::{Settings, Target};
use crate::staging::Briefing;

const LEFT_OUT: &str = "this build of Mitten has no Kubernetes: use one from `cargo install` or `cargo run`";

pub(super) struct Kubernetes;

pub(super) fn target_of(_: &Address) -> Option<Target> {
    None
}

pub(super) async fn ask_through_service(client: &Client) -> Result<PoolView, ClientError> {
    client.pool().await
}

#[async_trait(?Send)]
impl Cluster for Kubernetes {
    async fn prepare(&self, _: &Pool<'_>, _: &mut Blueprint, _: &Settings) -> Result<()> {
        bail!(LEFT_OUT)
    }

    async fn manifests(&self, _: &Pool<'_>, _: Blueprint, _: &Settings) -> Result<String> {
        bail!(LEFT_OUT)
    }

    async fn published(&self, _: &mut Site, _: &str) -> Result<Option<Address>> {
        bail!(LEFT_OUT)
    }

    async fn pool_names(&self, _: &Site) -> Result<Vec<String>> {
        bail!(LEFT_OUT)
    }

    async fn take_seat(&self, _: &mut Blueprint) -> Result<Seat> {
        bail!(LEFT_OUT)
    }

    async fn provider(&self, _: &Blueprint, _: &Settings, _: Wiring) -> Result<Box<dyn Provider>> {
        bail!(LEFT_OUT)
    }

    fn briefing(&self) -> Result<Briefing> {
        bail!(LEFT_OUT)
    }
}
