//! Inputs and outputs, DAGs, speculation and retries, on local pools.

use serde_json::{Value, json};

use crate::support::pool::{Pool, Ran};
use crate::support::{assert_has, items, project_file, text};

/// Each file with its contents.
fn tree(pool: &Pool, folder: &str) -> String {
    pool.shell(&format!("cd {folder}; for f in $(find * -type f | LC_ALL=C sort); do echo $f=$(cat $f); done | xargs"))
}

fn stage_states(job: &Value) -> String {
    Vec::from_iter(items(&job["stages"]).iter().map(|stage| text(&stage["state"]))).join(" ")
}

#[test]
fn only_the_winning_attempts_files_appear_and_then_the_mark() {
    let pool = Pool::start(None, "");
    ["a", "deep/b", "_skipped", ".hidden"].into_iter().for_each(|name| _ = pool.write(&format!("in/{name}"), name));
    let script = "mkdir $MITTEN_OUTPUT/d; cat > $MITTEN_OUTPUT/d/$(basename $MITTEN_INPUT).$MITTEN_ATTEMPT; [ $MITTEN_ATTEMPT = 2 ]";
    let run = format!("run --input in --output out --retries 1 --idempotency-key k -- sh -c '{script}'");
    pool.mitten(&run).ok();
    assert_eq!(tree(&pool, "out"), "_SUCCESS= d/a.2=a d/b.2=deep/b");
    pool.mitten(&run).ok();
    assert_has(&pool.mitten("run --output out -- true").error(), "out exists already");
    assert_has(&pool.mitten("run --input 'in/*.gz' -- true").error(), "in/*.gz matches no file");
    assert_eq!(items(&pool.json("jobs")["jobs"]).len(), 1);
}

#[test]
fn a_task_with_input_ends_as_any_other_does() {
    let pool = Pool::start(None, "");
    pool.write("in", vec![b'x'; 1 << 20]);
    let code = |command: &str| pool.mitten(&format!("run --input in --output out {command}")).code;
    assert_eq!(
        ["-- sh -c 'exit 3'", "-- nope", "-- sh -c 'kill -INT $$'", "--timeout 0.1 -- sleep 600"].map(code),
        [3, 127, 130, 124]
    );
    assert!(!pool.path("out").exists());
    assert_eq!(pool.mitten("run --input in -- head -c 2").ok(), "xx");
    let clash = pool.mitten("run --tasks 2 --output out -- sh -c 'touch $MITTEN_OUTPUT/same'").error();
    assert_has(&clash, "two tasks wrote same");
    assert_eq!(tree(&pool, "out"), "same=");
}

#[test]
fn a_retry_runs_what_did_not_succeed_and_completes_the_output() {
    let pool = Pool::start(None, "");
    let script = format!(
        "printf out$MITTEN_TASK_INDEX; echo $WORD > $MITTEN_OUTPUT/$MITTEN_TASK_INDEX; \
         [ $((MITTEN_TASK_INDEX % 2)) = 0 -o -e {} ] || (echo why >&2; exit 4)",
        pool.path("mended").display()
    );
    let id = pool.mitten(&format!("submit --tasks 4 --keep-going --env WORD=w --output out -- sh -c '{script}'")).ok();
    assert_eq!((pool.mitten(&format!("wait {id}")).code, &*tree(&pool, "out")), (4, "0=w 2=w"));
    let Ran { stdout, stderr, .. } = pool.mitten(&format!("logs --failed {id}"));
    let heading = |task| format!("==> task {task}: exited with code 4 <==\nwhy\n");
    assert_eq!((&*stdout, stderr), ("out1\nout3\n", heading(1) + &heading(3)));
    assert_eq!(pool.mitten(&format!("logs --all {id}")).ok(), "out0\nout1\nout2\nout3");

    pool.open("mended");
    let retry = pool.mitten(&format!("retry {id}")).ok();
    assert_eq!(pool.ended(&retry)["progress"]["total"], 2);
    assert_eq!(tree(&pool, "out"), "0=w 1=w 2=w 3=w _SUCCESS=");
    assert_eq!(pool.mitten(&format!("logs {retry}")).ok(), "out1");
    assert_has(&pool.mitten(&format!("retry {retry}")).error(), "there is nothing to retry");
}

#[test]
fn a_retry_reads_an_input_as_it_has_been_mended() {
    let pool = Pool::start(None, "");
    pool.write("in", "bad");
    let id = pool.mitten("submit --input in -- grep mended").ok();
    assert_eq!(pool.ended(&id)["state"], "failed");
    pool.write("in", "longer, and mended");
    assert_eq!(pool.first_line(&pool.mitten(&format!("retry {id}")).ok()), "longer, and mended");
}

#[test]
fn the_example_dag_passes_files_from_stage_to_stage() {
    let pool = Pool::start(None, "");
    let id = pool.mitten(&format!("submit {}", project_file("docs/examples/report.json").display())).ok();
    assert_eq!(stage_states(&pool.ended(&id)), "succeeded succeeded succeeded");
    assert_eq!(tree(&pool, "report/counts"), "0.txt=100 1.txt=200 2.txt=300 _SUCCESS=");
    assert_eq!(pool.mitten(&format!("logs --stage announce {id}")).ok(), "the report is ready");
}

