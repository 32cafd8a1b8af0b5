//! Timing, for the benchmarks.

use std::process::Command;
use std::time::Instant;

/// Runs the measures in turn, round after round, and returns the median of each.
pub(crate) fn medians<const N: usize>(warm_up: usize, rounds: usize, measures: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let samples: Vec<_> = (0..warm_up + rounds).map(|_| measures.map(|measure| measure())).collect();
    std::array::from_fn(|index| {
        let mut own: Vec<_> = samples[warm_up..].iter().map(|round| round[index]).collect();
        own.sort_by(f64::total_cmp);
        own[rounds / 2]
    })
}

pub(crate) fn time(command: &mut Command) -> f64 {
    seconds(|| assert!(command.status().unwrap().success()))
}

pub(crate) fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

pub(crate) fn row(measure: &str, mitten: String, baseline: &str, result: &str, (target, is_met): (&str, bool)) {
    println!("| {measure} | {mitten} | {baseline} | {result} | {target}: {} |", if is_met { "met" } else { "MISSED" });
}
