//! The workers' connections: which is each worker's latest, and which wait to be accepted.

use std::io;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::link::{Link, WorkerEvent};
use super::orders::Sender;
use super::prune;
use crate::master::core::{Core, Reception};
use crate::model::{ProviderEvent, WorkerId};

/// The patience that a worker is told if it is accepted only to be dismissed.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Links {
    accepted: FxHashMap<WorkerId, Sender>,
    waiting: FxHashMap<WorkerId, Link>,
}

impl Links {
    pub(super) fn on_worker(&mut self, core: &mut Core, worker: WorkerId, event: WorkerEvent) {
        match event {
            WorkerEvent::Joined(link) => self.offer(core, worker, link),
            WorkerEvent::Reports(reports) => core.on_reports(worker, reports),
            // The end of an earlier connection is no news.
            _ if self.accepted.get(&worker).is_none_or(|orders| !orders.is_closed()) => {}
            WorkerEvent::Silent => {
                self.accepted.remove(&worker);
                core.on_silent(worker);
            }
            WorkerEvent::Left(cause) => {
                self.accepted.remove(&worker);
                core.on_left(worker, &cause);
            }
        }
    }

    pub(super) fn on_provider(&mut self, core: &mut Core, event: ProviderEvent) {
        match event {
            ProviderEvent::Granted { worker, .. } => {
                core.on_provider(event);
                if let Some(link) = self.waiting.remove(&worker) {
                    self.offer(core, worker, link);
                }
            }
            // The worker's process may live on, as it does under a NodeManager that has restarted.
            ProviderEvent::Gone { worker, .. } => {
                self.dismiss(worker);
                core.on_provider(event);
            }
            event => core.on_provider(event),
        }
    }

    /// After an error, the worker's connection has been given up.
    pub(super) fn send(&mut self, worker: WorkerId, frame: io::Result<Vec<u8>>) -> io::Result<()> {
        let Some(orders) = self.accepted.get(&worker) else { return Ok(()) };
        let sent = frame.and_then(|frame| orders.send(frame));
        if sent.is_err() {
            self.accepted.remove(&worker);
        }
        sent
    }

    pub(super) fn dismiss(&mut self, worker: WorkerId) {
        if let Some(link) = self.waiting.remove(&worker) {
            turn_away(link);
        }
        if let Some(orders) = self.accepted.remove(&worker) {
            orders.dismiss();
        }
    }

    pub(super) fn dismiss_all(&mut self) {
        for worker in Vec::from_iter(self.accepted.keys().chain(self.waiting.keys()).copied()) {
            self.dismiss(worker);
        }
    }

    fn offer(&mut self, core: &mut Core, worker: WorkerId, link: Link) {
        if link.accepted.is_closed() {
            return;
        }
        match core.on_joined(worker) {
            Reception::Accept(patience) => {
                _ = link.accepted.send(patience);
                self.accepted.insert(worker, link.orders);
            }
            Reception::Wait => {
                prune(&mut self.waiting, |link| link.accepted.is_closed());
                self.waiting.insert(worker, link);
            }
            Reception::Dismiss => turn_away(link),
        }
    }
}

fn turn_away(link: Link) {
    _ = link.accepted.send(FAREWELL_PATIENCE);
    link.orders.dismiss();
}
