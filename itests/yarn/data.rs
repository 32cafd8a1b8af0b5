//! The examples, with their data on HDFS.

use nix::sys::signal::Signal;
use serde_json::json;

use super::shared;
use crate::support::faults::await_running;
use crate::support::pool::{Pool, User};
use crate::support::s3::Bucket;
use crate::support::{assert_has, items, signal, text};

#[test]
pub(super) fn a_script_from_an_archive_cleans_each_file_where_it_is() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "mitten.pool.max-workers=3 mitten.scheduler.locality-wait=1m");
    pool.copy_examples();
    pool.shell("printf 'INFO a\\nDEBUG b\\n' | gzip > log; mkdir -p env/bin; ln -s $(which python3) env/bin/python; tar -C env -czf env.tgz .");
    for file in ["2026-12-01/a%20b.gz", "2026-12-02/c.gz", "2026-11-30/d.gz"] {
        cluster.put(&format!("/logs/{file}"), "replication=1", &std::fs::read(pool.path("log")).unwrap());
    }
    cluster.put("/lib/clean.py", "", &std::fs::read(pool.path("clean.py")).unwrap());
    let run =
        "run --archive env.tgz#env --file hdfs:///lib/clean.py --input '/logs/2026-12-*/*.gz' --output /clean/december";
    pool.mitten(&format!("{run} -- env/bin/python clean.py")).ok();
    assert_eq!(cluster.list("/clean/december"), ["2026-12-01", "2026-12-02", "_SUCCESS"]);
    assert_eq!(cluster.read("/clean/december/2026-12-01/a%20b"), "INFO a\n");
    assert_eq!(pool.json("jobs")["jobs"][0]["locality"], json!({"host": 2, "rack": 0, "any": 0}));
    assert_has(&pool.mitten(&format!("{run} -- true")).error(), "/clean/december exists already");
    assert_has(&pool.mitten("run --file hdfs:///lib/nope -- true").error(), "there is no file hdfs:///lib/nope");
    assert_has(
        &pool.mitten("run --tasks 2 --output clash -- sh -c 'touch $MITTEN_OUTPUT/x'").error(),
        "two tasks wrote x",
    );

    cluster.put("/lib/job.sh", "", b"exit 1");
    let id = pool.mitten("submit --file hdfs:///lib/job.sh -- sh job.sh").ok();
    assert_eq!(pool.ended(&id)["state"], "failed");
    cluster.put("/lib/job.sh", "overwrite=true", b"echo mended");
    assert_eq!(pool.first_line(&pool.mitten(&format!("retry {id}")).ok()), "mended");
}

#[test]
pub(super) fn words_are_counted_across_blocks_on_their_hosts() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "mitten.pool.max-workers=3 mitten.scheduler.locality-wait=1m");
    pool.copy_examples();
    let book = String::from_iter((0..400_000).map(|line| format!("w{} the\r\n", line % 1009)));
    cluster.put("/books/one", "blocksize=1048576&replication=1", book.as_bytes());
    pool.write("book", book);
    let programs = "--mapper ./map.py --reducer ./sum.py --file map.py --file sum.py";
    pool.mitten(&format!("mapreduce --input /books --output /counts {programs}")).ok();
    assert_eq!(cluster.list("/counts"), ["_SUCCESS", "part-00000"]);
    assert_eq!(cluster.read("/counts/part-00000").trim_end(), pool.shell("./map.py < book | LC_ALL=C sort | ./sum.py"));
    let job = pool.json("jobs")["jobs"][0].take();
    assert_eq!(job["locality"], json!({"host": 4, "rack": 0, "any": 0}));
    assert_eq!(Vec::from_iter(items(&job["stages"]).iter().map(|stage| text(&stage["name"]))), ["map", "reduce"]);
}

#[test]
fn an_output_folder_is_never_marked_wrongly() {
    let (cluster, _turn) = shared();
    crate::output::run_all_on(cluster);
}

/// The NodeManagers cannot read S3, so the binary goes to HDFS. No container has the user's variables.
#[test]
fn a_pool_on_yarn_keeps_its_journal_and_its_data_on_s3() {
    let ((cluster, _turn), bucket) = (shared(), Bucket::shared());
    let mut user = User::new(Some(cluster));
    bucket.lend_to(&mut user);
    let (folder, url) = (user.pool_name.clone(), bucket.url(&user.pool_name));
    user.configure(&format!("mitten.pool.max-workers=1 mitten.worker.memory-mb=512 mitten.staging.dir={url}/mitten"));
    let pool = user.start("");
    bucket.put(&format!("{folder}/in"), "line\n");
    let script = format!("echo started; {}; (cat; echo $MITTEN_ATTEMPT) > $MITTEN_OUTPUT/x", pool.gate("gate"));
    let id = pool.submit(json!({"command": script, "input": format!("{url}/in"), "output": format!("{url}/out")}));
    pool.first_line(&id);
    await_running(cluster, &pool, 1);
    signal(pool.first_master(), Signal::SIGKILL);
    pool.open("gate");
    pool.mitten(&format!("wait {id}")).ok();
    assert_eq!(bucket.read(&format!("{folder}/out/x")), "line\n1\n");
    let staged = bucket.list(&format!("{folder}/mitten"));
    assert!(staged.iter().any(|key| key.starts_with(&format!("pools/{folder}/journal/"))), "{staged:?}");
    assert!(staged.iter().all(|key| !key.starts_with("bin/")), "{staged:?}");
}

#[test]
fn files_on_hdfs_are_copied_and_replaced_and_python_calls_run_in_containers() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(Some(cluster), "fs.trash.interval=60");
    crate::fs::copy_list_and_print(&pool, "/copies");
    crate::reruns::replace_and_skip(&pool, "/reruns", ".Trash/Current/reruns/out");
    crate::support::pool::succeed(&mut crate::python::checks(&pool, "waiting"));
}
