//! MapReduce and Hive under `mitten with`, beside the same on YARN, with the results compared.
//!
//! Run it with `cargo bench --bench jvm`, on an otherwise idle machine. Arguments pick parts: `mapreduce`, `others`,
//! `soak`, `sessions` and `tpch`. `HADOOP_VERSION` picks another Hadoop.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use support::cluster::Cluster;
use support::jvm::{Hadoop, Outcome, use_and_jvm};
use support::measure::{median, row};
use support::pool::{Pool, Ran};
use support::{processes_in, project_file, status_of};

const WAYS: [&str; 2] = ["mitten with --", ""];
const TPCH_SCALE: f64 = 0.01;
const POOL: &str = "mitten.worker.memory-mb=6144 mitten.worker.vcores=4 mitten.pool.min-workers=1";

type Part = fn(&Hadoop<'_>);

fn main() {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let cluster = Cluster::start(&["--mapreduce"], &[]).unwrap();
    println!("| Measure | Mitten | On YARN | Result | Target |\n|---|---|---|---|---|");
    let parts: [(&str, Part); 5] =
        [("sessions", sessions), ("mapreduce", mapreduce), ("tpch", tpch), ("others", others), ("soak", soak)];
    for (_, part) in parts.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name)) {
        let pool = Pool::start(Some(&cluster), POOL);
        pool.await_workers(1);
        part(&Hadoop::new(&pool, &cluster));
    }
}

fn compare(measure: &str, [ours, theirs]: [f64; 2], target: f64) {
    let (result, goal) = (format!("{:.1}x faster", theirs / ours), format!("{target}x"));
    row(measure, format!("{ours:.2} s"), &format!("{theirs:.2} s"), &result, (&goal, theirs / ours >= target));
}

/// A jar from Maven's repository, in the user's folder.
fn fetch(hadoop: &Hadoop<'_>, artifact: &str, name: &str) {
    let copy =
        format!("mvn -q -B dependency:copy -Dartifact={artifact} -DoutputDirectory=got >&2; mv got/*.jar {name}");
    hadoop.run(&copy).ok();
}

/// A client's first job pays for the client's own cold JVM, so it is left out.
fn mapreduce(hadoop: &Hadoop<'_>) {
    let run = |way: &str, folder: &str, kinds: &str| {
        let jobs = hadoop.jobs(&format!("{way} hadoop jar one.jar Jobs /{folder} {kinds}"));
        assert!(jobs.iter().all(|job| job.has_succeeded), "{jobs:?}");
        jobs
    };
    let seconds = |jobs: &[Outcome]| Vec::from_iter(jobs.iter().map(|job| job.seconds));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 0..2 {
        ours.push(seconds(&run(WAYS[0], &format!("ours{round}"), &"tiny ".repeat(11))));
        theirs.push(seconds(&run(WAYS[1], &format!("theirs{round}"), &"tiny ".repeat(3))));
    }
    let later = |rounds: &[Vec<f64>]| median(rounds.iter().flat_map(|round| round[1..].to_vec()));
    compare("a one-map job, from a running client", [later(&ours), later(&theirs)], 8.0);
    println!("| the first such job, with cold JVMs | {:.2} s | {:.2} s | | |", ours[0][0], theirs[0][0]);

    let [ours, theirs] =
        [("ours", WAYS[0]), ("theirs", WAYS[1])].map(|(folder, way)| run(way, folder, "count sort join"));
    for (index, (own, other)) in (1..).zip(ours.iter().zip(&theirs)) {
        let [parts, expected] = ["ours", "theirs"].map(|folder| hadoop.parts(&format!("/{folder}/{index}")));
        assert!(!parts.concat().is_empty() && parts == expected && own.counters == other.counters, "{own:?} {other:?}");
    }
    println!("| word count, total-order sort, distributed cache: files and counters | | | equal | |");
}

