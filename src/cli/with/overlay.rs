//! A configuration folder that has links to all that the user's has, but for a few files of its own.
//!
//! Hadoop's scripts put `HADOOP_CONF_DIR` first on the class path, and each site file is read from the first folder that
//! has it. So a key can be added only by standing in for its whole file.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use quick_xml::escape::escape;

use crate::hadoop::conf::{Configuration, Origin};
use crate::staging::write_private;

/// This file has the path of the user's own configuration folder.
const ORIGINAL: &str = "mitten-with.original";
/// This file tells the stand-in where the file with the token is.
const POINTER: &str = "mitten-with.path";
const ENVIRONMENT: &str = "hadoop-env.sh";
const SITE_FILES: [&str; 3] = ["hdfs-site.xml", "yarn-site.xml", "mapred-site.xml"];
const RENEWER: &str = "yarn.resourcemanager.principal";
/// How often a client of MapReduce asks about its job, unless the user has said. Hadoop's 1 s and 5 s are longer than a
/// small job takes in a pool.
const POLLING_MS: [(&str, &str); 2] =
    [("mapreduce.client.progressmonitor.pollinterval", "50"), ("mapreduce.client.completion.pollinterval", "50")];
/// A writer that closes a file before the NameNode has heard of its last block asks again, at doubling intervals. With
/// Hadoop's 400 ms and five tries, that is half of a small job's time. These wait at least as long in all.
const CLOSING: [(&str, &str); 2] = [
    ("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", "10"),
    ("dfs.client.block.write.locateFollowingBlock.retries", "11"),
];

/// The user's own folder, given either that or one that stands in for it.
pub(in crate::cli) fn original_of(folder: PathBuf) -> PathBuf {
    fs::read_to_string(folder.join(ORIGINAL)).map_or(folder, PathBuf::from)
}

/// Programs may be reading the folder meanwhile, so each file is replaced at one stroke.
pub(super) fn write(original: &Path, overlay: &Path, access: &Path, jars: &str) -> Result<()> {
    let mut sites = SITE_FILES.map(|_| Configuration::default());
    let mut all = Configuration::default();
    for (name, own) in
        [("core-site.xml", None)].into_iter().chain(SITE_FILES.into_iter().zip(sites.iter_mut().map(Some)))
    {
        let path = original.join(name);
        for conf in own.into_iter().chain([&mut all]).filter(|_| path.exists()) {
            conf.load(&path, |_| true)?;
        }
    }
    let ours = || Origin::named("mitten with");
    let [hdfs, yarn, mapreduce] = &mut sites;
    for conf in [&mut *yarn, &mut *mapreduce] {
        conf.set("yarn.ipc.rpc.class", "mitten.yarn.PoolRpc", ours());
    }
    // It names the renewer of an application's tokens. The stand-in sets a Java property that takes the key's place.
    if let Some((_, Some(principal), _)) = all.definitions().find(|(key, ..)| *key == RENEWER) {
        yarn.set("mitten.renewer", principal, ours());
        yarn.set(RENEWER, "${mitten.renewer}", ours());
    }
    for (key, value) in POLLING_MS.into_iter().filter(|(key, _)| all.origin(key).is_none()) {
        mapreduce.set(key, value, ours());
    }
    if CLOSING.iter().all(|(key, _)| all.origin(key).is_none()) {
        for (key, value) in CLOSING {
            hdfs.set(key, value, ours());
        }
    }

    // The user's script may overwrite the class path.
    let (script, jars) = (original.join(ENVIRONMENT).display().to_string(), shlex::try_quote(jars)?);
    let environment = format!(
        "if [ -f {0} ]; then . {0}; fi\nexport HADOOP_CONF_DIR={1}\n\
         case $HADOOP_CLASSPATH in *{jars}*) ;; *) export HADOOP_CLASSPATH=${{HADOOP_CLASSPATH:+$HADOOP_CLASSPATH:}}{jars} ;; esac\n",
        shlex::try_quote(&script)?,
        shlex::try_quote(&overlay.display().to_string())?,
    );
    let own = [
        (SITE_FILES[1], xml(yarn)),
        (SITE_FILES[2], xml(mapreduce)),
        (ENVIRONMENT, environment),
        (ORIGINAL, original.display().to_string()),
        (POINTER, access.display().to_string()),
    ];
    // Where the user has no such file, one of ours could hide theirs, further along the class path.
    let hdfs = original.join(SITE_FILES[0]).exists().then(|| (SITE_FILES[0], xml(hdfs)));
    for (name, contents) in own.iter().chain(&hdfs) {
        write_private(&overlay.join(name), contents.as_bytes())?;
    }
    for entry in fs::read_dir(original).with_context(|| format!("cannot read {}", original.display()))? {
        let name = entry?.file_name();
        match symlink(original.join(&name), overlay.join(name)) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

fn xml(conf: &Configuration) -> String {
    let property = |(key, value, is_final): (&str, Option<&str>, bool)| {
        let value = value.map(|value| format!("<value>{}</value>", escape(value))).unwrap_or_default();
        format!("  <property><name>{}</name>{value}<final>{is_final}</final></property>\n", escape(key))
    };
    format!("<configuration>\n{}</configuration>\n", String::from_iter(conf.definitions().map(property)))
}
