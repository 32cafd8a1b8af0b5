package mitten.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptReport;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.ApplicationResourceUsageReport;
import org.apache.hadoop.yarn.api.records.ContainerExitStatus;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerReport;
import org.apache.hadoop.yarn.api.records.ContainerState;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.LogAggregationStatus;
import org.apache.hadoop.yarn.api.records.NodeReport;
import org.apache.hadoop.yarn.api.records.NodeState;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.QueueInfo;
import org.apache.hadoop.yarn.api.records.QueueState;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.Token;
import org.apache.hadoop.yarn.api.records.YarnApplicationAttemptState;
import org.apache.hadoop.yarn.api.records.YarnApplicationState;
import org.apache.hadoop.yarn.security.client.ClientToAMTokenIdentifier;
import org.apache.hadoop.yarn.security.client.ClientToAMTokenSecretManager;
import org.apache.hadoop.yarn.util.Records;

/** Converts the pool's replies to YARN's records. */
final class Reports {
  private static final String UNKNOWN = "N/A";

  private Reports() {}

  static boolean hasEnded(JsonNode job) {
    return job.hasNonNull("ended_at");
  }

  /** As on YARN, an application has finished once its ApplicationMaster has said so, whatever the result. */
  static YarnApplicationState state(JsonNode job) {
    String state = job.path("state").asText();
    if (state.equals("killed")) {
      return YarnApplicationState.KILLED;
    } else if (state.equals("succeeded") || job.at("/status/result").isTextual()) {
      return YarnApplicationState.FINISHED;
    } else if (state.equals("failed")) {
      return YarnApplicationState.FAILED;
    }
    boolean isUp = job.has("leader") ? job.has("status") : state.equals("running");
    return isUp ? YarnApplicationState.RUNNING : YarnApplicationState.ACCEPTED;
  }

  static ApplicationReport application(JsonNode job, String poolUrl, UserGroupInformation reader) {
    ApplicationId id = Ids.application(job.path("id").asText());
    JsonNode status = job.path("status");
    JsonNode details = status.path("details");
    YarnApplicationState state = state(job);
    String page = poolUrl + "/#job=" + job.path("id").asText();
    ApplicationReport report = Records.newRecord(ApplicationReport.class);
    report.setApplicationId(id);
    report.setCurrentApplicationAttemptId(ApplicationAttemptId.newInstance(id, details.path("attempt").asInt(1)));
    report.setUser(details.path("user").asText(job.path("user").asText()));
    report.setQueue(job.path("queue").asText());
    report.setName(job.path("name").asText(UNKNOWN));
    report.setApplicationType(job.at("/leader/type").asText("MITTEN"));
    report.setApplicationTags(texts(job.path("tags")));
    report.setPriority(Priority.newInstance(job.path("priority").asInt()));
    report.setHost(details.path("host").asText(UNKNOWN));
    report.setRpcPort(details.path("rpc_port").asInt(-1));
    report.setYarnApplicationState(state);
    report.setFinalApplicationStatus(finalStatus(job));
    report.setDiagnostics(diagnostics(job));
    report.setTrackingUrl(page);
    report.setOriginalTrackingUrl(status.path("url").asText(UNKNOWN));
    report.setProgress(hasEnded(job) ? 1 : (float) status.path("progress").asDouble());
    report.setStartTime(millis(job.path("submitted_at")));
    report.setLaunchTime(millis(job.path("started_at")));
    report.setFinishTime(millis(job.path("ended_at")));
    report.setLogAggregationStatus(LogAggregationStatus.DISABLED);
    Resource none = Resource.newInstance(0, 0);
    report.setApplicationResourceUsageReport(ApplicationResourceUsageReport.newInstance(
        job.at("/progress/running").asInt(), 0, none, none, none, new HashMap<>(), 0, 0, new HashMap<>()));
    if (details.has("client_key") && state == YarnApplicationState.RUNNING) {
      ApplicationAttemptId attempt = report.getCurrentApplicationAttemptId();
      ClientToAMTokenIdentifier name = new ClientToAMTokenIdentifier(attempt, reader.getUserName());
      byte[] key = Base64.getDecoder().decode(details.path("client_key").asText());
      byte[] password = new ClientToAMTokenSecretManager(attempt, key).createPassword(name);
      report.setClientToAMToken(Token.newInstance(name.getBytes(), name.getKind().toString(), password, ""));
    }
    return report;
  }

  private static FinalApplicationStatus finalStatus(JsonNode job) {
    String state = job.path("state").asText();
    if (state(job) == YarnApplicationState.FINISHED && job.at("/status/result").isTextual()) {
      state = job.at("/status/details/final_status").asText(job.at("/status/result").asText());
    } else if (!hasEnded(job)) {
      return FinalApplicationStatus.UNDEFINED;
    }
    return FinalApplicationStatus.valueOf(state.toUpperCase(Locale.ROOT));
  }

