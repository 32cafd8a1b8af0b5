package mitten.spark.driver;

import static mitten.host.Hygiene.field;

import java.io.File;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import mitten.host.Threads;
import org.apache.hadoop.util.ShutdownHookManager;
import org.apache.spark.util.ShutdownHookManager$;
import org.apache.spark.util.SparkShutdownHookManager;

/** Runs an application's shutdown hooks, of Java, Hadoop and Spark, as the JVM's end would. */
final class Hooks {
  /** The time that Hadoop gives each of its own hooks. */
  private static final long HADOOP_TIMEOUT_MS = 30_000;
  /** Libraries add these hooks only once, so they must wait for the JVM's real end. */
  private static final Pattern LASTING = Pattern.compile(
      "org\\.apache\\.(hadoop\\.util|hive\\.common\\.util|logging\\.log4j)\\..*|java\\.util\\.logging\\..*");

  private final SparkShutdownHookManager sparks;
  /** Spark adds its hook for temporary folders only once. */
  private final List<Object> sparksFirst;

  Hooks() throws ReflectiveOperationException {
    Object owner = ShutdownHookManager$.MODULE$;
    sparks = (SparkShutdownHookManager) field(owner.getClass(), "shutdownHooks").get(owner);
    sparksFirst = new ArrayList<>(hooksOf(sparks));
  }

  /** Returns why the JVM is unfit for another application, or null. */
  String run(Threads threads) throws InterruptedException {
    try {
      String flaw = null;
      List<Thread> hooks = takeJavas();
      for (Thread hook : hooks) {
        if (!threads.isOfTheApplication(hook)) {
          flaw = "a library has had a shutdown hook, " + hook.getName();
        }
        hook.start();
      }
      Thread hadoops = new Thread(Hooks::runHadoops, "shutdown-hook-0");
      hadoops.start();
      for (Thread hook : hooks) {
        hook.join();
      }
      hadoops.join(HADOOP_TIMEOUT_MS);
      deleteFiles();
      renewSparks();
      return hadoops.isAlive() ? "a shutdown hook would not end" : flaw;
    } catch (ReflectiveOperationException | RuntimeException error) {
      return "the shutdown hooks could not be run: " + error;
    }
  }

  private static List<Thread> takeJavas() throws ReflectiveOperationException {
    Class<?> owner = Class.forName("java.lang.ApplicationShutdownHooks");
    List<Thread> hooks = new ArrayList<>();
    synchronized (owner) {
      ((Map<?, ?>) field(owner, "hooks").get(null)).keySet().forEach(hook -> hooks.add((Thread) hook));
    }
    hooks.removeIf(hook -> LASTING.matcher(hook.getClass().getName()).matches());
    hooks.forEach(Runtime.getRuntime()::removeShutdownHook);
    return hooks;
  }

  /** Runs Hadoop's hooks. All of Spark's are inside one of those, which is added only once. */
  private static void runHadoops() {
    try {
      Method inOrder = ShutdownHookManager.class.getDeclaredMethod("getShutdownHooksInOrder");
      inOrder.setAccessible(true);
      for (Object entry : (List<?>) inOrder.invoke(ShutdownHookManager.get())) {
        Runnable hook = (Runnable) field(entry.getClass(), "hook").get(entry);
        if (hook.getClass().getEnclosingClass() != SparkShutdownHookManager.class) {
          ShutdownHookManager.get().removeShutdownHook(hook);
        }
        try {
          hook.run();
        } catch (RuntimeException | LinkageError error) {
          error.printStackTrace();
        }
      }
    } catch (ReflectiveOperationException error) {
      throw new IllegalStateException(error);
    }
  }

  private void renewSparks() throws ReflectiveOperationException {
    hooksOf(sparks).addAll(sparksFirst);
    field(SparkShutdownHookManager.class, "shuttingDown").set(sparks, false);
    Object folders = field(ShutdownHookManager$.class, "shutdownDeletePaths").get(ShutdownHookManager$.MODULE$);
    ((scala.collection.mutable.HashSet<?>) folders).clear();
  }

  /** Deletes the files of `File.deleteOnExit`, the latest first. */
  private static void deleteFiles() throws ReflectiveOperationException {
    Class<?> owner = Class.forName("java.io.DeleteOnExitHook");
    Field files = field(owner, "files");
    synchronized (owner) {
      List<Object> names = new ArrayList<>((Collection<?>) files.get(null));
      Collections.reverse(names);
      names.forEach(name -> new File((String) name).delete());
      ((Collection<?>) files.get(null)).clear();
    }
  }

  @SuppressWarnings("unchecked")
  private static Collection<Object> hooksOf(SparkShutdownHookManager manager) throws ReflectiveOperationException {
    return (Collection<Object>) field(SparkShutdownHookManager.class, "hooks").get(manager);
  }
}
