//! A master's part in making way for another build. Its process does the rest.

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::{Handle, Running, aside};
use crate::cluster::provider::{NoContainers, Provider};
use crate::master::core::{Phase, Rejection};
use crate::model::{Build, Refusal};
use crate::settings::Deployed;
use crate::{process, wire};

/// A binary that an admin has sent.
pub(crate) struct Offer {
    pub(crate) binary: Bytes,
    /// The admin's request is answered through this, with the reason if the binary is refused.
    pub(crate) verdict: oneshot::Sender<Result<(), String>>,
}

/// What a master that has halted leaves, beside its journal.
pub(crate) struct Legacy {
    pub(crate) deployed: Deployed,
    pub(crate) until_idle: bool,
    provider: Box<dyn Provider>,
}

pub(super) struct Upgrades {
    offers: (mpsc::Sender<Offer>, Mutex<mpsc::Receiver<Offer>>),
    is_leaving: watch::Sender<bool>,
}

impl Default for Upgrades {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self { offers: (sender, receiver.into()), is_leaving: watch::Sender::new(false) }
    }
}

impl Legacy {
    /// The provider's state. The provider goes on working, so this is true only until the caller next waits.
    pub(crate) fn of_provider(&self) -> serde_json::Result<Value> {
        self.provider.hand_over()
    }
}

impl Handle {
    pub(crate) async fn build(&self) -> Result<Build, Rejection> {
        let (digest, failure) = (aside(async { process::build() }).await??, self.identity().upgrade_failure.clone());
        Ok(Build { digest, protocol: wire::PROTOCOL, is_leaving: self.is_leaving(), failure })
    }

    /// Returns once the master has begun to make way for this binary.
    pub(crate) async fn offer(&self, binary: Bytes) -> Result<(), Rejection> {
        let refuse = |problem: String| Rejection::from(Refusal::Conflict(problem));
        match self.run(|master| (master.core.phase().clone(), master.journal_trouble())).await? {
            (Phase::Running, None) => {}
            (Phase::Running, Some(cause)) => return Err(refuse(format!("the pool is not upgraded while {cause}"))),
            _ => return Err(refuse("the pool is stopping: `mitten pool resume` takes that back".into())),
        }
        let ((verdict, answer), busy) = (oneshot::channel(), || refuse("another upgrade is under way".into()));
        if self.is_leaving() || self.upgrades().offers.0.try_send(Offer { binary, verdict }).is_err() {
            return Err(busy());
        }
        answer.await.map_err(|_| busy())?.map_err(refuse)
    }

    pub(crate) async fn next_offer(&self) -> Option<Offer> {
        self.upgrades().offers.1.lock().await.recv().await
    }

    pub(crate) fn begin_leaving(&self) {
        self.upgrades().is_leaving.send_replace(true);
    }

    pub(crate) fn is_leaving(&self) -> bool {
        *self.upgrades().is_leaving.borrow()
    }

    /// Waits for [`Self::begin_leaving`].
    pub(crate) async fn leaving(&self) {
        drop(self.upgrades().is_leaving.subscribe().wait_for(|is_leaving| *is_leaving).await);
    }

    /// Tells all who follow a job, now or later, to wait no more.
    pub(crate) async fn cut_waits_short(&self) -> Result<(), Rejection> {
        self.run(|master| {
            master.followers.cut_short();
            master.readers.wake_all();
        })
        .await
    }

    /// The master does nothing more. Returns once the journal has all that it has done, or is in trouble.
    pub(crate) async fn halt(&self) -> Result<Legacy, Rejection> {
        let (heir, legacy) = oneshot::channel();
        self.run(|master| master.heir = Some(heir)).await?;
        legacy.await.map_err(|_| Rejection::Stopping)
    }
}

impl Running {
    /// Never returns once [`Handle::halt`] has been called.
    pub(super) async fn halt_if_asked(&mut self) {
        let Some(heir) = self.heir.take() else { return };
        self.core.wind_up();
        if let Some(receipt) = self.flush() {
            // What the journal lacks is made up for as after a crash.
            drop(receipt.granted().await);
        }
        let provider = std::mem::replace(&mut self.provider, Box::new(NoContainers));
        drop(heir.send(Legacy { deployed: self.deployed.clone(), until_idle: self.core.stops_when_idle(), provider }));
        std::future::pending().await
    }
}
