//! A pool's own TLS, with curl as the client that verifies it.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::pool::{Pool, Ran, User};
use crate::support::{assert_has, text};

const CURL: &str =
    r#"curl -sS --noproxy '*' -H "Authorization: Bearer $MITTEN_TOKEN" $MITTEN_URL/v1/pool 2>&1 || true"#;

#[test]
fn pool_env_gives_curl_and_mitten_the_certificate_and_no_other_will_do() {
    let [pool, other] = [(); 2].map(|()| Pool::start(None, "mitten.security.tls=true"));
    let [exports, others] = [&pool, &other].map(|pool| pool.mitten("pool env").ok());
    assert!(pool.url.starts_with("https://"));
    assert_has(&pool.shell(&format!("{exports}\n{CURL}")), &format!(r#""name":"{}""#, pool.pool_name));
    assert_has(&pool.shell(&format!("{exports}\nunset CURL_CA_BUNDLE\n{CURL}")), "certificate");
    let mitten = format!("{} run -- echo hello 2>&1 || true", env!("CARGO_BIN_EXE_mitten"));
    assert_eq!(pool.shell(&format!("{exports}\n{mitten}")), "hello");
    let misled = pool.shell(&format!("{others}\nMITTEN_URL={}\n{mitten}", pool.url));
    assert_has(&misled, "its certificate is not the one that the pool published");

    // curl goes on trusting what it did, however often the variables are set.
    pool.write("before.pem", "what was trusted before\n");
    let bundle = pool.path(&format!("home/certificates/{}.pem", pool.pool_name));
    for earlier in [pool.path("before.pem"), bundle.clone()] {
        Ran::from(pool.command("pool env").env("CURL_CA_BUNDLE", earlier).output().unwrap()).ok();
    }
    let bundle = std::fs::read_to_string(bundle).unwrap();
    assert_eq!((bundle.matches("BEGIN").count(), bundle.ends_with("trusted before\n")), (1, true));
}

#[test]
fn in_the_clear_there_is_only_a_signpost() {
    let pool = Pool::start(None, "mitten.security.tls=true");
    let get = |path: &str| {
        let (url, authorization) = (pool.url.replace("https:", "http:") + path, format!("Bearer {}", pool.token));
        pool.http.send("GET", &url, &[("Authorization", &authorization)], b"").unwrap()
    };
    assert_has(&get("/cluster").body, &pool.url);
    assert_has(&text(&get("/v1/jobs").json()["detail"]), "this pool takes only TLS");
    // A worker's greeting is not heard either.
    let (mut stream, mut answer) = (TcpStream::connect(&pool.url["https://".len()..]).unwrap(), String::new());
    stream.write_all(&[&[0, 0, 0, 17][..], &[1; 17]].concat()).unwrap();
    drop(stream.read_to_string(&mut answer));
    assert!(answer.starts_with("HTTP/1.1 400"), "{answer}");
}

#[test]
fn workers_shuffle_under_tls_and_turn_to_the_next_masters_certificate() {
    let pool = Pool::start(None, "mitten.security.tls=true mitten.pool.max-workers=2");
    pool.shell("seq 400000 > numbers");
    pool.mitten("mapreduce --input numbers --output out --split-size 1 --mapper 'cut -c1' --reducer 'uniq -c'").ok();
    assert_eq!(pool.shell("cat out/part-00000"), pool.shell("cut -c1 numbers | sort | uniq -c | sed 's/$/\\t/'"));
    let id = pool.submit(json!({"command": format!("echo up; {}", pool.gate("go"))}));
    pool.first_line(&id);
    pool.kill_master();
    let pool = pool.user.start("");
    pool.open("go");
    assert_eq!(pool.attempts(&id).len(), 1);
}

#[test]
fn an_admins_certificate_is_served_and_a_wrong_key_is_refused_at_the_start() {
    let user = User::new(None);
    let request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2";
    user.shell(&format!(
        "{request} -subj /CN=ca -keyout ca.key -out ca.pem
         {request} -subj /CN=pool -keyout pool.key -out pool.pem -CA ca.pem -CAkey ca.key \
           -addext basicConstraints=CA:false -addext subjectAltName=IP:127.0.0.1
         cat pool.key pool.pem > both.pem"
    ));
    let start = |key| format!("-D mitten.security.tls.certificate=both.pem -D mitten.security.tls.key={key}");
    assert_has(
        &user.mitten(&format!("pool start {}", start("ca.key"))).error(),
        "both.pem and ca.key cannot be used for TLS",
    );
    assert_has(
        &user.mitten("pool start -D mitten.security.tls.key=k").error(),
        "so mitten.security.tls.certificate must be too",
    );
    let pool = user.start(&start("both.pem"));
    let variables = format!("MITTEN_URL={} MITTEN_TOKEN={}; export CURL_CA_BUNDLE=ca.pem", pool.url, pool.token);
    assert_has(&pool.shell(&format!("{variables}; {CURL}")), r#""state":"running""#);
    assert_eq!(pool.mitten("run -- echo hello").ok(), "hello");
    assert_eq!(pool.shell("grep -rl 'PRIVATE KEY' home || true"), "");
}
