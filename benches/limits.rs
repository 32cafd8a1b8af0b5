//! How close a pool comes to what the machine allows, each measure interleaved with its baseline.
//!
//! Run it with `cargo bench --features bench --bench limits`, on an otherwise idle machine. It prints a table,
//! and draws `target/latency.svg`.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::process::Command;
use std::time::Duration;

use mitten::{Load, Treadmill};
use serde_json::json;
use support::cluster::Cluster;
use support::measure::{TRUE, bare_spawn, capacity_scheduler, cold_container, median, medians, percentile};
use support::measure::{pool_of_a_copy, row, samples, time, warm_job};
use support::pool::{Pool, succeed};
use support::{processes_in, project_file, status_of, text, until};

/// The queue `other` may fill one of a worker's three slots.
const SETTINGS: &str = "mitten.pool.min-workers=1 mitten.worker.vcores=3 ~root.queues=default,other \
    ~root.default.capacity=66 ~root.other.capacity=34 ~root.other.maximum-capacity=34 ~maximum-applications=100000";

fn main() {
    println!("| Measure | Mitten | Baseline | Result | Target |\n|---|---|---|---|---|");
    let local = Pool::start(None, "mitten.pool.min-workers=1");
    let [spawn, at_home] = samples(200, 3000, [&bare_spawn, &|| warm_job(&local, TRUE)]);
    let of = |samples: &[f64], percent| percentile(samples.iter().copied(), percent);
    latency("warm `true` over HTTP, local pool", of(&at_home, 50), (of(&spawn, 50), "a bare spawn"), 2.0);
    latency("its 99th percentile", of(&at_home, 99), (of(&spawn, 50), "the same"), 5.0);
    drop(local);
    let [on_yarn, by_cli] = on_yarn();
    scheduler();
    let series = json!({"a bare spawn": spawn, "HTTP, local pool": at_home, "HTTP, on YARN": on_yarn, "mitten run, on YARN": by_cli});
    std::fs::write(project_file("target/latency.json"), series.to_string()).unwrap();
    succeed(Command::new("python3").args(["benches/plot.py", "target/latency.json", "target/latency.svg"]));
}

fn latency(measure: &str, took: f64, (base, name): (f64, &str), most: f64) {
    let (ratio, baseline) = (took / base, format!("{:.2} ms, {name}", base * 1e3));
    let target = (&*format!("at most {most}x"), ratio <= most);
    row(measure, format!("{:.2} ms", took * 1e3), &baseline, &format!("{ratio:.2}x"), target);
}

fn bound(measure: &str, value: f64, unit: &str, most: f64) {
    row(measure, format!("{value:.2}{unit}"), "", "", (&format!("at most {most}{unit}"), value <= most));
}

/// Returns the samples over HTTP and by `mitten run`.
fn on_yarn() -> [Vec<f64>; 2] {
    let cluster = Cluster::start(&[], &[]).unwrap();
    let [pool, crowded] = [(); 2].map(|()| pool_of_a_copy(&cluster, env!("CARGO_BIN_EXE_mitten").as_ref(), SETTINGS));
    pool.mitten("run --tasks 100 -- true").ok();
    idle(&pool);
    for _ in 0..5000 {
        crowded.submit(json!({"command": ["sleep", "1000"], "tasks": 200, "queue": "other"}));
    }
    let (job, beside, by_cli) =
        (|| warm_job(&pool, TRUE), || warm_job(&crowded, TRUE), || time(&mut pool.command("run -- true")));
    bound("master with 1,000,000 tasks in 5,000 jobs", resident_mib(crowded.first_master()), " MiB", 200.0);
    // The DataNodes' JVMs take thousands of appends to warm up.
    let [spawn, job, beside, by_cli] = samples(2000, 2000, [&bare_spawn, &job, &beside, &by_cli]);
    drop(crowded);
    let [spawn_s, job_s, beside_s, by_cli_s] = [&spawn, &job, &beside, &by_cli].map(|it| median(it.iter().copied()));
    latency("warm `true` over HTTP, on YARN", job_s, (spawn_s, "a bare spawn"), 1.6);
    against_a_cold_container(&cluster, &pool);
    latency("the same, with 1,000,000 tasks waiting", beside_s, (job_s, "with none"), 1.5);
    latency("`mitten run -- true`", by_cli_s, (spawn_s, "a bare spawn"), 6.0);
    array(&pool);
    [job, by_cli]
}

