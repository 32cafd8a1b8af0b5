//! Processes that are kept between tasks.

use serde_json::{Value, json};

use crate::support::pool::Pool;
use crate::support::{assert_has, is_alive, text, until};

/// It runs each message as a script, which answers.
const SERVER: &str = r#"while read -r line; do
    case $line in *message*) script=${line#*message\":\"}; echo $$; eval "${script%%\"*}";; esac
done"#;

fn job(script: &str, more: Value) -> Value {
    let mut job = json!({"command": SERVER, "keep_warm": {"message": script}});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

/// The job once it has ended, its process, and the rest of its output.
fn run(pool: &Pool, job: Value) -> (Value, u32, String) {
    let id = pool.submit(job);
    let (job, log) = (pool.ended(&id), pool.mitten(&format!("logs {id}")).ok() + "\n");
    let (pid, rest) = log.split_once('\n').unwrap();
    (job, pid.parse().unwrap(), rest.trim().into())
}

#[test]
fn one_process_serves_jobs_that_are_alike_and_each_finds_it_tidy() {
    let pool = Pool::start(None, "");
    let (_, first, child) = run(&pool, job("touch left; sleep 1000 & echo $!; echo 0 >&0", json!({})));
    until("what it started is gone", || !is_alive(child.parse().unwrap()));
    let (failed, second, listing) = run(&pool, job("ls -A; echo 3 >&0", json!({})));
    assert_eq!((second, &*listing, &failed["exit_code"]), (first, "", &json!(3)));
    assert!(!failed.to_string().contains("ls -A"));
    assert_ne!(run(&pool, job("echo 0 >&0", json!({"env": {"A": "b"}}))).1, first);

    let token = pool.mitten("token create ann").ok();
    pool.write("job.json", job("echo 0 >&0", json!({})).to_string());
    let mut submit = pool.command("submit job.json");
    let id = crate::support::pool::succeed(submit.env("MITTEN_URL", &pool.url).env("MITTEN_TOKEN", token));
    assert_ne!(pool.first_line(id.trim()), first.to_string());
}

#[test]
fn it_has_a_tasks_own_files_for_that_task_alone() {
    let pool = Pool::start(None, "");
    let with = |name: &str, contents: &str, lasting: &str| {
        let script = format!("ls -A; cat {name} lasting; echo 0 >&0");
        pool.write("job.json", job("", json!({"keep_warm": {"message": script, "task_files": [name]}})).to_string());
        pool.write(name, contents);
        pool.write("lasting", lasting);
        pool.mitten(&format!("submit job.json --file {name} --file lasting"))
    };
    let seen = |name: &str, contents: &str, lasting: &str| {
        let id = with(name, contents, lasting).ok();
        assert_eq!(pool.ended(&id)["state"], "succeeded");
        let log = pool.mitten(&format!("logs {id}")).ok();
        log.split_once('\n').map(|(pid, rest)| (pid.to_owned(), rest.replace('\n', " "))).unwrap()
    };
    let (first, found) = seen("a", "1", "x");
    assert_eq!(found, "a lasting 1x");
    assert_eq!(seen("b", "2", "x"), (first.clone(), "b lasting 2x".into()));
    assert_eq!(seen("b", "1", "x"), (first.clone(), "b lasting 1x".into()));
    assert_ne!(seen("b", "1", "y").0, first);

    let unknown = job("", json!({"keep_warm": {"task_files": ["c"]}}));
    pool.write("job.json", unknown.to_string());
    assert_has(&pool.mitten("submit job.json --file a").error(), "none of `files` is called \"c\"");
}

#[test]
fn it_yields_its_memory_only_when_that_is_needed_and_ends_in_time() {
    let pool = Pool::start(None, "");
    let (_, pid, _) = run(&pool, job("echo 0 >&0", json!({})));
    assert_has(&pool.mitten("workers").ok(), "256 MB kept warm");
    pool.mitten("run --memory 256 -- true").ok();
    assert!(is_alive(pid));
    pool.mitten(&format!("run --memory 257 -- test ! -e /proc/{pid}")).ok();
    assert_eq!(pool.workers()[0]["warm_memory_mb"], 0);

    let (_, pid, _) = run(&pool, job("", json!({"keep_warm": {"message": "echo 0 >&0", "for_s": 0.1}})));
    until("it has expired", || !is_alive(pid) && pool.workers()[0]["warm_memory_mb"] == 0);
    let (_, pid, _) = run(&pool, job("echo 0 >&0", json!({})));
    pool.mitten("pool stop").ok();
    until("it has ended with its worker", || !is_alive(pid));
}

#[test]
fn it_is_kept_after_a_stop_that_it_heeds_but_not_after_an_exit_or_nonsense() {
    let pool = Pool::start(None, "");
    let id = pool.submit(job("read -r stop; echo $stop; echo 0 >&0", json!({})));
    let pid = pool.first_line(&id).parse().unwrap();
    pool.mitten(&format!("kill {id}")).ok();
    assert_has(&pool.mitten(&format!("logs {id}")).ok(), r#"{"stop":true}"#);

    let (exited, same, _) = run(&pool, job("exit 7", json!({})));
    assert_eq!((&exited["exit_code"], same), (&json!(7), pid));
    let (garbled, next, _) = run(&pool, job("echo fine >&0", json!({})));
    assert_has(&text(&garbled["failure"]["reason"]), "its answer was not an exit code");
    assert!(next != pid && !is_alive(next));
}
