//! A pool beside the real ResourceManager, for those who launch everything through that.

use std::process::Command;

use nix::sys::signal::Signal;

use super::shared;
use crate::support::pool::{Pool, Ran, User, succeed};
use crate::support::{assert_has, eventually, project_file, signal, text, until};

#[test]
fn yarns_own_clients_get_the_same_answers_from_a_pool() {
    let (cluster, _turn) = shared();
    let queues = "~root.queues=default,etl ~root.default.capacity=60 ~root.etl.capacity=40";
    let pool = Pool::start(Some(cluster), &format!("{queues} yarn.cluster.max-application-priority=10"));
    pool.shell("echo unpacked > word && tar czf env.tgz word");
    cluster.put("/drop-in/env.tgz", "", &std::fs::read(pool.path("env.tgz")).unwrap());
    let time =
        cluster.hdfs("GET", "/drop-in/env.tgz", "op=GETFILESTATUS")["FileStatus"]["modificationTime"].to_string();
    let (manager, host) = (format!("http://{}:8088", cluster.master_host()), cluster.master_host());
    // The link itself names this machine, which the cluster does not listen as.
    let id = pool.application_id();
    assert!(text(&cluster.application(&id)["trackingUrl"]).ends_with(&format!("/proxy/{id}/")));
    pool.peer("page.py", &[&format!("{manager}/proxy/{id}/"), "sign_in"]);
    pool.peer("yarn_api.py", &[&manager, &format!("hdfs://{host}:8020/drop-in/env.tgz"), &time]);
}

#[test]
pub(super) fn a_pool_that_was_started_with_curl_is_like_any_other() {
    let (cluster, _turn) = shared();
    let user = User::new(Some(cluster));
    user.configure("mitten.pool.max-workers=1 mitten.worker.memory-mb=512");
    let mut script = Command::new(project_file("scripts/start-pool-with-curl"));
    script.arg(env!("CARGO_BIN_EXE_mitten")).arg(user.path("conf/mitten-site.xml"));
    script.env("MITTEN_POOL", &user.pool_name).env("QUEUE", "etl").env("no_proxy", "*");
    script.envs([("RM_URL", 8088), ("NN_URL", 9870)].map(|(name, port)| (name, cluster.web(1, port))));
    script.envs(cluster.variables()).current_dir(user.folder.path());
    let exports = succeed(&mut script);
    assert!(exports.lines().take(2).eq(user.mitten("pool env").ok().lines().take(2)));
    assert_has(&user.shell(&format!("{exports}\n{} workers", env!("CARGO_BIN_EXE_mitten"))), "PROFILE");
    let pool = user.into_pool();
    assert_has(&pool.mitten("run -- printenv MITTEN_WORKER_ID").ok(), "container_");
    assert_eq!(pool.get("/v1/pool")["profiles"][0]["memory_mb"], 512);

    signal(pool.first_master(), Signal::SIGKILL);
    let env = eventually("a new master serves", || {
        Some(pool.mitten("pool env").stdout).filter(|it| !it.is_empty() && !it.contains(&pool.url))
    });
    assert_has(&env, &pool.token);
    pool.mitten("pool stop").ok();
    assert_has(&Ran::from(script.env("QUEUE", "nowhere").output().unwrap()).stderr, "unknown queue: nowhere");
}

#[test]
fn the_images_entry_point_keeps_a_pool_until_it_is_signalled() {
    let (cluster, _turn) = shared();
    for (user, provider) in [(User::new(Some(cluster)), "yarn"), (User::new(None), "local")] {
        let entry_point = |arguments: &[&str]| {
            let mut command = user.program(project_file("docker/entrypoint"));
            command.args(arguments).env("BIND", "127.0.0.1").env("PORT", "0");
            command
        };
        let mut container = entry_point(&[]).spawn().unwrap();
        until("the pool runs", || user.mitten("pool status").code == 0);
        assert_eq!(user.json("pool status")["provider"], provider);
        assert_eq!(succeed(&mut entry_point(&["run", "--", "echo", "hello"])), "hello\n");
        signal(container.id(), Signal::SIGTERM);
        assert!(container.wait().unwrap().success());
        assert_has(&user.mitten("pool status").error(), "is not running");
        let conf = project_file("docker/conf");
        succeed(entry_point(&["config", "check"]).env("HADOOP_CONF_DIR", &conf).env("MITTEN_CONF_DIR", &conf));
    }
}
