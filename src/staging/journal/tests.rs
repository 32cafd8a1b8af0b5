//! On a local folder and on object stores. The entries are letters.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::format::{FILE_HEAD, Kind, Name};
use super::replay::Backwards;
use super::*;
use crate::fuzz::{assert_mixed, damaged};
use crate::staging::{Location, Staging};
use crate::storage::Storage;
use crate::storage::memory::Memory;
use crate::storage::minio::Minio;

/// From words such as `0:ab`, a position and a body.
fn file(batches: &str) -> Vec<u8> {
    batches.split_whitespace().filter_map(|batch| batch.split_once(':')).fold(FILE_HEAD.to_vec(), |file, (at, body)| {
        Batch { position: at.parse().unwrap(), body: body.to_owned().into() }.encode(file).into()
    })
}

/// The snapshot, a `+`, and the entries.
fn text(contents: &Contents) -> String {
    let entries = Vec::from_iter(contents.batches()).concat();
    String::from_utf8_lossy(&[contents.snapshot().unwrap_or_default(), &entries].join(&b'+')).into_owned()
}

/// Oldest first.
fn replay(files: &[(Kind, Vec<u8>)]) -> Result<String, String> {
    let mut reader = Backwards::default();
    for (number, (kind, bytes)) in files.iter().enumerate().rev() {
        if reader.add(Name { epoch: 1, number: number as u32, kind: *kind }, &bytes.clone().into())? {
            break;
        }
    }
    reader.finish().map(|contents| text(&contents)).map_err(|(_, problem)| problem)
}

fn log(batches: &str) -> (Kind, Vec<u8>) {
    (Kind::Log, file(batches))
}

fn snapshot(batch: &str) -> (Kind, Vec<u8>) {
    (Kind::Snapshot, file(batch))
}

#[test]
fn a_last_log_cut_or_zeroed_at_any_byte_gives_its_whole_batches() {
    let whole = file("0:ab 2:cde");
    for length in 0..=whole.len() {
        let expected = ["+", "+ab", "+abcde"][usize::from(length >= 30) + usize::from(length == whole.len())];
        for padded in [length, whole.len(), 4096] {
            let mut cut = whole[..length].to_vec();
            cut.resize(padded, 0);
            assert_eq!(replay(&[(Kind::Log, cut)]).as_deref(), Ok(expected), "{length} of {padded}");
        }
    }
}

#[test]
fn any_changed_byte_is_reported_with_its_batch() {
    let whole = file("0:ab 2:cde");
    for place in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[place] ^= 0x12;
        let expected = match place {
            ..7 => "it does not start as a journal's file does",
            7 => "it has format 16, from a newer Mitten: upgrade this one",
            8..30 => "the batch at byte 8 fails its checksum",
            _ => "the batch at byte 30 fails its checksum",
        };
        assert_eq!(replay(&[(Kind::Log, bytes)]), Err(expected.into()));
    }
}

#[test]
fn a_cut_anywhere_but_at_the_end_is_damage() {
    let whole = file("0:ab 2:cde");
    for length in 0..whole.len() {
        assert!(replay(&[(Kind::Log, whole[..length].to_vec()), log("5:f")]).is_err(), "{length}");
    }
    let whole = file("5:STATE");
    for length in 0..whole.len() {
        assert!(replay(&[log("0:abcde"), (Kind::Snapshot, whole[..length].to_vec())]).is_err(), "{length}");
    }
    let gap = "it ends at position 2, but 1-000001.log goes on at 5";
    assert_eq!(replay(&[log("0:ab"), log("5:f")]), Err(gap.into()));
    assert!(replay(&[snapshot("2:STATE"), log("5:f")]).is_err());
}

#[test]
fn a_later_file_wins_over_what_failed_or_was_shut_out() {
    assert_eq!(replay(&[log("0:ab 2:c"), log(""), log("2:c 3:d")]).unwrap(), "+abcd");
    let shut_out = [log("0:ab 2:c 3:X"), snapshot("4:WRONG"), log("4:Y")];
    assert_eq!(replay(&[&shut_out[..], &[log("2:cd")]].concat()).unwrap(), "+abcd");
    assert_eq!(replay(&[log("0:ab"), snapshot("2:STATE"), log("2:c"), log("")]).unwrap(), "STATE+c");
}

