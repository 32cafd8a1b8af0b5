//! From a pool's name to a master that answers.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Bookmark, Home, Pool, Site, kubernetes};
use crate::client::{Client, ClientError};
use crate::hadoop::conf::Configuration;
use crate::model::{Address, PoolView, ProviderKind};
use crate::settings::{self, Sources};

/// The pools that this user can reach with one configuration.
pub(crate) struct Pools {
    pub(crate) home: Home,
    pub(crate) sources: Sources,
}

pub(crate) struct Found {
    pub(crate) client: Client,
    pub(crate) view: PoolView,
    /// The site is unknown if the pool was reached by `MITTEN_URL`.
    pub(crate) site: Option<Site>,
}

#[expect(clippy::large_enum_variant, reason = "a command has one at a time")]
pub(crate) enum Lookup {
    Found(Found),
    /// No master answers. If one is published all the same, `silent` has it, and how the call to it failed.
    Missing {
        site: Site,
        silent: Option<(Address, ClientError)>,
    },
}

impl Lookup {
    fn is_silent(&self) -> bool {
        matches!(self, Self::Missing { silent: Some(_), .. })
    }
}

impl Found {
    pub(crate) async fn at(address: Address, site: Option<Site>) -> Result<Self, ClientError> {
        let client = Client::new(address)?;
        let view = match kubernetes::target_of(&client.address) {
            Some(_) => kubernetes::ask_through_service(&client).await?,
            None => client.pool().await?,
        };
        Ok(Self { view, client, site })
    }
}

impl Pools {
    pub(crate) async fn find(&self, pool: &str) -> Result<Lookup> {
        self.find_from(pool, self.configured_site()).await
    }

    /// Tries the bookmark, which costs no call to Hadoop, then what a master has published at the
    /// bookmark's site or at the configured one.
    pub(crate) async fn find_from(&self, pool: &str, configured: impl Future<Output = Result<Site>>) -> Result<Lookup> {
        let bookmark = self.bookmark(pool);
        if let Some(Bookmark { site, address, .. }) = &bookmark
            && let Ok(found) = Found::at(address.clone(), Some(site.clone())).await
        {
            return Ok(Lookup::Found(found));
        }
        let configured = configured.await?;
        let mut missing = None;
        if let Some(Bookmark { mut site, address, .. }) = bookmark.filter(|bookmark| bookmark.site != configured) {
            site.s3.secrets.clone_from(&configured.s3.secrets);
            // Only its bookmark may say that a pool is on Kubernetes, and its jobs must not go to a local one instead.
            let is_binding = site.kubernetes.is_some();
            match self.find_at(pool, site.clone()).await {
                Ok(Lookup::Found(found)) => return Ok(Lookup::Found(found)),
                Ok(lookup) if is_binding || lookup.is_silent() => missing = Some(lookup),
                Err(error) if is_binding => {
                    let error = ClientError::Unreachable { url: address.url.clone(), cause: format!("{error:#}") };
                    missing = Some(Lookup::Missing { site, silent: Some((address, error)) });
                }
                // A bookmark's cluster may be long gone.
                Ok(_) | Err(_) => {}
            }
        }
        Ok(match (self.find_at(pool, configured).await, missing) {
            (Ok(Lookup::Missing { silent: None, .. }), Some(missing)) => missing,
            // A command that is waiting for the pool's next master goes on waiting.
            (Err(_), Some(missing)) if missing.is_silent() => missing,
            (lookup, _) => lookup?,
        })
    }

    async fn find_at(&self, pool: &str, mut site: Site) -> Result<Lookup> {
        let Some(address) = site.cluster().published(&mut site, pool).await? else {
            return Ok(Lookup::Missing { site, silent: None });
        };
        site.kubernetes = site.kubernetes.or(kubernetes::target_of(&address));
        Ok(match self.connect(pool, &site, address.clone()).await {
            Ok(found) => Lookup::Found(found),
            Err(error) => Lookup::Missing { site, silent: Some((address, error)) },
        })
    }

    /// Reaches a master, and bookmarks it if `MITTEN_HOME` can be written.
    pub(crate) async fn connect(&self, pool: &str, site: &Site, address: Address) -> Result<Found, ClientError> {
        let found =
            site.cluster().reach(&Pool { name: pool, site, home: &self.home, progress: &|_| {} }, address).await?;
        let (site, address) = (found.site.as_ref().unwrap_or(site).clone(), found.client.address.clone());
        let hadoop_conf_dir = self.sources.hadoop_conf_dir.clone();
        drop(self.home.save_bookmark(pool, Bookmark { hadoop_conf_dir, site, address }));
        Ok(found)
    }

    /// The names of the pools that are bookmarked or published, whether or not they are running.
    pub(crate) async fn names(&self) -> Result<BTreeSet<String>> {
        let site = self.configured_site().await?;
        let published = site.cluster().pool_names(&site).await?;
        Ok(self.home.bookmarked_pools().into_iter().chain(published).collect())
    }

    /// Under another `HADOOP_CONF_DIR`, context or namespace, the same name is another cluster's pool.
    fn bookmark(&self, pool: &str) -> Option<Bookmark> {
        let cluster = &self.sources.hadoop_conf_dir;
        let bookmark = self.home.bookmark(pool).filter(|it| cluster.is_none() || *cluster == it.hadoop_conf_dir)?;
        let Some(target) = &bookmark.site.kubernetes else { return Some(bookmark) };
        let wanted = self.sources.load().ok().and_then(|(conf, _)| settings::kubernetes_target(&conf).ok()?);
        wanted.is_none_or(|wanted| wanted.allows(target)).then_some(bookmark)
    }

    pub(crate) async fn configured_site(&self) -> Result<Site> {
        let (conf, _) = self.sources.load()?;
        self.site(&conf, Site::usual_provider(&conf)?).await
    }

    pub(crate) async fn site(&self, conf: &Configuration, provider: ProviderKind) -> Result<Site> {
        // The future is boxed, since every command would otherwise carry its state, and few ever get here.
        Box::pin(Site::locate(conf, self.sources.hadoop_conf_dir.as_deref(), provider, &self.home)).await
    }
}
