//! What released binaries have stored opens whole. `scripts/record-stored` has made the archives.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::pool::{Pool, User};
use crate::support::{assert_has, items, project_file, text};

/// Where the recorded jobs have their input and output.
const DATA: &str = "/tmp/mitten-stored-data";
const SETTINGS: &str = "mitten.history.retention=36500d mitten.worker.vcores=8 mitten.local.hosts=node1";

fn formats() -> Vec<PathBuf> {
    let formats =
        Vec::from_iter(fs::read_dir(project_file("itests/stored")).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!formats.is_empty());
    formats
}

fn read(file: &Path) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

/// Later releases may add fields.
#[track_caller]
fn assert_kept(then: &Value, now: &Value) {
    match then {
        Value::Object(fields) => {
            for (name, value) in fields {
                assert_kept(value, &now[name]);
            }
        }
        Value::Array(values) => {
            assert_eq!(values.len(), items(now).len(), "{then} is now {now}");
            for (then, now) in values.iter().zip(items(now)) {
                assert_kept(then, &now);
            }
        }
        _ => assert_eq!(then, now),
    }
}

fn named(then: &Value, name: &str) -> String {
    text(&items(&then["jobs"]).iter().find(|job| job["name"] == name).unwrap()["id"])
}

#[test]
fn a_journal_from_before_stages_opens_whole_and_resumes() {
    let (user, format) = (User::new(None), project_file("itests/stored/1"));
    user.shell(&format!("mkdir -p home/pools/{0}; cp -r {1}/journal home/pools/{0}", user.pool_name, format.display()));
    let then = read(&format.join("jobs.json"));
    assert_kept(&then["jobs"], &user.json("jobs")["jobs"]);
    assert_eq!(user.mitten(&format!("logs --task 1 {}", named(&then, "listed"))).ok(), "b 2");
    let pool = user.start("-D mitten.history.retention=36500d");
    assert_eq!(pool.mitten("submit --name keyed --idempotency-key k -- true").ok(), named(&then, "keyed"));
    assert_eq!(pool.ended(&named(&then, "unfinished"))["state"], "succeeded");
}

/// The pool is in another folder than when it was recorded, and has another name.
#[test]
fn every_released_pool_opens_whole_and_resumes() {
    let turn = File::create(format!("{DATA}.lock")).unwrap();
    turn.lock().unwrap();
    for archive in
        formats().iter().flat_map(|format| ["crashed", "closed"].map(|name| format.join(format!("{name}.tar.gz"))))
    {
        let user = User::new(None);
        user.configure(SETTINGS);
        user.shell(&format!(
            "tar -xzf {} --no-same-owner; mkdir -p home/pools; mv default home/pools/{}; rm -rf {DATA}; mv mitten-stored-data {DATA}",
            archive.display(),
            user.pool_name
        ));
        let then = read(&user.path("then.json"));
        let is_ended = |job: &&Value| !job["ended_at"].is_null();
        assert_kept(&then["jobs"], &user.json("jobs")["jobs"]);

        let pool = user.start("");
        for (job, tasks) in
            items(&then["jobs"]).iter().zip(items(&read(&pool.path("tasks.json")))).filter(|(job, _)| is_ended(job))
        {
            assert_kept(&tasks, &pool.get(&format!("/v1/jobs/{}/tasks", text(&job["id"]))));
        }
        check_what_has_ended(&pool, &then);
        check_what_goes_on(&pool, &then);

        // By now the history has been written in the current format.
        let before = pool.get("/v1/jobs");
        pool.mitten("pool stop").ok();
        assert_eq!(pool.json("jobs")["jobs"], before["jobs"]);
    }
    fs::remove_dir_all(DATA).unwrap();
}

fn check_what_has_ended(pool: &Pool, then: &Value) {
    assert_eq!(pool.mitten(&format!("logs --task 1 {}", named(then, "listed"))).ok(), "b 2");
    let large = pool.mitten(&format!("logs {}", named(then, "large"))).ok();
    assert!(large.starts_with("first\n") && large.len() == 4_200_006);
    let as_bob = pool
        .command("--json pool status")
        .env("MITTEN_URL", &pool.url)
        .env("MITTEN_TOKEN", text(&then["token"]))
        .output();
    assert!(as_bob.unwrap().status.success());
    assert_eq!(items(&pool.json("token list")["tokens"]).len(), 1);
    let application =
        json!({"application-id": then["reserved"], "am-container-spec": {"commands": {"command": "true"}}});
    assert_eq!(pool.send("POST", "/ws/v1/cluster/apps", application.to_string()).status, 202);
    assert_eq!(pool.mitten("submit --name keyed --idempotency-key k -- true").ok(), named(then, "keyed"));
}

fn check_what_goes_on(pool: &Pool, then: &Value) {
    fs::write(format!("{DATA}/go"), "").unwrap();
    pool.send("DELETE", &format!("/v1/jobs/{}/lease", named(then, "leased")), "");
    for name in ["shipping", "leased", "writing", "pending"] {
        assert_eq!(pool.ended(&named(then, name))["state"], "succeeded", "{name}");
    }
    assert_eq!(pool.first_line(&named(then, "shipping")), "shipped");
    assert_eq!(pool.shell(&format!("cd {DATA}/c; LC_ALL=C grep -c . * | xargs")), "0:1 1:1 2:1 _SUCCESS:0");

    // Format 1 has no record of what a failed job left in its folder.
    let retry = format!("retry {}", named(then, "half"));
    assert_has(&pool.mitten(&retry).error(), "remove it, and the retry runs all of its tasks again");
    fs::remove_dir_all(format!("{DATA}/half")).unwrap();
    assert_eq!(pool.ended(&pool.mitten(&retry).ok())["progress"]["succeeded"], 2);
    assert_eq!(pool.shell(&format!("LC_ALL=C ls {DATA}/half | xargs")), "0 1 _SUCCESS");
}
