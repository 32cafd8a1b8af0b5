//! The processes that Mitten starts for itself, by their role.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};

use super::block_on;
use crate::hadoop::allocator::Allocator;
use crate::hadoop::credentials::Credentials;
use crate::launch::{BLUEPRINT_ALIAS, Home};
use crate::model::WorkerId;
use crate::staging::{BRIEFING_ALIAS, Briefing};
use crate::task::runner;
use crate::{daemon, log, process, worker};

pub(super) fn run() -> Result<()> {
    // Started through /proc, the process would be called "exe".
    nix::sys::prctl::set_name(c"mitten")?;
    let arguments: Vec<_> =
        std::env::args_os().skip(2).map(|argument| argument.to_string_lossy().into_owned()).collect();
    // All but a master on this machine may be in a container.
    if arguments != ["master"] {
        process::limit_virtual_memory();
    }
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["slot"] => Ok(worker::slot::run()?),
        ["runner", errand, folder] => Ok(runner::main(errand, folder.as_ref())?),
        ["local-worker", id] => block_on(work(id, &serde_json::from_reader(io::stdin().lock())?)),
        ["yarn-worker", id] => block_on(work(id, &briefing(&Credentials::of_container()?)?)),
        ["rest-worker", id, schedulers] => {
            let credentials = Credentials::of_container()?;
            let briefing = briefing(&credentials)?;
            let allocator = Allocator::new(
                schedulers.split(',').map(String::from).collect(),
                &credentials,
                briefing.caller.rpc_protection,
            )?;
            let own = (std::env::var("NM_HOST")?, briefing.contact.tracking_url());
            block_on(worker::attend(allocator, own, work(id, &briefing)))
        }
        ["master"] => {
            process::detach()?;
            log::to_bounded_stderr();
            let blueprint = serde_json::from_reader(io::stdin().lock())?;
            let ready = |address: &_| Ok(writeln!(io::stdout(), "{}", serde_json::to_string(address)?)?);
            block_on(daemon::run_here(blueprint, &Home::from_env()?, ready))
        }
        ["yarn-master"] => {
            log::to_bounded_stderr();
            let credentials = Credentials::of_container()?;
            let blueprint = credentials.secrets.get(BLUEPRINT_ALIAS).context("the container has no blueprint")?;
            block_on(daemon::run_in_container(serde_json::from_slice(blueprint)?, &credentials))
        }
        _ => bail!("`internal` is only for the processes that Mitten starts itself"),
    }
}

fn briefing(credentials: &Credentials) -> Result<Briefing> {
    Ok(serde_json::from_slice(credentials.secrets.get(BRIEFING_ALIAS).context("the container has no briefing")?)?)
}

async fn work(id: &str, briefing: &Briefing) -> Result<()> {
    worker::run(WorkerId(id.parse()?), briefing).await.context("the worker has ended")
}
