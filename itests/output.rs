//! That `_SUCCESS` is never wrong, whatever happens to an output folder. Each test runs on a disk here, and on HDFS
//! from `yarn::data`.

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::pool::{Pool, User};
use crate::support::{assert_has, text, until};

const WRITE: &str = "echo $MITTEN_JOB_ID > $MITTEN_OUTPUT/$MITTEN_TASK_INDEX";

/// A local pool, and a folder for its jobs' output.
pub(crate) struct Bench<'a> {
    pool: Pool,
    hdfs: Option<&'a Cluster>,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(hdfs: Option<&'a Cluster>) -> Self {
        let user = User::new(hdfs);
        user.configure("mitten.pool.max-workers=1 mitten.worker.vcores=4");
        Self { pool: user.start("--provider local"), hdfs }
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.pool.path("data").display())
    }

    fn list(&self, folder: &str) -> String {
        match self.hdfs {
            Some(hdfs) => hdfs.list(&self.path(folder)).join(" "),
            None => self.pool.shell(&format!("LC_ALL=C ls {} | xargs", self.path(folder))),
        }
    }

    fn put(&self, file: &str, contents: &str) {
        match self.hdfs {
            Some(hdfs) => hdfs.put(&self.path(file), "overwrite=true", contents.as_bytes()),
            None => drop(self.pool.write(&self.path(file), contents)),
        }
    }

    fn remove(&self, name: &str) {
        match self.hdfs {
            Some(hdfs) => {
                assert_eq!(hdfs.hdfs("DELETE", &self.path(name), "op=DELETE&recursive=true")["boolean"], true)
            }
            None => drop(self.pool.shell(&format!("rm -r {}", self.path(name)))),
        }
    }

    /// A job whose tasks 0 and 1 have succeeded, and whose task 2 waits for a gate with the folder's name.
    fn start_writing(&self, folder: &str) -> String {
        let command = format!("{WRITE}; [ $MITTEN_TASK_INDEX != 2 ] || {}", self.pool.gate(folder));
        let id = self.pool.submit(json!({"command": command, "tasks": 3, "output": self.path(folder)}));
        self.pool.await_field(&id, "/progress/succeeded", 2);
        id
    }

    fn half_written(&self, folder: &str) -> String {
        let id = self.start_writing(folder);
        self.pool.mitten(&format!("kill {id}")).ok();
        self.pool.open(folder);
        until("the folder is in order", || self.list(folder) == "0 1");
        id
    }

    fn gated(&self, gate: &str, output: &str) -> Value {
        json!({"stages": [
            {"name": "gate", "command": self.pool.gate(gate)},
            {"name": "write", "after": ["gate"], "command": WRITE, "output": output},
        ]})
    }

    #[track_caller]
    fn failure(&self, id: &str) -> String {
        let job = self.pool.ended(id);
        assert_eq!(job["state"], "failed", "{job}");
        text(&job["failure"]["reason"])
    }

    /// Returns how many tasks that took.
    #[track_caller]
    fn retry_to_the_end(&self, id: &str, folder: &str) -> Value {
        let mut retry = self.pool.ended(&self.pool.mitten(&format!("retry {id}")).ok());
        assert_eq!((&retry["state"], &*self.list(folder)), (&json!("succeeded"), "0 1 2 _SUCCESS"), "{retry}");
        retry["progress"]["total"].take()
    }
}

macro_rules! on_each_storage {
    ($($test:ident),+ $(,)?) => {
        pub(crate) fn run_all_on(hdfs: &Cluster) {
            $($test(&Bench::new(Some(hdfs)));)+
        }

        mod on_a_disk {$(
            #[test]
            fn $test() {
                super::$test(&super::Bench::new(None));
            }
        )+}
    };
}

on_each_storage! {
    a_folder_that_is_meddled_with_while_it_is_written_gets_no_mark,
    a_retry_completes_the_folder_as_it_is_now_or_says_why_not,
    a_folder_has_one_writer_however_it_is_spelled_and_whenever_it_appears,
    a_task_cannot_lose_a_file_to_a_reserved_name,
    killing_a_dead_pools_jobs_leaves_what_any_kill_leaves,
}

