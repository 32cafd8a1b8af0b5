package mitten.spark.driver;

import static mitten.host.Hygiene.field;

import java.io.IOException;
import java.net.URL;
import java.sql.DriverManager;
import java.util.Map;
import mitten.spark.Statics;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.logging.log4j.LogManager;
import org.apache.logging.log4j.core.LoggerContext;
import org.apache.spark.SparkContext$;
import org.apache.spark.internal.Logging$;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.columnar.InMemoryRelation$;
import org.apache.spark.sql.execution.datasources.FileStatusCache$;
import org.apache.spark.sql.execution.streaming.state.StateStore$;
import org.apache.spark.sql.internal.SharedState$;
import org.apache.spark.sql.types.UDTRegistration$;
import scala.Option;

/** What only a driver keeps in static fields. If a field is not where it is looked for, the JVM is retired. */
final class DriverStatics {
  private DriverStatics() {}

  /** This is called before an application starts, once its files are there. */
  static void prepare() {
    Logging$.MODULE$.uninitialize();
    Logging$.MODULE$.sparkShellThresholdLevel_$eq(null);
    Object context = LogManager.getContext(false);
    if (context instanceof LoggerContext) {
      // This reads the settings again, which drops the levels and appenders that the last application has set.
      ((LoggerContext) context).setConfigLocation(null);
    }
  }

  /** Returns why the JVM is unfit for another application, or null. */
  static String reset() throws IOException, ReflectiveOperationException {
    if (SparkContext$.MODULE$.getActive().isDefined()) {
      return "the application's Spark has not stopped";
    }
    resetSql();
    HiveStatics.reset();
    String flaw = Statics.reset();
    FileSystem.clearStatistics();
    UserGroupInformation.reset();
    resetJava();
    return flaw;
  }

  private static void resetSql() throws ReflectiveOperationException {
    SparkSession.clearDefaultSession();
    InMemoryRelation$.MODULE$.clearSerializer();
    FileStatusCache$.MODULE$.resetForTesting();
    StateStore$.MODULE$.stop();
    Statics.forgetLazyValues(UDTRegistration$.MODULE$);
    field(SharedState$.class, "fsUrlStreamHandlerFactoryInitialized").set(SharedState$.MODULE$, false);
    // Only Spark 4 has these two.
    Object artifacts = object("org.apache.spark.sql.artifact.ArtifactManager");
    if (artifacts != null) {
      Statics.forgetLazyValues(artifacts);
      Object sources = object("org.apache.spark.sql.execution.datasources.DataSourceManager");
      field(sources.getClass(), "dataSourceBuilders").set(sources, Option.empty());
    }
  }

  private static void resetJava() throws ReflectiveOperationException {
    // Spark's handler of `hdfs:` URLs has the settings of the application that installed it.
    field(URL.class, "factory").set(null, null);
    ((Map<?, ?>) field(URL.class, "handlers").get(null)).clear();
    Thread.setDefaultUncaughtExceptionHandler(null);
    if (!System.getProperty("java.specification.version").equals("1.8")) {
      // Java looks for JDBC drivers once, and an application may bring its own.
      field(DriverManager.class, "driversInitialized").set(null, false);
    }
  }

  /** Scala's object of that name, or null if this Spark has none. */
  static Object object(String name) throws ReflectiveOperationException {
    boolean exists = ClassLoader.getSystemResource(name.replace('.', '/') + "$.class") != null;
    return exists ? Class.forName(name + "$").getField("MODULE$").get(null) : null;
  }
}
