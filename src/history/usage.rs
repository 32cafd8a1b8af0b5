//! Who has used how much, as totals for each hour, which stay when their jobs are forgotten.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{History, JobRecord};
use crate::model::{Resources, Time, UsageFilter, UsageKey, UsageReport, UsageRow, UsageTotals, WorkerTime};

const HOUR_MICROS: u64 = 3_600_000_000;
const KEPT_HOURS: u64 = 366 * 24;
/// The most names of users, of queues and of tags in one hour. Further ones are summed under [`OTHERS`].
const MAX_NAMES: usize = 200;
const MAX_ROWS: usize = 100_000;
const MAX_REPORTED_ROWS: usize = 1000;
const OTHERS: &str = "*";

/// What the pool has been used for, hour by hour. An hour is counted from 1970.
#[derive(Clone, Default)]
pub(crate) struct Usage {
    pub(super) hours: BTreeMap<u64, Hour>,
}

#[derive(Clone, Default)]
pub(super) struct Hour {
    pub(super) all: UsageTotals,
    pub(super) workers: WorkerTime,
    pub(super) users: Rows,
    pub(super) queues: Rows,
    pub(super) tags: Rows,
}

pub(super) type Rows = BTreeMap<String, UsageTotals>;

impl Usage {
    pub(crate) fn is_empty(&self) -> bool {
        self.hours.is_empty()
    }

    pub(crate) fn is_same_hour(one: Time, other: Time) -> bool {
        hour_of(one) == hour_of(other)
    }

    /// Counts a job whose first attempt has just been launched.
    pub(super) fn note_start(&mut self, record: &JobRecord, at: Time) {
        let (wait, warm_jobs) = (at.since(record.submitted_at).as_secs_f64(), (!record.started_cold).into());
        let totals = UsageTotals {
            jobs: 1,
            warm_jobs,
            wait_seconds: wait,
            longest_wait_seconds: wait,
            ..UsageTotals::default()
        };
        self.change([hour_of(at)], |_, hour| hour.add(record, &totals));
    }

    /// Counts an attempt that has ended. Each hour in which it ran gets its part.
    pub(super) fn note_attempt(&mut self, record: &JobRecord, size: Resources, start: Time, end: Time) {
        let hours = hour_of(start).max(hour_of(end).saturating_sub(KEPT_HOURS))..=hour_of(end);
        self.change(hours, |number, hour| hour.add(record, &booked(size, start..end, number..number + 1)));
    }

    pub(super) fn note_workers(&mut self, at: Time, time: WorkerTime) {
        self.change([hour_of(at)], |_, hour| hour.workers.add(time));
    }

    fn change(&mut self, hours: impl IntoIterator<Item = u64>, mut change: impl FnMut(u64, &mut Hour)) {
        let (before, mut changed) = (self.hours.len(), 0);
        for number in hours {
            change(number, self.hours.entry(number).or_default());
            changed += 1;
        }
        // One hour can add only a little, so most changes need no check of the bounds.
        if self.hours.len() > before || changed > 2 {
            self.keep_within_bounds();
        }
    }

    /// Tags are the likeliest to be many, so the oldest hours lose those before any hour is lost.
    fn keep_within_bounds(&mut self) {
        let newest = self.hours.last_key_value().map_or(0, |(number, _)| *number);
        self.hours.retain(|number, _| number + KEPT_HOURS > newest);
        let mut rows: usize = self.hours.values().map(Hour::rows).sum();
        for hour in self.hours.values_mut() {
            if rows > MAX_ROWS && hour.tags.len() > 1 {
                rows -= hour.tags.len() - 1;
                hour.tags = [(OTHERS.into(), sum(hour.tags.values()))].into();
            }
        }
        while rows > MAX_ROWS
            && let Some((_, oldest)) = self.hours.pop_first()
        {
            rows -= oldest.rows();
        }
    }
}

