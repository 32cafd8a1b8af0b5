//! Pools that outlive their delegation tokens, which here last a minute.

use std::thread;

use nix::sys::signal::Signal;
use serde_json::json;

use super::alone;
use crate::support::cluster::Cluster;
use crate::support::faults::{self, master_of, steady_pool};
use crate::support::pool::Pool;
use crate::support::traffic::Traffic;
use crate::support::{assert_has, items, signal, text, until};

const OTHER_PROFILE: &str = "mitten.profile.other.min-workers=0";

#[test]
fn with_a_keytab_or_with_pool_renew_a_pool_outlives_its_first_token() {
    let (cluster, _turn) = alone();
    cluster.put("/lifetimes/in", "", b"read");
    cluster.control("stop", "nn");
    cluster.control("activate", "nn2");
    cluster.restart_standby("nn");
    let outcomes =
        thread::scope(|scope| [with_keytab, by_hand].map(|it| scope.spawn(move || it(cluster))).map(|it| it.join()));
    cluster.control("stop", "nn2");
    cluster.control("activate", "nn");
    cluster.restart_standby("nn2");
    assert!(outcomes.iter().all(Result::is_ok));
}

fn with_keytab(cluster: &Cluster) {
    let keytab = format!("mitten.security.keytab={}/kdc/alice.keytab", cluster.folder.display());
    let pool = steady_pool(cluster, &format!("{keytab} mitten.security.principal=alice {OTHER_PROFILE}"));
    let (application, traffic) = (pool.application_id(), Traffic::start(&pool));
    await_first_tokens_death(cluster, &pool, || ());
    let last = traffic.await_jobs(1);
    signal(master_of(&application), Signal::SIGKILL);
    traffic.await_master_after(&last);
    for profile in ["default", "other"] {
        let read = format!(
            "submit --profile {profile} --input /lifetimes/in -- sh -c 'grep -q read && {}'",
            traffic.roll_call
        );
        pool.mitten(&format!("wait {}", traffic.expect(pool.mitten(&read).ok()))).ok();
    }
    assert_eq!(pool.mitten("pool status").stderr, "");
    faults::finish(cluster, &pool, traffic).assert_nothing_ran_twice();
}

fn by_hand(cluster: &Cluster) {
    let pool = steady_pool(cluster, OTHER_PROFILE);
    let is_warned = || pool.send("GET", "/metrics", "").body.contains("\nmitten_delegation_expiring 1\n");
    pool.peer("page.py", &[&pool.url, "see_warning"]);
    assert!(is_warned());
    assert_has(&pool.mitten("pool status").stderr, "run `kinit` and `mitten pool renew`");
    let renew = || assert!(pool.json("pool renew")["delegation"]["warning"].is_null());
    renew();
    await_first_tokens_death(cluster, &pool, || {
        if is_warned() {
            renew()
        }
    });
    renew();
    assert_eq!(pool.mitten("run --profile other --input /lifetimes/in -- cat").ok(), "read");

    // A successor has only the first token, so it says so and ends. Nothing is lost.
    let id = pool.submit(json!({"command": "true", "hosts": ["absent"], "strict": true}));
    let application = pool.application_id();
    signal(master_of(&application), Signal::SIGKILL);
    until("a successor has tried", || {
        cluster.container_logs(&application, "stderr").contains("no longer takes the pool's")
    });
    cluster.call("PUT", &format!("/apps/{application}/state"), &json!({"state": "KILLED"}));
    until("the application has ended", || cluster.application(&application)["state"] == "KILLED");
    let pool = pool.user.start("");
    assert_eq!(items(&pool.get("/v1/jobs?state=pending")["jobs"]).iter().map(|job| text(&job["id"])).next(), Some(id));
}

/// The one in the first master's container, by the NameNode's own word.
fn await_first_tokens_death(cluster: &Cluster, pool: &Pool, meanwhile: impl Fn()) {
    let token = super::secrets::hdfs_token_in(
        &std::fs::read(format!("/proc/{}/cwd/container_tokens", pool.first_master())).unwrap(),
    );
    let url = format!("{}/webhdfs/v1/?op=GETFILESTATUS&delegation={token}", cluster.web(2, 9870));
    until("the first token is dead", || {
        meanwhile();
        cluster.http.send("GET", &url, &[], b"").unwrap().body.contains("has expired")
    });
}
