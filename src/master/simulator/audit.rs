//! The promises, checked against what really happened rather than against what the master believes.

use std::collections::{BTreeMap, BTreeSet};

use super::World;
use super::script::FOLDERS;
use super::workers::files_of;
use crate::history::History;
use crate::model::{AttemptId, IfExists, JobId, Started, State};
use crate::storage::commit::MARK;

#[derive(Default)]
pub(super) struct Audit {
    /// What clients will be told once the journal is safe up to each place.
    promised: Vec<(usize, Promise)>,
    accepted: BTreeSet<JobId>,
    killed: BTreeSet<JobId>,
    successes: BTreeMap<AttemptId, Started>,
    /// The jobs whose leaders have said that they succeeded.
    pub(super) declared_successes: BTreeSet<JobId>,
    /// Each job itself or, for a retry, the job that was first submitted.
    origins: BTreeMap<JobId, JobId>,
    /// For a folder that a user has changed, when its mark was made, if it then had one.
    pub(super) spoiled_marks: BTreeMap<&'static str, u64>,
    /// The stages whose folders have been seen complete while their jobs were known.
    completed: BTreeSet<(JobId, usize)>,
    /// Whether a user has meddled with a folder, or storage has been full. Nothing else may make a commit fail.
    pub(super) has_been_disturbed: bool,
    /// A worker that is back only after the grace of a takeover may run what nobody knows of.
    pub(super) has_had_late_workers: bool,
}

enum Promise {
    Accepted(JobId),
    Killed(JobId),
}

impl Audit {
    /// A job that was lost with its master may have had the same id.
    pub(super) fn note_submission(&mut self, job: JobId, retried: Option<JobId>, place: usize) {
        assert!(!self.accepted.contains(&job), "two jobs have the id {job}");
        self.origins.insert(job, retried.map_or(job, |retried| self.origins[&retried]));
        self.declared_successes.remove(&job);
        self.successes.retain(|_, started| started.job != job);
        self.completed.retain(|(other, _)| *other != job);
        self.promised.push((place, Promise::Accepted(job)));
    }

    pub(super) fn note_kill(&mut self, job: JobId, place: usize) {
        self.promised.push((place, Promise::Killed(job)));
    }

    pub(super) fn note_saved(&mut self, safe: usize) {
        for (_, promise) in self.promised.extract_if(.., |(place, _)| *place <= safe) {
            match promise {
                Promise::Accepted(job) => self.accepted.insert(job),
                Promise::Killed(job) => self.killed.insert(job),
            };
        }
    }

    pub(super) fn forget_unsaved(&mut self) {
        self.promised.clear();
    }

    pub(super) fn note_success(&mut self, started: Started) {
        self.successes.insert(started.attempt, started);
    }

    pub(super) fn successes_of(&self, job: JobId) -> impl Iterator<Item = Started> {
        self.successes.values().copied().filter(move |started| started.job == job)
    }

    pub(super) fn check_launch(&self, started: Started, history: &History) {
        let record = &history.jobs[&started.job];
        if record.job.stage(started.task.stage()).is_final {
            let is_own = |other: &Started| other.job == started.job && other.task.stage() != started.task.stage();
            assert!(!history.running.values().any(|other| is_own(&other.started)), "{started:?} is not its job's last");
            return;
        }
        assert!(!self.killed.contains(&started.job), "{started:?} is launched after its job's kill was reported");
        for other in record.job.predecessors() {
            assert_eq!(history.jobs[&other].state, State::Succeeded, "{started:?} is launched before its time");
        }
    }
}

