//! A pool's settings, typed and checked, from Hadoop-style configuration.

mod deployed;
mod kubernetes;
mod lint;
mod profiles;
pub(crate) mod queues;
mod reader;
mod sources;
mod yaml;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use url::Url;

pub(crate) use self::deployed::{Deployed, Remembered};
pub(crate) use self::kubernetes::{Kubernetes, PodSettings, Target, inline_templates};
pub(crate) use self::profiles::{DEFAULT_PROFILE, Profile};
use self::queues::QueueTree;
use self::reader::{Millis, Reader, Setting};
pub(crate) use self::sources::{Sources, is_pool_key};
pub(crate) use crate::hadoop::conf::nests_too_deep_at;
use crate::hadoop::conf::{Configuration, Finding, value};
use crate::hadoop::resource_manager::{ApplicationOptions, Route};
use crate::model::{Host, ProviderKind, QueueSummary, Rack, Resources, Spelling};

pub(crate) const MASTER_MEMORY_KEY: &str = "mitten.master.memory-mb";
const ROUTE_KEY: &str = "mitten.yarn.submit";

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) policy: Policy,
    pub(crate) history_retention: Duration,
    /// How long a worker and its master may hear nothing of each other. It is never zero.
    pub(crate) master_timeout: Duration,
    /// The bound on each worker's cache of files.
    pub(crate) cache_bytes: u64,
    pub(crate) follow_job_priority: bool,
    pub(crate) startup: Startup,
}

/// All that the scheduler obeys.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// The default profile comes first.
    pub(crate) profiles: Vec<Profile>,
    pub(crate) queues: QueueTree,
    pub(crate) idle_timeout: Duration,
    pub(crate) locality_wait: Duration,
    /// What the locality wait grows to while tasks are long. A wait that the admin has set does not grow.
    pub(crate) longest_locality_wait: Duration,
    /// How long a queue stays under its guarantee before it preempts. `None` turns preemption off.
    pub(crate) preemption_wait: Option<Duration>,
    pub(crate) max_priority: i32,
    /// Whether the provider can be asked for a worker on a given host.
    pub(crate) chooses_hosts: bool,
    /// The further resources of a local pool's machine, if it has any: the most that a profile claims of each.
    pub(crate) machine: Option<Resources>,
}

/// What a running pool cannot change.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Startup {
    pub(crate) application: ApplicationOptions,
    pub(crate) route: Route,
    /// The size of the master's container. Under any provider, the bounds on the master's records follow its memory.
    pub(crate) master: Resources,
    pub(crate) bind: Option<String>,
    pub(crate) ports: RangeInclusive<u16>,
    pub(crate) staging_dir: Option<StagingDir>,
    pub(crate) local_hosts: Vec<(Host, Rack)>,
    pub(crate) security: Security,
    pub(crate) kubernetes: Kubernetes,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StagingDir {
    Url(Url),
    /// A path on the default file system.
    Path(String),
}

/// The settings of security. The files that they name are on the machine where the pool is started.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Security {
    /// A keytab's path and its principal.
    pub(crate) keytab: Option<(String, String)>,
    /// If this is not set, the pool has TLS on a Kerberized cluster.
    pub(crate) tls: Option<bool>,
    /// The paths of a certificate and of its key.
    pub(crate) certificate: Option<(String, String)>,
}

/// Settings with all that can be said about them. They mean nothing while there are errors.
pub(crate) struct Checked {
    pub(crate) settings: Settings,
    pub(crate) errors: Vec<Finding>,
    pub(crate) warnings: Vec<Finding>,
    /// The value in force for each known key that is not set.
    pub(crate) defaults: BTreeMap<String, String>,
}

/// The errors in a configuration, which are shown one to a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))]
pub(crate) struct Invalid(Vec<Finding>);

impl Settings {
    pub(crate) fn read(conf: &Configuration, provider: ProviderKind) -> Result<Self, Invalid> {
        Self::check(conf, provider).accept().map(|(settings, _)| settings)
    }

