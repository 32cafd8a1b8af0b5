//! Containers, masters and ResourceManagers that go away.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{alone, shared};
use crate::support::pool::Pool;
use crate::support::{assert_has, eventually, is_alive, processes_in, signal, status_of, text, until};

#[test]
fn a_killed_container_is_replaced_and_costs_no_retry() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "");
    let id = pool.submit(json!({"command": "[ $MITTEN_ATTEMPT = 2 ] && exit; echo $$; exec sleep 600"}));
    let task = pool.first_line(&id).parse().unwrap();
    signal(status_of(status_of(task, "PPid").unwrap(), "PPid").unwrap(), Signal::SIGKILL);
    let attempts = pool.attempts(&id);
    assert_eq!(json!([attempts[0]["state"], attempts[1]["state"]]), json!(["lost", "succeeded"]));
    until("only the new container is held", || {
        !is_alive(task) && cluster.worker_containers(&pool.application_id()) == [text(&attempts[1]["worker"])]
    });
}

#[test]
fn killing_the_application_leaves_no_task_and_is_reported() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "");
    let application = pool.application_id();
    let daemon =
        pool.first_line(&pool.submit(json!({"command": "setsid sleep 600 & echo $!; sleep 600"}))).parse().unwrap();
    cluster.call("PUT", &format!("/apps/{application}/state"), &json!({"state": "KILLED"}));
    until("nothing of the pool runs", || !is_alive(daemon) && processes_in(&application).is_empty());
    assert_has(&pool.mitten("run -- true").error(), &format!("{application} is KILLED"));
    assert_ne!(pool.json("pool start --timeout 3m")["application_id"], *application);
}

#[test]
fn the_next_attempts_master_is_found_and_keeps_the_last_reload() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "");
    pool.configure("mitten.worker.memory-mb=512 ~root.queues=later ~root.later.capacity=100");
    pool.mitten("pool reload").ok();
    let master = pool.first_master();
    signal(master, Signal::SIGKILL);
    until("the first master is dead", || !is_alive(master));
    eventually("the next master answers", || (pool.mitten("pool status").code == 0).then_some(()));
    assert_has(&pool.mitten("run --queue later -- sh -c 'echo $CONTAINER_ID'").ok(), "_02_");
}

#[test]
fn a_pool_outlives_its_first_token_and_a_restart_of_the_resource_manager() {
    let (cluster, _turn) = alone();
    let pool = Pool::start(Some(cluster), "mitten.pool.max-workers=2");
    let application = pool.application_id();
    let first = pool.mitten("run -- sh -c 'echo $CONTAINER_ID'").ok();
    let activations = || {
        std::fs::read_to_string(cluster.folder.join("logs/rm.log"))
            .unwrap()
            .matches("AMRMTokenSecretManager: Activating next master key")
            .count()
    };
    until("the master has a new token", || cluster.container_logs(&application, "stderr").contains("rolled its key"));
    let before = activations();
    until("the old key is dead", || activations() > before);

    cluster.control("stop", "rm");
    let meanwhile = pool.mitten("run -- sh -c 'echo $CONTAINER_ID'");
    let wide = pool.submit(json!({"command": pool.gate("go"), "tasks": 4}));
    cluster.control("start", "rm");
    assert_eq!(meanwhile.ok(), first);
    pool.await_field(&wide, "/progress/running", 4);
    assert_eq!(pool.workers()[0]["id"], *first);
    until("every node is back", || cluster.call("GET", "/metrics", &json!(null))["clusterMetrics"]["activeNodes"] == 3);
}
