//! Starting, finding and stopping local pools, and clusters that cannot be reached.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::pool::{Pool, Ran, User};
use crate::support::{assert_has, items, processes_in, signal, status_of, text, until, xml};

#[test]
fn with_nothing_configured_run_starts_a_pool_that_ends_by_itself() {
    let user = User::new(None);
    let ran = user.mitten("run -D mitten.pool.idle-timeout=3s -- echo hello");
    assert_has(&ran.stderr, "a local pool was started");
    assert_eq!(ran.ok(), "hello");
    until("the pool has stopped", || user.mitten("pool status").stderr.contains("is not running"));
    until("its folder is gone", || !user.path(&format!("home/run/{}", user.pool_name)).exists());
    assert!(processes_in(user.folder.path().to_str().unwrap()).is_empty());
}

#[test]
fn a_job_that_meets_the_end_of_such_a_pool_starts_the_next() {
    let user = User::new(None);
    // A worker that cannot exit keeps the pool in its last moment until it is killed.
    let task =
        user.mitten("run -D mitten.pool.idle-timeout=1s -D mitten.pool.min-workers=1 -- sh -c 'echo $PPID'").ok();
    status_of(task.parse().unwrap(), "PPid").into_iter().for_each(|worker| signal(worker, Signal::SIGSTOP));
    until("the pool is ending", || !user.mitten("pool status").stdout.contains("running"));
    assert_eq!(user.mitten("run -- echo next").ok(), "next");
}

#[test]
fn a_pool_does_not_keep_the_lock_of_the_script_that_started_it() {
    let user = User::new(None);
    let runs = [(); 2].map(|()| user.mitten_under(&["flock", "--nonblock", "lock"], "run -- true").code);
    assert_eq!(runs, [0, 0]);
}

