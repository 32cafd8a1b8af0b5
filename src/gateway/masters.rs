//! Keeping track of the pool's master.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::client::{Client, ClientError};
use crate::cluster::{Lookup, Pools};
use crate::model::Problem;
use crate::retry::poll_pause;

/// A master whose host has died closes no connection, so it is asked this often whether it is there.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Master {
    pub(super) client: Client,
    /// The token is cancelled once this master is given up, so that nobody waits for it any longer.
    pub(super) lost: CancellationToken,
}

pub(super) struct Masters {
    /// The present master, or the reason why there is none.
    current: watch::Sender<Result<Arc<Master>, String>>,
    doubted: Notify,
}

impl Default for Masters {
    fn default() -> Self {
        Self { current: watch::Sender::new(Err("it is still being looked for".into())), doubted: Notify::new() }
    }
}

impl Masters {
    /// Waits for a master until the deadline.
    pub(super) async fn current(&self, deadline: Instant) -> Result<Arc<Master>, String> {
        if self.current.borrow().is_err() {
            drop(timeout_at(deadline, self.current.subscribe().wait_for(Result::is_ok)).await);
        }
        self.current.borrow().clone()
    }

    /// Notes that a request has failed to reach the master.
    pub(super) fn doubt(&self) {
        self.doubted.notify_one();
    }

    /// Ends only with an error of `on_look`, which is told after each look whether that found a master with TLS.
    pub(super) async fn follow(
        &self,
        pools: &Pools,
        pool: &str,
        mut on_look: impl FnMut(bool) -> Result<()>,
    ) -> Result<()> {
        let mut missing_since = std::time::Instant::now();
        loop {
            let found = match pools.find(pool).await {
                Ok(Lookup::Found(found)) => Ok(found.client),
                Ok(Lookup::Missing { silent: Some((_, error)), .. }) => Err(error.to_string()),
                Ok(Lookup::Missing { silent: None, .. }) => Err(format!("the pool {pool} is not running")),
                Err(error) => Err(format!("{error:#}")),
            };
            on_look(found.as_ref().is_ok_and(|client| client.address.certificates.is_some()))?;
            match found {
                Ok(client) => {
                    tracing::info!(url = client.address.url, "the pool's master is found");
                    let master = Arc::new(Master { client, lost: CancellationToken::new() });
                    self.current.send_replace(Ok(master.clone())).ok();
                    self.note_absence(self.await_loss(&master.client).await.to_string());
                    master.lost.cancel();
                    missing_since = std::time::Instant::now();
                }
                Err(cause) => {
                    self.note_absence(cause);
                    sleep(poll_pause(missing_since)).await;
                }
            }
        }
    }

    async fn await_loss(&self, client: &Client) -> ClientError {
        loop {
            drop(timeout(PROBE_INTERVAL, self.doubted.notified()).await);
            match client.pool().await {
                // After a new start, another master may have the same address.
                Err(error @ ClientError::Refused(Problem { status: 401, .. })) => return error,
                Ok(_) | Err(ClientError::Refused(_) | ClientError::NotNow(_)) => {}
                Err(error) => return error,
            }
        }
    }

    fn note_absence(&self, cause: String) {
        if self.current.send_replace(Err(cause.clone())).err().as_ref() != Some(&cause) {
            tracing::warn!(cause, "the pool has no master, so requests are held");
        }
    }
}
