//! Hadoop's MapReduce, Hive and an application of its own kind under `mitten with`, on a cluster that can run them too.

use std::process::Stdio;
use std::sync::{LazyLock, RwLockWriteGuard};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{BED, Bed};
use crate::support::cluster::Cluster;
use crate::support::jvm::{Hadoop, outcomes, use_and_jvm};
use crate::support::pool::{Pool, Ran, User};
use crate::support::{assert_has, eventually, is_alive, items, processes_in, signal, status_of, text, until};

static WITH_MAPREDUCE: Bed = Bed::new(LazyLock::new(|| Cluster::start(&["--mapreduce"], &[])));

const ONE_WORKER: &str = "mitten.worker.memory-mb=6144 mitten.worker.vcores=3 mitten.scheduler.locality-wait=0s";
const ROOM: &str = "--stage 1024mb-1vcores --task";

/// JVMs take all that two cores have, so these tests run one at a time.
fn alone() -> (&'static Cluster, RwLockWriteGuard<'static, ()>) {
    BED.set(&WITH_MAPREDUCE);
    super::alone()
}

#[test]
fn mapreduce_gives_yarns_results_in_jvms_that_show_nothing_of_their_last_job() {
    let (cluster, _turn) = alone();
    let pool = Pool::start(
        Some(cluster),
        &format!(
            "{ONE_WORKER} ~root.queues=default,etl ~root.default.capacity=50 ~root.etl.capacity=50 ~root.etl.user-limit-factor=2 ~root.default.user-limit-factor=2"
        ),
    );
    let hadoop = Hadoop::new(&pool, cluster);
    let theirs = hadoop.jobs("hadoop jar one.jar Jobs /on-yarn count");
    let on_yarn = hadoop.applications_on_yarn();
    let ours = hadoop.jobs(
        "mitten with --tags a,b -- hadoop jar one.jar Jobs -Dmapreduce.job.queuename=etl /in-pool count sort join",
    );
    assert!(ours.iter().chain(&theirs).all(|job| job.has_succeeded), "{ours:?} {theirs:?}");
    assert_eq!((hadoop.parts("/in-pool/1"), &ours[0].counters), (hadoop.parts("/on-yarn/1"), &theirs[0].counters));
    let input = cluster.read("/in-pool/in/0") + &cluster.read("/in-pool/in/1");
    let mut lines = Vec::from_iter(input.lines().map(|line| format!("{line}\t\n")));
    lines.sort();
    let (low, high): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| &**line < "w2");
    assert!(hadoop.parts("/in-pool/2") == [low.concat(), high.concat()]);
    assert_has(&ours[2].counters, "known=");
    assert_has(&hadoop.parts("/in-pool/3").concat(), "w11\t");
    let job = pool.ended(&ours[0].id);
    assert_eq!(
        json!([job["state"], job["name"], job["queue"], job["tags"], job["leader"]["type"]]),
        json!(["succeeded", "count", "root.etl", ["a", "b"], "MAPREDUCE"])
    );

    let probe = |jar: &str, setting: &str, kinds: &str| {
        let jobs = hadoop
            .jobs(&format!("mitten with -- hadoop jar {jar}.jar Jobs -Dprobe.setting={setting} /{setting} {kinds}"));
        let masters = Vec::from_iter(jobs.iter().map(|job| use_and_jvm(&hadoop.log(&job.id, "")).1));
        let seen = (1..=jobs.len()).map(|index| hadoop.parts(&format!("/{setting}/{index}")).concat());
        (
            masters,
            Vec::from_iter(seen.map(|seen| {
                let (pid, rest): (Vec<_>, Vec<_>) = seen.lines().partition(|line| line.starts_with("pid"));
                (pid.concat(), rest.join(" ").replace('\t', "="))
            })),
            jobs,
        )
    };
    let own = text(&pool.get("/v1/pool")["user"]);
    let expected = |brand: &str, setting: &str, user: &str| {
        format!(
            "brand={brand} {brand} file=false property=null secrets=[probe-{setting}] setting={setting} user={user} uses=1 variable=null"
        )
    };
    let (first_masters, first, _) = probe("one", "a", "probe");
    until("the threads that Hadoop leaves to the JVM's end are gone", || {
        let names = pool.shell(&format!("cat /proc/{}/task/*/comm 2>&1 || true", first_masters[0]));
        names.contains("VM Thread") && !names.contains("Thread for sync") && !names.contains("LeaseRenewer")
    });
    cluster.shell("hadoop fs -chmod -R 777 /tmp/hadoop-yarn/staging/history; hadoop fs -chmod 777 /tmp/hadoop-yarn /tmp/hadoop-yarn/staging");
    let (masters, second, jobs) = probe("two", "b", "probe probe@bob");
    assert_eq!(
        [&first[0].1, &second[0].1, &second[1].1],
        [&expected("one", "a", &own), &expected("two", "b", &own), &expected("two", "b", "bob")]
    );
    assert_eq!((&first[0].0, first_masters[0]), (&second[0].0, masters[0]), "both JVMs were used again");
    assert!(second[1].0 != second[0].0 && masters[1] != masters[0], "a JVM never serves two users");
    assert_eq!(pool.job(&jobs[1].id)["user"], "bob");
    assert_eq!(hadoop.applications_on_yarn(), on_yarn);

    let token = pool.mitten("token create ann").ok();
    let refused = hadoop
        .run(&format!("MITTEN_URL={} MITTEN_TOKEN={token} mitten with hadoop jar one.jar Jobs /c tiny@bob", pool.url));
    assert_has(
        &refused.stderr,
        "only the pool's admins may submit a job in another user's name, and ann is not one of them",
    );
}

