//! A pool as a shared service: users with only tokens, a gateway, and upgrades.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::shared;
use crate::support::faults::{self, master_of, steady_pool};
use crate::support::gateway::Gateway;
use crate::support::pool::{Pool, User};
use crate::support::upgrade::{self, BUILD_OF_WORKER, NEXT, is_next_build, next_build, upgrade};
use crate::support::{items, seconds_between, signal, text, until};

const NAMES: [&str; 3] = ["ann", "bob", "carl"];

/// Also when the test fails, so that the users stop.
struct Over<'a>(&'a AtomicBool);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn three_users_run_jobs_through_a_crash_a_reload_a_drain_and_an_upgrade() {
    let (cluster, _turn) = shared();
    let pool = steady_pool(cluster, "");
    let (gateway, application, build) = (Gateway::start(&pool, ""), pool.application_id(), next_build(&pool));
    let users = NAMES.map(|name| gateway.user(&pool.mitten(&format!("token create {name}")).ok()));
    let (is_over, counts) = (AtomicBool::new(false), NAMES.map(|_| AtomicUsize::new(0)));
    let script =
        format!("echo $MITTEN_JOB_ID >> {}; seq 2000; sleep 0.1; seq 2001 4000", pool.path("starts").display());
    let printed = pool.shell("seq 4000");
    std::thread::scope(|scope| {
        let (_over, is_over, script, printed) = (Over(&is_over), &is_over, &script, &printed);
        let threads = Vec::from_iter(users.iter().zip(&counts).map(|(user, count)| {
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    assert!(user.mitten(&format!("run -- sh -c '{script}'")).ok() == *printed);
                    count.fetch_add(1, Ordering::Relaxed);
                }
            })
        }));
        let await_jobs = || {
            for (count, thread) in counts.iter().zip(&threads) {
                let wanted = count.load(Ordering::Relaxed) + 3;
                until("each user has run more", || count.load(Ordering::Relaxed) >= wanted || thread.is_finished());
            }
        };
        await_jobs();
        signal(master_of(&application), Signal::SIGKILL);
        await_jobs();
        pool.mitten("pool reload -D mitten.pool.max-workers=3").ok();
        await_jobs();
        pool.mitten(&format!("drain --wait {}", text(&pool.json("workers")["workers"][0]["host"]))).ok();
        await_jobs();
        upgrade(&pool, &build).ok();
        await_jobs();
    });

    let total: usize = counts.iter().map(|count| count.load(Ordering::Relaxed)).sum();
    let jobs = items(&pool.json("jobs")["jobs"]);
    let starts = std::fs::read_to_string(pool.path("starts")).unwrap();
    assert!(jobs.len() == total && jobs.iter().all(|job| starts.matches(&text(&job["id"])).count() == 1));
    assert_eq!(starts.lines().count(), total, "a task was started for a job that nobody knows");
    let (spans, usage) = (items(&users[0].json("timeline")["spans"]), items(&users[0].json("usage")["rows"]));
    for (name, count) in NAMES.into_iter().zip(counts) {
        let is_theirs = |span: &&Value| jobs.iter().any(|job| job["id"] == span["job"] && job["user"] == name);
        let seconds: f64 =
            spans.iter().filter(is_theirs).map(|span| seconds_between(&span["started_at"], &span["ended_at"])).sum();
        let (row, count) = (usage.iter().find(|row| row["name"] == name).unwrap(), count.into_inner());
        // A time in a reply has whole milliseconds.
        assert!((row["vcore_seconds"].as_f64().unwrap() - seconds).abs() <= 0.001 * count as f64, "{seconds}: {row}");
        assert_eq!(row["jobs"], count);
    }
}

#[test]
fn a_token_users_relative_paths_start_at_the_owners_home() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "");
    let ann = User::of_token(&pool.url, &pool.mitten("token create ann").ok());
    let (home, folder) = (format!("/user/{}", text(&pool.get("/v1/pool")["user"])), &pool.pool_name);
    cluster.put(&format!("{home}/{folder}/in"), "", b"from HDFS\n");
    ann.write(&format!("{folder}/in"), "from the laptop\n");
    ann.mitten(&format!("run --input {folder}/in --output {folder}/out -- sh -c 'cat > $MITTEN_OUTPUT/copy'")).ok();
    assert_eq!(cluster.read(&format!("{home}/{folder}/out/copy")), "from HDFS\n");
}

#[test]
fn a_master_that_yarn_starts_after_an_upgrade_is_the_new_build() {
    let (cluster, _turn) = shared();
    // The next master has a binary to fetch, which is large in a debug build.
    let pool = steady_pool(cluster, "mitten.worker.master-timeout=10m");
    let (application, traffic) = (pool.application_id(), upgrade::under_traffic(&pool));
    assert!(is_next_build(pool.first_master()));
    faults::await_running(cluster, &pool, 3);
    let last = traffic.await_jobs(1);
    signal(master_of(&application), Signal::SIGKILL);
    traffic.await_master_after(&last);
    assert!(is_next_build(master_of(&application)));
    faults::finish(cluster, &pool, traffic).assert_nothing_ran_twice();
}

#[test]
fn a_master_on_this_machine_is_upgraded_with_its_containers() {
    let (cluster, _turn) = shared();
    for flags in ["--unmanaged", "--provider rest"] {
        let user = User::new(Some(cluster));
        user.configure("mitten.master.bind=127.0.0.1 mitten.worker.memory-mb=512 mitten.pool.max-workers=1");
        let pool = user.start(flags);
        let id = pool.submit(json!({"command": format!("echo up; {}", pool.gate("go"))}));
        pool.first_line(&id);
        upgrade(&pool, &next_build(&pool)).ok();
        assert_eq!(pool.mitten(BUILD_OF_WORKER).ok(), NEXT, "{flags}");
        pool.open("go");
        assert_eq!(pool.attempts(&id).len(), 1, "{flags}");
        pool.await_workers(1);
        pool.mitten("pool stop").ok();
    }
}
