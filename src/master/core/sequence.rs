//! What comes before a job and what comes after it: the jobs that it waits for, and its final stage.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::context::Context;
use super::stages;
use crate::history::{Entry, StagePhase};
use crate::model::{Ending, FieldError, Job, JobId, State};

/// How long the final stage of a killed job may take, so that a kill always works.
const GRACE: Duration = Duration::from_secs(60);

/// The killed jobs that have a final stage, and when each is cut short. A new master starts that time afresh.
#[derive(Default)]
pub(super) struct Graces(BTreeMap<JobId, Instant>);

/// Of the jobs that a new job comes after, returns those that have not succeeded.
pub(super) fn awaited_by(cx: &Context, job: &Job) -> Result<Vec<JobId>, FieldError> {
    let mut awaited = BTreeSet::new();
    for id in job.predecessors() {
        let record = cx.record(id).map_err(|missing| FieldError::new("after", missing.to_string()))?;
        awaited.extend((record.state != State::Succeeded).then_some(id));
    }
    Ok(Vec::from_iter(awaited))
}

/// Fails the stages of a job that waits for one which will never succeed.
pub(super) fn fail_if_in_vain(cx: &mut Context, job: JobId) {
    let Some(record) = cx.record(job).ok().filter(|record| !record.is_killed) else { return };
    let fate_of = |id: &JobId| match cx.history().jobs.get(id).map(|other| other.state) {
        Some(State::Pending | State::Running) => None,
        Some(State::Killed) => Some((*id, "was killed")),
        _ => Some((*id, "has failed")),
    };
    let Some((other, fate)) = record.awaited.iter().find_map(fate_of) else { return };
    let is_waiting = |stage: &usize| record.stages[*stage].phase == StagePhase::Waiting;
    let stages = (0..record.stages.len()).filter(is_waiting).filter(|stage| !record.job.stage(*stage).is_final);
    for stage in Vec::from_iter(stages) {
        cx.commit(Entry::Blamed(job, stage, format!("could not start: job {other}, which it comes after, {fate}")));
        cx.commit(Entry::Stage(job, stage, StagePhase::Ended(Ending::Failed)));
    }
}

impl Graces {
    /// This is called for each job that has been stirred and has not ended.
    pub(super) fn note(&mut self, cx: &Context, job: JobId) {
        if cx.record(job).is_ok_and(|it| it.is_killed && !it.is_cut_short && it.job.final_stage().is_some()) {
            self.0.entry(job).or_insert(cx.now.instant + GRACE);
        }
    }

    pub(super) fn end_overdue(&mut self, cx: &mut Context) {
        let overdue = self.0.iter().filter(|(_, until)| **until <= cx.now.instant);
        for job in Vec::from_iter(overdue.map(|(job, _)| *job)) {
            self.0.remove(&job);
            stages::cut_short(cx, job);
        }
    }
}