#[test]
fn a_task_that_fails_hangs_exits_or_runs_out_of_heap_fails_its_job_and_costs_its_jvm() {
    let (cluster, _turn) = alone();
    let pool = Pool::start(Some(cluster), ONE_WORKER);
    let hadoop = Hadoop::new(&pool, cluster);
    let settings = "-Dmapreduce.map.memory.mb=1024 -Dmapreduce.map.java.opts=-Xmx200m";
    let ran = hadoop.run(&format!("mitten with hadoop jar one.jar Jobs {settings} /mishaps tiny hang throw exit heap"));
    let causes = [
        "taskTimedOut: true",
        "IllegalStateException: a bad record\n\tat Jobs$Mishap.run",
        "exited with code 7",
        "Java heap space",
    ];
    let jobs = outcomes(&ran.stdout).split_off(1);
    assert_eq!(jobs.len(), causes.len(), "{ran:?}");
    assert!(!ran.stderr.contains("does not implement"), "{ran:?}");
    for (job, cause) in jobs.iter().zip(causes) {
        assert_has(&ran.stderr, cause);
        let view = pool.ended(&job.id);
        assert_eq!((job.has_succeeded, &view["state"], &view["exit_code"]), (false, &json!("failed"), &json!(1)));
        assert_has(&text(&view["failure"]["stderr_tail"]), "Task failed");
        let (uses, jvm) = use_and_jvm(&hadoop.log(&job.id, &format!("{ROOM} 0")));
        assert!(uses == 1 + u32::from(cause == causes[0]) && !is_alive(jvm), "{cause}");
    }
    assert_has(&pool.mitten(&format!("logs {} {ROOM} 0", jobs[0].id)).ok(), "at Jobs$Mishap.run");
    assert_has(
        &hadoop.log(&jobs[3].id, &format!("{ROOM} 0")),
        "OutOfMemoryError: Java heap space\n\tat Jobs$Mishap.run",
    );
}

