//! `--deploy-mode cluster`: a job whose one task is a driver in client mode, by default in a warm JVM.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, anyhow};
use serde_json::json;

use super::driver_files::{DriverFiles, is_read_once};
use super::flags::Submission;
use super::site::Site;
use super::{ARCHIVE, CLASS_PATH, HOME, JAVA_OPTIONS, SITE_FILES, lookup_words};
use crate::cli::args::{JobFlags, megabytes};
use crate::cli::connect::{CERTIFICATE_VARIABLE, Context};
use crate::cli::{run, submit};
use crate::cluster::Found;
use crate::model::{Command, FileSpec, GPU, JobSpec, KeepWarm};

const SHIPPED_HOME: &str = "__spark__";
const SHIPPED_SETTINGS: &str = "__spark_conf__";
const ADD_ON: &str = "__mitten__.jar";
const MIN_OVERHEAD_MB: u32 = 384;
const DEFAULT_USES: u32 = 50;
/// The settings that decide how `spark-submit` starts a JVM.
const OF_THE_JVM: [&str; 6] = [
    "spark.driver.memory",
    CLASS_PATH,
    "spark.driver.defaultExtraClassPath",
    JAVA_OPTIONS,
    "spark.driver.extraJavaOptions",
    "spark.driver.extraLibraryPath",
];
/// Its first argument is Spark's folder. Spark would take `CONTAINER_ID` to mean that YARN tidies up after it. The
/// limit on classes is for YARN's check of virtual memory.
const PREPARE: &str = r#"SPARK_HOME=$(cd "$1" && pwd -P) ||
  { echo "there is no Spark in $1 on $MITTEN_HOST" >&2; exit 127; }
shift; unset CONTAINER_ID LOCAL_DIRS
export SPARK_HOME SPARK_LOCAL_DIRS="$PWD" SPARK_LOCAL_HOSTNAME="${MITTEN_ADDRESS:-$MITTEN_HOST}"
export SPARK_SUBMIT_OPTS="$SPARK_SUBMIT_OPTS -Djava.io.tmpdir=$PWD -XX:CompressedClassSpaceSize=256m""#;
const START_ONCE: &str = r#"exec "$SPARK_HOME/bin/spark-submit" --conf spark.driver.host="$SPARK_LOCAL_HOSTNAME" "$@""#;
/// The node's `spark-defaults.conf` is not for the host, which takes its orders on descriptor 9.
const START_WARM: &str = r#": >.no-defaults
exec "$SPARK_HOME/bin/spark-submit" --master local --properties-file .no-defaults "$@" \
  --class mitten.spark.driver.Drivers spark-internal 9<&0 </dev/null"#;

pub(super) async fn run(
    (context, found): (&Context, &Found),
    (site, add_on): (&Site, &str),
    mut submission: Submission,
    mut variables: BTreeMap<&str, String>,
) -> Result<i32> {
    let mut files = DriverFiles::of(&mut submission)?;
    files.add(ADD_ON, add_on, false)?;
    if let Some(file) = variables.get_mut(CERTIFICATE_VARIABLE) {
        *file = files.take(file)?;
    }
    variables.insert("MITTEN_LOOKUP", format!("\"$MITTEN_PROGRAM\" {}", lookup_words(context, found)?));
    // This setting names the submitting machine, where the driver will not run.
    submission.settings.remove("spark.driver.host");
    submission.set("spark.mitten.driver.inPool", "true");
    submission.append(JAVA_OPTIONS, " ", &format!("-javaagent:{ADD_ON}"));
    // As on YARN, the driver finds its files and the site's on its class path.
    submission.append(CLASS_PATH, ":", &format!(".:{SHIPPED_SETTINGS}"));
    if !is_off(&submission) {
        // Java looks for JDBC drivers only once, unless it is made to look again.
        let opens = "-XX:+IgnoreUnrecognizedVMOptions --add-opens=java.sql/java.sql=ALL-UNNAMED";
        submission.append(JAVA_OPTIONS, " ", opens);
    }

    let mut job = describe(&submission, site)?;
    start(&mut job, &submission, &files, variables)?;
    let mut flags = JobFlags::default();
    for (name, source) in files.iter() {
        let list = if source.unpack { &mut flags.archives } else { &mut flags.files };
        list.push(format!("{}#{name}", source.location));
    }
    if !submission.is("spark.yarn.submit.waitAppCompletion", "false") {
        return run::run(context, &flags, job).await;
    }
    submit::leave(context, &context.draft(&flags, job).await?).await.map(|()| 0)
}

/// A driver for R is never kept warm, since R's back end may outlive its application.
fn is_off(submission: &Submission) -> bool {
    submission.is("spark.mitten.driver.warm", "false") || submission.application.to_lowercase().ends_with(".r")
}

