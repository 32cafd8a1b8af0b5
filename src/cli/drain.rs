//! `mitten drain`: emptying a host or a worker without losing a task.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use tokio::time::sleep;

use super::args::DrainFlags;
use super::connect::Context;
use super::follow::Line;
use super::print;
use crate::model::{Drain, WorkerList};
use crate::retry::poll_pause;

pub(super) async fn drain(context: &Context, DrainFlags { name, undo, wait }: DrainFlags) -> Result<()> {
    let (line, drain) = (Line::to(context.connect().await?, context), Drain { name, undo });
    let workers: Vec<String> = line.ask(async |client| Ok(client.post("/internal/drain", &drain).await?)).await?;
    let is_left = async || {
        let list: WorkerList = line.ask(async |client| Ok(client.get("/v1/workers", &[]).await?)).await?;
        anyhow::Ok(list.workers.iter().any(|worker| workers.contains(&worker.id)))
    };
    let started = Instant::now();
    while wait && is_left().await? {
        sleep(poll_pause(started)).await;
    }
    let name = print::plain(&drain.name);
    print::either(
        context.json,
        &json!({"name": drain.name, "drained": !undo, "workers": workers}),
        |_| match &workers[..] {
            _ if undo => format!("{name} is no longer drained"),
            [_, ..] if !wait => {
                format!(
                    "{name} takes no more tasks; these workers leave once their tasks have ended: {}",
                    workers.join(", ")
                )
            }
            _ => format!("{name} is drained"),
        },
    )
}
