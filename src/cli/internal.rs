//! The processes that Mitten starts for itself, by their role.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};

use super::block_on;
use super::java::Recipe;
#[cfg(feature = "kubernetes")]
use crate::cluster::kubernetes::{init, tunnel};
use crate::cluster::{self, Cluster};
use crate::model::{ProviderKind, WorkerId};
use crate::task::runner;
use crate::{daemon, log, process, worker};

// Its large frame stays off the stack of every command.
#[inline(never)]
pub(super) fn run() -> Result<i32> {
    // Started through /proc, the process would be called "exe".
    nix::sys::prctl::set_name(c"mitten")?;
    let arguments: Vec<_> =
        std::env::args_os().skip(2).map(|argument| argument.to_string_lossy().into_owned()).collect();
    // Every role but the master on this machine may be running in a container.
    if arguments != ["master"] && arguments.first().is_none_or(|role| role != "jars") {
        process::limit_virtual_memory();
    }
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["slot"] => worker::slot::run()?,
        ["runner", errand, folder] => runner::main(errand, folder.as_ref())?,
        ["sweep", code] => {
            process::kill_orphans_of(&std::env::current_dir()?);
            return Ok(code.parse()?);
        }
        ["is-build", wanted] => ensure!(wanted == "any" || wanted == process::build()?, "this is another build"),
        #[cfg(feature = "kubernetes")]
        ["init", role, ref rest @ ..] => return init::run(role, rest),
        #[cfg(feature = "kubernetes")]
        [tunnel::ROLE, pool, target] => {
            process::detach()?;
            block_on(tunnel::run(pool, target))?;
        }
        // `scripts/package` uses this to build the tarball's jars.
        ["jars", "yarn", class_path, folder] => Recipe::for_yarn().build(class_path, folder.as_ref())?,
        [daemon::REHEARSAL] => daemon::rehearse()?,
        [daemon::TAKEOVER, descriptor] => block_on(daemon::take_over(descriptor.parse()?))?,
        ["master"] => {
            process::detach()?;
            log::to_bounded_stderr();
            // The address goes out in one write, since the reader closes the pipe as soon as it has the last brace.
            let ready = |address: &_| Ok(io::stdout().write_all((serde_json::to_string(address)? + "\n").as_bytes())?);
            block_on(daemon::run(cluster::of(ProviderKind::Local).blueprint()?, ready))?;
        }
        [role] => {
            log::to_bounded_stderr();
            block_on(daemon::run(cluster_in(role, "master")?.blueprint()?, |_| Ok(())))?;
        }
        [role, id, ref rest @ ..] => {
            let cluster = cluster_in(role, "worker")?;
            let (id, briefing) = (WorkerId(id.parse()?), cluster.briefing()?);
            let work = Box::pin(async { worker::run(id, &briefing).await.context("the worker has ended") });
            block_on(cluster.attend(rest, &briefing, work))?;
        }
        [] => bail!(NOT_FOR_USERS),
    }
    Ok(0)
}

const NOT_FOR_USERS: &str = "`internal` is only for the processes that Mitten starts itself";

/// Finds the cluster that a role such as `yarn-worker` names.
fn cluster_in(role: &str, part: &str) -> Result<&'static dyn Cluster> {
    cluster::KINDS.into_iter().find(|kind| role == format!("{kind}-{part}")).map(cluster::of).context(NOT_FOR_USERS)
}
