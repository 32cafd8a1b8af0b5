//! Real YARN and HDFS, which live as long as the process that started them.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use serde_json::Value;

use super::pool::succeed;
use super::{Http, eventually, items, project_file, text, until};

pub(crate) struct Cluster {
    pub(crate) folder: PathBuf,
    /// `127.N.0.`, before a daemon's own number.
    network: String,
    pub(crate) http: Http,
    /// With Kerberos, alice's for each daemon.
    cookies: Mutex<BTreeMap<String, String>>,
    /// It takes the cluster down when its standard input closes, however this process ends.
    _keeper: Child,
}

impl Cluster {
    /// `HADOOP_VERSION` picks the version, and `HADOOP_SETTINGS` adds `key=value` words.
    pub(crate) fn start(flags: &[&str], settings: &[&str]) -> Result<Self, String> {
        let folder = tempfile::Builder::new().prefix("mitten-cluster-").tempdir().unwrap().keep();
        let mut command = Command::new(project_file("scripts/hadoop-cluster"));
        let more = std::env::var("HADOOP_SETTINGS").unwrap_or_default();
        command
            .arg("up")
            .arg(&folder)
            .arg("--attached")
            .args(flags)
            .args(settings.iter().copied().chain(more.split_whitespace()).flat_map(|setting| ["--set", setting]));
        // Cargo's library path would slow down every program that a container starts.
        command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut keeper = command.spawn().map_err(|error| error.to_string())?;
        BufReader::new(keeper.stdout.take().unwrap())
            .lines()
            .next()
            .ok_or("the cluster did not start: see above")?
            .unwrap();
        let saved: Value = serde_json::from_slice(&std::fs::read(folder.join("cluster.json")).unwrap()).unwrap();
        Ok(Self {
            folder,
            network: format!("127.{}.0.", saved["net"]),
            http: Http::new(),
            cookies: Mutex::default(),
            _keeper: keeper,
        })
    }

    /// The host of node 1, 2 or 3.
    pub(crate) fn node(&self, number: u32) -> String {
        format!("{}{}", self.network, 10 + number)
    }

    pub(crate) fn master_host(&self) -> String {
        format!("{}1", self.network)
    }

    pub(crate) fn gateway_host(&self) -> String {
        format!("{}3", self.network)
    }

    /// The output of a script that must succeed, run in the cluster's folder with its `hdfs` and `yarn`.
    #[track_caller]
    pub(crate) fn shell(&self, script: &str) -> String {
        succeed(Command::new("sh").args(["-ec", &format!(". ./env; {script}")]).current_dir(&self.folder))
            .trim_end()
            .into()
    }

    /// What a user of the cluster has in their environment.
    pub(crate) fn variables(&self) -> Vec<(&'static str, PathBuf)> {
        let all = [
            ("HADOOP_CONF_DIR", "conf"),
            ("KRB5_CONFIG", "kdc/krb5.conf"),
            ("KRB5CCNAME", "kdc/alice.ccache"),
            ("CURL_CA_BUNDLE", "tls/ca.pem"),
        ];
        all.into_iter().map(|(name, path)| (name, self.folder.join(path))).filter(|(_, path)| path.exists()).collect()
    }

    /// Of the first or the second ResourceManager or NameNode, by its port for plain HTTP.
    pub(crate) fn web(&self, host: u32, port: u16) -> String {
        match self.folder.join("tls").exists() {
            true => format!("https://{}{host}:{}", self.network, if port == 8088 { 8090 } else { 9871 }),
            false => format!("http://{}{host}:{port}", self.network),
        }
    }

    pub(crate) fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        self.ask(method, 8088, &format!("/ws/v1/cluster{path}"), body)
    }

    pub(crate) fn hdfs(&self, method: &str, path: &str, query: &str) -> Value {
        let own = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().name;
        let user = if self.is_kerberized() { "alice" } else { &own };
        self.ask(method, 9870, &format!("/webhdfs/v1{path}?user.name={user}&{query}"), &Value::Null)
    }

    fn is_kerberized(&self) -> bool {
        self.folder.join("kdc").exists()
    }

    pub(crate) fn put(&self, path: &str, query: &str, bytes: &[u8]) {
        let target = self.hdfs("PUT", path, &format!("op=CREATE&noredirect=true&{query}"))["Location"].take();
        assert_eq!(self.http.send("PUT", &text(&target), &[], bytes).unwrap().status, 201);
    }

    pub(crate) fn read(&self, path: &str) -> String {
        let url = text(&self.hdfs("GET", path, "op=OPEN&noredirect=true")["Location"]);
        self.http.send("GET", &url, &[], b"").unwrap().body
    }

    pub(crate) fn list(&self, folder: &str) -> Vec<String> {
        let reply = self.hdfs("GET", folder, "op=LISTSTATUS");
        items(&reply["FileStatuses"]["FileStatus"]).iter().map(|file| text(&file["pathSuffix"])).collect()
    }

    /// Calls a daemon or, if it is dead or a standby, its HA twin, waiting while neither answers.
    fn ask(&self, method: &str, port: u16, path: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let send = |daemon: String| {
            let cookie = self.cookie_for(&daemon)?;
            let headers = [("Accept", "application/json"), ("Content-Type", "application/json"), ("Cookie", &cookie)];
            let reply = self.http.send(method, &format!("{daemon}{path}"), &headers, body.as_bytes()).ok()?;
            Some(reply).filter(|it| it.status < 500 && it.status != 307 && !it.body.contains("StandbyException"))
        };
        let reply = eventually("the daemon answers", || (1..=2).find_map(|host| send(self.web(host, port))));
        assert!(reply.status < 300, "{method} {path}: {} {}", reply.status, reply.body);
        if reply.body.is_empty() { Value::Null } else { reply.json() }
    }

    /// `None` while the daemon does not answer.
    fn cookie_for(&self, daemon: &str) -> Option<String> {
        let known = self.cookies.lock().unwrap().get(daemon).cloned();
        known.or_else(|| (!self.is_kerberized()).then(String::new)).or_else(|| {
            let flags = ["-s", "--noproxy", "*", "--negotiate", "-u", ":", "-D", "-", "-o", "/dev/null"];
            let head = Command::new("curl").args(flags).arg(format!("{daemon}/conf")).envs(self.variables()).output();
            let head = String::from_utf8(head.unwrap().stdout).unwrap();
            let cookie = head[head.rfind("hadoop.auth=")?..].split(';').next()?.to_owned();
            self.cookies.lock().unwrap().insert(daemon.into(), cookie.clone());
            Some(cookie)
        })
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

    /// For a ResourceManager or a NameNode of an HA pair.
    pub(crate) fn restart_standby(&self, daemon: &str) {
        self.start_and_await(
            daemon,
            if daemon.starts_with("rm") { "IPC Server listener on 8033" } else { "Safe mode is OFF" },
        );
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
            let state = self.ask("GET", 9870, "/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState", &Value::Null);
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
