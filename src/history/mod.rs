//! All that outlives a master: the records of jobs, running and ended, its workers, uploads, tokens and usage.
//!
//! It is pure. Only an [`Entry`] changes it, and `stored` has the form in which both are kept.

mod attempts;
mod entry;
mod lease;
mod output;
mod products;
mod record;
mod stage;
pub(crate) mod stored;
mod tail;
mod timeline;
mod usage;
mod views;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;

pub(crate) use self::entry::Entry;
pub(crate) use self::lease::Lease;
pub(crate) use self::output::{BULK_BYTES, Part, Piece, Stretch};
use self::output::{MAX_ATTEMPT_BYTES, Totals};
pub(crate) use self::record::JobRecord;
pub(crate) use self::stage::{Folder, FolderState, StagePhase, StageRecord};
pub(crate) use self::usage::Usage;
pub(crate) use self::views::{LogSelector, LogWindow};
use crate::model::{Admitted, Ending, Inventory, MAX_LED_STAGES, Secret, State, Stream, Time, User, WorkerId};
use crate::model::{AttemptId, AttemptState, Digest, EXIT_KILLED, Failure, Frame, Host, JobId, Resources, Started};

/// How many ended jobs are kept for each GiB of the master's memory.
const ENDED_JOBS: usize = 10_000;
const MAX_RESERVED_IDS: usize = 10_000;

#[derive(Default)]
pub(crate) struct History {
    pub(crate) jobs: BTreeMap<JobId, Box<JobRecord>>,
    /// The ended jobs, in the order in which they ended.
    ended: VecDeque<JobId>,
    pub(crate) last_job: Option<JobId>,
    pub(crate) running: BTreeMap<AttemptId, Running>,
    pub(crate) workers: BTreeMap<WorkerId, Worker>,
    pub(crate) uploads: BTreeMap<Digest, Upload>,
    pub(crate) reserved: BTreeSet<JobId>,
    /// What each token was issued for, by the token's hash.
    pub(crate) tokens: BTreeMap<Digest, Grant>,
    pub(crate) task_key: Option<Secret>,
    pub(crate) drained_hosts: BTreeSet<Host>,
    /// Whether a stop has been asked for, and not taken back.
    pub(crate) is_stopping: bool,
    pub(crate) usage: Usage,

    // The fields from here on follow from the jobs and the running attempts.
    running_on: FxHashMap<WorkerId, Vec<AttemptId>>,
    running_of: BTreeSet<(JobId, AttemptId)>,
    by_key: FxHashMap<String, JobId>,
    /// The unfinished jobs' output folders, each by its identity and a slash.
    folders: BTreeMap<String, JobId>,
    /// Each job that is waited for, with each job that waits for it.
    dependents: BTreeSet<(JobId, JobId)>,
    pub(crate) output: Totals,
    ended_weight: usize,
    pub(crate) unfinished_weight: usize,
}

pub(crate) struct Running {
    pub(crate) started: Started,
    pub(crate) worker: WorkerId,
    /// How much output has been kept. It is `None` once any has been dropped, so that what is kept has no holes.
    pub(crate) output_bytes: Option<u64>,
}

pub(crate) struct Worker {
    pub(crate) container: Arc<Container>,
    pub(crate) profile: String,
    pub(crate) size: Resources,
    /// Whether the worker itself is drained, whatever holds for its host.
    pub(crate) is_drained: bool,
    pub(crate) is_outdated: bool,
}

#[derive(Debug)]
pub(crate) struct Container {
    pub(crate) id: String,
    pub(crate) host: Host,
    /// Where others reach the container, if not at its host.
    pub(crate) address: Option<Host>,
}

/// A file that a client has stored for its jobs.
#[derive(Clone)]
pub(crate) struct Upload {
    /// Its name in staging. A file that is uploaded again gets another, so the removal of the first cannot hit it.
    pub(crate) file: String,
    pub(crate) bytes: u64,
    /// Until when the file is kept for a job that has yet to come.
    pub(crate) awaited_until: Option<Time>,
}

/// What a token was issued for.
pub(crate) struct Grant {
    pub(crate) user: User,
    pub(crate) created_at: Time,
    pub(crate) expires_at: Option<Time>,
}

impl History {
    pub(crate) fn unfinished(&self) -> usize {
        self.jobs.len().saturating_sub(self.ended.len())
    }

    pub(crate) fn unfinished_jobs(&self) -> impl Iterator<Item = (JobId, &JobRecord)> {
        self.jobs.iter().filter(|(_, record)| !record.state.has_ended()).map(|(id, record)| (*id, &**record))
    }

