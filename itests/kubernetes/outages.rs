//! The loss of a node, and of the API server.

use serde_json::json;

use crate::alone;
use crate::support::kubernetes::{Namespace, PoolOnKubernetes, kube_cluster};
use crate::support::{assert_has, eventually, items, text, until};

const GATE: &str = PoolOnKubernetes::GATE;

#[test]
fn warm_jobs_go_on_without_the_api_server_and_a_dead_node_costs_no_retry() {
    let (_turn, namespace) = (alone(), Namespace::new());
    let user = namespace.user(
        "mitten.worker.master-timeout=4s mitten.kubernetes.master.pod-template=master.yaml
         mitten.profile.cold.max-workers=1",
    );
    user.write("conf/master.yaml", "spec: {nodeName: node1}");
    let pool = PoolOnKubernetes { pool: user.start(""), namespace };
    let namespace = &pool.namespace;
    pool.mitten("run --hosts node3 --strict -- true").ok();

    kube_cluster("stop", &["apiserver"]);
    let cold = pool.submit(json!({"command": "true", "profile": "cold", "hosts": ["node2"], "strict": true}));
    pool.await_why(&cold, "cannot reach Kubernetes");
    assert_eq!(pool.mitten("run -- sh -c 'echo $MITTEN_HOST'").ok(), "node3");
    kube_cluster("start", &["apiserver"]);
    assert_eq!(pool.ended(&cold)["state"], "succeeded");

    let id = pool.submit(json!({"command": format!("echo $MITTEN_HOST; {GATE}"), "retries": 0}));
    assert_eq!(pool.first_line(&id), "node3");
    namespace.kubectl("cordon node3");
    kube_cluster("stop", &["node3"]);
    let attempts = || items(&pool.get(&format!("/v1/jobs/{id}/tasks"))["tasks"][0]["attempts"]);
    pool.open_in(&text(&eventually("the task runs again", || attempts().get(1).cloned())["worker"]));
    assert_eq!(pool.ended(&id)["state"], "succeeded");
    assert_has(&text(&attempts()[0]["reason"]), "its worker was lost");
    pool.mitten("pool stop").ok();
    assert_eq!(namespace.objects(), [""; 0]);

    kube_cluster("start", &["node3"]);
    namespace.kubectl("uncordon node3");
    let probe =
        "run probe --image busybox:test --restart Never --overrides '{\"spec\": {\"nodeName\": \"node3\"}}' -- true";
    namespace.kubectl(probe);
    until("the node is back", || namespace.kubectl("get pod probe -o jsonpath={.status.phase}") == "Succeeded");
}
