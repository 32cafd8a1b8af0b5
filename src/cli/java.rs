//! The jars that Mitten adds to Hadoop and to Spark. A tarball ships them. Otherwise they are compiled on first use,
//! from sources that are in the binary, so that building Mitten takes no JDK.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use include_dir::{Dir, include_dir};
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;

use super::print;
use crate::cluster::Home;

static JAVA: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/java");
static SPARK: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/spark");

/// Jars that are compiled together.
pub(super) struct Recipe {
    /// The folder that has these jars in a tarball, beside the folder of this program.
    shipped_in: &'static str,
    /// The oldest Java that the jars run on.
    java: &'static str,
    jars: Vec<Jar>,
}

struct Jar {
    name: String,
    /// Folders of packages, or of resources.
    roots: Vec<&'static Dir<'static>>,
}

impl Recipe {
    /// The jar that needs nothing but Java, and the one that needs Hadoop.
    pub(super) fn for_yarn() -> Self {
        let jar = |name: &str, roots| Jar { name: format!("mitten-{name}.jar"), roots: folders(&JAVA, roots) };
        Self {
            shipped_in: "java",
            java: "8",
            jars: vec![jar("boot", &["host", "boot"]), jar("yarn", &["pool", "yarn"])],
        }
    }

    pub(super) fn for_spark(line: &str) -> Self {
        let roots = [folders(&JAVA, &["host", "pool"]), folders(&SPARK, &["src", "resources"])].concat();
        let jar = Jar { name: format!("mitten-spark-{line}.jar"), roots };
        Self { shipped_in: "spark", java: if line == "3.5" { "8" } else { "17" }, jars: vec![jar] }
    }

    /// Returns the paths of the jars. `class_path` is called only if they have to be compiled.
    pub(super) fn provide(&self, home: &Home, class_path: impl FnOnce() -> Result<String>) -> Result<Vec<PathBuf>> {
        let program = std::env::current_exe()?;
        let shipped = self.paths_in(&program.ancestors().nth(2).unwrap_or(&program).join(self.shipped_in));
        if program.parent().is_some_and(|folder| folder.ends_with("bin")) && shipped.iter().all(|jar| jar.exists()) {
            return Ok(shipped);
        }
        let mut digest = Sha256::new();
        for (name, contents) in self.jars.iter().flat_map(Jar::files) {
            digest.update([name.as_os_str().as_encoded_bytes(), contents].concat());
        }
        let folder = home.folder(&format!("java/{}", hex::encode(&digest.finalize()[..8])))?;
        let (jars, turn) = (self.paths_in(&folder), home.lock_file(".java")?);
        turn.lock()?;
        if !jars.iter().all(|jar| jar.exists()) {
            print::note("compiling Mitten's Java classes, which is done only once");
            self.build(&class_path()?, &folder)?;
        }
        Ok(jars)
    }

    /// The same sources and compiler give the same jars, and so the same warm JVMs.
    pub(super) fn build(&self, class_path: &str, folder: &Path) -> Result<()> {
        let work = tempfile::tempdir_in(folder)?;
        let mut class_path = class_path.to_owned();
        for (jar, target) in self.jars.iter().zip(self.paths_in(folder)) {
            let (classes, mut sources) = (work.path().join(&jar.name), Vec::new());
            for (name, contents) in jar.files() {
                let is_source = name.extension().is_some_and(|extension| extension == "java");
                let path = if is_source { work.path().join("sources").join(name) } else { classes.join(name) };
                fs::create_dir_all(path.parent().unwrap_or(&classes)).and_then(|()| fs::write(&path, contents))?;
                sources.extend(is_source.then_some(path));
            }
            fs::create_dir_all(&classes)?;
            self.compile(&sources, &class_path, &classes)?;
            let draft = work.path().join("draft");
            pack(&classes, &draft).and_then(|()| Ok(fs::rename(draft, target)?))?;
            class_path = format!("{}:{class_path}", classes.display());
        }
        Ok(())
    }

    fn compile(&self, sources: &[PathBuf], class_path: &str, classes: &Path) -> Result<()> {
        let mut javac = program_of("JAVA_HOME", "javac");
        javac.args(["-source", self.java, "-target", self.java, "-encoding", "UTF-8", "-nowarn", "-proc:none", "-cp"]);
        let output = javac.arg(class_path).arg("-d").arg(classes).args(sources).output().map_err(|error| {
            anyhow!(
                "cannot run javac ({error}), which Mitten needs once, to compile its Java classes: install a JDK, or \
                 use Mitten's tarball, which has them compiled"
            )
        })?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "javac failed on Mitten's classes, with the class path {class_path}:\n{errors}"
        );
        Ok(())
    }

    fn paths_in(&self, folder: &Path) -> Vec<PathBuf> {
        self.jars.iter().map(|jar| folder.join(&jar.name)).collect()
    }
}

impl Jar {
    /// Returns each source file, with its path below its root.
    fn files(&self) -> Vec<(&'static Path, &'static [u8])> {
        let mut files = Vec::new();
        for root in &self.roots {
            let mut pending = vec![*root];
            while let Some(folder) = pending.pop() {
                pending.extend(folder.dirs());
                files.extend(
                    folder.files().filter_map(|it| Some((it.path().strip_prefix(root.path()).ok()?, it.contents()))),
                );
            }
        }
        files.sort();
        files
    }
}

/// Finds a program in `bin` of the folder that a variable names, or else on `PATH`.
pub(super) fn program_of(home_variable: &str, name: &str) -> Command {
    let of_home = super::connect::variable(home_variable).map(|home| Path::new(&home).join("bin").join(name));
    Command::new(of_home.filter(|program| program.exists()).unwrap_or_else(|| name.into()))
}

fn folders(parent: &'static Dir<'static>, names: &[&str]) -> Vec<&'static Dir<'static>> {
    parent.dirs().filter(|folder| names.iter().any(|name| folder.path().ends_with(name))).collect()
}

fn pack(classes: &Path, jar: &Path) -> Result<()> {
    let mut zip = zip::ZipWriter::new(File::create(jar)?);
    let options = SimpleFileOptions::default().last_modified_time(zip::DateTime::DEFAULT);
    let pattern = format!("{}/**/*", glob::Pattern::escape(classes.to_str().context("MITTEN_HOME is not UTF-8")?));
    for path in glob::glob(&pattern)?.collect::<Result<Vec<_>, _>>()?.into_iter().filter(|path| path.is_file()) {
        zip.start_file_from_path(path.strip_prefix(classes)?, options)?;
        io::copy(&mut File::open(path)?, &mut zip)?;
    }
    Ok(zip.finish()?.flush()?)
}
