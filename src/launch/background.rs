//! Starting a master on this machine, in the background.

use std::fs::File;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow};

use super::{Blueprint, Home};
use crate::process;
use crate::staging::Address;

/// The master reads its blueprint on standard input, and answers with its address once it is ready.
pub(crate) fn start_in_background(blueprint: &Blueprint, home: &Home) -> Result<Address> {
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
