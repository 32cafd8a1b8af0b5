//! How the pool's delegation tokens stand, for those who must act before they end.

use std::time::Duration;

use crate::hadoop::login::delegation::Delegation;
use crate::hadoop::login::keyring::KEYRING;
use crate::model::{DelegationView, Time};

/// `pool renew` gets tokens that last a day on a stock cluster, so it could do nothing about an earlier warning.
const LONGEST_NOTICE: Duration = Duration::from_secs(24 * 3600);

/// What `pool renew` sends.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Renewal {
    pub(crate) tokens: Vec<Delegation>,
}

impl Renewal {
    pub(crate) fn apply(self) {
        KEYRING.send_modify(|keyring| keyring.offer(self.tokens));
    }
}

/// Returns `None` if the pool has no delegation tokens. The view has a warning in the last third of their life.
pub(super) fn status() -> Option<DelegationView> {
    let keyring = KEYRING.borrow();
    let first = keyring.first_to_expire()?;
    let (issued_at, expires_at) = (Time::from_millis(first.issued_ms), Time::from_millis(first.expires_ms));
    let left = expires_at.since(Time::now());
    let warning = (left <= (expires_at.since(issued_at) / 3).min(LONGEST_NOTICE)).then(|| {
        let when = match left.as_secs() {
            0 => "have expired".into(),
            seconds => format!("expire in {}", humantime::format_duration(Duration::from_secs(seconds))),
        };
        let advice = keyring.trouble.as_deref().unwrap_or("run `kinit` and `mitten pool renew`");
        format!("the pool's delegation tokens {when}, and it can use HDFS only with them: {advice}")
    });
    Some(DelegationView { expires_at, warning })
}