impl World {
    pub(super) fn check(&mut self) {
        for folder in FOLDERS {
            self.check_mark(folder);
        }
        let (history, audit) = (self.core.history(), &self.audit);
        for job in &audit.accepted {
            assert!(history.jobs.contains_key(job), "job {job} was accepted, and is lost");
        }
        for record in audit.killed.iter().map(|job| &history.jobs[job]) {
            assert!(record.is_killed || record.state.has_ended(), "a kill was reported, and is lost");
        }
        for (job, record) in history.jobs.iter().filter(|(_, record)| record.state == State::Succeeded) {
            let is_declared = !record.job.has_leader() || audit.declared_successes.contains(job);
            assert!(is_declared, "job {job} has succeeded, and its leader never said so");
            for (index, stage) in record.stages.iter().enumerate() {
                let is_skipped = record.job.stage(index).if_exists == Some(IfExists::Skip) && stage.progress.total == 0;
                let is_complete = stage.plan.output.is_none() || is_skipped || audit.completed.contains(&(*job, index));
                assert!(is_complete, "job {job} has succeeded, and the folder of its stage {index} was never complete");
            }
        }
        for (_, failure) in history.jobs.values().filter_map(|record| record.failure.as_ref()) {
            assert!(
                audit.has_been_disturbed || !failure.reason.contains("could not commit"),
                "a job {}",
                failure.reason
            );
        }
        for started in history.running.values().map(|running| running.started) {
            assert!(!history.jobs[&started.job].state.has_ended(), "{started:?} outlives its job");
        }
        let mut running = BTreeSet::new();
        let tasks = self.workers.values().flat_map(|worker| worker.tasks.values());
        for Started { job, task, .. } in tasks.filter(|task| !task.is_held).map(|task| task.started) {
            let is_alone = running.insert((job, task))
                || !audit.accepted.contains(&job)
                || history.jobs[&job].job.work.speculative;
            assert!(is_alone || audit.has_had_late_workers, "two attempts at {task:?} of {job} run at once");
        }
    }

    fn check_mark(&mut self, folder: &'static str) {
        let marked_at = self.storage.contents().objects.get(&format!("{folder}/{MARK}")).map(|(_, time)| *time);
        let Some(marked_at) = marked_at else { return };
        match self.writer_of(folder) {
            Ok((origin, stage)) => {
                let Audit { origins, completed, .. } = &mut self.audit;
                completed.extend(origins.iter().filter(|(_, other)| **other == origin).map(|(job, _)| (*job, stage)));
            }
            Err(fault) => {
                assert!(self.audit.spoiled_marks.get(folder) == Some(&marked_at), "{folder} is marked, and {fault}")
            }
        }
    }

    /// The first job and the stage, if the folder has all the files of the winner of each of its tasks, and nothing else.
    fn writer_of(&self, folder: &str) -> Result<(JobId, usize), String> {
        let (contents, jobs) = (self.storage.contents(), &self.core.history().jobs);
        // A writer that comes too late has its claim there until it has seen that.
        let replacers = jobs.iter().filter(|(_, record)| record.stages.iter().any(|stage| stage.plan.replaces()));
        let receipts = Vec::from_iter(replacers.map(|(job, _)| format!("_temporary/{job}/")));
        let files = contents.below(folder).filter(|(name, _)| ![MARK, "_temporary/claim"].contains(name));
        let files = files.filter(|(name, _)| !receipts.iter().any(|receipts| name.starts_with(receipts)));
        let (mut names, mut winners) = (BTreeSet::new(), BTreeMap::new());
        for (name, (bytes, _)) in files {
            let attempt = str::from_utf8(bytes).ok().and_then(|text| text.parse().ok()).map(AttemptId);
            let is_on_record = |started: &&Started| {
                let winner = jobs.get(&started.job).and_then(|record| record.attempts.winner(started.task));
                winner.is_some_and(|winner| winner.number == started.number)
            };
            let winner = attempt.and_then(|attempt| self.audit.successes.get(&attempt)).filter(is_on_record);
            let winner = *winner.ok_or_else(|| format!("{name} is of no winner"))?;
            if winners.insert(winner.task.index(), winner).is_some_and(|other| other != winner) {
                return Err(format!("has the files of two attempts at {:?}", winner.task));
            }
            names.insert(name.to_owned());
        }
        if names != winners.values().flat_map(|winner| files_of(*winner)).collect() {
            return Err("lacks some of a winner's files".into());
        }
        let writers = BTreeSet::from_iter(winners.values().map(|it| (self.audit.origins[&it.job], it.task.stage())));
        let [(origin, stage)] = Vec::from_iter(writers)[..] else { return Err("is not one stage's".into()) };
        let latest = winners.values().map(|winner| winner.job).max().unwrap();
        let tasks = jobs[&latest].stages[stage].plan.tasks.unwrap();
        if !winners.keys().copied().eq(0..tasks) {
            return Err(format!("has the files of {} of {tasks} tasks", winners.len()));
        }
        Ok((origin, stage))
    }
}
