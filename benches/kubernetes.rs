//! A pool on real Kubernetes, beside a cold Pod and a conditional PUT.
//!
//! Run it with `scripts/test-kubernetes --bench`, on an otherwise idle machine.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::process::Command;
use std::time::{Instant, SystemTime};

use serde_json::json;
use support::kubernetes::{BUCKET, Namespace, PoolOnKubernetes, usual_image};
use support::measure::{TRUE, median, medians, row, samples, seconds, time, warm_job};
use support::pool::succeed;
use support::{Http, eventually, until};
use tempfile::TempDir;

const SETTINGS: &str = "mitten.pool.min-workers=1";

fn main() {
    println!("| Measure | Mitten | Baseline | Result | Target |\n|---|---|---|---|---|");
    // Every node has this machine's files.
    let folder = TempDir::new().unwrap();
    let volume = json!({"name": "shared", "hostPath": {"path": folder.path()}});
    let container = json!({"volumeMounts": [{"name": "shared", "mountPath": folder.path()}]});
    let template = json!({"spec": {"volumes": [volume], "containers": [container]}});
    let on_a_volume = start(&format!(
        "mitten.staging.dir=file://{}/mitten mitten.kubernetes.pod-template={template}
         mitten.kubernetes.master.pod-template={template}",
        folder.path().display()
    ));
    let on_s3 = start("");

    let cold = || {
        let (name, mut pod) = (format!("cold-{:x}", fastrand::u32(..)), template.clone());
        let mark = folder.path().join(&name);
        let own = &mut pod["spec"]["containers"][0];
        (own["name"], own["image"], own["command"]) = (json!("cold"), json!(usual_image()), json!(["touch", mark]));
        (pod["apiVersion"], pod["kind"], pod["metadata"]) = (json!("v1"), json!("Pod"), json!({"name": name}));
        pod["spec"]["restartPolicy"] = json!("Never");
        on_s3.namespace.apply(&pod.to_string());
        let accepted = SystemTime::now();
        let touched = eventually("the Pod runs", || mark.metadata().ok()).modified().unwrap();
        on_s3.namespace.kubectl(&format!("delete pod {name}"));
        touched.duration_since(accepted).unwrap().as_secs_f64()
    };
    let round = |pool| medians(100, 200, [&|| warm_job(pool, TRUE)])[0];
    let [cold, with_volume, with_s3] = medians(1, 9, [&cold, &|| round(&on_a_volume), &|| round(&on_s3)]);
    for (journal, warm) in [("a volume", with_volume), ("MinIO", with_s3)] {
        let (measure, ratio) = (format!("warm `true` over HTTP, with the journal on {journal}"), cold / warm);
        let baseline = format!("{:.0} ms, a cold Pod", cold * 1e3);
        row(&measure, milliseconds(warm), &baseline, &format!("{ratio:.0}x faster"), ("50x", ratio >= 50.0));
    }
    drop(on_a_volume);
    against_a_put(&on_s3);
    replace_masters(&on_s3);
}

fn start(settings: &str) -> PoolOnKubernetes {
    let namespace = Namespace::new();
    let mut user = namespace.user(&format!("{SETTINGS} {settings}"));
    user.binary = std::env::var_os("MITTEN_TEST_BINARY").expect("run scripts/test-kubernetes --bench").into();
    PoolOnKubernetes { pool: user.start(""), namespace }
}

fn milliseconds(seconds: f64) -> String {
    format!("{:.2} ms", seconds * 1e3)
}

fn against_a_put(pool: &PoolOnKubernetes) {
    let http = Http::new();
    let put = || {
        let url = BUCKET.signed_put(&format!("{}/puts/{:x}", pool.namespace.name, fastrand::u64(..)));
        seconds(|| assert_eq!(http.send("PUT", &url, &[("If-None-Match", "*")], &[0; 300]).unwrap().status, 200))
    };
    let [put, job] = medians(200, 2000, [&put, &|| warm_job(pool, TRUE)]);
    let (baseline, ratio) = (format!("{}, a conditional PUT", milliseconds(put)), job / put);
    row(
        "the same, in turns with PUTs",
        milliseconds(job),
        &baseline,
        &format!("{ratio:.2}x"),
        ("at most 2x", ratio <= 2.0),
    );
}

/// The job is submitted once the old master has stopped answering, so only the new one can have run it.
fn replace_masters(pool: &PoolOnKubernetes) {
    let replace = || {
        let (master, health) = (pool.namespace.master(), format!("{}/healthz", pool.url));
        let mut deleting = pool.namespace.command(&format!("delete pod {master} --wait=false"));
        let started = Instant::now();
        succeed(&mut deleting);
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--max-time", "0.2", &health]);
        until("the master has ended", || !curl.output().unwrap().status.success());
        time(&mut pool.command("run -- true"));
        started.elapsed().as_secs_f64()
    };
    let [mut taken] = samples(0, 9, [&replace]);
    taken.sort_by(f64::total_cmp);
    let (middle, most) = (median(taken.clone()), taken[taken.len() - 1]);
    let shown = format!("{middle:.1} s ({:.1} to {most:.1})", taken[0]);
    row("from the deletion of the master's Pod to the next result", shown, "", "", ("under 5 s", most < 5.0));
}
