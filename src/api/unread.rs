//! What becomes of a request's body if its route answers without reading it, as every refusal does.
//!
//! The HTTP library would close the connection after a reply that does not say so, and the client's next request on it
//! would fail.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, Incoming, SizeHint};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::extract::SMALL_BYTES;
use super::peers::Peer;

/// How long a reply is held back for a body that nobody needs.
const PATIENCE: Duration = Duration::from_secs(1);

/// A body that hands its rest over when it is dropped before its end.
pub(super) struct Returning(Option<(Incoming, oneshot::Sender<Incoming>)>);

pub(super) struct Unread(oneshot::Receiver<Incoming>);

pub(super) fn watch(body: Incoming) -> (Returning, Unread) {
    let (sender, receiver) = oneshot::channel();
    (Returning((!body.is_end_stream()).then_some((body, sender))), Unread(receiver))
}

impl Unread {
    /// Reads and drops what is left of the body, if that is short. Returns whether the connection can take another
    /// request.
    pub(super) async fn skip(mut self, peer: &Peer) -> bool {
        let Ok(rest) = self.0.try_recv() else { return true };
        let _awaited = peer.awaited();
        rest.size_hint().lower() <= SMALL_BYTES as u64
            && matches!(timeout(PATIENCE, axum::body::to_bytes(Body::new(rest), SMALL_BYTES)).await, Ok(Ok(_)))
    }
}

impl HttpBody for Returning {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Some((body, _)) = &mut self.0 else { return Poll::Ready(None) };
        let frame = Pin::new(body).poll_frame(cx);
        if matches!(frame, Poll::Ready(None)) {
            self.0 = None;
        }
        frame
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

impl Drop for Returning {
    fn drop(&mut self) {
        if let Some((rest, sender)) = self.0.take() {
            drop(sender.send(rest));
        }
    }
}
