//! Containers, masters and Hadoop's daemons that go away.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{alone, shared};
use crate::support::faults;
use crate::support::pool::{Pool, Ran};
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
pub(super) fn killing_the_application_leaves_no_task_and_the_next_start_resumes_its_jobs() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "");
    let application = pool.application_id();
    let id = pool.submit(json!({"command": "[ $MITTEN_ATTEMPT = 2 ] && exit; setsid sleep 600 & echo $!; sleep 600"}));
    let daemon = pool.first_line(&id).parse().unwrap();
    pool.await_journal(&id);
    cluster.call("PUT", &format!("/apps/{application}/state"), &json!({"state": "KILLED"}));
    until("nothing of the pool runs", || !is_alive(daemon) && processes_in(&application).is_empty());
    assert_has(&pool.mitten("run -- true").error(), &format!("{application} is KILLED"));
    let elsewhere = pool.elsewhere();
    assert_eq!(elsewhere.mitten(&format!("logs {id}")).ok(), daemon.to_string());
    assert_ne!(pool.json("pool start --timeout 3m")["application_id"], *application);
    elsewhere.mitten(&format!("wait {id}")).ok();
}

#[test]
pub(super) fn killed_masters_lose_no_job_and_restart_no_task() {
    let (cluster, _turn) = shared();
    faults::master_kills(cluster, 3);
}

#[test]
fn a_run_on_another_machine_sits_through_its_masters_death() {
    let (cluster, _turn) = shared();
    let pool = faults::steady_pool(cluster, "");
    let (elsewhere, script) = (pool.elsewhere(), format!("echo $$; {}; echo $$", pool.gate("go")));
    let run = elsewhere.command(&format!("run -- sh -c '{script}'")).stdout(Stdio::piped()).spawn().unwrap();
    let task = pool.first_line(&eventually("it is submitted", || {
        pool.get("/v1/jobs")["jobs"][0]["id"].as_str().map(String::from)
    }));
    signal(pool.first_master(), Signal::SIGKILL);
    pool.open("go");
    assert_eq!(Ran::from(run.wait_with_output().unwrap()).ok(), format!("{task}\n{task}"));
}

#[test]
fn a_full_file_system_refuses_jobs_until_there_is_room() {
    let (cluster, _turn) = shared();
    faults::full_disk(cluster);
}

#[test]
fn a_node_manager_that_restarts_costs_no_retry() {
    let (cluster, _turn) = alone();
    faults::node_manager_restart(cluster);
}

#[test]
fn the_journal_outlives_a_data_node() {
    let (cluster, _turn) = alone();
    faults::data_node_kills(cluster, &[1, 2]);
}

#[test]
fn jobs_are_refused_while_the_name_node_is_away_and_the_others_run_on() {
    let (cluster, _turn) = alone();
    faults::name_node_away(cluster, Duration::ZERO);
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

#[test]
fn adopted_workers_outlive_a_restart_of_the_resource_manager() {
    let (cluster, _turn) = alone();
    let pool = faults::steady_pool(cluster, "");
    let id = pool.submit(json!({"command": format!("echo $$; {}", pool.gate("go"))}));
    let (task, application) = (pool.first_line(&id).parse().unwrap(), pool.application_id());
    signal(pool.first_master(), Signal::SIGKILL);
    pool.mitten("run -- true").ok();
    let pool = pool.user.into_pool();
    let workers = pool.await_workers(pool.workers().len()).len();
    cluster.control("stop", "rm");
    cluster.control("start", "rm");
    until("it has registered again", || cluster.container_logs(&application, "stderr").contains("registering again"));
    // A new worker shows that heartbeats have been answered, and with them the report of the old containers.
    pool.mitten(&format!("pool reload -D mitten.pool.min-workers={0} -D mitten.pool.max-workers={0}", workers + 1))
        .ok();
    pool.await_workers(workers + 1);
    assert!(is_alive(task) && !cluster.container_logs(&application, "stderr").contains("a container is gone"));
    pool.open("go");
    assert_eq!(pool.attempts(&id).len(), 1);
}
