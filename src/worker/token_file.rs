//! The file in which a slot's task finds its token.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::model::Secret;
use crate::task;

const MODE: u32 = 0o600;

/// The file with a task's token. It is kept open and overwritten, since a new file for each task would slow a short
/// one.
pub(super) struct TokenFile {
    pub(super) path: PathBuf,
    file: Option<File>,
}

impl TokenFile {
    pub(super) fn in_folder(folder: &Path) -> Self {
        Self { path: folder.join("token"), file: None }
    }

    pub(super) fn write(&mut self, token: &Secret) -> io::Result<()> {
        let bytes = token.expose().as_bytes();
        let is_untouched = |file: &File| {
            file.metadata().is_ok_and(|it| (it.nlink(), it.len(), it.mode() & 0o777) == (1, bytes.len() as u64, MODE))
        };
        let file = match self.file.take().filter(is_untouched) {
            Some(file) => file,
            None => {
                task::remove(&self.path);
                self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
                File::options().write(true).create_new(true).mode(MODE).open(&self.path)?
            }
        };
        self.file.insert(file).write_all_at(bytes, 0)
    }
}
