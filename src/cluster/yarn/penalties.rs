//! YARN's blacklist: the nodes that are drained, and for a while those on which workers have failed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::hadoop::proto::yarn::BlacklistChange;

const FIRST_PENALTY: Duration = Duration::from_secs(30);
const LAST_PENALTY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Penalties {
    /// By host: when its penalty ends, and how long that was.
    terms: BTreeMap<String, (Instant, Duration)>,
    /// These hosts are avoided until further notice.
    pub(super) drained: Vec<String>,
    /// What the ResourceManager has been told.
    listed: BTreeSet<String>,
}

impl Penalties {
    /// A host that fails again soon after its penalty gets twice as long. At most half of the
    /// cluster is avoided: a fault that is everywhere is not the nodes'.
    pub(super) fn add(&mut self, host: &str, cluster_size: usize, now: Instant) {
        self.terms.retain(|_, (until, _)| now < *until + LAST_PENALTY);
        if self.serving(now).count() < cluster_size / 2 && self.serving(now).all(|other| other != host) {
            let length = self.terms.get(host).map_or(FIRST_PENALTY, |(_, last)| LAST_PENALTY.min(*last * 2));
            tracing::warn!(%host, seconds = length.as_secs(), "avoiding a host");
            self.terms.insert(host.to_owned(), (now + length, length));
        }
    }

    pub(super) fn change(&self, now: Instant) -> BlacklistChange {
        let wanted: BTreeSet<_> = self.serving(now).chain(&self.drained).cloned().collect();
        BlacklistChange {
            additions: wanted.difference(&self.listed).cloned().collect(),
            removals: self.listed.difference(&wanted).cloned().collect(),
        }
    }

    pub(super) fn confirm(&mut self, change: &BlacklistChange) {
        self.listed.extend(change.additions.iter().cloned());
        self.listed.retain(|host| !change.removals.contains(host));
    }

    pub(super) fn listing(&self) -> Vec<String> {
        self.listed.iter().cloned().collect()
    }

    pub(super) fn set_listing(&mut self, hosts: Vec<String>) {
        self.listed = hosts.into_iter().collect();
    }

    fn serving(&self, now: Instant) -> impl Iterator<Item = &String> {
        self.terms.iter().filter(move |(_, (until, _))| now < *until).map(|(host, _)| host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tell(penalties: &mut Penalties, now: Instant) -> String {
        let change = penalties.change(now);
        penalties.confirm(&change);
        format!("+{} -{}", change.additions.join(","), change.removals.join(","))
    }

    #[test]
    fn a_penalty_expires_and_doubles_if_it_is_earned_again() {
        let (mut penalties, start) = (Penalties::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        penalties.add("n1", 3, at(0));
        assert_eq!([0, 29, 30].map(|seconds| tell(&mut penalties, at(seconds))), ["+n1 -", "+ -", "+ -n1"]);
        penalties.add("n1", 3, at(40));
        assert_eq!([40, 99, 100].map(|seconds| tell(&mut penalties, at(seconds))), ["+n1 -", "+ -", "+ -n1"]);
    }

    #[test]
    fn half_of_the_cluster_always_stays_open() {
        let (mut penalties, now) = (Penalties::default(), Instant::now());
        for host in ["n1", "n2", "n3", "n4", "n5"] {
            penalties.add(host, 5, now);
        }
        assert_eq!(tell(&mut penalties, now), "+n1,n2 -");
    }
}
