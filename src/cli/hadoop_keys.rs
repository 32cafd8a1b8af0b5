//! What `-D` with one of Hadoop's keys means for a job: it is obeyed, refused, or exported as Streaming exports it.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context as _, Result, bail, ensure};
use regex_lite::Regex;

use crate::hadoop::conf::{Configuration, value};
use crate::hadoop::{namespace, s3a};
use crate::model::{Dialect, GPU, IfExists, Input, JobSpec};
use crate::settings::is_pool_key;

/// Hadoop 1's names, which are still common, and the present ones. A name that ends in a dot stands for all below it.
const RENAMED: [(&str, &str); 29] = [
    ("mapred.reduce.tasks", "mapreduce.job.reduces"),
    ("mapred.job.name", "mapreduce.job.name"),
    ("mapred.job.queue.name", "mapreduce.job.queuename"),
    ("mapred.job.priority", "mapreduce.job.priority"),
    ("mapred.job.map.memory.mb", "mapreduce.map.memory.mb"),
    ("mapred.job.reduce.memory.mb", "mapreduce.reduce.memory.mb"),
    ("mapred.map.max.attempts", "mapreduce.map.maxattempts"),
    ("mapred.reduce.max.attempts", "mapreduce.reduce.maxattempts"),
    ("mapred.output.compress", "mapreduce.output.fileoutputformat.compress"),
    ("mapred.textoutputformat.separator", "mapreduce.output.textoutputformat.separator"),
    ("mapred.textoutputformat.ignoreseparator", "mapreduce.output.textoutputformat.ignoreseparator"),
    ("mapred.output.compression.codec", "mapreduce.output.fileoutputformat.compress.codec"),
    ("mapred.task.timeout", "mapreduce.task.timeout"),
    ("mapred.text.key.partitioner.options", "mapreduce.partition.keypartitioner.options"),
    ("mapred.text.key.comparator.options", "mapreduce.partition.keycomparator.options"),
    ("mapred.text.key.", "mapreduce.partition."),
    ("map.output.key.field.separator", "mapreduce.map.output.key.field.separator"),
    ("mapred.output.key.comparator.class", "mapreduce.job.output.key.comparator.class"),
    ("mapred.output.value.groupfn.class", "mapreduce.job.output.group.comparator.class"),
    ("mapred.partitioner.class", "mapreduce.job.partitioner.class"),
    ("mapred.input.format.class", "mapreduce.job.inputformat.class"),
    ("mapred.output.format.class", "mapreduce.job.outputformat.class"),
    ("mapred.input.pathFilter.class", "mapreduce.input.pathFilter.class"),
    ("mapred.line.input.format.linespermap", "mapreduce.input.lineinputformat.linespermap"),
    ("mapred.linerecordreader.maxlength", "mapreduce.input.linerecordreader.line.maxlength"),
    ("mapred.cache.", "mapreduce.job.cache."),
    ("mapred.child.env", "mapreduce.map.env"),
    ("mapred.max.map.failures.percent", "mapreduce.map.failures.maxpercent"),
    ("mapred.max.reduce.failures.percent", "mapreduce.reduce.failures.maxpercent"),
];

/// How the keys begin that would change the result, the one value at which they do not, and what to do instead.
const REFUSED: [(&[&str], Option<&str>, &str); 12] = [
    (&["stream.map.input.field."], Some("\t"), "a mapper reads each line as it is"),
    (&["stream.non.zero.exit.is.failure"], Some("true"), "end the command with `|| true`"),
    (
        &[
            "stream.num.",
            "stream.map.",
            "stream.reduce.",
            "stream.recordreader.",
            "textinputformat.record.delimiter",
            "mapreduce.input.lineinputformat.",
            "mapreduce.input.linerecordreader.",
            "mapreduce.input.keyvaluelinerecordreader.",
            "mapreduce.output.textoutputformat.",
        ],
        None,
        "programs read and write whole lines of text",
    ),
    (
        &[
            "mapreduce.partition.",
            "mapreduce.map.output.key.",
            "mapreduce.input.pathFilter.",
            "mapreduce.job.inputformat.class",
            "mapreduce.job.outputformat.class",
            "mapreduce.job.output.group.comparator.",
        ],
        None,
        "it is for a Java class that Mitten lacks, and `mitten with` runs Streaming's own jar",
    ),
    (&["mapreduce.output.lazyoutputformat."], None, "every reducer writes a file"),
    (&["mapreduce.output.basename"], Some("part"), "the files are called part-00000 and so on"),
    (&["mapreduce.fileoutputcommitter.marksuccessfuljobs"], Some("true"), "a complete output always gets _SUCCESS"),
    (
        &["mapreduce.map.failures.maxpercent", "mapreduce.reduce.failures.maxpercent"],
        Some("0"),
        "every task must succeed",
    ),
    (&["mapreduce.job.cache.", "tmpfiles", "tmparchives"], None, "use --file and --archive"),
    (&["mapreduce.map.env", "mapreduce.reduce.env", "stream.addenvironment"], None, "use --env"),
    (&["mapreduce.input.fileinputformat.inputdir", "mapred.input.dir"], None, "use --input"),
    (&["mapreduce.output.fileoutputformat.outputdir", "mapred.output.dir"], None, "use --output"),
];

