//! Keeping a master supplied with delegation tokens for as long as it can log in itself.

use std::time::Duration;

use tokio::time::sleep;

use super::Site;
use crate::hadoop::http::HttpError;
use crate::hadoop::login::Caller;
use crate::hadoop::login::delegation::{Delegation, Renewer};
use crate::hadoop::login::issuers::Issuers;
use crate::hadoop::login::keyring::{KEYRING, Keyring};
use crate::model::Time;

const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);

struct Supplier {
    issuers: Issuers,
    caller: Caller,
    /// A task that has read one of these goes on using it, so each is renewed for as long as it can be.
    earlier: Vec<Delegation>,
}

/// Returns after a first try, and goes on in the background. Until one succeeds, the process logs in for each call.
pub(super) async fn keep_supplied(site: &Site, has_keytab: bool) {
    let Some(issuers) = site.kerberos.clone() else { return };
    let lent = if has_keytab { Vec::new() } else { issuers.lent().await };
    KEYRING.send_modify(|keyring| keyring.begin_with(lent));
    let mut supplier = Supplier { issuers, caller: site.caller.clone(), earlier: Vec::new() };
    let mut pause = supplier.try_once().await;
    tokio::spawn(async move {
        while !supplier.issuers.file_systems.is_empty() {
            sleep(pause.max(MIN_PAUSE)).await;
            pause = supplier.try_once().await;
        }
    });
}

impl Supplier {
    /// Makes one try, and returns how long to wait before the next.
    async fn try_once(&mut self) -> Duration {
        let outcome = self.replace().await;
        let expires_ms = KEYRING.borrow().first_to_expire().map_or(0, |token| token.expires_ms);
        let left = Time::from_millis(expires_ms).since(Time::now());
        let Err(error) = outcome else { return left / 2 };
        let cause = error.to_string();
        if KEYRING.send_if_modified(|keyring| keyring.trouble.replace(cause.clone()).as_ref() != Some(&cause)) {
            tracing::warn!(cause, "cannot get fresh delegation tokens");
        }
        if left.is_zero() { MAX_RETRY_PAUSE / 6 } else { (left / 10).min(MAX_RETRY_PAUSE) }
    }

    async fn replace(&mut self) -> Result<(), HttpError> {
        if self.earlier.is_empty() {
            // A local pool's owner goes by the name of the OS user, which may not be the principal's.
            self.caller.user = self.issuers.log_in(&self.caller).await?;
        }
        let fresh = self.issuers.storage_tokens(&self.caller, Renewer::Owner).await?;
        // Without a ticket, only a lent token leads to the ResourceManager.
        let for_yarn = Vec::from_iter(KEYRING.borrow().held.iter().filter(|token| !token.is_for_storage()).cloned());
        KEYRING.send_replace(Keyring::holding([fresh.clone(), for_yarn].concat()));
        tracing::info!("the pool has fresh delegation tokens");
        for token in std::mem::replace(&mut self.earlier, fresh) {
            if !matches!(
                self.issuers.renew(&self.caller, &token).await,
                Err(HttpError::Refused { .. } | HttpError::DeadToken { .. })
            ) {
                self.earlier.push(token);
            }
        }
        Ok(())
    }
}
