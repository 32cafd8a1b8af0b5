package mitten.spark.driver;

import static mitten.host.Hygiene.field;

import java.lang.reflect.Method;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;

/** What Hive's client and a metastore inside the driver keep. Only the parts that an application has used are reset. */
final class HiveStatics {
  private static final String HIVE = "org.apache.hadoop.hive.";

  private HiveStatics() {}

  static void reset() throws ReflectiveOperationException {
    Class<?> shell = loaded("org.apache.spark.sql.hive.thriftserver.SparkSQLCLIDriver$");
    if (shell != null) {
      field(shell, "exitCode").set(shell.getField("MODULE$").get(null), 0);
    }
    Class<?> settings = loaded(HIVE + "conf.HiveConf");
    if (settings != null) {
      // Hive may have found its site file in an application's jar.
      field(settings, "hiveSiteURL").set(null, ClassLoader.getSystemResource("hive-site.xml"));
    }
    Class<?> client = loaded(HIVE + "ql.metadata.Hive");
    if (client != null) {
      ((AtomicInteger) field(client, "didRegisterAllFuncs").get(null)).set(0);
    }
    Class<?> store = loaded(HIVE + "metastore.ObjectStore");
    if (store != null) {
      closeMetastore(store);
    }
    if (loaded("org.apache.derby.impl.services.monitor.BaseMonitor") != null) {
      try {
        DriverManager.getConnection("jdbc:derby:;shutdown=true;deregister=false").close();
      } catch (SQLException howDerbySaysDone) {
        return;
      }
    }
  }

  /**
   * Closes the embedded metastore. Its database may have been in the task's folder, so the next one of that name is a
   * different one.
   */
  private static void closeMetastore(Class<?> store) throws ReflectiveOperationException {
    Object factory = field(store, "pmf").get(null);
    field(store, "pmf").set(null, null);
    field(store, "prop").set(null, null);
    ((AtomicBoolean) field(store, "isSchemaVerified").get(null)).set(false);
    field(Class.forName(HIVE + "metastore.HiveMetaStore$HMSHandler"), "currentUrl").set(null, null);
    if (factory != null) {
      Class.forName("javax.jdo.PersistenceManagerFactory").getMethod("close").invoke(factory);
    }
  }

  /** Returns a class only if it has been loaded already, and otherwise null. */
  private static Class<?> loaded(String name) throws ReflectiveOperationException {
    Method find = ClassLoader.class.getDeclaredMethod("findLoadedClass", String.class);
    find.setAccessible(true);
    return (Class<?>) find.invoke(ClassLoader.getSystemClassLoader(), name);
  }
}