    pub(crate) fn check(conf: &Configuration, provider: ProviderKind) -> Checked {
        let mut reader = Reader::new(conf);
        let startup = Startup {
            application: application(&mut reader),
            route: reader.or(ROUTE_KEY, Route::Auto),
            master: Resources::new(
                reader.within(MASTER_MEMORY_KEY, 1024_u32, 128, 1 << 20).into(),
                reader.within("mitten.master.vcores", 1_u32, 1, 4096).into(),
            ),
            bind: reader.get("mitten.master.bind"),
            ports: reader.get("mitten.master.port").unwrap_or(0..=0),
            staging_dir: reader.get("mitten.staging.dir"),
            local_hosts: reader.get("mitten.local.hosts").unwrap_or_default(),
            security: security(&mut reader),
            kubernetes: Kubernetes::read(&mut reader, provider),
        };
        let profiles = profiles::read(&mut reader, provider, startup.local_hosts.len());
        let preemption_wait = reader.or("mitten.scheduler.preemption.wait", Duration::from_secs(15));
        let locality_wait = reader.get("mitten.scheduler.locality-wait");
        let shared =
            profiles.iter().filter(|profile| profile.is_on_one_machine).map(|profile| profile.size.only_others());
        let policy = Policy {
            machine: shared.reduce(Resources::max).filter(|machine| *machine != Resources::ZERO),
            queues: QueueTree::read(&mut reader, profiles[0].maximum_size()),
            profiles,
            idle_timeout: reader.or("mitten.pool.idle-timeout", Duration::from_secs(300)),
            locality_wait: locality_wait.unwrap_or(Duration::from_secs(1)),
            longest_locality_wait: locality_wait.unwrap_or(Duration::from_secs(3)),
            preemption_wait: reader.or("mitten.scheduler.preemption.enabled", false).then_some(preemption_wait),
            max_priority: reader.or(sources::MAX_PRIORITY_KEY, 100),
            chooses_hosts: provider != ProviderKind::Rest,
        };
        let settings = Self {
            history_retention: reader.or("mitten.history.retention", Duration::from_secs(7 * 24 * 3600)),
            master_timeout: master_timeout(&mut reader),
            cache_bytes: u64::from(reader.within("mitten.worker.cache-mb", 10_240, 1, u32::MAX)) << 20,
            follow_job_priority: reader.or("mitten.yarn.follow-job-priority", false),
            policy,
            startup,
        };
        lint::keys_of_other_providers(&mut reader, provider);
        lint::unread_keys(&mut reader, &settings.policy.queues);
        reader.finish(settings)
    }
}

impl Startup {
    pub(crate) fn master_bytes(&self) -> usize {
        (self.master.memory_mb as usize) << 20
    }
}

impl Policy {
    /// A profile that has been removed does not count.
    pub(crate) fn has_profile(&self, name: &str) -> bool {
        self.profiles.iter().any(|profile| profile.name == name && !profile.is_removed)
    }

    /// Every queue, with its capacities in the default profile.
    pub(crate) fn queue_summaries(&self) -> Vec<QueueSummary> {
        self.queues.summaries(self.profiles[0].maximum_size())
    }
}

impl Checked {
    /// The settings and the warnings, unless there are errors.
    pub(crate) fn accept(self) -> Result<(Settings, Vec<Finding>), Invalid> {
        if self.errors.is_empty() { Ok((self.settings, self.warnings)) } else { Err(Invalid(self.errors)) }
    }
}

/// Only the staging folder, the route to YARN and the login: all that is needed to find a pool.
pub(crate) fn way_in(conf: &Configuration) -> Result<(Option<StagingDir>, Route, Security), Invalid> {
    let mut reader = Reader::new(conf);
    let found = (reader.get("mitten.staging.dir"), reader.or(ROUTE_KEY, Route::Auto), security(&mut reader));
    if reader.errors.is_empty() { Ok(found) } else { Err(Invalid(reader.errors)) }
}

/// Where a pool on Kubernetes is to be found. `None` if no key speaks of Kubernetes.
pub(crate) fn kubernetes_target(conf: &Configuration) -> Result<Option<Target>, Invalid> {
    let mut reader = Reader::new(conf);
    let target = names_kubernetes(conf).then(|| Target::read(&mut reader));
    if reader.errors.is_empty() { Ok(target) } else { Err(Invalid(reader.errors)) }
}