/// The prefixes of the keys by which Mitten finds its cluster and logs in.
const OF_THE_CLUSTER: [&str; 19] = [
    "fs.default",
    "fs.viewfs.",
    "fs.permissions.",
    "dfs.nameservices",
    "dfs.ha.",
    "dfs.namenode.",
    "dfs.federation.",
    "dfs.http",
    "dfs.user.home.",
    "dfs.data.transfer.",
    "dfs.client.use.datanode.hostname",
    "dfs.encryption.key.provider.",
    "yarn.resourcemanager.",
    "yarn.http.",
    "hadoop.security.",
    "hadoop.rpc.",
    "ssl.",
    "mapreduce.client.submit.",
    "mapreduce.job.hdfs-servers",
];

const SENSITIVE_KEY: &str = "hadoop.security.sensitive-config-keys";
/// Hadoop's default pattern for the keys whose values are secret.
const SENSITIVE: &str = r"secret$,password$,username$,ssl.keystore.pass$,fs.s3.*[Ss]ecret.?[Kk]ey,
    fs.s3a.*.server-side-encryption.key,fs.s3a.encryption.algorithm,fs.s3a.encryption.key,fs.s3a.encryption.context,
    fs.azure\.account.key.*,credential$,oauth.*secret,oauth.*password,oauth.*token";

