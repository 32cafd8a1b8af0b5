//! The HTTP API, on a local pool.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::pool::Pool;
use crate::support::{Reply, assert_has, items, text, until};

#[track_caller]
fn assert_problem(reply: &Reply, status: u16, part: &str) {
    assert_eq!(
        (reply.status, reply.headers["content-type"].to_str().unwrap()),
        (status, "application/problem+json"),
        "{}",
        reply.body
    );
    assert_eq!(reply.json()["status"], status);
    assert_has(&text(&reply.json()["detail"]), part);
}

fn log(pool: &Pool, id: &str, query: &str) -> String {
    pool.send("GET", &format!("/v1/jobs/{id}/logs?{query}"), "").body
}

#[test]
fn a_job_is_answered_when_it_ends_and_shows_no_secret() {
    let pool = Pool::start(None, "");
    let job = json!({"command": "echo $KEY", "env": {"KEY": "hunter2"}, "tags": [" a ", "", "a", "B"],
        "priority": 500, "name": "n"});
    let reply = pool.send("POST", "/v1/jobs?wait=60", job.to_string());
    let job = reply.json();
    let id = text(&job["id"]);
    assert_eq!((reply.status, reply.headers["location"].to_str().unwrap()), (201, &*format!("/v1/jobs/{id}")));
    let shown = ["state", "exit_code", "queue", "priority", "tags", "env", "memory_mb"].map(|field| job[field].clone());
    assert_eq!(json!(shown), json!(["succeeded", 0, "root.default", 100, ["a", "B"], ["KEY"], 256]));
    assert!(!reply.body.contains("hunter2"));
    assert!(
        humantime::parse_rfc3339(&text(&job["submitted_at"])).unwrap()
            <= humantime::parse_rfc3339(&text(&job["ended_at"])).unwrap()
    );
    assert_eq!(log(&pool, &id, ""), "hunter2\n");
}

#[test]
fn a_wait_that_runs_out_gives_the_job_as_it_is() {
    let pool = Pool::start(None, "");
    let job = pool.send("POST", "/v1/jobs?wait=0.05", json!({"command": pool.gate("go")}).to_string()).json();
    assert_eq!(job["exit_code"], Value::Null);
    pool.open("go");
    assert_eq!(pool.ended(&text(&job["id"]))["state"], "succeeded");
}

#[test]
fn only_the_health_check_needs_no_token() {
    let pool = Pool::start(None, "");
    let get = |path: &str, headers: &[(&str, &str)]| {
        pool.http.send("GET", &format!("{}{path}", pool.url), headers, b"").unwrap()
    };
    assert_eq!(get("/healthz", &[]).status, 200);
    for path in [
        "/v1/jobs",
        "/v1/jobs/j1/logs",
        "/v1/pool",
        "/v1/queues",
        "/v1/workers",
        "/internal/settings",
        "/internal/stop",
        "/nowhere",
    ] {
        assert_problem(&get(path, &[]), 401, "Authorization: Bearer");
        assert_problem(&get(path, &[("Authorization", "Bearer wrong")]), 401, "not this pool's");
    }
    assert_eq!(get("/v1/pool", &[]).headers["www-authenticate"], "Bearer");
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("anyone:{}", pool.token)));
    assert_eq!(get("/v1/pool", &[("Authorization", &basic)]).status, 200);
}

