package mitten.host;

import com.sun.management.UnixOperatingSystemMXBean;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.io.PrintStream;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Field;
import java.util.Locale;
import java.util.Properties;
import java.util.TimeZone;

/** Puts back what any program can change in a JVM, and says when the JVM has grown. */
public final class Hygiene {
  /** How many descriptors the JVM may have, above those that it had after its first use. */
  private static final long MORE_DESCRIPTORS = 128;
  private static final long MORE_CLASS_BYTES = 128L << 20;
  private static final double MAX_LIVE_SHARE_OF_HEAP = 0.25;

  private final Properties properties = (Properties) System.getProperties().clone();
  private final TimeZone zone = TimeZone.getDefault();
  private final Locale locale = Locale.getDefault();
  private final InputStream in = System.in;
  private final PrintStream out = System.out;
  private final PrintStream err = System.err;
  private final int moreThreads;
  private final int usesPerCheck;
  private int uses;
  private long maxThreads;
  private long maxDescriptors;
  private long maxClassBytes;

  /** A check costs a full collection, so an engine with short uses has one only now and then. */
  public Hygiene(int moreThreads, int usesPerCheck) throws IOException {
    this.moreThreads = moreThreads;
    this.usesPerCheck = usesPerCheck;
    // Java would keep a jar open by its path, and serve its resources to the next application with one of that name.
    new File(".").toURI().toURL().openConnection().setDefaultUseCaches(false);
  }

  /** Returns a field, and makes it accessible even if it is private. */
  public static Field field(Class<?> owner, String name) throws NoSuchFieldException {
    Field field = owner.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }

  /** Whether an application has made this loader, so that its classes go when the application does. */
  public static boolean isOfAnApplication(ClassLoader loader) {
    for (ClassLoader above = loader; above != null; above = above.getParent()) {
      if (above.getParent() == ClassLoader.getSystemClassLoader()) {
        return true;
      }
    }
    return false;
  }

  /** Puts back the JVM's own settings. The task's folder is emptied by the worker. */
  void restore() {
    System.setProperties((Properties) properties.clone());
    TimeZone.setDefault(zone);
    Locale.setDefault(locale);
    System.setIn(in);
    System.setOut(out);
    System.setErr(err);
  }

  /** Returns why the JVM is unfit for another use, or null. */
  String flaw() {
    out.flush();
    err.flush();
    if (out.checkError() || err.checkError()) {
      return "the application has closed its output";
    }
    if (uses++ % usesPerCheck != 0) {
      return null;
    }
    System.gc();
    Runtime runtime = Runtime.getRuntime();
    long live = runtime.totalMemory() - runtime.freeMemory();
    long threads = ManagementFactory.getThreadMXBean().getThreadCount();
    UnixOperatingSystemMXBean system = (UnixOperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    long descriptors = system.getOpenFileDescriptorCount();
    long classBytes = ManagementFactory.getMemoryPoolMXBeans().stream()
        .filter(pool -> pool.getName().equals("Metaspace")).mapToLong(pool -> pool.getUsage().getUsed()).sum();
    if (maxThreads == 0) {
      maxClassBytes = classBytes + MORE_CLASS_BYTES;
      maxThreads = threads + moreThreads;
      maxDescriptors = descriptors + MORE_DESCRIPTORS;
    }
    System.err.printf("mitten: the JVM has %d threads, %d descriptors and %d MB, and %d MB of classes%n",
        threads, descriptors, live >> 20, classBytes >> 20);
    boolean isFull = live > runtime.maxMemory() * MAX_LIVE_SHARE_OF_HEAP || classBytes > maxClassBytes;
    return threads > maxThreads || descriptors > maxDescriptors || isFull ? "it has grown" : null;
  }
}
