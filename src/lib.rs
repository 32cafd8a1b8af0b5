//! Mitten is a YARN ApplicationMaster that keeps containers warm and runs job after job in them.
//!
//! Its interfaces are the `mitten` command and an HTTP API; this crate only holds the program.
//! `docs/architecture.md` is the map of the modules.

// Some of the shared code is only used by Kubernetes or S3.
#![cfg_attr(not(all(feature = "kubernetes", feature = "s3")), allow(dead_code, unused_imports))]

mod api;
mod cli;
mod client;
mod cluster;
mod daemon;
#[cfg(test)]
mod fuzz;
mod gateway;
mod hadoop;
mod history;
mod log;
mod master;
mod metrics;
mod model;
mod process;
mod retry;
mod scheduler;
mod settings;
mod staging;
mod storage;
mod task;
mod tls;
mod watched;
mod wire;
mod worker;

pub use cli::main;
/// For this project's own benchmarks. It is no public interface.
#[cfg(feature = "bench")]
#[doc(hidden)]
pub use cluster::hollow::serve_hollow_cluster;
/// For this project's own benchmarks. It is no public interface.
#[cfg(feature = "bench")]
#[doc(hidden)]
pub use scheduler::simulator::bench::{Load, Treadmill, locality};
