//! The commands on jobs, on a local pool.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::pool::Pool;
use crate::support::{assert_has, is_alive, signal, text};

/// Starts a command, and returns once it has printed a line.
fn until_first_line(pool: &Pool, arguments: &str) -> (Child, BufReader<ChildStdout>, String) {
    let mut child = pool.command(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut stdout, mut line) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    stdout.read_line(&mut line).unwrap();
    (child, stdout, line.trim_end().to_owned())
}

#[test]
fn run_passes_on_the_output_and_the_exit_code() {
    let pool = Pool::start(None, "");
    let ran = pool.mitten("run --env A=b=c -- sh -c 'echo $A; echo err >&2'");
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, "b=c\n", "err\n"));
    pool.write("not-a-program", "");
    for (arguments, code, message) in [
        ("-- sh -c 'exit 42'".to_owned(), 42, "exited with code 42"),
        ("-- sh -c 'kill -SEGV $$'".into(), 139, "SIGSEGV"),
        ("-- no-such-program".into(), 127, "\"no-such-program\" was not found"),
        (format!("-- {}", pool.path("not-a-program").display()), 126, "not-a-program\" cannot be run"),
        ("--timeout 50ms -- sleep 600".into(), 124, "timed out after 0.05 s"),
        ("--memory 1g -- true".into(), 125, "memory_mb: 1024 is more than"),
        ("--no-such-flag -- true".into(), 125, "unexpected argument"),
    ] {
        let ran = pool.mitten(&format!("run {arguments}"));
        assert_eq!((ran.code, &*ran.stdout), (code, ""), "{ran:?}");
        assert_has(&ran.stderr, message);
    }
}

#[test]
fn bytes_that_are_not_text_come_through_whole() {
    let pool = Pool::start(None, "");
    let mut rng = fastrand::Rng::with_seed(1);
    let bytes = Vec::from_iter(std::iter::repeat_with(|| rng.u8(..)).take(3 << 20));
    let output = pool.command(&format!("run -- cat {}", pool.write("blob", &bytes).display())).output().unwrap();
    assert!(output.stdout == bytes);
    let id = text(&pool.json("jobs")["jobs"][0]["id"]);
    assert!(pool.command(&format!("logs {id}")).output().unwrap().stdout == bytes);
}

#[test]
fn every_task_of_an_array_runs_once_and_has_its_own_lines() {
    let pool = Pool::start(None, "");
    let output = pool.mitten("run --tasks 300 -- sh -c 'printf x; /bin/echo $MITTEN_TASK_INDEX'").ok();
    let mut indexes = Vec::from_iter(output.lines().map(|line| line[1..].parse::<u32>().unwrap()));
    indexes.sort();
    assert_eq!(indexes, Vec::from_iter(0..300));
}

#[test]
fn keep_going_runs_every_task_and_reports_the_failure() {
    let ran = Pool::start(None, "").mitten(
        "run --tasks 4 --max-parallel 1 --keep-going -- sh -c 'echo \
        $MITTEN_TASK_INDEX; exit $((MITTEN_TASK_INDEX % 2 * 3))'",
    );
    assert_eq!((ran.code, &*ran.stdout), (3, "0\n1\n2\n3\n"));
    assert_has(&ran.stderr, "2 tasks failed");
}

#[test]
fn a_signal_to_run_kills_the_job() {
    let pool = Pool::start(None, "");
    for sent in [Signal::SIGINT, Signal::SIGTERM] {
        let (mut run, _stdout, task) = until_first_line(&pool, "run -- sh -c 'echo $$; exec sleep 600'");
        signal(run.id(), sent);
        assert_eq!(run.wait().unwrap().code(), Some(137));
        assert!(!is_alive(task.parse().unwrap()));
        assert_eq!(pool.json("jobs")["jobs"][0]["state"], "killed");
    }
}

#[test]
fn a_closed_pipe_kills_the_job() {
    let pool = Pool::start(None, "");
    let (mut run, stdout, _) = until_first_line(&pool, "run -- sh -c 'while echo y; do sleep 0.01; done'");
    drop(stdout);
    assert_eq!(run.wait().unwrap().code(), Some(141));
    assert_eq!(pool.json("jobs")["jobs"][0]["state"], "killed");
}

