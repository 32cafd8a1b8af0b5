//! `mitten mapreduce` on local pools, against the same programs piped through `sort`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::pool::Pool;
use crate::support::{assert_has, has_argument, items, processes_in, signal, text, until};

const TWO_WORKERS: &str = "mitten.pool.min-workers=2 mitten.pool.max-workers=2 mitten.worker.vcores=1";

fn last_job(pool: &Pool) -> Value {
    pool.json("jobs --limit 1")["jobs"][0].take()
}

#[test]
fn awkward_input_is_counted_as_a_pipe_would_count_it() {
    let pool = Pool::start(None, TWO_WORKERS);
    let words = |count| word_pairs(count).join(&b'\n');
    pool.write("in/big", words(400_000));
    pool.write("in/crlf", b"\xef\xbb\xbfw1 w2\r\nw2\r\n");
    pool.write("in/empty", "");
    pool.write("in/_SUCCESS", "skipped");
    pool.write("in/packed", words(1000));
    pool.shell("cp in/packed plain; gzip in/packed; cat in/packed.gz in/packed.gz > in/twice.gz");
    pool.copy_examples();
    let piped =
        "(cat in/big; echo; echo w1 w2 w2; cat plain; echo; cat plain plain) | ./map.py | LC_ALL=C sort | ./sum.py";
    pool.shell(&format!("{piped} > expected"));
    let job = "mapreduce --input in --split-size 1 --reducer ./sum.py --file map.py --file sum.py";
    // The second has no counting of its own, and so little memory that it spills many times.
    let spilling = r#"--mapper "tr -s ' ' '\n' | sed 's/$/\t1/'" --memory 1 --combiner sum.py"#;
    for (output, flags) in [("a", "--mapper map.py --reducers 3"), ("b", spilling)] {
        pool.mitten(&format!("{job} --output {output} {flags}")).ok();
        pool.shell(&format!("LC_ALL=C sort {output}/part-* | cmp - expected"));
    }
    assert_eq!(pool.shell("ls a | xargs; LC_ALL=C sort -c a/part-00001"), "_SUCCESS part-00000 part-00001 part-00002");
    let first = pool.json("jobs")["jobs"][1].take();
    assert_eq!(first["counters"], json!({"words": {"read": 2 * 403_000 + 2}}));
    assert_eq!(json!([first["stages"][0]["progress"]["total"], first["stages"][1]["name"]]), json!([7, "reduce"]));
    until("the maps' output is gone", || pool.shell("find home/run -path '*/kept/*'").is_empty());
}

/// Lines of two words, some of them not UTF-8.
fn word_pairs(count: usize) -> Vec<Vec<u8>> {
    Vec::from_iter(
        (0..count)
            .map(|line| [format!("w{} ", line % 977).as_bytes(), &[b'k', 0xa1 + (line % 50) as u8], b"ey"].concat()),
    )
}

#[test]
fn a_small_job_is_one_task_and_keeps_streamings_conventions() {
    let pool = Pool::start(None, "");
    pool.write("in/1", "b\ta\tz\nkey alone\n");
    pool.write("in/2", "b\t0\na b\t1\na\t2");
    pool.mitten("mapreduce --input in --output sorted --mapper cat").ok();
    assert_eq!(pool.shell("cat sorted/part-00000"), "a\t2\na b\t1\nb\ta\tz\nb\t0\nkey alone");
    assert_eq!(last_job(&pool)["progress"]["total"], 1);
    let mapper = "basename $mapreduce_map_input_file; echo reporter:status:hi >&2; echo note >&2; echo reporter:counter:g,n,2 >&2";
    let ran = pool.mitten(&format!("mapreduce --input in --output mapped --reducers 0 --mapper '{mapper}'"));
    assert_eq!(
        (&*ran.stderr, &*pool.shell("cd mapped; grep . *")),
        ("note\nnote\nmitten: g, n: 4\n", "part-00000:1\npart-00001:2")
    );
}

#[test]
fn a_failure_names_its_stage_and_leaves_no_output() {
    let pool = Pool::start(None, "");
    pool.write("in/big", "line\n".repeat(500_000));
    let job = "mapreduce --input in --output out --split-size 1";
    let ran =
        pool.mitten(&format!("{job} --mapper cat --reducers 2 --reducer 'exit $((mapreduce_task_partition * 5))'"));
    assert_eq!(ran.code, 5);
    assert_has(&ran.stderr, "task 1 of reduce");
    assert_eq!(pool.mitten(&format!("{job} --mapper cat --combiner 'exit 6' --memory 1")).code, 6);
    pool.write("in/cut.gz", "not gzip");
    assert_has(&pool.mitten(&format!("{job} --mapper cat")).error(), "cut.gz");
    pool.write("in/other.snappy", "");
    assert_has(&pool.mitten(&format!("{job} --mapper cat")).error(), "other.snappy is a compressed .snappy file");
    assert!(!pool.path("out").exists());
}

#[test]
fn maps_are_made_again_when_their_worker_dies_and_not_when_the_master_does() {
    let pool = Pool::start(None, &format!("{TWO_WORKERS} mitten.pool.idle-timeout=0s"));
    pool.await_workers(2);
    pool.shell("seq 600000 > in");
    let steps = json!({"mapper": "cat", "reducer": format!("echo up >&2; {}; wc -l", pool.gate("go")), "reducers": 4, "split_mb": 1});
    let id = pool.submit(json!({"mapreduce": steps, "input": pool.path("in"), "output": pool.path("out")}));
    pool.await_field(&id, "/stages/1/progress/running", 2);
    pool.kill_master();
    let pool = pool.user.start("");
    let victim = text(&pool.get(&format!("/v1/jobs/{id}/tasks"))["tasks"][0]["attempts"][0]["worker"]);
    signal(processes_in(&victim).into_iter().find(|pid| has_argument(*pid, "local-worker")).unwrap(), Signal::SIGKILL);
    until("a map runs again", || !pool.get(&format!("/v1/jobs/{id}/tasks"))["tasks"][0]["attempts"][1].is_null());
    pool.open("go");
    assert_eq!(pool.ended(&id)["state"], "succeeded");
    assert_eq!(pool.shell("awk '{ sum += $1 } END { print sum }' out/part-*"), "600000");
    for task in items(&pool.get(&format!("/v1/jobs/{id}/tasks"))["tasks"]).iter().filter(|task| task["stage"] == "map")
    {
        assert_eq!(items(&task["attempts"]).len(), 1 + usize::from(task["attempts"][0]["worker"] == *victim), "{task}");
    }
}

#[test]
fn a_reducer_that_finds_a_maps_output_gone_has_it_made_again() {
    let pool = Pool::start(None, "mitten.worker.vcores=1");
    pool.shell("seq 300000 > in");
    let reducer = "wc -l; [ $MITTEN_TASK_INDEX = 1 ] || rm -r ../../../kept/*";
    pool.mitten(&format!(
        "mapreduce --input in --output out --split-size 1 --mapper cat --reducers 2 --reducer '{reducer}'"
    ))
    .ok();
    assert_eq!(pool.shell("awk '{ sum += $1 } END { print sum }' out/part-*"), "300000");
    assert!(
        pool.attempts(&text(&last_job(&pool)["id"]))
            .iter()
            .any(|it| it["reason"].to_string().contains("could not fetch"))
    );
}
