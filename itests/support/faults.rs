//! Things that break under a stream of jobs. The tests run short forms of these, and the `faults`
//! benchmark the long ones.

use std::cell::OnceCell;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::pool::{Pool, User};
use super::traffic::{Outcome, Traffic};
use super::{
    assert_has, eventually, has_argument, is_alive, is_master, items, processes_in, signal, started_at, text, until,
};

/// Two workers that outlive their master.
pub(crate) fn steady_pool(cluster: &Cluster, settings: &str) -> Pool {
    let size = "mitten.pool.min-workers=2 mitten.pool.max-workers=2 mitten.yarn.max-attempts=100";
    let pool = Pool::start(Some(cluster), &format!("{size} {settings}"));
    await_running(cluster, &pool, 2);
    pool
}

/// Waits for so many workers that YARN has seen running: it keeps no others when their master dies.
pub(crate) fn await_running(cluster: &Cluster, pool: &Pool, count: usize) {
    let are_up = |workers: &Vec<Value>| workers.len() == count && workers.iter().all(|it| it["state"] != "starting");
    let workers = eventually(&format!("there are {count} workers"), || Some(pool.workers()).filter(are_up));
    let ids = Vec::from_iter(workers.iter().map(|worker| text(&worker["id"])));
    until("YARN has seen the workers run", || {
        let log = std::fs::read_to_string(cluster.folder.join("logs/rm.log")).unwrap()
            + &std::fs::read_to_string(cluster.folder.join("logs/rm2.log")).unwrap_or_default();
        ids.iter().all(|id| log.contains(&format!("{id} Container Transitioned from ACQUIRED to RUNNING")))
    });
}

/// Also checks that YARN has every container back, and that staging has only the history.
pub(crate) fn finish(cluster: &Cluster, pool: &Pool, traffic: Traffic<'_>) -> Outcome {
    finish_leaving(cluster, pool, traffic, &["journal", "keep.json"])
}

/// Like [`finish`], for a pool whose history has more than a journal. `left` is all that its folder must hold.
pub(crate) fn finish_leaving(cluster: &Cluster, pool: &Pool, traffic: Traffic<'_>, left: &[&str]) -> Outcome {
    let status = eventually("the pool answers", || {
        serde_json::from_str::<Value>(&pool.mitten("--json pool status").stdout).ok()
    });
    let (application, outcome) = (text(&status["application_id"]), traffic.finish());
    assert_eq!(cluster.application(&application)["finalStatus"], "SUCCEEDED");
    until("no process is left", || processes_in(&application).is_empty());
    let folder = format!("/user/{}/.mitten/pools/{}", text(&status["user"]), pool.pool_name);
    assert_eq!(cluster.list(&folder), left);
    let journal = cluster.list(&format!("{folder}/journal"));
    assert!(journal.len() == 1 && journal[0].ends_with(".snapshot"), "{journal:?}");
    outcome
}

pub(crate) fn master_of(application: &str) -> u32 {
    processes_in(application).into_iter().find(|pid| is_master(*pid, "yarn-master")).unwrap()
}

/// Returns how long each new process took to see a job to its end.
pub(crate) fn master_kills(cluster: &Cluster, count: usize) -> (Outcome, Vec<Duration>) {
    let pool = steady_pool(cluster, "");
    let (application, traffic) = (pool.application_id(), Traffic::start(&pool));
    let master = || master_of(&application);
    let mut rng = fastrand::Rng::with_seed(1);
    let kill = |_| {
        let last = traffic.await_jobs(rng.usize(1..40));
        std::thread::sleep(Duration::from_micros(rng.u64(..50_000)));
        signal(master(), Signal::SIGKILL);
        traffic.await_master_after(&last).at - started_at(master())
    };
    let times = (0..count).map(kill).collect();
    (finish(cluster, &pool, traffic).assert_nothing_ran_twice(), times)
}

