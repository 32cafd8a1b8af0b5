//! One master with 15,000 workers: its rate of tasks, its longest pause, and its successor's takeover.
//!
//! The master has YARN's real ledger and a journal on this machine's disk. This process is its ResourceManager and its
//! workers, which run nothing. Run it with `cargo bench --features bench --bench scale`, on an otherwise idle machine.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::time::Duration;

use nix::sys::resource::{Resource, setrlimit};
use serde_json::json;
use support::measure::{median, percentile, row, seconds};
use support::pool::{Pool, User};
use support::{items, status_of, until};

const WORKERS: u32 = 15_000;
const SLOTS: u32 = 2 * WORKERS;
const OPEN_FILES: u64 = 20_000;
const MILLION: u32 = 1_000_000;

fn main() {
    setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES, OPEN_FILES).unwrap();
    let mut user = User::new(None);
    if let Some(binary) = std::env::args().skip(1).find(|argument| argument != "--bench") {
        user.binary = std::fs::canonicalize(binary).unwrap();
    }
    let socket = user.path("cluster");
    user.set_variable("MITTEN_HOLLOW_CLUSTER", &socket);
    std::thread::spawn(move || mitten::serve_hollow_cluster(&socket).unwrap());
    until("the cluster listens", || user.path("cluster").exists());
    user.configure(&format!("mitten.pool.min-workers={WORKERS} mitten.pool.max-workers={WORKERS}"));

    println!("| Measure | Mitten | Baseline | Result | Target |\n|---|---|---|---|---|");
    let started = std::time::Instant::now();
    let pool = user.start("");
    await_workers(&pool, "idle");
    println!("| From `pool start` to {WORKERS} workers | {:.1} s | | | |", started.elapsed().as_secs_f64());
    let array = || seconds(|| run(&pool, MILLION));
    let rate = f64::from(MILLION) / median([(); 3].map(|()| array()));
    row("Tasks a second, journalled", format!("{rate:.0}"), "", "", ("100,000", rate >= 100_000.0));
    pauses(&pool);
    println!("| The master's peak memory | {} MiB | | | |", status_of(pool.master(), "VmHWM").unwrap() >> 10);
    takeover(pool);
}

fn run(pool: &Pool, tasks: u32) {
    assert_eq!(pool.ended(&pool.submit(json!({"command": ["true"], "tasks": tasks})))["state"], "succeeded");
}

fn await_workers(pool: &Pool, state: &str) {
    until("all workers are there", || pool.get("/v1/pool")["profiles"][0][format!("{state}_workers")] == WORKERS);
}

/// By now the history is at its bound. Large jobs fill the journal until it has taken two snapshots, while one
/// client asks for `/healthz` every millisecond.
fn pauses(pool: &Pool) {
    let queued = json!({"command": ["true"], "tasks": MILLION, "hosts": ["nowhere"], "strict": true});
    let queued = [(); 3].map(|()| pool.submit(queued.clone()));
    let snapshots = || pool.shell("find home -name '*.snapshot' | sort");
    let ballast = json!({"command": ["true"], "env": {"BALLAST": "x".repeat(100_000)}});
    let waits = std::thread::scope(|scope| {
        let filling = scope.spawn(|| {
            // The first one may have begun before the waits are timed.
            for _ in 0..2 {
                let before = snapshots();
                while snapshots() == before {
                    for _ in 0..20 {
                        pool.ended(&pool.submit(ballast.clone()));
                    }
                }
            }
        });
        let mut waits = Vec::new();
        while !filling.is_finished() {
            waits.push(seconds(|| assert_eq!(pool.send("GET", "/healthz", "").status, 200)) * 1e3);
            std::thread::sleep(Duration::from_millis(1));
        }
        waits
    });
    let longest = waits.iter().copied().fold(0.0, f64::max);
    let usual = format!("{:.1} ms, the 99th percentile", percentile(waits, 99));
    row(
        "The longest wait for `/healthz`, over two snapshots",
        format!("{longest:.0} ms"),
        &usual,
        "",
        ("10 ms", longest <= 10.0),
    );
    for job in queued {
        pool.mitten(&format!("kill {job}")).ok();
    }
}

/// From the start of the next master until it has heard from every worker.
fn takeover(pool: Pool) {
    let id = pool.submit(json!({"command": ["sleep"], "tasks": MILLION}));
    pool.await_field(&id, "/progress/running", SLOTS);
    pool.await_journal(&id);
    pool.kill_master();
    let started = std::time::Instant::now();
    let pool = pool.user.start("");
    await_workers(&pool, "busy");
    let took = started.elapsed().as_secs_f64();
    let tasks = items(&pool.get(&format!("/v1/jobs/{id}/tasks?state=running"))["tasks"]);
    assert!(pool.job(&id)["progress"]["running"] == SLOTS && tasks.iter().all(|task| task["attempts"][1].is_null()));
    row("All adopted after a crash, with a million tasks queued", format!("{took:.1} s"), "", "", ("5 s", took <= 5.0));
}
