//! A user with a home of their own, and the pool that they start.

use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::cluster::Cluster;
use super::{
    Http, Reply, eventually, is_alive, is_master, items, processes, processes_in, project_file, signal, text, until,
    xml,
};

/// Whatever pool they have is stopped when they go.
pub(crate) struct User {
    pub(crate) folder: TempDir,
    /// Empty for one who owns no pool.
    pub(crate) pool_name: String,
    pub(crate) binary: PathBuf,
    /// Those that lead to their cluster.
    variables: Vec<(String, OsString)>,
}

pub(crate) struct Pool {
    pub(crate) user: User,
    pub(crate) url: String,
    pub(crate) token: String,
    pub(crate) http: Http,
}

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }
}

impl Ran {
    pub(crate) fn of(process: Child) -> Self {
        process.wait_with_output().unwrap().into()
    }

    /// Its output, if it succeeded.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout.trim_end().to_owned()
    }

    /// Its message, if it failed as Mitten does on its own errors.
    #[track_caller]
    pub(crate) fn error(self) -> String {
        assert_eq!((self.code, &*self.stdout), (125, ""), "{self:?}");
        self.stderr
    }
}

/// Returns its output.
#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let ran = Ran::from(command.output().expect("scripts/setup gets what the tests need"));
    assert_eq!(ran.code, 0, "{}\n{}", ran.stdout, ran.stderr);
    ran.stdout
}

