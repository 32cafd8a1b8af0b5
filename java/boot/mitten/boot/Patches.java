package mitten.boot;

import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

/**
 * Redirects calls of static methods in a few of Hadoop's and Tez's classes, in memory. Only a class's constant pool
 * changes, so the method that is called instead has the same signature. A call that a class lacks is left alone.
 */
final class Patches {
  private static final String HOOKS = "mitten/warm/Hooks.";
  private static final String SLEEP = "java/lang/Thread.sleep(J)V";
  private static final String LOGGER = "org/slf4j/LoggerFactory.getLogger(Ljava/lang/Class;)Lorg/slf4j/Logger;";
  private static final int UTF8 = 1;
  private static final int CLASS = 7;
  private static final int METHOD = 10;
  private static final int NAME_AND_TYPE = 12;
  /**
   * For each tag of the constant pool, the number of bytes that follow it. For text, that is only the size of its
   * length.
   */
  private static final int[] SIZES = {0, 2, 0, 4, 4, 8, 8, 2, 2, 4, 4, 4, 4, 0, 0, 3, 2, 4, 4, 2, 2};

  /** For each class, the calls to redirect and the methods that take their places. A warm JVM gets both sets. */
  static final Map<String, Map<String, String>> FRESH = new HashMap<>();
  static final Map<String, Map<String, String>> WARM = new HashMap<>();

  static {
    String forName = "java/lang/Class.forName(Ljava/lang/String;)Ljava/lang/Class;";
    redirect("org/apache/hadoop/yarn/ipc/YarnRPC", forName, "mitten/boot/Agent.rpcClass");
    String newInstance = "org/apache/hadoop/util/ReflectionUtils.newInstance"
        + "(Ljava/lang/Class;Lorg/apache/hadoop/conf/Configuration;)Ljava/lang/Object;";
    redirect("org/apache/hadoop/http/HttpServer2", newInstance, "mitten/yarn/WebFilters.newInstance");
    FRESH.putAll(WARM);

    redirect("org/apache/hadoop/yarn/client/api/async/impl/AMRMClientAsyncImpl$HeartbeatThread", SLEEP, HOOKS + "beat");

    String mapReduce = "org/apache/hadoop/mapreduce/";
    redirect(mapReduce + "v2/app/MRAppMaster", SLEEP, HOOKS + "linger");
    redirect(mapReduce + "v2/app/MRAppMaster", "org/apache/hadoop/util/ExitUtil.terminate(I)V", HOOKS + "terminate");
    String logSyncer =
        "org/apache/hadoop/mapred/TaskLog.createLogSyncer()Ljava/util/concurrent/ScheduledExecutorService;";
    redirect(mapReduce + "v2/app/MRAppMaster", logSyncer, HOOKS + "logSyncer");
    redirect(mapReduce + "v2/app/rm/RMCommunicator$AllocatorRunnable", SLEEP, HOOKS + "beat");
    redirect(mapReduce + "task/reduce/EventFetcher", SLEEP, HOOKS + "poll");
    redirect("org/apache/hadoop/mapred/YarnChild", LOGGER, HOOKS + "logger");

    String tezMaster = "org/apache/tez/dag/app/DAGAppMaster";
    redirect(tezMaster, "java/lang/System.exit(I)V", HOOKS + "exit");
    redirect(tezMaster + "$DAGAppMasterShutdownHandler$AMShutdownRunnable", SLEEP, HOOKS + "beforeTezStops");
    redirect("org/apache/tez/runtime/task/TezChild", LOGGER, HOOKS + "logger");
  }

  private Patches() {}

  private static void redirect(String caller, String call, String replacement) {
    WARM.computeIfAbsent(caller, name -> new HashMap<>()).put(call, replacement);
  }

  static byte[] apply(byte[] original, Map<String, String> calls) throws IOException {
    ByteBuffer file = ByteBuffer.wrap(Arrays.copyOf(original, original.length));
    int count = file.getChar(8);
    int[] starts = new int[count];
    int end = 10;
    for (int index = 1; index < count; index++) {
      int tag = file.get(end);
      starts[index] = end;
      end += 1 + SIZES[tag] + (tag == UTF8 ? file.getChar(end + 1) : 0);
      // A long or a double takes two places.
      index += SIZES[tag] == 8 ? 1 : 0;
    }
    ByteArrayOutputStream added = new ByteArrayOutputStream();
    DataOutputStream pool = new DataOutputStream(added);
    for (int start : starts) {
      if (start == 0 || file.get(start) != METHOD) {
        continue;
      }
      int member = starts[file.getChar(start + 3)];
      String owner = text(file, starts[file.getChar(starts[file.getChar(start + 1)] + 1)]);
      String signature = text(file, starts[file.getChar(member + 1)]) + text(file, starts[file.getChar(member + 3)]);
      String replacement = calls.get(owner + "." + signature);
      if (replacement != null) {
        for (String name : replacement.split("\\.")) {
          pool.writeByte(UTF8);
          pool.writeUTF(name);
        }
        pool.writeByte(CLASS);
        pool.writeShort(count);
        pool.writeByte(NAME_AND_TYPE);
        pool.writeShort(count + 1);
        pool.writeShort(file.getChar(member + 3));
        file.putChar(start + 1, (char) (count + 2)).putChar(start + 3, (char) (count + 3));
        count += 4;
      }
    }
    file.putChar(8, (char) count);
    ByteArrayOutputStream patched = new ByteArrayOutputStream();
    patched.write(file.array(), 0, end);
    added.writeTo(patched);
    patched.write(file.array(), end, original.length - end);
    return patched.toByteArray();
  }

  private static String text(ByteBuffer file, int start) {
    return new String(file.array(), start + 3, file.getChar(start + 1), StandardCharsets.UTF_8);
  }
}
