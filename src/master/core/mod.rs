//! All that a master decides. It is pure: it has no IO, clock, lock or task. Its owner works in batches:
//!
//! 1. [`Core::set_time`];
//! 2. any number of events, such as [`Core::on_reports`], and of requests, such as [`Core::submit`];
//! 3. [`Core::settle`], which places what can be placed;
//! 4. [`Core::take_entries`] for the journal, and then [`Core::poll_effect`] until it gives `None`;
//! 5. a wait for the next event, or for [`Core::next_deadline`].
//!
//! Each part owns its state, and reaches the history, the scheduler and the effects through the `Context`. This file
//! only routes events to the parts.

mod archive;
mod arrivals;
mod bypass;
mod commits;
mod context;
mod drains;
mod effects;
mod filing;
mod intake;
mod journal;
mod late_ends;
mod launch;
mod launch_script;
mod leases;
mod mail;
mod meter;
mod notices;
mod recovery;
mod remarks;
mod reports;
mod requests;
mod retry;
mod rooms;
mod sequence;
mod shuffle;
mod stages;
mod stopping;
mod task_tokens;
mod uploads;
mod users;
mod views;
mod workers;

use std::time::{Duration, Instant};

pub(crate) use self::bypass::OutputMark;
use self::commits::Commits;
pub(crate) use self::commits::{Errand, ErrandError, Finding, Work};
pub(crate) use self::context::Constants;
use self::context::Context;
pub(crate) use self::effects::{Effect, Holding};
use self::filing::Filing;
use self::intake::Intake;
pub(crate) use self::intake::Submission;
pub(crate) use self::journal::Mark;
use self::late_ends::LateEnds;
use self::leases::Leases;
use self::mail::Mail;
use self::meter::Meter;
pub(crate) use self::notices::Notice;
use self::recovery::Takeover;
pub(crate) use self::recovery::Unfit;
use self::remarks::Remarks;
pub(crate) use self::reports::{Census, Report};
pub(crate) use self::requests::Rejection;
pub(crate) use self::retry::Retry;
use self::rooms::Rooms;
use self::sequence::Graces;
use self::shuffle::Shuffle;
pub(crate) use self::stopping::Phase;
use self::stopping::Stopping;
use self::uploads::Uploads;
pub(crate) use self::views::{JobFilter, Views};
use self::workers::Workers;
pub(crate) use self::workers::{Reception, given_up_after};
use crate::history::{Container, Entry, History, Part, stored};
use crate::model::{AttemptId, Ended, JobId, Now, Outcome, ProviderEvent, Role, Started, State, TaskId, WorkerId};
use crate::scheduler;
use crate::settings::Settings;
use crate::wire::{self, Order};

/// The master wakes at least this often, for what is not worth a deadline of its own.
const TICK: Duration = Duration::from_secs(1);

/// What a master is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// It runs jobs until it is stopped or, with `until_idle`, until it has had none for the idle time-out.
    Serving { until_idle: bool, accession: Accession },
    /// The pool's workers have ended. It kills every job, puts their output folders in order, and stops.
    Killing,
    /// The master only answers questions about a pool that is not running.
    ReadOnly,
}

/// How a master has come to have its pool.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Accession {
    /// A user has started the pool.
    Start,
    /// The master goes on where another has left off that did not mean to end.
    Succession,
    /// The master goes on from one of another build. All its workers are of that other build too.
    Upgrade,
}

pub(crate) struct Core {
    cx: Context,
    intake: Intake,
    commits: Commits,
    shuffle: Shuffle,
    leases: Leases,
    mail: Mail,
    remarks: Remarks,
    graces: Graces,
    rooms: Rooms,
    workers: Workers,
    takeover: Takeover,
    filing: Filing,
    late_ends: LateEnds,
    uploads: Uploads,
    stopping: Stopping,
    meter: Meter,
    tick_at: Instant,
}

impl Core {
    /// The core does nothing until [`Self::begin`] is called.
    pub(crate) fn new(constants: Constants, settings: Settings, history: History, now: Now) -> Result<Self, Unfit> {
        let scheduler = recovery::scheduler_for(&history, &constants, settings.policy.clone(), now)?;
        Ok(Self {
            intake: Intake::new(&history, now),
            commits: Commits::default(),
            shuffle: Shuffle::default(),
            leases: Leases::default(),
            mail: Mail::default(),
            remarks: Remarks::default(),
            graces: Graces::default(),
            rooms: Rooms::default(),
            workers: Workers::default(),
            takeover: Takeover::new(now),
            filing: Filing::default(),
            late_ends: LateEnds::default(),
            uploads: Uploads::new(now),
            stopping: Stopping::new(constants.mode, now),
            meter: Meter::new(now),
            tick_at: now.instant + TICK,
            cx: Context::new(constants, settings, history, scheduler, now),
        })
    }

