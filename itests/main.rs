//! Tests of the real binary. Those in `yarn`, `archives`, `streaming` and `hadoop_conf` need Java and Maven, and those
//! in `s3` need MinIO. They fail without them.

#![allow(clippy::unwrap_used)]

mod applications;
mod archives;
mod cli;
mod config;
mod drains;
mod files;
mod fs;
mod gateway;
mod guides;
mod hadoop_conf;
mod http;
mod imports;
mod inputs;
mod leaders;
mod leases;
mod load;
mod mapreduce;
mod operations;
mod output;
mod page;
mod pipelines;
mod pools;
mod programs;
mod python;
mod recovery;
mod reruns;
mod resources;
mod restarts;
mod s3;
mod scheduling;
mod stages;
mod stopping;
mod stored;
mod streaming;
// The benchmarks use more of it.
#[allow(dead_code)]
mod support;
mod tasks;
mod tls;
mod upgrades;
mod usage;
mod users;
mod warm;
mod yarn;
