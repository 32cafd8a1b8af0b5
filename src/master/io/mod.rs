//! The one task that owns a master's core. It brings events in and carries effects out, and decides nothing.
//!
//! Nothing here waits for storage, a peer or a provider. What may take long runs in a task of its own, or [`aside`].

mod aside;
mod closing;
mod delegation;
pub(super) mod errands;
mod followers;
mod handle;
mod input;
mod link;
mod links;
mod mail;
mod notices;
mod orders;
pub(super) mod plan;
mod receipts;
mod reload;
mod snapshots;
mod staged;
mod submit;
mod upgrade;

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot, watch};

pub(crate) use self::aside::aside;
pub(crate) use self::closing::close_journal;
pub(crate) use self::delegation::Renewal;
pub(crate) use self::followers::Changes;
use self::followers::Followers;
pub(crate) use self::handle::Handle;
use self::link::WorkerEvent;
use self::links::Links;
pub(crate) use self::mail::Exchange;
use self::mail::Readers;
use self::receipts::Receipts;
use self::snapshots::Snapshots;
use self::staged::Staged;
use self::upgrade::Legacy;
pub(crate) use self::upgrade::Offer;
use super::core::{Constants, Core, Effect, Mark, Mode, Phase, Unfit};
use crate::cluster::provider::{Provider, Request};
use crate::history::History;
use crate::model::{MasterAddress, Now, ProviderEvent, ProviderKind, Secret, Time, WorkerId};
use crate::settings::{Deployed, Settings};
use crate::staging::Staging;
use crate::staging::journal::{Journal, Receipt, Unsaved};
use crate::storage::FileSystems;
use crate::wire;

/// Senders wait when the inbox is full, which slows a flooding task rather than the master.
const INBOX_SIZE: usize = 256;
/// A master that is this late for a deadline has been frozen, and may have been replaced meanwhile.
const STALL: Duration = Duration::from_millis(500);

/// What never changes about a running master.
pub(crate) struct Identity {
    pub(crate) pool: String,
    pub(crate) provider: ProviderKind,
    pub(crate) is_unmanaged: bool,
    pub(crate) url: String,
    pub(crate) certificates: Option<String>,
    pub(crate) application_id: Option<String>,
    pub(crate) owner: String,
    pub(crate) token: Secret,
    pub(crate) worker_key: Secret,
    pub(crate) systems: FileSystems,
    pub(crate) started_at: Time,
    /// Why the build that was to replace this one did not start.
    pub(crate) upgrade_failure: Option<String>,
}

