//! A job as the master keeps it, once its request has been checked.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Batch, Division, IfExists, Input, JobId, TaskId, TaskSpec, Tasks};
use super::{Command, Digest, FieldError, FileSpec, Host, JobSpec, KeepWarm, Leader, MapReduce, Rack};

/// What a string takes in memory beside its text.
const TEXT_WEIGHT: usize = 48;
/// What a listed task takes beside its text: its record, its map of variables, and its place in the scheduler's indexes.
pub(crate) const LISTED_TASK_WEIGHT: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Job {
    pub(crate) name: Option<String>,
    pub(crate) queue: Option<String>,
    pub(crate) priority: Option<i32>,
    pub(crate) tags: Vec<String>,
    /// The job's tasks. For a job with stages, this has only what the stages have inherited.
    pub(crate) work: StageSpec,
    pub(crate) kind: JobKind,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum JobKind {
    /// Each task runs the command to its end.
    Command,
    /// The tasks run until they are stopped, and the job is killed unless its lease is renewed this often.
    Leased {
        seconds: f64,
    },
    /// It came as a YARN application of this type, and its command is run as a NodeManager would run it.
    Application {
        kind: String,
    },
    /// The job's one task books rooms for further tasks, and says how the job ends.
    Led(Leader),
    MapReduce(Box<MapReduce>),
    /// Each stage is complete, with all that it inherits.
    Stages(Vec<StageSpec>),
}

/// Tasks that are alike. The fields mean what those of a [`JobSpec`] do.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StageSpec {
    /// Only a stage of [`JobKind::Stages`] has a name.
    pub(crate) name: Option<String>,
    pub(crate) after: Vec<String>,
    /// Whether it is the stage that the job's `finally` names.
    pub(crate) is_final: bool,
    pub(crate) command: Command,
    pub(crate) tasks: Tasks,
    pub(crate) profile: Option<String>,
    pub(crate) memory_mb: Option<u32>,
    pub(crate) vcores: Option<u32>,
    pub(crate) resources: BTreeMap<String, u32>,
    pub(crate) hosts: Vec<Host>,
    pub(crate) racks: Vec<Rack>,
    pub(crate) strict: bool,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) retries: Option<u32>,
    pub(crate) timeout_s: Option<f64>,
    pub(crate) keep_going: bool,
    pub(crate) max_parallel: Option<u32>,
    pub(crate) speculative: bool,
    pub(crate) files: Vec<FileSpec>,
    pub(crate) input: Option<Input>,
    pub(crate) batch: Option<Batch>,
    pub(crate) output: Option<String>,
    pub(crate) if_exists: Option<IfExists>,
    pub(crate) keep_warm: Option<Box<KeepWarm>>,
}

impl TryFrom<JobSpec> for Job {
    type Error = FieldError;

    fn try_from(spec: JobSpec) -> Result<Self, FieldError> {
        spec.validated().map(Self::of_valid)
    }
}

impl Job {
    /// For a request that has passed [`JobSpec::validated`], which lets it have the fields of one kind at most.
    pub(crate) fn of_valid(mut spec: JobSpec) -> Self {
        let finally = spec.finally.take();
        let stage = |stage: JobSpec| StageSpec { is_final: stage.name == finally, ..StageSpec::of(stage) };
        let kind = match (std::mem::take(&mut spec.stages), spec.mapreduce.take(), spec.lease_s) {
            (stages, ..) if !stages.is_empty() => JobKind::Stages(stages.into_iter().map(stage).collect()),
            (_, Some(steps), _) => JobKind::MapReduce(steps),
            (_, None, Some(seconds)) => JobKind::Leased { seconds },
            (_, None, None) => spec.leader.take().map_or(JobKind::Command, JobKind::Led),
        };
        let (name, queue, tags) = (spec.name.take(), spec.queue.take(), std::mem::take(&mut spec.tags));
        Self { name, queue, priority: spec.priority, tags, work: StageSpec::of(spec), kind }
    }

    /// The stages that its user has described. Planning may make several of one, as for MapReduce.
    pub(crate) fn stages(&self) -> &[StageSpec] {
        match &self.kind {
            JobKind::Stages(stages) => stages,
            _ => std::slice::from_ref(&self.work),
        }
    }

    /// The description of one of its planned stages.
    pub(crate) fn stage(&self, stage: usize) -> &StageSpec {
        self.stages().get(stage).unwrap_or(&self.work)
    }

    pub(crate) fn mapreduce(&self) -> Option<&MapReduce> {
        if let JobKind::MapReduce(steps) = &self.kind { Some(steps) } else { None }
    }

    /// The jobs that must succeed before it starts.
    pub(crate) fn predecessors(&self) -> impl Iterator<Item = JobId> {
        self.work.after.iter().filter_map(|id| id.parse().ok())
    }

    pub(crate) fn final_stage(&self) -> Option<usize> {
        self.stages().iter().position(|stage| stage.is_final)
    }

    pub(crate) fn division_of(&self, stage: usize) -> Division {
        self.mapreduce().map_or(Division::Files(self.stage(stage).batch), |steps| Division::Splits(steps.split_mb))
    }

    /// Whether a stage's input may be made by what runs before it, and so is looked up only when the stage starts.
    pub(crate) fn looks_up_late(&self, stage: usize) -> bool {
        !self.work.after.is_empty() || !self.stage(stage).after.is_empty()
    }

