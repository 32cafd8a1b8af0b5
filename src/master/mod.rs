//! The one task that owns the scheduler. It routes events in and effects out, and decides nothing.

mod connections;
mod handle;
mod history;
mod record;
mod requests;
mod spool;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{mpsc, watch};

use self::connections::{Connections, WorkerEvent};
pub(crate) use self::handle::{Handle, Phase};
use self::history::History;
pub(crate) use self::record::{Changes, LogSelector, LogWindow};
pub(crate) use self::requests::{JobFilter, Rejection, Submission};
pub(crate) use self::spool::read_frames;
use crate::model::{JobId, ProviderKind, Secret, Time, WorkerId};
use crate::provider::{self, Provider};
use crate::scheduler::{Effect, Scheduler};
use crate::settings::{Settings, Sources};
use crate::staging::Staging;
use crate::wire::{Order, Outcome, Report};

/// Senders wait when the inbox is full, which slows a flooding task rather than the master.
const INBOX_SIZE: usize = 256;
/// A pool that stops once idle waits this much longer for the job that it was started for.
const FIRST_JOB_GRACE: Duration = Duration::from_secs(30);

/// What never changes about a running master.
pub(crate) struct Identity {
    pub(crate) pool: String,
    pub(crate) provider: ProviderKind,
    pub(crate) url: String,
    pub(crate) application_id: Option<String>,
    pub(crate) owner: String,
    pub(crate) token: Secret,
    pub(crate) worker_key: Secret,
}

pub(crate) struct Setup {
    pub(crate) identity: Identity,
    pub(crate) settings: Settings,
    /// Where the settings came from.
    pub(crate) sources: Sources,
    pub(crate) staging: Arc<Staging>,
    /// A local folder for jobs' output.
    pub(crate) spool: PathBuf,
    /// Whether the pool stops by itself after an idle time-out without jobs.
    pub(crate) until_idle: bool,
    pub(crate) provider: Box<dyn Provider>,
    pub(crate) provider_events: mpsc::Receiver<provider::Event>,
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
    connections: Connections,
    provider: Box<dyn Provider>,
    next_job: JobId,
    until_idle: bool,
    /// When it last had an unfinished job.
    last_busy: Instant,
}

/// Starts the master's task, which runs until the process ends.
pub(crate) fn spawn(setup: Setup) -> Handle {
    let (sender, inbox) = mpsc::channel(INBOX_SIZE);
    let master = Master {
        identity: setup.identity.into(),
        started_at: Time::now(),
        sources: setup.sources,
        phase: watch::Sender::new(Phase::Running),
        scheduler: Scheduler::new(setup.settings.policy.clone(), Instant::now()),
        settings: setup.settings,
        history: History::new(setup.spool),
        connections: Connections::default(),
        provider: setup.provider,
        next_job: JobId::first(SystemTime::now()),
        until_idle: setup.until_idle,
        last_busy: Instant::now() + FIRST_JOB_GRACE,
    };
    let handle = Handle::new(sender, &master, setup.staging);
    tokio::spawn(master.run(inbox, setup.provider_events));
    handle
}

impl Master {
    async fn run(mut self, mut inbox: mpsc::Receiver<Message>, mut provider: mpsc::Receiver<provider::Event>) {
        let mut timer = std::pin::pin!(tokio::time::sleep_until(tokio::time::Instant::now()));
        let mut messages = Vec::with_capacity(INBOX_SIZE);
        loop {
            self.settle();
            let deadline = self.next_deadline().map(Into::into);
            if let Some(deadline) = deadline.filter(|deadline| *deadline != timer.deadline() || timer.is_elapsed()) {
                timer.as_mut().reset(deadline);
            }
            let event = tokio::select! {
                biased;
                Some(event) = provider.recv() => Some(event),
                count = inbox.recv_many(&mut messages, INBOX_SIZE) => if count == 0 { return } else { None },
                () = &mut timer, if deadline.is_some() => None,
            };
            self.scheduler.set_time(Instant::now());
            event.into_iter().for_each(|event| self.on_provider(event));
            for message in messages.drain(..) {
                match message {
                    Message::Call(call) => {
                        self.settle();
                        call(&mut self);
                    }
                    Message::Worker(worker, event) => self.on_worker(worker, event),
                }
            }
        }
    }

