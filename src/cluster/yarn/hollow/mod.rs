//! For the benchmarks alone: a provider with YARN's real ledger, whose ResourceManager and workers are pretended.
//!
//! Those run in another process, and outlive a master. The two sides exchange YARN's own messages over a Unix socket.

mod cluster;

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{SinkExt, StreamExt};
use prost::Message;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

pub use self::cluster::serve_hollow_cluster;
use super::ledger::Ledger;
use crate::cluster::provider::{Provider, Request, Wiring};
use crate::model::{Host, Inherited, ProviderEvent as Event, WorkerId};
use crate::watched::quietly;
use crate::wire;

/// If this variable names the socket of a hollow cluster, a local pool has its workers there.
pub(crate) const VARIABLE: &str = "MITTEN_HOLLOW_CLUSTER";
const HEARTBEAT: Duration = Duration::from_secs(1);

type Line = Framed<UnixStream, LengthDelimitedCodec>;

pub(crate) struct Containers(watch::Sender<Ledger>);

impl Containers {
    pub(crate) async fn start(socket: &Path, wiring: Wiring) -> io::Result<Self> {
        let (mut line, mut ledger) = (line_on(UnixStream::connect(socket).await?), Ledger::default());
        ledger.note_registration(call(&mut line, serde_json::to_vec(&wiring.contact)?).await?);
        let ledger = watch::Sender::new(ledger);
        tokio::spawn(beat(line, ledger.clone(), wiring));
        Ok(Self(ledger))
    }
}

impl Provider for Containers {
    fn adopt(&mut self, workers: Vec<Inherited>) {
        self.0.send_modify(|ledger| ledger.adopt(workers));
    }

    fn request(&mut self, request: Request) {
        self.0.send_modify(|ledger| ledger.request(request));
    }

    fn release(&mut self, worker: WorkerId) {
        self.0.send_if_modified(|ledger| ledger.release(worker));
    }

    fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

fn line_on(stream: UnixStream) -> Line {
    Framed::new(stream, wire::codec(wire::MAX_ORDER_BYTES))
}

async fn call<Reply: Message + Default>(line: &mut Line, request: Vec<u8>) -> io::Result<Reply> {
    line.send(Bytes::from(request)).await?;
    Ok(Reply::decode(line.next().await.ok_or_else(wire::closed)??)?)
}

async fn beat(mut line: Line, ledger: watch::Sender<Ledger>, wiring: Wiring) -> io::Result<()> {
    let mut changes = ledger.subscribe();
    loop {
        let batch = changes.borrow_and_update().next_batch(Instant::now());
        let response = call(&mut line, batch.request.encode_to_vec()).await?;
        let news = quietly(&ledger, |ledger| ledger.settle(&batch, &response));
        for (worker, container) in news.granted {
            let (container, host) = (container.id.to_string(), Host::new(&container.node.host));
            wiring.report(Event::Granted { worker, container, host, address: None }).await;
        }
        for event in news.events {
            wiring.report(event).await;
        }
        if !ledger.borrow().has_something_to_say() {
            drop(timeout(HEARTBEAT, changes.changed()).await);
        }
    }
}