pub(crate) fn names_kubernetes(conf: &Configuration) -> bool {
    conf.keys().any(|key| key.starts_with(kubernetes::PREFIX))
}

fn security(reader: &mut Reader<'_>) -> Security {
    const TLS: &str = "mitten.security.tls";
    let mut pair = |one: &str, other: &str| {
        let values = (reader.get::<String>(one), reader.get::<String>(other));
        if values.0.is_some() != values.1.is_some() {
            let (set, unset) = if values.0.is_some() { (one, other) } else { (other, one) };
            reader.error(set, format!("{set} is set, so {unset} must be too"));
        }
        values.0.zip(values.1)
    };
    let keytab = pair("mitten.security.keytab", "mitten.security.principal");
    let certificate = pair("mitten.security.tls.certificate", "mitten.security.tls.key");
    Security { keytab, tls: reader.get(TLS).or(certificate.as_ref().map(|_| true)), certificate }
}

fn master_timeout(reader: &mut Reader<'_>) -> Duration {
    const KEY: &str = "mitten.worker.master-timeout";
    let timeout = reader.or(KEY, Duration::from_secs(120));
    if timeout < Duration::from_secs(1) {
        reader.error(KEY, format!("{KEY} must be at least 1s"));
    }
    timeout
}

fn application(reader: &mut Reader<'_>) -> ApplicationOptions {
    ApplicationOptions {
        queue: reader.get("mitten.yarn.queue"),
        priority: reader.get("mitten.yarn.priority"),
        tags: reader.get("mitten.yarn.tags").unwrap_or_default(),
        max_attempts: reader.get("mitten.yarn.max-attempts"),
        attempt_failures_validity_interval: reader
            .get("mitten.yarn.attempt-failures-validity-interval")
            .map(|Millis(span)| span),
        am_node_label: reader.get("mitten.yarn.am-node-label"),
        rolled_log_include_pattern: reader.get("mitten.yarn.rolled-log-include-pattern"),
        rolled_log_exclude_pattern: reader.get("mitten.yarn.rolled-log-exclude-pattern"),
    }
}

impl Setting for RangeInclusive<u16> {
    const EXPECTED: &str = "a port, or a range such as 9000-9010";

    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
    }
}

impl Setting for StagingDir {
    const EXPECTED: &str = "an absolute path, or a URL that starts with hdfs://, viewfs://, webhdfs://, swebhdfs://, \
        s3://, s3a:// or file:/// and has %23 and %3F for # and ?";

    fn parse(text: &str) -> Option<Self> {
        if Spelling::of(text).scheme.is_empty() {
            return text.starts_with('/').then(|| Self::Path(text.into()));
        }
        let url = Url::parse(text).ok().filter(|url| match url.scheme() {
            _ if text.contains(['#', '?', '\t']) || Spelling::of(text).is_relative() => false,
            "file" => url.to_file_path().is_ok(),
            "s3" | "s3a" => url.has_host() && url.username().is_empty(),
            scheme => ["hdfs", "viewfs", "webhdfs", "swebhdfs"].contains(&scheme),
        });
        url.map(Self::Url)
    }
}

impl Setting for Route {
    const EXPECTED: &str = "auto, rest or rpc";

    fn parse(text: &str) -> Option<Self> {
        [Self::Auto, Self::Rest, Self::Rpc].into_iter().find(|route| route.show() == Some(text.to_lowercase()))
    }

    fn show(&self) -> Option<String> {
        Some(format!("{self:?}").to_lowercase())
    }
}

impl Setting for Vec<(Host, Rack)> {
    const EXPECTED: &str = "a list of hosts with their racks, such as n1:/r1,n2:/r2";

    fn parse(text: &str) -> Option<Self> {
        let entry = |entry: &String| match entry.split_once(':') {
            Some(("", _) | (_, "")) => None,
            Some((host, rack)) => Some((Host::new(host), Rack::new(rack))),
            None => Some((Host::new(entry), Rack::default())),
        };
        value::list(text).iter().map(entry).collect()
    }
}
