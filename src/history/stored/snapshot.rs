//! The stored form of a whole history.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::ser::{Error, SerializeMap};
use serde::{Deserialize, Serialize, Serializer};

use super::record::JobRecord;
use super::usage::Usage;
use super::words::{Grant, Started, Upload, Worker};
use super::{Stored, stored_struct};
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

/// Only one job at a time is copied into its stored form.
struct EachJob<'a>(&'a History);

impl Serialize for EachJob<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut jobs = serializer.serialize_map(Some(self.0.jobs.len()))?;
        for (id, record) in &self.0.jobs {
            jobs.serialize_entry(id, &JobRecord::with_tasks(record).map_err(S::Error::custom)?)?;
        }
        jobs.end()
    }
}

pub(super) fn of<'a>(history: &'a History, workers: &BTreeMap<WorkerId, history::Worker>) -> impl Serialize + use<'a> {
    Snapshot {
        jobs: EachJob(history),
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
    }
}

pub(super) fn read(bytes: &[u8]) -> Result<History, rmp_serde::decode::Error> {
    let snapshot: Snapshot<BTreeMap<JobId, Box<JobRecord>>> = rmp_serde::from_slice(bytes)?;
    let mut history = History {
        ended: snapshot.ended,
        last_job: snapshot.last_job,
        running: snapshot.running.load(),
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
    for (id, record) in snapshot.jobs {
        history.insert(id, record.load_with_tasks()?.into());
    }
    Ok(history)
}
