package mitten.spark;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.spark.SparkConf;
import scala.Tuple2;

/** What becomes of the settings that a site has for Spark on YARN. `docs/spark.md` has the same lists. */
final class YarnSettings {
  private static final String PREFIX = "spark.yarn.";
  /**
   * The settings that are obeyed, by `mitten spark-submit`, by the add-on, or by Spark under the setting's newer name.
   */
  private static final Pattern OBEYED = Pattern.compile(String.join("|",
      "appMasterEnv\\..*", "submit.waitAppCompletion", "maxAppAttempts", "historyServer.address", "keytab", "principal",
      "(driver|executor)\\.(resource\\..*|memoryOverhead)", "resource(Gpu|Fpga)DeviceName", "max.executor.failures",
      "access\\..*", "kerberos\\..*", "security\\..*"));
  /**
   * The settings that are about Spark's ApplicationMaster, its staging folder or YARN's daemons, none of which a pool
   * has.
   */
  private static final Pattern HARMLESS = Pattern.compile(String.join("|",
      "am\\.(memory|memoryOverhead|cores|resource\\..*|waitTime|(extra|default)JavaOptions|extraLibraryPath)",
      "am\\.(tokenConfRegex|finalMessageLimit|clientModeTreatDisconnectAsFailed|limitActiveProcessorCount.enabled)",
      "jars", "archive", "stagingDir", "preserve.staging.files", "submit.file.replication", "client.statCache\\..*",
      "dist.forceDownloadSchemes", "scheduler\\..*", "report\\..*", "clientLaunchMonitorInterval", "applicationType",
      "containerLauncherMaxThreads", "includeDriverLogsLink", "unmanagedAM.enabled", "metrics.namespace",
      "rolledLog\\..*", "shuffle\\..*", "historyServer.allowTracking", "executor.oomKill.enabled", "isPython",
      "config.replacementPath", "app.container.log.dir"));
  private static final Map<String, String> ADVICE = new LinkedHashMap<>();

  static {
    ADVICE.put("queue|priority|tags", "it is meant for YARN, and the pool has its own; set spark.mitten.$0");
    ADVICE.put("dist\\..*", "it counts only on the command line and in spark-defaults.conf");
    ADVICE.put(".*nodeLabelExpression|exclude.nodes", "the pool's profiles choose the nodes; set spark.mitten.profile");
    ADVICE.put(".*ailuresValidityInterval", "failures count for as long as the application runs");
    ADVICE.put("populateHadoopClasspath", "put Hadoop's jars in SPARK_DIST_CLASSPATH");
    ADVICE.put("config.gatewayPath", "paths are the same on the nodes as here");
    ADVICE.put("user.classpath.first", "set spark.driver.userClassPathFirst and spark.executor.userClassPathFirst");
    ADVICE.put("executor.launch.excludeOnFailure.enabled", "the pool avoids nodes that fail by itself");
    ADVICE.put("am.clientModeExitOnError", "a job that is killed stops Spark, and leaves the program running");
  }

  private YarnSettings() {}

  /** Returns a warning for each setting that asks for something which will not happen. */
  static List<String> warnings(SparkConf conf) {
    List<String> warnings = new ArrayList<>();
    for (Tuple2<String, String> setting : conf.getAllWithPrefix(PREFIX)) {
      String name = setting._1();
      boolean asksNothing = setting._2().trim().matches("(?i)|false") || conf.contains("spark.mitten." + name)
          || name.equals("queue") && setting._2().trim().equals("default");
      if (!asksNothing && !OBEYED.matcher(name).matches() && !HARMLESS.matcher(name).matches()) {
        warnings.add(PREFIX + name + " is ignored: " + adviceOn(name));
      }
    }
    warnings.sort(null);
    return warnings;
  }

  private static String adviceOn(String name) {
    return ADVICE.entrySet().stream().filter(advice -> name.matches(advice.getKey())).findFirst()
        .map(advice -> advice.getValue().replace("$0", name)).orElse("Mitten does not know it");
  }

  /** A pool has no shuffle service. Spark then keeps an executor for as long as its shuffle files are needed. */
  static void doWithoutShuffleService(SparkConf conf) {
    if (conf.getBoolean("spark.shuffle.service.enabled", false)) {
      conf.set("spark.shuffle.service.enabled", "false").set("spark.dynamicAllocation.shuffleTracking.enabled", "true");
    }
  }

  /** What an executor books beside memory and cores, by the names that YARN and the pool have for it. */
  static Map<String, Integer> executorResources(SparkConf conf) {
    Map<String, Integer> resources = new LinkedHashMap<>();
    for (Tuple2<String, String> setting : conf.getAllWithPrefix(PREFIX + "executor.resource.")) {
      if (setting._1().endsWith(".amount")) {
        String key = PREFIX + "executor.resource." + setting._1();
        resources.put(setting._1().replaceFirst("\\.amount$", ""), conf.getInt(key, 0));
      }
    }
    resources.merge(conf.get(PREFIX + "resourceGpuDeviceName", "yarn.io/gpu"), gpus(conf), Math::max);
    int fpgas = conf.getInt("spark.executor.resource.fpga.amount", 0);
    resources.merge(conf.get(PREFIX + "resourceFpgaDeviceName", "yarn.io/fpga"), fpgas, Math::max);
    resources.values().removeIf(amount -> amount == 0);
    return resources;
  }

  static int gpus(SparkConf conf) {
    return conf.getInt("spark.executor.resource.gpu.amount", 0);
  }
}