#[test]
fn stages_run_side_by_side_and_through_a_masters_death() {
    let pool = Pool::start(None, "");
    let log = format!("echo $MITTEN_STAGE$X | tee -a {}", pool.path("log").display());
    let side = |name: &str| json!({"name": name, "after": ["top"], "command": format!("echo up; {}", pool.gate("go"))});
    let bottom = json!({"name": "bottom", "after": ["left", "right"], "command": log, "vcores": 2, "env": {"X": "2"}});
    let id = pool.submit(
        json!({"env": {"X": "1"}, "stages": [bottom, side("left"), side("right"), {"name": "top", "command": log}]}),
    );
    assert_eq!(pool.await_field(&id, "/progress/running", 2)["waiting"]["reason"], "dependency");
    pool.await_journal(&id);
    pool.kill_master();
    pool.open("go");
    let pool = pool.user.start("");
    assert_eq!((pool.attempts(&id).len(), &*pool.shell("xargs < log")), (4, "top1 bottom2"));
}

#[test]
fn a_failed_stage_stops_what_depends_on_it_and_a_retry_goes_on_from_there() {
    let pool = Pool::start(None, "");
    let flaky = json!({"name": "b", "after": ["a"], "command": format!("test -e {}", pool.path("mended").display())});
    let dag = |other: &str, keep_going: bool| {
        let other = json!({"name": "other", "command": other});
        json!({"keep_going": keep_going, "stages": [{"name": "a", "command": "true"}, flaky, {"name": "c", "after": ["b"], "command": "true"}, other]})
    };
    assert_eq!(stage_states(&pool.ended(&pool.submit(dag("sleep 600", false)))), "succeeded failed killed killed");
    let id = pool.submit(dag(&pool.gate("go"), true));
    pool.await_field(&id, "/stages/2/state", "killed");
    pool.open("go");
    assert_eq!(
        (&*stage_states(&pool.ended(&id)), &pool.job(&id)["failure"]["stage"]),
        ("succeeded failed killed succeeded", &json!("b"))
    );
    pool.open("mended");
    let retry = pool.mitten(&format!("retry {id}")).ok();
    assert_eq!((pool.attempts(&retry).len(), &pool.job(&retry)["state"]), (2, &json!("succeeded")));

    let late = json!({"name": "b", "after": ["a"], "command": "true", "input": pool.path("never")});
    let id = pool.submit(json!({"stages": [{"name": "a", "command": "true"}, late]}));
    assert_has(&pool.mitten(&format!("wait {id}")).error(), "the stage b could not start");
}

#[test]
fn a_bad_dag_is_refused_with_the_place_of_the_fault() {
    let pool = Pool::start(None, "");
    let stage = |name: &str, after: &[&str]| json!({"name": name, "after": after, "command": "true"});
    for (job, problem) in [
        (json!({"stages": [stage("x", &["a"]), stage("a", &["b"]), stage("b", &["a"])]}), "a cycle: a after b after a"),
        (json!({"stages": [stage("a", &["a"])]}), "a cycle: a after a"),
        (json!({"stages": [stage("a", &["z"])]}), "stages[0].after: there is no stage \"z\""),
        (json!({"stages": [stage("a", &[]), stage("a", &[])]}), "stages[1].name: two stages"),
        (json!({"stages": [{"name": "a"}]}), "stages[0].command: is empty or missing"),
        (json!({"stages": [{"name": "a", "command": "true", "queue": "q"}]}), "stages[0].queue: is for a job"),
        (json!({"stages": [{"name": "a", "command": "true", "vcores": 99}]}), "vcores: 99 is more"),
        (json!({"env": {"A": "x".repeat(99_000)}, "stages": vec![stage("a", &[]); 99]}), "over 8 MiB"),
        (json!({"command": "true", "stages": [stage("a", &[])]}), "command: does not go with `stages`"),
    ] {
        let reply = pool.send("POST", "/v1/jobs", job.to_string());
        assert_eq!(reply.status, 422);
        assert_has(&text(&reply.json()["detail"]), problem);
    }
}

#[test]
fn a_straggler_is_raced_and_only_the_winner_counts() {
    let pool = Pool::start(None, "");
    let script = "echo $MITTEN_TASK_INDEX.$MITTEN_ATTEMPT | tee $MITTEN_OUTPUT/$MITTEN_TASK_INDEX; \
                  [ $MITTEN_TASK_INDEX.$MITTEN_ATTEMPT != 1.1 ] || sleep 600";
    let output = pool.mitten(&format!("run --tasks 2 --speculative --output out -- sh -c '{script}'")).ok();
    assert_eq!((&*output, &*tree(&pool, "out")), ("0.1\n1.2", "0=0.1 1=1.2 _SUCCESS="));
    let attempts = pool.attempts(&text(&pool.json("jobs")["jobs"][0]["id"]));
    assert_eq!(
        Vec::from_iter(attempts.iter().map(|attempt| text(&attempt["state"]))),
        ["succeeded", "killed", "succeeded"]
    );
}

#[test]
fn a_terminal_shows_progress_and_a_pipe_does_not() {
    let pool = Pool::start(None, "");
    let run = "run --tasks 2 -- sh -c 'sleep 0.$((MITTEN_TASK_INDEX * 9))'";
    let on_a_terminal = ["env", "TERM=xterm", "python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"];
    assert_has(&pool.mitten_under(&on_a_terminal, run).stdout, "/2 tasks, ");
    assert_eq!(pool.mitten(run).stderr, "");
}
