//! Which of the workers that have a container are in touch, and how long the others are waited for.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::link::{Link, Outgoing};
use crate::model::WorkerId;
use crate::wire::Order;

enum State {
    /// It has never connected.
    Expected,
    /// It may still be running tasks, until then.
    Away(Instant),
    Connected(mpsc::Sender<Outgoing>),
}

/// A worker that is dismissed is forgotten here.
#[derive(Default)]
pub(super) struct Connections {
    states: BTreeMap<WorkerId, State>,
    /// Workers that have dialled in before their containers were known.
    early: BTreeMap<WorkerId, Link>,
}

impl Connections {
    /// Returns the worker's link if it has dialled in already.
    pub(super) fn expect(&mut self, worker: WorkerId) -> Option<Link> {
        self.states.insert(worker, State::Expected);
        self.early.remove(&worker)
    }

    pub(super) fn wait_for(&mut self, worker: WorkerId, until: Instant) {
        self.states.insert(worker, State::Away(until));
    }

    pub(super) fn has(&self, worker: WorkerId) -> bool {
        self.states.contains_key(&worker)
    }

    pub(super) fn is_expected(&self, worker: WorkerId) -> bool {
        matches!(self.states.get(&worker), Some(State::Expected))
    }

    /// Whether its latest connection has ended, and nothing has been done about that yet.
    pub(super) fn has_broken(&self, worker: WorkerId) -> bool {
        matches!(self.states.get(&worker), Some(State::Connected(orders)) if orders.is_closed())
    }

    pub(super) fn is_connected(&self, worker: WorkerId) -> bool {
        matches!(self.states.get(&worker), Some(State::Connected(_)))
    }

    pub(super) fn overdue(&self, now: Instant) -> Vec<WorkerId> {
        let overdue = self.states.iter().filter(|(_, state)| matches!(state, State::Away(until) if *until <= now));
        overdue.map(|(worker, _)| *worker).collect()
    }

    pub(super) fn keep_waiting(&mut self, worker: WorkerId, link: Link) {
        self.early.retain(|_, link| !link.accepted.is_closed());
        self.early.insert(worker, link);
    }

    /// It takes the place of any earlier connection. False if it has ended meanwhile.
    pub(super) fn accept(&mut self, worker: WorkerId, link: Link, patience: Duration) -> bool {
        let is_open = link.accepted.send(patience).is_ok();
        self.states.extend(is_open.then_some((worker, State::Connected(link.orders))));
        is_open
    }

    /// Returns whether it had the worker.
    pub(super) fn dismiss(&mut self, worker: WorkerId) -> bool {
        self.send(worker, Order::Dismiss);
        self.states.remove(&worker).is_some()
    }

    pub(super) fn dismiss_all(&mut self) {
        while self.states.keys().next().copied().is_some_and(|worker| self.dismiss(worker)) {}
    }

    /// False if the worker has long stopped reading. An order for one that is away is dropped: it is
    /// given again when the worker is back.
    pub(super) fn send(&self, worker: WorkerId, order: Order) -> bool {
        let Some(State::Connected(orders)) = self.states.get(&worker) else { return true };
        !matches!(orders.try_send(order.into()), Err(mpsc::error::TrySendError::Full(_)))
    }
}
