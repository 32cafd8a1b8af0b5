//! Replacing what an output folder holds. Nothing of it is touched until all the new files are known to be uploaded.

use std::collections::HashSet;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::commit::{Folder, MARK, TEMPORARY, UPLOADS_AT_ONCE, Writer, written_twice};
use super::{Entry, Result, Source};
use crate::model::{Inventory, Tally, Winners};

const TRASH_NOTE: &str = "trash";
/// A folder with more files than this is unlikely to be one job's output.
const MAX_FILES: u64 = 2_000_000;

impl Folder<'_> {
    /// All that the folder holds. It is an error if anyone is writing it or, if it `is_to_go`, a folder inside it.
    pub(crate) async fn inspect_whole(&self, is_to_go: bool) -> Result<Inventory> {
        let found = self.inspect(MAX_FILES).await?;
        if is_to_go {
            self.walk(self.path, |name, _| match name.split_once(&format!("/{TEMPORARY}/")) {
                Some((inner, _)) => Err(self.refusal(&format!("holds {inner}, which is being written"))),
                None => Ok(()),
            })
            .await?;
        }
        Ok(found)
    }

    pub(super) async fn vet(&self, writer: &Writer, kept: &Inventory, winners: &Winners, files: u64) -> Result<()> {
        self.check_held_by(writer).await?;
        let found = self.inventory(kept.tally.files).await?;
        if found != *kept {
            return Err(self.refusal(&format!("{}, so it is not replaced", found.change_since(kept))));
        }
        let mut names = HashSet::new();
        for attempt in &winners.attempts {
            let note = |name: &str, _: &Entry| {
                names.insert(Tally::of_file(name, 0).names).then_some(()).ok_or_else(|| written_twice(name))
            };
            self.walk(&self.receipts_of(writer.job, *attempt), note).await?;
        }
        if names.len() as u64 != files {
            return Err(self.refusal(&format!("is not replaced: {} of its tasks' {files} files are left", names.len())));
        }
        self.choose_trash(writer).await
    }

    /// The choice of trash is noted in the folder, so that a swap which is taken up again uses the same one.
    async fn choose_trash(&self, writer: &Writer) -> Result<()> {
        let Some(mut trash) = self.storage.trash_of(self.path, writer.home_with_trash.as_deref()).await? else {
            return Ok(());
        };
        let fits = |name: &str, entry: &Entry| match entry.bytes <= self.storage.movable_bytes() {
            true => Ok(()),
            false => Err(self.refusal(&format!("is not replaced: {name} is too large to be moved to the trash"))),
        };
        self.walk(self.path, fits).await?;
        if self.storage.status(&trash).await?.is_some() {
            trash = format!("{trash}.{}", writer.job);
        }
        self.storage.put(&self.temporary(TRASH_NOTE), Source::Bytes(trash.into())).await
    }

    pub(super) async fn clear(&self, writer: &Writer) -> Result<()> {
        self.check_held_by(writer).await?;
        self.storage.delete(&self.within(MARK)).await?;
        if let Some(trash) = self.storage.get(&self.temporary(TRASH_NOTE), None).await? {
            let (trash, mut names) = (String::from_utf8_lossy(&trash), Vec::new());
            self.walk(self.path, |name, _| {
                names.push(name.to_owned());
                Ok(())
            })
            .await?;
            let moves = names.iter().map(|name| (self.within(name), format!("{trash}/{name}")));
            let moves = stream::iter(Vec::from_iter(moves))
                .map(|(from, to)| async move { self.storage.move_file(&from, &to).await });
            moves.buffer_unordered(UPLOADS_AT_ONCE).try_collect::<()>().await?;
        }
        let entries = self.storage.list_all(self.path).await?.into_iter().filter(|entry| entry.name != TEMPORARY);
        let (folders, files): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.is_folder);
        self.storage.delete_files(&Vec::from_iter(files.iter().map(|file| self.within(&file.name)))).await?;
        for folder in folders {
            self.storage.delete(&self.within(&folder.name)).await?;
        }
        Ok(())
    }

    async fn check_held_by(&self, writer: &Writer) -> Result<()> {
        match self.holder().await?.as_ref() == Some(&writer.name) {
            true => Ok(()),
            false => Err(self.refusal("was removed while it was being written")),
        }
    }

    /// Shows each file and link below `root`, but for those in its `_temporary`, by its path from there.
    async fn walk(&self, root: &str, mut visit: impl FnMut(&str, &Entry) -> Result<()>) -> Result<()> {
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            let path = format!("{root}{folder}");
            let mut pages = self.storage.list(&path);
            while let Some(page) = pages.try_next().await? {
                for entry in page {
                    let name = format!("{folder}/{}", entry.name);
                    match &name[1..] {
                        TEMPORARY => {}
                        _ if entry.is_folder && !entry.is_link => folders.push(name),
                        name => visit(name, &entry)?,
                    }
                }
            }
        }
        Ok(())
    }
}
