//! Files and archives for jobs, on local pools.

use std::fs;

use serde_json::json;

use crate::support::pool::Pool;
use crate::support::{assert_has, items, text, until};

const EMPTY_SHA256: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

fn uploads(pool: &Pool) -> usize {
    fs::read_dir(pool.path(&format!("home/pools/{}/files", pool.pool_name))).map_or(0, Iterator::count)
}

#[test]
fn every_kind_of_archive_keeps_run_bits_and_links_and_is_read_only() {
    let pool = Pool::start(None, "");
    pool.write("env/bin/tool", "#!/bin/sh\necho ran\n");
    pool.write("env/é data", "");
    pool.shell("cd env; chmod +x bin/tool; ln -s tool bin/alias; ln -s /bin/sh bin/sh; ln bin/tool hard");
    pool.shell("tar -C env -cf a.tar .; gzip -k a.tar; cd env; zip -qry ../a.zip .");
    for archive in ["a.tar", "a.tar.gz", "a.zip"] {
        let script =
            "env/bin/alias; env/bin/sh -c env/hard; stat -Lc %a env env/bin/tool env/é*; readlink env/bin/alias";
        assert_eq!(
            pool.mitten(&format!("run --archive {archive}#env -- sh -c '{script}'")).ok(),
            "ran\nran\n555\n555\n444\ntool"
        );
    }
}

#[test]
fn a_script_finds_its_neighbours_and_a_change_is_never_hidden_by_a_cache() {
    let pool = Pool::start(None, "");
    pool.write("main.py", "#!/usr/bin/env python3\nimport helper\n");
    for word in ["one", "two"] {
        pool.write("lib/other.py", format!("print('{word}')"));
        assert_eq!(
            pool.mitten("run --tasks 2 --file main.py --file lib/other.py#helper.py -- ./main.py").ok(),
            [word; 2].join("\n")
        );
    }
    assert_eq!(uploads(&pool), 3);
    pool.mitten("run --file main.py -- sh -c 'chmod u+w main.py; echo spoilt > main.py'").ok();
    assert_has(&pool.mitten("run --file main.py -- cat main.py").ok(), "import helper");
    assert_has(&pool.mitten("run --file nope -- true").error(), "cannot read nope");
    assert_has(&pool.mitten("run --file main.py#../x -- true").error(), "must be the name of a file");
    assert_has(&pool.mitten("run --file main.py --file lib/other.py#main.py -- true").error(), "two files are called");
}

#[test]
fn an_archive_that_escapes_or_swells_is_refused() {
    let pool = Pool::start(None, "mitten.worker.cache-mb=2");
    let outside = pool.write("outside/kept", "").parent().unwrap().display().to_string();
    pool.write("x", "");
    pool.shell(&format!(
        "tar -cf up.tar -P --transform s,x,../x, x; tar -cf root.tar -P --transform s,x,{outside}/x, x
         ln -s {outside} link; tar -cf link.tar link; tar -rf link.tar --transform s,x,link/x, x
         head -c 3000000 /dev/zero > zeros; tar -czf big.tgz zeros; zip -q big.zip zeros
         seq 99999 > lines; tar -czf whole.tgz lines; head -c 9000 whole.tgz > cut.tgz"
    ));
    let [escapes, swells] = ["would end up outside its folder", "more than the 2 MB of mitten.worker.cache-mb"];
    let cases = [("up.tar", escapes), ("link.tar", escapes), ("big.tgz", swells), ("big.zip", swells)];
    for (archive, problem) in cases.into_iter().chain([("lines", "is not a tar"), ("cut.tgz", "cut.tgz: ")]) {
        assert_has(&pool.mitten(&format!("run --archive {archive} -- echo ran")).error(), problem);
    }
    pool.mitten(&format!("run --archive root.tar -- test -f root.tar{outside}/x")).ok();
    assert_eq!(fs::read_dir(outside).unwrap().count(), 1);
}

