//! What a site has set up around its Spark: the variables of `spark-env.sh`, and the files that the nodes need too.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};

use super::installation::entries;
use crate::cli::connect::variable;

const VARIABLES: [&str; 4] = ["HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_DIST_CLASSPATH", "JAVA_HOME"];
/// As on YARN, these files of Spark's are shipped beside the site's XML files.
const SHIPPED_FROM_SPARK: [&str; 3] = ["log4j.properties", "log4j2.properties", "metrics.properties"];

pub(super) struct Site {
    /// Spark's folder of settings.
    pub(super) conf: PathBuf,
    java_home: String,
    hadoop_folders: [String; 2],
    /// Where Hadoop's jars are, for a Spark that is built without them.
    pub(super) dist_class_path: Option<String>,
}

impl Site {
    pub(super) fn of(spark_home: &Path) -> Result<Self> {
        let conf = variable("SPARK_CONF_DIR").map_or_else(|| spark_home.join("conf"), PathBuf::from);
        let script = conf.join("spark-env.sh");
        let [hadoop, yarn, class_path, java_home] = match script.exists() {
            true => variables_after(&script, spark_home).with_context(|| format!("cannot run {}", script.display()))?,
            false => VARIABLES.map(|name| variable(name).unwrap_or_default()),
        };
        let dist_class_path = Some(class_path).filter(|path| !path.is_empty());
        Ok(Self { conf, java_home, hadoop_folders: [hadoop, yarn], dist_class_path })
    }

    pub(super) fn defaults_file(&self) -> Option<String> {
        Some(self.conf.join("spark-defaults.conf")).filter(|file| file.exists())?.to_str().map(Into::into)
    }

    /// The `java` that Spark's scripts run, with links followed.
    pub(super) fn java(&self) -> Option<PathBuf> {
        let folders = if self.java_home.is_empty() { variable("PATH")? } else { format!("{}/bin", self.java_home) };
        std::env::split_paths(&folders).find_map(|folder| folder.join("java").canonicalize().ok())
    }

    /// A tar archive whose bytes change only when a file does, or `None` if there is no file. Of two files with one
    /// name, Spark's is taken before Hadoop's, and that before YARN's. One that the user may not read is left out.
    pub(super) fn pack_files(&self) -> Result<Option<Vec<u8>>> {
        let is_shipped = |file: &PathBuf| {
            file.extension().is_some_and(|it| it == "xml") || SHIPPED_FROM_SPARK.iter().any(|name| file.ends_with(name))
        };
        let of_hadoop = self.hadoop_folders.iter().rev().flat_map(|folder| entries(folder.as_ref()));
        let files = of_hadoop.chain(entries(&self.conf).into_iter().filter(is_shipped)).filter(|file| file.is_file());
        let files = BTreeMap::from_iter(files.filter_map(|it| Some((it.file_name()?.to_owned(), fs::read(it).ok()?))));
        let mut archive = tar::Builder::new(Vec::new());
        for (name, contents) in &files {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o555);
            header.set_size(contents.len() as u64);
            archive.append_data(&mut header, name, &**contents)?;
        }
        Ok(Some(archive.into_inner()?).filter(|_| !files.is_empty()))
    }
}

/// The values of [`VARIABLES`] once the script has run.
fn variables_after(script: &Path, spark_home: &Path) -> Result<[String; 4]> {
    let values = VARIABLES.map(|name| format!("\"${{{name}-}}\"")).join(" ");
    let mut shell = Command::new("bash");
    shell.arg("-c").arg(format!(r#"set -a; . "$0" >&2; printf '%s\0' {values}"#)).arg(script);
    let output = shell.env("SPARK_HOME", spark_home).stdin(Stdio::null()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    let mut values = output.stdout.split(|byte| *byte == 0).map(|value| String::from_utf8_lossy(value).into_owned());
    Ok(std::array::from_fn(|_| values.next().unwrap_or_default()))
}
