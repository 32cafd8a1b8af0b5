//! Nodes, images and networks that only the project's own cluster can be given.

use std::process::Command;

use serde_json::json;

use crate::shared;
use crate::support::kubernetes::{Namespace, PoolOnKubernetes, kube_cluster, stock_image};
use crate::support::pool::{Ran, succeed};
use crate::support::{Http, assert_has, has_argument, processes, text, until};

#[test]
fn a_zone_is_a_rack_and_a_worker_has_its_profiles_gpus_and_template() {
    let (_turn, namespace) = (shared(), Namespace::new());
    let user = namespace.user(
        "mitten.profile.gpu.resource.yarn.io/gpu=2 mitten.profile.gpu.kubernetes.pod-template=gpu.yaml
         mitten.pool.max-workers=2",
    );
    let template = "apiVersion: v1\nkind: Pod\nmetadata:\n  labels: {kueue.x-k8s.io/queue-name: batch}\nspec:\n  \
        securityContext: {runAsUser: 1234}\n  containers:\n  - name: any\n    env: [{name: KEPT, value: '${user.name}'}]\n";
    user.write("conf/gpu.yaml", template);
    let pool = PoolOnKubernetes { pool: user.start(""), namespace };
    let namespace = &pool.namespace;
    namespace.kubectl("label node node3 topology.kubernetes.io/zone=east --overwrite");
    namespace.kubectl(
        r#"patch node node3 --subresource status --patch '{"status": {"capacity": {"nvidia.com/gpu": "2"}}}'"#,
    );

    let script = "echo $MITTEN_HOST $CUDA_VISIBLE_DEVICES $(id -u) $KEPT";
    assert_eq!(
        pool.mitten(&format!("run --profile gpu --gpus 2 -- sh -c '{script}'")).ok(),
        "node3 0,1 1234 ${user.name}"
    );
    let pod = namespace.pods("worker").remove(0);
    assert_eq!(pod["metadata"]["labels"]["kueue.x-k8s.io/queue-name"], "batch");
    assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], "2");
    assert_eq!(pool.workers()[0]["rack"], "/east");

    let id = pool.submit(json!({"command": "true", "hosts": ["node2"]}));
    pool.ended(&id);
    let pods = namespace.pods("worker");
    let affinity =
        &pods.iter().find(|it| it["metadata"]["name"] != pod["metadata"]["name"]).unwrap()["spec"]["affinity"];
    let preferred = &affinity["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0]["preference"];
    assert_eq!(preferred["matchFields"][0]["values"], json!(["node2"]));
    let id = pool.submit(json!({"command": "true", "hosts": ["node9"], "strict": true}));
    pool.await_why(&id, "which the cluster does not have");
}

#[test]
fn an_image_that_cannot_run_the_binary_says_why_and_so_does_a_worker_without_memory() {
    let (_turn, namespace) = (shared(), Namespace::new());
    let user = namespace.user(&format!(
        "mitten.profile.musl.kubernetes.image=busybox:test mitten.profile.arm.kubernetes.image=arm:test
         mitten.profile.old.kubernetes.image=old:test mitten.profile.tiny.memory-mb=16
         mitten.profile.tiny.kubernetes.pod-template=tiny.yaml mitten.profile.tiny.kubernetes.image={}",
        stock_image()
    ));
    // The binary counts as memory there.
    user.write("conf/tiny.yaml", "spec: {volumes: [{name: mitten-bin, emptyDir: {medium: Memory, sizeLimit: 1Gi}}]}");
    user.shell(
        "printf '#!/bin/sh\\necho aarch64' > uname; printf '#!/bin/sh\\nexit 125' > mitten; chmod +x uname mitten",
    );
    // The shell of busybox would run its own `uname`.
    kube_cluster("image", &["arm:test", "/bin/dash:/bin/sh", &user.path("uname").display().to_string()]);
    kube_cluster("image", &["old:test", "--glibc", &user.path("mitten").display().to_string()]);
    assert_has(&user.mitten("pool start -D mitten.kubernetes.image=arm:test").error(), "this node is aarch64");

    let pool = PoolOnKubernetes { pool: user.start(""), namespace };
    for (profile, cause) in [("musl", "needs a glibc"), ("arm", "this node is aarch64"), ("tiny", "ran out of memory")]
    {
        let id = pool.submit(json!({"command": "true", "profile": profile}));
        pool.await_why(&id, cause);
        pool.mitten(&format!("kill {id}")).ok();
    }
    let which = |profile| pool.mitten(&format!("run --profile {profile} -- which mitten")).ok();
    assert_eq!(["default", "old"].map(which), ["/usr/local/bin/mitten", "/mitten/bin/mitten"]);
}

#[test]
fn a_pool_that_was_applied_by_hand_runs_and_a_second_one_cannot_take_its_staging() {
    let (_turn, namespace) = (shared(), Namespace::new());
    let user = namespace.user("");
    namespace.apply(&user.mitten("pool start --dry-run").ok());
    until("the master takes jobs", || user.mitten("pool status").code == 0);
    assert_eq!(user.mitten("run -- echo hello").ok(), "hello");

    let other = Namespace::new();
    let refusal = user.mitten(&format!("pool start -D mitten.kubernetes.namespace={}", other.name)).error();
    assert_has(&refusal, &format!("is already running, as {}/", namespace.name));
    user.mitten("pool stop").ok();
    assert_eq!(namespace.objects(), [""; 0]);
}

#[test]
fn a_machine_that_reaches_only_the_api_server_gets_a_tunnel() {
    let (_turn, namespace) = (shared(), Namespace::new());
    let user = namespace.user("");
    // Its only route is to the address of the API server.
    let network = "ip netns add outside; ip link add outside type veth peer name eth0 netns outside
        ip link set outside master kube0 up; ip -n outside address add 10.77.0.200/32 dev eth0
        ip -n outside link set lo up; ip -n outside link set eth0 up; ip -n outside route add 10.77.0.1 dev eth0";
    succeed(Command::new("sh").args(["-ec", network]));
    let outside = |arguments: &str| user.mitten_under(&["nsenter", "--net=/run/netns/outside"], arguments);
    outside("pool start").ok();
    assert_eq!(outside("run -- seq 200000").ok().lines().count(), 200_000);
    let env: serde_json::Value = serde_json::from_str(&outside("--json pool env").ok()).unwrap();
    let url = text(&env["MITTEN_URL"]);
    assert!(url.starts_with("http://127.0.0.1:") && Http::new().send("GET", &url, &[], b"").is_err(), "{url}");
    let curl = || {
        let header = format!("Authorization: Bearer {}", text(&env["MITTEN_TOKEN"]));
        let words =
            ["--net=/run/netns/outside", "curl", "--silent", "--fail", "--header", &header, &format!("{url}/v1/pool")];
        Ran::from(Command::new("nsenter").args(words).output().unwrap())
    };
    assert_has(&curl().ok(), "kubernetes");

    let id = outside("submit -- true").ok();
    namespace.kubectl(&format!("delete pod {}", namespace.master()));
    outside(&format!("wait {id}")).ok();
    assert_has(&curl().ok(), "kubernetes");
    let tunnels = || {
        processes().filter(|pid| has_argument(*pid, "kubernetes-tunnel") && has_argument(*pid, &user.pool_name)).count()
    };
    assert_eq!(tunnels(), 1);
    outside("pool stop").ok();
    assert_eq!(namespace.objects(), [""; 0]);
    until("the tunnel ends", || tunnels() == 0);
}
