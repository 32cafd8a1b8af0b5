//! Archives from the tools that people use, beside what Hadoop's own `FileUtil` makes of them.

use std::process::Command;

use crate::support::pool::{Pool, Ran, succeed};
use crate::support::{assert_has, project_file};

const TREE: &str = r#"
mkdir -p tree/bin tree/empty tree/deep/$(printf 'long%.0s' $(seq 40)); cd tree
printf '#!/bin/sh\necho ran\n' > bin/tool; chmod 755 bin/tool; echo data > 'é 数据+%20.txt'; seq 9999 > deep/lines
echo x > $(echo deep/long*)/f; truncate -s 3M holes; echo end >> holes; truncate -s 5M holes
find . -depth -exec touch -d '2024-03-04 05:06:07.891234' {} +"#;

/// Each packs the current folder, once it has links too.
const TARS: [(&str, &str); 9] = [
    ("gnu.tar", "tar --sparse -cf ../gnu.tar ."),
    ("pax.tar.gz", "tar --format=pax --sparse -czf ../pax.tar.gz *"),
    ("v7.tar", "tar --format=v7 -cf ../v7.tar bin"),
    ("absolute.tar", "tar -P --transform 's,^,/opt/,S' -cf ../absolute.tar bin"),
    ("twice.tar", "tar -cf ../twice.tar bin bin/tool; tar --no-recursion -rf ../twice.tar deep deep/lines"),
    ("bsd.tgz", "bsdtar -czf - . | cat > ../bsd.tgz"),
    ("python.tar.gz", "python3 -m tarfile -c ../python.tar.gz *"),
    ("members.tar.gz", "tar -c bin deep | split -b 9000 --filter=gzip > ../members.tar.gz"),
    (
        "git.tar",
        "cp -a . ../repo; cd ../repo; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git archive -o ../git.tar @",
    ),
];
/// Hadoop makes a link in a zip a plain file, so these have none.
const ZIPS: [(&str, &str); 5] = [
    ("info.zip", "zip -qr ../info.zip ."),
    ("bare.zip", "zip -qrX -Z bzip2 ../bare.zip ."),
    ("bsd.zip", "bsdtar -a -cf ../bsd.zip bin deep"),
    ("python.zip", "python3 -m zipfile -c ../python.zip *"),
    ("java.jar", "jar --create --no-manifest --file ../java.jar bin deep"),
];

/// Times, contents and links' targets. A NodeManager's unzip keeps no folder's time, no fraction and no empty folder.
/// Its `tar` keeps a folder's time only if all of the folder's entries come together, as GNU's own archives have them.
fn listing(folder: &str, archive: &str) -> String {
    let is_tar = TARS.iter().any(|(name, _)| *name == archive);
    let entries = if is_tar { r"! -type d -printf '%p %y %T@ %n %l\n'" } else { r"-type f -printf '%p %Ts\n'" };
    let folders = match archive {
        "gnu.tar" | "pax.tar.gz" => r"find . -mindepth 1 -type d -printf '%p %T@\n';",
        _ if is_tar => "find . -type d;",
        _ => "",
    };
    format!("cd {folder}; {{ find . {entries}; {folders} find . -type f -exec cksum {{}} +; }} | LC_ALL=C sort")
}

#[test]
fn an_archive_unpacks_as_it_does_under_yarn() {
    let pool = Pool::start(None, "");
    pool.shell(TREE);
    for (_, pack) in ZIPS {
        pool.shell(&format!("cd tree; {pack}"));
    }
    pool.shell("cd tree; ln -s tool bin/alias; ln -s /absent bin/dangling; ln bin/tool bin/hard");
    for (_, pack) in TARS {
        pool.shell(&format!("cd tree; {pack}"));
    }
    let jars = succeed(Command::new(project_file("scripts/hadoop-cluster")).arg("jars"));
    let mut java = Command::new("java");
    java.args(["-Djdk.net.hosts.file=/etc/hosts", "-cp", &format!("{}/*", jars.trim())]).env("LC_ALL", "C.UTF-8");
    let archives = Vec::from_iter(TARS.iter().chain(&ZIPS).map(|(name, _)| *name));
    succeed(java.arg(project_file("itests/UnpackOracle.java")).args(&archives).current_dir(pool.path("")));

    for archive in archives {
        let in_task = |script: &str| {
            Ran::from(pool.command(&format!("run --archive {archive}#x -- sh -c")).arg(script).output().unwrap()).ok()
        };
        assert_eq!(
            in_task(&listing("x", archive)),
            pool.shell(&listing(&format!("{archive}.hadoop"), archive)),
            "{archive}"
        );
        // The run bits are the tree's own. Hadoop's reading of a zip as a stream misses them, and YARN then sets them all.
        let runnable = in_task("cd x; find . -type f -perm -100 ! -name hard -printf '%f '");
        assert_eq!(runnable == "tool", archive != "java.jar", "{archive}: {runnable}");
        assert_has(&runnable, "tool");
    }
}

#[test]
fn other_compression_and_a_program_before_a_zip_are_unpacked_and_damage_is_refused() {
    let pool = Pool::start(None, "");
    pool.shell("seq 99999 > f; tar -cjf a.tar.bz2 f; tar --zstd -cf a.tar.zst f; zip -q a.zip f; tar -cf a.tar f
         { echo '#!/usr/bin/env python3'; cat a.zip; } > a.pex; gzip -k f; head -c 9000 a.tar > cut.tar; tar -cf empty.tar -T /dev/null");
    for archive in ["a.tar.bz2", "a.tar.zst", "a.pex"] {
        assert_eq!(pool.mitten(&format!("run --archive {archive}#x -- tail -1 x/f")).ok(), "99999");
    }
    assert_eq!(pool.mitten("run --archive empty.tar#x -- ls -A x/").ok(), "");
    assert_has(&pool.mitten("run --archive f.gz -- true").error(), "it is not a tar");
    assert_has(&pool.mitten("run --archive cut.tar -- true").error(), "it ends in the middle of \"f\"");
}
