//! Which workers are in touch, how long the others are waited for, and what the ends of their attempts mean.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry as Entered;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::arrivals::Arrivals;
use super::context::Context;
use super::journal::Sequel;
use super::{Effect, Notice, rooms};
use crate::history::{Container, Entry, Worker};
use crate::model::{AttemptId, Ended, Outcome, WorkerId};
use crate::scheduler::Verdict;

pub(super) const SILENT: &str = "it was silent for longer than mitten.worker.master-timeout";

/// What to do with a worker's new connection.
pub(crate) enum Reception {
    /// Accept it. This is how long either side may be silent.
    Accept(Duration),
    /// Keep it, and offer it again once the worker's container is granted. A release dismisses it too.
    Wait,
    Dismiss,
}

#[derive(Default)]
pub(super) struct Workers {
    /// The workers that have a container and are still of use.
    contacts: FxHashMap<WorkerId, Contact>,
    /// The workers that are of no more use, but may hold results that the journal lacks.
    leaving: BTreeSet<WorkerId>,
    /// Each result is held from when its attempt's end is known until the scheduler has said what that means.
    results: FxHashMap<AttemptId, Ended>,
    pub(super) arrivals: Arrivals,
}

#[derive(Clone, Copy, PartialEq)]
enum Contact {
    /// The worker has never connected.
    Expected,
    /// The worker is out of touch, but may still be running tasks until this time.
    Away(Instant),
    Connected,
}

/// After this long, a worker that is cut off has ended its tasks, so none of them can run twice at once.
pub(crate) fn given_up_after(patience: Duration) -> Duration {
    patience + patience / 2
}

impl Workers {
    pub(super) fn has(&self, worker: WorkerId) -> bool {
        self.contacts.contains_key(&worker)
    }

    pub(super) fn is_connected(&self, worker: WorkerId) -> bool {
        self.contacts.get(&worker) == Some(&Contact::Connected)
    }

    pub(super) fn grant(&mut self, cx: &mut Context, worker: WorkerId, container: Container) {
        let Some(profile) = cx.scheduler.profile_of(worker) else { return };
        let (profile, size) = (profile.name.clone(), profile.size);
        cx.scheduler.worker_granted(worker, &container.host);
        if cx.history().drained_hosts.contains(&container.host) {
            cx.scheduler
                .worker_lost(worker, &format!("its container was granted on {}, which is drained", container.host));
        }
        let container = container.into();
        cx.commit(Entry::Granted(worker, Worker { container, profile, size, is_drained: false, is_outdated: false }));
        cx.hasten();
        self.contacts.insert(worker, Contact::Expected);
    }

    /// A worker is accepted once it has dialled in and its container is known, in either order.
    pub(super) fn receive(&mut self, cx: &mut Context, worker: WorkerId) -> Reception {
        if let Some(contact) = self.contacts.get_mut(&worker) {
            *contact = Contact::Connected;
            cx.scheduler.worker_away(worker);
            return Reception::Accept(cx.settings.master_timeout);
        }
        let is_coming = cx.scheduler.profile_of(worker).is_some() && !cx.history().workers.contains_key(&worker);
        if is_coming || self.leaving.contains(&worker) { Reception::Wait } else { Reception::Dismiss }
    }

    pub(super) fn wait_for(&mut self, worker: WorkerId, until: Instant) {
        self.contacts.insert(worker, Contact::Away(until));
    }

    pub(super) fn note_break(&mut self, cx: &mut Context, worker: WorkerId, cause: &str) {
        if !self.is_connected(worker) {
            return;
        }
        if cx.history().attempts_on(worker).is_empty() {
            return self.lose(cx, worker, cause);
        }
        cx.notice(Notice::WorkerOutOfTouch { container: container_of(cx, worker), cause: cause.into() });
        self.wait_for(worker, cx.now.instant + given_up_after(cx.settings.master_timeout));
        cx.scheduler.worker_away(worker);
        cx.emit(Effect::Doubt(worker));
    }

    pub(super) fn give_up_on_absent(&mut self, cx: &mut Context) {
        let is_overdue = |contact: &Contact| matches!(contact, Contact::Away(until) if *until <= cx.now.instant);
        let overdue = self.contacts.iter().filter(|(_, contact)| is_overdue(contact));
        for worker in BTreeSet::from_iter(overdue.map(|(worker, _)| *worker)) {
            self.lose(cx, worker, SILENT);
        }
    }

