//! The master's one port, which takes both HTTP clients and workers.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Method, Request, Response, header};
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::metered::{BUFFER_BYTES, Reply, Socket};
use super::peers::{Peer, Peers};
use super::{SILENCE_TIMEOUT, STOP_PATH, unread};
use crate::master::Handle;
use crate::tls;
use crate::wire::handshake;

/// How long the replies that are under way may take when the pool stops.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);
/// Before an upgrade, replies close their connections for this long, so that no client that is busy has one closed under
/// it. Requests that are under way then get as long again to end by themselves.
const NOTICE: Duration = Duration::from_secs(1);
const MAX_CLIENTS: u64 = 10_000;
/// Silent peers are looked for this often. One that owes a body has this much longer, in which it is told so.
const SWEEP: Duration = Duration::from_secs(2);

struct Server {
    master: Handle,
    routes: Router,
    /// The server's side of TLS, and the routes for a client that does not use TLS.
    tls: Option<(tls::Server, Router)>,
    stopped: CancellationToken,
    connections: TaskTracker,
}

/// Returns once the master has stopped or is leaving, and the last replies are out.
pub(crate) async fn serve(listener: TcpListener, tls: Option<tls::Server>, master: Handle, master_bytes: usize) {
    // Clients get about half of the descriptors, so that workers and output never lack one.
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(MAX_CLIENTS, |(soft, _)| MAX_CLIENTS.min(soft / 2));
    let peers = Peers::new(limit as usize, master_bytes / 8);
    let server = Arc::new(Server {
        tls: tls.map(|tls| (tls, super::router_without_tls(master.clone()))),
        routes: super::router(master.clone()),
        stopped: CancellationToken::new(),
        connections: TaskTracker::new(),
        master,
    });
    let connections = &server.connections;
    let accepting = async {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // The process is most likely out of descriptors, until some connection ends.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            peers.make_room().await;
            let (server, (peer, closing)) = (server.clone(), peers.add());
            connections.spawn(async move {
                closing.run_until_cancelled(server.attend(stream, &peer)).await;
                peer.leave();
            });
        }
    };
    let sweeping = async {
        loop {
            sleep(SWEEP).await;
            peers.close_all_awaited_for(SILENCE_TIMEOUT + SWEEP);
            peers.close_those_whose_token_has_expired();
        }
    };
    let leaving = async {
        server.master.leaving().await;
        sleep(NOTICE).await;
    };
    tokio::select! {
        _ = server.master.stopped() => {}
        () = leaving => return see_clients_out(&server.master, &peers).await,
        () = accepting => {}
        () = sweeping => {}
    }
    drop(listener);
    server.stopped.cancel();
    connections.close();
    drop(timeout(FAREWELL_TIMEOUT, connections.wait()).await);
}

/// New clients wait in the listener's queue meanwhile, and the next build takes them from there.
async fn see_clients_out(master: &Handle, peers: &Peers) {
    let all_gone = async || {
        while !peers.is_empty() {
            sleep(Duration::from_millis(2)).await;
        }
    };
    peers.close_all_awaited_for(NOTICE);
    if timeout(NOTICE, all_gone()).await.is_err() && master.cut_waits_short().await.is_ok() {
        peers.close_all_awaited_for(NOTICE);
        drop(timeout(FAREWELL_TIMEOUT, all_gone()).await);
    }
}

impl Server {
    async fn attend(&self, stream: TcpStream, peer: &Peer) {
        let Some(Ok((stream, routes))) = self.stopped.run_until_cancelled(self.greet(stream)).await else { return };
        let Some(routes) = routes else {
            // A worker is no peer that may be evicted, and its own task is a fraction of the size of this one.
            if let Some(link) = self.master.greet_worker(stream).await {
                self.connections.spawn(link);
            }
            return;
        };
        let routes = TowerToHyperService::new(routes.clone());
        let service = service_fn(|request| answer(request, &routes, peer, &self.master));
        let socket = TokioIo::new(Socket::new(stream, peer.clone()));
        let mut http =
            std::pin::pin!(http1::Builder::new().max_buf_size(BUFFER_BYTES).serve_connection(socket, service));
        if self.stopped.run_until_cancelled(http.as_mut()).await.is_none() {
            http.as_mut().graceful_shutdown();
            drop(http.await);
        }
    }

    /// Returns the routes that the peer gets, or `None` for a worker.
    async fn greet(&self, stream: TcpStream) -> io::Result<(tls::Stream, Option<&Router>)> {
        let mut first = [0];
        if stream.peek(&mut first).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        stream.set_nodelay(true)?;
        let (stream, is_worker) = match &self.tls {
            Some((tls, _)) if first == [tls::FIRST_BYTE] => tls.accept(stream).await?,
            Some((_, in_the_clear)) => return Ok((Box::new(stream), Some(in_the_clear))),
            None => (Box::new(stream) as tls::Stream, first == [handshake::FIRST_BYTE]),
        };
        Ok((stream, (!is_worker).then_some(&self.routes)))
    }
}

/// A kill or a stop is taken even past the limit.
async fn answer(
    mut request: Request<Incoming>,
    routes: &TowerToHyperService<Router>,
    peer: &Peer,
    master: &Handle,
) -> Result<Response<Reply>, Infallible> {
    let is_urgent = request.method() == Method::DELETE || request.uri().path() == STOP_PATH;
    let (admission, served) = (peer.check_limit(), peer.served());
    request.extensions_mut().insert(peer.clone());
    let (head, body) = request.into_parts();
    let (body, unread) = unread::watch(body);
    let (mut response, is_kept) = match admission {
        Err(problem) if !is_urgent => (problem.into_response(), false),
        _ => (routes.call(Request::from_parts(head, body)).await?, unread.skip(peer).await),
    };
    if !is_kept || master.is_leaving() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response.map(|body| Reply::new(body, peer.clone(), served)))
}
