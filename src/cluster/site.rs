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
use crate::hadoop::namespace::{self, Mount, Namespace, Resolved, System};
use crate::hadoop::resource_manager::{ResourceManager, Route};
use crate::hadoop::s3a::{S3Access, bucket_of};
use crate::model::{ProviderKind, Spelling};
use crate::settings::{self, StagingDir, Target};
use crate::staging::{Location, Staging};
use crate::storage::{Buckets, FileSystems};

const COPIES_KEY: &str = "mapreduce.client.submit.file.replication";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Site {
    /// The pool's owner.
    #[serde(flatten)]
    pub(crate) caller: Caller,
    /// The list is empty unless the pool is on YARN.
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
    #[serde(default)]
    pub(crate) s3: S3Access,
    /// Where the binary is staged, if NodeManagers may be unable to read the staging folder.
    #[serde(default)]
    binaries: Option<Box<Location>>,
    #[serde(default)]
    pub(crate) kubernetes: Option<Target>,
}

impl Site {
    /// YARN if a ResourceManager is configured, else Kubernetes if any of its keys is set, else this machine.
    pub(crate) fn usual_provider(conf: &Configuration) -> Result<ProviderKind, Finding> {
        Ok(match cluster::resource_managers(conf)?.is_empty() {
            false => ProviderKind::Yarn,
            true if settings::names_kubernetes(conf) => ProviderKind::Kubernetes,
            true => ProviderKind::Local,
        })
    }

    /// On a Kerberized cluster, this logs in to learn the user's name.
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
        Ok(Self { s3: S3Access::read(conf, conf_dir)?, ..Self::resolve(conf, provider, home, caller)? })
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
        let is_on_yarn = matches!(provider, ProviderKind::Yarn | ProviderKind::Rest);
        let resource_managers = if is_on_yarn { cluster::resource_managers(conf)? } else { Vec::new() };
        if is_on_yarn && resource_managers.is_empty() {
            bail!(
                "no ResourceManager is configured: set HADOOP_CONF_DIR to the folder that holds the \
                 cluster's yarn-site.xml"
            );
        }
        let ((own_staging, route, _), mut namespace) = (settings::way_in(conf)?, Namespace::read(conf)?);
        let usual = StagingDir::Path(".mitten".into());
        let url = match &own_staging {
            Some(folder) => staging_url(folder, &namespace, &caller.user)?,
            None if provider != ProviderKind::Local && !namespace.default.is_empty() => {
                staging_url(&usual, &namespace, &caller.user)?
            }
            None => Url::from_file_path(home.root())
                .map_err(|()| anyhow!("{} is not an absolute path", home.root().display()))?,
        };
        namespace.staging = namespace::hdfs_of(url.as_str()).map(|url| Mount::read(conf, url)).transpose()?;
        let copies = conf.get_trimmed(COPIES_KEY)?.map_or(Ok(10), |text| text.parse());
        let copies = copies.map_err(|_| conf.finding(COPIES_KEY, format!("{COPIES_KEY} is not a count")))?;
        let location = |url: Url| {
            let name_nodes = namespace::hdfs_of(url.as_str()).map(|system| cluster::name_nodes(conf, &system));
            let (name_nodes, native) =
                (name_nodes.transpose()?.unwrap_or_default(), cluster::native_access(conf, &url)?);
            anyhow::Ok(Location { native, url, name_nodes, copies: Some(copies) })
        };
        // A NodeManager reads S3 only if it has been set up for that, as it must be where S3 is the default.
        let is_apart = is_on_yarn && bucket_of(url.as_str()).is_some() && !namespace.mounts.is_empty();
        let of_nodes = is_apart.then(|| staging_url(&usual, &namespace, &caller.user).ok()).flatten();
        let binaries = of_nodes.filter(|url| namespace::hdfs_of(url.as_str()).is_some()).map(location).transpose()?;
        let is_default = |mount: &&Mount| namespace::hdfs_of(&namespace.default).as_ref() == Some(&mount.url);
        Ok(Self {
            file_system: namespace.mounts.iter().find(is_default).cloned(),
            kerberos: cluster::is_kerberized(conf)?.then(|| issuers_for(conf, &mut namespace)).transpose()?,
            namespace: Some(namespace),
            caller,
            resource_managers,
            route,
            staging: location(url)?,
            s3: S3Access::default(),
            binaries: binaries.map(Box::new),
            kubernetes: match provider {
                ProviderKind::Kubernetes => Some(settings::kubernetes_target(conf)?.unwrap_or_default()),
                _ => None,
            },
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
        super::of(match self.kubernetes {
            Some(_) => ProviderKind::Kubernetes,
            None if self.is_local() => ProviderKind::Local,
            None => ProviderKind::Yarn,
        })
    }

    pub(crate) fn is_local(&self) -> bool {
        self.resource_managers.is_empty() && self.kubernetes.is_none()
    }

    /// Takes the staging folder of another site, for a user who has found a pool without knowing where it keeps its
    /// files.
    pub(super) fn take_staging_of(&mut self, other: Self) {
        (self.staging, self.has_own_staging, self.namespace) = (other.staging, other.has_own_staging, other.namespace);
        self.s3.fill_in_from(other.s3);
    }

    /// This name and the user together identify a pool's applications on their cluster.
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
        FileSystems { caller: self.caller.clone(), namespace, buckets: Buckets::new(self.s3.clone()) }
    }

    pub(crate) fn open_staging(&self) -> Result<Staging> {
        Ok(Staging::open(&self.staging, &self.caller, &self.s3)?)
    }

    /// The staging folder that has the pool's binary.
    pub(crate) fn binaries(&self) -> &Location {
        self.binaries.as_deref().unwrap_or(&self.staging)
    }

    pub(crate) fn open_binaries(&self) -> Result<Staging> {
        Ok(Staging::open(self.binaries(), &self.caller, &self.s3)?)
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
    let Resolved { prefix, path, system } = resolved.map_err(|problem| {
        anyhow!("Mitten cannot stage in {location}, which {problem}; set mitten.staging.dir to an hdfs://, webhdfs://, s3:// or shared file:// folder")
    })?;
    let mut url = match (system, namespace::hdfs_of(&prefix).or(namespace::hdfs_of(&namespace.default))) {
        (System::Bucket(name), _) => Url::parse(&format!("s3://{name}"))?,
        (System::Hdfs(_), Some(system)) => system,
        _ => return Url::from_file_path(&path).map_err(|()| anyhow!("{path} is not an absolute path")),
    };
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
