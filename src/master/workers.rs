//! What the master does on news of workers, from its provider and from the workers themselves.

use std::sync::Arc;
use std::time::Instant;

use super::entry::Entry;
use super::history::{Container, Worker};
use super::link::{Link, WorkerEvent, given_up_after};
use super::stages::stage_id;
use super::{Master, Phase};
use crate::metrics::ProviderError;
use crate::model::ProviderEvent as Event;
use crate::model::{Time, WorkerId};
use crate::scheduler::Verdict;
use crate::wire::{Ended, Order, Outcome, Report, Started};

impl Master {
    pub(super) fn on_provider(&mut self, event: Event) {
        match event {
            Event::Nodes(nodes) => self.scheduler.set_nodes(nodes),
            Event::Granted { worker, container, host } => {
                let Some(profile) = self.scheduler.profile_of(worker) else { return };
                let (profile, size) = (profile.name.clone(), profile.size);
                self.scheduler.worker_granted(worker, &host);
                let container = Arc::new(Container { id: container, host });
                self.commit(Entry::Granted(worker, Worker { container, profile, size }));
                self.flush();
                self.connections.expect(worker).into_iter().for_each(|link| self.admit(worker, link));
            }
            Event::Failed { worker, cause } => self.lose_worker(worker, &cause),
            Event::Gone { worker, cause } => {
                self.lose_worker(worker, &cause);
                self.scheduler.worker_gone(worker, &cause);
                self.carry_out();
                if self.history.workers.contains_key(&worker) {
                    self.commit(Entry::Gone(worker));
                }
            }
            Event::WantedBack { worker, substitute } => self.scheduler.give_back(worker, substitute),
            Event::Revoked(cause) => drop(self.phase.send_replace(Phase::Revoked(cause))),
        }
        self.carry_out();
    }

    pub(super) fn on_worker(&mut self, worker: WorkerId, event: WorkerEvent) {
        match event {
            WorkerEvent::Joined(link) => self.admit(worker, link),
            WorkerEvent::Reports(reports) => reports.into_iter().for_each(|report| self.on_report(worker, report)),
            _ if !self.connections.has_broken(worker) => {}
            WorkerEvent::Silent => self.lose_worker(worker, SILENT),
            WorkerEvent::Left(cause) if self.history.attempts_on(worker).is_empty() => self.lose_worker(worker, &cause),
            WorkerEvent::Left(cause) => {
                let container = self.history.workers.get(&worker).map(|held| &held.container.id);
                tracing::warn!(worker = container, cause, "a worker that runs tasks is out of touch");
                self.connections.wait_for(worker, Instant::now() + given_up_after(self.settings.master_timeout));
                self.scheduler.worker_away(worker);
                self.provider.doubt(worker);
            }
        }
        self.carry_out();
    }

    /// A worker is accepted once it has dialled in and its container is known, in either order.
    fn admit(&mut self, worker: WorkerId, link: Link) {
        let patience = self.settings.master_timeout;
        if self.connections.has(worker) {
            if self.connections.accept(worker, link, patience) {
                self.scheduler.worker_away(worker);
                self.takeover.note_absence(worker);
            }
        } else if self.scheduler.profile_of(worker).is_some() && !self.history.workers.contains_key(&worker) {
            self.connections.keep_waiting(worker, link);
        } else {
            self.connections.accept(worker, link, patience);
            self.connections.dismiss(worker);
        }
    }

