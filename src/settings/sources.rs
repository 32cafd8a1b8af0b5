//! Which files make a configuration, in which order, and what each may set.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::queues::{ACL_SWITCH_KEY, PREFIX};
use super::yaml;
use crate::hadoop::conf::{Configuration, Finding, Origin};
use crate::hadoop::s3a;

pub(super) const MAX_PRIORITY_KEY: &str = "yarn.cluster.max-application-priority";
const CLUSTER_FILES: [&str; 4] = ["core-site.xml", "hdfs-site.xml", "yarn-site.xml", "mapred-site.xml"];
const POOL_FILES: [&str; 3] = ["mitten-site.xml", "capacity-scheduler.xml", yaml::FILE_NAME];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sources {
    pub(crate) hadoop_conf_dir: Option<PathBuf>,
    pub(crate) conf_dir: Option<PathBuf>,
    /// The `MITTEN__` variables, by name.
    #[serde(default)]
    pub(crate) variables: BTreeMap<String, String>,
    /// The keys and values from `-D`, in order.
    pub(crate) overrides: Vec<(String, String)>,
    /// What the files of `conf_dir` said when they were last read. If it is set, they are not read again.
    #[serde(default)]
    pub(crate) files: Option<Configuration>,
}

/// Whether a key configures a pool. In the cluster's files, such a key is not ours to obey.
pub(crate) fn is_pool_key(key: &str) -> bool {
    key.starts_with("mitten.") || key.starts_with(PREFIX) || [MAX_PRIORITY_KEY, ACL_SWITCH_KEY].contains(&key)
}

