//! Warnings about keys that are set but have no effect. Hadoop ignores such keys in silence.

use std::collections::BTreeSet;

use super::is_pool_key;
use super::queues::{PREFIX, QueueTree};
use super::reader::Reader;
use crate::model::ProviderKind;

/// Parts of the keys that Hadoop knows but that mean nothing in a pool, with the reason.
const NO_EFFECT: [(&[&str], &str); 9] = [
    (&["minimum-allocation", "increment-allocation"], "a task books exactly what it asks for"),
    (&["locality-delay", "rack-locality-"], "set mitten.scheduler.locality-wait instead"),
    (&["node-label"], "give a profile a node-label instead"),
    (
        &["auto-create-child-queue", "auto-queue-creation", "leaf-queue-template"],
        "no queue is created, and a parent with no declared children takes their jobs itself",
    ),
    (&["resource-calculator"], "every resource counts, always"),
    (&["per-node-heartbeat.", "schedule-asynchronously.", "multi-node-"], "it places tasks as soon as there is room"),
    (&["intra-queue-preemption"], "it preempts only between queues"),
    (&["scheduler.monitor.", "monitor.capacity.preemption."], "set mitten.scheduler.preemption.enabled instead"),
    (
        &[
            "workflow-priority-",
            "application.fail-fast",
            "reservable",
            "reservation",
            "mapping-rule-",
            "scheduler.maximum-allocation",
        ],
        "Mitten does not implement it",
    ),
];

pub(super) fn keys_of_other_providers(reader: &mut Reader<'_>, provider: ProviderKind) {
    const OF_A_MASTER: [&str; 4] =
        ["max-attempts", "attempt-failures-validity-interval", "am-node-label", "follow-job-priority"];
    for key in reader.conf.keys() {
        let is_for_a_master = key.strip_prefix("mitten.yarn.").is_some_and(|name| OF_A_MASTER.contains(&name));
        let is_for_a_profile = key.starts_with("mitten.profile.") && key.contains(".yarn.");
        match provider {
            ProviderKind::Rest if is_for_a_master => {
                reader.warn(key, format!("{key} has no effect with --provider rest"))
            }
            ProviderKind::Yarn if is_for_a_profile => {
                reader.warn(key, format!("{key} has an effect only with --provider rest"))
            }
            ProviderKind::Kubernetes if key.starts_with("mitten.") && key.ends_with(".node-label") => {
                reader.warn(key, format!("{key} has no effect on Kubernetes: give a Pod template a nodeSelector"))
            }
            ProviderKind::Kubernetes if key == "mitten.master.bind" => {
                reader.warn(key, format!("{key} has no effect on Kubernetes, where the master has its Pod to itself"))
            }
            _ => {}
        }
    }
}

pub(super) fn unread_keys(reader: &mut Reader<'_>, tree: &QueueTree) {
    let queue_keys: BTreeSet<&str> =
        reader.asked.iter().filter_map(|key| Some(split_queue_key(key, tree)?.1)).collect();
    let unread = reader.conf.keys().filter(|key| !reader.asked.contains(*key));
    let complaints: Vec<_> = unread
        .filter_map(|key| {
            let from_cluster = reader.conf.origin(key).is_some_and(super::sources::is_cluster_file);
            let complaint = (!from_cluster).then(|| complaint(key, tree, &reader.asked, &queue_keys))??;
            Some((key, format!("{key} {complaint}")))
        })
        .collect();
    for (key, message) in complaints {
        reader.warn(key, message);
    }
}

fn complaint(key: &str, tree: &QueueTree, known: &BTreeSet<String>, queue_keys: &BTreeSet<&str>) -> Option<String> {
    let in_queue = split_queue_key(key, tree);
    let name = in_queue.map_or(key, |(_, name)| name);
    let no_effect = NO_EFFECT.iter().find(|(parts, _)| parts.iter().any(|part| name.contains(part)));
    if let Some((_, reason)) = no_effect.filter(|_| key.starts_with("yarn.")) {
        return Some(format!("has no effect in a pool: {reason}"));
    }
    if let Some((path, name)) = in_queue {
        if queue_keys.contains(name) {
            return Some(match name {
                _ if name.starts_with("app-backoff.") => format!(
                    "is ignored: {path} is a parent, and mitten.scheduler.app-backoff.inherit-from-parent is not true"
                ),
                _ if tree.find_path(path).is_some_and(|queue| tree[queue].is_leaf()) => {
                    format!("is ignored on the leaf {path}")
                }
                _ if path == "root" && name.ends_with("capacity") => "is ignored: root is always 100%".into(),
                _ => format!("is ignored: {path} is a parent, and only leaves have this key"),
            });
        }
        let stray = name.match_indices('.').find(|(dot, _)| queue_keys.contains(&name[dot + 1..]));
        if let Some((dot, _)) = stray.filter(|_| !name.starts_with("app-")) {
            let guess = nearest(key, known).map(|guess| format!("; did you mean {guess}?")).unwrap_or_default();
            return Some(format!(
                "is ignored: the queue {path}.{} is not declared in {PREFIX}{path}.queues{guess}",
                &name[..dot]
            ));
        }
    }
    let in_full =
        [format!("{PREFIX}root.{}", key.trim_start_matches(PREFIX)), format!("{PREFIX}{key}"), format!("mitten.{key}")];
    match nearest(key, known).or_else(|| in_full.iter().find_map(|key| known.get(key)).map(String::as_str)) {
        Some(guess) => Some(format!("is not a known key; did you mean {guess}?")),
        None if key.starts_with("root.") => Some(format!("is not a known key; did you mean {PREFIX}{key}?")),
        // Any other key may be a variable for `${...}`, or tell how to reach the cluster.
        None => is_pool_key(key).then(|| "is not a known key, so it is ignored".into()),
    }
}

/// The deepest declared queue that a key names, and the rest of the key.
fn split_queue_key<'a>(key: &'a str, tree: &QueueTree) -> Option<(&'a str, &'a str)> {
    let rest = key.strip_prefix(PREFIX)?;
    rest.rmatch_indices('.')
        .map(|(dot, _)| (&rest[..dot], &rest[dot + 1..]))
        .find(|(path, _)| tree.find_path(path).is_some())
}

fn nearest<'a>(key: &str, known: &'a BTreeSet<String>) -> Option<&'a str> {
    const MAX_EDITS: usize = 3;
    let key = key.to_lowercase();
    let candidates = known.iter().filter(|candidate| candidate.len().abs_diff(key.len()) <= MAX_EDITS);
    let (edits, guess) =
        candidates.map(|candidate| (strsim::osa_distance(&key, &candidate.to_lowercase()), candidate)).min()?;
    (edits <= MAX_EDITS).then_some(guess)
}
