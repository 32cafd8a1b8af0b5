//! A second cluster, with Kerberos, `privacy`, HTTPS and HA. The main tests run on it again.

mod lifetimes;
mod login;
mod secrets;

use std::sync::{LazyLock, RwLockReadGuard, RwLockWriteGuard};

use super::{BED, Bed, SETTINGS};
use crate::support::cluster::Cluster;
use crate::support::faults;
use crate::support::jvm::{Hadoop, use_and_jvm};
use crate::support::pool::{Pool, User};
use crate::support::spark::Spark;
use crate::support::{assert_has, until};

/// The second NameNode issues tokens that last a minute, so a test that wants those makes it the active one.
/// Without AES, DataNodes would pass the binary on under 3DES, which takes minutes.
const OWN_SETTINGS: [&str; 8] = [
    "hadoop.rpc.protection=privacy",
    "dfs.encrypt.data.transfer.cipher.suites=AES/CTR/NoPadding",
    "dfs.namenode.delegation.token.max-lifetime=${token.life.${dfs.ha.namenode.id}}",
    "dfs.namenode.delegation.token.renew-interval=${token.lapse.${dfs.ha.namenode.id}}",
    "token.life.nn=7200000",
    "token.lapse.nn=3600000",
    "token.life.nn2=60000",
    "token.lapse.nn2=40000",
];

static SECURE: Bed = Bed::new(LazyLock::new(|| {
    // Without the last two, which hurry the ApplicationMasters' keys along.
    Cluster::start(
        &["--kerberos", "--https", "--ha", "--mapreduce"],
        &[&SETTINGS[..SETTINGS.len() - 2], &OWN_SETTINGS].concat(),
    )
}));

fn shared() -> (&'static Cluster, RwLockReadGuard<'static, ()>) {
    BED.set(&SECURE);
    super::shared()
}

fn alone() -> (&'static Cluster, RwLockWriteGuard<'static, ()>) {
    BED.set(&SECURE);
    super::alone()
}

macro_rules! again {
    ($($module:ident::$test:ident),+ $(,)?) => {$(
        #[test]
        fn $test() {
            BED.set(&SECURE);
            super::$module::$test();
        }
    )+};
}

again! {
    launch::a_pool_runs_job_after_job_in_one_container_and_gives_it_back,
    launch::a_pool_is_found_from_another_machine_and_started_only_once,
    launch::a_refusal_comes_with_yarns_reason,
    containers::the_pool_grows_to_its_maximum_and_shrinks_to_its_reserve,
    scheduling::tasks_land_on_the_hosts_they_name,
    scheduling::the_applications_priority_follows_jobs_that_wait_for_workers,
    data::a_script_from_an_archive_cleans_each_file_where_it_is,
    data::words_are_counted_across_blocks_on_their_hosts,
    faults::killed_masters_lose_no_job_and_restart_no_task,
    faults::killing_the_application_leaves_no_task_and_the_next_start_resumes_its_jobs,
    rest::a_killed_application_is_replaced_and_a_dead_master_leaves_none,
    drop_in::a_pool_that_was_started_with_curl_is_like_any_other,
}

#[test]
fn a_mapreduce_job_has_its_own_tokens_which_are_renewed_and_then_cancelled() {
    let (cluster, _turn) = alone();
    let pool = Pool::start(Some(cluster), "mitten.worker.memory-mb=4096 mitten.scheduler.locality-wait=0s");
    let hadoop = Hadoop::new(&pool, cluster);
    let jobs = hadoop.jobs("mitten with hadoop jar one.jar Jobs /user/alice/with join tiny");
    assert!(jobs.iter().all(|job| job.has_succeeded), "{jobs:?}");
    assert_has(&jobs[0].counters, "known=7");
    // Each task says which tokens it has, and the second job's runs in a JVM of the first's.
    let logs = Vec::from_iter(jobs.iter().map(|job| hadoop.log(&job.id, "--stage 1024mb-1vcores --task 0")));
    assert_eq!(use_and_jvm(&logs[1]), (2, use_and_jvm(&logs[0]).1));
    let numbers = Vec::from_iter(logs.iter().map(|log| {
        let said = log.lines().find(|line| line.contains("Executing with tokens")).unwrap();
        Vec::from_iter(said.split("sequenceNumber=").skip(1).map(|rest| rest.split(',').next().unwrap()))
    }));
    assert!(numbers.iter().all(|tokens| tokens.len() == 1) && numbers[0] != numbers[1], "{numbers:?}");
    for event in ["Token renewal for", "Token cancellation requested"] {
        let lines = cluster.shell(&format!("grep -h '{event}.*renewer=alice' logs/nn*.log"));
        for tokens in &numbers {
            assert_has(&lines, &format!("sequenceNumber={},", tokens[0]));
        }
    }
}

