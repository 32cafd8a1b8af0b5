//! Clients that wait for a job's output or for its end.

use rustc_hash::FxHashMap;
use tokio::sync::watch;

use super::prune;
use crate::history::{History, JobRecord};
use crate::master::core::Rejection;
use crate::model::{JobId, Progress};

/// What those who follow a job are woken with. They are also woken by the end of any attempt.
#[derive(Clone, Copy)]
pub(crate) struct Changes {
    pub(crate) output_bytes: u64,
    pub(crate) ended: bool,
    /// This count grows whenever a room is granted or a task ends.
    pub(crate) moves: u64,
    pub(crate) has_status: bool,
    /// The master is making way for another build, so nobody is to wait any longer.
    pub(crate) is_cut_short: bool,
}

#[derive(Default)]
pub(super) struct Followers {
    jobs: FxHashMap<JobId, watch::Sender<Changes>>,
    is_cut_short: bool,
}

impl Followers {
    /// The job is not forgotten while the receiver lives.
    pub(super) fn add(&mut self, history: &History, job: JobId) -> Result<watch::Receiver<Changes>, Rejection> {
        let record = history.jobs.get(&job).ok_or_else(|| Rejection::no_such_job(&job.to_string()))?;
        prune(&mut self.jobs, watch::Sender::is_closed);
        Ok(self.jobs.entry(job).or_insert_with(|| watch::Sender::new(changes(record, self.is_cut_short))).subscribe())
    }

    pub(super) fn has(&self, job: JobId) -> bool {
        self.jobs.get(&job).is_some_and(|sender| !sender.is_closed())
    }

    pub(super) fn wake(&self, history: &History, job: JobId) {
        if let Some((sender, record)) = self.jobs.get(&job).and_then(|sender| Some((sender, history.jobs.get(&job)?))) {
            sender.send_replace(changes(record, self.is_cut_short));
        }
    }

    pub(super) fn cut_short(&mut self) {
        self.is_cut_short = true;
        for sender in self.jobs.values() {
            sender.send_modify(|changes| changes.is_cut_short = true);
        }
    }
}

fn changes(record: &JobRecord, is_cut_short: bool) -> Changes {
    let Progress { total, succeeded, failed, killed, .. } = record.progress();
    Changes {
        output_bytes: record.output.len(),
        ended: record.state.has_ended(),
        moves: [total, succeeded, failed, killed].into_iter().map(u64::from).sum(),
        has_status: record.status.is_some(),
        is_cut_short,
    }
}
