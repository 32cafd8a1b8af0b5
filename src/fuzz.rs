//! Seeded input for tests: property tests' settings, and damage to good input that must not make a parser panic.
//!
//! `MITTEN_FUZZ_ROUNDS` makes the tests run longer than they do by default.

use fastrand::Rng;
use proptest::test_runner::{Config, RngSeed};

/// For a property test that tries the same cases each time. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` go before it.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Copies of `sample` with a few bytes changed, dropped, repeated or put in.
pub(crate) fn damaged(sample: &[u8], rounds: usize) -> impl Iterator<Item = Vec<u8>> {
    const TELLING: &[u8] = b"\x00\x01\x7f\x80\x8c\xff\"',=<>&${}[]-.09 \n";
    let mut rng = Rng::with_seed(1);
    let rounds = std::env::var("MITTEN_FUZZ_ROUNDS").map_or(rounds, |rounds| rounds.parse().unwrap());
    (0..rounds).map(move |_| {
        let mut bytes = sample.to_vec();
        for _ in 0..rng.usize(1..4) {
            let start = rng.usize(..=bytes.len());
            let span = start..bytes.len().min(start + rng.usize(..4).pow(3));
            let new = match rng.u8(..4) {
                0 => Vec::new(),
                1 => bytes[span.clone()].repeat(rng.usize(2..12)),
                2 => Vec::from_iter(span.clone().map(|_| rng.u8(..))),
                _ => vec![TELLING[rng.usize(..TELLING.len())]],
            };
            bytes.splice(span, new);
        }
        bytes
    })
}

/// Asserts that some inputs pass and some fail. Otherwise the damage never reached deep into the parser.
#[track_caller]
pub(crate) fn assert_mixed(accepted: impl IntoIterator<Item = bool>) {
    assert_eq!(std::collections::BTreeSet::from_iter(accepted).len(), 2);
}
