//! Taking a job through its stages: each waits for those before it, is prepared, runs, and commits its output.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use super::Master;
use super::entry::Entry;
use super::history::History;
use super::record::{JobRecord, StagePhase, StageRecord};
use crate::model::{JobId, JobSpec, Role, Split, StagePlan, State, TaskId, TaskSpec, Tasks, Time, WaitReason, Waiting};
use crate::plan;
use crate::retry::patiently;
use crate::scheduler::{Ending, PastTask, Scheduler, Setbacks, Stage};
use crate::storage::StorageError;

const SUCCEEDED: StagePhase = StagePhase::Ended(Ending::Succeeded);

/// The scheduler's name for a stage. A job takes as many ids as it has stages.
pub(super) fn stage_id(job: JobId, stage: usize) -> JobId {
    JobId(job.0 + stage as u64)
}

impl History {
    pub(super) fn stage_named(&self, id: JobId) -> Option<(JobId, usize)> {
        self.jobs.range(..=id).next_back().map(|(job, _)| (*job, (id.0 - job.0) as usize))
    }

    /// Hands a stage to the scheduler, as far as it has come.
    pub(super) fn schedule_stage(&self, job: JobId, stage: usize, scheduler: &mut Scheduler) {
        let Some(record) = self.jobs.get(&job) else { return };
        let (plan, admitted) = (&record.stages[stage].plan, &record.stages[stage].admitted);
        let mut past = Vec::from_iter(record.tasks_of(stage).map(|(id, task)| PastTask {
            index: id.index(),
            state: task.state,
            setbacks: task.attempts.iter().map(|attempt| attempt.state).fold(Setbacks::default(), Setbacks::after),
            running: Vec::new(),
        }));
        // A stage that is new, as most are, has none to look for.
        for running in (!past.is_empty()).then(|| self.running.values()).into_iter().flatten() {
            let (started, index) = (running.started, running.started.task.index());
            if (started.job, started.task.stage()) == (job, stage)
                && let Ok(place) = past.binary_search_by_key(&index, |task| task.index)
            {
                past[place].running.push((started.attempt, running.worker));
            }
        }
        let largest = plan.files.iter().max_by_key(|file| file.bytes);
        let files = largest.and_then(|file| u64::from_str_radix(file.key.get(..16)?, 16).ok());
        let (id, spec, only) = (stage_id(job, stage), &record.tasks_to_place(stage), plan.only.as_deref());
        let (warm_key, is_killed) = (record.warm_key(stage), record.is_stopping());
        scheduler.start_stage(job, Stage { id, spec, admitted, files, warm_key, only, is_killed, past });
    }
}

impl JobRecord {
    /// A stage's description, with the tasks that planning has made of it. Hosts that it names come before its input's.
    pub(super) fn tasks_to_place(&self, stage: usize) -> Cow<'_, JobSpec> {
        let (spec, plan) = (self.spec.stage(stage), &self.stages[stage].plan);
        if let Some(lease) = &self.lease {
            return Cow::Owned(lease.apply_to(spec, plan.task_count()));
        }
        let near = |splits: &[Split]| TaskSpec { hosts: splits[0].hosts.clone(), ..TaskSpec::default() };
        let tasks = match plan.role {
            _ if spec.input.is_none() => return Cow::Borrowed(spec),
            _ if plan.splits.is_empty() || !spec.hosts.is_empty() => Tasks::Count(plan.tasks.unwrap_or(0)),
            // So little input is not worth a wait for its host.
            Role::Uber => Tasks::Count(1),
            _ => Tasks::Each(plan.splits.chunks(1).map(near).collect()),
        };
        Cow::Owned(JobSpec { tasks, ..spec.clone() })
    }

    pub(super) fn is_stopping(&self) -> bool {
        let stops_all = |ending| ending == Ending::Expired || (ending == Ending::Failed && !self.spec.keep_going);
        self.is_killed || self.stages.iter().filter_map(|stage| stage.phase.ending()).any(stops_all)
    }

    /// `None` while a stage has not ended.
    fn ending(&self) -> Option<Ending> {
        let all_ended = self.stages.iter().all(|stage| matches!(stage.phase, StagePhase::Ended(_)));
        let worst_first = [Ending::Expired, Ending::Failed, Ending::Killed, Ending::Succeeded];
        let has = |ending: &Ending| self.stages.iter().any(|stage| stage.phase == StagePhase::Ended(*ending));
        let ending = worst_first.into_iter().find(has).filter(|_| all_ended)?;
        Some(if ending == Ending::Killed && self.is_released() { Ending::Succeeded } else { ending })
    }

    /// The stages of a job that is to do what this one did not. `None` if they must be planned anew.
    pub(super) fn plans_for_retry(&self) -> Option<Vec<StagePlan>> {
        let again = |(stage, record): (usize, &StageRecord)| {
            let is_left = |index: &u32| record.is_spoilt || self.task(TaskId::new(stage, *index)).0 != State::Succeeded;
            let only = record.plan.tasks.map(|_| record.plan.indexes_from(0).filter(is_left).collect());
            StagePlan { only, ..record.plan.clone() }
        };
        let is_resumable = self.spec.mapreduce.is_none() && self.application_type.is_none() && self.lease.is_none();
        is_resumable.then(|| self.stages.iter().enumerate().map(again).collect())
    }
}

