package mitten.spark;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Paths;
import mitten.pool.Pool;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.rpc.RpcEndpointAddress;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import org.apache.spark.util.Utils;
import scala.Tuple2;

/**
 * The job whose tasks are an application's executors. Its command, variables and files must hold only what is
 * fixed when a JVM starts, since they decide which JVMs it may reuse. The rest goes in the message.
 */
final class ExecutorJob {
  private static final String ADD_ON = "__mitten__.jar";
  private static final String SHIPPED_HOME = "__spark__";
  private static final String SHIPPED_SETTINGS = "__spark_conf__";
  private static final long MIN_OVERHEAD_MB = 384;
  private static final int MAX_NAME_LETTERS = 64;
  /**
   * The script's arguments are Spark's folder, additions to the class path and to the library path, and then the JVM's
   * own arguments.
   */
  private static final String SCRIPT = String.join("; ",
      "SPARK_HOME=$(cd \"$1\" && pwd -P) || { echo \"there is no Spark in $1 on $MITTEN_HOST\" >&2; exit 127; }",
      "export SPARK_HOME SPARK_LOCAL_DIRS=\"${SPARK_LOCAL_DIRS:-$PWD/__local__}\"",
      "CLASSPATH=\"${2:+$2:}$PWD/" + SHIPPED_SETTINGS + ":$SPARK_HOME/jars/*:$PWD/" + ADD_ON + "\"",
      "CLASSPATH=\"$CLASSPATH${HADOOP_CONF_DIR:+:$HADOOP_CONF_DIR}\"",
      "export CLASSPATH=\"$CLASSPATH${SPARK_DIST_CLASSPATH:+:$SPARK_DIST_CLASSPATH}\"",
      "[ -z \"$3\" ] || export LD_LIBRARY_PATH=\"$3${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\"",
      // With these set, Spark would think that it is in a YARN container, and write outside the task's folder.
      "unset CONTAINER_ID LOCAL_DIRS",
      "shift 3",
      "exec \"${JAVA_HOME:+$JAVA_HOME/bin/}java\" -Djava.io.tmpdir=\"$PWD\" \"$@\"");

  private ExecutorJob() {}

  static ObjectNode describe(SparkContext context, Pool pool, int executors) throws IOException {
    SparkConf conf = context.conf();
    int cores = conf.getInt("spark.executor.cores", 1);
    int[] name = context.appName().codePoints().limit(MAX_NAME_LETTERS).toArray();
    ObjectNode job = Pool.JSON.createObjectNode()
        .put("name", new String(name, 0, name.length))
        .put("tasks", executors)
        .put("lease_s", conf.getTimeAsSeconds("spark.mitten.lease", "60s"))
        .put("retries", Math.min(100, conf.getInt("spark.executor.maxNumFailures", 3)))
        .put("vcores", cores)
        .put("memory_mb", memoryMb(context))
        .put("queue", conf.get("spark.mitten.queue", null))
        .put("profile", conf.get("spark.mitten.profile", null));
    if (conf.contains("spark.mitten.priority")) {
      job.put("priority", conf.getInt("spark.mitten.priority", 0));
    }
    ArrayNode tags = job.putArray("tags");
    for (String tag : ("spark," + conf.get("spark.mitten.tags", "")).split(",")) {
      tags.add(tag);
    }
    ObjectNode variables = job.putObject("env");
    // A Spark that is built without Hadoop finds Hadoop through this variable.
    if (System.getenv("SPARK_DIST_CLASSPATH") != null) {
      variables.put("SPARK_DIST_CLASSPATH", System.getenv("SPARK_DIST_CLASSPATH"));
    }
    Scala.map(context.executorEnvs()).forEach(variables::put);
    YarnSettings.executorResources(conf).forEach(job.putObject("resources")::put);

    ArrayNode files = job.putArray("files");
    URI addOn = URI.create(ExecutorJob.class.getProtectionDomain().getCodeSource().getLocation().toString());
    files.addObject().put("source", pool.upload(Files.readAllBytes(Paths.get(addOn)))).put("name", ADD_ON);
    String home = conf.get("spark.mitten.home", System.getenv().getOrDefault("SPARK_HOME", ""));
    if (conf.contains("spark.mitten.archive")) {
      files.addObject().put("source", conf.get("spark.mitten.archive")).put("name", SHIPPED_HOME).put("unpack", true);
      home = SHIPPED_HOME;
    }
    String site = conf.get("spark.mitten.siteFiles", null);
    if (site != null && pool.has(site)) {
      files.addObject().put("source", site).put("name", SHIPPED_SETTINGS).put("unpack", true);
    } else if (site != null) {
      // A pool drops an upload that no job has used for an hour.
      System.err.println("mitten: warning: the pool no longer has the site's files, so executors use their node's");
    }

    ArrayNode command = job.putArray("command").add("/bin/sh").add("-c").add(SCRIPT).add("spark-executor").add(home)
        .add(conf.get("spark.executor.extraClassPath", ""))
        .add(conf.get("spark.executor.extraLibraryPath", ""))
        .add("-javaagent:" + ADD_ON)
        .add("-Xmx" + context.executorMemory() + "m")
        // YARN limits virtual memory too, of which the JVM would reserve a gigabyte for classes.
        .add("-XX:CompressedClassSpaceSize=256m")
        .add("-XX:OnOutOfMemoryError=kill -9 %p");
    for (String key : new String[] {"spark.executor.defaultJavaOptions", "spark.executor.extraJavaOptions"}) {
      Scala.list(Utils.splitCommandString(conf.get(key, ""))).forEach(command::add);
    }
    command.add(Executors.class.getName()).add(Integer.toString(cores)).add(context.version());

    job.putObject("keep_warm")
        .put("message", message(context).put("pool", pool.url()).toString())
        .put("for_s", conf.getTimeAsSeconds("spark.mitten.jvm.keep", "10min"));
    return job;
  }

  /** Returns the memory that Spark would ask YARN for. */
  private static long memoryMb(SparkContext context) {
    SparkConf conf = context.conf();
    long heap = context.executorMemory();
    double factor = conf.getDouble("spark.executor.memoryOverheadFactor", 0.1);
    long overhead = Math.max(MIN_OVERHEAD_MB, (long) (heap * factor));
    boolean hasOffHeap = conf.getBoolean("spark.memory.offHeap.enabled", false);
    return heap
        + conf.getSizeAsMb("spark.executor.memoryOverhead", overhead + "m")
        + conf.getSizeAsMb("spark.executor.pyspark.memory", "0")
        + (hasOffHeap ? conf.getSizeAsBytes("spark.memory.offHeap.size", "0") >> 20 : 0);
  }

  /** What an executor needs before it can ask the driver for the rest. */
  private static ObjectNode message(SparkContext context) {
    SparkConf conf = context.conf();
    RpcEndpointAddress driver = new RpcEndpointAddress(
        conf.get("spark.driver.host"),
        conf.getInt("spark.driver.port", 0),
        CoarseGrainedSchedulerBackend.ENDPOINT_NAME());
    ObjectNode message = Pool.JSON.createObjectNode()
        .put("driver", driver.toString())
        .put("gpus", YarnSettings.gpus(conf))
        .put("max_uses", conf.getInt("spark.mitten.jvm.maxUses", 50));
    ObjectNode properties = message.putObject("properties");
    for (Tuple2<String, String> setting : conf.getAll()) {
      if (SparkConf.isExecutorStartupConf(setting._1()) || setting._1().equals("spark.authenticate.secret")) {
        properties.put(setting._1(), setting._2());
      }
    }
    return message;
  }
}
