//! Job files, tasks with many inputs, and jobs that come after others.

use serde_json::json;

use crate::support::pool::{Pool, Ran};
use crate::support::{assert_has, items, text};

#[test]
fn a_job_file_brings_its_files_and_its_parameters_stay_text() {
    let pool = Pool::start(None, "");
    pool.write("jobs/say.sh", "printf '%s|' \"$@\"");
    pool.write(
        "jobs/job.yaml",
        "parameters: {WORD: null, COUNT: 1, VERSION: 1.10}\nfiles: say.sh\nname: 2026\nstages:\n\
         - {name: words, tasks: '${COUNT}', command: [sh, say.sh, '${WORD}', 'v${VERSION}']}\n\
         - {name: script, after: words, command: 'sh say.sh \"${WORD}\"'}\n",
    );
    let word = "$(touch x); `id` \"q\" ${COUNT}";
    let ran = pool.command("run jobs/job.yaml --set").arg(format!("WORD={word}")).output().unwrap();
    let said = Ran::from(ran).ok();
    assert_eq!((said.matches(word).count(), said.matches("|v1.10|").count()), (2, 1), "{said}");
    let job = pool.json("submit jobs/job.yaml --set WORD=w --set COUNT=3 --priority 2");
    assert_eq!(json!([job["name"], job["priority"], job["progress"]["total"]]), json!(["2026", 2, 4]));
    assert_has(&pool.mitten("run jobs/job.yaml").error(), "--set WORD=VALUE");
    assert_has(&pool.mitten("run jobs/job.yaml --set WORD=w --set WROD=w").error(), "WROD");
    assert_has(&pool.mitten("run jobs/job.yaml --set WORD=w --set COUNT=many").error(), "tasks");

    pool.write("jobs/job.json", "\u{feff}{\"command\": \"sh say.sh json\",\r\n \"files\": [\"say.sh\"]}");
    assert_eq!(pool.mitten("run jobs/job.json").ok(), "json|");
    for (yaml, problem) in [
        ("command: date\ncommand: id", "twice"),
        ("command: date\ntaks: 2", "taks"),
        ("command: date\n---\ncommand: id", "2 documents"),
        ("command: date\nfiles: [absent]", "absent"),
        ("command: [date", "not valid YAML"),
    ] {
        pool.write("bad.yml", yaml);
        assert_has(&pool.mitten("run bad.yml").error(), problem);
    }
}

#[test]
fn a_task_takes_all_of_several_inputs_or_a_batch_of_them() {
    let pool = Pool::start(None, "");
    pool.shell("mkdir a b; printf 1 > a/1; echo 2 > a/2; seq 3 999 > b/3; echo 1000 > b/4; seq 1000 > all");
    let run = |flags: &str| pool.mitten(&format!("run --input a --input 'b/*' --input a/2 --max-parallel 1 {flags}"));
    assert_eq!(run("--batch all -- cksum").ok(), pool.shell("cksum < all"));
    let count = "-- sh -c 'wc -l < $MITTEN_INPUTS'";
    assert_eq!(["3", "1k"].map(|batch| run(&format!("--batch {batch} {count}")).ok()), ["3\n1", "2\n1\n1"]);
    assert_has(&run("--input c -- true").error(), "c matches no file");
    assert_has(&run("--batch 2 -- false").stderr, "2 files, from");
}

#[test]
fn a_job_comes_after_others_and_several_are_awaited_or_killed_at_once() {
    let pool = Pool::start(None, "~root.default.max-parallel-apps=1");
    let submit = |flags: &str| pool.mitten(&format!("submit {flags}")).ok();
    let first = submit(&format!("--tags day --output made -- sh -c '{}; echo x > $MITTEN_OUTPUT/f'", pool.gate("go")));
    let second = submit(&format!("--tags day --after {first} --priority 9 --input made -- cat"));
    let failing = submit(&format!("--tags day --after {first},{second} -- sh -c 'exit 4'"));
    let doomed = submit(&format!("--after {failing} -- true"));
    assert_has(&pool.mitten(&format!("why {second}")).ok(), &first);
    pool.kill_master();
    let pool = pool.user.start("");
    pool.open("go");
    assert_eq!(
        [format!("{first} {second}"), "--tag day".into()].map(|jobs| pool.mitten(&format!("wait {jobs}")).code),
        [0, 4]
    );
    assert_eq!(pool.first_line(&second), "x");
    assert_has(
        &text(&pool.ended(&doomed)["failure"]["reason"]),
        &format!("{failing}, which it comes after, has failed"),
    );

    let submit = |tag: &str| pool.mitten(&format!("submit --tags {tag} -- sleep 600")).ok();
    let [one, other, spared, last] = ["night", "night", "noon", "noon"].map(submit);
    assert_eq!(items(&pool.json("kill --tag night")["jobs"]).len(), 2);
    assert_eq!([&one, &other, &spared].map(|id| pool.job(id)["state"] == "killed"), [true, true, false]);
    pool.mitten(&format!("kill {spared} {last}")).ok();
    assert_eq!(pool.mitten("wait --tag noon").code, 137);
    assert_has(&pool.mitten("wait --tag nope").error(), "no job with the tag");
    assert_has(&pool.mitten("submit --after j1000000000000 -- true").error(), "after");
}

#[test]
fn a_final_stage_runs_whatever_the_result_and_a_second_kill_ends_it() {
    let pool = Pool::start(None, "");
    let submit = |work: &str, last: &str| {
        pool.submit(json!({"finally": "last", "stages": [
            {"name": "last", "command": format!("echo $MITTEN_RESULT; {last}")},
            {"name": "work", "command": work},
            {"name": "more", "after": ["work"], "command": "true"},
        ]}))
    };
    for (work, last, code, result) in
        [("true", "true", 0, "succeeded"), ("exit 3", "exit 5", 3, "failed"), ("true", "exit 5", 5, "succeeded")]
    {
        let id = submit(work, last);
        assert_eq!((pool.mitten(&format!("wait {id}")).code, &*pool.first_line(&id)), (code, result));
    }
    let id = submit("sleep 600", "sleep 600");
    pool.await_field(&id, "/progress/running", 1);
    let killing = pool.spawn(&format!("kill {id}"));
    assert_eq!(pool.first_line(&id), "killed");
    pool.mitten(&format!("kill {id}")).ok();
    Ran::of(killing).ok();
    assert_eq!(pool.ended(&id)["state"], "killed");
}
