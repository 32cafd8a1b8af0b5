//! What a task sees, and that it leaves nothing behind.

use std::collections::BTreeMap;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::pool::{Pool, User};
use crate::support::{assert_has, is_alive, processes_in, signal, status_of, text, until};

/// Leaves a daemon with no parent, group, session or environment in common with it, and a file.
/// Prints the daemon's id, its own, and its folder.
const LITTER: &str =
    "touch file; daemon=$(env -i setsid sh -c 'sleep 600 >/dev/null 2>&1 & echo $!'); echo $daemon $$ $HOME";

struct Litter {
    daemon: u32,
    task: u32,
    folder: String,
}

impl Litter {
    fn of(pool: &Pool, id: &str) -> Self {
        Self::in_line(&pool.first_line(id))
    }

    fn in_line(line: &str) -> Self {
        let words = Vec::from_iter(line.split(' '));
        Self { daemon: words[0].parse().unwrap(), task: words[1].parse().unwrap(), folder: words[2].into() }
    }

    fn is_gone(&self) -> bool {
        !is_alive(self.daemon) && !is_alive(self.task) && !Path::new(&self.folder).exists()
    }
}

fn parent(pid: u32) -> u32 {
    status_of(pid, "PPid").unwrap()
}

#[test]
fn a_task_has_its_own_variables_and_none_of_the_starters() {
    let user = User::new(None);
    assert!(
        user.command("pool start")
            .env("PASSWORD", "hunter2")
            .env("JAVA_HOME", "/jdk")
            .output()
            .unwrap()
            .status
            .success()
    );
    let pool = user.into_pool();
    let output = pool.mitten("run -- env").ok();
    let env = BTreeMap::from_iter(output.lines().map(|line| line.split_once('=').unwrap()));
    let (job, worker) = (&pool.json("jobs")["jobs"][0], &pool.workers()[0]);
    let seen = [
        "MITTEN_JOB_ID",
        "MITTEN_TASK_INDEX",
        "MITTEN_ATTEMPT",
        "MITTEN_HOST",
        "MITTEN_WORKER_ID",
        "JAVA_HOME",
        "TMPDIR",
    ]
    .map(|name| env[name]);
    assert_eq!(json!(seen), json!([job["id"], "0", "1", worker["host"], worker["id"], "/jdk", env["HOME"]]));
    assert!(!output.contains("hunter2") && !output.contains(&pool.token), "{output}");
    until("its folder is gone", || !Path::new(env["HOME"]).exists());
}

#[test]
fn a_jobs_variables_replace_the_pools_for_that_job_alone() {
    let pool = Pool::start(None, "mitten.worker.vcores=1 mitten.pool.max-workers=1");
    pool.write("bin/tool", "/usr/bin/env");
    pool.shell("chmod +x bin/tool");
    let values = |flags_and_program: &str, name: &str| {
        let output = pool.mitten(&format!("run {flags_and_program}")).ok();
        Vec::from_iter(output.lines().filter_map(|line| line.strip_prefix(&format!("{name}=")).map(String::from)))
    };
    let bin = pool.path("bin").display().to_string();
    let path = |flags_and_program: &str| {
        let [path] = &values(flags_and_program, "PATH")[..] else { panic!("PATH is not set once") };
        let (path, last) = path.rsplit_once(':').unwrap();
        assert_has(last, "/tasks/");
        path.to_owned()
    };
    assert_eq!(path(&format!("--env PATH={bin} -- /usr/bin/env")), bin);
    assert_eq!(values(&format!("--env PATH={bin} --env A=b=c -- tool"), "A"), ["b=c"]);
    assert_eq!(values("--env HOME=/nowhere -- env", "HOME"), ["/nowhere"]);
    assert_eq!(path("-- env"), "/usr/bin:/bin");
    assert!(values("-- env", "A").is_empty());
}

#[test]
fn a_task_never_inherits_what_the_last_one_did_to_its_folder() {
    let pool = Pool::start(None, "");
    let kept = pool.write("kept/file", "");
    let link = format!("cd ..; rmdir $HOME; ln -s {} $HOME", kept.parent().unwrap().display());
    for mess in [
        "mkdir -p a/b; touch a/b/c .hidden; chmod 0 a/b a .",
        "chmod 777 .",
        "rmdir $HOME",
        "rm -r $(dirname $HOME)",
        &link,
    ] {
        assert_eq!(pool.ended(&pool.submit(json!({"command": mess})))["state"], "succeeded");
        assert_eq!(pool.mitten("run -- sh -c 'ls -A; stat -c %a .'").ok(), "700", "after {mess}");
    }
    assert!(kept.exists());
}

#[test]
fn a_daemon_dies_with_its_own_task_and_not_with_its_neighbour() {
    let pool = Pool::start(None, "");
    let ids = ["first", "second"].map(|gate| pool.submit(json!({"command": format!("{LITTER}; {}", pool.gate(gate))})));
    let [first, second] = ids.each_ref().map(|id| Litter::of(&pool, id));
    pool.open("first");
    pool.ended(&ids[0]);
    assert!(first.is_gone() && is_alive(second.daemon));
    pool.send("DELETE", &format!("/v1/jobs/{}", ids[1]), "");
    pool.ended(&ids[1]);
    assert!(second.is_gone());
}

