//! Tests of the real binary. Those in `yarn` and `hadoop_conf` need Java and Maven, and fail without them.

#![allow(clippy::unwrap_used)]

mod cli;
mod config;
mod files;
mod hadoop_conf;
mod http;
mod mapreduce;
mod pools;
mod recovery;
mod scheduling;
// The benchmarks use more of it.
mod stages;
#[allow(dead_code)]
mod support;
mod tasks;
mod yarn;
