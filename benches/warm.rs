//! What a warm pool on real YARN costs, each measure interleaved with its baseline.
//!
//! Run it with `cargo bench --bench warm`, on an otherwise idle machine.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};
use support::cluster::Cluster;
use support::pool::{Pool, User};
use support::{processes_in, status_of, text, until};

const ARRAY_TASKS: u32 = 10_000;

fn main() {
    let cluster = Cluster::start(&[]).unwrap();
    println!("| Measure | Mitten | Baseline | Result | Target |\n|---|---|---|---|---|");
    start_up(&cluster);
    let pool = Pool::start(Some(&cluster), "mitten.pool.min-workers=1");
    pool.mitten("run --tasks 100 -- true").ok();
    let idle = memory(&pool);
    latency(&pool);
    array(&pool);
    row("idle master, resident", format!("{:.1} MiB", idle.0), "", "", ("at most 20 MiB", idle.0 <= 20.0));
    row(
        "idle worker with its slot, resident",
        format!("{:.1} MiB", idle.1),
        "",
        "",
        ("at most 10 MiB", idle.1 <= 10.0),
    );
    let used = memory(&pool);
    println!("\nAfter all the jobs above: master {:.1} MiB, worker {:.1} MiB.", used.0, used.1);
}

fn start_up(cluster: &Cluster) {
    let first_result = || {
        let user = User::new(Some(cluster));
        seconds(|| {
            user.mitten("pool start").ok();
            user.mitten("run -- true").ok();
        })
    };
    // The first rounds stage the binary and warm the daemons' JVMs.
    let [mitten, cold] = medians(4, 9, [&first_result, &|| cold_container(cluster)]);
    let ratio = mitten / cold;
    row(
        "`pool start` to first result",
        format!("{mitten:.2} s"),
        &format!("{cold:.2} s, a cold container"),
        &format!("{ratio:.1}x"),
        ("at most 8x", ratio <= 8.0),
    );
}

/// From submitting an application with nothing to localize until its `touch` is seen.
fn cold_container(cluster: &Cluster) -> f64 {
    let id = text(&cluster.call("POST", "/apps/new-application", &Value::Null)["application-id"]);
    let mark = cluster.folder.join(&id);
    let command = format!("touch {}", mark.display());
    let application = json!({
        "application-id": id, "max-app-attempts": 1, "priority": 0,
        "resource": {"memory": 256, "vCores": 1}, "am-container-spec": {"commands": {"command": command}},
    });
    let took = seconds(|| {
        cluster.call("POST", "/apps", &application);
        until("the container runs", || mark.exists());
    });
    until("the application ends", || cluster.application(&id)["state"] == "FAILED");
    took
}

fn latency(pool: &Pool) {
    let spawn = || time(Command::new("/bin/true").env_clear());
    let over_http = || {
        let mut reply = None;
        let took = seconds(|| reply = Some(pool.send("POST", "/v1/jobs?wait=10", r#"{"command":["true"]}"#)));
        assert_eq!(reply.unwrap().json()["state"], "succeeded");
        took
    };
    let by_cli = || time(&mut pool.command("run -- true"));
    let [spawn, over_http, by_cli] = medians(100, 1000, [&spawn, &over_http, &by_cli]);
    for (measure, took, most) in [("warm `true` over HTTP", over_http, 3.0), ("`mitten run -- true`", by_cli, 7.0)] {
        let (ratio, baseline) = (took / spawn, format!("{:.2} ms, a bare spawn", spawn * 1e3));
        row(
            measure,
            format!("{:.2} ms", took * 1e3),
            &baseline,
            &format!("{ratio:.1}x"),
            (&format!("at most {most}x"), ratio <= most),
        );
    }
}

fn array(pool: &Pool) {
    let mitten = || time(&mut pool.command(&format!("run --tasks {ARRAY_TASKS} -- true")));
    let xargs = || {
        time(
            Command::new("/bin/sh")
                .args(["-c", &format!("seq {ARRAY_TASKS} | xargs -P2 -n1 true")])
                .env_clear()
                .env("PATH", "/usr/bin:/bin"),
        )
    };
    let [mitten, xargs] = medians(0, 5, [&mitten, &xargs]).map(|took| f64::from(ARRAY_TASKS) / took);
    let (ratio, baseline) = (mitten / xargs, format!("{xargs:.0} a second, `xargs -P2 -n1`"));
    row(
        "10,000 `true` on 2 slots",
        format!("{mitten:.0} a second"),
        &baseline,
        &format!("{ratio:.2}"),
        ("at least 0.75", ratio >= 0.75),
    );
}

/// In MiB: the master's, and the sum over the worker's processes, which counts shared pages in each.
fn memory(pool: &Pool) -> (f64, f64) {
    let resident = |pid| f64::from(status_of(pid, "VmRSS").unwrap()) / 1024.0;
    let worker = text(&pool.workers()[0]["id"]);
    until("the worker is idle, and down to one slot", || processes_in(&worker).len() == 2);
    (resident(pool.first_master()), processes_in(&worker).into_iter().map(resident).sum())
}

/// Runs the measures in turn, round after round, and returns the median of each.
fn medians<const N: usize>(warm_up: usize, rounds: usize, measures: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let samples: Vec<_> = (0..warm_up + rounds).map(|_| measures.map(|measure| measure())).collect();
    std::array::from_fn(|index| {
        let mut own: Vec<_> = samples[warm_up..].iter().map(|round| round[index]).collect();
        own.sort_by(f64::total_cmp);
        own[rounds / 2]
    })
}

fn time(command: &mut Command) -> f64 {
    seconds(|| assert!(command.status().unwrap().success()))
}

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

fn row(measure: &str, mitten: String, baseline: &str, result: &str, (target, is_met): (&str, bool)) {
    println!("| {measure} | {mitten} | {baseline} | {result} | {target}: {} |", if is_met { "met" } else { "MISSED" });
}