/// Fills the fields that neither a flag nor the job's file has set. `keys` are those of `-D`.
pub(super) fn apply<'a>(keys: impl Iterator<Item = &'a str>, conf: &Configuration, spec: &mut JobSpec) -> Result<()> {
    let (given, mut sensitive, mut spellings) = (spec.clone(), None, BTreeMap::new());
    let is_on_s3 = uses_s3(spec, &namespace::default_prefix(conf)?);
    for key in keys.map(str::trim).filter(|key| !is_pool_key(key)) {
        let (text, name) = (conf.get(key)?.unwrap_or_default(), present_name(key));
        let of_key = || format!("-D {key}");
        if Dialect::KEYS.contains(&&*name) {
            let (own, usual) = (BTreeMap::from([(name.clone(), text.clone())]), Dialect::read(&BTreeMap::new()));
            match &mut spec.mapreduce {
                Some(steps) => steps.conf.extend(own),
                None if Dialect::read(&own) == usual || name == "mapreduce.task.timeout" => {}
                None => bail!("-D {key}: it is for a new job of `mitten mapreduce`"),
            }
            spellings.insert(name.clone(), key);
        } else {
            refuse_if_it_matters(&name, &text, spec, is_on_s3).with_context(of_key)?;
        }
        obey(&name, text.trim(), &given, spec).with_context(of_key)?;
        if spec.mapreduce.is_some() && !OF_THE_CLUSTER.iter().any(|start| key.starts_with(start)) {
            let patterns = match &sensitive {
                Some(patterns) => patterns,
                None => sensitive.insert(sensitive_patterns(conf)?),
            };
            if !patterns.iter().any(|pattern| pattern.is_match(key)) {
                spec.env.entry(key.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")).or_insert(text);
            }
        }
    }
    match spec.mapreduce.as_ref().map(|steps| Dialect::read(&steps.conf)) {
        Some(Err(error)) if spellings.contains_key(&error.field) => {
            bail!("-D {}: {}", spellings[&error.field], error.problem)
        }
        _ => Ok(()),
    }
}

fn present_name(key: &str) -> String {
    let renamed = |(old, new): &(&str, &str)| {
        key.strip_prefix(old).filter(|rest| rest.is_empty() || old.ends_with('.')).map(|rest| format!("{new}{rest}"))
    };
    RENAMED.iter().find_map(renamed).unwrap_or_else(|| key.into())
}

fn uses_s3(spec: &JobSpec, default_prefix: &str) -> bool {
    let locations =
        spec.input.iter().flat_map(Input::globs).chain(&spec.output).flat_map(|list| list.split([',', '{']));
    let mut locations = locations.map(|location| if location.contains("://") { location } else { default_prefix });
    locations.any(|location| s3a::bucket_of(location).is_some())
        || spec.files.iter().any(|file| s3a::bucket_of(&file.source).is_some())
        || spec.stages.iter().any(|stage| uses_s3(stage, default_prefix))
}

fn refuse_if_it_matters(key: &str, text: &str, spec: &JobSpec, is_on_s3: bool) -> Result<()> {
    const OF_THE_POOL: &str = "it is the pool's, so give it to `mitten pool start`";
    let has_output = spec.output.is_some() || spec.stages.iter().any(|stage| stage.output.is_some());
    let replaces = spec.stages.iter().chain([spec]).any(|stage| stage.if_exists == Some(IfExists::Replace));
    let advice = match key {
        "fs.trash.interval" if replaces => OF_THE_POOL,
        "fs.permissions.umask-mode" | "dfs.umaskmode" if has_output => OF_THE_POOL,
        _ if is_on_s3 && s3a::is_read(key) => OF_THE_POOL,
        "dfs.replication" | "dfs.blocksize" | "dfs.block.size" if has_output => "output gets the DataNodes' default",
        _ => match REFUSED.iter().find(|(starts, ..)| starts.iter().any(|start| key.starts_with(start))) {
            Some((_, usual, advice)) if usual.is_none_or(|usual| !text.eq_ignore_ascii_case(usual)) => advice,
            _ => return Ok(()),
        },
    };
    bail!("it would change the result, and Mitten cannot obey it: {advice}")
}

/// Maps and reducers share one booking, so it is the larger of the two.
fn obey(key: &str, text: &str, given: &JobSpec, spec: &mut JobSpec) -> Result<()> {
    let of_tasks = key.strip_prefix("mapreduce.map.").or(key.strip_prefix("mapreduce.reduce."));
    match (key, of_tasks.unwrap_or_default()) {
        ("mapreduce.job.name", _) if given.name.is_none() => spec.name = Some(text.into()),
        ("mapreduce.job.queuename", _) if given.queue.is_none() => spec.queue = Some(text.into()),
        ("mapreduce.job.tags", _) if given.tags.is_empty() => spec.tags = value::list(text),
        ("mapreduce.job.priority", _) if given.priority.is_none() => {
            let words = ["DEFAULT", "VERY_LOW", "LOW", "NORMAL", "HIGH", "VERY_HIGH"];
            let named = words.iter().position(|word| word.eq_ignore_ascii_case(text));
            spec.priority = Some(named.map_or_else(|| number(text), |rank| Ok(rank as i32))?);
        }
        ("mapreduce.job.reduces", _) => {
            let steps = spec.mapreduce.as_mut().context("it is for `mitten mapreduce`")?;
            if given.mapreduce.as_ref().is_some_and(|given| given.reducers.is_none()) {
                steps.reducers = Some(number(text)?);
            }
            // With no reducers, Streaming runs neither the reducer nor the combiner, and its users count on that.
            if steps.reducers == Some(0) {
                (steps.combiner, steps.reducer) = (None, None);
            }
        }
        (_, "memory.mb") if given.memory_mb.is_none() && text != "-1" => {
            spec.memory_mb = spec.memory_mb.max(Some(number(text)?))
        }
        (_, "cpu.vcores") if given.vcores.is_none() => spec.vcores = spec.vcores.max(Some(number(text)?)),
        (_, "maxattempts") if given.retries.is_none() => {
            let attempts: u32 = number(text)?;
            ensure!(attempts > 0, "it must be at least 1");
            spec.retries = spec.retries.max(Some(attempts - 1));
        }
        (_, name) if name.strip_prefix("resource.") == Some(GPU) && !given.resources.contains_key(GPU) => {
            let booked = spec.resources.entry(GPU.into()).or_default();
            *booked = number::<u32>(text)?.max(*booked);
        }
        _ => {}
    }
    Ok(())
}

fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().ok().with_context(|| format!("{text:?} is not a whole number in its range"))
}

/// A site's list replaces Hadoop's there. Here it adds to it, so that a mistake in it gives no secret away.
fn sensitive_patterns(conf: &Configuration) -> Result<Vec<Regex>> {
    let patterns = value::list(&format!("{SENSITIVE},{}", conf.get(SENSITIVE_KEY)?.unwrap_or_default()));
    let compile = |pattern: &String| Regex::new(pattern).with_context(|| format!("{SENSITIVE_KEY} has {pattern:?}"));
    patterns.iter().map(compile).collect()
}
