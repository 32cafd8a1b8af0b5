//! Serving the output of a worker's maps to their job's reducers, until that job ends.
//!
//! After the handshake, under the job's own key, the worker sends one byte. The reducer then names a map's
//! attempt (8 bytes) and itself (4), as often as it likes. Each answer is a count of runs (4), their
//! lengths (8 each), and the runs. Numbers are big-endian.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, SeekFrom};
use std::net::IpAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufWriter};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::model::{AttemptId, JobId, Secret};
use crate::wire::{self, handshake};
use crate::{task, tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);
/// Further reducers wait for their turn.
const MAX_REDUCERS: usize = 64;
/// The most connections that have yet to prove themselves. Beyond this, the oldest is closed.
const MAX_STRANGERS: usize = 256;
const BUFFER_BYTES: usize = 128 << 10;

type Keys = BTreeMap<JobId, Secret>;

pub(super) struct ShuffleServer {
    folder: PathBuf,
    keys: watch::Sender<Keys>,
    /// The server listens only from the worker's first map on.
    address: watch::Sender<Option<String>>,
    has_tls: bool,
}

impl ShuffleServer {
    pub(super) fn new(folder: PathBuf, has_tls: bool) -> Self {
        Self { folder, keys: watch::Sender::default(), address: watch::Sender::default(), has_tls }
    }

    /// `own_ip` is the one from which the worker reaches its master.
    pub(super) fn keep(&self, job: JobId, key: Secret, own_ip: IpAddr) -> io::Result<()> {
        self.keys.send_modify(|keys| drop(keys.insert(job, key)));
        if self.address().is_none() {
            let listener = std::net::TcpListener::bind((own_ip, 0))?;
            listener.set_nonblocking(true)?;
            let tls =
                self.has_tls.then(|| tls::KeyPair::generate(&["worker"]).and_then(tls::Server::new)).transpose()?;
            let pin = tls.as_ref().map(|tls| format!("#{}", tls.pin)).unwrap_or_default();
            self.address.send_replace(Some(format!("{}{pin}", listener.local_addr()?)));
            tokio::spawn(serve(TcpListener::from_std(listener)?, tls, self.folder.clone(), self.keys.subscribe()));
        }
        Ok(())
    }

    pub(super) fn address(&self) -> Option<String> {
        self.address.borrow().clone()
    }

    pub(super) fn jobs(&self) -> Vec<JobId> {
        self.keys.borrow().keys().copied().collect()
    }

    pub(super) fn discard(&self, job: JobId) {
        self.keys.send_modify(|keys| drop(keys.remove(&job)));
        let folder = task::kept_folder(&self.folder, job);
        tokio::task::spawn_blocking(move || task::remove(&folder));
    }
}

async fn serve(listener: TcpListener, tls: Option<tls::Server>, folder: PathBuf, keys: watch::Receiver<Keys>) {
    let (turns, mut strangers) = (Arc::new(Semaphore::new(MAX_REDUCERS)), VecDeque::<AbortHandle>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        strangers.retain(|stranger| !stranger.is_finished());
        if strangers.len() >= MAX_STRANGERS
            && let Some(oldest) = strangers.pop_front()
        {
            oldest.abort();
        }
        let (tls, folder, keys, turns) = (tls.clone(), folder.clone(), keys.clone(), turns.clone());
        let greeting = tokio::spawn(async move {
            if let Ok(Ok((stream, job))) = timeout(HANDSHAKE_TIMEOUT, greet(stream, tls, &keys)).await {
                tokio::spawn(async move {
                    let _turn = turns.acquire().await;
                    answer(stream, job, &folder).await
                });
            }
        });
        strangers.push_back(greeting.abort_handle());
    }
}

async fn greet(
    stream: TcpStream,
    tls: Option<tls::Server>,
    keys: &watch::Receiver<Keys>,
) -> io::Result<(tls::Stream, JobId)> {
    stream.set_nodelay(true)?;
    let mut stream = match tls {
        Some(tls) => tls.accept(stream).await?.0,
        None => Box::new(stream),
    };
    let job = handshake::greet(&mut stream, |job| keys.borrow().get(&JobId(job)).cloned()).await?;
    Ok((stream, JobId(job)))
}

async fn answer(stream: tls::Stream, job: JobId, folder: &Path) -> io::Result<()> {
    let mut stream = BufWriter::with_capacity(BUFFER_BYTES, stream);
    stream.write_u8(1).await?;
    loop {
        timeout(SILENCE_TIMEOUT, stream.flush()).await??;
        let asking = async { io::Result::Ok((AttemptId(stream.read_u64().await?), stream.read_u32().await?)) };
        let (attempt, reducer) = timeout(SILENCE_TIMEOUT, asking).await??;
        let [file, index] = task::kept_files(folder, job, attempt);
        let index: Vec<Vec<Range<u64>>> = wire::decode(&tokio::fs::read(index).await?)?;
        let runs = index.get(reducer as usize).ok_or(io::ErrorKind::NotFound)?;
        stream.write_u32(runs.len() as u32).await?;
        for run in runs {
            timeout(SILENCE_TIMEOUT, stream.write_u64(run.end - run.start)).await??;
        }
        let mut file = tokio::fs::File::open(file).await?;
        for run in runs {
            file.seek(SeekFrom::Start(run.start)).await?;
            let (mut run, mut buffer) = ((&mut file).take(run.end - run.start), Vec::with_capacity(BUFFER_BYTES));
            while run.read_buf(&mut buffer).await? > 0 {
                timeout(SILENCE_TIMEOUT, stream.write_all(&buffer)).await??;
                buffer.clear();
            }
        }
    }
}
