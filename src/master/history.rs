//! All that outlives a master: the records of jobs, running and ended, and the workers that it holds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::output::{MAX_ATTEMPT_BYTES, Totals};
use super::record::JobRecord;
use super::timeline::Spans;
use super::uploads::Upload;
use super::users::Grant;
use crate::model::{
    AttemptId, AttemptState, Digest, EXIT_KILLED, Failure, Frame, Host, JobId, Resources, State, Stream, WorkerId,
};
use crate::wire::{Ended, Started};

const MAX_ENDED_JOBS: usize = 10_000;
const MAX_RESERVED_IDS: usize = 10_000;
const MAX_ENDED_WEIGHT: usize = 192 << 20;
pub(super) const MAX_UNFINISHED_WEIGHT: usize = 256 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub(super) jobs: BTreeMap<JobId, Box<JobRecord>>,
    /// In the order in which they ended.
    ended: VecDeque<JobId>,
    pub(super) last_job: Option<JobId>,
    pub(super) running: BTreeMap<AttemptId, Running>,
    pub(super) workers: BTreeMap<WorkerId, Worker>,
    pub(super) uploads: BTreeMap<Digest, Upload>,
    #[serde(default)]
    pub(super) reserved: BTreeSet<JobId>,
    #[serde(default)]
    pub(super) tokens: BTreeMap<Digest, Grant>,
    #[serde(skip)]
    by_key: FxHashMap<String, JobId>,
    #[serde(skip)]
    pub(super) output: Totals,
    #[serde(skip)]
    ended_weight: usize,
    #[serde(skip)]
    pub(super) unfinished_weight: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Running {
    pub(super) started: Started,
    pub(super) worker: WorkerId,
    /// `None` once any has been dropped, so that what is kept has no holes.
    output_bytes: Option<u64>,
    /// From when it is known until the scheduler has said what it means.
    #[serde(skip)]
    pub(super) result: Option<Box<Ended>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Worker {
    pub(super) container: Arc<Container>,
    pub(super) profile: String,
    pub(super) size: Resources,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Container {
    pub(super) id: String,
    pub(super) host: Host,
}

impl History {
    pub(crate) fn unfinished(&self) -> usize {
        self.jobs.len().saturating_sub(self.ended.len())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(super) fn with_key(&self, key: &str) -> Option<JobId> {
        self.by_key.get(key).copied()
    }

    pub(super) fn attempts_on(&self, worker: WorkerId) -> Vec<AttemptId> {
        self.running.iter().filter(|(_, running)| running.worker == worker).map(|(attempt, _)| *attempt).collect()
    }

    /// An entry about a job, attempt or worker that it does not have changes nothing.
    pub(super) fn apply(&mut self, entry: Entry) -> Option<()> {
        match entry {
            Entry::Reserved(id) => {
                self.last_job = self.last_job.max(Some(id));
                self.reserved.insert(id);
                if self.reserved.len() > MAX_RESERVED_IDS {
                    self.reserved.pop_first();
                }
            }
            Entry::Submitted(id, record) if !self.jobs.contains_key(&id) && !record.stages.is_empty() => {
                self.last_job = self.last_job.max(Some(JobId(id.0.checked_add(record.stages.len() as u64 - 1)?)));
                for digest in record.spec.digests() {
                    self.uploads.entry(digest).and_modify(|upload| upload.awaited_until = None);
                }
                self.reserved.remove(&id);
                self.index(id, record);
            }
            Entry::Submitted(..) => {}
            Entry::Changed(id, queue, priority) => {
                for stage in &mut self.jobs.get_mut(&id)?.stages {
                    (stage.admitted.queue, stage.admitted.priority) = (queue.clone(), priority);
                }
            }
            Entry::Killed(id) => self.jobs.get_mut(&id)?.is_killed = true,
            Entry::Reshaped(id, lease) => self.jobs.get_mut(&id)?.reshape(lease)?,
            Entry::Released(id) => self.jobs.get_mut(&id)?.release(),
            Entry::KillReason(id, reason) => {
                self.jobs.get_mut(&id)?.failure.get_or_insert((EXIT_KILLED, Failure { reason, ..Failure::default() }));
            }
            Entry::Planned(id, stage, splits) => self.grow(id, |record| record.set_splits(stage, splits))??,
            Entry::Stage(id, stage, phase) => self.jobs.get_mut(&id)?.set_phase(stage, phase)?,
            Entry::Blamed(id, stage, reason) => self.jobs.get_mut(&id)?.blame(stage, reason)?,
            Entry::Revoked(id, tasks) => tasks.into_iter().try_for_each(|task| self.jobs.get_mut(&id)?.revoke(task))?,
            Entry::StartsCold(id) => self.jobs.get_mut(&id)?.started_cold = true,
            Entry::Launched(started, worker, locality, at) => {
                self.jobs.get(&started.job).filter(|record| record.may_start(started))?;
                let container = self.workers.get(&worker)?.container.clone();
                self.grow(started.job, |record| {
                    record.start_attempt(started.task, (worker, &container), locality, at)
                })?;
                self.running.insert(started.attempt, Running { started, worker, output_bytes: Some(0), result: None });
            }
            Entry::Output(attempt, stream, bytes) => {
                let running = self.running.get_mut(&attempt)?;
                *running.output_bytes.as_mut()? += bytes.len() as u64;
                let started = running.started;
                self.add_frame(started, stream, bytes)?;
            }
            Entry::Truncated(attempt) => {
                let running = self.running.get_mut(&attempt)?;
                running.output_bytes = None;
                self.jobs.get_mut(&running.started.job)?.output_truncated = true;
            }
            Entry::Ended(result, state, task_state, at) => {
                let started = self.running.remove(&result.attempt)?.started;
                if self.jobs.get(&started.job)?.spec.stage(started.task.stage()).speculative {
                    let is_needless = (state, task_state) == (AttemptState::Killed, State::Succeeded);
                    self.add_frame(started, if is_needless { Stream::Stderr } else { Stream::Stdout }, Bytes::new());
                }
                self.grow(started.job, |record| record.end_attempt(started, result, (state, task_state), at))?;
            }
            Entry::JobEnded(id, ending, at) => {
                let record = self.jobs.get_mut(&id).filter(|record| !record.state.has_ended())?;
                record.end(ending, at);
                self.ended.push_back(id);
                self.unfinished_weight -= record.weight;
                self.ended_weight += record.weight;
            }
            Entry::Archived(id, part) => {
                let output = &mut self.jobs.get_mut(&id)?.output;
                self.output.remove(id, output);
                output.archive(part);
                self.output.add(id, output);
            }
            Entry::Forgotten(id) => {
                self.ended.remove(self.ended.iter().position(|ended| *ended == id)?);
                let record = self.jobs.remove(&id)?;
                self.ended_weight = self.ended_weight.saturating_sub(record.weight);
                self.output.remove(id, &record.output);
                self.by_key.remove(&record.idempotency_key?);
            }
            Entry::Granted(id, worker) => drop(self.workers.insert(id, worker)),
            Entry::TokenCreated(digest, grant) => drop(self.tokens.insert(digest, grant)),
            Entry::TokenRevoked(digest) => drop(self.tokens.remove(&digest)),
            Entry::Gone(id) => drop(self.workers.remove(&id)),
            Entry::Stored(digest, upload) => drop(self.uploads.insert(digest, upload)),
            Entry::Discarded(digest) => drop(self.uploads.remove(&digest)),
        }
        Some(())
    }

    /// For a change that may add to an unfinished job's weight.
    fn grow<T>(&mut self, id: JobId, change: impl FnOnce(&mut JobRecord) -> T) -> Option<T> {
        let record = self.jobs.get_mut(&id).filter(|record| !record.state.has_ended())?;
        let (before, outcome) = (record.weight, change(record));
        self.unfinished_weight += record.weight - before;
        Some(outcome)
    }

    fn add_frame(&mut self, Started { job, task, number, .. }: Started, stream: Stream, bytes: Bytes) -> Option<()> {
        let record = self.jobs.get_mut(&job)?;
        self.output.remove(job, &record.output);
        record.add_output(&Frame { stream: Some(stream), task, attempt: number, bytes });
        self.output.add(job, &record.output);
        Some(())
    }

    /// For what a snapshot leaves out.
    pub(super) fn rebuild_indexes(&mut self) {
        for (id, mut record) in std::mem::take(&mut self.jobs) {
            record.spans = Spans::of(&record);
            self.index(id, record);
        }
    }

    fn index(&mut self, id: JobId, record: Box<JobRecord>) {
        self.by_key.extend(record.idempotency_key.clone().map(|key| (key, id)));
        *if record.state.has_ended() { &mut self.ended_weight } else { &mut self.unfinished_weight } += record.weight;
        self.output.add(id, &record.output);
        record.announce();
        self.jobs.insert(id, record);
    }

    /// What to record of a worker's report of output, which may have been heard before or be past a limit.
    pub(super) fn sift_output(
        &self,
        (worker, attempt): (WorkerId, AttemptId),
        stream: Stream,
        offset: u64,
        bytes: Bytes,
    ) -> Option<[Option<Entry>; 2]> {
        let running = self.running.get(&attempt).filter(|running| running.worker == worker)?;
        let kept = running.output_bytes.filter(|kept| offset >= *kept)?;
        let has_room =
            offset == kept && self.output.has_room(&self.jobs.get(&running.started.job)?.output, bytes.len());
        let room = if has_room { bytes.len().min(MAX_ATTEMPT_BYTES.saturating_sub(kept) as usize) } else { 0 };
        let truncated = (room < bytes.len()).then_some(Entry::Truncated(attempt));
        Some([(room > 0).then(|| Entry::Output(attempt, stream, bytes.slice(..room))), truncated])
    }

    /// The oldest ended job, if it is too old or there are too many.
    pub(super) fn next_to_forget(&self, retention: Duration) -> Option<JobId> {
        let is_crowded =
            self.ended.len() > MAX_ENDED_JOBS || self.ended_weight > MAX_ENDED_WEIGHT || self.output.is_crowded();
        // One that a client is still reading stays. So does the latest, whatever its size, until its time is up.
        let ended = self.ended.iter().filter_map(|id| Some((*id, &**self.jobs.get(id)?)));
        let is_due = |(id, record): &(JobId, &JobRecord)| {
            (is_crowded && self.ended.back() != Some(id)) || record.kept_until(retention) <= Some(SystemTime::now())
        };
        ended.take_while(is_due).find(|(_, record)| record.changes.receiver_count() == 0).map(|(id, _)| id)
    }

    /// When the last of the ended jobs is to be forgotten.
    pub(super) fn kept_until(&self, retention: Duration) -> Option<SystemTime> {
        self.jobs.get(self.ended.back()?)?.kept_until(retention)
    }
}
