//! A class-data archive, with which a driver on this machine starts in about two thirds of the time.
//!
//! One driver lists the classes that it loads. The next has Java make the archive from that list, in the background,
//! and those after it use the archive. Java ignores an archive that does not suit it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;

use super::flags::{Submission, quoted};
use super::installation::{Installation, entries, hash_of, stamped};
use super::site::Site;
use super::{CLASS_PATH, JAVA_OPTIONS};
use crate::cli::print;
use crate::cluster::Home;

const OLDEST_JAVA: u32 = 17;
/// A driver whose list of classes is shorter than this has failed before it ran anything.
const MIN_LIST_BYTES: u64 = 400_000;
const ARCHIVE: &str = "classes.jsa";
/// The list that the archive is made from. If making it fails, it is not tried again.
const CHOSEN: &str = "chosen";
/// The names of the files at the top of Spark's jars.
const RESOURCES: &str = "resources";
const MAKE: &str = r#"(nice -n 19 "$0" -Xshare:dump -XX:SharedClassListFile=chosen -XX:SharedArchiveFile=draft \
    -cp "$1" && mv draft classes.jsa) >log 2>&1 &"#;

/// Takes the next step towards an archive, or has the driver use the one that there is.
pub(super) fn apply(submission: &mut Submission, spark: &Installation, site: &Site, home: &Home) -> Result<()> {
    // An archive covers the start of the class path, so it is of no use if a setting of the user's goes there.
    let is_wanted = !submission.is("spark.mitten.classArchive", "false") && submission.get(CLASS_PATH).is_none();
    let Some(java) = site.java().filter(|java| is_wanted && version_of(java) >= Some(OLDEST_JAVA)) else {
        return Ok(());
    };
    let (jars, class_path) = (entries(&spark.home.join("jars")), format!("{}/jars/*", spark.home.display()));
    let folder = own_folder(home, (&spark.home, &java), &jars)?;
    let option = if folder.join(ARCHIVE).exists() {
        // Spark's jars now come before its folder of settings, so none of them may have a file of the same name.
        let resources = fs::read_to_string(folder.join(RESOURCES))?;
        if resources.lines().any(|name| site.conf.join(name).exists()) {
            return Ok(());
        }
        submission.set(CLASS_PATH, class_path);
        format!("{} -Xlog:cds=off", quoted(&format!("-XX:SharedArchiveFile={}", folder.join(ARCHIVE).display())))
    } else if folder.join(CHOSEN).exists() {
        return Ok(());
    } else if take_a_list(&folder) {
        print::note("making an archive of Spark's classes in the background, so that later drivers start sooner");
        fs::write(folder.join(RESOURCES), Vec::from_iter(resources_of(&jars)).join("\n"))?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", MAKE]).arg(&java).arg(class_path).current_dir(&folder).process_group(0);
        shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
        return Ok(());
    } else {
        quoted(&format!("-XX:DumpLoadedClassList={}/{}.list", folder.display(), std::process::id()))
    };
    submission.append(JAVA_OPTIONS, " ", &option);
    Ok(())
}

fn version_of(java: &Path) -> Option<u32> {
    let release = fs::read_to_string(java.ancestors().nth(2)?.join("release")).ok()?;
    let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION=\""))?;
    version.split(['.', '"', '-']).next()?.parse().ok()
}

/// The folders for earlier states of the same Spark and Java are removed.
fn own_folder(home: &Home, (spark, java): (&Path, &Path), jars: &[PathBuf]) -> Result<PathBuf> {
    let stamps = Vec::from_iter(jars.iter().cloned().chain([java.to_owned()]).map(stamped));
    let parent = format!("spark/classes-{}", hash_of(&(spark, java)));
    let folder = home.folder(&format!("{parent}/{}", hash_of(&stamps)))?;
    for earlier in entries(&home.folder(&parent)?).into_iter().filter(|other| *other != folder) {
        drop(fs::remove_dir_all(earlier));
    }
    Ok(folder)
}

/// Whether a list that a driver has finished has become the chosen one, by this call and no other.
fn take_a_list(folder: &Path) -> bool {
    let writer = |list: &Path| Some(Path::new("/proc").join(list.file_name()?.to_str()?.strip_suffix(".list")?));
    let mut is_taken = false;
    for list in entries(folder).into_iter().filter(|list| writer(list).is_some_and(|process| !process.exists())) {
        let is_whole = list.metadata().is_ok_and(|about| about.len() >= MIN_LIST_BYTES);
        is_taken |= is_whole && fs::hard_link(&list, folder.join(CHOSEN)).is_ok();
        drop(fs::remove_file(list));
    }
    is_taken
}

fn resources_of(jars: &[PathBuf]) -> BTreeSet<String> {
    let archives = jars.iter().filter_map(|jar| zip::ZipArchive::new(File::open(jar).ok()?).ok());
    let names = archives.flat_map(|jar| {
        Vec::from_iter((0..jar.len()).filter_map(|it| Some(jar.name_for_index(it)?.ok()?.to_string())))
    });
    names.filter(|name| !name.is_empty() && !name.contains(['/', '\n'])).collect()
}
