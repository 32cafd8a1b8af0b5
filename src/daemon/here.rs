//! A master on the machine where its pool was started, with the `local` or the `rest` provider.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{Daemon, delegation};
use crate::hadoop::login::kerberos::Keytab;
use crate::launch::{Blueprint, Bookmark, Home};
use crate::model::ProviderKind;
use crate::process;
use crate::provider::Provider;
use crate::provider::local::Local;
use crate::provider::rest::{Rest, Submitter};
use crate::staging::Address;

/// How long a master on this machine waits for the one before it to exit.
const HANDOVER: Duration = Duration::from_secs(6);

/// Runs until the pool stops. `ready` is called once it takes jobs.
pub(crate) async fn run_here(
    blueprint: Blueprint,
    home: &Home,
    ready: impl FnOnce(&Address) -> Result<()>,
) -> Result<()> {
    let pool = blueprint.pool.clone();
    let _turn = await_turn(&pool, home).await?;
    let folder = home.run_folder(&pool)?;
    blueprint.keytab.iter().try_for_each(Keytab::install)?;
    delegation::keep_supplied(&blueprint.site).await;

    let (daemon, provider) = match blueprint.provider {
        ProviderKind::Rest => with_rest(blueprint).await?,
        _ => with_local(blueprint, &folder).await?,
    };
    let (site, address) = (daemon.blueprint.site.clone(), daemon.address.clone());
    let hadoop_conf_dir = daemon.blueprint.deployed.sources.hadoop_conf_dir.clone();
    home.save_bookmark(&pool, &Bookmark { hadoop_conf_dir, site, address: address.clone() })?;
    let signalled = process::asked_to_end()?;
    ready(&address)?;
    let tidy = || {
        home.remove_bookmark(&pool, &address);
        drop(fs::remove_dir(&folder));
    };
    daemon.serve(provider, signalled, tidy).await
}

async fn with_local(blueprint: Blueprint, folder: &Path) -> Result<(Daemon, Box<dyn Provider>)> {
    let daemon = Daemon::start(blueprint, "127.0.0.1", None, Duration::ZERO).await?;
    #[cfg(feature = "bench")]
    if std::env::var_os(crate::provider::hollow::VARIABLE).is_some() {
        let provider = crate::provider::hollow::Hollow::start(daemon.wiring.clone())?;
        return Ok((daemon, Box::new(provider)));
    }
    let hosts = daemon.settings.startup.local_hosts.clone();
    let provider = Local::start(daemon.wiring.clone(), folder.to_owned(), hosts).await?;
    Ok((daemon, Box::new(provider)))
}

async fn with_rest(blueprint: Blueprint) -> Result<(Daemon, Box<dyn Provider>)> {
    let daemon = Daemon::start(blueprint, &nix::unistd::gethostname()?.to_string_lossy(), None, Duration::ZERO).await?;
    let Blueprint { pool, site, .. } = &daemon.blueprint;
    let submitter = Submitter {
        rest: site.resource_manager()?,
        name: site.application_name(pool),
        options: daemon.settings.startup.application.clone(),
        binary: daemon.binary()?,
        schedulers: site.schedulers(),
        wiring: daemon.wiring.clone(),
        kerberos: site.kerberos.clone().map(|issuers| (issuers, site.caller.clone())),
    };
    Ok((daemon, Box::new(Rest::start(submitter).await?)))
}

/// Lets a master that is stopping finish. One that hangs is shut out like any other.
async fn await_turn(pool: &str, home: &Home) -> Result<Arc<File>> {
    let lock = Arc::new(home.lock_file(&format!("{pool}.master"))?);
    let waiting = lock.clone();
    drop(timeout(HANDOVER, spawn_blocking(move || waiting.lock())).await);
    Ok(lock)
}
