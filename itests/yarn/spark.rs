//! Real Spark on a pool. Those that are ignored take long: `scripts/test -- --include-ignored spark` runs them.

use std::io::Write;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{alone, shared};
use crate::support::cluster::Cluster;
use crate::support::faults::{master_of, steady_pool};
use crate::support::pool::{Pool, Ran, succeed};
use crate::support::spark::Spark;
use crate::support::{assert_has, eventually, is_alive, items, project_file, signal, text, until};

/// Room for two executors of Spark's default size.
const ROOMY: &str = "mitten.worker.memory-mb=4096";
const SUMS: [u32; 3] = [1683, 1617, 1650];

fn pid(value: &Value) -> u32 {
    value.as_u64().unwrap_or_else(|| panic!("{value}")) as u32
}

/// For a Spark that the nodes have.
pub(super) fn installed(spark: Spark) -> String {
    format!("--conf spark.mitten.home={}", spark.home().display())
}

pub(super) fn applications_share_a_jvm_and_nothing_else(line: &'static str) {
    let (spark, (cluster, _turn)) = (Spark::get(line), shared());
    let pool = Pool::start(Some(cluster), &format!("{ROOMY} ~root.queues=a,b ~root.a.capacity=50 ~root.b.capacity=50"));
    let file = format!("/spark/{}", pool.pool_name);
    cluster.put(&file, "", b"a,1\nb,2\na,3\n");
    let start = |word: &str| {
        pool.write("helper.py", format!("WORD = '{word}'"));
        let flags = "--queue b --tags x --num-executors 1 --py-files helper.py --conf spark.authenticate=true";
        let mut session = spark.session(&pool, &format!("{flags} {}", installed(spark)));
        assert_eq!(session.ask("on_executor(lambda: __import__('helper').WORD)"), word);
        session
    };

    let mut first = start("first");
    let jvm = first.ask("jvm()");
    let query = format!("spark.read.csv('{file}', 'k string, v int').groupBy('k').sum().orderBy('k').collect()");
    assert_eq!(first.ask(&query), json!([["a", 4], ["b", 2]]));
    let arguments = std::fs::read_to_string(format!("/proc/{}/cmdline", first.process.id())).unwrap();
    assert!(!arguments.contains(&pool.token) && !first.log().contains(&pool.token));
    let job = first.finish(&pool);
    assert_eq!((&job["queue"], &job["tags"]), (&json!("root.b"), &json!(["spark", "x"])));
    assert_eq!(pool.workers()[0]["warm_memory_mb"], 1408);

    let mut second = start("second");
    assert_eq!((second.ask("jvm()"), second.ask("sums()")), (jvm.clone(), json!(SUMS)));
    let job = second.job();
    signal(second.process.id(), Signal::SIGKILL);
    assert_has(&text(&pool.ended(&job)["failure"]["stderr_tail"]), "is gone");
    assert!(is_alive(pid(&jvm)));
    pool.mitten("run --queue a --memory 3000 -- true").ok();
    assert!(!is_alive(pid(&jvm)));
}

#[test]
fn applications_share_a_jvm_and_nothing_else_on_spark_3_5() {
    applications_share_a_jvm_and_nothing_else("3.5");
}

#[test]
#[ignore = "it takes long"]
fn applications_share_a_jvm_and_nothing_else_on_spark_4() {
    applications_share_a_jvm_and_nothing_else("4");
}

macro_rules! on_both_lines {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "it takes long"]
            fn on_spark_3_5() {
                let (cluster, _turn) = super::alone();
                super::$test(super::Spark::get("3.5"), cluster);
            }

            #[test]
            #[ignore = "it takes long"]
            fn on_spark_4() {
                let (cluster, _turn) = super::alone();
                super::$test(super::Spark::get("4"), cluster);
            }
        }
    )+};
}

on_both_lines! {
    a_jar_leaves_no_mark_and_one_that_leaves_a_thread_costs_the_jvm,
    a_fair_leaf_moves_an_executor_to_a_newcomer_in_the_middle_of_a_shuffle,
    an_application_outlives_an_executor_and_a_master,
    dynamic_allocation_asks_for_the_hosts_of_the_data_and_gives_executors_back,
    a_driver_runs_in_the_pool_on_a_spark_that_is_shipped,
    the_shells_and_a_bare_spark_submit_work_and_a_failure_names_its_cause,
}

