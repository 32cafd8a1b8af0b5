package mitten.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.URI;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import mitten.host.Host;
import mitten.host.Threads;
import mitten.pool.Pool;
import org.apache.spark.SparkEnv;
import org.apache.spark.executor.CoarseGrainedExecutorBackend;
import org.apache.spark.executor.CoarseGrainedExecutorBackend.Arguments;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.rpc.RpcEnv;
import scala.Option;

/** One application's use of the JVM. */
final class Tenancy implements Host.Use {
  private static final int CONNECT_TIMEOUT_MS = 10_000;
  private static final long MONITOR_TIMEOUT_MS = 1_000;

  private final JsonNode message;
  private final Arguments arguments;
  private final CompletableFuture<Void> evicted = new CompletableFuture<>();
  private final Threads threads = new Threads();
  private volatile Executor executor;
  private volatile String flaw;

  Tenancy(JsonNode order, int cores) throws IOException {
    message = Pool.JSON.readTree(order.path("message").asText());
    String id = ExecutorId.of(order.path("task").asInt(), order.path("attempt").asInt());
    String host = System.getenv().getOrDefault("MITTEN_ADDRESS", System.getenv("MITTEN_HOST"));
    arguments = new Arguments(message.path("driver").asText(), id, host, host, cores, order.path("job").asText(),
        Option.empty(), describeGpus(message.path("gpus").asInt()), ResourceProfile.DEFAULT_RESOURCE_PROFILE_ID());
  }

  /**
   * Returns the file that tells Spark of the GPUs. As Spark expects, an address is a position in
   * `CUDA_VISIBLE_DEVICES`.
   */
  private static Option<String> describeGpus(int count) throws IOException {
    if (count == 0) {
      return Option.empty();
    }
    ArrayNode resources = Pool.JSON.createArrayNode();
    ObjectNode gpus = resources.addObject();
    gpus.putObject("id").put("componentName", "spark.executor").put("resourceName", "gpu");
    IntStream.range(0, count).mapToObj(Integer::toString).forEach(gpus.putArray("addresses")::add);
    File file = new File("__resources__.json");
    Pool.JSON.writeValue(file, resources);
    return Option.apply(file.getPath());
  }

  /** Returns the exit code, once the executor has stopped. */
  @Override
  public int run() throws InterruptedException {
    // The driver is probed first, since a failed start retires the JVM, and every start fails once a driver is dead.
    URI driver = URI.create(arguments.driverUrl());
    try (Socket probe = new Socket()) {
      probe.connect(new InetSocketAddress(driver.getHost(), driver.getPort()), CONNECT_TIMEOUT_MS);
    } catch (IOException error) {
      System.err.println("mitten: the driver at " + driver.getHost() + ":" + driver.getPort() + " is gone: " + error);
      return 1;
    }
    JsonNode properties = message.path("properties");
    properties.fieldNames().forEachRemaining(key -> System.setProperty(key, properties.path(key).asText()));
    // The executor gets a new thread, so that nothing thread-local is left for the next.
    Thread thread = new Thread(() -> {
      threads.watch();
      CoarseGrainedExecutorBackend.run(arguments, this::createExecutor);
    }, "executor");
    thread.setUncaughtExceptionHandler((failed, error) -> {
      error.printStackTrace();
      flaw = "its executor did not start";
    });
    thread.start();
    thread.join();
    return flaw != null ? 1 : executor.exitCode();
  }

  @Override
  public void stop() {
    evicted.complete(null);
  }

  @Override
  public String reset() throws InterruptedException {
    if (flaw != null || executor == null) {
      return flaw;
    }
    if (executor.flaw() != null) {
      return executor.flaw();
    }
    endPythonsMonitors();
    String ofThreads = threads.flaw();
    try {
      return ofThreads != null ? ofThreads : Statics.reset();
    } catch (IOException | ReflectiveOperationException error) {
      return "it could not be reset: " + error;
    }
  }

  @Override
  public int maxUses() {
    return message.path("max_uses").asInt();
  }

  /** Ends the threads that watch Python's workers, which Spark leaves running. */
  private static void endPythonsMonitors() throws InterruptedException {
    for (Thread thread : Thread.getAllStackTraces().keySet()) {
      if (thread.getName().startsWith("Idle Worker Monitor")) {
        // Spark's handler would end the JVM.
        thread.setUncaughtExceptionHandler((ended, interruption) -> {});
        thread.interrupt();
        thread.join(MONITOR_TIMEOUT_MS);
      }
    }
  }

  private Executor createExecutor(RpcEnv rpc, Arguments given, SparkEnv env, ResourceProfile profile) {
    executor = new Executor(rpc, given, env, profile, message.path("pool").asText(), evicted);
    return executor;
  }
}
