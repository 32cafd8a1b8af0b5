//! The records of all jobs, running and ended, within bounds.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::connections::Container;
use super::record::{ATTEMPT_WEIGHT, JobRecord};
use super::spool::{MAX_ATTEMPT_BYTES, Spool};
use crate::model::{AttemptId, AttemptState, Frame, JobId, Locality, State, Stream, WorkerId};
use crate::scheduler::{Ending, Verdict};
use crate::wire::{Ended, Launch, Outcome};

const MAX_ENDED_JOBS: usize = 10_000;
const MAX_ENDED_WEIGHT: usize = 192 << 20;
pub(super) const MAX_UNFINISHED_WEIGHT: usize = 256 << 20;

pub(super) struct History {
    pub(super) jobs: BTreeMap<JobId, Box<JobRecord>>,
    pub(super) spool: Spool,
    by_key: FxHashMap<String, JobId>,
    running: FxHashMap<AttemptId, Running>,
    /// In the order in which they ended.
    ended: VecDeque<(Instant, JobId)>,
    ended_weight: usize,
    pub(super) unfinished_weight: usize,
}

struct Running {
    job: JobId,
    task: u32,
    number: u32,
    worker: WorkerId,
    /// Once it reaches the limit, the rest is dropped, so that what is kept has no holes.
    output_bytes: u64,
    stderr_tail: String,
}

impl History {
    pub(super) fn new(spool: PathBuf) -> Self {
        let (by_key, running) = Default::default();
        Self {
            jobs: BTreeMap::new(),
            spool: Spool::new(spool),
            by_key,
            running,
            ended: VecDeque::new(),
            ended_weight: 0,
            unfinished_weight: 0,
        }
    }

    pub(super) fn unfinished(&self) -> usize {
        self.jobs.len() - self.ended.len()
    }

    pub(super) fn add(&mut self, id: JobId, record: JobRecord) {
        self.by_key.extend(record.key.as_ref().map(|(key, _)| (key.clone(), id)));
        self.unfinished_weight += record.weight;
        self.jobs.insert(id, Box::new(record));
    }

    pub(super) fn with_key(&self, key: &str) -> Option<JobId> {
        self.by_key.get(key).copied()
    }

    /// Records an attempt, and returns what its worker is to be told.
    pub(super) fn start_attempt(
        &mut self,
        attempt: AttemptId,
        (job, task): (JobId, u32),
        (worker, container): (WorkerId, Option<Arc<Container>>),
        locality: Option<Locality>,
    ) -> Option<Launch> {
        let (record, container) = (self.jobs.get_mut(&job)?, container?);
        let number = record.start_attempt(task, container.clone(), locality);
        record.weight += ATTEMPT_WEIGHT;
        self.unfinished_weight += ATTEMPT_WEIGHT;
        self.running
            .insert(attempt, Running { job, task, number, worker, output_bytes: 0, stderr_tail: String::new() });
        let own = [
            ("MITTEN_JOB_ID", job.to_string()),
            ("MITTEN_TASK_INDEX", task.to_string()),
            ("MITTEN_ATTEMPT", number.to_string()),
            ("MITTEN_HOST", container.host.to_string()),
            ("MITTEN_WORKER_ID", container.id.clone()),
        ];
        let env = record.spec.env(task).chain(own.map(|(name, value)| (name.to_owned(), value))).collect();
        let (booked_mb, worker_mb) = (record.admitted.size.memory_mb, record.admitted.worker_size.memory_mb);
        Some(Launch {
            attempt,
            argv: record.spec.argv(task),
            env,
            timeout: record.spec.timeout(),
            booked_mb,
            worker_mb,
        })
    }