fn a_jar_leaves_no_mark_and_one_that_leaves_a_thread_costs_the_jvm(spark: Spark, cluster: &Cluster) {
    let pool = Pool::start(Some(cluster), ROOMY);
    let mut javac = Command::new("javac");
    javac.args(["-proc:none", "-d", "classes", "-cp"]).arg(spark.home().join("jars/*")).current_dir(pool.folder.path());
    succeed(javac.arg(project_file("itests/peers/Tenant.java")));
    let jvms = [("one", "none"), ("two", "thread"), ("three", "none")].map(|(word, misdeed)| {
        pool.shell(&format!("echo {word} >classes/word; jar -c -f app.jar -C classes ."));
        let arguments = format!("{} --num-executors 1 --class Tenant app.jar {misdeed}", installed(spark));
        let output = succeed(&mut spark.command(&pool, &arguments));
        let (jvm, found) = output.trim().split_once(' ').unwrap();
        assert_eq!(found, format!("{word} 0 null true home"));
        jvm.to_owned()
    });
    assert!(jvms[0] == jvms[1] && jvms[1] != jvms[2], "{jvms:?}");
}

fn a_fair_leaf_moves_an_executor_to_a_newcomer_in_the_middle_of_a_shuffle(spark: Spark, cluster: &Cluster) {
    let pool = Pool::start(Some(cluster), &format!("{ROOMY} ~root.default.ordering-policy=fair"));
    let flags = format!("{} --conf spark.task.maxFailures=1", installed(spark));
    let mut first = spark.session(&pool, &flags);
    let job = first.job();
    until("both executors have registered", || first.ask("sc._jsc.sc().getExecutorIds().size()") == 2);
    first.send(&format!("sums('{}')", pool.path("gate").display()));
    until("the shuffle is half done", || pool.path("gate.reached").exists());

    let mut second = spark.session(&pool, &flags);
    assert_eq!(second.ask("sums()"), json!(SUMS));
    let newcomer = second.job();
    assert_eq!([&job, &newcomer].map(|id| pool.job(id)["progress"]["running"].take()), [1, 1]);
    let logs = pool.mitten(&format!("logs --all --stream stderr {job}")).stdout;
    assert!(!logs.contains("retired"), "{logs}");
    assert_has(&pool.mitten(&format!("logs --stream stderr {newcomer}")).ok(), "application 2 of the JVM");
    pool.open("gate");
    assert_eq!(first.answer(), json!(SUMS));
    second.finish(&pool);
    pool.await_field(&job, "/progress/running", 2);
    first.finish(&pool);
}

pub(super) fn an_application_outlives_an_executor_and_a_master(spark: Spark, cluster: &Cluster) {
    let pool = steady_pool(cluster, ROOMY);
    let mut session =
        spark.session(&pool, &format!("{} --num-executors 1 --conf spark.mitten.lease=20s", installed(spark)));
    let (job, lost) = (session.job(), session.ask("jvm()"));
    signal(pid(&lost), Signal::SIGKILL);
    let jvm = session.ask("jvm()");
    assert_ne!(jvm, lost);

    signal(master_of(&pool.application_id()), Signal::SIGKILL);
    assert_eq!(session.ask("sums()"), json!(SUMS));
    eventually("the next master serves", || Some(pool.mitten("pool status").code).filter(|code| *code == 0));
    assert_eq!(session.ask("jvm()"), jvm);
    let pool = pool.user.into_pool();
    session.ask("sc._jsc.sc().requestExecutors(1)");
    pool.await_field(&job, "/progress/running", 2);
    session.finish(&pool);
}

fn dynamic_allocation_asks_for_the_hosts_of_the_data_and_gives_executors_back(spark: Spark, cluster: &Cluster) {
    let pool = Pool::start(Some(cluster), &format!("{ROOMY} mitten.pool.max-workers=3"));
    let file = format!("/spark/{}", pool.pool_name);
    cluster.put(&file, "replication=1", b"line\n");
    let blocks = cluster.hdfs("GET", &file, "op=GETFILEBLOCKLOCATIONS");
    let dynamic = "--conf spark.dynamicAllocation.enabled=true --conf spark.dynamicAllocation.executorIdleTimeout=2s";
    let mut session = spark.session(&pool, &format!("{} {dynamic}", installed(spark)));
    let job = session.job();
    assert_eq!(pool.job(&job)["progress"]["total"], 0);
    for _ in 0..2 {
        assert_eq!(session.ask(&format!("sc.textFile('{file}', 1).collect()")), json!(["line"]));
        pool.await_field(&job, "/progress/total", 0);
    }
    session.finish(&pool);
    let attempts = pool.attempts(&job);
    let host = &blocks["BlockLocations"]["BlockLocation"][0]["hosts"][0];
    assert!(
        attempts.len() == 2 && attempts.iter().all(|it| it["host"] == *host && it["locality"] == "host"),
        "{attempts:?}"
    );
}

