//! GPUs and other resources in local pools, and the master's own size.

use serde_json::json;

use crate::support::pool::{Pool, Ran, User};
use crate::support::{assert_has, text};

const SHOW: &str = "echo \"<${CUDA_VISIBLE_DEVICES-unset}>\"";

/// The job's id, and its devices.
fn hold(pool: &Pool, flags: &str, gate: &str) -> (String, String) {
    let id = pool.mitten(&format!("submit {flags} -- sh -c '{SHOW}; {}'", pool.gate(gate))).ok();
    (id.clone(), pool.first_line(&id))
}

#[test]
fn a_local_pools_workers_share_the_machines_devices() {
    let settings = "mitten.pool.max-workers=3 mitten.worker.vcores=1 mitten.worker.resource.yarn.io/gpu=3 mitten.profile.big.vcores=2";
    let pool = Pool::start(None, settings);
    let ((_, two), (_, one)) = (hold(&pool, "--gpus 2", "first"), hold(&pool, "--gpus 1 --profile big", "second"));
    assert_eq!([two, one, pool.mitten(&format!("run -- sh -c '{SHOW}'")).ok()], ["<0,1>", "<2>", "<>"]);
    let waiting = pool.submit(json!({"command": SHOW, "resources": {"yarn.io/gpu": 1}}));
    assert_has(&pool.mitten(&format!("why {waiting}")).ok(), "until this machine has 1 yarn.io/gpu free");
    assert_has(&pool.mitten("workers").ok(), "1 vcore and 2 yarn.io/gpu");
    assert_eq!(pool.json("queues")["queues"][0]["used"]["resources"], json!({"yarn.io/gpu": 3}));
    assert_has(&pool.send("GET", "/metrics", "").body, r#"used_resources{queue="root",resource="yarn.io/gpu"} 3"#);

    pool.await_journal(&waiting);
    pool.kill_master();
    let pool = pool.user.start("");
    assert_eq!(pool.job(&waiting)["state"], "pending");
    pool.open("second");
    assert_eq!(
        (pool.first_line(&waiting), &pool.ended(&waiting)["resources"]),
        ("<2>".into(), &json!({"yarn.io/gpu": 1}))
    );

    for (flags, problem) in [
        ("--gpus 4", "4 yarn.io/gpu is more than the 3 that a worker"),
        ("--resource fpga=1", "has no fpga"),
        ("--env CUDA_VISIBLE_DEVICES=0", "book GPUs with --gpus"),
    ] {
        assert_has(&pool.mitten(&format!("run {flags} -- true")).error(), problem);
    }
}

#[test]
fn no_two_tasks_ever_have_the_same_device() {
    let pool = Pool::start(None, "mitten.pool.max-workers=3 mitten.worker.resource.yarn.io/gpu=3");
    let claim = format!(
        "mkdir {0}$CUDA_VISIBLE_DEVICES && sleep 0.01 && rmdir {0}$CUDA_VISIBLE_DEVICES",
        pool.path("gpu").display()
    );
    let plain = pool.submit(json!({"command": claim, "tasks": 60, "resources": {"yarn.io/gpu": 1}}));
    let server = format!("while read -r task; do {claim}; echo $? >&0; done");
    let warm = pool.submit(json!({"command": server, "tasks": 20, "keep_warm": {}, "resources": {"yarn.io/gpu": 1}}));
    for (id, tasks) in [(plain, 60), (warm, 20)] {
        assert_eq!((pool.attempts(&id).len(), text(&pool.job(&id)["state"])), (tasks, "succeeded".into()));
    }
}

#[test]
fn only_inherited_devices_are_handed_out() {
    let user = User::new(None);
    user.configure("mitten.worker.resource.yarn.io/gpu=2");
    Ran::from(user.command("pool start").env("CUDA_VISIBLE_DEVICES", "5, GPU-ab,7").output().unwrap()).ok();
    assert_eq!(user.mitten(&format!("run --gpus 2 -- sh -c '{SHOW}'")).ok(), "<5,GPU-ab>");
    let without = Pool::start(None, "");
    assert_eq!(without.mitten(&format!("run --gpus 0 -- sh -c '{SHOW}'")).ok(), "<unset>");
}

#[test]
fn a_queues_maximum_counts_every_resource() {
    let queues = "~root.queues=default,half ~root.default.capacity=50 ~root.half.capacity=50 ~root.half.maximum-capacity=50 \
        ~root.default.maximum-capacity=[memory=512,vcores=8,licence=1] ~root.half.maximum-allocation=memory-mb=512,licence=2";
    let pool = Pool::start(None, &format!("mitten.worker.vcores=8 mitten.worker.resource.licence=4 {queues}"));
    for (queue, most) in [("half", 2), ("default", 1)] {
        let id =
            pool.submit(json!({"command": pool.gate("go"), "tasks": 4, "queue": queue, "resources": {"licence": 1}}));
        pool.await_field(&id, "/progress/running", most);
        assert_has(&pool.mitten(&format!("why {id}")).ok(), &format!("and {most} licence"));
    }
    assert_has(&pool.mitten("run --queue half --resource licence=3 -- true").error(), "maximum-allocation allows");
}

#[test]
fn the_bounds_on_jobs_and_history_follow_the_masters_memory() {
    let pool = Pool::start(None, "mitten.master.memory-mb=128");
    let refused = pool.send("POST", "/v1/jobs", json!({"command": "true", "tasks": 1_000_000}).to_string());
    assert_has(&refused.body, "their limit of 31 MiB, which follows mitten.master.memory-mb");
    let ids = Vec::from_iter(
        (0..1251).map(|_| text(&pool.send("POST", "/v1/jobs?wait=60", r#"{"command":["true"]}"#).json()["id"])),
    );
    crate::support::until("the first is forgotten", || {
        pool.send("GET", &format!("/v1/jobs/{}", ids[0]), "").status == 404
    });
    assert_eq!(pool.job(&ids[1])["state"], "succeeded");
}
