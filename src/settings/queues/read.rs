//! Reading each queue's keys, with what it inherits from its parent or from the global keys.

use std::collections::BTreeMap;
use std::time::Duration;

use super::access::{Acl, PriorityAcl};
use super::capacity::{Capacity, Share, whole};
use super::{ACL_SWITCH_KEY, Ordering, PREFIX, Queue, QueueId, QueueTree, ROOT, UserLimits};
use crate::model::{BackoffSettings, QueueState, Resources};
use crate::settings::reader::{Millis, Reader, Setting};

const MAX_QUEUES: usize = 10_000;
const MAX_DEPTH: usize = 32;

/// What a queue gets for the keys that it does not set.
#[derive(Clone)]
struct Inherited {
    state: QueueState,
    child_ordering: Ordering,
    max_parallel_jobs: Option<u32>,
    max_task_size: Resources,
    users: UserLimits,
    /// In seconds; 0 or less is unlimited.
    max_lifetime: i64,
    default_lifetime: Option<i64>,
    preemptable: bool,
    leaders_share: f64,
    backoff: BackoffSettings,
    parents_set_backoff: bool,
}

impl QueueTree {
    /// `size` is the default profile's maximum, against which absolute capacities are measured.
    pub(in crate::settings) fn read(reader: &mut Reader<'_>, size: Resources) -> Self {
        let usual_backoff = BackoffSettings { enabled: false, interval_ms: 3000, missed_threshold: 3 };
        let usual_users = UserLimits { minimum_share: 1.0, factor: None, weights: BTreeMap::new() };
        let global = Inherited {
            state: QueueState::Running,
            child_ordering: Ordering::Utilization,
            max_parallel_jobs: reader.get(&format!("{PREFIX}max-parallel-apps")),
            max_task_size: Resources::UNLIMITED,
            users: user_limits(reader, PREFIX, usual_users),
            max_lifetime: -1,
            default_lifetime: None,
            preemptable: true,
            leaders_share: reader.within(&format!("{PREFIX}maximum-am-resource-percent"), 0.5, 0.0, 1.0),
            backoff: backoff(reader, PREFIX, usual_backoff),
            parents_set_backoff: reader.or("mitten.scheduler.app-backoff.inherit-from-parent", false),
        };
        let mut tree = Self { enforce_acls: reader.or(ACL_SWITCH_KEY, true), ..Self::default() };
        tree.add(reader, "root".into(), None, 100.0, global);
        let shares = tree.shares(size);
        // A value that did not parse would only be reported again, as a wrong sum.
        if reader.errors.is_empty() {
            tree.check_capacities(reader, &shares);
        }
        tree.read_job_limits(reader, &shares);
        tree.read_mappings(reader);
        tree
    }

    fn add(
        &mut self,
        reader: &mut Reader<'_>,
        path: String,
        parent: Option<QueueId>,
        percent: f64,
        mut inherited: Inherited,
    ) {
        let prefix = format!("{PREFIX}{path}.");
        let key = |name: &str| format!("{prefix}{name}");
        let names = self.child_names(reader, &path);
        // The queue that a pool gets when it declares none needs no capacity either.
        let child_percent = if reader.conf.get_trimmed(&key("queues")) == Ok(None) { 100.0 } else { 0.0 };
        let is_leaf = names.is_empty();
        let is_switched_on = |name| reader.conf.get_boolean(&key(name)) == Ok(Some(true));
        let stands_for_children = is_leaf
            && ["auto-create-child-queue.enabled", "auto-queue-creation-v2.enabled"].into_iter().any(is_switched_on);
        inherited.read(reader, &path, is_leaf);
        let root_acl = if parent.is_none() { "*" } else { " " };
        let id = self.queues.len();
        self.by_path.insert(path.clone(), id);
        self.queues.push(Queue {
            parent,
            children: Vec::new(),
            stands_for_children,
            state: inherited.state,
            ordering: if is_leaf {
                job_ordering(reader, &prefix, stands_for_children)
            } else {
                inherited.child_ordering
            },
            priority: reader.or(&key("priority"), 0),
            max_jobs: u32::MAX,
            max_parallel_jobs: reader.get(&key("max-parallel-apps")).or(inherited.max_parallel_jobs),
            max_task_size: inherited.max_task_size,
            users: inherited.users.clone(),
            lifetime: inherited.lifetime(),
            preemptable: inherited.preemptable,
            leaders_share: inherited.leaders_share,
            backoff: inherited.backoff,
            default_priority: if is_leaf { reader.or(&key("default-application-priority"), 0) } else { 0 },
            capacity: Capacity::read(reader, &path, percent),
            acls: ["acl_submit_applications", "acl_administer_queue"]
                .map(|name| Acl::read(reader, &key(name), root_acl)),
            has_named_admins: reader.conf.origin(&key("acl_administer_queue")).is_some(),
            priority_acls: if is_leaf {
                PriorityAcl::read_all(reader, &key("acl_application_max_priority"))
            } else {
                Vec::new()
            },
            path,
        });
        for name in names {
            let child = self.queues.len();
            self.queues[id].children.push(child);
            self.add(reader, format!("{}.{name}", self[id].path), Some(id), child_percent, inherited.clone());
        }
    }

