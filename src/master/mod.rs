//! The one task that owns the scheduler. It routes events in and effects out, and decides nothing.

mod applications;
mod archive;
mod arrivals;
mod chores;
mod connections;
mod delegation;
mod effects;
mod entry;
mod handle;
mod history;
mod launch;
mod launch_script;
mod leases;
mod link;
mod observe;
mod output;
mod record;
mod recovery;
mod requests;
mod shuffle;
mod stages;
mod submission;
mod timeline;
mod uploads;
mod users;
mod views;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{mpsc, oneshot, watch};

pub(crate) use self::applications::{Census, Report};
use self::archive::Archive;
use self::arrivals::Arrivals;
use self::chores::Chores;
use self::connections::Connections;
pub(crate) use self::delegation::Renewal;
use self::entry::Entry;
pub(crate) use self::handle::{Handle, Phase};
pub(crate) use self::history::History;
use self::link::WorkerEvent;
use self::output::Part;
pub(crate) use self::record::Changes;
pub(crate) use self::recovery::Recovered;
use self::recovery::Takeover;
pub(crate) use self::requests::{JobFilter, Rejection};
pub(crate) use self::submission::Submission;
pub(crate) use self::users::User;
pub(crate) use self::views::{LogSelector, LogWindow};
use crate::cluster::provider::Provider;
use crate::metrics::METRICS;
use crate::model::{JobId, ProviderKind, Secret, Time, WorkerId};
use crate::scheduler::Scheduler;
use crate::settings::{Settings, Sources};
use crate::staging::journal::{Journal, Receipt, Unsaved};
use crate::staging::{Holding, Staging};
use crate::storage::FileSystems;

/// Senders wait when the inbox is full, which slows a flooding task rather than the master.
const INBOX_SIZE: usize = 256;
/// A pool that stops once idle waits this much longer for the job that it was started for.
const FIRST_JOB_GRACE: Duration = Duration::from_secs(30);
/// The master wakes at least this often, for what is not worth a deadline of its own.
const TICK: Duration = Duration::from_secs(1);
/// A master that is this late for a tick has been frozen, and may have been replaced meanwhile.
const STALL: Duration = Duration::from_millis(500);
/// The look for unused uploads goes through all jobs, so it is made this seldom, unless jobs are kept for less.
const DISCARD_INTERVAL: Duration = Duration::from_secs(60);

/// What never changes about a running master.
pub(crate) struct Identity {
    pub(crate) pool: String,
    pub(crate) provider: ProviderKind,
    pub(crate) url: String,
    pub(crate) application_id: Option<String>,
    pub(crate) owner: String,
    pub(crate) token: Secret,
    pub(crate) worker_key: Secret,
    pub(crate) systems: FileSystems,
}

pub(crate) struct Setup {
    pub(crate) identity: Identity,
    pub(crate) settings: Settings,
    /// Where the settings came from.
    pub(crate) sources: Sources,
    pub(crate) staging: Staging,
    /// With none, the master only answers questions about a pool that is not running.
    pub(crate) journal: Option<Journal>,
    pub(crate) recovered: Recovered,
    /// Whether the pool stops by itself after an idle time-out without jobs.
    pub(crate) until_idle: bool,
    pub(crate) provider: Box<dyn Provider>,
    pub(crate) provider_events: mpsc::Receiver<crate::model::ProviderEvent>,
}

enum Message {
    Call(Box<dyn FnOnce(&mut Master) + Send>),
    Worker(WorkerId, WorkerEvent),
}

