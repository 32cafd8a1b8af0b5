//! Who may submit where and at what priority, and which queue a user's jobs go to.
//!
//! A pool knows its users by name alone, so whatever names a group matches nobody.

use super::{PREFIX, QueueId, QueueTree};
use crate::hadoop::conf::value;
use crate::settings::reader::Reader;

#[derive(Clone, Debug)]
pub(super) enum Acl {
    Everyone,
    Users(Vec<String>),
}

impl Acl {
    /// Users, then a space, then groups. A single space is nobody.
    pub(super) fn read(reader: &mut Reader<'_>, key: &str, default: &str) -> Self {
        let text = reader.untrimmed(key).unwrap_or_else(|| default.to_owned());
        let (users, groups) = text.split_once(' ').unwrap_or((&text, ""));
        if users.trim() == "*" || groups.trim() == "*" {
            return Self::Everyone;
        }
        let groups = value::list(groups);
        if !groups.is_empty() {
            let groups = groups.join(", ");
            reader
                .warn(key, format!("{key} names groups after its first space ({groups}), but a pool knows only users"));
        }
        Self::Users(value::list(users))
    }

    fn admits(&self, user: &str) -> bool {
        match self {
            Self::Everyone => true,
            Self::Users(users) => users.iter().any(|listed| listed == user),
        }
    }
}

/// One `[user=a,b max_priority=5 default_priority=2]` of `acl_application_max_priority`.
#[derive(Clone, Debug)]
pub(super) struct PriorityAcl {
    users: Acl,
    maximum: i32,
    default: Option<i32>,
}

impl PriorityAcl {
    pub(super) fn read_all(reader: &mut Reader<'_>, key: &str) -> Vec<Self> {
        let Some(text) = reader.get::<String>(key).filter(|text| text != "*") else { return Vec::new() };
        if text.contains("group=") {
            reader.warn(key, format!("{key} names groups, but a pool knows only users"));
        }
        let entries = text.split(['[', ']']).filter(|entry| !entry.trim().is_empty());
        entries.map(Self::parse).collect::<Option<_>>().unwrap_or_else(|| {
            reader.error(
                key,
                format!("{key} is {text:?}, which is not like [user=a,b max_priority=5 default_priority=2]"),
            );
            Vec::new()
        })
    }

    fn parse(entry: &str) -> Option<Self> {
        let (mut users, mut maximum, mut default) = (Acl::Users(Vec::new()), None, None);
        for field in entry.split_whitespace() {
            match field.split_once('=')? {
                ("user", "*") => users = Acl::Everyone,
                ("user", names) => users = Acl::Users(value::list(names)),
                ("group", _) => {}
                ("max_priority", number) => maximum = Some(number.parse().ok()?),
                ("default_priority", number) => default = Some(number.parse().ok()?),
                _ => return None,
            }
        }
        Some(Self { users, maximum: maximum?, default })
    }
}

/// One `u:USER:QUEUE` of `queue-mappings`.
#[derive(Clone, Debug)]
pub(super) struct Mapping {
    user: String,
    target: String,
}

impl QueueTree {
    pub(super) fn read_mappings(&mut self, reader: &mut Reader<'_>) {
        self.mappings_override = reader.or(&format!("{PREFIX}queue-mappings-override.enable"), false);
        let key = format!("{PREFIX}queue-mappings");
        for entry in reader.get::<Vec<String>>(&key).unwrap_or_default() {
            match entry.split(':').map(str::trim).collect::<Vec<_>>()[..] {
                ["u", user, target] if !user.is_empty() && !target.is_empty() && !target.contains("_group") => {
                    match self.find_leaf(target) {
                        Err(problem) if !target.contains("%user") => {
                            reader.error(&key, format!("the mapping {entry} is wrong: {problem}"))
                        }
                        found => {
                            if found.is_err() {
                                let fate = "a user with no such queue gets the queue default, since none is created";
                                reader.warn(&key, format!("under the mapping {entry}, {fate}"));
                            }
                            self.mappings.push(Mapping { user: user.into(), target: target.into() });
                        }
                    }
                }
                ["u" | "g", source, target] if !source.is_empty() && !target.is_empty() => {
                    reader.warn(
                        &key,
                        format!("the mapping {entry} is ignored: it needs groups, and a pool knows only users"),
                    );
                }
                _ => reader.error(&key, format!("the mapping {entry:?} is not u:USER:QUEUE or g:GROUP:QUEUE")),
            }
        }
    }

    /// The leaf for a user's job: by the first mapping that matches, unless a queue was asked for.
    pub(crate) fn route(&self, user: &str, requested: Option<&str>) -> Result<QueueId, String> {
        let requested = requested.map(str::trim).filter(|name| !name.is_empty()).unwrap_or("default");
        let may_map = requested == "default" || self.mappings_override;
        match self.mappings.iter().find(|mapping| mapping.user == user || mapping.user == "%user").filter(|_| may_map) {
            Some(mapping) => {
                self.find_leaf(&mapping.target.replace("%user", user)).or_else(|_| self.find_leaf("default"))
            }
            None => self.find_leaf(requested),
        }
    }

    /// Rights on an ancestor count too.
    pub(crate) fn may_submit(&self, user: &str, leaf: QueueId) -> bool {
        !self.enforce_acls || self.lineage(leaf).flat_map(|id| &self[id].acls).any(|acl| acl.admits(user))
    }

    /// Of a queue that is gone, the root's admins are.
    pub(crate) fn is_admin(&self, user: &str, path: &str) -> bool {
        let mut lineage = self.lineage(self.find_path(path).unwrap_or(super::ROOT)).map(|id| &self[id]);
        self.enforce_acls && lineage.any(|queue| queue.has_named_admins && queue.acls[1].admits(user))
    }

    pub(crate) fn default_priority(&self, user: &str, leaf: QueueId) -> i32 {
        self.priority_acl(user, leaf).and_then(|acl| acl.default).unwrap_or(self[leaf].default_priority)
    }

    pub(crate) fn may_use_priority(&self, user: &str, leaf: QueueId, priority: i32) -> bool {
        let unrestricted = !self.enforce_acls || self[leaf].priority_acls.is_empty();
        unrestricted || self.priority_acl(user, leaf).is_some_and(|acl| priority <= acl.maximum)
    }

    fn priority_acl(&self, user: &str, leaf: QueueId) -> Option<&PriorityAcl> {
        let own = self[leaf].priority_acls.iter().filter(|acl| self.enforce_acls && acl.users.admits(user));
        own.max_by_key(|acl| acl.maximum)
    }
}