    pub(crate) fn has_leader(&self) -> bool {
        matches!(self.kind, JobKind::Led(_))
    }

    pub(crate) fn is_leader(&self, task: TaskId) -> bool {
        self.has_leader() && task.stage() == 0
    }

    pub(crate) fn is_of_rooms(&self, stage: usize) -> bool {
        self.has_leader() && stage > 0
    }

    /// How many ids the job takes: one for each stage that it has or may come to have.
    pub(crate) fn ids_for(&self, planned_stages: usize) -> u64 {
        (if self.has_leader() { super::MAX_LED_STAGES } else { planned_stages }) as u64
    }

    pub(crate) fn lease(&self) -> Option<Duration> {
        if let JobKind::Leased { seconds } = self.kind { Duration::try_from_secs_f64(seconds).ok() } else { None }
    }

    /// Whether planning the job has to look any files up.
    pub(crate) fn names_files(&self) -> bool {
        self.stages().iter().any(|stage| !stage.files.is_empty() || stage.input.is_some() || stage.output.is_some())
    }

    /// The digests of the uploads that the job needs.
    pub(crate) fn digests(&self) -> impl Iterator<Item = Digest> {
        self.stages().iter().flat_map(|stage| &stage.files).filter_map(FileSpec::digest)
    }

    /// Roughly the memory that it takes.
    pub(crate) fn weight(&self) -> usize {
        let of_kind = match &self.kind {
            JobKind::Stages(stages) => stages.iter().map(|stage| size_of::<StageSpec>() + stage.weight()).sum(),
            JobKind::MapReduce(steps) => weigh(
                [&steps.mapper].into_iter().chain(&steps.combiner).chain(&steps.reducer).chain(steps.conf.values()),
            ),
            JobKind::Command | JobKind::Leased { .. } | JobKind::Application { .. } | JobKind::Led(_) => 0,
        };
        weigh(self.name.iter().chain(&self.queue).chain(&self.tags)) + self.work.weight() + of_kind
    }
}

impl StageSpec {
    fn of(spec: JobSpec) -> Self {
        Self {
            name: spec.name,
            after: spec.after,
            is_final: false,
            command: spec.command,
            tasks: spec.tasks,
            profile: spec.profile,
            memory_mb: spec.memory_mb,
            vcores: spec.vcores,
            resources: spec.resources,
            hosts: spec.hosts,
            racks: spec.racks,
            strict: spec.strict,
            env: spec.env,
            retries: spec.retries,
            timeout_s: spec.timeout_s,
            keep_going: spec.keep_going,
            max_parallel: spec.max_parallel,
            speculative: spec.speculative,
            files: spec.files,
            input: spec.input,
            batch: spec.batch,
            output: spec.output,
            if_exists: spec.if_exists,
            keep_warm: spec.keep_warm,
        }
    }

    pub(super) fn names_a_place(&self) -> bool {
        let has_hosts = !self.hosts.is_empty() || self.tasks.listed().iter().any(|task| !task.hosts.is_empty());
        has_hosts || !self.racks.is_empty() || self.input.is_some()
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.timeout_s.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
    }

    /// The program and arguments of one task. A shell script gets the task's `args` as `$1` onwards.
    pub(crate) fn argv(&self, task: u32) -> Vec<String> {
        let mut argv = match &self.command {
            Command::Shell(script) => ["/bin/sh", "-c", script, "sh"].map(String::from).to_vec(),
            Command::Words(words) => words.clone(),
        };
        argv.extend(self.tasks.listed().get(task as usize).into_iter().flat_map(|task| task.args.iter().cloned()));
        argv
    }

    /// The variables of one task. A later one overrides an earlier one.
    pub(crate) fn env(&self, task: u32) -> impl Iterator<Item = (String, String)> {
        let own = self.tasks.listed().get(task as usize).into_iter().flat_map(|task| &task.env);
        self.env.iter().chain(own).map(|(name, value)| (name.clone(), value.clone()))
    }

    /// The part of its weight that a reply shows: its command and the names of its variables.
    pub(crate) fn shown_weight(&self) -> usize {
        weigh(self.command.words().iter().chain(self.env.keys()))
    }

    fn weight(&self) -> usize {
        let of_task = |TaskSpec { args, env, hosts }: &TaskSpec| {
            LISTED_TASK_WEIGHT + weigh(args.iter().chain(env.keys()).chain(env.values())) + weigh(hosts)
        };
        let of_files = self.files.iter().flat_map(|file| [&file.source, &file.name]);
        let globs = self.input.iter().flat_map(Input::globs);
        let others = globs.chain(&self.output).chain(self.keep_warm.iter().map(|warm| &warm.message));
        self.shown_weight()
            + weigh(self.env.values().chain(&self.after).chain(of_files).chain(others))
            + weigh(self.resources.keys())
            + weigh(&self.hosts)
            + weigh(&self.racks)
            + self.tasks.listed().iter().map(of_task).sum::<usize>()
    }
}

/// Roughly the memory that some strings take.
pub(crate) fn weigh(texts: impl IntoIterator<Item: AsRef<str>>) -> usize {
    texts.into_iter().map(|text| TEXT_WEIGHT + text.as_ref().len()).sum()
}
