//! That no one client or job can stall or exhaust a master. On local pools.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::pool::{Pool, User};
use crate::support::{Http, assert_has, eventually, items, status_of, until};

fn pool_with_open_files(limits: &str) -> Pool {
    let user = User::new(None);
    user.mitten_under(&["prlimit", &format!("--nofile={limits}")], "pool start").ok();
    user.into_pool()
}

/// Sends the head of a request, and reads nothing.
fn begin(pool: &Pool, request: &str, headers: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&pool.url["http://".len()..]).unwrap();
    write!(stream, "{request} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n{headers}\r\n", pool.token).unwrap();
    stream
}

fn resident_mib(pool: &Pool) -> u32 {
    status_of(pool.master(), "VmHWM").unwrap() / 1024
}

#[test]
fn peers_that_keep_the_master_waiting_hold_nobody_up() {
    let pool = pool_with_open_files("128");
    let talker = pool.submit(json!({"command": "head -c 20000000 /dev/zero"}));
    pool.ended(&talker);
    pool.write("in", "read");
    let kinds: [&dyn Fn() -> TcpStream; 5] = [
        &|| TcpStream::connect(&pool.url["http://".len()..]).unwrap(),
        &|| begin(&pool, "GET /healthz", ""),
        &|| begin(&pool, "POST /v1/jobs", "Content-Length: 100\r\n"),
        &|| begin(&pool, &format!("PUT /v1/files/{}", "0".repeat(64)), "Content-Length: 100\r\n"),
        &|| begin(&pool, &format!("GET /v1/jobs/{talker}/logs"), ""),
    ];
    for open in kinds {
        let _peers = Vec::from_iter(std::iter::repeat_with(open).take(140));
        let job = json!({"command": "cat", "input": pool.path("in")}).to_string();
        let authorization = format!("Bearer {}", pool.token);
        let send = || {
            Http::new().send(
                "POST",
                &format!("{}/v1/jobs?wait=180", pool.url),
                &[("Authorization", &authorization)],
                job.as_bytes(),
            )
        };
        // Readers count as being served until their sockets are full.
        let reply = eventually("a job is taken", || send().ok().filter(|reply| reply.status != 429));
        assert_eq!(reply.json()["state"], "succeeded", "{}", reply.body);
        assert_eq!(pool.mitten("run --file in -- cat in").ok(), "read");
    }
}

