//! A real bucket, seen past Mitten.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::TryStreamExt;
use hyper::Method;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{ObjectStore, ObjectStoreExt};
use sha2::{Digest, Sha256};
use tokio::runtime::{Builder, Runtime};

use super::pool::{User, succeed};
use super::project_file;

pub(crate) struct Bucket {
    /// The `AWS_*` variables that lead to it, and its name as `S3_BUCKET`.
    pub(crate) variables: BTreeMap<String, String>,
    store: AmazonS3,
    runtime: Runtime,
    /// It ends its MinIO when its standard input closes.
    _keeper: Option<Child>,
}

impl Bucket {
    /// On a MinIO that the tests share. Its variables also have the proxies of `itests/peers/s3.py`.
    pub(crate) fn shared() -> &'static Self {
        static SHARED: LazyLock<Bucket> = LazyLock::new(|| {
            let mut command = Command::new("python3");
            command.arg(project_file("itests/peers/s3.py")).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut keeper = command.spawn().unwrap();
            let line = BufReader::new(keeper.stdout.take().unwrap()).lines().next();
            let variables = serde_json::from_str(&line.expect("scripts/setup gets MinIO").unwrap()).unwrap();
            Bucket::new(variables, Some(keeper))
        });
        &SHARED
    }

    /// That of this process's variables.
    pub(crate) fn of_environment() -> Self {
        let mut variables = BTreeMap::from_iter(std::env::vars());
        variables.retain(|name, _| name.starts_with("AWS_") || name == "S3_BUCKET");
        for name in ["S3_BUCKET", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
            assert!(variables.contains_key(name), "{name} is not set: run scripts/test-kubernetes");
        }
        variables.insert("AWS_METADATA_ENDPOINT".into(), "http://127.0.0.1:9".into());
        Self::new(variables, None)
    }

    fn new(variables: BTreeMap<String, String>, _keeper: Option<Child>) -> Self {
        let mut builder = AmazonS3Builder::new().with_bucket_name(&variables["S3_BUCKET"]).with_allow_http(true);
        for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
            if let Ok(key) = name.to_lowercase().parse() {
                builder = builder.with_config(key, value);
            }
        }
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        Self { variables, store: builder.build().unwrap(), runtime, _keeper }
    }

    /// Puts its variables in a user's environment.
    pub(crate) fn lend_to(&self, user: &mut User) {
        for (name, value) in self.variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
            user.set_variable(name, value);
        }
    }

    pub(crate) fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.variables["S3_BUCKET"])
    }

    pub(crate) fn put(&self, key: &str, contents: impl Into<Vec<u8>>) {
        self.runtime.block_on(self.store.put(&Path::parse(key).unwrap(), contents.into().into())).unwrap();
    }

    pub(crate) fn read(&self, key: &str) -> String {
        let reading = async { self.store.get(&Path::parse(key).unwrap()).await?.bytes().await };
        String::from_utf8(self.runtime.block_on(reading).unwrap().into()).unwrap()
    }

    /// The objects at any depth below a folder, from there on.
    pub(crate) fn list(&self, folder: &str) -> Vec<String> {
        let keys = self.store.list(Some(&Path::parse(folder).unwrap())).map_ok(|object| object.location.to_string());
        let keys: Vec<String> = self.runtime.block_on(keys.try_collect()).unwrap();
        keys.iter().map(|key| key[folder.len() + 1..].into()).collect()
    }

    pub(crate) fn remove(&self, folder: &str) {
        for name in self.list(folder) {
            self.runtime.block_on(self.store.delete(&Path::parse(format!("{folder}/{name}")).unwrap())).unwrap();
        }
    }

    /// A URL at which a plain PUT makes an object.
    pub(crate) fn signed_put(&self, key: &str) -> String {
        let signing = async { self.store.signed_url(Method::PUT, &key.into(), Duration::from_secs(3600)).await };
        self.runtime.block_on(signing).unwrap().into()
    }

    /// Makes the empty object by which Hadoop and Amazon's console mark a folder.
    pub(crate) fn mark_folder(&self, folder: &str) {
        self.curl(&["--request", "PUT", "--header", "Content-Length: 0"], &format!("{folder}/"));
    }

    /// How many multipart uploads to this key are neither completed nor aborted.
    pub(crate) fn open_uploads(&self, key: &str) -> usize {
        self.curl(&[], &format!("?prefix={}&uploads=", key.replace('/', "%2F"))).matches("<Upload>").count()
    }

    /// For what the library cannot ask.
    fn curl(&self, flags: &[&str], path: &str) -> String {
        let variable = |name: &str| self.variables.get(name).map(String::as_str);
        let region = variable("AWS_REGION").unwrap_or("us-east-1");
        let endpoint = variable("AWS_ENDPOINT_URL").map_or(format!("https://s3.{region}.amazonaws.com"), String::from);
        let login = format!("{}:{}", self.variables["AWS_ACCESS_KEY_ID"], self.variables["AWS_SECRET_ACCESS_KEY"]);
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail-with-body", "--noproxy", "*", "--user", &login]).args(flags);
        curl.args(["--aws-sigv4", &format!("aws:amz:{region}:s3")]);
        curl.args(["--header", &format!("x-amz-content-sha256: {}", hex::encode(Sha256::digest("")))]);
        succeed(curl.arg(format!("{endpoint}/{}/{path}", self.variables["S3_BUCKET"])))
    }
}
