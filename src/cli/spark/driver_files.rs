//! The files in the folder of a driver that runs in the pool, and what its command line is to call them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::flags::Submission;
use crate::model::Spelling;

/// The files that a driver needs, by their names in its folder.
#[derive(Debug, Default)]
pub(super) struct DriverFiles(BTreeMap<String, Source>);

#[derive(Debug)]
pub(super) struct Source {
    /// A path of this machine, or a URL on the cluster.
    pub(super) location: String,
    pub(super) unpack: bool,
}

impl DriverFiles {
    /// Takes along every file that the submission names, and has it name them as the driver will find them.
    pub(super) fn of(submission: &mut Submission) -> Result<Self> {
        let mut files = Self::default();
        for key in ["spark.jars", "spark.files", "spark.archives", "spark.submit.pyFiles"] {
            let Some(list) = submission.get(key) else { continue };
            let locations = list.split(',').map(str::trim).filter(|location| !location.is_empty());
            let names = locations.map(|location| match key {
                "spark.archives" => files.take_archive(location),
                "spark.files" => files.take_for_both(location),
                _ => files.take(location),
            });
            submission.set(key, names.collect::<Result<Vec<_>>>()?.join(","));
        }
        if let Some(keytab) = submission.get("spark.kerberos.keytab") {
            submission.set("spark.kerberos.keytab", files.take(keytab)?);
        }
        submission.properties_file = submission.properties_file.as_deref().map(|it| files.take(it)).transpose()?;
        if submission.is_sql() {
            for index in 1..submission.arguments.len() {
                if ["-f", "-i"].contains(&&*submission.arguments[index - 1]) {
                    submission.arguments[index] = files.take(&submission.arguments[index])?;
                }
            }
        } else {
            submission.application = files.take(&submission.application)?;
        }
        Ok(files)
    }

    /// Returns what the driver is to call it. A file that is not of this machine is left for Spark to fetch.
    pub(super) fn take(&mut self, location: &str) -> Result<String> {
        let (path, alias) = split(location);
        let Some(path) = local(path) else { return Ok(location.into()) };
        self.add(name_of(path), path, false)?;
        Ok(with_alias(name_of(path), alias))
    }

    /// As on YARN, one of `--files` is in the driver's folder wherever it is from, and also has its alias everywhere.
    fn take_for_both(&mut self, location: &str) -> Result<String> {
        let (path, alias) = split(location);
        if let Some(source) = fetchable(path) {
            self.add(alias.unwrap_or(name_of(path)), source, false)?;
        }
        Ok(Vec::from_iter([&*self.take(path)?].into_iter().chain(alias.filter(|_| fetchable(path).is_some())))
            .join(","))
    }

    /// The driver finds it unpacked under its alias or its name. Spark needs it whole too, for the executors.
    fn take_archive(&mut self, location: &str) -> Result<String> {
        let (path, alias) = split(location);
        let folder = alias.unwrap_or(name_of(path));
        if let Some(source) = fetchable(path) {
            self.add(folder, source, true)?;
        }
        let Some(path) = local(path) else { return Ok(location.into()) };
        let whole = if folder == name_of(path) { format!("__packed__{folder}") } else { name_of(path).into() };
        self.add(&whole, path, false)?;
        Ok(with_alias(&whole, Some(folder)))
    }

    pub(super) fn add(&mut self, name: &str, location: &str, unpack: bool) -> Result<()> {
        let known = self.0.entry(name.into()).or_insert(Source { location: location.into(), unpack });
        ensure!(
            known.location == location && known.unpack == unpack,
            "{} and {location} would both be called {name} in the driver's folder",
            known.location
        );
        Ok(())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Source)> {
        self.0.iter().map(|(name, source)| (&**name, source))
    }
}

/// Whether a JVM may hold on to a file of its folder, so that only applications with the same file can share it.
/// `launch` is what the JVM is started with: its options, paths and variables.
pub(super) fn is_read_once(name: &str, launch: &[&str]) -> bool {
    let is_found_by_name = name.ends_with("-site.xml") || name.ends_with(".class") || name.ends_with(".so");
    let takes_every_jar = |text: &&str| text.split(':').any(|entry| ["*", "./*", "$PWD/*"].contains(&entry));
    is_found_by_name
        || launch.iter().any(|text| text.contains(name))
        || name.ends_with(".jar") && launch.iter().any(takes_every_jar)
}

fn split(location: &str) -> (&str, Option<&str>) {
    location.split_once('#').map_or((location, None), |(path, alias)| (path, Some(alias).filter(|it| !it.is_empty())))
}

fn with_alias(name: &str, alias: Option<&str>) -> String {
    alias.map_or_else(|| name.into(), |alias| format!("{name}#{alias}"))
}

fn name_of(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

fn local(location: &str) -> Option<&str> {
    let path = location.strip_prefix("file:").map_or(location, |path| path.strip_prefix("//").unwrap_or(path));
    (!path.contains(":/")).then_some(path)
}

/// Returns the location if the pool's workers can fetch the file by themselves.
fn fetchable(location: &str) -> Option<&str> {
    let is_on_hdfs = ["hdfs:", "viewfs:"].iter().any(|scheme| Spelling::of(location).prefix().starts_with(scheme));
    local(location).or((is_on_hdfs && !location.contains(['*', '?', '[', '{'])).then_some(location))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files_of(line: &str) -> Result<(String, Vec<String>)> {
        let mut submission = Submission::parse(shlex::split(line).unwrap())?;
        let files = DriverFiles::of(&mut submission)?;
        let describe =
            |(name, it): (&str, &Source)| format!("{name}{}{}", if it.unpack { "/=" } else { "=" }, it.location);
        Ok((submission.to_words().join(" "), files.iter().map(describe).collect()))
    }

    #[test]
    fn the_drivers_folder_has_what_it_has_on_yarn() {
        let line =
            "--archives d/a.zip,b.tgz#env,hdfs:///c.zip --files x#y,hdfs:///h,s3a://b/s --keytab /k file:///app.py";
        let (words, files) = files_of(line).unwrap();
        let expected = "--conf spark.archives=__packed__a.zip#a.zip,b.tgz#env,hdfs:///c.zip \
                        --conf spark.files=x,y,hdfs:///h,s3a://b/s --conf spark.kerberos.keytab=k app.py";
        assert_eq!(words, expected);
        let expected = "__packed__a.zip=d/a.zip a.zip/=d/a.zip app.py=/app.py b.tgz=b.tgz c.zip/=hdfs:///c.zip \
                        env/=b.tgz h=hdfs:///h k=/k x=x y=x";
        assert_eq!(files.join(" "), expected);
        assert_eq!(files_of("spark-sql -i a/init.sql -f b/q.sql").unwrap().1, ["init.sql=a/init.sql", "q.sql=b/q.sql"]);
        assert!(files_of("--jars a/x.jar b/x.jar").unwrap_err().to_string().contains("a/x.jar and b/x.jar"));
    }

    #[test]
    fn a_file_that_the_jvm_starts_with_is_not_swapped_under_it() {
        let kept =
            |launch: &str| ["a.jar", "jaas.conf", "hive-site.xml", "app.py"].map(|it| is_read_once(it, &[launch]));
        assert_eq!(kept(""), [false, false, true, false]);
        assert_eq!(kept("-Djava.security.auth.login.config=jaas.conf"), [false, true, true, false]);
        assert_eq!(kept("/opt/lib/*"), [false, false, true, false]);
        assert_eq!(kept("/opt/lib/*:./*"), [true, false, true, false]);
    }
}
