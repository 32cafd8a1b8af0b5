package mitten.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.stream.Collectors;
import mitten.pool.Pool;
import org.apache.spark.SparkContext;
import org.apache.spark.deploy.security.HadoopDelegationTokenManager;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import org.apache.spark.scheduler.cluster.SchedulerBackendUtils;
import org.apache.spark.util.Utils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Option;
import scala.concurrent.Future;
import scala.concurrent.Future$;

/** The driver's side: an application is one job in the pool, and its executors are that job's tasks. */
final class Backend extends CoarseGrainedSchedulerBackend {
  private static final Logger LOG = LoggerFactory.getLogger(Backend.class);
  /** How long a new application waits for a master that is being replaced. */
  private static final long SUBMISSION_PATIENCE_MS = 60_000;
  private static final int DEFAULT_EXECUTORS = 2;
  private static final int MAX_HOSTS = 100;

  private final TaskSchedulerImpl scheduler;
  private final SparkContext context;
  private final Pool pool;
  private volatile String job;
  private volatile Lease lease;

  Backend(TaskSchedulerImpl scheduler, SparkContext context, Pool pool) {
    super(scheduler, context.env().rpcEnv());
    this.scheduler = scheduler;
    this.context = context;
    this.pool = pool;
  }

  @Override
  public void start() {
    Ending.watch();
    Farewell.prepare();
    super.start();
    int executors = SchedulerBackendUtils.getInitialTargetExecutorNumber(conf(), DEFAULT_EXECUTORS);
    job = submit(executors).path("id").asText();
    LOG.info("The executors are the tasks of Mitten job {}", job);
    lease = new Lease(pool, job, executors, () -> Scala.list(getExecutorIds()), this::fail);
    show(Links.running(context));
    if (!Utils.isDynamicAllocationEnabled(conf())) {
      // Spark counts from this number when the application adds or kills an executor.
      requestExecutors(executors);
    }
  }

  private void show(ObjectNode status) {
    lease.show(status);
    Links.publishForDriver(conf(), status);
  }

  private JsonNode submit(int executors) {
    String key = UUID.randomUUID().toString();
    try {
      return pool.insist(() -> pool.submit(ExecutorJob.describe(context, pool, executors), key), SUBMISSION_PATIENCE_MS);
    } catch (IOException error) {
      throw new IllegalStateException("Mitten did not take the application: " + error.getMessage(), error);
    }
  }

  private void fail(String cause) {
    LOG.error(cause);
    try {
      scheduler.error(cause);
    } catch (Exception noJobRuns) {
      LOG.debug("No job was there to fail", noJobRuns);
    }
    context.stopInNewThread();
  }

  @Override
  public void stop() {
    if (lease == null) {
      super.stop();
      return;
    }
    // The pool must not start an executor again once it ends.
    lease.wantNone();
    try {
      super.stop();
    } finally {
      show(Links.stopped(context, job));
      Farewell.begin(lease);
    }
  }

  @Override
  public Option<scala.collection.immutable.Map<String, String>> getDriverLogUrls() {
    if (!Links.isDriverInPool(conf())) {
      return Option.empty();
    }
    try {
      int attempt = Integer.parseInt(System.getenv("MITTEN_ATTEMPT"));
      return Option.apply(Links.logs(pool.url(), System.getenv("MITTEN_JOB_ID"), 0, attempt));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  @Override
  public String applicationId() {
    return job == null ? super.applicationId() : job;
  }

  @Override
  public Option<HadoopDelegationTokenManager> createTokenManager() {
    return Option.apply(new HadoopDelegationTokenManager(conf(), context.hadoopConfiguration(), driverEndpoint()));
  }

  @Override
  public Future<Object> doRequestTotalExecutors(scala.collection.immutable.Map<ResourceProfile, Object> wanted) {
    // Spark allows only the default profile under a master that it does not know.
    int executors = Scala.list(wanted.values()).stream().mapToInt(count -> (Integer) count).sum();
    lease.want(Math.min(executors, ExecutorId.MAX_TASKS), preferredHosts());
    return Future$.MODULE$.successful(true);
  }

  /** Returns the hosts on which the most pending tasks would be local. */
  private List<String> preferredHosts() {
    Map<String, Object> tasks = new TreeMap<>();
    Scala.list(rpHostToLocalTaskCount().values()).forEach(ofProfile -> tasks.putAll(Scala.map(ofProfile)));
    return tasks.keySet().stream()
        .sorted((one, other) -> (Integer) tasks.get(other) - (Integer) tasks.get(one))
        .limit(MAX_HOSTS)
        .collect(Collectors.toList());
  }

  /** This method overrides Spark's under Scala 2.12, and the next one does under 2.13. */
  public Future<Object> doKillExecutors(scala.collection.Seq<String> ids) {
    lease.stop(Scala.list(ids));
    return Future$.MODULE$.successful(true);
  }

  public Future<Object> doKillExecutors(scala.collection.immutable.Seq<String> ids) {
    return doKillExecutors((scala.collection.Seq<String>) ids);
  }
}