#[test]
fn the_cache_drops_the_longest_unused_and_never_what_is_in_use() {
    let pool = Pool::start(None, "mitten.worker.cache-mb=3");
    ["a", "b", "c", "d"].into_iter().for_each(|name| _ = pool.write(name, name.repeat(1 << 20)));
    let holding = pool.mitten(&format!("submit --file a -- sh -c 'echo up; {}'", pool.gate("go"))).ok();
    pool.first_line(&holding);
    ["b", "c", "b"].into_iter().for_each(|name| _ = pool.mitten(&format!("run --file {name} -- true")).ok());
    let cached = pool
        .mitten("run --file d -- sh -c 'for f in ../../../cache/*/content; do head -c 1 $f; echo; done | sort'")
        .ok();
    assert_eq!(cached, "a\nb\nd");
}

#[test]
fn a_job_prefers_the_worker_that_has_its_files() {
    let pool = Pool::start(None, "mitten.pool.min-workers=2 mitten.pool.max-workers=2");
    pool.await_workers(2);
    pool.write("data", "");
    let worker = |flags: &str| pool.mitten(&format!("run {flags} -- sh -c 'echo $MITTEN_WORKER_ID'")).ok();
    let blocker = pool.submit(json!({"command": pool.gate("go"), "vcores": 2}));
    let warm = worker("--file data");
    pool.open("go");
    pool.ended(&blocker);
    assert!(worker("") != warm && worker("--file data") == warm);
}

#[test]
fn a_file_is_stored_by_its_hash_and_goes_with_its_last_job() {
    let pool = Pool::start(None, "mitten.history.retention=1s");
    let (path, source) = (format!("/v1/files/{EMPTY_SHA256}"), format!("sha256:{EMPTY_SHA256}"));
    let job = json!({"command": format!("test -f data && {}", pool.gate("go")), "files": [{"source": source, "name": "data"}]});
    assert_eq!(pool.send("HEAD", &path, "").status, 404);
    assert_has(&pool.send("POST", "/v1/jobs", job.to_string()).body, "is not in the pool");
    assert_eq!(
        [pool.send("PUT", &path, "other"), pool.send("PUT", "/v1/files/x", "")].map(|reply| reply.status),
        [422; 2]
    );
    assert_eq!(["PUT", "PUT", "HEAD"].map(|method| pool.send(method, &path, "").status), [201, 201, 200]);
    for source in ["/etc/passwd", "file:///etc/passwd"] {
        let job = json!({"command": "true", "files": [{"source": source, "name": "x"}]});
        assert_has(&pool.send("POST", "/v1/jobs", job.to_string()).body, "files[0].source");
    }
    let id = pool.submit(job);
    pool.kill_master();
    let pool = pool.user.start("");
    pool.open("go");
    assert_eq!(pool.ended(&id)["state"], "succeeded");
    until("the file is removed", || uploads(&pool) == 0);
}

#[test]
fn each_line_is_a_task_however_the_file_was_saved() {
    let pool = Pool::start(None, "");
    let utf16 = Vec::from_iter("\u{feff}a b\r\n$é;\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    for saved in [&b"a b\n$\xc3\xa9;\n"[..], b"\xef\xbb\xbfa b \r\n\r\n$\xc3\xa9;", b"a b\r$\xc3\xa9;\r", &utf16] {
        pool.write("list", saved);
        assert_eq!(pool.mitten("run --each-line list --max-parallel 1 -- printf '%s<%s>\\n' x").ok(), "x<a b>\nx<$é;>");
    }
    for (saved, problem) in [(&b"\n \n"[..], "it has 0 lines"), (b"caf\xe9\n", "it is not UTF-8")] {
        pool.write("list", saved);
        assert_has(&pool.mitten("run --each-line list -- true").error(), problem);
    }
    assert!(items(&pool.json("jobs")["jobs"]).iter().all(|job| text(&job["state"]) == "succeeded"));
}
