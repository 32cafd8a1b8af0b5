package mitten.spark;

import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.instrument.UnmodifiableClassException;
import java.util.Arrays;
import java.util.function.IntConsumer;
import java.util.function.Predicate;
import mitten.host.Host;
import org.apache.spark.util.ShutdownHookManager;

/** How the driver's program ends, which Spark does not tell a cluster manager. */
public final class Ending {
  private static final int MAX_TRACE_LETTERS = 1_600;
  private static final LastWords WORDS = new LastWords();
  private static boolean isWatching;
  private static volatile Ending known;

  public final int code;
  /** A sentence about the job. It has nothing that the program has printed. */
  final String reason;
  public final String lastWords;

  private Ending(int code, String reason, String lastWords) {
    this.code = code & 0xff;
    this.reason = reason;
    this.lastWords = lastWords;
  }

  /** Watches a JVM that ends with its one program. It does nothing if the JVM is watched already. */
  static void watch() {
    if (!watch(Ending::exit)) {
      return;
    }
    for (Thread thread : Thread.getAllStackTraces().keySet()) {
      if (thread.getName().equals("main")) {
        Thread.UncaughtExceptionHandler usual = thread.getUncaughtExceptionHandler();
        thread.setUncaughtExceptionHandler((failed, error) -> {
          fail(error);
          usual.uncaughtException(failed, error);
        });
      }
    }
  }

  /** Returns false, and does nothing, if the JVM is watched already. */
  public static synchronized boolean watch(IntConsumer onExit) {
    if (isWatching) {
      return false;
    }
    isWatching = true;
    try {
      if (Agent.instrumentation() != null) {
        Agent.listen(onExit);
      }
      WORDS.listenTo(System.out);
      WORDS.listenTo(System.err);
    } catch (ReflectiveOperationException | UnmodifiableClassException | RuntimeException error) {
      System.err.println("mitten: warning: the job may not show how this driver ends: " + error);
    }
    return true;
  }

  public static void exit(int code) {
    LastWords.awaitPython();
    known = new Ending(code, "had a driver that exited with code " + (code & 0xff), WORDS.text());
  }

  public static void fail(Throwable error) {
    StringWriter trace = new StringWriter();
    error.printStackTrace(new PrintWriter(trace));
    String words = trace.toString().substring(0, Math.min(trace.getBuffer().length(), MAX_TRACE_LETTERS));
    known = new Ending(1, "had a driver that threw " + error.getClass().getName(), words.trim());
  }

  public static void terminate() {
    known = new Ending(Host.EXIT_TERMINATED, "had a driver that was stopped by a signal", WORDS.text());
  }

  /** Forgets the last ending, before the JVM's next program. */
  public static void forget() {
    known = null;
    WORDS.forget();
  }

  /** Returns null while the program goes on. */
  public static Ending now() {
    if (known == null && ShutdownHookManager.inShutdown()) {
      infer();
    }
    return known;
  }

  /**
   * Infers the ending from the exiting thread's stack. The agent hears nothing of a signal, and a bare `spark-submit`
   * has no agent.
   */
  private static void infer() {
    for (StackTraceElement[] stack : Thread.getAllStackTraces().values()) {
      Predicate<String> has = name -> Arrays.stream(stack).anyMatch(frame -> frame.getClassName().startsWith(name));
      if (has.test("java.lang.Terminator")) {
        terminate();
        return;
      }
      boolean isInProgram = has.test("org.apache.spark.deploy.JavaMainApplication");
      if (has.test("java.lang.Shutdown") && has.test("org.apache.spark.deploy.SparkSubmit") && !isInProgram) {
        LastWords.awaitPython();
        known = new Ending(1, "had a driver whose program failed", WORDS.text());
        return;
      }
    }
    known = new Ending(0, "", "");
  }
}