    /// Takes over what the master before has left.
    pub(crate) fn begin(&mut self, now: Now) {
        self.set_time(now);
        self.tick_at = now.instant + TICK;
        match self.cx.constants.mode {
            Mode::ReadOnly => return,
            Mode::Killing => recovery::kill_all(&mut self.cx),
            Mode::Serving { accession, .. } => {
                recovery::begin_journal(&mut self.cx);
                self.stopping.inherit(&mut self.cx, accession);
                self.takeover.begin(&mut self.cx, &mut self.workers);
                drains::resume(&mut self.cx, accession == Accession::Upgrade);
                self.shuffle.resume(&mut self.cx);
                self.leases.resume(&self.cx);
                rooms::resume(&mut self.cx);
            }
        }
        // What the scheduler has found on being restored must be on record before any job moves on.
        self.carry_out();
        recovery::resume_jobs(&mut self.cx);
        self.carry_out();
    }

    pub(crate) fn set_time(&mut self, now: Now) {
        self.cx.now = now;
        self.cx.scheduler.set_time(now.instant);
    }

    pub(crate) fn on_provider(&mut self, event: ProviderEvent) {
        let Self { cx, workers, .. } = self;
        match event {
            ProviderEvent::Nodes(nodes) => cx.scheduler.set_nodes(nodes),
            ProviderEvent::NodesUnlisted => cx.scheduler.allow_unlisted_nodes(),
            ProviderEvent::Waiting { worker, cause } => cx.scheduler.worker_waits(worker, &cause),
            ProviderEvent::Granted { worker, container: id, host, address } => {
                workers.grant(cx, worker, Container { id, host, address });
            }
            ProviderEvent::Failed { worker, cause } => workers.lose(cx, worker, &cause),
            ProviderEvent::Gone { worker, cause } => {
                workers.remove(cx, worker, &cause);
                self.rooms.forget(worker);
                self.takeover.forget(worker);
                self.carry_out();
                if self.cx.history().workers.contains_key(&worker) {
                    self.cx.commit(Entry::Gone(worker));
                }
            }
            ProviderEvent::WantedBack { worker, substitute } => cx.scheduler.give_back(worker, substitute),
            ProviderEvent::Revoked(cause) => self.stopping.revoke(cause),
        }
        self.carry_out();
    }

    /// A master that is about to end calls this, to commit what it would otherwise commit only later.
    pub(crate) fn wind_up(&mut self) {
        self.meter.record(&mut self.cx);
    }

    /// This is called once the pool has stopped. From here on, the end of a worker is no loss.
    pub(crate) fn expect_workers_to_end(&mut self) {
        self.workers.retire_all();
    }

    /// A worker has dialled in. If it is accepted, this connection takes the place of any that it had.
    pub(crate) fn on_joined(&mut self, worker: WorkerId) -> Reception {
        let reception = self.workers.receive(&mut self.cx, worker);
        if matches!(reception, Reception::Accept(_)) {
            self.cx.order(worker, Order::Address(self.cx.constants.address.clone(), self.cx.constants.systems.clone()));
        }
        self.takeover.note_absence(worker);
        self.carry_out();
        reception
    }

    /// A worker's connection has broken, and it may be working on.
    pub(crate) fn on_left(&mut self, worker: WorkerId, cause: &str) {
        self.workers.note_break(&mut self.cx, worker, cause);
        self.carry_out();
    }

    /// A worker has been silent for so long that it has ended its tasks.
    pub(crate) fn on_silent(&mut self, worker: WorkerId) {
        self.workers.lose(&mut self.cx, worker, workers::SILENT);
        self.carry_out();
    }

    pub(crate) fn on_reports(&mut self, worker: WorkerId, reports: Vec<wire::Report>) {
        for report in reports {
            if self.workers.has(worker) {
                self.on_report(worker, report);
                self.carry_out();
            }
        }
    }

    /// The journal has all that had been committed when [`Effect::Save`] gave this mark.
    pub(crate) fn on_saved(&mut self, mark: Mark) {
        self.cx.note_saved(mark);
        self.carry_out();
    }

    pub(crate) fn on_errand(&mut self, job: JobId, stage: usize, outcome: Result<Finding, ErrandError>) {
        self.commits.on_errand(&mut self.cx, job, stage, outcome);
        self.carry_out();
    }

    /// The file that [`Effect::SaveOutput`] asked for is in staging.
    pub(crate) fn on_output_saved(&mut self, job: JobId, part: &Part) {
        self.filing.on_saved(&mut self.cx, job, part);
    }

