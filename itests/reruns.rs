//! Finding out what has failed, and running a job again.

use serde_json::json;

use crate::support::pool::{Pool, User};
use crate::support::{assert_has, eventually, text};

const WRITE: &str = "-- sh -c 'mkdir $MITTEN_OUTPUT/$0; echo $0 > $MITTEN_OUTPUT/$0/$MITTEN_TASK_INDEX'";

/// The names below `folder`, and then the files' contents. It reads them on any storage.
fn contents(user: &User, folder: &str) -> String {
    user.shell("rm -rf copy");
    user.mitten(&format!("fs get {folder} copy")).ok();
    user.shell("cd copy; { find * -type f | LC_ALL=C sort; find * -type f | xargs cat; } | xargs")
}

/// The pool has `fs.trash.interval`. `root` is a location, and `trashed` says where the trash has the folder `root/out`.
pub(crate) fn replace_and_skip(pool: &Pool, root: &str, trashed: &str) {
    let (out, run) = (format!("{root}/out"), |flags: &str| pool.mitten(&format!("run --output {root}/out {flags}")));
    run(&format!("--if-exists replace --tasks 2 {WRITE} old")).ok();
    assert_has(&run("-- true").error(), "--if-exists replace");
    assert_eq!(run("--if-exists skip -- echo ran").ok(), "");
    let failing = "sh -c 'touch $MITTEN_OUTPUT/$MITTEN_TASK_INDEX; exit $MITTEN_TASK_INDEX'";
    assert_eq!(run(&format!("--if-exists replace --tasks 2 --keep-going -- {failing}")).code, 1);
    assert_has(&run("--if-exists replace --tasks 2 -- sh -c 'touch $MITTEN_OUTPUT/x'").error(), "two tasks wrote x");
    assert_has(&run(&format!("--if-exists replace --input {out}/old -- true")).error(), "input");
    assert_eq!(contents(pool, &out), "_SUCCESS old/0 old/1 old old");
    run(&format!("--if-exists replace {WRITE} new")).ok();
    assert_eq!(contents(pool, &out), "_SUCCESS new/0 new");
    assert_eq!(contents(pool, trashed), "old/0 old/1 old old");

    pool.write("precious", "mine");
    pool.mitten(&format!("fs put precious {root}/other/")).ok();
    for choice in ["replace", "skip"] {
        let refusal = pool.mitten(&format!("run --output {root}/other --if-exists {choice} -- true")).error();
        assert_has(&refusal, "has no _SUCCESS");
    }
    assert_eq!(contents(pool, &format!("{root}/other")), "precious mine");
}

#[test]
fn an_output_is_replaced_only_by_a_complete_one() {
    let pool = Pool::start(None, "fs.trash.interval=60");
    replace_and_skip(&pool, "data", "data/.Trash/Current/out");
    // What a failed job has left may go, unless someone has added to it.
    let half = "run --output half --tasks 2 --keep-going -- sh -c 'touch $MITTEN_OUTPUT/a; exit $MITTEN_TASK_INDEX'";
    assert_eq!(pool.mitten(half).code, 1);
    pool.write("half/mine", "");
    assert_has(&pool.mitten("run --output half --if-exists replace -- true").error(), "has no _SUCCESS");
    pool.shell("rm half/mine; mkdir empty");
    for folder in ["half", "empty"] {
        pool.mitten(&format!("run --output {folder} --if-exists replace {WRITE} x")).ok();
        assert_eq!(contents(&pool, folder), "_SUCCESS x/0 x");
    }
    let running = pool.mitten(&format!("submit --output half/inner -- sh -c '{}'", pool.gate("go"))).ok();
    pool.await_field(&running, "/state", "running");
    pool.shell("touch home/_SUCCESS");
    assert_has(&pool.mitten("run --output half --if-exists replace -- true").error(), "inner");
    assert_has(&pool.mitten("run --output home --if-exists replace -- true").error(), "staging");
}

#[test]
fn a_failure_names_its_input_and_a_retry_takes_new_flags() {
    let pool = Pool::start(None, "");
    pool.shell("mkdir in; echo good > in/a; echo bad > in/b; echo bad > in/c; printf 'x\\ny z\\n' > lines");
    pool.write(
        "work",
        "read -r word; [ $word = good ] || { echo first >&2; echo \"not $word\" >&2; exit 3; }; touch $MITTEN_OUTPUT/a",
    );
    let ran = pool.mitten("run --input in --output out --keep-going --max-parallel 1 --file work -- sh work");
    assert_has(&ran.stderr, &format!("exited with code 3; its input was {}", pool.path("in/b").display()));
    let id = text(&pool.json("jobs")["jobs"][0]["id"]);
    let failed = pool.json(&format!("tasks {id} --failed"))["tasks"].take();
    assert_eq!(
        json!([failed[1]["index"], failed[1]["exit_code"], failed[1]["last_words"], failed[2]]),
        json!([2, 3, "not bad", null])
    );
    let table = pool.mitten(&format!("tasks {id} --failed")).ok();
    for part in ["in/c", "not bad", &text(&failed[0]["attempts"][0]["host"])] {
        assert_has(&table, part);
    }
    assert_has(&pool.mitten("run --each-line lines -- test x =").stderr, "its input was y z");

    assert_has(&pool.mitten(&format!("retry {id} --output other")).error(), "cannot change in a retry");
    pool.write("work", "echo $WORD; touch $MITTEN_OUTPUT/$MITTEN_TASK_INDEX");
    assert_eq!(
        pool.mitten(&format!("retry {id} --wait --file work --memory 300m --env WORD=mended")).ok(),
        "mended\nmended"
    );
    assert_eq!(
        (&*pool.shell("ls out | xargs"), &pool.json("jobs")["jobs"][0]["memory_mb"]),
        ("1 2 _SUCCESS a", &json!(300))
    );
}

#[test]
fn a_running_tasks_status_is_shown_and_an_empty_output_is_warned_of() {
    let pool = Pool::start(None, "");
    let id = pool
        .mitten(&format!("submit --output out -- sh -c 'echo reporter:status:half way >&2; {}'", pool.gate("go")))
        .ok();
    let await_status = |user: &User| {
        eventually("the status is shown", || {
            user.mitten(&format!("tasks {id}")).ok().contains("half way").then_some(())
        })
    };
    await_status(&pool);
    pool.await_journal(&id);
    pool.kill_master();
    let pool = pool.user.start("");
    await_status(&pool);
    pool.open("go");
    assert_has(&pool.mitten(&format!("wait {id}")).stderr, "MITTEN_OUTPUT");
    assert!(!pool.mitten(&format!("tasks {id}")).ok().contains("half way"));
}
