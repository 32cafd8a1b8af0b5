//! A pretend world in virtual time around the very core, planner and committer that a master runs.
//!
//! Storage is an object store in memory, which is called one step at a time, and which fails, hangs and fills. The
//! journal stalls, and the master crashes. `script` says what happens, and `audit` checks the promises after every step.

mod audit;
mod journal;
mod leaders;
mod output;
mod script;
mod workers;

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use fastrand::Rng;

use self::audit::Audit;
use self::journal::{Journal, Snapshot};
use self::output::Files;
use self::workers::{Move, Worker};
use super::core::{Accession, Constants, Core, Effect, ErrandError, Finding, Mode, Phase, Rejection, Submission, Work};
use super::io::{errands, plan};
use crate::history::History;
use crate::model::{FolderStep, Job, JobId, Now, ProviderEvent, ProviderKind, Time, User, WorkerId};
use crate::scheduler::simulator::configuration;
use crate::settings::Settings;
use crate::storage::memory::Memory;

const SETTINGS: &str = "mitten.pool.max-workers=2 mitten.worker.vcores=2 mitten.pool.idle-timeout=1s";
const SERVING: Mode = Mode::Serving { until_idle: false, accession: Accession::Start };

struct World {
    core: Core,
    settings: Settings,
    now: Now,
    epoch: u32,
    journal: Journal,
    snapshot: Option<Snapshot>,
    storage: Arc<Memory>,
    /// While it is, no call to it returns.
    is_storage_hung: bool,
    errands: Vec<Errand>,
    files: Files,
    workers: BTreeMap<WorkerId, Worker>,
    /// While it is, no task fails.
    is_calm: bool,
    audit: Audit,
    rng: Rng,
}

/// One that is under way. Each poll lets it make one more call to storage.
struct Errand {
    job: JobId,
    stage: usize,
    is_marking: bool,
    work: Pin<Box<dyn Future<Output = Result<Finding, ErrandError>>>>,
}

/// Something that happens by itself, sooner or later.
#[derive(Clone, Copy)]
enum Event {
    JournalWrite,
    JournalReceipt,
    Errand(usize),
    File(usize),
    Worker(WorkerId, Move),
}

fn poll<T>(work: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    work.poll(&mut Context::from_waker(Waker::noop()))
}

fn complete<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        if let Poll::Ready(outcome) = poll(work.as_mut()) {
            return outcome;
        }
    }
}

fn ann() -> User {
    User { name: "ann".into(), is_admin: true, groups: Vec::new() }
}

fn new_core(mode: Mode, epoch: u32, settings: &Settings, history: History, now: Now) -> Core {
    let constants = Constants {
        mode,
        pool: "p".into(),
        epoch,
        systems: Bytes::new(),
        uploads: String::new(),
        owner: "owner".into(),
        address: Default::default(),
        is_local: true,
        spare_key: format!("key {epoch}").into(),
    };
    let mut core = Core::new(constants, settings.clone(), history, now).unwrap();
    core.begin(now);
    core
}

impl World {
    fn new(seed: u64) -> Self {
        let settings = Settings::read(&configuration(SETTINGS), ProviderKind::Yarn).unwrap();
        let now = Now { instant: Instant::now(), time: Time::from_millis(1_700_000_000_000) };
        Self {
            core: new_core(SERVING, 1, &settings, History::default(), now),
            settings,
            now,
            epoch: 1,
            journal: Journal::default(),
            snapshot: None,
            storage: Arc::default(),
            is_storage_hung: false,
            errands: Vec::new(),
            files: Files::default(),
            workers: BTreeMap::new(),
            is_calm: false,
            audit: Audit::default(),
            rng: Rng::with_seed(seed),
        }
    }

