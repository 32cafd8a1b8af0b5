//! The stored form of a whole history.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::ser::{Error, SerializeMap};
use serde::{Deserialize, Serialize, Serializer};

use super::pieces::Pieces;
use super::record::JobRecord;
use super::usage::Usage;
use super::words::{Grant, Started, Upload, Worker};
use super::{Stored, Unwritable, stored_struct};
use crate::history::{self, History};
use crate::model::{AttemptId, Digest, Host, JobId, Secret, WorkerId};

stored_struct!(Running for history::Running { started: Started, worker: WorkerId, output_bytes: Option<u64> });

#[derive(Serialize, Deserialize)]
struct Snapshot<Jobs> {
    jobs: Jobs,
    ended: VecDeque<JobId>,
    last_job: Option<JobId>,
    running: BTreeMap<AttemptId, Running>,
    workers: BTreeMap<WorkerId, Worker>,
    uploads: BTreeMap<Digest, Upload>,
    #[serde(default)]
    reserved: BTreeSet<JobId>,
    #[serde(default)]
    tokens: BTreeMap<Digest, Grant>,
    #[serde(default)]
    task_key: Option<Secret>,
    #[serde(default)]
    drained_hosts: BTreeSet<Host>,
    #[serde(default)]
    is_stopping: bool,
    #[serde(default)]
    usage: Option<Usage>,
}

/// All of a history but its jobs, as it was at one moment. Any thread can make a snapshot of it.
pub(crate) struct Head(Snapshot<usize>);

/// One job, as it was at the moment of its [`Head`].
pub(crate) struct Job {
    pub(super) id: JobId,
    pub(super) record: JobRecord,
    /// The job's tasks, which the record still lacks.
    pub(super) packed: Pieces,
}

/// So many jobs are encoded as they come, and only a few at a time are in memory in their stored form.
struct Jobs<I>(usize, RefCell<I>);

impl<I: Iterator<Item = Result<Job, Unwritable>>> Serialize for Jobs<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut jobs = serializer.serialize_map(Some(self.0))?;
        for _ in 0..self.0 {
            let next = self.1.borrow_mut().next().ok_or_else(|| S::Error::custom("the snapshot was given up"))?;
            let Job { id, record, packed } = next.map_err(S::Error::custom)?;
            jobs.serialize_entry(&id, &record.with_tasks(packed.join()))?;
        }
        jobs.end()
    }
}

impl Head {
    pub(super) fn of(history: &History, workers: &BTreeMap<WorkerId, history::Worker>) -> Self {
        Self(Snapshot {
            jobs: history.jobs.len(),
            ended: history.ended.clone(),
            last_job: history.last_job,
            running: Stored::store(&history.running),
            workers: Stored::store(workers),
            uploads: Stored::store(&history.uploads),
            reserved: history.reserved.clone(),
            tokens: Stored::store(&history.tokens),
            task_key: history.task_key.clone(),
            drained_hosts: history.drained_hosts.clone(),
            is_stopping: history.is_stopping,
            usage: Some(Usage::store(&history.usage)),
        })
    }

    /// The jobs may come in any order. It is an error if they end before all have come.
    pub(crate) fn encode(self, jobs: impl Iterator<Item = Result<Job, Unwritable>>) -> Result<Vec<u8>, Unwritable> {
        let Self(head) = self;
        let snapshot = Snapshot {
            jobs: Jobs(head.jobs, jobs.into()),
            ended: head.ended,
            last_job: head.last_job,
            running: head.running,
            workers: head.workers,
            uploads: head.uploads,
            reserved: head.reserved,
            tokens: head.tokens,
            task_key: head.task_key,
            drained_hosts: head.drained_hosts,
            is_stopping: head.is_stopping,
            usage: head.usage,
        };
        let mut bytes = Pieces::default();
        rmp_serde::encode::write(&mut bytes, &snapshot)?;
        Ok(bytes.join())
    }
}

pub(super) fn read(bytes: &[u8]) -> Result<History, rmp_serde::decode::Error> {
    let snapshot: Snapshot<BTreeMap<JobId, Box<JobRecord>>> = rmp_serde::from_slice(bytes)?;
    let mut history = History {
        ended: snapshot.ended,
        last_job: snapshot.last_job,
        workers: snapshot.workers.load(),
        uploads: snapshot.uploads.load(),
        reserved: snapshot.reserved,
        tokens: snapshot.tokens.load(),
        task_key: snapshot.task_key,
        drained_hosts: snapshot.drained_hosts,
        is_stopping: snapshot.is_stopping,
        usage: snapshot.usage.map(Usage::load).unwrap_or_default(),
        ..History::default()
    };
    for running in snapshot.running.into_values() {
        history.add_running(running.load());
    }
    for (id, record) in snapshot.jobs {
        history.insert(id, record.load_with_tasks()?.into());
    }
    Ok(history)
}