    fn child_names(&self, reader: &mut Reader<'_>, path: &str) -> Vec<String> {
        let key = format!("{PREFIX}{path}.queues");
        let names = reader.or(&key, Vec::from_iter((path == "root").then(|| "default".to_owned())));
        let too_many = !names.is_empty()
            && (self.queues.len() + names.len() > MAX_QUEUES || path.matches('.').count() >= MAX_DEPTH);
        let problem = if too_many {
            format!("a pool has at most {MAX_QUEUES} queues, {MAX_DEPTH} deep")
        } else if names.is_empty() && path == "root" {
            "root needs at least one queue".into()
        } else if let Some(name) =
            names.iter().find(|name| name.contains(|letter: char| letter == '.' || letter.is_whitespace()))
        {
            format!("{name:?} cannot name a queue: separate names with commas, and use no dots")
        } else if let Some((_, name)) = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
            format!("{name} is listed twice")
        } else {
            return names;
        };
        reader.error(&key, format!("{key}: {problem}"));
        Vec::new()
    }

    fn read_job_limits(&mut self, reader: &mut Reader<'_>, shares: &[Share]) {
        let system = reader.or(&format!("{PREFIX}maximum-applications"), 10_000_u32);
        let per_queue = reader.or(&format!("{PREFIX}global-queue-max-application"), -1_i32);
        self.queues[ROOT].max_jobs = system;
        for (queue, share) in self.queues.iter_mut().zip(shares).filter(|(queue, _)| queue.is_leaf()) {
            let derived = match u32::try_from(per_queue) {
                Ok(limit @ 1..) => limit.min(system),
                _ => whole(f64::from(system) * share.guarantee.memory) as u32,
            };
            let key = format!("{PREFIX}{}.maximum-applications", queue.path);
            queue.max_jobs = reader.or(&key, i64::from(derived)).try_into().unwrap_or(derived);
            if derived == 0 && queue.max_jobs == 0 && reader.errors.is_empty() {
                let message = format!("{} has so little capacity that it admits no job: set {key}", queue.path);
                reader.warn(&format!("{PREFIX}{}.capacity", queue.path), message);
            }
        }
        let (prefix, suffix) = (format!("{PREFIX}user."), ".max-parallel-apps");
        let users = reader.names_between(&prefix, suffix);
        let named =
            users.into_iter().filter_map(|user| Some((user.clone(), reader.get(&format!("{prefix}{user}{suffix}"))?)));
        self.user_parallel_limits = (named.collect(), reader.get(&format!("{prefix}max-parallel-apps")));
    }
}

impl Inherited {
    /// Overrides the inherited values with a queue's own keys.
    fn read(&mut self, reader: &mut Reader<'_>, path: &str, is_leaf: bool) {
        let prefix = format!("{PREFIX}{path}.");
        let key = |name: &str| format!("{prefix}{name}");

        let state = reader.or(&key("state"), self.state);
        if (self.state, state) == (QueueState::Stopped, QueueState::Running) {
            reader.error(&key("state"), format!("{path} cannot be RUNNING, since its parent is STOPPED"));
        }
        self.state = state;
        self.preemptable = !reader.or(&key("disable_preemption"), !self.preemptable);
        self.leaders_share = reader.within(&key("maximum-am-resource-percent"), self.leaders_share, 0.0, 1.0);

        let mut largest = |name, inherited: u64| {
            reader.get::<i64>(&key(name)).and_then(|most| most.try_into().ok()).unwrap_or(inherited)
        };
        let Resources { memory_mb, vcores, .. } = self.max_task_size;
        let (memory_mb, vcores) =
            (largest("maximum-allocation-mb", memory_mb), largest("maximum-allocation-vcores", vcores));
        let separate = Resources { memory_mb, vcores, ..self.max_task_size };
        self.max_task_size = reader.get(&key("maximum-allocation")).unwrap_or(separate);

        let mut seconds = |name| Some(reader.or(&key(name), -1_i64)).filter(|seconds| *seconds >= 0);
        self.max_lifetime = seconds("maximum-application-lifetime").unwrap_or(self.max_lifetime);
        let default_lifetime = seconds("default-application-lifetime");
        if let Some(default) = default_lifetime.filter(|default| (1..*default).contains(&self.max_lifetime)) {
            let message =
                format!("the default lifetime in {path}, {default} s, is above its maximum, {} s", self.max_lifetime);
            reader.error(&key("default-application-lifetime"), message);
        }
        self.default_lifetime = default_lifetime.or(self.default_lifetime);

        if is_leaf || self.parents_set_backoff {
            self.backoff = backoff(reader, &prefix, self.backoff);
        }
        if is_leaf {
            self.users = user_limits(reader, &prefix, self.users.clone());
        } else {
            self.child_ordering = child_ordering(reader, &key("ordering-policy"), self.child_ordering);
        }
        for user in reader.names_between(&key("user-settings."), ".weight") {
            let most = if is_leaf { 1.0 / self.users.minimum_share } else { f64::INFINITY };
            let weight = reader.within(&key(&format!("user-settings.{user}.weight")), 1.0, 0.0, most);
            self.users.weights.insert(user, weight);
        }
    }

