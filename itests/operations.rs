//! What an operator reads: metrics, the timeline, the master's log, the API's description and completions.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::pool::{Pool, User, succeed};
use crate::support::{assert_has, items, signal, text, until};

#[test]
fn metrics_count_what_happened_and_pass_promtool() {
    let backoff = "~app-backoff.enabled=true ~app-backoff.missed-threshold=1 ~app-backoff.interval-ms=600000";
    let pool = Pool::start(None, &format!("mitten.local.hosts=n1:/r1 {backoff}"));
    pool.mitten("run -- true").ok();
    assert_eq!(pool.mitten("run --hosts n1 -- false").code, 1);
    let running = pool.submit(json!({"command": format!("grep PPid /proc/$PPID/status; {}", pool.gate("never"))}));
    let worker = pool.first_line(&running).split_whitespace().last().unwrap().parse().unwrap();
    pool.await_field(&pool.submit(json!({"command": "true", "vcores": 2})), "/waiting/reason", "backoff");

    let scrape = || pool.send("GET", "/metrics", "").body;
    let metrics = scrape();
    for line in [
        r#"jobs_submitted_total{queue="root.default"} 4"#,
        r#"jobs_ended_total{state="failed"} 1"#,
        r#"job_starts_total{start="cold"} 1"#,
        r#"job_starts_total{start="warm"} 2"#,
        r#"job_wait_seconds_count{queue="root.default",start="warm"} 2"#,
        r#"attempts_started_total{locality="host"} 1"#,
        r#"queue_used_ratio{queue="root.default"} 0.5"#,
        r#"queue_jobs_in_backoff{queue="root"} 1"#,
        r#"workers{profile="default",state="busy"} 1"#,
        r#"provider_errors_total{kind="worker_lost"} 0"#,
        "backoffs_total 1",
        "worker_start_seconds_count 1",
        "journal_up 1",
    ] {
        assert_has(&metrics, &format!("\nmitten_{line}\n"));
    }
    assert!(!metrics.contains("mitten_journal_write_seconds_count 0"));
    succeed(pool.tool("promtool").args(["check", "metrics"]).stdin(fs::File::open(pool.write("m", metrics)).unwrap()));
    signal(worker, nix::sys::signal::Signal::SIGKILL);
    until("the loss is counted", || scrape().contains(r#"provider_errors_total{kind="worker_lost"} 1"#));
}

#[test]
fn the_timeline_tells_which_jobs_a_container_served_even_after_the_pool_has_stopped() {
    let pool = Pool::start(None, "");
    let names = ["first", "=cmd|' /C calc'!A0", "two\nlines, \"quoted\""];
    let jobs = names.map(|name| pool.ended(&pool.submit(json!({"command": "true", "name": name}))));
    assert_eq!(jobs.each_ref().map(|job| job["started_warm"] == true), [false, true, true]);
    let both =
        format!("touch {0}/$MITTEN_TASK_INDEX; {1}; {2}", pool.folder.path().display(), pool.gate("0"), pool.gate("1"));
    let array = text(&pool.ended(&pool.submit(json!({"command": both, "tasks": 2})))["id"]);
    let worker = text(&pool.workers()[0]["id"]);

    let spans = |query: &str| items(&pool.get(&format!("/v1/timeline?{query}"))["spans"]);
    assert_eq!((spans("").len(), spans("worker=other").len()), (4, 0));
    assert_eq!(Vec::from_iter(spans(&format!("job={array}")).iter().map(|span| &span["attempts"])), [2]);
    let moment = text(&jobs[1]["started_at"]);
    assert_eq!(spans(&format!("since={moment}&until={moment}")), spans("")[2..3]);
    let next = text(&pool.get("/v1/timeline?limit=3")["next"]);
    assert_eq!(spans(&format!("cursor={next}")), spans("")[3..]);

    let live = pool.json(&format!("timeline --worker {worker}"));
    pool.mitten("pool stop").ok();
    assert_eq!(pool.json("timeline --since 1h"), live);
    assert!(pool.mitten("timeline").ok().ends_with("containers: 1, jobs: 4, started warm: 3"));
    let csv = pool.mitten("timeline --csv").ok();
    let rows = Vec::from_iter(csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row[3])), [names[0], &format!("'{}", names[1]), names[2], ""]);
    assert_eq!((&rows[0][0], &rows[0][2]), (&*worker, &*text(&jobs[0]["id"])));
}

