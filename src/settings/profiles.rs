//! Profiles: the shapes of a pool's containers, and how many of each it holds.

use std::collections::BTreeSet;

use super::kubernetes::{self, PodSettings};
use super::reader::Reader;
use crate::model::{GPU, ProviderKind, ResourceKind, Resources};

pub(crate) const DEFAULT_PROFILE: &str = "default";
const MAX_WORKERS: u32 = 100_000;
const MAX_GPUS: u32 = 1024;
/// An amount is bounded, since sums over a pool's workers are kept in 32 bits.
const MAX_AMOUNT: u32 = u32::MAX / MAX_WORKERS;
const KEYS: [&str; 11] = [
    "memory-mb",
    "vcores",
    "node-label",
    "min-workers",
    "max-workers",
    "min-idle-workers",
    "yarn.queue",
    "yarn.priority",
    "yarn.tags",
    "kubernetes.image",
    "kubernetes.pod-template",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Profile {
    pub(crate) name: String,
    /// The size of one worker.
    pub(crate) size: Resources,
    /// Whether its further resources are one machine's, which all workers share.
    pub(crate) is_on_one_machine: bool,
    pub(crate) node_label: Option<String>,
    pub(crate) min_workers: usize,
    pub(crate) max_workers: usize,
    pub(crate) min_idle_workers: usize,
    /// Under the `rest` provider, these three take the place of `mitten.yarn.*`.
    pub(crate) yarn_queue: Option<String>,
    pub(crate) yarn_priority: Option<i32>,
    pub(crate) yarn_tags: Option<Vec<String>>,
    /// Only the `kubernetes` provider reads these.
    pub(crate) pod: PodSettings,
    /// Whether a reload has left it out. It then serves only the jobs that it has already.
    pub(crate) is_removed: bool,
}

impl Profile {
    pub(crate) fn as_removed(&self) -> Self {
        Self { is_removed: true, min_workers: 0, min_idle_workers: 0, ..self.clone() }
    }

    /// Whether the two differ only in how many workers they hold.
    pub(crate) fn has_workers_like(&self, other: &Self) -> bool {
        let Self { min_workers, max_workers, min_idle_workers, is_removed, .. } = *self;
        *self == Self { min_workers, max_workers, min_idle_workers, is_removed, ..other.clone() }
    }

    pub(crate) fn maximum_size(&self) -> Resources {
        self.size_of(self.max_workers)
    }

    pub(crate) fn size_of(&self, workers: usize) -> Resources {
        let sum = self.size * workers as u64;
        if self.is_on_one_machine && workers > 0 { Resources { others: self.size.others, ..sum } } else { sum }
    }
}

/// The list is never empty, and the default profile comes first.
pub(super) fn read(reader: &mut Reader<'_>, provider: ProviderKind, local_hosts: usize) -> Vec<Profile> {
    let usual_maximum = |size: Resources| match provider {
        ProviderKind::Yarn | ProviderKind::Rest | ProviderKind::Kubernetes => 16,
        ProviderKind::Local => ((size - size.only_others()).count_in(this_machine()) as usize).max(local_hosts).max(1),
    };
    let (size, is_on_one_machine) = (Resources::new(2048, 2), provider == ProviderKind::Local);
    let pod = PodSettings::default().refined(reader, kubernetes::PREFIX, provider);
    let built_in = Profile { name: DEFAULT_PROFILE.into(), size, is_on_one_machine, pod, ..Profile::default() };
    let section = |key: &str| if key.ends_with("-workers") { "pool" } else { "worker" };
    let default = one(reader, built_in, |key| format!("mitten.{}.{key}", section(key)), usual_maximum);
    let maximum_is_set = reader.conf.origin("mitten.pool.max-workers").is_some();

    let mut names: BTreeSet<_> =
        KEYS.iter().flat_map(|key| reader.names_between("mitten.profile.", &format!(".{key}"))).collect();
    let with_resources = reader.names_between("mitten.profile.", "");
    names.extend(with_resources.iter().filter_map(|rest| Some(rest.split_once(".resource.")?.0.to_owned())));
    // Keys under `mitten.profile.default` refine the default profile, as they would any other.
    let refined = names.take(DEFAULT_PROFILE);
    let mut named = |name: String| {
        let base = Profile { name: name.clone(), ..default.clone() };
        let maximum = |size| if maximum_is_set { default.max_workers } else { usual_maximum(size) };
        let key = |key: &str| format!("mitten.profile.{name}.{key}");
        Profile {
            yarn_queue: reader.get(&key("yarn.queue")),
            yarn_priority: reader.get(&key("yarn.priority")),
            yarn_tags: reader.get(&key("yarn.tags")),
            pod: default.pod.refined(reader, &key("kubernetes."), provider),
            ..one(reader, base, key, maximum)
        }
    };
    let first = refined.map_or_else(|| default.clone(), &mut named);
    [first].into_iter().chain(names.into_iter().map(named)).collect()
}

fn one(
    reader: &mut Reader<'_>,
    base: Profile,
    key: impl Fn(&str) -> String,
    maximum: impl Fn(Resources) -> usize,
) -> Profile {
    let memory_mb = reader.within(&key("memory-mb"), base.size.memory_mb as u32, 16, 1 << 26);
    let vcores = reader.within(&key("vcores"), base.size.vcores as u32, 1, 4096);
    let mut size = Resources { memory_mb: memory_mb.into(), vcores: vcores.into(), ..base.size };
    for name in reader.names_between(&key("resource."), "") {
        let key = key(&format!("resource.{name}"));
        let amount = reader.within(&key, 0, 0, if name == GPU { MAX_GPUS } else { MAX_AMOUNT });
        if ["memory", "memory-mb", "vcores", ""].contains(&&*name) {
            reader.error(&key, format!("{key} is for further resources: memory-mb and vcores have keys of their own"));
        } else if let Some(kind) = ResourceKind::register(&name) {
            size.others[kind.place()] = amount;
        } else {
            reader.error(
                &key,
                format!("{key} is one kind too many: a pool has {} beside memory and vcores", ResourceKind::MOST),
            );
        }
    }
    let mut count = |name, default: usize, low| reader.within(&key(name), default as u32, low, MAX_WORKERS) as usize;
    let min_workers = count("min-workers", base.min_workers, 0);
    let min_idle_workers = count("min-idle-workers", base.min_idle_workers, 0);
    let max_workers = count("max-workers", maximum(size).max(min_workers).max(min_idle_workers), 1);
    for (name, least) in [("min-workers", min_workers), ("min-idle-workers", min_idle_workers)] {
        if least > max_workers {
            let limit = key("max-workers");
            reader.error(&limit, format!("{limit} is {max_workers}, which is below {} of {least}", key(name)));
        }
    }
    let node_label = reader.get(&key("node-label")).or(base.node_label.clone());
    Profile { size, node_label, min_workers, max_workers, min_idle_workers, ..base }
}

fn this_machine() -> Resources {
    let memory_mb = nix::sys::sysinfo::sysinfo().map_or(0, |info| info.ram_total() >> 20);
    Resources::new(memory_mb, std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64))
}
