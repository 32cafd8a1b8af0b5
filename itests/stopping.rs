//! That a kill or a stop always works, and lasts if it reports success. On local pools.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::pool::{Pool, User};
use crate::support::{assert_has, is_alive, signal, text, until};

/// A job whose second stage looks its input up at a port.
fn reading_from(pool: &Pool, port: u16) -> String {
    let input = format!("webhdfs://127.0.0.1:{port}/x");
    let id = pool.submit(json!({"stages": [
        {"name": "a", "command": "true"}, {"name": "b", "after": ["a"], "command": "cat", "input": input},
    ]}));
    pool.await_field(&id, "/stages/0/state", "succeeded");
    id
}

#[test]
fn a_kill_a_stop_and_a_signal_win_over_a_look_up_that_fails_or_hangs() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let ports = [closed, silent.local_addr().unwrap().port()];
    let pool = Pool::start(None, "");
    let [failing, hanging] = ports.map(|port| reading_from(&pool, port));
    assert_has(
        &text(&pool.await_field(&failing, "/waiting/reason", "dependency")["waiting"]["detail"]),
        "cannot reach",
    );
    for id in [failing, hanging] {
        assert_eq!(pool.send("DELETE", &format!("/v1/jobs/{id}"), "").json()["state"], "killed");
    }

    let stopped = ports.map(|port| reading_from(&pool, port));
    pool.mitten("pool stop --now").ok();
    let pool = pool.user.start("");
    let (signalled, master) = (ports.map(|port| reading_from(&pool, port)), pool.master());
    signal(master, Signal::SIGTERM);
    until("the master has ended", || !is_alive(master));
    for id in stopped.iter().chain(&signalled) {
        assert_eq!(pool.json(&format!("status {id}"))["state"], "killed");
    }
}

#[test]
fn a_stop_removes_what_a_killed_master_had_begun_to_write() {
    let pool = Pool::start(None, "");
    let draft = pool.write(&format!("home/pools/{}/master.json.draft-1f", pool.pool_name), "{");
    assert!(draft.with_file_name("master.json").exists());
    pool.mitten("pool stop").ok();
    assert!(!draft.exists());
}

/// A limit on the size of files stands for a full disk, since it takes no rights to set. The signal that goes with it is
/// ignored, as there would be none. With a little room the kill fits, and the snapshot of the long job does not.
#[test]
fn a_stop_that_staging_has_no_room_for_is_an_error_or_lasts() {
    let mut outcomes = Vec::new();
    for room in [0, 4096] {
        let pool = Pool::start(None, "");
        let id = pool.submit(json!({"command": "exec sleep 600", "env": {"PAD": "x".repeat(60_000)}}));
        pool.await_field(&id, "/state", "running");
        pool.await_journal(&id);
        pool.kill_master();
        let limit = format!("trap '' XFSZ; exec prlimit --fsize={room} \"$@\"");
        let stop = pool.mitten_under(&["sh", "-c", &limit, "sh"], "pool stop --now");
        outcomes.push((stop.code, text(&pool.user.start("").job(&id)["state"])));
    }
    assert_eq!(outcomes, [(125, "running".into()), (0, "killed".into())]);
}

#[test]
fn a_live_pool_that_cannot_write_its_journal_reports_no_kill_and_no_stop() {
    let user = User::new(None);
    user.mitten_under(&["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"], "pool start").ok();
    let pool = user.into_pool();
    let id = pool.submit(json!({"command": "exec sleep 600"}));
    pool.await_field(&id, "/state", "running");
    pool.await_journal(&id);
    let limit_files = |bytes: &str| pool.shell(&format!("prlimit --pid {} --fsize={bytes}:", pool.master()));
    limit_files("0");
    assert_has(&pool.send("DELETE", &format!("/v1/jobs/{id}"), "").body, "would not survive a crash");
    assert_has(&pool.mitten("pool stop").error(), "The pool stops once it can be");
    let master = pool.master();
    limit_files("unlimited");
    until("the master has ended", || !is_alive(master));
    assert_eq!(pool.json(&format!("status {id}"))["state"], "killed");
}
