//! viewfs, further nameservices, a Router, HttpFS, an encryption zone, and the rights of what is written.

use serde_json::json;

use super::shared;
use crate::support::cluster::Cluster;
use crate::support::pool::Pool;
use crate::support::{assert_has, items, text};

/// Each character that a URL, Jersey or a DataNode could take for something else.
const ODD: &str = "a b+c;d=%20%#?&é\t[x]";

fn status(cluster: &Cluster, path: &str, field: &str) -> serde_json::Value {
    cluster.hdfs("GET", path, "op=GETFILESTATUS")["FileStatus"][field].take()
}

/// A MapReduce job, odd names, more files than one page lists, and a master's death, all below `folder`.
fn work_in(pool: Pool, cluster: &Cluster, (folder, on_hdfs): (&str, &str)) -> Pool {
    let write =
        r#"sh -c 'mkdir "$MITTEN_OUTPUT/$0"; echo w$MITTEN_TASK_INDEX > "$MITTEN_OUTPUT/$0/$MITTEN_TASK_INDEX$0"'"#;
    pool.mitten(&format!("run --tasks 7 --output '{folder}/one {ODD}' -- {write} '{ODD}'")).ok();
    pool.mitten(&format!("mapreduce --input '{folder}/one*' --output {folder}/two --mapper cat --reducer 'wc -l'"))
        .ok();
    assert_eq!(cluster.list(on_hdfs), [format!("one {ODD}"), "two".into()]);
    assert_eq!(cluster.read(&format!("{on_hdfs}/two/part-00000")).trim(), "7");
    let clash = "sh -c 'cd $MITTEN_OUTPUT; if [ $MITTEN_TASK_INDEX = 0 ]; then mkdir x; touch x/y; else touch x; fi'";
    assert_has(&pool.mitten(&format!("run --tasks 2 --output {folder}/clash -- {clash}")).error(), "could not commit");

    let id = pool.submit(json!({"command": format!("echo up; {}", pool.gate("go"))}));
    pool.first_line(&id);
    crate::support::signal(pool.first_master(), nix::sys::signal::Signal::SIGKILL);
    pool.open("go");
    pool.mitten(&format!("wait {id}")).ok();
    let pool = pool.user.into_pool();
    assert_eq!(pool.attempts(&id).len(), 1);
    pool
}

#[test]
fn a_mount_table_leads_to_each_of_its_file_systems() {
    let ((cluster, _turn), (other, _other_turn)) = (shared(), crate::yarn::plain());
    let (own, table) = (format!("hdfs://{}:8020", cluster.master_host()), "fs.viewfs.mounttable.fed");
    let settings = format!(
        "fs.defaultFS=viewfs://fed {table}.link./user={own}/homes {table}.link./data/near={own}/near {table}.link./data/far=hdfs://far/far \
         dfs.nameservices=far dfs.namenode.rpc-address.far={}:8020",
        other.master_host()
    );
    let pool = work_in(Pool::start(Some(cluster), &settings), other, ("/data/far", "/far"));
    cluster.put("/near/f", "", b"near\n");
    let read = |input: &str| pool.mitten(&format!("run --max-parallel 1 --input '{input}' -- cat")).ok();
    assert_eq!(
        [read("/data/*/{f,two}"), read("viewfs:/data/near"), read("hdfs://far/far/two")],
        ["near\n7", "near", "7"]
    );
    assert_eq!(pool.mitten("run --file viewfs://fed/data/near -- cat near/f").ok(), "near");
    pool.mitten("run --output mine -- true").ok();
    let home = format!("/homes/{}", cluster.list("/homes")[0]);
    assert_eq!(cluster.list(&home), [".mitten", "mine"]);
    let local = pool.path("out").display().to_string();
    assert_has(
        &pool.mitten(&format!("run --output {local} -- true")).error(),
        "is below no mount point of viewfs://fed",
    );
}

#[test]
fn a_router_serves_as_the_default_file_system() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(
        Some(cluster),
        &format!("fs.defaultFS=hdfs://{}:8888 mitten.scheduler.locality-wait=1m", cluster.gateway_host()),
    );
    let pool = work_in(pool, cluster, ("/routed", "/routed"));
    cluster.put("/routed/everywhere", "replication=3", b"x");
    let id = pool.mitten("submit --input /routed/everywhere -- cat").ok();
    assert_eq!(pool.ended(&id)["locality"]["host"], 1);
}

