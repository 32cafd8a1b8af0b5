//! Spark's command line and its file of defaults, as far as Mitten must understand them.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};

/// Spark's only flags without a value.
const SWITCHES: [&str; 5] = ["--verbose", "-v", "--supervise", "--version", "--load-spark-defaults"];
/// Flags that become settings: those that Spark would drop, those that Mitten reads, and Mitten's own.
const AS_SETTINGS: [(&str, &str); 19] = [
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
    ("--driver-java-options", "spark.driver.extraJavaOptions"),
    ("--driver-class-path", "spark.driver.extraClassPath"),
    ("--driver-library-path", "spark.driver.extraLibraryPath"),
    ("--keytab", "spark.kerberos.keytab"),
    ("--principal", "spark.kerberos.principal"),
    ("--priority", "spark.mitten.priority"),
    ("--tags", "spark.mitten.tags"),
    ("--profile", "spark.mitten.profile"),
    ("--pool", "spark.mitten.pool"),
];

/// Spark's other flags with a value, which its shells also take after their name.
const PASSED_ON: [&str; 10] = [
    "--conf",
    "-c",
    "--master",
    "--properties-file",
    "--executor-memory",
    "--executor-cores",
    "--packages",
    "--exclude-packages",
    "--repositories",
    "--proxy-user",
];
/// Names of applications that are scripts of Spark's.
const SHELLS: [&str; 3] = ["pyspark", "spark-shell", "spark-sql"];
const SQL_MAIN: &str = "org.apache.spark.sql.hive.thriftserver.SparkSQLCLIDriver";
/// YARN's lists of files, each with the list that Spark reads under any other master.
const LISTS_OF_YARN: [(&str, &str); 4] = [
    ("spark.yarn.dist.files", "spark.files"),
    ("spark.yarn.dist.archives", "spark.archives"),
    ("spark.yarn.dist.jars", "spark.jars"),
    ("spark.yarn.dist.pyFiles", "spark.submit.pyFiles"),
];

#[derive(Debug, Default, PartialEq)]
pub(super) struct Submission {
    /// The settings of the command line.
    pub(super) settings: BTreeMap<String, String>,
    /// The settings of the properties file.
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
        while let Some(word) = words.next() {
            if found.application.is_empty() && !word.starts_with('-') {
                found.application = word;
                continue;
            }
            let flag = word.split('=').next().unwrap_or_default();
            let is_sparks = PASSED_ON.contains(&flag) || AS_SETTINGS.iter().any(|(known, _)| *known == flag);
            if !(found.application.is_empty() || found.is_shell() && is_sparks) {
                found.arguments.push(word);
                continue;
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
        }
        ensure!(
            !found.application.is_empty(),
            "name the application: a jar, a Python file, pyspark, spark-shell or spark-sql"
        );
        found.settings.extend(of_flags);
        Ok(found)
    }

    /// Whether Spark reads `spark-defaults.conf` under a file of the user's own.
    pub(super) fn keeps_defaults(&self) -> bool {
        self.flags.iter().any(|flag| flag == "--load-spark-defaults")
    }

    pub(super) fn is_shell(&self) -> bool {
        SHELLS.contains(&&*self.application)
    }

    pub(super) fn is_sql(&self) -> bool {
        self.application == "spark-sql"
    }

    /// Whether the application reads from the user's terminal.
    pub(super) fn is_interactive(&self) -> bool {
        self.is_shell() && !(self.is_sql() && self.arguments.iter().any(|word| word == "-f" || word == "-e"))
    }

    /// Puts settings for YARN, and for its shuffle service, in the terms that Spark obeys under a pool. The add-on does
    /// the rest, where it also sees what a program sets.
    pub(super) fn translate_yarns(&mut self) {
        for (of_yarn, key) in LISTS_OF_YARN {
            if let Some(list) = self.get(of_yarn).map(String::from) {
                self.append(key, ",", &list);
                self.set(of_yarn, "");
            }
        }
        for name in ["keytab", "principal"] {
            let key = format!("spark.kerberos.{name}");
            if let Some(value) = self.get(&key).or(self.get(&format!("spark.yarn.{name}"))).map(String::from) {
                self.set(&key, value);
            }
        }
        if self.is("spark.shuffle.service.enabled", "true") {
            self.set("spark.shuffle.service.enabled", "false");
            self.set("spark.dynamicAllocation.shuffleTracking.enabled", "true");
        }
    }

