//! Replies that are passed on as they come. A log that breaks off goes on from the next master, at the very next byte.

use std::io;
use std::time::Instant;

use axum::body::{Body, Bytes};
use futures_util::stream::try_unfold;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::relay::{LONG_WELL, Relay, Reply};
use crate::model::ATTEMPT_HEADER;
use crate::retry::poll_pause;

struct Stream {
    response: reqwest::Response,
    lost: CancellationToken,
    /// The request, if it is for a log and so can be resumed. Any other stream that breaks off does so for its caller
    /// too.
    log: Option<Relay>,
    sent: u64,
    opened_at: Instant,
    /// Since when every try to resume the stream has broken off.
    stuck_since: Option<Instant>,
}

pub(super) fn follow(response: reqwest::Response, lost: CancellationToken, log: Option<Relay>) -> Body {
    let next = async |mut stream: Stream| io::Result::Ok(stream.next().await?.map(|chunk| (chunk, stream)));
    Body::from_stream(try_unfold(
        Stream { response, lost, log, sent: 0, opened_at: Instant::now(), stuck_since: None },
        next,
    ))
}

impl Stream {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        loop {
            if let Some(Ok(chunk)) = self.lost.run_until_cancelled(self.response.chunk()).await {
                self.sent += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
                self.stuck_since = None;
                return Ok(chunk);
            }
            let log = self.log.as_mut().ok_or(io::ErrorKind::ConnectionAborted)?;
            if self.sent > 0 {
                let first = log.parameter("offset").and_then(|offset| offset.parse().ok()).unwrap_or(0);
                // A task that had not started when it was asked for has since had its first attempt.
                let attempt =
                    self.response.headers().get(ATTEMPT_HEADER).and_then(|it| it.to_str().ok()).unwrap_or("1");
                log.changes =
                    vec![("offset", self.sent.saturating_add(first).to_string()), ("attempt", attempt.into())];
            }
            // A log that the master itself cannot read breaks off again and again.
            let since = self.stuck_since.filter(|_| self.opened_at.elapsed() < LONG_WELL).unwrap_or_else(Instant::now);
            sleep(poll_pause(since)).await;
            let broken_at = Instant::now();
            let reply = if since.elapsed() < LONG_WELL { log.exchange().await.ok() } else { None };
            let Some(Reply::Stream { response, lost }) = reply else {
                return Err(io::ErrorKind::ConnectionAborted.into());
            };
            // The time without a master does not count.
            (self.opened_at, self.stuck_since) = (Instant::now(), Some(since + broken_at.elapsed()));
            (self.response, self.lost) = (response, lost);
        }
    }
}