impl Master {
    /// Takes every step that the job is ready for. It is safe to call at any time.
    pub(super) fn advance(&mut self, job: JobId) {
        let Some(record) = self.history.jobs.get(&job).filter(|record| !record.state.has_ended()) else { return };
        let (stages, is_stopping) = (0..record.stages.len(), record.is_stopping());
        self.redo_lost_maps(job, None);
        while stages.clone().filter(|stage| self.step(job, *stage, is_stopping)).count() > 0 {}
        if let Some(ending) = self.history.jobs.get(&job).and_then(|record| record.ending()) {
            self.commit(Entry::JobEnded(job, ending, Time::now()));
            self.scheduler.close(job);
            self.discard_maps(job);
            self.last_busy = Instant::now();
        }
    }

    /// Returns whether the stage has ended by it.
    fn step(&mut self, job: JobId, stage: usize, is_stopping: bool) -> bool {
        let id = stage_id(job, stage);
        let Some(record) = self.history.jobs.get(&job).filter(|_| !self.chores.has(id)) else { return false };
        let (plan, phase) = (&record.stages[stage].plan, record.stages[stage].phase);
        let before = || plan.after.iter().filter_map(|other| record.stages.get(*other)).map(|other| other.phase);
        let is_ready = before().all(|phase| phase == SUCCEEDED);
        let is_doomed =
            is_stopping || before().any(|phase| matches!(phase, StagePhase::Ended(_)) && phase != SUCCEEDED);
        let has_nothing_left = plan.only.as_ref().is_some_and(Vec::is_empty);
        match phase {
            StagePhase::Waiting if has_nothing_left || is_doomed => {
                let ending = if has_nothing_left { Ending::Succeeded } else { Ending::Killed };
                self.commit(Entry::Stage(job, stage, StagePhase::Ended(ending)));
                return true;
            }
            StagePhase::Waiting if !is_ready => {}
            StagePhase::Waiting if plan.tasks.is_none() || plan.output.is_some() => self.prepare(job, stage),
            StagePhase::Waiting => self.start_stage(job, stage),
            StagePhase::Running if is_doomed => self.scheduler.kill(id),
            // Maps may have to run again.
            StagePhase::Running if plan.role == Role::Reduce => self.scheduler.pause(id, !is_ready),
            StagePhase::Committing(ending) => self.commit_output(job, stage, ending),
            StagePhase::Running | StagePhase::Ended(_) => {}
        }
        false
    }

    fn start_stage(&mut self, job: JobId, stage: usize) {
        self.commit(Entry::Stage(job, stage, StagePhase::Running));
        // A successor adopts its attempts only if it knows that it has started.
        self.flush();
        self.history.schedule_stage(job, stage, &mut self.scheduler);
    }

    pub(super) fn on_tasks_ended(&mut self, id: JobId, ending: Ending) {
        let Some((job, stage)) = self.history.stage_named(id) else { return };
        let has_output = self.history.jobs[&job].stages.get(stage).is_some_and(|stage| stage.plan.output.is_some());
        self.commit(Entry::Stage(
            job,
            stage,
            if has_output { StagePhase::Committing(ending) } else { StagePhase::Ended(ending) },
        ));
        self.advance(job);
    }