    /// Whether any job is unfinished, or has an output folder that has yet to be put in order.
    pub(crate) fn has_work_left(&self) -> bool {
        self.jobs.values().any(|record| record.has_work_left())
    }

    /// Every stage of every unfinished job.
    pub(crate) fn unfinished_stages(&self) -> impl Iterator<Item = (JobId, &Admitted)> {
        self.unfinished_jobs().flat_map(|(id, record)| record.stages.iter().map(move |stage| (id, &stage.admitted)))
    }

    /// The profiles that a worker or an unfinished job has.
    pub(crate) fn profiles_in_use(&self) -> BTreeSet<&str> {
        let of_jobs = self.unfinished_stages().map(|(_, admitted)| &*admitted.profile);
        of_jobs.chain(self.workers.values().map(|worker| &*worker.profile)).collect()
    }

    pub(crate) fn with_key(&self, key: &str) -> Option<JobId> {
        self.by_key.get(key).copied()
    }

    /// An unfinished job whose output folder is this one, is inside it, or has it inside.
    pub(crate) fn writer_of(&self, identity: &str) -> Option<JobId> {
        let key = format!("{identity}/");
        let inside = self.folders.range(key.clone()..).next().filter(|(other, _)| other.starts_with(&key));
        let around = || key.match_indices('/').find_map(|(place, _)| self.folders.get(&key[..=place]));
        inside.map(|(_, job)| job).or_else(around).copied()
    }

    /// Whether a job in the history wrote the folder with this identity, which now holds what is `found`.
    pub(crate) fn has_written(&self, identity: &str, found: &Inventory) -> bool {
        let is_its_folder = |stage: &&StageRecord| stage.plan.output.as_ref().is_some_and(|it| it.identity == identity);
        self.jobs.values().flat_map(|record| &record.stages).filter(is_its_folder).any(|it| it.has_written(found))
    }

    /// The jobs that wait for this one.
    pub(crate) fn dependents_of(&self, id: JobId) -> Vec<JobId> {
        self.dependents.range((id, JobId(0))..=(id, JobId(u64::MAX))).map(|(_, dependent)| *dependent).collect()
    }

    pub(crate) fn attempts_on(&self, worker: WorkerId) -> Vec<AttemptId> {
        self.running_on.get(&worker).cloned().unwrap_or_default()
    }

    pub(crate) fn attempts_of(&self, job: JobId) -> impl Iterator<Item = &Running> {
        let own = self.running_of.range((job, AttemptId(0))..=(job, AttemptId(u64::MAX)));
        own.filter_map(|(_, attempt)| self.running.get(attempt))
    }

    fn add_running(&mut self, running: Running) {
        let Started { attempt, job, .. } = running.started;
        let on_worker = self.running_on.entry(running.worker).or_default();
        on_worker.insert(on_worker.partition_point(|other| *other < attempt), attempt);
        self.running_of.insert((job, attempt));
        self.running.insert(attempt, running);
    }

    fn remove_running(&mut self, attempt: AttemptId) -> Option<Started> {
        let Running { started, worker, .. } = self.running.remove(&attempt)?;
        self.running_of.remove(&(started.job, attempt));
        let on_worker = self.running_on.get_mut(&worker)?;
        on_worker.retain(|other| *other != attempt);
        if on_worker.is_empty() {
            self.running_on.remove(&worker);
        }
        Some(started)
    }

