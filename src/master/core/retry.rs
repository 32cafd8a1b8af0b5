//! Planning a job that is to do what a failed or killed one did not.
//!
//! What is left to do depends on what each output folder holds by now. It is as the job left it, and the retry adds to
//! it; or it is gone, and the retry runs all of that stage's tasks; or the retry is refused.

use super::commits::Commits;
use super::context::Context;
use super::stages::SUCCEEDED;
use super::{Rejection, Submission};
use crate::history::{FolderState, JobRecord};
use crate::model::{FieldError, Inventory, Job, JobId, JobKind, Refusal, StagePlan, State, TaskId, User};

const ADVICE: &str = "remove it, and the retry runs all of its tasks again";

pub(crate) struct Retry {
    /// The new job, which has no stages yet.
    pub(crate) submission: Submission,
    /// The old job's stages. The list is empty if the job must be planned anew.
    stages: Vec<PastStage>,
}

struct PastStage {
    plan: StagePlan,
    /// The tasks that did not succeed, once it is known how many there are.
    left: Option<Vec<u32>>,
    has_succeeded: bool,
    /// What the stage left in its folder, if that was found to be right.
    output: Option<Inventory>,
}

pub(super) fn of(cx: &Context, commits: &Commits, id: JobId, user: User) -> Result<Retry, Rejection> {
    let record = cx.record(id)?;
    if !matches!(record.state, State::Failed | State::Killed) {
        return Err(Refusal::Conflict(format!("job {id} is {}, so there is nothing to retry", record.state)).into());
    }
    if let Some((_, what, setback)) = commits.pending(id).next() {
        let waiting = format!("job {id} is still waiting for {what}");
        return Err(match setback {
            Some(cause) => Refusal::Conflict(format!("{waiting}: {cause}")).into(),
            None => Rejection::Unavailable(waiting),
        });
    }
    let admitted = &record.stages[0].admitted;
    let mut job = Job { queue: Some(admitted.queue.clone()), priority: Some(admitted.priority), ..record.job.clone() };
    // The retry waits only for what the job still waited for, since jobs that had succeeded may be forgotten by now.
    job.work.after = record.awaited.iter().map(JobId::to_string).collect();
    let all = || Vec::from_iter((0..record.stages.len()).map(|stage| past(record, stage)));
    let has_left_files = |stage: &PastStage| {
        stage.left.as_ref().is_some_and(Vec::is_empty) && stage.output.is_some_and(|output| output.tally.files > 0)
    };
    let stages = match job.kind {
        JobKind::Command | JobKind::Stages(_) => all(),
        // The job was killed when only its `_SUCCESS` was lacking.
        JobKind::MapReduce(_) if all().last().is_some_and(has_left_files) => {
            all().into_iter().map(|stage| PastStage { left: Some(Vec::new()), ..stage }).collect()
        }
        JobKind::Leased { .. } | JobKind::Application { .. } | JobKind::Led(_) | JobKind::MapReduce(_) => Vec::new(),
    };
    Ok(Retry { submission: Submission::new(user, job, None), stages })
}

fn past(record: &JobRecord, index: usize) -> PastStage {
    let stage = &record.stages[index];
    let is_left = |task: &u32| record.task_state(TaskId::new(index, *task)) != State::Succeeded;
    let output = match stage.folder.as_ref().map(|folder| folder.state) {
        Some(FolderState::Closed(left)) => left,
        _ => None,
    };
    let is_counted = stage.plan.tasks.is_some() && !record.job.stage(index).is_final;
    let left = is_counted.then(|| stage.plan.indexes_from(0).filter(is_left).collect());
    PastStage { plan: stage.plan.clone(), left, has_succeeded: stage.phase == SUCCEEDED, output }
}

impl Retry {
    /// For each stage that has an output folder, its location and the most files that it can rightly hold.
    pub(crate) fn folders(&self) -> impl Iterator<Item = (&str, u64)> {
        self.stages.iter().filter_map(|stage| {
            let files = match (stage.output, stage.plan.kept()) {
                (Some(known), _) => known.tally.files,
                (None, _) if stage.has_succeeded => u64::MAX,
                (None, kept) => kept.map_or(0, |kept| kept.tally.files),
            };
            Some((&*stage.plan.output.as_ref()?.location, files))
        })
    }

