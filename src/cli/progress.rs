//! Progress bars on stderr, which show only on a terminal.

use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::follow::Line;
use super::print;
use crate::model::{JobView, Progress};

const INTERVAL: Duration = Duration::from_millis(250);

pub(super) fn of_upload(path: &Path, bytes: u64) -> ProgressBar {
    bar(bytes, "uploading {msg} [{bar:30}] {bytes}/{total_bytes}, {bytes_per_sec}")
        .with_message(print::plain(&path.to_string_lossy()))
}

/// The bar is hidden for a job of one task, whose output may end in the middle of a line.
pub(super) fn of_job(job: &JobView) -> ProgressBar {
    match job.has_many_tasks() {
        true => bar(job.progress.total.into(), "[{bar:30}] {pos}/{len} tasks{msg}, {elapsed}"),
        false => ProgressBar::hidden(),
    }
}

/// Keeps a job's bar up to date. It never ends.
pub(super) async fn follow<T>(bar: &ProgressBar, line: &Line<'_>, job: &JobView) -> T {
    while !bar.is_hidden() {
        tokio::time::sleep(INTERVAL).await;
        let Ok(JobView { progress, .. }) = line.client().job(job.id).await else { continue };
        let Progress { total, running, succeeded, failed, killed, .. } = progress;
        bar.set_message(format!(
            ", {running} running{}",
            if failed > 0 { format!(", {failed} failed") } else { String::new() }
        ));
        bar.set_length(total.into());
        bar.set_position((succeeded + failed + killed).into());
    }
    std::future::pending().await
}

fn bar(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear)
}