#[test]
fn a_task_is_asked_to_stop_and_then_made_to() {
    let pool = Pool::start(None, "");
    let id = pool.submit(json!({"command": format!("trap 'echo asked' TERM; {LITTER}; while :; do sleep 0.05; done")}));
    let litter = Litter::of(&pool, &id);
    pool.mitten(&format!("kill {id}")).ok();
    assert_eq!(pool.attempts(&id)[0]["state"], "killed");
    assert!(litter.is_gone());
    assert_has(&pool.mitten(&format!("logs {id}")).ok(), "asked");
}

#[test]
fn the_death_of_a_slot_or_a_worker_costs_no_retry_and_leaves_nothing() {
    let pool = Pool::start(None, "");
    for generations in [1, 2] {
        let id = pool.submit(json!({"command": format!("[ $MITTEN_ATTEMPT = 2 ] && exit; {LITTER}; sleep 600")}));
        let litter = Litter::of(&pool, &id);
        signal((0..generations).fold(litter.task, |pid, _| parent(pid)), Signal::SIGKILL);
        assert_eq!(
            Vec::from_iter(pool.attempts(&id).iter().map(|attempt| text(&attempt["state"]))),
            ["lost", "succeeded"]
        );
        until("the first attempt is cleared away", || litter.is_gone());
    }
}

#[test]
fn a_task_that_keeps_killing_its_slot_fails_at_the_fifth() {
    let pool = Pool::start(None, "");
    let ran = pool.mitten("run -- sh -c 'kill -KILL $PPID; sleep 600'");
    assert_has(&ran.error(), "was lost too many times");
    assert_eq!(pool.attempts(&text(&pool.json("jobs")["jobs"][0]["id"])).len(), 5);
}

#[test]
fn workers_that_no_master_comes_for_end_their_tasks() {
    let pool = Pool::start(None, "mitten.worker.master-timeout=2s");
    let id = pool.submit(json!({"command": format!("[ $MITTEN_ATTEMPT = 1 ] || exit 0; {LITTER}; sleep 600")}));
    let litter = Litter::of(&pool, &id);
    pool.await_journal(&id);
    pool.kill_master();
    until("nothing of the pool runs", || {
        litter.is_gone() && processes_in(pool.folder.path().to_str().unwrap()).is_empty()
    });
    assert_has(&pool.mitten("workers").error(), "does not answer");
    assert_eq!(pool.mitten("run -- echo again").ok(), "again");
    pool.mitten(&format!("wait {id}")).ok();
}

#[test]
fn peak_memory_is_what_the_task_really_used() {
    let pool = Pool::start(None, "");
    let peak =
        |command: &str| pool.attempts(&pool.submit(json!({"command": command})))[0]["peak_memory_mb"].as_u64().unwrap();
    assert!((100..140).contains(&peak("dd if=/dev/zero of=/dev/null bs=100M count=1")));
    // Linux counts what a process had before `exec`, so no figure is much below the memory of the task's slot.
    let small = peak("true");
    let slot_kb: u64 = pool.mitten("run -- sh -c 'grep VmHWM /proc/$PPID/status | tr -dc 0-9'").ok().parse().unwrap();
    assert!(small <= slot_kb / 1024 + 2, "{small} MB, in a slot of {slot_kb} kB");
}

#[test]
fn a_memory_hog_dies_alone_and_uses_a_retry() {
    let pool = Pool::start(None, "");
    let holding = |megabytes: u32| {
        format!("dd if=/dev/zero bs={megabytes}M count=1 | (head -c 1 >/dev/null; echo full; {})", pool.gate("go"))
    };
    let neighbour = pool.submit(json!({"command": holding(300), "memory_mb": 400}));
    pool.first_line(&neighbour);
    let hog = pool.submit(json!({"command": holding(200), "memory_mb": 100, "retries": 1}));
    let job = pool.ended(&hog);
    assert_eq!(json!([job["state"], job["exit_code"], pool.attempts(&hog).len()]), json!(["failed", 137, 2]));
    assert_has(&text(&job["failure"]["reason"]), "MB against a booking of 100 MB");
    pool.open("go");
    assert_eq!(pool.attempts(&neighbour)[0]["state"], "succeeded");
}

#[test]
fn a_worker_that_cannot_make_a_folder_is_replaced() {
    let pool = Pool::start(None, "");
    pool.mitten("run -- sh -c 'cd ../../..; mv tasks was-tasks; touch tasks'").ok();
    let attempts = pool.attempts(&pool.submit(json!({"command": "true"})));
    assert_eq!(json!([attempts[0]["state"], attempts[1]["state"]]), json!(["lost", "succeeded"]));
    assert_has(&text(&attempts[0]["reason"]), "could not set up");
}

