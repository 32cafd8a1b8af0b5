//! A file system that is mounted: a local disk, or a share such as NFS.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, ReadDir};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use tempfile::TempPath;
use tokio::io::AsyncReadExt;

use super::{Appendable, Entry, Reader, Readers, Result, Source, Storage, StorageError, draft_of, remove_tree};

/// What Hadoop takes for the block size of a file that has none.
const BLOCK_BYTES: u64 = 32 << 20;
const PAGE_ENTRIES: usize = 1000;

#[derive(Clone)]
pub(super) struct Disk {
    pub(super) prefix: String,
    pub(super) readers: Readers,
}

struct GrowingFile {
    disk: Disk,
    path: String,
    file: Arc<File>,
}

impl Disk {
    /// A slow disk or a hung mount must not stop the caller's thread, so every call runs on another.
    async fn call<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let owned = PathBuf::from(path);
        let outcome = tokio::task::spawn_blocking(move || work(&owned)).await.map_err(io::Error::from).flatten();
        outcome.map_err(|error| StorageError::Refused(format!("{}: {error}", self.location(path))))
    }

    /// Returns false if the file exists and is not to be replaced.
    async fn write(&self, path: &str, source: Source<'_>, replaces: bool) -> Result<bool> {
        let (draft, readers) = (draft_of(path)?, self.readers);
        let (bytes, file) = match source {
            Source::Bytes(bytes) => (bytes, None),
            Source::File(file) => (Bytes::new(), Some(file.to_owned())),
        };
        self.call(path, move |path| {
            // From here on, an error removes the draft.
            let draft = TempPath::try_from_path(draft)?;
            let mut target = create(&draft, readers)?;
            match file {
                Some(file) => drop(io::copy(&mut File::open(file)?, &mut target)?),
                None => target.write_all(&bytes)?,
            }
            target.sync_data()?;
            match if replaces { draft.persist(path) } else { draft.persist_noclobber(path) } {
                Ok(()) => sync_folder_of(path).map(|()| true),
                Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
                Err(failure) => Err(failure.error),
            }
        })
        .await
    }
}

#[async_trait]
impl Storage for Disk {
    fn location(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    async fn status(&self, path: &str) -> Result<Option<Entry>> {
        self.call(path, |path| found(fs::metadata(path))?.map(|file| entry(path, &file)).transpose()).await
    }

    fn list<'a>(&'a self, folder: &'a str) -> BoxStream<'a, Result<Vec<Entry>>> {
        let pages = stream::try_unfold(Some(None), move |state: Option<Option<ReadDir>>| async move {
            let Some(open) = state else { return Ok(None) };
            let (page, rest) = self.call(folder, |folder| next_page(folder, open)).await?;
            Ok(Some((page, rest.map(Some))))
        });
        pages.boxed()
    }

    async fn get(&self, path: &str, part: Option<Range<u64>>) -> Result<Option<Bytes>> {
        self.call(path, move |path| {
            let Some(part) = part else { return found(fs::read(path).map(Bytes::from)) };
            let Some(mut file) = found(File::open(path))? else { return Ok(None) };
            let mut bytes = Vec::with_capacity((part.end - part.start) as usize);
            file.seek(SeekFrom::Start(part.start))?;
            file.take(part.end - part.start).read_to_end(&mut bytes)?;
            Ok(Some(bytes.into()))
        })
        .await
    }

    async fn read(&self, path: &str, part: Range<u64>) -> Result<Reader> {
        let opening = self.call(path, move |path| {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(part.start)).map(|_| file)
        });
        Ok(Box::pin(tokio::fs::File::from(opening.await?).take(part.end - part.start)))
    }

    async fn put(&self, path: &str, source: Source<'_>) -> Result<()> {
        self.write(path, source, true).await.map(drop)
    }

    async fn put_if_absent(&self, path: &str, source: Source<'_>) -> Result<bool> {
        self.write(path, source, false).await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.call(path, remove_tree).await
    }

    /// The receipt is the file itself, with its mode.
    async fn begin_upload(&self, source: &Path, receipt: &str, _target: &str) -> Result<()> {
        let (source, readers) = (source.to_owned(), self.readers);
        self.call(receipt, move |receipt| {
            found(fs::remove_file(receipt))?;
            let (mut source, mut copy) = (File::open(source)?, create(receipt, readers)?);
            io::copy(&mut source, &mut copy)?;
            // Some mounts have no modes, and refuse this.
            drop(copy.set_permissions(Permissions::from_mode(source.metadata()?.mode() & allowed_for(readers))));
            copy.sync_data().and_then(|()| sync_folder_of(receipt))
        })
        .await
    }