    /// `found` has what each of the [`Self::folders`] holds now.
    pub(crate) fn plan(self, found: Vec<Inventory>) -> Result<Submission, FieldError> {
        let (mut found, mut plans, mut is_remade) = (found.into_iter(), Vec::new(), Vec::new());
        for stage in self.stages {
            let found = stage.plan.output.as_ref().and_then(|_| found.next());
            let had_output = stage.has_succeeded && found.is_some();
            let plan = resume(stage, found)?;
            is_remade.push(had_output && plan.only.is_none());
            plans.push(plan);
        }
        // The maps' output is gone, so no reducer can run without all of them.
        if self.submission.job.mapreduce().is_some() {
            let is_done = plans.iter().all(|plan| plan.only.as_ref().is_some_and(Vec::is_empty));
            return Ok(Submission { stages: if is_done { plans } else { Vec::new() }, ..self.submission });
        }
        for index in 0..plans.len() {
            let reads_earlier_output =
                self.submission.job.stage(index).input.is_some() && !plans[index].after.is_empty();
            if reads_earlier_output {
                let is_input_remade = ancestors(&plans, index).into_iter().any(|other| is_remade[other]);
                look_up_again(&mut plans[index], is_input_remade)?;
            }
        }
        Ok(Submission { stages: plans, ..self.submission })
    }
}

/// The plan for what a stage has left to do, given what its folder holds.
fn resume(
    PastStage { mut plan, left, has_succeeded, output }: PastStage,
    found: Option<Inventory>,
) -> Result<StagePlan, FieldError> {
    let before = plan.kept();
    let Some((folder, found)) = plan.output.as_mut().zip(found) else { return Ok(StagePlan { only: left, ..plan }) };
    let is_done = left.as_ref().is_some_and(Vec::is_empty);
    // Once the swap has been made, the folder holds the job's own files.
    folder.replaces &= output.is_none();
    plan.only = match output {
        Some(output) if found.has_same_files(&output) && (is_done || !found.is_marked) => left,
        // The stage has added nothing, so all that it was to do is still to be done.
        _ if before == Some(found) => plan.only,
        _ if found == Inventory::default() => None,
        // Format 1 kept no inventory, but marked a folder only when it was complete.
        None if has_succeeded && found.is_marked && folder.kept.is_none() => left,
        _ => {
            let problem = match output.or(before.filter(|kept| kept.is_marked)) {
                Some(output) => format!("has changed since the job left it, and {}", found.change_since(&output)),
                None => format!("holds {}, and it is not known which tasks they are from", found.tally),
            };
            return Err(FieldError::new("output", format!("{} {problem}: {ADVICE}", folder.location)));
        }
    };
    folder.kept = Some(found);
    Ok(plan)
}

/// An input that is made again may have other files, so the tasks of a stage that reads it cannot be taken up by index.
fn look_up_again(plan: &mut StagePlan, is_input_remade: bool) -> Result<(), FieldError> {
    let is_done = plan.only.as_ref().is_some_and(Vec::is_empty);
    if is_done || (plan.only.is_some() && !is_input_remade) {
        return Ok(());
    }
    if let Some(folder) =
        plan.output.as_ref().filter(|folder| !folder.replaces && folder.kept != Some(Inventory::default()))
    {
        let problem = format!("{} was made from an input that has been removed since: {ADVICE}", folder.location);
        return Err(FieldError::new("output", problem));
    }
    (plan.tasks, plan.splits, plan.only) = (None, Vec::new(), None);
    Ok(())
}

/// The stages that a stage comes after, directly or not.
fn ancestors(plans: &[StagePlan], stage: usize) -> Vec<usize> {
    let (mut is_found, mut unvisited) = (vec![false; plans.len()], vec![stage]);
    while let Some(stage) = unvisited.pop() {
        for other in &plans[stage].after {
            if !std::mem::replace(&mut is_found[*other], true) {
                unvisited.push(*other);
            }
        }
    }
    (0..plans.len()).filter(|stage| is_found[*stage]).collect()
}
