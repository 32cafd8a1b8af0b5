package mitten.yarn;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A container's command that does nothing but run one of the main classes that can run warm. */
public final class JavaCommand {
  public static final String MAPREDUCE_MASTER = "org.apache.hadoop.mapreduce.v2.app.MRAppMaster";
  public static final String MAPREDUCE_TASK = "org.apache.hadoop.mapred.YarnChild";
  public static final String TEZ_MASTER = "org.apache.tez.dag.app.DAGAppMaster";
  public static final String TEZ_TASK = "org.apache.tez.runtime.task.TezChild";

  private static final Pattern FORM = Pattern.compile("\\s*(\\S*java(?: [^;&|`<>]*+(?:<[A-Z_]+>[^;&|`<>]*+)*+)?)\\s*");
  private static final Pattern TAIL = Pattern.compile("((?: +[\\w.:-]+)*) +1><LOG_DIR>/stdout +2><LOG_DIR>/stderr\\s*");
  /** Matches the options that would differ for each container, or would make the JVM run something else. */
  private static final Pattern UNFIT = Pattern.compile(
      "CONTAINER_ID|LOCAL_DIRS|LOCAL_USER_DIRS|NM_PORT|NM_HTTP_PORT|NM_AUX|JVM_PID|HADOOP_TOKEN_FILE|\\$\\(|`"
          + "|-(cp|classpath|jar|javaagent|agentlib|agentpath|Xbootclasspath)\\b|java\\.system\\.class\\.loader");

  /** The program and its options, for Bash to read. */
  final String options;
  final String main;
  final List<String> arguments;
  private final String lastingPath;

  private JavaCommand(String options, String main, String arguments, String lastingPath) {
    this.options = options;
    this.main = main;
    this.arguments = arguments.isEmpty() ? Arrays.asList() : Arrays.asList(arguments.split(" +"));
    this.lastingPath = lastingPath;
  }

  /** Returns null for a command that cannot run warm. */
  static JavaCommand parse(String command, Map<String, String> environment) {
    for (String main : new String[] {MAPREDUCE_MASTER, MAPREDUCE_TASK, TEZ_MASTER, TEZ_TASK}) {
      int place = command.indexOf(" " + main + " ");
      if (place < 0) {
        continue;
      }
      Matcher head = FORM.matcher(command.substring(0, place));
      Matcher tail = TAIL.matcher(command.substring(place + 1 + main.length()));
      String[] path = split(main, Launch.expand(environment.getOrDefault("CLASSPATH", "")));
      // A job's classes that come before Hadoop's must replace them for Hadoop too.
      boolean isUserFirst = !path[1].isEmpty() && path[0].matches("(\\$\\{?PWD\\}?)?");
      boolean isUnfit = UNFIT.matcher(command.substring(0, place) + " " + environment.values()).find();
      if (head.matches() && tail.matches() && !isUserFirst && !isUnfit) {
        return new JavaCommand(head.group(1), main, tail.group(1).trim(), path[0]);
      }
    }
    return null;
  }

  /**
   * The part of a class path that stays for as long as the JVM, and the part that is a container's own. Tez ignores a
   * class loader of a container's own, so all of its jars stay.
   */
  public static String[] split(String main, String path) {
    int place = isOfTez(main) ? -1 : path.indexOf(":job.jar/");
    return place < 0 ? new String[] {path, ""} : new String[] {path.substring(0, place), path.substring(place + 1)};
  }

  public static boolean isOfTez(String main) {
    return main.equals(TEZ_MASTER) || main.equals(TEZ_TASK);
  }

  public static boolean isMaster(String main) {
    return main.equals(MAPREDUCE_MASTER) || main.equals(TEZ_MASTER);
  }

  /** Whether a file of the container is on the part of the class path that stays. */
  boolean keeps(String name) {
    for (String entry : lastingPath.split(":")) {
      String inside = entry.replaceFirst("^(\\$\\{?PWD\\}?|\\.)/", "");
      boolean isWildcard = inside.equals("*") && name.matches("[^/]*\\.(jar|JAR)");
      if (isWildcard || (inside + "/").startsWith(name + "/") || name.startsWith(inside.replaceFirst("/?\\*?$", "/"))) {
        return true;
      }
    }
    return false;
  }
}
