package mitten.spark;

import static mitten.host.Hygiene.field;

import java.io.IOException;
import java.lang.instrument.Instrumentation;
import java.lang.reflect.Field;
import java.net.URLClassLoader;
import java.util.Collections;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import mitten.host.Hygiene;
import org.apache.hadoop.fs.FileSystem;
import org.apache.spark.SparkEnv;
import org.apache.spark.api.python.PythonRDD$;
import org.apache.spark.deploy.SparkHadoopUtil$;
import org.apache.spark.scheduler.MapStatus$;
import org.apache.spark.sql.catalyst.expressions.codegen.CodeGenerator$;
import org.apache.spark.sql.execution.datasources.jdbc.DriverRegistry$;
import org.apache.spark.util.Utils$;

/** What Hadoop and Spark keep in static fields of drivers and executors alike, since they expect a JVM for each. */
public final class Statics {
  /** The JVM's lists in which a class of the application may have registered itself. */
  private static final String[] REGISTRIES = {
    "org.apache.spark.internal.config.ConfigBuilder", "org.apache.spark.sql.jdbc.JdbcDialect",
    "java.sql.DriverManager", "java.security.Security", "sun.misc.Signal",
  };

  private Statics() {}

  /** Returns why the JVM is unfit for another application, or null. */
  public static String reset() throws IOException, ReflectiveOperationException {
    resetHadoop();
    resetSpark();
    Object drivers = field(DriverRegistry$.class, "wrapperMap").get(DriverRegistry$.MODULE$);
    boolean hasDriver = !((scala.collection.Map<?, ?>) drivers).isEmpty();
    return hasDriver ? "the application has added a JDBC driver" : usedRegistry();
  }

  private static void resetHadoop() throws IOException, ReflectiveOperationException {
    FileSystem.closeAll();
    // Hadoop looks for kinds of file system once, and an application may bring its own.
    ((Map<?, ?>) field(FileSystem.class, "SERVICE_FILE_SYSTEMS").get(null)).clear();
    field(FileSystem.class, "FILE_SYSTEMS_LOADED").set(null, false);
  }

  private static void resetSpark() throws ReflectiveOperationException {
    SparkEnv.set(null);
    Utils$.MODULE$.clearLocalRootDirs();
    field(Utils$.class, "cachedLocalDir").set(Utils$.MODULE$, "");
    forgetLazyValues(SparkHadoopUtil$.MODULE$, PythonRDD$.MODULE$, MapStatus$.MODULE$);
    // Generated code is cached by the application's class loader, so it is of no use to the next.
    Object cache = field(CodeGenerator$.class, "cache").get(CodeGenerator$.MODULE$);
    cache.getClass().getMethod("invalidateAll").invoke(cache);
  }

  /**
   * Clears the lazy values of Scala objects. They are computed again, from the settings of the application that next
   * asks.
   */
  public static void forgetLazyValues(Object... objects) throws ReflectiveOperationException {
    for (Object object : objects) {
      Field computed = field(object.getClass(), "bitmap$0");
      computed.set(object, computed.getType() == boolean.class ? (Object) false : (Object) (byte) 0);
    }
  }

  private static String usedRegistry() {
    Instrumentation classes = Agent.instrumentation();
    Set<ClassLoader> loaders = Collections.newSetFromMap(new IdentityHashMap<>());
    for (Class<?> loaded : classes.getAllLoadedClasses()) {
      if (loaded.getClassLoader() instanceof URLClassLoader) {
        loaders.add(loaded.getClassLoader());
      }
    }
    loaders.removeIf(loader -> !Hygiene.isOfAnApplication(loader));
    Set<String> used = new HashSet<>();
    for (ClassLoader loader : loaders) {
      for (Class<?> initiated : classes.getInitiatedClasses(loader)) {
        used.add(initiated.getName());
      }
    }
    for (String registry : REGISTRIES) {
      if (used.contains(registry)) {
        return "the application has used " + registry + ", which cannot be undone";
      }
    }
    return null;
  }
}
