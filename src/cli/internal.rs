//! The processes that Mitten starts for itself, by their role.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};

use super::block_on;
use crate::hadoop::allocator::Allocator;
use crate::hadoop::credentials::Credentials;
use crate::launch::Home;
use crate::model::WorkerId;
use crate::staging::BRIEFING_ALIAS;
use crate::{daemon, process, runner, worker};

pub(super) fn run() -> Result<()> {
    // Started through /proc, the process would be called "exe".
    nix::sys::prctl::set_name(c"mitten")?;
    process::limit_virtual_memory();
    let arguments: Vec<_> =
        std::env::args_os().skip(2).map(|argument| argument.to_string_lossy().into_owned()).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["slot"] => Ok(worker::slot::run()?),
        ["runner", errand, folder] => Ok(runner::main(errand, folder.as_ref())?),
        ["local-worker", id] => block_on(work(id, io::read_to_string(io::stdin())?.as_bytes())),
        ["yarn-worker", id] => block_on(work(id, briefing(&Credentials::of_container()?)?)),
        ["rest-worker", id, schedulers] => {
            let credentials = Credentials::of_container()?;
            let allocator = Allocator::new(schedulers.split(',').map(String::from).collect(), &credentials)?;
            block_on(worker::attend(allocator, std::env::var("NM_HOST")?, work(id, briefing(&credentials)?)))
        }
        ["master"] => {
            process::detach()?;
            log_to_stderr();
            let blueprint = serde_json::from_reader(io::stdin().lock())?;
            let ready = |address: &_| Ok(writeln!(io::stdout(), "{}", serde_json::to_string(address)?)?);
            block_on(daemon::run_here(blueprint, &Home::from_env()?, ready))
        }
        ["yarn-master"] => {
            log_to_stderr();
            block_on(daemon::run_in_container())
        }
        _ => bail!("`internal` is only for the processes that Mitten starts itself"),
    }
}

pub(super) fn log_to_stderr() {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
}

fn briefing(credentials: &Credentials) -> Result<&[u8]> {
    Ok(credentials.secrets.get(BRIEFING_ALIAS).context("the container has no briefing")?)
}

async fn work(id: &str, briefing: &[u8]) -> Result<()> {
    worker::run(WorkerId(id.parse()?), &serde_json::from_slice(briefing)?).await.context("the worker has ended")
}
