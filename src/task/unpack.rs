//! Unpacking tar, tar.gz and zip into a read-only folder, with run bits and links kept.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use tar::EntryType;

/// What an entry is charged beside its contents. It also bounds their number.
const ENTRY_BYTES: u64 = 4096;
const MAX_LINK_BYTES: u64 = 4096;

struct Target<'a> {
    root: &'a Path,
    bytes: u64,
    limit: u64,
}

/// Returns the size of what it made. The kind of archive is told by its first bytes.
pub(super) fn unpack(mut archive: File, root: &Path, limit: u64) -> io::Result<u64> {
    let mut magic = Vec::new();
    archive.rewind()?;
    (&archive).take(262).read_to_end(&mut magic)?;
    archive.rewind()?;
    fs::create_dir(root)?;
    let (mut target, archive) = (Target { root, bytes: 0, limit }, BufReader::with_capacity(1 << 20, archive));
    match &magic[..] {
        [0x1f, 0x8b, ..] => target.add_tar(MultiGzDecoder::new(archive))?,
        tar if tar.ends_with(b"ustar") => target.add_tar(archive)?,
        [b'P', b'K', ..] => target.add_zip(archive)?,
        _ => return Err(io::Error::other("it is not a tar, tar.gz or zip archive")),
    }
    make_read_only(root)?;
    Ok(target.bytes)
}

pub(super) fn too_large(limit: u64) -> io::Error {
    io::Error::other(format!("it takes more than the {} MB of mitten.worker.cache-mb", limit >> 20))
}

impl Target<'_> {
    fn add_tar(&mut self, bytes: impl Read) -> io::Result<()> {
        let mut archive = tar::Archive::new(bytes);
        for entry in archive.entries()? {
            let mut entry = entry?;
            if entry.header().entry_type() == EntryType::XGlobalHeader {
                continue;
            }
            let (path, link) = (self.place_for(&entry.path()?)?, entry.link_name()?.unwrap_or_default().into_owned());
            match entry.header().entry_type() {
                EntryType::Directory => fs::create_dir_all(path)?,
                EntryType::Symlink => symlink(link, cleared(&path)?)?,
                EntryType::Link => fs::hard_link(self.place_for(&link)?, cleared(&path)?)?,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let (mode, seconds) = (entry.header().mode()?, entry.header().mtime()?);
                    // Python's compiled files hold their sources' times.
                    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds.min(u32::MAX.into()));
                    self.add_file(&path, &mut entry, mode)?.set_modified(time)?;
                }
                // Devices and pipes.
                _ => {}
            }
        }
        // The checksum of a compressed archive comes after its last entry.
        io::copy(&mut archive.into_inner().take(self.limit), &mut io::sink()).map(drop)
    }

    fn add_zip(&mut self, bytes: impl Read + Seek) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(bytes)?;
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            // Some programs on Windows write its own slashes.
            let path = self.place_for(Path::new(&entry.name()?.replace('\\', "/")))?;
            if entry.is_dir() {
                fs::create_dir_all(path)?;
            } else if entry.is_symlink() {
                symlink(io::read_to_string(entry.take(MAX_LINK_BYTES))?, cleared(&path)?)?;
            } else {
                let mode = entry.unix_mode().unwrap_or(0);
                self.add_file(&path, &mut entry, mode)?;
            }
        }
        Ok(())
    }

    /// Makes the folders above an entry. A link may point anywhere, but no entry is put through one
    /// that leads outside.
    fn place_for(&mut self, name: &Path) -> io::Result<PathBuf> {
        self.charge(ENTRY_BYTES)?;
        let escape = || io::Error::other(format!("its entry {name:?} would end up outside its folder"));
        let mut path = self.root.to_owned();
        for part in name.components() {
            match path.symlink_metadata() {
                Err(_) => fs::create_dir(&path)?,
                Ok(it) if it.is_symlink() && !path.canonicalize()?.starts_with(self.root.canonicalize()?) => {
                    return Err(escape());
                }
                Ok(_) => {}
            }
            match part {
                Component::Normal(part) => path.push(part),
                Component::CurDir => {}
                _ => return Err(escape()),
            }
        }
        Ok(path)
    }

    fn add_file(&mut self, path: &Path, contents: &mut impl Read, mode: u32) -> io::Result<File> {
        let mut file = File::create_new(cleared(path)?)?;
        let bytes = io::copy(&mut contents.take(self.limit - self.bytes + 1), &mut file)?;
        self.charge(bytes)?;
        file.set_permissions(Permissions::from_mode(0o444 | (mode & 0o111)))?;
        Ok(file)
    }

    fn charge(&mut self, bytes: u64) -> io::Result<()> {
        self.bytes += bytes;
        if self.bytes > self.limit { Err(too_large(self.limit)) } else { Ok(()) }
    }
}

/// A later entry replaces an earlier one, and is never written through it.
fn cleared(path: &Path) -> io::Result<&Path> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(path),
    }
}

fn make_read_only(root: &Path) -> io::Result<()> {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()? {
            let entry = entry?;
            folders.extend(entry.file_type()?.is_dir().then(|| entry.path()));
        }
        fs::set_permissions(folder, Permissions::from_mode(0o555))?;
    }
    Ok(())
}
