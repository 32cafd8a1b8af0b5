//! Containers that YARN wants back, and nodes that close or break.

use std::process::Command;

use serde_json::{Value, json};

use super::{alone, shared};
use crate::support::pool::{Pool, Ran, User};
use crate::support::{assert_has, items, text, until};

#[test]
fn yarns_preemption_is_met_with_an_idle_worker() {
    let (cluster, _turn) = alone();
    // Two to a node leave no room for a seventh.
    let size = "-D mitten.worker.memory-mb=3584 -D mitten.worker.vcores=1 -D mitten.pool.idle-timeout=1d";
    let borrower = User::new(Some(cluster)).start(&format!("--queue etl {size} -D mitten.pool.max-workers=6"));
    let jobs = Vec::from_iter((0..6).map(|job| {
        borrower.submit(json!({"command": format!("echo $CONTAINER_ID; {}", borrower.gate(&job.to_string()))}))
    }));
    // YARN names the newest container, so the oldest is made the idle one.
    let (oldest, idle) = jobs.iter().map(|job| borrower.first_line(job)).zip(0..).min().unwrap();
    borrower.open(&idle.to_string());
    borrower.ended(&jobs[idle]);

    // Two more masters fill the cluster. With any room left, YARN would reserve it rather than preempt.
    let [owner, _filler] = [(); 2].map(|()| User::new(Some(cluster)).start(size));
    assert_eq!(owner.ended(&owner.submit(json!({"command": "true"})))["state"], "succeeded");
    assert!(borrower.await_workers(5).iter().all(|worker| worker["id"] != *oldest && worker["state"] == "busy"));
    assert_eq!(cluster.application(&borrower.application_id())["numNonAMContainerPreempted"], 0);
}

#[test]
fn a_worker_on_a_closing_node_finishes_its_task_and_takes_no_other() {
    let (cluster, _turn) = alone();
    let (pool, closing) = (Pool::start(Some(cluster), "mitten.pool.max-workers=2"), cluster.node(3));
    let refresh = |excluded: &str| {
        std::fs::write(cluster.folder.join("conf/excluded-nodes"), excluded).unwrap();
        Ran::from(
            Command::new(cluster.folder.join("bin/yarn"))
                .args(["rmadmin", "-refreshNodes", "-g", "600", "-server"])
                .output()
                .unwrap(),
        )
        .ok();
    };
    let running = pool.submit(json!({"command": pool.gate("go"), "hosts": [closing], "strict": true}));
    pool.await_field(&running, "/state", "running");
    refresh(&closing);
    until("the worker drains", || pool.workers()[0]["state"] == "stopping");
    let elsewhere = pool.mitten("run -- sh -c 'echo $NM_HOST'");
    refresh("");
    until("the node is back", || {
        items(&cluster.call("GET", "/nodes?states=RUNNING", &Value::Null)["nodes"]["node"]).len() == 3
    });

    assert_ne!(elsewhere.ok(), closing);
    pool.open("go");
    assert_eq!(pool.attempts(&running)[0]["state"], "succeeded");
    assert_ne!(pool.await_workers(1)[0]["host"], *closing);
}

#[test]
fn a_node_that_cannot_start_workers_is_avoided() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "mitten.scheduler.locality-wait=10s");
    let (id, user) = (pool.application_id(), text(&pool.get("/v1/pool")["user"]));
    let broken = [1, 2].map(|node| cluster.node(node)).into_iter().find(|host| !pool.url.contains(host)).unwrap();
    // A file where the node would make the application's folder.
    let applications = cluster.folder.join(format!("data/{broken}/nm-local-dir/usercache/{user}/appcache"));
    std::fs::create_dir_all(&applications).unwrap();
    std::fs::write(applications.join(&id), "").unwrap();

    assert_ne!(pool.mitten(&format!("run --hosts {broken} -- sh -c 'echo $NM_HOST'")).ok(), broken);
    assert_has(&cluster.container_logs(&id, "stderr"), &format!(r#""avoiding a host","host":"{broken}","seconds":30"#));
}