#[test]
fn a_folder_that_has_vanished_is_not_held_against_the_next_task() {
    let pool = Pool::start(None, "");
    let used = pool.mitten("run -- sh -c 'echo $HOME'").ok();
    let next = Path::new(&used).with_file_name("1");
    until("the next task's folder is ready", || next.exists());
    std::fs::remove_dir(next).unwrap();
    assert_eq!(pool.mitten("run -- echo ran").ok(), "ran");
}

#[test]
fn a_hung_worker_is_given_up_and_its_task_runs_elsewhere() {
    let pool = Pool::start(None, "mitten.worker.master-timeout=3s");
    let id = pool.submit(json!({"command": format!("[ $MITTEN_ATTEMPT = 1 ] || exit 0; {LITTER}; sleep 600")}));
    let litter = Litter::of(&pool, &id);
    signal(parent(parent(litter.task)), Signal::SIGSTOP);
    let attempts = pool.attempts(&id);
    assert_has(&text(&attempts[0]["reason"]), "silent");
    assert_eq!(pool.job(&id)["state"], "succeeded");
    until("the first attempt is cleared away", || litter.is_gone());
}

#[test]
fn a_worker_whose_master_is_frozen_ends_its_tasks() {
    let pool = Pool::start(None, "mitten.worker.master-timeout=3s");
    let id = pool.submit(json!({"command": format!("[ $MITTEN_ATTEMPT = 1 ] || exit 0; {LITTER}; sleep 600")}));
    let litter = Litter::of(&pool, &id);
    let master = parent(parent(parent(litter.task)));
    signal(master, Signal::SIGSTOP);
    until("the attempt is cleared away", || litter.is_gone());
    signal(master, Signal::SIGCONT);
    assert_eq!(pool.ended(&id)["state"], "succeeded");
}

#[test]
fn a_job_can_be_killed_even_if_its_slot_hangs() {
    let pool = Pool::start(None, "");
    let id = pool.submit(json!({"command": format!("{LITTER}; sleep 600")}));
    let litter = Litter::of(&pool, &id);
    signal(parent(litter.task), Signal::SIGSTOP);
    pool.mitten(&format!("kill {id}")).ok();
    assert_eq!(pool.ended(&id)["state"], "killed");
    assert!(litter.is_gone());
}

#[test]
fn a_time_out_holds_even_if_the_slot_hangs() {
    let pool = Pool::start(None, "");
    let command = format!("{LITTER} > {}; kill -STOP $PPID; sleep 600", pool.path("litter").display());
    let id = pool.submit(json!({"command": command, "timeout_s": 2}));
    assert_eq!(pool.ended(&id)["exit_code"], 124);
    assert!(Litter::in_line(&pool.shell("cat litter")).is_gone());
}

#[test]
fn a_task_ends_with_its_first_process_whoever_has_its_pipes() {
    let pool = Pool::start(None, "");
    pool.write("in", "line\n".repeat(200_000));
    let linger = format!("exec 3<&0; sleep 600 <&3 & echo $! >> {}", pool.path("daemons").display());
    pool.mitten(&format!("run --input in -- sh -c '{linger}'")).ok();
    let step = format!("'{linger}; head -1'");
    pool.mitten(&format!("mapreduce --input in --output out --mapper {step} --combiner {step} --reducer {step}")).ok();
    assert_eq!(pool.shell("cat out/part*"), "line");
    let daemons = Vec::from_iter(pool.shell("cat daemons").lines().map(|pid| pid.parse().unwrap()));
    assert!(daemons.len() >= 4 && !daemons.into_iter().any(is_alive));
}

#[test]
fn a_folder_is_removed_however_deep_and_locked() {
    let user = User::new(None);
    user.mitten_under(&["prlimit", "--nofile=256"], "pool start").ok();
    let dig = r#"perl -e 'print $ENV{HOME}; for (1..5000) { mkdir "d" or die; chdir "d"; chmod 0100, ".." }'"#;
    let folder = user.mitten(&format!("run -- {dig}")).ok();
    assert!(folder.starts_with('/') && !Path::new(&folder).join("d").exists());
}

#[test]
fn an_attempt_whose_worker_and_slot_die_together_does_not_run_beside_its_successor() {
    let pool = Pool::start(None, "");
    let command = format!("[ $MITTEN_ATTEMPT = 1 ] || {{ {}; exit; }}; {LITTER}; sleep 600", pool.gate("go"));
    let id = pool.submit(json!({"command": command}));
    let litter = Litter::of(&pool, &id);
    let keepers = [parent(litter.task), parent(parent(litter.task))];
    for how in [Signal::SIGSTOP, Signal::SIGKILL] {
        for keeper in keepers {
            signal(keeper, how);
        }
    }
    until("there is a second attempt", || {
        pool.get(&format!("/v1/jobs/{id}/tasks"))["tasks"][0]["attempts"][1].is_object()
    });
    assert!(!is_alive(litter.task) && !is_alive(litter.daemon));
    pool.open("go");
    until("its folder is gone", || litter.is_gone());
}
