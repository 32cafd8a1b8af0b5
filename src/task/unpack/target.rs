//! The folder that an archive is unpacked into. Nothing is put outside it, and no more than its limit is put in it.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{Mode, UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

/// What an entry is charged beside its contents. This also bounds the number of entries.
const ENTRY_BYTES: u64 = 4096;

pub(super) struct Target<'a> {
    root: &'a Path,
    bytes: u64,
    limit: u64,
    /// A folder's time can be set only when all is in it.
    folder_times: Vec<(PathBuf, TimeSpec)>,
}

impl<'a> Target<'a> {
    pub(super) fn create(root: &'a Path, limit: u64) -> io::Result<Self> {
        fs::create_dir(root).map(|()| Self { root, bytes: 0, limit, folder_times: Vec::new() })
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn add_folder(&mut self, name: &Path, time: TimeSpec) -> io::Result<()> {
        let path = self.place_for(name)?;
        fs::create_dir_all(&path)?;
        self.folder_times.push((path, time));
        Ok(())
    }

    /// The file keeps the run bits of `mode`, and its time, which Python's compiled files are checked against.
    pub(super) fn add_file(&mut self, name: &Path, contents: impl Read, mode: u32, time: TimeSpec) -> io::Result<()> {
        let path = self.cleared_place_for(name)?;
        let mut file = File::create_new(&path)?;
        self.charge(io::copy(&mut contents.take(self.limit - self.bytes + 1), &mut file)?)?;
        file.set_permissions(Permissions::from_mode(0o444 | (mode & 0o111)))?;
        set_time(&path, time)
    }

    pub(super) fn add_link(&mut self, name: &Path, target: &Path, time: TimeSpec) -> io::Result<()> {
        let path = self.cleared_place_for(name)?;
        symlink(target, &path).and_then(|()| set_time(&path, time))
    }

    pub(super) fn add_hard_link(&mut self, name: &Path, original: &Path) -> io::Result<()> {
        let original = self.place_for(original)?;
        // `tar` stores a file that it is given twice as a link to itself.
        if original == self.place_for(name)? { Ok(()) } else { fs::hard_link(original, self.cleared_place_for(name)?) }
    }

    pub(super) fn add_pipe(&mut self, name: &Path, time: TimeSpec) -> io::Result<()> {
        let path = self.cleared_place_for(name)?;
        nix::unistd::mkfifo(&path, Mode::from_bits_truncate(0o444))?;
        set_time(&path, time)
    }

    /// Returns the size of what was made.
    pub(super) fn finish(self) -> io::Result<u64> {
        for (folder, time) in &self.folder_times {
            // A later entry may have turned a link on the way there, so that it leads outside.
            if self.holds(folder) {
                set_time(folder, *time)?;
            }
        }
        let mut folders = vec![self.root.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in folder.read_dir()? {
                let entry = entry?;
                folders.extend(entry.file_type()?.is_dir().then(|| entry.path()));
            }
            fs::set_permissions(folder, Permissions::from_mode(0o555))?;
        }
        Ok(self.bytes)
    }

    /// Makes the folders above an entry. An absolute name is taken from the root, as `tar` and Hadoop take it. A link
    /// may point anywhere, but no entry is put through one that leads outside.
    fn place_for(&mut self, name: &Path) -> io::Result<PathBuf> {
        self.charge(ENTRY_BYTES)?;
        let escape = || io::Error::other(format!("its entry {name:?} would end up outside its folder"));
        let mut path = self.root.to_owned();
        for part in name.components() {
            match path.symlink_metadata() {
                Err(_) => fs::create_dir(&path)?,
                Ok(it) if it.is_symlink() && !self.holds(&path) => return Err(escape()),
                Ok(_) => {}
            }
            match part {
                Component::Normal(part) => path.push(part),
                Component::ParentDir => return Err(escape()),
                _ => {}
            }
        }
        Ok(path)
    }

    /// A later entry replaces an earlier one, and is never written through it.
    fn cleared_place_for(&mut self, name: &Path) -> io::Result<PathBuf> {
        let path = self.place_for(name)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(io::Error::other(format!("{name:?}: {error}")))
            }
            _ => Ok(path),
        }
    }

    fn holds(&self, path: &Path) -> bool {
        path.canonicalize().ok().zip(self.root.canonicalize().ok()).is_some_and(|(path, root)| path.starts_with(root))
    }

    fn charge(&mut self, bytes: u64) -> io::Result<()> {
        self.bytes += bytes;
        if self.bytes > self.limit { Err(super::too_large(self.limit)) } else { Ok(()) }
    }
}

fn set_time(path: &Path, time: TimeSpec) -> io::Result<()> {
    Ok(utimensat(AT_FDCWD, path, &TimeSpec::UTIME_OMIT, &time, UtimensatFlags::NoFollowSymlink)?)
}
