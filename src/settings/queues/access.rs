//! Who may submit where and at what priority.

use super::{QueueId, QueueTree};
use crate::hadoop::conf::value;
use crate::model::Member;
use crate::settings::reader::Reader;

#[derive(Clone, Debug)]
pub(super) enum Acl {
    Everyone,
    Named { users: Vec<String>, groups: Vec<String> },
}

impl Acl {
    /// An ACL is a list of users, then a space, then a list of groups. A single space means nobody.
    pub(super) fn read(reader: &mut Reader<'_>, key: &str, default: &str) -> Self {
        let text = reader.untrimmed(key).unwrap_or_else(|| default.to_owned());
        let (users, groups) = text.split_once(' ').unwrap_or((&text, ""));
        if users.trim() == "*" || groups.trim() == "*" {
            return Self::Everyone;
        }
        let groups = value::list(groups);
        if users.ends_with(',') && !groups.is_empty() {
            let groups = groups.join(", ");
            reader
                .warn(key, format!("{key} names groups after its first space ({groups}): remove it if they are users"));
        }
        Self::Named { users: value::list(users), groups }
    }

    fn admits(&self, user: Member<'_>) -> bool {
        match self {
            Self::Everyone => true,
            Self::Named { users, groups } => {
                users.iter().any(|listed| listed == user.name) || groups.iter().any(|it| user.groups.contains(it))
            }
        }
    }
}

/// One `[user=a,b group=c max_priority=5 default_priority=2]` of `acl_application_max_priority`.
#[derive(Clone, Debug)]
pub(super) struct PriorityAcl {
    users: Acl,
    maximum: i32,
    default: Option<i32>,
}

impl PriorityAcl {
    pub(super) fn read_all(reader: &mut Reader<'_>, key: &str) -> Vec<Self> {
        let Some(text) = reader.get::<String>(key).filter(|text| text != "*") else { return Vec::new() };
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
        let (mut users, mut groups, mut maximum, mut default) = (Vec::new(), Vec::new(), None, None);
        for field in entry.split_whitespace() {
            match field.split_once('=')? {
                ("user", names) => users = value::list(names),
                ("group", names) => groups = value::list(names),
                ("max_priority", number) => maximum = Some(number.parse().ok()?),
                ("default_priority", number) => default = Some(number.parse().ok()?),
                _ => return None,
            }
        }
        let users = if users == ["*"] || groups == ["*"] { Acl::Everyone } else { Acl::Named { users, groups } };
        Some(Self { users, maximum: maximum?, default })
    }
}

impl QueueTree {
    /// Rights on an ancestor count too.
    pub(crate) fn may_submit(&self, user: Member<'_>, leaf: QueueId) -> bool {
        !self.enforce_acls || self.lineage(leaf).flat_map(|id| &self[id].acls).any(|acl| acl.admits(user))
    }

    /// For a queue that no longer exists, the root's admins count.
    pub(crate) fn is_admin(&self, user: Member<'_>, path: &str) -> bool {
        let mut lineage = self.lineage(self.find_path(path).unwrap_or(super::ROOT)).map(|id| &self[id]);
        self.enforce_acls && lineage.any(|queue| queue.has_named_admins && queue.acls[1].admits(user))
    }

    pub(crate) fn default_priority(&self, user: Member<'_>, leaf: QueueId) -> i32 {
        self.priority_acl(user, leaf).and_then(|acl| acl.default).unwrap_or(self[leaf].default_priority)
    }

    pub(crate) fn may_use_priority(&self, user: Member<'_>, leaf: QueueId, priority: i32) -> bool {
        let unrestricted = !self.enforce_acls || self[leaf].priority_acls.is_empty();
        unrestricted || self.priority_acl(user, leaf).is_some_and(|acl| priority <= acl.maximum)
    }

    fn priority_acl(&self, user: Member<'_>, leaf: QueueId) -> Option<&PriorityAcl> {
        let own = self[leaf].priority_acls.iter().filter(|acl| self.enforce_acls && acl.users.admits(user));
        own.max_by_key(|acl| acl.maximum)
    }
}
