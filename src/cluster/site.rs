//! Where a pool lives: its cluster and its staging folder.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Cluster, Home};
use crate::hadoop::cluster::{self, ResourceManagerAddress};
use crate::hadoop::conf::{Configuration, Finding};
use crate::hadoop::login::issuers::Issuers;
use crate::hadoop::login::keyring::KEYRING;
use crate::hadoop::login::{Caller, trust};
use crate::hadoop::namespace::{self, Mount, Namespace, Resolved};
use crate::hadoop::resource_manager::{ResourceManager, Route};
use crate::model::{ProviderKind, Spelling};
use crate::settings::{self, StagingDir};
use crate::staging::{Location, Staging};
use crate::storage::FileSystems;

const COPIES_KEY: &str = "mapreduce.client.submit.file.replication";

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
    #[serde(default)]
    pub(crate) route: Route,
    /// `fs.defaultFS`, if it is an HDFS. A bookmark that has no `namespace` says no more of the file systems.
    #[serde(default)]
    file_system: Option<Mount>,
    #[serde(default)]
    namespace: Option<Namespace>,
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
        let mut caller = Caller {
            user: cluster::hadoop_user(),
            rpc_protection: cluster::least_protection(conf, "hadoop.rpc.protection")?.unwrap_or_default(),
            is_proxied: cluster::is_kerberized(conf)? && cluster::proxied_user().is_some(),
            ..Caller::default()
        };
        let draft = Self::resolve(conf, provider, home, caller.clone())?;
        if draft.web_addresses().any(|url| url.scheme() == "https") {
            let (authorities, trouble) = trust::authorities(conf, conf_dir)?;
            (caller.authorities, caller.trust_trouble) =
                (authorities, trouble.map(|it| format!("; {it}")).unwrap_or_default());
        }
        draft.take_credentials(conf).await?;
        if let Some(issuers) = draft.kerberos.filter(|_| provider != ProviderKind::Local) {
            caller.user = issuers.log_in(&caller).await?;
        }
        Self::resolve(conf, provider, home, caller)
    }

    /// Has this process use what stands in for a ticket: a keytab, or else a launcher's tokens.
    pub(crate) async fn take_credentials(&self, conf: &Configuration) -> Result<()> {
        let Some(issuers) = &self.kerberos else { return Ok(()) };
        match settings::way_in(conf)?.2.read_keytab()? {
            Some(keytab) => keytab.install()?,
            None => {
                let lent = issuers.lent().await;
                KEYRING.send_modify(|keyring| keyring.held.extend(lent));
            }
        }
        Ok(())
    }

    /// Whether `fs.defaultFS` is anything but the mounted file system.
    pub(crate) fn has_cluster_file_system(conf: &Configuration) -> bool {
        namespace::default_prefix(conf) != Ok(String::new())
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
        let ((own_staging, route, _), mut namespace) = (settings::way_in(conf)?, Namespace::read(conf)?);
        let url = match &own_staging {
            Some(folder) => staging_url(folder, &namespace, &caller.user)?,
            None if provider != ProviderKind::Local && !namespace.default.is_empty() => {
                staging_url(&StagingDir::Path(".mitten".into()), &namespace, &caller.user)?
            }
            None => Url::from_file_path(home.root())
                .map_err(|()| anyhow!("{} is not an absolute path", home.root().display()))?,
        };
        namespace.staging = namespace::hdfs_of(url.as_str()).map(|url| Mount::read(conf, url)).transpose()?;
        let name_nodes = namespace.staging.as_ref().map(|mount| mount.name_nodes.clone()).unwrap_or_default();
        let copies = conf.get_trimmed(COPIES_KEY)?.map_or(Ok(10), |text| text.parse());
        let copies = copies.map_err(|_| conf.finding(COPIES_KEY, format!("{COPIES_KEY} is not a count")))?;
        let is_default = |mount: &&Mount| namespace::hdfs_of(&namespace.default).as_ref() == Some(&mount.url);
        Ok(Self {
            file_system: namespace.mounts.iter().find(is_default).cloned(),
            kerberos: cluster::is_kerberized(conf)?.then(|| issuers_for(conf, &mut namespace)).transpose()?,
            namespace: Some(namespace),
            caller,
            resource_managers,
            route,
            staging: Location { native: cluster::native_access(conf, &url)?, url, name_nodes, copies: Some(copies) },
            has_own_staging: own_staging.is_some(),
        })
    }

    fn web_addresses(&self) -> impl Iterator<Item = &Url> {
        let name_nodes = self.namespace.iter().flat_map(|it| &it.mounts).flat_map(|mount| &mount.name_nodes);
        let key_servers = self.kerberos.iter().flat_map(|issuers| &issuers.key_servers);
        name_nodes
            .chain(&self.staging.name_nodes)
            .chain(key_servers)
            .chain(self.resource_managers.iter().map(|it| &it.web))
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
        let namespace = self.namespace.clone().unwrap_or_else(|| {
            let mut namespace = Namespace::of_one(self.file_system.clone());
            namespace.staging = namespace::hdfs_of(self.staging.url.as_str())
                .map(|url| Mount::new(url, self.staging.name_nodes.clone()));
            namespace
        });
        FileSystems { caller: self.caller.clone(), namespace }
    }

    pub(crate) fn open_staging(&self) -> Result<Staging> {
        Ok(Staging::open(&self.staging, &self.caller)?)
    }

    pub(crate) fn resource_manager(&self) -> Result<ResourceManager> {
        Ok(ResourceManager::new(&self.resource_managers, &self.caller, self.route)?)
    }
}

