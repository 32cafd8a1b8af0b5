package mitten.spark;

import com.sun.management.UnixOperatingSystemMXBean;
import java.io.File;
import java.io.IOException;
import java.io.PrintStream;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Field;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import java.util.TimeZone;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.spark.SparkEnv;
import org.apache.spark.sql.catalyst.expressions.codegen.CodeGenerator$;
import org.apache.spark.sql.execution.datasources.jdbc.DriverRegistry$;
import org.apache.spark.util.Utils$;

/** Puts the JVM back as it was before an application, and says when that cannot be done. */
final class Hygiene {
  /** Above what the JVM had after its first application. */
  private static final long MORE_THREADS = 32;
  private static final long MORE_DESCRIPTORS = 128;
  private static final double MAX_LIVE_SHARE_OF_HEAP = 0.25;

  private final Properties properties = (Properties) System.getProperties().clone();
  private final TimeZone zone = TimeZone.getDefault();
  private final Locale locale = Locale.getDefault();
  private final PrintStream out = System.out;
  private final PrintStream err = System.err;
  private long maxThreads;
  private long maxDescriptors;

  Hygiene() throws IOException {
    // Java would keep a jar open by its path, and serve its resources to the next application with one of that name.
    new File(".").toURI().toURL().openConnection().setDefaultUseCaches(false);
  }

  static String processId() {
    return ManagementFactory.getRuntimeMXBean().getName().split("@")[0];
  }

  /**
   * Returns why the JVM is unfit for another application, or null. `user` is null if the executor never started.
   * The worker empties the folder.
   */
  String restore(UserGroupInformation user) {
    System.setProperties((Properties) properties.clone());
    TimeZone.setDefault(zone);
    Locale.setDefault(locale);
    System.setOut(out);
    System.setErr(err);
    if (user == null) {
      return null;
    }
    try {
      resetHadoop(user);
      resetSpark();
      Object drivers = field(DriverRegistry$.class, "wrapperMap").get(DriverRegistry$.MODULE$);
      return ((scala.collection.Map<?, ?>) drivers).isEmpty() ? growth() : "the application has added a JDBC driver";
    } catch (IOException | ReflectiveOperationException error) {
      return "it could not be reset: " + error;
    }
  }

  private static void resetHadoop(UserGroupInformation user) throws IOException, ReflectiveOperationException {
    FileSystem.closeAllForUGI(user);
    // Hadoop looks for kinds of file system once, and an application may bring its own.
    ((Map<?, ?>) field(FileSystem.class, "SERVICE_FILE_SYSTEMS").get(null)).clear();
    field(FileSystem.class, "FILE_SYSTEMS_LOADED").set(null, false);
  }

  private static void resetSpark() throws ReflectiveOperationException {
    SparkEnv.set(null);
    Utils$.MODULE$.clearLocalRootDirs();
    field(Utils$.class, "cachedLocalDir").set(Utils$.MODULE$, "");
    // Generated code is cached by the application's class loader, so it is of no use to the next.
    Object cache = field(CodeGenerator$.class, "cache").get(CodeGenerator$.MODULE$);
    cache.getClass().getMethod("invalidateAll").invoke(cache);
  }

  static Field field(Class<?> owner, String name) throws NoSuchFieldException {
    Field field = owner.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }

  private String growth() {
    System.gc();
    Runtime runtime = Runtime.getRuntime();
    long live = runtime.totalMemory() - runtime.freeMemory();
    long threads = ManagementFactory.getThreadMXBean().getThreadCount();
    UnixOperatingSystemMXBean system = (UnixOperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    long descriptors = system.getOpenFileDescriptorCount();
    if (maxThreads == 0) {
      maxThreads = threads + MORE_THREADS;
      maxDescriptors = descriptors + MORE_DESCRIPTORS;
    }
    System.err.printf("mitten: the JVM has %d threads, %d descriptors and %d MB%n", threads, descriptors, live >> 20);
    boolean isFull = live > runtime.maxMemory() * MAX_LIVE_SHARE_OF_HEAP;
    return threads > maxThreads || descriptors > maxDescriptors || isFull ? "it has grown" : null;
  }
}
