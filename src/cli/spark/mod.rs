//! `mitten spark-submit`: Spark's own command, with the pool as its master. The add-on in `spark/` does the rest.

mod class_archive;
mod driver;
mod driver_files;
mod flags;
mod installation;
mod site;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};

use self::flags::{Submission, quoted};
use self::installation::Installation;
use self::site::Site;
use super::connect::Context;
use super::{env, files};
use crate::cluster::Found;
use crate::model::{ProviderKind, Secret};

const HOME: &str = "spark.mitten.home";
const ARCHIVE: &str = "spark.mitten.archive";
const CLASS_PATH: &str = "spark.driver.extraClassPath";
/// Mitten's options go into this key. Users' own options are in `extraJavaOptions`, and come after them.
const JAVA_OPTIONS: &str = "spark.driver.defaultJavaOptions";
/// The upload that has the site's files, for the add-on.
const SITE_FILES: &str = "spark.mitten.siteFiles";

/// Returns only in cluster mode, or with an error.
pub(super) async fn submit(mut context: Context, words: Vec<String>) -> Result<i32> {
    let (mut submission, spark) = (Submission::parse(words)?, Installation::find()?);
    let site = Site::of(&spark.home)?;
    let own_file = submission.properties_file.take();
    let defaults = site.defaults_file().filter(|_| own_file.is_none() || submission.keeps_defaults());
    for file in defaults.into_iter().chain(own_file) {
        let text = std::fs::read(&file).with_context(|| format!("cannot read {file}"))?;
        submission.set_defaults(&String::from_utf8_lossy(&text));
        submission.properties_file = Some(file);
    }
    submission.translate_yarns();
    let add_on = spark.add_on(submission.get("spark.mitten.jar"), &site, &context.pools.home)?;
    submission.append("spark.plugins.defaultList", ",", "mitten.spark.Plugin");

    submission.settings.remove("spark.mitten.pool").into_iter().try_for_each(|pool| context.choose(pool))?;
    let found = context.connect_or_start().await?;
    provide_spark(&mut submission, &spark, &context, &found).await?;
    if let Some(archive) = site.pack_files()? {
        let file = tempfile::NamedTempFile::new_in(context.pools.home.folder("packing")?)?;
        std::fs::write(&file, archive)?;
        submission.set(SITE_FILES, upload(&file.path().to_string_lossy(), &context, &found).await?);
    }
    let mode = submission.get("spark.submit.deployMode").unwrap_or("client").to_owned();
    // This machine may reach the pool by a way that only it has.
    let url = if mode == "client" { &found.client.address.url } else { &found.view.url };
    submission.set("spark.master", url.replacen("http", "spark-mitten", 1));

    let mut variables = BTreeMap::from_iter(env::variables(&context, &found)?);
    variables.insert("MITTEN_URL", url.clone());
    variables.remove("CURL_CA_BUNDLE");
    if submission.is("spark.authenticate", "true") && submission.get("spark.authenticate.secret").is_none() {
        // Spark makes no secret for a master that it does not know. It demands the setting, and prefers the variable.
        submission.set("spark.authenticate.secret", "see-the-environment");
        variables.insert("_SPARK_AUTH_SECRET", Secret::generate()?.expose().into());
    }

    let is_shell = submission.is_shell();
    submission.set("spark.submit.deployMode", "client");
    if mode != "client" {
        ensure!(mode == "cluster", "--deploy-mode is client or cluster, and not {mode}");
        ensure!(!submission.is_interactive(), "a shell runs in client mode; in cluster mode, spark-sql needs -f or -e");
        return driver::run((&context, &found), (&site, &add_on), submission, variables).await;
    }
    // Java ends an agent's path at its first `=`. Without the agent, the add-on works as under a bare `spark-submit`.
    if add_on.contains('=') {
        submission.append("spark.jars", ",", &add_on);
    } else {
        submission.append(JAVA_OPTIONS, " ", &quoted(&format!("-javaagent:{add_on}")));
    }
    class_archive::apply(&mut submission, &spark, &site, &context.pools.home)?;
    let program = std::env::current_exe()?.display().to_string();
    let lookup = format!("{} {}", shlex::try_quote(&program)?, lookup_words(&context, &found)?);
    // After a look-up that fails, the driver keeps the address that it has, and a gateway's stays right.
    variables.insert("MITTEN_LOOKUP", if found.client.is_through_gateway() { "false".into() } else { lookup });
    let script = spark.home.join("bin").join(if is_shell { &submission.application } else { "spark-submit" });
    let mut command = Command::new(&script);
    command.args(submission.to_flags()).args((!is_shell).then_some(&submission.application));
    let error = command.args(&submission.arguments).envs(variables).env("SPARK_HOME", &spark.home).exec();
    Err(error).with_context(|| format!("cannot run {}", script.display()))
}

/// Sees that the settings name a Spark that the nodes have, or an archive that the pool has.
async fn provide_spark(
    submission: &mut Submission,
    spark: &Installation,
    context: &Context,
    found: &Found,
) -> Result<()> {
    let archive = match submission.get(ARCHIVE) {
        Some(archive) => archive.to_owned(),
        None if submission.get(HOME).is_some() => return Ok(()),
        None if found.view.provider == ProviderKind::Local => {
            submission.set(HOME, spark.home.display().to_string());
            return Ok(());
        }
        None => spark.archive(&context.pools.home)?,
    };
    submission.set(ARCHIVE, upload(&archive, context, found).await?);
    Ok(())
}

/// Uploads an archive, and returns the name by which a job can ask for it. An archive that is on the cluster stays
/// where it is.
async fn upload(archive: &str, context: &Context, found: &Found) -> Result<String> {
    let (file, upload) = files::attach(archive, true, &context.pools.home)?;
    if let Some(upload) = upload {
        upload.send(&found.client).await?;
    }
    Ok(file.source)
}

/// The arguments with which `mitten` prints where the pool's master is now, on any machine of the cluster.
fn lookup_words(context: &Context, found: &Found) -> Result<String> {
    let staging = found.site.iter().map(|site| format!("mitten.staging.dir={}", site.staging.url));
    let overrides = context.pools.sources.clone().without_secrets().overrides;
    let overrides = overrides.iter().map(|(key, value)| format!("{key}={value}")).chain(staging);
    let words = Vec::from_iter(overrides.flat_map(|setting| ["-D".into(), setting]));
    let words = words.iter().map(String::as_str).chain(["--pool", &found.view.name, "pool", "env", "--json"]);
    Ok(shlex::try_join(words)?)
}
