//! Submitting a pool's application, and what is said when that goes wrong.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::{alone, shared};
use crate::support::pool::{Pool, User};
use crate::support::{assert_has, items, processes_in, text, until};

#[test]
pub(super) fn a_pool_runs_job_after_job_in_one_container_and_gives_it_back() {
    let (cluster, _turn) = shared();
    let keys = "-D mitten.pool.max-workers=1 -D mitten.yarn.max-attempts=3 -D \
        mitten.yarn.attempt-failures-validity-interval=10m";
    let pool = User::new(Some(cluster)).start(&format!(
        "--queue etl --priority 5 --tags nightly,Two {keys} -D mitten.yarn.rolled-log-include-pattern=std.*"
    ));
    let id = pool.application_id();
    let application = cluster.application(&id);
    let tags =
        std::collections::BTreeSet::from_iter(text(&application["applicationTags"]).split(',').map(String::from));
    let facts = json!([
        application["state"],
        text(&application["queue"]).trim_start_matches("root."),
        application["priority"],
        tags
    ]);
    assert_eq!(facts, json!(["RUNNING", "etl", 5, ["nightly", "two"]]));

    let container = pool.mitten("run -- sh -c 'echo $CONTAINER_ID'").ok();
    let array = pool.mitten("run --tasks 1000 -- sh -c 'echo $MITTEN_WORKER_ID'").ok();
    assert_eq!(Vec::from_iter(array.lines()), vec![container.as_str(); 1000]);
    assert_eq!(pool.send("POST", "/v1/jobs?wait=60", r#"{"command":"date"}"#).json()["state"], "succeeded");
    assert_eq!(cluster.worker_containers(&id), [container]);

    pool.mitten("pool stop").ok();
    let application = cluster.application(&id);
    assert_eq!(json!([application["state"], application["finalStatus"]]), json!(["FINISHED", "SUCCEEDED"]));
    until("its processes are gone", || processes_in(&id).is_empty());
    assert_has(&pool.mitten("run -- true").error(), "is not running");
}

#[test]
pub(super) fn a_pool_is_found_from_another_machine_and_started_only_once() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "");
    let other = pool.elsewhere();
    assert_eq!(other.json("pool start")["application_id"], *pool.application_id());
    assert!(items(&other.json("pool list")["pools"]).iter().any(|listed| listed["url"] == *pool.url));
    assert_eq!(other.mitten("run -- echo found").ok(), "found");
}

#[test]
fn the_binary_is_staged_once_on_any_kind_of_storage() {
    let (cluster, _turn) = shared();
    let user = User::new(Some(cluster));
    let folders = [
        "hdfs:///own%20folder".into(),
        format!("webhdfs://{}:9870/web", cluster.master_host()),
        format!("file://{}", user.path("mount").display()),
    ];
    for folder in folders {
        user.configure(&format!("mitten.staging.dir={folder}"));
        assert_has(&user.mitten("pool start --timeout 3m").stderr, "uploading the binary");
        assert_eq!(user.mitten("run -- echo staged").ok(), "staged");
        user.mitten("pool stop").ok();
        let again = user.mitten("pool start --timeout 3m");
        assert!(!again.stderr.contains("RPC"), "REST is open here: {again:?}");
        assert!(again.code == 0 && !again.stderr.contains("uploading"), "{again:?}");
        assert_eq!(user.json("jobs")["jobs"][0]["state"], "succeeded");
        user.mitten("pool stop").ok();
    }
}

#[test]
fn no_secret_is_in_what_a_node_shows_or_a_task_inherits() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "");
    let seen = pool.mitten("run -- sh -c 'env; ls -A'").ok();
    assert_has(&seen, &format!("HADOOP_CONF_DIR={}/conf", cluster.folder.display()));
    assert!(!seen.contains("HADOOP_TOKEN_FILE_LOCATION") && !seen.contains("container_tokens"), "{seen}");

    // The worker's token file has the key, and holds no token for YARN.
    let folder = pool.mitten("run -- sh -c 'echo $LOCAL_DIRS/$CONTAINER_ID'").ok();
    let credentials =
        String::from_utf8_lossy(&std::fs::read(format!("{folder}/container_tokens")).unwrap()).into_owned();
    let key = &credentials.split_once(r#""key":""#).unwrap().1[..48];
    assert!(!credentials.contains("YARN_AM_RM_TOKEN") && !credentials.contains(&pool.token));
    let id = pool.application_id();
    let public = ["launch_container.sh", "stderr"].map(|file| cluster.container_logs(&id, file)).concat()
        + &cluster.application(&id).to_string()
        + &seen;
    assert_has(&public, "internal yarn-worker");
    assert!(!public.contains(&pool.token) && !public.contains(key));

    let file = format!(
        "http://{}:9870/webhdfs/v1/user/{}/.mitten/pools/{}/master.json",
        cluster.master_host(),
        text(&pool.get("/v1/pool")["user"]),
        pool.pool_name
    );
    let status = cluster.http.send("GET", &format!("{file}?op=GETFILESTATUS"), &[], b"").unwrap().json();
    assert_eq!(status["FileStatus"]["permission"], "600");
}

#[test]
fn a_clamped_priority_is_reported() {
    let (cluster, _turn) = shared();
    let user = User::new(Some(cluster));
    assert_has(&user.mitten("pool start --timeout 3m --priority 50").stderr, "clamped the priority from 50 to 10");
}

#[test]
pub(super) fn a_refusal_comes_with_yarns_reason() {
    let (cluster, _turn) = shared();
    let user = User::new(Some(cluster));
    assert_has(&user.mitten("pool start --queue nope").error(), "unknown queue: nope");
    assert_has(&user.mitten("pool start --tags a,b,c,d,e,f,g,h,i,j,k").error(), "Too many applicationTags");
    assert_has(
        &user.mitten("pool start -D mitten.worker.memory-mb=99999").error(),
        "the cluster's largest have 8192 MB",
    );
}

#[test]
fn a_master_that_dies_at_birth_is_quoted() {
    let (cluster, _turn) = shared();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let keys = format!(
        "-D mitten.master.bind=127.0.0.1 -D mitten.master.port={} -D mitten.yarn.max-attempts=1",
        taken.local_addr().unwrap().port()
    );
    let message = User::new(Some(cluster)).mitten(&format!("pool start --timeout 3m {keys}")).error();
    assert_has(&message, "is FAILED");
    assert_has(message.split_once("the master's stderr").expect(&message).1, "Address already in use");
}

#[test]
fn an_application_stuck_in_accepted_is_explained_and_withdrawn() {
    let (cluster, _turn) = alone();
    let first = User::new(Some(cluster)).start("--queue narrow");
    assert_eq!(cluster.application(&first.application_id())["priority"], 3);
    let second = User::new(Some(cluster));
    let message = second.mitten("pool start --queue narrow --timeout 5s").error();
    assert_has(&message, "was still ACCEPTED after 5s");
    assert_has(&message, "AM resource limit exceeded");
    let live = cluster.call("GET", "/apps?states=ACCEPTED", &Value::Null);
    assert!(!items(&live["apps"]["app"]).iter().any(|application| application["name"] == *second.pool_name));
}

#[test]
fn a_reader_can_follow_the_guide_to_a_first_pool() {
    let (cluster, _turn) = shared();
    let user = User::new(Some(cluster));
    crate::support::guides::follow("first-pool", &user, user.program("bash"), &[]);
}