pub(crate) struct Master {
    identity: Arc<Identity>,
    started_at: Time,
    settings: Settings,
    sources: Sources,
    phase: watch::Sender<Phase>,
    scheduler: Scheduler,
    history: History,
    journal: Option<Journal>,
    staging: Staging,
    archive: Archive,
    chores: Chores,
    /// For each job, the workers that have the output of its maps.
    keepers: BTreeMap<JobId, BTreeSet<WorkerId>>,
    /// When each lease lapses.
    leases: BTreeMap<JobId, Instant>,
    /// For workers, who are made to wait while output is archived more slowly than it comes.
    awaiting_receipts: Vec<oneshot::Sender<Receipt>>,
    connections: Connections,
    arrivals: Arrivals,
    takeover: Takeover,
    provider: Box<dyn Provider>,
    next_job: JobId,
    until_idle: bool,
    /// When it last had an unfinished job.
    last_busy: Instant,
    tick_at: Instant,
    /// When to look for uploads that no job needs.
    discard_at: Instant,
}

/// Starts the master's task, which runs until the process ends.
pub(crate) fn spawn(setup: Setup) -> Handle {
    let (sender, inbox) = mpsc::channel(INBOX_SIZE);
    let Recovered { history, scheduler } = setup.recovered;
    let after_the_last = history.last_job.map(|last| JobId(last.0.saturating_add(1)));
    let mut master = Master {
        archive: Archive::new(setup.staging.clone(), setup.identity.pool.clone()),
        identity: setup.identity.into(),
        started_at: Time::now(),
        sources: setup.sources,
        phase: watch::Sender::new(if setup.journal.is_some() { Phase::Running } else { Phase::Drained }),
        settings: setup.settings,
        scheduler,
        history,
        journal: setup.journal,
        staging: setup.staging,
        awaiting_receipts: Vec::new(),
        connections: Connections::default(),
        arrivals: Arrivals::default(),
        takeover: Takeover::new(),
        provider: setup.provider,
        next_job: after_the_last.into_iter().fold(JobId::first(SystemTime::now()), JobId::max),
        until_idle: setup.until_idle,
        last_busy: Instant::now() + FIRST_JOB_GRACE,
        tick_at: Instant::now() + TICK,
        discard_at: Instant::now(),
        chores: Chores::default(),
        keepers: BTreeMap::new(),
        leases: BTreeMap::new(),
    };
    if master.journal.is_some() {
        master.take_over();
        Vec::from_iter(master.history.jobs.keys().copied()).into_iter().for_each(|job| master.start_lease(job));
    }
    let handle = Handle::new(sender, &master);
    tokio::spawn(master.run(inbox, setup.provider_events));
    handle
}

