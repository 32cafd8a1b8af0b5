//! Getting in over RPC, an unmanaged master, GPUs and node labels.

use serde_json::json;

use super::{BED, SITE, shared};
use crate::support::pool::{Pool, User};
use crate::support::{assert_has, is_alive, items, processes_in, text, until};

#[test]
fn a_pool_is_submitted_over_rpc_where_rest_is_closed() {
    let (cluster, _turn) = shared();
    let user = User::new(Some(cluster));
    user.configure("mitten.worker.memory-mb=512 mitten.master.memory-mb=768 mitten.master.vcores=2");
    assert_has(&user.mitten("pool start -D mitten.yarn.submit=rest").error(), "403");
    assert_has(
        &user.mitten("pool start -D mitten.master.memory-mb=99999").error(),
        "the master needs containers of 99999 MB",
    );
    assert_has(&user.mitten("pool start --queue nope").error(), "nope");
    let started = user.mitten("pool start --timeout 3m --priority 4 --tags a,b");
    let said = Vec::from_iter(started.stderr.lines().filter(|line| line.contains("RPC")));
    assert!(started.code == 0 && said.len() == 1 && said[0].contains("403"), "{started:?}");
    let pool = user.into_pool();
    let id = pool.application_id();
    let application = cluster.application(&id);
    let facts = ["priority", "applicationTags", "allocatedMB", "allocatedVCores"].map(|field| &application[field]);
    assert_eq!(json!(facts), json!([4, "a,b", 768, 2]));
    assert_eq!(pool.mitten("run -- echo hello").ok(), "hello");
    pool.mitten("pool stop").ok();
    assert_eq!(cluster.application(&id)["finalStatus"], "SUCCEEDED");
}

#[test]
fn an_unmanaged_masters_successor_takes_over_its_running_tasks() {
    let (cluster, _turn) = shared();
    let user = User::new(Some(cluster));
    user.configure("mitten.worker.memory-mb=512 mitten.master.bind=127.0.0.1");
    assert_has(&user.mitten("pool start --unmanaged --provider rest").error(), "is for the yarn provider");
    let pool = user.start("--unmanaged");
    let application = pool.application_id();
    assert_eq!(cluster.application(&application)["unmanagedApplication"], true);
    let id = pool.submit(json!({"command": format!("echo $CONTAINER_ID; {}", pool.gate("go"))}));
    assert_has(&pool.first_line(&id), application.trim_start_matches("application"));
    pool.kill_master();
    assert_has(&pool.mitten("run -- true").error(), "needs --unmanaged");
    assert_has(&pool.mitten("pool start").error(), "`mitten pool start --unmanaged` takes its workers over");

    let pool = pool.user.start("--unmanaged");
    assert_eq!(pool.application_id(), application);
    // It needs a further container, which only a master that YARN knows can get.
    pool.mitten("run --vcores 2 -- true").ok();
    pool.open("go");
    assert_eq!((pool.attempts(&id).len(), text(&pool.job(&id)["state"])), (1, "succeeded".into()));
    pool.mitten("pool stop").ok();
    assert_eq!(cluster.application(&application)["finalStatus"], "SUCCEEDED");

    let pool = pool.user.start("--unmanaged");
    let (application, task) =
        (pool.application_id(), pool.first_line(&pool.submit(json!({"command": "echo $$; exec sleep 600"}))));
    pool.kill_master();
    pool.mitten("pool stop --now").ok();
    until("nothing of it runs", || !is_alive(task.parse().unwrap()) && processes_in(&application).is_empty());
}

#[test]
fn gpus_are_asked_of_yarn_and_dealt_out_among_tasks() {
    BED.set(&SITE);
    let (cluster, _turn) = super::super::alone();
    let refused = |key| User::new(Some(cluster)).mitten(&format!("pool start -D mitten.worker.resource.{key}")).error();
    assert_has(&refused("fpga=1"), "needs the resource fpga, which the cluster lacks");
    assert_has(&refused("yarn.io/gpu=3"), "with 3 yarn.io/gpu, but the cluster's largest have 2");
    for provider in ["yarn", "rest"] {
        let user = User::new(Some(cluster));
        let bind = if provider == "rest" { "mitten.master.bind=127.0.0.1" } else { "" };
        let resources = "mitten.worker.resource.yarn.io/gpu=2 mitten.worker.resource.scratch=4";
        user.configure(&format!("mitten.pool.max-workers=1 mitten.worker.vcores=4 {resources} {bind}"));
        let pool = user.start(&format!("--provider {provider}"));
        let command = format!("echo \"<$CUDA_VISIBLE_DEVICES>\"; {}", pool.gate("go"));
        let ids = [1, 1, 0, 1].map(|gpus| pool.submit(json!({"command": command, "resources": {"yarn.io/gpu": gpus}})));
        assert_eq!([0, 1, 2].map(|job| pool.first_line(&ids[job])), ["<0>", "<1>", "<>"]);
        assert_has(&pool.mitten(&format!("why {}", ids[3])).ok(), "1 yarn.io/gpu free");
        let used =
            &cluster.call("GET", "/metrics", &json!(null))["clusterMetrics"]["totalUsedResourcesAcrossPartition"];
        let used = items(&used["resourceInformations"]["resourceInformation"]);
        let amount = |name: &str| used.iter().find(|it| it["name"] == name).unwrap()["value"].clone();
        assert_eq!([amount("yarn.io/gpu"), amount("scratch")], [2, 4]);
        pool.open("go");
        assert_eq!(pool.ended(&ids[3])["state"], "succeeded");

        // A warm process keeps its device until another task needs it.
        let server = "while read -r task; do echo $$; echo 0 >&0; done";
        let serve = || {
            pool.first_line(&pool.submit(json!({"command": server, "keep_warm": {}, "resources": {"yarn.io/gpu": 1}})))
        };
        let process = serve();
        until("it waits", || pool.workers()[0]["warm_memory_mb"] != 0);
        assert_eq!(serve(), process);
        pool.mitten(&format!("run --gpus 2 -- test ! -e /proc/{process}")).ok();
    }
}

#[test]
fn node_labels_are_obeyed_whether_they_are_named_or_the_queues_default() {
    let (cluster, _turn) = shared();
    let host = "run -- printenv MITTEN_HOST";
    for settings in ["", "mitten.worker.node-label=fast mitten.yarn.am-node-label=fast"] {
        let pool = Pool::start(Some(cluster), &format!("mitten.yarn.queue=etl {settings}"));
        assert_has(&pool.url, &cluster.node(3));
        assert_eq!(pool.mitten(host).ok(), cluster.node(3));
    }
    let pool = Pool::start(Some(cluster), "mitten.profile.lost.node-label=absent");
    assert_ne!(pool.mitten(host).ok(), cluster.node(3));
    let id = pool.submit(json!({"command": "true", "profile": "lost"}));
    until("it says why", || pool.mitten(&format!("why {id}")).ok().contains("YARN refuses such a container"));
}
