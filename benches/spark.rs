//! Spark on a pool beside Spark on YARN, on one cluster, with the results compared.
//!
//! Run it with `cargo bench --bench spark`, on an otherwise idle machine. `SPARK_LINE=4` picks that line, and
//! `-- serial`, `parallel`, `long` or `series` runs one part.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::UNIX_EPOCH;

use serde_json::Value;
use support::cluster::Cluster;
use support::measure::{median, row, seconds};
use support::pool::{Pool, succeed};
use support::spark::Spark;
use support::{items, project_file, text};

const APPLICATIONS: usize = 12;
const AT_A_TIME: usize = 3;
/// Spark on YARN gets a fair queue with room for four executors, as the pool has, and for its ApplicationMasters.
const CLUSTER: [&str; 7] = [
    "yarn.nodemanager.vmem-check-enabled=false",
    "yarn.scheduler.capacity.maximum-am-resource-percent=1",
    "yarn.scheduler.capacity.root.default.capacity=62.5",
    "yarn.scheduler.capacity.root.etl.capacity=37.5",
    "yarn.scheduler.capacity.root.etl.maximum-capacity=37.5",
    "yarn.scheduler.capacity.root.etl.ordering-policy=fair",
    "yarn.scheduler.minimum-allocation-mb=512",
];
const POOL: &str = "mitten.pool.min-workers=2 mitten.pool.max-workers=2 mitten.worker.memory-mb=3072 ~root.default.ordering-policy=fair";

struct Bench {
    spark: Spark,
    pool: Pool,
    cluster: Cluster,
}

#[derive(Clone, Copy)]
enum Side {
    Mitten,
    Yarn,
}

type Part = fn(&Bench);

const SIDES: [Side; 2] = [Side::Mitten, Side::Yarn];

fn main() {
    let spark = Spark::get(if std::env::var("SPARK_LINE").is_ok_and(|line| line == "4") { "4" } else { "3.5" });
    let cluster = Cluster::start(&[], &CLUSTER).unwrap();
    let bench = Bench { spark, pool: Pool::start(Some(&cluster), POOL), cluster };
    // On YARN, so that the pool's first application finds no warm JVM.
    bench.run(Side::Yarn, "", "load");
    println!("| Measure | Mitten | Spark on YARN | Result | Target |\n|---|---|---|---|---|");
    let named = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let parts: [(&str, Part); 4] = [
        ("serial", Bench::one_after_another),
        ("parallel", Bench::several_at_a_time),
        ("long", Bench::one_long),
        ("series", Bench::series),
    ];
    parts
        .iter()
        .filter(|(name, _)| named.is_empty() || named.iter().any(|it| it == name))
        .for_each(|(_, part)| part(&bench));
}

fn saving(measure: &str, [mitten, yarn]: [f64; 2], least: f64) {
    let less = 100.0 * (1.0 - mitten / yarn);
    let (baseline, result) = (format!("{yarn:.0} s"), format!("{less:.0}% less"));
    row(measure, format!("{mitten:.0} s"), &baseline, &result, (&format!("{least}% less"), less >= least));
}

impl Bench {
    /// The seconds from the command's start to its end, and what it printed.
    fn run(&self, side: Side, flags: &str, arguments: &str) -> (f64, Value) {
        let (home, script) = (self.spark.home().display().to_string(), project_file("benches/spark.py"));
        let arguments = format!("--num-executors 2 {flags} {} {arguments}", script.display());
        let on_yarn = "--master yarn --queue etl --conf spark.yarn.populateHadoopClasspath=false";
        let mut command = match side {
            Side::Mitten => self.spark.command(&self.pool, &format!("--conf spark.mitten.home={home} {arguments}")),
            Side::Yarn => self
                .spark
                .bare_command(&self.pool, &format!("{on_yarn} --conf spark.yarn.jars=local:{home}/jars/* {arguments}")),
        };
        let mut output = String::new();
        (seconds(|| output = succeed(&mut command)), serde_json::from_str(&output).unwrap())
    }