/// As NodeManagers are told it: with its NameNode, and past any mount table, which theirs may lack.
fn staging_url(folder: &StagingDir, namespace: &Namespace, user: &str) -> Result<Url> {
    let location = match folder {
        StagingDir::Url(url) if url.scheme() == "file" || namespace::hdfs_of(url.as_str()).is_some() => {
            return Ok(url.clone());
        }
        StagingDir::Url(url) => {
            format!("{}{}", Spelling::of(url.as_str()).prefix(), percent_decode_str(url.path()).decode_utf8_lossy())
        }
        StagingDir::Path(path) => path.clone(),
    };
    let resolved =
        namespace.qualify(&location, user, str::to_owned).and_then(|(prefix, path)| namespace.resolve(&prefix, &path));
    let Resolved { prefix, path, .. } = resolved.map_err(|problem| {
        anyhow!("Mitten cannot stage in {location}, which {problem}; set mitten.staging.dir to an hdfs://, webhdfs:// or shared file:// folder")
    })?;
    let system = match namespace::hdfs_of(&prefix).or(namespace::hdfs_of(&namespace.default)) {
        Some(system) if prefix != "file://" => system,
        _ => return Url::from_file_path(&path).map_err(|()| anyhow!("{path} is not an absolute path")),
    };
    let mut url = system;
    url.set_path(&path.replace('%', "%25"));
    Ok(url)
}

/// As for Hadoop's own jobs, a further nameservice gets a token only if it is asked for: YARN would refuse the whole
/// application for one that it cannot renew.
fn issuers_for(conf: &Configuration, namespace: &mut Namespace) -> Result<Issuers> {
    let mut wanted = namespace.in_daily_use(conf)?;
    wanted.retain(|url| !namespace.barred.iter().any(|(barred, _)| barred == url));
    wanted.extend(namespace.staging.iter().map(|mount| mount.url.clone()));
    let reason = "the pool has no token for: add it to mapreduce.job.hdfs-servers before the pool starts";
    let others = namespace.mounts.iter().filter(|mount| !wanted.iter().any(|url| namespace::is_same(url, &mount.url)));
    namespace.barred.extend(others.map(|mount| (mount.url.clone(), reason.into())));
    Ok(cluster::issuers(conf, &wanted)?)
}
