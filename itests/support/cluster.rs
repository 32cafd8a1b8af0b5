//! Real YARN and HDFS, which live as long as the process that started them.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::{Http, eventually, items, project_file, text, until};

pub(crate) struct Cluster {
    pub(crate) folder: PathBuf,
    /// `127.N.0.`, before a daemon's own number.
    network: String,
    pub(crate) http: Http,
    /// It takes the cluster down when its standard input closes, however this process ends.
    _keeper: Child,
}

impl Cluster {
    /// `HADOOP_VERSION` picks the version.
    pub(crate) fn start(flags: &[&str], settings: &[&str]) -> Result<Self, String> {
        let folder = tempfile::Builder::new().prefix("mitten-cluster-").tempdir().unwrap().keep();
        let mut command = Command::new(project_file("scripts/hadoop-cluster"));
        command
            .arg("up")
            .arg(&folder)
            .arg("--attached")
            .args(flags)
            .args(settings.iter().flat_map(|setting| ["--set", setting]));
        // Cargo's library path would slow down every program that a container starts.
        command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut keeper = command.spawn().map_err(|error| error.to_string())?;
        BufReader::new(keeper.stdout.take().unwrap())
            .lines()
            .next()
            .ok_or("the cluster did not start: see above")?
            .unwrap();
        let saved: Value = serde_json::from_slice(&std::fs::read(folder.join("cluster.json")).unwrap()).unwrap();
        Ok(Self { folder, network: format!("127.{}.0.", saved["net"]), http: Http::new(), _keeper: keeper })
    }

    /// The host of node 1, 2 or 3.
    pub(crate) fn node(&self, number: u32) -> String {
        format!("{}{}", self.network, 10 + number)
    }

    pub(crate) fn master_host(&self) -> String {
        format!("{}1", self.network)
    }

    pub(crate) fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        self.ask(method, &format!("8088/ws/v1/cluster{path}"), body)
    }

    pub(crate) fn hdfs(&self, method: &str, path: &str, query: &str) -> Value {
        self.ask(method, &webhdfs(path, query), &Value::Null)
    }

    pub(crate) fn put(&self, path: &str, query: &str, bytes: &[u8]) {
        let target = self.hdfs("PUT", path, &format!("op=CREATE&noredirect=true&{query}"))["Location"].take();
        assert_eq!(self.http.send("PUT", &text(&target), &[], bytes).unwrap().status, 201);
    }

    pub(crate) fn read(&self, path: &str) -> String {
        let url = format!("http://{}:{}", self.master_host(), webhdfs(path, "op=OPEN"));
        self.http.send("GET", &url, &[], b"").unwrap().body
    }

    pub(crate) fn list(&self, folder: &str) -> Vec<String> {
        let reply = self.hdfs("GET", folder, "op=LISTSTATUS");
        items(&reply["FileStatuses"]["FileStatus"]).iter().map(|file| text(&file["pathSuffix"])).collect()
    }

    /// Calls a daemon or, if it is dead, its HA twin, waiting while neither answers.
    fn ask(&self, method: &str, port_and_path: &str, body: &Value) -> Value {
        let urls = [1, 2].map(|host| format!("http://{}{host}:{port_and_path}", self.network));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let headers = [("Accept", "application/json"), ("Content-Type", "application/json")];
        let reply = eventually("the daemon answers", || {
            let mut replies = urls.iter().filter_map(|url| self.http.send(method, url, &headers, body.as_bytes()).ok());
            replies.next().filter(|reply| reply.status < 500)
        });
        assert!(reply.status < 300, "{method} {port_and_path}: {} {}", reply.status, reply.body);
        if reply.body.is_empty() { Value::Null } else { reply.json() }
    }

    pub(crate) fn application(&self, id: &str) -> Value {
        self.call("GET", &format!("/apps/{id}"), &Value::Null)["app"].take()
    }

    /// The ids of the live containers of an application's first attempt, less its master's.
    pub(crate) fn worker_containers(&self, id: &str) -> Vec<String> {
        let attempt = format!("{}_000001", id.replace("application", "appattempt"));
        let mut reply = self.call("GET", &format!("/apps/{id}/appattempts/{attempt}/containers"), &Value::Null);
        let containers = if reply["containers"].is_object() {
            reply["containers"]["container"].take()
        } else {
            reply["container"].take()
        };
        let mut ids: Vec<_> = items(&containers).iter().map(|container| text(&container["containerId"])).collect();
        ids.retain(|id| !id.ends_with("_000001"));
        ids.sort();
        ids
    }

    /// Waits until it has reported its blocks.
    pub(crate) fn restart_data_node(&self, number: u32) {
        self.start_and_await(&format!("dn{number}"), "block report");
    }

    pub(crate) fn restart_node_manager(&self, daemon: &str) {
        self.start_and_await(daemon, "Registered with ResourceManager");
    }

    fn start_and_await(&self, daemon: &str, words: &str) {
        let count =
            || std::fs::read_to_string(self.folder.join(format!("logs/{daemon}.log"))).unwrap().matches(words).count();
        let before = count();
        self.control("start", daemon);
        until(&format!("{daemon} is back"), || count() > before);
    }

    /// Waits until it takes writes, and knows every DataNode.
    pub(crate) fn await_name_node(&self) {
        until("the NameNode is back", || {
            let state = self.ask("GET", "9870/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState", &Value::Null);
            state["beans"][0]["FSState"] == "Operational" && state["beans"][0]["NumLiveDataNodes"].as_u64() >= Some(3)
        });
    }

    /// `stop`, `start` or `activate` for one daemon.
    pub(crate) fn control(&self, verb: &str, daemon: &str) {
        assert!(
            Command::new(project_file("scripts/hadoop-cluster"))
                .arg(verb)
                .arg(&self.folder)
                .arg(daemon)
                .status()
                .unwrap()
                .success()
        );
    }

    /// A file of each of an application's containers, such as `stderr`, one after the other.
    pub(crate) fn container_logs(&self, id: &str, file: &str) -> String {
        let nodes = (1..=3).map(|node| self.folder.join("containers").join(self.node(node)).join(id));
        let containers = nodes.flat_map(|folder| std::fs::read_dir(folder).into_iter().flatten().flatten());
        containers.filter_map(|container| std::fs::read_to_string(container.path().join(file)).ok()).collect()
    }
}

fn webhdfs(path: &str, query: &str) -> String {
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().name;
    format!("9870/webhdfs/v1{path}?user.name={user}&{query}")
}
