//! Doing what the scheduler has decided.

use std::time::Instant;

use super::Master;
use super::entry::Entry;
use crate::cluster::provider;
use crate::model::{State, TaskId, Time, WorkerId};
use crate::scheduler::Effect;
use crate::wire::{Ended, Order, Outcome, Started};

impl Master {
    pub(super) fn carry_out(&mut self) {
        while let Some(effect) = self.scheduler.poll_effect() {
            self.apply(effect);
        }
    }

    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Launch { attempt, job, task, worker, locality } => {
                let Some((job, stage)) = self.history.stage_named(job) else { return };
                let (task, record) = (TaskId::new(stage, task), &self.history.jobs[&job]);
                let number = record.next_attempt_of(task);
                if record.started_at.is_none() && self.arrivals.is_fresh(worker) {
                    self.commit(Entry::StartsCold(job));
                }
                self.commit(Entry::Launched(Started { attempt, job, task, number }, worker, locality, Time::now()));
                self.launch(worker, attempt);
            }
            Effect::Kill { attempt, worker } => self.order(worker, Order::Kill(attempt)),
            Effect::AttemptEnded { attempt, state, task_state } => {
                let Some(running) = self.history.running.get_mut(&attempt) else { return };
                let given_up = || Ended::without_trace(attempt, Outcome::Lost("its worker was given up".into()));
                let (job, result) = (running.started.job, running.result.take().map_or_else(given_up, |ended| *ended));
                let unreachable = if let Outcome::SourceLost { address, .. } = &result.outcome {
                    Some(address.clone())
                } else {
                    None
                };
                self.commit(Entry::Ended(result, state, task_state, Time::now()));
                if task_state == State::Pending {
                    // A successor adopts the task's next attempt only if it knows that this one has ended.
                    self.flush();
                    self.redo_lost_maps(job, unreachable.as_deref());
                    self.advance(job);
                }
            }
            Effect::JobEnded { job: stage, ending } => self.on_tasks_ended(stage, ending),
            Effect::Request { worker, profile, place } => {
                let relax_at = Instant::now() + self.settings.policy.locality_wait;
                self.arrivals.note_request(worker);
                self.provider.request(provider::Request { worker, profile, place, relax_at });
            }
            Effect::Release { worker } => {
                // It takes with it the results that it has kept for the journal's sake.
                self.flush();
                self.arrivals.forget(worker);
                self.connections.dismiss(worker);
                self.provider.release(worker);
                self.note_loss_of_maps(worker);
            }
        }
    }

    pub(super) fn order(&mut self, worker: WorkerId, order: Order) {
        if !self.connections.send(worker, order) {
            self.lose_worker(worker, "it stopped taking orders");
        }
    }
}
