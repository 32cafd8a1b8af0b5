//! What a stage needs of storage: the look-up of an input that earlier stages have made, and the claiming, filling and
//! closing of its output folder.
//!
//! A stage has one errand out at a time. An errand is sent only once the journal has all that it rests on, so a
//! successor takes the same step again, with the same winners. Nothing waits for one: a killed job ends without it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::context::Context;
use super::journal::Sequel;
use super::{Effect, Mark, Notice, stages};
use crate::history::{Entry, FolderState, JobRecord, StagePhase};
use crate::model::{Division, Ending, FolderStep, Input, Inventory, JobId, Split, Winners};

/// How long a killed stage waits for its folder to be put in order, unless the storage is known to be away.
const KILL_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct Errand {
    pub(crate) job: JobId,
    pub(crate) stage: usize,
    pub(crate) work: Work,
}

pub(crate) enum Work {
    /// Share an input out among tasks. None of its files may be in the folders that have the `replaced` identities.
    LookUp { input: Input, division: Division, replaced: Vec<String> },
    /// Take a step in the folder at `location`, for the stage that `writer` names.
    Folder { location: String, writer: String, step: FolderStep },
}

pub(crate) enum Finding {
    Splits(Vec<Split>),
    Folder(Inventory),
}

pub(crate) struct ErrandError {
    pub(crate) cause: String,
    pub(crate) may_pass: bool,
}

#[derive(Default)]
pub(super) struct Commits {
    stages: BTreeMap<(JobId, usize), Progress>,
    /// When to look at a job again.
    timers: BTreeSet<(Instant, JobId)>,
}

struct Progress {
    step: Step,
    /// What the journal must have before the step is taken.
    rests_on: Mark,
    is_out: bool,
    setback: Option<Setback>,
    /// For a job that is killed, the time at which its stage ends even if storage has not answered.
    give_up_at: Option<Instant>,
}

struct Setback {
    cause: String,
    pause: Duration,
    retry_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    LookUp,
    Claim,
    Vet,
    Clear,
    Leave,
    Gather,
    Close { is_complete: bool },
}

impl Commits {
    /// Sends the stage's next errand if it has one, or sees to it that the job is stirred when it can be sent.
    pub(super) fn proceed(&mut self, cx: &mut Context, job: JobId, stage: usize) {
        let Some(step) = cx.record(job).ok().and_then(|record| next_step(record, stage)) else {
            // At most a look-up is under way, which has changed nothing and is no longer needed.
            self.stages.remove(&(job, stage));
            return;
        };
        if step == Step::Claim && !cx.history().jobs[&job].stages[stage].has_open_folder() {
            cx.commit(Entry::Folder(job, stage, FolderState::Open));
        }
        let (rests_on, mut is_new) = (cx.journal.end(), false);
        let progress = self.stages.entry((job, stage)).or_insert_with(|| {
            is_new = true;
            Progress { step, rests_on, is_out: false, setback: None, give_up_at: None }
        });
        if progress.is_out {
            return;
        }
        if is_new || progress.step != step {
            (progress.step, progress.rests_on) = (step, rests_on);
            return cx.once_saved(Sequel::Stir(job));
        }
        let is_due = progress.setback.as_ref().is_none_or(|setback| setback.retry_at <= cx.now.instant);
        if is_due
            && cx.journal.has(progress.rests_on)
            && let Some(work) = work_of(cx, job, stage, step)
        {
            progress.is_out = true;
            cx.emit(Effect::Errand(Errand { job, stage, work }.into()));
        }
    }

