//! An address that stays, and leads to the pool's master of the moment.
//!
//! It finds the master as the pool's owner, but sends each request on with its caller's own token. It keeps nothing
//! beyond the requests that are under way.

mod logs;
mod masters;
mod payload;
mod relay;

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use self::masters::Masters;
use self::relay::Relay;
use crate::cluster::Pools;
use crate::model::{GATEWAY_HEADER, Problem};
use crate::{process, tls};

/// How long a client may be silent in a request's head or body, or leave a reply untaken. It is the same as at the
/// master.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_CLIENTS: u64 = 10_000;

pub(crate) struct Setup<'a> {
    pub(crate) pools: &'a Pools,
    pub(crate) pool: &'a str,
    /// How long a request is held while there is no master.
    pub(crate) patience: Duration,
    pub(crate) tls: Option<tls::Server>,
    /// Makes a certificate, for a gateway that was given none and finds that the pool has TLS.
    pub(crate) own_tls: &'a dyn Fn() -> Result<tls::Server>,
}

struct Gateway {
    masters: Masters,
    patience: Duration,
    /// Once this is set, the gateway refuses plain HTTP.
    tls: OnceLock<tls::Server>,
}

/// Ends only with an error. `ready` is told whether it serves TLS, once it has first looked for the master.
pub(crate) async fn serve(
    listener: TcpListener,
    setup: Setup<'_>,
    ready: impl FnOnce(bool) -> Result<()>,
) -> Result<()> {
    let Setup { pools, pool, patience, tls, own_tls } = setup;
    let tls = tls.map(OnceLock::from).unwrap_or_default();
    let (gateway, mut ready) = (Arc::new(Gateway { masters: Masters::default(), patience, tls }), Some(ready));
    tokio::spawn(accept(listener, gateway.clone()));
    let on_look = |has_tls: bool| {
        if has_tls && gateway.tls.get().is_none() {
            drop(gateway.tls.set(own_tls()?));
        }
        ready.take().map_or(Ok(()), |ready| ready(gateway.tls.get().is_some()))
    };
    gateway.masters.follow(pools, pool, on_look).await
}

async fn accept(listener: TcpListener, gateway: Arc<Gateway>) {
    process::raise_open_files();
    // Each client may need a connection to the master too.
    let most = getrlimit(Resource::RLIMIT_NOFILE).map_or(MAX_CLIENTS, |(soft, _)| MAX_CLIENTS.min(soft * 2 / 5));
    let seats = Arc::new(Semaphore::new(most as usize));
    while let Ok(seat) = seats.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let gateway = gateway.clone();
        tokio::spawn(async move { drop((gateway.attend(stream).await, seat)) });
    }
}

impl Gateway {
    async fn attend(self: &Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let (stream, is_secure) = timeout(SILENCE_TIMEOUT, self.greet(stream)).await??;
        let service = service_fn(|request: Request<_>| async move {
            let mut response = self.answer(request.map(Body::new), is_secure).await;
            response.headers_mut().insert(GATEWAY_HEADER, HeaderValue::from_static("true"));
            Ok::<_, Infallible>(response)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(SILENCE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        builder.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }

    /// Returns the stream, and whether it has TLS.
    async fn greet(&self, stream: TcpStream) -> io::Result<(tls::Stream, bool)> {
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream);
        socket.set_tcp_user_timeout(Some(SILENCE_TIMEOUT))?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(SILENCE_TIMEOUT / 2))?;
        let mut first = [0];
        if stream.peek(&mut first).await? == 0 || first != [tls::FIRST_BYTE] {
            return Ok((Box::new(stream), false));
        }
        if self.tls.get().is_none() {
            drop(self.masters.current(Instant::now() + self.patience).await);
        }
        let (stream, _) = self.tls.get().ok_or(io::ErrorKind::Unsupported)?.accept(stream).await?;
        Ok((stream, true))
    }

    async fn answer(self: &Arc<Self>, request: Request<Body>, is_secure: bool) -> Response {
        if request.uri().path() == "/healthz" {
            return "ok\n".into_response();
        }
        let relaying = async { Relay::new(self.clone(), request, is_secure).await?.run().await };
        relaying.await.unwrap_or_else(IntoResponse::into_response)
    }
}

/// An error of the gateway's own.
struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status, detail) = self;
        let advice = (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "1")]);
        (status, advice, [(header::CONTENT_TYPE, Problem::CONTENT_TYPE)], axum::Json(Problem::new(status, detail)))
            .into_response()
    }
}
