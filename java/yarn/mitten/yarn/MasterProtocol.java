package mitten.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.ByteBuffer;
import java.security.SecureRandom;
import java.util.ArrayList;
import java.util.Base64;
import java.util.EnumMap;
import java.util.EnumSet;
import java.util.HashSet;
import java.util.Map;
import mitten.pool.Pool;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.ApplicationAccessType;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.exceptions.ApplicationMasterNotRegisteredException;
import org.apache.hadoop.yarn.exceptions.InvalidApplicationMasterRequestException;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.proto.YarnServiceProtos.SchedulerResourceTypes;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;

/** `ApplicationMasterProtocol`. What an ApplicationMaster says of itself is its job's status. */
public final class MasterProtocol {
  private static final long PROGRESS_INTERVAL_MS = 1_000;
  private static final int MAX_MESSAGE_LETTERS = 7_000;
  private static final int KEY_BYTES = 32;

  private final Rooms rooms;
  private final ObjectNode status;
  private long progressAt = System.currentTimeMillis();

  MasterProtocol(Rooms rooms) {
    this.rooms = rooms;
    this.status = rooms.status;
  }

  private JsonNode call(String method, String path, JsonNode body) throws IOException {
    return rooms.site.pool.insist(method, path, body, rooms.patience);
  }

  public RegisterApplicationMasterResponse registerApplicationMaster(RegisterApplicationMasterRequest request)
      throws IOException, YarnException {
    byte[] key = new byte[KEY_BYTES];
    JsonNode job;
    synchronized (status) {
      if (status.size() > 0) {
        throw new InvalidApplicationMasterRequestException(
            "Application Master is already registered : " + rooms.attempt.getApplicationId());
      }
      String host = PodName.toAddress(request.getHost());
      ObjectNode details = status.put("url", webUrl(request.getTrackingUrl())).putObject("details")
          .put("host", host == null || host.isEmpty() ? "N/A" : host)
          .put("rpc_port", Integer.toString(request.getRpcPort()))
          .put("attempt", Integer.toString(rooms.attempt.getAttemptId()))
          .put("user", System.getenv("USER"));
      if (UserGroupInformation.isSecurityEnabled()) {
        new SecureRandom().nextBytes(key);
        details.put("client_key", Base64.getEncoder().encodeToString(key));
      }
      job = call("PUT", "/v1/task/status", status);
    }
    Resource most = Sizes.ofWorker(call("GET", "/v1/pool", null), job.path("profile").asText());
    rooms.start(new HashSet<>(call("GET", "/v1/workers", null).findValuesAsText("host")), most);
    Map<ApplicationAccessType, String> acls = new EnumMap<>(ApplicationAccessType.class);
    Pool.JSON.readTree(System.getenv().getOrDefault(Submission.ACLS_VARIABLE, "{}")).fields()
        .forEachRemaining(acl -> acls.put(ApplicationAccessType.valueOf(acl.getKey()), acl.getValue().asText()));
    RegisterApplicationMasterResponse response = RegisterApplicationMasterResponse.newInstance(
        Resource.newInstance(1, 1), most, acls, ByteBuffer.wrap(key), new ArrayList<>(), job.path("queue").asText(),
        new ArrayList<>());
    response.setSchedulerResourceTypes(EnumSet.allOf(SchedulerResourceTypes.class));
    response.setResourceTypes(ResourceUtils.getResourcesTypeInfo());
    return response;
  }

  public AllocateResponse allocate(AllocateRequest request) throws YarnException {
    synchronized (status) {
      if (status.size() == 0) {
        throw new ApplicationMasterNotRegisteredException("The ApplicationMaster has not registered");
      }
      double progress = Math.max(0, Math.min(100, Math.round(100 * request.getProgress()))) / 100.0;
      boolean isDue = System.currentTimeMillis() >= progressAt + PROGRESS_INTERVAL_MS;
      if (isDue && progress != status.path("progress").asDouble() && !status.has("result")) {
        progressAt = System.currentTimeMillis();
        publishProgress(progress);
      }
    }
    if (!request.getUpdateRequests().isEmpty() || !request.getSchedulingRequests().isEmpty()) {
      throw new YarnException(
          "Mitten does not implement ApplicationMasterProtocol.allocate with updates or placement constraints");
    }
    return rooms.allocate(request);
  }

  /** Tries once to show the progress, which is not worth waiting for a master. */
  private void publishProgress(double progress) {
    try {
      rooms.site.pool.call("PUT", "/v1/task/status", status.deepCopy().put("progress", progress));
      status.put("progress", progress);
    } catch (IOException away) {
      status.remove("progress");
    }
  }

  public FinishApplicationMasterResponse finishApplicationMaster(FinishApplicationMasterRequest request)
      throws IOException, YarnException {
    FinalApplicationStatus last = request.getFinalApplicationStatus() == null ? FinalApplicationStatus.UNDEFINED
        : request.getFinalApplicationStatus();
    String message = request.getDiagnostics() == null ? "" : request.getDiagnostics();
    synchronized (status) {
      if (status.size() == 0) {
        throw new ApplicationMasterNotRegisteredException("The ApplicationMaster has not registered");
      }
      // A session of Tez that has been closed in good order has "ended", whatever became of its queries.
      boolean hasSucceeded = last == FinalApplicationStatus.SUCCEEDED || last == FinalApplicationStatus.ENDED;
      status.put("result", hasSucceeded ? "succeeded" : last == FinalApplicationStatus.KILLED ? "killed" : "failed")
          .put("message", shortened(message))
          .put("url", webUrl(request.getTrackingUrl()))
          .put("progress", 1);
      ((ObjectNode) status.get("details")).put("final_status", last.name());
      rooms.wantNoMore();
      call("PUT", "/v1/task/status", status);
    }
    return FinishApplicationMasterResponse.newInstance(true);
  }

  private static String shortened(String message) {
    int[] letters = message.codePoints().filter(letter -> Character.getType(letter) != Character.SURROGATE)
        .limit(MAX_MESSAGE_LETTERS).toArray();
    return new String(letters, 0, letters.length);
  }

  /** Makes a link of a tracking URL, which YARN accepts with no scheme. Returns null if it leads nowhere. */
  private static String webUrl(String tracking) {
    try {
      String text = PodName.toAddress(tracking);
      URI url = new URI(text == null || text.contains("://") ? String.valueOf(text) : "http://" + text);
      boolean isWeb = url.getHost() != null && url.getPort() <= 0xffff && url.getScheme().matches("https?");
      return isWeb && !url.getHost().equals("0.0.0.0") ? url.toString() : null;
    } catch (URISyntaxException malformed) {
      return null;
    }
  }
}