#[test]
fn a_bad_job_is_refused_with_the_field_named() {
    let pool = Pool::start(None, "");
    for (fields, expected) in [
        (json!({"command": null}), "command: invalid type: null, expected a string or a list of strings"),
        (json!({"command": " "}), "command: is empty"),
        (json!({"command": []}), "command: is empty"),
        (json!({"command": ["echo", null]}), "command[1]: invalid type"),
        (json!({"command": "a\0b"}), "command: holds a NUL"),
        (json!({"command": ["echo", "x".repeat(200_000)]}), "command: holds a string of 128 KiB"),
        (json!({"comand": "x"}), "unknown field `comand`"),
        (json!({"speculate": true}), "unknown field `speculate`"),
        (json!({"tasks": 0}), "tasks: a job has 1 to 1000000"),
        (json!({"tasks": -1}), "tasks: invalid type"),
        (json!({"tasks": 1_u64 << 40}), "tasks: invalid value"),
        (json!({"tasks": [{}, {"arg": []}]}), "tasks[1].arg: unknown field"),
        (json!({"tasks": [{"env": {"A=B": ""}}]}), "tasks[0].env:"),
        (json!({"tasks": vec![json!({}); 200_001]}), "tasks: a list has at most 200000"),
        (json!({"memory_mb": 513}), "memory_mb: 513 is more than the 512"),
        (json!({"vcores": 0}), "vcores: must be at least 1"),
        (json!({"timeout_s": -1}), "timeout_s:"),
        (json!({"timeout_s": 1e300}), "timeout_s:"),
        (json!({"retries": 101}), "retries:"),
        (json!({"max_parallel": 0}), "max_parallel:"),
        (json!({"priority": "high"}), "priority: invalid type"),
        (json!({"strict": true}), "strict: needs `hosts` or `racks`"),
        (json!({"queue": "etl"}), "queue: there is no queue \"etl\""),
        (json!({"profile": "gpu"}), "profile: there is no profile"),
    ] {
        let mut job = json!({"command": "true"});
        job.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        assert_problem(&pool.send("POST", "/v1/jobs", job.to_string()), 422, expected);
    }
    assert_problem(&pool.send("POST", "/v1/jobs", "{}"), 422, "command: is empty or missing");
    assert_problem(&pool.send("POST", "/v1/jobs", r#"["true"]"#), 422, "must be a JSON object");
    assert_problem(&pool.send("POST", "/v1/jobs", r#"{"command": "true"} x"#), 400, "line 1 column 21");
    assert_problem(&pool.send("POST", "/v1/jobs", b"{\"command\": \"\xff\"}"), 400, "not UTF-8");
    assert_problem(&pool.send("POST", "/v1/jobs", vec![b' '; (16 << 20) + 1]), 413, "16 MiB");
    assert_eq!(pool.get("/v1/jobs"), json!({"jobs": [], "next": null}));
}

#[test]
fn a_bad_request_is_a_problem_document_too() {
    let pool = Pool::start(None, "");
    let id = pool.submit(json!({"command": "true"}));
    pool.ended(&id);
    for (method, path, body, status, expected) in [
        ("GET", "/v1/jobs/nope", "", 404, "no job \"nope\""),
        ("DELETE", "/v1/jobs/j1", "", 404, "no job \"j1\""),
        ("GET", "/v1/nope", "", 404, "no route"),
        ("PUT", "/v1/jobs", "", 405, "does not take PUT"),
        ("GET", "/v1/jobs?state=done", "", 400, "state: unknown variant `done`"),
        ("GET", "/v1/jobs?colour=red", "", 400, "unknown field `colour`"),
        ("GET", "/v1/jobs/ID?wait=NaN", "", 400, "wait:"),
        ("POST", "/v1/jobs?wait=-1", r#"{"command": "true"}"#, 400, "wait:"),
        ("GET", "/v1/jobs/ID/logs?task=1", "", 404, "no task 1"),
        ("GET", "/v1/jobs/ID/logs?attempt=0", "", 404, "no attempt 0"),
        ("GET", "/v1/jobs/ID/logs?stage=map", "", 404, "no stage"),
        ("PATCH", "/v1/jobs/ID", "{}", 422, "`priority` or `queue`"),
        ("PATCH", "/v1/jobs/ID", r#"{"priority": 1}"#, 409, "has ended"),
    ] {
        assert_problem(&pool.send(method, &path.replace("ID", &id), body), status, expected);
    }
}

#[test]
fn lists_are_filtered_and_paged() {
    let pool = Pool::start(None, "");
    let ids = [("true", "odd"), ("false", "even"), ("true", "odd"), ("true", "even"), ("true", "odd")];
    let ids = ids.map(|(command, tag)| pool.submit(json!({"command": command, "tags": [tag], "tasks": 3})));
    ids.iter().for_each(|id| _ = pool.ended(id));
    let listed = |query: &str| {
        let page = pool.get(&format!("/v1/jobs?{query}"));
        let index = |job: &Value| ids.iter().position(|id| job["id"] == **id).unwrap();
        (Vec::from_iter(items(&page["jobs"]).iter().map(index)), page["next"].as_str().map(String::from))
    };
    let (first, cursor) = listed("tag=odd&limit=2");
    assert_eq!((first, listed(&format!("tag=odd&limit=2&cursor={}", cursor.unwrap()))), (vec![4, 2], (vec![0], None)));
    assert_eq!(listed("state=failed&queue=default").0, [1]);
    assert_eq!((listed("queue=root").0.len(), listed("queue=def").0.len(), listed("user=nobody").0.len()), (5, 0, 0));

    let page = pool.get(&format!("/v1/jobs/{}/tasks?limit=2", ids[0]));
    let rest = pool.get(&format!("/v1/jobs/{}/tasks?cursor={}", ids[0], text(&page["next"])));
    assert_eq!((items(&page["tasks"]).len(), &rest["tasks"][0]["index"], &rest["next"]), (2, &json!(2), &Value::Null));
}

#[test]
fn each_task_has_its_own_arguments_variables_and_logs() {
    let pool = Pool::start(None, "");
    let script = r#"echo "$1 $WHO try $MITTEN_ATTEMPT"; echo oops >&2; [ $MITTEN_ATTEMPT = 2 ]"#;
    let tasks = json!([{"args": ["a $b"]}, {"args": ["c"], "env": {"WHO": "own"}}]);
    let id = pool.submit(json!({"command": script, "tasks": tasks, "env": {"WHO": "all"}, "retries": 1}));
    let attempts = pool.attempts(&id);
    let summary = attempts
        .iter()
        .map(|attempt| json!([attempt["number"], attempt["state"], attempt["exit_code"], attempt["locality"]]));
    assert_eq!(Vec::from_iter(summary)[..2], [json!([1, "failed", 1, null]), json!([2, "succeeded", 0, null])]);
    let logs = ["", "task=1&attempt=1", "stream=stderr&stage=main", "offset=5", "offset=99"]
        .map(|query| log(&pool, &id, query));
    assert_eq!(logs, ["a $b all try 2\n", "c own try 1\n", "oops\n", "all try 2\n", ""]);
}

#[test]
fn a_failure_names_the_task_and_keeps_its_last_words() {
    let pool = Pool::start(None, "");
    let script = "case $MITTEN_TASK_INDEX in 0) sleep 600;; *) seq 5000 >&2; exit 7;; esac";
    let job = pool.ended(&pool.submit(json!({"command": script, "tasks": 9})));
    assert_eq!(
        json!([job["state"], job["exit_code"], job["failure"]["task"], job["failure"]["stage"]]),
        json!(["failed", 7, 1, "main"])
    );
    assert!(text(&job["failure"]["stderr_tail"]).ends_with("4999\n5000\n"));
    assert_eq!(
        job["progress"],
        json!({"total": 9, "pending": 0, "running": 0, "succeeded": 0, "failed": 1, "killed": 8})
    );
}

#[test]
fn an_idempotency_key_gives_the_same_job_again() {
    let pool = Pool::start(None, "");
    let (url, authorization) = (format!("{}/v1/jobs", pool.url), format!("Bearer {}", pool.token));
    let post = |body: &str| {
        pool.http
            .send("POST", &url, &[("Authorization", &authorization), ("Idempotency-Key", "k")], body.as_bytes())
            .unwrap()
    };
    assert_eq!(post(r#"{"command":"true"}"#).json()["id"], post(r#"{ "tasks": 1, "command": "true" }"#).json()["id"]);
    assert_problem(&post(r#"{"command":"false"}"#), 422, "a different job");
}

#[test]
fn ended_jobs_are_forgotten_after_the_retention() {
    let pool = Pool::start(None, "mitten.history.retention=1s");
    let id = text(&pool.send("POST", "/v1/jobs?wait=60", r#"{"command": "echo kept"}"#).json()["id"]);
    until("the job is forgotten", || pool.send("GET", &format!("/v1/jobs/{id}"), "").status == 404);
}

#[test]
fn a_flood_is_cut_off_and_a_stalled_reader_holds_nobody_up() {
    let pool = Pool::start(None, "");
    let flood = pool.submit(json!({"command": "head -c 270000000 /dev/zero"}));
    let mut stalled = TcpStream::connect(&pool.url["http://".len()..]).unwrap();
    write!(
        stalled,
        "GET /v1/jobs/{flood}/logs?follow=true HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n\r\n",
        pool.token
    )
    .unwrap();
    assert_eq!(pool.mitten("run -- echo beside").ok(), "beside");
    let job = pool.ended(&flood);
    assert_eq!((&job["state"], &job["output_truncated"]), (&json!("succeeded"), &json!(true)));
    assert_eq!(log(&pool, &flood, &format!("offset={}", (256 << 20) - 3)), "\0\0\0");
}

#[test]
fn noise_on_the_port_is_hung_up_on() {
    let pool = Pool::start(None, "");
    for noise in [&b"\0\xff\xff\xff"[..], b"\0\0\0\x03abc", b"\x16\x03\x01 not http\r\n\r\n"] {
        let mut stream = TcpStream::connect(&pool.url["http://".len()..]).unwrap();
        stream.write_all(noise).unwrap();
        let mut answer = String::new();
        drop(stream.read_to_string(&mut answer));
        assert!(answer.is_empty() || answer.starts_with("HTTP/1.1 400"), "{answer}");
    }
    assert_eq!(pool.mitten("run -- echo alive").ok(), "alive");
}

#[test]
fn a_refusal_leaves_its_connection_usable_or_says_that_it_closes() {
    use std::io::{BufRead, BufReader, Write};

    let pool = Pool::start(None, "");
    let replies_to = |length: usize, rest: &str| {
        let mut stream = std::net::TcpStream::connect(pool.url.trim_start_matches("http://")).unwrap();
        stream.set_nodelay(true).unwrap();
        write!(stream, "POST /v1/jobs HTTP/1.1\r\nHost: pool\r\nContent-Length: {length}\r\n\r\n").unwrap();
        // By the end of another request, the master has refused this one, whose body has yet to come.
        pool.get("/v1/pool");
        stream.write_all(rest.as_bytes()).unwrap();
        Vec::from_iter(BufReader::new(stream).lines().map_while(Result::ok)).join("\n")
    };
    let both = replies_to(2, "{}GET /healthz HTTP/1.1\r\nHost: pool\r\nConnection: close\r\n\r\n");
    let (refusal, _) = both.split_once("HTTP/1.1 200").unwrap_or((&both, ""));
    assert!(both.contains("HTTP/1.1 200") || refusal.contains("connection: close"), "{both}");
    assert_has(&replies_to(1 << 20, ""), "connection: close");
}
