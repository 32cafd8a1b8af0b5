package mitten.spark;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Collections;
import java.util.Map;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.api.plugin.SparkPlugin;

/** Does what must be done after a program has given its settings, and before Spark picks a cluster manager. */
public final class Plugin implements SparkPlugin {
  @Override
  public DriverPlugin driverPlugin() {
    return new DriverPlugin() {
      @Override
      public Map<String, String> init(SparkContext context, PluginContext ofPlugin) {
        String submitted = ClusterManager.submittedMaster();
        if (context.master().equals("yarn") && submitted != null) {
          context.conf().set("spark.master", submitted);
        }
        logIn(context.conf());
        return Collections.emptyMap();
      }
    };
  }

  @Override
  public ExecutorPlugin executorPlugin() {
    return null;
  }

  /** `spark-submit` does this under YARN, but not under a master that it takes for a standalone one. */
  private static void logIn(SparkConf conf) {
    String principal = conf.get("spark.kerberos.principal", "");
    String keytab = conf.get("spark.kerberos.keytab", "").replaceFirst("^(local|file):", "");
    try {
      if (!principal.isEmpty() && !keytab.isEmpty()) {
        UserGroupInformation.loginUserFromKeytab(principal, keytab);
      }
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
