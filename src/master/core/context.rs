//! What all parts of the core share.

use std::collections::VecDeque;

use bytes::Bytes;

use super::bypass::Bypass;
use super::journal::{Journal, Sequel};
use super::{Effect, Mark, Mode, Notice, Rejection, notices};
use crate::history::stored::{self, Draft, Head, Unwritable};
use crate::history::{Container, Entry, History, JobRecord};
use crate::model::{Host, JobId, MasterAddress, Now, Secret, WorkerId};
use crate::scheduler::Scheduler;
use crate::settings::Settings;
use crate::wire::{self, Order};

/// What never changes about a master.
pub(crate) struct Constants {
    pub(crate) mode: Mode,
    pub(crate) pool: String,
    /// The epoch is greater than that of every earlier master of the pool.
    pub(crate) epoch: u32,
    /// What tasks are told: the pool's file systems, encoded, and the location of its uploads.
    pub(crate) systems: Bytes,
    pub(crate) uploads: String,
    pub(crate) owner: String,
    pub(crate) address: MasterAddress,
    /// Whether the workers are on the master's own machine, whatever hosts they pretend to be on.
    pub(crate) is_local: bool,
    /// This key signs tasks' tokens, unless the history has a key for that.
    pub(crate) spare_key: Secret,
}

pub(super) struct Context {
    pub(super) now: Now,
    pub(super) constants: Constants,
    pub(super) settings: Settings,
    pub(super) scheduler: Scheduler,
    pub(super) journal: Journal,
    pub(super) bypass: Bypass,
    pub(super) effects: VecDeque<Effect>,
    /// Jobs that may be ready for their next step.
    pub(super) stirred: VecDeque<JobId>,
    history: History,
    /// The snapshot that is being taken.
    draft: Option<Draft>,
    /// The pool's priority, as the provider was last told it.
    priority: Option<i32>,
}

impl Context {
    pub(super) fn new(
        constants: Constants,
        settings: Settings,
        history: History,
        scheduler: Scheduler,
        now: Now,
    ) -> Self {
        let (journal, bypass, effects, stirred) = Default::default();
        Self {
            now,
            constants,
            settings,
            scheduler,
            journal,
            bypass,
            effects,
            stirred,
            history,
            draft: None,
            priority: None,
        }
    }

    pub(super) fn history(&self) -> &History {
        &self.history
    }

    pub(super) fn history_and_scheduler(&mut self) -> (&History, &mut Scheduler) {
        (&self.history, &mut self.scheduler)
    }

    /// Where other tasks reach those in a container.
    pub(super) fn address_of(&self, Container { host, address, .. }: &Container) -> Host {
        if self.constants.is_local { Host::new("127.0.0.1") } else { address.as_ref().unwrap_or(host).clone() }
    }

    pub(super) fn record(&self, id: JobId) -> Result<&JobRecord, Rejection> {
        self.history.jobs.get(&id).map(|record| &**record).ok_or_else(|| Rejection::no_such_job(&id.to_string()))
    }

    /// Only this and [`Self::forget`] change the history.
    pub(super) fn commit(&mut self, entry: Entry) {
        self.bypass.route(&entry, &self.history, self.now.instant, &mut self.journal);
        notices::of_entry(&self.history, &entry, &mut self.effects);
        if let Some(draft) = &mut self.draft {
            draft.prepare_for(&self.history, &entry);
        }
        self.history.apply(entry);
    }

    /// Commits that an ended job is forgotten, and returns its record.
    pub(super) fn forget(&mut self, job: JobId) -> Option<Box<JobRecord>> {
        self.journal.append(&Entry::Forgotten(job));
        self.history.forget(job)
    }

    /// Gives the journal what it lacks of a job's output.
    pub(super) fn journal_flood(&mut self, job: JobId) {
        self.bypass.journal(job, &self.history, &mut self.journal);
    }

    /// Begins a snapshot of the history as it is now. It takes the place of any snapshot that is not complete.
    pub(super) fn begin_snapshot(&mut self) -> Head {
        // The entries before a snapshot must add up to it.
        for (job, ..) in self.bypass.floods() {
            self.journal_flood(job);
        }
        let (head, draft) = Draft::begin(&self.history);
        self.draft = Some(draft);
        head
    }

    /// The next jobs of the snapshot, which may be none. `None` once it is complete.
    pub(super) fn continue_snapshot(&mut self, tasks: usize) -> Option<Vec<Result<stored::Job, Unwritable>>> {
        self.draft.take_if(|draft| draft.is_complete());
        Some(self.draft.as_mut()?.step(&self.history, tasks))
    }

    pub(super) fn is_in_snapshot(&self, job: JobId) -> bool {
        self.draft.as_ref().is_some_and(|draft| draft.needs(job))
    }

    pub(super) fn emit(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub(super) fn notice(&mut self, notice: Notice) {
        self.emit(Effect::Notice(notice));
    }

    /// The order is encoded at once, so that the next launch of a batch reuses the memory of this one.
    pub(super) fn order(&mut self, worker: WorkerId, order: Order) {
        self.emit(Effect::Order(worker, wire::frame(&order)));
    }

    pub(super) fn stir(&mut self, job: JobId) {
        self.stirred.push_back(job);
    }

    /// Has the entries so far written now, rather than with those of the next moments.
    pub(super) fn hasten(&mut self) {
        self.emit(Effect::Hasten);
    }

    /// Holds a sequel back until the journal has every entry so far.
    pub(super) fn once_saved(&mut self, sequel: Sequel) {
        self.effects.extend(self.journal.ask_to_save().map(Effect::Save));
        self.journal.hold(sequel);
        self.take_sequels();
    }

    pub(super) fn note_saved(&mut self, mark: Mark) {
        self.journal.note_saved(mark);
        self.take_sequels();
    }

    fn take_sequels(&mut self) {
        while let Some(sequel) = self.journal.next_sequel() {
            match sequel {
                Sequel::Emit(effect) => self.emit(effect),
                Sequel::Stir(job) => self.stir(job),
            }
        }
    }

    /// Passes on what the scheduler has counted, and the priority that it wants for the pool.
    pub(super) fn pass_on_figures(&mut self) {
        if let backoffs @ 1.. = self.scheduler.take_backoffs() {
            self.notice(Notice::Backoffs(backoffs));
        }
        let priority = self.scheduler.priority_awaiting_workers().filter(|_| self.settings.follow_job_priority);
        if std::mem::replace(&mut self.priority, priority) != priority {
            self.emit(Effect::FollowPriority(priority));
        }
    }
}
