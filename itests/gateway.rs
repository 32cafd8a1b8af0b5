//! `mitten gateway`, for users who have only its address and a token.

use std::io::Read;

use serde_json::json;

use crate::support::gateway::Gateway;
use crate::support::pool::{Pool, Ran, User};
use crate::support::{Http, assert_has, items, text};

#[test]
fn a_run_and_a_plain_request_outlast_the_master_and_no_output_is_lost_or_repeated() {
    let pool = Pool::start(None, "");
    let [gateway, other] = [(); 2].map(|()| Gateway::start(&pool, ""));
    let token = pool.mitten("token create ann").ok();
    let (ann, authorization) = (gateway.user(&token), format!("Bearer {token}"));
    let ask = |method, path: &str, body: &str| {
        let headers = [("Authorization", &*authorization)];
        Http::new().send(method, &format!("{}{path}", other.url), &headers, body.as_bytes()).unwrap()
    };
    let script = format!("seq 30000; {}; seq 30001 60000; {}; exit 7", pool.gate("away"), pool.gate("back"));
    let mut run = ann.spawn(&format!("run -- sh -c '{script}'"));
    let (whole, mut start) = (pool.shell("seq 60000") + "\n", [0; 100]);
    run.stdout.as_mut().unwrap().read_exact(&mut start).unwrap();
    let id = text(&pool.get("/v1/jobs")["jobs"][0]["id"]);
    pool.await_journal(&id);

    std::thread::scope(|scope| {
        let ran = scope.spawn(|| Ran::of(run));
        let log = scope.spawn(|| ask("GET", &format!("/v1/jobs/{id}/logs?follow=true"), "").body);
        pool.kill_master();
        pool.open("away");
        let held = scope.spawn(|| ask("POST", "/v1/jobs?wait=100", r#"{"command": "true"}"#).json());
        assert_ne!(pool.json("pool start")["url"], pool.url);
        pool.open("back");
        let (ran, held) = (ran.join().unwrap(), held.join().unwrap());
        assert!(ran.code == 7 && ran.stdout == whole[start.len()..], "{} {}", ran.code, ran.stderr);
        assert!(log.join().unwrap() == whole);
        assert_eq!(json!([held["state"], held["user"]]), json!(["succeeded", "ann"]));
    });
    assert_eq!(items(&ann.json("jobs")["jobs"]).len(), 2);
}

#[test]
fn each_caller_has_only_their_own_rights_and_a_large_upload_passes_through() {
    let pool = Pool::start(None, "");
    let gateway = Gateway::start(&pool, "");
    let get = |path: &str| pool.http.send("GET", &format!("{}{path}", gateway.url), &[], b"").unwrap().status;
    assert_eq!(["/v1/pool", "/internal/tokens", "/", "/healthz"].map(get), [401, 401, 200, 200]);
    assert_has(&gateway.user("wrong").mitten("jobs").error(), "the token is not this pool's");
    let ann = gateway.user(&pool.mitten("token create ann").ok());
    assert_has(&ann.mitten("pool stop").error(), "admin");
    ann.shell("head -c 5000000 /dev/urandom > data");
    assert_eq!(ann.mitten("run --file data -- sha256sum data").ok(), ann.shell("sha256sum data"));
}

#[test]
fn it_waits_for_a_pool_that_has_yet_to_start_and_says_why_when_it_gives_up() {
    let owner = User::new(None);
    let gateway = Gateway::start(&owner, "-D mitten.worker.master-timeout=1s");
    let reply = Http::new().send("GET", &format!("{}/v1/pool", gateway.url), &[], b"").unwrap();
    assert!(reply.status == 503 && reply.body.contains("is not running"), "{}", reply.body);
    assert_has(&owner.mitten("gateway --listen 8700").error(), "--listen takes HOST:PORT");
    assert_has(&owner.mitten(&format!("gateway --listen {}", &gateway.url[7..])).error(), "cannot listen on");
    let pool = owner.start("");
    assert_eq!(gateway.user(&pool.token).mitten("run -- echo hello").ok(), "hello");
}

#[test]
fn with_a_pool_that_has_tls_it_has_a_certificate_that_stays() {
    let pool = Pool::start(None, "mitten.security.tls=true");
    let (gateway, token) = (Gateway::start(&pool, ""), pool.mitten("token create ann").ok());
    let certificate = pool.write("handed-out.pem", pool.shell("cat home/gateways/127.0.0.1.pem"));
    let plain = pool.http.send("GET", &(gateway.url.replace("https:", "http:") + "/v1/pool"), &[], b"").unwrap();
    assert_has(&plain.body, "this gateway takes only TLS");
    pool.kill_master();
    let pool = pool.user.start("");
    for gateway in [gateway, Gateway::start(&pool, "")] {
        let mut ann = gateway.user(&token);
        ann.set_variable("MITTEN_CERTIFICATE", &certificate);
        assert_eq!(ann.mitten("run -- echo hello").ok(), "hello");
        let curl = format!("curl -sS --noproxy '*' --cacert handed-out.pem {}/healthz", gateway.url);
        assert_eq!(pool.shell(&curl), "ok");
    }
}

#[test]
fn it_serves_an_admins_certificate_in_front_of_a_pool_that_has_none() {
    let pool = Pool::start(None, "");
    pool.shell(
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=gateway -keyout own.key -out own.pem \
           -addext subjectAltName=IP:127.0.0.1",
    );
    let gateway =
        Gateway::start(&pool, "-D mitten.security.tls.certificate=own.pem -D mitten.security.tls.key=own.key");
    let curl = format!("curl -sS --noproxy '*' --cacert own.pem -H 'Authorization: Bearer {}'", pool.token);
    assert_has(&pool.shell(&format!("{curl} {}/v1/pool", gateway.url)), r#""state":"running""#);
}
