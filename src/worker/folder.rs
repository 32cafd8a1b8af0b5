//! The folder that is an attempt's working directory, `HOME` and `TMPDIR`.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::task::remove;

const MODE: u32 = 0o700;
/// A socket's whole path has 107 bytes at most, of which Python's `multiprocessing` needs 32.
const MAX_PARENT_BYTES: usize = 66;

/// Each attempt of a slot gets a new path. A folder that was left empty is renamed to the next
/// one: making and removing it would cost a fifth of a short task's time.
pub(super) struct Folder {
    slot: u32,
    parent: PathBuf,
    uses: u64,
    /// Whether the folder at the present path exists, as good as new.
    is_pristine: bool,
}

impl Folder {
    /// Where the folders of the slot with this process id go.
    pub(super) fn parent_for(slot: u32, tasks: &Path) -> PathBuf {
        tasks.join(slot.to_string())
    }

    pub(super) fn new(tasks: &Path) -> Self {
        let slot = std::process::id();
        Self { slot, parent: Self::parent_for(slot, tasks), uses: 0, is_pristine: false }
    }

    pub(super) fn path(&self) -> PathBuf {
        self.parent.join(self.uses.to_string())
    }

    /// Another way to the same folder, if the usual one leaves no room for the name of a Unix socket. It leads through
    /// the slot's current folder, so there is no link to be removed or replaced.
    pub(super) fn short_path(&self) -> Option<PathBuf> {
        let (slot, uses) = (self.slot, self.uses);
        (self.parent.as_os_str().len() > MAX_PARENT_BYTES).then(|| format!("/proc/{slot}/cwd/{slot}/{uses}").into())
    }

    pub(super) fn prepare(&self) -> io::Result<()> {
        if self.is_pristine { Ok(()) } else { DirBuilder::new().recursive(true).mode(MODE).create(self.path()) }
    }

    /// Removes whatever the attempt has left.
    pub(super) fn clear(&mut self) {
        let path = self.path();
        self.is_pristine = path.symlink_metadata().is_ok_and(|folder| folder.mode() == libc::S_IFDIR | MODE)
            && fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none());
        if !self.is_pristine {
            remove(&path);
        }
    }

    /// Moves on to the next attempt's path. It is done while the result travels, when nobody waits for it.
    pub(super) fn advance(&mut self) {
        let used = self.path();
        self.uses += 1;
        self.is_pristine = self.is_pristine && fs::rename(used, self.path()).is_ok();
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        remove(&self.parent);
    }
}
