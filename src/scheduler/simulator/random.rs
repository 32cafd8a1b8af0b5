//! Random trees, jobs, moves, reloads, drains, broken connections, repeated messages, worker losses and
//! master crashes, audited after every step.
//!
//! `PROPTEST_CASES` makes it run longer than it does by default.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use fastrand::Rng;
use proptest::prelude::any;
use proptest::test_runner::{Config, TestRunner, contextualize_config};
use serde_json::json;

use super::audit::Audit;
use super::{Event, World, nodes, policy, spec};
use crate::fuzz::seeded;
use crate::model::{JobChange, JobId};
use crate::scheduler::{Effect, Verdict};

const ACTIONS: u64 = 40;
const HOSTS: usize = 5;

struct Run {
    world: World,
    audit: Audit,
    /// The seed of the tree's shape, which most reloads keep.
    shape: u64,
}

#[test]
fn every_promise_holds_in_random_pools() {
    // Each choice depends on the run so far, so a case is a seed, and no smaller one is any simpler.
    let (config, seen) = (Config { max_shrink_iters: 0, ..seeded(200) }, RefCell::new(BTreeMap::new()));
    let run = |seed| {
        seen.borrow_mut().extend(simulate(seed));
        Ok(())
    };
    TestRunner::new(contextualize_config(config)).run(&any::<u64>(), run).unwrap();
    let expected = [
        "admission",
        "adoption",
        "backoff",
        "equal share",
        "hold",
        "locality wait",
        "loss",
        "move",
        "preemption",
        "reload",
        "retirement",
    ];
    let seen = seen.into_inner();
    assert!(seen.keys().eq(&expected), "the runs only came to {seen:?}");
}

fn simulate(seed: u64) -> BTreeMap<&'static str, u32> {
    let mut rng = Rng::with_seed(seed);
    let shape = rng.u64(..);
    let world = World::new(policy(&settings(shape, &mut rng)), nodes(HOSTS, 2), rng);
    let mut run = Run { world, audit: Audit::default(), shape };
    for number in 0..ACTIONS {
        let pause = Duration::from_millis(if run.world.rng.bool() { 0 } else { run.world.rng.u64(..5000) });
        run.run_until(run.world.now + pause, |_| false);
        run.act(JobId(number));
        run.settle();
    }
    run.run_until(run.world.start + Duration::from_secs(6 * 3600), |run| run.audit.jobs.is_empty());
    assert!(
        run.audit.jobs.is_empty(),
        "jobs never ended: {:?}",
        Vec::from_iter(run.audit.jobs.keys().map(|id| (id, run.world.scheduler.waiting(*id))))
    );

    run.run_until(run.world.now + Duration::from_secs(120), |_| false);
    assert_eq!(run.world.scheduler.next_deadline(), None, "an idle pool still has something to do");
    let profiles = &run.world.scheduler.context.policy.profiles;
    assert_eq!(
        run.audit.workers.len(),
        profiles.iter().map(|profile| profile.min_workers.max(profile.min_idle_workers)).sum::<usize>()
    );
    run.audit.seen
}

impl Run {
    fn run_until(&mut self, limit: Instant, is_done: impl Fn(&Self) -> bool) {
        while self.world.now < limit && !is_done(self) {
            if let Some(event) = self.world.advance(limit) {
                self.audit.event(&event);
                if self.world.rng.f64() < 0.1 {
                    let delay = Duration::from_millis(self.world.rng.u64(..1000));
                    self.world.plan(delay, event);
                }
            }
            self.settle();
        }
    }

    fn settle(&mut self) {
        for effect in self.world.settle() {
            self.audit.effect(&effect, &self.world);
            if let Effect::Launch { attempt, .. } = effect {
                let rng = &mut self.world.rng;
                let millis = if rng.f64() < 0.1 { rng.u64(..40_000) } else { rng.u64(..3000) };
                let verdict = if rng.f64() < 0.05 { Verdict::Failed } else { Verdict::Succeeded };
                self.world.plan(Duration::from_millis(millis), Event::Ended(attempt, verdict));
            }
        }
        self.audit.check(&self.world);
    }

