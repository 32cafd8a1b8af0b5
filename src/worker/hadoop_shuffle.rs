//! Serving the files in jobs' folders as a NodeManager's `mapreduce_shuffle` service does, to MapReduce and Tez.
//!
//! A request is `GET /mapOutput?job=JOB&reduce=N&map=A,B`, signed with the job's key. Each map has `output/MAP/file.out`
//! in the job's folder, and beside it `file.out.index`, with an offset and two lengths for each reducer.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::io::{self, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, TryStreamExt, stream};
use hmac::{Hmac, KeyInit, Mac};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Deserialize;
use sha1::Sha1;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

use crate::hadoop::credentials::put_length;
use crate::model::JobId;
use crate::task;

/// The most connections that have yet to send a signed request. Beyond this, the oldest is closed.
const MAX_STRANGERS: usize = 256;
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const BUFFER_BYTES: usize = 128 << 10;
const RECORD_BYTES: usize = 24;

pub(super) type Keys = BTreeMap<JobId, Option<Vec<u8>>>;

#[derive(Deserialize)]
struct Wanted {
    job: String,
    reduce: u32,
    map: String,
}

/// What one map has for one reducer.
struct Part {
    header: Bytes,
    file: PathBuf,
    offset: u64,
    bytes: u64,
}

pub(super) async fn serve(listener: TcpListener, worker_folder: PathBuf, keys: watch::Receiver<Keys>) {
    let (folder, mut strangers) = (Arc::new(worker_folder), VecDeque::<(AbortHandle, CancellationToken)>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        strangers.retain(|(connection, known)| !connection.is_finished() && !known.is_cancelled());
        if strangers.len() >= MAX_STRANGERS
            && let Some((oldest, _)) = strangers.pop_front()
        {
            oldest.abort();
        }
        let (folder, keys, known) = (folder.clone(), keys.clone(), CancellationToken::new());
        let proof = known.clone();
        let service = service_fn(move |request| {
            let (signed, folder, proof) = (check(&request, &keys.borrow()), folder.clone(), proof.clone());
            async move {
                let Ok((job, wanted, reply_hash)) = signed else { return Ok(StatusCode::UNAUTHORIZED.into_response()) };
                proof.cancel();
                Ok::<_, Infallible>(answer(task::kept_folder(&folder, job), wanted, reply_hash).await)
            }
        });
        drop(stream.set_nodelay(true));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(SILENCE_TIMEOUT).max_buf_size(2 * BUFFER_BYTES);
        let connection = tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
        strangers.push_back((connection.abort_handle(), known));
    }
}

/// The request's signature covers the port and the URL. The reply's is over that signature, as text.
fn check(request: &Request<Incoming>, keys: &Keys) -> Result<(JobId, Wanted, String), ()> {
    let Query::<Wanted>(wanted) = Query::try_from_uri(request.uri()).map_err(drop)?;
    let job = JobId::of_application(&wanted.job.replacen("job_", "application_", 1)).ok_or(())?;
    let signer = Hmac::<Sha1>::new_from_slice(keys.get(&job).and_then(Option::as_ref).ok_or(())?).map_err(drop)?;
    let text = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok()).ok_or(());
    let (signature, (_, port)) = (text("UrlHash")?, text("Host")?.rsplit_once(':').ok_or(())?);
    let signed = signer.clone().chain_update(port).chain_update(request.uri().to_string());
    signed.verify_slice(&BASE64_STANDARD.decode(signature).map_err(drop)?).map_err(drop)?;
    Ok((job, wanted, BASE64_STANDARD.encode(signer.chain_update(signature).finalize().into_bytes())))
}

async fn answer(job_folder: PathBuf, Wanted { reduce, map, .. }: Wanted, reply_hash: String) -> Response {
    let look_up = move || map.split(',').map(|map| Part::find(&job_folder, map, reduce)).collect();
    let parts: Vec<Part> = match tokio::task::spawn_blocking(look_up).await.map_err(io::Error::from).flatten() {
        Ok(parts) => parts,
        Err(error) => return (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    };
    let length: u64 = parts.iter().map(|part| part.header.len() as u64 + part.bytes).sum();
    let pieces = stream::iter(parts).then(async |Part { header, file, offset, bytes }| {
        let mut file = tokio::fs::File::open(file).await?;
        file.seek(SeekFrom::Start(offset)).await?;
        io::Result::Ok(stream::iter([Ok(header)]).chain(ReaderStream::with_capacity(file.take(bytes), BUFFER_BYTES)))
    });
    let headers = [("ReplyHash", reply_hash), ("name", "mapreduce".into()), ("version", "1.0.0".into())];
    (headers, [(header::CONTENT_LENGTH, length)], Body::from_stream(pieces.try_flatten())).into_response()
}

impl Part {
    fn find(job_folder: &Path, map: &str, reducer: u32) -> io::Result<Self> {
        if !map.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'_') {
            return Err(io::Error::other("that is not the name of a map's attempt"));
        }
        let (file, mut record) = (job_folder.join("output").join(map).join("file.out"), [[0; 8]; RECORD_BYTES / 8]);
        let index = std::fs::File::open(file.with_extension("out.index"))?;
        index.read_exact_at(record.as_flattened_mut(), u64::from(reducer) * RECORD_BYTES as u64)?;
        let [offset, raw_bytes, bytes] = record.map(u64::from_be_bytes);
        if offset.saturating_add(bytes) > file.metadata()?.len() {
            return Err(io::Error::other(format!("the index of {map} does not fit its output")));
        }
        let mut header = Vec::new();
        put_length(&mut header, map.len());
        header.extend(map.as_bytes());
        for number in [bytes, raw_bytes, reducer.into()] {
            put_length(&mut header, number as usize);
        }
        Ok(Self { header: header.into(), file, offset, bytes })
    }
}
