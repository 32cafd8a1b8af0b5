package mitten.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.Map;
import java.util.TreeMap;
import mitten.pool.Access;
import mitten.pool.Pool;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.slf4j.LoggerFactory;

/** The links from the pool's page to Spark's, and back to the logs. */
final class Links {
  private static final String HISTORY = "spark.yarn.historyServer.address";

  private Links() {}

  /** The status of a job whose application runs. */
  static ObjectNode running(SparkContext context) {
    return status(context.uiWebUrl().isDefined() ? context.uiWebUrl().get() : null);
  }

  /** The status of a job whose application has stopped, so that Spark's own page is gone. */
  static ObjectNode stopped(SparkContext context, String job) {
    if (context.conf().get(HISTORY, "").isEmpty()) {
      return status(null);
    }
    // The address may name Hadoop's settings, as in `${hadoopconf-yarn.resourcemanager.hostname}:18080`.
    Configuration hadoop = new Configuration(context.hadoopConfiguration());
    hadoop.set(HISTORY, context.conf().get(HISTORY).replace("${hadoopconf-", "${"));
    String address = hadoop.get(HISTORY);
    return status((address.contains("://") ? "" : "http://") + address.replaceAll("/+$", "") + "/history/" + job);
  }

  /** A link that the pool would refuse must not cost the application its lease. */
  private static ObjectNode status(String url) {
    boolean isUsable = url != null && url.matches("https?://([\\w.-]+|\\[[\\p{XDigit}:]+])(:\\d{1,5})?(/\\S*)?");
    return Pool.JSON.createObjectNode().put("url", isUsable ? url : null);
  }

  static boolean isDriverInPool(SparkConf conf) {
    return conf.getBoolean("spark.mitten.driver.inPool", false);
  }

  /** Gives the driver's own job the same status, if it has a job. */
  static void publishForDriver(SparkConf conf, ObjectNode status) {
    try {
      if (isDriverInPool(conf)) {
        new Pool(isStale -> Access.ofThisTask()).call("PUT", "/v1/task/status", status);
      }
    } catch (IOException error) {
      LoggerFactory.getLogger(Links.class).warn("The driver's job has no link to Spark's page: {}", error.toString());
    }
  }

  /** Returns the links to an executor's logs, as Spark's page lists them. */
  static scala.collection.immutable.Map<String, String> logs(String pool, String job, int task, int attempt) {
    Map<String, String> links = new TreeMap<>();
    for (String stream : new String[] {"stdout", "stderr"}) {
      links.put(stream, pool + "/#job=" + job + "&task=" + task + "&attempt=" + attempt + "&stream=" + stream);
    }
    return Scala.immutable(links);
  }
}
