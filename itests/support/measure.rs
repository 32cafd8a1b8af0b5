//! Timing, for the benchmarks.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Instant, SystemTime};

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::pool::{Pool, User};
use super::{eventually, text, until};

pub(crate) const TRUE: &str = r#"{"command":["true"]}"#;

/// Runs the measures in turn, round after round, and returns the samples of each.
pub(crate) fn samples<const N: usize>(warm_up: usize, rounds: usize, measures: [&dyn Fn() -> f64; N]) -> [Vec<f64>; N] {
    let rounds: Vec<_> = (0..warm_up + rounds).map(|_| measures.map(|measure| measure())).collect();
    std::array::from_fn(|index| rounds[warm_up..].iter().map(|round| round[index]).collect())
}

pub(crate) fn medians<const N: usize>(warm_up: usize, rounds: usize, measures: [&dyn Fn() -> f64; N]) -> [f64; N] {
    samples(warm_up, rounds, measures).map(median)
}

pub(crate) fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    percentile(samples, 50)
}

pub(crate) fn percentile(samples: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut sorted = Vec::from_iter(samples);
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() * percent / 100]
}

pub(crate) fn time(command: &mut Command) -> f64 {
    seconds(|| assert!(command.status().unwrap().success()))
}

pub(crate) fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

pub(crate) fn row(measure: &str, mitten: String, baseline: &str, result: &str, (target, is_met): (&str, bool)) {
    println!("| {measure} | {mitten} | {baseline} | {result} | {target}: {} |", if is_met { "met" } else { "MISSED" });
}

/// From submitting an application with nothing to localize until the time of the file that it touches.
pub(crate) fn cold_container(cluster: &Cluster) -> f64 {
    let id = text(&cluster.call("POST", "/apps/new-application", &Value::Null)["application-id"]);
    let mark = cluster.folder.join(&id);
    let command = format!("touch {}", mark.display());
    let application = json!({
        "application-id": id, "max-app-attempts": 1, "priority": 0,
        "resource": {"memory": 256, "vCores": 1}, "am-container-spec": {"commands": {"command": command}},
    });
    let submitted = SystemTime::now();
    cluster.call("POST", "/apps", &application);
    let touched = eventually("the container runs", || mark.metadata().ok()).modified().unwrap();
    until("the application ends", || cluster.application(&id)["state"] == "FAILED");
    touched.duration_since(submitted).unwrap().as_secs_f64()
}

/// Placements a second, by `benches/AllocationRate.java`.
pub(crate) fn capacity_scheduler(arguments: &[&str]) -> f64 {
    let output_of = |command: &mut Command| {
        let output = command.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let classpath = output_of(Command::new("scripts/hadoop-cluster").arg("jars")) + "/*";
    let options = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-Djdk.net.hosts.file=/etc/hosts", "-cp", &classpath];
    output_of(Command::new("java").args(options).arg("benches/AllocationRate.java").args(arguments)).parse().unwrap()
}

/// A `true` over HTTP, from its submission to its result.
pub(crate) fn warm_job(pool: &Pool, job: &str) -> f64 {
    let mut reply = None;
    let took = seconds(|| reply = Some(pool.send("POST", "/v1/jobs?wait=10", job)));
    assert_eq!(reply.unwrap().json()["state"], "succeeded");
    took
}

pub(crate) fn bare_spawn() -> f64 {
    time(Command::new("/bin/true").env_clear())
}

/// Starts a pool from a copy of the binary, as after an installation. The file that the linker has written can take
/// a fifth longer to run.
pub(crate) fn pool_of_a_copy(cluster: &Cluster, binary: &Path, settings: &str) -> Pool {
    let mut user = User::new(Some(cluster));
    user.binary = user.path("mitten");
    std::fs::copy(binary, &user.binary).unwrap();
    Pool::start_as(user, settings)
}
