//! A pretend cluster in virtual time, which drives the very scheduler that the master runs.
//! It serves tests and benchmarks, and is no part of the program.

#![allow(clippy::unwrap_used)]

#[cfg(test)]
mod audit;
#[cfg(feature = "bench")]
pub(crate) mod bench;
#[cfg(test)]
mod crash;
#[cfg(test)]
mod random;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{Admitted, Effect, Refusal, Scheduler, Stage, Verdict};
use crate::hadoop::conf::{Configuration, Origin};
use crate::model::{AttemptId, Host, Job, JobId, JobSpec, ProviderKind, Rack, WorkerId};
use crate::settings::queues::PREFIX;
use crate::settings::{Policy, Settings};

/// A configuration from `key=value` words, in which `~` stands for the scheduler's prefix.
pub(crate) fn configuration(settings: &str) -> Configuration {
    let mut conf = Configuration::default();
    for (line, (key, value)) in (1..).zip(settings.split_whitespace().filter_map(|pair| pair.split_once('='))) {
        conf.set(
            &key.replace('~', PREFIX),
            &value.replace('␣', " "),
            Origin { source: "test".into(), line: Some(line) },
        );
    }
    conf
}

pub(super) fn policy(settings: &str) -> Policy {
    Settings::read(&configuration(settings), ProviderKind::Yarn).unwrap_or_else(|invalid| panic!("{invalid}")).policy
}

pub(super) fn spec(mut job: serde_json::Value) -> Job {
    job["command"] = "true".into();
    serde_json::from_value::<JobSpec>(job).unwrap().try_into().unwrap()
}

/// Hosts `n0`, `n1` and so on, in racks `/r0`, `/r1` of `per_rack` each.
pub(super) fn nodes(count: usize, per_rack: usize) -> Vec<(Host, Rack)> {
    (0..count).map(|node| (Host::new(&format!("n{node}")), Rack::new(&format!("r{}", node / per_rack)))).collect()
}

impl Scheduler {
    /// A job of one stage.
    pub(super) fn submit(&mut self, id: JobId, user: &str, job: &Job) -> Result<Admitted, Refusal> {
        let admitted = self.admit(id, user.into(), job, 1)?.remove(0);
        self.start(id, job, &admitted);
        Ok(admitted)
    }

    pub(super) fn start(&mut self, id: JobId, job: &Job, admitted: &Admitted) {
        self.start_stage(
            id,
            Stage {
                id,
                spec: &job.work,
                kind: super::Kind::of(job, 0),
                admitted,
                files: None,
                warm_kind: None,
                only: None,
                is_killed: false,
                past: Vec::new(),
            },
        );
        self.close(id);
    }
}

/// What the pretend cluster tells the scheduler.
#[derive(Clone, Debug)]
enum Event {
    Granted(WorkerId, Host),
    Ready(WorkerId),
    Gone(WorkerId),
    Ended(AttemptId, Verdict),
}

/// It grants, starts and takes back workers, and stops attempts, each after a random delay.
/// How long an attempt runs by itself is up to its owner.
struct World {
    scheduler: Scheduler,
    rng: Rng,
    start: Instant,
    now: Instant,
    hosts: Vec<Host>,
    /// Where each worker is, from its request on.
    placed: BTreeMap<WorkerId, Host>,
    agenda: BTreeMap<(Instant, u64), Event>,
    planned: u64,
}

impl World {
    fn new(policy: Policy, nodes: Vec<(Host, Rack)>, rng: Rng) -> Self {
        let now = Instant::now();
        let mut scheduler = Scheduler::new(policy, now);
        let hosts = nodes.iter().map(|(host, _)| host.clone()).collect();
        scheduler.set_nodes(nodes);
        Self { scheduler, rng, start: now, now, hosts, placed: BTreeMap::new(), agenda: BTreeMap::new(), planned: 0 }
    }

    fn plan(&mut self, delay: Duration, event: Event) {
        self.planned += 1;
        self.agenda.insert((self.now + delay, self.planned), event);
    }

    /// Jumps to the next event or deadline, or to `limit` if that comes first, and delivers the event.
    fn advance(&mut self, limit: Instant) -> Option<Event> {
        let next_event = self.agenda.keys().next().map(|(at, _)| *at);
        self.now = next_event.into_iter().chain(self.scheduler.next_deadline()).fold(limit, Instant::min).max(self.now);
        self.scheduler.set_time(self.now);
        let event = self.agenda.first_entry().filter(|entry| entry.key().0 <= self.now)?.remove();
        match &event {
            Event::Granted(worker, host) => self.scheduler.worker_granted(*worker, host),
            Event::Ready(worker) => self.scheduler.worker_ready(*worker),
            Event::Ended(attempt, verdict) => self.scheduler.attempt_ended(*attempt, *verdict),
            Event::Gone(worker) => {
                self.placed.remove(worker);
                self.scheduler.worker_gone(*worker, "simulated");
            }
        }
        Some(event)
    }

    /// Ends a batch, plays the cluster's part, and returns the effects.
    fn settle(&mut self) -> Vec<Effect> {
        self.scheduler.schedule();
        let effects: Vec<_> = std::iter::from_fn(|| self.scheduler.poll_effect()).collect();
        for effect in &effects {
            let delay = Duration::from_millis(self.rng.u64(1..400));
            match effect {
                Effect::Request { worker, place, .. } => {
                    let heeds_wish = place.strict || self.rng.f64() < 0.8;
                    let load = |host| self.placed.values().filter(|other| *other == host).count();
                    let host = self
                        .hosts
                        .iter()
                        .min_by_key(|host| (heeds_wish && !place.hosts.contains(host), load(*host)))
                        .unwrap()
                        .clone();
                    self.placed.insert(*worker, host.clone());
                    self.plan(delay, Event::Granted(*worker, host));
                    self.plan(delay * 3, Event::Ready(*worker));
                }
                Effect::Release { worker } => self.plan(delay, Event::Gone(*worker)),
                Effect::Kill { attempt, .. } => self.plan(delay, Event::Ended(*attempt, Verdict::Interrupted)),
                _ => {}
            }
        }
        effects
    }
}
