//! `mitten timeline`: which jobs each container served.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use super::args::TimelineFlags;
use super::connect::Context;
use super::{jobs, print};
use crate::model::{SpanList, SpanView, Time};

pub(super) async fn show(context: &Context, flags: TimelineFlags) -> Result<()> {
    let since = flags.since.map(Time::ago);
    let filters = [
        ("worker", flags.worker),
        ("job", flags.job.map(|job| job.to_string())),
        ("since", since.map(|since| since.to_string())),
    ];
    let (line, mut all) = (context.line().await?, SpanList { spans: Vec::new(), next: None });
    loop {
        let query = [&filters[..], &[("cursor", all.next)]].concat();
        let page: SpanList = line.ask(async |client| Ok(client.get("/v1/timeline", &query).await?)).await?;
        all.spans.extend(page.spans);
        all.next = page.next;
        if all.next.is_none() {
            break;
        }
    }
    all.spans.sort_by(|one, other| (&one.worker, one.started_at).cmp(&(&other.worker, other.started_at)));
    if flags.csv { write_csv(all.spans) } else { print::either(context.json, &all, |all| table(&all.spans)) }
}

fn table(spans: &[SpanView]) -> String {
    let row = |span: &SpanView| {
        let took = span.ended_at.map(|end| Duration::from_millis(end.since(span.started_at).as_millis() as u64));
        [
            span.worker.clone(),
            span.host.to_string(),
            span.job.to_string(),
            jobs::time(span.started_at),
            took.map_or("running".into(), |took| humantime::format_duration(took).to_string()),
            span.attempts.to_string(),
            if span.started_warm { "warm" } else { "cold" }.into(),
            span.name.clone().unwrap_or_default(),
        ]
    };
    let header = ["WORKER", "HOST", "JOB", "STARTED", "TOOK", "ATTEMPTS", "START", "NAME"];
    let jobs = BTreeMap::from_iter(spans.iter().map(|span| (span.job, span.started_warm)));
    let (workers, warm) =
        (BTreeSet::from_iter(spans.iter().map(|span| &span.worker)).len(), jobs.values().filter(|warm| **warm).count());
    let table = print::table(&header, spans.iter().map(row));
    format!("{table}\n\ncontainers: {workers}, jobs: {}, started warm: {warm}", jobs.len())
}

fn write_csv(spans: Vec<SpanView>) -> Result<()> {
    let header = ["worker", "host", "job", "name", "attempts", "started_warm", "started_at", "ended_at"];
    print::csv(&header, spans.into_iter().map(|span| SpanView { name: span.name.map(print::no_formula), ..span }))
}
