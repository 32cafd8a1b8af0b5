//! How many workers to hold: growth with demand, the reserve, and the idle time-out.

use std::time::{Duration, Instant};

use super::demand::Demand;
use super::fleet::{Phase, Worker};
use super::partition::Partition;
use super::reservation::PATIENCE;
use super::{Context, Effect};
use crate::model::{Place, WorkerId};

/// Sizing looks at every waiting job, so under load it runs no more often than this.
const INTERVAL: Duration = Duration::from_millis(10);
/// Sizing also looks at every worker that is coming, so while there are thousands it runs less often still.
const INTERVAL_PER_WORKER: Duration = Duration::from_micros(20);
/// A granted container whose worker has not reported by then is replaced.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(30);

pub(super) struct Sizing {
    /// When sizing is due for an event that came too soon after the last run.
    due_at: Option<Instant>,
    not_before: Instant,
    /// The time of the next idle time-out or retry.
    timer: Option<Instant>,
    /// Since a worker last started: the cause of the latest failure, and the wait that it set.
    failure: Option<(String, Duration)>,
    retry_at: Instant,
    strict_paused_until: Instant,
    pub(super) awaited_by: Option<i32>,
}

impl Sizing {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            due_at: None,
            not_before: now,
            timer: None,
            failure: None,
            retry_at: now,
            strict_paused_until: now,
            awaited_by: None,
        }
    }

    pub(super) fn request(&mut self, now: Instant) {
        self.due_at.get_or_insert(now.max(self.not_before));
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.due_at.or(self.timer)
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.next_deadline().is_some_and(|at| at <= now)
    }

    pub(super) fn last_failure(&self) -> Option<&str> {
        self.failure.as_ref().map(|(cause, _)| cause.as_str())
    }

    pub(super) fn strict_requests_are_paused(&self, now: Instant) -> bool {
        now < self.strict_paused_until
    }

    pub(super) fn note_start(&mut self) {
        self.failure = None;
    }

    pub(super) fn forget_failures(&mut self, now: Instant) {
        (self.failure, self.retry_at) = (None, now);
    }

    /// Each round of failures doubles the wait before the next request.
    pub(super) fn note_failed_start(&mut self, cause: &str, now: Instant) {
        let wait = match self.failure {
            Some((_, wait)) if now < self.retry_at => wait,
            Some((_, wait)) => LAST_RETRY.min(wait * 2),
            None => FIRST_RETRY,
        };
        (self.failure, self.retry_at) = (Some((cause.to_owned(), wait)), now + wait);
    }
}

impl Partition {
    /// How many more workers may be requested now. While starts fail, they are tried one at a time.
    pub(super) fn seats(&self, now: Instant) -> usize {
        let seats = self.profile.max_workers.saturating_sub(self.fleet.seated_count());
        match self.sizing.failure {
            _ if now < self.sizing.retry_at => 0,
            Some(_) => seats.min(usize::from(self.fleet.coming().all(|worker| worker.wish.strict))),
            None => seats,
        }
    }

    /// Whether further workers are coming, or may be requested.
    pub(super) fn can_grow(&self, now: Instant) -> bool {
        self.fleet.coming().len() > 0 || self.seats(now) > 0
    }

    pub(super) fn resize(&mut self, context: &mut Context) {
        let now = context.now;
        let demand = self.demand(context);
        self.sizing.awaited_by = demand.priority;
        self.follow(&demand, context);
        if self.fleet.seated_count() >= self.profile.max_workers && now >= self.sizing.retry_at {
            self.swap_for_strict_jobs(&demand, context);
        }
        let expiry = self.release_idle_workers(context);
        let retry = Some(self.sizing.retry_at).filter(|at| *at > now);
        let interval = INTERVAL.max(INTERVAL_PER_WORKER * self.fleet.coming().len() as u32);
        (self.sizing.due_at, self.sizing.not_before) = (None, now + interval);
        self.sizing.timer = expiry.into_iter().chain(retry).min();
    }

