//! Masters that die, hang or lose touch, on local pools; and what a pool leaves when it has stopped.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::faults;
use crate::support::pool::{Pool, Ran, User};
use crate::support::traffic::Traffic;
use crate::support::{assert_has, is_alive, items, processes_in, signal, text, until};

fn staged(user: &User, name: &str) -> PathBuf {
    user.path(&format!("home/pools/{}/{name}", user.pool_name))
}

fn files(folder: PathBuf) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()));
    files.sort();
    files
}

fn spawn(user: &User, arguments: &str) -> Child {
    user.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn read_exactly(child: &mut Child, expected: &str) {
    let mut bytes = vec![0; expected.len()];
    child.stdout.as_mut().unwrap().read_exact(&mut bytes).unwrap();
    assert_eq!(String::from_utf8_lossy(&bytes), expected);
}

fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

#[test]
fn masters_killed_at_random_lose_no_job_and_restart_no_task() {
    let pool = Pool::start(None, "mitten.pool.min-workers=2 mitten.pool.max-workers=2");
    pool.await_workers(2);
    let (traffic, mut rng) = (Traffic::start(&pool), fastrand::Rng::with_seed(1));
    for _ in 0..10 {
        traffic.await_jobs(rng.usize(1..6));
        pool.kill_master();
        pool.mitten("pool start").ok();
    }
    traffic.finish().assert_nothing_ran_twice();
}

#[test]
fn a_flood_of_output_stays_out_of_the_journal() {
    let pool = Pool::start(None, "");
    assert!(pool.mitten("run -- seq 8000000").ok() == pool.shell("seq 8000000"), "the output differs");
    let metrics = pool.send("GET", "/metrics", "").body;
    let written = metrics.lines().find_map(|line| line.strip_prefix("mitten_journal_written_bytes_total "));
    let written: u64 = written.unwrap().parse().unwrap();
    assert!(written < 20_000_000, "the journal took {written} of 63 million bytes");
}

#[test]
fn floods_are_whole_though_their_masters_are_killed() {
    const LINES: usize = 3_000_000;
    let pool = Pool::start(None, "mitten.pool.min-workers=1");
    let script = format!("seq -f $MITTEN_TASK_INDEX.%.0f {LINES}");
    let mut run = spawn(&pool, &format!("run --tasks 2 -- sh -c '{script}'"));
    let mut counts = [0, 0];
    for (number, line) in BufReader::new(run.stdout.take().unwrap()).lines().enumerate() {
        let line = line.unwrap();
        let (task, count) = line.split_once('.').unwrap();
        let last = &mut counts[task.parse::<usize>().unwrap()];
        *last += 1;
        assert_eq!(count.parse(), Ok(*last));
        if number % 1_000_000 == 300_000 {
            pool.kill_master();
            pool.mitten("pool start").ok();
        }
    }
    finish(run).ok();
    assert_eq!(counts, [LINES; 2]);
    pool.mitten("pool stop").ok();
    let id = text(&pool.json("jobs")["jobs"][0]["id"]);
    let expected = pool.shell(&format!("MITTEN_TASK_INDEX=1; {script}"));
    assert!(pool.mitten(&format!("logs {id} --task 1")).ok() == expected, "the stored output differs");
}

#[test]
fn a_frozen_master_is_replaced_and_then_does_nothing() {
    faults::frozen_master(Pool::start(None, "mitten.pool.min-workers=1"), "");
}

#[test]
fn commands_that_follow_a_job_go_on_with_the_next_master() {
    let pool = Pool::start(None, "");
    let script = format!("echo one; {}; echo two; {}; echo three; exit 7", pool.gate("two"), pool.gate("three"));
    let mut run = spawn(&pool, &format!("run -- sh -c '{script}'"));
    read_exactly(&mut run, "one\n");
    let id = text(&pool.get("/v1/jobs")["jobs"][0]["id"]);
    let mut logs = spawn(&pool, &format!("logs -f {id}"));
    read_exactly(&mut logs, "one\n");
    pool.kill_master();
    pool.open("two");
    let pool = pool.user.start("");
    [&mut run, &mut logs].into_iter().for_each(|command| read_exactly(command, "two\n"));
    pool.open("three");
    assert_eq!([run, logs].map(finish).map(|ran| (ran.code, ran.stdout)), [7, 0].map(|code| (code, "three\n".into())));
    assert_eq!(pool.attempts(&id).len(), 1);
}

/// As a new master's client does, when the attempt's launch never reached the journal.
#[test]
fn an_attempt_can_be_followed_before_the_master_knows_it() {
    let pool = Pool::start(None, "");
    pool.submit(json!({"command": pool.gate("go"), "vcores": 2}));
    let id = pool.submit(json!({"command": "echo late"}));
    let url = format!("{}/v1/jobs/{id}/logs?attempt=1&follow=true", pool.url);
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let reply = agent.get(url).header("Authorization", format!("Bearer {}", pool.token)).call().unwrap();
    pool.open("go");
    assert_eq!(reply.into_body().read_to_string().unwrap(), "late\n");
}

#[test]
fn a_run_that_started_the_pool_starts_it_again() {
    let user = User::new(None);
    let mut run = spawn(&user, &format!("run -- sh -c 'echo one; {}; echo two'", user.gate("go")));
    read_exactly(&mut run, "one\n");
    user.kill_master();
    user.open("go");
    assert_eq!(finish(run).ok(), "two");
}

#[test]
fn keys_moves_kills_and_used_retries_survive() {
    let pool = Pool::start(None, "~root.queues=default,b ~root.default.capacity=50 ~root.b.capacity=50");
    let flaky = format!("[ $MITTEN_ATTEMPT = 2 ] && echo second && {}; exit 3", pool.gate("go"));
    let flaky = pool.submit(json!({"command": flaky, "retries": 1}));
    let stubborn = pool.submit(json!({"command": "trap '' TERM; echo up; sleep 600"}));
    [&flaky, &stubborn].into_iter().for_each(|job| _ = pool.first_line(job));
    let keyed = pool.mitten("submit --idempotency-key k --vcores 2 -- true").ok();
    assert_eq!(pool.send("PATCH", &format!("/v1/jobs/{keyed}"), r#"{"queue": "b", "priority": 7}"#).status, 200);
    let mut kill = spawn(&pool, &format!("kill {stubborn}"));
    let is_saved = |file: &PathBuf| fs::read(file).is_ok_and(|bytes| bytes.windows(6).any(|word| word == b"Killed"));
    until("the kill is in the journal", || files(staged(&pool, "journal")).iter().any(is_saved));
    pool.kill_master();

    let pool = pool.user.start("");
    assert!(kill.wait().unwrap().success());
    assert_eq!(pool.mitten("submit --idempotency-key k --vcores 2 -- true").ok(), keyed);
    pool.open("go");
    let facts = [&flaky, &stubborn, &keyed].map(|id| {
        let job = pool.ended(id);
        json!([job["state"], job["queue"], job["priority"], pool.attempts(id).len()])
    });
    let expected =
        json!([["failed", "root.default", 0, 2], ["killed", "root.default", 0, 1], ["succeeded", "root.b", 7, 1]]);
    assert_eq!(json!(facts), expected);
    assert!(pool.submit(json!({"command": "true"})) > keyed);
}

#[test]
fn a_connection_that_keeps_breaking_loses_and_repeats_nothing() {
    let pool = Pool::start(None, "mitten.worker.vcores=3 mitten.worker.master-timeout=8s");
    // A worker that runs nothing would be replaced rather than waited for.
    pool.first_line(&pool.submit(json!({"command": "echo up; sleep 600"})));
    let (relay, master) = (TcpListener::bind("127.0.0.1:0").unwrap(), pool.url["http://".len()..].to_owned());
    let mut published: Value = serde_json::from_slice(&fs::read(staged(&pool, "master.json")).unwrap()).unwrap();
    published["workers"]["master"] = relay.local_addr().unwrap().to_string().into();
    published["workers"]["epoch"] = u32::MAX.into();
    fs::write(staged(&pool, "master.json"), published.to_string()).unwrap();
    let connections = Arc::new(AtomicU32::new(0));
    let counter = connections.clone();
    std::thread::spawn(move || {
        let mut rng = fastrand::Rng::with_seed(1);
        for worker in relay.incoming().flatten() {
            counter.fetch_add(1, Ordering::Relaxed);
            let Ok(master) = TcpStream::connect(&master) else { return };
            for (from, mut to) in [(&worker, &master), (&master, &worker)]
                .map(|(a, b)| (a.try_clone(), b.try_clone()))
                .map(|(a, b)| (a.unwrap(), b.unwrap()))
            {
                let bytes = rng.u64(50..30_000);
                std::thread::spawn(move || {
                    drop(std::io::copy(&mut (&from).take(bytes), &mut to).and_then(|_| to.flush()));
                    [from, to].iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
                });
            }
        }
    });
    // A worker looks for another address only while its master is silent.
    let process = pool.master();
    signal(process, Signal::SIGSTOP);
    until("the worker has turned to the relay", || connections.load(Ordering::Relaxed) > 0);
    signal(process, Signal::SIGCONT);

    let output = pool.mitten("run --tasks 200 -- sh -c 'echo $MITTEN_TASK_INDEX.$MITTEN_ATTEMPT'").ok();
    let mut lines = Vec::from_iter(output.lines().map(|line| line.parse::<f64>().unwrap().to_bits()));
    lines.sort_unstable();
    assert_eq!(lines, Vec::from_iter((0..200).map(|task| format!("{task}.1").parse::<f64>().unwrap().to_bits())));
    assert!(connections.load(Ordering::Relaxed) > 3);
}

#[test]
fn status_and_logs_outlive_the_pool_until_their_time_is_up() {
    let pool = Pool::start(None, "");
    let big = pool.submit(json!({"command": "seq 2000000"}));
    let failed = pool.submit(json!({"command": "echo why >&2; exit 3"}));
    let before = [&big, &failed].map(|id| pool.ended(id));
    until("the large output has a file of its own", || !files(staged(&pool, "output")).is_empty());
    pool.mitten("pool stop").ok();
    assert_eq!([&big, &failed].map(|id| pool.json(&format!("status {id}"))), before);
    assert!(
        pool.mitten(&format!("logs -f {big}")).ok().lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=2_000_000)
    );
    assert_eq!(pool.mitten(&format!("logs --stream stderr {failed}")).ok(), "why");
    assert_eq!((pool.mitten(&format!("wait {failed}")).code, items(&pool.json("jobs")["jobs"]).len()), (3, 2));

    let pool = pool.user.start("-D mitten.history.retention=1ms");
    until("the output is removed", || files(staged(&pool, "output")).is_empty());
    pool.mitten("pool stop").ok();
    assert!(!staged(&pool, "").exists());
    assert_has(&pool.mitten(&format!("status {big}")).error(), "is not running");
}

#[test]
fn a_dead_pool_keeps_its_jobs_until_they_are_resumed_or_killed() {
    let pool = Pool::start(None, "~root.queues=etl ~root.etl.capacity=100");
    let id = pool.submit(json!({"command": "echo $$; exec sleep 600", "queue": "etl"}));
    let task = pool.first_line(&id).parse().unwrap();
    pool.await_journal(&id);
    pool.kill_master();
    assert_has(&pool.mitten(&format!("status {id}")).stderr, "`mitten pool start` resumes its jobs");
    assert_has(&pool.mitten(&format!("wait {id}")).error(), "is unfinished");
    assert_has(&pool.mitten("pool stop").stderr, "1 unfinished jobs wait");
    until("nothing runs", || !is_alive(task) && processes_in(pool.folder.path().to_str().unwrap()).is_empty());

    pool.configure("");
    assert_has(
        &pool.mitten("pool start").error(),
        &format!("{id} cannot run with these settings (queue: there is no leaf queue root.etl)"),
    );
    assert_has(&pool.mitten("pool stop --now").stderr, "1 unfinished jobs were killed");
    assert_eq!(pool.user.start("").job(&id)["state"], "killed");
}

#[test]
fn damage_is_named_and_nothing_is_overwritten() {
    let pool = Pool::start(None, "");
    [(); 2].into_iter().for_each(|()| _ = pool.mitten("run -- true").ok());
    pool.kill_master();
    let log = files(staged(&pool, "journal")).pop().unwrap();
    let whole = fs::read(&log).unwrap();
    fs::write(&log, [&whole[..30], b"?", &whole[31..]].concat()).unwrap();
    assert_has(
        &pool.mitten("pool start").error(),
        &format!("{}: the batch at byte 8 fails its checksum", log.display()),
    );
    fs::write(&log, whole).unwrap();
    assert_eq!(items(&pool.user.start("").get("/v1/jobs")["jobs"]).len(), 2);
}

#[test]
fn a_master_removes_expired_binaries_and_histories_and_nothing_else() {
    let user = User::new(None);
    let keep = |until: &str| json!({"version": 1, "until": until}).to_string();
    let (past, future) = (keep("2020-01-01T00:00:00Z"), keep("2999-01-01T00:00:00Z"));
    let [old, used, unmarked, fresh] = ["0", "1", "2", "3"].map(|digit| format!("home/bin/{}", digit.repeat(64)));
    let [old, used] = [(old, &past), (used, &future)].map(|(bin, keep)| user.write(&format!("{bin}/keep.json"), keep));
    let [unmarked, fresh] = [unmarked, fresh].map(|bin| user.write(&format!("{bin}/mitten"), ""));
    let long_ago = std::time::SystemTime::now() - Duration::from_secs(8 * 24 * 3600);
    fs::File::open(unmarked.parent().unwrap()).unwrap().set_modified(long_ago).unwrap();
    let [expired, kept, crashed] = [("a", &past), ("b", &future), ("c", &past)]
        .map(|(pool, keep)| user.write(&format!("home/pools/{pool}/keep.json"), keep));
    user.write("home/pools/c/journal/1-000000.claim", "");
    let _pool = user.start("");
    until("staging is swept", || [&old, &unmarked, &expired].iter().all(|file| !file.exists()));
    assert!([used, fresh, kept, crashed].iter().all(|file| file.exists()));
}
