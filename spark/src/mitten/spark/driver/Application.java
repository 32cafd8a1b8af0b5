package mitten.spark.driver;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import mitten.host.Host;
import mitten.host.Threads;
import mitten.host.Variables;
import mitten.pool.Pool;
import mitten.spark.Ending;
import org.apache.spark.deploy.SparkSubmit;

/** One run of `spark-submit`, from its `main` to where its JVM would have ended. */
final class Application implements Host.Use {
  private static volatile Application current;

  private final JsonNode order;
  private final JsonNode message;
  private final Hooks hooks;
  private final Variables variables;
  private final Threads threads = new Threads();
  /** The application gets a new thread, so that nothing thread-local is left for the next. */
  private final Thread main = new Thread(this::callMain, "main");
  /** This is completed with a step that records how the application has ended. The first to come counts. */
  private final CompletableFuture<Runnable> ended = new CompletableFuture<>();
  private final CompletableFuture<Void> hooksHaveRun = new CompletableFuture<>();
  private volatile boolean isMainHeld;
  private volatile String flaw;

  /** Throwing this takes a thread out of Spark's own code, where the thread would have ended the JVM. */
  private static final class Exited extends Error {
    private static final long serialVersionUID = 1;
  }

  Application(JsonNode order, Hooks hooks, Variables variables) throws IOException {
    this.order = order;
    this.message = Pool.JSON.readTree(order.path("message").asText());
    this.hooks = hooks;
    this.variables = variables;
  }

  @Override
  public int run() throws InterruptedException {
    current = this;
    Ending.forget();
    main.setDaemon(false);
    main.start();
    ended.join().run();
    Ending ending = Ending.now();
    spoil(hooks.run(threads));
    hooksHaveRun.complete(null);
    if (ending.code != 0) {
      // A task's failure shows the end of standard error, which has only Spark's log by now.
      System.err.println("mitten: the driver has failed. Its last words were:\n" + ending.lastWords);
    }
    return ending.code;
  }

  private void callMain() {
    Runnable verdict = () -> Ending.exit(0);
    try {
      threads.watch();
      variables.set(ownVariables());
      DriverStatics.prepare();
      String host = "spark.driver.host=" + System.getenv().getOrDefault("MITTEN_ADDRESS", System.getenv("MITTEN_HOST"));
      List<String> arguments = new ArrayList<>(Arrays.asList("--conf", host));
      message.path("arguments").forEach(argument -> arguments.add(argument.asText()));
      SparkSubmit.main(arguments.toArray(new String[0]));
    } catch (Exited exited) {
      return;
    } catch (Throwable error) {
      main.getUncaughtExceptionHandler().uncaughtException(main, error);
      verdict = () -> Ending.fail(error);
      spoil(error instanceof VirtualMachineError ? "the application has met " + error : null);
    }
    awaitOtherThreads();
    ended.complete(verdict);
  }

  private Map<String, String> ownVariables() {
    Map<String, String> own = new HashMap<>();
    own.put("MITTEN_JOB_ID", order.path("job").asText());
    own.put("MITTEN_STAGE", "main");
    own.put("MITTEN_TASK_INDEX", order.path("task").asText());
    own.put("MITTEN_ATTEMPT", order.path("attempt").asText());
    JsonNode given = message.path("variables");
    given.fieldNames().forEachRemaining(name -> own.put(name, given.path(name).asText()));
    return own;
  }

  /** Waits for the threads that are not daemons, as a JVM would before it ends. */
  private void awaitOtherThreads() {
    for (boolean hasWaited = true; hasWaited; ) {
      hasWaited = false;
      for (Thread thread : threads.born()) {
        if (thread != main && !thread.isDaemon()) {
          hasWaited = true;
          try {
            thread.join();
          } catch (InterruptedException interruption) {
            break;
          }
        }
      }
    }
  }

  /** Takes the place of `System.exit`. It never returns, and runs no `catch` or `finally` of the application's. */
  static void onExit(int code) {
    Application own = current;
    boolean isMain = Thread.currentThread() == own.main;
    own.spoil(isMain ? null : "the application has exited from a thread other than its main one");
    own.isMainHeld |= isMain && Threads.isInTheApplication();
    own.ended.complete(() -> Ending.exit(code));
    if (isMain && !own.isMainHeld) {
      own.hooksHaveRun.join();
      throw new Exited();
    }
    while (true) {
      LockSupport.park();
      Thread.interrupted();
    }
  }

  @Override
  public void stop() {
    if (ended.complete(Ending::terminate)) {
      spoil("its application was stopped");
    }
  }

  @Override
  public String reset() throws InterruptedException {
    if (flaw == null) {
      try {
        variables.set(new HashMap<>());
        spoil(DriverStatics.reset());
        spoil(Stragglers.flaw(threads, isMainHeld ? main : null));
      } catch (IOException | ReflectiveOperationException | RuntimeException | LinkageError error) {
        spoil("it could not be reset: " + error);
      }
    }
    return flaw;
  }

  private void spoil(String why) {
    if (flaw == null) {
      flaw = why;
    }
  }

  @Override
  public int maxUses() {
    return message.path("max_uses").asInt();
  }
}
