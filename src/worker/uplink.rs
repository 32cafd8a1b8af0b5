//! A worker's connection to its pool's master, whichever process that is by now.

use std::cell::Cell;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use futures_util::SinkExt;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::codec::{FramedRead, FramedWrite};

use super::MASTER_FILE;
use super::cut_off::CutOff;
use super::job_folders::JobFolders;
use super::outbox::Outbox;
use super::shuffle_server::ShuffleServer;
use crate::hadoop::login::keyring::KEYRING;
use crate::model::SYSTEMS_FILE;
use crate::model::WorkerId;
use crate::staging::{self, Briefing, Contact, Published, Staging};
use crate::watched::quietly;
use crate::wire::{self, Ended, Launch, Order, Outcome, Report, Started, handshake};
use crate::{task, tls};

/// How long a worker waits for a master until one has said how long to wait.
pub(super) const FIRST_PATIENCE: Duration = Duration::from_secs(30);
const JOIN_TIMEOUT: Duration = Duration::from_secs(10);
/// Every worker of a pool asks the NameNode at this rate while it has no master.
const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Uplink<'a> {
    id: WorkerId,
    briefing: &'a Briefing,
    outbox: &'a watch::Sender<Outbox>,
    shuffle: &'a ShuffleServer,
    job_folders: JobFolders,
    /// Launches and kills, for the slots. The master sends no more than it has booked room for.
    orders: mpsc::UnboundedSender<Order>,
    /// When the worker ends, unless it hears a ping first, and the same for its slots.
    cut_off_at: watch::Sender<Instant>,
    cut_off: CutOff,
    /// From when it is worth asking staging whether there is a later master.
    doubt_at: watch::Sender<Instant>,
    last_error: Cell<Option<io::Error>>,
}