    /// Requests what the demand and the bounds call for, and withdraws the other requests.
    fn follow(&mut self, demand: &Demand, context: &mut Context) {
        let (kept, spare): (Vec<_>, Vec<_>) =
            demand.bins.all().iter().partition(|bin| bin.is_needed || bin.is_granted());
        let will_be_idle = self.fleet.idle().len() + kept.iter().filter(|bin| !bin.is_needed).count();
        let for_reserve = self.profile.min_idle_workers.saturating_sub(will_be_idle);
        let mut extra = for_reserve.max(self.profile.min_workers.saturating_sub(self.fleet.ready_count() + kept.len()));
        for bin in spare {
            match bin.worker {
                Some(worker) if extra == 0 || bin.place.strict => self.release_worker(worker, context),
                _ => extra -= 1,
            }
        }
        let new = kept.into_iter().filter(|bin| bin.worker.is_none()).map(|bin| bin.place.clone());
        for place in new.chain(std::iter::repeat_n(Place::default(), extra.min(demand.seats))) {
            self.request_worker(place, context);
        }
        // A request that its hosts cannot meet gives its seat to other jobs for a while.
        let is_stuck = |worker: &&Worker| {
            worker.phase == Phase::Requested && worker.wish.strict && worker.since + PATIENCE <= context.now
        };
        let stuck = self.fleet.coming().find(is_stuck).map(|worker| worker.id);
        if let Some(stuck) = stuck.filter(|_| demand.is_unmet) {
            self.sizing.strict_paused_until = context.now + PATIENCE;
            self.release_worker(stuck, context);
        }
    }

    fn request_worker(&mut self, place: Place, context: &mut Context) {
        context.workers_requested += 1;
        let (id, size) = (WorkerId(context.workers_requested), self.profile.size);
        context.effects.push_back(Effect::Request { worker: id, profile: self.profile.clone(), place: place.clone() });
        self.fleet.insert(Worker::new(id, size, place, context.now));
        self.needs_pass = true;
    }

    /// Frees a seat for each strict job that lacks one, by releasing an idle worker it cannot use.
    fn swap_for_strict_jobs(&mut self, demand: &Demand, context: &mut Context) {
        for id in demand.unseated.iter().skip(self.fleet.leaving_count()) {
            let is_spare = |worker: &&Worker| {
                self.holds.get(&worker.id).is_none_or(|hold| hold.job == *id) && !self.jobs[id].backlog.may_use(worker)
            };
            let spare = self.fleet.idle().find(is_spare).map(|worker| worker.id);
            if let Some(worker) = spare {
                self.release_worker(worker, context);
            }
        }
    }

    /// Returns when the next idle worker will be due for release.
    fn release_idle_workers(&mut self, context: &mut Context) -> Option<Instant> {
        loop {
            let (id, since) = self.fleet.idle().next().map(|worker| (worker.id, worker.since))?;
            let is_done_with = self.profile.is_removed && self.jobs.is_empty();
            let expiry = if is_done_with { since } else { since + context.policy.idle_timeout };
            if self.fleet.ready_count() <= self.profile.max_workers {
                if self.fleet.ready_count() <= self.profile.min_workers
                    || self.fleet.idle().len() <= self.profile.min_idle_workers
                {
                    return None;
                }
                if expiry > context.now {
                    return Some(expiry);
                }
            }
            self.release_worker(id, context);
        }
    }

    /// With `substitute`, an idle worker may go in the place of a busy one.
    pub(super) fn give_back(&mut self, id: WorkerId, substitute: bool, context: &mut Context) {
        let Some(wanted) = self.fleet.get(id).filter(|worker| worker.phase != Phase::Leaving && !worker.is_draining)
        else {
            return;
        };
        let other = self.fleet.idle().next().filter(|_| substitute && !wanted.is_unused());
        let idle = other.or(Some(wanted).filter(|wanted| wanted.attempts.is_empty()));
        match idle.map(|worker| worker.id) {
            Some(idle) => self.release_worker(idle, context),
            None => {
                self.drop_hold(id);
                self.fleet.update(id, |worker| worker.is_draining = true);
            }
        }
    }

    pub(super) fn give_up_on_slow_starts(&mut self, context: &mut Context) {
        let late =
            self.fleet.coming().filter(|worker| worker.is_starting() && worker.since + START_TIMEOUT <= context.now);
        for id in Vec::from_iter(late.map(|worker| worker.id)) {
            self.lose_worker(id, "a worker did not report within 2 minutes of getting its container", context);
        }
    }
}
