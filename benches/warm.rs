//! What a warm pool on real YARN costs, each measure interleaved with its baseline.
//!
//! Run it with `cargo bench --bench warm`, on an otherwise idle machine.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use support::cluster::Cluster;
use support::measure::{medians, row, seconds, time};
use support::pool::{Pool, User};
use support::{Http, eventually, faults, processes_in, signal, started_at, status_of, text, until};

const ARRAY_TASKS: u32 = 10_000;

fn main() {
    let cluster = Cluster::start(&[], &[]).unwrap();
    println!("| Measure | Mitten | Baseline | Result | Target |\n|---|---|---|---|---|");
    start_up(&cluster);
    let pool = Pool::start(Some(&cluster), "mitten.pool.min-workers=1");
    pool.mitten("run --tasks 100 -- true").ok();
    let idle = memory(&pool);
    latency(&pool);
    array(&pool);
    let used = memory(&pool);
    flood(&pool);
    submissions(&pool);
    row("idle master, resident", format!("{:.1} MiB", idle.0), "", "", ("at most 20 MiB", idle.0 <= 20.0));
    row(
        "idle worker with its slot, resident",
        format!("{:.1} MiB", idle.1),
        "",
        "",
        ("at most 10 MiB", idle.1 <= 10.0),
    );
    drop(pool);
    replay(&cluster);
    println!("\nAfter the arrays: master {:.1} MiB, worker {:.1} MiB.", used.0, used.1);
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
    let bare = || time(Command::new("/bin/true").env_clear());
    let job = || {
        let mut reply = None;
        let took = seconds(|| reply = Some(pool.send("POST", "/v1/jobs?wait=10", r#"{"command":["true"]}"#)));
        assert_eq!(reply.unwrap().json()["state"], "succeeded");
        took
    };
    let by_cli = || time(&mut pool.command("run -- true"));
    let [spawn, over_http, by_cli] = medians(100, 1000, [&bare, &job, &by_cli]);
    // A master that has been idle for a moment looks for its claim again, and every cache is cold.
    let after_a_pause = |measure: &dyn Fn() -> f64| {
        std::thread::sleep(Duration::from_millis(250));
        measure()
    };
    let [lone_spawn, lone_job] = medians(0, 40, [&|| after_a_pause(&bare), &|| after_a_pause(&job)]);
    for (measure, took, spawn, most) in [
        ("warm `true` over HTTP", over_http, spawn, 7.0),
        ("the same, 250 ms apart", lone_job, lone_spawn, 7.0),
        ("`mitten run -- true`", by_cli, spawn, 7.0),
    ] {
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

/// All output goes through the journal.
fn flood(pool: &Pool) {
    const MEGABYTES: f64 = 200.0;
    let head = format!("head -c {MEGABYTES}000000 /dev/zero");
    let mitten = || time(pool.command(&format!("run -- {head}")).stdout(Stdio::null()));
    let pipe = || time(Command::new("/bin/sh").args(["-c", &format!("{head} | cat")]).stdout(Stdio::null()));
    let [mitten, pipe] = medians(1, 3, [&mitten, &pipe]).map(|took| MEGABYTES / took);
    println!("| 200 MB of output | {mitten:.0} MB a second | {pipe:.0}, a pipe | {:.2} | |", mitten / pipe);
    let (id, mut waits) = (pool.submit(json!({"command": head})), Vec::new());
    while pool.job(&id)["ended_at"].is_null() {
        waits.push(seconds(|| _ = pool.send("POST", "/v1/jobs?wait=10", r#"{"command":["true"]}"#)));
    }
    waits.sort_by(f64::total_cmp);
    println!("| warm `true` beside that flood | {:.0} ms | | | |", waits[waits.len() / 2] * 1e3);
}

/// Seconds for 32 clients to share out so many requests, each waiting for its answer.
fn crowd(pool: &Pool, requests: usize, (method, path, body): (&str, &str, &str), status: u16) -> f64 {
    let (url, authorization) = (format!("{}{path}", pool.url), format!("Bearer {}", pool.token));
    let client = || {
        let http = Http::new();
        for _ in 0..requests / 32 {
            let reply = http.send(method, &url, &[("Authorization", &authorization)], body.as_bytes()).unwrap();
            assert_eq!(reply.status, status, "{}", reply.body);
        }
    };
    seconds(|| std::thread::scope(|scope| (0..32).for_each(|_| _ = scope.spawn(client))))
}

/// The jobs run meanwhile, on the same two cores.
fn submissions(pool: &Pool) {
    const JOBS: usize = 8000;
    let submit = || {
        let took = crowd(pool, JOBS, ("POST", "/v1/jobs", r#"{"command":["true"]}"#), 201);
        until("they have run", || pool.get("/v1/pool")["unfinished_jobs"] == 0);
        took
    };
    let probe = || crowd(pool, JOBS, ("GET", "/healthz", ""), 200);
    let [rate, probes] = medians(0, 3, [&submit, &probe]).map(|took| JOBS as f64 / took);
    let (baseline, ratio) = (format!("{probes:.0} a second, `/healthz`"), format!("{:.2}", rate / probes));
    row(
        "acknowledged submissions, 32 clients",
        format!("{rate:.0} a second"),
        &baseline,
        &ratio,
        ("at least 2,000", rate >= 2000.0),
    );
}

/// From the start of the next master's process until it answers, with all the jobs unfinished.
fn replay(cluster: &Cluster) {
    const JOBS: usize = 100_000;
    let limits =
        "~maximum-applications=200000 ~root.default.maximum-applications=200000 ~root.default.max-parallel-apps=1";
    let mut pool = faults::steady_pool(cluster, limits);
    let application = pool.application_id();
    let mut restart = |jobs: usize| {
        crowd(
            &pool,
            jobs,
            ("POST", "/v1/jobs", r#"{"command":"sleep 600","name":"nightly report","tags":["etl"]}"#),
            201,
        );
        let before = pool.get("/v1/pool")["unfinished_jobs"].take();
        let mut times = [(); 3].map(|()| {
            signal(faults::master_of(&application), Signal::SIGKILL);
            let url = eventually("the next master answers", || {
                let view: Value = serde_json::from_str(&pool.mitten("--json pool status").stdout).ok()?;
                (view["url"] != *pool.url && view["unfinished_jobs"] == before).then(|| text(&view["url"]))
            });
            pool.url = url;
            started_at(faults::master_of(&application)).elapsed().as_secs_f64()
        });
        times.sort_by(f64::total_cmp);
        times[1]
    };
    let (few, many) = (restart(32), restart(JOBS));
    let baseline = format!("{few:.2} s, with 32 jobs");
    row(
        "a new master with 100,000 jobs",
        format!("{many:.2} s"),
        &baseline,
        &format!("{:.1}x", many / few),
        ("under 2 s", many < 2.0),
    );
}

/// In MiB: the master's, and the sum over the worker's processes, which counts shared pages in each.
fn memory(pool: &Pool) -> (f64, f64) {
    let resident = |pid| f64::from(status_of(pid, "VmRSS").unwrap()) / 1024.0;
    let worker = text(&pool.workers()[0]["id"]);
    until("the worker is idle, and down to one slot", || processes_in(&worker).len() == 2);
    (resident(pool.first_master()), processes_in(&worker).into_iter().map(resident).sum())
}