#[test]
fn a_job_outlives_its_master_its_tasks_worker_and_its_application_master_and_a_kill_ends_it() {
    let (cluster, _turn) = alone();
    let pool = Pool::start(Some(cluster), "mitten.worker.memory-mb=2048 mitten.pool.max-workers=2");
    let hadoop = Hadoop::new(&pool, cluster);
    let start = |folder: &str| {
        let gate = pool.path(folder).display().to_string();
        let script = format!(
            "eval \"$(mitten with)\"; env | grep -qF {} && exit 1; exec hadoop jar one.jar Jobs -Dgate={gate} /{folder} gate",
            pool.token
        );
        hadoop.script(&script).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let newest = || pool.json("jobs --state running")["jobs"][0]["id"].as_str().map(String::from);
    // The process of the map that has started last, once it is at the gate.
    let map_after = |job: &str, other: u32| {
        eventually("a map waits at its gate", || {
            let rooms = pool.json(&format!("status {job}"))["stages"][1]["progress"]["total"].as_u64()?;
            let said =
                (0..rooms).map(|task| pool.mitten(&format!("logs {job} {ROOM} {task}")).stdout).collect::<String>();
            said.lines()
                .filter_map(|line| line.strip_prefix("pid ")?.parse().ok())
                .find(|pid| *pid != other && is_alive(*pid))
        })
    };
    let client = start("crash");
    let job = eventually("the job runs", newest);
    let (map, (_, master)) = (map_after(&job, 0), use_and_jvm(&hadoop.log(&job, "")));
    let page = text(&pool.job(&job)["status"]["url"]);
    assert_has(&pool.http.send("GET", &format!("{page}/ws/v1/mapreduce/info"), &[], b"").unwrap().body, "gate");

    signal(pool.first_master(), Signal::SIGKILL);
    until("another master serves", || pool.json("pool env")["MITTEN_URL"] != *pool.url);
    assert!(is_alive(map) && is_alive(master));
    let worker = status_of(status_of(map, "PPid").unwrap(), "PPid").unwrap();
    signal(worker, Signal::SIGKILL);
    let second_map = map_after(&job, map);
    assert!(is_alive(master), "the crash and the loss have cost the ApplicationMaster nothing");
    signal(master, Signal::SIGKILL);
    map_after(&job, second_map);
    until("the first attempt's map has been stopped", || !is_alive(second_map));
    pool.open("crash");
    let ran = Ran::from(client.wait_with_output().unwrap());
    assert!(outcomes(&ran.stdout)[0].has_succeeded, "{ran:?}");
    assert_eq!(hadoop.parts("/crash/1"), ["passed\tthe gate\n"]);
    pool.mitten(&format!("wait {job}")).ok();
    assert_eq!(pool.json(&format!("status {job}"))["status"]["details"]["attempt"], "2");

    let client = start("kill");
    let job = eventually("the job runs", newest);
    let map = map_after(&job, 0);
    pool.mitten(&format!("kill {job}")).ok();
    assert!(!outcomes(&Ran::from(client.wait_with_output().unwrap()).stdout)[0].has_succeeded);
    until("the map has ended", || !is_alive(map));
    assert!(!processes_in(pool.json("pool status")["application_id"].as_str().unwrap()).is_empty());
}

#[test]
fn an_application_of_its_own_kind_runs_fresh_with_what_a_node_manager_would_give_it() {
    let (cluster, _turn) = alone();
    let user = User::new(Some(cluster));
    user.configure(
        "mitten.pool.max-workers=1 mitten.worker.memory-mb=2048 mitten.worker.vcores=4 mitten.security.tls=true",
    );
    let pool = user.start("--provider local");
    let hadoop = Hadoop::new(&pool, cluster);
    let on_yarn = hadoop.applications_on_yarn();
    let shells = |words: &str| {
        let output =
            hadoop.run(&format!("mitten with --env 'GIVEN=a \"$b\" {{{{c}}}}' hadoop jar one.jar Shells {words}")).ok();
        (pool.ended(output.lines().next().unwrap().trim_start_matches("id ")), output)
    };
    let look = r#"'(ls app.jar; echo $CONTAINER_ID $USER ${WHERE:0:4}; printenv GIVEN; grep -ac sesame $HADOOP_TOKEN_FILE_LOCATION; touch $LOCAL_DIRS/kept)'"#;
    let (job, said) = shells(&format!("SUCCEEDED {look} 'exit 3'"));
    let lines = [
        "end FINISHED SUCCEEDED",
        "said codes [0, 3]",
        "queue default of 1",
        "nodes true",
        "listed true",
        "attempts 1",
        "containers 3",
        "refused Mitten does not implement ApplicationClientProtocol.getNewReservation: run this program without `mitten with`",
    ];
    assert_eq!(Vec::from_iter(said.lines().skip(1)), lines);
    assert_eq!(json!([job["state"], job["name"], job["tags"]]), json!(["succeeded", "shells", ["mine"]]));
    let container = said.lines().next().unwrap().replace("id application", "container") + "_01_1048576";
    let seen = pool.mitten(&format!("logs {} --stage 256mb-1vcores --task 0", text(&job["id"]))).ok();
    assert_eq!(seen, format!("app.jar\n{container} {} in /\na \"$b\" {{{{c}}}}\n1", text(&job["user"])));
    until("the job's folder has gone", || pool.shell("find home/run -name kept -type f").is_empty());

    let ending = |words: &str| {
        let (job, said) = shells(words);
        let attempts = items(&pool.get(&format!("/v1/jobs/{}/tasks", text(&job["id"])))["tasks"][0]["attempts"]).len();
        json!([said.lines().nth(1), job["state"], attempts])
    };
    let expected: [(&str, Value); 3] = [
        ("FAILED true", json!(["end FINISHED FAILED", "failed", 1])),
        ("NONE true", json!(["end FAILED FAILED", "failed", 2])),
        ("KILL 'sleep 600'", json!(["end KILLED KILLED", "killed", 1])),
    ];
    for (words, expected) in expected {
        assert_eq!(ending(words), expected, "{words}");
    }
    let replace_master = format!("kill -9 {}; mitten pool start --provider local", pool.master());
    let said = hadoop
        .run(&format!("BEFORE_SUBMITTING='{replace_master}' mitten with hadoop jar one.jar Shells SUCCEEDED true"));
    assert_has(&said.ok(), "end FINISHED SUCCEEDED");
    assert_ne!(pool.json("pool status")["url"], *pool.url);
    assert_eq!(hadoop.applications_on_yarn(), on_yarn);
}

#[test]
fn hive_runs_session_after_session_in_the_same_jvms() {
    let (cluster, _turn) = alone();
    let pool = Pool::start(Some(cluster), "mitten.worker.memory-mb=4096 mitten.worker.vcores=2");
    let hadoop = Hadoop::new(&pool, cluster);
    let on_yarn = hadoop.applications_on_yarn();
    let query = "select n % 3 r, count(*), sum(n) from numbers group by n % 3 order by r;";
    pool.write(
        "report.sql",
        format!(
            "create table numbers (n int) stored as orc;\n\
         insert into numbers select pos from (select posexplode(split(space(999), ' '))) t;\n!session;\n{query}\n"
        ),
    );
    let rows = hadoop.run("mitten with -- hive-sql hive report.sql").ok();
    assert_eq!(rows, "0\t334\t166833\n1\t333\t166167\n2\t333\t166500");
    assert_eq!(hadoop.applications_on_yarn(), on_yarn);
    let sessions = Vec::from_iter(items(&pool.json("jobs")["jobs"]).iter().map(|job| pool.ended(&text(&job["id"]))));
    assert_eq!(Vec::from_iter(sessions.iter().map(|job| &job["state"])), ["succeeded"; 2]);
    let task = |session: &Value| use_and_jvm(&hadoop.log(&text(&session["id"]), &format!("{ROOM} 0")));
    assert!(task(&sessions[0]).0 > 1 && task(&sessions[0]).1 == task(&sessions[1]).1, "the task's JVM was used again");
}

/// `scripts/hive-sql` stands in for Hive's command line.
#[test]
fn a_reader_can_follow_the_guide_to_hive() {
    let (cluster, _turn) = alone();
    let user = User::new(Some(cluster));
    crate::support::jvm::share_compiled_jars(&user);
    let stand_ins = [("hive -f", "hive-sql hive")];
    crate::support::guides::follow("hive", &user, crate::support::jvm::bash(&user, cluster), &stand_ins);
}
