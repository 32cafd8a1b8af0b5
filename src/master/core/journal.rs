//! The core's side of the journal: the entries that have yet to be handed over, how many are safe, and what waits for
//! the rest.

use std::collections::VecDeque;

use super::Effect;
use crate::history::{Entry, stored};
use crate::model::JobId;

/// How many entries this master had committed at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark(u64);

/// What is to follow once some entries are safe.
pub(super) enum Sequel {
    Emit(Effect),
    Stir(JobId),
}

#[derive(Default)]
pub(super) struct Journal {
    entries: Vec<u8>,
    end: Mark,
    asked: Mark,
    saved: Mark,
    held: VecDeque<(Mark, Sequel)>,
    /// Why an entry could not be encoded. The journal would lack it, so it gets no later one, and the master must end.
    fault: Option<String>,
}

impl Journal {
    pub(super) fn append(&mut self, entry: &Entry) {
        self.end.0 += 1;
        if self.fault.is_none() {
            self.fault = stored::write_entry(entry, &mut self.entries).err().map(|error| error.to_string());
        }
    }

    pub(super) fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub(super) fn has_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    pub(super) fn take_entries(&mut self, batch: &mut Vec<u8>) {
        batch.append(&mut self.entries);
        self.entries.shrink_to(64 << 10);
    }

    pub(super) fn end(&self) -> Mark {
        self.end
    }

    pub(super) fn has(&self, mark: Mark) -> bool {
        mark <= self.saved
    }

    /// The mark to ask for, unless that has been asked for already.
    pub(super) fn ask_to_save(&mut self) -> Option<Mark> {
        (self.asked < self.end && self.fault.is_none()).then(|| {
            self.asked = self.end;
            self.end
        })
    }

    pub(super) fn note_saved(&mut self, mark: Mark) {
        self.saved = self.saved.max(mark);
    }

    pub(super) fn hold(&mut self, sequel: Sequel) {
        self.held.push_back((self.end, sequel));
    }

    pub(super) fn next_sequel(&mut self) -> Option<Sequel> {
        self.held.front().filter(|(mark, _)| self.has(*mark))?;
        self.held.pop_front().map(|(_, sequel)| sequel)
    }
}
