//! A bucket of S3, or of a store that speaks as S3 does.

mod client;
mod upload;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::signer::Signer;
use object_store::{Attribute, GetOptions, GetResult, ListResult, ObjectMeta, ObjectStore, PutMode, PutOptions};
use tokio_util::io::StreamReader;
use url::Url;

pub(crate) use self::client::Buckets;
use self::client::{Bucket, Failure};
use super::{DRAFT_MARK, Entry, Reader, Result, Source, Storage, StorageError, draft_of};

/// What a file is split by. S3A gives the same.
const BLOCK_BYTES: u64 = 32 << 20;
/// The most that S3 deletes in one request.
const DELETIONS_AT_ONCE: usize = 1000;
/// The most that S3 copies in one request.
const COPY_BYTES: u64 = 5 << 30;
const ABORTS_AT_ONCE: usize = 16;
/// A conflict is tried again this often, since S3 may refuse all of several requests that overlap.
const MAX_CONFLICTS: u32 = 5;
/// The longest that S3 allows.
const LINK_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

struct S3 {
    prefix: String,
    bucket: Arc<Bucket>,
}

impl S3 {
    fn check_writable(&self, path: &str) -> Result<()> {
        match &self.bucket.read_only {
            Some(problem) => Err(StorageError::NoAccess(format!("{} {problem}", self.location(path)))),
            None => Ok(()),
        }
    }

