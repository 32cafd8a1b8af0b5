//! The task that carries one connection's messages between a worker and the master.

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_util::codec::Decoder;

use super::Message;
use super::orders::{self, End, Queue, Receiver, Sender};
use super::receipts::{Heard, acknowledge};
use crate::hadoop::login::keyring::KEYRING;
use crate::master::core::given_up_after;
use crate::model::{Secret, WorkerId};
use crate::tls;
use crate::wire::{self, Order, Report, handshake};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a dismissed worker has to hang up. If the master closed first, the order could be lost on its way.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);
/// A worker is told what it may forget only once that is worth a message.
const RECEIPT_BYTES: usize = wire::WINDOW_BYTES / 32;
/// A connection's buffer starts this small, since there may be thousands.
const BUFFER_BYTES: usize = 512;

pub(super) enum WorkerEvent {
    Joined(Link),
    /// All the reports that one read has brought, so that the orders which answer them leave in one write too.
    Reports(Vec<Report>),
    /// The connection has broken, and the worker may be working on.
    Left(String),
    /// The worker has been silent for so long that it has ended its tasks.
    Silent,
}

/// The master's end of a connection. Dropping it closes the connection, and the worker dials again.
pub(super) struct Link {
    pub(super) orders: Sender,
    /// Sending on this accepts the worker. The value is how long either side may be silent.
    pub(super) accepted: oneshot::Sender<Duration>,
}

/// Has a peer prove that it is a worker. What is returned serves the connection until it ends.
pub(super) async fn greet(
    mut stream: tls::Stream,
    key: &Secret,
    inbox: mpsc::Sender<Message>,
) -> Option<impl Future<Output = ()> + use<>> {
    let name = timeout(HANDSHAKE_TIMEOUT, handshake::greet(&mut stream, |_| Some(key.clone()))).await.ok()?.ok()?;
    Some(serve(stream, WorkerId(name), inbox))
}

async fn serve(stream: tls::Stream, worker: WorkerId, inbox: mpsc::Sender<Message>) {
    let ((orders, queue), (accepted, acceptance)) = (orders::channel(), oneshot::channel());
    drop(inbox.send(Message::Worker(worker, WorkerEvent::Joined(Link { orders, accepted }))).await);
    let Ok(Ok(patience)) = timeout(HANDSHAKE_TIMEOUT, acceptance).await else { return };
    let (reader, writer) = tokio::io::split(stream);
    let (heard, news) = watch::channel(Heard::default());
    // The first ping tells the worker that it is accepted.
    queue.queue().urge(&Order::Ping(patience));
    // These are seldom due, so they are kept out of the way of each report and order. They end soon after this does.
    tokio::spawn(ping_and_share_tokens(patience, queue.queue()));
    tokio::spawn(acknowledge(inbox.clone(), news, queue.queue()));
    let event = tokio::select! {
        biased;
        outcome = write(writer, &queue) => outcome.err().map(|error| WorkerEvent::Left(error.to_string())),
        event = read(reader, worker, patience, &inbox, heard) => event,
    };
    // The master tells this connection's end from that of an earlier one by its closed queue.
    drop(queue);
    if let Some(event) = event {
        drop(inbox.send(Message::Worker(worker, event)).await);
    }
}

async fn write(mut writer: impl AsyncWrite + Unpin, orders: &Receiver) -> io::Result<()> {
    loop {
        match orders.next().await {
            Ok(frames) => {
                writer.write_all(&frames).await?;
                writer.flush().await?;
            }
            Err(End::Dismissed) => {
                sleep(FAREWELL_TIMEOUT).await;
                return Ok(());
            }
            Err(End::Dropped) => return Ok(()),
        }
    }
}

/// The worker gets the tokens that there are, and then each change.
async fn ping_and_share_tokens(patience: Duration, queue: Queue) -> Option<()> {
    // Workers join in crowds, whose pings would otherwise stay in step and hold the master up.
    let period = wire::ping_interval(patience);
    let mut pings = interval_at(Instant::now() + period.mul_f64(fastrand::f64()), period);
    pings.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut keyring = KEYRING.subscribe();
    if !keyring.borrow().held.is_empty() {
        keyring.mark_changed();
    }
    loop {
        queue.urge(&tokio::select! {
            _ = pings.tick() => Order::Ping(patience),
            Ok(()) = keyring.changed() => Order::Tokens(keyring.borrow().for_workers().encode().into()),
        })?;
    }
}