/// For a master on this machine. `flags` start its successor.
pub(crate) fn frozen_master(pool: Pool, flags: &str) -> Outcome {
    let (traffic, frozen) = (Traffic::start(&pool), pool.master());
    let last = traffic.await_jobs(3);
    // A request that the master finds waiting the moment that it thaws.
    let mut late = TcpStream::connect(&pool.url["http://".len()..]).unwrap();
    signal(frozen, Signal::SIGSTOP);
    let job = json!({"command": format!("touch {}", pool.path("dispatched").display())}).to_string();
    let head = format!("Host: pool\r\nAuthorization: Bearer {}\r\nContent-Length: {}", pool.token, job.len());
    write!(late, "POST /v1/jobs HTTP/1.1\r\n{head}\r\n\r\n{job}").unwrap();
    pool.mitten(&format!("pool start {flags}")).ok();
    signal(frozen, Signal::SIGCONT);
    until("the old master has ended", || !is_alive(frozen));
    let mut answer = String::new();
    drop(late.read_to_string(&mut answer));
    assert!(!answer.contains("201 Created"), "{answer}");
    traffic.await_master_after(&last);
    let outcome = traffic.finish();
    assert!(!pool.path("dispatched").exists());
    outcome.assert_nothing_ran_twice()
}

pub(crate) fn worker_kills(cluster: &Cluster, count: usize) -> Outcome {
    let pool = steady_pool(cluster, "");
    let traffic = Traffic::start(&pool);
    for _ in 0..count {
        traffic.await_jobs(5);
        kill_a_worker(&pool);
    }
    finish(cluster, &pool, traffic)
}

/// Returns once the pool has its two workers again.
pub(crate) fn kill_a_worker(pool: &Pool) {
    let container = text(&pool.await_workers(2)[0]["id"]);
    signal(
        processes_in(&container).into_iter().find(|pid| has_argument(*pid, "yarn-worker")).unwrap(),
        Signal::SIGKILL,
    );
    until("it is replaced", || pool.await_workers(2).iter().all(|worker| worker["id"] != *container));
}

/// Each in turn, so that the journal's pipeline is hit, and a master is replaced while one is away.
pub(crate) fn data_node_kills(cluster: &Cluster, nodes: &[u32]) -> Outcome {
    let pool = steady_pool(cluster, "");
    let (application, traffic) = (pool.application_id(), Traffic::start(&pool));
    for node in nodes {
        cluster.control("stop", &format!("dn{node}"));
        let last = traffic.await_jobs(20);
        signal(master_of(&application), Signal::SIGKILL);
        traffic.await_master_after(&last);
        cluster.restart_data_node(*node);
    }
    finish(cluster, &pool, traffic).assert_nothing_ran_twice()
}

