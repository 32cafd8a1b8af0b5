//! What a retry is to do differently from the job before it.

use super::spec::require;
use super::{Command, FieldError, Job, JobKind, JobSpec, StageSpec, Tasks};

/// The fields that are set take the place of the job's, and of each of its stages'.
pub(crate) struct Amendment(Job);

impl TryFrom<JobSpec> for Amendment {
    type Error = FieldError;

    fn try_from(spec: JobSpec) -> Result<Self, FieldError> {
        let of_the_work = [
            ("command", spec.command != Command::default() || !spec.stages.is_empty() || spec.mapreduce.is_some()),
            ("command", spec.lease_s.is_some() || spec.keep_warm.is_some() || spec.leader.is_some()),
            ("tasks", spec.tasks != Tasks::default()),
            ("input", spec.input.is_some() || spec.batch.is_some()),
            ("output", spec.output.is_some()),
        ];
        for (field, is_set) in of_the_work {
            require(!is_set, field, "cannot change in a retry, which does the same work: submit a new job")?;
        }
        // These two fields are not checked alone, since they may rest on what the job has already.
        let (strict, if_exists) = (spec.strict, spec.if_exists);
        let mut job =
            Job::try_from(JobSpec { command: Command::Shell("true".into()), strict: false, if_exists: None, ..spec })?;
        (job.work.strict, job.work.if_exists) = (strict, if_exists);
        Ok(Self(job))
    }
}

impl Amendment {
    pub(crate) fn apply(self, job: &mut Job) -> Result<(), FieldError> {
        let Job { name, queue, priority, tags, work: changes, .. } = self.0;
        let is_engine = matches!(job.kind, JobKind::Leased { .. } | JobKind::Led(_) | JobKind::Application { .. });
        let is_for_arrays = changes.speculative || changes.keep_going || changes.max_parallel.is_some();
        require(!is_engine || !is_for_arrays, "the job", "has no array of tasks for these flags to act on")?;
        let is_planned_anew = matches!(job.kind, JobKind::MapReduce(_));
        require(
            is_planned_anew || changes.if_exists.is_none(),
            "if_exists",
            "cannot change in a retry: submit a new job",
        )?;
        (job.name, job.queue) = (name.or(job.name.take()), queue.or(job.queue.take()));
        job.priority = priority.or(job.priority);
        if !tags.is_empty() {
            job.tags = tags;
        }
        if !changes.after.is_empty() {
            job.work.after.clone_from(&changes.after);
        }
        let stages = if let JobKind::Stages(stages) = &mut job.kind { &mut stages[..] } else { &mut [] };
        for stage in stages.iter_mut().chain([&mut job.work]) {
            amend(stage, changes.clone());
        }
        require(!changes.strict || job.stages().iter().all(StageSpec::names_a_place), "strict", "needs `hosts`")
    }
}

fn amend(stage: &mut StageSpec, changes: StageSpec) {
    stage.profile = changes.profile.or(stage.profile.take());
    stage.memory_mb = changes.memory_mb.or(stage.memory_mb);
    stage.vcores = changes.vcores.or(stage.vcores);
    stage.retries = changes.retries.or(stage.retries);
    stage.timeout_s = changes.timeout_s.or(stage.timeout_s);
    stage.max_parallel = changes.max_parallel.or(stage.max_parallel);
    stage.if_exists = changes.if_exists.or(stage.if_exists);
    stage.strict |= changes.strict;
    stage.keep_going |= changes.keep_going;
    stage.speculative |= changes.speculative;
    stage.resources.extend(changes.resources);
    stage.env.extend(changes.env);
    if !changes.hosts.is_empty() || !changes.racks.is_empty() {
        (stage.hosts, stage.racks) = (changes.hosts, changes.racks);
    }
    stage.files.retain(|file| changes.files.iter().all(|new| new.name != file.name));
    stage.files.extend(changes.files);
}
