//! When each job was on which worker. It is kept up as attempts come and go, so that showing it costs
//! the same for a job of a million tasks as for a job of one.

use std::time::Duration;

use super::History;
use super::attempts::Attempts;
use crate::model::{JobId, SpanCursor, SpanFilter, SpanList, SpanView, Time, WorkerId};

/// Attempts of a job that follow each other on a worker more closely than this make one span.
const SEAM: Duration = Duration::from_millis(100);
/// A job that has this many spans gets no more than one further span for each worker.
const MAX_SPANS: usize = 10_000;

/// One job's spans, ordered by worker and then by time.
#[derive(Default)]
pub(super) struct Spans(Vec<Span>);

struct Span {
    worker: WorkerId,
    attempts: u32,
    running: u32,
    started_at: Time,
    /// The latest end so far.
    until: Time,
}

impl Spans {
    /// Works the spans out from the attempts. That is why spans need not be stored.
    pub(super) fn of(attempts: &Attempts) -> Self {
        let mut attempts = Vec::from_iter(attempts.all());
        attempts.sort_unstable_by_key(|attempt| (attempt.worker, attempt.started_at()));
        let mut spans = Self::default();
        for attempt in attempts {
            spans.open(attempt.worker, attempt.started_at());
            if let Some(at) = attempt.ended_at() {
                spans.close(attempt.worker, at);
            }
        }
        spans
    }

    pub(super) fn weight(&self) -> usize {
        self.0.len() * size_of::<Span>()
    }

    pub(super) fn open(&mut self, worker: WorkerId, at: Time) {
        let is_full = self.0.len() >= MAX_SPANS;
        match self.last_on(worker).filter(|span| is_full || span.running > 0 || at.since(span.until) < SEAM) {
            Some(span) => (span.attempts, span.running) = (span.attempts + 1, span.running + 1),
            None => {
                // Most jobs never have a second span.
                self.0.reserve_exact(usize::from(self.0.is_empty()));
                self.0.insert(self.end_of(worker), Span { worker, attempts: 1, running: 1, started_at: at, until: at });
            }
        }
    }

    pub(super) fn close(&mut self, worker: WorkerId, at: Time) {
        if let Some(span) = self.last_on(worker) {
            (span.running, span.until) = (span.running.saturating_sub(1), span.until.max(at));
        }
    }

    fn last_on(&mut self, worker: WorkerId) -> Option<&mut Span> {
        let last = self.end_of(worker).checked_sub(1)?;
        self.0.get_mut(last).filter(|span| span.worker == worker)
    }

    fn end_of(&self, worker: WorkerId) -> usize {
        self.0.partition_point(|span| span.worker <= worker)
    }
}

impl History {
    /// Lists the spans job by job, the newest job first.
    pub(crate) fn timeline(&self, filter: &SpanFilter, limit: usize) -> SpanList {
        let SpanCursor(first, skipped) = filter.cursor.unwrap_or(SpanCursor(JobId(u64::MAX), 0));
        let overlaps = |started_at: Time, ended_at: Option<Time>| {
            filter.until.is_none_or(|until| started_at <= until) && ended_at.is_none_or(|at| filter.since <= Some(at))
        };
        let jobs = self.jobs.range(..=first).rev().filter(|(id, record)| {
            filter.job.is_none_or(|job| job == **id) && overlaps(record.submitted_at, record.ended_at)
        });
        let mut found = jobs.flat_map(|(job, record)| {
            let spans = record.derived.spans.0.iter().enumerate().skip(if *job == first { skipped } else { 0 });
            spans.filter_map(move |(index, span)| {
                let (container, ended_at) =
                    (record.containers.get(&span.worker)?, (span.running == 0).then_some(span.until));
                let is_wanted = filter.worker.as_ref().is_none_or(|worker| *worker == container.id);
                (is_wanted && overlaps(span.started_at, ended_at)).then(|| {
                    let view = SpanView {
                        worker: container.id.clone(),
                        host: container.host.clone(),
                        job: *job,
                        name: record.job.name.clone(),
                        attempts: span.attempts,
                        started_warm: !record.started_cold,
                        started_at: span.started_at,
                        ended_at,
                    };
                    (SpanCursor(*job, index), view)
                })
            })
        });
        let spans = found.by_ref().take(limit).map(|(_, view)| view).collect();
        SpanList { spans, next: found.next().map(|(cursor, _)| cursor.to_string()) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn attempts_that_overlap_or_follow_at_once_make_one_span_for_each_worker() {
        let (mut spans, at) = (Spans::default(), |millis| Time(UNIX_EPOCH + Duration::from_millis(millis)));
        let events = [(2, 0, true), (1, 5, true), (2, 500, true), (2, 600, false), (2, 700, false), (2, 799, true)];
        for (worker, millis, opens) in events.into_iter().chain([(2, 900, false), (2, 1000, true)]) {
            (if opens { Spans::open } else { Spans::close })(&mut spans, WorkerId(worker), at(millis));
        }
        let shown =
            spans.0.iter().map(|it| (it.worker.0, it.started_at.millis(), it.until.millis(), it.attempts, it.running));
        assert_eq!(Vec::from_iter(shown), [(1, 5, 5, 1, 1), (2, 0, 900, 3, 0), (2, 1000, 1000, 1, 1)]);
    }
}