fn against_a_cold_container(cluster: &Cluster, pool: &Pool) {
    // The first jobs of a round run while YARN still clears the container away.
    let jobs = || medians(100, 200, [&|| warm_job(pool, TRUE)])[0];
    let [cold, warm] = medians(4, 15, [&|| cold_container(cluster), &jobs]);
    let (took, baseline) = (format!("{:.2} ms", warm * 1e3), format!("{:.0} ms, a cold container", cold * 1e3));
    row("the same", took, &baseline, &format!("{:.0}x faster", cold / warm), ("100x", cold / warm >= 100.0));
}

fn resident_mib(pid: u32) -> f64 {
    f64::from(status_of(pid, "VmRSS").unwrap()) / 1024.0
}

fn idle(pool: &Pool) {
    const SPAN: Duration = Duration::from_secs(30);
    let worker = text(&pool.workers()[0]["id"]);
    until("the worker is down to one slot", || processes_in(&worker).len() == 2);
    let (master, of_worker) = (pool.first_master(), processes_in(&worker));
    let busy_s = |pid: &u32| {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
        stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum::<f64>()
    };
    let all = Vec::from_iter(of_worker.iter().copied().chain([master]));
    let before = Vec::from_iter(all.iter().map(busy_s));
    std::thread::sleep(SPAN);
    let busiest = all.iter().zip(before).map(|(pid, before)| busy_s(pid) - before).fold(0.0, f64::max);
    bound("idle pool, its busiest process", 100.0 * busiest / SPAN.as_secs_f64(), "% of a core", 0.1);
    bound("idle master", resident_mib(master), " MiB", 20.0);
    bound("idle worker with its slot", of_worker.iter().copied().map(resident_mib).sum(), " MiB", 8.0);
    let own_kib: u32 = of_worker.iter().map(|pid| status_of(*pid, "RssAnon").unwrap()).sum();
    println!("| of that, not shared | {:.2} MiB | | | |", f64::from(own_kib) / 1024.0);
}

fn array(pool: &Pool) {
    const TASKS: u32 = 10_000;
    let mitten = || time(&mut pool.command(&format!("run --tasks {TASKS} --max-parallel 2 -- true")));
    let script = format!("seq {TASKS} | xargs -P2 -n1 true");
    let xargs = || time(Command::new("/bin/sh").args(["-c", &script]).env_clear().env("PATH", "/usr/bin:/bin"));
    let [mitten, xargs] = medians(0, 5, [&mitten, &xargs]).map(|took| f64::from(TASKS) / took);
    let (ratio, baseline) = (mitten / xargs, format!("{xargs:.0} a second, `xargs -P2 -n1`"));
    let target = ("at least 0.9", ratio >= 0.9);
    row("10,000 `true`, two at a time", format!("{mitten:.0} a second"), &baseline, &format!("{ratio:.2}"), target);
}

fn scheduler() {
    let mut treadmill =
        Treadmill::new(Load { workers: 1000, jobs: 200, stuck_jobs: 0, backoff: true, saturated: false });
    let mut rates = || [(); 5].map(|()| treadmill.rate_over(Duration::from_millis(400)));
    let (before, hadoop, after) = (rates(), capacity_scheduler(&["0"]), rates());
    let rate = median(before.into_iter().chain(after));
    let (baseline, ratio) = (format!("{hadoop:.0}, CapacityScheduler"), rate / hadoop);
    let target = ("50x", ratio >= 50.0);
    row(
        "scheduler alone, 1,000 nodes",
        format!("{rate:.0} placements a second"),
        &baseline,
        &format!("{ratio:.0}x"),
        target,
    );
}