    fn on_provider(&mut self, event: provider::Event) {
        match event {
            provider::Event::Nodes(nodes) => self.scheduler.set_nodes(nodes),
            provider::Event::Granted { worker, container, host } => {
                tracing::info!("{container} was granted on {host}");
                self.scheduler.worker_granted(worker, &host);
                self.connections.expect(worker, container, host);
                self.admit(worker);
            }
            provider::Event::Failed { worker, cause } => self.lose_worker(worker, &cause),
            provider::Event::Gone { worker, cause } => {
                self.lose_worker(worker, &cause);
                self.connections.forget(worker);
                self.scheduler.worker_gone(worker, &cause);
            }
            provider::Event::WantedBack { worker, substitute } => self.scheduler.give_back(worker, substitute),
            provider::Event::Revoked(cause) => drop(self.phase.send_replace(Phase::Revoked(cause))),
        }
    }

    fn on_worker(&mut self, worker: WorkerId, event: WorkerEvent) {
        match event {
            WorkerEvent::Joined(link) => {
                self.connections.arrive(worker, link);
                self.admit(worker);
            }
            WorkerEvent::Report(Report::Output { attempt, stream, bytes }) => {
                self.history.add_output(worker, attempt, stream, bytes)
            }
            WorkerEvent::Report(Report::Ended(ended)) => {
                let attempt = ended.attempt;
                if matches!(ended.outcome, Outcome::WorkerUnfit(_)) {
                    self.penalize_host_of(worker);
                    self.scheduler.give_back(worker, false);
                }
                if let Some(verdict) = self.history.note_result(worker, ended) {
                    self.scheduler.attempt_ended(attempt, verdict);
                }
            }
            WorkerEvent::Report(Report::Alive) => {}
            WorkerEvent::Left(cause) => self.lose_worker(worker, &cause),
        }
    }

    /// A worker is ready once it has dialled in and its container is known, in either order.
    fn admit(&mut self, worker: WorkerId) {
        if self.connections.join(worker, self.settings.master_timeout) {
            self.scheduler.worker_ready(worker);
        }
    }

    fn penalize_host_of(&mut self, worker: WorkerId) {
        self.connections.container(worker).into_iter().for_each(|container| self.provider.penalize(&container.host));
    }

    fn lose_worker(&mut self, worker: WorkerId, cause: &str) {
        if self.connections.is_expected(worker) {
            self.penalize_host_of(worker);
        }
        if let Some(container) = self.connections.dismiss(worker) {
            tracing::warn!("{} on {} was lost: {cause}", container.id, container.host);
            self.history.note_loss(worker, cause);
        }
        self.scheduler.worker_lost(worker, cause);
    }

    /// Ends a batch: lets the scheduler decide, and carries out what it asks.
    fn settle(&mut self) {
        if *self.phase.borrow() >= Phase::Drained {
            return;
        }
        self.scheduler.schedule();
        while let Some(effect) = self.scheduler.poll_effect() {
            self.apply(effect);
        }
        self.provider
            .follow_priority(self.scheduler.priority_awaiting_workers().filter(|_| self.settings.follow_job_priority));
        self.history.evict(self.settings.history_retention);
        let is_stopping = *self.phase.borrow() == Phase::Stopping;
        if self.history.unfinished() == 0
            && (is_stopping || self.idle_deadline().is_some_and(|at| at <= Instant::now()))
        {
            self.phase.send_replace(Phase::Drained);
        }
    }

    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Launch { attempt, job, task, worker, locality } => {
                let container = self.connections.container(worker);
                if let Some(launch) = self.history.start_attempt(attempt, (job, task), (worker, container), locality) {
                    self.order(worker, Order::Launch(launch));
                }
            }
            Effect::Kill { attempt, worker } => self.order(worker, Order::Kill(attempt)),
            Effect::AttemptEnded { attempt, state, task_state } => self.history.end_attempt(attempt, state, task_state),
            Effect::JobEnded { job, ending } => {
                self.history.end_job(job, ending);
                self.last_busy = Instant::now();
            }
            Effect::Request { worker, profile, place } => {
                let relax_at = Instant::now() + self.settings.policy.locality_wait;
                self.provider.request(provider::Request { worker, profile, place, relax_at });
            }
            Effect::Release { worker } => {
                self.connections.dismiss(worker);
                self.provider.release(worker);
            }
        }
    }

    fn order(&mut self, worker: WorkerId, order: Order) {
        if !self.connections.send(worker, order) {
            self.lose_worker(worker, "it stopped taking orders");
        }
    }

    fn idle_deadline(&self) -> Option<Instant> {
        // A client needs a moment to fetch its job's output, however short the time-out.
        let wait = self.settings.policy.idle_timeout.max(Duration::from_secs(1));
        (self.until_idle && self.history.unfinished() == 0).then(|| self.last_busy + wait)
    }

    fn next_deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.scheduler.next_deadline(),
            self.history.next_eviction(self.settings.history_retention),
            self.idle_deadline(),
        ];
        deadlines.into_iter().flatten().min().filter(|_| *self.phase.borrow() < Phase::Drained)
    }
}