#[test]
fn spark_works_in_both_modes() {
    use super::spark::{drivers, executors, installed, is_long};
    let (cluster, _turn) = shared();
    let (pool, file) = (Pool::start(Some(cluster), "mitten.worker.memory-mb=4096"), "/spark/secure");
    cluster.put(file, "", b"line\n");
    let keytab =
        format!("--deploy-mode cluster --principal alice --keytab {}/kdc/alice.keytab", cluster.folder.display());
    for (spark, flags, has_keytab) in [(Spark::get("3.5"), "", false), (Spark::get("4"), &*keytab, true)] {
        let mut session = spark.session(&pool, &format!("{} --num-executors 1 {flags}", installed(spark)));
        assert_eq!(session.ask(&format!("sc.textFile('{file}', 1).collect()")), serde_json::json!(["line"]));
        assert_eq!(
            session.ask("sc._jvm.org.apache.hadoop.security.UserGroupInformation.isLoginKeytabBased()"),
            has_keytab
        );
        session.finish(&pool);
    }
    if is_long() {
        let spark = Spark::get("4");
        executors::applications_share_a_jvm_and_nothing_else(Spark::get("3.5"), cluster);
        for mode in ["client", "cluster"] {
            let flags = format!("{} --deploy-mode {mode}", installed(spark));
            drivers::a_driver_outlives_an_executor_and_a_master(spark, cluster, &flags);
        }
    }
}

#[test]
fn the_journal_is_written_natively_under_the_clusters_protection() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "");
    // More than one of SASL's messages holds.
    assert_eq!(pool.mitten("run -- head -c 300000 /dev/zero").ok().len(), 300_000);
    let application = pool.application_id();
    pool.mitten("pool stop").ok();
    let log = cluster.container_logs(&application, "stderr");
    // After another test's failover, the first ResourceManager that it tries is a standby.
    let is_trouble = |line: &str| line.contains("WARN") && !line.contains("a call to the ResourceManager failed");
    assert!(log.contains("the pool has stopped") && !log.lines().any(is_trouble), "{log}");
}

#[test]
fn rest_and_local_pools_read_hdfs_with_their_owners_ticket() {
    let (cluster, _turn) = shared();
    cluster.put("/ticket/in", "", b"read");
    for provider in ["rest", "local"] {
        let pool = User::new(Some(cluster)).start(&format!("--provider {provider} -D mitten.master.bind=127.0.0.1"));
        assert_eq!(pool.mitten("run --input /ticket/in -- cat").ok(), "read");
        assert_eq!(pool.url.starts_with("https:"), provider == "rest");
    }
}

#[test]
fn a_pool_works_through_a_failover_and_a_lone_standby_is_named() {
    let (cluster, _turn) = alone();
    let broken = |_: &Pool| {
        cluster.control("stop", "rm");
        let message = User::new(Some(cluster)).mitten("pool start").error();
        assert_has(&message, "(a standby, which knows of no active one): wait for a failover to end");
    };
    faults::cluster_outage(cluster, broken, |_| cluster.control("activate", "rm2"));
    // From now on the first that is asked is a standby, which knows none of the tokens.
    cluster.restart_standby("rm");
    until("every node is back", || cluster.call("GET", "/metrics", &().into())["clusterMetrics"]["activeNodes"] == 3);
    let pool = Pool::start(Some(cluster), "");
    pool.mitten("run -- true").ok();
    assert_ne!(pool.workers()[0]["rack"], "/default-rack");
}

#[test]
fn a_silent_resource_manager_is_passed_over_and_rpc_works_under_privacy() {
    let (cluster, _turn) = shared();
    // It takes connections and never answers, as a machine that hangs does.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let keys = ["hostname", "address", "scheduler.address", "webapp.https.address"]
        .map(|key| format!("yarn.resourcemanager.{key}.silent={}", silent.local_addr().unwrap()));
    let settings = format!("mitten.yarn.submit=rpc yarn.resourcemanager.ha.rm-ids=silent,rm,rm2 {}", keys.join(" "));
    let pool = Pool::start(Some(cluster), &settings);
    assert_eq!(pool.mitten("run -- echo hello").ok(), "hello");
}