impl User {
    pub(crate) fn new(cluster: Option<&Cluster>) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let pool_name = format!("pool{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let user = Self {
            folder: TempDir::new().unwrap(),
            pool_name,
            binary: env!("CARGO_BIN_EXE_mitten").into(),
            variables: cluster
                .iter()
                .flat_map(|it| it.variables())
                .map(|(name, path)| (name.into(), path.into()))
                .collect(),
        };
        user.configure("");
        user
    }

    /// The same user on another machine.
    pub(crate) fn elsewhere(&self) -> Self {
        let mut other = Self::new(None);
        (other.pool_name, other.variables) = (self.pool_name.clone(), self.variables.clone());
        other
    }

    /// One who has nothing but an address and a token.
    pub(crate) fn of_token(url: &str, token: &str) -> Self {
        let mut user = Self::new(None);
        user.pool_name.clear();
        user.variables = vec![("MITTEN_URL".into(), url.into()), ("MITTEN_TOKEN".into(), token.into())];
        user
    }

    pub(crate) fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.into(), value.into()));
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// Writes the pool's files, from words as [`xml`] takes them.
    pub(crate) fn configure(&self, settings: &str) {
        let (scheduler, site): (Vec<_>, Vec<_>) = settings.split_whitespace().partition(|word| word.starts_with('~'));
        self.write("conf/capacity-scheduler.xml", xml(&scheduler.join(" ")));
        self.write("conf/mitten-site.xml", xml(&site.join(" ")));
    }

    /// The output of a script that must succeed, run in the user's folder.
    #[track_caller]
    pub(crate) fn shell(&self, script: &str) -> String {
        Ran::from(Command::new("sh").args(["-ec", script]).current_dir(self.folder.path()).output().unwrap()).ok()
    }

    /// A local master's log, once it has come as far as `text`.
    pub(crate) fn master_log_with(&self, text: &str) -> String {
        let read = || std::fs::read_to_string(self.path(&format!("home/logs/{}.log", self.pool_name))).unwrap();
        super::until(&format!("the log has {text}"), || read().contains(text));
        read()
    }

    pub(crate) fn copy_examples(&self) {
        self.shell(&format!("cp -r {}/* .", project_file("docs/examples").display()));
    }

    /// `mitten` with arguments that are split as a shell would.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = self.in_environment(&self.binary);
        command.args(shlex::split(arguments).unwrap());
        command
    }

    /// Another program, in the user's folder and with the user's variables. It finds `mitten` on its `PATH`.
    pub(crate) fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.in_environment(program);
        command.env("PATH", format!("{}:/usr/bin:/bin", self.binary.parent().unwrap().display()));
        command
    }

    /// Like [`Self::program`], for one that is to import this checkout's Python package.
    pub(crate) fn with_python_package(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.program(program);
        command.env("PYTHONPATH", project_file("python")).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }

    pub(crate) fn in_environment(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_clear().envs(self.variables());
        command
    }

    /// A shell with `mitten` and these folders on its `PATH`.
    pub(crate) fn bash_with(&self, folders: &[PathBuf]) -> Command {
        let (mut bash, usual) = (self.in_environment("bash"), std::env::var_os("PATH").unwrap());
        let own = folders.iter().cloned().chain([self.binary.with_file_name("")]);
        bash.env("PATH", std::env::join_paths(own.chain(std::env::split_paths(&usual))).unwrap());
        bash
    }

    /// All that their commands have.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (String, OsString)> {
        let usual = [
            ("JAVA_HOME", std::env::var_os("JAVA_HOME")),
            ("PATH", Some("/usr/bin:/bin".into())),
            ("MITTEN_POOL", (!self.pool_name.is_empty()).then(|| self.pool_name.clone().into())),
            ("MITTEN_HOME", Some(self.path("home").into())),
            ("MITTEN_CONF_DIR", Some(self.path("conf").into())),
            // No test may ask a cloud's metadata address for credentials.
            ("AWS_METADATA_ENDPOINT", Some("http://127.0.0.1:9".into())),
        ];
        usual.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).chain(self.variables.clone())
    }

    /// The same under a program such as `flock FILE`, which runs the command that follows it.
    pub(crate) fn mitten_under(&self, wrapper: &[&str], arguments: &str) -> Ran {
        let mut command = self.in_environment(wrapper[0]);
        command.args(&wrapper[1..]).arg(&self.binary).args(shlex::split(arguments).unwrap());
        command.output().unwrap().into()
    }

    /// [`Ran::of`] waits for it.
    pub(crate) fn spawn(&self, arguments: &str) -> Child {
        self.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub(crate) fn mitten(&self, arguments: &str) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.mitten(&format!("--json {arguments}")).ok()).unwrap()
    }

    #[track_caller]
    pub(crate) fn start(self, flags: &str) -> Pool {
        self.mitten(&format!("pool start --timeout 3m {flags}")).ok();
        self.into_pool()
    }

    /// The process of a master on this machine.
    pub(crate) fn master(&self) -> u32 {
        let home = format!("MITTEN_HOME={}\0", self.path("home").display());
        let is_own =
            |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/environ")).is_ok_and(|env| env.contains(&home));
        processes().filter(|pid| is_master(*pid, "master")).find(is_own).unwrap()
    }

    pub(crate) fn kill_master(&self) {
        let master = self.master();
        signal(master, Signal::SIGKILL);
        until("the master is dead", || !is_alive(master));
    }

    /// A shell command that runs until [`Self::open`] is called with the same name.
    pub(crate) fn gate(&self, name: &str) -> String {
        format!("until [ -e {} ]; do sleep 0.02; done", self.path(name).display())
    }

    pub(crate) fn open(&self, gate: &str) {
        self.write(gate, "");
    }

    pub(crate) fn into_pool(self) -> Pool {
        let env = self.json("pool env");
        Pool { url: text(&env["MITTEN_URL"]), token: text(&env["MITTEN_TOKEN"]), user: self, http: Http::new() }
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if !self.pool_name.is_empty() {
            self.mitten("pool stop --now");
        }
    }
}

impl Deref for Pool {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl Pool {
    /// On YARN if there is a cluster. Unless `settings` say otherwise, it has one worker of two slots at most.
    #[track_caller]
    pub(crate) fn start(cluster: Option<&Cluster>, settings: &str) -> Self {
        Self::start_as(User::new(cluster), settings)
    }