  private static String diagnostics(JsonNode job) {
    JsonNode failure = job.path("failure");
    if (state(job) == YarnApplicationState.FINISHED) {
      return job.at("/status/message").asText("");
    } else if (failure.hasNonNull("host")) {
      return "The ApplicationMaster on " + failure.path("host").asText() + " " + failure.path("reason").asText()
          + " (exitCode: " + job.path("exit_code") + "). See `mitten logs --stream stderr "
          + job.path("id").asText() + "`.\n" + failure.path("stderr_tail").asText();
    }
    String otherwise = hasEnded(job) ? "Application killed by user." : job.at("/waiting/detail").asText("");
    return failure.path("reason").asText(otherwise);
  }

  static ApplicationAttemptReport attempt(ApplicationReport application, JsonNode attempt) {
    ApplicationAttemptId id =
        ApplicationAttemptId.newInstance(application.getApplicationId(), attempt.path("number").asInt());
    String state = attempt.path("state").asText();
    boolean isCurrent = id.equals(application.getCurrentApplicationAttemptId());
    return ApplicationAttemptReport.newInstance(id, attempt.path("host").asText(),
        isCurrent ? application.getRpcPort() : -1, application.getTrackingUrl(),
        application.getOriginalTrackingUrl(), attempt.path("reason").asText(""),
        state.equals("running") ? YarnApplicationAttemptState.RUNNING
            : state.equals("succeeded") ? YarnApplicationAttemptState.FINISHED
            : state.equals("killed") ? YarnApplicationAttemptState.KILLED : YarnApplicationAttemptState.FAILED,
        ContainerId.newContainerId(id, 1), millis(attempt.path("started_at")), millis(attempt.path("ended_at")));
  }

  static ContainerReport container(ContainerId id, JsonNode attempt, Resource size, String logUrl) {
    boolean hasEnded = attempt.hasNonNull("ended_at");
    String host = attempt.path("host").asText();
    return ContainerReport.newInstance(id, size, Ids.node(host, attempt.path("worker").asText()), Priority.UNDEFINED,
        millis(attempt.path("started_at")), millis(attempt.path("ended_at")), attempt.path("reason").asText(""), logUrl,
        hasEnded ? exitStatus(attempt) : 0, hasEnded ? ContainerState.COMPLETE : ContainerState.RUNNING, host);
  }

  /** Returns YARN's exit status for an attempt or a room that has ended. */
  static int exitStatus(JsonNode attempt) {
    switch (attempt.path("state").asText()) {
      case "preempted":
        return ContainerExitStatus.PREEMPTED;
      case "lost":
        return ContainerExitStatus.ABORTED;
      case "killed":
        return ContainerExitStatus.KILLED_BY_APPMASTER;
      default:
        boolean isHog = attempt.path("reason").asText("").endsWith("ran out of memory");
        return isHog ? ContainerExitStatus.KILLED_EXCEEDED_PMEM
            : attempt.path("exit_code").asInt(ContainerExitStatus.INVALID);
    }
  }

  static NodeReport node(JsonNode worker, Resource size) {
    String host = worker.path("host").asText();
    NodeState state = worker.path("state").asText().equals("stopping") ? NodeState.DECOMMISSIONING : NodeState.RUNNING;
    return NodeReport.newInstance(Ids.node(host, worker.path("id").asText()), state, host + ":0",
        worker.path("rack").asText(), Sizes.of(worker.path("used")), size, worker.path("running_tasks").asInt(), "",
        System.currentTimeMillis());
  }

  /** YARN gives a queue's capacities as parts of its parent's. */
  static QueueInfo queue(JsonNode queue, JsonNode all, int depth) {
    String path = queue.path("path").asText();
    double ofParent = 100;
    List<QueueInfo> children = new ArrayList<>();
    for (JsonNode other : all) {
      String otherPath = other.path("path").asText();
      if (parentOf(path).equals(otherPath)) {
        ofParent = other.path("absolute_capacity").asDouble();
      } else if (depth > 0 && parentOf(otherPath).equals(path)) {
        children.add(queue(other, all, depth - 1));
      }
    }
    double capacity = queue.path("absolute_capacity").asDouble();
    QueueInfo info = Records.newRecord(QueueInfo.class);
    info.setQueueName(path.substring(path.lastIndexOf('.') + 1));
    info.setCapacity(ofParent > 0 ? (float) (capacity / ofParent) : 0);
    info.setMaximumCapacity((float) queue.path("absolute_maximum_capacity").asDouble() / 100);
    info.setCurrentCapacity(capacity > 0 ? (float) (queue.path("absolute_used_capacity").asDouble() / capacity) : 0);
    info.setQueueState(QueueState.valueOf(queue.path("state").asText()));
    info.setChildQueues(children);
    info.setApplications(new ArrayList<>());
    info.setAccessibleNodeLabels(Collections.emptySet());
    return info;
  }

  private static String parentOf(String path) {
    return path.substring(0, Math.max(0, path.lastIndexOf('.')));
  }

  static long millis(JsonNode time) {
    return time.isTextual() ? Instant.parse(time.asText()).toEpochMilli() : 0;
  }

  private static Set<String> texts(JsonNode list) {
    Set<String> texts = new HashSet<>();
    list.forEach(each -> texts.add(each.asText()));
    return texts;
  }
}
