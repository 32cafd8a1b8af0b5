//! The ResourceManager's routes, where a pool differs from YARN or does more. `yarn::drop_in` compares the two.

use serde_json::{Value, json};

use crate::support::pool::Pool;
use crate::support::{Reply, assert_has, items, text};

const APPS: &str = "/ws/v1/cluster/apps";

fn new_id(pool: &Pool) -> String {
    text(&pool.send("POST", &format!("{APPS}/new-application"), "").json()["application-id"])
}

fn submit(pool: &Pool, id: &str, command: &str, more: Value) -> Reply {
    let mut body = json!({"application-id": id, "am-container-spec": {"commands": {"command": command}}});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    pool.send("POST", APPS, body.to_string())
}

fn ended(pool: &Pool, id: &str) -> Value {
    pool.ended(id);
    pool.get(&format!("{APPS}/{id}"))["app"].take()
}

#[test]
fn an_application_that_exits_with_0_succeeds_and_its_log_files_are_the_jobs_output() {
    let pool = Pool::start(None, "");
    let id = new_id(&pool);
    let command =
        r"(echo out; echo err >&2; echo gc > \$LOG_DIRS/gc.log) 1><LOG_DIR>/AppMaster.stdout 2><LOG_DIR>/stderr";
    let reply = submit(&pool, &id, command, json!({}));
    assert_eq!(
        (reply.status, reply.headers["location"].to_str().unwrap()),
        (202, &*format!("{}{APPS}/{id}", pool.url))
    );
    let app = ended(&pool, &id);
    assert_eq!((&app["state"], &app["finalStatus"]), (&json!("FINISHED"), &json!("SUCCEEDED")));
    assert_eq!(pool.mitten(&format!("logs {id}")).ok(), "out");
    assert_eq!(pool.mitten(&format!("logs --stream stderr {id}")).ok(), "err\n==> gc.log <==\ngc");
}

#[test]
fn a_killed_application_has_its_grace_and_a_retry_is_launched_in_the_same_way() {
    let pool = Pool::start(None, "");
    let id = new_id(&pool);
    let command = format!("trap 'echo bye; exit' TERM; echo a<CPS>b; {}", pool.gate("open"));
    submit(&pool, &id, &command, json!({}));
    assert_eq!(pool.first_line(&id), "a:b");
    assert_eq!(pool.send("PUT", &format!("{APPS}/{id}/state"), r#"{"state": "KILLED"}"#).status, 202);
    assert_eq!(ended(&pool, &id)["state"], "KILLED");
    assert_eq!(pool.mitten(&format!("logs {id}")).ok(), "a:b\nbye");
    pool.open("open");
    assert_eq!(pool.first_line(&pool.mitten(&format!("retry {id}")).ok()), "a:b");
}

#[test]
fn an_id_outlives_its_master_is_used_once_and_must_have_been_given_out() {
    let pool = Pool::start(None, "");
    let id = new_id(&pool);
    pool.kill_master();
    let pool = pool.user.start("");
    let native = pool.submit(json!({"command": "true"}));
    for word in ["one", "two"] {
        assert_eq!(submit(&pool, &id, &format!("echo {word}"), json!({})).status, 202);
    }
    assert_eq!(pool.first_line(&id), "one");
    let listed = items(&pool.get(APPS)["apps"]["app"]);
    assert_eq!(Vec::from_iter(listed.iter().map(|app| &app["applicationType"])), ["MITTEN", ""]);
    assert_eq!(pool.job(&text(&listed[0]["id"]))["id"], native);
    assert_has(
        &submit(&pool, "application_1_0001", "true", json!({})).body,
        "application-id: this pool's new-application has not",
    );
}

#[test]
fn what_is_wrong_is_named_in_hadoops_own_form() {
    let pool = Pool::start(None, "");
    let id = new_id(&pool);
    let message = |reply: Reply, status| {
        assert_eq!(reply.status, status, "{}", reply.body);
        text(&reply.json()["RemoteException"]["message"])
    };
    assert_has(
        &message(submit(&pool, &id, "true", json!({"unmanaged-AM": true})), 400),
        "unmanaged-AM: cannot be honoured",
    );
    assert_has(
        &message(submit(&pool, &id, "true", json!({"resource": {"memory": 513}})), 400),
        "resource.memory: 513 is more",
    );
    assert_has(&message(submit(&pool, &id, &"<ADD_OPENS>".repeat(1000), json!({})), 400), "128 KiB");
    assert_has(&message(pool.send("POST", APPS, "{"), 400), "not valid JSON");
    assert_has(&message(pool.send("DELETE", APPS, ""), 405), "does not take DELETE");
    assert_has(&message(pool.send("GET", "/ws/v1/cluster/reservation/list", ""), 404), "there is no route");
    let anonymous = pool.http.send("GET", &format!("{}{APPS}?user.name=root", pool.url), &[], b"").unwrap();
    assert_has(&message(anonymous, 401), "Authorization: Bearer");

    assert_eq!(submit(&pool, &id, "true", json!({"queue": "nowhere"})).status, 202);
    assert_has(&text(&ended(&pool, &id)["diagnostics"]), r#"there is no queue "nowhere""#);
    pool.kill_master();
    assert_eq!(pool.user.start("").job(&id)["state"], "failed");
}
