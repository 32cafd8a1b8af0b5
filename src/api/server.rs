//! The master's one port, which takes both HTTP clients and workers.

use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::master::{Handle, Phase};
use crate::wire::handshake;

/// For a request's head, and so also for a connection that sits idle.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);
/// For replies under way when the pool stops.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns once the master has stopped and the last replies are out.
pub(crate) async fn serve(listener: TcpListener, master: Handle) {
    let (router, connections, closing) = (super::router(master.clone()), TaskTracker::new(), CancellationToken::new());
    let accepting = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    drop(connections.spawn(connection(stream, master.clone(), router.clone(), closing.clone())))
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

async fn connection(stream: TcpStream, master: Handle, router: Router, closing: CancellationToken) {
    let mut first = [0];
    let Some(Ok(Ok(1))) = closing.run_until_cancelled(timeout(SILENCE_TIMEOUT, stream.peek(&mut first))).await else {
        return;
    };
    drop(stream.set_nodelay(true));
    if first == [handshake::FIRST_BYTE] {
        return master.serve_worker(stream).await;
    }
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(SILENCE_TIMEOUT);
    let mut http = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    if closing.run_until_cancelled(http.as_mut()).await.is_none() {
        http.as_mut().graceful_shutdown();
        drop(http.await);
    }
}
