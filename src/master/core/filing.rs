//! Moving jobs' output from memory to files.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::archive::remove_when_saved;
use super::context::Context;
use super::late_ends::LateEnds;
use super::{Effect, Holding};
use crate::history::{BULK_BYTES, Entry, Part};
use crate::model::JobId;

const FILES_AT_ONCE: usize = 4;
/// A job's next file is begun beside its last one if it has this size. Each file costs HDFS as much as some megabytes.
const SECOND_FILE_BYTES: u64 = 8 * BULK_BYTES as u64;
/// Output that bypasses the journal gathers for this long. If it is not worth a file by then, the journal gets it.
const GATHERING: Duration = Duration::from_millis(250);

/// For each job, the files that have been begun and are not yet on record, in order, and whether each is stored.
#[derive(Default)]
pub(super) struct Filing(BTreeMap<JobId, VecDeque<(Part, bool)>>);

impl Filing {
    pub(super) fn begin_due(&mut self, cx: &mut Context, late_ends: &LateEnds) {
        for (job, since, is_bulky) in cx.bypass.floods() {
            let has_gathered = since + GATHERING <= cx.now.instant;
            if has_gathered && !is_bulky {
                cx.journal_flood(job);
            } else if late_ends.has_any_of(cx, job) {
                self.begin(cx, job, BULK_BYTES as u64);
            } else if has_gathered {
                self.begin(cx, job, SECOND_FILE_BYTES);
            }
        }
        for job in Vec::from_iter(cx.history().output.due().take(FILES_AT_ONCE)) {
            self.begin(cx, job, SECOND_FILE_BYTES);
        }
    }

    /// Begins a file with the rest of the job's output. Beside another file of the job, it must have `least_bytes`.
    fn begin(&mut self, cx: &mut Context, job: JobId, least_bytes: u64) -> Option<()> {
        let output = &cx.record(job).ok()?.output;
        let start = match self.0.get(&job) {
            None => output.tail_start(),
            Some(begun) if begun.len() > 1 => return None,
            Some(begun) => Some(begun.back()?.0.range.end).filter(|end| end + least_bytes <= output.len())?,
        };
        if self.0.values().map(VecDeque::len).sum::<usize>() >= FILES_AT_ONCE {
            return None;
        }
        let (part, blocks) = (output.part_from(start, cx.constants.epoch), output.blocks_from(start));
        self.0.entry(job).or_default().push_back((part.clone(), false));
        cx.emit(Effect::SaveOutput(job, part, blocks));
        Some(())
    }

    pub(super) fn on_saved(&mut self, cx: &mut Context, job: JobId, saved: &Part) {
        let Some(begun) = self.0.get_mut(&job) else { return };
        for (part, is_stored) in begun.iter_mut() {
            *is_stored |= part.range == saved.range;
        }
        let ready = begun.iter().take_while(|(_, is_stored)| *is_stored).count();
        for (part, _) in begun.drain(..ready) {
            if cx.record(job).is_ok() {
                let stretches = cx.bypass.note_filed(job, &part);
                cx.commit(Entry::Filed(job, part, stretches));
            } else {
                remove_when_saved(cx, Holding::Output, vec![part.file(job)]);
            }
        }
        if begun.is_empty() {
            self.0.remove(&job);
        }
    }
}