    /// Ends a batch: acts on deadlines, lets the scheduler decide, and sees to the history's bounds. A job that a client
    /// `is_following` is not forgotten.
    pub(crate) fn settle(&mut self, is_following: impl Fn(JobId) -> bool) {
        let is_tick = self.tick_at <= self.cx.now.instant;
        if is_tick {
            self.tick_at = self.cx.now.instant + TICK;
        }
        if *self.phase() >= Phase::Drained {
            return;
        }
        let due = self.late_ends.take_due(&self.cx);
        self.take_late_ends(due);
        let Self { cx, workers, .. } = self;
        if is_tick {
            workers.give_up_on_absent(cx);
            self.leases.end_lapsed(cx);
            self.graces.end_overdue(cx);
            self.uploads.discard_unused(cx);
        }
        self.commits.wake_due(cx);
        self.intake.hold_weight(cx);
        self.takeover.put_to_work(cx, workers);
        // Kills come before placing.
        self.carry_out();
        if self.cx.constants.mode != Mode::Killing {
            self.cx.scheduler.schedule();
            self.carry_out();
        }
        self.workers.arrivals.end_batch();
        self.cx.pass_on_figures();
        self.meter.read(&mut self.cx);
        archive::forget_old_jobs(&mut self.cx, &mut self.commits, is_following);
        self.filing.begin_due(&mut self.cx, &self.late_ends);
        self.stopping.update(&mut self.cx, || self.commits.is_busy());
    }

    /// Moves the entries that the journal has yet to be given to the end of `batch`.
    pub(crate) fn take_entries(&mut self, batch: &mut Vec<u8>) {
        self.cx.journal.take_entries(batch);
    }

    /// A mark for the output that has been reported so far. Some of it may still be on its way to a file.
    pub(crate) fn output_mark(&self) -> OutputMark {
        self.cx.bypass.end()
    }

    /// Whether the entries so far cover all that was reported before the mark.
    pub(crate) fn covers(&self, mark: OutputMark) -> bool {
        self.cx.bypass.is_past(mark) && self.late_ends.is_past(mark)
    }

    /// Begins a snapshot of the history as it is now. [`Self::continue_snapshot`] gives its jobs. It may add entries,
    /// which belong before the snapshot.
    pub(crate) fn begin_snapshot(&mut self) -> stored::Head {
        self.cx.begin_snapshot()
    }

    /// Copies about so many tasks, and returns the jobs that this completes. `None` once there are no more.
    pub(crate) fn continue_snapshot(&mut self, tasks: usize) -> Option<Vec<Result<stored::Job, stored::Unwritable>>> {
        self.cx.continue_snapshot(tasks)
    }

    pub(crate) fn has_entries(&self) -> bool {
        self.cx.journal.has_entries()
    }

    pub(crate) fn poll_effect(&mut self) -> Option<Effect> {
        self.cx.effects.pop_front()
    }

    /// When [`Self::settle`] has something to do even if no event comes.
    pub(crate) fn next_deadline(&self) -> Instant {
        if *self.phase() >= Phase::Drained {
            return self.tick_at;
        }
        let of_scheduler = self.cx.scheduler.next_deadline().filter(|_| self.cx.constants.mode != Mode::Killing);
        let deadlines = [
            of_scheduler,
            self.takeover.deadline(),
            self.commits.deadline(),
            self.late_ends.deadline(&self.cx),
            self.stopping.deadline(&self.cx),
        ];
        deadlines.into_iter().flatten().fold(self.tick_at, Instant::min)
    }

    pub(crate) fn phase(&self) -> &Phase {
        self.stopping.phase()
    }

    pub(crate) fn history(&self) -> &History {
        self.cx.history()
    }

