//! The scheduler alone, beside Hadoop's real CapacityScheduler, and its locality in simulation.
//!
//! Run it with `cargo bench --features bench --bench scheduler`, on an otherwise idle machine.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use std::time::Duration;

use mitten::{Load, Treadmill, locality};
use support::measure::{capacity_scheduler, median};

const ROUNDS: usize = 9;
const SAMPLE: Duration = Duration::from_millis(400);

fn main() {
    locality_table();
    let [hadoop, stuck, multi_node, multi_node_stuck] =
        [&["0"][..], &["500"], &["0", "multi-node"], &["500", "multi-node"]].map(capacity_scheduler);
    println!(
        "\n| Scheduler | Kept beside 500 stuck jobs | The same, \
         backoff off | Cost at 10x |"
    );
    println!("|---|---|---|---|");
    for (name, saturated) in [("Mitten, half full", false), ("Mitten, full", true)] {
        let plain = Load { workers: 1000, jobs: 200, stuck_jobs: 0, backoff: true, saturated };
        let stuck = Load { stuck_jobs: 500, ..plain };
        let [rate, kept, unaided, large] =
            rates([plain, stuck, Load { backoff: false, ..stuck }, Load { workers: 10_000, jobs: 2000, ..plain }]);
        println!("| {name} | {:.0}% | {:.0}% | {:.2}x |", kept / rate * 100.0, unaided / rate * 100.0, rate / large);
    }
    for (name, rate, kept) in
        [("CapacityScheduler", hadoop, stuck), ("The same, multi-node placement", multi_node, multi_node_stuck)]
    {
        println!("| {name} | | {:.0}% | |", kept / rate * 100.0);
    }
    println!("| Target | 90% | | 2x |");
}

/// The median rate under each load. They take turns, so that a slow moment hits them alike.
fn rates<const N: usize>(loads: [Load; N]) -> [f64; N] {
    let mut treadmills = loads.map(Treadmill::new);
    let samples: Vec<_> =
        (0..ROUNDS).map(|_| treadmills.each_mut().map(|treadmill| treadmill.rate_over(SAMPLE))).collect();
    std::array::from_fn(|index| median(samples.iter().map(|round| round[index])))
}

fn locality_table() {
    println!(
        "| Tasks in a job | Each task | `fifo`: off host | slots busy | `fair`: off host | slots busy \
         |\n|---|---|---|---|---|---|"
    );
    for (tasks, seconds) in [(20..200, 1..5), (20..200, 5..15), (20..200, 15..45), (10..40, 1..5), (10..40, 5..15)] {
        print!("| {} to {} | {} to {} s |", tasks.start, tasks.end, seconds.start, seconds.end);
        for ordering in ["fifo", "fair"] {
            let (off_host, busy) = locality(ordering, tasks.clone(), seconds.start * 1000..seconds.end * 1000);
            print!(" {:.1}% | {:.1}% |", off_host * 100.0, busy * 100.0);
        }
        println!();
    }
    println!("| Target | | 1% | 90% | 2% | 90% |");
}
