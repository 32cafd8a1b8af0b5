//! `--deploy-mode cluster`: a job whose one task is a driver in client mode.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow};

use super::flags::Submission;
use super::{ARCHIVE, HOME, lookup_words};
use crate::cli::args::{JobFlags, megabytes};
use crate::cli::connect::{CERTIFICATE_VARIABLE, Context};
use crate::cli::{run, submit};
use crate::cluster::Found;
use crate::model::{Command, FileSpec, JobSpec};

const SHIPPED_HOME: &str = "__spark__";
const MIN_OVERHEAD_MB: u32 = 384;
/// Its first argument is Spark's folder. Spark would take `CONTAINER_ID` to mean that YARN tidies up after it.
const SCRIPT: &str = r#"SPARK_HOME=$(cd "$1" && pwd -P) || exit 127; shift; unset CONTAINER_ID LOCAL_DIRS
export SPARK_HOME SPARK_LOCAL_DIRS="$PWD" SPARK_LOCAL_HOSTNAME="$MITTEN_HOST" SPARK_SUBMIT_OPTS="$SPARK_SUBMIT_OPTS -Djava.io.tmpdir=$PWD"
exec "$SPARK_HOME/bin/spark-submit" --conf spark.driver.host="$MITTEN_HOST" "$@""#;

pub(super) async fn run(
    context: &Context,
    found: &Found,
    mut submission: Submission,
    mut variables: BTreeMap<&str, String>,
) -> Result<i32> {
    let mut flags = JobFlags::default();
    let mut take_along = |location: &str| take_along(location, &mut flags.files);
    for key in ["spark.jars", "spark.files", "spark.archives", "spark.submit.pyFiles"] {
        let names = submission.get(key).map(|list| Vec::from_iter(list.split(',').map(str::trim).map(&mut take_along)));
        if let Some(names) = names {
            submission.set(key, names.join(","));
        }
    }
    submission.application = take_along(&submission.application);
    submission.properties_file = submission.properties_file.as_deref().map(&mut take_along);
    variables.entry(CERTIFICATE_VARIABLE).and_modify(|file| *file = take_along(file));
    variables.insert("MITTEN_LOOKUP", format!("\"$MITTEN_PROGRAM\" {}", lookup_words(context, found)?));
    let own = submission.all_under("spark.yarn.appMasterEnv.").chain(submission.all_under("spark.mitten.driverEnv."));
    let env = own.chain(variables.iter().map(|(name, value)| (*name, &**value)));
    let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    // It is the submitting machine's.
    submission.settings.remove("spark.driver.host");

    let archive = submission.get(ARCHIVE);
    let home = submission.get(HOME).filter(|_| archive.is_none()).unwrap_or(SHIPPED_HOME);
    let head = ["/bin/sh", "-c", SCRIPT, "spark-driver", home].map(String::from);
    let tail = [submission.application.clone()].into_iter().chain(submission.arguments.clone());
    let text = |key: &str| submission.get(key).map(String::from);
    let of_driver = |key: &str| text(&format!("spark.mitten.driver.{key}")).or(text(&format!("spark.mitten.{key}")));
    let size = |key: &str| {
        submission.get(key).map(|it| megabytes(it).map_err(|problem| anyhow!("{key}: {problem}"))).transpose()
    };
    let heap = size("spark.driver.memory")?.unwrap_or(1024);
    let job = JobSpec {
        command: Command::Words(head.into_iter().chain(submission.to_flags()).chain(tail).collect()),
        name: Some(format!("driver of {}", submission.get("spark.app.name").unwrap_or(&submission.application))),
        queue: of_driver("queue"),
        profile: of_driver("profile"),
        priority: of_driver("priority").map(|it| it.parse()).transpose().context("--priority")?,
        tags: format!("spark-driver,{}", text("spark.mitten.tags").unwrap_or_default())
            .split(',')
            .map(Into::into)
            .collect(),
        memory_mb: Some(
            heap.saturating_add(size("spark.driver.memoryOverhead")?.unwrap_or(MIN_OVERHEAD_MB.max(heap / 10))),
        ),
        vcores: text("spark.driver.cores").map(|it| it.parse()).transpose().context("--driver-cores")?,
        files: Vec::from_iter(archive.map(|it| FileSpec {
            source: it.into(),
            name: SHIPPED_HOME.into(),
            unpack: true,
        })),
        env,
        ..JobSpec::default()
    };
    if !submission.is("spark.yarn.submit.waitAppCompletion", "false") {
        return run::run(context, &flags, job).await;
    }
    submit::submit_and_leave(context, &flags, job).await.map(|()| 0)
}

/// Adds a file of this machine to the job's, and returns what the driver is to call it. Any other stays as it is.
fn take_along(location: &str, files: &mut Vec<String>) -> String {
    let path = location.strip_prefix("file:").map_or(location, |path| path.strip_prefix("//").unwrap_or(path));
    if path.contains(":/") {
        return location.into();
    }
    let (path, alias) = path.split_at(path.find('#').unwrap_or(path.len()));
    if !files.iter().any(|known| known == path) {
        files.push(path.into());
    }
    format!("{}{alias}", Path::new(path).file_name().unwrap_or_default().display())
}
