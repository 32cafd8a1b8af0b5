//! Real work on real YARN and HDFS, beside Hadoop's own MapReduce, with the results compared.
//!
//! Run it with `cargo bench --bench data`, on an otherwise idle machine. It needs `cc`, and `pip` to
//! reach an index.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::cell::{Cell, RefCell};

use serde_json::Value;
use support::cluster::Cluster;
use support::measure::{medians, row, seconds, time};
use support::pool::Pool;
use support::{items, project_file, text};

const WORD_COUNT: &str = "mapreduce --mapper ./map.py --file map.py --file sum.py";
const BOOKING_MB: u64 = 256;

fn main() {
    let cluster = Cluster::start(&["--mapreduce"], &[]).unwrap();
    // It starts with four slots on each host, and may add a worker where a host has more blocks than that.
    let pool =
        Pool::start(Some(&cluster), "mitten.pool.max-workers=4 mitten.worker.vcores=4 mitten.worker.memory-mb=1024");
    pool.copy_examples();
    let java = format!(
        ". {}/env; java -Djdk.net.hosts.file=/etc/hosts -Dnode=client -cp \"$(hadoop classpath)\"",
        cluster.folder.display()
    );
    let said =
        pool.shell(&format!("{java} {} uber uber wordcount", project_file("benches/MapReduceJobs.java").display()));
    let [.., uber, hadoop] = Vec::from_iter(said.lines().map(|line| line.parse::<f64>().unwrap()))[..] else {
        panic!("{said}")
    };
    (1..=3).for_each(|node| _ = pool.mitten(&format!("run --hosts {} --strict -- true", cluster.node(node))).ok());
    println!("| Measure | Mitten | Baseline | Result | Target |\n|---|---|---|---|---|");

    let (runs, jobs) = (Cell::new(0), RefCell::new(Vec::new()));
    let count = |input: &str, reducers: u32| {
        let reducer = if reducers > 0 { "--reducer ./sum.py" } else { "" };
        let output = format!("{reducer} --output /out/{}", runs.replace(runs.get() + 1));
        let took =
            seconds(|| _ = pool.mitten(&format!("{WORD_COUNT} --input {input} --reducers {reducers} {output}")).ok());
        jobs.borrow_mut().push(pool.json("jobs --limit 1")["jobs"][0].take());
        took
    };
    let words = cluster.read("/baseline/words.txt");
    pool.write("words", &words);
    let pipe = || seconds(|| _ = pool.shell("./map.py < words | LC_ALL=C sort | ./sum.py > counted"));
    let [mitten, pipe] = medians(1, 3, [&|| count("/baseline/words.txt", 2), &pipe]);
    for part in ["part-00000", "part-00001"] {
        let theirs = cluster.read(&format!("/baseline/wordcount/{}", part.replace('-', "-r-")));
        assert!(cluster.read(&format!("/out/0/{part}")) == theirs, "{part} differs from Hadoop's");
    }
    let (took, faster, slower) = (format!("{mitten:.1} s"), hadoop / mitten, mitten / pipe);
    row(
        "word count, 205 MB",
        took.clone(),
        &format!("{hadoop:.0} s, Hadoop"),
        &format!("{faster:.1}x faster"),
        ("5x", faster >= 5.0),
    );
    row("the same", took, &format!("{pipe:.1} s, a pipe"), &format!("{slower:.2}x"), ("at most 1.5x", slower <= 1.5));
    report_locality("maps on their block's host", &jobs.take(), 100);

    let [small] = medians(2, 9, [&|| count("/baseline/tiny.txt", 0)]);
    let (baseline, faster) = (format!("{uber:.1} s, uber mode"), uber / small);
    row(
        "a one-map job",
        format!("{:.0} ms", small * 1e3),
        &baseline,
        &format!("{faster:.0}x faster"),
        ("30x", faster >= 30.0),
    );

    (0..10).for_each(|copy| cluster.put(&format!("/ten/{copy}"), "blocksize=33554432&replication=1", words.as_bytes()));
    // The copies must not be on their way to the disk meanwhile. The machine's speed drifts, so the small job is run on either side.
    pool.shell("sync");
    let (before, large, job) = (count("/baseline/words.txt", 2), count("/ten", 2), jobs.take().pop().unwrap());
    let mitten = before.midpoint(count("/baseline/words.txt", 2));
    assert_eq!(job["counters"]["words"]["read"], 280_000_000);
    row(
        "ten times the data",
        format!("{large:.1} s"),
        &format!("{mitten:.1} s"),
        &format!("{:.1}x", large / mitten),
        ("at most 12x", large <= 12.0 * mitten),
    );
    report_locality("the same, with 70 maps for 16 slots", std::slice::from_ref(&job), 95);
    report_memory(&pool, "its tasks' memory", &job);

    let sort = "mapreduce --input /baseline/words.txt --output /out/sorted --mapper cat --split-size 256";
    pool.mitten(sort).ok();
    report_memory(&pool, "one task that sorts all 205 MB", &pool.json("jobs --limit 1")["jobs"][0]);
    environment(&pool);
}

fn report_locality(measure: &str, jobs: &[Value], percent: u64) {
    let sum = |level: &str| jobs.iter().map(|job| job["locality"][level].as_u64().unwrap()).sum::<u64>();
    let (local, all) = (sum("host"), sum("host") + sum("rack") + sum("any"));
    row(measure, format!("{local} of {all}"), "", "", (&format!("{percent}%"), 100 * local >= percent * all));
}

fn report_memory(pool: &Pool, measure: &str, job: &Value) {
    let tasks = items(&pool.get(&format!("/v1/jobs/{}/tasks", text(&job["id"])))["tasks"]);
    let peak = tasks.iter().map(|task| task["attempts"][0]["peak_memory_mb"].as_u64().unwrap()).max().unwrap();
    row(
        measure,
        format!("{peak} MB at most"),
        &format!("{BOOKING_MB} MB booked"),
        "",
        ("within it", peak <= BOOKING_MB),
    );
}

/// A real one, with pandas.
fn environment(pool: &Pool) {
    let folder = project_file("target/bench-env");
    if !folder.join("env.tar.gz").exists() {
        let build = "python3 -m venv env; env/bin/pip install --quiet pandas scipy; tar -C env -c . | gzip -1 > draft; mv draft env.tar.gz";
        pool.shell(&format!("mkdir -p {0}; cd {0}; {build}", folder.display()));
    }
    let (archive, megabytes) = (
        format!("--archive {}/env.tar.gz#env", folder.display()),
        pool.shell(&format!("du -sm {}/env | cut -f1", folder.display())),
    );
    let script = "import pandas; print(pandas.Series([1, 2]).sum())";
    let first =
        seconds(|| assert_eq!(pool.mitten(&format!("run {archive} -- env/bin/python -c '{script}'")).ok(), "3"));
    let run = |flags: &str| time(&mut pool.command(&format!("run {flags} -- true")));
    let [cached, none] = medians(20, 200, [&|| run(&archive), &|| run("")]).map(|took| took * 1e3);
    let measure = format!("a job whose {megabytes} MB environment is cached");
    row(
        &measure,
        format!("{cached:.1} ms"),
        &format!("{none:.1} ms, with none"),
        &format!("{:.1} ms more", cached - none),
        ("10 ms", cached - none <= 10.0),
    );
    println!("\nIts first job, with the upload, unpacking and `import pandas`, took {first:.1} s.");
}
