//! Upgrades, which go alike with every provider.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::pool::{Pool, Ran, User};
use super::traffic::Traffic;
use super::{assert_has, items, text, until};

/// A command that prints the end of the binary of its task's worker.
pub(crate) const BUILD_OF_WORKER: &str = "run -- sh -c 'tail -c 10 /proc/$PPID/exe'";
/// The end of [`next_build`].
pub(crate) const NEXT: &str = "next build";

/// This build with some bytes added, so that it is the same for all tests, and a cluster stages it once.
pub(crate) fn next_build(user: &User) -> PathBuf {
    let build = user.path("next/mitten");
    user.shell(&format!("install -D {} next/mitten; printf '{NEXT}' >> next/mitten", user.binary.display()));
    build
}

pub(crate) fn upgrade(user: &User, build: &Path) -> Ran {
    user.in_environment(build).args(["pool", "upgrade"]).output().unwrap().into()
}

/// Upgrades the pool under a stream of jobs, of which one runs throughout. It needs room for two workers.
pub(crate) fn under_traffic(pool: &Pool) -> Traffic<'_> {
    let (traffic, build) = (Traffic::start(pool), next_build(pool));
    let long_job = text(&items(&pool.get("/v1/jobs?state=running")["jobs"]).pop().unwrap()["id"]);
    let busy = pool.get(&format!("/v1/jobs/{long_job}/tasks"))["tasks"][0]["attempts"][0]["worker"].take();
    traffic.await_jobs(3);
    let old = Vec::from_iter(pool.workers().iter().map(|worker| worker["id"].clone()));
    assert_has(&upgrade(pool, &build).ok(), "runs this binary; its workers are replaced as they fall idle");
    assert_has(&upgrade(pool, &build).ok(), "already runs this binary");
    until("only the old worker that is busy is left", || {
        let left = pool.workers().into_iter().map(|worker| worker["id"].clone()).filter(|id| old.contains(id));
        json!(Vec::from_iter(left)) == json!([busy])
    });
    traffic.await_jobs(3);
    assert_eq!(traffic.refusals(), [json!(null); 0]);
    traffic
}

/// Whether a process runs [`next_build`].
pub(crate) fn is_next_build(pid: u32) -> bool {
    std::fs::read(format!("/proc/{pid}/exe")).unwrap().ends_with(NEXT.as_bytes())
}
