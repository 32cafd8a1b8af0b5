//! What tasks print, the files that it moves to, and the check that none of it is lost or repeated.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::World;
use crate::history::{History, Part, Piece};
use crate::model::{AttemptState, Frame, JobId, Started, TaskId};

#[derive(Default)]
pub(super) struct Files {
    stored: BTreeMap<String, Bytes>,
    pub(super) begun: Vec<(JobId, Part, Vec<Bytes>)>,
}

/// What an attempt prints, in the pieces that it prints at once. Half of all attempts flood.
pub(super) fn pieces_of(job: JobId, task: TaskId, number: u32) -> Vec<Bytes> {
    let count = [0, 2, 8, 30][((job.0 ^ job.0 >> 8) as u32).wrapping_add(task.index() + number) as usize % 4];
    (0..count).map(|piece| format!("{:120}\n", format!("{task:?} {number} {piece}")).into()).collect()
}

impl Files {
    /// The output of each attempt of a job.
    fn read(&self, history: &History, job: JobId) -> BTreeMap<(TaskId, u32), Vec<u8>> {
        let (record, mut texts, mut position) = (&history.jobs[&job], BTreeMap::<_, Vec<u8>>::new(), 0);
        while position < record.output.len() {
            let mut bytes = match record.output.read(job, position..u64::MAX) {
                Piece::Here(bytes) => bytes,
                Piece::InFile(file, range) => self.stored[&file].slice(range.start as usize..range.end as usize),
            };
            while !bytes.is_empty() {
                let frame = Frame::decode(&mut bytes).unwrap();
                let end = position + (Frame::HEADER_BYTES + frame.bytes.len()) as u64;
                let window = record.attempts.get(frame.task, frame.attempt).unwrap().output();
                assert!(window.start <= position && end <= window.end, "a frame is outside its attempt's range");
                texts.entry((frame.task, frame.attempt)).or_default().extend(frame.bytes);
                position = end;
            }
        }
        texts
    }
}

impl World {
    pub(super) fn store_file(&mut self, place: usize) {
        let (job, part, blocks) = self.files.begun.remove(place);
        assert!(self.files.stored.insert(part.file(job), blocks.concat().into()).is_none(), "a file is replaced");
        self.core.on_output_saved(job, &part);
    }

    /// Each attempt has the start of what it printed, and one that has succeeded has all of it.
    pub(super) fn check_output(&self, history: &History) {
        for (job, record) in &history.jobs {
            assert!(!record.output_truncated, "job {job} has a gap in its output");
            let mut texts = self.files.read(history, *job);
            for Started { task, number, .. } in self.audit.successes_of(*job) {
                texts.entry((task, number)).or_default();
            }
            for ((task, number), text) in texts {
                let printed = pieces_of(*job, task, number).concat();
                assert!(printed.starts_with(&text), "{task:?} of {job} has output that it did not print");
                let has_won = record.attempts.get(task, number).is_some_and(|it| it.state == AttemptState::Succeeded);
                assert!(!has_won || text == printed, "{task:?} of {job} has succeeded, and lacks some of its output");
            }
        }
    }
}