    fn on_report(&mut self, worker: WorkerId, report: Report) {
        match report {
            _ if !self.connections.has(worker) => {}
            Report::Started(started) => self.adopt(worker, started),
            Report::Output { attempt, stream, offset, bytes } => {
                let entries = self.history.sift_output((worker, attempt), stream, offset, bytes);
                entries.into_iter().flatten().flatten().for_each(|entry| self.commit(entry));
            }
            Report::Ended(ended) => self.end_attempt(worker, ended),
            Report::Warm(processes) => self.scheduler.note_warm(worker, &processes),
            Report::Resumed(running, kept_for) => {
                self.scheduler.note_warm(worker, &[]);
                for job in kept_for {
                    match self.history.jobs.get(&job).is_some_and(|record| !record.state.has_ended()) {
                        true => self.note_keeping(job, worker),
                        false => self.order(worker, Order::Discard(job)),
                    }
                }
                for attempt in self.history.attempts_on(worker) {
                    // The order was lost with the connection, or with the master that gave it.
                    match (running.contains(&attempt), self.scheduler.is_stopping(attempt)) {
                        (true, false) => {}
                        (true, true) => self.order(worker, Order::Kill(attempt)),
                        (false, true) => self.end_attempt(worker, Ended::without_trace(attempt, Outcome::Stopped)),
                        (false, false) => self.launch(worker, attempt),
                    }
                }
                for attempt in running {
                    if self.history.running.get(&attempt).is_none_or(|known| known.worker != worker) {
                        self.order(worker, Order::Kill(attempt));
                    }
                }
                self.takeover.note_return(worker);
            }
            Report::Alive => {}
        }
        self.carry_out();
    }

    /// A launch is not waited for by the journal, so a worker may know of one that the journal does not.
    fn adopt(&mut self, worker: WorkerId, started: Started) {
        let Started { attempt, job, task, .. } = started;
        if self.history.jobs.get(&job).is_some_and(|record| record.may_start(started))
            && !self.history.running.contains_key(&attempt)
            && let Some(locality) = self.scheduler.adopt(attempt, stage_id(job, task.stage()), task.index(), worker)
        {
            self.commit(Entry::Launched(started, worker, locality, Time::now()));
        }
    }

    pub(super) fn end_attempt(&mut self, worker: WorkerId, mut ended: Ended) {
        let (attempt, is_unfit) = (ended.attempt, matches!(ended.outcome, Outcome::WorkerUnfit(_)));
        let Some(running) = self.history.running.get_mut(&attempt).filter(|it| it.worker == worker) else { return };
        if ended.outcome == Outcome::Stopped
            && self.history.jobs.get(&running.started.job).is_some_and(|job| job.is_released())
        {
            // It was to run until then.
            ended.outcome = Outcome::Exited(0);
        }
        let verdict = match ended.outcome {
            Outcome::Exited(0) => Verdict::Succeeded,
            Outcome::Stopped | Outcome::Lost(_) | Outcome::WorkerUnfit(_) | Outcome::SourceLost { .. } => {
                Verdict::Interrupted
            }
            _ => Verdict::Failed,
        };
        running.result = Some(ended.into());
        if is_unfit {
            self.penalize_host_of(worker);
            self.scheduler.give_back(worker, false);
        }
        self.scheduler.attempt_ended(attempt, verdict);
    }

    fn penalize_host_of(&mut self, worker: WorkerId) {
        self.history.workers.get(&worker).into_iter().for_each(|held| self.provider.penalize(&held.container.host));
    }

    pub(super) fn give_up_on_absent_workers(&mut self) {
        self.connections.overdue(Instant::now()).into_iter().for_each(|worker| self.lose_worker(worker, SILENT));
    }

    pub(super) fn lose_worker(&mut self, worker: WorkerId, cause: &str) {
        if self.connections.is_expected(worker) {
            self.penalize_host_of(worker);
        }
        let container = self.history.workers.get(&worker).map(|held| &held.container);
        let (id, host) = container.map(|container| (&container.id, container.host.as_str())).unzip();
        match (self.arrivals.forget(worker), self.connections.dismiss(worker)) {
            (true, _) => {
                ProviderError::WorkerStart.count();
                tracing::warn!(worker = id, host, cause, "a worker did not start");
            }
            (false, true) => {
                ProviderError::WorkerLost.count();
                tracing::warn!(worker = id, host, cause, "a worker was lost");
            }
            // It had been released.
            (false, false) => {}
        }
        for (attempt, running) in self.history.running.iter_mut().filter(|(_, running)| running.worker == worker) {
            let lost = || Ended::without_trace(*attempt, Outcome::Lost(format!("its worker was lost: {cause}")));
            running.result.get_or_insert_with(|| lost().into());
        }
        self.scheduler.worker_lost(worker, cause);
    }
}

const SILENT: &str = "it was silent for longer than mitten.worker.master-timeout";
