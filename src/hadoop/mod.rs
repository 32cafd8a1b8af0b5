//! Hadoop's formats and protocols. Nothing here knows of pools or jobs.

pub(crate) mod allocator;
pub(crate) mod cluster;
pub(crate) mod conf;
pub(crate) mod credentials;
pub(crate) mod hdfs;
pub(crate) mod http;
pub(crate) mod login;
pub(crate) mod namespace;
pub(crate) mod node_manager;
pub(crate) mod proto;
pub(crate) mod resource_manager;
pub(crate) mod rpc;
pub(crate) mod s3a;
pub(crate) mod sasl;
pub(crate) mod webhdfs;
