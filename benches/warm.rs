//! What a pool on real YARN costs to start, to secure, to flood and to recover,
//! each measure interleaved with its baseline.
//!
//! Run it with `cargo bench --bench warm`, on an otherwise idle machine.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use support::cluster::Cluster;
use support::measure::{TRUE, bare_spawn, cold_container, median, medians, row, seconds, time, warm_job};
use support::pool::{Pool, User};
use support::{Http, eventually, faults, signal, started_at, text, until};

fn main() {
    let cluster = Cluster::start(&[], &[]).unwrap();
    println!("| Measure | Mitten | Baseline | Result | Target |\n|---|---|---|---|---|");
    start_up(&cluster);
    let pool = Pool::start(Some(&cluster), "mitten.pool.min-workers=1");
    pool.mitten("run --tasks 100 -- true").ok();
    security(&pool);
    lone_jobs(&pool);
    flood(&cluster, &pool);
    submissions(&pool);
    drop(pool);
    replay(&cluster);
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

/// A master that has been idle for a moment looks for its claim again, and every cache is cold.
fn lone_jobs(pool: &Pool) {
    let after_a_pause = |measure: &dyn Fn() -> f64| {
        std::thread::sleep(Duration::from_millis(250));
        measure() * 1e3
    };
    let [spawn, job] = medians(0, 40, [&|| after_a_pause(&bare_spawn), &|| after_a_pause(&|| warm_job(pool, TRUE))]);
    let (baseline, ratio) = (format!("{spawn:.2} ms, a bare spawn"), job / spawn);
    row(
        "warm `true`, 250 ms apart",
        format!("{job:.2} ms"),
        &baseline,
        &format!("{ratio:.1}x"),
        ("at most 7x", ratio <= 7.0),
    );
}

fn security(plain: &Pool) {
    let cluster = Cluster::start(&["--kerberos", "--https", "--ha"], &["hadoop.rpc.protection=privacy"]).unwrap();
    let secure = Pool::start(Some(&cluster), "mitten.pool.min-workers=1");
    secure.mitten("run -- true").ok();
    let [plain, secure] = medians(3000, 2000, [&|| warm_job(plain, TRUE) * 1e3, &|| warm_job(&secure, TRUE) * 1e3]);
    let (baseline, ratio) = (format!("{plain:.2} ms, with neither"), secure / plain);
    let measure = "warm `true` with Kerberos and TLS";
    row(measure, format!("{secure:.2} ms"), &baseline, &format!("{ratio:.2}x"), ("at most 1.5x", ratio <= 1.5));
}

/// A job ends only once its output is on HDFS, so the baseline is that of putting as much there.
fn flood(cluster: &Cluster, pool: &Pool) {
    const MEGABYTES: f64 = 200.0;
    let head = format!("head -c {MEGABYTES}000000 /dev/zero");
    pool.shell(&format!("{head} > flood"));
    let mitten = || time(pool.command(&format!("run -- {head}")).stdout(Stdio::null()));
    let put = || {
        let took = time(pool.command("fs put flood /flood").stdout(Stdio::null()));
        cluster.hdfs("DELETE", "/flood", "op=DELETE");
        took
    };
    let [mitten, put] = medians(1, 5, [&mitten, &put]).map(|took| MEGABYTES / took);
    let (baseline, ratio) = (format!("{put:.0}, one file put on HDFS"), format!("{:.2}", mitten / put));
    row("200 MB of output", format!("{mitten:.0} MB a second"), &baseline, &ratio, ("300", mitten >= 300.0));
    let (mut beside, mut alone) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let id = pool.submit(json!({"command": head}));
        while pool.job(&id)["ended_at"].is_null() {
            beside.push(warm_job(pool, TRUE));
        }
        alone.extend((0..500).map(|_| warm_job(pool, TRUE)));
    }
    let [beside, alone] = [beside, alone].map(|waits| median(waits) * 1e3);
    let (baseline, ratio) = (format!("{alone:.1} ms, with none"), format!("{:.1}x", beside / alone));
    row("warm `true` beside that flood", format!("{beside:.1} ms"), &baseline, &ratio, ("3 ms", beside <= 3.0));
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
        let took = crowd(pool, JOBS, ("POST", "/v1/jobs", TRUE), 201);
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
    let limits = "mitten.master.memory-mb=2048 ~maximum-applications=200000 \
        ~root.default.maximum-applications=200000 ~root.default.max-parallel-apps=1";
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
        let times = [(); 3].map(|()| {
            signal(faults::master_of(&application), Signal::SIGKILL);
            let url = eventually("the next master answers", || {
                let view: Value = serde_json::from_str(&pool.mitten("--json pool status").stdout).ok()?;
                (view["url"] != *pool.url && view["unfinished_jobs"] == before).then(|| text(&view["url"]))
            });
            pool.url = url;
            started_at(faults::master_of(&application)).elapsed().as_secs_f64()
        });
        median(times)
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
