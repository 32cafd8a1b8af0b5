package mitten.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.ByteArrayInputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import mitten.boot.Boot;
import mitten.pool.Pool;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;

/**
 * A container's launch context, as a task for a warm process of the pool. The task's command and variables decide which
 * JVMs it may reuse, so they hold all that is fixed when a JVM starts, and nothing else. The rest is in its message.
 */
public final class Launch {
  public static final String LOG_FOLDER = ".logs";
  public static final String SHUFFLE = "mapreduce_shuffle";
  /** The exit code of a container whose files could not be fetched. */
  public static final int EXIT_NOT_STARTED = 125;
  private static final String OPENS = "--add-opens=java.base/java.lang=ALL-UNNAMED"
      + " --add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED";
  private static final Pattern REFERENCE = Pattern.compile("\\$[{#]*(\\w+)");
  private static final String BOOT = " -jar " + Boot.BOOT_JAR;

  private final ObjectNode message = Pool.JSON.createObjectNode();
  private final ObjectNode variables = message.putObject("variables");
  private final String title;
  private final String script;

  /** `user` is the name that Hadoop knows, which may differ from the name that the pool knows. */
  Launch(ContainerLaunchContext context, String user, JsonNode inheritance, Configuration conf) throws IOException {
    for (String service : context.getServiceData().keySet()) {
      if (!service.equals(SHUFFLE)) {
        throw new IOException("a pool has no auxiliary service " + service + ", only " + SHUFFLE);
      }
    }
    if (conf.getBoolean("mapreduce.shuffle.ssl.enabled", false)
        || conf.getBoolean("tez.runtime.shuffle.ssl.enable", false)) {
      throw new IOException("a pool has no encrypted shuffle: run this program without `mitten with`");
    }
    Map<String, String> environment = new TreeMap<>(context.getEnvironment());
    environment.replaceAll((name, value) -> PodName.toAddress(value));
    inheritance.path("env").fields()
        .forEachRemaining(each -> environment.put(each.getKey(), escape(each.getValue().asText())));
    String command = PodName.toAddress(String.join(" ", context.getCommands()));
    JavaCommand java = JavaCommand.parse(command, environment);
    byte[] tokens = context.getTokens() == null ? noTokens() : bytes(context.getTokens());
    message.put("tokens", Base64.getEncoder().encodeToString(tokens));
    ArrayNode files = LocalFiles.describe(context.getLocalResources(), java, user, tokens, conf);
    message.set("files", files);

    StringBuilder start = new StringBuilder(ofTheNode(user, inheritance));
    if (java == null) {
      title = "container";
      String agent = "-javaagent:$PWD/" + Boot.BOOT_JAR + "=$PWD/" + Boot.YARN_JAR;
      message.put("script", exports(environment) + "export JAVA_TOOL_OPTIONS=\"$JAVA_TOOL_OPTIONS " + agent + "\"\n"
          + "exec /bin/bash -c \"" + expand(command) + "\"");
      // This JVM is charged to the container, beside the command.
      start.append("exec \"${JAVA_HOME:+$JAVA_HOME/bin/}java\" -Xmx128m -XX:+UseSerialGC -XX:TieredStopAtLevel=1")
          .append(" -XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=32m").append(BOOT);
    } else {
      title = java.main;
      java.arguments.forEach(message.putArray("arguments")::add);
      for (JsonNode file : files) {
        if (file.path("is_on_class_path").asBoolean()) {
          start.append("# ").append(file.path("identity").asText()).append('\n');
        }
      }
      start.append(exports(environment)).append("mkdir tmp \"$LOG_DIRS\"\nexec /bin/bash -c \"exec ")
          .append(expand(java.options))
          // Without these options, the JVM would warn that it shares no classes of a custom loader.
          .append(" -Djava.system.class.loader=mitten.boot.Loader -XX:-PrintWarnings")
          .append(BOOT + " " + java.main + "\"");
    }
    script = start.toString();
  }

