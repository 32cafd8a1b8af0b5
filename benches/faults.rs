//! Every fault at full length on real YARN and HDFS, each under a stream of jobs, and a soak.
//!
//! Run it with `cargo bench --bench faults`, on an otherwise idle machine. Words after `--` pick rows.
//! It panics if a job is lost or anything is left over. Times are only reported.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;
use support::cluster::Cluster;
use support::faults::{self, cluster_outage};
use support::guests::Guests;
use support::pool::{Pool, User};
use support::traffic::{Outcome, Traffic};
use support::{eventually, is_master, processes_in, signal, status_of, text};

const SETTINGS: [&str; 4] = [
    "yarn.scheduler.capacity.maximum-am-resource-percent=1",
    "yarn.resourcemanager.scheduler.monitor.enable=true",
    "yarn.resourcemanager.monitor.capacity.preemption.monitoring_interval=500",
    "yarn.resourcemanager.monitor.capacity.preemption.total_preemption_per_round=1",
];
const KILLS: usize = 200;
/// The guests' uploads stay with their jobs.
const LEFT_BY_GUESTS: [&str; 3] = ["files", "journal", "keep.json"];
const SOAK_JOBS: usize = 50_000;
const SOAK_TASKS: usize = 20;

fn main() {
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with("--")));
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let row = |name: &str, fault: &dyn Fn() -> (Outcome, String)| {
        if is_wanted(name) {
            let (Outcome { jobs, restarts }, remark) = fault();
            println!("| {name} | {jobs} | {restarts} | {remark} |");
        }
    };
    let plain = |outcome| (outcome, String::new());
    println!("| Fault | Jobs | Tasks started again | |\n|---|---|---|---|");

    let cluster = LazyCell::new(|| Cluster::start(&[], &SETTINGS).unwrap());
    let control = |verb: &str, daemon: &str| cluster.control(verb, daemon);
    row("SIGKILL of the master, 20 times", &|| {
        let (outcome, mut times) = faults::master_kills(&cluster, 20);
        times.sort();
        let [median, most] = [times[times.len() / 2], times[times.len() - 1]].map(|time| time.as_secs_f64());
        let late = times.iter().filter(|time| time.as_secs() >= 1).count();
        (outcome, format!("new process to a job's result: median {median:.2} s, most {most:.2} s; {late} over 1 s"))
    });
    row("the master frozen, replaced and thawed", &|| {
        let flags = "--provider rest -D mitten.master.bind=127.0.0.1 -D mitten.worker.memory-mb=512";
        plain(faults::frozen_master(User::new(Some(&cluster)).start(flags), flags))
    });
    row("SIGKILL of a worker, 4 times", &|| plain(faults::worker_kills(&cluster, 4)));
    row("SIGKILL of a NodeManager", &|| plain(faults::node_manager_restart(&cluster)));
    row("SIGKILL of each DataNode, and of the master meanwhile", &|| {
        plain(faults::data_node_kills(&cluster, &[1, 2, 3]))
    });
    row("ResourceManager restart", &|| {
        plain(cluster_outage(&cluster, |_| control("stop", "rm"), |_| control("start", "rm")))
    });
    row("NameNode away for 30 s", &|| {
        let (outcome, took) = faults::name_node_away(&cluster, Duration::from_secs(30));
        (outcome, format!("503 meanwhile; jobs again {:.1} s after its process started", took.as_secs_f64()))
    });
    row("a full file system", &|| plain(faults::full_disk(&cluster)));
    row("YARN preempts", &|| plain(faults::preemption(&cluster)));
    drop(cluster);

    let pairs = LazyCell::new(|| Cluster::start(&["--ha"], &[]).unwrap());
    let fail_over = |from: &str, to: &str| [("stop", from), ("activate", to)].map(|(verb, it)| pairs.control(verb, it));
    row("ResourceManager failover", &|| {
        plain(cluster_outage(&pairs, |_| pairs.control("stop", "rm"), |_| pairs.control("activate", "rm2")))
    });
    row("NameNode failover", &|| plain(cluster_outage(&pairs, |_| _ = fail_over("nn", "nn2"), |_| {})));
    drop(pairs);

    let attempts = format!("yarn.resourcemanager.am.max-attempts={}", 2 * KILLS);
    let mixed = LazyCell::new(|| Cluster::start(&["--mapreduce"], &[&attempts]).unwrap());
    row(&format!("With guests: the master killed at {KILLS} random moments"), &|| random_kills(&mixed));
    row("With guests: a worker, a NodeManager and the ResourceManager killed", &|| other_faults(&mixed));
    if is_wanted("soak") {
        soak(&mixed);
    }
}

