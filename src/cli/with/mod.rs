//! `mitten with`: a command, or a shell, whose YARN applications run in the pool. The stand-in in `java/` does the rest.

mod overlay;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub(super) use self::overlay::original_of;
use super::args::WithFlags;
use super::connect::{Context, variable};
use super::java::{Recipe, program_of};
use super::{env, print};
use crate::cluster::Found;
use crate::model::ProviderKind;
use crate::staging;

/// A NodeManager hands these variables down, and applications' class paths count on them.
const HOMES: [&str; 4] = ["HADOOP_COMMON_HOME", "HADOOP_HDFS_HOME", "HADOOP_YARN_HOME", "HADOOP_MAPRED_HOME"];
/// For a local pool that this command starts. The usual worker has no room for an ApplicationMaster and a task.
const LOCAL_WORKER: [(&str, &str); 2] = [("mitten.worker.memory-mb", "6144"), ("mitten.worker.vcores", "4")];

/// Given a command, this process turns into it, and so returns only with an error.
pub(super) async fn run(mut context: Context, flags: WithFlags, command: Vec<String>) -> Result<i32> {
    let original = match &context.pools.sources.hadoop_conf_dir {
        Some(folder) => folder.clone(),
        None => conf_folder_in(&hadoop_class_path()?)?,
    };
    let jars = Recipe::for_yarn().provide(&context.pools.home, hadoop_class_path)?;
    let jars = std::env::join_paths(jars).context("the path of Mitten's jars has a colon")?.display().to_string();
    let found = connect(&mut context).await?;
    let job = flags.job_fields();
    check(&job, &found)?;

    // One folder serves every command that is alike, so that they do not pile up, and a server's outlives this process.
    let mut settings = json!({
        "job": job,
        "env": BTreeMap::from_iter(flags.env),
        "node_env": if found.view.provider == ProviderKind::Local { node_variables(&original) } else { BTreeMap::new() },
        "conf": original,
    });
    let own_token =
        variable("MITTEN_URL").and(variable("MITTEN_TOKEN")).or(variable(crate::model::TOKEN_FILE_VARIABLE));
    let identity = json!([settings, found.view.name, own_token, jars, context.pools.sources.overrides]).to_string();
    let folder = context.pools.home.folder(&format!("with/{}", hex::encode(&Sha256::digest(identity)[..8])))?;
    let address = &found.client.address;
    settings["url"] = json!(address.url);
    settings["token"] = json!(address.token.expose());
    settings["certificates"] = json!(address.certificates);
    settings["refresh"] = json!(own_words(command.len())?);
    settings["folder"] = json!(std::env::current_dir().unwrap_or_default());
    // The file with the token stays out of the configuration folder, which some programs ship to the cluster.
    let access = folder.join("access.json");
    staging::write_private(&access, settings.to_string().as_bytes())?;
    let conf = folder.join("conf");
    overlay::write(&original, &conf, &access, &jars)?;

    let variables = variables(&conf, &jars);
    let Some((program, arguments)) = command.split_first() else {
        return env::print_as_exports(context.json, variables).map(|()| 0);
    };
    let error = Command::new(program).args(arguments).envs(variables).exec();
    print::to_stderr(format_args!("error: cannot run {program}: {error}"));
    Ok(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 })
}

async fn connect(context: &mut Context) -> Result<Found> {
    let (conf, _) = context.pools.sources.load()?;
    if LOCAL_WORKER.iter().all(|(key, _)| conf.origin(key).is_none()) {
        context.pools.sources.overrides.extend(LOCAL_WORKER.map(|(key, value)| (key.into(), value.into())));
    }
    match context.connect_or_start().await {
        // The variables of `pool env` go stale with their master, and a server that has them must find the next.
        Err(error) if variable("MITTEN_URL").is_some() => context.successor_with_own_token().await.ok_or(error),
        found => found,
    }
}

/// A mistake in a flag is told now, and not by each application.
fn check(job: &Value, found: &Found) -> Result<()> {
    if let Some(profile) = job["profile"].as_str() {
        let names = Vec::from_iter(found.view.profiles.iter().map(|profile| &*profile.name));
        ensure!(names.contains(&profile), "there is no profile {profile:?}; the pool has {}", names.join(", "));
    }
    Ok(())
}

fn variables(conf: &Path, jars: &str) -> Vec<(&'static str, String)> {
    let others = variable("HADOOP_CLASSPATH").unwrap_or_default();
    let others = others.split(':').filter(|entry| !entry.is_empty() && !jars.split(':').any(|jar| jar == *entry));
    let class_path = Vec::from_iter(others.chain([jars])).join(":");
    let mut variables = vec![("HADOOP_CONF_DIR", conf.display().to_string()), ("HADOOP_CLASSPATH", class_path)];
    // The `yarn` command prefers this variable to `HADOOP_CONF_DIR`.
    variables.extend(variable("YARN_CONF_DIR").map(|_| ("YARN_CONF_DIR", conf.display().to_string())));
    // In a container of the pool, the stand-in would not look for this command's flags.
    variables.extend(variable("MITTEN_CONTAINER").map(|_| ("MITTEN_CONTAINER", String::new())));
    variables
}

fn node_variables(conf: &Path) -> BTreeMap<&'static str, String> {
    let homes = HOMES.into_iter().filter_map(|name| Some((name, variable(name).or_else(|| variable("HADOOP_HOME"))?)));
    let java = variable("JAVA_HOME").map(|home| ("JAVA_HOME", home));
    homes.chain(java).chain([("HADOOP_CONF_DIR", conf.display().to_string())]).collect()
}

/// Returns the words of this command, without the command that it is to run.
fn own_words(command_length: usize) -> Result<Vec<String>> {
    let mut words = Vec::from_iter(std::env::args());
    words.truncate(words.len() - command_length);
    words[0] = std::env::current_exe()?.display().to_string();
    Ok(words)
}

fn hadoop_class_path() -> Result<String> {
    let output = program_of("HADOOP_HOME", "hadoop")
        .arg("classpath")
        .output()
        .map_err(|error| anyhow!("cannot run `hadoop classpath` ({error}): put hadoop on PATH, or set HADOOP_HOME"))?;
    ensure!(output.status.success(), "`hadoop classpath` failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn conf_folder_in(class_path: &str) -> Result<PathBuf> {
    let folder = class_path.split(':').map(Path::new).find(|entry| entry.join("core-site.xml").exists());
    Ok(original_of(std::path::absolute(
        folder.context("no folder of `hadoop classpath` has a core-site.xml: set HADOOP_CONF_DIR")?,
    )?))
}
