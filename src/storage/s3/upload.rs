//! Multipart uploads, which S3 shows only once they are completed.
//!
//! An upload is found again only by its id, so that is written to its receipt before the first part is sent.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::multipart::{MultipartStore, PartId};
use object_store::{PutMode, PutPayload};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::{Mutex, MutexGuard};

use super::client::Failure;
use super::{S3, key_of};
use crate::storage::{Result, Storage, StorageError};

/// A part is held in memory while it is sent.
pub(super) const PART_BYTES: u64 = 8 << 20;
const PARTS_AT_ONCE: usize = 2;
/// S3 takes one part more than this. That part's number is kept for asking whether an upload still exists.
const MAX_PARTS: usize = 9999;
const MAX_RECEIPT_BYTES: u64 = 4 << 20;
const RECEIPT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Receipt {
    version: u32,
    target: String,
    id: String,
    bytes: u64,
    /// What the store called each part. It is empty until the last has arrived.
    parts: Vec<String>,
}

/// Completing an upload replaces what is at its target, so those of one target take turns in looking and completing.
#[derive(Debug, Default)]
pub(super) struct Completions {
    hasher: RandomState,
    turns: [Mutex<()>; 32],
}

impl Completions {
    async fn turn_of(&self, target: &str) -> MutexGuard<'_, ()> {
        self.turns[self.hasher.hash_one(target) as usize % self.turns.len()].lock().await
    }
}

pub(super) async fn begin(s3: &S3, source: &Path, receipt_path: &str, target: &str) -> Result<()> {
    s3.check_writable(target)?;
    // An earlier try may have come this far.
    abort(s3, receipt_path).await?;
    let (key, store) = (key_of(target)?, &s3.bucket.store);
    let bytes = tokio::fs::metadata(source).await.map_err(unreadable(source))?.len();
    let id = s3.bucket.call(target, 0, store.create_multipart(&key)).await?;
    let mut receipt = Receipt { version: RECEIPT_VERSION, target: target.into(), id, bytes, parts: Vec::new() };
    if let Err(error) = receipt.save(s3, receipt_path).await {
        drop(receipt.abort(s3).await);
        return Err(error);
    }
    let (part_bytes, id) = (PART_BYTES.max(bytes.div_ceil(MAX_PARTS as u64)), &receipt.id);
    let send = |index: u64| {
        let key = &key;
        async move {
            let start = index * part_bytes;
            let part = read_part(source, start, part_bytes.min(bytes - start)).await.map_err(unreadable(source))?;
            let sending = store.put_part(key, id, index as usize, part.into());
            Ok::<_, StorageError>(s3.bucket.call(target, part_bytes.min(bytes), sending).await?.content_id)
        }
    };
    let parts = stream::iter(0..bytes.div_ceil(part_bytes).max(1)).map(send).buffered(PARTS_AT_ONCE);
    receipt.parts = parts.try_collect().await?;
    receipt.save(s3, receipt_path).await
}

/// False if the target exists and is not to be replaced.
pub(super) async fn complete(s3: &S3, receipt_path: &str, target: &str, replaces: bool) -> Result<bool> {
    let receipt = Receipt::load(s3, receipt_path).await?.filter(|it| it.target == target && !it.parts.is_empty());
    let unfit =
        || StorageError::Refused(format!("{} is not the receipt of a complete upload", s3.location(receipt_path)));
    let (receipt, key, store) = (receipt.ok_or_else(unfit)?, key_of(target)?, &s3.bucket.store);
    let _turn = s3.bucket.completions.turn_of(target).await;
    let is_there = if replaces { false } else { s3.head(target).await?.is_some() };
    if is_there && !receipt.is_completed(s3).await? {
        return Ok(false);
    }
    if !is_there {
        let parts = receipt.parts.iter().map(|part| PartId { content_id: part.clone() }).collect();
        // A store may take a while to complete a large upload.
        match s3.bucket.call(target, receipt.bytes / 100, store.complete_multipart(&key, &receipt.id, parts)).await {
            // A request that was sent twice finds the upload gone.
            Err(Failure::Absent(_)) if receipt.is_completed(s3).await? => {}
            outcome => drop(outcome?),
        }
    }
    s3.delete_files(&[receipt_path.into()]).await.map(|()| true)
}

/// Gives up the upload of a receipt, which stays. Any other object is passed over.
pub(super) async fn abort(s3: &S3, receipt_path: &str) -> Result<()> {
    match Receipt::load(s3, receipt_path).await? {
        Some(receipt) => receipt.abort(s3).await,
        None => Ok(()),
    }
}

impl Receipt {
    async fn load(s3: &S3, path: &str) -> Result<Option<Self>> {
        let bytes = s3.get(path, Some(0..MAX_RECEIPT_BYTES)).await?;
        match bytes.and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok()) {
            Some(receipt) if receipt.version > RECEIPT_VERSION => {
                Err(StorageError::Refused(format!("{} is from a newer Mitten: upgrade this one", s3.location(path))))
            }
            receipt => Ok(receipt),
        }
    }

    async fn save(&self, s3: &S3, path: &str) -> Result<()> {
        let json = serde_json::to_vec(self).map_err(|error| StorageError::Refused(error.to_string()))?;
        Ok(s3.put_object(path, json.into(), PutMode::Overwrite.into()).await?)
    }

    async fn abort(&self, s3: &S3) -> Result<()> {
        let key = key_of(&self.target)?;
        match s3.bucket.call(&self.target, 0, s3.bucket.store.abort_multipart(&key, &self.id)).await {
            Err(Failure::Absent(_)) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// Whether an earlier try has completed the upload. If so, the upload is gone, and the target has its size.
    async fn is_completed(&self, s3: &S3) -> Result<bool> {
        let key = key_of(&self.target)?;
        let asking = s3.bucket.store.put_part(&key, &self.id, MAX_PARTS, PutPayload::new());
        match s3.bucket.call(&self.target, 0, asking).await {
            Err(Failure::Absent(_)) => Ok(s3.head(&self.target).await?.is_some_and(|it| it.meta.size == self.bytes)),
            outcome => Ok(outcome.map(|_| false)?),
        }
    }
}

async fn read_part(source: &Path, start: u64, length: u64) -> std::io::Result<Vec<u8>> {
    let (mut file, mut part) = (tokio::fs::File::open(source).await?, vec![0; length as usize]);
    file.seek(std::io::SeekFrom::Start(start)).await?;
    file.read_exact(&mut part).await.map(|_| part)
}

pub(super) fn unreadable(source: &Path) -> impl Fn(std::io::Error) -> StorageError {
    move |error| StorageError::Refused(format!("cannot read {}: {error}", source.display()))
}
