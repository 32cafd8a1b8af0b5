//! Getting containers, and giving them back.

use serde_json::json;

use super::shared;
use crate::support::pool::Pool;
use crate::support::{assert_has, text, until};

#[test]
pub(super) fn the_pool_grows_to_its_maximum_and_shrinks_to_its_reserve() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(
        Some(cluster),
        "mitten.pool.max-workers=4 mitten.pool.min-idle-workers=1 mitten.pool.idle-timeout=2s",
    );
    let application = pool.application_id();
    pool.await_workers(1);
    let id = pool.submit(json!({"command": pool.gate("go"), "tasks": 50}));
    pool.await_field(&id, "/progress/running", 8);
    let mut workers = Vec::from_iter(pool.await_workers(4).iter().map(|worker| text(&worker["id"])));
    workers.sort();
    assert_eq!(cluster.worker_containers(&application), workers);

    pool.open("go");
    pool.ended(&id);
    let kept = text(&pool.await_workers(1)[0]["id"]);
    until("YARN has the others back", || cluster.worker_containers(&application) == [kept.clone()]);
    assert_eq!(cluster.container_logs(&application, "stderr").matches("was granted").count(), 4);
}

#[test]
fn a_task_inherits_no_signal_mask_from_the_node_manager() {
    let (cluster, _turn) = shared();
    let mask = Pool::start(Some(cluster), "").mitten("run -- grep SigBlk /proc/self/status").ok();
    assert_eq!(mask, "SigBlk:\t0000000000000000");
}

#[test]
fn each_profile_has_containers_of_its_own_shape() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "mitten.profile.big.memory-mb=3072");
    let [small, big] = ["default", "big"]
        .map(|profile| pool.mitten(&format!("run --profile {profile} -- sh -c 'echo $CONTAINER_ID'")).ok());
    assert_ne!(small, big);
    assert_eq!(cluster.application(&pool.application_id())["allocatedMB"], 1024 + 512 + 3072);
}

#[test]
fn a_container_that_yarn_refuses_is_explained_and_harms_no_other_profile() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "mitten.profile.gpu.node-label=gpu");
    let id = pool.submit(json!({"command": "true", "profile": "gpu"}));
    assert_eq!(pool.mitten("run -- echo fine").ok(), "fine");
    until("the refusal is known", || {
        text(&pool.job(&id)["waiting"]["detail"]).contains("YARN refuses such a container")
    });
    assert_has(&pool.mitten(&format!("why {id}")).ok(), "label");
}
