//! A ResourceManager that grants every ask at once, and workers that dial the master as real ones do.
//!
//! A worker runs nothing. A task whose program is `sleep` goes on until it is killed, and any other succeeds at once.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use prost::Message;
use tokio::net::{TcpStream, UnixListener};
use tokio::sync::watch;
use tokio_util::codec::Framed;
use tokio_util::task::AbortOnDropHandle;

use super::{Line, line_on};
use crate::hadoop::proto::yarn::{AllocateRequest, AllocateResponse, Container, ContainerId, NodeId, RegisterResponse};
use crate::model::AttemptId;
use crate::staging::Contact;
use crate::wire::{self, Ended, Order, Outcome, Report, Started, handshake};

const WORKERS_ON_A_HOST: i64 = 3;
const REDIAL_PAUSE: Duration = Duration::from_millis(250);
const BUFFER_BYTES: usize = 1024;

#[derive(Default)]
struct Cluster {
    containers: BTreeMap<i64, (Container, AbortOnDropHandle<()>)>,
    granted: i64,
    master: watch::Sender<Option<Contact>>,
}

/// Serves one master after another on a Unix socket, and returns only with an error.
pub fn serve_hollow_cluster(socket: &Path) -> io::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (listener, mut cluster) = (UnixListener::bind(socket)?, Cluster::default());
        loop {
            let _master_has_ended = cluster.serve(line_on(listener.accept().await?.0)).await;
            cluster.master.send_replace(None);
        }
    })
}

impl Cluster {
    async fn serve(&mut self, mut line: Line) -> io::Result<()> {
        let contact = serde_json::from_slice(&line.next().await.ok_or_else(wire::closed)??)?;
        let survivors = self.containers.values().map(|(container, _)| container.clone()).collect();
        line.send(Bytes::from(RegisterResponse { survivors, ..RegisterResponse::default() }.encode_to_vec())).await?;
        self.master.send_replace(Some(contact));
        while let Some(request) = line.next().await {
            let AllocateRequest { asks, releases, .. } = AllocateRequest::decode(request?)?;
            for container in releases {
                self.containers.remove(&container.id);
            }
            let asks = asks.iter().filter(|ask| ask.place == "*" && ask.count > 0);
            let granted = asks.map(|ask| self.grant(ask.request_id)).collect();
            line.send(Bytes::from(AllocateResponse { granted, ..AllocateResponse::default() }.encode_to_vec())).await?;
        }
        Ok(())
    }

    fn grant(&mut self, request_id: i64) -> Container {
        self.granted += 1;
        let id = ContainerId { id: self.granted, ..ContainerId::default() };
        let node = NodeId { host: format!("hollow-{}", self.granted / WORKERS_ON_A_HOST), port: 1 };
        let container = Container { id, node, request_id, ..Container::default() };
        let worker = tokio::spawn(work(request_id.cast_unsigned(), self.master.subscribe()));
        self.containers.insert(self.granted, (container.clone(), AbortOnDropHandle::new(worker)));
        container
    }
}

async fn work(worker: u64, mut master: watch::Receiver<Option<Contact>>) {
    let mut running = BTreeMap::new();
    while let Ok(Some(contact)) = master.wait_for(Option::is_some).await.map(|contact| contact.clone())
        && obey(worker, &contact, &mut running).await.is_err()
    {
        tokio::time::sleep(REDIAL_PAUSE).await;
    }
}

/// Returns without an error once it is dismissed.
async fn obey(worker: u64, contact: &Contact, running: &mut BTreeMap<AttemptId, Started>) -> io::Result<()> {
    let mut stream = TcpStream::connect(&contact.master).await?;
    stream.set_nodelay(true)?;
    handshake::introduce(&mut stream, worker, &contact.key).await?;
    let mut frames = Framed::with_capacity(stream, wire::codec(wire::MAX_ORDER_BYTES), BUFFER_BYTES);
    let _accepted: Order = wire::receive(&mut frames).await?;
    let resumed = Report::Resumed(running.keys().copied().collect(), Vec::new());
    for report in running.values().copied().map(Report::Started).chain([resumed]) {
        frames.feed(wire::encode(&report)?).await?;
    }
    loop {
        if frames.read_buffer().is_empty() {
            SinkExt::<Bytes>::flush(&mut frames).await?;
        }
        let report = match wire::receive(&mut frames).await? {
            Order::Launch(launch) if launch.argv[0] == "sleep" => {
                running.insert(launch.started.attempt, launch.started);
                continue;
            }
            Order::Launch(launch) => Report::Ended(Ended::without_trace(launch.started.attempt, Outcome::Exited(0))),
            Order::Kill(attempt) if running.remove(&attempt).is_some() => {
                Report::Ended(Ended::without_trace(attempt, Outcome::Stopped))
            }
            Order::Ping(_) => Report::Alive,
            Order::Dismiss => return Ok(()),
            _ => continue,
        };
        frames.feed(wire::encode(&report)?).await?;
    }
}