/// Describes the driver's job, all but its command.
fn describe(submission: &Submission, site: &Site) -> Result<JobSpec> {
    let text = |key: &str| submission.get(key).map(String::from);
    let of_driver = |key: &str| text(&format!("spark.mitten.driver.{key}")).or(text(&format!("spark.mitten.{key}")));
    let size = |key: &str| {
        submission.get(key).map(|it| megabytes(it).map_err(|problem| anyhow!("{key}: {problem}"))).transpose()
    };
    let heap = size("spark.driver.memory")?.unwrap_or(1024);
    let overhead = size("spark.driver.memoryOverhead")?.or(size("spark.yarn.driver.memoryOverhead")?);
    let own = submission.all_under("spark.yarn.appMasterEnv.").chain(submission.all_under("spark.mitten.driverEnv."));
    let env = site.dist_class_path.iter().map(|path| ("SPARK_DIST_CLASSPATH", &**path)).chain(own);
    let archives = [(ARCHIVE, SHIPPED_HOME), (SITE_FILES, SHIPPED_SETTINGS)];
    let archive = |(key, name): (&str, &str)| Some(FileSpec { source: text(key)?, name: name.into(), unpack: true });
    Ok(JobSpec {
        name: Some(format!("driver of {}", submission.get("spark.app.name").unwrap_or(&submission.application))),
        queue: of_driver("queue"),
        profile: of_driver("profile"),
        priority: of_driver("priority").map(|it| it.parse()).transpose().context("--priority")?,
        tags: format!("spark-driver,{}", text("spark.mitten.tags").unwrap_or_default())
            .split(',')
            .map(Into::into)
            .collect(),
        memory_mb: Some(heap.saturating_add(overhead.unwrap_or(MIN_OVERHEAD_MB.max(heap / 10)))),
        vcores: submission.number("spark.driver.cores")?,
        resources: resources(submission)?,
        retries: submission.number("spark.yarn.maxAppAttempts")?.map(|attempts| attempts.saturating_sub(1)),
        files: archives.into_iter().filter_map(archive).collect(),
        env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        ..JobSpec::default()
    })
}

fn resources(submission: &Submission) -> Result<BTreeMap<String, u32>> {
    const OF_YARN: &str = "spark.yarn.driver.resource.";
    let named = submission.all_under(OF_YARN).filter_map(|(key, _)| key.strip_suffix(".amount"));
    let of_spark = [("gpu", "Gpu", GPU), ("fpga", "Fpga", "yarn.io/fpga")].map(|(kind, word, usual)| {
        let name = submission.get(&format!("spark.yarn.resource{word}DeviceName")).unwrap_or(usual);
        (name, format!("spark.driver.resource.{kind}.amount"))
    });
    let mut resources = BTreeMap::new();
    for (name, key) in named.map(|name| (name, format!("{OF_YARN}{name}.amount"))).chain(of_spark) {
        resources.extend(submission.number(&key)?.filter(|amount| *amount > 0).map(|amount| (name.into(), amount)));
    }
    Ok(resources)
}

/// A warm JVM's command has only what is fixed when a JVM starts, since it decides which JVMs the job may reuse.
fn start(
    job: &mut JobSpec,
    submission: &Submission,
    files: &DriverFiles,
    variables: BTreeMap<&str, String>,
) -> Result<()> {
    let home = submission.get(HOME).filter(|_| submission.get(ARCHIVE).is_none()).unwrap_or(SHIPPED_HOME);
    let shell = |start: &str, words: Vec<String>| {
        let head = ["/bin/sh", "-c", &format!("{PREPARE}\n{start}"), "spark-driver", home].map(String::from);
        Command::Words(head.into_iter().chain(words).collect())
    };
    if is_off(submission) {
        job.command = shell(START_ONCE, submission.to_words());
        job.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value)));
        return Ok(());
    }
    let settings = Vec::from_iter(OF_THE_JVM.iter().filter_map(|key| Some(format!("{key}={}", submission.get(key)?))));
    let values = OF_THE_JVM.iter().filter_map(|key| submission.get(key));
    let launch = Vec::from_iter(values.chain(job.env.values().map(String::as_str)));
    let task_files = files.iter().map(|(name, _)| name).filter(|name| !is_read_once(name, &launch));
    let max_uses = submission.number("spark.mitten.jvm.maxUses")?.unwrap_or(DEFAULT_USES);
    job.keep_warm = Some(Box::new(KeepWarm {
        message: json!({"arguments": submission.to_words(), "variables": variables, "max_uses": max_uses}).to_string(),
        for_s: submission.seconds("spark.mitten.jvm.keep")?,
        task_files: task_files.map(String::from).collect(),
    }));
    job.command = shell(START_WARM, settings.into_iter().flat_map(|setting| ["--conf".into(), setting]).collect());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jars_that_a_wildcard_puts_on_the_class_path_stay_with_their_jvm() {
        let task_files = |class_path: &str| {
            let words = ["--driver-class-path", class_path, "--jars", "lib.jar", "app.py"];
            let mut submission = Submission::parse(words.map(String::from).into()).unwrap();
            let (files, mut job) = (DriverFiles::of(&mut submission).unwrap(), JobSpec::default());
            start(&mut job, &submission, &files, BTreeMap::new()).unwrap();
            job.keep_warm.unwrap().task_files
        };
        assert_eq!(task_files("./*"), ["app.py"]);
        assert_eq!(task_files("/opt/lib/*"), ["app.py", "lib.jar"]);
    }
}
