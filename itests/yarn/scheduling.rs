//! Locality, shares and priority on a real cluster.

use serde_json::json;

use super::{alone, shared};
use crate::support::pool::{Pool, User};
use crate::support::{assert_has, items, text, until};

#[test]
pub(super) fn tasks_land_on_the_hosts_they_name() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "mitten.pool.max-workers=3 mitten.scheduler.locality-wait=3m");
    let hosts = [3, 1, 2].map(|node| cluster.node(node));
    let tasks = hosts.each_ref().map(|host| json!({"hosts": [host]}));
    let id = pool.submit(json!({"command": "echo $NM_HOST", "tasks": tasks, "strict": true}));
    assert_eq!(pool.ended(&id)["locality"], json!({"host": 3, "rack": 0, "any": 0}));
    for (task, host) in hosts.iter().enumerate() {
        assert_eq!(pool.mitten(&format!("logs {id} --task {task}")).ok(), *host);
        assert_eq!(pool.mitten(&format!("run --hosts {host} -- sh -c 'echo $NM_HOST'")).ok(), *host);
    }
    for worker in pool.workers() {
        assert_eq!(worker["rack"], if worker["host"] == *cluster.node(3) { "/r2" } else { "/r1" });
    }
}

#[test]
fn a_preferred_host_becomes_a_container_request() {
    let (cluster, _turn) = shared();
    for node in [2, 3] {
        let pool = Pool::start(Some(cluster), "mitten.scheduler.locality-wait=3m");
        assert_eq!(
            pool.mitten(&format!("run --hosts {} -- sh -c 'echo $NM_HOST'", cluster.node(node))).ok(),
            cluster.node(node)
        );
    }
}

#[test]
fn a_preferred_host_that_is_full_gives_way_to_another() {
    let (cluster, _turn) = alone();
    let pool = Pool::start(Some(cluster), "mitten.worker.memory-mb=5000 mitten.pool.max-workers=2");
    let (host, gate) = (cluster.node(3), pool.gate("go"));
    pool.await_field(
        &pool.submit(json!({"command": gate, "hosts": [host], "strict": true, "vcores": 2})),
        "/state",
        "running",
    );
    assert_eq!(pool.attempts(&pool.submit(json!({"command": "true", "hosts": [host]})))[0]["locality"], "any");
}

#[test]
fn a_full_pool_swaps_its_container_for_a_strict_task() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "");
    assert_eq!(
        pool.mitten(&format!("run --hosts {} --strict -- sh -c 'echo $NM_HOST'", cluster.node(1))).ok(),
        cluster.node(1)
    );
    let in_rack = pool.submit(json!({"command": "true", "racks": ["/r2"], "strict": true}));
    assert_eq!(pool.attempts(&in_rack)[0]["host"], *cluster.node(3));
    until("YARN has the first one back", || cluster.worker_containers(&pool.application_id()).len() == 1);

    let missing = pool.mitten("submit --hosts typo --strict -- true").ok();
    assert_has(&pool.mitten(&format!("why {missing}")).ok(), "typo, which the cluster does not have");
}

#[test]
fn two_busy_queues_settle_at_their_shares_and_follow_a_reload() {
    let (cluster, _turn) = shared();
    let settings = |a: u32| {
        format!(
            "mitten.worker.memory-mb=512 mitten.pool.max-workers=4 ~root.queues=a,b ~root.a.capacity={a} \
             ~root.b.capacity={}",
            100 - a
        )
    };
    let pool = Pool::start(Some(cluster), &settings(25));
    let jobs = ["a", "b"].map(|queue| pool.submit(json!({"command": "sleep 0.2", "tasks": 100_000, "queue": queue})));
    let used = || {
        Vec::from_iter(
            items(&pool.get("/v1/queues")["queues"])[1..].iter().map(|queue| queue["used"]["vcores"].as_u64().unwrap()),
        )
    };
    let stays_at = |shares: [u64; 2]| {
        until("the queues have their shares", || used() == shares);
        let done = || pool.job(&jobs[0])["progress"]["succeeded"].as_u64().unwrap();
        let start = done();
        until("the slots have all changed hands", || {
            assert_eq!(used(), shares);
            done() > start + 16
        });
    };
    stays_at([2, 6]);
    pool.configure(&settings(75));
    pool.mitten("pool reload").ok();
    stays_at([6, 2]);
}

#[test]
pub(super) fn the_applications_priority_follows_jobs_that_wait_for_workers() {
    let (cluster, _turn) = alone();
    let pool = User::new(Some(cluster))
        .start("--queue narrow --priority 1 -D mitten.yarn.follow-job-priority=true -D mitten.worker.memory-mb=8192");
    let has_priority = |priority: i32| {
        until("YARN shows the priority", || cluster.application(&pool.application_id())["priority"] == priority)
    };
    let id = pool.mitten("submit --priority 7 -- true").ok();
    has_priority(7);
    assert_has(&text(&pool.job(&id)["waiting"]["detail"]), "waits for the cluster to grant a container");
    pool.mitten(&format!("kill {id}")).ok();
    has_priority(1);
}
