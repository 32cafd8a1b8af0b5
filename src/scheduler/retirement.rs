//! Workers that are to go without losing any work: those that are drained, and those of an earlier shape or build.
//!
//! Such a worker gives up its seat at once. Otherwise a leader or a map's output on it could wait for ever for tasks that
//! have nowhere to run. The queues' limits still count its tasks, so the pool does no more work than before.

use super::fleet::{Phase, Worker};
use super::partition::Partition;
use super::{Context, Scheduler};
use crate::model::{Host, WorkerId};

impl Scheduler {
    /// A worker that has another size than its profile cannot be taken back.
    pub(crate) fn retire(&mut self, worker: WorkerId, is_retiring: bool) {
        self.in_partitions(|partition, _| partition.retire(worker, is_retiring));
    }

    /// No worker is asked for on these hosts. Those that are there must be retired one by one.
    pub(crate) fn set_drained_hosts(&mut self, hosts: impl IntoIterator<Item = Host>) {
        self.context.drained_hosts = hosts.into_iter().collect();
        self.in_partitions(|partition, context| {
            partition.sizing.forget_failures(context.now);
            partition.note_new_topology(context);
        });
    }

    /// Whether a worker could be on this host.
    pub(crate) fn knows_host(&self, host: &Host) -> bool {
        self.context.has_unlisted_nodes || self.context.nodes.contains_key(host)
    }
}

impl Partition {
    pub(super) fn retire(&mut self, id: WorkerId, is_retiring: bool) {
        let Some(worker) = self.fleet.remove(id) else { return };
        self.fleet.insert(Worker { is_retiring: is_retiring || worker.size != self.profile.size, ..worker });
        self.drop_hold(id);
        self.room_epoch += 1;
        self.note_new_size();
    }

    pub(super) fn release_retired(&mut self, context: &mut Context) {
        // A worker that is away may be running what the scheduler has yet to hear of.
        let is_done = |worker: &&Worker| worker.phase != Phase::Leaving && !worker.is_away && worker.is_unused();
        for id in Vec::from_iter(self.fleet.retiring().filter(is_done).map(|worker| worker.id)) {
            self.release_worker(id, context);
        }
    }
}
