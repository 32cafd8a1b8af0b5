package mitten.spark;

import mitten.pool.Pool;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.ExternalClusterManager;
import org.apache.spark.scheduler.SchedulerBackend;
import org.apache.spark.scheduler.TaskScheduler;
import org.apache.spark.scheduler.TaskSchedulerImpl;

/** Claims the masters spark-mitten:// and, with TLS, spark-mittens://. Spark keeps its own task scheduler. */
public final class ClusterManager implements ExternalClusterManager {
  // spark-submit refuses a master whose name does not begin with "spark".
  private static final String PLAIN = "spark-mitten://";
  private static final String SECURE = "spark-mittens://";

  /** The master that `spark-submit` was given, if it is a pool. A program may name another. */
  static String submittedMaster() {
    String master = System.getProperty("spark.master", "");
    return isPool(master) ? master : null;
  }

  private static boolean isPool(String master) {
    return master.startsWith(PLAIN) || master.startsWith(SECURE);
  }

  @Override
  public boolean canCreate(String master) {
    if (master.equals("yarn") && submittedMaster() != null) {
      throw new IllegalArgumentException("The program sets its master to yarn, but it was submitted to a Mitten pool. "
          + "Leave the master out of the program, or use `mitten spark-submit`, which keeps it in the pool.");
    }
    return isPool(master);
  }

  @Override
  public TaskScheduler createTaskScheduler(SparkContext context, String master) {
    YarnSettings.warnings(context.conf()).forEach(warning -> System.err.println("mitten: warning: " + warning));
    YarnSettings.doWithoutShuffleService(context.conf());
    // Spark names the ResourceManager as its tokens' renewer if the master has this word, even in a host's name.
    context.conf().set("spark.master", master.replace("yarn", "YARN"));
    // An executor that moves to another application takes its shuffle files along, which fails a stage's attempt.
    context.conf().setIfMissing("spark.stage.maxConsecutiveAttempts", "16");
    if (context.env().securityManager().isAuthenticationEnabled()) {
      // Executors go by the setting, even if the driver has its secret from elsewhere.
      context.conf().set("spark.authenticate.secret", context.env().securityManager().getSecretKey());
    }
    return new TaskSchedulerImpl(context);
  }

  @Override
  public SchedulerBackend createSchedulerBackend(SparkContext context, String master, TaskScheduler scheduler) {
    String url = master.replace(PLAIN, "http://").replace(SECURE, "https://");
    return new Backend((TaskSchedulerImpl) scheduler, context, new Pool(new Lookup(url)));
  }

  @Override
  public void initialize(TaskScheduler scheduler, SchedulerBackend backend) {
    ((TaskSchedulerImpl) scheduler).initialize(backend);
  }
}