#[test]
fn the_masters_log_has_one_json_object_a_line() {
    let pool = Pool::start(None, "");
    let id = pool.submit(json!({"command": "exit 3", "name": "a\nb"}));
    let log = pool.master_log_with("exited with code 3");
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let [submitted, ended] = &Vec::from_iter(lines.filter(|line| line["job"] == id))[..] else { panic!("{log}") };
    assert_eq!((&submitted["name"], &ended["reason"]), (&json!("a\nb"), &json!("exited with code 3")));
}

/// One job holds the only worker, so the commands that are made up never run.
#[test]
fn every_reply_is_as_the_openapi_document_says() {
    let pool = Pool::start(None, "");
    let ended = pool.ended(&pool.submit(json!({"stages": [{"name": "a", "command": "echo no >&2; false"}]})));
    let hog = pool.submit(json!({"command": "exec sleep 3600", "vcores": 2, "memory_mb": 512}));
    pool.await_field(&hog, "/state", "running");
    let hooks = [("SCHEMATHESIS_HOOKS", crate::support::project_file("itests/peers/openapi_hooks.py"))];
    let flags = "run --seed 1 --max-examples 40 --generation-database none --no-color --suppress-health-check all \
        --phases examples,coverage,fuzzing --exclude-checks positive_data_acceptance,use_after_free";
    let mut command = pool.tool("schemathesis");
    command.envs(hooks).env("JOBS", format!("{} {hog}", text(&ended["id"]))).args(flags.split_whitespace());
    let report = succeed(command.args([
        &format!("{}/openapi.json", pool.url),
        "-H",
        &format!("Authorization: Bearer {}", pool.token),
    ]));
    assert_has(&report, "Tested: 23");
    assert_eq!(pool.job(&hog)["state"], "running");
}

#[test]
fn bash_completes_commands_and_flags() {
    let user = User::new(None);
    user.write("completions", user.mitten("completions bash").ok());
    let complete = |words: &str| {
        let ask = format!(
            "COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _mitten mitten ${{COMP_WORDS[-1]}} x"
        );
        user.shell(&format!("bash -c '. ./completions; {ask}; echo ${{COMPREPLY[*]}}'"))
    };
    assert_eq!((&*complete("mitten ti"), &*complete("mitten pool stop --n")), ("timeline", "--now"));
}

/// `scripts/package` checks this by linking, which takes too long for every change.
#[test]
fn the_binary_needs_no_function_that_glibc_2_17_lacks() {
    // Before 2.33 they were macros.
    const STATS: [&str; 4] = ["stat64", "fstat64", "lstat64", "fstatat64"];
    let symbols = |script: &str| succeed(Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_mitten")]));
    let is_old =
        |version: &str| version.split('.').nth(1).is_some_and(|minor| minor.parse().is_ok_and(|it: u32| it <= 17));
    let offered = symbols(r#"nm --dynamic --defined-only $(ldd "$0" | grep -o '/[^ ]*')"#);
    let has_old = |name: &str| {
        let mut versions = offered.lines().filter_map(|line| line.rsplit(' ').next()?.split_once('@'));
        versions.any(|(other, version)| other == name && is_old(version))
    };
    let needed = symbols(r#"nm --dynamic "$0" | grep -o ' U .*@GLIBC_.*'"#);
    let needed = needed.lines().filter_map(|line| line.strip_prefix(" U ")?.split_once('@'));
    let lacking = needed.filter(|(name, version)| !is_old(version) && !has_old(name) && !STATS.contains(name));
    assert_eq!(Vec::from_iter(lacking), []);
}
