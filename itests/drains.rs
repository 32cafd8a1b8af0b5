//! Emptying a host, a worker, a profile or the whole pool without losing a task, and taking that back.

use serde_json::{Value, json};

use crate::support::pool::{Pool, Ran};
use crate::support::{assert_has, text, until};

/// Returns the job's id, and that of its worker.
fn occupy(pool: &Pool, mut job: Value) -> (String, String) {
    job["command"] = format!("echo $MITTEN_WORKER_ID; {}", pool.gate("go")).into();
    let id = pool.submit(job);
    (id.clone(), pool.first_line(&id))
}

fn has_worker(pool: &Pool, id: &str) -> bool {
    pool.workers().iter().any(|worker| worker["id"] == id)
}

#[test]
fn a_drained_host_finishes_its_tasks_and_takes_no_more_until_that_is_undone() {
    let pool = Pool::start(None, "mitten.local.hosts=n1,n2 mitten.pool.max-workers=2");
    let (id, worker) = occupy(&pool, json!({"hosts": ["n1"], "strict": true}));
    assert_has(&pool.mitten("drain n3").error(), r#"the pool has no worker or host "n3""#);
    assert_eq!(pool.json("drain n1")["workers"], json!([worker]));
    assert_has(&pool.mitten(&format!("drain {worker} --undo")).error(), "whole host is drained");
    pool.kill_master();
    let pool = pool.user.start("");
    assert_has(&pool.mitten("pool status").ok(), "n1");
    assert_eq!(pool.mitten("run --hosts n1 -- sh -c 'echo $MITTEN_HOST'").ok(), "n2");
    let strict = pool.submit(json!({"command": "true", "hosts": ["n1"], "strict": true}));
    assert_has(&pool.mitten(&format!("why {strict}")).ok(), "drained");

    let waiting = pool.spawn("drain n1 --wait");
    assert!(has_worker(&pool, &worker));
    pool.open("go");
    assert_eq!(Ran::of(waiting).ok(), "n1 is drained");
    assert_eq!((has_worker(&pool, &worker), pool.attempts(&id).len()), (false, 1));
    assert_eq!(pool.job(&strict)["state"], "pending");
    pool.mitten("drain n1 --undo").ok();
    assert_eq!(pool.attempts(&strict)[0]["host"], "n1");
}

#[test]
fn a_drained_worker_is_replaced_and_one_that_is_undrained_stays() {
    let pool = Pool::start(None, "");
    let (id, worker) = occupy(&pool, json!({}));
    let next = || pool.mitten("run -- sh -c 'echo $MITTEN_WORKER_ID'").ok();
    pool.mitten(&format!("drain {worker}")).ok();
    pool.mitten(&format!("drain {worker} --undo")).ok();
    assert_eq!(next(), worker);
    pool.mitten(&format!("drain {worker}")).ok();
    assert_ne!(next(), worker);
    pool.open("go");
    until("it has gone", || !has_worker(&pool, &worker));
    assert_eq!(pool.attempts(&id).len(), 1);
}

#[test]
fn a_reload_may_change_or_remove_a_profile_whose_workers_then_drain() {
    let pool = Pool::start(None, "mitten.profile.big.memory-mb=1024");
    let [(small, small_worker), (big, big_worker)] =
        [json!({"memory_mb": 400}), json!({"profile": "big"})].map(|job| occupy(&pool, job));
    pool.configure("mitten.worker.memory-mb=300");
    assert_has(&pool.mitten("pool reload").error(), &format!("the unfinished job {small} would not fit"));
    pool.configure("mitten.worker.memory-mb=700 mitten.pool.max-workers=2");
    pool.mitten("pool reload").ok();
    assert_has(&pool.mitten("run --profile big -- true").error(), "big");
    assert_ne!(pool.mitten("run --memory 700 -- sh -c 'echo $MITTEN_WORKER_ID'").ok(), small_worker);
    pool.kill_master();
    let pool = pool.user.start("");
    pool.open("go");
    for (id, worker) in [(small, small_worker), (big, big_worker)] {
        assert_eq!(Vec::from_iter(pool.attempts(&id).iter().map(|it| text(&it["state"]))), ["succeeded"]);
        until("its worker has gone", || !has_worker(&pool, &worker));
    }
}

#[test]
fn a_stop_may_time_out_and_be_taken_back_or_go_on_to_kill() {
    let pool = Pool::start(None, "");
    let (id, _) = occupy(&pool, json!({}));
    assert_has(&pool.mitten("pool resume").ok(), "was not stopping");
    assert_has(&pool.mitten("pool stop --timeout 1s").error(), "still unfinished after 1s");
    assert_has(&pool.mitten("run -- true").error(), "stopping");
    assert_has(&pool.mitten("pool resume").ok(), "takes jobs again");

    let stop = pool.spawn("pool stop");
    until("it is stopping", || pool.get("/v1/pool")["state"] == "stopping");
    pool.mitten("pool resume").ok();
    assert_has(&Ran::of(stop).error(), "resume");
    pool.mitten("run -- true").ok();

    assert_has(&pool.mitten("pool stop --timeout 1s --now").ok(), "has stopped");
    assert_eq!(pool.json(&format!("status {id}"))["state"], "killed");
}