/// Returns how long after the NameNode was started again a job ran.
pub(crate) fn name_node_away(cluster: &Cluster, absence: Duration) -> (Outcome, Duration) {
    let pool = steady_pool(cluster, "");
    let traffic = Traffic::start(&pool);
    let running =
        traffic.expect(pool.submit(json!({"command": format!("{}; {}", pool.gate("go"), traffic.roll_call)})));
    let stopped = Instant::now();
    cluster.control("stop", "nn");
    let problem = eventually("new jobs are refused", || traffic.refusals().pop());
    assert_has(&text(&problem["detail"]), "the journal cannot be written: cannot reach the NameNode");
    let refused = pool.send("POST", "/v1/jobs", r#"{"command": "true"}"#);
    assert_eq!((refused.status, refused.headers.contains_key("retry-after")), (503, true));
    pool.open("go");
    assert_eq!(pool.ended(&running)["state"], "succeeded");
    std::thread::sleep(absence.saturating_sub(stopped.elapsed()));
    let started = Instant::now();
    cluster.control("start", "nn");
    let took = traffic.await_jobs(1).at - started;
    cluster.await_name_node();
    (finish(cluster, &pool, traffic).assert_nothing_ran_twice(), took)
}

/// A quota stands for a full file system. It bites at the files of a flood, and at the journal's next log, which many
/// tasks with less output bring about.
pub(crate) fn full_disk(cluster: &Cluster) -> Outcome {
    let pool = steady_pool(cluster, "");
    let traffic = Traffic::start(&pool);
    let folder = format!("/user/{}/.mitten/pools/{}", text(&pool.get("/v1/pool")["user"]), pool.pool_name);
    let set_quota = |bytes: i64| cluster.hdfs("PUT", &folder, &format!("op=SETQUOTA&storagespacequota={bytes}"));
    set_quota(1);
    let flood = format!("head -c 20000000 /dev/zero >&2; {}", traffic.roll_call);
    let flood = traffic.expect(pool.submit(json!({"command": flood})));
    let filler = format!("head -c 1000000 /dev/zero >&2; {}", traffic.roll_call);
    let filler = traffic.expect(pool.submit(json!({"command": filler, "tasks": 20})));
    let problem = eventually("new jobs are refused", || traffic.refusals().pop());
    assert_has(&text(&problem["detail"]), "quota");
    set_quota(-1);
    assert_eq!(pool.ended(&filler)["state"], "succeeded");
    assert_eq!(pool.ended(&flood)["state"], "succeeded");
    assert_eq!(pool.send("GET", &format!("/v1/jobs/{flood}/logs?stream=stderr"), "").body.len(), 20_000_000);
    traffic.finish().assert_nothing_ran_twice()
}

/// While `broken` runs, warm jobs go on. After `mended`, the pool can get containers again.
pub(crate) fn cluster_outage(cluster: &Cluster, broken: impl FnOnce(&Pool), mended: impl FnOnce(&Pool)) -> Outcome {
    let pool = steady_pool(cluster, "mitten.profile.other.min-workers=0");
    let traffic = Traffic::start(&pool);
    broken(&pool);
    traffic.await_jobs(20);
    mended(&pool);
    let cold = traffic.expect(pool.mitten(&format!("submit --profile other -- sh -c '{}'", traffic.roll_call)).ok());
    pool.mitten(&format!("wait {cold}")).ok();
    finish(cluster, &pool, traffic)
}

/// It comes back with no memory of its containers, which live on until the ResourceManager reports them lost.
pub(crate) fn node_manager_restart(cluster: &Cluster) -> Outcome {
    let daemon = OnceCell::new();
    let broken = |pool: &Pool| cluster.control("stop", daemon.get_or_init(|| node_manager_of_a_worker(cluster, pool)));
    cluster_outage(cluster, broken, |_| cluster.restart_node_manager(daemon.get().unwrap()))
}

/// If it can be, it is not the NodeManager of the master.
pub(crate) fn node_manager_of_a_worker(cluster: &Cluster, pool: &Pool) -> String {
    let hosts = Vec::from_iter(pool.workers().iter().map(|worker| text(&worker["host"])));
    let nodes = (1..=3).filter(|node| hosts.contains(&cluster.node(*node)));
    format!("nm{}", nodes.min_by_key(|node| pool.url.contains(&cluster.node(*node))).unwrap())
}

/// Another user's pool claims its share of a full cluster.
pub(crate) fn preemption(cluster: &Cluster) -> Outcome {
    // Two to a node leave no room for a seventh.
    let size = "-D mitten.worker.memory-mb=3584 -D mitten.pool.idle-timeout=1d";
    let six = "-D mitten.pool.min-workers=6 -D mitten.pool.max-workers=6";
    let pool = User::new(Some(cluster)).start(&format!("--queue etl {size} {six}"));
    pool.await_workers(6);
    let (application, traffic) = (pool.application_id(), Traffic::start(&pool));
    // Two more masters fill the cluster. With any room left, YARN would reserve it rather than preempt.
    let [owner, filler] = [(); 2].map(|()| User::new(Some(cluster)).start(size));
    assert_eq!(owner.ended(&owner.submit(json!({"command": "true"})))["state"], "succeeded");
    assert!(items(&pool.get("/v1/workers")["workers"]).len() < 6);
    assert_eq!(cluster.application(&application)["numNonAMContainerPreempted"], 0);
    drop((owner, filler));
    finish(cluster, &pool, traffic).assert_nothing_ran_twice()
}
