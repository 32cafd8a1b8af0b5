//! Finding the settings that a pool last had.

use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::time::timeout;

use super::connect::Context;
use super::print;
use crate::cluster::{Pools, Site};
use crate::model::ProviderKind;
use crate::settings::Remembered;
use crate::staging::Lasting;

/// On Kubernetes the wait for staging is short, since a user there needs access to staging for nothing else.
const PATIENCE_ON_KUBERNETES: Duration = Duration::from_secs(5);

impl Context {
    /// Staging has them. Where that is may itself be a setting, so the last start from this machine is the first clue.
    pub(super) async fn recall(&self, provider: Option<ProviderKind>) -> Result<Option<Remembered>> {
        let Pools { home, sources } = &self.pools;
        let is_same_cluster = |it: &Remembered| {
            sources.hadoop_conf_dir.is_none() || sources.hadoop_conf_dir == it.deployed.sources.hadoop_conf_dir
        };
        let clue = home.remembered(&self.pool).filter(is_same_cluster);
        let earlier = clue.as_ref().map(|it| it.deployed.sources.clone()).unwrap_or_default();
        let pools = Pools { home: home.clone(), sources: sources.clone().over(earlier) };
        let conf = pools.sources.load()?.0;
        let provider =
            provider.or(clue.as_ref().map(|it| it.provider)).map_or_else(|| Site::usual_provider(&conf), Ok)?;
        let reading = async {
            anyhow::Ok(pools.site(&conf, provider).await?.open_staging()?.recall(&self.pool, Lasting::Settings).await?)
        };
        if provider != ProviderKind::Kubernetes {
            return reading.await.context("cannot read the pool's last settings (--fresh starts without them)");
        }
        Ok(timeout(PATIENCE_ON_KUBERNETES, reading).await.map_err(anyhow::Error::from).flatten().unwrap_or_else(|_| {
            if clue.is_some() {
                print::note("staging is out of reach from here, so any reload from another machine is left out");
            }
            clue
        }))
    }
}