    /// The same, for a user who has been set up already.
    #[track_caller]
    pub(crate) fn start_as(user: User, settings: &str) -> Self {
        user.configure(&format!("mitten.pool.max-workers=1 mitten.worker.memory-mb=512 {settings}"));
        user.start("")
    }

    pub(crate) fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
        let authorization = format!("Bearer {}", self.token);
        self.http
            .send(method, &format!("{}{path}", self.url), &[("Authorization", &authorization)], body.as_ref())
            .unwrap()
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        let reply = self.send("GET", path, "");
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.json()
    }

    /// Returns the job's id.
    #[track_caller]
    pub(crate) fn submit(&self, job: Value) -> String {
        let reply = self.send("POST", "/v1/jobs", job.to_string());
        assert_eq!(reply.status, 201, "{}", reply.body);
        text(&reply.json()["id"])
    }

    pub(crate) fn job(&self, id: &str) -> Value {
        self.get(&format!("/v1/jobs/{id}"))
    }

    #[track_caller]
    pub(crate) fn ended(&self, id: &str) -> Value {
        let job = self.get(&format!("/v1/jobs/{id}?wait=180"));
        assert!(!job["ended_at"].is_null(), "{job}");
        job
    }

    /// The attempts of all of a job's tasks, once it has ended.
    pub(crate) fn attempts(&self, id: &str) -> Vec<Value> {
        self.ended(id);
        items(&self.get(&format!("/v1/jobs/{id}/tasks"))["tasks"])
            .iter()
            .flat_map(|task| items(&task["attempts"]))
            .collect()
    }

    /// Waits until a field of the job, named as in `/progress/running`, has a value.
    #[track_caller]
    pub(crate) fn await_field(&self, id: &str, pointer: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        eventually(&format!("{pointer} of {id} is {value}"), || {
            Some(self.job(id)).filter(|job| job.pointer(pointer) == Some(&value))
        })
    }

    /// The first line that task 0 prints, once it has.
    pub(crate) fn first_line(&self, id: &str) -> String {
        eventually("the task prints a line", || {
            Some(self.send("GET", &format!("/v1/jobs/{id}/logs"), "").body.split_once('\n')?.0.to_owned())
        })
    }

    /// Returns once the journal has all that has happened, such as a job's launch. Any change waits for that.
    pub(crate) fn await_journal(&self, running_job: &str) {
        assert_eq!(self.send("PATCH", &format!("/v1/jobs/{running_job}"), r#"{"priority": 0}"#).status, 200);
    }

    /// A program of those that `scripts/setup` gets, with the pool's address and token in its environment.
    pub(crate) fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(project_file("target/tools/bin").join(name));
        command.current_dir(self.folder.path()).env("MITTEN_URL", &self.url).env("MITTEN_TOKEN", &self.token);
        command.env("NO_PROXY", "*").env("no_proxy", "*").env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }

    /// Runs a script of `itests/peers`, which must succeed.
    #[track_caller]
    pub(crate) fn peer(&self, script: &str, arguments: &[&str]) {
        succeed(self.tool("python").arg(project_file("itests/peers").join(script)).args(arguments));
    }

    pub(crate) fn workers(&self) -> Vec<Value> {
        items(&self.get("/v1/workers")["workers"])
    }

    /// Waits until there are just so many workers, all started, and returns them.
    #[track_caller]
    pub(crate) fn await_workers(&self, count: usize) -> Vec<Value> {
        let is_ready = |worker: &Value| worker["state"] == "idle" || worker["state"] == "busy";
        eventually(&format!("there are {count} workers"), || {
            Some(self.workers()).filter(|workers| workers.len() == count && workers.iter().all(is_ready))
        })
    }

    pub(crate) fn application_id(&self) -> String {
        text(&self.get("/v1/pool")["application_id"])
    }

    /// The process of the application's first master.
    pub(crate) fn first_master(&self) -> u32 {
        processes_in(&format!("{}_01_000001", self.application_id().trim_start_matches("application")))[0]
    }
}
