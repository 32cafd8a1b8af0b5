//! Hadoop's own commands and Hive as their users have them, with and without `mitten with`.

use std::process::Command;

use super::cluster::Cluster;
use super::pool::{Pool, Ran, User, succeed};
use super::project_file;

/// Has the user share the jars that Mitten compiles with the other tests.
pub(crate) fn share_compiled_jars(user: &User) {
    let shared = project_file("target/tmp/java");
    std::fs::create_dir_all(&shared).and_then(|()| std::fs::create_dir_all(user.path("home"))).unwrap();
    if !user.path("home/java").exists() {
        std::os::unix::fs::symlink(shared, user.path("home/java")).unwrap();
    }
}

/// A shell in the user's folder, with `mitten` and the cluster's commands on its `PATH`.
pub(crate) fn bash(user: &User, cluster: &Cluster) -> Command {
    let mut command = user.bash_with(&[cluster.folder.join("bin"), project_file("scripts")]);
    command.envs(["HOME", "HADOOP_JAVA_OPTIONS"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command
}

pub(crate) struct Hadoop<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) cluster: &'a Cluster,
}

/// A line of `itests/jvm/Jobs.java`.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) has_succeeded: bool,
    pub(crate) seconds: f64,
    /// Of the application, which the pool takes as its job's.
    pub(crate) id: String,
    pub(crate) counters: String,
}

impl<'a> Hadoop<'a> {
    /// The user gets `one.jar` and `two.jar`, which have the programs of `itests/jvm` and differ in a class.
    pub(crate) fn new(pool: &'a Pool, cluster: &'a Cluster) -> Self {
        share_compiled_jars(pool);
        let (hadoop, sources) = (Self { pool, cluster }, project_file("itests/jvm"));
        let script = format!(
            "mkdir classes; cd classes; javac -proc:none -nowarn -cp \"$(hadoop classpath)\" -d . {}/*.java
             for brand in one two; do
               echo \"public class Brand {{ public static String NAME = \\\"$brand\\\"; }}\" > Brand.java
               echo $brand > brand.txt; javac Brand.java; jar cf ../$brand.jar *.class brand.txt
             done",
            sources.display()
        );
        succeed(&mut hadoop.script(&script));
        hadoop
    }

    pub(crate) fn script(&self, script: &str) -> Command {
        let mut command = bash(self.pool, self.cluster);
        command.args(["-ec", script]);
        command
    }

    pub(crate) fn run(&self, script: &str) -> Ran {
        self.script(script).output().unwrap().into()
    }

    /// The outcomes of a script that runs `Jobs`.
    #[track_caller]
    pub(crate) fn jobs(&self, script: &str) -> Vec<Outcome> {
        outcomes(&self.run(script).ok())
    }

    /// The contents of each part file of a folder.
    pub(crate) fn parts(&self, folder: &str) -> Vec<String> {
        let names = self.cluster.list(folder).into_iter().filter(|name| name.starts_with("part-"));
        names.map(|name| self.cluster.read(&format!("{folder}/{name}"))).collect()
    }

    /// What a task has written to stderr. `task` is as `mitten logs` takes it.
    pub(crate) fn log(&self, job: &str, task: &str) -> String {
        self.pool.mitten(&format!("logs --stream stderr {job} {task}")).ok()
    }

    pub(crate) fn applications_on_yarn(&self) -> Vec<String> {
        let all = super::items(&self.cluster.call("GET", "/apps", &serde_json::Value::Null)["apps"]["app"]);
        all.iter().map(|application| super::text(&application["id"])).collect()
    }
}

pub(crate) fn outcomes(output: &str) -> Vec<Outcome> {
    let outcome = |line: &str| {
        let words = Vec::from_iter(line.splitn(4, ' '));
        Outcome {
            has_succeeded: words[0] == "true",
            seconds: words[1].parse().unwrap(),
            id: words[2].replace("job", "application"),
            counters: words.get(3).copied().unwrap_or_default().into(),
        }
    };
    output.lines().map(outcome).collect()
}

/// How many uses the JVM of a task's log has had with that one, and its process id.
#[track_caller]
pub(crate) fn use_and_jvm(log: &str) -> (u32, u32) {
    let (_, rest) = log.split_once("mitten: this is application ").unwrap_or_else(|| panic!("no JVM in {log}"));
    let words = Vec::from_iter(rest.split_whitespace().take(5));
    (words[0].parse().unwrap(), words[4].parse().unwrap())
}
