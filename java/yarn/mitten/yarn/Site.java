package mitten.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.File;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.URI;
import java.net.URL;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.LinkedHashSet;
import java.util.Set;
import mitten.boot.Agent;
import mitten.boot.Boot;
import mitten.pool.Access;
import mitten.pool.Pool;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * The pool that this JVM's applications go to, and what `mitten with` has been told about them. None of it comes from a
 * Hadoop key, which a user of HiveServer2 could read or set.
 */
final class Site {
  /** In a container, this variable holds {@link #inheritance}. */
  static final String VARIABLE = "MITTEN_CONTAINER";
  /**
   * This file is in the configuration folder of `mitten with`. It has the path of a file that only its user can read.
   */
  private static final String POINTER = "mitten-with.path";
  private static final String[] CLASSES_OF_HADOOP = {
    "conf/Configuration", "hdfs/DistributedFileSystem", "yarn/conf/YarnConfiguration", "yarn/ipc/YarnRPC"
  };
  private static Site site;

  final Pool pool;
  /** Fields of a job that take the place of an application's own. */
  final JsonNode job;
  private final JsonNode settings;

  private Site(Pool pool, JsonNode settings) {
    this.pool = pool;
    this.settings = settings;
    this.job = settings.path("job");
  }

  static synchronized Site get() throws IOException {
    if (site == null) {
      site = isInContainer() ? ofThisContainer() : ofWith();
    }
    return site;
  }

  static synchronized void forget() {
    site = null;
  }

  static boolean isInContainer() {
    return !System.getenv().getOrDefault(VARIABLE, "").isEmpty();
  }

  static Site ofThisContainer() throws IOException {
    if (!isInContainer()) {
      throw new IOException(
          "this ApplicationMaster runs in no container of the pool, and Mitten has no unmanaged ones");
    }
    return new Site(new Pool(isStale -> Access.ofThisTask()), Pool.JSON.readTree(System.getenv(VARIABLE)));
  }

  private static Site ofWith() throws IOException {
    URL pointer = Site.class.getClassLoader().getResource(POINTER);
    if (pointer == null) {
      throw new IOException("the HADOOP_CONF_DIR that `mitten with` has set is not on this program's class path");
    }
    File file = new File(Access.read(Paths.get(URI.create(pointer.toString())).toString()));
    JsonNode settings = Pool.JSON.readTree(file);
    Access.Source source = isStale -> {
      if (isStale) {
        refresh(settings);
      }
      JsonNode now = Pool.JSON.readTree(file);
      return new Access(now.path("url").asText(), now.path("token").asText(), now.path("certificates").textValue());
    };
    return new Site(new Pool(source), settings);
  }

  /** Runs `mitten with` again, which rewrites the file if it finds a master. */
  private static void refresh(JsonNode settings) throws IOException {
    ProcessBuilder with = new ProcessBuilder(Pool.JSON.convertValue(settings.path("refresh"), String[].class));
    File folder = new File(settings.path("folder").asText());
    with.directory(folder.isDirectory() ? folder : null).environment()
        .put("HADOOP_CONF_DIR", settings.path("conf").asText());
    try {
      with.redirectErrorStream(true).redirectOutput(new File("/dev/null")).start().waitFor();
    } catch (InterruptedException interruption) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("interrupted while looking for the pool's master");
    }
  }

  /** How long a request waits for a master. */
  static long patience(Configuration conf) {
    long wait = conf.getLong(YarnConfiguration.RESOURCEMANAGER_CONNECT_MAX_WAIT_MS,
        YarnConfiguration.DEFAULT_RESOURCEMANAGER_CONNECT_MAX_WAIT_MS);
    return wait < 0 ? Integer.MAX_VALUE : wait;
  }

  /**
   * What every container of an application gets, and hands on: where a node may have Hadoop, the variables of `with
   * --env`, and those that stand in for a NodeManager's in a local pool.
   */
  JsonNode inheritance(Configuration conf) {
    if (settings.has("class_path")) {
      return settings;
    }
    Set<String> path = new LinkedHashSet<>(Arrays.asList("$HADOOP_CONF_DIR", settings.path("conf").asText()));
    path.addAll(Arrays.asList(conf.getTrimmedStrings(YarnConfiguration.YARN_APPLICATION_CLASSPATH,
        YarnConfiguration.DEFAULT_YARN_APPLICATION_CLASSPATH)));
    for (String name : CLASSES_OF_HADOOP) {
      URL url = Site.class.getClassLoader().getResource("org/apache/hadoop/" + name + ".class");
      if (url != null && url.getProtocol().equals("jar")) {
        String folder = Launch.escape(new File(URI.create(url.getPath().split("!/")[0])).getParent());
        path.addAll(Arrays.asList(folder + "/*", folder + "/lib/*"));
      }
    }
    ObjectNode inheritance = Pool.JSON.createObjectNode().put("class_path", String.join(":", path));
    inheritance.set("env", settings.path("env"));
    inheritance.set("node_env", settings.path("node_env"));
    return inheritance;
  }

  /** Uploads the two jars unless the pool has them, and returns them as a job's files. */
  ArrayNode files() throws IOException {
    ArrayNode files = Pool.JSON.createArrayNode();
    files.addObject().put("name", Boot.BOOT_JAR).put("source", upload(Agent.class));
    files.addObject().put("name", Boot.YARN_JAR).put("source", upload(Site.class));
    return files;
  }

  private String upload(Class<?> member) throws IOException {
    URL jar = member.getProtectionDomain().getCodeSource().getLocation();
    return pool.upload(Files.readAllBytes(Paths.get(URI.create(jar.toString()))));
  }
}
