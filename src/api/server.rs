//! The master's one port, which takes both HTTP clients and workers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::SILENCE_TIMEOUT;
use super::problem::ApiError;
use crate::master::{Handle, Phase};
use crate::tls;
use crate::wire::handshake;

/// For replies under way when the pool stops.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CLIENTS: u64 = 10_000;

/// A route for each client up to the limit, and a refusal for those beyond it.
struct Routes {
    usual: Router,
    seats: Semaphore,
    refusing: Router,
    /// With the routes of a client that does not use it.
    tls: Option<(tls::Server, Router)>,
}

impl Routes {
    /// Clients get half of the descriptors at most, so that workers and output never lack one.
    fn new(master: Handle, tls: Option<tls::Server>) -> Self {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(MAX_CLIENTS, |(soft, _)| MAX_CLIENTS.min(soft / 2));
        let refuse = async move || {
            let problem = ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("the master has its limit of {limit} connections"),
            );
            ([(header::CONNECTION, "close")], problem)
        };
        Self {
            tls: tls.map(|tls| (tls, super::router_without_tls(master.clone()))),
            usual: super::router(master),
            seats: Semaphore::new(limit as usize),
            refusing: Router::new().fallback(refuse),
        }
    }
}

/// Returns once the master has stopped and the last replies are out.
pub(crate) async fn serve(listener: TcpListener, tls: Option<tls::Server>, master: Handle) {
    let (routes, connections, closing) =
        (Arc::new(Routes::new(master.clone(), tls)), TaskTracker::new(), CancellationToken::new());
    let accepting = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    drop(connections.spawn(connection(stream, master.clone(), routes.clone(), closing.clone())))
                }
                // Most likely out of descriptors, until some connection ends.
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    };
    tokio::select! {
        _ = master.reached(Phase::Stopped) => {}
        () = accepting => {}
    }
    drop(listener);
    closing.cancel();
    connections.close();
    drop(timeout(FAREWELL_TIMEOUT, connections.wait()).await);
}

/// Returns the routes that it gets, or `None` for a worker.
async fn greet(stream: TcpStream, routes: &Routes) -> io::Result<(tls::Stream, Option<&Router>)> {
    let mut first = [0];
    if stream.peek(&mut first).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    stream.set_nodelay(true)?;
    let (stream, is_worker) = match &routes.tls {
        Some((tls, _)) if first == [tls::FIRST_BYTE] => tls.accept(stream).await?,
        Some((_, in_the_clear)) => return Ok((Box::new(stream), Some(in_the_clear))),
        None => (Box::new(stream) as tls::Stream, first == [handshake::FIRST_BYTE]),
    };
    Ok((stream, (!is_worker).then_some(&routes.usual)))
}

async fn connection(stream: TcpStream, master: Handle, routes: Arc<Routes>, closing: CancellationToken) {
    let greeting = closing.run_until_cancelled(timeout(SILENCE_TIMEOUT, greet(stream, &routes))).await;
    let Some(Ok(Ok((stream, router)))) = greeting else { return };
    let Some(router) = router else { return master.serve_worker(stream).await };
    let seat = routes.seats.try_acquire();
    let router = if seat.is_ok() { router } else { &routes.refusing }.clone();
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(SILENCE_TIMEOUT);
    let mut http = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    if closing.run_until_cancelled(http.as_mut()).await.is_none() {
        http.as_mut().graceful_shutdown();
        drop(http.await);
    }
}
