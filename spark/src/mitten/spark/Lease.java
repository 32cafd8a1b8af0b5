package mitten.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Consumer;
import java.util.function.Supplier;
import mitten.pool.Pool;
import org.apache.spark.util.ThreadUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The application's hold on its job. One thread makes all of its requests to the pool. */
final class Lease {
  private static final Logger LOG = LoggerFactory.getLogger(Lease.class);
  private static final long RENEWAL_INTERVAL_MS = 2_000;
  private static final long FAREWELL_TIMEOUT_S = 5;
  /** A new master may refuse the owner's old token until a look-up gives the next. A refusal that outlasts this is final. */
  private static final long REFUSAL_PATIENCE_MS = 5_000;

  private final ScheduledExecutorService thread = ThreadUtils.newDaemonSingleThreadScheduledExecutor("mitten-lease");
  private final Pool pool;
  private final String job;
  private final Supplier<List<String>> registered;
  private final Consumer<String> onLoss;
  private final List<String> toStop = new ArrayList<>();
  private int executors;
  private List<String> hosts = Collections.emptyList();
  private String lastNews = "";
  private ObjectNode status;
  /** When the pool began to refuse the token, if it still does. */
  private Long refusedAt;
  private boolean isOver;
  private volatile boolean isStopped;

  /** `registered` gives the driver's executors. `onLoss` is told why, if the job ends before {@link #release}. */
  Lease(Pool pool, String job, int executors, Supplier<List<String>> registered, Consumer<String> onLoss) {
    this.pool = pool;
    this.job = job;
    this.executors = executors;
    this.registered = registered;
    this.onLoss = onLoss;
    thread.scheduleWithFixedDelay(this::renew, RENEWAL_INTERVAL_MS, RENEWAL_INTERVAL_MS, TimeUnit.MILLISECONDS);
  }

  void want(int executors, List<String> hosts) {
    thread.execute(() -> {
      this.executors = executors;
      this.hosts = hosts;
      renew();
    });
  }

  void stop(Collection<String> executorIds) {
    thread.execute(() -> {
      toStop.addAll(executorIds);
      renew();
    });
  }

  /** Asks for no executors, and returns once the pool knows. */
  void wantNone() {
    want(0, Collections.emptyList());
    await(() -> null);
  }

  /** Gives the job a status. */
  void show(ObjectNode status) {
    thread.execute(() -> {
      this.status = status;
      renew();
    });
  }

  /** Releases the job after a delay. Spark has stopped, so a loss of the job is no longer reported. */
  void releaseAfter(long delay, TimeUnit unit) {
    isStopped = true;
    thread.schedule(this::end, delay, unit);
  }

  /** Ends the job as the driver's program has ended. If the pool is out of reach, the lease lapses instead. */
  void release() {
    await(this::end);
    thread.shutdownNow();
  }

  /** Ends the job as the program has ended. A program that is still running has not failed. */
  private JsonNode end() throws IOException {
    if (isOver) {
      return null;
    }
    isOver = true;
    Ending ending = Ending.now();
    if (ending == null || ending.code == 0) {
      return pool.insist("DELETE", "/v1/jobs/" + job + "/lease", null, RENEWAL_INTERVAL_MS);
    }
    ObjectNode last = Pool.JSON.createObjectNode().put("tasks", 0);
    last.putObject("failure")
        .put("reason", ending.reason).put("exit_code", ending.code).put("stderr_tail", ending.lastWords);
    return pool.insist("PUT", "/v1/jobs/" + job + "/lease", last, RENEWAL_INTERVAL_MS);
  }

  private void await(Callable<?> step) {
    try {
      thread.submit(step).get(FAREWELL_TIMEOUT_S, TimeUnit.SECONDS);
    } catch (ExecutionException | InterruptedException | TimeoutException error) {
      report("could not be ended, so its lease will lapse: " + error);
    }
  }

  private void renew() {
    if (isOver) {
      return;
    }
    ObjectNode renewal = Pool.JSON.createObjectNode().put("tasks", executors);
    renewal.set("status", status);
    hosts.forEach(renewal.putArray("hosts")::add);
    ArrayNode stop = renewal.putArray("stop");
    toStop.forEach(id -> stop.addObject().put("task", ExecutorId.task(id)).put("attempt", ExecutorId.attempt(id)));
    try {
      JsonNode view = pool.call("PUT", "/v1/jobs/" + job + "/lease", renewal);
      // A master that dies forgets a stop, so each stop is repeated until its executor has gone.
      toStop.retainAll(registered.get());
      refusedAt = null;
      review(view);
    } catch (IOException error) {
      if (isFinal(error)) {
        lose("refuses its lease: " + error.getMessage());
      } else {
        report("cannot reach its pool: " + error.getMessage());
        findAgain();
      }
    }
  }

  private boolean isFinal(IOException error) {
    if (!(error instanceof Pool.Refusal)) {
      refusedAt = null;
      return false;
    }
    long now = System.currentTimeMillis();
    refusedAt = refusedAt == null ? now : refusedAt;
    return ((Pool.Refusal) error).status != 401 || now - refusedAt > REFUSAL_PATIENCE_MS;
  }

  private void review(JsonNode view) {
    JsonNode failure = view.path("failure");
    if (view.hasNonNull("ended_at")) {
      String who = failure.hasNonNull("task") ? "an executor on " + failure.path("host").asText() + " " : "";
      String why = who + failure.path("reason").asText("") + "\n" + failure.path("stderr_tail").asText("");
      lose(("has ended as " + view.path("state").asText() + ". " + why).trim());
    } else if (view.path("progress").path("running").asInt() == 0 && view.hasNonNull("waiting")) {
      report("has no executor yet: " + view.path("waiting").path("detail").asText());
    }
  }

  private void findAgain() {
    try {
      pool.findAgain();
    } catch (IOException error) {
      LOG.debug("The pool was not found", error);
    }
  }

  private void report(String news) {
    if (!news.equals(lastNews)) {
      LOG.warn("Mitten job {} {}", job, news);
    }
    lastNews = news;
  }

  private void lose(String cause) {
    isOver = true;
    if (!isStopped) {
      onLoss.accept("Mitten job " + job + " " + cause);
    }
  }
}
