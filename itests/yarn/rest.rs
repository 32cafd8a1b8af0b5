//! The `rest` provider: a master on this machine, and an application for each worker.

use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{alone, shared};
use crate::support::cluster::Cluster;
use crate::support::faults;
use crate::support::pool::{Pool, User};
use crate::support::{assert_has, is_alive, items, signal, text, until};

fn user(cluster: &Cluster, settings: &str) -> User {
    let user = User::new(Some(cluster));
    user.configure(&format!(
        "mitten.master.bind=127.0.0.1 mitten.worker.memory-mb=512 mitten.pool.max-workers=1 {settings}"
    ));
    user
}

/// Oldest first.
fn applications(cluster: &Cluster, user: &User) -> Vec<Value> {
    let mut all = items(&cluster.call("GET", "/apps?applicationTypes=MITTEN-WORKER", &Value::Null)["apps"]["app"]);
    all.retain(|application| application["name"] == *user.pool_name);
    all.sort_by_key(|application| text(&application["id"]));
    all
}

fn states(cluster: &Cluster, user: &User) -> Vec<String> {
    applications(cluster, user).iter().map(|application| text(&application["state"])).collect()
}

fn container(pool: &Pool, flags: &str) -> String {
    pool.mitten(&format!("run {flags} -- sh -c 'echo $CONTAINER_ID'")).ok()
}

#[test]
fn each_profile_is_charged_to_its_own_queue_and_stays_warm() {
    let (cluster, _turn) = shared();
    let own = "mitten.profile.big.memory-mb=1024 mitten.profile.big.yarn.queue=etl \
        mitten.profile.big.yarn.priority=7 mitten.profile.big.yarn.tags=big";
    let pool = user(cluster, own).start("--provider rest --priority 2 --tags small");
    assert_eq!((&pool.get("/v1/pool")["provider"], applications(cluster, &pool).len()), (&json!("rest"), 0));
    let containers = ["", "--profile big"].map(|flags| container(&pool, flags));
    assert_eq!(Vec::from_iter(pool.workers().iter().map(|worker| text(&worker["id"]))), containers);
    let facts = |application: &Value| {
        json!([
            text(&application["queue"]).trim_start_matches("root."),
            application["priority"],
            application["applicationTags"],
            application["allocatedMB"]
        ])
    };
    assert_eq!(
        Vec::from_iter(applications(cluster, &pool).iter().map(facts)),
        [json!(["default", 2, "small", 512]), json!(["etl", 7, "big", 1024])]
    );

    // The cluster expires a silent application after 20 s, and looks every 7.
    until("it has outlived the expiry", || applications(cluster, &pool)[0]["elapsedTime"].as_u64() > Some(35_000));
    let other = pool.elsewhere();
    assert_eq!(other.mitten("run -- sh -c 'echo $CONTAINER_ID'").ok(), containers[0]);
    assert_has(
        &pool.mitten(&format!("run --hosts {} --strict -- true", cluster.node(1))).error(),
        "strict: the rest provider cannot choose",
    );
    pool.mitten("pool stop").ok();
    assert!(applications(cluster, &pool).iter().all(|application| application["finalStatus"] == "SUCCEEDED"));
}

#[test]
fn a_submission_that_waits_on_the_am_share_is_withdrawn() {
    let (cluster, _turn) = alone();
    let pool = user(cluster, "mitten.pool.max-workers=3").start("--provider rest --queue narrow");
    let id = pool.submit(json!({"command": pool.gate("go"), "tasks": 6}));
    pool.await_field(&id, "/progress/running", 2);
    until("the cause is known", || text(&pool.job(&id)["waiting"]["detail"]).contains("AM resource limit exceeded"));
    until("nothing blocks the queue", || !states(cluster, &pool).contains(&"ACCEPTED".into()));
    assert!(states(cluster, &pool).contains(&"KILLED".into()));
    pool.open("go");
    assert_eq!(pool.ended(&id)["state"], "succeeded");
}

#[test]
pub(super) fn a_killed_application_is_replaced_and_a_dead_master_leaves_none() {
    let (cluster, _turn) = shared();
    let user = user(cluster, "mitten.worker.master-timeout=5s");
    let mut master = user.command("serve --provider rest").stderr(Stdio::null()).spawn().unwrap();
    until("it takes jobs", || user.mitten("pool status").code == 0);
    let pool = user.into_pool();
    let id = pool.submit(json!({"command": "echo $$; exec sleep 600"}));
    pool.first_line(&id);
    cluster.call(
        "PUT",
        &format!("/apps/{}/state", text(&applications(cluster, &pool)[0]["id"])),
        &json!({"state": "KILLED"}),
    );
    until("the task runs again", || {
        pool.get(&format!("/v1/jobs/{id}/tasks"))["tasks"][0]["attempts"][1]["state"] == "running"
    });

    let task = pool.first_line(&id).parse().unwrap();
    signal(master.id(), Signal::SIGKILL);
    master.wait().unwrap();
    until("nothing is left", || !is_alive(task) && states(cluster, &pool) == ["KILLED", "FINISHED"]);
}

#[test]
fn a_frozen_master_hands_its_applications_to_the_next() {
    let (cluster, _turn) = shared();
    let user = user(cluster, "");
    let witness = user.elsewhere();
    faults::frozen_master(user.start("--provider rest"), "--provider rest");
    assert_eq!(states(cluster, &witness), ["FINISHED"]);
}

#[test]
fn a_queue_that_yarn_refuses_shows_in_why() {
    let (cluster, _turn) = shared();
    let pool = user(cluster, "").start("--provider rest --queue nope");
    let id = pool.submit(json!({"command": "true"}));
    until("the cause is known", || pool.mitten(&format!("why {id}")).ok().contains("unknown queue: nope"));
}
