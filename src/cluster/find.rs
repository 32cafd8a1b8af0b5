//! From a pool's name to a master that answers.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Bookmark, Home, Site};
use crate::client::{Client, ClientError};
use crate::hadoop::conf::Configuration;
use crate::model::{Address, PoolView, ProviderKind};
use crate::settings::Sources;

/// The pools that this user can reach with one configuration.
pub(crate) struct Pools {
    pub(crate) home: Home,
    pub(crate) sources: Sources,
}

pub(crate) struct Found {
    pub(crate) client: Client,
    pub(crate) view: PoolView,
    /// Unknown when the pool was reached by `MITTEN_URL`.
    pub(crate) site: Option<Site>,
}

pub(crate) enum Lookup {
    Found(Found),
    /// No master answers. `silent` is one that is published all the same, and how it failed.
    Missing {
        site: Site,
        silent: Option<(Address, ClientError)>,
    },
}

impl Found {
    pub(crate) async fn at(address: Address, site: Option<Site>) -> Result<Self, ClientError> {
        let client = Client::new(address)?;
        Ok(Self { view: client.pool().await?, client, site })
    }
}

impl Pools {
    pub(crate) async fn find(&self, pool: &str) -> Result<Lookup> {
        self.find_from(pool, self.configured_site()).await
    }

    /// Tries the bookmark, which costs no call to Hadoop, then what a master has published at the
    /// bookmark's site or at the configured one.
    pub(crate) async fn find_from(&self, pool: &str, configured: impl Future<Output = Result<Site>>) -> Result<Lookup> {
        let mut sites = Vec::new();
        if let Some(Bookmark { site, address, .. }) = self.bookmark(pool) {
            match Found::at(address, Some(site.clone())).await {
                Ok(found) => return Ok(Lookup::Found(found)),
                Err(_) => sites.push(site),
            }
        }
        let configured = configured.await?;
        if !sites.contains(&configured) {
            sites.push(configured.clone());
        }
        let mut missing = Lookup::Missing { site: configured.clone(), silent: None };
        for site in sites {
            let address = match site.open_staging()?.address(pool).await {
                Ok(Some(address)) => address,
                Err(error) if site == configured => return Err(error.into()),
                // A bookmark's cluster may be long gone.
                Ok(None) | Err(_) => continue,
            };
            match self.connect(pool, site.clone(), address.clone()).await {
                Ok(found) => return Ok(Lookup::Found(found)),
                Err(error) => missing = Lookup::Missing { site, silent: Some((address, error)) },
            }
        }
        Ok(missing)
    }

    /// Reaches a master, and bookmarks it if `MITTEN_HOME` can be written.
    pub(crate) async fn connect(&self, pool: &str, site: Site, address: Address) -> Result<Found, ClientError> {
        let found = Found::at(address.clone(), Some(site.clone())).await?;
        let bookmark = Bookmark { hadoop_conf_dir: self.sources.hadoop_conf_dir.clone(), site, address };
        drop(self.home.save_bookmark(pool, &bookmark));
        Ok(found)
    }

    /// Of the pools that are bookmarked or published, running or not.
    pub(crate) async fn names(&self) -> Result<BTreeSet<String>> {
        let published = self.configured_site().await?.open_staging()?.pool_names().await?;
        Ok(self.home.bookmarked_pools().into_iter().chain(published).collect())
    }

    /// Under another `HADOOP_CONF_DIR`, the same name is another cluster's pool.
    fn bookmark(&self, pool: &str) -> Option<Bookmark> {
        let cluster = &self.sources.hadoop_conf_dir;
        self.home.bookmark(pool).filter(|bookmark| cluster.is_none() || *cluster == bookmark.hadoop_conf_dir)
    }

    pub(crate) async fn configured_site(&self) -> Result<Site> {
        let (conf, _) = self.sources.load()?;
        self.site(&conf, Site::usual_provider(&conf)?).await
    }

    pub(crate) async fn site(&self, conf: &Configuration, provider: ProviderKind) -> Result<Site> {
        // Boxed, since every command has it in its state, and few ever get here.
        Box::pin(Site::locate(conf, self.sources.hadoop_conf_dir.as_deref(), provider, &self.home)).await
    }
}
