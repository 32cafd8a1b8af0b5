//! Spark on a pool beside Spark on YARN, on one cluster, with the results compared.
//!
//! Run it with `cargo bench --bench spark`, on an otherwise idle machine. `SPARK_LINE=4` picks that line, and
//! `-- small`, `serial`, `parallel`, `long` or `series` runs one part.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use serde_json::Value;
use support::cluster::Cluster;
use support::jvm::use_and_jvm;
use support::measure::{median, row, seconds};
use support::pool::{Pool, Ran};
use support::spark::{DEFAULTS, Spark};
use support::{project_file, until};

const ROUNDS: usize = 3;
const APPLICATIONS: usize = 12;
const AT_A_TIME: usize = 3;
/// Spark on YARN gets a fair queue with room for four executors and three ApplicationMasters, as the pool has.
const CLUSTER: [&str; 7] = [
    "yarn.nodemanager.vmem-check-enabled=false",
    "yarn.scheduler.capacity.maximum-am-resource-percent=1",
    "yarn.scheduler.capacity.root.default.capacity=56.25",
    "yarn.scheduler.capacity.root.etl.capacity=43.75",
    "yarn.scheduler.capacity.root.etl.maximum-capacity=43.75",
    "yarn.scheduler.capacity.root.etl.ordering-policy=fair",
    "yarn.scheduler.minimum-allocation-mb=512",
];
const POOL: &str = "mitten.pool.min-workers=2 mitten.pool.max-workers=2 mitten.worker.memory-mb=3072 \
    mitten.profile.drivers.memory-mb=4608 mitten.profile.drivers.vcores=3 mitten.profile.drivers.min-workers=1 \
    mitten.profile.drivers.max-workers=1 ~root.default.ordering-policy=fair";
/// The JVMs must outlast the other side's turns.
const OF_MITTEN: &str = "--conf spark.mitten.driver.profile=drivers --conf spark.mitten.jvm.keep=1h";
const OF_YARN: &str =
    "--master yarn --queue etl --conf spark.yarn.am.memory=1g --conf spark.yarn.populateHadoopClasspath=false";

struct Bench {
    spark: Spark,
    pool: Pool,
    faster_mode: OnceLock<Side>,
    _cluster: Cluster,
}

