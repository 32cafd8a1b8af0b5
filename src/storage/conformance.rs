//! What every back end must do.

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::AsyncReadExt;

use super::{Source, Storage};

/// `root` must not exist. `page` is the most entries that one page of a listing has.
pub(crate) async fn check(storage: &dyn Storage, root: &str, page: usize) {
    listings_are_paged_and_deleting_takes_a_whole_folder(storage, &format!("{root}/listed"), page).await;
    check_all_but_listing(storage, root).await;
}

/// Runs the quick part of the checks.
pub(crate) async fn check_all_but_listing(storage: &dyn Storage, root: &str) {
    files_are_whole_and_can_be_read_in_part(storage, &format!("{root}/files")).await;
    one_of_many_creators_wins(storage, &format!("{root}/race/file")).await;
    an_upload_is_unseen_until_it_is_completed(storage, &format!("{root}/uploads")).await;
    storage.delete(root).await.unwrap();
    assert!(storage.status(root).await.unwrap().is_none());
}

/// Checks appending, for a back end that has that capability.
pub(crate) async fn check_appending(storage: &dyn Storage, root: &str) {
    let path = format!("{root}/log");
    let mut file = storage.create_appendable(&path, "a".into()).await.unwrap();
    for (added, expected) in [("b", "ab"), ("cd", "abcd")] {
        file.append(added.into()).await.unwrap();
        assert_eq!(storage.get(&path, None).await.unwrap().unwrap(), expected);
    }
    assert!(storage.create_appendable(&path, "x".into()).await.is_err());
    storage.delete(root).await.unwrap();
}

fn text(text: &str) -> Source<'static> {
    Source::Bytes(Bytes::copy_from_slice(text.as_bytes()))
}

async fn names(storage: &dyn Storage, folder: &str) -> Vec<String> {
    let entries = storage.list_all(folder).await.unwrap().into_iter();
    let mut names = Vec::from_iter(entries.map(|entry| entry.name + if entry.is_folder { "/" } else { "" }));
    names.sort();
    names
}

async fn files_are_whole_and_can_be_read_in_part(storage: &dyn Storage, folder: &str) {
    let name = "a b%20+é&#?=";
    let path = format!("{folder}/{name}");
    assert_eq!((storage.get(&path, None).await.unwrap(), storage.revalidate(&path).await.unwrap()), (None, false));
    let identity = storage.identify(&path).await.unwrap();
    for contents in ["first", "", "0123456789"] {
        storage.put(&path, text(contents)).await.unwrap();
        assert_eq!(storage.get(&path, None).await.unwrap().unwrap(), contents);
    }
    assert_eq!(storage.get(&path, Some(2..5)).await.unwrap().unwrap(), "234");
    assert_eq!(storage.get(&path, Some(8..20)).await.unwrap().unwrap(), "89");
    let mut part = String::new();
    storage.read(&path, 3..7).await.unwrap().read_to_string(&mut part).await.unwrap();
    assert_eq!(part, "3456");
    let (file, above) = (storage.status(&path).await.unwrap().unwrap(), storage.status(folder).await.unwrap().unwrap());
    assert_eq!((file.bytes, file.is_folder, above.is_folder), (10, false, true));
    assert!(storage.revalidate(&path).await.unwrap());
    assert_eq!(storage.identify(&path).await.unwrap(), identity);
    assert_ne!(storage.identify(folder).await.unwrap(), identity);
    assert_eq!((names(storage, folder).await, names(storage, &path).await), (vec![name.into()], vec![]));
}

async fn one_of_many_creators_wins(storage: &dyn Storage, path: &str) {
    let words = ["0", "1", "2", "3"];
    let won = try_join_all(words.map(|word| storage.put_if_absent(path, text(word)))).await.unwrap();
    let winners = Vec::from_iter(words.into_iter().zip(won).filter_map(|(word, has_won)| has_won.then_some(word)));
    assert!(!storage.put_if_absent(path, text("")).await.unwrap());
    assert_eq!(winners, [storage.get(path, None).await.unwrap().unwrap()]);
    assert_eq!(names(storage, path.rsplit_once('/').unwrap().0).await, ["file"]);
}

async fn listings_are_paged_and_deleting_takes_a_whole_folder(storage: &dyn Storage, folder: &str, page: usize) {
    assert!(names(storage, folder).await.is_empty());
    let mut expected = Vec::from_iter((0..=page).map(|number| format!("{number:04} +%")));
    let paths = Vec::from_iter(expected.iter().map(|name| format!("{folder}/{name}")));
    stream::iter(&paths).map(|path| storage.put(path, text(""))).buffer_unordered(8).try_collect::<()>().await.unwrap();
    for path in [format!("{folder}/deep/er/file"), format!("{folder}-beside")] {
        storage.put(&path, text("x")).await.unwrap();
    }
    expected.push("deep/".into());
    storage.remove_if_empty(folder).await.unwrap();
    assert_eq!(names(storage, folder).await, expected);
    assert!(storage.list(folder).all(|entries| async { entries.unwrap().len() <= page }).await);

    storage.delete(&format!("{folder}/deep/er/file")).await.unwrap();
    storage.remove_if_empty(&format!("{folder}/deep/er")).await.unwrap();
    assert!(storage.status(&format!("{folder}/deep/er")).await.unwrap().is_none());
    for _ in 0..2 {
        storage.delete(folder).await.unwrap();
        storage.remove_if_empty(folder).await.unwrap();
    }
    assert!(storage.status(folder).await.unwrap().is_none());
    assert!(storage.status(&format!("{folder}-beside")).await.unwrap().is_some());
}

async fn an_upload_is_unseen_until_it_is_completed(storage: &dyn Storage, folder: &str) {
    let (source, target) = (tempfile::NamedTempFile::new().unwrap(), format!("{folder}/new/a +%20&"));
    let [first, second] = ["first", "second"].map(|name| format!("{folder}/receipts/{name} +%20&"));
    for (receipt, contents) in [(&first, "cut"), (&first, "first"), (&second, "second")] {
        std::fs::write(&source, contents).unwrap();
        storage.begin_upload(source.path(), receipt, &target).await.unwrap();
    }
    assert!(storage.status(&target).await.unwrap().is_none());
    assert!(storage.complete_upload(&first, &target).await.unwrap());
    assert!(!storage.complete_upload(&second, &target).await.unwrap());
    assert_eq!(names(storage, &format!("{folder}/receipts")).await, ["second +%20&"]);
    storage.abort_uploads(&format!("{folder}/receipts")).await.unwrap();
    assert!(storage.complete_upload(&second, &format!("{folder}/new/other")).await.is_err());
    assert_eq!(storage.get(&target, None).await.unwrap().unwrap(), "first");
    assert_eq!(names(storage, folder).await, ["new/"]);
}
