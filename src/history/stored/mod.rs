//! The form in which a history and its entries are kept in the journal.
//!
//! It has types of its own, so that no change to a request, a reply or a message can change what is on disk. They are
//! MessagePack, with variants by name and fields by position. To let one grow:
//!
//! - add a field last, with `#[serde(default)]`, or add a variant; never remove, reorder or rename one;
//! - raise the version in `staging::journal::format`, so that an earlier release refuses the file by name;
//! - say in [`Stored::load`] what the lack of the field means.
//!
//! | Format | What it added |
//! |---|---|
//! | 1 | |
//! | 2 | Output folders' states and tallies; uploads by name, not by location; packed tasks; counters' totals; further resources; folders as files; leaders and their rooms; statuses; the key of tasks' tokens; warm processes' files for one task; leases that end in failure; containers' addresses; groups and the ends of tokens; drains; stops; usage; lists of inputs; batches; replaced folders; jobs that wait for others; final stages; Streaming's keys; output that is only in files |
//!
//! `itests/stored/` has what each released format's binary wrote, and tests open it.

mod draft;
mod entry;
mod job;
mod pieces;
mod record;
mod snapshot;
mod usage;
mod words;

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

pub(crate) use self::draft::Draft;
pub(crate) use self::snapshot::{Head, Job};
pub(crate) use self::usage::UsageFile;
use super::{Entry, History};
use crate::model::{AttemptId, Digest, Host, JobId, Rack, Secret, TaskId, Time, WorkerId};

/// What was read cannot be decoded. Its checksums are right, so the cause is not damage.
#[derive(Debug, thiserror::Error)]
#[error("the journal has an entry that this Mitten does not know ({0}): use the newer one that wrote it")]
pub(crate) struct Unreadable(#[from] rmp_serde::decode::Error);

#[derive(Debug, thiserror::Error)]
#[error("the history cannot be encoded: {0}")]
pub(crate) struct Unwritable(#[from] rmp_serde::encode::Error);

/// Adds an entry to a batch. After an error the batch is as it was.
pub(crate) fn write_entry(entry: &Entry, batch: &mut Vec<u8>) -> Result<(), Unwritable> {
    let length = batch.len();
    Ok(rmp_serde::encode::write(batch, &entry::Entry::store(entry)).inspect_err(|_| batch.truncate(length))?)
}

#[cfg(test)]
pub(crate) fn snapshot(history: &History) -> Result<Vec<u8>, Unwritable> {
    at_once(Head::of(history, &history.workers), history)
}

/// The snapshot of a pool that stops, and so gives all of its containers back.
pub(crate) fn snapshot_without_workers(history: &History) -> Result<Vec<u8>, Unwritable> {
    at_once(Head::of(history, &BTreeMap::new()), history)
}

fn at_once(head: Head, history: &History) -> Result<Vec<u8>, Unwritable> {
    let mut draft = Draft::of_jobs(history);
    head.encode(std::iter::from_fn(|| (!draft.is_complete()).then(|| draft.step(history, 1000))).flatten())
}

/// The history that a snapshot and the batches of entries after it add up to, in any released format.
pub(crate) fn replay<'a>(
    snapshot: Option<&[u8]>,
    batches: impl Iterator<Item = &'a [u8]>,
) -> Result<History, Unreadable> {
    let mut history = snapshot.map_or_else(|| Ok(History::default()), snapshot::read)?;
    for mut batch in batches {
        while !batch.is_empty() {
            history.apply(rmp_serde::from_read::<_, entry::Entry>(&mut batch)?.load());
        }
    }
    Ok(history)
}

/// The stored form of `T`.
trait Stored<T> {
    fn store(value: &T) -> Self;
    fn load(self) -> T;
}

/// Stores types as they are. It is for those that are one number or one text, and so cannot gain fields.
macro_rules! stored_as_they_are {
    ($($plain:ty),+) => {$(
        impl Stored<$plain> for $plain {
            fn store(value: &Self) -> Self {
                value.clone()
            }

            fn load(self) -> Self {
                self
            }
        }
    )+};
}

stored_as_they_are!(bool, u32, u64, usize, i32, i64, f64, String, Bytes, Range<u64>);
stored_as_they_are!(AttemptId, Digest, Host, JobId, Rack, Secret, TaskId, Time, WorkerId);

impl<T, S: Stored<T>> Stored<Option<T>> for Option<S> {
    fn store(value: &Option<T>) -> Self {
        value.as_ref().map(S::store)
    }

    fn load(self) -> Option<T> {
        self.map(S::load)
    }
}

impl<T, S: Stored<T>> Stored<Vec<T>> for Vec<S> {
    fn store(values: &Vec<T>) -> Self {
        values.iter().map(S::store).collect()
    }

    fn load(self) -> Vec<T> {
        self.into_iter().map(S::load).collect()
    }
}

impl<K: Ord + Clone, T, S: Stored<T>> Stored<BTreeMap<K, T>> for BTreeMap<K, S> {
    fn store(map: &BTreeMap<K, T>) -> Self {
        map.iter().map(|(key, value)| (key.clone(), S::store(value))).collect()
    }

    fn load(self) -> BTreeMap<K, T> {
        self.into_iter().map(|(key, value)| (key, value.load())).collect()
    }
}

impl<T, S: Stored<T>> Stored<Box<T>> for Box<S> {
    fn store(value: &Box<T>) -> Self {
        Self::new(S::store(value))
    }

    fn load(self) -> Box<T> {
        Box::new((*self).load())
    }
}

impl<T, U, S: Stored<T>, R: Stored<U>> Stored<(T, U)> for (S, R) {
    fn store((first, second): &(T, U)) -> Self {
        (S::store(first), R::store(second))
    }

    fn load(self) -> (T, U) {
        (self.0.load(), self.1.load())
    }
}

/// Declares the stored form of a struct that has the same fields today. A field that is added to the struct in memory
/// does not compile until it is added here too, or the form is written out by hand.
macro_rules! stored_struct {
    ($name:ident for $live:path { $($(#[$attribute:meta])* $field:ident: $kind:ty),+ $(,)? }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub(super) struct $name {
            $($(#[$attribute])* $field: $kind),+
        }

        impl Stored<$live> for $name {
            fn store(value: &$live) -> Self {
                Self { $($field: Stored::store(&value.$field)),+ }
            }

            fn load(self) -> $live {
                type Live = $live;
                Live { $($field: self.$field.load()),+ }
            }
        }
    };
}

/// Does for an enum what `stored_struct` does for a struct. The names of a tuple variant's parts are only for the
/// macro.
macro_rules! stored_enum {
    ($(#[$attribute:meta])* $name:ident for $live:path {
        $($variant:ident $(($($part:ident: $part_kind:ty),+))? $({$($field:ident: $field_kind:ty),+})?),+ $(,)?
    }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        pub(super) enum $name {
            $($variant $(($($part_kind),+))? $({$($field: $field_kind),+})?),+
        }

        impl Stored<$live> for $name {
            fn store(value: &$live) -> Self {
                type Live = $live;
                match value {$(
                    Live::$variant $(($($part),+))? $({$($field),+})? =>
                        Self::$variant $(($(Stored::store($part)),+))? $({$($field: Stored::store($field)),+})?
                ),+}
            }

            fn load(self) -> $live {
                type Live = $live;
                match self {$(
                    Self::$variant $(($($part),+))? $({$($field),+})? =>
                        Live::$variant $(($($part.load()),+))? $({$($field: $field.load()),+})?
                ),+}
            }
        }
    };
}

use {stored_enum, stored_struct};