    /// Takes the defaults from the text of a Java properties file.
    pub(super) fn set_defaults(&mut self, text: &str) {
        let is_gap = |letter: char| letter.is_whitespace() || "=:".contains(letter);
        let text = text.replace("\r\n", "\n");
        let mut lines = text.split(['\n', '\r']).map(str::trim);
        while let Some(first) = lines.next() {
            let mut line = first.to_owned();
            while !first.starts_with(['#', '!']) && line.ends_with('\\') {
                line.pop();
                line.extend(lines.next());
            }
            let pair = line.split_once(is_gap);
            self.defaults.extend(pair.map(|(key, value)| (key.into(), unescape(value.trim_start_matches(is_gap)))));
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).or(self.defaults.get(key)).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Returns the settings under a prefix, without the prefix. A later one overrides an earlier one.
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

    /// Adds to the end of a setting that is a list.
    pub(super) fn append(&mut self, key: &str, separator: &str, more: &str) {
        self.set(key, Vec::from_iter(self.get(key).into_iter().chain([more])).join(separator));
    }

    pub(super) fn number(&self, key: &str) -> Result<Option<u32>> {
        let parse =
            |text: &str| text.trim().parse().with_context(|| format!("{key} is {text:?}, which is not a whole number"));
        self.get(key).map(parse).transpose()
    }

    /// As in Spark, a bare number means seconds.
    pub(super) fn seconds(&self, key: &str) -> Result<Option<f64>> {
        let parse = |text: &str| {
            let seconds = text.parse().or_else(|_| humantime::parse_duration(text).map(|time| time.as_secs_f64()));
            seconds.with_context(|| format!("{key} is {text:?}, which is not a time such as 30s or 10min"))
        };
        self.get(key).map(|text| parse(&text.trim().to_lowercase())).transpose()
    }

    /// Returns all the words that follow `spark-submit`.
    pub(super) fn to_words(&self) -> Vec<String> {
        let application =
            if self.is_sql() { vec!["--class", SQL_MAIN, "spark-internal"] } else { vec![&*self.application] };
        [self.to_flags(), application.into_iter().map(String::from).collect(), self.arguments.clone()].concat()
    }

    /// Returns the flags for Spark, without the application.
    pub(super) fn to_flags(&self) -> Vec<String> {
        let settings = self.settings.iter().flat_map(|(key, value)| ["--conf".into(), format!("{key}={value}")]);
        let file = self.properties_file.iter().flat_map(|file| ["--properties-file".into(), file.clone()]);
        settings.chain(file).chain(self.flags.iter().cloned()).collect()
    }
}

/// Quotes an option, so that it is one word among a JVM's options.
pub(super) fn quoted(option: &str) -> String {
    format!("\"{}\"", option.replace('\\', "\\\\").replace('"', "\\\""))
}

/// A value of a properties file, where Java writes `\=` and `\:`.
fn unescape(value: &str) -> String {
    let (mut text, mut letters) = (String::new(), value.chars());
    while let Some(letter) = letters.next() {
        text.extend(match (letter == '\\').then(|| letters.next()) {
            None => Some(letter),
            Some(Some('t')) => Some('\t'),
            Some(Some('n')) => Some('\n'),
            Some(Some('u')) => {
                u32::from_str_radix(&String::from_iter(letters.by_ref().take(4)), 16).ok().and_then(char::from_u32)
            }
            Some(other) => other,
        });
    }
    text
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
    fn a_shell_takes_sparks_flags_after_its_name_too() {
        let found = parse("spark-sql --master yarn -f q.sql --queue etl --hiveconf a=b").unwrap();
        let words = format!("--conf spark.mitten.queue=etl --class {SQL_MAIN} spark-internal -f q.sql --hiveconf a=b");
        assert_eq!((found.to_words().join(" "), found.is_interactive()), (words, false));
        assert!(parse("spark-sql").unwrap().is_interactive());
    }

    #[test]
    fn a_sites_settings_for_yarn_are_put_in_other_terms() {
        let mut found = parse("--files a app.py").unwrap();
        found
            .set_defaults("spark.yarn.dist.files hdfs\\:///b\nspark.yarn.keytab k\nspark.shuffle.service.enabled TRUE");
        found.translate_yarns();
        let expected = "spark.dynamicAllocation.shuffleTracking.enabled=true spark.files=a,hdfs:///b \
                        spark.kerberos.keytab=k spark.shuffle.service.enabled=false spark.yarn.dist.files=";
        assert_eq!(found.to_flags().join(" ").replace("--conf ", ""), expected);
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
            "# a \\\r\nspark.jars = a.jar,\\\r\n   b.jar \r\n\r\nspark.mitten.queue x\r\tspark.mitten.home:/opt/a b",
        );
        let values = ["spark.jars", "spark.mitten.queue", "spark.mitten.home"].map(|key| found.get(key).unwrap());
        assert_eq!(values, ["a.jar,b.jar", "mine", "/opt/a b"]);
    }
}