    fn act(&mut self, new_id: JobId) {
        let Self { world: World { scheduler, rng, now, .. }, audit, shape } = self;
        let tree = &scheduler.context.policy.queues;
        let queue = rng.choice(Vec::from_iter(tree.leaves())).map(|leaf| tree[leaf].path.clone());
        let (job, worker) = (rng.choice(audit.jobs.keys().copied()), rng.choice(audit.workers.keys().copied()));
        match (rng.u32(..25), job, worker) {
            (0, Some(id), _) => {
                scheduler.kill(id);
                audit.jobs.get_mut(&id).unwrap().is_stopping = true;
            }
            (1 | 2, Some(id), _) => {
                let change = JobChange { queue, priority: rng.bool().then(|| rng.i32(-2..5)) };
                if let Ok(granted) = scheduler.change(id, &change) {
                    let admitted = &mut audit.jobs.get_mut(&id).unwrap().admitted;
                    (admitted.queue, admitted.priority) = granted;
                    audit.note("move");
                }
            }
            (3, _, Some(worker)) => scheduler.worker_lost(worker, "simulated"),
            (4, _, Some(worker)) => self.world.plan(Duration::ZERO, Event::Gone(worker)),
            (6, _, Some(worker)) => scheduler.give_back(worker, rng.bool()),
            (7, ..) => self.world.crash(audit),
            (8, _, Some(worker)) => {
                scheduler.worker_away(worker);
                if std::mem::take(&mut audit.workers.get_mut(&worker).unwrap().is_ready) {
                    let absence = Duration::from_millis(rng.u64(..20_000));
                    self.world.plan(absence, Event::Ready(worker));
                }
            }
            (9 | 10, _, Some(id)) => {
                let worker = audit.workers.get_mut(&id).unwrap();
                worker.is_retiring = !worker.is_retiring;
                scheduler.retire(id, worker.is_retiring);
                audit.note("retirement");
            }
            (5, ..) => {
                let new_shape = if rng.bool() { *shape } else { rng.u64(..) };
                if scheduler.reconfigure(policy(&settings(new_shape, rng)), &[]).is_ok() {
                    *shape = new_shape;
                    audit.note("reload");
                }
            }
            _ => {
                let (user, spec) = (["ann", "bob", "cy"][rng.usize(..3)], spec(random_job(queue, rng)));
                if let Ok(admitted) = scheduler.submit(new_id, user, &spec) {
                    audit.submitted(new_id, user, spec.work, admitted, *now);
                }
            }
        }
    }
}

fn random_job(queue: Option<String>, rng: &mut Rng) -> serde_json::Value {
    let mut job = json!({
        "queue": queue, "priority": rng.i32(-1..3), "tasks": rng.u32(1..12),
        "profile": if rng.f64() < 0.8 { "default" } else { "big" },
        "vcores": rng.u32(1..=4).min(rng.u32(1..=4)), "memory_mb": rng.bool().then(|| rng.u32(1..=4096)),
        "retries": rng.u32(..3), "keep_going": rng.bool(), "max_parallel": (rng.f64() < 0.2).then(|| rng.u32(1..4)),
    });
    let strict = rng.f64() < 0.3;
    // Only a job that can do without it names a host that does not exist.
    let hosts = |rng: &mut Rng, least| {
        Vec::from_iter((0..rng.usize(least..3)).map(|_| format!("N{}", rng.usize(..HOSTS + usize::from(!strict)))))
    };
    match rng.u32(..6) {
        0 => job["hosts"] = hosts(rng, 1).into(),
        1 => job["racks"] = json!([format!("r{}", rng.usize(..3))]),
        2 => {
            job["tasks"] =
                (0..rng.u32(1..12)).map(|task| json!({"hosts": hosts(rng, usize::from(task == 0))})).collect()
        }
        _ => return job,
    }
    job["strict"] = strict.into();
    job
}

fn settings(shape: u64, rng: &mut Rng) -> String {
    let mut text = format!(
        "mitten.worker.memory-mb=4096 mitten.worker.vcores=4 mitten.profile.big.memory-mb=8192 \
         mitten.profile.big.max-workers=2
         mitten.pool.max-workers={} mitten.pool.min-workers={} mitten.pool.min-idle-workers={} \
         mitten.pool.idle-timeout={}s
         mitten.scheduler.preemption.enabled={} mitten.scheduler.preemption.wait={}s \
         ~app-backoff.enabled={} ~app-backoff.missed-threshold={}
         mitten.scheduler.locality-wait=1s ",
        rng.u32(1..7),
        rng.u32(..2),
        rng.u32(..2),
        rng.u32(..20),
        rng.bool(),
        rng.u32(..10),
        rng.bool(),
        rng.u32(1..4),
    );
    add_queue(&mut text, "root", &mut Rng::with_seed(shape), rng);
    text
}

fn add_queue(text: &mut String, path: &str, shape: &mut Rng, rng: &mut Rng) {
    let children = match path.matches('.').count() {
        0 => shape.usize(1..4),
        1 => shape.usize(..3),
        _ => 0,
    };
    let mut set = |rng: &mut Rng, chance: f64, key: &str, value: &dyn Fn(&mut Rng) -> String| {
        if rng.f64() < chance {
            write!(text, "~{path}.{key}={} ", value(rng)).unwrap();
        }
    };
    let names = Vec::from_iter((0..children).map(|child| format!("q{child}")));
    set(rng, 1.0, "queues", &|_| names.join(","));
    set(rng, 1.0, "capacity", &|rng| format!("{}w", rng.u32(..6)));
    set(rng, 1.0, "maximum-applications", &|_| "30".into());
    set(rng, 0.3, "maximum-capacity", &|rng| rng.u32(10..100).to_string());
    set(rng, 0.3, "user-limit-factor", &|rng| (rng.f64() * 2.0).to_string());
    set(rng, 0.3, "minimum-user-limit-percent", &|rng| rng.u32(10..60).to_string());
    set(rng, 0.5, "ordering-policy", &|_| if children == 0 { "fair" } else { "priority-utilization" }.into());
    set(rng, 0.3, "priority", &|rng| rng.u32(..3).to_string());
    set(rng, 0.1, "max-parallel-apps", &|rng| rng.u32(1..4).to_string());
    set(rng, 0.1, "disable_preemption", &|_| "true".into());
    set(rng, 0.05, "maximum-application-lifetime", &|rng| rng.u32(5..60).to_string());
    for name in &names {
        add_queue(text, &format!("{path}.{name}"), shape, rng);
    }
}