  /** The variables that a NodeManager sets, as far as they are the same for every container of a JVM. */
  private static String ofTheNode(String user, JsonNode inheritance) {
    StringBuilder script =
        new StringBuilder("unset MITTEN_SCRIPT CONTAINER_ID LOCAL_DIRS HADOOP_TOKEN_FILE_LOCATION\n");
    inheritance.path("node_env").fields().forEachRemaining(each ->
        script.append(
            "export " + each.getKey() + "=\"${" + each.getKey() + ":-" + escape(each.getValue().asText()) + "}\"\n"));
    return script
        + "export USER=\"" + escape(user) + "\" LOGNAME=\"" + escape(user) + "\" NM_HOST=$MITTEN_ADDRESS\n"
        + "export LOG_DIRS=\"$PWD/" + LOG_FOLDER + "\" " + Site.VARIABLE + "=\"" + escape(inheritance.toString())
        + "\"\n"
        + "export MITTEN_NODE_CLASSPATH=\"" + expand(inheritance.path("class_path").asText()) + "\"\n";
  }

  /**
   * Makes `export` lines as a NodeManager does: each value is in double quotes, unchanged, and comes after the
   * variables that it refers to.
   */
  private static String exports(Map<String, String> environment) {
    StringBuilder script = new StringBuilder();
    Set<String> done = new HashSet<>();
    environment.keySet().forEach(name -> export(name, environment, done, script));
    return script.toString();
  }

  private static void export(String name, Map<String, String> environment, Set<String> done, StringBuilder script) {
    if (environment.containsKey(name) && done.add(name)) {
      String value = expand(environment.get(name));
      for (Matcher reference = REFERENCE.matcher(value); reference.find(); ) {
        export(reference.group(1), environment, done, script);
      }
      script.append("export ").append(name).append("=\"").append(value).append("\"\n");
    }
  }

  /** Replaces YARN's markers. */
  static String expand(String text) {
    return text.replace("<LOG_DIR>", "${LOG_DIRS}").replace("<CPS>", ":").replace("<ADD_OPENS>", OPENS)
        .replace("{{", "$").replace("}}", "");
  }

  /**
   * Escapes text for use between double quotes in Bash. The empty strings keep braces from being taken for a marker.
   */
  static String escape(String text) {
    return text.replaceAll("[\\\\\"$`]", "\\\\$0").replaceAll("[{<]", "$0\"\"").replace("}", "\"'}'\"");
  }

  /** Adds a variable that differs from one container to the next. */
  Launch with(String name, String value) {
    variables.put(name, value);
    return this;
  }

  Launch in(String container) {
    message.put("container", container);
    return this;
  }

  /** Sets the fields of a job, or of a room's start. The script is a variable, whose value no reply shows. */
  ObjectNode describe(ObjectNode task) {
    task.putArray("command").add("/bin/bash").add("-c").add("eval \"$MITTEN_SCRIPT\"").add(title);
    task.putObject("env").put("MITTEN_SCRIPT", script);
    task.putObject("keep_warm").put("message", message.toString());
    return task;
  }

  /** Returns a user who has a container's tokens, and none of this process's own credentials. */
  public static UserGroupInformation actingAs(String user, byte[] tokens) throws IOException {
    UserGroupInformation acting = UserGroupInformation.createRemoteUser(user);
    acting.addCredentials(credentials(tokens));
    return acting;
  }

  static Credentials credentials(byte[] tokens) throws IOException {
    Credentials credentials = new Credentials();
    credentials.readTokenStorageStream(new DataInputStream(new ByteArrayInputStream(tokens)));
    return credentials;
  }

  static byte[] bytes(ByteBuffer buffer) {
    ByteBuffer whole = buffer.duplicate();
    ((Buffer) whole).rewind();
    byte[] bytes = new byte[whole.remaining()];
    whole.get(bytes);
    return bytes;
  }

  private static byte[] noTokens() throws IOException {
    DataOutputBuffer buffer = new DataOutputBuffer();
    new Credentials().writeTokenStorageToStream(buffer);
    return Arrays.copyOf(buffer.getData(), buffer.getLength());
  }
}