impl Hour {
    fn add(&mut self, record: &JobRecord, totals: &UsageTotals) {
        self.all.add(totals);
        for (rows, key) in
            [(&mut self.users, UsageKey::User), (&mut self.queues, UsageKey::Queue), (&mut self.tags, UsageKey::Tag)]
        {
            for name in names_of(record, key) {
                match rows.get_mut(name) {
                    Some(row) => row.add(totals),
                    None => {
                        let name = if rows.len() < MAX_NAMES { name } else { OTHERS };
                        rows.entry(name.into()).or_default().add(totals);
                    }
                }
            }
        }
    }

    fn rows(&self) -> usize {
        self.users.len() + self.queues.len() + self.tags.len()
    }
}

impl History {
    /// Attempts that are running count until `now`. `unrecorded` is the workers' time that no entry has yet.
    pub(crate) fn usage_report(&self, filter: &UsageFilter, now: Time, unrecorded: WorkerTime) -> UsageReport {
        let (by, first) = (filter.by.unwrap_or(UsageKey::User), filter.since.map_or(0, hour_of));
        let period =
            first..filter.until.map_or(hour_of(now) + 1, |until| until.micros().div_ceil(HOUR_MICROS)).max(first);
        let (mut all, mut workers, mut seen) = (UsageTotals::default(), WorkerTime::default(), Vec::new());
        let mut rows: BTreeMap<&str, UsageTotals> = BTreeMap::new();
        for (number, hour) in self.usage.hours.range(period.clone()) {
            all.add(&hour.all);
            workers.add(hour.workers);
            seen.push(*number);
            let of_hour = match by {
                UsageKey::User => &hour.users,
                UsageKey::Queue => &hour.queues,
                UsageKey::Tag => &hour.tags,
            };
            for (name, totals) in of_hour {
                rows.entry(name).or_default().add(totals);
            }
        }
        for started in self.running.values().map(|running| running.started) {
            let Some(record) = self.jobs.get(&started.job) else { continue };
            let Some(start) = record.attempts.get(started.task, started.number).map(|it| it.started_at()) else {
                continue;
            };
            let totals = booked(record.stages[started.task.stage()].admitted.size, start..now, period.clone());
            if totals.vcore_seconds > 0.0 {
                all.add(&totals);
                seen.extend([hour_of(start).max(period.start), hour_of(now).min(period.end - 1)]);
                for name in names_of(record, by) {
                    rows.entry(name).or_default().add(&totals);
                }
            }
        }
        if period.contains(&hour_of(now)) && unrecorded.worker_seconds > 0.0 {
            workers.add(unrecorded);
            seen.push(hour_of(now));
        }
        let start_of = |hour: u64| Time::from_micros(hour.saturating_mul(HOUR_MICROS));
        let (since, until) = (seen.iter().min().map(|it| start_of(*it)), seen.iter().max().map(|it| start_of(it + 1)));
        UsageReport { by, since, until, rows: ranked(rows), total: UsageRow::new("", all), workers }
    }
}

fn ranked(mut rows: BTreeMap<&str, UsageTotals>) -> Vec<UsageRow> {
    let (others, mut rows) = (rows.remove(OTHERS), Vec::from_iter(rows));
    rows.sort_by(|(_, one), (_, other)| other.vcore_seconds.total_cmp(&one.vcore_seconds));
    let rest = Vec::from_iter(rows.drain(rows.len().min(MAX_REPORTED_ROWS)..).map(|(_, totals)| totals).chain(others));
    rows.extend((!rest.is_empty()).then(|| (OTHERS, sum(&rest))));
    rows.into_iter().map(|(name, totals)| UsageRow::new(name, totals)).collect()
}

/// A job with no tag counts under an empty name.
fn names_of(record: &JobRecord, key: UsageKey) -> impl Iterator<Item = &str> {
    let names = match key {
        UsageKey::User => std::slice::from_ref(&record.user),
        UsageKey::Queue => std::slice::from_ref(&record.stages[0].admitted.queue),
        UsageKey::Tag => &record.job.tags,
    };
    let distinct = names.iter().enumerate().filter(|(place, name)| !names[..*place].contains(name));
    distinct.map(|(_, name)| name.as_str()).chain(names.is_empty().then_some(""))
}

