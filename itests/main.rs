//! Tests of the real binary. Those in `yarn` and `hadoop_conf` need Java and Maven, and fail without them.

#![allow(clippy::unwrap_used)]

mod cli;
mod config;
mod hadoop_conf;
mod http;
mod pools;
mod recovery;
mod scheduling;
// The benchmarks use more of it.
#[allow(dead_code)]
mod support;
mod tasks;
mod yarn;
