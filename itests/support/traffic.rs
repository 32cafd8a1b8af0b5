//! A steady stream of jobs from a client that tries again until each is acknowledged, and the
//! checks that none of them came to harm.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::pool::{Pool, Ran, User};
use super::{Http, items, processes_in, text, until};

const TASKS: usize = 3;
/// Jobs with this tag are checked by whoever has submitted them.
pub(crate) const GUEST: &str = "guest";

pub(crate) struct Traffic<'a> {
    user: &'a User,
    /// A shell command by which a task counts its start, and prints its name.
    pub(crate) roll_call: String,
    /// The jobs beside the stream, of which the first runs from the start to the finish.
    others: RefCell<Vec<String>>,
    log: Arc<Log>,
    client: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Log {
    done: Mutex<Vec<Done>>,
    refusals: Mutex<Vec<Value>>,
    is_over: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct Done {
    id: String,
    /// Of the master that said so.
    pub(crate) url: String,
    pub(crate) at: Instant,
}

/// What came of it, once every acknowledged job is known to have succeeded.
pub(crate) struct Outcome {
    pub(crate) jobs: usize,
    /// Starts of those jobs' tasks, as the tasks themselves counted them, beyond one each.
    pub(crate) restarts: usize,
}

impl<'a> Traffic<'a> {
    pub(crate) fn start(pool: &'a Pool) -> Self {
        let record = format!("echo $MITTEN_JOB_ID.$MITTEN_TASK_INDEX | tee -a {}", pool.write("starts", "").display());
        let long_job = pool.submit(json!({"command": format!("{record}; {}", pool.gate("finish"))}));
        pool.first_line(&long_job);
        let job = json!({"command": format!("{record}; sleep 0.0$MITTEN_TASK_INDEX"), "tasks": TASKS}).to_string();
        let (log, mut find) =
            (Arc::new(Log::default()), pool.command("--json pool env -D mitten.worker.master-timeout=1s"));
        let (shared, mut url, mut token) = (log.clone(), pool.url.clone(), pool.token.clone());
        let client = std::thread::spawn(move || {
            let http = Http::with_timeout(Duration::from_secs(15));
            let mut is_unsure = false;
            while is_unsure || !shared.is_over.load(Ordering::Relaxed) {
                let key = shared.done.lock().unwrap().len().to_string();
                let headers = [("Authorization", &*format!("Bearer {token}")), ("Idempotency-Key", &key)];
                let reply = http.send("POST", &format!("{url}/v1/jobs?wait=10"), &headers, job.as_bytes());
                is_unsure = true;
                match reply.map(|reply| (reply.status, reply.json())) {
                    Ok((201, job)) if job["ended_at"].is_null() => {}
                    Ok((201, job)) => {
                        let done = Done { id: text(&job["id"]), url: url.clone(), at: Instant::now() };
                        shared.done.lock().unwrap().push(done);
                        is_unsure = false;
                    }
                    Ok((503, problem)) => {
                        shared.refusals.lock().unwrap().push(problem);
                        std::thread::sleep(Duration::from_millis(100));
                    }
                    _ if Arc::strong_count(&shared) == 1 => return,
                    _ => {
                        if let Ok(env) = serde_json::from_str::<Value>(&Ran::from(find.output().unwrap()).stdout) {
                            (url, token) = (text(&env["MITTEN_URL"]), text(&env["MITTEN_TOKEN"]));
                        }
                    }
                }
            }
        });
        Self { user: pool, roll_call: record, others: vec![long_job].into(), log, client: Some(client) }
    }

    /// For a job beside the stream, whose tasks print only the roll call.
    pub(crate) fn expect(&self, job: String) -> String {
        self.others.borrow_mut().push(job.clone());
        job
    }

    /// Waits until so many more have ended, and returns the last.
    pub(crate) fn await_jobs(&self, count: usize) -> Done {
        let wanted = self.log.done.lock().unwrap().len() + count;
        until(&format!("{count} more jobs have ended"), || self.log.done.lock().unwrap().len() >= wanted);
        self.log.done.lock().unwrap()[wanted - 1].clone()
    }

    /// The first job that a master other than those before it saw to its end.
    pub(crate) fn await_master_after(&self, earlier: &Done) -> Done {
        let is_later = |done: &&Done| done.at > earlier.at && done.url != earlier.url;
        super::eventually("the next master runs a job", || self.log.done.lock().unwrap().iter().find(is_later).cloned())
    }

    /// The problem documents of the submissions that got 503.
    pub(crate) fn refusals(&self) -> Vec<Value> {
        self.log.refusals.lock().unwrap().clone()
    }

    /// Checks every job, then stops the pool and checks that nothing of it is left.
    pub(crate) fn finish(mut self) -> Outcome {
        self.await_jobs(3);
        self.log.is_over.store(true, Ordering::Relaxed);
        self.client.take().unwrap().join().unwrap();
        self.user.open("finish");
        self.user.mitten(&format!("wait {}", self.others.borrow()[0])).ok();
        let (env, http) = (self.user.json("pool env"), Http::new());
        let authorization = format!("Bearer {}", text(&env["MITTEN_TOKEN"]));
        let get = |path: String| {
            let url = format!("{}/v1/{path}", text(&env["MITTEN_URL"]));
            http.send("GET", &url, &[("Authorization", &authorization)], b"").unwrap()
        };
        let ids = Vec::from_iter(self.log.done.lock().unwrap().iter().map(|done| done.id.clone()));
        let own = items(&self.user.json("jobs")["jobs"]).into_iter().filter(|job| job["tags"][0] != GUEST);
        let listed = BTreeSet::from_iter(own.map(|job| text(&job["id"])));
        assert_eq!(listed, ids.into_iter().chain(self.others.take()).collect(), "a job was lost, or made twice");
        let mut tasks = 0;
        for id in &listed {
            for task in items(&get(format!("jobs/{id}/tasks")).json()["tasks"]) {
                let mut states = Vec::from_iter(items(&task["attempts"]).iter().map(|attempt| text(&attempt["state"])));
                states.retain(|state| state != "lost" && state != "preempted");
                assert_eq!(states, ["succeeded"], "{id}: {task}");
                let index = &task["index"];
                assert_eq!(get(format!("jobs/{id}/logs?task={index}")).body, format!("{id}.{index}\n"));
                tasks += 1;
            }
        }
        let workers = items(&get("workers".into()).json()["workers"]);
        self.user.mitten("pool stop").ok();
        until("no worker is left", || workers.iter().all(|worker| processes_in(&text(&worker["id"])).is_empty()));
        // A job that was dispatched and never acknowledged may have run too. It is then not listed.
        let starts = std::fs::read_to_string(self.user.path("starts")).unwrap();
        let starts = starts.lines().filter(|line| listed.contains(line.split('.').next().unwrap())).count();
        Outcome { jobs: listed.len(), restarts: starts - tasks }
    }
}

impl Drop for Traffic<'_> {
    fn drop(&mut self) {
        self.log.is_over.store(true, Ordering::Relaxed);
    }
}

impl Outcome {
    #[track_caller]
    pub(crate) fn assert_nothing_ran_twice(self) -> Self {
        assert_eq!(self.restarts, 0, "tasks were started again");
        self
    }
}