#[test]
fn a_damaged_journal_is_read_or_refused() {
    assert_mixed(damaged(&file("2:c 3:de 5:f"), 5000).map(|bytes| {
        let outcome = replay(&[snapshot("2:S"), (Kind::Log, bytes)]);
        outcome.inspect(|text| assert!("S+cdef".starts_with(text), "{text}")).is_ok()
    }));
}

struct Place(TempDir, Staging);

impl Place {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let url = url::Url::from_file_path(folder.path()).unwrap();
        let location = Location { url, name_nodes: Vec::new(), native: Default::default(), copies: None };
        Self(folder, Staging::open(&location, &Default::default(), &Default::default()).unwrap())
    }

    fn on(storage: Arc<dyn Storage>) -> Self {
        Self(TempDir::new().unwrap(), Staging::on(storage))
    }

    async fn open(&self) -> (Journal, String) {
        let claim = self.1.claim("pool").await.unwrap();
        let contents = claim.read().await.unwrap();
        (Journal::resume(claim, &contents), text(&contents))
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.0.path().join("pools/pool/journal")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

async fn save(journal: &Journal, entries: &[u8]) -> Result<(), Unsaved> {
    journal.append(|buffer| buffer.extend(entries));
    journal.flush().granted().await
}

#[tokio::test]
async fn whatever_a_master_acknowledges_while_it_is_replaced_its_successor_has() {
    let minio = Minio::start();
    for place in [Place::new(), Place::on(minio.bucket("AWS_ENDPOINT_URL")), Place::on(minio.bucket("FLAKY"))] {
        replace_a_master_that_is_writing(&place).await;
    }
}

async fn replace_a_master_that_is_writing(place: &Place) {
    let (first, earlier) = place.open().await;
    save(&first, b"a").await.unwrap();
    let writing = async {
        let mut acknowledged = earlier.len();
        loop {
            match save(&first, b"a").await {
                Err(Unsaved::ShutOut) => break,
                outcome => acknowledged += usize::from(outcome.is_ok()),
            }
        }
        acknowledged
    };
    let (acknowledged, (second, read)) = tokio::join!(writing, place.open());
    assert!(read.len() > acknowledged, "{acknowledged} and {read}");
    assert!(matches!(first.health(), Err(Unsaved::ShutOut)) && second.epoch() == first.epoch() + 1);
    save(&second, b"b").await.unwrap();
    assert_eq!(place.open().await.1, read + "b");
}

#[tokio::test(start_paused = true)]
async fn an_object_store_never_holds_many_more_logs_than_a_successor_can_read_at_once() {
    let memory = Arc::new(Memory::default());
    let (journal, _) = Place::on(memory.clone()).open().await;
    for count in 1..=1500 {
        save(&journal, b"a").await.unwrap();
        journal.compact_if_due(|| move || Ok::<_, String>(vec![b'a'; count]));
        // The paused clock stands still while the snapshot's thread works, so a starved thread is not outrun.
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        assert!(memory.contents().objects.len() < 800, "after {count}");
    }
    assert_eq!(Place::on(memory).open().await.1.replace('+', ""), "a".repeat(1500));
}

#[tokio::test]
async fn compaction_keeps_what_follows_the_snapshot_and_closing_leaves_one_file() {
    let place = Place::new();
    let (journal, _) = place.open().await;
    save(&journal, &vec![b'a'; 17 << 20]).await.unwrap();
    journal.status.subscribe().wait_for(|status| status.wants_snapshot).await.unwrap();
    journal.append(|buffer| buffer.push(b'b'));
    journal.compact_if_due(|| || Err("a state that cannot be had replaces nothing"));
    save(&journal, &vec![b'b'; 17 << 20]).await.unwrap();
    while !journal.status.borrow().wants_snapshot {
        save(&journal, b"b").await.unwrap();
    }
    assert!(place.files().iter().all(|file| file.extension().unwrap() != "snapshot"));
    let (state, awaited) = std::sync::mpsc::channel();
    journal.compact_if_due(|| move || awaited.recv());
    save(&journal, b"c").await.unwrap();
    state.send(b"STATE".into()).unwrap();
    while place.files().iter().any(|file| file.metadata().map_or(true, |file| file.len() > 1000)) {
        tokio::task::yield_now().await;
    }
    let (mut journal, read) = place.open().await;
    assert_eq!(read, "STATE+c");
    journal.seal().1.finish(b"LAST".into()).await;
    assert_eq!((place.files().len(), &*place.open().await.1), (1, "LAST+"));
}
