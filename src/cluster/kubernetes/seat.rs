//! A master's first steps in its Pod, and its last.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::api::{self, Api};
use super::names::Names;
use super::secret::{self, Contents, Credentials};
use super::{objects, pod, reach, rights, standing};
use crate::cluster::{Blueprint, Found, Frontage, SUCCESSOR_PATIENCE, Seat, delegation, variable};
use crate::hadoop::resource_manager::RemoteFile;
use crate::model::Secret;
use crate::process;
use crate::retry::patiently;
use crate::settings::Settings;
use crate::staging::{self, Staging};
use crate::tls::KeyPair;

/// Kubernetes takes a moment to honour a binding that was made with the Pod.
const API_PATIENCE: Duration = Duration::from_secs(240);

pub(super) async fn take(blueprint: &mut Blueprint) -> Result<Seat> {
    let (api, names) = (Api::of_this_pod()?, Names::of(&blueprint.pool));
    let reading = async || tokio::try_join!(Contents::read(&api, &names), reach::service(&api, &names));
    let (contents, service) = match patiently(API_PATIENCE, reading).await {
        Err(error) if error.has_code(403) => return demand_rights(&api, &names).await.and(Err(error.into())),
        outcome => outcome?,
    };
    let (contents, service) = contents.zip(service).context("the pool's Secret or Service is missing")?;
    deployment(&api, &names).await?;
    if let Some(credentials) = contents.record::<Credentials>(secret::CREDENTIALS)? {
        credentials.put_into(blueprint);
    }
    blueprint.site.s3.take_own_variables();
    if let Some(keytab) = &blueprint.keytab {
        keytab.install()?;
    }
    delegation::keep_supplied(&blueprint.site, blueprint.keytab.is_some()).await;

    let (id, token, staging) =
        (names.application_id(&api.namespace), contents.text(secret::TOKEN), blueprint.site.open_staging()?);
    let is_successor = token.is_some();
    let patience = if is_successor { SUCCESSOR_PATIENCE } else { Duration::ZERO };
    let port = objects::port_of(&Settings::read(&blueprint.deployed.conf, blueprint.provider)?);
    if is_successor {
        blueprint.catch_up(&id).await?;
    } else {
        demand_rights(&api, &names).await?;
        check_sole_owner(&staging, blueprint).await?;
        staging.forget_changes(&blueprint.pool).await?;
    }
    let binary = bytes::Bytes::from(std::fs::read(process::THIS_PROGRAM)?);
    blueprint.binary = Some(patiently(patience, || staging.stage_binary(binary.clone(), false, || {})).await?);
    blueprint.token = token.map_or_else(Secret::generate, |token| Ok(token.into()))?;
    if blueprint.has_tls {
        let ip = service.parse::<SocketAddr>()?.ip().to_string();
        let name = format!("{}.{}.svc", names.object, api.namespace);
        let known = contents.record(secret::KEY_PAIR)?.or(blueprint.key_pair.take());
        blueprint.key_pair = Some(known.map_or_else(|| KeyPair::generate(&[&ip, &name, "127.0.0.1"]), Ok)?);
    }
    // Commands take the token for a sign that the master needs nothing more of them.
    let links = links(&staging, blueprint).await?;
    let key_pair = blueprint.key_pair.as_ref().map(staging::encode).transpose()?;
    let mut entries = vec![(secret::TOKEN, blueprint.token.expose().as_bytes())];
    entries.extend(links.iter().map(|(key, link)| (*key, link.as_bytes())));
    entries.extend(key_pair.as_deref().map(|pair| (secret::KEY_PAIR, pair)));
    patiently(API_PATIENCE, || secret::write(&api, &names, &entries)).await?;

    // A forwarded port arrives on the Pod's loopback.
    let (host, everywhere) = match variable(pod::ADDRESS_VARIABLE)?.parse()? {
        IpAddr::V4(ip) => (ip.to_string(), IpAddr::from(Ipv4Addr::UNSPECIFIED)),
        IpAddr::V6(ip) => (format!("[{ip}]"), Ipv6Addr::UNSPECIFIED.into()),
    };
    let frontage = Some(Frontage { listen: SocketAddr::new(everywhere, port), public: service });
    Ok(Seat { host, application_id: Some(id), is_successor, frontage, here: None })
}

/// The pool's Deployment, if this Pod is still meant to be its master. A kubelet may restart a master whose pool has
/// stopped, or whose node was given up for dead, and that one must not take the pool back.
pub(super) async fn deployment(api: &Api, names: &Names) -> Result<Value> {
    let own = variable(pod::NAME_VARIABLE)?;
    let reading = async || tokio::try_join!(api.get(api::DEPLOYMENT, &names.object), api.get(api::POD, &own));
    match patiently(API_PATIENCE, reading).await {
        Ok((Some(deployment), Some(pod))) if !standing::is_deleted(&deployment) && !standing::is_deleted(&pod) => {
            Ok(deployment)
        }
        Ok(_) => bail!("this Pod, or its pool, is being deleted"),
        Err(error) => demand_rights(api, names).await.and(Err(error.into())),
    }
}

/// The links from which workers and masters fetch their binaries, each with its key in the Secret.
pub(super) async fn links(staging: &Staging, blueprint: &Blueprint) -> Result<[(&'static str, String); 2]> {
    let own = blueprint.binary()?;
    let first = blueprint.first_binary.as_ref().unwrap_or(&own);
    Ok([(secret::LINK, link(staging, &own).await?), (secret::FIRST_LINK, link(staging, first).await?)])
}

/// The link is empty if staging cannot make links. Then only an image that has this build can run.
async fn link(staging: &Staging, binary: &RemoteFile) -> Result<String> {
    let url = staging.link_to_binary(staging::digest_of(binary)).await?;
    let as_text = |url: url::Url| match url.to_file_path() {
        Ok(path) if url.scheme() == "file" => format!("file://{}\n", path.display()),
        _ => format!("{url}\n"),
    };
    Ok(url.map(as_text).unwrap_or_default())
}

/// Without this, Kubernetes would start another master for a pool that has stopped.
pub(super) async fn leave(pool: &str) -> Result<()> {
    let (api, names) = (Api::of_this_pod()?, Names::of(pool));
    Ok(patiently(Duration::MAX, || api.delete(api::DEPLOYMENT, &names.object, false)).await?)
}

async fn demand_rights(api: &Api, names: &Names) -> Result<()> {
    rights::demand(api, "the master's service account", &rights::of_master(names)).await
}

/// Refuses a journal that another Deployment uses, since the two would take it from each other for ever.
async fn check_sole_owner(staging: &Staging, Blueprint { pool, site, .. }: &Blueprint) -> Result<()> {
    let Some(address) = staging.address(pool).await? else { return Ok(()) };
    let other = address.application_id.clone().unwrap_or_else(|| address.url.clone());
    ensure!(
        !reach::is_in_reach(&address).await || Found::at(address, None).await.is_err(),
        "the pool {pool} in {} is already running, as {other}: stop that, or choose another name",
        site.staging.url
    );
    Ok(())
}
