//! An object store in memory, for the simulator. It has nothing but what the trait demands, as S3 has: no folders,
//! no rename and, unless that is asked for, no append. It can be made to fail and to fill up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};

use super::{Appendable, Entry, Locator, Reader, Result, Source, Storage, StorageError};

const PAGE_ENTRIES: usize = 3;

#[derive(Default)]
pub(crate) struct Memory(Arc<Mutex<Contents>>);

struct Growing(Memory, String);

#[derive(Default)]
pub(crate) struct Contents {
    /// Each object, with the time at which it appeared.
    pub(crate) objects: BTreeMap<String, (Bytes, u64)>,
    /// The uploads that have been begun, by the number in their receipts.
    pub(crate) unseen: BTreeMap<u64, Bytes>,
    clock: u64,
    /// How many more calls are answered, if that is limited.
    pub(crate) calls_left: Option<u32>,
    /// Whether a call that is not answered takes effect all the same.
    pub(crate) loses_replies: bool,
    pub(crate) is_full: bool,
    /// Whether no two look-ups give a path the same identity.
    pub(crate) hides_aliases: bool,
    can_append: bool,
}

impl Memory {
    pub(crate) fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }

    /// A storage whose files can grow, as a journal's logs do.
    pub(crate) fn appendable() -> Self {
        Self(Arc::new(Mutex::new(Contents { can_append: true, ..Contents::default() })))
    }

    /// Anything may happen before a call arrives.
    async fn call<T>(&self, work: impl FnOnce(&mut Contents) -> Result<T>) -> Result<T> {
        tokio::task::yield_now().await;
        let contents = &mut *self.contents();
        if contents.calls_left == Some(0) {
            if std::mem::take(&mut contents.loses_replies) {
                drop(work(contents));
            }
            return Err(StorageError::Unreachable("the storage is away".into()));
        }
        contents.calls_left = contents.calls_left.map(|left| left - 1);
        work(contents)
    }
}

impl Contents {
    pub(crate) fn insert(&mut self, path: &str, bytes: Bytes) -> Result<()> {
        if self.is_full {
            return Err(StorageError::Refused("the storage is full".into()));
        }
        self.clock += 1;
        self.objects.insert(path.into(), (bytes, self.clock));
        Ok(())
    }

    pub(crate) fn begin_upload(&mut self, bytes: Bytes, receipt: &str) -> Result<()> {
        let number = self.clock + 1;
        self.insert(receipt, number.to_string().into())?;
        self.unseen.insert(number, bytes);
        Ok(())
    }

    /// The objects below a folder, with their paths from the folder on.
    pub(crate) fn below(&self, folder: &str) -> impl Iterator<Item = (&str, &(Bytes, u64))> {
        let prefix = format!("{}/", folder.trim_end_matches('/'));
        let objects = self.objects.range(prefix.clone()..);
        objects.map_while(move |(path, object)| Some((path.strip_prefix(&prefix)?, object)))
    }

    pub(crate) fn delete(&mut self, path: &str) {
        let prefix = format!("{path}/");
        self.objects.retain(|other, _| other != path && !other.starts_with(&prefix));
    }
}

#[async_trait]
impl Storage for Memory {
    fn location(&self, path: &str) -> String {
        path.into()
    }

    async fn status(&self, path: &str) -> Result<Option<Entry>> {
        self.call(|contents| {
            let folder = || contents.below(path).next().map(|_| Entry { is_folder: true, ..Entry::default() });
            Ok(contents.objects.get(path).map(|object| file("", object)).or_else(folder))
        })
        .await
    }

    fn list<'a>(&'a self, folder: &'a str) -> BoxStream<'a, Result<Vec<Entry>>> {
        let pages = stream::try_unfold(String::new(), move |after| async move {
            self.call(|contents| {
                let entries = contents.below(folder).map(|(path, object)| match path.split_once('/') {
                    Some((name, _)) => (name, Entry { name: name.into(), is_folder: true, ..Entry::default() }),
                    None => (path, file(path, object)),
                });
                let entries = BTreeMap::from_iter(entries.filter(|(name, _)| *name > &*after));
                let page = Vec::from_iter(entries.into_values().take(PAGE_ENTRIES));
                Ok(page.last().map(|last| last.name.clone()).map(|last| (page, last)))
            })
            .await
        });
        pages.boxed()
    }