    /// An entry about a job, attempt or worker that the history does not have changes nothing.
    pub(crate) fn apply(&mut self, entry: Entry) -> Option<()> {
        match entry {
            Entry::Reserved(id) => {
                self.last_job = self.last_job.max(Some(JobId(id.0.checked_add(MAX_LED_STAGES as u64 - 1)?)));
                self.reserved.insert(id);
                if self.reserved.len() > MAX_RESERVED_IDS {
                    self.reserved.pop_first();
                }
            }
            Entry::Submitted(id, record) if !self.jobs.contains_key(&id) && !record.stages.is_empty() => {
                self.last_job =
                    self.last_job.max(Some(JobId(id.0.checked_add(record.job.ids_for(record.stages.len()) - 1)?)));
                for digest in record.job.digests() {
                    self.uploads.entry(digest).and_modify(|upload| upload.awaited_until = None);
                }
                self.reserved.remove(&id);
                self.insert(id, record);
            }
            Entry::Submitted(..) => {}
            Entry::Changed(id, queue, priority) => {
                for stage in &mut self.jobs.get_mut(&id)?.stages {
                    (stage.admitted.queue, stage.admitted.priority) = (queue.clone(), priority);
                }
            }
            Entry::Killed(id) => self.jobs.get_mut(&id)?.kill(),
            Entry::Reshaped(id, lease) => self.jobs.get_mut(&id)?.reshape(lease)?,
            Entry::Released(id) => self.reweigh(id, JobRecord::release)?,
            Entry::Forfeited(id, code, failure) => self.reweigh(id, |record| record.forfeit(code, failure))?,
            Entry::KillReason(id, reason) => {
                self.jobs.get_mut(&id)?.failure.get_or_insert((EXIT_KILLED, Failure { reason, ..Failure::default() }));
            }
            Entry::Planned(id, stage, splits) => self.reweigh(id, |record| record.set_splits(stage, splits))??,
            Entry::Stage(id, stage, phase) => self.jobs.get_mut(&id)?.stages.get_mut(stage)?.set_phase(phase),
            Entry::Folder(id, stage, state) => self.jobs.get_mut(&id)?.stages.get_mut(stage)?.set_folder(state),
            Entry::Blamed(id, stage, reason) => self.jobs.get_mut(&id)?.blame(stage, reason)?,
            Entry::Revoked(id, tasks) => {
                self.reweigh(id, |record| tasks.into_iter().try_for_each(|task| record.revoke(task)))??;
            }
            Entry::StartsCold(id) => self.jobs.get_mut(&id)?.started_cold = true,
            Entry::Launched(started, worker, locality, at) => {
                let record = self.jobs.get(&started.job).filter(|record| record.may_start(started))?;
                let container = self.workers.get(&worker)?.container.clone();
                if record.started_at.is_none() {
                    self.usage.note_start(record, at);
                }
                self.reweigh(started.job, |job| job.start_attempt(started.task, (worker, &container), locality, at))?;
                self.add_running(Running { started, worker, output_bytes: Some(0) });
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
                let started = self.remove_running(result.attempt)?;
                let (record, stage) = (self.jobs.get(&started.job)?, started.task.stage());
                let start = record.attempts.get(started.task, started.number)?.started_at();
                self.usage.note_attempt(record, record.stages.get(stage)?.admitted.size, start, at);
                if record.job.stage(stage).speculative {
                    let is_needless = (state, task_state) == (AttemptState::Killed, State::Succeeded);
                    self.add_frame(started, if is_needless { Stream::Stderr } else { Stream::Stdout }, Bytes::new());
                }
                self.reweigh(started.job, |record| record.end_attempt(started, result, (state, task_state), at))??;
            }
            Entry::JobEnded(id, ending, at) => {
                let record = self.jobs.get_mut(&id).filter(|record| !record.state.has_ended())?;
                self.unfinished_weight -= record.weight();
                record.end(ending, at);
                self.ended_weight += record.weight();
                self.ended.push_back(id);
                for folder in folders_of(record) {
                    self.folders.remove(&folder);
                }
                for other in &record.awaited {
                    self.dependents.remove(&(*other, id));
                }
                for dependent in self.dependents_of(id) {
                    self.dependents.remove(&(id, dependent));
                    if ending == Ending::Succeeded {
                        self.jobs.entry(dependent).and_modify(|record| record.awaited.retain(|other| *other != id));
                    }
                }
            }
            Entry::Archived(id, part) => self.file_output(id, part, Vec::new())?,
            Entry::Filed(id, part, stretches) => self.file_output(id, part, stretches)?,
            Entry::Forgotten(id) => drop(self.forget(id)?),
            Entry::Granted(id, worker) => drop(self.workers.insert(id, worker)),
            Entry::TokenCreated(digest, grant) => drop(self.tokens.insert(digest, grant)),
            Entry::TokenRevoked(digest) => drop(self.tokens.remove(&digest)),
            Entry::TaskKey(key) => self.task_key = Some(key),
            Entry::Published(id, status) => self.reweigh(id, |record| record.status = Some(status.into()))?,
            Entry::RoomsAdded(id, name, admitted) => self.reweigh(id, |record| record.add_rooms(name, admitted))?,
            Entry::Drained(id, is_drained) => self.workers.get_mut(&id)?.is_drained = is_drained,
            Entry::HostDrained(host, true) => drop(self.drained_hosts.insert(host)),
            Entry::HostDrained(host, false) => drop(self.drained_hosts.remove(&host)),
            Entry::Outdated(id) => self.workers.get_mut(&id)?.is_outdated = true,
            Entry::Stopping(is_stopping) => self.is_stopping = is_stopping,
            Entry::Metered(at, time) => self.usage.note_workers(at, time),
            Entry::UsageCarried(usage) => self.usage = usage,
            Entry::Gone(id) => drop(self.workers.remove(&id)),
            Entry::Stored(digest, upload) => drop(self.uploads.insert(digest, upload)),
            Entry::Discarded(digest) => drop(self.uploads.remove(&digest)),
        }
        Some(())
    }

