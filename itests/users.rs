//! Users' tokens, and who may do what.

use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::pool::{Pool, Ran};
use crate::support::{Reply, assert_has, items, text};

const QUEUES: &str = "~root.queues=default,ann ~root.default.capacity=50 ~root.ann.capacity=50";

/// Of a user, by their token.
fn send(pool: &Pool, token: Option<&str>, method: &str, path: &str, body: &str) -> Reply {
    let (header, url) = (token.map(|token| format!("Bearer {token}")), format!("{}{path}", pool.url));
    let key = body.contains("keyed").then_some(("Idempotency-Key", "the same for all"));
    let headers = Vec::from_iter(header.iter().map(|header| ("Authorization", &**header)).chain(key));
    pool.http.send(method, &url, &headers, body.as_bytes()).unwrap()
}

fn submit(pool: &Pool, token: &str, job: Value) -> Reply {
    send(pool, Some(token), "POST", "/v1/jobs", &job.to_string())
}

fn token(pool: &Pool, arguments: &str) -> String {
    pool.mitten(&format!("token create {arguments}")).ok()
}

#[test]
fn a_tokens_groups_place_and_admit_its_jobs_and_those_of_their_tasks_across_a_crash() {
    let acls = "~root.acl_submit_applications=␣ ~root.acl_administer_queue=␣ ~root.ann.acl_submit_applications=␣etl
        ~root.default.acl_submit_applications=␣staff ~queue-mappings=g:etl:ann";
    let pool = Pool::start(None, &format!("{QUEUES} {acls}"));
    let [member, other] = ["ann --groups 'etl, staff'", "ann"].map(|flags| token(&pool, flags));
    assert_eq!(submit(&pool, &other, json!({"command": "true", "queue": "ann"})).status, 403);
    let script = format!("echo started; {}; {} run -- true", pool.gate("gate"), pool.binary.display());
    let id = text(&submit(&pool, &member, json!({"command": script})).json()["id"]);
    pool.first_line(&id);
    assert_eq!(pool.job(&id)["queue"], "root.ann");
    pool.kill_master();
    let pool = pool.user.start("");
    pool.mitten(&format!("move {id} default")).ok();
    pool.open("gate");
    assert_eq!(pool.ended(&id)["state"], "succeeded");
    assert_eq!(pool.json("token list")["tokens"][0]["groups"], json!(["etl", "staff"]));
    assert_has(&pool.mitten("token create ann --groups a:b").error(), "groups: must be");
    assert_has(&pool.mitten("token create ann --expires 0").error(), "expires: must be more than 0");
}

#[test]
fn a_token_that_is_revoked_or_expires_loses_its_open_streams() {
    let pool = Pool::start(None, "");
    let id = pool.submit(json!({"command": format!("echo started; {}", pool.gate("never")), "user": "ann"}));
    pool.first_line(&id);
    let follow = |token: &str| {
        let mut command = pool.command(&format!("logs -f {id}"));
        command.env("MITTEN_URL", &pool.url).env("MITTEN_TOKEN", token);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let created = pool.json("token create ann");
    let mut revoked = follow(&text(&created["token"]));
    revoked.stdout.as_mut().unwrap().read_exact(&mut [0; 8]).unwrap();
    let expiring = follow(&token(&pool, "ann --expires 2s"));
    pool.mitten(&format!("token revoke {}", text(&created["id"]))).ok();
    for (process, cause) in [(revoked, "was revoked"), (expiring, "the token expired at 20")] {
        let ran = Ran::from(process.wait_with_output().unwrap());
        assert!(ran.code == 125 && ran.stderr.contains(cause), "{ran:?}");
    }
    assert_eq!(pool.job(&id)["state"], "running");
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Debug)]
enum Rank {
    Nobody,
    Other,
    /// Of the job, or an admin of its queue.
    Owner,
    Admin,
    /// Only a task's own token will do, and not even an admin's.
    Task,
}

