package mitten.node;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.Closeable;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import mitten.host.Host;
import mitten.pool.Pool;
import mitten.yarn.Ids;
import mitten.yarn.Launch;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ContainerId;

/** One container: its folders, files, tokens and variables, and then its command. */
final class Container implements Host.Use {
  private static final int MAX_USES = 1000;

  private final JsonNode order;
  private final JsonNode launch;
  private final Cache cache;
  private final Command command;
  private volatile boolean isStopped;
  private Logs logs;

  Container(JsonNode order, Cache cache, Command command) throws IOException {
    this.order = order;
    this.launch = Pool.JSON.readTree(order.path("message").asText());
    this.cache = cache;
    this.command = command;
  }

  @Override
  @SuppressWarnings("try")
  public int run() throws InterruptedException {
    File jobFolder = new File(System.getenv("MITTEN_WORKER_DIR"), order.path("job").asText());
    try {
      Files.createDirectories(Paths.get("tmp"));
      logs = new Logs(Files.createDirectories(Paths.get(Launch.LOG_FOLDER)).toFile());
      byte[] tokens = Base64.getDecoder().decode(launch.path("tokens").asText());
      Path tokenFile = Paths.get("container_tokens").toAbsolutePath();
      Files.createFile(tokenFile, PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rw-------")));
      Files.write(tokenFile, tokens);
      try (Closeable pins =
          cache.link(launch.path("files"), Launch.actingAs(System.getenv("USER"), tokens), jobFolder)) {
        return isStopped ? Host.EXIT_TERMINATED : command.run(launch, variables(jobFolder, tokenFile));
      }
    } catch (IOException error) {
      error.printStackTrace();
      return Launch.EXIT_NOT_STARTED;
    }
  }

  private Map<String, String> variables(File jobFolder, Path tokenFile) {
    ApplicationId application = Ids.application(order.path("job").asText());
    ApplicationAttemptId attempt = ApplicationAttemptId.newInstance(application, order.path("attempt").asInt());
    String nodePort = Integer.toString(Ids.nodePort(System.getenv("MITTEN_WORKER_ID")));
    Map<String, String> variables = new HashMap<>();
    variables.put("CONTAINER_ID", launch.path("container").asText(ContainerId.newContainerId(attempt, 1).toString()));
    variables.put("NM_PORT", nodePort);
    variables.put("NM_HTTP_PORT", nodePort);
    variables.put("LOCAL_DIRS", jobFolder.getPath());
    variables.put("LOCAL_USER_DIRS", jobFolder.getPath());
    variables.put("HADOOP_TOKEN_FILE_LOCATION", tokenFile.toString());
    byte[] shuffle = Ids.shuffleAddress(Integer.parseInt(System.getenv("MITTEN_SHUFFLE_PORT"))).array();
    variables.put("NM_AUX_SERVICE_" + Launch.SHUFFLE, Base64.getEncoder().encodeToString(shuffle));
    launch.path("variables").fields().forEachRemaining(each -> variables.put(each.getKey(), each.getValue().asText()));
    return variables;
  }

  @Override
  public void stop() {
    isStopped = true;
    command.stop();
  }

  @Override
  public String reset() throws InterruptedException {
    String flaw = command.reset();
    if (flaw == null && logs != null) {
      logs.close();
    }
    return flaw;
  }

  @Override
  public int maxUses() {
    return MAX_USES;
  }

  /** Shutdown hooks run, as they would at the end of a container's own JVM. */
  @Override
  public void exit(int code) {
    try {
      command.beforeExit();
    } catch (InterruptedException interruption) {
      interruption.printStackTrace();
    }
    System.exit(code);
  }
}
