//! A real MinIO on loopback, for tests.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use super::{Buckets, Storage};
use crate::hadoop::s3a::S3Access;

pub(crate) struct Minio {
    variables: BTreeMap<String, String>,
    keeper: Child,
}

impl Minio {
    pub(crate) fn start() -> Self {
        let mut command = Command::new("python3");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/itests/peers/s3.py"));
        let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(keeper.stdout.take().unwrap()).lines().next().expect("scripts/setup gets MinIO");
        Self { variables: serde_json::from_str(&line.unwrap()).unwrap(), keeper }
    }

    /// `endpoint` names the variable that has its address: `FLAKY` is a proxy that fails one request in five.
    pub(crate) fn bucket(&self, endpoint: &str) -> Arc<dyn Storage> {
        let (mut variables, mut access) = (self.variables.clone(), S3Access::default());
        variables.insert("AWS_ENDPOINT_URL".into(), self.variables[endpoint].clone());
        access.lay_over(variables.into_iter().collect());
        Buckets::new(access).open("s3://test", "test").unwrap()
    }
}

impl Drop for Minio {
    /// Waiting closes its standard input.
    fn drop(&mut self) {
        self.keeper.wait().unwrap();
    }
}
