//! Which queue a user's jobs go to.

use super::{PREFIX, QueueId, QueueTree};
use crate::model::Member;
use crate::settings::reader::Reader;

const USER: &str = "%user";
const PRIMARY_GROUP: &str = "%primary_group";
const SECONDARY_GROUP: &str = "%secondary_group";

/// One `u:USER:QUEUE` or `g:GROUP:QUEUE` of `queue-mappings`.
#[derive(Clone, Debug)]
pub(super) struct Mapping {
    is_for_group: bool,
    name: String,
    target: String,
}

impl Mapping {
    /// The name of the queue. `None` if the mapping is not for this user, or needs a group that they lack.
    fn target_for(&self, user: Member<'_>, tree: &QueueTree) -> Option<String> {
        let applies =
            if self.is_for_group { user.groups.contains(&self.name) } else { [USER, user.name].contains(&&*self.name) };
        let has_queue = |group: &&String| tree.ids().any(|id| tree[id].path.rsplit('.').next() == Some(group));
        let fill = |part| match part {
            USER => Some(user.name),
            PRIMARY_GROUP => user.groups.first().map(String::as_str),
            SECONDARY_GROUP => user.groups.iter().skip(1).find(has_queue).map(String::as_str),
            part => Some(part),
        };
        let parts: Vec<_> = applies.then(|| self.target.split('.').map(fill).collect::<Option<_>>())??;
        Some(parts.join(".").replace(USER, user.name))
    }
}

impl QueueTree {
    pub(super) fn read_mappings(&mut self, reader: &mut Reader<'_>) {
        self.mappings_override = reader.or(&format!("{PREFIX}queue-mappings-override.enable"), false);
        let key = format!("{PREFIX}queue-mappings");
        for entry in reader.get::<Vec<String>>(&key).unwrap_or_default() {
            let (is_for_group, name, target) = match Vec::from_iter(entry.split(':').map(str::trim))[..] {
                [kind @ ("u" | "g"), name, target] if !name.is_empty() && !target.is_empty() => {
                    (kind == "g", name, target)
                }
                _ => {
                    reader.error(&key, format!("the mapping {entry:?} is not u:USER:QUEUE or g:GROUP:QUEUE"));
                    continue;
                }
            };
            match self.find_leaf(target) {
                Ok(_) => {}
                Err(_) if [USER, PRIMARY_GROUP, SECONDARY_GROUP].iter().any(|variable| target.contains(variable)) => {
                    let fate = "a user with no such queue gets the queue default, since none is created";
                    reader.warn(&key, format!("under the mapping {entry}, {fate}"));
                }
                // Sites copy the cluster's own file, whose groups may lead to queues that the pool lacks.
                Err(problem) if is_for_group => {
                    reader.warn(&key, format!("the mapping {entry} is ignored: {problem}"));
                    continue;
                }
                Err(problem) => reader.error(&key, format!("the mapping {entry} is wrong: {problem}")),
            }
            self.mappings.push(Mapping { is_for_group, name: name.into(), target: target.into() });
        }
    }

    /// The leaf for a user's job: by the first mapping that matches, unless a queue was asked for.
    pub(crate) fn route(&self, user: Member<'_>, requested: Option<&str>) -> Result<QueueId, String> {
        let requested = requested.map(str::trim).filter(|name| !name.is_empty()).unwrap_or("default");
        let may_map = requested == "default" || self.mappings_override;
        match self.mappings.iter().filter(|_| may_map).find_map(|mapping| mapping.target_for(user, self)) {
            Some(target) => self.find_leaf(&target).or_else(|_| self.find_leaf("default")),
            None => self.find_leaf(requested),
        }
    }
}