    async fn complete_upload(&self, receipt: &str, target: &str) -> Result<bool> {
        let (receipt, readers) = (receipt.to_owned(), self.readers);
        self.call(target, move |target| {
            make_folder_of(target, readers)?;
            let mut file = TempPath::try_from_path(receipt)?;
            file.disable_cleanup(true);
            match file.persist_noclobber(target) {
                Ok(()) => sync_folder_of(target).map(|()| true),
                Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
                Err(failure) => Err(failure.error),
            }
        })
        .await
    }

    async fn abort_uploads(&self, folder: &str) -> Result<()> {
        self.delete(folder).await
    }

    /// An NFS client may answer `stat` from its cache for a minute, but must send a change of a file's time to the
    /// server. The reply also renews what the client has cached of that file, or of that folder's entries.
    async fn revalidate(&self, path: &str) -> Result<bool> {
        self.call(path, |path| {
            let now = &TimeSpec::UTIME_NOW;
            let touched = utimensat(AT_FDCWD, path, now, now, UtimensatFlags::FollowSymlink);
            Ok(found(touched.map_err(io::Error::from))?.is_some())
        })
        .await
    }

    async fn refresh(&self, path: &str) -> Result<()> {
        self.revalidate(path).await.map(drop)
    }

    async fn identify(&self, path: &str) -> Result<String> {
        self.call(path, |path| {
            for above in path.ancestors() {
                if let (Some(real), Ok(rest)) = (found(above.canonicalize())?, path.strip_prefix(above)) {
                    return Ok(format!("file://{}", PathBuf::from_iter(real.iter().chain(rest)).display()));
                }
            }
            Err(ErrorKind::NotFound.into())
        })
        .await
    }

    async fn remove_if_empty(&self, folder: &str) -> Result<()> {
        self.call(folder, |folder| match fs::remove_dir(folder) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            outcome => found(outcome).map(drop),
        })
        .await
    }

    /// The trash is beside the folder, since a file cannot be moved to another mount.
    async fn trash_of(&self, folder: &str, home: Option<&str>) -> Result<Option<String>> {
        Ok(home.and(folder.rsplit_once('/')).map(|(parent, name)| format!("{parent}/.Trash/Current/{name}")))
    }

    async fn link_to(&self, path: &str) -> Result<Option<url::Url>> {
        Ok(url::Url::from_file_path(path).ok())
    }

    fn can_append(&self) -> bool {
        true
    }

    async fn create_appendable(&self, path: &str, head: Bytes) -> Result<Box<dyn Appendable>> {
        let readers = self.readers;
        let creating = self.call(path, move |path| {
            let mut file = create(path, readers)?;
            file.write_all(&head)?;
            file.sync_data().and_then(|()| sync_folder_of(path)).map(|()| file)
        });
        Ok(Box::new(GrowingFile { file: creating.await?.into(), disk: self.clone(), path: path.into() }))
    }
}

#[async_trait]
impl Appendable for GrowingFile {
    async fn append(&mut self, bytes: Bytes) -> Result<()> {
        let file = self.file.clone();
        self.disk.call(&self.path, move |_| (&*file).write_all(&bytes).and_then(|()| file.sync_data())).await
    }
}

/// Also returns the listing, unless it has ended.
fn next_page(folder: &Path, open: Option<ReadDir>) -> io::Result<(Vec<Entry>, Option<ReadDir>)> {
    let mut page = Vec::new();
    let Some(mut listing) = open.map_or_else(|| found(fs::read_dir(folder)), |open| Ok(Some(open)))? else {
        return Ok((page, None));
    };
    for _ in 0..PAGE_ENTRIES {
        let Some(listed) = listing.next().transpose()? else { return Ok((page, None)) };
        let path = listed.path();
        if let Some(file) = found(fs::metadata(&path))? {
            page.push(Entry { is_link: listed.file_type()?.is_symlink(), ..entry(&path, &file)? });
        }
    }
    Ok((page, Some(listing)))
}

fn entry(path: &Path, file: &Metadata) -> io::Result<Entry> {
    Ok(Entry {
        name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        is_folder: file.is_dir(),
        is_link: false,
        bytes: file.len(),
        block_bytes: BLOCK_BYTES,
        modified_ms: file.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
        tag: String::new(),
    })
}

fn create(path: &Path, readers: Readers) -> io::Result<File> {
    make_folder_of(path, readers)?;
    File::options().write(true).create_new(true).mode(0o666 & allowed_for(readers)).open(path)
}

fn make_folder_of(path: &Path, readers: Readers) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(allowed_for(readers)).create(path.parent().unwrap_or(path))
}

fn allowed_for(readers: Readers) -> u32 {
    0o777 & !readers.mask().unwrap_or(0)
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// NFS reports a file that another client has removed as stale.
fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    const ABSENT: [ErrorKind; 3] = [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::StaleNetworkFileHandle];
    match outcome {
        Err(error) if ABSENT.contains(&error.kind()) => Ok(None),
        outcome => outcome.map(Some),
    }
}