/// DistCp, jobs of Hadoop's own tests, and the verdicts on tasks that go wrong.
fn others(hadoop: &Hadoop<'_>) {
    let version = std::env::var("HADOOP_VERSION").unwrap_or_else(|_| "3.5.0".into());
    fetch(hadoop, &format!("org.apache.hadoop:hadoop-distcp:{version}"), "distcp.jar");
    fetch(hadoop, &format!("org.apache.hadoop:hadoop-mapreduce-client-jobclient:{version}:jar:tests"), "tests.jar");
    hadoop.run("hadoop jar one.jar Jobs /source").ok();
    let [ours, theirs] = [("ours", WAYS[0]), ("theirs", WAYS[1])].map(|(folder, way)| {
        let test = |words: &str| {
            let words =
                format!("HADOOP_CLASSPATH=$PWD/tests.jar {way} hadoop java org.apache.hadoop.mapreduce.{words}");
            hadoop.run(&words).code
        };
        hadoop.run(&format!("{way} hadoop jar distcp.jar /source /copy-{folder}")).ok();
        let types = "-outKey org.apache.hadoop.io.LongWritable -outValue org.apache.hadoop.io.Text";
        let codes = [
            test("SleepJob -m 2 -r 1 -mt 10 -rt 10"),
            test(&format!("GenericMRLoadGenerator -r 2 {types} -indir /source/in/1 -outdir /load-{folder}")),
            test("FailJob -Dmapreduce.map.maxattempts=1 -failMappers"),
        ];
        let jobs = format!("Jobs -Dmapreduce.map.java.opts=-Xmx200m /mishaps-{folder} throw exit heap hang");
        let mishaps = hadoop.run(&format!("{way} hadoop jar one.jar {jobs}"));
        let causes = ["a bad record", "code 7", "Java heap space", "imed ?[oO]ut"]
            .map(|it| regex_lite::Regex::new(it).unwrap().is_match(&mishaps.stderr));
        let verdicts = Vec::from_iter(support::jvm::outcomes(&mishaps.stdout).iter().map(|job| job.has_succeeded));
        let sums = hadoop.run(&format!("hadoop fs -checksum /copy-{folder}/*.* /copy-{folder}/in/* | cut -f 3")).ok();
        (codes, causes, verdicts, sums, hadoop.parts(&format!("/load-{folder}")))
    });
    assert_eq!((ours.0, ours.1, &ours.2, ours.3.lines().count()), ([0, 0, 1], [true; 4], &vec![false; 4], 4));
    assert!(ours == theirs && !ours.4.concat().is_empty(), "{:?}", (theirs.0, theirs.1, theirs.2, theirs.3));
    println!("| DistCp, SleepJob, GenericMRLoadGenerator, FailJob, and four kinds of failed task | | | equal | |");
}

fn soak(hadoop: &Hadoop<'_>) {
    let worker = processes_in(hadoop.pool.workers()[0]["id"].as_str().unwrap())[0];
    for half in 0..2 {
        let jobs = hadoop.jobs(&format!("mitten with hadoop jar one.jar Jobs /soak{half} {}", "tiny ".repeat(101)));
        assert!(jobs.iter().all(|job| job.has_succeeded));
        for (name, task) in [("ApplicationMaster", ""), ("task", "--stage 1024mb-1vcores --task 0")] {
            let logs = Vec::from_iter(jobs.iter().map(|job| hadoop.log(&job.id, task)));
            assert_eq!(logs.iter().flat_map(|log| log.lines()).find(|line| line.contains("the JVM is retired")), None);
            let checked = logs.iter().filter_map(|log| {
                Some((use_and_jvm(log), log.split_once("the JVM has ")?.1.lines().next()?.to_owned()))
            });
            let checked =
                Vec::from_iter(checked.map(|((uses, jvm), figures)| format!("use {uses} of {jvm}: {figures}")));
            println!(
                "| {name}'s JVM, up to job {} | {}; {} | | | |",
                101 * (half + 1),
                checked[1],
                checked[checked.len() - 1]
            );
        }
        hadoop.pool.ended(&jobs[100].id);
        let disk = hadoop.pool.shell(&format!("du -sk /proc/{worker}/cwd/ | cut -f 1"));
        println!("| the worker then | {disk} kB on disk, {} kB of memory | | | |", status_of(worker, "VmRSS").unwrap());
    }
}