    /// The reply without its body. `None` if there is no such object.
    async fn request(&self, path: &str, options: GetOptions) -> std::result::Result<Option<GetResult>, Failure> {
        let key = key_of(path).map_err(Failure::Other)?;
        if key.is_root() {
            return Ok(None);
        }
        match self.bucket.call(path, 0, self.bucket.store.get_opts(&key, options)).await {
            Err(Failure::Absent(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn head(&self, path: &str) -> Result<Option<GetResult>> {
        Ok(self.request(path, GetOptions::new().with_head(true)).await?)
    }

    async fn put_object(&self, path: &str, bytes: Bytes, options: PutOptions) -> std::result::Result<(), Failure> {
        let key = self.check_writable(path).and(key_of(path)).map_err(Failure::Other)?;
        self.bucket
            .call(path, bytes.len() as u64, self.bucket.store.put_opts(&key, bytes.into(), options))
            .await
            .map(drop)
    }

    /// Returns false if the object exists and is not to be replaced. A file of several parts is looked for before it
    /// is made, so two processes can both succeed with one. Such a file is named by its contents.
    async fn write(&self, path: &str, source: Source<'_>, replaces: bool) -> Result<bool> {
        let bytes = match source {
            Source::Bytes(bytes) => bytes,
            Source::File(file) if file.metadata().map_err(upload::unreadable(file))?.len() <= upload::PART_BYTES => {
                tokio::fs::read(file).await.map_err(upload::unreadable(file))?.into()
            }
            Source::File(file) => {
                let receipt = draft_of(path)?;
                let uploading = async {
                    upload::begin(self, file, &receipt, path).await?;
                    upload::complete(self, &receipt, path, replaces).await
                };
                let outcome = uploading.await;
                if !matches!(outcome, Ok(true)) {
                    drop(self.delete(&receipt).await);
                }
                return outcome;
            }
        };
        if replaces {
            return Ok(self.put_object(path, bytes, PutMode::Overwrite.into()).await.map(|()| true)?);
        }
        self.create(path, bytes).await
    }

    /// A request that is sent again can meet its own first try, so the object says who has written it.
    async fn create(&self, path: &str, bytes: Bytes) -> Result<bool> {
        let name = Attribute::Metadata("mitten-writer".into());
        let attributes = [(name.clone(), draft_of("")?)].into_iter().collect();
        let options = PutOptions { attributes, ..PutMode::Create.into() };
        let mut conflicts = 0;
        loop {
            let conflict = match self.put_object(path, bytes.clone(), options.clone()).await {
                Err(Failure::Conflict(conflict)) => conflict,
                outcome => return Ok(outcome.map(|()| true)?),
            };
            conflicts += 1;
            match self.head(path).await? {
                Some(object) => return Ok(object.attributes.get(&name) == options.attributes.get(&name)),
                None if conflicts == MAX_CONFLICTS => return Err(conflict),
                None => tokio::time::sleep(Duration::from_millis(fastrand::u64(10..50) << conflicts)).await,
            }
        }
    }

    /// What is in a folder, as `options` say. It includes the empty object by which other programs mark a folder.
    fn pages<'a>(&'a self, folder: &'a str, options: PaginatedListOptions) -> BoxStream<'a, Result<ListResult>> {
        let pages = stream::try_unfold(Some(options), move |options| async move {
            let Some(options) = options else { return Ok(None) };
            let key = key_of(folder)?;
            let prefix = (!key.is_root()).then(|| format!("{key}/"));
            let listing = self.bucket.store.list_paginated(prefix.as_deref(), options.clone());
            let PaginatedListResult { result, page_token } = self.bucket.call(folder, 0, listing).await?;
            let page_token = page_token.filter(|token| !token.is_empty());
            if page_token.is_some() && page_token == options.page_token {
                return Err(StorageError::Refused(format!("{}: its listing never ends", self.location(folder))));
            }
            Ok(Some((result, page_token.is_some().then_some(PaginatedListOptions { page_token, ..options }))))
        });
        pages.boxed()
    }

    /// Removes all that is below a folder, after aborting the uploads of what `is_receipt`.
    async fn clear(&self, folder: &str, is_receipt: fn(&str) -> bool) -> Result<()> {
        let mut pages = self.pages(folder, PaginatedListOptions::default());
        while let Some(page) = pages.try_next().await? {
            self.remove(page.objects.iter().map(|object| format!("/{}", object.location)).collect(), is_receipt)
                .await?;
        }
        Ok(())
    }

    async fn remove(&self, paths: Vec<String>, is_receipt: fn(&str) -> bool) -> Result<()> {
        let aborts = Vec::from_iter(paths.iter().filter(|path| is_receipt(path)).map(|path| upload::abort(self, path)));
        stream::iter(aborts).buffer_unordered(ABORTS_AT_ONCE).try_collect::<()>().await?;
        self.delete_files(&paths).await
    }
}

#[async_trait]
impl Storage for S3 {
    fn location(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    /// A folder has the time of the first object in it.
    async fn status(&self, path: &str) -> Result<Option<Entry>> {
        let mut pages = self.pages(path, PaginatedListOptions { max_keys: Some(1), ..Default::default() });
        match self.head(path).await {
            Ok(Some(object)) => return Ok(Some(entry(object.meta))),
            // The reply to a HEAD does not say why it is refused, and that to a listing does.
            Err(refusal @ StorageError::NoAccess(_)) => return pages.try_next().await.and(Err(refusal)),
            outcome => drop(outcome?),
        }
        while let Some(mut page) = pages.try_next().await? {
            if let Some(first) = page.objects.pop() {
                return Ok(Some(Entry { is_folder: true, modified_ms: entry(first).modified_ms, ..Entry::default() }));
            }
        }
        Ok((path == "/").then(|| Entry { is_folder: true, ..Entry::default() }))
    }

    fn list<'a>(&'a self, folder: &'a str) -> BoxStream<'a, Result<Vec<Entry>>> {
        let entries = move |ListResult { common_prefixes, objects }| {
            let is_within = |key: &Key| key.as_ref() != folder.trim_matches('/');
            let of_folder = |key: Key| Entry { name: name_of(&key), is_folder: true, ..Entry::default() };
            let files = Vec::into_iter(objects).filter(|object: &ObjectMeta| is_within(&object.location)).map(entry);
            Vec::into_iter(common_prefixes).map(of_folder).chain(files).collect()
        };
        self.pages(folder, PaginatedListOptions { delimiter: Some("/".into()), ..Default::default() })
            .map_ok(entries)
            .boxed()
    }

    async fn get(&self, path: &str, part: Option<Range<u64>>) -> Result<Option<Bytes>> {
        if part.as_ref().is_some_and(Range::is_empty) {
            return Ok(self.head(path).await?.map(|_| Bytes::new()));
        }
        match self.request(path, GetOptions::new().with_range(part)).await {
            Ok(Some(object)) => {
                Ok(Some(self.bucket.call(path, object.range.end - object.range.start, object.bytes()).await?))
            }
            Ok(None) => Ok(None),
            Err(Failure::PastTheEnd(_)) => Ok(Some(Bytes::new())),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn read(&self, path: &str, part: Range<u64>) -> Result<Reader> {
        match self.request(path, GetOptions::new().with_range(Some(part))).await {
            Ok(Some(object)) => Ok(Box::pin(StreamReader::new(object.into_stream().map_err(io::Error::other)))),
            Ok(None) => Err(StorageError::Refused(format!("there is no file {}", self.location(path)))),
            Err(Failure::PastTheEnd(_)) => Ok(Box::pin(tokio::io::empty())),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn put(&self, path: &str, source: Source<'_>) -> Result<()> {
        self.write(path, source, true).await.map(drop)
    }

    async fn put_if_absent(&self, path: &str, source: Source<'_>) -> Result<bool> {
        self.write(path, source, false).await
    }

    /// A draft is the receipt of a large file that was never finished.
    async fn delete(&self, path: &str) -> Result<()> {
        let is_draft = |path: &str| path.contains(DRAFT_MARK);
        self.remove(vec![path.into()], is_draft).await?;
        self.clear(path, is_draft).await
    }

    async fn delete_files(&self, paths: &[String]) -> Result<()> {
        for batch in paths.chunks(DELETIONS_AT_ONCE) {
            let keys = batch.iter().map(|path| key_of(path)).collect::<Result<Vec<_>>>()?;
            let deleting = self.bucket.store.delete_stream(stream::iter(keys).map(Ok).boxed()).try_collect::<Vec<_>>();
            self.bucket.call(&batch[0], 0, deleting).await?;
        }
        Ok(())
    }

    async fn begin_upload(&self, source: &Path, receipt: &str, target: &str) -> Result<()> {
        upload::begin(self, source, receipt, target).await
    }

    async fn complete_upload(&self, receipt: &str, target: &str) -> Result<bool> {
        upload::complete(self, receipt, target, false).await
    }

    async fn abort_uploads(&self, folder: &str) -> Result<()> {
        self.clear(folder, |_| true).await
    }

    async fn identify(&self, path: &str) -> Result<String> {
        Ok(format!("s3://{}{path}", self.bucket.name))
    }

    async fn move_file(&self, from: &str, to: &str) -> Result<()> {
        let (source, target) = (key_of(from)?, key_of(to)?);
        let copying = self.bucket.store.copy_opts(&source, &target, Default::default());
        self.bucket.call(from, COPY_BYTES, copying).await?;
        self.delete_files(&[from.into()]).await
    }

    fn movable_bytes(&self) -> u64 {
        COPY_BYTES
    }

    async fn link_to(&self, path: &str) -> Result<Option<Url>> {
        let key = key_of(path)?;
        Ok(Some(
            self.bucket.call(path, 0, self.bucket.store.signed_url(hyper::Method::GET, &key, LINK_LIFETIME)).await?,
        ))
    }
}

fn key_of(path: &str) -> Result<Key> {
    Key::parse(path)
        .map_err(|_| StorageError::Refused(format!("{path:?} has a control character, which no name on S3 may")))
}

fn name_of(key: &Key) -> String {
    key.filename().unwrap_or_default().into()
}

/// Only a listing has the time to the millisecond, so all times are cut to seconds.
fn entry(object: ObjectMeta) -> Entry {
    Entry {
        name: name_of(&object.location),
        bytes: object.size,
        block_bytes: BLOCK_BYTES,
        modified_ms: object.last_modified.timestamp().unsigned_abs() * 1000,
        tag: object.e_tag.unwrap_or_default().trim_matches('"').into(),
        ..Entry::default()
    }
}