#[test]
fn scripts_that_start_at_once_share_one_pool() {
    let user = User::new(None);
    let runs =
        [(); 6].map(|()| user.command("run -- true").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    runs.into_iter().for_each(|run| _ = Ran::from(run.wait_with_output().unwrap()).ok());
    assert_eq!(items(&user.json("jobs")["jobs"]).len(), 6);
}

#[test]
fn starting_twice_is_starting_once() {
    let pool = Pool::start(None, "");
    assert_eq!(pool.json("pool start")["url"], *pool.url);
    assert_eq!(pool.json("pool list")["pools"][0]["name"], *pool.pool_name);
    assert_has(&pool.mitten("serve").error(), "already running");
    assert_has(&pool.mitten("--pool ../up pool start").error(), "cannot name a pool");
    assert_has(&pool.mitten("--pool other jobs").error(), "the pool other is not running");
}

#[test]
fn a_pool_is_found_by_its_variables_or_without_its_bookmark() {
    let pool = Pool::start(None, "");
    assert_eq!(
        pool.mitten("pool env").ok(),
        format!("export MITTEN_URL={}\nexport MITTEN_TOKEN={}", pool.url, pool.token)
    );
    let stranger = pool.elsewhere();
    let direct = |token: &str| {
        Ran::from(
            stranger
                .command("run -- echo direct")
                .env("MITTEN_URL", &pool.url)
                .env("MITTEN_TOKEN", token)
                .output()
                .unwrap(),
        )
    };
    assert_eq!(direct(&pool.token).ok(), "direct");
    assert_has(&direct("wrong").error(), "the token is not this pool's");

    let bookmark = pool.write(&format!("home/bookmarks/{}.json", pool.pool_name), "damaged");
    assert_eq!(pool.json("pool status")["url"], *pool.url);
    for file in [bookmark, pool.path(&format!("home/pools/{}/master.json", pool.pool_name))] {
        assert_has(&std::fs::read_to_string(&file).unwrap(), "\"version\":1");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn stop_lets_jobs_end_and_takes_no_new_ones() {
    let pool = Pool::start(None, "");
    let done = pool.path("done");
    pool.submit(json!({"command": format!("{}; echo >> {}", pool.gate("go"), done.display()), "tasks": 3}));
    let mut stop = pool.command("pool stop").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    until("the pool is stopping", || pool.get("/v1/pool")["state"] == "stopping");
    assert_eq!(pool.send("POST", "/v1/jobs", r#"{"command": "true"}"#).status, 503);
    pool.open("go");
    assert!(stop.wait().unwrap().success());
    assert_eq!(std::fs::read_to_string(done).unwrap(), "\n\n\n");
    assert_has(&pool.mitten("pool stop").ok(), "is not running");
}

#[test]
fn stop_now_kills_jobs_and_tells_those_who_wait() {
    let pool = Pool::start(None, "");
    let mut run =
        pool.command("run -- sh -c 'echo up; sleep 600'").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    std::io::Read::read_exact(run.stdout.as_mut().unwrap(), &mut [0; 3]).unwrap();
    pool.mitten("pool stop --now").ok();
    assert_eq!(run.wait().unwrap().code(), Some(137));
    assert!(processes_in(pool.folder.path().to_str().unwrap()).is_empty());
}

#[test]
fn serve_runs_in_the_foreground_until_it_is_signalled() {
    let user = User::new(None);
    let mut serve = user.command("serve").stderr(Stdio::null()).spawn().unwrap();
    until("it takes jobs", || user.mitten("pool status").code == 0);
    assert_eq!(user.mitten("run -- echo served").ok(), "served");
    signal(serve.id(), Signal::SIGTERM);
    assert!(serve.wait().unwrap().success());
    assert_has(&user.mitten("workers").error(), "is not running");
}

#[test]
fn the_master_takes_a_free_port_of_its_range_or_says_why_not() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (user, port) = (User::new(None), taken.local_addr().unwrap().port());
    assert_has(&user.mitten(&format!("pool start -D mitten.master.port={port}")).error(), "Address already in use");
    let pool = user.start(&format!("-D mitten.master.port={port}-{}", port + 100));
    let chosen: u16 = pool.url.rsplit(':').next().unwrap().parse().unwrap();
    assert!((port + 1..=port + 100).contains(&chosen));
}

#[test]
fn workers_grow_with_demand_and_shrink_to_the_reserve() {
    let pool =
        Pool::start(None, "mitten.pool.max-workers=4 mitten.pool.min-idle-workers=1 mitten.pool.idle-timeout=200ms");
    pool.await_workers(1);
    let id = pool.submit(json!({"command": pool.gate("go"), "tasks": 4}));
    pool.await_field(&id, "/progress/running", 4);
    let states = Vec::from_iter(pool.await_workers(3).iter().map(|worker| text(&worker["state"])));
    assert_eq!(states.iter().filter(|state| *state == "idle").count(), 1, "{states:?}");
    pool.open("go");
    pool.await_workers(1);
}

#[test]
fn an_unreachable_cluster_is_one_clear_line() {
    let user = User::new(None);
    // Bound but not listening, so that it refuses connections and nobody else can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = socket.local_addr().unwrap();
    let refused = "Connection refused (os error 111)";
    let over_rpc = format!("; and over RPC, the ResourceManager at {closed}: {refused}");
    let addresses = format!("yarn.resourcemanager.webapp.address={closed} yarn.resourcemanager.address={closed}");
    for (file_system, service, more) in
        [("file:///", "ResourceManager", &*over_rpc), (&*format!("webhdfs://{closed}"), "NameNode", "")]
    {
        user.write("hadoop/core-site.xml", xml(&format!("fs.defaultFS={file_system}")));
        user.write("hadoop/yarn-site.xml", xml(&addresses));
        let message = Ran::from(user.command("pool start").env("HADOOP_CONF_DIR", "hadoop").output().unwrap()).error();
        assert_eq!(message, format!("error: cannot reach the {service} at http://{closed} ({refused}){more}\n"));
    }
    assert_has(&user.mitten("pool start --provider yarn").error(), "set HADOOP_CONF_DIR");
}