impl Master {
    async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Message>,
        mut provider: mpsc::Receiver<crate::model::ProviderEvent>,
    ) {
        let mut timer = std::pin::pin!(tokio::time::sleep_until(self.tick_at.into()));
        let mut messages = Vec::with_capacity(INBOX_SIZE);
        loop {
            self.settle();
            let deadline = self.next_deadline().into();
            if deadline != timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(deadline);
            }
            let (mut event, mut uploaded, mut chore) = (None, None, None);
            tokio::select! {
                biased;
                Some(news) = provider.recv() => event = Some(news),
                Some(part) = self.archive.next_uploaded() => uploaded = Some(part),
                Some(done) = self.chores.next_done() => chore = Some(done),
                count = inbox.recv_many(&mut messages, INBOX_SIZE) => if count == 0 { return },
                () = &mut timer => {}
            }
            self.halt_if_replaced().await;
            self.scheduler.set_time(Instant::now());
            event.into_iter().for_each(|event| self.on_provider(event));
            uploaded.into_iter().for_each(|(job, part)| self.on_uploaded(job, part));
            if let Some((stage, sequel)) = chore {
                sequel(&mut self);
                self.history.stage_named(stage).into_iter().for_each(|(job, _)| self.advance(job));
                self.carry_out();
            }
            for message in messages.drain(..) {
                match message {
                    Message::Call(call) => {
                        self.settle();
                        call(&mut self);
                        self.carry_out();
                    }
                    Message::Worker(worker, event) => self.on_worker(worker, event),
                }
            }
            if self.tick_at <= Instant::now() {
                self.tick();
            }
        }
    }

    fn tick(&mut self) {
        self.tick_at = Instant::now() + TICK;
        self.give_up_on_absent_workers();
        self.end_lapsed_leases();
        if self.discard_at <= Instant::now() && *self.phase.borrow() < Phase::Drained {
            self.discard_at = Instant::now() + DISCARD_INTERVAL.min(self.settings.history_retention);
            self.discard_unused_uploads();
        }
    }

    /// Never returns to a master that is shut out, so that it answers and dispatches nothing more.
    async fn halt_if_replaced(&mut self) {
        let Some(journal) = self.journal.as_ref().filter(|_| *self.phase.borrow() < Phase::Drained) else { return };
        if self.tick_at + STALL <= Instant::now() {
            journal.confirm().await;
        }
        if let Err(cause @ Unsaved::ShutOut) = journal.health() {
            self.phase.send_replace(Phase::Revoked(cause.to_string()));
            std::future::pending().await
        }
    }

    /// The one way to change the history.
    fn commit(&mut self, entry: Entry) {
        self.journal.iter().for_each(|journal| journal.append(|buffer| entry.write_to(buffer)));
        self.history.observe(&entry);
        self.history.apply(entry);
    }

    fn flush(&self) -> Option<Receipt> {
        self.journal.as_ref().map(Journal::flush)
    }

    fn on_uploaded(&mut self, job: JobId, part: Part) {
        if self.history.jobs.contains_key(&job) {
            self.commit(Entry::Archived(job, part));
        } else {
            self.remove_when_saved(Holding::Output, vec![part.file(job)]);
        }
    }

    fn remove_when_saved(&self, holding: Holding, files: Vec<String>) {
        if let Some(receipt) = (!files.is_empty()).then(|| self.flush()).flatten() {
            self.archive.remove(holding, files, receipt);
        }
    }

    /// Ends a batch: lets the scheduler decide, carries out what it asks, and sees to the history's bounds.
    fn settle(&mut self) {
        if *self.phase.borrow() >= Phase::Drained {
            return;
        }
        self.put_returned_workers_to_work();
        self.scheduler.schedule();
        self.carry_out();
        self.arrivals.end_batch();
        METRICS.backoffs.inc_by(self.scheduler.take_backoffs());
        self.provider
            .follow_priority(self.scheduler.priority_awaiting_workers().filter(|_| self.settings.follow_job_priority));
        self.keep_within_bounds();
        let is_stopping = *self.phase.borrow() == Phase::Stopping;
        if self.history.unfinished() == 0
            && (is_stopping || self.idle_deadline().is_some_and(|at| at <= Instant::now()))
        {
            self.phase.send_replace(Phase::Drained);
        }
    }

    fn keep_within_bounds(&mut self) {
        while let Some(job) = self.history.next_to_forget(self.settings.history_retention) {
            let files = Vec::from_iter(self.history.jobs.get(&job).into_iter().flat_map(|it| it.output_files(job)));
            self.commit(Entry::Forgotten(job));
            self.remove_when_saved(Holding::Output, files);
        }
        let Some(journal) = &self.journal else { return };
        self.archive.start_uploads(&self.history, journal.epoch());
        journal.compact_if_due(|| self.history.to_snapshot());
        if !self.history.output.is_backed_up() {
            self.awaiting_receipts.drain(..).for_each(|worker| drop(worker.send(journal.flush())));
        }
    }

    fn idle_deadline(&self) -> Option<Instant> {
        // A client needs a moment to fetch its job's output, however short the time-out.
        let wait = self.settings.policy.idle_timeout.max(Duration::from_secs(1));
        (self.until_idle && self.history.unfinished() == 0).then(|| self.last_busy + wait)
    }

    fn next_deadline(&self) -> Instant {
        let deadlines = [self.scheduler.next_deadline(), self.takeover.deadline(), self.idle_deadline()];
        deadlines
            .into_iter()
            .flatten()
            .filter(|_| *self.phase.borrow() < Phase::Drained)
            .fold(self.tick_at, Instant::min)
    }
}
