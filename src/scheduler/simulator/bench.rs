//! The measurements behind `benches/scheduler.rs`.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::json;

use super::{Event, World, nodes, policy, spec};
use crate::model::{AttemptId, JobId, Locality};
use crate::scheduler::{Effect, Scheduler, Verdict};

const QUEUES: usize = 20;
const SLOTS: usize = 8;

/// A pool in which one task ends and one is placed, over and over, each pair a batch of its own.
#[derive(Clone, Copy)]
pub struct Load {
    /// Of eight slots each.
    pub workers: usize,
    /// Spread over 20 queues.
    pub jobs: usize,
    /// Older jobs that insist on a host that does not exist.
    pub stuck_jobs: usize,
    /// Whether backoff is on, with its default interval and threshold.
    pub backoff: bool,
    /// Every slot taken and every job waiting, rather than half the slots free.
    pub saturated: bool,
}

/// A scheduler at work under a [`Load`], on the real clock.
pub struct Treadmill {
    scheduler: Scheduler,
    running: VecDeque<AttemptId>,
}

impl Treadmill {
    /// Starts the workers and fills them.
    pub fn new(load: Load) -> Self {
        let Load { workers, jobs, stuck_jobs, backoff, saturated } = load;
        let names = Vec::from_iter((0..QUEUES).map(|queue| format!("q{queue}")));
        let mut settings =
            format!("mitten.worker.memory-mb=8192 mitten.worker.vcores={SLOTS} ~app-backoff.enabled={backoff} ");
        write!(
            settings,
            "mitten.pool.min-workers={workers} mitten.pool.max-workers={workers} ~root.queues={}",
            names.join(",")
        )
        .unwrap();
        for name in &names {
            write!(settings, " ~root.{name}.capacity=5").unwrap();
        }
        let (mut scheduler, nodes) = (Scheduler::new(policy(&settings), Instant::now()), nodes(workers, 40));
        scheduler.set_nodes(nodes.clone());
        scheduler.schedule();
        for (host, _) in &nodes {
            let Some(Effect::Request { worker, .. }) = scheduler.poll_effect() else {
                panic!("too few workers were requested")
            };
            scheduler.worker_granted(worker, host);
            scheduler.worker_ready(worker);
        }
        for number in 0..stuck_jobs + jobs {
            let mut job = match number < stuck_jobs {
                true => json!({"hosts": ["missing-host"], "strict": true}),
                false => {
                    json!({"tasks": 1_000_000, "max_parallel": (!saturated).then_some(workers * SLOTS / 2 / jobs)})
                }
            };
            job["queue"] = names[number % QUEUES].clone().into();
            scheduler.submit(JobId(number as u64), "user", &spec(job)).unwrap();
        }
        let mut treadmill = Self { scheduler, running: VecDeque::new() };
        let placed = std::iter::repeat_with(|| treadmill.settle()).take_while(|count| *count > 0);
        assert_eq!(placed.sum::<usize>(), workers * SLOTS / if saturated { 1 } else { 2 });
        treadmill
    }

    /// Placements a second. The end of each attempt, and reading the clock, are in the time.
    pub fn rate_over(&mut self, span: Duration) -> f64 {
        let (started, mut placed) = (Instant::now(), 0);
        loop {
            let now = Instant::now();
            if now >= started + span {
                return placed as f64 / (now - started).as_secs_f64();
            }
            self.scheduler.set_time(now);
            self.scheduler.attempt_ended(self.running.pop_front().unwrap(), Verdict::Succeeded);
            placed += self.settle();
        }
    }

    fn settle(&mut self) -> usize {
        let before = self.running.len();
        self.scheduler.schedule();
        while let Some(effect) = self.scheduler.poll_effect() {
            if let Effect::Launch { attempt, .. } = effect {
                self.running.push_back(attempt);
            }
        }
        self.running.len() - before
    }
}

/// Eight streams of jobs, one job after the other, on nine hosts of twelve slots in three racks.
/// Each task prefers three random hosts. Sizes and durations are uniform over their ranges.
///
/// Returns the share of tasks that ran off those hosts, and of slot time that was used.
pub fn locality(ordering: &str, tasks: std::ops::Range<u32>, millis: std::ops::Range<u64>) -> (f64, f64) {
    const HOSTS: usize = 9;
    const STREAMS: u32 = 8;
    const SPAN: Duration = Duration::from_secs(3600);
    let settings = format!(
        "mitten.worker.vcores=12 mitten.worker.memory-mb=12288 mitten.pool.min-workers={HOSTS} \
         mitten.pool.max-workers={HOSTS}
         ~root.default.ordering-policy={ordering}"
    );
    let mut world = World::new(policy(&settings), nodes(HOSTS, 3), Rng::with_seed(1));
    let (mut unfinished, mut submitted, mut busy) = (0, 0, Duration::ZERO);
    let (mut placed, end) = (BTreeMap::<bool, u32>::new(), world.start + SPAN);
    while world.now < end {
        if unfinished == STREAMS {
            world.advance(end);
        }
        while unfinished < STREAMS {
            let task = |rng: &mut Rng| json!({"hosts": rng.choose_multiple(&world.hosts, 3)});
            let job = json!({"tasks": Vec::from_iter((0..world.rng.u32(tasks.clone())).map(|_| task(&mut world.rng)))});
            world.scheduler.submit(JobId(submitted), "user", &spec(job)).unwrap();
            (unfinished, submitted) = (unfinished + 1, submitted + 1);
        }
        for effect in world.settle() {
            match effect {
                Effect::Launch { attempt, locality, .. } => {
                    let duration = Duration::from_millis(world.rng.u64(millis.clone()));
                    busy += duration.min(end - world.now);
                    *placed.entry(locality == Some(Locality::Host)).or_default() += 1;
                    world.plan(duration, Event::Ended(attempt, Verdict::Succeeded));
                }
                Effect::JobEnded { .. } => unfinished -= 1,
                _ => {}
            }
        }
    }
    let off_host = f64::from(placed.get(&false).copied().unwrap_or(0)) / f64::from(placed.values().sum::<u32>());
    (off_host, busy.as_secs_f64() / (SPAN.as_secs_f64() * 12.0 * HOSTS as f64))
}
