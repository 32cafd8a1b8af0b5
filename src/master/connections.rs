//! The containers that the master holds, and the connections of the workers in them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::SinkExt;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::codec::{FramedRead, FramedWrite};

use super::Message;
use crate::model::{Host, Secret, WorkerId};
use crate::wire::{self, Order, Report, handshake};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A launch and a kill for each of the most vcores that a worker can have. It is allocated as used.
const MAX_QUEUED_ORDERS: usize = 4 * 4096;

#[derive(Debug)]
pub(super) struct Container {
    pub(super) id: String,
    pub(super) host: Host,
}

pub(super) enum WorkerEvent {
    Joined(Link),
    Report(Report),
    Left(String),
}

/// Dropping it closes the connection, on which the worker kills its tasks and exits.
pub(super) struct Link {
    orders: mpsc::Sender<Order>,
    /// Takes how long either side may be silent.
    accepted: oneshot::Sender<Duration>,
}

enum State {
    Expected,
    Connected(mpsc::Sender<Order>),
    Dismissed,
}

#[derive(Default)]
pub(super) struct Connections {
    held: BTreeMap<WorkerId, (Arc<Container>, State)>,
    /// Workers that have dialled in and are not accepted yet.
    arrived: BTreeMap<WorkerId, Link>,
}

impl Connections {
    pub(super) fn expect(&mut self, worker: WorkerId, id: String, host: Host) {
        self.held.insert(worker, (Arc::new(Container { id, host }), State::Expected));
    }

    /// Whether it has a container, and has yet to connect.
    pub(super) fn is_expected(&self, worker: WorkerId) -> bool {
        matches!(self.held.get(&worker), Some((_, State::Expected)))
    }

    pub(super) fn arrive(&mut self, worker: WorkerId, link: Link) {
        self.arrived.retain(|_, link| !link.accepted.is_closed());
        self.arrived.insert(worker, link);
    }

    /// Returns whether the worker is now connected, which it can become only once.
    pub(super) fn join(&mut self, worker: WorkerId, patience: Duration) -> bool {
        let Some((_, state)) = self.held.get_mut(&worker) else { return false };
        let Some(link) = self.arrived.remove(&worker).filter(|_| matches!(state, State::Expected)) else {
            return false;
        };
        *state = State::Connected(link.orders);
        link.accepted.send(patience).is_ok()
    }

    /// Hangs up. Returns the container, unless it had been dismissed before.
    pub(super) fn dismiss(&mut self, worker: WorkerId) -> Option<Arc<Container>> {
        let (container, state) = self.held.get_mut(&worker)?;
        (!matches!(std::mem::replace(state, State::Dismissed), State::Dismissed)).then(|| container.clone())
    }

    pub(super) fn forget(&mut self, worker: WorkerId) {
        self.held.remove(&worker);
    }

    pub(super) fn container(&self, worker: WorkerId) -> Option<Arc<Container>> {
        self.held.get(&worker).map(|(container, _)| container.clone())
    }

    pub(super) fn containers(&self) -> impl Iterator<Item = (WorkerId, &Container)> {
        self.held.iter().map(|(worker, (container, _))| (*worker, &**container))
    }

    /// Returns whether the order is on its way.
    pub(super) fn send(&self, worker: WorkerId, order: Order) -> bool {
        matches!(self.held.get(&worker), Some((_, State::Connected(orders))) if orders.try_send(order).is_ok())
    }
}

/// Carries one worker's messages, once it has proved itself and the master has accepted it.
pub(super) async fn serve(mut stream: TcpStream, key: &Secret, inbox: &mpsc::Sender<Message>) {
    let Ok(Ok(worker)) = timeout(HANDSHAKE_TIMEOUT, handshake::greet(&mut stream, key)).await else { return };
    let tell = async |event| {
        inbox.send(Message::Worker(worker, event)).await.map_err(|_| io::Error::other("the master has ended"))
    };
    let ((orders, mut queue), (accepted, acceptance)) = (mpsc::channel(MAX_QUEUED_ORDERS), oneshot::channel());
    drop(tell(WorkerEvent::Joined(Link { orders, accepted })).await);
    let Ok(Ok(patience)) = timeout(HANDSHAKE_TIMEOUT, acceptance).await else { return };
    let mut pings = interval(patience / 4);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (reader, writer) = stream.split();
    let reading = async {
        let mut reports = FramedRead::new(reader, wire::codec(wire::MAX_REPORT_BYTES));
        loop {
            // A worker that is cut off has ended its tasks by then, so none runs twice at once.
            let report = timeout(patience + patience / 2, wire::receive(&mut reports)).await;
            let silent = |_| {
                io::Error::new(io::ErrorKind::TimedOut, "it was silent for longer than mitten.worker.master-timeout")
            };
            tell(WorkerEvent::Report(report.map_err(silent)??)).await?;
        }
    };
    let writing = async {
        let mut frames = FramedWrite::new(writer, wire::codec(wire::MAX_ORDER_BYTES));
        while let Some(order) = tokio::select! {
            biased;
            _ = pings.tick() => Some(Order::Ping(patience)),
            order = queue.recv() => order,
        } {
            frames.feed(wire::encode(&order)?).await?;
            if queue.is_empty() {
                SinkExt::<bytes::Bytes>::flush(&mut frames).await?;
            }
        }
        Ok(())
    };
    let outcome: io::Result<()> = tokio::select! {
        biased;
        outcome = writing => outcome,
        outcome = reading => outcome,
    };
    if let Err(error) = outcome {
        drop(tell(WorkerEvent::Left(error.to_string())).await);
    }
}
