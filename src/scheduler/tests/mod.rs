//! Scenarios, each named for a behaviour. Time jumps; nothing happens unless the test makes it.

mod admission;
mod backoff;
mod bad_input;
mod jobs;
mod leases;
mod locality;
mod queues;
mod retirement;
mod rooms;
mod sizing;
mod speculation;
mod starvation;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::simulator::{nodes, policy, spec};
use super::{Admitted, Effect, Ending, Refusal, Scheduler, Verdict};
use crate::model::{AttemptId, AttemptState, Host, JobChange, JobId, Locality, Place, WaitReason, WorkerId};
use crate::settings::Policy;

/// Two leaves under the root, guaranteed a quarter and three quarters.
const TWO_QUEUES: &str = "~root.queues=a,b ~root.a.capacity=25 ~root.b.capacity=75";

/// A scheduler on the hosts n0 and n1 in /r0 and n2 and n3 in /r1, with a record of its effects.
struct Rig {
    scheduler: Scheduler,
    now: Instant,
    base_settings: String,
    submitted: u64,
    hosts: BTreeMap<WorkerId, Host>,
    /// Not yet granted or withdrawn.
    requests: BTreeMap<WorkerId, Place>,
    /// Not yet reported gone.
    released: Vec<WorkerId>,
    running: BTreeMap<AttemptId, Launched>,
    /// Told to stop, and not yet reported ended.
    doomed: Vec<AttemptId>,
    attempt_ends: Vec<AttemptState>,
    job_ends: BTreeMap<JobId, Ending>,
}

struct Launched {
    job: JobId,
    task: u32,
    worker: WorkerId,
    locality: Option<Locality>,
}

impl Rig {
    /// It has no workers until the test grants them. Each has two slots, unless `settings` differ.
    fn new(settings: &str) -> Self {
        Self::with_base(String::new(), settings)
    }

    /// A pool that is always full, with one worker of `slots` on each of `hosts`.
    fn fixed(hosts: &[&str], slots: u32, settings: &str) -> Self {
        let size = format!("mitten.pool.min-workers={0} mitten.pool.max-workers={0}", hosts.len());
        let mut rig = Self::with_base(
            format!("{size} mitten.worker.vcores={slots} mitten.worker.memory-mb={}", slots * 1000),
            settings,
        );
        for host in hosts {
            rig.grant(host);
        }
        rig
    }

    fn with_base(base_settings: String, settings: &str) -> Self {
        Self::with_policy(policy(&format!("{base_settings} {settings}")), base_settings)
    }

    fn with_policy(policy: Policy, base_settings: String) -> Self {
        let now = Instant::now();
        let mut scheduler = Scheduler::new(policy, now);
        scheduler.set_nodes(nodes(4, 2));
        let (hosts, requests, released, running, doomed, attempt_ends, job_ends) = Default::default();
        let mut rig = Self {
            scheduler,
            now,
            base_settings,
            submitted: 0,
            hosts,
            requests,
            released,
            running,
            doomed,
            attempt_ends,
            job_ends,
        };
        rig.settle();
        rig
    }

    fn settle(&mut self) {
        self.scheduler.schedule();
        while let Some(effect) = self.scheduler.poll_effect() {
            match effect {
                Effect::Launch { attempt, job, task, worker, locality } => {
                    _ = self.running.insert(attempt, Launched { job, task, worker, locality })
                }
                Effect::Kill { attempt, .. } => self.doomed.push(attempt),
                Effect::AttemptEnded { attempt, state, .. } => {
                    self.running.remove(&attempt);
                    self.attempt_ends.push(state);
                }
                Effect::JobEnded { job, ending } => _ = self.job_ends.insert(job, ending),
                Effect::Request { worker, place, .. } => _ = self.requests.insert(worker, place),
                Effect::Release { worker } => {
                    self.requests.remove(&worker);
                    self.released.push(worker);
                }
            }
        }
    }