    /// Ends a step, as the master ends a batch.
    fn settle(&mut self) {
        self.core.settle(|_| true);
        self.journal.take_entries(&mut self.core);
        while let Some(effect) = self.core.poll_effect() {
            self.carry_out(effect);
        }
        self.take_snapshots();
        for worker in self.workers.values_mut() {
            worker.ask_for_receipts(&self.core, self.journal.end());
        }
        self.check();
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Save(mark) => self.journal.ask(mark),
            Effect::Order(worker, frame) => {
                self.order(worker, crate::wire::decode(&frame.unwrap()[crate::wire::LENGTH_BYTES..]).unwrap())
            }
            Effect::Request { worker, .. } => drop(self.workers.insert(worker, Worker::default())),
            Effect::Release(worker) => self.release(worker),
            Effect::Adopt(inherited) => self.adopt(&inherited),
            Effect::SaveOutput(job, part, blocks) => self.files.begun.push((job, part, blocks)),
            Effect::Errand(errand) => {
                let (job, stage, storage) = (errand.job, errand.stage, self.storage.clone());
                let is_marking =
                    matches!(errand.work, Work::Folder { step: FolderStep::Close { is_complete: true, .. }, .. });
                let work = Box::pin(async move { errands::try_once(&storage, *errand).await });
                self.errands.push(Errand { job, stage, is_marking, work });
            }
            _ => {}
        }
    }

    /// Lets one thing happen, and returns whether anything could.
    fn step(&mut self) -> bool {
        let mut events = Vec::new();
        events.extend(self.journal.can_write().then_some(Event::JournalWrite));
        events.extend(self.journal.has_receipt().then_some(Event::JournalReceipt));
        events.extend((0..self.errands.len()).filter(|_| !self.is_storage_hung).map(Event::Errand));
        events.extend((0..self.files.begun.len()).filter(|_| !self.is_storage_hung).map(Event::File));
        for (id, worker) in &self.workers {
            events.extend(worker.moves().map(|next| Event::Worker(*id, next)));
        }
        let Some(event) = self.rng.choice(events) else { return false };
        match event {
            Event::JournalWrite => self.write_journal(),
            Event::JournalReceipt => self.grant_receipts(),
            Event::Errand(place) => {
                if let Poll::Ready(outcome) = poll(self.errands[place].work.as_mut()) {
                    let Errand { job, stage, .. } = self.errands.remove(place);
                    self.core.on_errand(job, stage, outcome);
                }
            }
            Event::File(place) => self.store_file(place),
            Event::Worker(worker, next) => self.make_move(worker, next),
        }
        self.settle();
        true
    }

    fn wait(&mut self, time: Duration) {
        self.audit.has_had_late_workers |= self.workers.values().any(Worker::is_cut_off);
        self.now = Now { instant: self.now.instant + time, time: Time(self.now.time.0 + time) };
        self.core.set_time(self.now);
        self.settle();
    }

    /// Time passes only when nothing else can happen.
    #[track_caller]
    fn run_until(&mut self, what: &str, patience: Duration, is_done: impl Fn(&Self) -> bool) {
        let deadline = self.now.instant + patience;
        while !is_done(self) {
            if !self.step() {
                assert!(self.now.instant < deadline, "it takes over {patience:?} until {what}");
                self.wait(
                    self.core.next_deadline().saturating_duration_since(self.now.instant).max(Duration::from_millis(1)),
                );
            }
        }
    }

    /// The master dies with all that it has not saved, and another takes over.
    fn restart(&mut self, mode: Mode) {
        self.errands.clear();
        self.files.begun.clear();
        self.snapshot = None;
        self.audit.forget_unsaved();
        for worker in self.workers.values_mut() {
            worker.disconnect();
        }
        self.epoch += 1;
        self.core = new_core(mode, self.epoch, &self.settings, self.journal.reopen(), self.now);
        self.check_output(self.core.history());
        if mode == SERVING {
            self.core.on_provider(ProviderEvent::Nodes(workers::nodes()));
        }
        self.settle();
    }

    fn submit(&mut self, job: Job) -> Result<JobId, Rejection> {
        self.accept(Submission::new(ann(), job, None), None)
    }

    fn retry(&mut self, job: JobId) -> Result<JobId, Rejection> {
        let retry = self.core.retry_of(&ann(), job)?;
        let submission = complete(plan::retry(retry, &self.storage, &plan::Uploads::new()))?;
        self.accept(submission, Some(job))
    }

    fn accept(&mut self, mut submission: Submission, retried: Option<JobId>) -> Result<JobId, Rejection> {
        if submission.stages.is_empty() {
            submission.stages = complete(plan::plan(&submission.job, &self.storage, &plan::Uploads::new()))?;
            submission.shuffle_key = submission.job.mapreduce().map(|_| String::from("key").into());
        }
        let job = self.core.submit(submission, None)?;
        self.journal.take_entries(&mut self.core);
        self.audit.note_submission(job, retried, self.journal.end());
        self.settle();
        Ok(job)
    }

    fn kill(&mut self, job: JobId) {
        self.core.kill(job, None).unwrap();
        self.journal.take_entries(&mut self.core);
        self.audit.note_kill(job, self.journal.end());
        self.settle();
    }

    fn is_drained(&self) -> bool {
        *self.core.phase() == Phase::Drained
    }
}
