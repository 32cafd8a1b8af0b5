//! A request's body. A small one is kept, so that it can be sent again; a large one only passes through.

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use futures_util::{StreamExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::{Failure, SILENCE_TIMEOUT};

const MAX_KEPT_KIB: u64 = 1 << 10;
/// The memory for all the bodies that are kept to be sent again.
static ROOM_KIB: Semaphore = Semaphore::const_new(128 << 10);

pub(super) enum Payload {
    Kept {
        bytes: Bytes,
        _room: SemaphorePermit<'static>,
    },
    /// A body that is passed on as it comes. It is `None` once it has been sent.
    Passing(Option<reqwest::Body>),
}

impl Payload {
    pub(super) async fn read(body: Body) -> Result<Self, Failure> {
        let kib = body.size_hint().exact().map_or(MAX_KEPT_KIB, |bytes| bytes.div_ceil(1 << 10));
        let room = (kib <= MAX_KEPT_KIB).then(|| ROOM_KIB.try_acquire_many(kib as u32).ok()).flatten();
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        let reading = async {
            while room.is_some() && bytes.len() as u64 <= kib << 10 {
                let Some(chunk) = chunks.next().await else { return Ok(true) };
                bytes.extend_from_slice(&chunk?);
            }
            Ok::<_, axum::Error>(false)
        };
        let too_slow = |_| Failure(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 2 minutes".into());
        let is_whole = timeout(SILENCE_TIMEOUT, reading).await.map_err(too_slow)?;
        let is_whole =
            is_whole.map_err(|error| Failure(StatusCode::BAD_REQUEST, format!("the body broke off: {error}")))?;
        Ok(match room.filter(|_| is_whole) {
            Some(_room) => Self::Kept { bytes: bytes.into(), _room },
            None => Self::Passing(Some(reqwest::Body::wrap_stream(stream::iter([Ok(bytes.into())]).chain(chunks)))),
        })
    }

    pub(super) fn is_spent(&self) -> bool {
        matches!(self, Self::Passing(None))
    }

    pub(super) fn take(&mut self) -> reqwest::Body {
        match self {
            Self::Kept { bytes, .. } => bytes.clone().into(),
            Self::Passing(body) => body.take().unwrap_or_default(),
        }
    }
}
