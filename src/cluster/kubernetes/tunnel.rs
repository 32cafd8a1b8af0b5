//! A process in the background that forwards a port of this machine to a pool's master, whichever Pod that is.
//!
//! It outlives the command that started it, so that its URL serves scripts, JVMs and browsers. It ends with the pool.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use super::api::{self, Api};
use super::names::Names;
use super::standing::{self, Standing};
use super::{objects, standing_of_master};
use crate::cluster::Home;
use crate::process;
use crate::settings::Target;

pub(crate) const ROLE: &str = "kubernetes-tunnel";
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long a tunnel outlasts an API server that does not answer, or a login that has expired.
const PATIENCE: Duration = Duration::from_secs(600);

/// This file has the tunnel's port, and is locked for as long as the tunnel lives.
fn port_file(target: &Target, names: &Names, home: &Home) -> Result<PathBuf> {
    let place = hex::encode(&Sha256::digest(serde_json::to_vec(target)?)[..4]);
    Ok(home.folder("locks")?.join(format!("{}.{place}.tunnel", names.pool)))
}

pub(super) fn running(api: &Api, names: &Names, home: &Home) -> Result<Option<u16>> {
    let path = port_file(&api.target(), names, home)?;
    let is_held = File::open(&path).is_ok_and(|file| file.try_lock_shared().is_err());
    Ok(fs::read_to_string(path).ok().filter(|_| is_held).and_then(|port| port.parse().ok()))
}

pub(super) fn start(api: &Api, names: &Names, home: &Home) -> Result<u16> {
    let turn = home.lock_file(&format!("{}.tunnel-start", names.pool))?;
    turn.lock()?;
    if let Some(port) = running(api, names, home)? {
        return Ok(port);
    }
    let mut command = process::this_program(ROLE);
    command.args([&names.pool, &serde_json::to_string(&api.target())?]).env(Home::VARIABLE, home.root());
    let mut tunnel = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut line = String::new();
    BufReader::new(tunnel.stdout.take().context("it has no pipe")?).read_line(&mut line)?;
    line.trim().parse().map_err(|_| anyhow::anyhow!("no port could be forwarded: {}", line.trim()))
}

/// Runs the tunnel's process, which prints its port, or why it has none.
pub(crate) async fn run(pool: &str, target: &str) -> Result<()> {
    let (api, names, listener, _lock) = match open(pool, target).await {
        Ok(parts) => parts,
        Err(error) => return Ok(writeln!(io::stdout(), "{error:#}")?),
    };
    writeln!(io::stdout(), "{}", listener.local_addr()?.port())?;
    let (shared, mut seen_at) = (Arc::new((api.clone(), names.clone())), Instant::now());
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(forward(shared.clone(), stream))),
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    });
    while seen_at.elapsed() < PATIENCE {
        sleep(CHECK_INTERVAL).await;
        match objects::find(&api, api::SERVICE, &names).await {
            Ok(Some(_)) => seen_at = Instant::now(),
            Ok(None) => break,
            Err(_) => {}
        }
    }
    Ok(())
}

/// The tunnel takes the port of the last one if that is free, so that the URL stays the same.
async fn open(pool: &str, target: &str) -> Result<(Api, Names, TcpListener, File)> {
    let (target, names) = (serde_json::from_str(target)?, Names::of(pool));
    let (api, path) = (Api::connect(&target).await?, port_file(&target, &names, &Home::from_env()?)?);
    std::env::set_current_dir("/")?;
    let last = fs::read_to_string(&path).ok().and_then(|port| port.parse().ok()).unwrap_or(0);
    let listener = match TcpListener::bind(("127.0.0.1", last)).await {
        Err(_) => TcpListener::bind("127.0.0.1:0").await?,
        Ok(listener) => listener,
    };
    let mut file = File::create(path)?;
    write!(file, "{}", listener.local_addr()?.port())?;
    file.lock()?;
    Ok((api, names, listener, file))
}

/// After any failure the connection closes, as it would if the master were away.
async fn forward(shared: Arc<(Api, Names)>, mut stream: TcpStream) -> Result<()> {
    let (api, names) = &*shared;
    let (Standing::Running { .. }, pod) = standing_of_master(api, names).await? else { bail!("there is no master") };
    let port = standing::list(&pod["spec"]["containers"][0]["ports"]).find(|port| port["name"] == "mitten");
    let port = port.and_then(|port| port["containerPort"].as_u64()?.try_into().ok()).context("it has no port")?;
    let mut forwarder = api.call(api.pods().portforward(standing::name_of(&pod), &[port])).await?;
    let (mut remote, failure) = forwarder.take_stream(port).zip(forwarder.take_error(port)).context("no stream")?;
    stream.set_nodelay(true)?;
    let ((mut from_here, mut to_here), (mut from_there, mut to_there)) =
        (stream.split(), tokio::io::split(&mut remote));
    // A forwarded port cannot be closed by half, so the end of either direction ends both.
    tokio::select! {
        biased;
        _ = tokio::io::copy(&mut from_there, &mut to_here) => {}
        _ = tokio::io::copy(&mut from_here, &mut to_there) => {}
        Some(_) = failure => {}
    }
    forwarder.abort();
    Ok(())
}
