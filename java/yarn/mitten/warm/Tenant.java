package mitten.warm;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import mitten.boot.Guest;
import mitten.host.Host;
import mitten.host.Threads;
import mitten.yarn.JavaCommand;

/** One run of an ApplicationMaster or a task of MapReduce or Tez, from its `main` to where its JVM would have ended. */
public final class Tenant implements Guest {
  /** How long a container has to end by itself once it is stopped. Often it is ending already. */
  private static final long GRACE_MS = 1_000;
  private static final long CHECK_INTERVAL_MS = 5;

  /** The tenant that runs now, or ran last. */
  static volatile Tenant current;

  final String main;
  private final CompletableFuture<Integer> ended = new CompletableFuture<>();
  private final Threads threads = new Threads();
  private final CompletableFuture<Long> stoppedAt = new CompletableFuture<>();
  private volatile String flaw;
  /**
   * Whether the task's log is being listened to. Its `main` returns after a failure too, so only the log tells the two
   * apart.
   */
  volatile boolean isLogHeard;
  volatile boolean isSession;
  private Statics statics;

  public Tenant(String main) {
    this.main = main;
  }

  @Override
  public int run(ClassLoader own, String[] arguments) throws InterruptedException {
    current = this;
    isSession = Arrays.asList(arguments).contains("--session");
    // The run gets a new thread, so that nothing thread-local is left for the next run.
    Thread thread = new Thread(() -> callMain(arguments), "main");
    thread.setContextClassLoader(own);
    thread.setDaemon(false);
    thread.start();
    CompletableFuture.anyOf(ended, stoppedAt).join();
    while (!ended.isDone()) {
      press(thread);
      Thread.sleep(CHECK_INTERVAL_MS);
    }
    return ended.join();
  }

  private void callMain(String[] arguments) {
    try {
      statics = new Statics(main);
      threads.watch();
      Method method = Class.forName(main).getMethod("main", String[].class);
      method.setAccessible(true);
      method.invoke(null, (Object) arguments);
      // An ApplicationMaster goes on in threads of its own.
      if (!JavaCommand.isMaster(main)) {
        end(0, isLogHeard ? null : "it cannot tell whether its task has failed");
      }
    } catch (ReflectiveOperationException | RuntimeException | LinkageError error) {
      (error instanceof InvocationTargetException ? error.getCause() : error).printStackTrace();
      end(1, "its main method has thrown an exception");
    }
  }

  /** A container of Tez that waits for work leaves in good order when it is interrupted. */
  private void press(Thread thread) {
    StackTraceElement[] stack = thread.getStackTrace();
    for (int depth = 1; depth < stack.length; depth++) {
      boolean isTezLoop =
          stack[depth].getClassName().equals(JavaCommand.TEZ_TASK) && stack[depth].getMethodName().equals("run");
      if (isTezLoop && stack[depth - 1].getMethodName().equals("get")) {
        thread.interrupt();
      }
    }
    if (System.currentTimeMillis() > stoppedAt.join() + GRACE_MS) {
      if (!JavaCommand.isMaster(main)) {
        printThreads();
      }
      end(Host.EXIT_TERMINATED, "its container was stopped in the middle of its work");
    }
  }

  private static void printThreads() {
    Thread.getAllStackTraces().forEach((thread, stack) -> {
      System.out.println('"' + thread.getName() + "\" " + thread.getState());
      Arrays.stream(stack).forEach(frame -> System.out.println("\tat " + frame));
    });
  }

  /** Ends the run. `flaw` is why the JVM is unfit for another container, or null. */
  void end(int code, String flaw) {
    spoil(flaw);
    ended.complete(code);
  }

  void whenEnded(Runnable action) {
    ended.thenRun(action);
  }

  void spoil(String why) {
    if (flaw == null) {
      flaw = why;
    }
  }

  @Override
  public void stop() {
    stoppedAt.complete(System.currentTimeMillis());
  }

  @Override
  public String reset() throws InterruptedException {
    if (flaw == null) {
      spoil(statics.reset(threads.applicationHasMadeOne()));
    }
    return flaw != null ? flaw : threads.flaw();
  }

  @Override
  public void awaitClients() throws InterruptedException {
    Linger.awaitAll();
  }
}
