//! `mitten usage`: who has used how much of a pool.

use anyhow::{Result, ensure};

use super::args::UsageFlags;
use super::connect::Context;
use super::{jobs, print};
use crate::model::{UsageReport, UsageRow, UsageTotals};

pub(super) async fn show(context: &Context, UsageFlags { by, since, until, csv }: UsageFlags) -> Result<()> {
    ensure!(since.zip(until).is_none_or(|(since, until)| since < until), "--since must be before --until");
    let line = context.line_if(|history| !history.usage.is_empty()).await?;
    let query = [
        ("by", Some(by.to_string())),
        ("since", since.map(|it| it.to_string())),
        ("until", until.map(|it| it.to_string())),
    ];
    let report: UsageReport = line.ask(async |client| Ok(client.get("/v1/usage", &query).await?)).await?;
    if csv { write_csv(report) } else { print::either(context.json, &report, table) }
}

fn table(report: &UsageReport) -> String {
    let Some((since, until)) = report.since.zip(report.until) else { return "nothing was used in this time".into() };
    let row = |name: &str, UsageRow { totals, mean_wait_seconds, warm_share, .. }: &UsageRow| {
        let seconds = |seconds: f64| format!("{seconds:.3}s");
        [
            name.into(),
            totals.jobs.to_string(),
            format!("{:.0}", totals.memory_mb_seconds),
            format!("{:.1}", totals.vcore_seconds),
            format!("{:.1}", totals.gpu_seconds),
            mean_wait_seconds.map(seconds).unwrap_or_default(),
            mean_wait_seconds.map(|_| seconds(totals.longest_wait_seconds)).unwrap_or_default(),
            warm_share.map(percent).unwrap_or_default(),
        ]
    };
    let named = report.rows.iter().map(|it| match &*it.name {
        "" => row("(none)", it),
        "*" => row("(others)", it),
        name => row(name, it),
    });
    let key = report.by.to_string().to_uppercase();
    let header = [&key, "JOBS", "MB SECONDS", "VCORE SECONDS", "GPU SECONDS", "MEAN WAIT", "LONGEST WAIT", "WARM"];
    let (table, workers) = (print::table(&header, named.chain([row("(all)", &report.total)])), report.workers);
    let idle = percent(workers.idle_worker_seconds / workers.worker_seconds.max(f64::MIN_POSITIVE));
    let (since, until) = (jobs::time(since), jobs::time(until));
    format!(
        "{table}\n\nfrom {since} to {until}; worker seconds: {:.0}, idle: {:.0} ({idle})",
        workers.worker_seconds, workers.idle_worker_seconds
    )
}

fn percent(share: f64) -> String {
    format!("{}%", (share * 1000.0).floor() / 10.0)
}

fn write_csv(report: UsageReport) -> Result<()> {
    let key = report.by.to_string();
    let header = [
        &key,
        "jobs",
        "warm_jobs",
        "memory_mb_seconds",
        "vcore_seconds",
        "gpu_seconds",
        "wait_seconds",
        "longest_wait_seconds",
    ];
    let row = |UsageRow { name, totals, .. }| {
        let UsageTotals {
            jobs,
            warm_jobs,
            memory_mb_seconds,
            vcore_seconds,
            gpu_seconds,
            wait_seconds,
            longest_wait_seconds,
        } = totals;
        let seconds = [memory_mb_seconds, vcore_seconds, gpu_seconds, wait_seconds, longest_wait_seconds];
        (print::no_formula(name), jobs, warm_jobs, seconds.map(|it| format!("{it:.3}")))
    };
    print::csv(&header, report.rows.into_iter().map(row))
}