fn a_folder_that_is_meddled_with_while_it_is_written_gets_no_mark(bench: &Bench) {
    /// It is given the job's id.
    type Meddling<'a> = &'a dyn Fn(&str);
    let meddlings: [(&str, Meddling<'_>, &str); 4] = [
        ("whole", &|_| bench.remove("whole"), "not the 3 files"),
        ("uploads", &|id| bench.remove(&format!("uploads/_temporary/{id}")), "not the 3 files"),
        ("stray", &|_| bench.put("stray/other", ""), "holds 4 files"),
        ("taken", &|_| bench.put("taken/1", "other"), "two tasks wrote 1"),
    ];
    for (folder, meddle, reason) in meddlings {
        let id = bench.start_writing(folder);
        meddle(&id);
        bench.pool.open(folder);
        assert_has(&bench.failure(&id), reason);
        assert!(!bench.list(folder).contains('_'), "{}", bench.list(folder));
        assert_has(&bench.pool.mitten(&format!("retry {id}")).error(), "remove it");
        bench.remove(folder);
        assert_eq!(bench.retry_to_the_end(&id, folder), 3);
    }
}

fn a_retry_completes_the_folder_as_it_is_now_or_says_why_not(bench: &Bench) {
    let id = bench.half_written("kept");
    assert_eq!(bench.retry_to_the_end(&id, "kept"), 1);
    assert_has(&bench.pool.mitten(&format!("retry {id}")).error(), "has a _SUCCESS from elsewhere");

    let id = bench.half_written("removed");
    bench.remove("removed");
    assert_eq!(bench.retry_to_the_end(&id, "removed"), 3);

    let id = bench.half_written("thinned");
    bench.remove("thinned/0");
    assert_has(&bench.pool.mitten(&format!("retry {id}")).error(), "holds 1 file of 15 bytes, where it held 2 files");

    let id = bench.half_written("rewritten");
    bench.put("rewritten/0", "of the old size");
    assert_has(&bench.pool.mitten(&format!("retry {id}")).error(), "has files that were renamed or written again");
}

fn a_folder_has_one_writer_however_it_is_spelled_and_whenever_it_appears(bench: &Bench) {
    let (pool, path) = (&bench.pool, bench.path("out"));
    let first = pool.submit(bench.gated("first", &path));
    let url = format!("{}://{path}", if bench.hdfs.is_some() { "hdfs" } else { "file" });
    let mut spellings = vec![format!("{path}/"), bench.path("./out"), url, bench.path("out/inside"), bench.path("")];
    if bench.hdfs.is_none() {
        pool.shell("ln -s . link");
        spellings.push(format!("{}/data/out", pool.path("link").display()));
    }
    for spelling in spellings {
        let reply = pool.send("POST", "/v1/jobs", bench.gated("first", &spelling).to_string());
        assert_has(&reply.body, &format!("the output folder of the unfinished job {first}"));
    }

    // Another pool knows nothing of this one's jobs.
    let other = Bench::new(bench.hdfs);
    let command = format!("{WRITE}; {}", pool.gate("other"));
    let writing = other.pool.submit(json!({"command": command, "output": path}));
    let late = other.pool.submit(bench.gated("late", &bench.path("made")));
    other.pool.await_field(&writing, "/state", "running");
    pool.open("first");
    assert_has(&bench.failure(&first), &format!("is being written by the stage main of job {writing}"));
    pool.open("other");
    assert_eq!((&other.pool.ended(&writing)["state"], &*bench.list("out")), (&json!("succeeded"), "0 _SUCCESS"));

    bench.put("made/precious", "");
    pool.open("late");
    assert_has(&other.failure(&late), "exists already");
    assert_eq!(bench.list("made"), "precious");
}

fn a_task_cannot_lose_a_file_to_a_reserved_name(bench: &Bench) {
    let run = |script: &str| {
        bench.pool.submit(json!({"command": format!("cd $MITTEN_OUTPUT; {script}"), "output": bench.path("out")}))
    };
    for script in ["mkdir _temporary; echo data > _temporary/x", "echo data > _temporary", "echo data > _SUCCESS"] {
        assert_has(&bench.failure(&run(script)), "has a name that the output folder itself needs");
    }
    assert_eq!(
        bench.pool.ended(&run("mkdir -p _temporary a/_temporary; touch _SUCCESS a/_temporary/x"))["state"],
        "succeeded"
    );
    assert_eq!([bench.list("out"), bench.list("out/a/_temporary")], ["_SUCCESS a", "x"]);
}

fn killing_a_dead_pools_jobs_leaves_what_any_kill_leaves(bench: &Bench) {
    let id = bench.start_writing("out");
    bench.pool.await_journal(&id);
    bench.pool.kill_master();
    bench.pool.mitten("pool stop --now").ok();
    assert_eq!(bench.list("out"), "0 1");
    bench.pool.open("out");
    bench.pool.mitten("pool start --provider local").ok();
    bench.pool.mitten(&format!("wait {}", bench.pool.mitten(&format!("retry {id}")).ok())).ok();
    assert_eq!(bench.list("out"), "0 1 2 _SUCCESS");
}
