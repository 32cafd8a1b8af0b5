//! The commands on configuration: checking it, asking it, and reloading it.

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::connect::Context;
use super::print;
use super::start::{deploy, with_templates};
use crate::cluster::Site;
use crate::hadoop::conf::{Configuration, Finding};
use crate::model::{EXIT_MITTEN, QueueSummary};
use crate::settings::{Checked, Remembered, Settings, Sources};

#[derive(Default, Serialize)]
struct Report {
    errors: Vec<String>,
    warnings: Vec<String>,
    /// The list is empty if the configuration has errors.
    queues: Vec<QueueSummary>,
}

pub(super) fn check(context: &Context) -> Result<i32> {
    let unreadable = |error: Finding| Report { errors: vec![error.to_string()], ..Report::default() };
    let report = examine(&context.pools.sources).unwrap_or_else(unreadable);
    if !context.json {
        for warning in &report.warnings {
            print::to_stderr(format_args!("warning: {warning}"));
        }
        for error in &report.errors {
            print::to_stderr(format_args!("error: {error}"));
        }
    }
    if context.json || report.errors.is_empty() {
        print::either(context.json, &report, |_| {
            print::table(&print::QUEUE_HEADER, report.queues.iter().map(print::queue_row))
        })?;
    }
    Ok(if report.errors.is_empty() { 0 } else { EXIT_MITTEN })
}

fn examine(sources: &Sources) -> Result<Report, Finding> {
    let (conf, file_warnings) = sources.load()?;
    let Checked { settings, errors, warnings, .. } = checked(&conf)?;
    Ok(Report {
        errors: errors.iter().map(Finding::to_string).collect(),
        warnings: file_warnings.iter().chain(&warnings).map(Finding::to_string).collect(),
        queues: if errors.is_empty() { settings.policy.queue_summaries() } else { Vec::new() },
    })
}

fn checked(conf: &Configuration) -> Result<Checked, Finding> {
    let provider = Site::usual_provider(conf)?;
    Ok(Settings::check(&with_templates(conf, provider)?, provider))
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

/// A value from an earlier `-D` still applies, unless its key is given anew or is in `unset`.
pub(super) async fn reload(context: &Context, unset: &[String]) -> Result<()> {
    let found = context.connect().await?;
    let mut earlier = found.client.sources::<Sources>().await?;
    for key in unset {
        ensure!(earlier.unset(key.trim()), "no -D or variable sets {key}: `mitten pool status` shows the -D values");
    }
    let mut sources = context.pools.sources.clone().over(earlier);
    match &sources.conf_dir {
        Some(folder) if sources.files.is_some() && !folder.is_dir() => {
            print::note(&format!(
                "this machine has no {}, so its files count as they were last read",
                folder.display()
            ));
        }
        _ => sources.files = None,
    }
    let (conf, warnings) = sources.load()?;
    let (deployed, _) = deploy(&conf, warnings, sources, found.view.provider)?;
    for note in found.client.reload(&deployed).await?.iter() {
        print::note(note);
    }
    if let Some(last) = context.pools.home.remembered(&found.view.name).filter(|_| found.site.is_some()) {
        // A failure does not matter, since this copy only leads to the record in staging.
        drop(context.pools.home.remember(&found.view.name, &Remembered { deployed, ..last }));
    }
    print::either(context.json, &found.client.pool().await?, |view| {
        format!("the pool {} has its new settings", view.name)
    })
}
