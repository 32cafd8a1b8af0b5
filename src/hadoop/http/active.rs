//! Which NameNodes have lately shown that they are active, by taking a write.
//!
//! An observer answers reads too, but from what it has heard so far, which may lack a whole job's output.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use url::Url;

/// An active NameNode must first become a standby, which refuses reads, and that and the next step take longer.
const TRUSTED_FOR: Duration = Duration::from_secs(2);

static SEEN_AT: Mutex<BTreeMap<Url, Instant>> = Mutex::new(BTreeMap::new());

pub(super) fn note(address: &Url) {
    seen_at().insert(address.clone(), Instant::now());
}

pub(super) fn is_trusted(address: &Url) -> bool {
    seen_at().get(address).is_some_and(|at| at.elapsed() < TRUSTED_FOR)
}

/// The position, among these addresses, of the daemon that was last seen to be active.
pub(super) fn last_among(addresses: &[Url]) -> Option<usize> {
    let seen_at = seen_at();
    addresses
        .iter()
        .enumerate()
        .filter_map(|(place, address)| Some((*seen_at.get(address)?, place)))
        .max()
        .map(|it| it.1)
}

fn seen_at() -> MutexGuard<'static, BTreeMap<Url, Instant>> {
    SEEN_AT.lock().unwrap_or_else(PoisonError::into_inner)
}
