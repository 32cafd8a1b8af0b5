//! `mitten pool upgrade`, on local pools.

use std::io::Read;

use serde_json::json;

use crate::support::pool::{Pool, Ran};
use crate::support::upgrade::{self, BUILD_OF_WORKER, NEXT, is_next_build, next_build, upgrade};
use crate::support::{assert_has, text, until};

#[test]
fn no_task_restarts_and_old_workers_go_as_they_fall_idle() {
    let pool = Pool::start(None, "mitten.pool.max-workers=2");
    let (master, traffic) = (pool.master(), upgrade::under_traffic(&pool));
    assert!(is_next_build(master));
    traffic.finish().assert_nothing_ran_twice();
}

#[test]
fn commands_that_wait_go_on_and_the_address_the_certificate_and_a_reload_stay() {
    let pool = Pool::start(None, "mitten.security.tls=true");
    pool.mitten("pool reload -D mitten.pool.max-workers=3").ok();
    let before = pool.json("pool env");
    let mut run = pool.spawn(&format!("run -- sh -c 'echo one; {}; echo two'", pool.gate("go")));
    run.stdout.as_mut().unwrap().read_exact(&mut [0; 4]).unwrap();
    let id = text(&pool.get("/v1/jobs")["jobs"][0]["id"]);
    let waiting = [format!("wait {id}"), format!("logs -f {id}")].map(|command| pool.spawn(&command));
    upgrade(&pool, &next_build(&pool)).ok();
    assert_eq!(pool.mitten(BUILD_OF_WORKER).ok(), NEXT);
    pool.open("go");
    assert_eq!(Ran::of(run).ok(), "two");
    let [_, log] = waiting.map(|process| Ran::of(process).ok());
    assert_eq!(log, "one\ntwo");
    assert_eq!((pool.json("pool env"), &pool.get("/v1/pool")["profiles"][0]["max_workers"]), (before, &json!(3)));
    until("the old worker has gone", || pool.workers().len() == 1);
}

#[test]
fn the_old_master_goes_on_if_the_new_one_does_not_run_or_cannot_read_the_journal() {
    let pool = Pool::start(None, "");
    let id = pool.submit(json!({"command": format!("echo up; {}", pool.gate("go"))}));
    pool.first_line(&id);
    for binary in ["no program", "#!/bin/sh\n", ""] {
        let refused = pool.send("PUT", "/internal/upgrade", binary);
        assert_has(&refused.body, "the pool goes on as it is");
    }
    let (build, workers) = (next_build(&pool), pool.workers());
    pool.shell(&format!("LC_ALL=C sed -i s/MITTENJ/MITTENK/g {}", build.display()));
    let refused = upgrade(&pool, &build).error();
    assert_has(&refused, "the new master did not start, so the old one goes on");
    assert_has(&refused, "it does not start as a journal's file does");
    assert!(!is_next_build(pool.master()));
    pool.open("go");
    assert_eq!(pool.attempts(&id).len(), 1);
    assert_eq!(pool.mitten("run -- sh -c 'echo $MITTEN_WORKER_ID'").ok(), workers[0]["id"]);
    pool.mitten("pool stop").ok();
    assert_eq!(pool.user.start("").job(&id)["state"], "succeeded");
}
