//! An upgrade: the master's process becomes another build. It keeps its container, its port and its attempt, and the new
//! build takes the workers over as after a crash.

use std::os::fd::{OwnedFd, RawFd};
use std::panic::AssertUnwindSafe;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

use super::Daemon;
use super::handover::{self, Handover, Inheritance, REHEARSAL};
use crate::cluster::Blueprint;
use crate::hadoop::login::keyring::KEYRING;
use crate::master::{Handle, Offer, aside};
use crate::process::{INTERNAL, Nameless};
use crate::{log, wire};

const REHEARSAL_TIMEOUT: Duration = Duration::from_secs(60);

/// In the build that leaves. It returns only with an error. `clients_gone` ends once the API has seen them out.
pub(super) async fn await_offer(
    master: &Handle,
    blueprint: &Blueprint,
    socket: OwnedFd,
    clients_gone: impl Future,
) -> Result<()> {
    let (program, former, mut handover) = loop {
        let Offer { binary, verdict } = master.next_offer().await.context("the master's task has failed")?;
        match prepare(binary, blueprint).await {
            Ok(prepared) => {
                master.begin_leaving();
                drop(verdict.send(Ok(())));
                break prepared;
            }
            Err(error) => drop(verdict.send(Err(format!("{error:#}; the pool goes on as it is")))),
        }
    };
    tracing::info!("the master makes way for another build");
    clients_gone.await;
    let legacy = master.halt().await?;
    // Nothing waits from here on, so that the provider's state stays as it is read.
    (handover.provider, handover.tokens) = (legacy.of_provider()?, KEYRING.borrow().held.clone());
    (handover.deployed, handover.blueprint.until_idle) = (legacy.deployed, legacy.until_idle);
    handover.former = Some(former.bequeath()?);
    let handover = serde_json::to_value(handover)?;
    handover::pass(&handover, &socket, &program).or_else(|error| go_back(handover, &socket, &former, &error))
}

/// Returns the new binary and this one, once the new one has shown that it runs here.
async fn prepare(binary: Bytes, blueprint: &Blueprint) -> Result<(Nameless, Nameless, Handover)> {
    let contents = binary.clone();
    let program = aside(async move { Nameless::with(&contents) }).await??;
    let mut handover = Handover {
        blueprint: blueprint.clone(),
        deployed: blueprint.deployed.clone(),
        staged: None,
        protocol: wire::PROTOCOL,
        provider: Value::Null,
        tokens: Vec::new(),
        is_log_bounded: log::is_bounded(),
        former: None,
        failure: None,
    };
    let rehearsal = timeout(REHEARSAL_TIMEOUT, have_rehearsed(&program, &handover)).await;
    rehearsal.map_err(anyhow::Error::from).flatten().context("the new binary does not run where the master is")?;
    if blueprint.binary.is_some() {
        let (binaries, tries_public) = (blueprint.site.open_binaries()?, blueprint.site.kerberos.is_some());
        let staging = binaries.stage_binary(binary, tries_public, || {});
        handover.staged = Some(staging.await.context("the new binary cannot be staged")?);
    }
    Ok((program, Nameless::of_this_program()?, handover))
}

async fn have_rehearsed(program: &Nameless, handover: &Handover) -> Result<()> {
    let mut command = Command::from(program.command([INTERNAL, REHEARSAL]));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    // A new build that has failed may not have read its input, and it reports its own error.
    drop(child.stdin.take().context("it has no pipe")?.write_all(&serde_json::to_vec(handover)?).await);
    let output = child.wait_with_output().await?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() && output.stdout.trim_ascii() == REHEARSAL.as_bytes(),
        "{} ({})",
        said.trim().trim_start_matches("error: "),
        output.status
    );
    Ok(())
}

/// This runs in the new build, as a child of the master.
pub(crate) fn rehearse() -> Result<()> {
    let Handover { blueprint, protocol, .. } = serde_json::from_reader(std::io::stdin().lock())?;
    ensure!(protocol == wire::PROTOCOL, "it cannot speak to the pool's workers");
    blueprint.deployed.settings(blueprint.provider)?;
    println!("{REHEARSAL}");
    Ok(())
}

/// This runs in the new build, once it is the master's process.
pub(crate) async fn take_over(descriptor: RawFd) -> Result<()> {
    let (handover, socket) = handover::receive(descriptor)?;
    let former =
        serde_json::from_value::<Option<RawFd>>(handover["former"].clone())?.map(Nameless::inherit).transpose()?;
    let starting = AssertUnwindSafe(start(handover.clone(), &socket)).catch_unwind();
    match (starting.await.unwrap_or_else(|_| Err(anyhow!("it panicked; see the master's log"))), former) {
        (Err(error), Some(former)) => go_back(handover, &socket, &former, &error),
        (outcome, former) => {
            drop((handover, socket, former));
            outcome?.serve(|_| Ok(())).await
        }
    }
}

async fn start(handover: Value, socket: &OwnedFd) -> Result<Daemon> {
    let Handover { mut blueprint, deployed, staged, provider, tokens, is_log_bounded, failure, .. } =
        serde_json::from_value(handover)?;
    if is_log_bounded {
        log::to_bounded_stderr()
    } else {
        log::to_stderr()
    }
    match &failure {
        Some(cause) => tracing::warn!(cause, "the new build did not start, so this one goes on"),
        None => {
            let before = std::mem::replace(&mut blueprint.binary, staged);
            blueprint.first_binary = blueprint.first_binary.or(before);
        }
    }
    blueprint.is_handed_over = true;
    KEYRING.send_modify(|keyring| keyring.held = tokens);
    Daemon::start(blueprint, Some(Inheritance { listener: socket.try_clone()?.into(), deployed, provider, failure }))
        .await
}

fn go_back(mut handover: Value, socket: &OwnedFd, former: &Nameless, error: &anyhow::Error) -> Result<()> {
    (handover["failure"], handover["former"]) = (format!("{error:#}").into(), Value::Null);
    handover::pass(&handover, socket, former)
}