impl<'a> Uplink<'a> {
    pub(super) fn new(
        id: WorkerId,
        briefing: &'a Briefing,
        outbox: &'a watch::Sender<Outbox>,
        (shuffle, job_folders): (&'a ShuffleServer, JobFolders),
        orders: mpsc::UnboundedSender<Order>,
        cut_off: CutOff,
    ) -> Self {
        let [cut_off_at, doubt_at] = [FIRST_PATIENCE, MAX_PAUSE].map(|wait| watch::Sender::new(Instant::now() + wait));
        Self {
            id,
            briefing,
            outbox,
            shuffle,
            job_folders,
            orders,
            cut_off_at,
            cut_off,
            doubt_at,
            last_error: Cell::default(),
        }
    }

    /// Returns when the worker is dismissed, or its pool has stopped.
    pub(super) async fn run(&self) -> io::Result<()> {
        let mut contact = self.briefing.contact.clone();
        loop {
            let successor = tokio::select! {
                biased;
                () = self.serve(&contact) => None,
                successor = self.await_successor(contact.epoch) => successor?,
                () = passed(&self.cut_off_at) => {
                    let cause = self.last_error.take().map_or_else(|| "it is silent".into(), |error| error.to_string());
                    let message = format!("it had no master for mitten.worker.master-timeout ({}: {cause})", contact.master);
                    return Err(io::Error::new(io::ErrorKind::TimedOut, message));
                }
            };
            match successor {
                Some(successor) if successor.protocol == wire::PROTOCOL => contact = successor,
                _ => return Ok(()),
            }
        }
    }

    /// Dials one master again and again, until it dismisses the worker.
    async fn serve(&self, contact: &Contact) {
        while let Err(error) = self.converse(contact).await {
            self.last_error.set(Some(error));
            self.doubt_at.send_modify(|at| *at = Instant::now().min(*at));
            sleep(self.pause()).await;
        }
    }

    async fn converse(&self, contact: &Contact) -> io::Result<()> {
        let joining = async {
            let stream = TcpStream::connect(&contact.master).await?;
            let (own_ip, mut stream) = (stream.local_addr()?.ip(), tls::secure(stream, contact.pin.as_deref()).await?);
            handshake::introduce(&mut stream, self.id.0, &contact.key).await.map(|()| (own_ip, stream))
        };
        let (own_ip, stream) = timeout(JOIN_TIMEOUT, joining).await??;
        let (reader, writer) = tokio::io::split(stream);
        let mut orders = FramedRead::new(reader, wire::codec(wire::MAX_ORDER_BYTES));
        // The master speaks first, once it has accepted the worker.
        let first = wire::receive(&mut orders).await?;
        self.outbox.send_modify(|outbox| outbox.rewind([self.shuffle.jobs(), self.job_folders.jobs()].concat()));
        let reading = async {
            let mut order = first;
            while self.obey(order, own_ip) {
                order = wire::receive(&mut orders).await?;
            }
            Ok(())
        };
        let writing = async {
            let mut frames = FramedWrite::new(writer, wire::codec(wire::MAX_REPORT_BYTES));
            let mut news = self.outbox.subscribe();
            loop {
                drop(news.wait_for(Outbox::has_unsent).await);
                let unsent = quietly(self.outbox, Outbox::take_unsent);
                frames.send_all(&mut futures_util::stream::iter(unsent.into_iter().map(Ok))).await?;
            }
        };
        tokio::select! {
            biased;
            outcome = reading => outcome,
            outcome = writing => outcome,
        }
    }

    /// Returns false if the worker is dismissed.
    fn obey(&self, order: Order, own_ip: IpAddr) -> bool {
        match order {
            Order::Dismiss => return false,
            Order::Ping(patience) => {
                self.cut_off_at.send_replace(Instant::now() + patience);
                if let Err(error) = self.cut_off.postpone(patience) {
                    eprintln!("the slots cannot be told that there is a master: {error}");
                }
                self.doubt_at.send_replace(Instant::now() + 2 * wire::ping_interval(patience));
                self.last_error.take();
                self.outbox.send_modify(|outbox| outbox.add(Report::Alive));
            }
            Order::Saved(count) => self.outbox.send_modify(|outbox| outbox.forget(count)),
            Order::Taken(bytes) => self.outbox.send_modify(|outbox| outbox.note_taken(bytes)),
            Order::Launch(launch) => self.launch(launch, own_ip),
            Order::Fill(launch, key) => self.fill(launch, key),
            Order::Discard(job) => {
                self.job_folders.forget(job);
                self.shuffle.discard(job);
            }
            Order::Address(address, systems) => {
                let write = |name, bytes: &[u8]| staging::write_private(&Path::new(".").join(name), bytes);
                let json = serde_json::to_vec(&address).map_err(io::Error::from);
                if let Err(error) = json.and_then(|json| write(MASTER_FILE, &json)).and(write(SYSTEMS_FILE, &systems)) {
                    eprintln!("tasks cannot be told where the master is: {error}");
                }
            }
            Order::Tokens(file) => keep_tokens(&file),
            Order::Kill(_) => drop(self.orders.send(order)),
        }
        true
    }

    fn launch(&self, mut launch: Launch, own_ip: IpAddr) {
        let Started { attempt, job, .. } = launch.started;
        self.outbox.send_if_modified(|outbox| {
            if !outbox.note_start(launch.started) {
                return false;
            }
            let listening = match (launch.shuffle_key.clone(), launch.job_folder.clone()) {
                (Some(key), _) => self.shuffle.keep(job, key, own_ip),
                (_, Some(address)) => self.job_folders.provide(&mut launch, &address, None).map(drop),
                (None, None) => Ok(()),
            };
            let Err(error) = listening else {
                drop(self.orders.send(Order::Launch(launch)));
                return false;
            };
            let unfit = Outcome::WorkerUnfit(format!("the worker could not keep and serve the job's files: {error}"));
            outbox.add(Report::Ended(Ended::without_trace(attempt, unfit)));
            true
        });
    }

    /// The slots ignore a command for a room that is filled already, or has ended.
    fn fill(&self, mut launch: Launch, key: Option<Vec<u8>>) {
        let (attempt, Some(address)) = (launch.started.attempt, launch.job_folder.clone()) else { return };
        match self.job_folders.provide(&mut launch, &address, key) {
            Ok(port) => {
                drop(self.orders.send(Order::Fill(launch, None)));
                self.outbox.send_modify(|outbox| outbox.add(Report::Filled(attempt, port)));
            }
            Err(error) => {
                eprintln!("a room is given up, since its job's folder cannot be made: {error}");
                drop(self.orders.send(Order::Kill(attempt)));
            }
        }
    }

    /// The master of a later epoch, or `None` once the pool has stopped.
    async fn await_successor(&self, epoch: u32) -> io::Result<Option<Contact>> {
        let Briefing { staging, caller, s3, pool, .. } = self.briefing;
        passed(&self.doubt_at).await;
        // Even the first look is spread out.
        sleep(MIN_PAUSE.mul_f64(fastrand::f64())).await;
        let staging = Staging::open(staging, caller, s3).map_err(io::Error::other)?;
        loop {
            match staging.published(pool).await {
                Ok(None) => return Ok(None),
                Ok(Some(Published { workers: Some(contact), .. })) if contact.epoch > epoch => {
                    return Ok(Some(contact));
                }
                Ok(_) | Err(_) => sleep(self.pause()).await,
            }
            passed(&self.doubt_at).await;
        }
    }

    fn pause(&self) -> Duration {
        jittered((self.doubt_at.borrow().elapsed() / 10).clamp(MIN_PAUSE, MAX_PAUSE))
    }
}

/// From half of a pause to one and a half. All workers lose their master at one moment, and would otherwise ask in step.
fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64())
}

/// If the file cannot be written, the old one stays, and tasks say so once its tokens are dead.
fn keep_tokens(contents: &[u8]) {
    if staging::write_private(&Path::new(".").join(task::TOKEN_FILE), contents).is_ok() {
        KEYRING.send_modify(|keyring| keyring.file = Some(task::TOKEN_FILE.into()));
    }
}

/// Waits for a moment that may be moved meanwhile.
async fn passed(moment: &watch::Sender<Instant>) {
    let mut moves = moment.subscribe();
    loop {
        let at = *moves.borrow_and_update();
        if timeout_at(at, moves.changed()).await.is_err() {
            return;
        }
    }
}
