//! The processes that Mitten starts for itself, by their role.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};

use super::block_on;
use crate::hadoop::credentials::Credentials;
use crate::launch::Home;
use crate::model::WorkerId;
use crate::wire::handshake;
use crate::{daemon, worker};

pub(super) fn run() -> Result<()> {
    // Started through /proc, the process would be called "exe".
    nix::sys::prctl::set_name(c"mitten")?;
    let arguments: Vec<_> =
        std::env::args_os().skip(2).map(|argument| argument.to_string_lossy().into_owned()).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["slot"] => Ok(worker::slot::run()?),
        ["local-worker", master, id] => run_worker(master, id, io::read_to_string(io::stdin())?),
        ["yarn-worker", master, id] => {
            let key = Credentials::of_container()?
                .secrets
                .remove(handshake::KEY_ALIAS)
                .context("the container has no worker key")?;
            run_worker(master, id, String::from_utf8(key)?)
        }
        ["local-master"] => {
            nix::unistd::setsid()?;
            log_to_stderr();
            let blueprint = serde_json::from_reader(io::stdin().lock())?;
            let ready = |address: &_| Ok(writeln!(io::stdout(), "{}", serde_json::to_string(address)?)?);
            block_on(daemon::run_local(blueprint, &Home::from_env()?, ready))
        }
        ["yarn-master"] => {
            log_to_stderr();
            block_on(daemon::run_on_yarn())
        }
        _ => bail!("`internal` is only for the processes that Mitten starts itself"),
    }
}

pub(super) fn log_to_stderr() {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
}

fn run_worker(master: &str, id: &str, key: String) -> Result<()> {
    let id = WorkerId(id.parse()?);
    block_on(async {
        worker::run(master, id, &key.into()).await.with_context(|| format!("cannot work for the master at {master}"))
    })
}
