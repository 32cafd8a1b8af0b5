//! What a master is given of the configuration, and what is remembered of that for the pool's next start.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Invalid, Policy, Settings, Sources};
use crate::hadoop::conf::Configuration;
use crate::model::ProviderKind;

/// A pool's own keys, and where they were read from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Deployed {
    pub(crate) conf: Configuration,
    pub(crate) sources: Sources,
    /// For each profile that a reload has removed while it was in use, the last keys that had it.
    #[serde(default)]
    pub(crate) removed: BTreeMap<String, Configuration>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub(crate) provider: ProviderKind,
    pub(crate) is_unmanaged: bool,
    pub(crate) deployed: Deployed,
}

impl Deployed {
    /// The settings for a new master, which must know the removed profiles too.
    pub(crate) fn settings(&self, provider: ProviderKind) -> Result<Settings, Invalid> {
        let mut settings = Settings::read(&self.conf, provider)?;
        for (name, conf) in &self.removed {
            let profiles = Settings::read(conf, provider)?.policy.profiles;
            settings.policy.profiles.extend(profiles.iter().find(|it| it.name == *name).map(|it| it.as_removed()));
        }
        Ok(settings)
    }

    /// Takes from the `earlier` settings those of the profiles `in_use` that `policy` lacks.
    pub(crate) fn keep_removed(&mut self, earlier: &Self, policy: &Policy, in_use: &BTreeSet<&str>) {
        let removed = in_use.iter().filter(|name| !policy.has_profile(name));
        let keys_of = |name: &str| earlier.removed.get(name).unwrap_or(&earlier.conf).clone();
        self.removed = removed.map(|name| (name.to_string(), keys_of(name))).collect();
    }
}