    fn one_after_another(&self) {
        let runs = Vec::from_iter(
            (0..APPLICATIONS).map(|number| SIDES.map(|side| self.run(side, "", &format!("report {number} 1")))),
        );
        runs.iter().for_each(|[mitten, yarn]| assert_eq!(mitten.1["rows"], yarn.1["rows"]));
        saving("12 applications, one after another", [0, 1].map(|side| runs.iter().map(|run| run[side].0).sum()), 45.0);

        let wait = |side: usize| {
            median(runs[1..].iter().map(|run| {
                let (id, registered) = (text(&run[side].1["id"]), run[side].1["registered_ms"].as_f64().unwrap());
                (registered - self.submitted_ms(SIDES[side], &id)) / 1000.0
            }))
        };
        let (mitten, yarn) = (wait(0), wait(1));
        let (baseline, result) = (format!("{yarn:.1} s"), format!("{:.0}x", yarn / mitten));
        row(
            "asking until an executor registers",
            format!("{mitten:.2} s"),
            &baseline,
            &result,
            ("under 1 s", mitten < 1.0),
        );
    }

    fn submitted_ms(&self, side: Side, id: &str) -> f64 {
        match side {
            Side::Yarn => self.cluster.application(id)["startedTime"].as_f64().unwrap(),
            Side::Mitten => {
                let time = humantime::parse_rfc3339(&text(&self.pool.job(id)["submitted_at"])).unwrap();
                time.duration_since(UNIX_EPOCH).unwrap().as_secs_f64() * 1000.0
            }
        }
    }

    fn several_at_a_time(&self) {
        let [mitten, yarn] = SIDES.map(|side| {
            let (next, rows) = (AtomicUsize::new(0), std::sync::Mutex::new(vec![Value::Null; APPLICATIONS]));
            let client = || {
                while let number @ ..APPLICATIONS = next.fetch_add(1, Ordering::Relaxed) {
                    let found = self.run(side, "", &format!("report {number} 1")).1["rows"].take();
                    rows.lock().unwrap()[number] = found;
                }
            };
            let took = seconds(|| std::thread::scope(|scope| (0..AT_A_TIME).for_each(|_| _ = scope.spawn(client))));
            (took, rows.into_inner().unwrap())
        });
        assert_eq!(mitten.1, yarn.1);
        saving("12 applications, three at a time, fair", [mitten.0, yarn.0], 30.0);
    }

    fn one_long(&self) {
        let [mitten, yarn] = SIDES.map(|side| self.run(side, "", "report 0 14"));
        assert_eq!(mitten.1["rows"], yarn.1["rows"]);
        saving("one application of 42 queries", [mitten.0, yarn.0], 0.0);
    }

    /// With a variable of its own, so that it starts a JVM, and one driver, since only the executor is measured.
    fn series(&self) {
        let flags = "--num-executors 1 --conf spark.executorEnv.SERIES=1 --conf spark.mitten.jvm.maxUses=51";
        let ids = Vec::from_iter(items(&self.run(Side::Mitten, flags, "series 50").1).iter().map(text));
        let said = |number: usize, words: &str| {
            let log = self.pool.mitten(&format!("logs --stream stderr {}", ids[number])).ok();
            log.lines().find_map(|line| line.strip_prefix(words)).unwrap().to_owned()
        };
        let last = said(49, "mitten: this is application ");
        let folder = std::fs::read_dir(format!("/proc/{}/cwd", last.rsplit(' ').next().unwrap())).unwrap();
        println!("\nThe last of 50 was application {last}, whose folder is left with {} entry.", folder.count());
        for number in [0, 5, 24, 49] {
            println!("After application {}, it had {}.", number + 1, said(number, "mitten: the JVM has "));
        }
    }
}
