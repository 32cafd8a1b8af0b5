//! `mitten gateway`.

use std::net::SocketAddr;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use tokio::net::TcpListener;

use super::connect::Context;
use super::print;
use crate::cluster::Home;
use crate::gateway::{self, Setup};
use crate::{log, process, settings, staging, tls};

pub(super) async fn run(context: &Context, listen: &str) -> Result<()> {
    let given = settings::way_in(&context.pools.sources.load()?.0)?.2.read_key_pair()?;
    let (host, port) = listen.rsplit_once(':').unwrap_or_default();
    let port: u16 = port
        .parse()
        .ok()
        .with_context(|| format!("--listen takes HOST:PORT, such as 0.0.0.0:8700, and not {listen:?}"))?;
    ensure!(!host.is_empty(), "--listen needs a host: 0.0.0.0:{port} is every address of this machine");
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let bound = listener.local_addr()?;
    let host = if bound.ip().is_unspecified() {
        nix::unistd::gethostname()?.to_string_lossy().into_owned()
    } else {
        host.into()
    };
    let setup = Setup {
        pools: &context.pools,
        pool: &context.pool,
        patience: context.settings_or_defaults().master_timeout,
        tls: given.map(tls::Server::new).transpose()?,
        own_tls: &|| own_tls(&context.pools.home, &host, bound),
    };
    let ready = |has_tls| {
        let url = format!("{}://{host}:{}", if has_tls { "https" } else { "http" }, bound.port());
        let line = format!("the gateway to the pool {} is at {url}", context.pool);
        print::line(if context.json { json!({"name": context.pool, "url": url}).to_string() } else { line })
    };
    log::to_stderr();
    tokio::select! {
        outcome = gateway::serve(listener, setup, ready) => outcome,
        () = process::asked_to_end()? => Ok(()),
    }
}

/// The gateway's key is kept, so that users can go on trusting its certificate after a restart.
fn own_tls(home: &Home, host: &str, bound: SocketAddr) -> Result<tls::Server> {
    let (turn, folder) = (home.lock_file("gateways")?, home.folder("gateways")?);
    turn.lock()?;
    let [key, certificate] = ["json", "pem"].map(|extension| folder.join(format!("{host}.{extension}")));
    if !key.exists() {
        let loopback = ["localhost", "127.0.0.1"].into_iter().filter(|_| bound.ip().is_unspecified());
        let pair = tls::KeyPair::generate(&Vec::from_iter(loopback.chain([host.trim_matches(['[', ']'])])))?;
        staging::write_private(&key, &staging::encode(&pair)?)?;
    }
    let pair = staging::decode(&std::fs::read(&key)?).map_err(anyhow::Error::msg);
    let pair: tls::KeyPair = pair.with_context(|| key.display().to_string())?;
    staging::write_private(&certificate, pair.certificates.as_bytes())?;
    print::note(&format!("the pool has TLS, so give users {} for MITTEN_CERTIFICATE", certificate.display()));
    Ok(tls::Server::new(pair)?)
}