/// `news` is told how much has been passed on, whenever a receipt is due.
async fn read(
    mut reader: impl AsyncRead + Unpin,
    worker: WorkerId,
    patience: Duration,
    inbox: &mpsc::Sender<Message>,
    news: watch::Sender<Heard>,
) -> Option<WorkerEvent> {
    let (mut codec, mut buffer) = (wire::codec(wire::MAX_REPORT_BYTES), BytesMut::new());
    let (mut heard, mut bytes) = (Heard::default(), 0);
    // Moving one timer costs less than setting a new one.
    let mut silence = pin!(sleep(given_up_after(patience)));
    loop {
        silence.as_mut().reset(Instant::now() + given_up_after(patience));
        buffer.reserve(BUFFER_BYTES);
        let read = tokio::select! {
            biased;
            read = reader.read_buf(&mut buffer) => read,
            () = &mut silence => return Some(WorkerEvent::Silent),
        };
        let mut reports = Vec::new();
        let outcome = read.and_then(|length| {
            bytes += length;
            while let Some(frame) = codec.decode(&mut buffer)? {
                match wire::decode(&frame)? {
                    Report::Alive => bytes += RECEIPT_BYTES / 16,
                    report => reports.push(report),
                }
                heard = Heard { reports: heard.reports + 1, bytes: heard.bytes + frame.len() as u64 };
            }
            if length == 0 { Err(wire::closed()) } else { Ok(()) }
        });
        if !reports.is_empty() {
            inbox.send(Message::Worker(worker, WorkerEvent::Reports(reports))).await.ok()?;
        }
        if let Err(error) = outcome {
            return Some(WorkerEvent::Left(error.to_string()));
        }
        if bytes >= RECEIPT_BYTES {
            bytes = 0;
            news.send_replace(heard);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::AttemptId;
    use crate::wire::{Ended, Outcome};

    fn end(attempt: u64) -> Vec<u8> {
        wire::frame(&Report::Ended(Ended::without_trace(AttemptId(attempt), Outcome::Exited(0)))).unwrap()
    }

    /// The attempts in each message to the master, and why the connection ended.
    async fn heard_in(first_read: &[u8], second_read: &[u8]) -> (Vec<Vec<u64>>, String) {
        let ((inbox, mut messages), reads) = (mpsc::channel(8), first_read.chain(second_read));
        let last = read(reads, WorkerId(1), Duration::from_secs(60), &inbox, watch::Sender::default()).await;
        let Some(WorkerEvent::Left(cause)) = last else { panic!("it did not leave") };
        let attempt = |report| if let Report::Ended(ended) = report { ended.attempt.0 } else { panic!("{report:?}") };
        let batches = std::iter::from_fn(|| match messages.try_recv().ok()? {
            Message::Worker(_, WorkerEvent::Reports(reports)) => Some(reports.into_iter().map(attempt).collect()),
            _ => panic!("it is no batch of reports"),
        });
        (batches.collect(), cause)
    }

    #[tokio::test]
    async fn the_reports_that_one_read_completes_reach_the_master_together() {
        let bytes = [end(1), wire::frame(&Report::Alive).unwrap(), end(2), end(3)].concat();
        let (first, second) = bytes.split_at(bytes.len() - 1);
        assert_eq!(heard_in(first, second).await, (vec![vec![1, 2], vec![3]], "the connection closed".into()));
    }

    #[tokio::test]
    async fn what_came_before_a_damaged_report_still_counts() {
        for damage in [&[0, 0, 0, 1, 99][..], &[0xff; 4]] {
            let (batches, cause) = heard_in(&[&end(1), damage, &end(2)].concat(), &end(3)).await;
            assert_eq!(batches, [[1]]);
            assert_ne!(cause, "the connection closed");
        }
    }
}
