//! Spark as its users have it, from the pyspark package, with the add-on that this checkout builds.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use super::pool::{Pool, User, succeed};
use super::{PATIENCE, assert_has, eventually, project_file, text};

/// On loopback, and with no DNS. The cluster's files need a `node` wherever they are read.
pub(crate) const DEFAULTS: &str = "spark.ui.enabled false
spark.ui.showConsoleProgress false
spark.sql.shuffle.partitions 4
spark.driver.extraJavaOptions -Dnode=client
spark.executor.extraJavaOptions -Dnode=client
spark.executorEnv.SPARK_LOCAL_IP 127.0.0.1
spark.yarn.appMasterEnv.SPARK_LOCAL_IP 127.0.0.1
spark.yarn.appMasterEnv.SPARK_PUBLIC_DNS 127.0.0.1
";
/// They halve the time of a JVM that lives for seconds.
const QUICK_OPTIONS: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dnode=";
/// Making one takes longer than a test.
const NO_ARCHIVE: &str = "spark.mitten.classArchive false\n";
const SLIM_HOME: &str = "slim-spark";

/// A line of Spark: `3.5` or `4`.
#[derive(Clone, Copy)]
pub(crate) struct Spark(&'static str);

/// An application that evaluates the Python that it is sent.
pub(crate) struct Session {
    pub(crate) process: Child,
    answers: BufReader<UnixStream>,
    log: PathBuf,
}

impl Spark {
    pub(crate) fn get(line: &'static str) -> Self {
        static BUILT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
        if !built.contains(line) {
            succeed(Command::new(project_file("spark/build")).arg(line));
            built.insert(line);
        }
        Self(line)
    }

    pub(crate) fn home(self) -> PathBuf {
        project_file(&format!("target/spark/{}/pyspark", self.0))
    }

    /// Gives the user a Spark without the large jars that a plain application does not need, which is quicker to ship.
    pub(crate) fn slim_down(self, user: &User) {
        let (home, large) = (self.home(), "rocksdb breeze spire scala-compiler hive- mesos kubernetes spark-connect");
        let patterns = Vec::from_iter(large.split(' ').map(|start| format!("{start}*"))).join(" ");
        let link = format!("for part in bin jars python; do cp -rs '{}'/$part .; done", home.display());
        user.shell(&format!("mkdir {SLIM_HOME}; cd {SLIM_HOME}; {link}; cd jars; rm -f {patterns}"));
    }

    /// `mitten spark-submit`.
    pub(crate) fn command(self, user: &User, arguments: &str) -> Command {
        self.prepare(user, user.command(&format!("spark-submit {arguments}")))
    }

    /// Spark's own `spark-submit`.
    pub(crate) fn bare_command(self, user: &User, arguments: &str) -> Command {
        let mut command = user.in_environment(self.home().join("bin/spark-submit"));
        command.args(shlex::split(arguments).unwrap());
        self.prepare(user, command)
    }

    /// Gives a command of the user's the variables that lead to this Spark and its settings.
    pub(crate) fn prepare(self, user: &User, mut command: Command) -> Command {
        super::jvm::share_compiled_jars(user);
        if !user.path("spark/spark-defaults.conf").exists() {
            user.write("spark/spark-defaults.conf", DEFAULTS.replace("-Dnode=", QUICK_OPTIONS) + NO_ARCHIVE);
        }
        let kerberos = command.get_envs().find(|(name, _)| *name == "KRB5_CONFIG").and_then(|(_, file)| file);
        let kerberos = kerberos.map(|file| format!("-Djava.security.krb5.conf={}", file.display())).unwrap_or_default();
        command.env("JAVA_TOOL_OPTIONS", format!("-Djdk.net.hosts.file=/etc/hosts {kerberos}"));
        let home = Some(user.path(SLIM_HOME)).filter(|home| home.exists()).unwrap_or_else(|| self.home());
        command.env("SPARK_HOME", home).env("SPARK_CONF_DIR", user.path("spark"));
        command.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_HOSTNAME", "127.0.0.1");
        command
    }

    pub(crate) fn session(self, user: &User, flags: &str) -> Session {
        let (file, log) = tempfile::NamedTempFile::new_in(user.folder.path()).unwrap().keep().unwrap();
        // spark-submit gives a Python application no standard input.
        let (socket, script) = (log.with_extension("socket"), project_file("itests/peers/spark.py"));
        let listener = UnixListener::bind(&socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut command = self.command(user, &format!("{flags} {} {}", script.display(), socket.display()));
        let mut process = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        let (stream, _) = eventually("the application runs", || {
            assert!(process.try_wait().unwrap().is_none(), "{}", std::fs::read_to_string(&log).unwrap());
            listener.accept().ok()
        });
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Session { answers: BufReader::new(stream), process, log }
    }
}

impl Session {
    pub(crate) fn send(&mut self, expression: &str) {
        drop(writeln!(self.answers.get_ref(), "{expression}"));
    }

    #[track_caller]
    pub(crate) fn answer(&mut self) -> Value {
        let mut line = String::new();
        drop(self.answers.read_line(&mut line));
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("{line}\n{}", self.log()))
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, expression: &str) -> Value {
        self.send(expression);
        self.answer()
    }

    /// Its executors' job.
    #[track_caller]
    pub(crate) fn job(&mut self) -> String {
        text(&self.ask("sc.applicationId"))
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Has it stop Spark and raise an exception. Returns its job, once that has failed of it.
    #[track_caller]
    pub(crate) fn fail(mut self, pool: &Pool) -> Value {
        let job = self.job();
        self.send("fail");
        assert_eq!(self.process.wait().unwrap().code(), Some(1), "{}", self.log());
        let job = pool.ended(&job);
        assert!(job["state"] == "failed" && job["exit_code"] == 1, "{job}");
        assert_has(&text(&job["failure"]["stderr_tail"]), "RuntimeError: as it was told");
        job
    }

    /// Returns its job, once that has succeeded.
    #[track_caller]
    pub(crate) fn finish(mut self, pool: &Pool) -> Value {
        let job = self.job();
        self.answers.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        assert!(self.process.wait().unwrap().success(), "{}", self.log());
        let job = pool.ended(&job);
        assert_eq!(job["state"], "succeeded", "{job}");
        job
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}
