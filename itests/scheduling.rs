//! Queues, backoff, locality, preemption and reloads as users meet them, on local pools.

use serde_json::{Value, json};

use crate::support::pool::{Pool, Ran, User};
use crate::support::{assert_has, items, text};

const TWO_QUEUES: &str = "~root.queues=a,b ~root.a.capacity=50 ~root.b.capacity=50";
const HOSTS: &str = "mitten.local.hosts=n1:/r1,n2:/r1,n3:/r2";

fn queue(pool: &Pool, path: &str) -> Value {
    items(&pool.json("queues")["queues"]).into_iter().find(|queue| queue["path"] == path).unwrap()
}

#[test]
fn each_kind_of_refusal_has_its_status() {
    let rules = "~root.acl_submit_applications=boss ~root.acl_administer_queue=boss \
        ~root.a.acl_submit_applications=* ~root.a.maximum-applications=1";
    let pool = Pool::start(None, &format!("{TWO_QUEUES} {rules}"));
    let post = |queue: &str| pool.send("POST", "/v1/jobs", json!({"command": "sleep 600", "queue": queue}).to_string());
    assert_eq!(["root", "b", "a"].map(|queue| post(queue).status), [422, 403, 201]);
    let full = post("a");
    assert_eq!((full.status, full.headers.contains_key("retry-after")), (429, true));
}

#[test]
fn why_names_the_limit_and_a_move_lifts_it() {
    let pool = Pool::start(None, &format!("{TWO_QUEUES} ~root.a.maximum-capacity=50"));
    let id = pool.mitten("submit --queue a --tasks 2 --priority 4 -- sleep 600").ok();
    pool.await_field(&id, "/waiting/reason", "queue_limit");
    assert_has(&pool.mitten(&format!("why {id}")).ok(), "root.a is at its maximum-capacity of 256 MB and 1 vcore");
    let moved = pool.json(&format!("move {id} b"));
    assert_eq!(json!([moved["queue"], moved["priority"], moved["progress"]["running"]]), json!(["root.b", 4, 2]));
    assert_eq!(pool.send("PATCH", &format!("/v1/jobs/{id}"), r#"{"queue": "a"}"#).status, 409);
    assert_eq!(queue(&pool, "root.b")["used"], json!({"memory_mb": 512, "vcores": 2}));
}

#[test]
fn backoff_shows_in_why_and_in_queues() {
    let pool = Pool::start(None, "~root.default.app-backoff.enabled=true ~app-backoff.interval-ms=1h");
    pool.mitten("run -- true").ok();
    let stuck = pool.mitten("submit --hosts nowhere --strict -- true").ok();
    assert_eq!(pool.json(&format!("why {stuck}"))["reason"], "locality");
    pool.mitten("run --tasks 2 --max-parallel 1 -- true").ok();
    let why = pool.mitten(&format!("why {stuck}")).ok();
    assert!(why.contains("in backoff") && why.contains("nowhere, which the cluster does not have"), "{why}");
    assert_eq!(queue(&pool, "root.default")["jobs_in_backoff"], json!([stuck]));
    assert_has(&pool.mitten("queues").ok(), &stuck);
}

#[test]
fn tasks_go_to_their_hosts_and_then_to_their_racks() {
    let pool = Pool::start(
        None,
        &format!("{HOSTS} mitten.pool.min-workers=3 mitten.pool.max-workers=3 mitten.scheduler.locality-wait=50ms"),
    );
    let sites =
        Vec::from_iter(pool.await_workers(3).iter().map(|worker| text(&worker["host"]) + &text(&worker["rack"])));
    assert_eq!(sites, ["n1/r1", "n2/r1", "n3/r2"]);
    assert_eq!(pool.mitten("run --hosts N3 -- sh -c 'echo $MITTEN_HOST'").ok(), "n3");
    let id = pool.submit(json!({"command": pool.gate("go"), "hosts": ["n1"], "tasks": 5}));
    assert_eq!(pool.await_field(&id, "/progress/running", 5)["locality"], json!({"host": 2, "rack": 2, "any": 1}));
    pool.open("go");
    let places = Vec::from_iter(
        pool.attempts(&id).iter().map(|attempt| text(&attempt["host"]) + " " + &text(&attempt["locality"])),
    );
    assert_eq!(places, ["n1 host", "n1 host", "n2 rack", "n2 rack", "n3 any"]);
}

#[test]
fn a_full_pool_swaps_its_worker_for_a_strict_task() {
    let pool = Pool::start(None, HOSTS);
    for host in ["n2", "n3", "n1"] {
        assert_eq!(pool.mitten(&format!("run --hosts {host} --strict -- sh -c 'echo $MITTEN_HOST'")).ok(), host);
        assert_eq!(pool.workers().len(), 1);
    }
}

#[test]
fn preemption_costs_its_victim_nothing() {
    let pool = Pool::start(
        None,
        &format!("{TWO_QUEUES} mitten.scheduler.preemption.enabled=true mitten.scheduler.preemption.wait=100ms"),
    );
    let hog = pool.submit(json!({"command": pool.gate("go"), "queue": "a", "tasks": 2}));
    pool.await_field(&hog, "/progress/running", 2);
    assert_eq!(pool.mitten("run --queue b -- echo mine").ok(), "mine");
    pool.open("go");
    assert_eq!(
        Vec::from_iter(pool.attempts(&hog).iter().map(|attempt| text(&attempt["state"]))),
        ["succeeded", "preempted", "succeeded"]
    );
}

#[test]
fn a_reload_applies_whole_or_not_at_all_and_disturbs_no_job() {
    let user = User::new(None);
    user.configure(&format!("{TWO_QUEUES} ~root.a.maximum-capacity=50"));
    let pool = user.start("-D mitten.pool.max-workers=1 -D yarn.cluster.max-application-priority=3");
    let id = pool.submit(json!({"command": pool.gate("go"), "queue": "a", "tasks": 2}));
    pool.await_field(&id, "/waiting/reason", "queue_limit");

    let before = pool.json("queues");
    for (bad, message) in [
        ("~root.queues=a,b ~root.a.capacity=60 ~root.b.capacity=50", "add up to 110%"),
        ("", "root.a has unfinished jobs"),
    ] {
        pool.configure(bad);
        assert_has(&pool.mitten("pool reload").error(), message);
        assert_eq!(pool.json("queues"), before);
    }

    pool.configure(
        "~root.queues=a,c ~root.a.capacity=3w ~root.c.capacity=1w ~app-backoff.enabled=true mitten.master.port=1",
    );
    let reload = Ran::from(pool.command("pool reload").env_remove("MITTEN_CONF_DIR").output().unwrap());
    assert_has(&reload.stderr, "apply when the pool next starts");
    reload.ok();
    assert_eq!(pool.job(&id)["progress"]["running"], 2);
    assert_eq!(
        json!([queue(&pool, "root.c")["absolute_capacity"], queue(&pool, "root.a")["backoff"]["enabled"]]),
        json!([25.0, true])
    );
    assert_eq!(pool.json("submit --queue c --priority 9 -- true")["priority"], 3);
    pool.open("go");
    assert_eq!(pool.attempts(&id).len(), 2);
}