#[test]
fn httpfs_serves_for_data_and_for_staging() {
    let (cluster, _turn) = shared();
    let gateway = format!("webhdfs://{}:14000", cluster.gateway_host());
    let pool = Pool::start(Some(cluster), &format!("mitten.staging.dir={gateway}/httpfs-staging"));
    work_in(pool, cluster, (&format!("{gateway}/httpfs"), "/httpfs"));
}

#[test]
fn an_encryption_zone_holds_data_and_staging_and_no_plain_text() {
    let (cluster, _turn) = shared();
    cluster.shell("hadoop key create zone; hdfs dfs -mkdir /zone; hdfs crypto -createZone -keyName zone -path /zone");
    let pool =
        work_in(Pool::start(Some(cluster), "mitten.staging.dir=/zone/staging"), cluster, ("/zone/data", "/zone/data"));
    let id = pool.submit(json!({"command": "echo only-in-the-zone"}));
    assert_eq!(pool.first_line(&id), "only-in-the-zone");
    assert_eq!(cluster.shell("grep -rl only-in-the-zone data/*/dfs || true"), "");
    assert!(!cluster.container_logs(&pool.application_id(), "stderr").contains("written over WebHDFS"));
}

#[test]
fn output_obeys_the_umask_and_a_default_acl_and_what_every_node_fetches_has_more_copies() {
    let (cluster, _turn) = shared();
    let pool = Pool::start(
        Some(cluster),
        "fs.permissions.umask-mode=027 mapreduce.client.submit.file.replication=3 mitten.staging.dir=hdfs:/copies",
    );
    cluster.hdfs("PUT", "/open", "op=MKDIRS&permission=777");
    cluster.hdfs("PUT", "/shared", "op=MKDIRS&permission=770");
    cluster.hdfs("PUT", "/shared", "op=MODIFYACLENTRIES&aclspec=default:user:ann:rwx");
    pool.write("upload", "");
    for (parent, modes) in [("/open", "750 750 750 640 640"), ("/shared", "770 770 770 660 660")] {
        pool.mitten(&format!(
            "run --file upload --output {parent}/new/out -- sh -c 'cd $MITTEN_OUTPUT; mkdir d; echo > d/f'"
        ))
        .ok();
        let mode = |path| text(&status(cluster, &format!("{parent}/new{path}"), "permission"));
        assert_eq!(["", "/out", "/out/d", "/out/d/f", "/out/_SUCCESS"].map(mode).join(" "), modes);
    }
    let binary = format!("/copies/bin/{}/mitten", cluster.list("/copies/bin")[0]);
    let uploads = cluster.hdfs("GET", &format!("/copies/pools/{}/files", pool.pool_name), "op=LISTSTATUS");
    assert_eq!(
        [&status(cluster, &binary, "replication"), &items(&uploads["FileStatuses"]["FileStatus"])[0]["replication"]],
        [3, 3]
    );
}

/// It hears of changes only every two minutes, and it is the first that clients try.
#[test]
fn an_observer_name_node_is_never_believed() {
    let cluster = Cluster::start(&["--ha", "--nodes", "1"], &["dfs.namenode.state.context.enabled=true"]).unwrap();
    cluster.shell("hdfs haadmin -transitionToObserver nn2");
    let pool = Pool::start(Some(&cluster), "dfs.ha.namenodes.trial=nn2,nn");
    pool.mitten("run --output observed -- sh -c 'echo fresh > $MITTEN_OUTPUT/f'").ok();
    assert_eq!(pool.elsewhere().mitten("run -D dfs.ha.namenodes.trial=nn2,nn --input observed -- cat").ok(), "fresh");
}

#[test]
fn the_oldest_hadoop_3_serves_over_rest_and_over_rpc() {
    let cluster = Cluster::start(&["--version", "3.0.0", "--nodes", "1"], &[]).unwrap();
    for route in ["rest", "rpc"] {
        let (pool, folder) = (Pool::start(Some(&cluster), &format!("mitten.yarn.submit={route}")), format!("/{route}"));
        work_in(pool, &cluster, (&folder, &folder)).mitten("pool stop").ok();
    }
}