    pub(super) fn on_errand(
        &mut self,
        cx: &mut Context,
        job: JobId,
        stage: usize,
        outcome: Result<Finding, ErrandError>,
    ) {
        let Some(progress) = self.stages.get_mut(&(job, stage)) else { return };
        let Ok(phase) = cx.record(job).map(|record| record.stages[stage].phase) else { return };
        progress.is_out = false;
        cx.stir(job);
        let earlier = progress.setback.take();
        match (progress.step, outcome) {
            (_, Err(ErrandError { cause, may_pass: true })) => {
                if earlier.is_none() {
                    cx.notice(Notice::StorageAway { job, cause: cause.clone() });
                }
                let pause = earlier.map_or(FIRST_PAUSE, |earlier| LONGEST_PAUSE.min(2 * earlier.pause));
                progress.setback = Some(Setback { cause, pause, retry_at: cx.now.instant + pause });
                self.timers.insert((cx.now.instant + pause, job));
            }
            (step, Err(ErrandError { cause, may_pass: false })) => fail(cx, (job, stage), phase, step, cause),
            (_, Ok(Finding::Splits(splits))) if phase == StagePhase::Waiting => {
                cx.commit(Entry::Planned(job, stage, splits))
            }
            (Step::Claim, Ok(_)) if phase == StagePhase::Waiting => stages::start(cx, job, stage),
            (Step::Vet, Ok(_)) if is_to_be_marked(phase) => cx.commit(Entry::Folder(job, stage, FolderState::Vetted)),
            (Step::Clear, Ok(_)) => cx.commit(Entry::Folder(job, stage, FolderState::Cleared)),
            (Step::Leave, Ok(_)) => cx.commit(Entry::Folder(job, stage, FolderState::Closed(None))),
            (Step::Gather, Ok(Finding::Folder(found))) => {
                cx.commit(Entry::Folder(job, stage, FolderState::Filled(found)))
            }
            // If the job was killed while its folder was being marked, the next step takes the mark away again.
            (Step::Close { is_complete }, Ok(Finding::Folder(left))) if is_complete == is_to_be_marked(phase) => {
                cx.commit(Entry::Folder(job, stage, FolderState::Closed(Some(left))));
                cx.hasten();
            }
            (_, Ok(_)) => {}
        }
    }

    /// Whether a stage of a killed job has waited long enough for its folder.
    pub(super) fn has_outwaited(&mut self, now: Instant, job: JobId, stage: usize) -> bool {
        let Some(progress) = self.stages.get_mut(&(job, stage)) else { return false };
        let give_up_at = *progress.give_up_at.get_or_insert(now + KILL_PATIENCE);
        self.timers.extend((now < give_up_at).then_some((give_up_at, job)));
        progress.setback.is_some() || give_up_at <= now
    }

    /// What a job is waiting for storage to do, and why that has failed so far.
    pub(super) fn pending(&self, job: JobId) -> impl Iterator<Item = (usize, &'static str, Option<&str>)> {
        self.stages.range((job, 0)..=(job, usize::MAX)).map(|((_, stage), progress)| {
            let what = match progress.step {
                Step::LookUp => "its input to be looked up",
                Step::Claim => "its output folder to be made",
                Step::Vet | Step::Clear => "its output folder to be replaced",
                Step::Leave | Step::Gather | Step::Close { .. } => "its output folder to be put in order",
            };
            (*stage, what, progress.setback.as_ref().map(|setback| &*setback.cause))
        })
    }

    /// Whether any errand is under way that has not met with a setback.
    pub(super) fn is_busy(&self) -> bool {
        self.stages.values().any(|progress| progress.setback.is_none())
    }

    pub(super) fn forget(&mut self, job: JobId) {
        for stage in Vec::from_iter(self.pending(job).map(|(stage, ..)| stage)) {
            self.stages.remove(&(job, stage));
        }
    }

