//! The real secrets of a full run, searched for wherever others can look.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use memchr::memmem;
use serde_json::{Value, json};

use super::shared;
use crate::support::faults::{master_of, steady_pool};
use crate::support::{assert_has, eventually, processes, signal, text};

/// As it goes in a URL. In a token file it follows its alias, which ends in the NameNode's port.
pub(super) fn hdfs_token_in(file: &[u8]) -> String {
    let start =
        memmem::find(file, b"HDFS_DELEGATION_TOKEN").and_then(|kind| memmem::rfind(&file[..kind], b":9871")).unwrap()
            + 5;
    // Each of its four fields is short enough for a length of one byte.
    BASE64_URL_SAFE_NO_PAD.encode(&file[start..(0..4).fold(start, |at, _| at + 1 + usize::from(file[at]))])
}

/// Those that `is_wanted`, at any depth.
fn read_all(path: &Path, is_wanted: &dyn Fn(&Path) -> bool, found: &mut Vec<(String, Vec<u8>)>) {
    match fs::read_dir(path) {
        Ok(entries) => {
            entries.flatten().filter(|it| !it.path().is_symlink()).for_each(|it| read_all(&it.path(), is_wanted, found))
        }
        Err(_) if is_wanted(path) => found.push((path.display().to_string(), fs::read(path).unwrap_or_default())),
        Err(_) => {}
    }
}

#[test]
fn no_secret_is_in_a_log_an_error_a_process_list_or_a_world_readable_file() {
    let (cluster, _turn) = shared();
    let keytab = cluster.folder.join("kdc/alice.keytab");
    let login = format!("mitten.security.keytab={} mitten.security.principal=alice", keytab.display());
    let pool = steady_pool(cluster, &format!("{login} mitten.worker.memory-mb=2048"));
    let (application, users_token) = (pool.application_id(), pool.mitten("token create ann").ok());
    let staging = format!("/user/alice/.mitten/pools/{}", pool.pool_name);
    let published: Value = serde_json::from_str(&cluster.read(&format!("{staging}/master.json"))).unwrap();
    let first_token = hdfs_token_in(&fs::read(format!("/proc/{}/cwd/container_tokens", pool.first_master())).unwrap());

    // A task has tokens for HDFS alone, and Hadoop's own client takes them.
    let copy = format!("cp $HADOOP_TOKEN_FILE_LOCATION {}", pool.path("task-tokens").display());
    // YARN counts a JVM's virtual memory too.
    let small = "--env JDK_JAVA_OPTIONS=-Xmx128m --env MALLOC_ARENA_MAX=1";
    let listing = pool
        .mitten(&format!("run {small} -- sh -c '{copy}; env; {}/bin/hdfs dfs -ls {staging}'", cluster.folder.display()))
        .ok();
    assert_has(&listing, "master.json");
    let tasks_file = fs::read(pool.path("task-tokens")).unwrap();
    assert_eq!((&tasks_file[..6], tasks_file.last()), (&b"HDTS\0\x02"[..], Some(&0)), "two entries, and no secret");
    assert_eq!(memmem::find_iter(&tasks_file, b"HDFS_DELEGATION_TOKEN").count(), 2, "HDFS's, under both aliases");
    fs::remove_file(pool.path("task-tokens")).unwrap();

    let mut seen = vec![("a task's environment".to_owned(), listing.into_bytes())];
    cluster.put("/secrets/in", "", b"b\na\n");
    let commands = [
        "mapreduce --input /secrets/in --output /secrets/out --mapper cat --reducers 10",
        "run --input /nowhere -- cat",
    ];
    let failing = "run --input /secrets/in --output /user/denied -- true";
    for command in commands.into_iter().chain([failing, "pool renew", "pool status", "token list", "jobs --json"]) {
        seen.push((command.into(), format!("{:?}", pool.mitten(command)).into()));
    }
    pool.submit(json!({"command": pool.gate("never")}));
    signal(master_of(&application), nix::sys::signal::Signal::SIGKILL);
    eventually("the next master serves", || Some(pool.mitten("pool status").code).filter(|code| *code == 0));

    for (pid, file) in processes().flat_map(|pid| ["cmdline", "environ"].map(|file| (pid, file))) {
        seen.push((format!("/proc/{pid}/{file}"), fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()));
    }
    seen.push(("the application's report".into(), cluster.application(&application).to_string().into()));
    let is_public = |file: &Path| {
        let mut own = file.ancestors().take_while(|it| *it != cluster.folder && *it != pool.folder.path());
        own.all(|it| it.metadata().is_ok_and(|it| it.permissions().mode() & 0o005 != 0))
    };
    read_all(&cluster.folder.join("containers"), &|_| true, &mut seen);
    read_all(pool.folder.path(), &is_public, &mut seen);
    let nodes = (1..=3).map(|node| cluster.folder.join("data").join(cluster.node(node)).join("nm-local-dir/usercache"));
    nodes.for_each(|folder| read_all(&folder, &is_public, &mut seen));
    assert!(seen.iter().any(|(_, bytes)| memmem::find(bytes, b"a token was created").is_some()));

    let (keys, tasks_token) = (fs::read(keytab).unwrap(), hdfs_token_in(&tasks_file));
    let password = |token: &str| {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).unwrap();
        bytes[usize::from(bytes[0]) + 2..][..20].to_vec()
    };
    let texts = [&pool.token, &users_token, &text(&published["workers"]["key"]), &first_token, &tasks_token];
    let raw = [password(&first_token), password(&tasks_token), keys[keys.len() - 20..].to_vec()];
    let as_json = format!("{:?}", &keys[keys.len() - 20..]).replace([' ', '[', ']'], "").into_bytes();
    for (number, secret) in
        texts.map(|text| text.clone().into_bytes()).into_iter().chain(raw).chain([as_json]).enumerate()
    {
        let places =
            Vec::from_iter(seen.iter().filter(|(_, bytes)| memmem::find(bytes, &secret).is_some()).map(|it| &it.0));
        assert!(places.is_empty(), "secret {number} is in {places:?}");
    }
    for folder in [staging.clone(), format!("{staging}/journal")] {
        let listing = cluster.hdfs("GET", &folder, "op=LISTSTATUS")["FileStatuses"]["FileStatus"].take();
        assert!(
            listing.as_array().unwrap().iter().all(|it| it["type"] == "DIRECTORY" || it["permission"] == "600"),
            "{listing}"
        );
    }
}