/// The part of an attempt's booking that falls within some hours.
fn booked(size: Resources, attempt: Range<Time>, hours: Range<u64>) -> UsageTotals {
    let start = attempt.start.micros().max(hours.start * HOUR_MICROS);
    let seconds = attempt.end.micros().min(hours.end * HOUR_MICROS).saturating_sub(start) as f64 / 1e6;
    UsageTotals {
        memory_mb_seconds: size.memory_mb as f64 * seconds,
        vcore_seconds: size.vcores as f64 * seconds,
        gpu_seconds: f64::from(size.gpus()) * seconds,
        ..UsageTotals::default()
    }
}

fn sum<'a>(rows: impl IntoIterator<Item = &'a UsageTotals>) -> UsageTotals {
    let mut sum = UsageTotals::default();
    for totals in rows {
        sum.add(totals);
    }
    sum
}

fn hour_of(time: Time) -> u64 {
    time.micros() / HOUR_MICROS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Admitted, JobSpec, StagePlan};

    const SIZE: Resources = Resources::new(100, 2);

    fn record(tags: Vec<String>) -> JobRecord {
        let job = serde_json::from_value::<JobSpec>(serde_json::json!({"command": "true", "tags": tags})).unwrap();
        let admitted = Admitted { queue: "root.a".into(), priority: 0, profile: "default".into(), size: SIZE };
        JobRecord::new(job.try_into().unwrap(), "ann".into(), vec![(StagePlan::default(), admitted)], at(0.0))
    }

    fn at(hours: f64) -> Time {
        Time::from_micros((hours * HOUR_MICROS as f64) as u64)
    }

    fn report(history: &History, by: UsageKey, hours: Range<f64>) -> Vec<(String, f64)> {
        let filter = UsageFilter { by: Some(by), since: Some(at(hours.start)), until: Some(at(hours.end)) };
        let rows = history.usage_report(&filter, at(1e5), WorkerTime::default()).rows;
        rows.into_iter().map(|row| (row.name, row.totals.vcore_seconds)).collect()
    }

    #[test]
    fn each_hour_gets_its_part_of_an_attempt_and_each_tag_gets_all_of_it_once() {
        let mut history = History::default();
        history.usage.note_attempt(&record(["a", "b", "a"].map(String::from).into()), SIZE, at(0.5), at(2.25));
        assert_eq!(report(&history, UsageKey::User, 0.0..1.0), [("ann".into(), 3600.0)]);
        assert_eq!(report(&history, UsageKey::Queue, 1.5..2.1), [("root.a".into(), 9000.0)]);
        assert_eq!(report(&history, UsageKey::Tag, 0.0..9.0), [("a".into(), 12_600.0), ("b".into(), 12_600.0)]);
        assert_eq!(report(&history, UsageKey::User, 5.0..1.0), []);
    }

    #[test]
    fn a_flood_of_tags_costs_old_tags_their_names_and_loses_no_second_until_a_year_has_passed() {
        let mut history = History::default();
        for batch in 0..8 {
            let tags = (0..32).map(|tag| format!("{batch}-{tag}")).collect();
            history.usage.note_attempt(&record(tags), SIZE, at(0.0), at(600.0));
        }
        assert!(history.usage.hours.values().map(Hour::rows).sum::<usize>() <= MAX_ROWS);
        assert_eq!(report(&history, UsageKey::User, 0.0..600.0), [("ann".into(), 8.0 * 600.0 * 7200.0)]);
        assert_eq!(report(&history, UsageKey::Tag, 0.0..1.0), [(OTHERS.into(), 256.0 * 7200.0)]);
        assert_eq!(report(&history, UsageKey::Tag, 599.0..600.0).len(), MAX_NAMES + 1);
        history.usage.note_start(&record(Vec::new()), at((KEPT_HOURS + 598) as f64));
        assert_eq!(report(&history, UsageKey::User, 0.0..600.0), [("ann".into(), 8.0 * 7200.0)]);
    }
}
