//! Warm jobs on real YARN, by this build and by another binary in turns.
//!
//! Run it with `cargo bench --bench compare -- BINARY`, on an otherwise idle machine.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::process::Stdio;

use support::cluster::Cluster;
use support::measure::{TRUE, median, percentile, pool_of_a_copy, samples, time, warm_job};
use support::pool::Pool;
use support::status_of;

/// Where a pool's processes and its journal's blocks happen to land makes a difference of its own.
const PAIRS_OF_POOLS: usize = 6;

/// Its name, how many samples each pool gives after as many again, the percentile that is shown, and one sample.
type Measure = (&'static str, usize, usize, fn(&Pool) -> f64);

const MEASURES: [Measure; 6] = [
    ("Warm `true` over HTTP", 1000, 50, |pool| warm_job(pool, TRUE)),
    ("Its 99th percentile", 500, 99, |pool| warm_job(pool, TRUE)),
    ("`mitten run -- true`", 100, 50, |pool| time(&mut pool.command("run -- true"))),
    ("1,000 `true` in one job", 2, 50, |pool| warm_job(pool, r#"{"command":["true"],"tasks":1000}"#)),
    ("One task with one output file on HDFS", 15, 50, write_a_file),
    ("50 MB of output through `mitten run`", 1, 50, flood),
];

fn main() {
    let binaries = std::env::args_os().skip(1).filter(|argument| argument != "--bench").map(PathBuf::from);
    let binaries = Vec::from_iter(binaries.chain([env!("CARGO_BIN_EXE_mitten").into()]));
    let [other, own, ..] = &binaries[..] else { panic!("name the binary to compare with") };
    let cluster = Cluster::start(&[], &[]).unwrap();
    let (mut all, mut resident_kib) = (MEASURES.map(|_| [Vec::new(), Vec::new()]), [Vec::new(), Vec::new()]);
    for pair in 0..PAIRS_OF_POOLS {
        // Each binary is the first in half of the pairs.
        let order = [pair % 2, 1 - pair % 2];
        let [first, second] =
            order.map(|side| pool_of_a_copy(&cluster, [own, other][side], "mitten.pool.min-workers=1"));
        for (side, pool) in order.into_iter().zip([&first, &second]) {
            pool.mitten("run -- true").ok();
            resident_kib[side].push(f64::from(status_of(pool.first_master(), "VmRSS").unwrap()));
        }
        for ((_, rounds, _, measure), sides) in MEASURES.into_iter().zip(&mut all) {
            for (side, taken) in
                order.into_iter().zip(samples(rounds, rounds, [&|| measure(&first), &|| measure(&second)]))
            {
                sides[side].push(taken);
            }
        }
    }
    println!("| Measure | This build | The other | Ratio | Its range over the pairs |\n|---|---|---|---|---|");
    for ((name, _, percent, _), sides) in MEASURES.into_iter().zip(all) {
        let [own, other] =
            sides.map(|pools| Vec::from_iter(pools.into_iter().map(|taken| percentile(taken, percent) * 1e3)));
        let ratios = Vec::from_iter(own.iter().zip(&other).map(|(own, other)| own / other));
        let [least, ratio, most] = [0, 50, 99].map(|percent| percentile(ratios.clone(), percent));
        println!("| {name} | {:.2} ms | {:.2} ms | {ratio:.2} | {least:.2} to {most:.2} |", median(own), median(other));
    }
    let [own, other] = resident_kib.map(|masters| median(masters) / 1024.0);
    println!("| An idle master | {own:.1} MiB | {other:.1} MiB | {:+.1} MiB | |", own - other);
}

fn write_a_file(pool: &Pool) -> f64 {
    let output = format!("/compare/{:x}", fastrand::u64(..));
    warm_job(pool, &serde_json::json!({"command": "echo x > $MITTEN_OUTPUT/x", "output": output}).to_string())
}

fn flood(pool: &Pool) -> f64 {
    time(pool.command("run -- head -c 50000000 /dev/zero").stdout(Stdio::null()))
}
