package mitten.host;

import java.util.Set;
import java.util.regex.Pattern;

/** The threads that come into being during one use of the JVM. */
public final class Threads {
  private static final long TIMEOUT_MS = 1_000;
  private static final Pattern OF_A_RUNTIME = Pattern.compile("(java|javax|jdk|sun|scala|mitten)\\..*");

  private final Set<Thread> earlier = Thread.getAllStackTraces().keySet();
  private volatile boolean applicationHasMadeOne;
  /** Java asks it for each new thread's value, on the thread that makes that one. */
  private final ThreadLocal<Boolean> births = new InheritableThreadLocal<Boolean>() {
    @Override
    protected Boolean childValue(Boolean parents) {
      if (isCalledByTheApplication()) {
        applicationHasMadeOne = true;
      }
      return parents;
    }
  };

  /** Watches the threads that the present one starts, and theirs. */
  public void watch() {
    births.set(true);
  }

  /** Whether a class that is not on the system's class path has made a thread, started or not. */
  public boolean applicationHasMadeOne() {
    return applicationHasMadeOne;
  }

  /** Returns why the JVM is unfit for another use, or null. No thread that stays keeps the application's classes. */
  public String flaw() throws InterruptedException {
    long deadline = System.currentTimeMillis() + TIMEOUT_MS;
    for (Thread thread : Thread.getAllStackTraces().keySet()) {
      if (earlier.contains(thread)) {
        continue;
      }
      // Which one the application has started is not known, and it could change anything at any time.
      if (applicationHasMadeOne) {
        thread.join(Math.max(1, deadline - System.currentTimeMillis()));
        if (thread.isAlive()) {
          return "the application has started threads, and " + thread.getName() + " lives on";
        }
      }
      if (thread.getContextClassLoader() != null) {
        thread.setContextClassLoader(ClassLoader.getSystemClassLoader());
      }
    }
    return null;
  }

  /** By the nearest caller that is not of Java's or Scala's library. */
  private static boolean isCalledByTheApplication() {
    for (StackTraceElement frame : new Throwable().getStackTrace()) {
      String name = frame.getClassName();
      if (!OF_A_RUNTIME.matcher(name).matches()) {
        return ClassLoader.getSystemResource(name.replace('.', '/') + ".class") == null;
      }
    }
    return false;
  }
}
