package mitten.spark.driver;

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadInfo;
import java.util.Arrays;
import java.util.regex.Pattern;
import mitten.host.Threads;

/**
 * The threads that an application leaves. The JVM's end would have stopped them, so one that could still do the
 * application's work, such as a streaming query's, costs the JVM.
 */
final class Stragglers {
  private static final long TIMEOUT_MS = 1_500;
  private static final long CHECK_INTERVAL_MS = 10;
  /** Matches the stack of a thread that only waits for work, or does a library's own housekeeping. */
  private static final Pattern IDLE = Pattern.compile(String.join("|",
      "java.util.concurrent.(ThreadPoolExecutor.getTask|ForkJoinPool.awaitWork)", "java.lang.ref.ReferenceQueue.remove",
      "sun.net.www.http.KeepAliveCache.run", "io.netty.util.concurrent.GlobalEventExecutor.takeTask",
      "java.lang.ProcessHandleImpl.waitForProcessExit0", "java.lang.UNIXProcess.waitForProcessExit",
      "org.apache.hadoop.ipc.Client\\$Connection.*", "org.apache.hadoop.hdfs.PeerCache.run",
      "org.apache.hadoop.hdfs.client.impl.LeaseRenewer.run", "org.apache.hadoop.net.unix.DomainSocketWatcher.*",
      "org.apache.spark.memory.UnifiedMemoryManager.*"));
  /** Spark has closed its network, whose threads take two seconds more to end. */
  private static final Pattern CLOSING = Pattern.compile("(shuffle|rpc|files)-(server|client|boss)-\\d+-\\d+");

  private Stragglers() {}

  /** Returns why the JVM is unfit for another application, or null. `held` is in `System.exit` for good, or null. */
  static String flaw(Threads threads, Thread held) throws InterruptedException, ReflectiveOperationException {
    if (held != null && hasLocks(held)) {
      return "the application has exited while it held a lock";
    }
    long deadline = System.currentTimeMillis() + TIMEOUT_MS;
    for (Thread thread : threads.born()) {
      while (thread != held && thread.isAlive() && (threads.isOfTheApplication(thread) || !isIdle(thread))) {
        if (System.currentTimeMillis() > deadline) {
          return "the application's thread " + thread.getName() + " lives on";
        }
        thread.join(CHECK_INTERVAL_MS);
      }
    }
    threads.disown();
    if (held != null) {
      held.setName("exited");
    }
    return null;
  }

  private static boolean isIdle(Thread thread) {
    return CLOSING.matcher(thread.getName()).matches() || Arrays.stream(thread.getStackTrace())
        .anyMatch(frame -> IDLE.matcher(frame.getClassName() + "." + frame.getMethodName()).matches());
  }

  @SuppressWarnings("deprecation")
  private static boolean hasLocks(Thread thread) {
    ThreadInfo about = ManagementFactory.getThreadMXBean().getThreadInfo(new long[] {thread.getId()}, true, true)[0];
    return about.getLockedMonitors().length + about.getLockedSynchronizers().length > 0;
  }
}