#[test]
fn the_same_key_attaches_to_the_job_of_a_run_that_crashed() {
    let pool = Pool::start(None, "");
    let arguments = format!("run --idempotency-key once -- sh -c 'echo $MITTEN_JOB_ID; {}'", pool.gate("go"));
    let (mut run, _stdout, id) = until_first_line(&pool, &arguments);
    run.kill().unwrap();
    run.wait().unwrap();
    pool.open("go");
    assert_eq!(pool.mitten(&arguments).ok(), id);
}

#[test]
fn logs_can_be_followed_from_before_the_task_starts() {
    let pool = Pool::start(None, "");
    let blocker = pool.mitten("submit --vcores 2 -- sleep 600").ok();
    let id = pool.mitten(&format!("submit -- sh -c 'echo one; {}; echo two'", pool.gate("go"))).ok();
    assert_eq!(pool.mitten(&format!("logs {id}")).ok(), "");
    let mut logs = pool.command(&format!("logs -f {id}")).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(pool.json(&format!("kill {blocker}"))["state"], "killed");
    let (mut stdout, mut seen) = (BufReader::new(logs.stdout.take().unwrap()), String::new());
    stdout.read_line(&mut seen).unwrap();
    pool.open("go");
    stdout.read_to_string(&mut seen).unwrap();
    assert_eq!((&*seen, logs.wait().unwrap().code()), ("one\ntwo\n", Some(0)));
    assert_eq!([&id, &blocker].map(|job| pool.mitten(&format!("wait {job}")).code), [0, 137]);
}

#[test]
fn a_raised_priority_goes_first() {
    let pool = Pool::start(None, "");
    pool.submit(json!({"command": pool.gate("go"), "vcores": 2}));
    let order = pool.path("order");
    let ids = ["first", "second"]
        .map(|name| pool.mitten(&format!("submit --vcores 2 -- sh -c 'echo {name} >> {}'", order.display())).ok());
    assert_eq!(pool.json(&format!("priority {} -3", ids[0]))["priority"], -3);
    pool.open("go");
    pool.mitten(&format!("wait {}", ids[0])).ok();
    assert_eq!(std::fs::read_to_string(order).unwrap(), "second\nfirst\n");
}

#[test]
fn a_job_file_is_read_as_people_save_it() {
    let pool = Pool::start(None, "");
    let job = "{\n  \"command\": \"echo héllo\",\n  \"name\": \"old\"\n}\n";
    let utf16 = Vec::from_iter(format!("\u{feff}{job}").encode_utf16().flat_map(u16::to_le_bytes));
    for contents in [job.into(), format!("\u{feff}{}", job.replace('\n', "\r\n")).into_bytes(), utf16] {
        pool.write("job.json", contents);
        let submitted = pool.json("submit --name new job.json");
        assert_eq!((&submitted["name"], &*pool.first_line(&text(&submitted["id"]))), (&json!("new"), "héllo"));
    }
    pool.write("job.json", "{\"command\": \"true\",\n}");
    assert_has(&pool.mitten("submit job.json").error(), "job.json: not valid JSON");
    assert_has(&pool.mitten("submit hostname").error(), "a command goes after --");
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let pool = Pool::start(None, "");
    let id = pool.submit(json!({"command": r"printf '\033[2J' >&2; false", "name": "a\u{1b}[2J\nb"}));
    pool.ended(&id);
    for command in ["jobs".to_owned(), format!("status {id}")] {
        let shown = pool.mitten(&command).ok();
        assert!(!shown.contains('\u{1b}') && shown.contains(r"a\u{1b}[2J\nb"), "{shown}");
    }
}

#[test]
fn json_from_run_stays_off_the_jobs_output() {
    let ran = Pool::start(None, "").mitten("run --json -- echo out");
    assert_eq!(
        (&*ran.stdout, &serde_json::from_str::<Value>(&ran.stderr).unwrap()["state"]),
        ("out\n", &json!("succeeded"))
    );
}
