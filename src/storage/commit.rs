//! The output committer: how a stage takes an output folder, fills it and marks it.
//!
//! ```text
//! _temporary/claim            who is writing the folder
//! _temporary/JOB/ATTEMPT/...  the receipts of one attempt's uploads, under the names that its files are to have
//! _temporary/trash            where the files that are being replaced go, if they are kept
//! _SUCCESS                    the folder holds the files of every winning attempt, and nothing else
//! ```
//!
//! Nothing here trusts that an upload is still there. The folder is listed, and compared with what the winners said
//! that they had uploaded.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{DRAFT_MARK, Entry, Result, Source, Storage, StorageError};
use crate::model::{AttemptId, FolderStep, Inventory, JobId, Tally, Winners};
use crate::retry::MayPass;

pub(crate) const TEMPORARY: &str = "_temporary";
pub(crate) const MARK: &str = "_SUCCESS";
const CLAIM: &str = "claim";
const MAX_CLAIM_BYTES: u64 = 1024;
pub(super) const UPLOADS_AT_ONCE: usize = 8;
/// A folder that is found to hold this many files more than it should is not looked through to its end.
const MAX_STRAYS: u64 = 10_000;

/// An output folder.
#[derive(Clone, Copy)]
pub(crate) struct Folder<'a> {
    pub(crate) storage: &'a dyn Storage,
    pub(crate) path: &'a str,
}

/// The stage that is to fill a folder.
pub(crate) struct Writer {
    pub(crate) job: JobId,
    /// The stage's name in words, such as `the stage a of job j1 in the pool p`. No other stage anywhere has the same.
    pub(crate) name: String,
    pub(crate) home_with_trash: Option<String>,
}

