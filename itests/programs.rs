//! How a task's program is found, and what is said of one that cannot run.

use serde_json::json;

use crate::support::assert_has;
use crate::support::pool::{Pool, User};

#[test]
fn a_shipped_script_runs_by_its_bare_name_and_without_an_interpreters_line() {
    let pool = Pool::start(None, "");
    pool.write("job", "cd /; echo \"$1\" $(helper)\n");
    pool.write("helper", "#!/bin/sh\necho helped\n");
    pool.write("sh", "echo 'the shipped one'\n");
    pool.write("in", "");
    for flags in ["", "--input in", "--env PATH=/bin"] {
        let run = |command| pool.mitten(&format!("run {flags} --file job,helper --file sh -- {command}")).ok();
        assert_eq!([run("job 'a b'"), run("./job 'a b'"), run("sh -c 'job \"a b\"'")], ["a b helped"; 3], "{flags}");
    }
}

#[test]
fn a_program_that_is_there_but_cannot_run_is_told_why() {
    let pool = Pool::start(None, "");
    let own = std::fs::read("/bin/true").unwrap();
    let loader = own.windows(4).position(|bytes| bytes == b"/ld-").unwrap();
    let patched = |place: usize, byte| [&own[..place], &[byte], &own[place + 1..]].concat();
    pool.write("in", "line\n");
    pool.shell(
        "mkdir -p env/folder; ln -s /opt/absent/python3.9 env/python3; ln -s python3 env/python; echo > env/data",
    );
    for (name, contents) in [
        ("crlf", b"#!/bin/sh\r\necho hi\r\n".to_vec()),
        ("env-crlf", b"#!/usr/bin/env python3\r\n".into()),
        ("missing", b"#!/opt/absent/perl -w\n".into()),
        ("env-missing", b"#!/usr/bin/env python2.1\n".into()),
        ("plain-crlf", b"true\r\n".into()),
        ("marked", b"\xef\xbb\xbf#!/usr/bin/python3\nimport os\n".into()),
        ("foreign", patched(18, 0x2a)),
        ("musl", patched(loader + 3, b'_')),
    ] {
        pool.write(&format!("env/{name}"), contents);
        pool.shell(&format!("chmod +x env/{name}"));
    }
    pool.shell("tar -C env -cf env.tar .");
    for (program, cause) in [
        ("crlf", "Windows line ends"),
        ("env-crlf", "Windows line ends"),
        ("plain-crlf", "Windows line ends"),
        ("missing", "the interpreter \"/opt/absent/perl\""),
        ("env-missing", "the interpreter \"python2.1\""),
        ("marked", "byte-order mark"),
        ("foreign", "another processor"),
        ("musl", "it needs the loader"),
        ("python", "a link to \"/opt/absent/python3.9\""),
        ("data", "no run bit"),
        ("folder", "it is a folder"),
    ] {
        let direct = format!("run --archive env.tar#env -- env/{program}");
        let (fed, in_shell) = (
            direct.replace("run", "run --input in"),
            format!("run --archive env.tar#env -- sh -c 'cd .; A=b env/{program}'"),
        );
        let mapper = format!("mapreduce --archive env.tar#env --input in --output out --mapper env/{program}");
        // A shell takes a marked script for one of its own.
        for command in [direct, fed, in_shell, mapper].into_iter().take(if program == "marked" { 2 } else { 4 }) {
            let ran = pool.mitten(&command);
            assert!([126, 127].contains(&ran.code) && ran.stderr.contains(cause), "{command}: {ran:?}");
        }
    }
    assert_has(&pool.mitten("run -- absent").stderr, "the program \"absent\" was not found");
}

#[test]
fn file_takes_a_folder_a_list_and_a_url() {
    let pool = Pool::start(None, "");
    pool.shell("mkdir -p lib/sub lib/empty; echo 'echo ran' > lib/sub/tool; echo 1 > a; echo 2 > b; echo 3 > a,b; echo 4 > 'c d'; ln -s ../a lib/link");
    let run = |flags: &str, script| pool.mitten(&format!("run {flags} -- sh -c '{script}'")).ok();
    assert_eq!(run("--file lib/", "lib/sub/tool; cat lib/link; ls lib/empty/"), "ran\n1");
    pool.write("lib/sub/tool", "echo changed");
    assert_eq!(run("--file lib#other", "other/sub/tool"), "changed");
    assert_eq!(
        [run("--file a,b", "cat *"), run("--file b,a", "cat *"), run("--file a#x,b#w", "cat *")],
        ["3", "1\n2", "2\n1"]
    );
    let folder = pool.path("").display().to_string();
    for url in [format!("file:{folder}c%20d"), format!("file://{folder}c d"), format!("file://localhost{folder}c d")] {
        assert_eq!(run(&format!("--file '{url}'"), "cat c?d"), "4");
    }
    assert_has(&pool.mitten("run --file a,nope -- true").error(), "cannot read nope");
}

#[test]
fn a_socket_can_be_made_in_tmpdir_however_deep_the_task_is() {
    let user = User::new(None);
    let deep = user.path(&"deep/".repeat(30));
    let mitten = |arguments| {
        crate::support::pool::Ran::from(user.command(arguments).env("MITTEN_HOME", &deep).output().unwrap())
    };
    let ran = mitten("run -- sh -c 'python3 -c \"import multiprocessing as m; m.Manager()\" && touch $TMPDIR/f && ls'");
    mitten("pool stop --now").ok();
    assert_eq!(ran.ok(), "f");
}

#[test]
fn tasks_can_run_mitten_after_its_file_was_replaced() {
    let mut user = User::new(None);
    let copy = format!("cp {} new; mv new mitten", user.binary.display());
    user.shell(&copy);
    user.binary = user.path("mitten");
    let pool = user.start("");
    pool.shell(&copy);
    assert_has(&pool.first_line(&pool.submit(json!({"command": "$MITTEN_PROGRAM --version"}))), "mitten 0.");
}
