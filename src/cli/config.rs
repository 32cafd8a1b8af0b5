//! The commands on configuration: checking it, asking it, and reloading it.

use anyhow::{Result, bail};
use serde_json::json;

use super::connect::{Context, deploy};
use super::print;
use crate::hadoop::conf::{Configuration, Finding};
use crate::launch::Site;
use crate::model::{EXIT_MITTEN, QueueSummary};
use crate::settings::{Checked, Settings, Sources};

pub(super) fn check(context: &Context) -> Result<i32> {
    let (errors, warnings, queues) =
        examine(&context.pools.sources).unwrap_or_else(|error| (vec![error], Vec::new(), Vec::new()));
    let texts = |findings: &[Finding]| findings.iter().map(Finding::to_string).collect::<Vec<_>>();
    if !context.json {
        warnings.iter().for_each(|warning| print::to_stderr(format_args!("warning: {warning}")));
        errors.iter().for_each(|error| print::to_stderr(format_args!("error: {error}")));
    }
    if context.json || errors.is_empty() {
        let report = json!({"errors": texts(&errors), "warnings": texts(&warnings), "queues": queues});
        print::either(context.json, &report, |_| {
            print::table(&print::QUEUE_HEADER, queues.iter().map(print::queue_row))
        })?;
    }
    Ok(if errors.is_empty() { 0 } else { EXIT_MITTEN })
}

/// Errors, warnings and, if there are no errors, the queues.
fn examine(sources: &Sources) -> Result<(Vec<Finding>, Vec<Finding>, Vec<QueueSummary>), Finding> {
    let (conf, mut file_warnings) = sources.load()?;
    let Checked { settings, errors, warnings, .. } = checked(&conf)?;
    file_warnings.extend(warnings);
    let queues = if errors.is_empty() {
        settings.policy.queues.summaries(settings.policy.profiles[0].maximum_size())
    } else {
        Vec::new()
    };
    Ok((errors, file_warnings, queues))
}

fn checked(conf: &Configuration) -> Result<Checked, Finding> {
    Ok(Settings::check(conf, Site::usual_provider(conf)?))
}

/// The value goes to stdout, so that a script can take it, and its origin to stderr.
pub(super) fn get(context: &Context, key: &str) -> Result<()> {
    let (conf, _) = context.pools.sources.load()?;
    let (value, source) = match conf.get(key)?.zip(conf.origin(key)) {
        Some((value, origin)) => (value, origin.to_string()),
        None => match checked(&conf)?.defaults.remove(key) {
            Some(value) => (value, "default".into()),
            None => bail!("{key} is not set, and has no default"),
        },
    };
    if !context.json {
        print::note(&format!("from {source}"));
    }
    print::either(context.json, &json!({"key": key, "value": value, "source": source}), |_| value)
}

/// What was given at the start still applies, unless it is given anew.
pub(super) async fn reload(context: &Context) -> Result<()> {
    let found = context.connect().await?;
    let (old, new) = (found.client.sources().await?, context.pools.sources.clone());
    let kept = old.overrides.into_iter().filter(|(key, _)| new.overrides.iter().all(|(other, _)| other != key));
    let sources = Sources {
        hadoop_conf_dir: new.hadoop_conf_dir.or(old.hadoop_conf_dir.filter(|folder| folder.is_dir())),
        conf_dir: new.conf_dir.or(old.conf_dir),
        overrides: kept.chain(new.overrides.clone()).collect(),
    };
    let (conf, warnings) = sources.load()?;
    let (deployed, _) = deploy(&conf, warnings, sources, found.view.provider)?;
    found.client.reload(&deployed).await?.inspect(|note| print::note(note));
    print::either(context.json, &found.client.pool().await?, |view| {
        format!("the pool {} has its new settings", view.name)
    })
}
