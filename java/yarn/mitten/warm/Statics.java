package mitten.warm;

import java.io.IOException;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import mitten.host.Hygiene;
import mitten.yarn.JavaCommand;
import mitten.yarn.PoolRpc;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.io.WritableComparator;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.ReflectionUtils;
import org.apache.hadoop.util.ShutdownHookManager;
import org.apache.hadoop.yarn.client.api.NMTokenCache;
import org.apache.log4j.LogManager;
import org.apache.log4j.helpers.OptionConverter;

/**
 * What Hadoop, MapReduce and Tez keep in static fields, since they expect a JVM for each container. If a field is not
 * where it is looked for, the JVM is retired.
 */
final class Statics {
  private static final ClassLoader SYSTEM = ClassLoader.getSystemClassLoader();
  private static final String MAPREDUCE = "org.apache.hadoop.mapreduce.";
  private static boolean hasRun;

  private final String main;
  private final int hooksBefore = javaHooks();
  private final Map<Object, Object> comparatorsBefore = new HashMap<>(map(WritableComparator.class, "comparators"));

  /** It is made before a container's `main` runs, on the same thread. */
  Statics(String main) throws ReflectiveOperationException {
    this.main = main;
    // The files that Log4j had open have gone with the last container.
    if (hasRun) {
      LogManager.resetConfiguration();
      String name = System.getProperty("log4j.configuration", "log4j.properties");
      URL settings = Thread.currentThread().getContextClassLoader().getResource(name);
      if (settings != null) {
        OptionConverter.selectAndConfigure(settings, null, LogManager.getLoggerRepository());
      }
    }
    hasRun = true;
  }

  /** Returns why the JVM is unfit for another container, or null. */
  String reset(boolean applicationHasMadeThreads) {
    try {
      if (applicationHasMadeThreads && javaHooks() > hooksBefore || hasOwnHadoopHook()) {
        return "the job has a shutdown hook";
      }
      PoolRpc.endContainer();
      resetHadoop();
      String flaw = JavaCommand.isOfTez(main) ? resetTez() : resetMapReduce();
      LogManager.shutdown();
      return flaw;
    } catch (IOException | ReflectiveOperationException | RuntimeException error) {
      return "it could not be reset: " + error;
    }
  }

  private void resetHadoop() throws IOException, ReflectiveOperationException {
    FileSystem.closeAll();
    FileSystem.clearStatistics();
    // Each of these threads would wait a minute for its closed file system to be used again.
    Thread.getAllStackTraces().keySet().stream().filter(thread -> thread.getName().startsWith("LeaseRenewer:"))
        .forEach(Thread::interrupt);
    call(ShutdownHookManager.class, "clearShutdownHooks", ShutdownHookManager.get());
    UserGroupInformation.reset();
    NMTokenCache.getSingleton().clearCache();
    // The metrics system counts its starts, and refuses a source under a name that it has had.
    while (!DefaultMetricsSystem.instance().shutdown()
        && (int) value(DefaultMetricsSystem.instance(), "refCount") > 0) {
      continue;
    }
    DefaultMetricsSystem.shutdown();
    call(Class.forName("org.apache.hadoop.yarn.util.RackResolver"), "reset", null);
    call(ReflectionUtils.class, "clearCache", null);
    // Hadoop looks for kinds of file system once, and a job may bring its own.
    if (map(FileSystem.class, "SERVICE_FILE_SYSTEMS").values().removeIf(Statics::isOwn)) {
      Hygiene.field(FileSystem.class, "FILE_SYSTEMS_LOADED").set(null, false);
    }
    Map<Object, Object> comparators = map(WritableComparator.class, "comparators");
    comparators.entrySet().removeIf(entry -> isOwn(entry.getKey()) || isOwn(entry.getValue().getClass()));
    comparators.putAll(comparatorsBefore);
    comparators.values().forEach(comparator -> ((WritableComparator) comparator).setConf(null));
    map(Class.forName("org.apache.hadoop.io.WritableFactories"), "CLASS_TO_FACTORY").keySet().removeIf(Statics::isOwn);
    map(Configuration.class, "CACHE_CLASSES").keySet().removeIf(loader -> loader != SYSTEM);
    List<?> resources = (List<?>) Hygiene.field(Configuration.class, "defaultResources").get(null);
    resources.removeIf(name -> SYSTEM.getResource((String) name) == null && !((String) name).endsWith("-site.xml"));
  }

  private String resetMapReduce() throws ReflectiveOperationException {
    Hygiene.field(Class.forName(MAPREDUCE + "counters.Limits"), "isInited").set(null, false);
    if (main.equals(JavaCommand.MAPREDUCE_TASK)) {
      Hygiene.field(Class.forName(main), "taskid").set(null, null);
      // This file system is made once, from the first task's settings.
      Hygiene.field(Class.forName("org.apache.hadoop.mapred.TaskLog"), "localFS").set(null, null);
      return null;
    }
    // The first job's files, tokens and class path would go to the tasks of every later one.
    Class<?> attempts = Class.forName(MAPREDUCE + "v2.app.job.impl.TaskAttemptImpl");
    Hygiene.field(attempts, "commonContainerSpec").set(null, null);
    ((AtomicBoolean) Hygiene.field(attempts, "initialClasspathFlag").get(null)).set(false);
    map(attempts, "RESOURCE_REQUEST_CACHE").clear();
    map(Class.forName(MAPREDUCE + "jobhistory.JobHistoryEventHandler"), "fileMap").clear();
    return null;
  }

  private static String resetTez() throws ReflectiveOperationException {
    call(Class.forName("org.apache.tez.common.counters.Limits"), "reset", null);
    URLClassLoader added =
        (URLClassLoader) call(Class.forName("org.apache.tez.common.TezClassLoader"), "getInstance", null);
    return added.getURLs().length > 0 ? "Tez has added a job's jars to its class path" : null;
  }

  private static boolean hasOwnHadoopHook() throws ReflectiveOperationException {
    for (Object entry : new ArrayList<>((Collection<?>) value(ShutdownHookManager.get(), "hooks"))) {
      if (isOwn(value(entry, "hook").getClass())) {
        return true;
      }
    }
    return false;
  }

  private static int javaHooks() throws ReflectiveOperationException {
    return map(Class.forName("java.lang.ApplicationShutdownHooks"), "hooks").size();
  }

  /** Whether this is a class of the container's own, which goes when the container does. */
  private static boolean isOwn(Object type) {
    return Hygiene.isOfAnApplication(((Class<?>) type).getClassLoader());
  }

  @SuppressWarnings("unchecked")
  private static Map<Object, Object> map(Class<?> owner, String name) throws ReflectiveOperationException {
    return (Map<Object, Object>) Hygiene.field(owner, name).get(null);
  }

  private static Object value(Object owner, String name) throws ReflectiveOperationException {
    return Hygiene.field(owner.getClass(), name).get(owner);
  }

  private static Object call(Class<?> owner, String name, Object on) throws ReflectiveOperationException {
    Method method = owner.getDeclaredMethod(name);
    method.setAccessible(true);
    return method.invoke(on);
  }
}
