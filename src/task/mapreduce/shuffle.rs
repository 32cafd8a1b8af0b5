//! A reducer's side of the shuffle. `worker::shuffle_server` has the protocol.

use std::io::{self, Seek, Write};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::merge::Runs;
use crate::model::AttemptId;
use crate::task::program::Setback;
use crate::tls;
use crate::wire::{self, MapReduceTask, Outcome, handshake};

/// The time-out of each step. A worker that is silent for so long has its maps run again.
const TIMEOUT: Duration = Duration::from_secs(30);
/// A worker serves only so many reducers at once.
const TURN_TIMEOUT: Duration = Duration::from_secs(180);
/// The most bytes of a run that are held in memory at once.
const PIECE_BYTES: u64 = 256 << 10;

/// Copies all of the task's runs into `runs`, as its first reducer's.
pub(super) async fn fetch(task: &MapReduceTask, runs: &mut Runs) -> Result<(), Setback> {
    // Each reducer starts at another worker.
    let first = task.index as usize % task.sources.len().max(1);
    for (address, attempts) in task.sources[first..].iter().chain(&task.sources[..first]) {
        let lost =
            |error: io::Error| Setback(Outcome::SourceLost { address: address.clone(), cause: error.to_string() });
        let mut stream =
            timeout(TURN_TIMEOUT, connect(task, address)).await.map_err(io::Error::from).flatten().map_err(lost)?;
        for attempt in attempts {
            for length in in_time(ask(&mut stream, *attempt, task.index)).await.map_err(lost)? {
                let (start, mut buffer) = (runs.file.stream_position()?, vec![0; length.min(PIECE_BYTES) as usize]);
                let mut left = length;
                while left > 0 {
                    let piece = &mut buffer[..left.min(PIECE_BYTES) as usize];
                    left -= in_time(stream.read_exact(piece)).await.map_err(lost)? as u64;
                    runs.file.write_all(piece)?;
                }
                runs.by_reducer[0].push(start..start + length);
            }
        }
    }
    Ok(())
}

async fn connect(task: &MapReduceTask, address: &str) -> io::Result<BufReader<tls::Stream>> {
    let (address, pin) = wire::source_parts(address);
    let mut stream = tls::secure(TcpStream::connect(address).await?, pin).await?;
    handshake::introduce(&mut stream, task.job.0, &task.key).await?;
    let mut stream = BufReader::new(stream);
    stream.read_u8().await.map(|_| stream)
}

/// Returns the lengths of the runs that follow.
async fn ask(stream: &mut BufReader<tls::Stream>, attempt: AttemptId, reducer: u32) -> io::Result<Vec<u64>> {
    stream.write_all(&[&attempt.0.to_be_bytes()[..], &reducer.to_be_bytes()].concat()).await?;
    stream.flush().await?;
    let mut lengths = Vec::new();
    for _ in 0..stream.read_u32().await? {
        lengths.push(stream.read_u64().await?);
    }
    Ok(lengths)
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(TIMEOUT, step).await?
}