    /// Applies [`Entry::Forgotten`], and leaves it to the caller to free the record.
    pub(crate) fn forget(&mut self, id: JobId) -> Option<Box<JobRecord>> {
        self.ended.remove(self.ended.iter().position(|ended| *ended == id)?);
        let record = self.jobs.remove(&id)?;
        self.ended_weight = self.ended_weight.saturating_sub(record.weight());
        self.output.remove(id, &record.output);
        if let Some(key) = &record.idempotency_key {
            self.by_key.remove(key);
        }
        Some(record)
    }

    /// The master that wrote the file has counted its stretches already. A replay of the journal has not.
    fn file_output(&mut self, id: JobId, part: Part, stretches: Vec<Stretch>) -> Option<()> {
        let record = self.jobs.get_mut(&id)?;
        let known = record.output.len();
        for Stretch { attempt, range, bytes } in stretches.into_iter().filter(|stretch| stretch.range.start >= known) {
            let running = self.running.get_mut(&attempt)?;
            *running.output_bytes.as_mut()? += bytes;
            record.attempts.add_output(running.started.task, running.started.number, range);
        }
        self.output.remove(id, &record.output);
        record.output.archive(part);
        self.output.add(id, &record.output);
        Some(())
    }

    /// Makes a change that may alter an unfinished job's weight.
    fn reweigh<T>(&mut self, id: JobId, change: impl FnOnce(&mut JobRecord) -> T) -> Option<T> {
        let record = self.jobs.get_mut(&id).filter(|record| !record.state.has_ended())?;
        let (before, outcome) = (record.weight(), change(record));
        self.unfinished_weight = self.unfinished_weight + record.weight() - before;
        Some(outcome)
    }

    fn add_frame(&mut self, Started { job, task, number, .. }: Started, stream: Stream, bytes: Bytes) -> Option<()> {
        let record = self.jobs.get_mut(&job)?;
        self.output.remove(job, &record.output);
        record.add_output(&Frame { stream: Some(stream), task, attempt: number, bytes });
        self.output.add(job, &record.output);
        Some(())
    }

    fn insert(&mut self, id: JobId, record: Box<JobRecord>) {
        self.by_key.extend(record.idempotency_key.clone().map(|key| (key, id)));
        if record.state.has_ended() {
            self.ended_weight += record.weight();
        } else {
            self.unfinished_weight += record.weight();
            self.folders.extend(folders_of(&record).map(|folder| (folder, id)));
            self.dependents.extend(record.awaited.iter().map(|other| (*other, id)));
        }
        self.output.add(id, &record.output);
        self.jobs.insert(id, record);
    }

    /// What to record of a worker's report of output, which may have been heard before or be past a limit.
    pub(crate) fn sift_output(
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

    /// The oldest ended job that is not `in_use`, if it is too old or there are too many. The job that ended last stays
    /// until its time is up, whatever its size.
    pub(crate) fn next_to_forget(
        &self,
        retention: Duration,
        master_bytes: usize,
        now: Time,
        in_use: impl Fn(JobId) -> bool,
    ) -> Option<JobId> {
        let is_crowded = self.ended.len() > (ENDED_JOBS * master_bytes) >> 30
            || self.ended_weight > master_bytes / 16 * 3
            || self.output.is_crowded();
        let is_due = |id: &JobId| {
            (is_crowded && self.ended.back() != Some(id))
                || self.jobs.get(id).and_then(|record| record.kept_until(retention)) <= Some(now)
        };
        self.ended.iter().copied().take_while(is_due).find(|id| !in_use(*id))
    }

    /// When the last of the ended jobs is to be forgotten.
    pub(crate) fn kept_until(&self, retention: Duration) -> Option<Time> {
        self.jobs.get(self.ended.back()?)?.kept_until(retention)
    }
}

fn folders_of(record: &JobRecord) -> impl Iterator<Item = String> {
    record.stages.iter().filter_map(|stage| Some(format!("{}/", stage.plan.output.as_ref()?.identity)))
}
