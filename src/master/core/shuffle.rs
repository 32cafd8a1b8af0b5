//! What workers keep until a job ends: the output of maps, which is made again if it is lost, or a led job's folder.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use super::stages::SUCCEEDED;
use super::workers::Workers;
use crate::history::{Entry, JobRecord};
use crate::model::{AttemptId, JobId, TaskId, WorkerId};
use crate::wire::Order;

#[derive(Default)]
pub(super) struct Shuffle {
    /// For each job, the workers that have the output of its maps.
    keepers: BTreeMap<JobId, BTreeSet<WorkerId>>,
}

/// Each worker's address, with the maps whose output it has. `None` unless the output of every map is there.
pub(super) fn sources(record: &JobRecord) -> Option<Vec<(String, Vec<AttemptId>)>> {
    let mut sources: BTreeMap<&str, Vec<AttemptId>> = BTreeMap::new();
    for (task, _) in record.attempts.tried(0) {
        let (address, attempt) = record.products.of(task)?.kept.as_ref()?;
        sources.entry(address).or_default().push(*attempt);
    }
    Some(sources.into_iter().map(|(address, attempts)| (address.to_owned(), attempts)).collect())
}

impl Shuffle {
    /// For a new master. Any worker that has run a task of a job with reducers or a leader may keep its files.
    pub(super) fn resume(&mut self, cx: &mut Context) {
        let jobs = cx.history().unfinished_jobs().filter(|(_, it)| it.shuffle_key.is_some() || it.job.has_leader());
        let pairs = jobs.flat_map(|(job, record)| record.containers.keys().map(move |worker| (job, *worker)));
        for (job, worker) in Vec::from_iter(pairs) {
            self.note_keeping(cx, job, worker);
        }
    }

    /// A worker that is back has said for which jobs it keeps output.
    pub(super) fn reconcile(&mut self, cx: &mut Context, worker: WorkerId, jobs: Vec<JobId>) {
        for job in jobs {
            if cx.record(job).is_ok_and(|record| !record.state.has_ended()) {
                self.note_keeping(cx, job, worker);
            } else {
                cx.order(worker, Order::Discard(job));
            }
        }
    }

    pub(super) fn note_keeping(&mut self, cx: &mut Context, job: JobId, worker: WorkerId) {
        if self.keepers.entry(job).or_default().insert(worker) {
            cx.scheduler.note_keeping(worker, 1);
        }
    }

    /// Tells the workers to drop the maps' output of a job that has ended.
    pub(super) fn discard(&mut self, cx: &mut Context, job: JobId) {
        for worker in self.keepers.remove(&job).into_iter().flatten() {
            cx.scheduler.note_keeping(worker, -1);
            cx.order(worker, Order::Discard(job));
        }
    }

    pub(super) fn note_loss(&mut self, cx: &mut Context, worker: WorkerId) {
        for (job, workers) in &mut self.keepers {
            if workers.remove(&worker) {
                cx.stir(*job);
            }
        }
    }

    /// It acts only when the maps have all ended and a reducer has yet to start. Reducers that run may have what they
    /// need, and otherwise end for lack of it. `unreachable` is the address at which one did.
    pub(super) fn redo_lost_maps(&self, cx: &mut Context, workers: &Workers, job: JobId, unreachable: Option<&str>) {
        let Some(record) = cx.history().jobs.get(&job).filter(|record| record.shuffle_key.is_some()) else { return };
        let [maps, reducers] = &record.stages[..] else { return };
        if maps.phase != SUCCEEDED || reducers.progress.pending == 0 || record.is_killed {
            return;
        }
        let is_lost = |task: &TaskId| {
            let address = record.products.of(*task).and_then(|product| Some(&*product.kept.as_ref()?.0));
            let winner = record.attempts.winner(*task);
            winner.is_some_and(|winner| !workers.has(winner.worker) || address.is_none() || address == unreachable)
        };
        let lost = Vec::from_iter(record.attempts.tried(0).map(|(task, _)| task).filter(is_lost));
        if !lost.is_empty() {
            cx.commit(Entry::Revoked(job, lost));
            cx.hasten();
        }
    }
}
