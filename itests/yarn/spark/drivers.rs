//! Drivers in the pool, and the JVMs that they share.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{ROOMY, SUMS, installed, is_long, pid};
use crate::support::cluster::Cluster;
use crate::support::faults::{master_of, steady_pool};
use crate::support::jvm::use_and_jvm;
use crate::support::pool::{Pool, Ran, succeed};
use crate::support::spark::{Session, Spark};
use crate::support::{Http, assert_has, eventually, is_alive, items, project_file, signal, text, until};

on_lines! {
    "4": applications_share_a_drivers_jvm_and_nothing_else,
    "3.5": a_driver_on_a_spark_that_is_shipped_outlives_an_executor_and_a_master,
}

/// The parts share a pool, and with it their JVMs.
fn applications_share_a_drivers_jvm_and_nothing_else(spark: Spark, cluster: &Cluster) {
    let pool = Pool::start(Some(cluster), ROOMY);
    let flags = format!("{} --deploy-mode cluster --num-executors 1", installed(spark));
    pool.write("spark/extra-site.xml", "<configuration/>");
    in_python(spark, &pool, &flags);
    in_sql(spark, &pool, &flags);
    in_java(spark, &pool, &flags);
}

fn latest(pool: &Pool, tag: &str) -> Value {
    pool.ended(&text(&items(&pool.get(&format!("/v1/jobs?tag={tag}"))["jobs"])[0]["id"]))
}

fn in_python(spark: Spark, pool: &Pool, flags: &str) {
    pool.shell("mkdir packed; echo unpacked >packed/word; tar -czf env.tgz -C packed word");
    pool.write("helper.py", "WORD = 'first'");
    let own = "--py-files helper.py --archives env.tgz#env --conf spark.hadoop.own=1 --conf spark.authenticate=true \
               --conf spark.ui.enabled=true --conf spark.yarn.exclude.nodes=n1 --conf spark.yarn.am.memory=1g";
    let mut first = spark.session(pool, &format!("{flags} {own}"));
    let (jvm, secret) = (first.ask("os.getppid()"), first.ask("sc.getConf().get('spark.authenticate.secret')"));
    assert_eq!(
        first.ask("[open('env/word').read(), on_executor(lambda: open('env/word').read())]"),
        json!(vec!["unpacked\n"; 2])
    );
    assert_eq!(first.ask("sc._jvm.ClassLoader.getSystemResource('extra-site.xml') is not None"), true);
    assert_eq!(first.ask("marks()"), json!(["first", "1", false, false, false, false, false, "INFO", 0]));
    first.ask("leave_marks()");
    assert_eq!(first.ask("marks()"), json!(["first", "1", true, true, true, true, true, "ERROR", 1]));
    links_lead_to_sparks_page_and_on_to_the_logs(pool, &mut first);
    let warnings = Vec::from_iter(first.log().lines().filter(|line| line.contains("is ignored")).map(String::from));
    assert!(warnings.len() == 1 && warnings[0].contains("spark.yarn.exclude.nodes"), "{warnings:?}");
    first.fail(pool);
    assert_has(&text(&latest(pool, "spark-driver")["failure"]["stderr_tail"]), "RuntimeError: as it was told");

    pool.write("helper.py", "WORD = 'second'");
    let mut second = spark.session(pool, &format!("{flags} --py-files helper.py"));
    assert_eq!(
        second.ask("os.getppid()"),
        jvm,
        "{}",
        pool.mitten(&format!("logs --stream stderr {}", text(&latest(pool, "spark-driver")["id"]))).stdout
    );
    assert_eq!(second.ask("marks()"), json!(["second", null, false, false, false, false, false, "INFO", 0]));
    let seen = second.ask("[dict(os.environ), str(sc._jvm.System.getProperties()), os.listdir()]").to_string();
    assert!(!seen.contains(&text(&secret)) && !seen.contains("env.tgz"), "{seen}");
    assert_eq!(second.ask("sums()"), json!(SUMS));
    second.finish(pool);
}

fn links_lead_to_sparks_page_and_on_to_the_logs(pool: &Pool, session: &mut Session) {
    let (job, driver) = (session.job(), text(&session.ask("os.environ['MITTEN_JOB_ID']")));
    let page = session.ask("sc.uiWebUrl");
    for id in [&job, &driver] {
        pool.await_field(id, "/status/url", page.clone());
    }
    let url = format!("{}/api/v1/applications/{job}/executors", text(&page));
    let mut links = eventually("Spark's page lists the executor", || {
        let executors = items(&Http::new().send("GET", &url, &[], b"").unwrap().json());
        (executors.len() == 2).then(|| Vec::from_iter(executors.iter().map(|it| text(&it["executorLogs"]["stderr"]))))
    });
    links.sort();
    assert_eq!(links, [driver, job].map(|id| format!("{}/#job={id}&task=0&attempt=1&stream=stderr", pool.url)));
}

