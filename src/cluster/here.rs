//! A master on the machine where its pool is started.

use std::fs::File;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{Blueprint, Home, Seat, delegation};
use crate::model::Address;
use crate::process;

/// How long a master waits for the one before it to exit.
const HANDOVER: Duration = Duration::from_secs(6);

/// The master reads its blueprint on standard input, and answers with its address once it is ready.
pub(super) fn start_in_background(blueprint: &Blueprint, home: &Home) -> Result<Address> {
    let log = home.folder("logs")?.join(format!("{}.log", blueprint.pool));
    drop(std::fs::rename(&log, log.with_extension("log.1")));
    let mut command = process::this_program("master");
    command.env(Home::VARIABLE, home.root()).current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut master = command.stderr(File::create(&log)?).spawn().context("cannot start the master")?;
    let (stdin, stdout) = master.stdin.take().zip(master.stdout.take()).context("the master has no pipes")?;
    serde_json::to_writer(std::io::BufWriter::new(stdin), blueprint)?;
    serde_json::Deserializer::from_reader(stdout).into_iter().next().and_then(Result::ok).ok_or_else(|| {
        drop(master.wait());
        let said = std::fs::read_to_string(&log).unwrap_or_default();
        anyhow!("the master did not start: {}", said.trim().trim_start_matches("error: "))
    })
}

pub(super) fn host_name() -> Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
}

/// Lets a master that is stopping finish first. A master that hangs is shut out like any other.
pub(super) async fn take_seat(blueprint: &Blueprint, host: String) -> Result<Seat> {
    let home = Home::from_env()?;
    let lock = Arc::new(home.lock_file(&format!("{}.master", blueprint.pool))?);
    let waiting = lock.clone();
    drop(timeout(HANDOVER, spawn_blocking(move || waiting.lock())).await);
    if let Some(keytab) = &blueprint.keytab {
        keytab.install()?;
    }
    delegation::keep_supplied(&blueprint.site, blueprint.keytab.is_some()).await;
    Ok(Seat { host, application_id: None, is_successor: false, frontage: None, here: Some((home, lock)) })
}
