//! What running tasks last said of themselves in a `reporter:status:` line. Workers tell each new master again.

use std::collections::BTreeMap;

use super::context::Context;
use crate::model::{AttemptId, JobId, Started, TaskId, WorkerId};
use crate::wire::MAX_STATUS_BYTES;

/// Each task's last status line, with the number of the attempt that wrote it.
#[derive(Default)]
pub(super) struct Remarks(BTreeMap<(JobId, TaskId), (u32, String)>);

impl Remarks {
    pub(super) fn note(&mut self, cx: &Context, (worker, attempt): (WorkerId, AttemptId), text: &str) {
        if let Some(running) = cx.history().running.get(&attempt).filter(|running| running.worker == worker) {
            let Started { job, task, number, .. } = running.started;
            self.0.insert((job, task), (number, format!("{text:.MAX_STATUS_BYTES$}")));
        }
    }

    pub(super) fn note_end(&mut self, Started { job, task, number, .. }: Started) {
        if self.0.get(&(job, task)).is_some_and(|(speaker, _)| *speaker == number) {
            self.0.remove(&(job, task));
        }
    }

    pub(super) fn of(&self, job: JobId, task: TaskId) -> Option<String> {
        self.0.get(&(job, task)).map(|(_, text)| text.clone())
    }
}
