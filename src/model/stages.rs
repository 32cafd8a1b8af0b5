//! The parts of a job's description that make it more than one command: stages, files and MapReduce.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::{MAX_TASKS, check_label, check_word, require};
use super::{Command, Dialect, Digest, FieldError, JobSpec, Spelling, Tasks, json};

const MAX_STAGES: usize = 256;
/// Each stage gets a copy of what it inherits.
const MAX_INHERITED_BYTES: usize = 8 << 20;
const MAX_FILES: usize = 256;
const MAX_REDUCERS: u32 = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `source`, and perhaps `name` and `unpack`")]
pub(crate) struct FileSpec {
    pub(crate) source: String,
    /// The file's name in the task's folder. By default, it is the last part of a cluster URL.
    #[serde(default)]
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) unpack: bool,
}

/// The programs of a MapReduce job. Each command is run by `sh -c`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `mapper`")]
pub(crate) struct MapReduce {
    pub(crate) mapper: String,
    pub(crate) combiner: Option<String>,
    /// If there is no reducer, the sorted lines are the output.
    pub(crate) reducer: Option<String>,
    #[serde(default, deserialize_with = "json::whole")]
    pub(crate) reducers: Option<u32>,
    /// The input of one map, in megabytes. By default, it is each file's block size.
    #[serde(default, deserialize_with = "json::whole")]
    pub(crate) split_mb: Option<u32>,
    /// Hadoop's keys for key fields, separators, the partitioner, the order and compression, by their present names.
    #[serde(default, deserialize_with = "json::variables", skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, json::Scalar>)]
    pub(crate) conf: BTreeMap<String, String>,
}

impl FileSpec {
    /// The digest of an upload. A file on the cluster has none.
    pub(crate) fn digest(&self) -> Option<Digest> {
        Digest::parse(self.source.strip_prefix(Digest::SCHEME)?)
    }
}

impl MapReduce {
    /// The shell pipeline that would do the same work on one machine.
    pub(crate) fn as_pipeline(&self) -> Command {
        let sort = (self.reducer_count() > 0).then_some("sort");
        let steps = [Some(&*self.mapper), sort, self.reducer.as_deref()];
        Command::Shell(Vec::from_iter(steps.into_iter().flatten()).join(" | "))
    }

    pub(crate) fn reducer_count(&self) -> u32 {
        self.reducers.unwrap_or(1)
    }
}

impl JobSpec {
    pub(super) fn check_files(&mut self) -> Result<(), FieldError> {
        require(self.files.len() <= MAX_FILES, "files", format_args!("a job has at most {MAX_FILES}"))?;
        let mut names = BTreeSet::new();
        for (index, file) in self.files.iter_mut().enumerate() {
            let (source, name) = (format!("files[{index}].source"), format!("files[{index}].name"));
            let is_on_cluster = Spelling::of(&file.source).is_cluster_url();
            let forms = "must be sha256: and 64 hexadecimal digits, or a URL on the cluster, such as hdfs:///path";
            require(is_on_cluster || file.digest().is_some(), &source, forms)?;
            check_word(&source, &file.source)?;
            if file.name.is_empty() && is_on_cluster {
                file.name = file.source.trim_end_matches('/').rsplit('/').next().unwrap_or_default().into();
            }
            let is_plain = !["", ".", ".."].contains(&&*file.name) && !file.name.contains(['/', '\0']);
            require(is_plain && file.name.len() < 256, &name, "must be the name of a file, with no slash")?;
            require(names.insert(file.name.clone()), &name, format_args!("two files are called {:?}", file.name))?;
        }
        Ok(())
    }