/// The rows, and each statement's seconds.
fn hive(hadoop: &Hadoop<'_>, way: &str, sql: &str, flags: &str) -> (String, Vec<f64>) {
    hadoop.pool.write("script.sql", sql);
    let ran = hadoop.run(&format!("{way} hive-sql hive script.sql {flags}"));
    let seconds = ran.stderr.lines().filter_map(|line| line.trim().split_once(" s  ")?.0.parse().ok()).collect();
    (Ran::ok(ran), seconds)
}

fn sessions(hadoop: &Hadoop<'_>) {
    let numbers = |count: u32| format!("(select posexplode(split(space({}), ' '))) t", count - 1);
    let tables = format!(
        "create table customers stored as orc as select pos id, concat('r', pos % 5) region from {};\n\
         create table orders stored as orc as select pos id, pos % 10000 customer, pos % 97 amount from {};\n",
        numbers(10_000),
        numbers(1_000_000)
    );
    hive(hadoop, WAYS[1], &tables, "");
    let query = "select region, count(*), sum(amount) from orders o join customers c on o.customer = c.id group by region order by region;\n";
    let run = |way: &str, sessions: usize| {
        let (rows, seconds) = hive(hadoop, way, &vec![query; sessions].join("!session;\n"), "");
        (
            Vec::from_iter(rows.lines().take(5).map(String::from)),
            Vec::from_iter(seconds.chunks(2).map(|pair| pair[0] + pair[1])),
        )
    };
    let rounds = [(); 2].map(|()| [run(WAYS[0], 8), run(WAYS[1], 3)]);
    assert!(rounds.iter().all(|[ours, theirs]| ours.0 == theirs.0 && ours.0.len() == 5));
    let later = [0, 1].map(|way| median(rounds.iter().flat_map(|round| round[way].1[1..].to_vec())));
    compare("a new Hive session and its first query, from a running Hive", later, 5.0);
    println!(
        "| the first, with Hive and the JVMs cold | {:.2} s | {:.2} s | | |",
        rounds[0][0].1[0], rounds[0][1].1[0]
    );
}

fn tpch(hadoop: &Hadoop<'_>) {
    fetch(hadoop, "io.trino.tpch:tpch:1.2", "tpch.jar");
    hadoop
        .run(&format!(
            "HADOOP_CLASSPATH=tpch.jar hadoop java {} {TPCH_SCALE}",
            project_file("benches/Tpch.java").display()
        ))
        .ok();
    let read = |name: &str| std::fs::read_to_string(hadoop.pool.path(name)).unwrap();
    hive(hadoop, WAYS[1], &read("tables.sql"), "");
    let queries = Vec::from_iter((1..=22).map(|number| read(&format!("q{number}.sql"))));
    // The first session is left out, since it has Hive's own start.
    let run = |way: &str, between: &str, flags: &str| {
        let (rows, seconds) = hive(hadoop, way, &format!("!session;\n{}", queries.join(between)), flags);
        (rows, seconds[if between.is_empty() { 2 } else { 1 }..].iter().sum::<f64>())
    };
    let (rows, cold) = run(WAYS[0], "!session;\n", "");
    assert!(rows.lines().count() > 22);
    let prewarmed = "--set hive.prewarm.enabled=true --set hive.prewarm.numcontainers=4";
    for (measure, between, flags, target) in
        [("a new session each", "!session;\n", "", 2.0), ("in one session, prewarmed on YARN", "", prewarmed, 1.0)]
    {
        let [theirs, ours] = [run(WAYS[1], between, flags), run(WAYS[0], between, "")];
        assert!(ours.0 == rows && theirs.0 == rows, "the rows differ");
        compare(&format!("22 TPC-H queries, {measure}"), [ours.1, theirs.1], target);
    }
    println!("| the first run of them, with cold JVMs; all {} rows equal | {cold:.2} s | | | |", rows.lines().count());
}
