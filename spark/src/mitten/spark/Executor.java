package mitten.spark;

import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import mitten.host.Hygiene;
import org.apache.spark.SparkEnv;
import org.apache.spark.api.python.PythonWorkerFactory;
import org.apache.spark.executor.CoarseGrainedExecutorBackend;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.rpc.RpcEnv;
import org.apache.spark.scheduler.ExecutorExited;
import org.apache.spark.scheduler.cluster.CoarseGrainedClusterMessages.RemoveExecutor;
import org.apache.spark.scheduler.cluster.CoarseGrainedClusterMessages.Shutdown;
import scala.PartialFunction;
import scala.runtime.AbstractPartialFunction;
import scala.runtime.BoxedUnit;

/** Spark's executor, changed so that every way of ending stops its tasks and leaves the JVM running. */
final class Executor extends CoarseGrainedExecutorBackend {
  private static final long TASKS_TIMEOUT_S = 3;

  private final String id;
  private final SparkEnv env;
  private final scala.collection.immutable.Map<String, String> logs;
  private final CompletableFuture<Void> evicted;
  private final AtomicBoolean isNew = new AtomicBoolean(true);
  private final AtomicBoolean isEnding = new AtomicBoolean();
  private final Thread stopper = new Thread(this::stopTasksAndExecutor, "executor-stop");
  private volatile int exitCode;
  private volatile String flaw;

  Executor(RpcEnv rpc, Arguments given, SparkEnv env, ResourceProfile profile, String pool,
      CompletableFuture<Void> evicted) {
    super(rpc, given.driverUrl(), given.executorId(), given.bindAddress(), given.hostname(), given.cores(), env,
        given.resourcesFileOpt(), profile);
    this.id = given.executorId();
    this.env = env;
    this.logs = Links.logs(pool, given.appId(), ExecutorId.task(id), ExecutorId.attempt(id));
    this.evicted = evicted;
  }

  /** Waits for the exit code. Call it only once Spark has stopped, which is a little before the code is known. */
  int exitCode() throws InterruptedException {
    if (isEnding.get()) {
      stopper.join();
    }
    return exitCode;
  }

  /** Why the JVM is unfit for another application, or null. */
  String flaw() {
    return flaw;
  }

  @Override
  public scala.collection.immutable.Map<String, String> extractLogUrls() {
    return logs;
  }

  @Override
  public PartialFunction<Object, BoxedUnit> receive() {
    PartialFunction<Object, BoxedUnit> sparks = super.receive();
    return new AbstractPartialFunction<Object, BoxedUnit>() {
      @Override
      public boolean isDefinedAt(Object message) {
        return sparks.isDefinedAt(message);
      }

      @Override
      public <A, B> B applyOrElse(A message, scala.Function1<A, B> otherwise) {
        if (!isDefinedAt(message)) {
          return otherwise.apply(message);
        }
        if (message instanceof Shutdown) {
          end(0);
        } else if (!isEnding.get()) {
          sparks.apply(message);
        }
        if (executor() != null && isNew.getAndSet(false)) {
          evicted.thenRun(Executor.this::leave);
        }
        return null;
      }
    };
  }

  /** Leaves the application in such a way that its running tasks do not count as failed. */
  private void leave() {
    if (!stopping().getAndSet(true)) {
      tellDriver(new ExecutorExited(0, false, "its pool has taken it back"));
      end(0);
    }
  }

  @Override
  public void exitExecutor(int code, String reason, Throwable cause, boolean notifyDriver) {
    if (stopping().getAndSet(true)) {
      return;
    }
    System.err.println("mitten: the executor ends: " + reason);
    if (cause != null) {
      cause.printStackTrace();
      flaw = "its executor failed";
    }
    if (notifyDriver) {
      tellDriver(new ExecutorExited(code, true, reason));
    }
    end(code);
  }

  private void tellDriver(ExecutorExited reason) {
    if (driver().isDefined()) {
      driver().get().send(new RemoveExecutor(id, reason));
    }
  }

  /** Stops the executor on a new thread, since that waits for Spark's own threads to end. */
  private void end(int code) {
    if (isEnding.compareAndSet(false, true)) {
      exitCode = code;
      stopper.start();
    }
  }

  private void stopTasksAndExecutor() {
    if (executor() == null) {
      flaw = "its executor did not start";
      env.stop();
      return;
    }
    executor().threadPool().shutdown();
    executor().killAllTasks(true, "the executor is stopping");
    try {
      // Spark would wait up to 4 s for a task that runs in Python.
      Object pythons = Hygiene.field(SparkEnv.class, "pythonWorkers").get(env);
      synchronized (env) {
        Scala.list(((scala.collection.Map<?, ?>) pythons).values()).forEach(it -> ((PythonWorkerFactory) it).stop());
      }
      if (!executor().threadPool().awaitTermination(TASKS_TIMEOUT_S, TimeUnit.SECONDS)) {
        flaw = "a task would not stop";
      }
    } catch (InterruptedException | ReflectiveOperationException error) {
      flaw = "its tasks could not be stopped: " + error;
    }
    executor().stop();
    try {
      executor().isolatedSessionCache().invalidateAll();
      executor().defaultSessionState().urlClassLoader().close();
    } catch (IOException error) {
      flaw = "the application's jars could not be closed";
    }
  }
}
