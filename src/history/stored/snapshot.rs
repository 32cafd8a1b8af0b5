//! The stored form of a whole history.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::ser::{Error, SerializeMap};
use serde::{Deserialize, Serialize, Serializer};

use super::record::JobRecord;
use super::words::{Grant, Started, Upload, Worker};
use super::{Stored, stored_struct};
use crate::history::{self, History};
use crate::model::{AttemptId, Digest, JobId, Secret, WorkerId};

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
        running: store_each(&history.running),
        workers: store_each(workers),
        uploads: store_each(&history.uploads),
        reserved: history.reserved.clone(),
        tokens: store_each(&history.tokens),
        task_key: history.task_key.clone(),
    }
}

pub(super) fn read(bytes: &[u8]) -> Result<History, rmp_serde::decode::Error> {
    let snapshot: Snapshot<BTreeMap<JobId, Box<JobRecord>>> = rmp_serde::from_slice(bytes)?;
    let mut history = History {
        ended: snapshot.ended,
        last_job: snapshot.last_job,
        running: load_each(snapshot.running),
        workers: load_each(snapshot.workers),
        uploads: load_each(snapshot.uploads),
        reserved: snapshot.reserved,
        tokens: load_each(snapshot.tokens),
        task_key: snapshot.task_key,
        ..History::default()
    };
    for (id, record) in snapshot.jobs {
        history.insert(id, record.load_with_tasks()?.into());
    }
    Ok(history)
}

fn store_each<K: Ord + Clone, T, S: Stored<T>>(map: &BTreeMap<K, T>) -> BTreeMap<K, S> {
    map.iter().map(|(key, value)| (key.clone(), S::store(value))).collect()
}

fn load_each<K: Ord, T, S: Stored<T>>(map: BTreeMap<K, S>) -> BTreeMap<K, T> {
    map.into_iter().map(|(key, value)| (key, value.load())).collect()
}