    pub(super) fn check_mapreduce(&self, steps: &MapReduce) -> Result<(), FieldError> {
        require(self.command == Command::default(), "command", "does not go with `mapreduce`")?;
        require(self.input.is_some() && self.output.is_some(), "mapreduce", "needs `input` and `output`")?;
        let commands = [
            ("mapper", Some(&steps.mapper)),
            ("combiner", steps.combiner.as_ref()),
            ("reducer", steps.reducer.as_ref()),
        ];
        for (name, command) in commands.into_iter().filter_map(|(name, command)| Some((name, command?))) {
            require(!command.trim().is_empty(), name, "is empty")?;
            require(name == "mapper" || steps.reducer_count() > 0, name, "would never run, with 0 reducers")?;
            check_word(name, command)?;
            let is_shipped = self.files.iter().any(|file| file.name == command.trim());
            let advice = "is a Java class, which `mitten mapreduce` cannot run: `mitten with` runs Streaming's own jar";
            require(is_shipped || !is_java_class(command.trim()), name, format_args!("{command:.200} {advice}"))?;
        }
        Dialect::read(&steps.conf)?;
        require(steps.split_mb != Some(0), "split_mb", "must be at least 1")?;
        require(steps.reducer_count() <= MAX_REDUCERS, "reducers", format_args!("must be at most {MAX_REDUCERS}"))
    }

    pub(super) fn check_finally(&self) -> Result<(), FieldError> {
        let Some(name) = &self.finally else { return Ok(()) };
        let stage = self.stages.iter().find(|stage| stage.name == self.finally);
        let stage = stage.ok_or_else(|| FieldError::new("finally", format!("there is no stage {name:.256?}")))?;
        require(self.stages.len() > 1, "finally", "needs another stage to come after")?;
        let is_apart = stage.after.is_empty() && self.stages.iter().all(|other| !other.after.contains(name));
        require(is_apart, "finally", "that stage runs last by itself, so it has no `after` and is named in none")?;
        require(stage.input.is_none() && stage.output.is_none(), "finally", "that stage has no `input` or `output`")
    }

    /// Gives each stage the job's fields that it does not set itself. Doing it twice changes nothing.
    pub(super) fn check_stages(&mut self) -> Result<(), FieldError> {
        require(self.stages.len() <= MAX_STAGES, "stages", format_args!("a job has at most {MAX_STAGES}"))?;
        let own = [
            ("command", self.command != Command::default()),
            ("tasks", self.tasks != Tasks::default()),
            ("input", self.input.is_some()),
            ("batch", self.batch.is_some()),
            ("output", self.output.is_some()),
            ("mapreduce", self.mapreduce.is_some()),
        ];
        own.into_iter()
            .try_for_each(|(field, is_set)| require(!is_set, field, "does not go with `stages`: give it to a stage"))?;
        let inherited =
            serde_json::to_vec(&(&self.env, &self.files, &self.hosts, &self.racks)).map_or(0, |json| json.len());
        let too_much = "the job's env, files and hosts come to over 8 MiB, counted once for each stage";
        require(inherited * self.stages.len() <= MAX_INHERITED_BYTES, "stages", too_much)?;
        for (index, stage) in std::mem::take(&mut self.stages).into_iter().enumerate() {
            let within = |error: FieldError| FieldError::new(format!("stages[{index}].{}", error.field), error.problem);
            let stage = self.complete(stage).map_err(within)?;
            self.stages.push(stage);
        }
        let tasks: u64 = self.stages.iter().map(|stage| u64::from(stage.tasks.count())).sum();
        require(tasks <= MAX_TASKS.into(), "stages", format_args!("a job has at most {MAX_TASKS} tasks in all"))?;
        dependencies(&Vec::from_iter(self.stages.iter().map(|stage| (&stage.name, &stage.after[..])))).map(drop)
    }

