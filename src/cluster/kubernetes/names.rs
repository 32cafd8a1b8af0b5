//! What a pool's objects are called, and how they are labelled.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::model::WorkerId;

pub(super) const POOL_LABEL: &str = "mitten/pool";
pub(super) const ROLE_LABEL: &str = "mitten/role";
/// On a worker's Pod, this label has the epoch of the master that made it.
pub(super) const EPOCH_LABEL: &str = "mitten/epoch";
/// This annotation has the pool's name as the user wrote it, which a label may not be able to hold.
pub(super) const NAME_ANNOTATION: &str = "mitten/pool";
pub(super) const MASTER: &str = "master";
pub(super) const WORKER: &str = "worker";
/// A stem of this length still fits the 63 characters of a host's name, with a prefix, a hash and a worker's id.
const MAX_STEM: usize = 30;

#[derive(Clone)]
pub(super) struct Names {
    pub(super) pool: String,
    /// The name of each object of which the pool has only one.
    pub(super) object: String,
    label: String,
}

impl Names {
    pub(super) fn of(pool: &str) -> Self {
        let plain = pool.to_lowercase().replace(['_', '.'], "-");
        let stem = plain[..plain.len().min(MAX_STEM)].trim_matches('-');
        let object = match stem == pool {
            true => format!("mitten-{pool}"),
            false => format!("mitten-{stem}-{}", hex::encode(&Sha256::digest(pool)[..4])),
        };
        let is_label = pool.len() < 64 && pool.trim_matches(['-', '_', '.']) == pool;
        Self { pool: pool.into(), label: if is_label { pool.into() } else { object.clone() }, object }
    }

    /// The name for an object that is in no namespace.
    pub(super) fn in_cluster(&self, namespace: &str) -> String {
        format!("{}.{namespace}", self.object)
    }

    pub(super) fn of_worker(&self, worker: WorkerId) -> String {
        format!("{}-{:x}", self.object, worker.0)
    }

    pub(super) fn labels(&self, role: &str) -> Value {
        json!({POOL_LABEL: self.label, ROLE_LABEL: role})
    }

    /// The selector for the objects of one role, or of both roles.
    pub(super) fn selector(&self, role: Option<&str>) -> String {
        format!("{POOL_LABEL}={}{}", self.label, role.map(|role| format!(",{ROLE_LABEL}={role}")).unwrap_or_default())
    }

    /// What the pool has in the place of a YARN application's id.
    pub(super) fn application_id(&self, namespace: &str) -> String {
        format!("{namespace}/{}", self.object)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_pool_gets_a_name_of_its_own_that_kubernetes_takes() {
        let pools = ["a-b", "a_b", "A.b", "a-b-", "_", &"x".repeat(63), &"x".repeat(64)].map(Names::of);
        assert_eq!((&*pools[0].object, &*pools[2].label), ("mitten-a-b", "A.b"));
        assert_eq!(BTreeSet::from_iter(pools.iter().map(|names| &names.object)).len(), pools.len());
        let host = regex_lite::Regex::new("^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$").unwrap();
        let label = regex_lite::Regex::new("^(?i)[a-z0-9]([-_.a-z0-9]{0,61}[a-z0-9])?$").unwrap();
        for names in pools {
            assert!(host.is_match(&names.object) && host.is_match(&names.of_worker(WorkerId(u64::MAX >> 1))));
            assert!(label.is_match(&names.label), "{}", names.label);
        }
    }
}
