package mitten.spark;

import java.util.Set;

/** The threads that come into being during one application. */
final class Threads {
  private static final long TIMEOUT_MS = 1_000;

  private final Set<Thread> earlier = Thread.getAllStackTraces().keySet();
  private volatile boolean applicationHasStartedOne;
  /** Java asks it for each new thread's value, on the thread that makes that one. */
  private final ThreadLocal<Boolean> births = new InheritableThreadLocal<Boolean>() {
    @Override
    protected Boolean childValue(Boolean parents) {
      if (isCalledByTheApplication()) {
        applicationHasStartedOne = true;
      }
      return parents;
    }
  };

  /** Watches the threads that the present one starts, and theirs. */
  void watch() {
    births.set(true);
  }

  /** Ends those that Spark forgets. Returns why the JVM is unfit for another application, or null. */
  String flaw() throws InterruptedException {
    long deadline = System.currentTimeMillis() + TIMEOUT_MS;
    for (Thread thread : Thread.getAllStackTraces().keySet()) {
      boolean isPythonsMonitor = thread.getName().startsWith("Idle Worker Monitor");
      if (isPythonsMonitor) {
        // Spark's handler would end the JVM.
        thread.setUncaughtExceptionHandler((ended, interruption) -> {});
        thread.interrupt();
      }
      // Which one the application has started is not known, and it could change anything at any time.
      boolean isSuspect = applicationHasStartedOne && !earlier.contains(thread);
      if (isPythonsMonitor || isSuspect) {
        thread.join(Math.max(1, deadline - System.currentTimeMillis()));
      }
      if (isSuspect && thread.isAlive()) {
        return "the application has started threads, and " + thread.getName() + " lives on";
      }
      if (!earlier.contains(thread) && thread.getContextClassLoader() != null) {
        thread.setContextClassLoader(ClassLoader.getSystemClassLoader());
      }
    }
    return null;
  }

  /** By the nearest caller that is not of Java's or Scala's library. */
  private static boolean isCalledByTheApplication() {
    for (StackTraceElement frame : new Throwable().getStackTrace()) {
      String name = frame.getClassName();
      if (!name.matches("(java|javax|jdk|sun|scala|mitten\\.spark)\\..*")) {
        return ClassLoader.getSystemResource(name.replace('.', '/') + ".class") == null;
      }
    }
    return false;
  }
}
