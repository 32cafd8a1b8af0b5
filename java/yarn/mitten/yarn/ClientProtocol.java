package mitten.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import mitten.pool.Pool;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.exceptions.ApplicationAttemptNotFoundException;
import org.apache.hadoop.yarn.exceptions.ApplicationNotFoundException;
import org.apache.hadoop.yarn.exceptions.ContainerNotFoundException;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.util.Records;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;

/** The part of `ApplicationClientProtocol` that a pool implements. */
public final class ClientProtocol {
  /**
   * For so long after its submission, a report waits until the application is up. Clients sleep for up to a second
   * between two reports, which is longer than a warm start takes.
   */
  private static final long START_PATIENCE_MS = 1_500;
  private static final Map<ApplicationId, Long> STARTING = new ConcurrentHashMap<>();

  private final Site site;
  private final Configuration conf;
  private final UserGroupInformation user;

  ClientProtocol(Site site, Configuration conf, UserGroupInformation user) throws IOException {
    this.site = site;
    this.conf = conf;
    this.user = user;
    Delegation.becomeTheRenewer();
  }

  private JsonNode call(String method, String path, JsonNode body) throws IOException {
    return site.pool.insist(method, path, body, Site.patience(conf));
  }

  private JsonNode call(String method, ApplicationId id, String rest, JsonNode body) throws IOException, YarnException {
    try {
      return call(method, Ids.path(id) + rest, body);
    } catch (Pool.Refusal refusal) {
      String problem = "Application with id '" + id + "': " + refusal.getMessage();
      throw refusal.status == 404 ? new ApplicationNotFoundException(problem) : new YarnException(problem);
    }
  }

  public GetNewApplicationResponse getNewApplication(GetNewApplicationRequest request) throws IOException {
    String id = call("POST", "/ws/v1/cluster/apps/new-application", Pool.JSON.createObjectNode())
        .path("application-id").asText();
    GetNewApplicationResponse response = Records.newRecord(GetNewApplicationResponse.class);
    response.setApplicationId(ApplicationId.fromString(id));
    response.setMaximumResourceCapability(
        Sizes.ofWorker(call("GET", "/v1/pool", null), site.job.path("profile").asText("default")));
    return response;
  }

  public SubmitApplicationResponse submitApplication(SubmitApplicationRequest request)
      throws IOException, YarnException {
    ApplicationSubmissionContext context = request.getApplicationSubmissionContext();
    ApplicationId id = context.getApplicationId();
    ObjectNode job = Submission.describe(context, site, user, conf);
    Delegation.hold(context, site.pool, conf);
    try {
      call("POST", "/v1/jobs", job);
    } catch (Pool.Refusal refusal) {
      throw new YarnException("Failed to submit " + id + " to the pool: " + refusal.getMessage());
    }
    long now = System.currentTimeMillis();
    STARTING.values().removeIf(until -> until < now);
    STARTING.put(id, now + START_PATIENCE_MS);
    return SubmitApplicationResponse.newInstance();
  }

  public GetApplicationReportResponse getApplicationReport(GetApplicationReportRequest request)
      throws IOException, YarnException {
    return GetApplicationReportResponse.newInstance(report(request.getApplicationId()));
  }

  private ApplicationReport report(ApplicationId id) throws IOException, YarnException {
    long wait = Math.max(0, STARTING.getOrDefault(id, 0L) - System.currentTimeMillis());
    return Reports.application(call("GET", id, "/status?wait=" + wait / 1e3, null), site.pool.url(), user);
  }

  public GetApplicationsResponse getApplications(GetApplicationsRequest filter) throws IOException {
    List<ApplicationReport> reports = reports(report ->
        admits(filter.getApplicationTypes(), report.getApplicationType())
        && admits(filter.getApplicationStates(), report.getYarnApplicationState())
        && admits(filter.getUsers(), report.getUser())
        && (admits(filter.getQueues(), report.getQueue())
            || filter.getQueues().stream().anyMatch(it -> isIn(report, it)))
        && (isEmpty(filter.getApplicationTags())
            || report.getApplicationTags().stream().anyMatch(it -> admits(filter.getApplicationTags(), it)))
        && (filter.getStartRange() == null || filter.getStartRange().contains(report.getStartTime()))
        && (filter.getFinishRange() == null || filter.getFinishRange().contains(report.getFinishTime())));
    return GetApplicationsResponse.newInstance(reports.subList(0, (int) Math.min(reports.size(), filter.getLimit())));
  }

