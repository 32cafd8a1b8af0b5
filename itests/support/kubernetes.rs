//! The Kubernetes of `KUBECONFIG`, with a namespace for each test, and the bucket of `S3_BUCKET`.

use std::io::Write;
use std::ops::Deref;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::pool::{Pool, Ran, User, succeed};
use super::s3::Bucket;
use super::{eventually, items, project_file, text};

pub(crate) static BUCKET: LazyLock<Bucket> = LazyLock::new(Bucket::of_environment);
const SMALL: &str =
    "mitten.pool.max-workers=1 mitten.worker.memory-mb=512 mitten.worker.vcores=1 mitten.master.memory-mb=512";

/// It has the Secret `s3`, and is deleted along with its folder of the bucket.
pub(crate) struct Namespace {
    pub(crate) name: String,
}

/// The pool is stopped before its namespace goes.
pub(crate) struct PoolOnKubernetes {
    pub(crate) pool: Pool,
    pub(crate) namespace: Namespace,
}

impl Deref for PoolOnKubernetes {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        &self.pool
    }
}

/// One that has glibc and a shell, and no Mitten.
pub(crate) fn stock_image() -> String {
    std::env::var("MITTEN_TEST_IMAGE").expect("MITTEN_TEST_IMAGE is not set: run scripts/test-kubernetes")
}

/// Only the project's own cluster has one with this build.
pub(crate) fn usual_image() -> String {
    std::env::var("MITTEN_TEST_OWN_IMAGE").unwrap_or_else(|_| stock_image())
}

/// Runs `scripts/kube-cluster` on the cluster that this process is in.
#[track_caller]
pub(crate) fn kube_cluster(verb: &str, words: &[&str]) {
    let folder =
        std::env::var("KUBE_CLUSTER").expect("this test needs the cluster that scripts/test-kubernetes starts");
    let mut command = Command::new(project_file("scripts/kube-cluster"));
    // A daemon that it starts would keep a pipe open.
    assert!(command.args([verb, &folder]).args(words).status().unwrap().success());
}

impl Namespace {
    pub(crate) fn new() -> Self {
        let namespace = Self { name: format!("mitten-test-{:x}", fastrand::u32(..)) };
        namespace.kubectl(&format!("create namespace {}", namespace.name));
        let mut variables = BUCKET.variables.clone();
        variables.retain(|name, _| name.starts_with("AWS_"));
        namespace.apply(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": variables})
                .to_string(),
        );
        namespace
    }

    /// A user with a kubeconfig and the settings of a small pool here, and no way to S3.
    pub(crate) fn user(&self, settings: &str) -> User {
        let mut user = User::new(None);
        user.set_variable("KUBECONFIG", std::env::var_os("KUBECONFIG").expect("run scripts/test-kubernetes"));
        // A kubeconfig may run a program to log in.
        for name in ["HOME", "PATH"] {
            user.set_variable(name, std::env::var_os(name).unwrap());
        }
        user.configure(&self.settings(settings));
        user
    }

    pub(crate) fn settings(&self, more: &str) -> String {
        format!(
            "{SMALL} mitten.kubernetes.namespace={} mitten.kubernetes.image={} mitten.kubernetes.env-secrets=s3
             mitten.staging.dir={}/mitten {more}",
            self.name,
            usual_image(),
            BUCKET.url(&self.name)
        )
    }

    /// With arguments that are split as a shell would.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("kubectl");
        command.args(["--namespace", &self.name]).args(shlex::split(arguments).unwrap());
        command
    }

    #[track_caller]
    pub(crate) fn kubectl(&self, arguments: &str) -> String {
        succeed(&mut self.command(arguments)).trim_end().into()
    }

    #[track_caller]
    pub(crate) fn apply(&self, manifests: &str) {
        let mut command = self.command("apply --filename -");
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        process.stdin.take().unwrap().write_all(manifests.as_bytes()).unwrap();
        Ran::from(process.wait_with_output().unwrap()).ok();
    }

    /// Those of a role that are not being deleted.
    pub(crate) fn pods(&self, role: &str) -> Vec<Value> {
        let list: Value =
            serde_json::from_str(&self.kubectl(&format!("get pods -l mitten/role={role} -o json"))).unwrap();
        items(&list["items"]).into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
    }

    pub(crate) fn master(&self) -> String {
        text(&eventually("there is a master's Pod", || self.pods("master").pop())["metadata"]["name"])
    }

    /// Of any pool of this namespace, in it or not.
    pub(crate) fn objects(&self) -> Vec<String> {
        let own = self.kubectl("get all,secrets,configmaps,serviceaccounts,roles,rolebindings -l mitten/pool -o name");
        let others = self.kubectl("get clusterroles,clusterrolebindings -l mitten/pool -o name");
        own.lines().chain(others.lines().filter(|name| name.ends_with(&self.name))).map(String::from).collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        drop(self.command(&format!("delete namespace {} --wait=false", self.name)).output());
        if !std::thread::panicking() {
            BUCKET.remove(&self.name);
        }
    }
}

impl PoolOnKubernetes {
    #[track_caller]
    pub(crate) fn start(settings: &str) -> Self {
        let namespace = Namespace::new();
        Self { pool: namespace.user(settings).start(""), namespace }
    }

    /// A shell command that runs until [`Self::open_in`] is called for its Pod.
    pub(crate) const GATE: &str = "until [ -e /mitten/work/gate ]; do sleep 0.05; done";

    pub(crate) fn open_in(&self, pod: &str) {
        self.namespace.kubectl(&format!("exec {pod} -- touch /mitten/work/gate"));
    }

    /// Waits until `mitten why` says this of a job.
    #[track_caller]
    pub(crate) fn await_why(&self, job: &str, cause: &str) {
        let mut said = String::new();
        let waiting = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            super::until("the cause is told", || {
                said = self.mitten(&format!("why {job}")).ok();
                said.contains(cause)
            });
        }));
        assert!(waiting.is_ok(), "expected {cause:?} in {said}");
    }
}
