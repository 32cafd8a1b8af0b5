//! Jobs whose tasks run until they are stopped.

use serde_json::{Value, json};

use crate::support::pool::Pool;
use crate::support::{assert_has, is_alive, text};

const FOR_EVER: &str = "echo $$; exec sleep 1000";

#[track_caller]
fn renew(pool: &Pool, id: &str, renewal: Value) -> Value {
    let reply = pool.send("PUT", &format!("/v1/jobs/{id}/lease"), renewal.to_string());
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply.json()
}

#[test]
fn its_holder_adds_and_stops_tasks_and_ends_it_as_a_success_under_the_next_master() {
    let pool = Pool::start(None, "");
    let id = pool.submit(json!({"command": FOR_EVER, "tasks": 0, "lease_s": 600}));
    assert_eq!(renew(&pool, &id, json!({"tasks": 3}))["progress"]["total"], 3);
    pool.await_field(&id, "/progress/running", 2);
    let first = pool.first_line(&id).parse().unwrap();

    renew(&pool, &id, json!({"tasks": 1, "stop": [{"task": 0, "attempt": 1}, {"task": 1, "attempt": 7}]}));
    let job = pool.await_field(&id, "/progress/running", 1);
    assert_eq!((&job["progress"]["total"], &job["waiting"], is_alive(first)), (&json!(1), &Value::Null, false));
    renew(&pool, &id, json!({"tasks": 1}));
    let log = Vec::from_iter(pool.master_log_with(r#""attempt":1"#).lines().flat_map(serde_json::from_str::<Value>));
    let changes = log.iter().filter(|line| text(&line["message"]).contains("lease") && line["user"] == job["user"]);
    assert_eq!(
        Vec::from_iter(changes.map(|line| json!([line["tasks"], line["task"], line["attempt"]]))),
        [json!([3, null, null]), json!([1, null, null]), json!([null, 0, 1])]
    );
    pool.await_journal(&id);
    pool.kill_master();
    let pool = pool.user.start("");
    assert_eq!(pool.await_field(&id, "/progress/running", 1)["progress"]["total"], 1);
    renew(&pool, &id, json!({"tasks": 2}));
    pool.await_field(&id, "/progress/running", 2);

    let job = pool.send("DELETE", &format!("/v1/jobs/{id}/lease?wait=60"), "").json();
    assert_eq!((&job["state"], &job["progress"]["succeeded"]), (&json!("succeeded"), &json!(2)), "{job}");
    assert_eq!(renew(&pool, &id, json!({"tasks": 2}))["state"], "succeeded");
}

#[test]
fn its_holder_gives_it_a_status_and_fails_it_for_good() {
    let pool = Pool::start(None, "");
    let ids = [0, 1].map(|tasks| pool.submit(json!({"command": FOR_EVER, "tasks": tasks, "lease_s": 600})));
    let status = json!({"tasks": 1, "status": {"url": "http://n1:4040/"}});
    assert_eq!(renew(&pool, &ids[1], status)["status"]["url"], "http://n1:4040/");
    let task = pool.first_line(&ids[1]).parse().unwrap();
    let no_failure = json!({"tasks": 0, "failure": {"reason": "", "exit_code": 0}}).to_string();
    assert_has(&pool.send("PUT", &format!("/v1/jobs/{}/lease", ids[0]), no_failure).body, "from 1 to 255");
    for id in &ids {
        renew(&pool, id, json!({"tasks": 0, "failure": {"reason": "lost heart", "exit_code": 3, "stderr_tail": "oh"}}));
    }
    pool.kill_master();
    let pool = pool.user.start("");
    for id in &ids {
        pool.send("DELETE", &format!("/v1/jobs/{id}/lease"), "");
        let job = pool.ended(id);
        let found = json!([job["state"], job["exit_code"], job["failure"]["reason"], job["failure"]["stderr_tail"]]);
        assert_eq!(found, json!(["failed", 3, "lost heart", "oh"]));
    }
    assert!(!is_alive(task));
}

#[test]
fn it_ends_when_nobody_renews_it_or_its_tasks_keep_ending() {
    let pool = Pool::start(None, "");
    let job = pool.ended(&pool.submit(json!({"command": FOR_EVER, "lease_s": 1})));
    assert_eq!(
        (&job["state"], &job["failure"]["reason"]),
        (&json!("killed"), &json!("its lease was not renewed in time"))
    );
    let id = pool.submit(json!({"command": "true", "lease_s": 600, "retries": 2}));
    assert_eq!((pool.attempts(&id).len(), pool.job(&id)["exit_code"].take()), (3, json!(125)));
    assert_has(&text(&pool.job(&id)["failure"]["reason"]), "was to run until stopped");
}

#[test]
fn what_cannot_be_leased_or_kept_warm_is_refused_by_name() {
    let pool = Pool::start(None, "");
    for (job, problem) in [
        (json!({"command": "x", "lease_s": 0}), "lease_s: must be from"),
        (json!({"command": "x", "lease_s": 9, "tasks": 10_001}), "at most 10000"),
        (json!({"command": "x", "lease_s": 9, "max_parallel": 1}), "does not go with `max_parallel`"),
        (json!({"stages": [{"name": "a", "command": "x", "lease_s": 9}]}), "is for a job"),
        (json!({"command": "x", "keep_warm": {}, "tasks": [{}]}), "does not go with a list"),
        (json!({"command": "x", "keep_warm": {"for_s": -1}}), "keep_warm.for_s"),
    ] {
        assert_has(&pool.send("POST", "/v1/jobs", job.to_string()).body, problem);
    }
    let plain = pool.submit(json!({"command": "true"}));
    let reply = pool.send("PUT", &format!("/v1/jobs/{plain}/lease"), r#"{"tasks": 1}"#);
    assert_eq!((reply.status, reply.body.contains("has no lease")), (409, true));
}