  private List<ApplicationReport> reports(Predicate<ApplicationReport> isWanted) throws IOException {
    List<ApplicationReport> reports = new ArrayList<>();
    for (JsonNode job : all("/v1/jobs", "jobs")) {
      reports.add(Reports.application(job, site.pool.url(), user));
    }
    reports.removeIf(isWanted.negate());
    return reports;
  }

  private List<JsonNode> all(String path, String field) throws IOException {
    List<JsonNode> items = new ArrayList<>();
    for (String cursor = ""; cursor != null; ) {
      JsonNode page = call("GET", path + "?limit=1000" + cursor, null);
      page.path(field).forEach(items::add);
      cursor = page.hasNonNull("next") ? "&cursor=" + page.path("next").asText() : null;
    }
    return items;
  }

  private static boolean isEmpty(Collection<?> filter) {
    return filter == null || filter.isEmpty();
  }

  private static boolean admits(Collection<?> filter, Object value) {
    return isEmpty(filter) || filter.stream().anyMatch(each -> each.toString().equalsIgnoreCase(value.toString()));
  }

  private static boolean isIn(ApplicationReport report, String queue) {
    return ("." + report.getQueue() + ".").contains("." + queue + ".");
  }

  public KillApplicationResponse forceKillApplication(KillApplicationRequest request)
      throws IOException, YarnException {
    ApplicationId id = request.getApplicationId();
    JsonNode job = call("GET", id, "", null);
    // As on YARN, an application that has given its result is left to tidy up.
    boolean isOver =
        Reports.state(job) == YarnApplicationState.FINISHED || Reports.hasEnded(call("DELETE", id, "", null));
    return KillApplicationResponse.newInstance(isOver);
  }

  public MoveApplicationAcrossQueuesResponse moveApplicationAcrossQueues(MoveApplicationAcrossQueuesRequest request)
      throws IOException, YarnException {
    JsonNode queue = Pool.JSON.createObjectNode().put("queue", request.getTargetQueue());
    change(request.getApplicationId(), "/queue", queue);
    return Records.newRecord(MoveApplicationAcrossQueuesResponse.class);
  }

  public UpdateApplicationPriorityResponse updateApplicationPriority(UpdateApplicationPriorityRequest request)
      throws IOException, YarnException {
    JsonNode priority = Pool.JSON.createObjectNode().put("priority", request.getApplicationPriority().getPriority());
    change(request.getApplicationId(), "/priority", priority);
    return UpdateApplicationPriorityResponse.newInstance(report(request.getApplicationId()).getPriority());
  }

  /** Changes an application through YARN's own route, since Java's HTTP client cannot send `PATCH`. */
  private void change(ApplicationId id, String what, JsonNode value) throws IOException {
    call("PUT", "/ws/v1/cluster/apps/" + id + what, value);
  }

  public GetApplicationAttemptsResponse getApplicationAttempts(GetApplicationAttemptsRequest request)
      throws IOException, YarnException {
    ApplicationReport application = report(request.getApplicationId());
    List<ApplicationAttemptReport> attempts = new ArrayList<>();
    for (JsonNode attempt : call("GET", request.getApplicationId(), "/tasks?limit=1", null).at("/tasks/0/attempts")) {
      attempts.add(Reports.attempt(application, attempt));
    }
    return GetApplicationAttemptsResponse.newInstance(attempts);
  }

  public GetApplicationAttemptReportResponse getApplicationAttemptReport(GetApplicationAttemptReportRequest request)
      throws IOException, YarnException {
    return GetApplicationAttemptReportResponse.newInstance(attempt(request.getApplicationAttemptId()));
  }

  private ApplicationAttemptReport attempt(ApplicationAttemptId id) throws IOException, YarnException {
    return getApplicationAttempts(GetApplicationAttemptsRequest.newInstance(id.getApplicationId()))
        .getApplicationAttemptList().stream()
        .filter(attempt -> attempt.getApplicationAttemptId().equals(id)).findAny()
        .orElseThrow(() -> new ApplicationAttemptNotFoundException("The pool has no attempt " + id));
  }

