//! The Python package, on local pools. Its checks are in `peers/executor.py`.

use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::support::pool::{Pool, Ran, User, succeed};
use crate::support::{assert_has, eventually, has_argument, project_file, signal, status_of, text};

pub(crate) fn checks(user: &User, names: &str) -> Command {
    let mut python = user.with_python_package(project_file("target/tools/bin/python"));
    python.arg(project_file("itests/peers/executor.py")).args(names.split(' '));
    python
}

#[test]
fn an_executor_keeps_the_standard_librarys_promises_and_serves_dask() {
    let pool = Pool::start(None, "");
    succeed(&mut checks(&pool, "calls waiting dask"));
    assert_eq!(pool.json("jobs")["jobs"].as_array().unwrap().len(), 3);
}

#[test]
fn a_call_fails_alone_and_says_why() {
    succeed(&mut checks(&Pool::start(None, ""), "errors"));
}

#[test]
fn calls_run_in_the_python_that_is_meant_and_keep_their_imports() {
    succeed(&mut checks(&Pool::start(None, ""), "environments"));
}

#[test]
fn an_executor_grows_and_shrinks_and_outlives_no_caller() {
    succeed(&mut checks(&Pool::start(None, "mitten.pool.max-workers=2"), "room"));
}

#[test]
fn no_call_is_lost_with_a_worker_or_with_a_master_that_has_tls() {
    let pool = Pool::start(None, "mitten.pool.max-workers=2 mitten.worker.vcores=1 mitten.security.tls=true");
    let caller = checks(&pool, "losses").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let process_at = |user: &User, gate: &str| {
        let read = || std::fs::read_to_string(user.path(&format!("{gate}.began"))).ok();
        eventually("a call is at the gate", || read()?.split_once(' ')?.0.parse::<u32>().ok())
    };
    let mut ancestors = std::iter::successors(Some(process_at(&pool, "worker")), |pid| status_of(*pid, "PPid"));
    let runner = ancestors.next().unwrap();
    signal(ancestors.find(|pid| has_argument(*pid, "local-worker")).unwrap(), Signal::SIGKILL);
    crate::support::until("the call has gone with its worker", || !crate::support::is_alive(runner));
    pool.open("worker");
    process_at(&pool, "master");
    pool.await_journal(&text(&pool.json("jobs")["jobs"][0]["id"]));
    pool.kill_master();
    pool.open("master");
    let _pool = pool.user.start("");
    Ran::of(caller).ok();
}

#[test]
fn only_the_jobs_own_user_has_its_messages() {
    let pool = Pool::start(None, "");
    let ann = pool.mitten("token create ann").ok();
    let variables = [("MITTEN_URL", &pool.url), ("MITTEN_TOKEN", &pool.token), ("ANN", &ann)];
    succeed(checks(&pool, "privacy").envs(variables));
    let id = pool.mitten("submit -- true").ok();
    assert_has(&pool.send("POST", &format!("/v1/jobs/{id}/messages"), "").body, "without `lease_s`");
    assert_eq!(pool.send("POST", &format!("/v1/jobs/{id}/messages"), "torn").status, 400);
}

#[test]
fn the_client_starts_a_pool_if_there_is_none_and_runs_ordinary_jobs() {
    succeed(&mut checks(&User::new(None), "jobs"));
}
