//! Where a pool lives: its cluster and its staging folder.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Cluster, Home};
use crate::hadoop::cluster::{self, ResourceManagerAddress};
use crate::hadoop::conf::{Configuration, Finding};
use crate::hadoop::login::delegation::Issuers;
use crate::hadoop::login::{Caller, trust};
use crate::hadoop::resource_manager::ResourceManager;
use crate::model::ProviderKind;
use crate::settings;
use crate::staging::{Location, Staging};
use crate::storage::{FileSystems, Mount};

const HDFS_SCHEMES: [&str; 3] = ["hdfs", "webhdfs", "swebhdfs"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Site {
    /// The pool's owner.
    #[serde(flatten)]
    pub(crate) caller: Caller,
    /// Empty for a local pool.
    pub(crate) resource_managers: Vec<ResourceManagerAddress>,
    pub(crate) staging: Location,
    /// Whether `mitten.staging.dir` chose the folder.
    has_own_staging: bool,
    /// `fs.defaultFS`, if it is an HDFS.
    #[serde(default)]
    pub(crate) file_system: Option<Mount>,
    #[serde(default)]
    pub(crate) kerberos: Option<Issuers>,
}

impl Site {
    /// YARN if a ResourceManager is configured, else this machine.
    pub(crate) fn usual_provider(conf: &Configuration) -> Result<ProviderKind, Finding> {
        Ok(if cluster::resource_managers(conf)?.is_empty() { ProviderKind::Local } else { ProviderKind::Yarn })
    }

    /// On a Kerberized cluster it logs in, to learn the user's name.
    pub(crate) async fn locate(
        conf: &Configuration,
        conf_dir: Option<&Path>,
        provider: ProviderKind,
        home: &Home,
    ) -> Result<Self> {
        let rpc_protection = cluster::least_protection(conf, "hadoop.rpc.protection")?.unwrap_or_default();
        let mut caller = Caller { user: cluster::hadoop_user(), authorities: String::new(), rpc_protection };
        let draft = Self::resolve(conf, provider, home, caller.clone())?;
        let name_nodes = draft.file_system.iter().flat_map(|mount| &mount.name_nodes).chain(&draft.staging.name_nodes);
        if name_nodes.chain(draft.resource_managers.iter().map(|it| &it.web)).any(|url| url.scheme() == "https") {
            caller.authorities = trust::authorities(conf_dir)?;
        }
        if let Some(issuers) = &draft.kerberos {
            if let Some(keytab) = settings::way_in(conf)?.1.read_keytab()? {
                keytab.install()?;
            }
            if !draft.is_local() {
                caller.user = issuers.who_am_i(&caller).await?;
            }
        }
        Self::resolve(conf, provider, home, caller)
    }

    /// Whether `fs.defaultFS` is one.
    pub(crate) fn has_hdfs(conf: &Configuration) -> bool {
        default_hdfs(conf).is_some()
    }

    fn resolve(conf: &Configuration, provider: ProviderKind, home: &Home, caller: Caller) -> Result<Self> {
        let resource_managers = match provider {
            ProviderKind::Yarn | ProviderKind::Rest => cluster::resource_managers(conf)?,
            ProviderKind::Local => Vec::new(),
        };
        if provider != ProviderKind::Local && resource_managers.is_empty() {
            bail!(
                "no ResourceManager is configured: set HADOOP_CONF_DIR to the folder that holds the \
                 cluster's yarn-site.xml"
            );
        }
        let (own_staging, _) = settings::way_in(conf)?;
        let mut url = match &own_staging {
            Some(url) => url.clone(),
            None if provider != ProviderKind::Local && default_file_system(conf)?.scheme() != "file" => {
                home_on_cluster(conf, &caller.user)?
            }
            None => Url::from_file_path(home.root())
                .map_err(|()| anyhow!("{} is not an absolute path", home.root().display()))?,
        };
        if url.scheme() != "file" && url.host_str().is_none_or(str::is_empty) {
            let base = default_file_system(conf)?;
            if !base.has_host() {
                bail!("{url} names no NameNode, and neither does fs.defaultFS");
            }
            url = base.join(url.path())?;
        }
        let name_nodes = if url.scheme() == "file" { Vec::new() } else { cluster::name_nodes(conf, &url)? };
        let hdfs = default_hdfs(conf);
        let all_hdfs = Vec::from_iter(hdfs.iter().chain((!name_nodes.is_empty()).then_some(&url)));
        let kerberos = cluster::is_kerberized(conf)?.then(|| cluster::issuers(conf, &all_hdfs)).transpose()?;
        let file_system = hdfs.map(|url| cluster::name_nodes(conf, &url).map(|name_nodes| Mount { url, name_nodes }));
        Ok(Self {
            file_system: file_system.transpose()?,
            caller,
            kerberos,
            resource_managers,
            staging: Location { native: cluster::native_access(conf, &url)?, url, name_nodes },
            has_own_staging: own_staging.is_some(),
        })
    }

    /// The provider that knows of any application at this site.
    pub(crate) fn cluster(&self) -> &'static dyn Cluster {
        super::of(if self.is_local() { ProviderKind::Local } else { ProviderKind::Yarn })
    }

    pub(crate) fn is_local(&self) -> bool {
        self.resource_managers.is_empty()
    }

    /// With the user, it identifies a pool's applications on their cluster.
    pub(crate) fn application_name(&self, pool: &str) -> String {
        if self.has_own_staging { format!("{pool} in {}", self.staging.url) } else { pool.to_owned() }
    }

    /// The `host:port` at which each ResourceManager serves ApplicationMasters.
    pub(crate) fn schedulers(&self) -> Vec<String> {
        self.resource_managers.iter().map(|address| address.scheduler.clone()).collect()
    }

    pub(crate) fn file_systems(&self) -> FileSystems {
        let Location { url, name_nodes, .. } = self.staging.clone();
        let staging = (!name_nodes.is_empty()).then_some(Mount { url, name_nodes });
        FileSystems { caller: self.caller.clone(), default: self.file_system.clone(), staging }
    }

    pub(crate) fn open_staging(&self) -> Result<Staging> {
        Ok(Staging::open(&self.staging, &self.caller)?)
    }

    pub(crate) fn resource_manager(&self) -> Result<ResourceManager> {
        Ok(ResourceManager::new(&self.resource_managers, &self.caller)?)
    }
}

/// Hadoop reads a bare `host:port` as HDFS.
fn default_file_system(conf: &Configuration) -> Result<Url> {
    let text = conf.get_trimmed("fs.defaultFS")?.filter(|text| text != "local").unwrap_or_else(|| "file:///".into());
    let text = if text.contains('/') { text } else { format!("hdfs://{text}") };
    Url::parse(&text).with_context(|| format!("fs.defaultFS is {text:?}, which is not a URL"))
}

fn default_hdfs(conf: &Configuration) -> Option<Url> {
    default_file_system(conf).ok().filter(|url| HDFS_SCHEMES.contains(&url.scheme()) && url.has_host())
}

fn home_on_cluster(conf: &Configuration, user: &str) -> Result<Url> {
    let mut url = default_file_system(conf)?;
    if !HDFS_SCHEMES.contains(&url.scheme()) {
        bail!(
            "Mitten cannot stage on {url}: set mitten.staging.dir to an hdfs://, webhdfs:// or shared file:// folder"
        );
    }
    let homes = conf.get_trimmed("dfs.user.home.dir.prefix")?.unwrap_or_else(|| "/user".into());
    url.set_path(&format!("{}/{user}/.mitten", homes.trim_end_matches('/')));
    Ok(url)
}
