//! Kerberos with no SPNEGO, the FairScheduler, certificates from `keytool`, and a KMS.

use std::sync::{LazyLock, RwLockReadGuard};

use serde_json::json;

use super::{BED, Bed};
use crate::support::cluster::Cluster;
use crate::support::pool::{Pool, Ran, User};
use crate::support::{assert_has, signal, text};

const SETTINGS: [&str; 10] = [
    "hadoop.http.filter.initializers=org.apache.hadoop.http.lib.StaticUserWebFilter",
    "hadoop.http.authentication.type=simple",
    "hadoop.rpc.protection=integrity",
    "hadoop.proxyuser.bob.hosts=*",
    "hadoop.proxyuser.bob.users=alice",
    "yarn.resourcemanager.scheduler.class=org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler",
    "yarn.scheduler.increment-allocation-mb=256",
    "yarn.nodemanager.resource.memory-mb=32768",
    "yarn.nodemanager.resource.cpu-vcores=64",
    "yarn.nodemanager.vmem-check-enabled=false",
];

static LOCKED: Bed = Bed::new(LazyLock::new(|| {
    Cluster::start(&["--kerberos", "--https", "--keytool", "--gateways", "--nodes", "1"], &SETTINGS)
}));

fn shared() -> (&'static Cluster, RwLockReadGuard<'static, ()>) {
    BED.set(&LOCKED);
    crate::yarn::shared()
}

#[test]
fn a_pool_lives_its_whole_life_over_rpc() {
    let (cluster, _turn) = shared();
    let user = User::new(Some(cluster));
    let wrong = user.mitten("pool start -D yarn.resourcemanager.principal=nm/_HOST@MITTEN.TEST").error();
    assert_has(&wrong, "the server says that it is the principal rm/");
    user.configure("mitten.worker.memory-mb=512 mitten.yarn.follow-job-priority=true");
    assert_has(&user.mitten("pool start --timeout 3m").stderr, "using RPC, since REST is closed");
    let pool = user.into_pool();
    assert_eq!(pool.get("/v1/pool")["user"], "alice");
    pool.mitten(&format!(
        "run --priority 3 --strict --hosts {} --output life -- sh -c 'echo x > $MITTEN_OUTPUT/f'",
        cluster.node(1)
    ))
    .ok();
    assert_eq!(cluster.shell("hdfs dfs -cat life/f; hdfs dfs -stat %u life/f"), "x\nalice");
    assert_has(&pool.mitten("pool renew").ok(), "last until");

    let id = pool.submit(json!({"command": format!("echo up; {}", pool.gate("go"))}));
    pool.first_line(&id);
    signal(pool.first_master(), nix::sys::signal::Signal::SIGKILL);
    pool.open("go");
    pool.mitten(&format!("wait {id}")).ok();
    let pool = pool.user.into_pool();
    assert_eq!(pool.attempts(&id).len(), 1);
    let application = pool.application_id();
    signal(crate::support::faults::master_of(&application), nix::sys::signal::Signal::SIGSTOP);
    pool.mitten("pool stop --now").ok();
    assert_has(&cluster.shell(&format!("yarn application -status {application}")), "State : KILLED");
}

#[test]
fn a_keytab_and_the_rest_provider_need_no_spnego_either() {
    let (cluster, _turn) = shared();
    let keytab = format!(
        "-D mitten.security.keytab={}/kdc/alice.keytab -D mitten.security.principal=alice",
        cluster.folder.display()
    );
    let here = "-D mitten.master.bind=127.0.0.1";
    for flags in [keytab, format!("--provider rest {here}")] {
        let pool = User::new(Some(cluster)).start(&flags);
        pool.mitten(&format!("run --output {} -- sh -c 'echo x > $MITTEN_OUTPUT/f'", pool.pool_name)).ok();
        pool.mitten("pool stop").ok();
    }
}

#[test]
fn tasks_and_node_managers_get_a_token_for_an_encryption_zone() {
    let (cluster, _turn) = shared();
    cluster.shell(
        "hadoop key create zone; hdfs dfs -mkdir /zone; KRB5CCNAME=$PWD/kdc/nn.ccache hdfs crypto -createZone -keyName zone -path /zone",
    );
    let pool = Pool::start(Some(cluster), "mitten.staging.dir=/zone/staging");
    pool.mitten("run --output /zone/out -- sh -c 'echo secret > $MITTEN_OUTPUT/f'").ok();
    let hdfs = format!("{}/bin/hdfs dfs -cat /zone/out/f", cluster.folder.display());
    assert_eq!(
        [pool.mitten("run --input /zone/out -- cat").ok(), pool.mitten(&format!("run -- {hdfs}")).ok()],
        ["secret"; 2]
    );
    assert!(!cluster.container_logs(&pool.application_id(), "stderr").contains("written over WebHDFS"));
}

#[test]
fn a_gateway_acts_for_a_user_and_a_launchers_child_uses_its_tokens() {
    let (cluster, _turn) = shared();
    let user = User::new(Some(cluster));
    let (bob, tokens) = (user.path("bob"), user.path("tokens"));
    cluster.shell(&format!("kinit -c {} -kt kdc/bob.keytab bob", bob.display()));
    let as_bob = |proxied: &str, arguments| {
        Ran::from(user.command(arguments).env("KRB5CCNAME", &bob).env("HADOOP_PROXY_USER", proxied).output().unwrap())
    };
    assert_has(&as_bob("carol", "pool start").error(), "is not allowed to impersonate carol");
    assert_has(&user.mitten("pool start --unmanaged").error(), "set HADOOP_PROXY_USER");
    as_bob("alice", "pool start --unmanaged -D mitten.master.bind=127.0.0.1").ok();
    as_bob("alice", "run --output proxied -- true").ok();
    as_bob("alice", "pool stop").ok();
    as_bob("alice", "pool start --timeout 3m").ok();
    let application = text(&user.json("pool status")["application_id"]);
    assert_has(&cluster.shell(&format!("yarn application -status {application}")), "User : alice");

    let oracle = crate::support::project_file("itests/LauncherTokens.java");
    cluster.shell(&format!("hadoop java {} {}", oracle.display(), tokens.display()));
    as_bob("alice", "pool stop").ok();
    let lent = |arguments: &str| {
        Ran::from(
            user.command(arguments)
                .env("KRB5CCNAME", "none")
                .env("HADOOP_TOKEN_FILE_LOCATION", &tokens)
                .output()
                .unwrap(),
        )
    };
    // The second start shows that the first one's end has not cancelled the tokens.
    for output in ["lent1", "lent2"] {
        lent("pool start --timeout 3m").ok();
        lent(&format!("run --output {output} -- true")).ok();
        lent("pool stop").ok();
    }
}

#[test]
fn a_trust_store_that_cannot_be_read_is_named() {
    let (cluster, _turn) = shared();
    let user = User::new(Some(cluster));
    let refused =
        Ran::from(user.command("pool list").env("HADOOP_CREDSTORE_PASSWORD", "wrong").output().unwrap()).error();
    assert_has(&refused, "truststore.p12 cannot be read from localjceks://file");
}