impl Sources {
    /// The variables of this process that set keys. An empty one is as good as unset.
    pub(crate) fn variables_in_environment() -> BTreeMap<String, String> {
        let all = std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(yaml::VARIABLE_PREFIX.as_bytes()));
        let all = all.map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into_owned()));
        all.filter(|(_, value)| !value.is_empty()).collect()
    }

    /// Drops the secrets, so that the rest can be stored, shown or put on a command line.
    pub(crate) fn without_secrets(mut self) -> Self {
        self.overrides.retain(|(key, _)| !s3a::is_secret(key.trim()));
        self
    }

    /// Lays these sources over those that a pool has had before.
    pub(crate) fn over(self, earlier: Self) -> Self {
        let is_kept = |(key, _): &(String, String)| self.overrides.iter().all(|(other, _)| other.trim() != key.trim());
        let kept = Vec::from_iter(earlier.overrides.into_iter().filter(is_kept));
        Self {
            hadoop_conf_dir: self.hadoop_conf_dir.or(earlier.hadoop_conf_dir.filter(|folder| folder.is_dir())),
            files: earlier.files.filter(|_| self.conf_dir.is_none()),
            conf_dir: self.conf_dir.or(earlier.conf_dir),
            variables: earlier.variables.into_iter().chain(self.variables).collect(),
            overrides: kept.into_iter().chain(self.overrides).collect(),
        }
    }

    /// Drops what `-D` or a variable has said of a key. Returns whether either had.
    pub(crate) fn unset(&mut self, key: &str) -> bool {
        let (before, mut named) = (self.overrides.len() + self.variables.len(), Configuration::default());
        named.set(key, "", Origin::named("--unset"));
        self.overrides.retain(|(other, _)| other.trim() != key);
        self.variables.retain(|name, _| yaml::key_of_variable(name, &named).is_none_or(|other| other != key));
        self.overrides.len() + self.variables.len() < before
    }

    /// For a master to keep: with no secret, and with what the pool's files say. `conf` is what they have all made.
    pub(crate) fn recorded(self, conf: &Configuration) -> Result<Self, Finding> {
        let (beneath, _) =
            Self { conf_dir: self.conf_dir.clone(), files: self.files.clone(), ..Self::default() }.load()?;
        let is_kept = |key: &str| {
            is_pool_key(key) || !(s3a::is_secret(key) || key.contains("password") || key.contains("secret"))
        };
        let mut files = beneath.extract(is_kept)?;
        // Their references then mean what they mean now.
        files.extend(conf.extract(|key| is_kept(key) && conf.origin(key) == beneath.origin(key))?);
        Ok(Self { files: Some(files), ..self.without_secrets() })
    }

    /// The configuration, and warnings about the pool's own files.
    pub(crate) fn load(&self) -> Result<(Configuration, Vec<Finding>), Finding> {
        let mut conf = Configuration::default();
        let warnings = RefCell::new(Vec::new());
        for path in files_in(self.hadoop_conf_dir.as_deref(), &CLUSTER_FILES, "HADOOP_CONF_DIR")? {
            let loaded = conf.load(&path, |key| {
                if key.starts_with("mitten.") {
                    let message = format!("{key} is ignored here: move it to the pool's mitten-site.xml");
                    warnings.borrow_mut().push(Finding { origin: Origin::named(path.display()), message });
                }
                !is_pool_key(key)
            });
            match loaded {
                // Mitten can do without the little that it reads there.
                Err(fault) if path.ends_with("mapred-site.xml") => warnings.borrow_mut().push(fault),
                outcome => drop(outcome?),
            }
        }
        let mut warnings = warnings.into_inner();
        match &self.files {
            Some(files) => conf.extend(files.clone()),
            None => self.load_pool_files(&mut conf, &mut warnings)?,
        }
        for (name, value) in &self.variables {
            if let Some(key) = yaml::key_of_variable(name, &conf) {
                conf.set(&key, value, Origin::named(name));
            }
        }
        for (key, value) in &self.overrides {
            conf.set(key, value, Origin::named("-D"));
        }
        Ok((conf, warnings))
    }

    fn load_pool_files(&self, conf: &mut Configuration, warnings: &mut Vec<Finding>) -> Result<(), Finding> {
        let pool_files = files_in(self.conf_dir.as_deref(), &POOL_FILES, "the configuration folder")?;
        if let Some(dir) = self.conf_dir.as_ref().filter(|_| pool_files.is_empty()) {
            let message = format!("holds neither {}, so the defaults apply", POOL_FILES.join(" nor "));
            warnings.push(Finding { origin: Origin::named(dir.display()), message });
        }
        for path in pool_files {
            if path.ends_with(yaml::FILE_NAME) {
                for (key, value) in yaml::read_file(&path)? {
                    warnings.extend(lay_over_files(conf, &key, &value, Origin::named(path.display())));
                }
            } else {
                warnings.extend(conf.load(&path, |_| true)?);
            }
        }
        if let Some(slip) = self.conf_dir.as_ref().map(|dir| dir.join("mitten.yml")).filter(|path| path.exists()) {
            return Err(Finding {
                origin: Origin::named(slip.display()),
                message: "must be called mitten.yaml".into(),
            });
        }
        Ok(())
    }
}

/// A key that is `final` in the XML stays as it is. Returns a warning if the pool's own files disagree.
fn lay_over_files(conf: &mut Configuration, key: &str, value: &str, origin: Origin) -> Option<Finding> {
    let earlier = conf.origin(key).cloned().filter(|_| conf.get_trimmed(key) != Ok(Some(value.trim().into())));
    if conf.is_final(key) {
        return earlier
            .map(|earlier| Finding { origin, message: format!("{key} is ignored: {earlier} made it final") });
    }
    conf.set(key, value, origin.clone());
    let earlier = earlier.filter(|earlier| !is_cluster_file(earlier))?;
    Some(Finding { origin, message: format!("{key} is set twice; this overrides {earlier}") })
}

/// Returns those of the named files that exist. The folder itself must exist.
fn files_in(dir: Option<&Path>, names: &[&str], role: &str) -> Result<Vec<PathBuf>, Finding> {
    let Some(dir) = dir else { return Ok(Vec::new()) };
    if let Err(error) = dir.read_dir() {
        return Err(Finding {
            origin: Origin::named(dir.display()),
            message: format!("{role} cannot be read: {error}"),
        });
    }
    Ok(names.iter().map(|name| dir.join(name)).filter(|path| path.symlink_metadata().is_ok()).collect())
}

/// Whether a key comes straight from one of the cluster's files, which are not ours to criticise.
pub(super) fn is_cluster_file(origin: &Origin) -> bool {
    CLUSTER_FILES.iter().any(|name| origin.source.ends_with(name))
}
