//! Taking a job through its stages: each waits for those before it, is prepared, runs, and commits its output.
//!
//! A stage's state is all in the history. `commits` does for it whatever needs storage.

use std::borrow::Cow;

use super::commits::Commits;
use super::context::Context;
use super::launch::warm_kind;
use super::sequence;
use crate::history::{Entry, FolderState, History, JobRecord, Lease, Running, StagePhase, StageRecord};
use crate::model::{Ending, JobId, Role, Split, StageSpec, Status, TaskSpec, Tasks};
use crate::scheduler::{Kind, PastTask, Scheduler, Setbacks, Stage};

pub(super) const SUCCEEDED: StagePhase = StagePhase::Ended(Ending::Succeeded);

/// The scheduler's name for a stage. A job takes as many ids as it has stages.
pub(super) fn stage_id(job: JobId, stage: usize) -> JobId {
    JobId(job.0 + stage as u64)
}

/// The job and the stage that have this name in the scheduler.
pub(super) fn named(history: &History, id: JobId) -> Option<(JobId, usize, &JobRecord)> {
    history.jobs.range(..=id).next_back().map(|(job, record)| (*job, (id.0 - job.0) as usize, &**record))
}

/// Takes every step that the job is ready for, and returns whether it has ended by that. It is safe at any time.
pub(super) fn advance(cx: &mut Context, commits: &mut Commits, job: JobId) -> bool {
    let Ok(record) = cx.record(job) else { return false };
    let stages = 0..record.stages.len();
    if !record.awaited.is_empty() {
        sequence::fail_if_in_vain(cx, job);
    }
    loop {
        let is_stopping = cx.record(job).is_ok_and(JobRecord::is_stopping);
        if stages.clone().filter(|stage| step(cx, commits, (job, *stage), is_stopping)).count() == 0 {
            break;
        }
    }
    let Some(ending) = cx.record(job).ok().filter(|record| !record.state.has_ended()).and_then(ending) else {
        return false;
    };
    cx.stirred.extend(cx.history().dependents_of(job));
    cx.commit(Entry::JobEnded(job, ending, cx.now.time));
    cx.scheduler.close(job);
    true
}

/// Has a job end as soon as its attempts have. This does nothing to a job that has ended.
pub(super) fn kill(cx: &mut Context, job: JobId, reason: Option<String>) {
    if cx.record(job).is_ok_and(|record| !record.state.has_ended()) {
        if let Some(reason) = reason {
            cx.commit(Entry::KillReason(job, reason));
        }
        cx.commit(Entry::Killed(job));
        cx.stir(job);
    }
}

/// Kills a job, and its final stage too.
pub(super) fn cut_short(cx: &mut Context, job: JobId) {
    kill(cx, job, None);
    if cx.record(job).is_ok_and(|record| !record.is_cut_short && record.job.final_stage().is_some()) {
        kill(cx, job, None);
    }
}

/// Only a status that is new goes in the journal.
pub(super) fn publish(cx: &mut Context, job: JobId, status: Status) {
    if cx.record(job).is_ok_and(|record| record.status.as_deref() != Some(&status)) {
        cx.commit(Entry::Published(job, status));
    }
}

/// The stage will run no more tasks.
pub(super) fn end_tasks(cx: &mut Context, job: JobId, stage: usize, ending: Ending) {
    // A leader's rooms are all stopped in the end, which is no mishap.
    let of_leader = cx.record(job).ok().filter(|it| it.job.has_leader()).and_then(|it| it.stages[0].phase.ending());
    let ending = of_leader.filter(|_| ending == Ending::Killed).unwrap_or(ending);
    let has_folder =
        cx.record(job).is_ok_and(|record| record.stages.get(stage).is_some_and(StageRecord::has_open_folder));
    let phase = if has_folder { StagePhase::Committing(ending) } else { StagePhase::Ended(ending) };
    cx.commit(Entry::Stage(job, stage, phase));
    cx.stir(job);
}

/// Takes one step, and returns whether that has brought the stage to another phase than running.
fn step(cx: &mut Context, commits: &mut Commits, (job, index): (JobId, usize), is_stopping: bool) -> bool {
    let Ok(record) = cx.record(job) else { return false };
    let (stage, is_killed, is_final) = (&record.stages[index], record.kills(index), record.job.stage(index).is_final);
    let before = || stage.plan.after.iter().filter_map(|other| record.stages.get(*other)).map(|other| other.phase);
    let has_failed = |phase| matches!(phase, StagePhase::Ended(_)) && phase != SUCCEEDED;
    let (is_ready, is_doomed) = match is_final {
        true => (record.result().is_some(), is_killed),
        false => (
            record.awaited.is_empty() && before().all(|phase| phase == SUCCEEDED),
            is_stopping || before().any(has_failed),
        ),
    };
    let has_open_folder = stage.has_open_folder();
    let next = match stage.phase {
        StagePhase::Waiting if is_done_already(stage) => SUCCEEDED,
        StagePhase::Waiting if is_doomed && has_open_folder => StagePhase::Committing(Ending::Killed),
        StagePhase::Waiting if is_doomed => StagePhase::Ended(Ending::Killed),
        StagePhase::Committing(Ending::Succeeded) if is_killed && has_open_folder => {
            StagePhase::Committing(Ending::Killed)
        }
        StagePhase::Committing(ending) if !has_open_folder => StagePhase::Ended(ending),
        // A kill does not wait long for storage. The folder is then put in order after the job's end.
        StagePhase::Committing(ending) if is_killed => {
            commits.proceed(cx, job, index);
            if !commits.has_outwaited(cx.now.instant, job, index) {
                return false;
            }
            StagePhase::Ended(ending)
        }
        phase => {
            match phase {
                StagePhase::Waiting if !is_ready => {}
                StagePhase::Waiting if stage.plan.tasks.is_some() && stage.folder.is_none() => start(cx, job, index),
                StagePhase::Running if is_doomed => cx.scheduler.kill(stage_id(job, index)),
                // Maps may have to run again.
                StagePhase::Running if stage.plan.role == Role::Reduce => {
                    cx.scheduler.pause(stage_id(job, index), !is_ready)
                }
                StagePhase::Running => {}
                StagePhase::Waiting | StagePhase::Committing(_) | StagePhase::Ended(_) => {
                    commits.proceed(cx, job, index)
                }
            }
            return false;
        }
    };
    cx.commit(Entry::Stage(job, index, next));
    true
}

