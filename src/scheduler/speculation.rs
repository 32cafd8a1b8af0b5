//! A second attempt beside a straggler, in room that nothing else wants. The first result wins.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::job::Attempt;
use super::partition::Partition;
use super::{Context, Verdict};
use crate::model::{AttemptId, AttemptState};

/// A straggler has run for this many times as long as its stage's tasks took on average, and for this long at least.
const SLOWNESS: u32 = 2;
const MIN_AGE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Speculation {
    successes: u32,
    their_time: Duration,
    /// The races by task. A task has one from when it has two attempts at once until the last of them ends.
    pub(super) races: FxHashMap<u32, Race>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Race {
    pub(super) running: u32,
    pub(super) is_won: bool,
}

impl Speculation {
    /// For the end of an attempt. Returns how many others of its task run, and whether one had won before.
    pub(super) fn leave(&mut self, task: u32, verdict: Verdict) -> Race {
        let Some(Race { running, is_won }) = self.races.remove(&task) else { return Race::default() };
        if running > 1 {
            self.races.insert(task, Race { running: running - 1, is_won: is_won || verdict == Verdict::Succeeded });
        }
        Race { running: running.saturating_sub(1), is_won }
    }
}

impl Partition {
    /// Stops the attempt's rival, if it has one.
    pub(super) fn note_success(&mut self, winner: &Attempt, context: &mut Context) {
        let Some(speculation) = self.jobs.get_mut(&winner.job).and_then(|job| job.speculation.as_mut()) else { return };
        speculation.successes += 1;
        speculation.their_time += context.now - winner.started;
        if speculation.races.contains_key(&winner.task) {
            let rivals = self.attempts.iter().filter(|(_, other)| (other.job, other.task) == (winner.job, winner.task));
            for id in Vec::from_iter(rivals.map(|(id, _)| *id)) {
                self.stop_attempt(id, AttemptState::Killed, context);
            }
        }
    }

    /// This runs after a pass, so that every waiting task has had its chance at the room.
    pub(super) fn race_stragglers(&mut self, context: &mut Context) {
        let mut stragglers = Vec::from_iter(self.attempts.keys().copied().filter(|id| self.is_straggler(*id, context)));
        stragglers.sort();
        for straggler in stragglers {
            let Attempt { job: id, task, worker, .. } = self.attempts[&straggler];
            let (job, slow) = (&self.jobs[&id], &self.fleet[worker]);
            let places = self.fleet.offering(job.size).filter(|other| job.backlog.may_run(task, other));
            let place = places.min_by_key(|other| (other.host() == slow.host(), other.id == slow.id));
            let may_start =
                job.running < job.max_parallel && self.lanes.limit_on(job, &context.policy.queues).is_none();
            let Some(place) = place.filter(|_| may_start) else { continue };
            let (place, locality) = (place.id, job.backlog.locality_of(task, place, &context.nodes));
            let speculation = self.jobs.get_mut(&id).and_then(|job| job.speculation.as_mut());
            if let Some(it) = speculation {
                it.races.insert(task, Race { running: 2, is_won: false });
            }
            self.start_attempt((id, task), place, locality, context);
        }
    }

    fn is_straggler(&self, id: AttemptId, context: &Context) -> bool {
        let (attempt, job) = (&self.attempts[&id], &self.jobs[&self.attempts[&id].job]);
        let Some(speculation) = job.speculation.as_ref().filter(|it| it.successes > 0) else { return false };
        let patience = MIN_AGE.max(speculation.their_time / speculation.successes * SLOWNESS);
        attempt.fate.is_none()
            && job.backlog.len() == 0
            && !job.is_paused
            && !speculation.races.contains_key(&attempt.task)
            && attempt.started + patience <= context.now
    }
}