impl Folder<'_> {
    /// Where an attempt keeps its receipts.
    pub(crate) fn receipts_of(&self, job: JobId, attempt: AttemptId) -> String {
        self.temporary(&format!("{job}/{}", attempt.0))
    }

    /// Returns what the folder then holds, as far as the step has looked. After an error that may pass, the step is to
    /// be taken again. After any other, the writer has nothing left in the folder but files that were completed.
    pub(crate) async fn take(&self, step: &FolderStep, writer: &Writer) -> Result<Inventory> {
        let outcome = match step {
            FolderStep::Claim { kept } => self.claim(writer, *kept).await.map(|()| kept.unwrap_or_default()),
            FolderStep::Vet { kept, winners, files } => self.vet(writer, kept, winners, *files).await.map(|()| *kept),
            FolderStep::Clear => self.clear(writer).await.map(|()| Inventory::default()),
            FolderStep::Leave => self.release(writer).await.map(|_| Inventory::default()),
            FolderStep::Gather { kept, winners, expected } => self.gather(writer, *kept, winners, *expected).await,
            FolderStep::Close { gathered, is_complete } => self.close(writer, gathered, *is_complete).await,
        };
        match outcome {
            Err(error) if !error.may_pass() => match self.give_up(writer).await {
                Err(setback) if setback.may_pass() => Err(setback),
                _ => Err(error),
            },
            outcome => outcome,
        }
    }

    /// What the folder holds, for a writer that is to find at most so many files there. It is an error if anyone is
    /// writing it.
    pub(crate) async fn inspect(&self, files: u64) -> Result<Inventory> {
        let (found, has_temporary) = self.survey(files).await?;
        if has_temporary {
            self.check_unwritten(self.holder().await?).await?;
        }
        Ok(found)
    }

    async fn check_unwritten(&self, holder: Option<String>) -> Result<()> {
        if let Some(holder) = holder {
            return Err(self.refusal(&format!("is being written by {holder}")));
        }
        // The draft of a claim that failed is nobody's work.
        let is_work = |entry: &Entry| !entry.name.starts_with(&format!("{CLAIM}{DRAFT_MARK}"));
        let temporary = self.within(TEMPORARY);
        if self.storage.list(&temporary).try_any(|page| async move { page.iter().any(is_work) }).await? {
            return Err(self.refusal(&format!("has a {TEMPORARY} of some other writer's")));
        }
        Ok(())
    }

    async fn claim(&self, writer: &Writer, kept: Option<Inventory>) -> Result<()> {
        let check = |found: Inventory| match kept {
            Some(kept) if found != kept && kept == Inventory::default() => {
                Err(self.refusal("exists already: remove it, or name another"))
            }
            Some(kept) if found != kept => Err(self.refusal(&found.change_since(&kept))),
            _ => Ok(()),
        };
        let files = kept.map_or(0, |kept| kept.tally.files);
        let (found, has_temporary) = self.survey(files).await?;
        let holder = if has_temporary { self.holder().await? } else { None };
        if holder.as_ref() != Some(&writer.name) {
            // This check comes first, so that nothing is ever put in a folder that another writer has finished.
            if kept.is_some() && has_temporary {
                self.check_unwritten(holder).await?;
            }
            check(found)?;
            self.hold(writer).await?;
        }
        check(self.inventory(files).await?)
    }

    async fn hold(&self, writer: &Writer) -> Result<()> {
        self.storage.make_folder(&self.within(TEMPORARY)).await?;
        if self.storage.put_if_absent(&self.temporary(CLAIM), Source::Bytes(writer.name.clone().into())).await? {
            return Ok(());
        }
        // A request that was sent twice meets its own claim, so only the contents tell.
        match self.holder().await? {
            Some(holder) if holder == writer.name => Ok(()),
            Some(holder) => Err(self.refusal(&format!("is being written by {holder}"))),
            None => Err(self.refusal("was removed while it was being written")),
        }
    }

    async fn gather(
        &self,
        writer: &Writer,
        kept: Option<Inventory>,
        winners: &Winners,
        expected: Option<Tally>,
    ) -> Result<Inventory> {
        if self.holder().await?.as_ref() != Some(&writer.name) {
            // The folder may have been removed, and filled by another writer since. Format 1 made no claims.
            if let Some(kept) = kept.filter(|_| winners.untallied.is_empty())
                && self.inventory(kept.tally.files).await? != kept
            {
                return Err(self.refusal("was removed or changed while it was being written"));
            }
            self.hold(writer).await?;
        }
        let job = writer.job;
        let tallied = winners.attempts.iter().map(|attempt| self.receipts_of(job, *attempt));
        let untallied =
            winners.untallied.iter().map(|(index, number)| self.temporary(&format!("{job}-{index}-{number}")));
        let mut completions = stream::iter(Vec::from_iter(tallied.chain(untallied)))
            .map(|receipts| self.complete(receipts))
            .buffer_unordered(UPLOADS_AT_ONCE);
        while completions.try_next().await?.is_some() {}

        let found = self.inventory(expected.map_or(u64::MAX, |expected| expected.files)).await?;
        match expected {
            Some(expected) if found.tally != expected => Err(self.refusal(&format!(
                "holds {}, which are not the {expected} that its tasks wrote: files were removed, added or changed",
                found.tally
            ))),
            Some(_) if found.is_marked => Err(self.refusal(&format!("has a {MARK} from elsewhere"))),
            _ => Ok(Inventory { is_marked: false, ..found }),
        }
    }

    /// Completes one attempt's uploads. Tasks may share folders, but not files.
    async fn complete(&self, receipts: String) -> Result<()> {
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            // Receipts go as they are completed, which would disturb a listing that is under way.
            for entry in self.storage.list_all(&format!("{receipts}{folder}")).await? {
                let name = format!("{folder}/{}", entry.name);
                let (receipt, target) = (format!("{receipts}{name}"), format!("{}{name}", self.path));
                if entry.is_folder {
                    folders.push(name);
                } else if name[1..] != *MARK && !self.storage.complete_upload(&receipt, &target).await? {
                    return Err(written_twice(&name[1..]));
                }
            }
        }
        Ok(())
    }

    async fn close(&self, writer: &Writer, gathered: &Inventory, is_complete: bool) -> Result<Inventory> {
        if let Some(other) = self.release(writer).await? {
            return Err(self.refusal(&format!("is being written by {other}")));
        }
        let found = self.inventory(gathered.tally.files).await?;
        if !found.has_same_files(gathered) {
            return Err(self.refusal(&found.change_since(gathered)));
        }
        match (is_complete, found.is_marked) {
            (true, false) => self.storage.put(&self.within(MARK), Source::Bytes(Bytes::new())).await?,
            // The job was killed while this step was marking the folder.
            (false, true) => self.storage.delete(&self.within(MARK)).await?,
            _ => {}
        }
        if !is_complete {
            self.storage.remove_if_empty(self.path).await?;
        }
        Ok(Inventory { is_marked: is_complete, ..found })
    }

    async fn give_up(&self, writer: &Writer) -> Result<()> {
        self.release(writer).await?;
        self.storage.remove_if_empty(self.path).await
    }

    /// Aborts what is left of the writer's uploads, and gives its claim up. Returns who else holds the folder.
    async fn release(&self, writer: &Writer) -> Result<Option<String>> {
        let holder = self.holder().await?;
        if holder.as_ref() == Some(&writer.name) {
            return self.storage.abort_uploads(&self.within(TEMPORARY)).await.map(|()| None);
        }
        self.storage.abort_uploads(&self.temporary(&writer.job.to_string())).await?;
        self.storage.remove_if_empty(&self.within(TEMPORARY)).await.map(|()| holder)
    }

    pub(super) async fn holder(&self) -> Result<Option<String>> {
        let claim = self.temporary(CLAIM);
        self.storage.refresh(&claim).await?;
        let name = self.storage.get(&claim, Some(0..MAX_CLAIM_BYTES)).await?;
        Ok(name.map(|name| String::from_utf8_lossy(&name).into_owned()))
    }

    pub(super) async fn inventory(&self, files: u64) -> Result<Inventory> {
        Ok(self.survey(files).await?.0)
    }

    /// What the folder holds, and whether it has a `_temporary`. It stops early once it has found far more than so many
    /// `files`. A link, and a folder with nothing in it, count as files: no writer makes either.
    async fn survey(&self, files: u64) -> Result<(Inventory, bool)> {
        let (mut found, mut has_temporary, mut folders) = (Inventory::default(), false, vec![String::new()]);
        self.storage.refresh(self.path).await?;
        while let Some(folder) = folders.pop() {
            let (path, mut is_empty) = (format!("{}{folder}", self.path), true);
            let mut pages = self.storage.list(&path);
            while let Some(page) = pages.try_next().await? {
                for entry in page {
                    is_empty = false;
                    let name = format!("{folder}/{}", entry.name);
                    match &name[1..] {
                        TEMPORARY => has_temporary = true,
                        MARK if !entry.is_folder => found.is_marked = true,
                        _ if entry.is_folder && !entry.is_link => folders.push(name),
                        name => found.add_file(name, entry.bytes, entry.modified_ms),
                    }
                }
                if found.tally.files + folders.len() as u64 > files.saturating_add(MAX_STRAYS) {
                    return Err(self.refusal(&format!("holds over {MAX_STRAYS} files that are not the job's")));
                }
            }
            if is_empty && !folder.is_empty() {
                found.add_file(&folder, 0, 0);
            }
        }
        Ok((found, has_temporary))
    }

    pub(super) fn within(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    pub(super) fn temporary(&self, name: &str) -> String {
        format!("{}/{TEMPORARY}/{name}", self.path)
    }

    pub(super) fn refusal(&self, problem: &str) -> StorageError {
        StorageError::Refused(format!("{} {problem}", self.storage.location(self.path)))
    }
}

pub(super) fn written_twice(name: &str) -> StorageError {
    let advice = "give each task's files names of their own, say with MITTEN_TASK_INDEX";
    StorageError::Refused(format!("two tasks wrote {name}, or it was there already: {advice}"))
}