/// A pool with room for [`Guests`], on a cluster that has MapReduce.
fn roomy_pool(cluster: &Cluster) -> Pool {
    let size = "mitten.worker.memory-mb=5120 mitten.worker.vcores=4";
    faults::steady_pool(cluster, &format!("mitten.yarn.max-attempts={} {size}", 2 * KILLS))
}

/// Each master lives for up to two seconds, so some die as they start or take over.
fn random_kills(cluster: &Cluster) -> (Outcome, String) {
    let pool = roomy_pool(cluster);
    let (application, guests) = (pool.application_id(), Guests::prepare(&pool, cluster));
    let (traffic, mut rng, mut master) = (Traffic::start(&pool), fastrand::Rng::with_seed(1), 0);
    let remark = guests.beside(3, || {
        for _ in 0..KILLS {
            let is_next = |pid: &u32| *pid != master && is_master(*pid, "yarn-master");
            master = eventually("the next master starts", || processes_in(&application).into_iter().find(is_next));
            std::thread::sleep(Duration::from_micros(rng.u64(..2_000_000)));
            signal(master, Signal::SIGKILL);
        }
    });
    (faults::finish_leaving(cluster, &pool, traffic, &LEFT_BY_GUESTS).assert_nothing_ran_twice(), remark)
}

/// Each fault strikes a MapReduce job of its own, since a job that loses its ApplicationMaster twice has failed.
fn other_faults(cluster: &Cluster) -> (Outcome, String) {
    let pool = roomy_pool(cluster);
    let (guests, traffic) = (Guests::prepare(&pool, cluster), Traffic::start(&pool));
    let remark = guests.beside(4, || {
        guests.await_a_job_at_work();
        faults::kill_a_worker(&pool);
        guests.await_a_job_at_work();
        let daemon = faults::node_manager_of_a_worker(cluster, &pool);
        cluster.control("stop", &daemon);
        cluster.restart_node_manager(&daemon);
        guests.await_a_job_at_work();
        cluster.control("stop", "rm");
        cluster.control("start", "rm");
        guests.await_a_job_at_work();
    });
    (faults::finish_leaving(cluster, &pool, traffic, &LEFT_BY_GUESTS), remark)
}

/// The history is at its default bound from 10,000 jobs on. Guests run at the start of each fifth.
fn soak(cluster: &Cluster) {
    let pool = roomy_pool(cluster);
    let guests = Guests::prepare(&pool, cluster);
    let (master, worker) = (pool.first_master(), support::processes_in(&text(&pool.workers()[0]["id"])));
    let worker = worker.into_iter().find(|pid| support::has_argument(*pid, "yarn-worker")).unwrap();
    let folder = format!("/user/{}/.mitten/pools/{}", text(&pool.get("/v1/pool")["user"]), pool.pool_name);
    let job = json!({"command": ["echo", "a line of output"], "tasks": SOAK_TASKS}).to_string();
    let run_a_hundredth = || {
        for _ in 0..SOAK_JOBS / 100 {
            assert_eq!(pool.send("POST", "/v1/jobs?wait=60", &job).json()["state"], "succeeded");
        }
    };
    println!("\n| Tasks | Seconds | Master MiB | descriptors | Worker MiB | descriptors | Staging MiB | files | |");
    println!("|---|---|---|---|---|---|---|---|---|");
    let started = Instant::now();
    for fifth in 1..=5 {
        // The most in each fifth, since compaction makes memory and staging go up and down.
        let mut most = [0.0_f64; 6];
        let remark = guests.beside(2, run_a_hundredth);
        for _ in 1..20 {
            run_a_hundredth();
            let resident = |pid| f64::from(status_of(pid, "VmRSS").unwrap()) / 1024.0;
            let descriptors = |pid| std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as f64;
            let summary = cluster.hdfs("GET", &folder, "op=GETCONTENTSUMMARY")["ContentSummary"].take();
            let [bytes, files] = ["length", "fileCount"].map(|field| summary[field].as_f64().unwrap());
            let now = [
                resident(master),
                descriptors(master),
                resident(worker),
                descriptors(worker),
                bytes / 1048576.0,
                files,
            ];
            most = std::array::from_fn(|index| most[index].max(now[index]));
        }
        let cells = most.map(|figure| format!("{figure:.0}")).join(" | ");
        println!("| {} | {} | {cells} | {remark} |", fifth * SOAK_JOBS * SOAK_TASKS / 5, started.elapsed().as_secs());
    }
}