  public GetContainersResponse getContainers(GetContainersRequest request) throws IOException, YarnException {
    ApplicationAttemptId id = request.getApplicationAttemptId();
    ApplicationAttemptReport master = attempt(id);
    JsonNode job = call("GET", id.getApplicationId(), "", null);
    List<String> stages = job.path("stages").findValuesAsText("name");
    List<ContainerReport> containers = new ArrayList<>();
    for (JsonNode task : all(Ids.path(id.getApplicationId()) + "/tasks", "tasks")) {
      int stage = Math.max(0, stages.indexOf(task.path("stage").asText()));
      JsonNode attempt = task.path("attempts").path(stage == 0 ? id.getAttemptId() - 1 : 0);
      long start = Reports.millis(attempt.path("started_at"));
      if (start >= master.getStartTime() && (master.getFinishTime() == 0 || start <= master.getFinishTime())) {
        ContainerId container = ContainerId.newContainerId(id, Math.max(1, (stage << 20) + task.path("index").asInt()));
        String logs = site.pool.url() + Ids.path(id.getApplicationId()) + "/logs?stream=stderr&stage="
            + task.path("stage").asText() + "&task=" + task.path("index") + "&attempt=" + attempt.path("number");
        containers.add(
            Reports.container(container, attempt, Sizes.of(stage == 0 ? job : job.path("stages").path(stage)), logs));
      }
    }
    return GetContainersResponse.newInstance(containers);
  }

  public GetContainerReportResponse getContainerReport(GetContainerReportRequest request)
      throws IOException, YarnException {
    ContainerId id = request.getContainerId();
    return GetContainerReportResponse.newInstance(
        getContainers(GetContainersRequest.newInstance(id.getApplicationAttemptId()))
            .getContainerList().stream().filter(container -> container.getContainerId().equals(id)).findAny()
            .orElseThrow(() -> new ContainerNotFoundException("The pool has no container " + id)));
  }

  public GetClusterNodesResponse getClusterNodes(GetClusterNodesRequest request) throws IOException {
    JsonNode pool = call("GET", "/v1/pool", null);
    List<NodeReport> nodes = new ArrayList<>();
    for (JsonNode worker : call("GET", "/v1/workers", null).path("workers")) {
      nodes.add(Reports.node(worker, Sizes.ofWorker(pool, worker.path("profile").asText())));
    }
    nodes.removeIf(node -> !admits(request.getNodeStates(), node.getNodeState()));
    return GetClusterNodesResponse.newInstance(nodes);
  }

  public GetClusterMetricsResponse getClusterMetrics(GetClusterMetricsRequest request) throws IOException {
    YarnClusterMetrics metrics =
        YarnClusterMetrics.newInstance(call("GET", "/v1/workers", null).path("workers").size());
    metrics.setNumActiveNodeManagers(metrics.getNumNodeManagers());
    return GetClusterMetricsResponse.newInstance(metrics);
  }

  /** As on YARN, the answer for a queue that does not exist is null. */
  public GetQueueInfoResponse getQueueInfo(GetQueueInfoRequest request) throws IOException {
    GetQueueInfoResponse response = Records.newRecord(GetQueueInfoResponse.class);
    JsonNode queues = call("GET", "/v1/queues", null).path("queues");
    for (JsonNode queue : queues) {
      String path = queue.path("path").asText();
      if (("." + path).endsWith("." + request.getQueueName())) {
        int depth = !request.getIncludeChildQueues() ? 0 : request.getRecursive() ? Integer.MAX_VALUE : 1;
        QueueInfo info = Reports.queue(queue, queues, depth);
        if (request.getIncludeApplications()) {
          info.setApplications(reports(report -> report.getFinishTime() == 0 && isIn(report, path)));
        }
        response.setQueueInfo(info);
      }
    }
    return response;
  }

  /** The pool judges its ACLs at each submission, and does not publish them. */
  public GetQueueUserAclsInfoResponse getQueueUserAcls(GetQueueUserAclsInfoRequest request) throws IOException {
    List<QueueUserACLInfo> rights = new ArrayList<>();
    for (String path : call("GET", "/v1/queues", null).path("queues").findValuesAsText("path")) {
      rights.add(QueueUserACLInfo.newInstance(path.substring(path.lastIndexOf('.') + 1),
          Arrays.asList(QueueACL.SUBMIT_APPLICATIONS)));
    }
    return GetQueueUserAclsInfoResponse.newInstance(rights);
  }

  /** A pool has profiles where YARN has labels. */
  public GetClusterNodeLabelsResponse getClusterNodeLabels(GetClusterNodeLabelsRequest request) {
    return GetClusterNodeLabelsResponse.newInstance(Collections.<NodeLabel>emptyList());
  }

  public GetAllResourceTypeInfoResponse getResourceTypeInfo(GetAllResourceTypeInfoRequest request) {
    GetAllResourceTypeInfoResponse response = GetAllResourceTypeInfoResponse.newInstance();
    response.setResourceTypeInfo(ResourceUtils.getResourcesTypeInfo());
    return response;
  }
}