    pub(super) fn wake_due(&mut self, cx: &mut Context) {
        while self.deadline().is_some_and(|at| at <= cx.now.instant)
            && let Some((_, job)) = self.timers.pop_first()
        {
            cx.stir(job);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }
}

fn is_to_be_marked(phase: StagePhase) -> bool {
    phase == StagePhase::Committing(Ending::Succeeded)
}

fn next_step(record: &JobRecord, stage: usize) -> Option<Step> {
    let stage = record.stages.get(stage)?;
    match (stage.phase, stage.folder.as_ref().map(|folder| folder.state)) {
        (StagePhase::Waiting, _) if stage.plan.tasks.is_none() => Some(Step::LookUp),
        (StagePhase::Waiting, Some(FolderState::Untouched | FolderState::Open)) => Some(Step::Claim),
        (StagePhase::Waiting | StagePhase::Running, _) => None,
        (phase, Some(FolderState::Open)) if stage.plan.replaces() => {
            Some(if is_to_be_marked(phase) { Step::Vet } else { Step::Leave })
        }
        (_, Some(FolderState::Vetted)) => Some(Step::Clear),
        (_, Some(FolderState::Open | FolderState::Cleared)) => Some(Step::Gather),
        (phase, Some(FolderState::Filled(_))) => Some(Step::Close { is_complete: is_to_be_marked(phase) }),
        (_, None | Some(FolderState::Untouched | FolderState::Closed(_))) => None,
    }
}

fn work_of(cx: &Context, job: JobId, index: usize, step: Step) -> Option<Work> {
    let record = cx.record(job).ok()?;
    let stage = record.stages.get(index)?;
    let is_cleared = stage.folder.as_ref().is_some_and(|folder| folder.state == FolderState::Cleared);
    let kept = if is_cleared { Some(Inventory::default()) } else { stage.plan.kept() };
    let step = match (step, stage.folder.as_deref()) {
        (Step::LookUp, _) => {
            let to_come =
                record.stages.iter().filter(|stage| stage.plan.replaces() && stage.phase != stages::SUCCEEDED);
            let replaced = to_come.filter_map(|stage| Some(stage.plan.output.as_ref()?.identity.clone())).collect();
            let (input, division) = (record.job.stage(index).input.clone()?, record.job.division_of(index));
            return Some(Work::LookUp { input, division, replaced });
        }
        (Step::Claim, _) => FolderStep::Claim { kept },
        (Step::Vet, folder) => {
            FolderStep::Vet { kept: kept?, winners: folder?.winners.clone(), files: folder?.uploaded.files }
        }
        (Step::Clear, _) => FolderStep::Clear,
        (Step::Leave, _) => FolderStep::Leave,
        // A retry can add to the files of plain tasks, but it does a MapReduce job all over.
        (Step::Gather, _) if record.job.mapreduce().is_some() && stage.progress.succeeded < stage.progress.total => {
            FolderStep::Gather { kept, winners: Winners::default(), expected: kept.map(|kept| kept.tally) }
        }
        (Step::Gather, folder) => {
            let (winners, uploaded) = (folder?.winners.clone(), folder?.uploaded);
            let expected = kept.filter(|_| winners.untallied.is_empty()).map(|kept| kept.tally + uploaded);
            FolderStep::Gather { kept, winners, expected }
        }
        (Step::Close { is_complete }, folder) => {
            let FolderState::Filled(gathered) = folder?.state else { return None };
            FolderStep::Close { gathered, is_complete }
        }
    };
    let writer = format!("the stage {} of job {job} in the pool {}", stage.plan.name, cx.constants.pool);
    Some(Work::Folder { location: stage.plan.output.as_ref()?.location.clone(), writer, step })
}

/// An errand has failed for good, and has left nothing to tidy.
fn fail(cx: &mut Context, (job, stage): (JobId, usize), phase: StagePhase, step: Step, cause: String) {
    let reason = match phase {
        StagePhase::Waiting => Some(format!("could not start: {cause}")),
        StagePhase::Committing(Ending::Succeeded) => Some(format!("could not commit its output: {cause}")),
        // The stage has failed or was killed already.
        _ => None,
    };
    // The failure goes on record first, so that no prefix of the journal has a closed folder in a stage that succeeds.
    if let Some(reason) = reason {
        cx.commit(Entry::Blamed(job, stage, reason));
        cx.commit(Entry::Stage(job, stage, StagePhase::Ended(Ending::Failed)));
    }
    if step != Step::LookUp {
        let left = match cx.history().jobs[&job].stages[stage].folder.as_ref().map(|folder| folder.state) {
            Some(FolderState::Filled(gathered)) => Some(gathered),
            _ => None,
        };
        cx.commit(Entry::Folder(job, stage, FolderState::Closed(left)));
    }
}
