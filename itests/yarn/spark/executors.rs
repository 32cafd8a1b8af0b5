//! Executors in the pool, under drivers on the user's machine.

use std::io::Write;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{ROOMY, SUMS, installed, is_long, pid};
use crate::support::cluster::Cluster;
use crate::support::gateway::Gateway;
use crate::support::pool::{Pool, Ran, User};
use crate::support::spark::Spark;
use crate::support::{assert_has, is_alive, items, signal, text, until};

on_lines! {
    "3.5": applications_share_a_jvm_and_nothing_else,
    "3.5": a_fair_leaf_moves_an_executor_to_a_newcomer_in_the_middle_of_a_shuffle,
    "4": dynamic_allocation_asks_for_the_hosts_of_the_data_and_gives_executors_back,
    "3.5": the_shells_and_a_bare_spark_submit_work_and_a_failure_names_its_cause,
}

pub(in crate::yarn) fn applications_share_a_jvm_and_nothing_else(spark: Spark, cluster: &Cluster) {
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
    let job = first.fail(&pool);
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

fn a_fair_leaf_moves_an_executor_to_a_newcomer_in_the_middle_of_a_shuffle(spark: Spark, cluster: &Cluster) {
    let pool = Pool::start(Some(cluster), &format!("{ROOMY} ~root.default.ordering-policy=fair"));
    let flags = format!("{} --conf spark.task.maxFailures=1", installed(spark));
    let mut first = spark.session(&pool, &flags);
    let job = first.job();
    until("both executors have registered", || first.ask("sc._jsc.sc().getExecutorIds().size()") == 2);
    first.send(&format!("sums('{}')", pool.path("gate").display()));
    until("the shuffle is half done", || pool.path("gate.reached").exists());

    // The newcomer comes through a gateway. It needs the same site files to get the same JVM.
    let gateway = Gateway::start(&pool, "");
    let mut stranger = gateway.user(&pool.token);
    cluster.variables().into_iter().for_each(|(name, path)| stranger.set_variable(name, path));
    let mut second = spark.session(&stranger, &flags);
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

fn dynamic_allocation_asks_for_the_hosts_of_the_data_and_gives_executors_back(spark: Spark, cluster: &Cluster) {
    // A busy ResourceManager can take longer than the usual second to grant a container on the host.
    let patient = "mitten.pool.max-workers=3 mitten.scheduler.locality-wait=2m";
    let pool = Pool::start(Some(cluster), &format!("{ROOMY} {patient}"));
    let file = format!("/spark/{}", pool.pool_name);
    cluster.put(&file, "replication=1", b"line\n");
    let blocks = cluster.hdfs("GET", &file, "op=GETFILEBLOCKLOCATIONS");
    let dynamic = "--conf spark.dynamicAllocation.enabled=true --conf spark.dynamicAllocation.executorIdleTimeout=2s";
    // As most sites have it.
    let service =
        "--conf spark.shuffle.service.enabled=true --conf spark.dynamicAllocation.shuffleTracking.enabled=false";
    let mut session = spark.session(&pool, &format!("{} {dynamic} {service}", installed(spark)));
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

fn the_shells_and_a_bare_spark_submit_work_and_a_failure_names_its_cause(spark: Spark, cluster: &Cluster) {
    let pool = Pool::start(Some(cluster), ROOMY);
    let (flags, forms) = (format!("{} --num-executors 1", installed(spark)), if is_long() { 3 } else { 1 });
    let shells = [
        ("pyspark", "print('sum', sc.range(101).sum())\n"),
        ("spark-shell", "println(\"sum \" + sc.range(0, 100).map(_ + 1).reduce(_ + _))\n:quit\n"),
        ("spark-sql", "select concat('sum ', sum(id)) from range(101);\n"),
    ];
    for (shell, input) in shells.into_iter().take(forms) {
        let mut command = spark.command(&pool, &format!("{flags} {shell}"));
        command.env("PYSPARK_DRIVER_PYTHON_OPTS", "-i").env("PYTHONPATH", spark.home().parent().unwrap());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        process.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        assert_has(&Ran::from(process.wait_with_output().unwrap()).ok(), "sum 5050");
    }

    pool.write("app.py", "import pyspark\nprint(pyspark.SparkContext().range(101).sum())\nexit('no luck')");
    let add_on = spark.home().parent().unwrap().display().to_string().replace("/spark/", "/spark/mitten-spark-");
    let master = pool.url.replace("http", "spark-mitten");
    let own = "--conf spark.executor.instances=1 --conf spark.shuffle.service.enabled=true";
    let mut bare = spark.bare_command(&pool, &format!("--master {master} --jars {add_on}.jar {own} app.py"));
    assert_has(&Ran::from(bare.env("MITTEN_TOKEN", &pool.token).output().unwrap()).stdout, "5050\n");
    let job = pool.ended(&text(&items(&pool.get("/v1/jobs")["jobs"])[0]["id"]));
    assert!(job["state"] == "failed" && text(&job["failure"]["stderr_tail"]).contains("no luck"), "{job}");

    let failures = [
        ("--conf spark.mitten.home=/nowhere".into(), "there is no Spark in /nowhere on"),
        (format!("{flags} --queue typo"), "typo"),
        (format!("{flags} --executor-memory 9g"), "more than the 4096"),
    ];
    for (flags, cause) in failures.into_iter().take(forms) {
        let ran = Ran::from(spark.command(&pool, &format!("{flags} app.py")).output().unwrap());
        assert_ne!(ran.code, 0);
        assert_has(&(ran.stdout + &ran.stderr), cause);
    }
}

#[test]
fn an_executor_gets_the_gpus_that_spark_asks_for() {
    let (spark, pool) =
        (Spark::get("3.5"), Pool::start(None, &format!("{ROOMY} mitten.worker.resource.yarn.io/gpu=3")));
    let holder = pool.mitten(&format!("submit --gpus 1 --memory 64 -- sh -c 'echo; {}'", pool.gate("gate"))).ok();
    pool.await_field(&holder, "/progress/running", 1);
    let gpus = "--conf spark.executor.resource.gpu.amount=2 --conf spark.task.resource.gpu.amount=2";
    let mut session = spark.session(&pool, &format!("--num-executors 1 {gpus}"));
    let found = "on_executor(lambda: [os.environ['CUDA_VISIBLE_DEVICES'], \
                 sorted(TaskContext.get().resources()['gpu'].addresses)])";
    assert_eq!(session.ask(found), json!(["1,2", ["0", "1"]]));
    assert_eq!(session.finish(&pool)["resources"], json!({"yarn.io/gpu": 2}));
}

#[test]
fn a_driver_keeps_its_users_token_under_a_new_master_and_stops_when_that_is_revoked() {
    let (spark, pool) = (Spark::get("3.5"), Pool::start(None, ROOMY));
    let ann = pool.json("token create ann");
    // Like the owner, she can find the pool by its name, which also gives the owner's token.
    let mut user = User::of_token(&pool.url, &text(&ann["token"]));
    user.set_variable("MITTEN_HOME", pool.path("home"));
    let mut session = spark.session(&user, "--conf spark.dynamicAllocation.enabled=true");
    let job = session.job();
    assert_eq!(pool.job(&job)["user"], "ann");

    pool.kill_master();
    let pool = pool.user.start("");
    assert_eq!(session.ask("sc.range(4, numSlices=1).sum()"), 6);
    pool.mitten(&format!("token revoke {}", text(&ann["id"]))).ok();
    until("Spark has stopped", || session.ask("sc._jsc.sc().isStopped()") == true);
    assert_has(&session.log(), "refuses its lease");
}
