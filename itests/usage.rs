//! `mitten usage`.

use serde_json::{Value, json};

use crate::support::pool::Pool;
use crate::support::{assert_has, items, seconds_between, until};

fn row(report: &Value, name: &str) -> Value {
    items(&report["rows"]).into_iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("{name}: {report}"))
}

#[test]
fn usage_is_what_attempts_have_booked_by_user_queue_and_tag() {
    let pool = Pool::start(None, "~root.queues=default,etl ~root.default.capacity=50 ~root.etl.capacity=50");
    assert_eq!(pool.mitten("usage").ok(), "nothing was used in this time");
    let jobs = [
        json!({"command": "sleep 0.2", "user": "ann", "vcores": 2, "memory_mb": 300, "tags": ["=1+1", "a,b"]}),
        json!({"command": "sleep 0.1", "user": "bob", "tasks": 3, "memory_mb": 100, "queue": "etl"}),
    ];
    let [ann, bob] = jobs.map(|job| {
        let attempts = pool.attempts(&pool.submit(job));
        attempts.iter().map(|it| seconds_between(&it["started_at"], &it["ended_at"])).sum::<f64>()
    });
    for (by, names) in [("user", ["ann", "bob"]), ("queue", ["root.default", "root.etl"]), ("tag", ["a,b", ""])] {
        let report = pool.json(&format!("usage --by {by} --since 1h"));
        for (name, (seconds, vcores, memory, warm)) in names.into_iter().zip([(ann, 2., 300., 0.), (bob, 1., 100., 1.)])
        {
            let row = row(&report, name);
            for (field, size) in [("vcore_seconds", vcores), ("memory_mb_seconds", memory)] {
                assert!((row[field].as_f64().unwrap() / size - seconds).abs() < 0.01, "{seconds}: {row}");
            }
            assert_eq!((&row["jobs"], &row["warm_share"]), (&json!(1), &json!(warm)));
        }
        assert_eq!(report["total"]["jobs"], 2);
    }
    let csv = pool.mitten("usage --by tag --csv").ok();
    assert!(csv.starts_with("tag,jobs,") && csv.contains("\n'=1+1,1,0,") && csv.contains("\n\"a,b\",1,0,"), "{csv}");
    assert_has(&pool.mitten("usage --by tag").ok(), "(none)");
    assert_eq!(pool.json("usage --until 2020-01-01T00:00:00Z")["rows"], json!([]));
    assert_has(&pool.mitten("usage --since 1h --until 2h").error(), "--since must be before --until");
    assert_eq!(pool.send("GET", "/v1/usage?by=host", "").status, 400);
}

#[test]
fn usage_outlives_its_jobs_a_crash_a_stop_and_the_history() {
    let pool = Pool::start(None, "mitten.history.retention=1s");
    for _ in 0..3 {
        pool.mitten("run -- true").ok();
    }
    until("the jobs are forgotten", || pool.get("/v1/jobs")["jobs"] == json!([]));
    pool.await_journal(&pool.submit(json!({"command": "true", "hosts": ["absent"], "strict": true})));
    let before = pool.json("usage");
    let [all, idle] = ["worker_seconds", "idle_worker_seconds"].map(|field| before[field].as_f64().unwrap());
    assert!(before["total"]["jobs"] == 3 && 0.0 < idle && idle < all, "{before}");
    pool.kill_master();
    let pool = pool.user.start("");
    assert_eq!(pool.json("usage")["rows"], before["rows"]);
    pool.mitten("pool stop --now").ok();
    assert_eq!(pool.json("usage")["rows"], before["rows"]);
    pool.shell("rm -r $(dirname $(find home -type d -name journal))");
    let pool = pool.user.start("");
    assert_eq!(
        (pool.json("jobs")["jobs"].take(), pool.json("usage")["rows"].take()),
        (json!([]), before["rows"].clone())
    );
}
