package mitten.host;

import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.HashSet;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** The threads that come into being during one use of the JVM. */
public final class Threads {
  private static final long TIMEOUT_MS = 1_000;
  private static final Pattern OF_A_RUNTIME = Pattern.compile("(java|javax|jdk|sun|scala|mitten)\\..*");

  private final Set<Thread> earlier = Thread.getAllStackTraces().keySet();
  private volatile boolean applicationHasMadeOne;
  /**
   * Notes whether the application has made a thread. Java asks for each new thread's value, on the thread that makes
   * it.
   */
  private final ThreadLocal<Boolean> births = new InheritableThreadLocal<Boolean>() {
    @Override
    protected Boolean childValue(Boolean parents) {
      if (!isCalledByTheApplication()) {
        return false;
      }
      applicationHasMadeOne = true;
      return true;
    }
  };

  /** Watches the threads that the present one starts, and theirs. */
  public void watch() {
    births.set(false);
  }

  /** Whether a class that is not on the system's class path has made a thread, started or not. */
  public boolean applicationHasMadeOne() {
    return applicationHasMadeOne;
  }

  /** Returns the threads of this use that are still alive. */
  public Set<Thread> born() {
    Set<Thread> born = new HashSet<>(Thread.getAllStackTraces().keySet());
    born.removeAll(earlier);
    return born;
  }

  /**
   * Whether the application made the thread, rather than a library on the system's class path. The thread need not have
   * started.
   */
  public boolean isOfTheApplication(Thread thread) throws ReflectiveOperationException {
    Object values = Hygiene.field(Thread.class, "inheritableThreadLocals").get(thread);
    if (values == null) {
      return false;
    }
    Method find = values.getClass().getDeclaredMethod("getEntry", ThreadLocal.class);
    find.setAccessible(true);
    Object entry = find.invoke(values, births);
    return entry != null && (Boolean) Hygiene.field(entry.getClass(), "value").get(entry);
  }

  /** Takes from the threads that stay what they have inherited from the application. They must be idle. */
  public void disown() throws ReflectiveOperationException {
    for (Thread thread : born()) {
      Hygiene.field(Thread.class, "inheritableThreadLocals").set(thread, null);
      releaseLoader(thread);
    }
  }

  /** Returns why the JVM is unfit for another use, or null. No thread that stays keeps the application's classes. */
  public String flaw() throws InterruptedException {
    long deadline = System.currentTimeMillis() + TIMEOUT_MS;
    for (Thread thread : born()) {
      // There is no telling which of the threads is the application's, and that one could change anything at any time.
      if (applicationHasMadeOne) {
        thread.join(Math.max(1, deadline - System.currentTimeMillis()));
        if (thread.isAlive()) {
          return "the application has started threads, and " + thread.getName() + " lives on";
        }
      }
      releaseLoader(thread);
    }
    return null;
  }

  private static void releaseLoader(Thread thread) {
    if (Hygiene.isOfAnApplication(thread.getContextClassLoader())) {
      thread.setContextClassLoader(ClassLoader.getSystemClassLoader());
    }
  }

  /** Whether any of the present thread's callers is the application. */
  public static boolean isInTheApplication() {
    return callers().anyMatch(Threads::isOfTheApplication);
  }

  /** Judges by the nearest caller that is not in Java's or Scala's library. */
  private static boolean isCalledByTheApplication() {
    return callers().limit(1).anyMatch(Threads::isOfTheApplication);
  }

  private static Stream<String> callers() {
    return Arrays.stream(new Throwable().getStackTrace()).map(StackTraceElement::getClassName)
        .filter(name -> !OF_A_RUNTIME.matcher(name).matches());
  }

  /** A program in Python calls Java through Py4J's reflection. */
  private static boolean isOfTheApplication(String className) {
    return className.startsWith("py4j.reflection.")
        || ClassLoader.getSystemResource(className.replace('.', '/') + ".class") == null;
  }
}
