package mitten.warm;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.Arrays;
import java.util.concurrent.ScheduledExecutorService;
import mitten.yarn.JavaCommand;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** What Hadoop and Tez call in a warm JVM, in the place of the calls that `mitten.boot.Patches` lists. */
public final class Hooks {
  /** A heartbeat goes no further than the stand-in in the same JVM, so it costs next to nothing. */
  private static final long BUSY_BEAT_MS = 5;
  private static final long IDLE_BEAT_MS = 25;
  /** How long to wait so that the reply can leave, after a request has ended the session. */
  private static final long FAREWELL_MS = 20;
  private static final ThreadLocal<Long> FIRST_CALL = ThreadLocal.withInitial(System::currentTimeMillis);

  private Hooks() {}

  /** Takes the place of the sleep between an ApplicationMaster's heartbeats. */
  public static void beat(long millis) throws InterruptedException {
    Thread.sleep(Math.min(millis, Math.min(IDLE_BEAT_MS, Math.max(BUSY_BEAT_MS, age() / 200))));
  }

  /**
   * Takes the place of the sleep between a reducer's questions about maps. The longer the reducer has waited, the less
   * a further wait matters.
   */
  public static void poll(long millis) throws InterruptedException {
    Thread.sleep(millis > 1_000 ? millis : Math.min(millis, Math.max(BUSY_BEAT_MS, age() / 20)));
  }

  private static long age() {
    return System.currentTimeMillis() - FIRST_CALL.get();
  }

  /** MapReduce's ApplicationMaster has finished, and waits for its clients to hear of that. */
  public static void linger(long millis) throws InterruptedException {
    Linger.serveFor(millis, Tenant.current);
  }

  /**
   * MapReduce's ApplicationMaster calls this to end the JVM after it has lingered. The JVM may have another container
   * by now.
   */
  public static void terminate(int code) {
    Linger.done();
  }

  /** Keeps track of MapReduce's thread that syncs logs, which would otherwise stop only with the JVM. */
  public static ScheduledExecutorService logSyncer() throws ReflectiveOperationException {
    Object syncer = Class.forName("org.apache.hadoop.mapred.TaskLog").getMethod("createLogSyncer").invoke(null);
    Tenant.current.whenEnded(((ScheduledExecutorService) syncer)::shutdown);
    return (ScheduledExecutorService) syncer;
  }

  /** The client of a session has asked for its end, and so needs no time to hear of it. */
  public static void beforeTezStops(long millis) throws InterruptedException {
    Thread.sleep(Tenant.current.isSession ? Math.min(millis, FAREWELL_MS) : millis);
  }

  public static void exit(int code) {
    Tenant.current.end(code, code == 0 ? null : "its ApplicationMaster has failed");
  }

  /** The log of a task's main class, which is listened to whatever its level. */
  public static Logger logger(Class<?> owner) {
    Logger real = LoggerFactory.getLogger(owner);
    Class<?>[] types = {Logger.class};
    return (Logger) Proxy.newProxyInstance(owner.getClassLoader(), types, (proxy, method, words) -> {
      hear(Tenant.current, method.getName(), words == null ? new Object[] {""} : words);
      try {
        return method.invoke(real, words);
      } catch (InvocationTargetException error) {
        throw error.getCause();
      }
    });
  }

  private static void hear(Tenant tenant, String level, Object[] words) {
    String format = String.valueOf(words[0]);
    boolean hasFailed = level.equals("warn") || level.equals("error");
    if (tenant.main.equals(JavaCommand.MAPREDUCE_TASK)) {
      tenant.isLogHeard = true;
    } else if (format.startsWith("TaskRunner2Result")) {
      hasFailed = !Arrays.toString(words).contains("endReason=SUCCESS");
    } else if (format.startsWith("TezChild is about to exit")) {
      tenant.isLogHeard = true;
      hasFailed = !Arrays.toString(words).matches("(?s).*exitStatus=(SUCCESS|INTERRUPTED).*");
    }
    if (hasFailed) {
      tenant.spoil("a task has not succeeded in it");
    }
  }
}