    /// The worker runs no tasks any more, and is of no use.
    pub(super) fn lose(&mut self, cx: &mut Context, worker: WorkerId, cause: &str) {
        let (was_coming, contact) = (self.arrivals.forget(worker), self.retire(worker));
        if contact == Some(Contact::Expected) {
            penalize_host_of(cx, worker);
        }
        // A worker that has been released is no loss.
        if was_coming || contact.is_some() {
            let container = container_of(cx, worker);
            cx.notice(Notice::WorkerLost { container, cause: cause.into(), had_started: !was_coming });
        }
        for attempt in cx.history().attempts_on(worker) {
            let mut lost = Ended::without_trace(attempt, Outcome::Lost(format!("its worker was lost: {cause}")));
            let started = cx.history().running[&attempt].started;
            if let Entered::Vacant(result) = self.results.entry(attempt) {
                if let Some(verdict) = rooms::judge(cx, started, &mut lost) {
                    cx.scheduler.attempt_ended(attempt, verdict);
                }
                result.insert(lost);
            }
        }
        cx.scheduler.worker_lost(worker, cause);
    }

    /// The worker's container has ended, or will never be granted.
    pub(super) fn remove(&mut self, cx: &mut Context, worker: WorkerId, cause: &str) {
        self.lose(cx, worker, cause);
        self.leaving.remove(&worker);
        cx.scheduler.worker_gone(worker, cause);
    }

    /// The release waits for the journal, since a worker keeps its results until they are saved and would take them
    /// with it.
    pub(super) fn release(&mut self, cx: &mut Context, worker: WorkerId) {
        self.arrivals.forget(worker);
        self.retire(worker);
        if self.leaving.contains(&worker) {
            cx.once_saved(Sequel::Emit(Effect::Release(worker)));
        } else {
            cx.emit(Effect::Release(worker));
        }
    }

    pub(super) fn end_attempt(&mut self, cx: &mut Context, worker: WorkerId, mut ended: Ended) {
        let attempt = ended.attempt;
        let Some(running) = cx.history().running.get(&attempt).filter(|running| running.worker == worker) else {
            return;
        };
        let started = running.started;
        if ended.outcome == Outcome::Stopped && cx.record(started.job).is_ok_and(|job| job.is_released()) {
            // A leased task is meant to run until its lease is given back, so this stop is a success.
            ended.outcome = Outcome::Exited(0);
        }
        let verdict = match ended.outcome {
            Outcome::Exited(0) => Verdict::Succeeded,
            Outcome::Stopped | Outcome::Lost(_) | Outcome::WorkerUnfit(_) | Outcome::SourceLost { .. } => {
                Verdict::Interrupted
            }
            _ => Verdict::Failed,
        };
        if matches!(ended.outcome, Outcome::WorkerUnfit(_)) {
            penalize_host_of(cx, worker);
            cx.scheduler.give_back(worker, false);
        }
        let verdict = rooms::judge(cx, started, &mut ended).unwrap_or(verdict);
        self.results.insert(attempt, ended);
        cx.scheduler.attempt_ended(attempt, verdict);
    }

    pub(super) fn take_result(&mut self, attempt: AttemptId) -> Ended {
        let given_up = || Ended::without_trace(attempt, Outcome::Lost("its worker was given up".into()));
        self.results.remove(&attempt).unwrap_or_else(given_up)
    }

    pub(super) fn retire_all(&mut self) {
        self.arrivals = Arrivals::default();
        self.leaving.extend(std::mem::take(&mut self.contacts).into_keys());
    }

    fn retire(&mut self, worker: WorkerId) -> Option<Contact> {
        let contact = self.contacts.remove(&worker)?;
        if contact != Contact::Expected {
            self.leaving.insert(worker);
        }
        Some(contact)
    }
}

fn container_of(cx: &Context, worker: WorkerId) -> Option<Arc<Container>> {
    cx.history().workers.get(&worker).map(|held| held.container.clone())
}

fn penalize_host_of(cx: &mut Context, worker: WorkerId) {
    if let Some(container) = container_of(cx, worker) {
        cx.emit(Effect::Penalize(container.host.clone()));
    }
}
