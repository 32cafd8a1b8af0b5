//! `mitten tasks`: each task of a job, with its input and what it last said.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::json;

use super::connect::Context;
use super::follow::Line;
use super::print;
use crate::client::ClientError;
use crate::model::{JobId, MAIN_STAGE, Problem, State, TaskList, TaskView};

const LOGS_AT_ONCE: usize = 8;
const LAST_LETTERS: usize = 200;

#[derive(Serialize)]
struct Task {
    #[serde(flatten)]
    view: TaskView,
    /// For a task that has failed, the last line of its stderr.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_words: Option<String>,
}

pub(super) async fn list(context: &Context, id: JobId, only_failed: bool) -> Result<()> {
    let line = &context.line().await?;
    let mut views = all(line, id).await?;
    views.retain(|task| !only_failed || task.state == State::Failed);
    let complete = async |view: TaskView| anyhow::Ok(Task { last_words: last_words(line, id, &view).await?, view });
    let tasks: Vec<_> = stream::iter(views).map(complete).buffered(LOGS_AT_ONCE).try_collect().await?;
    if context.json {
        return print::either(true, &json!({"tasks": tasks}), |_| String::new());
    }
    print::line(print::table(&["TASK", "STATE", "EXIT", "HOST", "INPUT", "LAST WORDS"], tasks.into_iter().map(row)))
}

pub(super) async fn all(line: &Line<'_>, id: JobId) -> Result<Vec<TaskView>> {
    let (mut tasks, mut cursor) = (Vec::new(), None);
    loop {
        let query = [("cursor", cursor)];
        let page: TaskList =
            line.ask(async |client| Ok(client.get(&format!("/v1/jobs/{id}/tasks"), &query).await?)).await?;
        tasks.extend(page.tasks);
        cursor = page.next;
        if cursor.is_none() {
            return Ok(tasks);
        }
    }
}

async fn last_words(line: &Line<'_>, id: JobId, task: &TaskView) -> Result<Option<String>> {
    if task.state != State::Failed {
        return Ok(None);
    }
    let tail = line.ask(async |client| match client.stderr_tail(id, &task.stage, task.index).await {
        // The caller may not read this job's logs.
        Err(ClientError::Refused(Problem { status: 403, .. })) => Ok(Default::default()),
        tail => Ok(tail?),
    });
    let tail = tail.await?;
    let last =
        String::from_utf8_lossy(&tail).split(['\n', '\r']).map(str::trim).rfind(|it| !it.is_empty()).map(String::from);
    Ok(last.map(|last| format!("{last:.LAST_LETTERS$}")))
}

/// A cause that is more than an exit code, such as a time-out, comes before the task's own words.
fn row(Task { view, last_words }: Task) -> [String; 6] {
    let last = view.attempts.last();
    let reason =
        last.and_then(|last| last.reason.clone()).filter(|it| view.state == State::Failed && !it.starts_with("exited"));
    [
        if view.stage == MAIN_STAGE { view.index.to_string() } else { format!("{} {}", view.stage, view.index) },
        view.state.to_string(),
        view.exit_code.map(|code| code.to_string()).unwrap_or_default(),
        last.map(|last| last.host.to_string()).unwrap_or_default(),
        view.input.unwrap_or_default(),
        Vec::from_iter([view.status, reason, last_words].into_iter().flatten()).join(": "),
    ]
}