/// With the mode of deployment.
#[derive(Clone, Copy, Debug)]
enum Side {
    Mitten(&'static str),
    Yarn(&'static str),
}

struct Run {
    /// From the command's start to its end.
    seconds: f64,
    /// A digest of them.
    rows: Value,
    log: String,
}

/// It returns the seconds of Mitten and of YARN.
type Round = fn(&Bench) -> [f64; 2];

const WARM: Side = Side::Mitten("cluster");

fn main() {
    let spark = Spark::get(if std::env::var("SPARK_LINE").is_ok_and(|line| line == "4") { "4" } else { "3.5" });
    let cluster = Cluster::start(&[], &CLUSTER).unwrap();
    let pool = Pool::start(Some(&cluster), POOL);
    pool.write("spark/spark-defaults.conf", DEFAULTS);
    let bench = Bench { spark, pool, faster_mode: OnceLock::new(), _cluster: cluster };
    bench.run(WARM, "", "load");
    println!("| Measure | Mitten | Spark on YARN | Result | Target |\n|---|---|---|---|---|");
    let named = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let is_chosen = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    if is_chosen("small") {
        bench.small();
    }
    if is_chosen("series") {
        bench.series();
    }
    let loads: [(&str, &str, f64, Round); 3] = [
        ("long", "one application of 42 queries", 0.0, Bench::one_long),
        ("serial", "12 applications, one after another", 70.0, Bench::one_after_another),
        ("parallel", "12 applications, three at a time, fair", 70.0, Bench::several_at_a_time),
    ];
    let mut loads = Vec::from_iter(loads.into_iter().filter(|load| is_chosen(load.0)).map(|load| (load, Vec::new())));
    // Round by round, so that the machine's drift is in each one's range.
    for _ in 0..ROUNDS {
        for ((_, measure, _, round), rounds) in &mut loads {
            let times = round(&bench);
            eprintln!("{measure}: {times:.1?}");
            rounds.push(times);
        }
    }
    for ((_, measure, least, _), rounds) in loads {
        saving(measure, least, &rounds);
    }
}

/// The median, with the range.
fn spread(samples: impl Iterator<Item = f64>, digits: usize) -> String {
    let samples = Vec::from_iter(samples);
    let (least, most) = samples.iter().fold((f64::MAX, f64::MIN), |(a, b), it| (a.min(*it), b.max(*it)));
    format!("{:.digits$} ({least:.digits$} to {most:.digits$})", median(samples))
}

fn saving(measure: &str, least: f64, rounds: &[[f64; 2]]) {
    let less = || rounds.iter().map(|[mitten, yarn]| 100.0 * (1.0 - mitten / yarn));
    let [mitten, yarn] = [0, 1].map(|side| spread(rounds.iter().map(|times| times[side]), 0) + " s");
    row(measure, mitten, &yarn, &(spread(less(), 0) + "% less"), (&format!("{least}% less"), median(less()) >= least));
}

impl Bench {
    fn run(&self, side: Side, flags: &str, task: &str) -> Run {
        let (home, script) = (self.spark.home().display().to_string(), project_file("benches/spark.py"));
        let result = tempfile::NamedTempFile::new_in(self.pool.folder.path()).unwrap();
        let arguments = format!("--num-executors 2 {flags} {} {} {task}", script.display(), result.path().display());
        let mut command = match side {
            Side::Mitten(mode) => {
                let own = format!("{OF_MITTEN} --deploy-mode {mode} --conf spark.mitten.home={home}");
                self.spark.command(&self.pool, &format!("{own} {arguments}"))
            }
            Side::Yarn(mode) => {
                let own = format!("{OF_YARN} --deploy-mode {mode} --conf spark.yarn.jars=local:{home}/jars/*");
                self.spark.bare_command(&self.pool, &format!("{own} {arguments}"))
            }
        };
        let mut log = String::new();
        let seconds = seconds(|| {
            let ran = Ran::from(command.output().unwrap());
            assert_eq!(ran.code, 0, "{ran:?}");
            log = ran.stderr;
        });
        Run { seconds, rows: serde_json::from_slice(&std::fs::read(result).unwrap()).unwrap(), log }
    }

    /// The seconds of each side, whose rows must be equal.
    fn in_turns<const N: usize>(&self, sides: [(Side, &str); N], task: &str) -> [f64; N] {
        let runs = sides.map(|(side, flags)| self.run(side, flags, task));
        assert!(runs.iter().all(|run| run.rows == runs[0].rows));
        runs.map(|run| run.seconds)
    }

    fn yarns_faster_mode(&self) -> Side {
        *self.faster_mode.get_or_init(|| {
            let modes = [Side::Yarn("client"), Side::Yarn("cluster")];
            let [client, cluster] = self.in_turns(modes.map(|mode| (mode, "")), "report 0 3");
            eprintln!("YARN takes {client:.1} s in client mode, and {cluster:.1} s in cluster mode");
            modes[usize::from(cluster < client)]
        })
    }

    fn small(&self) {
        let (client, no_archive) = (Side::Mitten("client"), "--conf spark.mitten.classArchive=false");
        // These warm the JVMs, and have the class-data archive made.
        for side in [WARM, client, client, WARM, WARM] {
            self.run(side, "", "small");
        }
        let has_archive = || !self.pool.shell("find home/spark -name classes.jsa").is_empty();
        until("there is a class-data archive", has_archive);
        let sides = [(Side::Yarn("client"), ""), (WARM, ""), (client, ""), (client, no_archive)];
        let rounds = Vec::from_iter((0..ROUNDS).map(|_| self.in_turns(sides, "small")));
        let of = |side: usize| rounds.iter().map(move |times| times[side]);
        for (side, how, least) in [(1, "cluster mode", 6.0), (2, "client mode", 1.0), (3, "with no archive", 1.0)] {
            let (times, yarn) = (median(of(0)) / median(of(side)), spread(of(0), 1) + " s");
            let (measure, target) = (format!("a small application, {how}"), format!("{least}x"));
            row(&measure, spread(of(side), 1) + " s", &yarn, &format!("{times:.1}x"), (&target, times >= least));
        }
    }

    fn one_after_another(&self) -> [f64; 2] {
        let sides = [(WARM, ""), (self.yarns_faster_mode(), "")];
        let runs = Vec::from_iter((0..APPLICATIONS).map(|it| self.in_turns(sides, &format!("report {it} 3"))));
        [0, 1].map(|side| runs.iter().map(|times| times[side]).sum())
    }

    fn several_at_a_time(&self) -> [f64; 2] {
        let sides = [WARM, self.yarns_faster_mode()];
        let [mitten, yarn] = sides.map(|side| {
            let (next, rows) = (AtomicUsize::new(0), Mutex::new(vec![Value::Null; APPLICATIONS]));
            let client = || {
                while let number @ ..APPLICATIONS = next.fetch_add(1, Ordering::Relaxed) {
                    let found = self.run(side, "", &format!("report {number} 3")).rows;
                    rows.lock().unwrap()[number] = found;
                }
            };
            let took = seconds(|| std::thread::scope(|scope| (0..AT_A_TIME).for_each(|_| _ = scope.spawn(client))));
            (took, rows.into_inner().unwrap())
        });
        assert_eq!(mitten.1, yarn.1);
        [mitten.0, yarn.0]
    }

    /// In client mode, so that the driver is as cold as YARN's.
    fn one_long(&self) -> [f64; 2] {
        let sides = [(Side::Mitten("client"), ""), (Side::Yarn("client"), "")];
        self.in_turns(sides, "report 0 42")
    }

    /// With a variable of its own, so that it starts a driver's JVM.
    fn series(&self) {
        let flags = "--conf spark.mitten.driverEnv.SERIES=1 --conf spark.mitten.jvm.maxUses=52";
        let runs = Vec::from_iter((0..51).map(|_| self.run(WARM, flags, "small")));
        for (number, run) in runs.iter().enumerate() {
            if let Some(line) = run.log.lines().find(|line| line.starts_with("mitten: the JVM ")) {
                eprintln!("Application {}, use and JVM {:?}: {line}", number + 1, use_and_jvm(&run.log));
            }
        }
        eprintln!("The last ten took {} s.", spread(runs[41..].iter().map(|run| run.seconds), 2));
    }
}