    /// Looks up an input that earlier stages have made, and makes the output folder.
    fn prepare(&mut self, job: JobId, stage: usize) {
        let (record, systems) = (&self.history.jobs[&job], self.identity.systems.clone());
        let plan = &record.stages[stage].plan;
        let (input, output) =
            (record.spec.stage(stage).input.clone().filter(|_| plan.tasks.is_none()), plan.output.clone());
        self.chores.start(stage_id(job, stage), async move {
            let prepare = || async {
                let mut splits = None;
                if let Some(glob) = &input {
                    splits = Some(plan::whole_files(&systems, glob).await?);
                }
                if let Some(folder) = &output {
                    plan::output::prepare(&systems, folder).await?;
                }
                Ok::<_, StorageError>(splits)
            };
            let outcome = patiently(Duration::MAX, prepare).await;
            move |master: &mut Master| match outcome {
                Ok(splits) => {
                    splits.into_iter().for_each(|splits| master.commit(Entry::Planned(job, stage, splits)));
                    master.start_stage(job, stage);
                }
                Err(problem) => {
                    master.fail_stage(
                        job,
                        stage,
                        format!("could not start: {problem}"),
                        StagePhase::Ended(Ending::Failed),
                    );
                }
            }
        });
    }

    fn commit_output(&mut self, job: JobId, stage: usize, ending: Ending) {
        let (record, systems, receipt) = (&self.history.jobs[&job], self.identity.systems.clone(), self.flush());
        let (folder, is_complete) =
            (record.stages[stage].plan.output.clone().unwrap_or_default(), ending == Ending::Succeeded);
        // A retry can add to the files of plain tasks. It does a MapReduce job all over.
        let is_spoilt = record.stages[stage].is_spoilt;
        let tasks = record.tasks_of(stage).filter(|_| !is_spoilt && (is_complete || record.spec.mapreduce.is_none()));
        let winners = Vec::from_iter(tasks.filter_map(|(id, task)| Some((id.index(), task.winner()?.0))));
        self.chores.start(stage_id(job, stage), async move {
            // A successor must know of the same winners.
            futures_util::future::OptionFuture::from(receipt.map(|receipt| receipt.granted_at_last())).await;
            let outcome =
                patiently(Duration::MAX, || plan::output::commit(&systems, &folder, job, &winners, is_complete)).await;
            move |master: &mut Master| match outcome {
                Ok(()) => master.commit(Entry::Stage(job, stage, StagePhase::Ended(ending))),
                Err(problem) => {
                    // What is left is cleared away by a second round, once the journal has the failure.
                    let next = if is_spoilt { StagePhase::Ended } else { StagePhase::Committing };
                    master.fail_stage(
                        job,
                        stage,
                        format!("could not commit its output: {problem}"),
                        next(Ending::Failed),
                    );
                }
            }
        });
    }

    fn fail_stage(&mut self, job: JobId, stage: usize, reason: String, next: StagePhase) {
        self.commit(Entry::Blamed(job, stage, reason));
        self.commit(Entry::Stage(job, stage, next));
    }

    /// Why the job's next task is not running: a running stage's reason if one has any.
    pub(super) fn waiting(&self, job: JobId, record: &JobRecord) -> Option<Waiting> {
        let stages = || record.stages.iter().enumerate().filter(|_| !record.state.has_ended());
        stages().find_map(|(stage, _)| self.scheduler.waiting(stage_id(job, stage))).or_else(|| {
            let (stage, other) = stages().filter(|(_, it)| it.phase.ending().is_none()).find_map(|(_, stage)| {
                let other = stage
                    .plan
                    .after
                    .iter()
                    .filter_map(|other| record.stages.get(*other))
                    .find(|it| it.phase != SUCCEEDED)?;
                Some((&stage.plan.name, &other.plan.name))
            })?;
            Some(Waiting { reason: WaitReason::Dependency, detail: format!("the stage {stage} waits for {other}") })
        })
    }
}
