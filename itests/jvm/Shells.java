import java.nio.ByteBuffer;
import java.util.*;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.*;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.util.Records;

/**
 * A YARN application of its own kind, whose ApplicationMaster has only the node's site files and class path.
 * Usage: Shells STATUS COMMAND... It runs each command in a container, and then ends with that final status. With
 * `NONE` it exits without one, and with `KILL` the client kills it once it is up.
 */
public final class Shells {
  private static final YarnConfiguration CONF = new YarnConfiguration();

  public static void main(String[] words) throws Exception {
    if (words[0].equals("master")) {
      master(System.getenv("STATUS"), System.getenv("COMMANDS").split("\n"));
      return;
    }
    try (YarnClient yarn = YarnClient.createYarnClient()) {
      yarn.init(CONF);
      yarn.start();
      ApplicationId id = submit(yarn, words[0], Arrays.copyOfRange(words, 1, words.length));
      ApplicationReport report;
      while ((report = yarn.getApplicationReport(id)).getFinishTime() == 0) {
        if (words[0].equals("KILL") && report.getYarnApplicationState() == YarnApplicationState.RUNNING) {
          yarn.killApplication(id);
        }
        Thread.sleep(20);
      }
      System.out.println("id " + id);
      System.out.println("end " + report.getYarnApplicationState() + " " + report.getFinalApplicationStatus());
      System.out.println("said " + report.getDiagnostics().lines().findFirst().orElse(""));
      System.out.println("queue " + yarn.getQueueInfo("default").getQueueName() + " of " + yarn.getAllQueues().size());
      System.out.println("nodes " + !yarn.getNodeReports(NodeState.RUNNING).isEmpty());
      System.out.println(
          "listed " + yarn.getApplications(Set.of("SHELLS")).stream().anyMatch(it -> it.getApplicationId().equals(id)));
      System.out.println("attempts " + yarn.getApplicationAttempts(id).size());
      System.out.println("containers " + yarn.getContainers(report.getCurrentApplicationAttemptId()).size());
      try {
        yarn.createReservation();
      } catch (YarnException refusal) {
        System.out.println("refused " + refusal.getMessage());
      }
    }
  }

  private static ApplicationId submit(YarnClient yarn, String status, String[] commands) throws Exception {
    ApplicationSubmissionContext context = yarn.createApplication().getApplicationSubmissionContext();
    FileSystem fs = FileSystem.get(CONF);
    Path jar = fs.makeQualified(new Path("/tmp/" + context.getApplicationId() + ".jar"));
    fs.copyFromLocalFile(new Path(org.apache.hadoop.util.ClassUtil.findContainingJar(Shells.class)), jar);
    Map<String, String> variables = Map.of(
        "CLASSPATH", "app.jar<CPS>"
            + String.join("<CPS>", CONF.getTrimmedStrings(YarnConfiguration.YARN_APPLICATION_CLASSPATH)),
        "JAR", jar.toString(), "STATUS", status, "COMMANDS", String.join("\n", commands).replace("$", "\\$"));
    Credentials secrets = new Credentials();
    secrets.addSecretKey(new Text("word"), "sesame".getBytes());
    context.setAMContainerSpec(launch(jar, variables, "{{JAVA_HOME}}/bin/java -Xmx200m Shells master", secrets));
    context.setResource(Resource.newInstance(512, 1));
    context.setApplicationName("shells");
    context.setApplicationType("SHELLS");
    context.setApplicationTags(Set.of("mine"));
    context.setPriority(Priority.newInstance(0));
    context.setMaxAppAttempts(2);
    String hook = System.getenv("BEFORE_SUBMITTING");
    if (hook != null) {
      new ProcessBuilder("sh", "-c", hook).start().waitFor();
    }
    return yarn.submitApplication(context);
  }

  private static ContainerLaunchContext launch(Path jar, Map<String, String> variables, String command,
      Credentials secrets) throws Exception {
    FileStatus file = jar.getFileSystem(CONF).getFileStatus(jar);
    LocalResource resource = LocalResource.newInstance(URL.fromPath(jar), LocalResourceType.FILE,
        LocalResourceVisibility.APPLICATION, file.getLen(), file.getModificationTime());
    DataOutputBuffer tokens = new DataOutputBuffer();
    secrets.writeTokenStorageToStream(tokens);
    return ContainerLaunchContext.newInstance(Map.of("app.jar", resource), variables,
        List.of(command, "1><LOG_DIR>/stdout", "2><LOG_DIR>/stderr"), null,
        ByteBuffer.wrap(tokens.getData(), 0, tokens.getLength()), null);
  }

  private static void master(String status, String[] commands) throws Exception {
    AMRMClient<AMRMClient.ContainerRequest> scheduler = AMRMClient.createAMRMClient();
    NMClient nodes = NMClient.createNMClient();
    scheduler.init(CONF);
    nodes.init(CONF);
    scheduler.start();
    nodes.start();
    scheduler.registerApplicationMaster("here", 1, "pages.example:8080/app");
    Deque<AMRMClient.ContainerRequest> asks = new ArrayDeque<>();
    for (int index = 0; index < commands.length; index++) {
      asks.add(
          new AMRMClient.ContainerRequest(Resource.newInstance(256, 1), null, null, Records.newRecord(Priority.class)));
      scheduler.addContainerRequest(asks.getLast());
    }
    List<Integer> codes = new ArrayList<>();
    for (int started = 0; codes.size() < commands.length; Thread.sleep(20)) {
      var response = scheduler.allocate(0.5f);
      for (Container container : response.getAllocatedContainers()) {
        scheduler.removeContainerRequest(asks.remove());
        Credentials own = UserGroupInformation.getCurrentUser().getCredentials();
        nodes.startContainer(container,
            launch(new Path(System.getenv("JAR")), Map.of("WHERE", "in $PWD"), commands[started++], own));
      }
      response.getCompletedContainersStatuses().forEach(end -> codes.add(end.getExitStatus()));
    }
    Collections.sort(codes);
    if (!status.equals("NONE")) {
      scheduler.unregisterApplicationMaster(FinalApplicationStatus.valueOf(status), "codes " + codes, null);
    }
    System.exit(0);
  }
}