    /// A job cannot ask for a lifetime, so it gets the default, or failing that the maximum.
    fn lifetime(&self) -> Option<Duration> {
        let limits = [self.default_lifetime.unwrap_or(0), self.max_lifetime];
        let seconds = limits.into_iter().filter(|seconds| *seconds > 0).min()?;
        u32::try_from(seconds).ok().map(|seconds| Duration::from_secs(seconds.into()))
    }
}

fn user_limits(reader: &mut Reader<'_>, prefix: &str, default: UserLimits) -> UserLimits {
    let percent =
        reader.within(&format!("{prefix}minimum-user-limit-percent"), default.minimum_share * 100.0, 0.0, 100.0);
    let key = format!("{prefix}user-limit-factor");
    let factor = reader.or(&key, default.factor.unwrap_or(-1.0));
    if factor < 0.0 && factor != -1.0 {
        reader.error(&key, format!("{key} is {factor}, but must be 0 or more, or -1 for no limit"));
    }
    UserLimits { minimum_share: percent / 100.0, factor: (factor >= 0.0).then_some(factor), ..default }
}

fn backoff(reader: &mut Reader<'_>, prefix: &str, default: BackoffSettings) -> BackoffSettings {
    let key = |name| format!("{prefix}app-backoff.{name}");
    let enabled = reader.or(&key("enabled"), default.enabled);
    let Millis(interval) = reader.or(&key("interval-ms"), Millis(Duration::from_millis(default.interval_ms)));
    let settings = BackoffSettings {
        enabled,
        interval_ms: interval.as_millis() as u64,
        missed_threshold: reader.or(&key("missed-threshold"), default.missed_threshold),
    };
    for (name, number) in
        [("interval-ms", settings.interval_ms), ("missed-threshold", settings.missed_threshold.into())]
    {
        let culprit = [key(name), key("enabled")].into_iter().find(|key| reader.conf.origin(key).is_some());
        if let Some(culprit) = culprit.filter(|_| enabled && number == 0) {
            reader.error(&culprit, format!("{} comes to 0, but must be above 0 where backoff is enabled", key(name)));
        }
    }
    settings
}

/// Children that Hadoop would create share their parent evenly, which here is the `fair` order.
fn job_ordering(reader: &mut Reader<'_>, prefix: &str, stands_for_children: bool) -> Ordering {
    let key = format!("{prefix}ordering-policy");
    let size_based_weight = reader.or(&format!("{key}.fair.enable-size-based-weight"), false);
    let name = reader.or(&key, "fifo".to_owned());
    match name.strip_prefix("org.apache.hadoop.yarn.server.resourcemanager.scheduler.policy.").unwrap_or(&name) {
        "fair" | "FairOrderingPolicy" => return Ordering::Fair { size_based_weight },
        "utilization" | "priority-utilization" if stands_for_children => return Ordering::Fair { size_based_weight },
        "fifo" | "FifoOrderingPolicy" | "fifo-with-partitions" | "fifo-for-pending-apps" => {}
        _ => reader.error(&key, format!("{key} is {name:?}, but a leaf's policy is fifo or fair")),
    }
    Ordering::Fifo
}

fn child_ordering(reader: &mut Reader<'_>, key: &str, inherited: Ordering) -> Ordering {
    match reader.get::<String>(key).as_deref() {
        None => inherited,
        Some("utilization") => Ordering::Utilization,
        Some("priority-utilization") => Ordering::PriorityUtilization,
        Some(other) => {
            reader.error(
                key,
                format!("{key} is {other:?}, but a parent's policy is utilization or priority-utilization"),
            );
            inherited
        }
    }
}

impl Setting for QueueState {
    const EXPECTED: &str = "RUNNING or STOPPED";

    fn parse(text: &str) -> Option<Self> {
        [Self::Running, Self::Stopped].into_iter().find(|state| state.to_string().eq_ignore_ascii_case(text))
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }
}