    pub(crate) fn views(&self) -> Views<'_> {
        Views { cx: &self.cx, commits: &self.commits, meter: &self.meter, remarks: &self.remarks, phase: self.phase() }
    }

    fn take_end(&mut self, worker: WorkerId, ended: Ended) {
        self.takeover.note_end(ended.attempt);
        self.workers.end_attempt(&mut self.cx, worker, ended);
    }

    fn take_late_ends(&mut self, ends: Vec<(WorkerId, Ended)>) {
        for (worker, ended) in ends {
            self.take_end(worker, ended);
            self.carry_out();
        }
    }

    fn on_report(&mut self, worker: WorkerId, report: wire::Report) {
        // An attempt that is missing from what a worker runs would be launched again, unless its end is known.
        if matches!(report, wire::Report::Resumed(..)) {
            let ends = self.late_ends.take_from(worker);
            self.take_late_ends(ends);
        }
        let Self { cx, workers, takeover, .. } = self;
        match report {
            wire::Report::Started(started) => recovery::adopt(cx, worker, started),
            wire::Report::Output { attempt, stream, offset, bytes } => {
                let entries = cx.history().sift_output((worker, attempt), stream, offset, bytes);
                for entry in entries.into_iter().flatten().flatten() {
                    cx.commit(entry);
                }
            }
            wire::Report::Ended(ended) => {
                if let Some(ended) = self.late_ends.hold(cx, worker, ended) {
                    self.take_end(worker, ended);
                }
            }
            wire::Report::Warm(processes) => cx.scheduler.note_warm(worker, &processes),
            wire::Report::Resumed(running, kept_for) => {
                cx.scheduler.note_warm(worker, &[]);
                self.shuffle.reconcile(cx, worker, kept_for);
                for attempt in takeover.reconcile(cx, workers, worker, &running) {
                    self.launch(worker, attempt);
                }
            }
            wire::Report::Filled(attempt, shuffle_port) => self.rooms.note_start(cx, attempt, shuffle_port),
            wire::Report::Status(attempt, text) => self.remarks.note(cx, (worker, attempt), &text),
            wire::Report::Alive => {}
        }
    }

    /// Does what the scheduler has decided, and takes each job that was stirred as far as it can go.
    fn carry_out(&mut self) {
        loop {
            if let Some(job) = self.cx.stirred.pop_front() {
                self.shuffle.redo_lost_maps(&mut self.cx, &self.workers, job, None);
                if stages::advance(&mut self.cx, &mut self.commits, job) {
                    self.shuffle.discard(&mut self.cx, job);
                    self.mail.close(&mut self.cx, job);
                    self.stopping.note_busy(self.cx.now);
                } else {
                    self.graces.note(&self.cx, job);
                }
            } else if let Some(effect) = self.cx.scheduler.poll_effect() {
                self.on_decision(effect);
            } else {
                return;
            }
        }
    }

    fn on_decision(&mut self, effect: scheduler::Effect) {
        let Self { cx, workers, .. } = self;
        match effect {
            scheduler::Effect::Launch { attempt, job, task, worker, locality } => {
                let Some((job, stage, record)) = stages::named(cx.history(), job) else { return };
                // Rooms are numbered as they are granted.
                let plan = &record.stages[stage].plan;
                let task = TaskId::new(stage, if plan.role == Role::Room { plan.task_count() } else { task });
                let started = Started { attempt, job, task, number: record.attempts.count(task) + 1 };
                if record.started_at.is_none() && workers.arrivals.is_fresh(worker) {
                    cx.commit(Entry::StartsCold(job));
                }
                cx.commit(Entry::Launched(started, worker, locality, cx.now.time));
                self.launch(worker, attempt);
            }
            scheduler::Effect::Kill { attempt, worker } => cx.order(worker, Order::Kill(attempt)),
            scheduler::Effect::AttemptEnded { attempt, state, task_state } => {
                let result = workers.take_result(attempt);
                let Some(started) = cx.history().running.get(&attempt).map(|running| running.started) else { return };
                let job = started.job;
                self.rooms.note_end(cx, started);
                let unreachable = match &result.outcome {
                    Outcome::SourceLost { address, .. } => Some(address.clone()),
                    _ => None,
                };
                let last_words = self.mail.serves(job).then(|| result.stderr_tail.clone());
                cx.commit(Entry::Ended(result, state, task_state, cx.now.time));
                self.remarks.note_end(started);
                if let Some(last_words) = last_words {
                    self.mail.note_end(cx, started, &last_words);
                }
                if task_state == State::Pending {
                    // A successor adopts the task's next attempt only if it knows that this one has ended.
                    cx.hasten();
                    self.shuffle.redo_lost_maps(cx, workers, job, unreachable.as_deref());
                    cx.stir(job);
                }
            }
            scheduler::Effect::JobEnded { job, ending } => {
                if let Some((job, stage, _)) = stages::named(cx.history(), job) {
                    stages::end_tasks(cx, job, stage, ending);
                }
            }
            scheduler::Effect::Request { worker, profile, place } => {
                workers.arrivals.note_request(worker, cx.now.instant);
                let relax_at = cx.now.instant + cx.settings.policy.locality_wait;
                cx.emit(Effect::Request { worker, profile, place, relax_at });
            }
            scheduler::Effect::Release { worker } => {
                workers.release(cx, worker);
                self.takeover.forget(worker);
                self.shuffle.note_loss(cx, worker);
            }
        }
    }

    fn launch(&mut self, worker: WorkerId, attempt: AttemptId) {
        match launch::order_for(&self.cx, attempt, None) {
            Ok(launch) => {
                if launch.shuffle_key.is_some() || launch.job_folder.is_some() {
                    self.shuffle.note_keeping(&mut self.cx, launch.started.job, worker);
                }
                self.cx.order(worker, Order::Launch(launch));
            }
            Err(outcome) => self.workers.end_attempt(&mut self.cx, worker, Ended::without_trace(attempt, outcome)),
        }
    }
}