/// Each with the least rank that it takes. `stop` comes last, since it does.
const ROUTES: [(Rank, &str, &str); 60] = [
    (Rank::Nobody, "GET /healthz", ""),
    (Rank::Nobody, "GET /openapi.json", ""),
    (Rank::Nobody, "GET /", ""),
    (Rank::Nobody, "GET /cluster", ""),
    (Rank::Other, "GET /metrics", ""),
    (Rank::Other, "GET /v1/pool", ""),
    (Rank::Other, "GET /v1/queues", ""),
    (Rank::Other, "GET /v1/workers", ""),
    (Rank::Other, "GET /v1/timeline", ""),
    (Rank::Other, "GET /v1/usage", ""),
    (Rank::Other, "PUT /v1/files/{sha256}", ""),
    (Rank::Other, "HEAD /v1/files/{sha256}", ""),
    (Rank::Other, "POST /v1/jobs", r#"{"command": "true"}"#),
    (Rank::Other, "GET /v1/jobs", ""),
    (Rank::Other, "GET /v1/jobs/{id}", ""),
    (Rank::Other, "GET /v1/jobs/{id}/tasks", ""),
    (Rank::Other, "GET /v1/jobs/{id}/status", ""),
    (Rank::Task, "PUT /v1/task/status", "{}"),
    (Rank::Task, "PUT /v1/task/rooms", "{}"),
    (Rank::Task, "POST /v1/task/rooms/news", "{}"),
    (Rank::Task, "POST /v1/task/rooms/start", "{}"),
    (Rank::Other, "GET /ws/v1/cluster", ""),
    (Rank::Other, "GET /ws/v1/cluster/info", ""),
    (Rank::Other, "GET /ws/v1/cluster/metrics", ""),
    (Rank::Other, "GET /ws/v1/cluster/scheduler", ""),
    (Rank::Other, "GET /ws/v1/cluster/nodes", ""),
    (Rank::Other, "GET /ws/v1/cluster/nodes/n1:0", ""),
    (Rank::Other, "GET /ws/v1/cluster/apps", ""),
    (Rank::Other, "POST /ws/v1/cluster/apps/new-application", ""),
    (
        Rank::Other,
        "POST /ws/v1/cluster/apps",
        r#"{"application-id": "{id}", "am-container-spec": {"commands": {"command": "x"}}}"#,
    ),
    (Rank::Other, "GET /ws/v1/cluster/apps/{id}", ""),
    (Rank::Other, "GET /ws/v1/cluster/apps/{id}/appattempts", ""),
    (Rank::Other, "GET /ws/v1/cluster/apps/{id}/state", ""),
    (Rank::Other, "GET /ws/v1/cluster/apps/{id}/priority", ""),
    (Rank::Other, "GET /ws/v1/cluster/apps/{id}/queue", ""),
    (Rank::Owner, "GET /v1/jobs/{id}/logs", ""),
    (Rank::Owner, "POST /v1/jobs/{id}/messages", ""),
    (Rank::Owner, "PATCH /v1/jobs/{id}", r#"{"priority": 1}"#),
    (Rank::Owner, "PUT /ws/v1/cluster/apps/{id}/priority?user.name=ann", r#"{"priority": 2}"#),
    (Rank::Owner, "PUT /ws/v1/cluster/apps/{id}/queue?user.name=ann", r#"{"queue": "ann"}"#),
    (Rank::Owner, "PUT /ws/v1/cluster/apps/{id}/state?user.name=ann", r#"{"state": "KILLED"}"#),
    (Rank::Owner, "DELETE /v1/jobs/{id}", ""),
    (Rank::Owner, "PUT /v1/jobs/{id}/lease", r#"{"tasks": 1}"#),
    (Rank::Owner, "DELETE /v1/jobs/{id}/lease", ""),
    (Rank::Owner, "GET /internal/jobs/{id}/output", ""),
    (Rank::Owner, "GET /internal/jobs/{id}/log-page?stream=stdout", ""),
    (Rank::Owner, "POST /internal/jobs/{id}/retry", ""),
    (Rank::Owner, "POST /internal/jobs/{id}/amended-retry", r#"{"retries": 1}"#),
    (Rank::Admin, "GET /internal/settings", ""),
    (Rank::Admin, "GET /internal/tokens", ""),
    (Rank::Admin, "POST /internal/tokens", r#"{"user": "dan", "admin": true}"#),
    (Rank::Admin, "POST /internal/tokens/revoke", r#"{"id": "{spare}"}"#),
    (Rank::Admin, "POST /internal/delegation", r#"{"tokens": []}"#),
    (Rank::Admin, "POST /internal/keep", ""),
    (Rank::Admin, "POST /internal/resume", ""),
    (Rank::Admin, "POST /internal/drain", r#"{"name": "n1", "undo": false}"#),
    (Rank::Admin, "GET /internal/upgrade", ""),
    (Rank::Admin, "PUT /internal/upgrade", "no program"),
    (Rank::Admin, "PUT /internal/settings", r#"{"conf": {"properties": {}}, "sources": {"overrides": []}}"#),
    (Rank::Admin, "POST /internal/stop?now=true", ""),
];

#[test]
fn every_route_is_tried_as_nobody_as_another_user_as_the_owner_and_as_an_admin() {
    let pool = Pool::start(None, &format!("{QUEUES} ~root.ann.acl_administer_queue=carl mitten.local.hosts=n1"));
    let [ann, bob, carl, admin] = ["ann", "bob", "carl", "eve --admin"].map(|user| token(&pool, user));
    let spare = text(&pool.json("token create spare")["id"]);
    let job = json!({"command": "echo up; sleep 600", "queue": "ann", "lease_s": 600});
    pool.first_line(&text(&submit(&pool, &ann, job).json()["id"]));
    let id = text(&pool.get("/ws/v1/cluster/apps")["apps"]["app"][0]["id"]);
    for (path, methods) in pool.get("/openapi.json")["paths"].as_object().unwrap() {
        for route in methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())) {
            assert!(ROUTES.iter().any(|(_, listed, _)| *listed == route), "{route} is not in the table");
        }
    }

    let empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    let fill = |text: &str| text.replace("{id}", &id).replace("{sha256}", empty).replace("{spare}", &spare);
    let users = [(Rank::Other, &bob), (Rank::Owner, &ann), (Rank::Owner, &carl), (Rank::Admin, &admin)];
    for (least, route, body) in ROUTES {
        let (method, path) = route.split_once(' ').unwrap();
        for (rank, token) in [(Rank::Nobody, None)].into_iter().chain(users.map(|(rank, it)| (rank, Some(&**it)))) {
            let reply = send(&pool, token, method, &fill(path), &fill(body));
            let expected = match rank {
                Rank::Nobody if rank < least => 401..402,
                _ if rank < least => 403..404,
                // Not even an admin has another user's messages.
                _ if route.ends_with("/messages") && token != Some(&*ann) => 403..404,
                _ if route.ends_with("/messages") => 204..205,
                // It gets as far as being judged.
                _ if route.starts_with("PUT /internal/") => 409..410,
                _ => 200..203,
            };
            assert!(expected.contains(&reply.status), "{route} as {rank:?}: {} {}", reply.status, reply.body);
        }
    }
}

#[test]
fn a_jobs_user_comes_from_its_token_so_mappings_and_acls_bite() {
    let acls = "~queue-mappings=u:%user:%user ~root.acl_submit_applications=, ~root.acl_administer_queue=, \
        ~root.default.acl_submit_applications=* ~root.ann.acl_submit_applications=ann";
    let pool = Pool::start(None, &format!("{QUEUES} {acls}"));
    let [ann, bob] = ["ann", "bob"].map(|user| token(&pool, user));
    let jobs = [&ann, &bob].map(|token| submit(&pool, token, json!({"command": "true", "name": "keyed"})).json());
    assert_eq!(
        json!(jobs.map(|job| json!([job["user"], job["queue"]]))),
        json!([["ann", "root.ann"], ["bob", "root.default"]])
    );
    assert_has(
        &submit(&pool, &bob, json!({"command": "true", "queue": "ann"})).body,
        "bob is not in acl_submit_applications",
    );

    let apps = "/ws/v1/cluster/apps";
    let id = send(&pool, Some(&bob), "POST", &format!("{apps}/new-application"), "").json()["application-id"].take();
    let context = json!({"application-id": id, "am-container-spec": {"commands": {"command": "true"}}});
    send(&pool, Some(&bob), "POST", &format!("{apps}?user.name=ann"), &context.to_string());
    assert_eq!(pool.job(&text(&id))["user"], "bob");
}

#[test]
fn one_user_is_held_to_their_limit_while_another_runs() {
    let pool = Pool::start(None, "~root.default.user-limit-factor=0.5");
    let [ann, bob] = ["ann", "bob"].map(|user| token(&pool, user));
    let greedy = text(&submit(&pool, &ann, json!({"command": pool.gate("never"), "tasks": 2})).json()["id"]);
    pool.await_field(&greedy, "/waiting/reason", "user_limit");
    assert_eq!(pool.ended(&text(&submit(&pool, &bob, json!({"command": "true"})).json()["id"]))["state"], "succeeded");
}

#[test]
fn what_a_job_has_printed_reaches_no_other_user_by_any_view() {
    let pool = Pool::start(None, "");
    let [ann, bob] = ["ann", "bob"].map(|user| token(&pool, user));
    let job = json!({"command": "echo $WORD >&2; false", "env": {"WORD": "private"}});
    let id = text(&pool.ended(&text(&submit(&pool, &ann, job).json()["id"]))["id"]);
    for path in ["/v1/jobs".into(), format!("/v1/jobs/{id}"), "/ws/v1/cluster/apps".into()] {
        let sees = [&ann, &bob].map(|token| send(&pool, Some(token), "GET", &path, "").body.contains("private"));
        assert_eq!(sees, [true, false], "{path}");
    }
    let mut logs = pool.command(&format!("logs {id}"));
    let refused = Ran::from(logs.env("MITTEN_URL", &pool.url).env("MITTEN_TOKEN", &bob).output().unwrap()).error();
    assert_has(&refused, &format!("job {id} is ann's, and bob is not in acl_administer_queue of root.default"));
}

#[test]
fn tokens_are_stored_hashed_and_outlive_a_crash_and_a_stop_until_they_are_revoked() {
    let pool = Pool::start(None, "");
    let [ann, bob] = ["ann", "bob"].map(|user| token(&pool, user));
    assert_has(&pool.mitten("token create 'a b'").error(), "user: must be 1 to 256 bytes, with no space");
    let listed = items(&pool.json("token list")["tokens"]);
    assert_eq!(Vec::from_iter(listed.iter().map(|token| &token["user"])), ["ann", "bob"]);
    assert_has(&pool.mitten(&format!("token revoke {ann}")).error(), "no token has that id");
    pool.mitten(&format!("token revoke {}", text(&listed[1]["id"]))).ok();
    let owner = &pool.get("/v1/pool")["user"];
    pool.master_log_with(&format!(r#""user":{owner},"method":"POST","path":"/internal/tokens/revoke""#));

    pool.kill_master();
    let pool = pool.user.start("");
    pool.mitten("pool stop").ok();
    let pool = pool.user.start("");
    assert_eq!([&ann, &bob].map(|token| send(&pool, Some(token), "GET", "/v1/pool", "").status), [200, 401]);
    assert_eq!(pool.shell(&format!("grep -rl -e {ann} -e {bob} home || true")), "");
}
