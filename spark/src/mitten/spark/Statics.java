package mitten.spark;

import static mitten.host.Hygiene.field;

import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.spark.SparkEnv;
import org.apache.spark.sql.catalyst.expressions.codegen.CodeGenerator$;
import org.apache.spark.sql.execution.datasources.jdbc.DriverRegistry$;
import org.apache.spark.util.Utils$;

/** What Hadoop and Spark keep in static fields, since they expect a JVM for each executor. */
final class Statics {
  private Statics() {}

  /** Returns why the JVM is unfit for another application, or null. */
  static String reset(UserGroupInformation user) {
    try {
      resetHadoop(user);
      resetSpark();
      Object drivers = field(DriverRegistry$.class, "wrapperMap").get(DriverRegistry$.MODULE$);
      return ((scala.collection.Map<?, ?>) drivers).isEmpty() ? null : "the application has added a JDBC driver";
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
}
