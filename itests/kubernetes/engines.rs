//! Spark, Hadoop's MapReduce and Hive, with HDFS beside the nodes and no YARN anywhere.

use serde_json::json;

use crate::alone;
use crate::support::cluster::Cluster;
use crate::support::jvm::Hadoop;
use crate::support::kubernetes::{BUCKET, Namespace, PoolOnKubernetes, stock_image};
use crate::support::pool::Ran;
use crate::support::spark::Spark;
use crate::support::{assert_has, items, project_file, text};

/// Where Pods reach this machine.
const HOST: &str = "10.77.0.1";

/// It lends a Pod this machine's Java, Python and jars, as an image of them would.
fn template(cluster: &Cluster) -> String {
    let home = std::env::var("HOME").unwrap();
    let own = [cluster.folder.clone(), project_file("target/spark"), format!("{home}/.cache").into()];
    let etc = std::fs::read_dir("/etc").unwrap().map(|entry| entry.unwrap().path());
    let etc = etc.filter(|path| {
        ["/etc/java", "/etc/alternatives", "/etc/passwd"].iter().any(|it| path.to_string_lossy().starts_with(it))
    });
    let java = std::env::var_os("JAVA_HOME").map(Into::into);
    let paths = Vec::from_iter(
        ["/usr", "/bin", "/lib", "/lib64"].map(Into::into).into_iter().chain(own).chain(etc).chain(java),
    );
    let volumes =
        paths.iter().enumerate().map(|(at, path)| json!({"name": format!("v{at}"), "hostPath": {"path": path}}));
    let mounts = paths
        .iter()
        .enumerate()
        .map(|(at, path)| json!({"name": format!("v{at}"), "mountPath": path, "readOnly": true}));
    let env = json!([{"name": "HADOOP_CONF_DIR", "value": cluster.folder.join("conf")}]);
    let container = json!({"volumeMounts": Vec::from_iter(mounts), "env": env});
    json!({"spec": {"volumes": Vec::from_iter(volumes), "containers": [container]}}).to_string()
}

#[test]
fn spark_mapreduce_and_hive_run_across_pods() {
    let (_turn, namespace) = (alone(), Namespace::new());
    let hdfs = format!(
        "fs.defaultFS=hdfs://{HOST}:8020 dfs.namenode.http-address={HOST}:9870 dfs.namenode.http-bind-host=0.0.0.0
         dfs.datanode.hostname={HOST} dfs.datanode.address={HOST}:0 dfs.datanode.http.address={HOST}:0
         dfs.replication=1 hadoop.tmp.dir=/tmp/{}",
        namespace.name
    );
    let flags = ["--mapreduce", "--no-yarn", "--nodes", "1"];
    let cluster = Cluster::start(&flags, &Vec::from_iter(hdfs.split_whitespace())).unwrap();
    // Each container has a Pod to itself. Staging is on HDFS, and the binary comes from there.
    let mut user = namespace.user(&format!(
        "mitten.kubernetes.pod-template=jvm.json mitten.kubernetes.image={} mitten.staging.dir=/mitten
         mitten.worker.memory-mb=2048 mitten.pool.max-workers=3 mitten.scheduler.locality-wait=0s",
        stock_image()
    ));
    user.set_variable("HADOOP_CONF_DIR", cluster.folder.join("conf"));
    user.write("conf/jvm.json", template(&cluster));
    let pool = PoolOnKubernetes { pool: user.start(""), namespace };
    let hadoop = Hadoop::new(&pool, &cluster);
    let jobs = hadoop.jobs("mitten with -- hadoop jar one.jar Jobs /counted count");
    assert!(jobs[0].has_succeeded, "{jobs:?}");
    assert_has(&hadoop.parts("/counted/1").concat(), "w11\t");

    let query = "select n % 3 r, count(*) from (select posexplode(split(space(99), ' ')) as (n, x)) t group by n % 3 order by r;";
    pool.write("report.sql", format!("{query}\n"));
    assert_eq!(hadoop.run("mitten with -- hive-sql hive report.sql").ok(), "0\t34\n1\t33\n2\t33");

    let spark = Spark::get("4");
    pool.write("spark/spark-defaults.conf", "spark.ui.enabled false\n");
    pool.write(
        "app.py",
        "import pyspark\nsums = pyspark.SparkContext().range(100, numSlices=4).keyBy(lambda n: n % 2)\n\
        print(sorted(sums.reduceByKey(lambda a, b: a + b).collect()))",
    );
    let flags =
        format!("--deploy-mode cluster --num-executors 2 --conf spark.mitten.home={} app.py", spark.home().display());
    assert_has(&Ran::from(spark.command(&pool, &flags).output().unwrap()).ok(), "[(0, 2450), (1, 2500)]");
    let all = items(&pool.json("jobs")["jobs"]);
    assert!(all.len() == 4 && all.iter().all(|job| pool.ended(&text(&job["id"]))["state"] == "succeeded"), "{all:?}");

    // A job may have its input on one and its output on the other.
    let output = format!("{}/copy", pool.namespace.name);
    pool.mitten(&format!(
        "run --input /counted/in/0 --output {} -- sh -c 'cat > $MITTEN_OUTPUT/0'",
        BUCKET.url(&output)
    ))
    .ok();
    assert!(BUCKET.read(&format!("{output}/0")) == cluster.read("/counted/in/0"));
}
