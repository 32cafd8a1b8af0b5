//! The output of maps, which stays on their workers until their job ends, and is made again if it is lost.

use std::collections::BTreeMap;

use super::Master;
use super::entry::Entry;
use super::record::{JobRecord, StagePhase};
use crate::model::{AttemptId, AttemptState, JobId, WorkerId};
use crate::scheduler::Ending;
use crate::wire::Order;

impl JobRecord {
    /// Each worker's address, with the maps that it has. `None` unless all are there.
    pub(super) fn sources(&self) -> Option<Vec<(String, Vec<AttemptId>)>> {
        let mut sources: BTreeMap<&str, Vec<AttemptId>> = BTreeMap::new();
        for (_, task) in self.tasks_of(0) {
            let (address, attempt) = task.winner()?.1.product.as_ref()?.kept.as_ref()?;
            sources.entry(address).or_default().push(*attempt);
        }
        Some(sources.into_iter().map(|(address, attempts)| (address.to_owned(), attempts)).collect())
    }
}

impl Master {
    pub(super) fn note_keeping(&mut self, job: JobId, worker: WorkerId) {
        if self.keepers.entry(job).or_default().insert(worker) {
            self.scheduler.note_keeping(worker, 1);
        }
    }

    pub(super) fn discard_maps(&mut self, job: JobId) {
        for worker in self.keepers.remove(&job).into_iter().flatten() {
            self.scheduler.note_keeping(worker, -1);
            self.order(worker, Order::Discard(job));
        }
    }

    pub(super) fn note_loss_of_maps(&mut self, worker: WorkerId) {
        let jobs = self.keepers.iter_mut().filter_map(|(job, workers)| workers.remove(&worker).then_some(*job));
        Vec::from_iter(jobs).into_iter().for_each(|job| self.advance(job));
    }

    /// Only when the maps have all ended and a reducer has yet to start: those that run may have what
    /// they need, and otherwise end for lack of it. `unreachable` is the address at which one did.
    pub(super) fn redo_lost_maps(&mut self, job: JobId, unreachable: Option<&str>) {
        let Some(record) = self.history.jobs.get(&job).filter(|record| record.shuffle_key.is_some()) else { return };
        let [maps, reducers] = &record.stages[..] else { return };
        if maps.phase != StagePhase::Ended(Ending::Succeeded) || reducers.progress.pending == 0 || record.is_killed {
            return;
        }
        let lost = record.tasks_of(0).filter(|(_, task)| {
            task.attempts.iter().filter(|attempt| attempt.state == AttemptState::Succeeded).any(|attempt| {
                let address = attempt.product.as_ref().and_then(|product| Some(&*product.kept.as_ref()?.0));
                !self.connections.has(attempt.worker) || address.is_none() || address == unreachable
            })
        });
        let lost = Vec::from_iter(lost.map(|(id, _)| id));
        if !lost.is_empty() {
            self.commit(Entry::Revoked(job, lost));
            self.flush();
        }
    }
}
