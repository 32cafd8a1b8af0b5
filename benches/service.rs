//! What a gateway adds to a warm job on real YARN, and how long an upgrade holds one up.
//!
//! Run it with `cargo bench --bench service [-- BINARY]`, on an otherwise idle machine.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../itests/support/mod.rs"]
mod support;

use support::cluster::Cluster;
use support::gateway::Gateway;
use support::measure::{TRUE, medians, row, warm_job};
use support::pool::{Pool, User};
use support::upgrade::{next_build, upgrade};

fn main() {
    let cluster = Cluster::start(&[], &[]).unwrap();
    println!("| Measure | Mitten | Baseline | Result | Target |\n|---|---|---|---|---|");
    for (name, has_tls) in [("plain", false), ("with TLS on both sides", true)] {
        let mut user = User::new(Some(&cluster));
        if let Some(binary) = std::env::args().skip(1).find(|argument| argument != "--bench") {
            user.binary = std::fs::canonicalize(binary).unwrap();
        }
        user.configure(&format!("mitten.pool.min-workers=1 mitten.worker.memory-mb=512 mitten.security.tls={has_tls}"));
        let pool = user.start("");
        let gateway = Gateway::start(&pool, "");
        let (url, token) = (gateway.url.clone(), pool.token.clone());
        let through = Pool { user: gateway.user(&token), url, token, http: support::Http::new() };
        let [relayed, direct] = medians(2000, 3000, [&|| warm_job(&through, TRUE), &|| warm_job(&pool, TRUE)]);
        let [relayed, direct] = [relayed * 1e3, direct * 1e3];
        row(
            &format!("Warm `true` through a gateway, {name}"),
            format!("{relayed:.2} ms"),
            &format!("{direct:.2} ms, direct"),
            &format!("{:.2} ms more", relayed - direct),
            ("at most 0.5 ms", relayed - direct <= 0.5),
        );
        let longest = longest_job_of_an_upgrade(&pool, &through);
        println!("| The slowest such job during an upgrade | {:.0} ms | | | |", longest * 1e3);
    }
}

/// It includes the wait for a worker of the new build.
fn longest_job_of_an_upgrade(pool: &Pool, through: &Pool) -> f64 {
    let build = next_build(pool);
    std::thread::scope(|scope| {
        let (upgrading, mut longest) = (scope.spawn(|| upgrade(pool, &build).ok()), 0.0_f64);
        while !upgrading.is_finished() {
            longest = longest.max(warm_job(through, TRUE));
        }
        longest.max(warm_job(through, TRUE))
    })
}