#[test]
fn requests_past_the_limit_are_refused_but_a_kill_is_not() {
    let pool = pool_with_open_files("128");
    let id = pool.submit(json!({"command": "sleep 600"}));
    let health = || Http::new().send("GET", &format!("{}/healthz", pool.url), &[], b"").unwrap();
    let mut waiting =
        Vec::from_iter((0..64).map(|_| begin(&pool, &format!("GET /v1/jobs/{id}?wait=600"), "Connection: close\r\n")));
    let refusal = eventually("the master is full", || Some(health()).filter(|reply| reply.status == 429));
    assert_has(&refusal.body, "limit of 64 connections");
    assert_eq!(pool.send("DELETE", &format!("/v1/jobs/{id}"), "").status, 200);
    let mut answer = String::new();
    waiting[0].read_to_string(&mut answer).unwrap();
    assert_has(&answer, r#""state":"killed""#);
    until("there is room again", || health().status == 200);
}

#[test]
fn stalled_requests_and_replies_take_a_bounded_amount_of_memory() {
    let pool = Pool::start(None, "");
    let large = json!({"command": vec!["x".repeat(100_000); 150], "hosts": ["nowhere"], "strict": true});
    let id = pool.submit(large.clone());
    let readers = Vec::from_iter((0..40).map(|_| begin(&pool, &format!("GET /v1/jobs/{id}"), "")));
    for reader in &readers {
        drop(reader.peek(&mut [0]));
    }
    let send_most = |_| {
        let mut stream = begin(&pool, "POST /v1/jobs", "Content-Length: 16000000\r\n");
        drop(stream.write_all(&vec![b' '; 15_000_000]));
        stream
    };
    let _writers = Vec::from_iter((0..40).map(send_most));
    assert_eq!(pool.mitten("run -- echo beside").ok(), "beside");
    let authorization = format!("Bearer {}", pool.token);
    let send = || {
        Http::new().send(
            "POST",
            &format!("{}/v1/jobs", pool.url),
            &[("Authorization", &authorization)],
            large.to_string().as_bytes(),
        )
    };
    until("a large job is taken", || send().is_ok_and(|reply| reply.status == 201));
    // The peers would have 1,200 MB between them.
    assert!(resident_mib(&pool) < 600, "{} MiB", resident_mib(&pool));
}

#[test]
fn unfinished_jobs_cannot_fill_the_masters_memory() {
    let pool = Pool::start(None, "");
    let job = json!({"command": vec!["x".repeat(100_000); 160], "hosts": ["nowhere"], "strict": true}).to_string();
    let replies =
        Vec::from_iter((0..17).map(|_| pool.send("POST", "/v1/jobs", &job)).map(|reply| (reply.status, reply.headers)));
    assert_eq!([replies[15].0, replies[16].0], [201, 429]);
    let page = pool.get("/v1/jobs?limit=1000");
    assert!(items(&page["jobs"]).len() == 1 && page["next"].is_string());
    pool.send("DELETE", replies[0].1["location"].to_str().unwrap(), "");
    assert_eq!(pool.send("POST", "/v1/jobs", &job).status, 201);
}

#[test]
fn a_job_is_admitted_with_the_attempts_that_it_is_sure_to_make() {
    let pool = Pool::start(None, "");
    pool.submit(json!({"command": "sleep 600", "vcores": 2}));
    let submit = |tasks: u32| pool.send("POST", "/v1/jobs", json!({"command": "true", "tasks": tasks}).to_string());
    assert!((0..5000).all(|_| submit(200).status == 201));
    assert_eq!([submit(1_000_000).status, submit(1_000_000).status], [201, 201]);
    assert_has(&submit(1_000_000).body, "the job needs 62 MiB for its records");
}

#[test]
fn a_master_with_less_memory_keeps_the_jobs_that_it_inherits_and_takes_no_more() {
    let pool = Pool::start(None, "");
    let large = json!({"command": "true", "tasks": 1_000_000, "hosts": ["nowhere"], "strict": true});
    let jobs = [(); 2].map(|()| pool.submit(large.clone()));
    pool.kill_master();
    let pool = pool.user.start("-D mitten.master.memory-mb=256");
    assert_has(&pool.send("POST", "/v1/jobs", large.to_string()).body, "of their limit of 62 MiB");
    assert_eq!(jobs.map(|id| pool.job(&id)["state"].take()), ["pending"; 2]);
}

#[test]
fn a_glob_that_would_cost_too_much_is_refused_with_its_limit() {
    let pool = Pool::start(None, "");
    let job = json!({"command": "cat", "input": format!("{}/{}", pool.folder.path().display(), "{a,b}".repeat(40))});
    let reply = pool.send("POST", "/v1/jobs", job.to_string());
    assert_eq!(reply.status, 422);
    assert_has(&reply.body, "too many alternatives: the limit is 1,000");
}

#[test]
fn the_master_raises_its_limit_on_open_files_and_tasks_get_the_original() {
    let pool = pool_with_open_files("200:900");
    assert_eq!(pool.shell(&format!("prlimit --pid {} --nofile --noheadings -o SOFT | xargs", pool.master())), "900");
    pool.write("in", "");
    for flags in ["", "--input in"] {
        assert_eq!(pool.mitten(&format!("run {flags} -- sh -c 'ulimit -n'")).ok(), "200");
    }
}

#[test]
fn a_log_that_nobody_reads_holds_nobody_up() {
    let user = User::new(None);
    let mut master = user
        .command("serve --provider local")
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    until("the pool runs", || user.mitten("pool env").code == 0);
    let pool = user.into_pool();
    // Each is logged, and a pipe holds 64 KiB.
    assert!((0..1000).all(|_| pool.send("DELETE", &format!("/{}", "x".repeat(200)), "").status == 404));
    assert_eq!(pool.mitten("run -- echo alive").ok(), "alive");
    pool.mitten("pool stop").ok();
    assert!(master.wait().unwrap().success());
}
