//! A connection's socket and replies, which tell [`Peer`] what they cost.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::peers::{Charge, Peer};
use crate::tls;

/// The most that the HTTP library holds of a connection's input, and so the largest head of a request. It also takes
/// a reply in slices of this size, so that the rest stays where it is counted.
pub(super) const BUFFER_BYTES: usize = 32 << 10;

/// A socket whose peer counts as awaited for as long as it takes no more bytes.
pub(super) struct Socket {
    stream: tls::Stream,
    peer: Peer,
    blocked: Option<Charge>,
}

pub(super) struct Reply {
    body: Body,
    peer: Peer,
    /// What is left to send of a large piece of the body.
    rest: Bytes,
    held: Option<Charge>,
    _served: Charge,
}

impl Socket {
    pub(super) fn new(stream: tls::Stream, peer: Peer) -> Self {
        Self { stream, peer, blocked: None }
    }

    fn noting<T>(&mut self, write: impl FnOnce(Pin<&mut tls::Stream>) -> Poll<T>) -> Poll<T> {
        let outcome = write(Pin::new(&mut self.stream));
        if outcome.is_ready() {
            self.blocked = None;
        } else if self.blocked.is_none() {
            self.blocked = Some(self.peer.awaited());
        }
        outcome
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.noting(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.noting(|stream| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.noting(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.noting(|stream| stream.poll_shutdown(cx))
    }
}

impl Reply {
    /// The request counts as `served` until the reply's last byte has been taken.
    pub(super) fn new(body: Body, peer: Peer, served: Charge) -> Self {
        Self { body, peer, rest: Bytes::new(), held: None, _served: served }
    }
}

impl HttpBody for Reply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.rest.is_empty() {
            (self.rest, self.held) = (Bytes::new(), None);
            match ready!(Pin::new(&mut self.body).poll_frame(cx)?).map(Frame::into_data) {
                Some(Ok(piece)) => self.rest = piece,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
            self.held = (self.rest.len() > BUFFER_BYTES).then(|| self.peer.hold(self.rest.len()));
        }
        let length = self.rest.len().min(BUFFER_BYTES);
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::default, |bytes| SizeHint::with_exact(bytes + self.rest.len() as u64))
    }
}