    pub(super) fn add_output(&mut self, worker: WorkerId, attempt: AttemptId, stream: Stream, mut bytes: Bytes) {
        let Some(running) = self.running.get_mut(&attempt).filter(|running| running.worker == worker) else { return };
        let Some(record) = self.jobs.get_mut(&running.job) else { return };
        let room = (MAX_ATTEMPT_BYTES - running.output_bytes) as usize;
        record.output_truncated |= bytes.len() > room;
        bytes.truncate(room);
        if bytes.is_empty() {
            return;
        }
        running.output_bytes += bytes.len() as u64;
        let start = record.changes.borrow().output_bytes;
        match self.spool.append(
            running.job,
            start,
            &Frame { stream: Some(stream), task: running.task, attempt: running.number, bytes },
        ) {
            Ok(end) => {
                if let Some(attempt) = record.last_attempt(running.task) {
                    attempt.output = if attempt.output.is_empty() { start } else { attempt.output.start }..end;
                }
                record.changes.send_modify(|changes| changes.output_bytes = end);
            }
            Err(error) => {
                running.output_bytes = MAX_ATTEMPT_BYTES;
                if !std::mem::replace(&mut record.output_truncated, true) {
                    tracing::warn!("dropping output of job {}: {error}", running.job);
                }
            }
        }
    }

    /// Keeps what a worker says of its attempt. `None` if it runs no such attempt.
    pub(super) fn note_result(&mut self, worker: WorkerId, ended: Ended) -> Option<Verdict> {
        let running = self.running.get_mut(&ended.attempt).filter(|running| running.worker == worker)?;
        let attempt =
            self.jobs.get_mut(&running.job)?.last_attempt(running.task).filter(|attempt| attempt.outcome.is_none())?;
        let verdict = match ended.outcome {
            Outcome::Exited(0) => Verdict::Succeeded,
            Outcome::Stopped | Outcome::Lost(_) | Outcome::WorkerUnfit(_) => Verdict::Interrupted,
            _ => Verdict::Failed,
        };
        (attempt.outcome, attempt.peak_memory_mb) = (Some(ended.outcome), ended.peak_memory_mb);
        running.stderr_tail = ended.stderr_tail;
        Some(verdict)
    }

    /// Gives the cause to the attempts that a lost worker had not finished.
    pub(super) fn note_loss(&mut self, worker: WorkerId, cause: &str) {
        for running in self.running.values().filter(|running| running.worker == worker) {
            if let Some(attempt) = self.jobs.get_mut(&running.job).and_then(|record| record.last_attempt(running.task))
            {
                attempt.outcome.get_or_insert_with(|| Outcome::Lost(format!("its worker was lost: {cause}")));
            }
        }
    }

    pub(super) fn end_attempt(&mut self, attempt: AttemptId, state: AttemptState, task_state: State) {
        let Some(Running { job, task, stderr_tail, .. }) = self.running.remove(&attempt) else { return };
        self.jobs.entry(job).and_modify(|record| record.end_attempt(task, state, task_state, stderr_tail));
    }

    pub(super) fn end_job(&mut self, id: JobId, ending: Ending) {
        let Some(record) = self.jobs.get_mut(&id) else { return };
        record.end(ending);
        self.ended.push_back((Instant::now(), id));
        self.unfinished_weight -= record.weight;
        self.ended_weight += record.weight;
    }

    /// Forgets the ended jobs that are too old or too many, oldest first.
    pub(super) fn evict(&mut self, retention: Duration) {
        let mut spared = 0;
        while let Some((ended_at, id)) = self.ended.get(spared).copied() {
            let is_crowded =
                self.ended.len() > MAX_ENDED_JOBS || self.ended_weight > MAX_ENDED_WEIGHT || self.spool.is_crowded();
            // The latest job stays whatever its size, until its time is up.
            if ended_at.elapsed() < retention && (!is_crowded || spared + 1 == self.ended.len()) {
                return;
            }
            // So does one that a client is still reading.
            if self.jobs.get(&id).is_some_and(|record| record.changes.receiver_count() > 0) {
                spared += 1;
            } else if let Some(record) = self.ended.remove(spared).and_then(|_| self.jobs.remove(&id)) {
                self.ended_weight -= record.weight;
                self.spool.remove(id, record.changes.borrow().output_bytes);
                if let Some((key, _)) = &record.key {
                    self.by_key.remove(key);
                }
            }
        }
    }

    pub(super) fn next_eviction(&self, retention: Duration) -> Option<Instant> {
        let now = Instant::now();
        self.ended.iter().map(|(ended_at, _)| *ended_at + retention).find(|due| *due > now)
    }
}
