//! Spark's command line and its file of defaults, as far as Mitten must understand them.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};

/// Spark's only flags without a value.
const SWITCHES: [&str; 5] = ["--verbose", "-v", "--supervise", "--version", "--load-spark-defaults"];
/// Flags that become settings: those that Spark would drop, those that Mitten reads, and Mitten's own.
const AS_SETTINGS: [(&str, &str); 14] = [
    ("--queue", "spark.mitten.queue"),
    ("--num-executors", "spark.executor.instances"),
    ("--deploy-mode", "spark.submit.deployMode"),
    ("--name", "spark.app.name"),
    ("--jars", "spark.jars"),
    ("--files", "spark.files"),
    ("--archives", "spark.archives"),
    ("--py-files", "spark.submit.pyFiles"),
    ("--driver-memory", "spark.driver.memory"),
    ("--driver-cores", "spark.driver.cores"),
    ("--priority", "spark.mitten.priority"),
    ("--tags", "spark.mitten.tags"),
    ("--profile", "spark.mitten.profile"),
    ("--pool", "spark.mitten.pool"),
];

#[derive(Debug, Default, PartialEq)]
pub(super) struct Submission {
    /// Those of the command line.
    pub(super) settings: BTreeMap<String, String>,
    /// Those of the properties file.
    defaults: BTreeMap<String, String>,
    pub(super) properties_file: Option<String>,
    /// The other flags, as they were.
    flags: Vec<String>,
    pub(super) application: String,
    pub(super) arguments: Vec<String>,
}

impl Submission {
    pub(super) fn parse(words: Vec<String>) -> Result<Self> {
        let (mut found, mut words, mut of_flags) = (Self::default(), words.into_iter(), BTreeMap::new());
        found.application = loop {
            let word = words
                .next()
                .context("name the application: a jar, a Python file, pyspark, spark-shell or spark-sql")?;
            if !word.starts_with('-') {
                break word;
            }
            if SWITCHES.contains(&&*word) {
                found.flags.push(word);
                continue;
            }
            let (flag, value) = match word.split_once('=') {
                Some((flag, value)) => (flag, value.to_owned()),
                None => (&*word, words.next().with_context(|| format!("{word} needs a value"))?),
            };
            match (flag, AS_SETTINGS.iter().find(|(known, _)| *known == flag)) {
                (_, Some((_, key))) => drop(of_flags.insert(String::from(*key), value)),
                ("--conf" | "-c", _) => {
                    let advice = "Mitten's own --conf goes before `spark-submit`";
                    let (key, value) =
                        value.split_once('=').with_context(|| format!("--conf {value} has no =; {advice}"))?;
                    let is_ours_too = ["spark.yarn.queue", "spark.yarn.priority", "spark.yarn.tags"].contains(&key);
                    found.set(&if is_ours_too { key.replace(".yarn.", ".mitten.") } else { key.into() }, value);
                }
                ("--master", _) => {
                    ensure!(value == "yarn", "--master {value}: leave it out, since the pool is the master")
                }
                ("--total-executor-cores", _) => {
                    bail!("{flag} is not for Mitten: use --num-executors and --executor-cores")
                }
                ("--properties-file", _) => found.properties_file = Some(value),
                _ => found.flags.extend([flag.into(), value]),
            }
        };
        found.settings.extend(of_flags);
        found.arguments.extend(words);
        Ok(found)
    }

    /// From the text of a Java properties file.
    pub(super) fn set_defaults(&mut self, text: &str) {
        let is_gap = |letter: char| letter.is_whitespace() || "=:".contains(letter);
        let mut lines = text.lines().map(str::trim);
        while let Some(first) = lines.next() {
            let mut line = first.to_owned();
            while !first.starts_with(['#', '!']) && line.ends_with('\\') {
                line.pop();
                line.extend(lines.next());
            }
            let pair = line.split_once(is_gap);
            self.defaults.extend(pair.map(|(key, value)| (key.into(), value.trim_start_matches(is_gap).into())));
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).or(self.defaults.get(key)).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Without the prefix. A later one overrides an earlier one.
    pub(super) fn all_under(&self, prefix: &'static str) -> impl Iterator<Item = (&str, &str)> {
        self.defaults
            .iter()
            .chain(&self.settings)
            .filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, &**value)))
    }

    pub(super) fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|set| set.eq_ignore_ascii_case(value))
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<String>) {
        self.settings.insert(key.into(), value.into());
    }

    /// For Spark, without the application.
    pub(super) fn to_flags(&self) -> Vec<String> {
        let settings = self.settings.iter().flat_map(|(key, value)| ["--conf".into(), format!("{key}={value}")]);
        let file = self.properties_file.iter().flat_map(|file| ["--properties-file".into(), file.clone()]);
        settings.chain(file).chain(self.flags.iter().cloned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Submission> {
        Submission::parse(shlex::split(line).unwrap())
    }

    #[test]
    fn flags_that_spark_would_drop_become_settings_and_the_applications_own_are_left_alone() {
        let line = "--num-executors=3 --master yarn -v -c spark.executor.instances=9 --conf spark.yarn.queue=etl \
                    --class A app.jar --queue x";
        let found = parse(line).unwrap();
        let flags = "--conf spark.executor.instances=3 --conf spark.mitten.queue=etl -v --class A";
        assert_eq!((found.to_flags().join(" "), found.arguments.join(" ")), (flags.into(), "--queue x".into()));
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (line, part) in [
            ("--master local app.py", "--master local"),
            ("--total-executor-cores 4 app.py", "--num-executors"),
            ("--conf /etc/mitten app.py", "goes before"),
            ("--queue", "--queue needs a value"),
            ("--queue etl", "name the application"),
        ] {
            assert!(parse(line).unwrap_err().to_string().contains(part), "{line}");
        }
    }

    #[test]
    fn defaults_are_read_as_people_write_them_and_yield_to_the_command_line() {
        let mut found = parse("--queue mine app.py").unwrap();
        found.set_defaults(
            "# a \\\r\nspark.jars = a.jar,\\\r\n   b.jar \r\n\r\nspark.mitten.queue x\r\n\tspark.mitten.home:/opt/a b",
        );
        let values = ["spark.jars", "spark.mitten.queue", "spark.mitten.home"].map(|key| found.get(key).unwrap());
        assert_eq!(values, ["a.jar,b.jar", "mine", "/opt/a b"]);
    }
}