    /// Lets time pass, stopping at each of the scheduler's deadlines and nowhere else.
    fn wait(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while let Some(deadline) = self.scheduler.next_deadline().filter(|deadline| *deadline <= end) {
            self.scheduler.set_time(deadline);
            self.settle();
        }
        self.now = end;
        self.scheduler.set_time(end);
    }

    fn try_submit(&mut self, user: &str, job: Value) -> Result<(JobId, Admitted), Refusal> {
        self.submitted += 1;
        let admitted = self.scheduler.submit(JobId(self.submitted), user, &spec(job))?;
        self.settle();
        Ok((JobId(self.submitted), admitted))
    }

    fn submit(&mut self, job: Value) -> JobId {
        self.try_submit("ann", job).unwrap().0
    }

    /// A job with more tasks than any test runs.
    fn flood(&mut self, user: &str, queue: &str) -> JobId {
        self.try_submit(user, json!({"queue": queue, "tasks": 10_000})).unwrap().0
    }

    fn change(&mut self, id: JobId, change: Value) -> Result<(String, i32), Refusal> {
        let admitted = self.scheduler.change(id, &serde_json::from_value::<JobChange>(change).unwrap())?;
        self.settle();
        Ok(admitted)
    }

    fn reload(&mut self, settings: &str) -> Result<(), Refusal> {
        self.scheduler.reconfigure(policy(&format!("{} {settings}", self.base_settings)), &[])?;
        self.settle();
        Ok(())
    }

    /// Starts a worker on a host, for the oldest request.
    fn grant(&mut self, host: &str) -> WorkerId {
        let (worker, _) = self.requests.pop_first().expect("a worker was requested");
        self.hosts.insert(worker, Host::new(host));
        self.scheduler.worker_granted(worker, &Host::new(host));
        self.scheduler.worker_ready(worker);
        self.settle();
        worker
    }

    fn take_back_released(&mut self) {
        for worker in self.released.drain(..) {
            self.scheduler.worker_gone(worker, "released");
        }
        self.settle();
    }

    fn end(&mut self, attempt: AttemptId, verdict: Verdict) {
        self.scheduler.attempt_ended(attempt, verdict);
        self.settle();
    }

    /// Ends the job's oldest attempt.
    fn end_one(&mut self, job: JobId, verdict: Verdict) {
        let (attempt, _) = self.running.iter().find(|(_, launched)| launched.job == job).expect("the job is running");
        self.end(*attempt, verdict);
    }

    fn finish(&mut self, job: JobId) {
        self.end_one(job, Verdict::Succeeded);
    }

    /// Finishes the oldest attempt of any job, so many times.
    fn churn(&mut self, times: usize) {
        for _ in 0..times {
            self.end(*self.running.keys().next().unwrap(), Verdict::Succeeded);
        }
    }

    fn stop_doomed(&mut self) {
        for attempt in std::mem::take(&mut self.doomed) {
            self.end(attempt, Verdict::Interrupted);
        }
    }

    fn of(&self, job: JobId) -> impl Iterator<Item = &Launched> {
        self.running.values().filter(move |launched| launched.job == job)
    }

    /// How many tasks each job is running.
    fn counts<const N: usize>(&self, jobs: [JobId; N]) -> [usize; N] {
        jobs.map(|job| self.of(job).count())
    }

    /// Where the job's running tasks are, as in `n0:host`.
    fn places(&self, job: JobId) -> Vec<String> {
        let place = |launched: &Launched| {
            format!(
                "{}:{}",
                self.hosts[&launched.worker],
                launched.locality.map_or("-".into(), |level| level.to_string())
            )
        };
        self.of(job).map(place).collect()
    }

    fn reason(&self, job: JobId) -> Option<WaitReason> {
        self.scheduler.waiting(job).map(|waiting| waiting.reason)
    }

    fn detail(&self, job: JobId) -> String {
        self.scheduler.waiting(job).unwrap().detail
    }
}