pub(crate) struct Setup {
    pub(crate) mode: Mode,
    pub(crate) identity: Identity,
    pub(crate) settings: Settings,
    /// Where the settings came from.
    pub(crate) deployed: Deployed,
    pub(crate) staging: Staging,
    pub(crate) history: History,
    /// The epoch of the master's claim on the journal.
    pub(crate) epoch: u32,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error("the pool's file systems cannot be encoded: {0}")]
    Systems(#[from] std::io::Error),
    #[error("no key can be made: {0}")]
    Key(#[from] getrandom::Error),
}

enum Message {
    Call(Box<dyn FnOnce(&mut Running) + Send>),
    Worker(WorkerId, WorkerEvent),
}

/// A master that has its history, and has yet to be given a provider and its journal. It has written nothing.
pub(crate) struct Master {
    core: Core,
    identity: Arc<Identity>,
    deployed: Deployed,
    staging: Staging,
}

struct Running {
    core: Core,
    identity: Arc<Identity>,
    deployed: Deployed,
    journal: Option<Journal>,
    /// What the core has asked to be told of, in order.
    saves: VecDeque<(Receipt, Mark)>,
    receipts: Receipts,
    snapshots: Snapshots,
    staged: Staged,
    provider: Box<dyn Provider>,
    links: Links,
    followers: Followers,
    readers: Readers,
    phase: watch::Sender<Phase>,
    /// This is set once the master is to halt for an upgrade.
    heir: Option<oneshot::Sender<Legacy>>,
    /// The tasks that the master starts report to it through this.
    inbox: mpsc::Sender<Message>,
}

impl Master {
    pub(crate) fn new(
        Setup { mode, identity, settings, deployed, staging, history, epoch }: Setup,
    ) -> Result<Self, SetupError> {
        let constants = Constants {
            mode,
            pool: identity.pool.clone(),
            epoch,
            systems: wire::encode(&identity.systems)?,
            uploads: staging.location_of_uploads(&identity.pool),
            owner: identity.owner.clone(),
            address: MasterAddress {
                pool: identity.pool.clone(),
                url: identity.url.clone(),
                certificates: identity.certificates.clone(),
            },
            is_local: identity.provider == ProviderKind::Local,
            spare_key: Secret::generate()?,
        };
        let core = Core::new(constants, settings, history, Now::from_clocks())?;
        Ok(Self { core, identity: identity.into(), deployed, staging })
    }

    /// Starts its task, which runs until the process ends. A master that is [`Mode::ReadOnly`] has no journal.
    pub(crate) fn spawn(
        self,
        journal: Option<Journal>,
        provider: Box<dyn Provider>,
        events: mpsc::Receiver<ProviderEvent>,
    ) -> Handle {
        let Self { mut core, identity, deployed, staging } = self;
        let ((inbox, messages), phase) = (mpsc::channel(INBOX_SIZE), watch::Sender::new(core.phase().clone()));
        let handle = Handle::new(inbox.clone(), phase.subscribe(), staging.clone(), identity.clone());
        core.begin(Now::from_clocks());
        let staged = Staged { staging, pool: identity.pool.clone(), epoch: journal.as_ref().map_or(0, Journal::epoch) };
        let (saves, receipts, snapshots, links, followers, readers) = Default::default();
        let running = Running {
            core,
            identity,
            deployed,
            journal,
            saves,
            receipts,
            snapshots,
            staged,
            provider,
            links,
            followers,
            readers,
            phase,
            heir: None,
            inbox,
        };
        tokio::spawn(running.run(messages, events));
        handle
    }
}

impl Running {
    async fn run(mut self, mut inbox: mpsc::Receiver<Message>, mut provider: mpsc::Receiver<ProviderEvent>) {
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let (mut messages, mut events) = (Vec::with_capacity(INBOX_SIZE), Vec::new());
        loop {
            self.settle();
            self.halt_if_asked().await;
            let deadline = self.snapshots.deadline().into_iter().fold(self.core.next_deadline(), Instant::min);
            if deadline != timer.deadline().into_std() || timer.is_elapsed() {
                timer.as_mut().reset(deadline.into());
            }
            let mut saved = None;
            tokio::select! {
                biased;
                1.. = provider.recv_many(&mut events, INBOX_SIZE) => {}
                Some(mark) = next_saved(&mut self.saves) => saved = Some(mark),
                _ = inbox.recv_many(&mut messages, INBOX_SIZE) => {}
                () = &mut timer => {}
            }
            self.halt_if_replaced(deadline).await;
            self.core.set_time(Now::from_clocks());
            for event in events.drain(..) {
                self.links.on_provider(&mut self.core, event);
            }
            if let Some(mark) = saved {
                self.core.on_saved(mark);
            }
            for (place, message) in messages.drain(..).enumerate() {
                match message {
                    Message::Call(call) => {
                        // A request sees all that the messages before it have brought about.
                        if place > 0 {
                            self.settle();
                        }
                        call(&mut self);
                    }
                    Message::Worker(worker, event) => {
                        // Orders for an earlier connection must not go to a new one.
                        if matches!(event, WorkerEvent::Joined(_)) {
                            self.carry_out();
                        }
                        self.links.on_worker(&mut self.core, worker, event);
                    }
                }
            }
        }
    }

    /// Never returns to a master that is shut out, so that it answers and dispatches nothing more.
    async fn halt_if_replaced(&mut self, deadline: Instant) {
        let Some(journal) = self.journal.as_ref().filter(|_| *self.core.phase() < Phase::Drained) else { return };
        if deadline + STALL <= Instant::now() {
            journal.confirm().await;
        }
        if let Err(cause @ Unsaved::ShutOut) = journal.health() {
            self.phase.send_replace(Phase::Revoked(cause.to_string()));
            std::future::pending().await
        }
    }

    fn settle(&mut self) {
        self.core.settle(|job| self.followers.has(job));
        self.carry_out();
        if let Some(journal) = &self.journal {
            self.snapshots.advance(&mut self.core, journal);
            self.receipts.issue(&self.core, journal);
        }
        if *self.phase.borrow() != *self.core.phase() {
            self.phase.send_replace(self.core.phase().clone());
        }
    }

    /// A receipt for all that has been committed. `None` if there is no journal.
    fn flush(&mut self) -> Option<Receipt> {
        self.hand_over_entries();
        self.journal.as_ref().map(Journal::flush)
    }

    fn hand_over_entries(&mut self) {
        if let Some(journal) = self.journal.as_ref().filter(|_| self.core.has_entries()) {
            journal.append(|batch| self.core.take_entries(batch));
        }
    }

    fn carry_out(&mut self) {
        self.hand_over_entries();
        while let Some(effect) = self.core.poll_effect() {
            match effect {
                Effect::Hasten => drop(self.flush()),
                Effect::Save(mark) => {
                    if let Some(receipt) = self.flush() {
                        self.saves.push_back((receipt, mark));
                    }
                }
                Effect::Order(worker, frame) => {
                    if let Err(error) = self.links.send(worker, frame) {
                        self.core.on_left(worker, &error.to_string());
                        self.hand_over_entries();
                    }
                }
                Effect::Release(worker) => {
                    self.links.dismiss(worker);
                    self.provider.release(worker);
                }
                Effect::Adopt(workers) => self.provider.adopt(workers),
                Effect::Request { worker, profile, place, relax_at } => {
                    self.provider.request(Request { worker, profile, place, relax_at });
                }
                Effect::Doubt(worker) => self.provider.doubt(worker),
                Effect::Penalize(host) => self.provider.penalize(&host),
                Effect::Shun(hosts) => self.provider.shun(hosts),
                Effect::FollowPriority(priority) => self.provider.follow_priority(priority),
                Effect::Errand(errand) => {
                    let (job, stage, identity) = (errand.job, errand.stage, self.identity.clone());
                    self.report(errands::run(identity, *errand), move |core, outcome| {
                        core.on_errand(job, stage, outcome)
                    });
                }
                Effect::SaveOutput(job, part, blocks) => {
                    let saving = self.staged.clone().save_output(job, part.file(job), blocks);
                    self.report(saving, move |core, ()| core.on_output_saved(job, &part));
                }
                Effect::Remove(holding, files) => drop(tokio::spawn(self.staged.clone().remove(holding, files))),
                Effect::RemoveAllBut(known) => drop(tokio::spawn(self.staged.clone().remove_all_but(known))),
                Effect::Free(record) => drop(tokio::task::spawn_blocking(move || drop(record))),
                Effect::Changed(job) => self.followers.wake(self.core.history(), job),
                Effect::Mail(job, party) => self.readers.wake(job, party),
                Effect::Notice(notice) => notices::tell(notice),
            }
        }
    }

    /// Runs `work` in a task of its own, and tells the core of its outcome.
    fn report<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        tell: impl FnOnce(&mut Core, T) + Send + 'static,
    ) {
        let inbox = self.inbox.clone();
        tokio::spawn(async move {
            let outcome = work.await;
            drop(inbox.send(Message::Call(Box::new(|master| tell(&mut master.core, outcome)))).await);
        });
    }
}

/// Returns `None` at once if nothing waits for the journal. It is safe to cancel.
async fn next_saved(saves: &mut VecDeque<(Receipt, Mark)>) -> Option<Mark> {
    saves.front()?.0.clone().granted_at_last().await;
    saves.pop_front().map(|(_, mark)| mark)
}

/// Drops a map's stale entries, but only when it would otherwise grow, so that each new entry pays a constant share.
fn prune<Key: Eq + Hash, Value>(map: &mut FxHashMap<Key, Value>, is_stale: impl Fn(&Value) -> bool) {
    if map.len() == map.capacity() {
        map.retain(|_, value| !is_stale(value));
        map.reserve(map.len() + 1);
    }
}
