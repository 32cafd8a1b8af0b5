//! The processes that Mitten starts for itself, by their role.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};

use super::block_on;
use crate::hadoop::allocator::Allocator;
use crate::hadoop::credentials::Credentials;
use crate::launch::Home;
use crate::model::WorkerId;
use crate::wire::handshake;
use crate::{daemon, process, worker};

pub(super) fn run() -> Result<()> {
    // Started through /proc, the process would be called "exe".
    nix::sys::prctl::set_name(c"mitten")?;
    let arguments: Vec<_> =
        std::env::args_os().skip(2).map(|argument| argument.to_string_lossy().into_owned()).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["slot"] => Ok(worker::slot::run()?),
        ["local-worker", master, id] => block_on(work(master, id, io::read_to_string(io::stdin())?)),
        ["yarn-worker", master, id] => block_on(work(master, id, worker_key(&Credentials::of_container()?)?)),
        ["rest-worker", master, id, schedulers] => {
            let credentials = Credentials::of_container()?;
            let allocator = Allocator::new(schedulers.split(',').map(String::from).collect(), &credentials)?;
            block_on(worker::attend(allocator, std::env::var("NM_HOST")?, work(master, id, worker_key(&credentials)?)))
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

fn worker_key(credentials: &Credentials) -> Result<String> {
    Ok(String::from_utf8(
        credentials.secrets.get(handshake::KEY_ALIAS).context("the container has no worker key")?.clone(),
    )?)
}

async fn work(master: &str, id: &str, key: String) -> Result<()> {
    worker::run(master, WorkerId(id.parse()?), &key.into())
        .await
        .with_context(|| format!("cannot work for the master at {master}"))
}