    fn complete(&self, mut stage: JobSpec) -> Result<JobSpec, FieldError> {
        let of_the_job = [
            ("queue", stage.queue.is_some()),
            ("priority", stage.priority.is_some()),
            ("tags", !stage.tags.is_empty()),
            ("stages", !stage.stages.is_empty()),
            ("mapreduce", stage.mapreduce.is_some()),
            ("lease_s", stage.lease_s.is_some()),
            ("finally", stage.finally.is_some()),
        ];
        of_the_job
            .into_iter()
            .try_for_each(|(field, is_set)| require(!is_set, field, "is for a job, not for a stage"))?;
        let name = stage.name.as_deref().unwrap_or_default();
        require(!name.is_empty(), "name", "is missing")?;
        require(
            self.stages.iter().all(|other| other.name != stage.name),
            "name",
            format_args!("two stages are called {name:?}"),
        )?;
        stage.after.iter().try_for_each(|name| check_label("after", name))?;
        stage.check_files()?;
        let inherited = self.files.iter().filter(|file| stage.files.iter().all(|own| own.name != file.name));
        let files = Vec::from_iter(stage.files.iter().chain(inherited).cloned());
        let has_places = !stage.hosts.is_empty() || !stage.racks.is_empty();
        let places = if has_places { &stage } else { self };
        let (hosts, racks, strict) = (places.hosts.clone(), places.racks.clone(), stage.strict || places.strict);
        let stage = JobSpec {
            profile: stage.profile.or_else(|| self.profile.clone()),
            memory_mb: stage.memory_mb.or(self.memory_mb),
            vcores: stage.vcores.or(self.vcores),
            resources: self.resources.clone().into_iter().chain(stage.resources).collect(),
            env: self.env.clone().into_iter().chain(stage.env).collect(),
            retries: stage.retries.or(self.retries),
            timeout_s: stage.timeout_s.or(self.timeout_s),
            keep_going: stage.keep_going || self.keep_going,
            max_parallel: stage.max_parallel.or(self.max_parallel),
            speculative: stage.speculative || self.speculative,
            if_exists: stage.if_exists.or(self.if_exists.filter(|_| stage.output.is_some())),
            files,
            hosts,
            racks,
            strict,
            ..stage
        };
        stage.checked()
    }
}

/// Streaming takes the name of a Java class in the place of a command.
fn is_java_class(command: &str) -> bool {
    let is_name =
        |part: &str| !part.is_empty() && part.chars().all(|it| it.is_ascii_alphanumeric() || "_$".contains(it));
    let is_class = |(package, class): (&str, &str)| {
        package.contains('.')
            && package.split('.').all(is_name)
            && is_name(class)
            && class.starts_with(char::is_uppercase)
    };
    command == "aggregate" || command.rsplit_once('.').is_some_and(is_class)
}

/// For each stage, the places of those that it comes after. A stage is given as its name and its `after`.
pub(crate) fn dependencies(stages: &[(&Option<String>, &[String])]) -> Result<Vec<Vec<usize>>, FieldError> {
    let name = |stage: usize| stages[stage].0.as_deref().unwrap_or_default();
    let all = 0..stages.len();
    let resolve = |stage: usize| {
        let find = |wanted: &String| {
            let unknown = || FieldError::new(format!("stages[{stage}].after"), format!("there is no stage {wanted:?}"));
            all.clone().find(|other| name(*other) == wanted).ok_or_else(unknown)
        };
        BTreeSet::from_iter(stages[stage].1).into_iter().map(find).collect()
    };
    let after: Vec<Vec<usize>> = all.clone().map(resolve).collect::<Result<_, _>>()?;
    let mut blocked = BTreeSet::from_iter(all.clone());
    let obstacle =
        |stage: usize, blocked: &BTreeSet<usize>| after[stage].iter().copied().find(|it| blocked.contains(it));
    while let Some(free) = blocked.iter().copied().find(|stage| obstacle(*stage, &blocked).is_none()) {
        blocked.remove(&free);
    }
    // Whatever is left leads into a cycle, within as many steps as there are stages.
    let walk = |first| std::iter::successors(first, |stage| obstacle(*stage, &blocked));
    let Some(start) = walk(blocked.first().copied()).nth(blocked.len()) else { return Ok(after) };
    let cycle = walk(Some(start)).skip(1).take_while(|stage| *stage != start);
    let names = Vec::from_iter([start].into_iter().chain(cycle).chain([start]).map(name));
    Err(FieldError::new("stages", format!("there is a cycle: {}", names.join(" after "))))
}
