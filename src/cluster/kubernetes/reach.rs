//! From a pool's name to its master, by the API server alone: through its Service, or else through a tunnel.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::select_all;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::api::{self, Api};
use super::names::Names;
use super::rights::{self, Right};
use super::secret::{self, Contents};
use super::standing::Standing;
use super::{objects, standing_of_master, tunnel};
use crate::client::{Client, ClientError};
use crate::cluster::{Found, Home, Site};
use crate::model::{Address, PoolView};
use crate::staging;
use crate::tls::KeyPair;

const DIAL_TIMEOUT: Duration = Duration::from_millis(300);
const MAX_DIALS: u32 = 8;
/// A Service may take a second to lead to a Pod that has just started.
const ROUTING_TIME: Duration = Duration::from_millis(1500);

/// The `host:port` of the pool's Service. It is an IP address, so that no DNS is needed.
pub(super) async fn service(api: &Api, names: &Names) -> Result<Option<String>, api::ApiError> {
    Ok(objects::find(api, api::SERVICE, names).await?.and_then(|service| {
        let (ip, port) = (service["spec"]["clusterIP"].as_str()?, service["spec"]["ports"][0]["port"].as_u64()?);
        Some(std::net::SocketAddr::new(ip.parse().ok()?, port.try_into().ok()?).to_string())
    }))
}

/// `None` if there is no such pool, or it has had no master yet.
pub(super) async fn address(api: &Api, names: &Names) -> Result<Option<Address>> {
    let (Some(service), Some(contents)) = tokio::try_join!(service(api, names), Contents::read(api, names))? else {
        return Ok(None);
    };
    let certificates = contents.record::<KeyPair>(secret::KEY_PAIR)?.map(|pair| pair.certificates);
    let url = format!("{}://{service}", if certificates.is_some() { "https" } else { "http" });
    let application_id = Some(names.application_id(&api.namespace));
    Ok(contents.text(secret::TOKEN).map(|token| Address { url, token: token.into(), application_id, certificates }))
}

/// Where the pool was started with its staging folder. A user who may not read that has only their own settings.
pub(super) async fn site(api: &Api, names: &Names) -> Result<Option<Site>> {
    #[derive(serde::Deserialize)]
    struct Part {
        site: Site,
    }
    let map = objects::unless_forbidden(objects::find(api, api::CONFIG_MAP, names).await)?;
    let text = map.as_ref().and_then(|map| map["data"][objects::BLUEPRINT].as_str());
    Ok(text
        .map(|text| staging::decode::<Part>(text.as_bytes()))
        .transpose()
        .map_err(anyhow::Error::msg)?
        .map(|it| it.site))
}

/// Whether a Mitten answers there. Outside the cluster, a Service's address may be some other machine's, so it is not
/// shown the token.
pub(super) async fn is_in_reach(address: &Address) -> bool {
    let place = address.url.split_once("://").map_or("", |(_, place)| place);
    if !matches!(timeout(DIAL_TIMEOUT, TcpStream::connect(place)).await, Ok(Ok(_))) {
        return false;
    }
    let stranger = Address { token: String::from("none").into(), ..address.clone() };
    matches!(Found::at(stranger, None).await, Err(ClientError::Refused(problem)) if problem.status == 401)
}

/// For a moment, a Service sends connections to a Pod that has gone, and those are never answered. So further ones are
/// tried while the first waits, and the first outcome counts.
pub(in crate::cluster) async fn ask_through_service(client: &Client) -> Result<PoolView, ClientError> {
    let ask = async |earlier| {
        if earlier > 0 {
            sleep(DIAL_TIMEOUT * earlier).await;
        }
        client.pool().await
    };
    select_all((0..MAX_DIALS).map(|earlier| Box::pin(ask(earlier)))).await.0
}

pub(super) async fn connect(api: &Api, names: &Names, home: &Home, address: Address) -> Result<Found, ClientError> {
    let url = way_in(api, names, home, &address).await;
    let url =
        url.map_err(|error| ClientError::Unreachable { url: address.url.clone(), cause: format!("{error:#}") })?;
    Found::at(Address { url, ..address }, None).await
}

async fn way_in(api: &Api, names: &Names, home: &Home, address: &Address) -> Result<String> {
    let scheme = address.url.split_once("://").map_or("http", |(scheme, _)| scheme);
    let through = |port| format!("{scheme}://127.0.0.1:{port}");
    if address.url.starts_with(&through(String::new())) || is_in_reach(address).await {
        return Ok(address.url.clone());
    }
    if let Some(port) = tunnel::running(api, names, home)? {
        return Ok(through(port.to_string()));
    }
    anyhow::ensure!(
        matches!(standing_of_master(api, names).await?.0, Standing::Running { .. }),
        "its Pod is not running"
    );
    let started = Instant::now();
    while started.elapsed() < ROUTING_TIME {
        if is_in_reach(address).await {
            return Ok(address.url.clone());
        }
        sleep(Duration::from_millis(50)).await;
    }
    rights::demand(api, "a user who cannot reach the pool's Service", &[Right::to_connect("portforward")]).await?;
    Ok(through(tunnel::start(api, names, home)?.to_string()))
}