/// Each has a metastore of its own, in its driver's folder.
fn in_sql(spark: Spark, pool: &Pool, flags: &str) {
    let catalog = if is_long() { "" } else { "--conf spark.sql.catalogImplementation=in-memory" };
    let run = |script: &str| {
        pool.write("q.sql", script);
        Ran::from(spark.command(pool, &format!("{flags} {catalog} spark-sql -f q.sql")).output().unwrap())
    };
    let failed = run("create database mine; select concat('sum ', sum(id)) from range(101); select * from nowhere;");
    assert!(failed.code != 0 && failed.stdout.contains("sum 5050"), "{failed:?}");
    assert_has(&text(&latest(pool, "spark")["failure"]["stderr_tail"]), "nowhere");
    let next = run("show databases;");
    assert!(use_and_jvm(&failed.stderr).0 == 3 && use_and_jvm(&next.stderr).0 == 4, "{failed:?}");
    assert_eq!(next.ok(), "default");
}

fn in_java(spark: Spark, pool: &Pool, flags: &str) {
    let mut javac = Command::new("javac");
    javac.args(["-proc:none", "-d", "classes", "-cp"]).arg(spark.home().join("jars/*")).current_dir(pool.folder.path());
    succeed(javac.arg(project_file("itests/peers/Tenant.java")));
    let run = |deed: &str, more: &str| {
        pool.shell(&format!("echo {deed} >classes/word; jar -c -f app.jar -C classes ."));
        let arguments = format!("{flags} {more} --class Tenant app.jar {deed}");
        let ran = Ran::from(spark.command(pool, &arguments).output().unwrap());
        let (lines, job) = (Vec::from_iter(ran.stdout.lines()), latest(pool, "spark"));
        assert!(lines.len() > 2, "{ran:?}");
        let jvms = [0, 1].map(|line| {
            let (jvm, found) = lines[line].split_once(' ').unwrap();
            assert_eq!(found, format!("{deed} 0 null true home"));
            jvm.parse::<u32>().unwrap()
        });
        assert_eq!(job["exit_code"], ran.code, "{job}");
        (jvms, format!("{} {}", ran.code, lines[2..].join(" ")), job)
    };
    let (jvms, ending, _) = run("exit", "");
    assert_eq!(ending, "7 hook");
    let (same, ending, job) = run("throw", "");
    assert_eq!((same, &*ending), (jvms, "1 finally hook"));
    assert_has(&text(&job["failure"]["stderr_tail"]), "IllegalStateException: out of luck");
    // Each of these costs both JVMs.
    for (deed, more) in [("thread", ""), ("setting", ""), ("exit", "--conf spark.mitten.driver.warm=false")]
        .into_iter()
        .take(if is_long() { 3 } else { 1 })
    {
        let (used, ending, _) = run(deed, more);
        assert_eq!(
            (used == jvms, &*ending),
            (deed == "thread", if deed == "exit" { "7 hook" } else { "0 finally hook" })
        );
        assert!(!is_alive(used[0]) && is_alive(used[1]) == (deed == "exit"), "after {deed}");
    }
}

fn a_driver_on_a_spark_that_is_shipped_outlives_an_executor_and_a_master(spark: Spark, cluster: &Cluster) {
    a_driver_outlives_an_executor_and_a_master(spark, cluster, "--deploy-mode cluster");
}

pub(in crate::yarn) fn a_driver_outlives_an_executor_and_a_master(spark: Spark, cluster: &Cluster, flags: &str) {
    let pool = steady_pool(cluster, ROOMY);
    if !is_long() {
        spark.slim_down(&pool);
    }
    let file = format!("/spark/{}", pool.pool_name);
    cluster.put(&file, "", b"line\n");
    let mut session = spark.session(&pool, &format!("{flags} --num-executors 1"));
    let (job, lost) = (session.job(), session.ask("jvm()"));
    signal(pid(&lost), Signal::SIGKILL);
    let jvm = session.ask("jvm()");
    assert_ne!(jvm, lost);

    signal(master_of(&pool.application_id()), Signal::SIGKILL);
    assert_eq!(session.ask(&format!("sc.textFile('{file}', 1).collect()")), json!(["line"]));
    until("the next master serves", || pool.mitten("pool status").code == 0);
    assert_eq!(session.ask("jvm()"), jvm);
    let pool = pool.user.into_pool();
    session.ask("sc._jsc.sc().requestExecutors(1)");
    pool.await_field(&job, "/progress/running", 2);
    session.finish(&pool);
}
