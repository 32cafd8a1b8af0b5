//! For the benchmarks alone: workers that dial the master as real ones do, and end each task at once, unrun.

use std::io;

use futures_util::future::BoxFuture;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio_util::codec::Framed;

use crate::cluster::provider::{Provider, Request, Wiring};
use crate::model::{Host, Inherited, ProviderEvent as Event, WorkerId};
use crate::staging::Contact;
use crate::wire::{self, Ended, Order, Outcome, Report, handshake};

/// If it is set, a local pool has these workers.
pub(crate) const VARIABLE: &str = "MITTEN_HOLLOW_WORKERS";

pub(crate) struct Hollow {
    wiring: Wiring,
    /// Of the one thread that they all share, which is not the master's.
    runtime: Handle,
}

impl Hollow {
    pub(crate) fn start(wiring: Wiring) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let hollow = Self { wiring, runtime: runtime.handle().clone() };
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        Ok(hollow)
    }
}

impl Provider for Hollow {
    fn adopt(&mut self, _: Vec<Inherited>) {}

    fn request(&mut self, Request { worker, .. }: Request) {
        let (wiring, name) = (self.wiring.clone(), format!("hollow-{}", worker.0));
        self.runtime.spawn(async move {
            wiring.report(Event::Granted { worker, host: Host::new(&name), container: name, address: None }).await;
            let cause = format!("{:?}", pretend(worker, &wiring.contact).await);
            wiring.report(Event::Gone { worker, cause }).await;
        });
    }

    fn release(&mut self, _: WorkerId) {}

    fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

async fn pretend(worker: WorkerId, contact: &Contact) -> io::Result<()> {
    let mut stream = TcpStream::connect(&contact.master).await?;
    stream.set_nodelay(true)?;
    handshake::introduce(&mut stream, worker.0, &contact.key).await?;
    let mut frames = Framed::new(stream, wire::codec(wire::MAX_ORDER_BYTES));
    let _accepted: Order = wire::receive(&mut frames).await?;
    wire::send(&mut frames, &Report::Resumed(Vec::new(), Vec::new())).await?;
    loop {
        let report = match wire::receive(&mut frames).await? {
            Order::Launch(launch) => Report::Ended(Ended::without_trace(launch.started.attempt, Outcome::Exited(0))),
            Order::Ping(_) => Report::Alive,
            Order::Dismiss => return Ok(()),
            _ => continue,
        };
        wire::send(&mut frames, &report).await?;
    }
}