    async fn get(&self, path: &str, part: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let Range { start, end } = part.unwrap_or(0..u64::MAX);
        let cut = |(bytes, _): &(Bytes, u64)| bytes.slice(start as usize..bytes.len().min(end as usize));
        self.call(|contents| Ok(contents.objects.get(path).map(cut))).await
    }

    async fn read(&self, path: &str, part: Range<u64>) -> Result<Reader> {
        Ok(Box::pin(std::io::Cursor::new(self.get(path, Some(part)).await?.ok_or_else(|| missing(path))?)))
    }

    async fn put(&self, path: &str, source: Source<'_>) -> Result<()> {
        self.call(|contents| contents.insert(path, bytes_of(source))).await
    }

    async fn put_if_absent(&self, path: &str, source: Source<'_>) -> Result<bool> {
        self.call(|contents| match contents.objects.contains_key(path) {
            true => Ok(false),
            false => contents.insert(path, bytes_of(source)).map(|()| true),
        })
        .await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.call(|contents| {
            contents.delete(path);
            Ok(())
        })
        .await
    }

    async fn begin_upload(&self, source: &Path, receipt: &str, _target: &str) -> Result<()> {
        self.call(|contents| contents.begin_upload(bytes_of(Source::File(source)), receipt)).await
    }

    async fn complete_upload(&self, receipt: &str, target: &str) -> Result<bool> {
        self.call(|contents| {
            let number = contents.objects.get(receipt).and_then(number_in).ok_or_else(|| missing(receipt))?;
            if contents.objects.contains_key(target) {
                return Ok(false);
            }
            contents.insert(target, contents.unseen[&number].clone())?;
            contents.unseen.remove(&number);
            contents.objects.remove(receipt);
            Ok(true)
        })
        .await
    }

    async fn abort_uploads(&self, folder: &str) -> Result<()> {
        self.call(|contents| {
            for number in Vec::from_iter(contents.below(folder).filter_map(|(_, receipt)| number_in(receipt))) {
                contents.unseen.remove(&number);
            }
            contents.delete(folder);
            Ok(())
        })
        .await
    }

    async fn identify(&self, path: &str) -> Result<String> {
        let contents = &mut *self.contents();
        contents.clock += 1;
        Ok(if contents.hides_aliases { format!("{path} {}", contents.clock) } else { path.into() })
    }

    fn can_append(&self) -> bool {
        self.contents().can_append
    }

    async fn create_appendable(&self, path: &str, head: Bytes) -> Result<Box<dyn Appendable>> {
        if !self.contents().can_append || !self.put_if_absent(path, Source::Bytes(head)).await? {
            return Err(StorageError::Refused(format!("{path} cannot be appended to")));
        }
        Ok(Box::new(Growing(Self(self.0.clone()), path.into())))
    }
}

#[async_trait]
impl Appendable for Growing {
    async fn append(&mut self, bytes: Bytes) -> Result<()> {
        let Self(memory, path) = &*self;
        let append = |contents: &mut Contents| {
            let (head, _) = contents.objects.get(path).ok_or_else(|| missing(path))?;
            contents.insert(path, [&head[..], &bytes].concat().into())
        };
        memory.call(append).await
    }
}

impl Locator for Arc<Memory> {
    fn open(&self, location: &str) -> Result<(Arc<dyn Storage>, String)> {
        Ok((self.clone(), location.into()))
    }
}

fn file(name: &str, (bytes, modified_ms): &(Bytes, u64)) -> Entry {
    Entry { name: name.into(), bytes: bytes.len() as u64, modified_ms: *modified_ms, ..Entry::default() }
}

fn number_in((receipt, _): &(Bytes, u64)) -> Option<u64> {
    str::from_utf8(receipt).ok()?.parse().ok()
}

fn bytes_of(source: Source<'_>) -> Bytes {
    match source {
        Source::Bytes(bytes) => bytes,
        Source::File(path) => std::fs::read(path).unwrap().into(),
    }
}

fn missing(path: &str) -> StorageError {
    StorageError::Refused(format!("there is no object {path}"))
}
