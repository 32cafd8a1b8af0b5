//! A stage's output folder. Each attempt uploads to a folder of its own under `_temporary`, and when the
//! stage ends, the winners' files are moved up. Every step can be repeated after a crash.

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::model::JobId;
use crate::storage::{FileSystems, Source, Storage, StorageError};

const TEMPORARY: &str = "_temporary";
const MOVES_AT_ONCE: usize = 8;

/// Returns the folder's location in full.
pub(super) async fn check_unused(systems: &FileSystems, folder: &str) -> Result<String, StorageError> {
    let (system, path) = systems.open(folder)?;
    match system.status(&path).await? {
        Some(_) => {
            Err(StorageError::Refused(format!("{} exists already: remove it, or name another", system.location(&path))))
        }
        None => Ok(system.location(&path)),
    }
}

/// Fails before any task has run if the folder cannot be written.
pub(crate) async fn prepare(systems: &FileSystems, folder: &str) -> Result<(), StorageError> {
    let (system, path) = systems.open(folder)?;
    system.put(&format!("{path}/{TEMPORARY}/probe"), Source::Bytes(Default::default())).await
}

pub(crate) fn of_attempt(folder: &str, job: JobId, index: u32, number: u32) -> String {
    format!("{folder}/{TEMPORARY}/{job}-{index}-{number}")
}

/// Moves up the files of the `winners`, each a task's index and an attempt's number. A folder that
/// `is_complete` gets `_SUCCESS`; any other is removed if it is empty. What cannot be moved stays, so a
/// repetition fails in the same way.
pub(crate) async fn commit(
    systems: &FileSystems,
    folder: &str,
    job: JobId,
    winners: &[(u32, u32)],
    is_complete: bool,
) -> Result<(), StorageError> {
    let (system, path) = systems.open(folder)?;
    let moves = Vec::from_iter(
        winners.iter().map(|(index, number)| move_up(&*system, of_attempt(&path, job, *index, *number), &path)),
    );
    stream::iter(moves).buffer_unordered(MOVES_AT_ONCE).try_collect::<()>().await?;
    system.delete(&format!("{path}/{TEMPORARY}")).await?;
    if is_complete {
        system.put(&format!("{path}/_SUCCESS"), Source::Bytes(Default::default())).await?;
    } else if system.list_all(&path).await?.is_empty() {
        system.delete(&path).await?;
    }
    Ok(())
}

/// Tasks may share folders, but not files.
async fn move_up(system: &dyn Storage, from: String, to: &str) -> Result<(), StorageError> {
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        for entry in system.list_all(&format!("{from}{folder}")).await? {
            let name = format!("{folder}/{}", entry.name);
            if entry.is_folder {
                folders.push(name);
            } else if name != "/_SUCCESS"
                && !system.complete_upload(&format!("{from}{name}"), &format!("{to}{name}")).await?
            {
                let (name, advice) =
                    (&name[1..], "give each task's files names of their own, say with MITTEN_TASK_INDEX");
                return Err(StorageError::Refused(format!("two tasks wrote {name}: {advice}")));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_commit_that_is_repeated_after_a_clash_fails_again() {
        let (folder, job) = (tempfile::tempdir().unwrap(), JobId(1));
        let (path, systems) =
            (folder.path().to_str().unwrap(), FileSystems { caller: Default::default(), default: None, staging: None });
        for index in 0..2 {
            std::fs::create_dir_all(of_attempt(path, job, index, 1)).unwrap();
            std::fs::write(of_attempt(path, job, index, 1) + "/same", "").unwrap();
        }
        for _ in 0..2 {
            let error = commit(&systems, path, job, &[(0, 1), (1, 1)], true).await.unwrap_err();
            assert!(error.to_string().starts_with("two tasks wrote same"));
        }
        assert!(!folder.path().join("_SUCCESS").exists());
    }
}
