//! The protobuf messages that Mitten exchanges with Hadoop, with only the fields that it uses.
//!
//! A field is `required` here whenever Hadoop must see it even if it is zero.

pub(crate) mod client;
pub(crate) mod hdfs;
pub(crate) mod ipc;
pub(crate) mod yarn;