fn a_driver_runs_in_the_pool_on_a_spark_that_is_shipped(spark: Spark, cluster: &Cluster) {
    a_driver_in_the_pool_finds_the_next_master(spark, cluster, "");
}

pub(super) fn a_driver_in_the_pool_finds_the_next_master(spark: Spark, cluster: &Cluster, flags: &str) {
    let pool = steady_pool(cluster, ROOMY);
    let file = format!("/spark/{}", pool.pool_name);
    cluster.put(&file, "", b"line\n");
    let (started, gate) = (pool.path("started"), pool.gate("gate"));
    pool.write("lib/helper.py", "WORD = 'shipped'");
    pool.write(
        "app.py",
        format!(
            "import helper, os, sys, pyspark\nsc = pyspark.SparkContext()\nos.system('touch {}; {gate}')\n\
             print(sc.textFile(sys.argv[1]).map(lambda line: line + helper.WORD).collect())\nsc.stop()\nsys.exit(3)",
            started.display()
        ),
    );
    let arguments = format!("{flags} --deploy-mode cluster --num-executors 1 --py-files lib/helper.py app.py {file}");
    let driver = spark.command(&pool, &arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let waiting = std::thread::spawn(move || Ran::from(driver.wait_with_output().unwrap()));
    until("the driver runs", || started.exists() || waiting.is_finished());
    signal(master_of(&pool.application_id()), Signal::SIGKILL);
    eventually("the next master serves", || Some(pool.mitten("pool status").code).filter(|code| *code == 0));
    let pool = pool.user.into_pool();
    pool.open("gate");
    let ran = waiting.join().unwrap();
    assert_eq!(ran.code, 3, "{ran:?}");
    assert_has(&ran.stdout, "['lineshipped']");
    let executors = &items(&pool.get("/v1/jobs?tag=spark")["jobs"])[0];
    assert_eq!(pool.ended(&text(&executors["id"]))["state"], "succeeded");
}

fn the_shells_and_a_bare_spark_submit_work_and_a_failure_names_its_cause(spark: Spark, cluster: &Cluster) {
    let pool = Pool::start(Some(cluster), ROOMY);
    let flags = format!("{} --num-executors 1", installed(spark));
    for (shell, input) in [
        ("pyspark", "print('sum', sc.range(101).sum())\n"),
        ("spark-shell", "println(\"sum \" + sc.range(0, 100).map(_ + 1).reduce(_ + _))\n:quit\n"),
        ("spark-sql", "select concat('sum ', sum(id)) from range(101);\n"),
    ] {
        let mut command = spark.command(&pool, &format!("{flags} {shell}"));
        command.env("PYSPARK_DRIVER_PYTHON_OPTS", "-i").env("PYTHONPATH", spark.home().parent().unwrap());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        process.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        assert_has(&Ran::from(process.wait_with_output().unwrap()).ok(), "sum 5050");
    }

    pool.write("app.py", "import pyspark\nprint(pyspark.SparkContext().range(101).sum())");
    let add_on = spark.home().parent().unwrap().display().to_string().replace("/spark/", "/spark/mitten-spark-");
    let bare = format!("--master {} --jars {add_on}.jar app.py", pool.url.replace("http", "spark-mitten"));
    assert_eq!(succeed(spark.bare_command(&pool, &bare).env("MITTEN_TOKEN", &pool.token)), "5050\n");

    for (flags, cause) in [
        ("--conf spark.mitten.home=/nowhere".into(), "there is no Spark in /nowhere on"),
        (format!("{flags} --queue typo"), "typo"),
        (format!("{flags} --executor-memory 9g"), "more than the 4096"),
    ] {
        let ran = Ran::from(spark.command(&pool, &format!("{flags} app.py")).output().unwrap());
        assert_ne!(ran.code, 0);
        assert_has(&(ran.stdout + &ran.stderr), cause);
    }
}
