//! How far one stage of a job has come, and its output folder.

use crate::model::{Admitted, AttemptId, Ending, Inventory, LISTED_TASK_WEIGHT, Progress, StagePlan, Started, Tally};
use crate::model::{Winners, weigh};

use super::attempts::TASK_WEIGHT;

pub(crate) struct StageRecord {
    pub(crate) plan: StagePlan,
    pub(crate) admitted: Admitted,
    pub(crate) phase: StagePhase,
    pub(crate) progress: Progress,
    /// A stage has a folder if its plan has an output.
    pub(crate) folder: Option<Box<Folder>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StagePhase {
    Waiting,
    /// The scheduler has the stage.
    Running,
    /// The stage's tasks have ended in this way, and its output folder is being put in order.
    Committing(Ending),
    Ended(Ending),
}

#[derive(Clone, Default)]
pub(crate) struct Folder {
    pub(crate) state: FolderState,
    /// The winning attempts, which are kept until the folder is filled.
    pub(crate) winners: Winners,
    /// What the winners have uploaded, all together.
    pub(crate) uploaded: Tally,
}

/// A killed stage does not wait long for its folder, so this may go on changing after the stage has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum FolderState {
    #[default]
    Untouched,
    /// The stage may have claimed the folder, and its attempts may have uploads there.
    Open,
    /// The winners' uploads are fit to replace what the folder holds. From here on the swap is finished, come what may.
    Vetted,
    /// What the folder held is gone.
    Cleared,
    /// The winners' files are in place, and have been checked.
    Filled(Inventory),
    /// The stage has nothing more to do there. With what it left, unless that was never found to be right.
    Closed(Option<Inventory>),
}

impl StagePhase {
    /// How the stage's tasks have ended, once they all have.
    pub(crate) fn ending(self) -> Option<Ending> {
        if let Self::Committing(ending) | Self::Ended(ending) = self { Some(ending) } else { None }
    }
}

impl StageRecord {
    pub(super) fn new(plan: StagePlan, admitted: Admitted) -> Self {
        let (progress, folder) =
            (Progress::of_pending(plan.task_count()), plan.output.as_ref().map(|_| Box::default()));
        Self { plan, admitted, phase: StagePhase::Waiting, progress, folder }
    }

    /// Whether its output folder has yet to be put in order.
    pub(crate) fn has_open_folder(&self) -> bool {
        self.folder.as_ref().is_some_and(|it| !matches!(it.state, FolderState::Untouched | FolderState::Closed(_)))
    }

    /// Whether the stage's output folder, which now holds what is `found`, has only files that the stage put there.
    pub(super) fn has_written(&self, found: &Inventory) -> bool {
        match self.folder.as_ref().map(|folder| folder.state) {
            Some(FolderState::Closed(Some(left))) => left.has_same_files(found),
            // Its commit has failed, with some of its files in place.
            Some(FolderState::Closed(None)) => self.progress.succeeded > 0 && !self.plan.replaces(),
            _ => false,
        }
    }

    pub(super) fn set_phase(&mut self, phase: StagePhase) {
        self.phase = phase;
        if phase.ending().is_some() {
            self.progress.killed += std::mem::take(&mut self.progress.pending);
        }
        // A journal of format 1 has no entries for folders: one was open while its stage ran.
        if self.plan.output.as_ref().is_some_and(|output| output.kept.is_none()) {
            match (phase, self.folder.as_ref().map(|folder| folder.state)) {
                (StagePhase::Running | StagePhase::Committing(_), Some(FolderState::Untouched)) => {
                    self.set_folder(FolderState::Open);
                }
                (StagePhase::Ended(_), Some(FolderState::Open)) => self.set_folder(FolderState::Closed(None)),
                _ => {}
            }
        }
    }

    pub(super) fn set_folder(&mut self, state: FolderState) {
        if let Some(folder) = &mut self.folder {
            folder.state = state;
            if matches!(state, FolderState::Filled(_) | FolderState::Closed(_)) {
                folder.winners = Winners::default();
            }
        }
    }

    pub(super) fn add_winner(&mut self, winner: Started, uploaded: Option<Tally>) {
        let Some(folder) = &mut self.folder else { return };
        match uploaded {
            Some(Tally { files: 0, .. }) => {}
            Some(tally) => {
                folder.uploaded += tally;
                folder.winners.attempts.push(winner.attempt);
            }
            None => folder.winners.untallied.push((winner.task.index(), winner.number)),
        }
    }

    /// Roughly the memory that it takes, without its attempts.
    pub(super) fn weight(&self) -> usize {
        let StagePlan { files, splits, only, .. } = &self.plan;
        let per_winner = if self.folder.is_some() { size_of::<AttemptId>() } else { 0 };
        size_of::<Self>()
            + (files.len() + splits.len()) * LISTED_TASK_WEIGHT
            + weigh(splits.iter().map(|split| &split.location))
            + only.as_ref().map_or(0, |only| size_of_val(&only[..]))
            + per_winner * self.plan.task_count() as usize
    }

    /// The memory that the first attempts of its tasks will take.
    pub(super) fn promised_weight(&self) -> usize {
        self.plan.task_count() as usize * TASK_WEIGHT
    }
}