/// Whether its output is skipped, or it is the stage of a retry that the job before has completed.
fn is_done_already(stage: &StageRecord) -> bool {
    stage.plan.only.as_ref().is_some_and(Vec::is_empty)
        && stage.plan.kept().is_none_or(|kept| kept.is_marked)
        && stage.folder.as_ref().is_none_or(|folder| folder.state == FolderState::Untouched)
}

pub(super) fn start(cx: &mut Context, job: JobId, stage: usize) {
    cx.commit(Entry::Stage(job, stage, StagePhase::Running));
    // A successor adopts the stage's attempts only if it knows that the stage has started.
    cx.hasten();
    cx.scheduler.defer(job, false);
    let (history, scheduler) = cx.history_and_scheduler();
    schedule(history, scheduler, job, stage);
}

/// Hands a stage to the scheduler, as far as it has come.
pub(super) fn schedule(history: &History, scheduler: &mut Scheduler, job: JobId, stage: usize) {
    let Some(record) = history.jobs.get(&job) else { return };
    let (plan, admitted) = (&record.stages[stage].plan, &record.stages[stage].admitted);
    let mut past = Vec::from_iter(record.attempts.tried(stage).map(|(task, state)| PastTask {
        index: task.index(),
        state,
        setbacks: record.attempts.of(task).map(|attempt| attempt.state).fold(Setbacks::default(), Setbacks::after),
        running: Vec::new(),
    }));
    for Running { started, worker, .. } in history.attempts_of(job).filter(|it| it.started.task.stage() == stage) {
        if let Ok(place) = past.binary_search_by_key(&started.task.index(), |task| task.index) {
            past[place].running.push((started.attempt, *worker));
        }
    }
    let largest = plan.files.iter().max_by_key(|file| file.bytes);
    let files = largest.and_then(|file| u64::from_str_radix(file.key.get(..16)?, 16).ok());
    let (id, spec, only) = (stage_id(job, stage), &tasks_to_place(record, stage), plan.only.as_deref());
    let (warm_kind, kind, is_killed) = (warm_kind(record, stage), Kind::of(&record.job, stage), record.stops(stage));
    scheduler.start_stage(job, Stage { id, spec, admitted, files, warm_kind, only, kind, is_killed, past });
}

/// A stage's description, with the tasks that planning has made of it. Hosts that it names come before its input's.
pub(super) fn tasks_to_place(record: &JobRecord, stage: usize) -> Cow<'_, StageSpec> {
    let (spec, plan) = (record.job.stage(stage), &record.stages[stage].plan);
    if let Some(lease) = &record.lease {
        return Cow::Owned(lease.apply_to(spec, plan.task_count()));
    }
    let near = |splits: &[Split]| {
        let largest = splits.iter().max_by_key(|split| split.file_bytes);
        TaskSpec { hosts: largest.map(|split| split.hosts.clone()).unwrap_or_default(), ..TaskSpec::default() }
    };
    let tasks = match plan.role {
        // The leader says which rooms it wants.
        Role::Room => return Cow::Owned(StageSpec { tasks: Tasks::Count(0), ..StageSpec::default() }),
        _ if spec.input.is_none() => return Cow::Borrowed(spec),
        _ if plan.splits.is_empty() || !spec.hosts.is_empty() => Tasks::Count(plan.tasks.unwrap_or(0)),
        // So little input is not worth a wait for its host.
        Role::Uber => Tasks::Count(1),
        _ => Tasks::Each((0..Split::count_tasks(&plan.splits)).map(|task| near(plan.splits_of(task))).collect()),
    };
    Cow::Owned(StageSpec { tasks, ..spec.clone() })
}

/// `None` while a stage has not ended.
fn ending(record: &JobRecord) -> Option<Ending> {
    let all_ended = record.stages.iter().all(|stage| matches!(stage.phase, StagePhase::Ended(_)));
    if !all_ended {
        return None;
    }
    let ending = match (record.result()?, record.job.final_stage()) {
        _ if record.job.has_leader() => record.stages[0].phase.ending()?,
        (Ending::Succeeded, Some(last)) => record.stages[last].phase.ending()?,
        (result, _) => result,
    };
    Some(match record.lease.as_deref() {
        Some(Lease { has_failed: true, .. }) => Ending::Failed,
        Some(Lease { is_released: true, .. }) if ending == Ending::Killed => Ending::Succeeded,
        _ => ending,
    })
}
